"""The step that every result takes: screen, score, learn, watch, forecast.

It is the only sequential part of the work. For each row it leaves a few numbers in the *trace*,
from which `nextpatient.engine.columns` works out the emitted columns of many rows at once.

A function that is handed a component which may be None does nothing if it is, and is then left
out of the compiled code.
"""

import math
from typing import Any

import numpy as np

from nextpatient.engine.calibrating import calibrate, note_calibration, note_patient, score_patient
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import has_room
from nextpatient.engine.learning import learn, learn_held
from nextpatient.engine.rows import (
    BLOCK_ROWS,
    CENSORED,
    IMPLAUSIBLE,
    INVALID,
    MISSING,
    NO_TIME,
    USED,
    WRONG_UNIT,
    Rows,
)
from nextpatient.engine.units import same_unit
from nextpatient.engine.watching import follow_regime, note_drift, watch
from nextpatient.model.conjugate import LARGEST, Moments, moments_of
from nextpatient.model.marks import formula, prefetch
from nextpatient.model.plausibility import screen
from nextpatient.model.scale import to_model
from nextpatient.model.types import EXACT, UNREADABLE, Record, Records

_CACHED_STREAMS = 4096


@formula
def step(state: Any, moments: Moments, row: Any, trace: Record, i: int, personal: bool) -> Moments:
    """Take one row, given the moments of its stream, and return the moments after it.

    The moments are handed on, since to read back what was just stored would double the time. The
    row's patient is forecast only if `personal`.
    """
    value, kind, slot, unit, patient, group, time = row
    header = state.headers[slot]
    model = state.models[header["model"]]

    # Screen the row. `due` is how many results the Normal model is to learn now.
    y = value if math.isnan(model["power"]) else to_model(value, model["power"])
    status, due = _status(header, model, value, y, kind, unit), 1
    counts = status <= CENSORED
    if counts and model["screened"]:
        due = screen(state.screen[slot], y, kind, moments, model["variance"], model["power"])
        status = status if due else IMPLAUSIBLE
    result = value, y if counts else math.nan, kind, time, due == 0

    # Score it against the standing forecasts.
    trace["weight_before"][i], trace["mean_before"][i], trace["squares_before"][i] = moments
    residual = score_patient(state, state.patients, slot, patient, result, trace, i, personal)

    if counts:
        # Learn from it.
        if due > 1:
            moments = learn_held(state, slot, moments)
        if due:
            moments = learn(state, slot, moments, y, kind)
        current = follow_regime(state.regime, slot, model, result, moments)
        calibrate(state, state.counts, slot, value, kind, current)

    # Watch for drift.
    moments = watch(state, state.monitor, slot, group, result, residual, moments, trace, i)

    # Note what the new forecasts follow from.
    trace["status"][i], trace["model"][i] = status, header["model"]
    trace["value"][i], trace["kind"][i], trace["y"][i] = value, kind, result[1]
    trace["n"][i] = state.moments[slot]["count"]
    trace["effective_n"][i], trace["mean"][i], trace["squares"][i] = moments
    current = note_drift(state, state.monitor, slot, moments, trace, i)
    note_calibration(state, state.counts, slot, current, trace, i)
    note_patient(state, state.patients, slot, patient, trace, i, personal)
    return moments


@formula
def _status(header: Record, model: Record, value: float, y: float, kind: int, unit: int) -> int:
    """A stream with no unit yet takes that of its first usable result."""
    if kind == UNREADABLE:
        return INVALID
    if math.isnan(value):
        return MISSING
    if unit != 0 and header["unit"] != 0 and not same_unit(unit, header["unit"]):
        return WRONG_UNIT
    if not (model["lowest"] <= value <= model["highest"] and abs(y) <= LARGEST):
        return INVALID
    if unit != 0 and header["unit"] == 0:
        header["unit"] = unit
    return USED if kind == EXACT else CENSORED


@Kernel
def scan(state: Any, rows: Rows, trace: Records, first: int, personal: bool) -> int:
    """Take the step for each row from `first` on, with a record of `trace` for each block.

    Here the rows' patients and groups are the indices of their records. Returns how many rows are
    done, which is fewer than all if a component needs more room.
    """
    count, keyed = len(rows.values), len(rows.slots) > 0
    moments = moments_of(state.moments[0])
    for start in range(first, count, BLOCK_ROWS):
        if not has_room(state):
            return start
        if len(state.headers) > _CACHED_STREAMS:
            for slot in rows.slots[start + BLOCK_ROWS : start + 2 * BLOCK_ROWS]:
                prefetch(state.headers, slot)
                prefetch(state.moments, slot)
                prefetch(state.screen, slot)
        block = trace[start // BLOCK_ROWS]
        for i in range(min(BLOCK_ROWS, count - start)):
            at = np.uint64(start + i)  # Numba would otherwise test it for being negative.
            slot, kind, unit = _cell(rows.slots, at), _cell(rows.kinds, at), _cell(rows.units, at)
            members = _cell(rows.patients, at), _cell(rows.groups, at)
            time = rows.times[at] if len(rows.times) else NO_TIME
            if keyed:
                moments = moments_of(state.moments[slot])
            row = rows.values[at], kind, slot, unit, members[0], members[1], time
            moments = step(state, moments, row, block, i, personal)
    return count


@formula
def _cell(column: Any, at: Any) -> int:
    return int(column[at]) if len(column) else 0
