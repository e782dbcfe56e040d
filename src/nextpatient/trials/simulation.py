"""The chance that a trial stops at each look, where quadrature would need too many dimensions.

A learned variance adds each arm's S to its ȳ. Trials are then simulated, as their n, ȳ and S, at
the points of a fixed Sobol sequence. The answer never varies, and errs by about 0.002.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

from nextpatient.model.predictive import Predictive
from nextpatient.model.types import Floats
from nextpatient.trials.difference import difference
from nextpatient.trials.linear import Evidence
from nextpatient.trials.rules import Plan

_TRIALS = 1 << 13
_SHARED_TRIALS = 1 << 15  # With one variance, a trial is far quicker to judge.
_AT_ONCE = 1 << 10


def stopping_chances(plan: Plan, means: Floats, sds: Floats) -> Floats:
    """As in quadrature.py. Every scenario meets the same errors, so the answers change smoothly."""
    errors = _errors(plan, _points(plan, 4 * len(plan.gains)))
    scenarios = zip(means[..., None], sds[..., None], strict=True)
    return np.stack([_shares(plan, errors, *truth) for truth in scenarios], axis=1)


def chance_of_success(plan: Plan, posteriors: tuple[Predictive, Predictive]) -> float:
    """The chance that the plan succeeds, when each trial's truth is drawn from the posteriors."""
    points = _points(plan, 10)
    chosen, second, second_sd = _truths(posteriors[1], *points[5::2])
    if joint := plan.joint:  # Given σ and μ₂, μ₁ has the precision Λ₁₁/σ².
        kappas = (joint.first_n + joint.link)[chosen]
        first = joint.first_mean[chosen] + joint.link / kappas * (
            second - joint.second_mean[chosen]
        )
        first, first_sd = first + second_sd / np.sqrt(kappas) * special.ndtri(points[4]), second_sd
    else:
        _, first, first_sd = _truths(posteriors[0], *points[4::2])
    truth = np.array([first, second]), np.array([first_sd, second_sd])
    return float(_shares(plan, _errors(plan, points[:4]), *truth)[0, 0])


def _truths(
    posterior: Predictive, for_mean: Floats, for_sd: Floats, for_component: Floats
) -> tuple[Any, Floats, Floats]:
    """The component, μ and σ that each of some points stands for."""
    chosen = np.searchsorted(np.cumsum(posterior.weights)[:-1], for_component)
    sds = posterior.sds[chosen]
    if (df := posterior.dfs[0]) < math.inf:
        sds *= np.sqrt(df / np.maximum(special.chdtri(df, for_sd), 1e-200))
    of_mean = sds / np.sqrt(posterior.kappas[chosen])
    return chosen, posterior.centres[chosen] + of_mean * special.ndtri(for_mean), sds


def _points(plan: Plan, dimensions: int) -> Floats:
    trials = _SHARED_TRIALS if plan.joint else _TRIALS
    points: Floats = qmc.Sobol(dimensions, seed=0).random(trials).T
    return points.clip(1e-12, 1 - 1e-12)


def _errors(plan: Plan, points: Floats) -> Floats:
    """ȳ and S of standard Normal results at each look, shaped (look, 2, arm, trial).

    g more results have mean Z/√g and squares χ²(g − 1), and are pooled with those before.
    """
    for_means, for_squares = points.reshape(len(plan.gains), 2, 2, -1).swapaxes(0, 1)
    gains = plan.gains[..., None]
    totals = np.cumsum(gains, axis=0)
    scores = special.ndtri(for_means) * (gains >= 1)
    within = np.where(gains > 1, special.chdtri(np.maximum(gains - 1, 1), for_squares), 0.0)
    means = np.cumsum(scores * np.sqrt(gains), axis=0) / totals
    squares = np.cumsum(within + scores**2, axis=0) - totals * means**2
    return np.stack([means, squares.clip(0)], axis=1)


def _shares(plan: Plan, errors: Floats, means: Floats, sds: Floats) -> Floats:
    """The shares of trials that succeed, and that are futile, at each look."""
    counts = np.zeros((2, len(errors)))
    going = np.ones(errors.shape[-1], bool)
    for look, totals in enumerate(np.cumsum(plan.gains, axis=0)):
        seen, squares = means + sds * errors[look, 0], sds**2 * errors[look, 1]
        for start in range(0, len(going), _AT_ONCE):
            some = start + np.flatnonzero(going[start : start + _AT_ONCE])
            if not len(some):
                continue
            arms = [*zip(totals, seen[:, some], squares[:, some], strict=True)]
            if plan.joint:
                gap = plan.joint.after(Evidence.of_arms(*arms)).difference()
            else:
                first, second = (plan.priors[at].after(*arms[at]).true_mean for at in (0, 1))
                gap = difference(first, second, rough=True)
            won = _met(gap.above, plan.success[look], len(some))
            futile = _met(gap.below, plan.futility[look], len(some)) & ~won
            counts[:, look] += won.sum(), futile.sum()
            going[some] = ~(won | futile)
    return counts / len(going)


def _met(chance: Callable[[float], Floats], criteria: Floats, trials: int) -> Any:
    """Whether each trial meets all of some criteria. None does if there are none."""
    met = np.full(trials, len(criteria) > 0)
    for probability, margin in criteria:
        met &= chance(margin) > probability
    return met
