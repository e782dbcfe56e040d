"""When a trial stops: criteria on the difference of true means, and the looks that apply them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nextpatient.errors import InputError, SettingsError
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings
from nextpatient.trials.prior import Prior

Criteria = Sequence[tuple[float, float]]
"""Pairs of a probability and a margin, all of which must be met."""

_NONE = 1e-12  # An arm that gains no patients gains this many, which spares a case of its own.


class Plan(NamedTuple):
    """Two arms' priors, the patients that each gains before each look, and the rules.

    A look succeeds if P(difference > margin) > probability for every criterion of `success`. If it
    does not, it is futile if P(difference < margin) > probability for every one of `futility`.
    """

    priors: tuple[Prior, Prior]
    gains: Floats
    success: Floats
    futility: Floats

    @classmethod
    def checked(
        cls, priors: tuple[Prior, Prior], looks: object, rule: Criteria, futility: Criteria = ()
    ) -> Self:
        """A plan from a user's words. `looks` counts each arm's patients so far at each look."""
        totals = pairs(looks, "numbers of patients come in pairs, such as (10, 20)")
        gains = np.diff(totals, axis=0, prepend=0)
        if (gains < 0).any() or (gains % 1).any():
            raise InputError(f"numbers of patients are whole, and cannot fall: {totals.tolist()}")
        for prior, n in zip(priors, gains[0], strict=True):
            if prior.ns[0] + n == 0 or prior.df + n <= 0 or (n < 2 and not prior.squares.all()):
                raise InputError("an arm has no forecast at the first look: give it more patients")
        stops = _criteria("futility", futility) if len(futility) else np.empty((0, 2))
        return cls(priors, np.maximum(gains, _NONE), _criteria("rule", rule), stops)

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


def _criteria(name: str, given: Criteria) -> Floats:
    expected = f"{name} is a list of (probability, margin), such as [(0.95, 0)]"
    criteria = pairs(given, expected)
    if not ((criteria[:, 0] > 0) & (criteria[:, 0] < 1)).all():
        raise InputError(f"{expected}: each probability lies between 0 and 1")
    return criteria
