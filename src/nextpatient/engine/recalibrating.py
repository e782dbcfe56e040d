"""Upkeep of the calibrated forecast between results: for a merge, or under other thresholds."""

from typing import Any

import numpy as np

from nextpatient.engine.calibrating import table_of
from nextpatient.model.calibrated_distribution import CalibratedDistribution
from nextpatient.model.calibration import FEW
from nextpatient.model.conjugate import centre_and_scale, moments_of
from nextpatient.model.regime import current_moments

LIMITS = ("upper_limit", "lower_limit", "level")
"""The numbers of a model that a stream's counts and bands were worked out for."""


@np.errstate(all="ignore")
def distribution_of(state: Any, slot: int, more: int = 0) -> CalibratedDistribution:
    """A view of a stream's calibration, with a table if it would need one after `more` results."""
    model, moments = state.models[state.headers[slot]["model"]], moments_of(state.moments[slot])
    if state.regime is not None:
        moments = current_moments(state.regime[slot], moments)
    counts = state.counts[slot]
    table = state.table[table_of(state, slot)] if counts["count"] + more > FEW else None
    return CalibratedDistribution(counts, table, model, *centre_and_scale(moments, model))


def merge(state: Any, slot: int, theirs: Any, their_slot: int) -> None:
    """Add the counts and ranks of another stream, whose moments have been added already."""
    later = distribution_of(theirs, their_slot)
    distribution_of(state, slot, int(later.counts["count"])).merge(later)


def recount(state: Any, slot: int, above: bool, below: bool) -> None:
    """Estimate afresh the count beyond each threshold that has moved, and the bands."""
    now = distribution_of(state, slot)
    now.recount(above, below)
    if state.set_aside is not None and (index := state.headers[slot]["set_aside"]):
        kept = state.set_aside[index]
        table = kept["table"] if kept["counts"]["count"] > FEW else None
        with np.errstate(all="ignore"):
            normal = centre_and_scale(moments_of(kept), now.settings)
        CalibratedDistribution(kept["counts"], table, now.settings, *normal).recount(above, below)
