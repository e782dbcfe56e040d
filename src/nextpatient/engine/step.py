"""The step: screen a result, forget, learn, feed the monitor, forecast.

`advance` takes it for a batch, a block of rows at a time, and `advance_one` for a single result.
Only `_scan` is sequential; the passes before and after it vectorise. Where `watches` or
`patients` is None, the feature is off, and the compiler leaves its code out.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Entry, prefetch
from nextpatient.engine.emit import emit_requested, emit_usual
from nextpatient.engine.layout import (
    BLOCK_ROWS,
    CENSORED,
    INVALID,
    LINE,
    MISSING,
    USED,
    WRONG_UNIT,
    Slots,
)
from nextpatient.engine.output import Output, expect_output, write_out
from nextpatient.engine.watch import watch_row
from nextpatient.model.censoring import absorb, holds_pool, keep, learn_beside_pools, moments_of
from nextpatient.model.conjugate import fade, pool
from nextpatient.model.marks import formula, routine
from nextpatient.model.patients import Patients
from nextpatient.model.ranks import key_of
from nextpatient.model.scale import to_model
from nextpatient.model.types import EXACT, UNREADABLE, Codes, Floats, Record, Records

LARGEST = 1e140  # The square of a larger value could overflow S, and ruin every later row.


@Entry
def advance(
    streams: Records,
    models: Records,
    blocks: Records,
    values: Floats,
    kinds: Codes,
    slots: Slots,
    units: NDArray[np.uint32],
    patients: Patients | None,
    watches: Records | None,
    raised: Records | None,
    output: Output,
    first_emitted: int,
) -> int:
    """Take the step for each row, and emit from `first_emitted`, which starts a block.

    Empty `kinds`, `slots`, `units` or `patients` stand for zeros. Returns how many alarms it has
    put in `raised`.
    """
    block = blocks[0]
    block["raised"] = 0
    for start in range(0, len(values), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, len(values))
        rows = stop - start
        _load_rows(block, values[start:stop], kinds[start:stop])
        _expect_rows(streams, values[stop : stop + rows], slots[stop : stop + rows])
        if start >= first_emitted:
            expect_output(output, start, rows)
        if len(models) > 1 and len(slots):
            for i in range(rows):
                _load_model(block, i, models[streams[slots[start + i]]["model"]])
        elif start == 0:
            for i in range(rows):
                _load_model(block, i, models[0])
        _screen(block, rows)
        if len(units):
            for i in range(rows):
                stream = streams[slots[start + i] if len(slots) else 0]
                _check_unit(stream, block, i, units[start + i])
        if patients is not None:
            for i in range(rows):
                block["patient"][i] = patients[start + i] if len(patients) else 0
        _scan(streams, models, block, rows, slots[start:stop], 0, watches, raised, patients)
        if start >= first_emitted:
            if block["wants_forecast"]:
                emit_usual(block, rows)
                emit_requested(block, rows)
            write_out(output, start, rows)
    return int(block["raised"])


@Entry
def advance_one(
    streams: Records,
    models: Records,
    blocks: Records,
    value: float,
    kind: int,
    slot: int,
    unit: int,
) -> tuple[Any, ...]:
    """Take the step for one row, and return the fields of a `Forecast`."""
    return _one(streams, models, blocks[0], value, kind, slot, unit, None, None, None)


@Entry
def advance_one_watched(
    streams: Records,
    models: Records,
    blocks: Records,
    value: float,
    kind: int,
    slot: int,
    unit: int,
    watches: Records,
    raised: Records,
    patient: int | None,
) -> tuple[Any, ...]:
    """`advance_one` with the monitor. An alarm goes in the first place of `raised`."""
    block = blocks[0]
    block["raised"] = 0
    if patient is not None:
        block["patient"][0] = patient
    return _one(streams, models, block, value, kind, slot, unit, watches, raised, patient)


@formula
def _one(
    streams: Records,
    models: Records,
    block: Record,
    value: float,
    kind: int,
    slot: int,
    unit: int,
    watches: Records | None,
    raised: Records | None,
    by_patient: object,
) -> tuple[Any, ...]:
    stream = streams[slot]
    block["value"][0], block["kind"][0] = value, kind
    _load_model(block, 0, models[stream["model"]])
    _screen(block, 1)
    _check_unit(stream, block, 0, unit)
    weight, mean, squares = moments_of(stream)
    _scan(streams, models, block, 1, _NO_SLOTS, slot, watches, raised, by_patient)
    emit_usual(block, 1)
    return (
        int(block["status"][0]),
        _count(block["n"][0]),
        _optional(block["sample_mean"][0]),
        _optional(block["posterior_mean"][0]),
        _optional(block["posterior_sd"][0]),
        _optional(block["predictive_sd"][0]),
        _optional(block["p_exceed"][0]),
        _optional(math.nan if watches is None else block["drift_score"][0]),
        _count(math.nan if watches is None else block["alarm"][0]),
        block["effective_n"][0],
        block["mean"][0],
        block["squares"][0],
        weight,
        mean,
        squares,
        value,
        kind,
    )


DESCRIBED = (
    *("lower", "upper", "p_below", "pit", "df", "predictive_scale", "p_mean_exceeds"),
    *("log_p_exceed", "log_score", "outlier", "effective_n", "result", "censoring"),
    *("previous_mean", "previous_scale", "previous_df", "previous_p_exceed", "mean_variance"),
)


@Entry
def describe(
    models: Records,
    blocks: Records,
    model: int,
    status: int,
    weight: float,
    mean: float,
    squares: float,
    previous_weight: float,
    previous_mean: float,
    previous_squares: float,
    value: float,
    kind: int,
) -> tuple[float | None, ...]:
    """The `DESCRIBED` columns, which `advance_one` leaves out, for a row that it has taken."""
    block = blocks[0]
    _load_model(block, 0, models[model])
    block["status"][0], block["value"][0], block["kind"][0] = status, value, kind
    block["effective_n"][0], block["mean"][0], block["squares"][0] = weight, mean, squares
    block["previous_weight"][0], block["previous_squares"][0] = previous_weight, previous_squares
    block["previous_sample_mean"][0] = previous_mean
    block["y"][0] = to_model(block["value"][0], block["power"][0])
    emit_usual(block, 1)
    emit_requested(block, 1)
    return (
        _optional(block["lower"][0]),
        _optional(block["upper"][0]),
        _optional(block["p_below"][0]),
        _optional(block["pit"][0]),
        _optional(block["df"][0]),
        _optional(block["predictive_scale"][0]),
        _optional(block["p_mean_exceeds"][0]),
        _optional(block["log_p_exceed"][0]),
        _optional(block["log_score"][0]),
        _optional(block["outlier"][0]),
        _optional(block["effective_n"][0]),
        _optional(block["result"][0]),
        _optional(block["censoring"][0]),
        _optional(block["previous_mean"][0]),
        _optional(block["previous_scale"][0]),
        _optional(block["previous_df"][0]),
        _optional(block["previous_p_exceed"][0]),
        _optional(block["mean_variance"][0]),
    )


@Entry
def absorb_all(
    streams: Records, models: Records, slots: Slots, others: Records, decay: float
) -> None:
    """Fade each of some streams by `decay`, and add what another stream has learned."""
    for i in range(len(slots)):
        stream = streams[slots[i]]
        absorb(stream, models[stream["model"]], others[i], decay)


_NO_SLOTS = np.zeros(0, np.uint32)


@formula
def _optional(number: float) -> float | None:
    return None if math.isnan(number) else float(number)


@formula
def _count(number: float) -> int | None:
    return None if math.isnan(number) else int(number)


@formula
def _load_rows(block: Record, values: Floats, kinds: Codes) -> None:
    for i in range(len(values)):
        block["value"][i] = values[i]
        block["kind"][i] = EXACT
    for i in range(len(kinds)):
        block["kind"][i] = kinds[i]


@formula
def _expect_rows(streams: Records, values: Floats, slots: Slots) -> None:
    """Start fetching the next block's values, and its streams if they are too many to be cached."""
    for i in range(0, len(values), LINE):
        prefetch(values, i)
    if len(streams) > 2048:
        for i in range(len(slots)):
            prefetch(streams, slots[i])


