import math

import numpy as np
import pytest
from scipy import stats

from nextpatient.model import calibration
from nextpatient.model.calibrated_distribution import CalibratedDistribution
from nextpatient.model.calibration import COUNTS, FEW, LOWER, MEDIAN, TABLE, UPPER
from nextpatient.model.types import ABOVE, BELOW, EXACT

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DEFAULTS = {
    "upper_limit": math.nan,
    "lower_limit": math.nan,
    "level": 0.95,
    "decay": 1.0,
    "power": math.nan,
}


def learned(values, model=(math.nan, math.nan), kinds=None, **settings):
    """A stream whose model stands still at a Normal with this centre and scale."""
    [counts], [table] = np.zeros(1, COUNTS), np.zeros(1, TABLE)
    centre, scale = model = np.array(model, float)
    prior = {"prior_n": 1e30, "prior_mean": centre, "prior_df": math.inf, "prior_squares": scale**2}
    settings, moments = DEFAULTS | prior | settings, np.zeros(3)
    kinds = np.full(len(values), EXACT) if kinds is None else kinds
    for value, kind in zip(np.asarray(values, float), kinds, strict=True):
        calibration.count_result(counts, settings, value, kind, moments)
        if counts["count"] > FEW:
            calibration.rank_result(table, counts, settings, value, kind, moments)
    return CalibratedDistribution(counts, table if len(values) > FEW else None, settings, *model)


def chance(stream, side, limit):
    y = np.log(limit) if stream.settings["power"] == 0 else limit
    return stream.chance(side, limit, stats.norm.sf(side * (y - stream.centre) / stream.scale))


def column(stream, which):
    share = calibration.share_of(which, stream.settings["level"])
    least, most = stream.table["bands"][which]
    least = max(least, calibration.floor(stream.counts, share, math.inf))
    return calibration.quantile(stream.centre + stream.scale * stats.norm.ppf(share), least, most)


@pytest.fixture(scope="module")
def skewed():
    values = np.random.default_rng(0).lognormal(0, 1, 2000).round(1)
    return values, learned(values, (values.mean(), values.std()), upper_limit=8, lower_limit=0.3)


def test_with_no_results_the_chance_is_the_models():
    assert chance(learned([], (0, 1), upper_limit=1), 1, 1) == stats.norm.sf(1)


def test_normal_results_keep_the_model():
    stream = learned(np.random.default_rng(1).normal(50, 2, 1000), (50, 2), upper_limit=54)
    assert stream.table["trust"] > 0.9
    assert chance(stream, 1, 54) == pytest.approx(stats.norm.sf(2), rel=0.05)
    assert column(stream, UPPER) == 50 + 2 * stats.norm.ppf(0.975)


def test_the_model_is_judged_on_its_own_scale():
    values = np.random.default_rng(1).lognormal(0, 1, 1000)
    assert learned(values, (0, 1), power=0.0).table["trust"] > 0.9


def test_skewed_results_overrule_the_model(skewed):
    values, stream = skewed
    assert stream.table["trust"] < 1e-6
    assert (stream.counts["above"], stream.counts["below"]) == (sum(values > 8), sum(values < 0.3))
    assert chance(stream, 1, 8) == pytest.approx(np.mean(values > 8), rel=0.02)
    ends = [column(stream, which) for which in (LOWER, MEDIAN, UPPER)]
    assert ends == pytest.approx(np.quantile(values, [0.025, 0.5, 0.975]), rel=0.1)
    assert ends == [round(end, 1) for end in ends]


@pytest.mark.parametrize("side", [1, -1])
def test_any_limit_has_the_chance_of_a_reported_result(skewed, side):
    values, stream = skewed
    limits = np.r_[-np.inf, -1e9, np.arange(0, 60) / 10, 7.95, 8, 8.05, 20, 1e9, np.inf]
    chances = np.array([chance(stream, side, limit) for limit in limits])
    assert (side * np.diff(chances) <= 0).all()
    assert chances == pytest.approx((side * values > side * limits[:, None]).mean(1), abs=0.015)
    assert chances.min() == 0


