"""Two arms compared: the difference of their true means, and whether the trial will succeed."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextpatient.errors import InputError, SettingsError
from nextpatient.model.distribution import Distribution
from nextpatient.model.predictive import Predictive
from nextpatient.settings import StreamSettings
from nextpatient.trials import quadrature
from nextpatient.trials.difference import difference
from nextpatient.trials.linear import Joint
from nextpatient.trials.prior import Prior
from nextpatient.trials.rules import Criteria, Plan, check_no_forgetting

Patient = Callable[[Mapping[str, Any], bool], tuple[float, float, float, float]]
"""Given covariates and whether the arm is the first, the arguments of `Joint.combined`."""


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """The first arm's true mean less the second's, on the model's scale.

    Under ``transform="log"`` the `exp` of a difference is the ratio of the true medians.

    Attributes
    ----------
    n : (int, int)
        From `nextpatient.compare`: how many results count on each arm. With `patient` it is how
        many patients do, and for a paired contrast both are the number of paired patients.
    left_out : dict
        From `nextpatient.compare`: how many of the arms' rows did not count, by status, and how
        many patients were `unpaired`.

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
    joint: Joint | None = None
    n: tuple[int, int] | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    keys: tuple[Any, Any] = ("first", "second")
    patient: Patient | None = None

    def __post_init__(self) -> None:
        check_one_scale(self.first.power, self.second.power)
        self.first.check_digits()
        self.second.check_digits()

    @classmethod
    def of_joint(cls, joint: Joint, settings: tuple[StreamSettings, ...] = ()) -> Self:
        """The contrast of arms that share a variance, and so are not independent."""
        return cls(joint.combined(1.0, 0.0), joint.combined(0.0, 1.0), settings, joint)

    @property
    def paired(self) -> bool:
        """Whether patients are compared with themselves."""
        return self.joint is not None and self.joint.paired

    @cached_property
    def distribution(self) -> Distribution:
        """The posterior of the difference."""
        if self.joint:
            return self.joint.difference()
        return difference(self.first.true_mean, self.second.true_mean)

    @property
    def mean(self) -> Any:
        """The centre of the difference."""
        return _plain(self.first.true_mean.mean - self.second.true_mean.mean)

    @property
    def sd(self) -> Any:
        """Its sd; None while either arm has a df of 2 or less."""
        if self.joint:
            return _plain(self.distribution.sd)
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
        The two patients have the same covariates. In a paired contrast they are one patient.
        """
        if self.joint:
            return _plain(self.joint.difference(noise=1.0 if self.paired else 2.0).above(margin))
        return _plain(difference(self.first.next_result, self.second.next_result).above(margin))

    def next_result(self, arm: Any, covariates: Mapping[str, Any] | None = None) -> Distribution:
        """The next patient's result, with `above`, `below` and `quantile` in reported units.

        Parameters
        ----------
        arm
            The patient's arm: one of the keys given to `nextpatient.compare`, "first" or "second".
        covariates : dict, optional
            The patient's value of each column of `adjust_for`. By default, they are average.

        Notes
        -----
        Where patients have several results, this is the mean of the next patient's.
        """
        first = self._is_first(arm)
        if self.paired:
            raise InputError(
                "a paired contrast knows only differences: for a patient's own next result, use "
                "an updater with patient"
            )
        if not covariates:
            return (self.first if first else self.second).next_result
        if not (self.joint and self.patient):
            raise InputError("this contrast has no covariates: give adjust_for to compare")
        return self.joint.combined(*self.patient(covariates, first)).next_result

    def p_patient_exceeds(self, arm: Any, covariates: Mapping[str, Any] | None = None) -> float:
        """The chance that `next_result` is above the arm's `threshold`."""
        result = self.next_result(arm, covariates)
        threshold = self.settings[not self._is_first(arm)].threshold if self.settings else None
        if threshold is None:
            raise SettingsError("there is no threshold for the next patient to exceed: set it")
        return float(result.above(threshold))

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
        is a simulation with fixed numbers, whose standard error is about 0.002. So it is with
        a shared variance, where the further patients' covariates are taken to be balanced.
        """
        for stream in self.settings:
            check_no_forgetting(stream)
        arms = self.first, self.second
        priors = Prior.of_posterior(self.first), Prior.of_posterior(self.second)
        plan = Plan.checked(priors, [further], rule, joint=self.joint)
        if self.paired:
            if further[0] != further[1]:
                raise InputError("paired patients are on both sides, so give one number twice")
            plan = Plan.checked(priors, [(further[0], 0)], rule, joint=self.joint)
        if self.joint or not plan.known:
            from nextpatient.trials import simulation

            return simulation.chance_of_success(plan, arms)
        # The coming ȳ of a component is N(m, σ²/n + σ²/κ): as if its results had a larger sd.
        components = (
            zip(arm.weights, arm.centres, arm.sds * np.sqrt(1 + n / arm.kappas), strict=True)
            for arm, n in zip(arms, plan.gains[0], strict=True)
        )
        weights, means, sds = np.array([*itertools.product(*components)]).transpose(2, 0, 1)
        return float(weights.prod(axis=1) @ quadrature.stopping_chances(plan, means, sds)[0, :, 0])

    def _is_first(self, arm: Any) -> bool:
        for names in (self.keys, ("first", "second")):
            if arm in names:
                return bool(arm == names[0])
        raise InputError(f"the arms are {self.keys[0]!r} and {self.keys[1]!r}, not {arm!r}")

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
