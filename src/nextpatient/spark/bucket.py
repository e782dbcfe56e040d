"""One micro-batch of one bucket of keys: put it in order, and learn from what is not late."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError, StateError
from nextpatient.model.types import Integers
from nextpatient.spark.places import Mask, absent, describe, repeated
from nextpatient.spark.plan import Plan
from nextpatient.spark.share import Share, named
from nextpatient.updater import serial

ROW = "row"
"""The column that holds each whole input row as text."""

_FAULTS = ("unordered", "late", "tied")


def advance(
    plan: Plan, terms: str, columns: tuple[str, ...], state: bytes | None, batch: pa.RecordBatch
) -> tuple[pa.RecordBatch, bytes]:
    """`ROW` and the emitted columns of a bucket's rows, and its state after them.

    The state holds the streams, the latest place of each, and the `terms` of the query.
    """
    share, names, latest = _resumed(plan, terms, state, batch)
    streams = share.streams

    # Each stream's latest place is sorted in among its new rows: those before it are late.
    slots = np.concatenate([streams.open_names(names), share.open(batch)])
    places = pa.concat_batches([latest, named(batch, plan.order)])
    unplaced = absent(places)
    order = _sorted(slots, unplaced, places, batch[ROW])
    slots, unplaced, places = slots[order], unplaced[order], places.take(order)
    is_row = order >= len(latest)
    has_stream = slots > 0 if plan.keys else np.ones(len(slots), np.bool_)
    faults = _faults(slots, unplaced, places, is_row)
    faults[~has_stream] = -1

    rows = batch.take(order[is_row] - len(latest))
    emitted = _emit(plan, share, rows, faults[is_row], columns)

    ends = np.append(slots[1:] != slots[:-1], True) & has_stream & ~unplaced
    tables = {
        "streams": streams.export(streams.in_order()),
        "placed": pa.record_batch({"name": streams.names(slots[ends])}),
        "latest": places.filter(ends),
        "terms": pa.record_batch({"terms": [terms]}),
    }
    return emitted, serial.dump(plan.settings, tables)


def terms_of(tables: dict[str, pa.RecordBatch]) -> str:
    """The terms under which a bucket's state was made."""
    return str(tables["terms"]["terms"][0].as_py())


def _resumed(
    plan: Plan, terms: str, state: bytes | None, batch: pa.RecordBatch
) -> tuple[Share, pa.Array, pa.RecordBatch]:
    """A bucket's streams, the names of those that have had a place, and the latest of each."""
    if state is None:
        return Share(plan), pa.nulls(0, pa.large_binary()), named(batch[:0], plan.order)
    _, tables = serial.parse(state, "the checkpoint")
    if terms_of(tables) != terms:
        raise StateError(
            f"the checkpoint was made with {terms_of(tables)}, not {terms}: "
            "restart as before, or use a new checkpoint"
        )
    return Share(plan, tables["streams"]), tables["placed"]["name"], tables["latest"]


def _sorted(slots: Slots, unplaced: Mask, places: pa.RecordBatch, texts: pa.Array) -> Integers:
    """The text of a row settles a tie, so that a retried task learns from the same one."""
    first = pa.repeat(pa.scalar("", texts.type), len(slots) - len(texts))
    columns = [slots, ~unplaced, *places.columns, pa.concat_arrays([first, texts])]
    table = pa.record_batch(columns, [str(index) for index in range(len(columns))])
    order = pc.sort_indices(table, [(name, "ascending") for name in table.schema.names])
    return np.asarray(order, np.int64)


def _faults(slots: Slots, unplaced: Mask, places: pa.RecordBatch, is_row: Mask) -> Integers:
    """For each sorted row, its index in `_FAULTS`, or -1 if it is in order."""
    position = np.arange(len(slots))
    latest = np.zeros(int(slots[-1]) + 1, np.int64)
    latest[slots[~is_row]] = position[~is_row]
    tied = repeated(places) & np.append(False, slots[1:] == slots[:-1])
    return np.select([unplaced, position < latest[slots], tied], range(len(_FAULTS)), -1)


def _emit(
    plan: Plan, share: Share, rows: pa.RecordBatch, faults: Integers, columns: tuple[str, ...]
) -> pa.RecordBatch:
    """A row that is out of order goes in without its value, and so repeats the forecast."""
    faulty = faults >= 0
    for row in np.flatnonzero(faulty)[:1] if plan.working.strict else ():
        raise InputError(
            f"the row whose {describe(named(rows, plan.order), row)} is {_FAULTS[faults[row]]}: "
            "turn strict off to have it reported in status"
        )
    for alias in plan.results:
        values = pc.if_else(faulty, None, rows[alias])
        rows = rows.set_column(rows.schema.get_field_index(alias), alias, values)
    arrays, _ = share.emit(rows, columns)
    emitted = dict(zip(columns, arrays, strict=True))
    labels = pa.array(_FAULTS).take(pa.array(faults, mask=~faulty))
    return pa.record_batch(
        {ROW: rows[ROW], **emitted, "status": pc.coalesce(labels, emitted["status"])}
    )
