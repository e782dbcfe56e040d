"""The chance that a trial stops at each look, where quadrature would need too many dimensions.

A learned variance adds each arm's S to its ȳ. Trials are then simulated, as their n, ȳ and S, at
the points of a fixed Sobol sequence. The answer never varies, and errs by about 0.002.
"""

import math

import numpy as np
from scipy import special
from scipy.stats import qmc

from nextpatient.model.predictive import Predictive
from nextpatient.model.types import Floats
from nextpatient.trials.difference import difference
from nextpatient.trials.rules import Plan

TRIALS = 1 << 13
_AT_ONCE = 1 << 10


def stopping_chances(plan: Plan, means: Floats, sds: Floats) -> Floats:
    """As in quadrature.py. Every scenario meets the same errors, so the answers change smoothly."""
    errors = _errors(plan, _points(4 * len(plan.gains)))
    scenarios = zip(means[..., None], sds[..., None], strict=True)
    return np.stack([_shares(plan, errors, *truth) for truth in scenarios], axis=1)


def chance_of_success(plan: Plan, posteriors: tuple[Predictive, Predictive]) -> float:
    """The chance that the plan succeeds, when each trial's truth is drawn from the posteriors."""
    points = _points(10)
    means, sds = np.empty((2, 2, TRIALS))
    for arm, posterior in enumerate(posteriors):
        for_mean, for_sd, for_component = points[4 + arm :: 2]
        chosen = np.searchsorted(np.cumsum(posterior.weights)[:-1], for_component)
        sds[arm] = posterior.sds[chosen]
        if (df := posterior.dfs[0]) < math.inf:
            sds[arm] *= np.sqrt(df / np.maximum(special.chdtri(df, for_sd), 1e-200))
        of_mean = sds[arm] / np.sqrt(posterior.kappas[chosen])
        means[arm] = posterior.centres[chosen] + of_mean * special.ndtri(for_mean)
    return float(_shares(plan, _errors(plan, points[:4]), means, sds)[0, 0])


def _points(dimensions: int) -> Floats:
    points: Floats = qmc.Sobol(dimensions, seed=0).random(TRIALS).T
    return points.clip(1e-12, 1 - 1e-12)


def _errors(plan: Plan, points: Floats) -> Floats:
    """ȳ and S of standard Normal results at each look, shaped (look, 2, arm, trial).

    g more results have mean Z/√g and squares χ²(g − 1), and are pooled with those before.
    """
    for_means, for_squares = points.reshape(-1, 2, 2, TRIALS).swapaxes(0, 1)
    gains = plan.gains[..., None]
    totals = np.cumsum(gains, axis=0)
    scores = special.ndtri(for_means)
    within = np.where(gains > 1, special.chdtri(np.maximum(gains - 1, 1), for_squares), 0.0)
    means = np.cumsum(scores * np.sqrt(gains), axis=0) / totals
    squares = np.cumsum(within + scores**2 * (gains >= 1), axis=0) - totals * means**2
    return np.stack([means, squares.clip(0)], axis=1)


def _shares(plan: Plan, errors: Floats, means: Floats, sds: Floats) -> Floats:
    """The shares of trials that succeed, and that are futile, at each look."""
    counts = np.zeros((2, len(errors)))
    going = np.ones(TRIALS, bool)
    for look, totals in enumerate(np.cumsum(plan.gains, axis=0)):
        seen, squares = means + sds * errors[look, 0], sds**2 * errors[look, 1]
        for start in range(0, TRIALS, _AT_ONCE):
            some = start + np.flatnonzero(going[start : start + _AT_ONCE])
            if not len(some):
                continue
            arms = zip(plan.priors, totals, seen[:, some], squares[:, some], strict=True)
            first, second = (prior.after(*summary).true_mean for prior, *summary in arms)
            gap = difference(first, second, rough=True)
            won = np.all([gap.above(margin) > chance for chance, margin in plan.success], axis=0)
            lost = [gap.below(margin) > chance for chance, margin in plan.futility]
            futile = np.all(lost, axis=0) & ~won & bool(lost)
            counts[:, look] += won.sum(), futile.sum()
            going[some] = ~(won | futile)
    return counts / TRIALS
