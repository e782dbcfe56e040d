"""A stable sort in bounded memory: sorted runs go to a temporary file, and are then merged."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from nextpatient.formats.spill import Spill
from nextpatient.formats.table import BATCH_ROWS, Integers

RUN_BYTES = 2**25
_PIECES_PER_RUN = 64


def sort_keys(times: pa.Array) -> Integers:
    """Times as integers, with a null after every time."""
    keys: Integers = times.view(pa.int64()).fill_null(np.iinfo(np.int64).max).to_numpy()
    return keys


def in_order(columns: Iterable[pa.Array]) -> bool:
    """Whether times never go back. This stops at the first that does."""
    latest = np.iinfo(np.int64).min
    for keys in map(sort_keys, columns):
        if len(keys):
            if keys[0] < latest or (keys[1:] < keys[:-1]).any():
                return False
            latest = keys[-1]
    return True


def by_first_column(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, float]]:
    """The rows in the order of their first column, with the fraction given so far."""
    spill, runs = Spill(), []
    held: list[pa.RecordBatch] = []
    size = total = done = 0
    for batch in batches:
        if size >= RUN_BYTES:
            runs.append(_spilled(held, spill))
            held, size = [], 0
        held.append(batch)
        size, total = size + batch.nbytes, total + batch.num_rows
    if runs:
        runs.append(_spilled(held, spill))
        held = []
    for stretch in _merged(runs) if runs else [held]:
        for batch in _sorted(stretch, BATCH_ROWS):
            done += batch.num_rows
            yield batch, done / total


def _sorted(batches: list[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    whole = pa.concat_batches(batches)
    batches.clear()
    order = np.argsort(sort_keys(whole.column(0)), kind="stable")
    for start in range(0, len(order), rows):
        yield whole.take(pa.array(order[start : start + rows]))


def _spilled(batches: list[pa.RecordBatch], spill: Spill) -> Iterator[pa.RecordBatch]:
    start = len(spill)
    for piece in _sorted(batches, sum(map(len, batches)) // _PIECES_PER_RUN + 1):
        spill.append(piece)
    return map(spill.__getitem__, range(start, len(spill)))


def _merged(runs: list[Iterator[pa.RecordBatch]]) -> Iterator[list[pa.RecordBatch]]:
    """Stretches of rows in the order of their runs, each wholly before the next stretch."""
    heads = [next(run) for run in runs]
    enough = [head.num_rows for head in heads]
    while any(map(len, heads)):
        keys = [sort_keys(head.column(0)) for head in heads]
        # No row still on disk comes before the earliest of the last rows in hand.
        limit, limiting = min((own[-1], index) for index, own in enumerate(keys) if len(own))
        stretch = []
        for index, own in enumerate(keys):
            count = int(np.searchsorted(own, limit, "right" if index <= limiting else "left"))
            stretch.append(heads[index].slice(0, count))
            heads[index] = heads[index].slice(count)
            if len(heads[index]) < enough[index] and (more := next(runs[index], None)) is not None:
                heads[index] = pa.concat_batches([heads[index], more])
        yield stretch
