"""The difference of two independent mixtures of Student-t's, as one more such mixture.

Each pair of components gives one Normal if both are Normal. Otherwise, with u the log of the ratio
of the two precisions, e^u ~ F(ν₂, ν₁), the Behrens-Fisher distribution is (Ruben, 1960)

    difference | u ~ t_(ν₁+ν₂)(m₁ − m₂, (scale₁² + scale₂²·e^(−u))·(ν₁ + ν₂·e^u)/(ν₁ + ν₂))

and the nodes of a quadrature over u become components.
"""

import math

import numpy as np

from nextpatient.model.distribution import Distribution
from nextpatient.model.types import Floats

_NORMAL_DF = 1e15  # It stands in for an infinite ν beside a finite one.
_LARGE_DF = 5000  # From here on, one t is as exact as the quadrature.


def difference(first: Distribution, second: Distribution, rough: bool = False) -> Distribution:
    """`first` less `second`, on the model's scale.

    Probabilities are right to 1e-8. If `rough`, a third of the nodes get them right to 1e-3.
    """
    # The last three axes run over the first's components, the second's, and the nodes.
    w1, m1, scale1, df1 = (each[..., :, None, None] for each in _arrays(first))
    w2, m2, scale2, df2 = (each[..., None, :, None] for each in _arrays(second))
    weights, variances, dfs = w1 * w2, scale1**2 + scale2**2, df1 + df2
    if not (np.isinf(df1).all() and np.isinf(df2).all()):
        df1, df2 = np.minimum(df1, _NORMAL_DF), np.minimum(df2, _NORMAL_DF)
        if min(df1.min(), df2.min()) >= _LARGE_DF:
            variances, dfs = _matched(scale1, df1, scale2, df2)
        else:
            ratios, shares, stretch = _nodes(df1, df2, 10.0 if rough else 28.0)
            weights, variances = weights * shares, (scale1**2 + scale2**2 / ratios) * stretch
    arrays = np.broadcast_arrays(weights, m1 - m2, np.sqrt(variances), dfs)
    weights, centres, scales, dfs = (each.reshape(*each.shape[:-3], -1) for each in arrays)
    return Distribution(weights, centres, scales, dfs)


def _arrays(distribution: Distribution) -> tuple[Floats, ...]:
    # Components of one posterior share ν, so that one set of nodes serves them all.
    return (
        distribution.weights,
        distribution.centres,
        distribution.scales,
        distribution.dfs[..., :1],
    )


def _matched(scale1: Floats, df1: Floats, scale2: Floats, df2: Floats) -> tuple[Floats, Floats]:
    """The squared scale and ν of the one t that has the difference's variance and kurtosis.

    A t's variance is scale²·ν/(ν − 2), and its fourth cumulant is 6·variance²/(ν − 4).
    """
    first, second = scale1**2 * df1 / (df1 - 2), scale2**2 * df2 / (df2 - 2)
    share = first / (first + second)
    df = 4 + 1 / (share**2 / (df1 - 4) + (1 - share) ** 2 / (df2 - 4))
    return (first + second) * (df - 2) / df, df


def _nodes(df1: Floats, df2: Floats, depth: float) -> tuple[Floats, Floats, Floats]:
    """The trapezoid rule for u: each node's e^u, its weight, and (ν₁ + ν₂·e^u)/(ν₁ + ν₂).

    The density of u is proportional to e^(ν₂·u/2)·(ν₁ + ν₂·e^u)^(−(ν₁+ν₂)/2). It is nearly Normal
    for large ν, and has long exponential tails for small ν, which need more nodes. The nodes reach
    to where it has fallen by about e^(−depth), and a greater depth also sets them closer.
    """
    sd = np.sqrt(2 / df1 + 2 / df2)
    lowest, highest = (
        np.minimum(math.sqrt(2 * depth) * sd + 1.5 * depth / df, 300.0) for df in (df2, df1)
    )
    count = math.ceil(
        np.max((lowest + highest) / np.minimum(4.2 * sd / math.sqrt(depth), 11 / depth))
    )
    u = (lowest + highest) * np.linspace(0, 1, count + 1) - lowest
    ratios, total = np.exp(u), df1 + df2
    # Written from the side of the smaller ν, so that two huge terms never cancel.
    side, smaller = np.where(df2 < df1, u, -u), np.minimum(df1, df2)
    logs = smaller * side / 2 - total / 2 * np.log1p(smaller / total * np.expm1(side))
    shares = np.exp(logs)
    return ratios, shares / shares.sum(axis=-1, keepdims=True), (df1 + df2 * ratios) / total