def test_quantiles_rise_through_the_columns(skewed):
    _, stream = skewed
    columns = tuple(column(stream, which) for which in range(3))
    shares = np.arange(1, 200) / 200
    model = stream.centre + stream.scale * stats.norm.ppf(shares)
    found = [stream.quantile(*pair, 1999, columns) for pair in zip(shares, model, strict=True)]
    assert found == sorted(found)
    assert (found[4], found[99], found[194]) == columns


def test_converting_a_unit_does_not_carry_a_result_over():
    assert learned([0.1 * 3], upper_limit=0.3).counts["above"] == 0


@pytest.mark.parametrize(
    ("value", "kind", "above"),
    [
        (1, ABOVE, 1),
        (1, BELOW, 0),
        (2, BELOW, stats.truncnorm(-np.inf, 2).sf(1)),
        (-1, ABOVE, stats.truncnorm(-1, np.inf).sf(1)),
    ],
)
def test_a_censored_result_counts_as_its_chance_of_being_beyond(value, kind, above):
    counts = learned([value], (0, 1), [kind], upper_limit=1, lower_limit=1).counts
    assert (counts["above"], counts["below"]) == pytest.approx((above, 1 - above))


def test_below_a_detection_limit_the_model_speaks():
    true = np.random.default_rng(2).permutation(stats.norm(10).ppf(np.arange(1, 600) / 600))
    stream = learned(true.clip(9.5), (10, 1), np.where(true < 9.5, BELOW, EXACT))
    assert column(stream, LOWER) == pytest.approx(10 - 1.96, abs=1e-3)
    limits = (8, 9, 9.5, 9.6)
    chances = [chance(stream, -1, limit) for limit in limits]
    assert chances == pytest.approx(stats.norm(10).cdf(limits), abs=0.02)  # Half a cell.


def test_old_results_fade():
    generator = np.random.default_rng(3)
    values = np.r_[generator.normal(100, 1, 1000), generator.normal(0, 1, 1500)]
    stream = learned(values, (0, 30), upper_limit=1, decay=0.993)
    weights = 0.993 ** np.arange(2500)[::-1]
    assert stream.counts["above"] == pytest.approx(weights @ (values > 1))
    assert [column(stream, LOWER), column(stream, UPPER)] == pytest.approx([-2, 2], abs=0.5)


def test_a_wild_value_does_not_become_the_end_of_an_interval():
    for count in (10, 20, 40, 80):
        values = np.r_[9999999, np.random.default_rng(4).lognormal(0, 1, count)]
        assert column(learned(values, (2, 2)), UPPER) < 30


def test_positive_results_have_no_negative_end_unless_a_prior_expects_one():
    assert calibration.floor(learned([3, 40]).counts, 0.025, df=1) == 0
    assert calibration.floor(learned([3, 40]).counts, 0.025, df=math.inf) == -math.inf
    assert calibration.floor(learned([3, -1]).counts, 0.025, df=1) == -math.inf


def test_results_that_give_no_model_are_still_counted():
    assert math.isnan(chance(learned([5.1] * 3, upper_limit=5), 1, 5))
    stream = learned([5.1] * 200, upper_limit=5)
    assert chance(stream, 1, 5) > 0.99
    assert column(stream, LOWER) == column(stream, UPPER) == 5.1


@pytest.mark.parametrize(("first", "count"), [(3, 7), (0, 20), (5, 12), (5, 600), (597, 600)])
@pytest.mark.parametrize("decay", [1.0, 0.995])
def test_a_merge_is_like_one_stream(skewed, first, count, decay):
    values, settings = skewed[0][:count], {"upper_limit": 2, "decay": decay}
    whole = learned(values, (1.6, 2), **settings)
    merged = learned(values[:first], (1.6, 2), **settings)
    if merged.table is None and count > FEW:
        [merged.table] = np.zeros(1, TABLE)
    merged.merge(learned(values[first:], (1.6, 2), **settings))
    for name in ("count", "weight", "above"):
        assert merged.counts[name] == pytest.approx(whole.counts[name])
    weights = decay ** np.arange(count)[::-1]
    for limit in (0.5, 1, 4):
        merged.settings["upper_limit"] = limit
        merged.recount(above=True, below=False)
        error = merged.counts["above"] - weights @ (values > limit)
        assert abs(error) <= 0.02 * weights.sum()
