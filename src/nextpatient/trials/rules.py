"""When a trial stops: criteria on the difference of true means, and the looks that apply them."""

import math
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple, Self

import numpy as np

from nextpatient.errors import InputError, SettingsError
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings
from nextpatient.trials.linear import Evidence, Joint
from nextpatient.trials.prior import Prior

Criteria = Sequence[tuple[float, float]]
"""Pairs of a probability and a margin, all of which must be met."""
Rules = Criteria | Sequence[Criteria]
"""The criteria of every look, or a list of them for each."""

_EXPECTED = "{} is a list of (probability, margin), such as [(0.95, 0)]"
_NONE = 1e-12  # An arm that gains no patients gains this many, which spares a case of its own.


class Plan(NamedTuple):
    """Two arms' priors, the patients that each gains before each look, and each look's rules.

    A look succeeds if it has criteria of `success`, and P(difference > margin) > probability for
    every one. If it does not, it is futile if it has criteria of `futility`, and
    P(difference < margin) > probability for every one. With a shared variance, `joint` takes the
    place of the priors.
    """

    priors: tuple[Prior, Prior]
    gains: Floats
    success: list[Floats]
    futility: list[Floats]
    joint: Joint | None

    @classmethod
    def checked(
        cls,
        priors: tuple[Prior, Prior],
        looks: object,
        rule: Rules,
        futility: Rules = (),
        joint: Joint | None = None,
    ) -> Self:
        """A plan from a user's words. `looks` counts each arm's patients so far at each look."""
        totals = pairs(looks, "numbers of patients come in pairs, such as (10, 20)")
        gains = np.diff(totals, axis=0, prepend=0)
        if (gains < 0).any() or (gains % 1).any():
            raise InputError(f"numbers of patients are whole, and cannot fall: {totals.tolist()}")
        if joint:
            first, second = ((n, 0.0, max(n - 1, 0)) for n in gains[0])
            centres = [joint.after(Evidence.of_arms(first, second)).difference().mean]
        else:
            arms = zip(priors, gains[0], strict=True)
            centres = [
                prior.after(n, prior.means[0], max(n - 1, 0)).centres[0] for prior, n in arms
            ]
        if np.isnan(centres).any():
            raise InputError("an arm has no forecast at the first look: give it more patients")
        success, stops = (
            _by_look("rule", rule, len(gains)),
            _by_look("futility", futility, len(gains)),
        )
        if not any(map(len, success)):
            raise InputError(f"{_EXPECTED.format('rule')}, not {rule!r}")
        return cls(priors, np.maximum(gains, _NONE), success, stops, joint)

    @property
    def known(self) -> bool:
        """Whether both arms' variances are known."""
        return all(prior.df == math.inf for prior in self.priors)


def check_no_forgetting(stream: StreamSettings) -> None:
    """Refuse an arm whose coming results would not simply add to those before."""
    for name in ("half_life", "restart_on_alarm"):
        if getattr(stream, name):
            raise SettingsError(f"a trial's course cannot be foreseen with {name}: leave it out")


def pairs(given: object, expected: str) -> Floats:
    """One or more pairs of finite numbers, as the rows of an array."""
    try:
        rows = np.array(given, np.float64)
    except (TypeError, ValueError):
        rows = np.empty(0)
    if rows.shape[1:] != (2,) or not len(rows) or not np.isfinite(rows).all():
        raise InputError(f"{expected}, not {given!r}")
    return rows


def _by_look(name: str, given: Any, looks: int) -> list[Floats]:
    """Each look's criteria, from one list of them for all looks, or from a list for each."""
    try:
        nested = any(len(each) == 0 or np.ndim(each[0]) for each in given)
    except (TypeError, KeyError, ValueError):
        nested = False
    if nested:
        if len(given) != looks:
            raise InputError(
                f"{name} has {len(given)} lists, so give one for each of {looks} looks"
            )
        return [_criteria(name, each) for each in given]
    criteria = _criteria(name, given)
    if len(criteria) == looks > 1 and not np.ptp(criteria[:, 1]):
        raise InputError(
            f"every pair of {name} applies at every look, so only the strictest of these would "
            f"count. For one at each look, write {[[tuple(each)] for each in criteria.tolist()]}"
        )
    return [criteria] * looks


def _criteria(name: str, given: object) -> Floats:
    if isinstance(given, Sized) and not len(given):
        return np.empty((0, 2))
    criteria = pairs(given, _EXPECTED.format(name))
    if not ((criteria[:, 0] > 0) & (criteria[:, 0] < 1)).all():
        raise InputError(f"{_EXPECTED.format(name)}: each probability lies between 0 and 1")
    return criteria
