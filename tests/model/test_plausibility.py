import math

import numpy as np
import pytest

from nextpatient.model.plausibility import SCREEN, screen
from nextpatient.model.types import ABOVE, BELOW, EXACT

SODIUM = np.random.default_rng(0).normal(140, 3, 200).round()
ENZYME = np.random.default_rng(0).lognormal(3.5, 1.3, 200).round() + 1


def screened(usual, values, *, kind=EXACT, log=False, variance=0.0, record=None):
    """What becomes of each value after the usual ones, which are all that the model has learned."""
    usual, values = (np.log(each) if log else np.array(each, float) for each in (usual, values))
    power = 0.0 if log else math.nan
    moments = len(usual), usual.mean(), usual.var() * len(usual)
    if record is None:
        [record] = np.zeros(1, SCREEN)
        for count, y in enumerate(usual):
            before = usual[: count or 1]
            so_far = count, before.mean(), before.var() * count
            assert screen(record, y, EXACT, so_far, variance, power) == 1
    return [screen(record, y, kind, moments, variance, power) for y in values]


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
    [record] = np.zeros(1, SCREEN)
    values = [400, 140, 400, -99, 401, 402, 403]
    assert screened(SODIUM, values, record=record) == [0, 1, 0, 0, 0, 0, 3]
    assert record["held_values"].tolist() == [401, 402]
    assert screened(SODIUM, [140, 404], record=record) == [1, 1]


def test_nothing_is_set_aside_before_thirty_results():
    assert screened(SODIUM[:20], [9999999]) == [1]


def test_a_limit_is_wild_only_if_the_result_lies_beyond_it():
    assert screened(SODIUM, [9999999], kind=ABOVE) == [0]
    assert screened(SODIUM, [9999999], kind=BELOW) == [1]


def test_a_stream_that_hardly_varies_may_take_another_step():
    assert screened([1.0] * 999 + [1.1], [1.2]) == [1]
    assert screened([0.01] * 100, [0.5]) == screened([0] * 100, [7]) == [1]


def test_a_known_variance_is_believed_where_it_is_larger():
    assert screened(SODIUM, [400], variance=88**2) == [1]
