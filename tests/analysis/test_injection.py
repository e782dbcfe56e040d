import numpy as np
import pytest

from nextpatient.analysis.simulation.injection import ERRORS, analyser_of, report
from nextpatient.model.types import ABOVE, BELOW, EXACT

SODIUM = np.random.default_rng(0).normal(140, 3, 20_000).round()


def reported(values, error, kinds=None, power=None):
    kinds = np.zeros(len(values), np.int8) if kinds is None else kinds.astype(np.int8)
    analyser, error = analyser_of(values, kinds, power), (ERRORS.index(error[0]), error[1])
    return np.array([report(analyser, row, error, row) for row in range(len(values))]).T


def test_a_bias_within_a_rounding_step_moves_that_share_of_results_one_step():
    usual = abs(SODIUM - 140) < 9
    moved = (reported(SODIUM, ("bias", 0.2))[0] - SODIUM)[usual]
    assert set(moved) == {0, 1}
    assert moved.mean() == pytest.approx(0.2, abs=0.01)


def test_significant_figures_are_kept():
    values = np.array([float(f"{v:.2g}") for v in np.random.default_rng(0).uniform(5, 30, 5000)])
    wrong = reported(values, ("percent", 3))[0][values < 25]
    assert set(wrong) <= set(values)
    assert (wrong / values[values < 25]).mean() == pytest.approx(1.03, abs=0.003)


@pytest.mark.parametrize(
    ("error", "mean", "sd"),
    [(("percent", -5), 133, 2.85), (("sds", 2), 146, 3), (("imprecision", 2), 140, 45**0.5)],
)
def test_each_error_has_its_size_despite_a_wild_value(error, mean, sd):
    wrong = reported(np.r_[9999.0, SODIUM], error)[0][1:]
    assert (wrong.mean(), wrong.std()) == pytest.approx((mean, sd), abs=0.25)


@pytest.mark.parametrize("power", [0.0, 0.5, -0.5])
def test_sds_are_on_the_models_scale(power):
    def scale(values):
        return values**power / power if power else np.log(values)

    values = np.random.default_rng(0).lognormal(2, 0.2, 5000)
    wrong = reported(values, ("sds", 1), power=power)[0]
    assert np.median(scale(wrong) - scale(values)) == pytest.approx(scale(values).std(), rel=0.01)


def test_results_pushed_past_a_reporting_limit_are_censored():
    kinds = np.where(SODIUM < 135, BELOW, np.where(SODIUM > 146, ABOVE, EXACT))
    values, sides = reported(SODIUM.clip(135, 146), ("bias", -3), kinds)
    assert values.min() == 135
    assert (sides == BELOW).tolist() == (SODIUM < 138).tolist()
    assert (sides == ABOVE).tolist() == (SODIUM > 146).tolist()


def test_results_pushed_off_the_models_scale_are_censored():
    values, sides = reported(SODIUM, ("bias", -500), power=0.0)
    assert set(zip(values, sides, strict=True)) == {(SODIUM.min(), BELOW)}


@pytest.mark.parametrize("converted", [0, 2500, 5000])
def test_a_negligible_bias_breaks_no_ties_even_among_converted_results(converted):
    values = np.random.default_rng(0).normal(4.2, 0.4, 5000).round(1)
    values[:converted] = (values[:converted] * 18).round() * 0.0555
    assert (reported(values, ("bias", 1e-9))[0] == values).all()
