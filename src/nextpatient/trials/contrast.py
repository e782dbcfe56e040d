"""Two arms compared: the difference of their true means, and whether the trial will succeed."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nextpatient.errors import InputError, SettingsError
from nextpatient.model.distribution import Distribution
from nextpatient.model.predictive import Predictive
from nextpatient.settings import StreamSettings
from nextpatient.trials import quadrature
from nextpatient.trials.difference import difference
from nextpatient.trials.prior import Prior
from nextpatient.trials.rules import Criteria, Plan, check_no_forgetting


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """The first arm's true mean less the second's, on the model's scale.

    Under ``transform="log"`` the `exp` of a difference is the ratio of the true medians.

    Examples
    --------
    >>> from nextpatient import ConjugateNormalUpdater
    >>> trial = ConjugateNormalUpdater(key="arm", variance=4)
    >>> rows = trial.update_batch({"arm": ["a", "b", "a", "b"], "value": [5, 1, 7, 3]})
    >>> contrast = trial.compare("a", "b")
    >>> contrast
    Contrast(mean=4, sd=2)
    >>> round(contrast.p_exceeds(0), 4), round(contrast.p_next_exceeds(0), 4)
    (0.9772, 0.8759)
    >>> round(contrast.chance_of_success(further=(10, 10), rule=[(0.975, 0)]), 4)
    0.9056
    """

    first: Predictive
    second: Predictive
    settings: tuple[StreamSettings, ...] = ()

    def __post_init__(self) -> None:
        check_one_scale(self.first.power, self.second.power)
        self.first.check_digits()
        self.second.check_digits()

    @cached_property
    def distribution(self) -> Distribution:
        """The posterior of the difference."""
        return difference(self.first.true_mean, self.second.true_mean)

    @property
    def mean(self) -> Any:
        """The centre of the difference."""
        return _plain(self.first.true_mean.mean - self.second.true_mean.mean)

    @property
    def sd(self) -> Any:
        """Its sd; None while either arm has a df of 2 or less."""
        return _plain(np.hypot(self.first.true_mean.sd, self.second.true_mean.sd))

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The central interval that holds the difference with this probability."""
        if not 0 < level < 1:
            raise InputError(f"level lies between 0 and 1, such as 0.95, not {level!r}")
        lower = self.distribution.quantile((1 - level) / 2)
        if self.first.weights.shape[-1] == self.second.weights.shape[-1] == 1:
            return _plain(lower), _plain(2 * self.mean - lower)  # It is symmetric.
        return _plain(lower), _plain(self.distribution.quantile((1 + level) / 2))

    def p_exceeds(self, margin: float = 0.0) -> Any:
        """P(first true mean − second true mean > margin)."""
        return _plain(self.distribution.above(margin))

    def p_next_exceeds(self, margin: float = 0.0) -> Any:
        """P(the first arm's next result − the second's > margin).

        At a margin of 0, it is the chance that the first arm's next patient has the higher result.
        """
        return _plain(difference(self.first.next_result, self.second.next_result).above(margin))

    def chance_of_success(self, further: tuple[int, int], rule: Criteria) -> float:
        """The chance that the rule will be met after so many more patients.

        Parameters
        ----------
        further : (int, int)
            How many more patients the first arm and the second will have.
        rule : list of (probability, margin)
            Success is P(difference > margin) > probability, for every pair.

        Notes
        -----
        With known variances this is a quadrature, right to about 1e-4. With a learned variance it
        is a simulation with fixed numbers, whose standard error is about 0.002.
        """
        for stream in self.settings:
            check_no_forgetting(stream)
        arms = self.first, self.second
        priors = Prior.of_posterior(self.first), Prior.of_posterior(self.second)
        plan = Plan.checked(priors, [further], rule)
        if not plan.known:
            from nextpatient.trials import simulation

            return simulation.chance_of_success(plan, arms)
        # The coming ȳ of a component is N(m, σ²/n + σ²/κ): as if its results had a larger sd.
        components = (
            zip(arm.weights, arm.centres, arm.sds * np.sqrt(1 + n / arm.kappas), strict=True)
            for arm, n in zip(arms, plan.gains[0], strict=True)
        )
        weights, means, sds = np.array([*itertools.product(*components)]).transpose(2, 0, 1)
        return float(weights.prod(axis=1) @ quadrature.stopping_chances(plan, means, sds)[0, :, 0])

    def __repr__(self) -> str:
        if self.first.weights.ndim > 1:
            return f"Contrast(of {len(self.first.weights)} rows)"
        sd = "None" if self.sd is None else f"{self.sd:.6g}"
        return f"Contrast(mean={self.mean:.6g}, sd={sd})"


def check_one_scale(first: float | None, second: float | None) -> None:
    """Refuse two arms whose means are on different scales."""
    if first != second:
        raise SettingsError("the arms differ in transform: to compare them, give both the same")


def _plain(numbers: Any) -> Any:
    """One number as a float, or None for null. An array for many rows stays as it is."""
    return numbers if np.ndim(numbers) else None if np.isnan(numbers) else float(numbers)
