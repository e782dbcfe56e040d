"""The tails as users get them: a prior alone makes a standard t, and thresholds pick points."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from nextpatient import ConjugateNormalUpdater
from tests import reference

DFS = [0.5, 0.73, 1, 2, 2.5, 4.01, 9.9, 17, 30, 123.4, 200, 999.5, 1e4, 1e6 + 0.5, 1e9, math.inf]


def standard(df, name, values, columns):
    spread = {"variance": 0.5} if df == math.inf else {"variance_guess": 0.5, "variance_df": df}
    overrides = {f"{at:03}": dict.fromkeys(name, float(v)) for at, v in enumerate(values)}
    updater = ConjugateNormalUpdater(
        prior_mean=0, prior_n=1, key="key", overrides=overrides, columns=columns, **spread
    )
    return updater.update_batch({"key": list(overrides), "value": [None] * len(values)}).to_pylist()


@pytest.mark.parametrize("df", DFS)
def test_both_tails_down_to_1e_minus_300(df, engine):
    exponents = np.array([0.1, 0.5, 1, 2, 4, 8, 15, 30, 70, 150, 400, 688])
    far = np.sqrt(2 * exponents)
    if df < math.inf:
        w = np.minimum(2 * exponents / df, 1380)
        far = np.sqrt(df) * np.exp(w / 2) * np.sqrt(-np.expm1(-w))
    points = [1e-8, 0.01, *far]
    limits = ("threshold", "lower_threshold")
    rows = standard(df, limits, [*points, *-np.array(points)], ["p_exceed", "p_below"])
    for t, high, low in zip(points, rows, rows[len(points) :], strict=False):
        tail = reference.upper_tail(t, df)
        assert abs(high["p_exceed"] / tail - 1) < 1e-12
        assert abs(low["p_below"] / tail - 1) < 1e-12
        assert abs(high["p_below"] / (1 - tail) - 1) < 1e-12
        assert abs(low["p_exceed"] / (1 - tail) - 1) < 1e-12
    assert tail < (1e-299 if df >= 1 else 1e-149)


@pytest.mark.parametrize("df", [0.5, 3, 50.5, 1e5, 1e9, math.inf])
def test_log_tail_goes_on_past_underflow(df, engine):
    points = [-3, 0, 3, 40, 1e3, 1e6, 1e150]
    for t, row in zip(points, standard(df, ["threshold"], points, "log_p_exceed"), strict=True):
        tail = mp.log(reference.upper_tail(t, df)) if t < 1e100 or df < math.inf else -t * t / 2
        assert row["log_p_exceed"] == pytest.approx(float(tail), rel=1e-12)


@pytest.mark.parametrize("df", [0.1, *DFS, 431, 800])
def test_intervals_hold_their_level(df, engine):
    levels = [0.01, 0.5, 0.95, 0.9973, 1 - 1e-9]
    for level, row in zip(levels, standard(df, ["level"], levels, ["lower", "upper"]), strict=True):
        assert row["lower"] == -row["upper"]
        assert abs(2 * reference.upper_tail(row["upper"], df) / (1 - level) - 1) < 1e-11


def test_remembered_quantiles_are_those_of_each_df():
    updater = ConjugateNormalUpdater(half_life=140, columns=["df", "upper", "predictive_scale"])
    rows = updater.update_batch(np.tile([1.0, -1.0], 6000))[2:]
    centre = np.array(
        ConjugateNormalUpdater(half_life=140).update_batch(np.tile([1.0, -1.0], 6000))[
            "predictive_mean"
        ]
    )[2:]
    quantiles = (np.array(rows["upper"]) - centre) / np.array(rows["predictive_scale"])
    np.testing.assert_allclose(quantiles, stats.t.ppf(0.975, rows["df"]), rtol=1e-10)


def test_an_interval_too_wide_for_a_float_is_infinite():
    assert standard(0.001, ["level"], [0.95], "upper") == [{"upper": math.inf}]
