"""The rule for implausible results, through the first stage."""

import numpy as np
import pytest

from nextpatient import ConjugateNormalUpdater

SODIUM = np.random.default_rng(0).normal(140, 3, 200).round()
ENZYME = np.random.default_rng(0).lognormal(3.5, 1.3, 200).round() + 1


def screened(usual, values, *, log=False, **settings):
    """How many more results are learned as each value comes, after the usual ones."""
    updater = ConjugateNormalUpdater(transform="log" if log else "none", **settings)
    counts = updater.update_batch([*map(str, [*usual, *values])])["n"].to_pylist()
    assert counts[len(usual) - 1] == len(usual)
    return np.diff(counts[len(usual) - 1 :]).tolist()


@pytest.mark.parametrize("value", [1400, 14, -999, 9999999])
def test_a_wild_sodium_is_set_aside(value):
    assert screened(SODIUM, [value, 165]) == [0, 1]


@pytest.mark.parametrize("usual", [SODIUM, ENZYME, np.full(50, 140)])
def test_absurd_values_are_set_aside_on_either_scale(usual):
    assert screened(usual, [9999999]) == [0]
    assert screened(usual, [9999999, 5.4e-79], log=True) == [0, 0]


@pytest.mark.parametrize("log", [False, True])
def test_the_long_tail_of_a_skewed_stream_is_learned(log):
    assert screened(ENZYME, [ENZYME.mean() + 50 * ENZYME.std()], log=log) == [1]


def test_three_in_a_row_on_one_side_are_a_real_change():
    values = [400, 140, 400, -99, 401, 401, 403, 140, 404]
    assert screened(SODIUM, values) == [0, 1, 0, 0, 0, 0, 3, 1, 1]


def test_highs_that_keep_recurring_are_all_learned():
    generator = np.random.default_rng(1)
    low = generator.lognormal(np.log(0.01), 0.2, 1400).round(3)
    values = np.where(generator.random(1400) < 0.08, generator.lognormal(0.5, 1, 1400), low).round(
        3
    )
    assert sum(screened(low[:50], values)) >= 1399


def test_a_code_that_keeps_recurring_is_never_learned():
    values = np.where(np.arange(200) % 10 == 0, 9999, SODIUM)
    assert sum(screened(SODIUM, values)) == 180


@pytest.mark.parametrize("places", [[0], [7], [8], [29], [2, 3], [1, 15, 28]])
@pytest.mark.parametrize("extra", [{}, {"transform": "log"}, {"half_life": 50}])
def test_wild_values_among_the_first_are_set_aside_and_the_guard_stays_on(places, extra):
    values = SODIUM.copy()
    values[places] = 14_000
    updater, clean = ConjugateNormalUpdater(**extra), ConjugateNormalUpdater(**extra)
    updater.update_batch(values)
    clean.update_batch(np.delete(values, places))
    assert updater.forecast().n == clean.forecast().n
    assert updater.forecast().upper == pytest.approx(clean.forecast().upper, rel=1e-12)
    assert updater.update(1400).status == "implausible"


def test_a_limit_is_wild_only_if_the_result_lies_beyond_it():
    assert screened(SODIUM, [">9999999"]) == [0]
    assert screened(SODIUM, ["<9999999"]) == [1]


def test_a_stream_that_hardly_varies_may_take_another_step():
    assert screened([1.0] * 999 + [1.1], [1.2]) == [1]
    assert screened([0.01] * 100, [0.5]) == screened([0] * 100, [7]) == [1]


def test_a_known_variance_is_believed_where_it_is_larger():
    assert screened(SODIUM, [400], variance=88**2) == [1]