@formula
def _load_model(block: Record, i: int, model: Record) -> None:
    block["prior_n"][i], block["prior_mean"][i] = model["prior_n"], model["prior_mean"]
    block["prior_df"][i], block["prior_squares"][i] = model["prior_df"], model["prior_squares"]
    block["decay"][i], block["level_z"][i] = model["decay"], model["level_z"]
    block["power"][i], block["offset"][i] = model["power"], model["offset"]
    block["threshold"][i] = model["threshold"]
    block["lower_threshold"][i] = model["lower_threshold"]
    block["outlier_tail"][i] = model["outlier_tail"]
    block["lowest"][i], block["highest"][i] = model["lowest"], model["highest"]


@formula
def _screen(block: Record, rows: int) -> None:
    """Put each value on its model's scale, and give it a status."""
    if block["transformed"]:
        _transform(block, rows)
    else:
        for i in range(rows):
            block["y"][i] = block["value"][i]
    for i in range(rows):
        value, kind = block["value"][i], block["kind"][i]
        in_range = (value >= block["lowest"][i]) & (value <= block["highest"][i])
        status = float(USED) if kind == EXACT else float(CENSORED)
        status = status if in_range & (abs(block["y"][i]) <= LARGEST) else float(INVALID)
        status = float(MISSING) if math.isnan(value) else status
        block["status"][i] = float(INVALID) if kind == UNREADABLE else status


