"""Upkeep of the calibrated forecast between results: for a merge, or under other thresholds."""

from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.calibrating import table_of
from nextpatient.engine.rows import Slots
from nextpatient.model.calibrated_distribution import CalibratedDistribution
from nextpatient.model.calibration import FEW
from nextpatient.model.conjugate import centre_and_scale, moments_of
from nextpatient.model.regime import current_moments

LIMITS = ("upper_limit", "lower_limit")
"""The numbers of a model beyond which a stream's results were counted."""


@np.errstate(all="ignore")
def distribution_of(state: Any, slot: int, more: int = 0) -> CalibratedDistribution:
    """A view of a stream's calibration, with a table if it would need one after `more` results."""
    model, moments = state.models[state.headers[slot]["model"]], moments_of(state.moments[slot])
    if state.regime is not None:
        moments = current_moments(state.regime[slot], moments)
    counts = state.counts[slot]
    table = (
        state.table[table_of(state, state.headers[slot])] if counts["count"] + more > FEW else None
    )
    return CalibratedDistribution(counts, table, model, *centre_and_scale(moments, model))


def merge(state: Any, slot: int, theirs: Any, their_slot: int) -> None:
    """Add the counts and ranks of another stream, whose moments have been added already."""
    later = distribution_of(theirs, their_slot)
    distribution_of(state, slot, int(later.counts["count"])).merge(later)


def follow_settings(state: Any, slots: Slots, exported: pa.RecordBatch) -> None:
    """Mend those of some restored streams that were exported under other thresholds or level."""
    models, moved = state.headers["model"][slots], []
    for name in LIMITS:
        then, now = exported[name].to_numpy(), state.models[name][models]
        moved.append((then != now) & ~(np.isnan(then) & np.isnan(now)))
    levels = state.table["level"][state.headers["table"][slots]]
    relevelled = (levels != 0) & (levels != state.models["level"][models])
    for row in np.flatnonzero(moved[0] | moved[1] | relevelled):
        _recount(state, slots[row], moved[0][row], moved[1][row])


def _recount(state: Any, slot: int, above: bool, below: bool) -> None:
    """Estimate afresh the count beyond each threshold that has moved, and the bands."""
    now = distribution_of(state, slot)
    now.recount(above, below)
    if state.set_aside is not None and (index := state.headers[slot]["set_aside"]):
        kept = state.set_aside[index]
        table = kept["table"] if kept["counts"]["count"] > FEW else None
        with np.errstate(all="ignore"):
            normal = centre_and_scale(moments_of(kept), now.settings)
        CalibratedDistribution(kept["counts"], table, now.settings, *normal).recount(above, below)
