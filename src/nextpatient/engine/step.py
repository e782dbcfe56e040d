"""The step that every result takes: screen, score, learn, watch, forecast.

It is the only sequential part of the work. For each row it leaves a few numbers in the *trace*,
from which `nextpatient.engine.columns` works out the emitted columns of many rows at once.
"""

import math
from typing import Any

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import SIZES
from nextpatient.engine.rows import (
    BLOCK_ROWS,
    CENSORED,
    INVALID,
    MISSING,
    USED,
    WRONG_UNIT,
    Rows,
    Slots,
)
from nextpatient.model.censoring import absorb, holds_pool, learn_beside_pools
from nextpatient.model.conjugate import LARGEST, Moments, fade, keep, moments_of, pool
from nextpatient.model.marks import formula, prefetch
from nextpatient.model.monitor.watch import observe, raise_alarm
from nextpatient.model.scale import to_model
from nextpatient.model.types import EXACT, UNREADABLE, Record, Records

_LIMITS, _ALARMS = SIZES["limits"], SIZES["alarms"]
_CACHED_STREAMS = 4096


@formula
def step(state: Any, moments: Moments, row: Any, trace: Record, i: int) -> Moments:
    """Take one row, given the moments of its stream, and return the moments after it.

    The moments are handed on, since to read back what was just stored would double the time.
    """
    value, kind, slot, unit, patient = row
    header, stream = state.headers[slot], state.moments[slot]
    model = state.models[header["model"]]

    # Screen the row.
    y = value if math.isnan(model["power"]) else to_model(value, model["power"])
    status = _screen(header, model, value, y, kind, unit)

    # Note the standing forecast, which the row will be scored against.
    trace["weight_before"][i], trace["mean_before"][i], trace["squares_before"][i] = moments

    # Learn from it.
    if status <= CENSORED:
        moments = _learn(state, header, stream, model, moments, y, kind)

    # Watch for drift.
    moments = _watch(
        state, state.monitor, state.ward, slot, model, moments, status, y, kind, patient, trace, i
    )

    # Note the new forecast.
    trace["status"][i], trace["model"][i] = status, header["model"]
    trace["value"][i], trace["kind"][i], trace["y"][i] = value, kind, y
    trace["n"][i] = stream["count"]
    trace["effective_n"][i], trace["mean"][i], trace["squares"][i] = moments
    return moments


@formula
def _screen(header: Record, model: Record, value: float, y: float, kind: int, unit: int) -> int:
    """A row's status. A stream with no unit yet takes that of its first usable result."""
    if kind == UNREADABLE:
        return INVALID
    if math.isnan(value):
        return MISSING
    if unit != 0 and header["unit"] != 0 and unit != header["unit"]:
        return WRONG_UNIT
    if not (model["lowest"] <= value <= model["highest"] and abs(y) <= LARGEST):
        return INVALID
    if unit != 0:
        header["unit"] = unit
    return USED if kind == EXACT else CENSORED


@formula
def _learn(
    state: Any, header: Record, stream: Record, model: Record, moments: Moments, y: float, kind: int
) -> Moments:
    if kind != EXACT and header["limits"] == 0:
        header["limits"] = _take_record(state, _LIMITS)
    if kind != EXACT or holds_pool(state.limits[header["limits"]]):
        moments = learn_beside_pools(moments, state.limits[header["limits"]], model, y, kind)
    else:
        moments = pool(fade(moments, model["decay"]), (1.0, y, 0.0))
    stream["count"] += 1.0
    keep(stream, moments)
    return moments


@formula
def _watch(
    state: Any,
    monitors: Records | None,
    wards: Any,
    slot: int,
    model: Record,
    moments: Moments,
    status: int,
    y: float,
    kind: int,
    patient: int,
    trace: Record,
    i: int,
) -> Moments:
    if monitors is not None:
        watch, stream = monitors[slot], state.moments[slot]
        watched = model["alarm_scale"] > 0.0 and not math.isnan(stream["count"])
        trace["alarm"][i], trace["drift_score"][i] = (
            math.nan,
            watch["score"] if watched else math.nan,
        )
        if watched and status <= CENSORED:
            trace["drift_score"][i] = observe(watch, stream, model, y, kind, wards, slot, patient)
            if trace["drift_score"][i] >= 1.0:
                logged = state.alarms[_take_record(state, _ALARMS)]
                header = state.headers[slot]
                if model["restart"] and header["limits"] == 0:
                    header["limits"] = _take_record(state, _LIMITS)
                raise_alarm(
                    logged["entry"],
                    watch,
                    stream,
                    state.limits[header["limits"]],
                    model,
                    wards,
                    slot,
                )
                logged["slot"], trace["alarm"][i] = slot, logged["entry"]["kind"]
                moments = moments_of(stream)
    return moments


@formula
def _take_record(state: Any, component: int) -> int:
    size = state.sizes[component]
    size["used"] += 1
    return int(size["used"] - 1)


@formula
def has_room(state: Any) -> bool:
    """Whether every component has enough spare records for a block of rows."""
    room = True
    for size in state.sizes:
        room &= size["used"] + BLOCK_ROWS <= size["capacity"]
    return room


@Kernel
def scan(state: Any, rows: Rows, trace: Records, first: int) -> int:
    """Take the step for each row from `first` on, with a record of `trace` for each block.

    Returns how many rows are done, which is fewer than all if a component needs more room.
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
        block = trace[start // BLOCK_ROWS]
        for i in range(min(BLOCK_ROWS, count - start)):
            at = np.uint64(start + i)  # Numba would otherwise test it for being negative.
            slot = _cell(rows.slots, at)
            if keyed:
                moments = moments_of(state.moments[slot])
            kind, unit = _cell(rows.kinds, at), _cell(rows.units, at)
            row = rows.values[at], kind, slot, unit, _cell(rows.patients, at)
            moments = step(state, moments, row, block, i)
    return count


@formula
def _cell(column: Any, at: Any) -> int:
    return int(column[at]) if len(column) else 0


@Kernel
def absorb_all(state: Any, slots: Slots, theirs: Any, their_slots: Slots, decay: float) -> None:
    """Fade each of some streams by `decay`, and add what a stream of another state has learned."""
    for i in range(len(slots)):
        header, stream = state.headers[slots[i]], state.moments[slots[i]]
        other = theirs.moments[their_slots[i]]
        their_limits = theirs.limits[theirs.headers[their_slots[i]]["limits"]]
        if holds_pool(their_limits) and header["limits"] == 0:
            header["limits"] = _take_record(state, _LIMITS)
        limits, model = state.limits[header["limits"]], state.models[header["model"]]
        keep(
            stream,
            absorb(moments_of(stream), limits, model, moments_of(other), their_limits, decay),
        )
        stream["count"] += other["count"]