@routine
def _transform(block: Record, rows: int) -> None:
    for i in range(rows):
        block["y"][i] = to_model(block["value"][i], block["power"][i])


@formula
def _check_unit(stream: Record, block: Record, i: int, unit: Any) -> None:
    """A stream with no unit yet takes that of its first usable result. 0 is no unit."""
    if unit == 0 or math.isnan(block["value"][i]) or block["kind"][i] == UNREADABLE:
        return
    if stream["unit"] == 0:
        if block["status"][i] <= CENSORED:
            stream["unit"] = unit
    elif stream["unit"] != unit:
        block["status"][i] = WRONG_UNIT


@formula
def _scan(
    streams: Records,
    models: Records,
    block: Record,
    rows: int,
    slots: Slots,
    slot: int,
    watches: Records | None,
    raised: Records | None,
    by_patient: object,
) -> None:
    """Learn each row in turn, from its stream in `slots` or else from the one in `slot`.

    The moments stay in registers, since reading back what was just stored would double the time.
    """
    if watches is not None:
        for i in range(rows):
            block["key"][i] = key_of(block["y"][i], block["kind"][i])
    stream = streams[slot]
    count, moments, pooled = stream["count"], moments_of(stream), holds_pool(stream)
    keyed, wants_previous = len(slots) > 0, block["wants_previous"]
    for i in range(rows):
        if keyed:
            slot = int(slots[i])
            stream = streams[slot]
            count, moments, pooled = stream["count"], moments_of(stream), holds_pool(stream)
        if wants_previous:
            block["previous_weight"][i], block["previous_sample_mean"][i] = moments[0], moments[1]
            block["previous_squares"][i] = moments[2]
        status, y = block["status"][i], block["y"][i]
        if status <= CENSORED:
            count += 1.0
            stream["count"] = count
            if status == USED and not pooled:
                moments = pool(fade(moments, block["decay"][i]), (1.0, y, 0.0))
                keep(stream, moments)
            else:
                learn_beside_pools(stream, models[stream["model"]], y, int(block["kind"][i]))
                moments, pooled = moments_of(stream), holds_pool(stream)
        if watches is not None and watch_row(
            streams, models, block, i, slot, watches, raised, by_patient
        ):
            count, moments, pooled = stream["count"], moments_of(stream), holds_pool(stream)
        block["n"][i] = count
        block["effective_n"][i], block["mean"][i], block["squares"][i] = moments
