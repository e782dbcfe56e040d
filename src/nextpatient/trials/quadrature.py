"""The chance that a trial with known variances stops at each look, by quadrature.

With a known variance a posterior rises with ȳ, whatever the prior. So for each ȳ₂ there is one ȳ₁
above which a look succeeds, and one below which it is futile. Each arm's sum of errors,

    X = Σ (y − true mean)/sd,

is a Normal random walk, and the density of the trials that go on is carried from look to look on
a grid over X₁ and X₂ (after Armitage, McPherson and Rowe, 1969).
"""

import math

import numpy as np
from scipy import special

from nextpatient.model.distribution import solve
from nextpatient.model.types import Floats
from nextpatient.trials.difference import difference
from nextpatient.trials.rules import Plan

_REACH = 6.0  # In sds. Less than 2e-9 of the mass lies beyond.
_MOST_REFINED = 10.0
_MOST_STEPS = 400  # Of the smallest gain, in an arm's total. More would make too large a grid.


def suits(plan: Plan) -> bool:
    """Whether the variances are known, and the looks are even enough for a grid."""
    return (
        plan.known
        and not plan.joint
        and bool((plan.gains.sum(0) <= _MOST_STEPS * plan.gains.min(0)).all())
    )


def stopping_chances(plan: Plan, means: Floats, sds: Floats) -> Floats:
    """The chances of success and of futility, shaped (2, scenario, look).

    `means` and `sds` hold the truth, with a row for each scenario and a column for each arm.
    """
    if _sway(plan, 0, sds) < _sway(plan, 1, sds):
        # The boundary is flatter when it is seen from the arm that sways the decision more,
        # and μ₁ − μ₂ = (−μ₂) − (−μ₁).
        priors = plan.priors[1].mirrored(), plan.priors[0].mirrored()
        plan = plan._replace(priors=priors, gains=plan.gains[:, ::-1])
        means, sds = -means[:, ::-1], sds[:, ::-1]

    looks = len(plan.gains)
    fineness = np.array([2.5, 16.0 if looks == 1 else 3.5])  # Nodes in the sd of one step.
    chances = np.zeros((2, len(means), looks))
    masses, old1, old2 = np.ones((len(means), 1, 1)), np.zeros(1), np.zeros(1)
    for look, totals in enumerate(np.cumsum(plan.gains, axis=0)):
        step1, step2 = np.sqrt(plan.gains[look])
        spacings = np.sqrt(plan.gains[look : look + 2].min(axis=0)) / fineness
        grid1, grid2 = map(_grid, totals, spacings)
        ends = _ends(plan, look, grid2, means, sds)
        # A boundary is steep where a mixture's weight shifts from one component to another.
        rises = np.abs(np.diff(ends.clip(grid1[0], grid1[-1]))) / (2.5 * spacings[0])
        if rises.max() > 1.5:
            grid2 = _grid(totals[1], spacings[1] / min(rises.max(), _MOST_REFINED))
            ends = _ends(plan, look, grid2, means, sds)

        masses = masses @ _moves(old2, grid2, step2)
        high, low = ends[:, :, None, :]
        for chance, beyond in zip(
            chances, (old1[:, None] - high, low - old1[:, None]), strict=True
        ):
            chance[:, look] = np.sum(masses * special.ndtr(beyond / step1), axis=(1, 2))
        if look + 1 < looks:
            # The density is smooth, so each node stands for a sinc function. Si integrates that.
            areas, _ = special.sici(math.pi * (ends[:, :, None, :] - grid1[:, None]) / spacings[0])
            masses = (_moves(old1, grid1, step1).T @ masses) * (areas[0] - areas[1]) / math.pi
            old1, old2 = grid1, grid2
    return chances.clip(0, 1)


def _sway(plan: Plan, arm: int, sds: Floats) -> float:
    """About how far an arm's results move its posterior mean: n/(κ + n) of their mean's sd."""
    prior, n = plan.priors[arm], plan.gains[:, arm].sum()
    return float(prior.weights @ (math.sqrt(n) / (prior.ns + n)) * np.median(sds[:, arm]))


def _grid(total: float, spacing: float) -> Floats:
    half = math.ceil(_REACH * math.sqrt(total) / spacing)
    return spacing * np.arange(-half, half + 1.0)


def _moves(old: Floats, new: Floats, sd: float) -> Floats:
    """The chance of a Normal step from each old node to each new one."""
    scores = (new - old[:, None]) / sd
    chances: Floats = np.exp(-0.5 * scores**2) * (new[1] - new[0]) / (sd * math.sqrt(math.tau))
    return chances


def _ends(plan: Plan, look: int, grid: Floats, means: Floats, sds: Floats) -> Floats:
    """For each scenario and X₂, the X₁ beyond which a look succeeds, and is futile."""
    totals = plan.gains[: look + 1].sum(axis=0)
    seconds = means[:, 1:] + sds[:, 1:] * grid / totals[1]
    distinct, places = np.unique(seconds, return_inverse=True)
    never = np.full_like(distinct, math.inf)
    highs = [_critical(plan, totals, distinct, *each) for each in plan.success[look]]
    lows = [_critical(plan, totals, distinct, 1 - p, margin) for p, margin in plan.futility[look]]
    high = np.max(highs or [never], axis=0)
    low = np.min([high, *(lows or [-never])], axis=0)
    ends: Floats = (np.array([high[places], low[places]]) - means[:, :1]) * totals[0] / sds[:, :1]
    return ends


def _critical(plan: Plan, totals: Floats, seconds: Floats, chance: float, margin: float) -> Floats:
    """The ȳ₁ at which P(μ₁ − μ₂ > margin) = chance.

    A pair of components has it where m₁ = m₂ + margin + z·√(σ₁²/κ₁ + σ₂²/κ₂). That of the mixture
    lies among those of its pairs.
    """
    prior, n, z = plan.priors[0], totals[0], special.ndtri(chance)
    second = plan.priors[1].after(totals[1], seconds).true_mean
    spreads = np.sqrt(prior.squares / (prior.ns + n) + second.scales[..., None] ** 2)
    needed = second.centres[..., None] + margin + z * spreads
    own = (prior.means + (needed - prior.means) * (prior.ns + n) / n).reshape(len(seconds), -1)
    if own.shape[1] == 1:
        return np.ravel(own)
    unit = math.sqrt(prior.squares[0] / n)

    def excess(firsts: Floats) -> tuple[Floats, Floats]:
        first = prior.after(n, firsts + np.array([[0.0], [1e-6 * unit]])).true_mean
        here, nearby = special.ndtri(difference(first, second).above(margin))
        return here - z, (nearby - here) / (1e-6 * unit)

    with np.errstate(all="ignore"):
        root: Floats = solve(excess, own.min(1), own.max(1), np.median(own, 1), 1e6 * unit)
    return root
