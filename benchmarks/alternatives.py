"""The best programs that a user could write instead: cumulative sums, grouped where keyed.

Each takes a column `value` (and `key`), and gives our columns under our names. They are given
every advantage that is honest: no checks, no state, and input already in their own format.
"""

import math

import numpy as np
import pandas as pd
import polars as pl
from river import drift, proba, stats
from scipy import signal, special

PRIOR_N, PRIOR_MEAN, VARIANCE, GUESS, GUESS_DF, THRESHOLD = 7.0, 0.0, 0.7, 0.7, 3.0, 0.3
KNOWN = {"prior_mean": PRIOR_MEAN, "prior_n": PRIOR_N, "variance": VARIANCE, "threshold": THRESHOLD}
LEARNED = KNOWN | {"variance": None, "variance_guess": GUESS, "variance_df": GUESS_DF}
LEAN = ("n", "posterior_mean", "posterior_sd", "predictive_sd", "p_exceed")
Z = special.ndtri(0.975)


class Arrays:
    """What the formulas need of NumPy arrays, with or without groups or forgetting."""

    sqrt, ndtr, stdtr = np.sqrt, special.ndtr, special.stdtr

    def __init__(self, data, keyed=False, half_life=None):
        self.y = np.asarray(data["value"])
        self.codes = pd.factorize(data["key"])[0] if keyed else None
        self.decay = half_life and 2 ** (-1 / half_life)

    def sums(self, *columns):
        """The count, the total weight, and the running sum of each column."""
        if self.codes is not None:
            frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
            self.groups = frame.groupby(self.codes, sort=False)
            n = self.groups.cumcount().to_numpy() + 1
            return n, n, *self.groups.cumsum().to_numpy().T
        n = np.arange(1, len(self.y) + 1)
        if self.decay:
            columns = (np.ones(len(n)), *columns)
            return n, *(signal.lfilter([1], [1, -self.decay], column) for column in columns)
        return n, n, *map(np.cumsum, columns)

    @staticmethod
    def quantile(df):
        # A quantile depends on df alone, so it is found once for each that occurs.
        codes, distinct = pd.factorize(df)
        return special.stdtrit(distinct, 0.975)[codes]


def forecast(tools, weight, total, squares):
    """Centre, squared scale of the mean, scale of the next result, and df."""
    kappa = PRIOR_N + weight
    centre = total / kappa  # The prior mean is 0.
    variance, df = VARIANCE, None
    if squares is not None:
        df = GUESS_DF + weight
        variance = (GUESS_DF * GUESS + squares - total * centre) / df
    of_mean = variance / kappa
    return centre, of_mean, tools.sqrt(variance + of_mean), df


def columns(tools, y, n, weight, total, squares, lean, decay=None):
    centre, of_mean, scale, df = forecast(tools, weight, total, squares)
    z = (centre - THRESHOLD) / scale
    stretch = None if df is None else tools.sqrt(df / (df - 2))
    emitted = {
        "n": n,
        "posterior_mean": centre,
        "posterior_sd": tools.sqrt(of_mean) if df is None else tools.sqrt(of_mean) * stretch,
        "predictive_sd": scale if df is None else scale * stretch,
        "p_exceed": tools.ndtr(z) if df is None else tools.stdtr(df, z),
    }
    if lean:
        return emitted
    reach = scale * (Z if df is None else tools.quantile(df))
    before = [weight - 1, total - y, None if df is None else squares - y * y]
    if decay:
        before = [None if each is None else each / decay for each in before]
    old_centre, _, old_scale, old_df = forecast(tools, *before)
    z = (y - old_centre) / old_scale
    return emitted | {
        "sample_mean": total / weight,
        "predictive_mean": centre,
        "lower": centre - reach,
        "upper": centre + reach,
        "pit": tools.ndtr(z) if df is None else tools.stdtr(old_df, z),
    }


def with_arrays(data, *, learned=False, keyed=False, lean=True, half_life=None, power=None):
    """NumPy and SciPy, with pandas for groups."""
    arrays = Arrays(data, keyed, half_life)
    y = arrays.y if power is None else special.boxcox(arrays.y, power)
    n, weight, total, *squares = arrays.sums(*([y, y * y] if learned else [y]))
    emitted = columns(
        Arrays, y, n, weight, total, squares[0] if learned else None, lean, arrays.decay
    )
    if power is not None and not lean:
        emitted |= {end: special.inv_boxcox(emitted[end], power) for end in ("lower", "upper")}
    return emitted


def with_counts(data):
    """The default columns, with pandas' expanding counts and quantiles as the calibrated ones."""
    y = pd.Series(data["value"])
    return with_arrays(data, learned=True, lean=False) | {
        "calibrated_p_exceed": (np.cumsum(y.to_numpy() > THRESHOLD) + 0.5) / (y.index + 2.0),
        "calibrated_lower": y.expanding().quantile(0.025).to_numpy(),
        "calibrated_upper": y.expanding().quantile(0.975).to_numpy(),
    }


class Expressions:
    """What the formulas need of Polars."""

    sqrt = pl.Expr.sqrt

    @staticmethod
    def ndtr(z):
        return 0.5 * (z * -math.sqrt(0.5)).erfc()

    @staticmethod
    def stdtr(df, z):
        def tail(pair):
            return pl.Series(special.stdtr(pair[0].to_numpy(), pair[1].to_numpy()))

        return pl.map_batches([df, z], tail, pl.Float64, is_elementwise=True)

    @staticmethod
    def quantile(df):
        return df.map_batches(lambda each: pl.Series(Arrays.quantile(each.to_numpy())), pl.Float64)


def with_polars(frame, *, learned=False, keyed=False, lean=True, engine="in-memory"):
    y = pl.col("value")
    sums = {"n": y.cum_count() if keyed else pl.int_range(1, pl.len() + 1), "total": y.cum_sum()}
    if learned:
        sums["squares"] = (y * y).cum_sum()
    summed = frame.lazy().with_columns(
        **{k: v.over("key") if keyed else v for k, v in sums.items()}
    )
    n, squares = pl.col("n"), pl.col("squares") if learned else None
    emitted = columns(Expressions, y, n, n.cast(pl.Float64), pl.col("total"), squares, lean)
    return summed.select(**emitted).collect(engine=engine)


class River:
    """What River has for one key: a forecast, an interval, a rate of crossings and a detector."""

    def __init__(self):
        self.normal, self.rate, self.detector = proba.Gaussian(), stats.Mean(), drift.ADWIN()
        self.lower, self.upper = stats.Quantile(0.025), stats.Quantile(0.975)

    def update(self, y, threshold):
        self.normal.update(y)
        self.lower.update(y)
        self.upper.update(y)
        self.rate.update(y > threshold)
        self.detector.update(y)
        return 1.0 - self.normal.cdf(threshold)
