"""The step that every result takes: screen, score, learn, watch, forecast.

It is the only sequential part of the work. For each row it leaves a few numbers in the *trace*,
from which `nextpatient.engine.columns` works out the emitted columns of many rows at once.

A function that is handed a component which may be None does nothing if it is, and is then left
out of the compiled code.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nextpatient.engine.calibrating import calibrate, note_calibration, note_patient, score_patient
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import COMPONENTS, OF_ROW, has_room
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
    Slots,
)
from nextpatient.engine.units import same_unit
from nextpatient.engine.watching import follow_regime, note_drift, watch
from nextpatient.model.conjugate import LARGEST, Moments, moments_of
from nextpatient.model.marks import formula, prefetch
from nextpatient.model.plausibility import screen
from nextpatient.model.scale import to_model
from nextpatient.model.types import EXACT, UNREADABLE, Record, Records

_CACHED_STREAMS = 128
_AHEAD = 6  # Rows.


class Noted(NamedTuple):
    """Which parts of the trace are wanted. A stream's moments and its drift are always noted."""

    row: bool
    calibration: bool
    patient: bool

    @classmethod
    def for_names(cls, names: set[str]) -> "Noted":
        """The parts that have any of these numbers."""
        calibration = f"{COMPONENTS['counts'].traced} {COMPONENTS['table'].traced}".split()
        parts = OF_ROW, calibration, COMPONENTS["patients"].traced.split()
        return cls(*(not names.isdisjoint(part) for part in parts))


@formula
def step(state: Any, moments: Moments, row: Any, trace: Record, i: int, noted: Noted) -> Moments:
    """Take one row, given the moments of its stream, and return the moments after it.

    The moments are handed on, since to read back what was just stored would double the time.
    """
    value, kind, slot, unit, patient, group, time = row
    header = state.headers[slot]
    model = state.models[header["model"]]
    stream = slot, header, model

    # Screen the row. `due` is how many results the Normal model is to learn now.
    y = value if math.isnan(model["power"]) else to_model(value, model["power"])
    status, due = _status(header, model, value, y, kind, unit), 1
    counts = status <= CENSORED
    if counts and model["screened"]:
        due = screen(state.screen[slot], y, kind, moments, model["variance"], model["power"])
        status = status if due else IMPLAUSIBLE
    result = value, y if counts else math.nan, kind, time, due == 0

    # Score it against the standing forecasts.
    if noted.row:
        trace["status"][i], trace["kind"][i] = status, kind
        trace["value"][i], trace["y"][i] = value, result[1]
        trace["weight_before"][i], trace["mean_before"][i], trace["squares_before"][i] = moments
    residual = score_patient(
        state, state.patients, stream, patient, result, trace, i, noted.patient
    )

    if counts:
        # Learn from it.
        if due > 1:
            moments = learn_held(state, stream, moments)
        if due:
            moments = learn(state, stream, moments, y, kind)
        current = follow_regime(state.regime, slot, model, result, moments)
        calibrate(state, state.counts, stream, current, value, kind)

    # Watch for drift.
    moments = watch(state, state.monitor, stream, group, result, residual, moments, trace, i)

    # Note what the new forecasts follow from.
    trace["model"][i], trace["n"][i] = header["model"], state.moments[slot]["count"]
    trace["effective_n"][i], trace["mean"][i], trace["squares"][i] = moments
    current = note_drift(state, state.monitor, slot, moments, trace, i)
    if noted.calibration:
        note_calibration(state, state.counts, stream, current, trace, i)
    if noted.patient:
        note_patient(state, state.patients, stream, patient, trace, i)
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
def scan(state: Any, rows: Rows, first: int, trace: Records, noted: Noted) -> tuple[int, bool]:
    """Take the step for rows from `first` on, and fill a record of `trace` for each block of them.

    Here the rows' patients and groups are the indices of their records. Returns the row that it
    has got to, and False if it stopped there because a component needs more room.
    """
    stop = min(len(rows.values), first + len(trace) * BLOCK_ROWS)
    moments = moments_of(state.moments[0])
    for start in range(first, stop, BLOCK_ROWS):
        if not has_room(state):
            return start, False
        block = trace[(start - first) // BLOCK_ROWS]
        for i in range(min(BLOCK_ROWS, stop - start)):
            at = np.uint64(start + i)  # Numba would otherwise test it for being negative.
            slot, kind, unit = _cell(rows.slots, at), _cell(rows.kinds, at), _cell(rows.units, at)
            patient, group = _cell(rows.patients, at), _cell(rows.groups, at)
            time = rows.times[at] if len(rows.times) else NO_TIME
            if len(rows.slots):
                _fetch_ahead(state, state.table, rows.slots, start + i)
                moments = moments_of(state.moments[slot])
            row = rows.values[at], kind, slot, unit, patient, group, time
            moments = step(state, moments, row, block, i, noted)
    return stop, True


@formula
def _fetch_ahead(state: Any, tables: Records | None, slots: Slots, row: int) -> None:
    """With many keys, to wait for a stream's records would take longer than its step does."""
    if len(state.headers) <= _CACHED_STREAMS or row + 2 * _AHEAD >= len(slots):
        return
    prefetch(state.headers, slots[row + 2 * _AHEAD])
    slot = slots[row + _AHEAD]
    prefetch(state.moments, slot)
    prefetch(state.screen, slot)
    prefetch(state.counts, slot)
    prefetch(state.population, slot)
    prefetch(state.monitor, slot)
    prefetch(state.baseline, slot)
    prefetch(state.residuals, slot)
    prefetch(state.regime, slot)
    if tables is not None:
        prefetch(tables, state.headers[slot]["table"])


@formula
def _cell(column: Any, at: Any) -> int:
    return int(column[at]) if len(column) else 0
