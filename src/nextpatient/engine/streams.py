"""The state of every stream: opening, advancing, rolling back, exporting and restoring it."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine import keys
from nextpatient.engine.arrays import as_bytes, from_numpy, from_texts, to_numpy
from nextpatient.engine.emission import Emission
from nextpatient.engine.layout import BLOCK_ROWS, LEARNED, STREAM, Slots
from nextpatient.engine.models import Models
from nextpatient.engine.monitors import Monitors
from nextpatient.engine.rows import Rows
from nextpatient.engine.step import absorb_all, advance, advance_one
from nextpatient.engine.transaction import Transaction
from nextpatient.engine.units import Units
from nextpatient.errors import SettingsError
from nextpatient.model.types import Floats, Records
from nextpatient.settings import COLUMNS, Settings

MOST_KEYS = 20_000_000
_ROWS_FOR_TWO_THREADS = 250_000

EXPORT = pa.schema(
    [
        ("name", pa.large_binary()),
        ("unit", pa.string()),
        *((name, pa.float64()) for name in LEARNED),
        ("watch", pa.large_binary()),  # This and the next are null without the monitor.
        ("alarms", pa.large_binary()),
    ]
)
"""One row holds all that a stream is, and depends on nothing but that stream's results."""


class Streams:
    """Streams by slot. Without keys there is one, in slot 0; with keys, that slot stays null."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.models = Models(settings)
        self.units = Units(self.models.streams)
        self.monitors = Monitors(settings) if settings.anywhere("monitor") else None
        self.index = keys.KeyIndex(self.monitors.most_keys if self.monitors else MOST_KEYS)
        self.records: Records = self.fresh(np.zeros(1, np.uint32))
        if settings.key:
            self.records["count"] = self.records["weight"] = math.nan
        self.known: dict[Any, Any] = {}
        """A cache for whoever looks keys up one at a time, emptied when slots are taken back."""
        self.one = self.models.block(["p_exceed"] if settings.anywhere("threshold") else [])
        self.step: Callable[..., tuple[Any, ...]] = (
            self.monitors.step if self.monitors else advance_one.quickening(self, "step")
        )
        self._emissions: dict[tuple[str, ...], Emission] = {}
        self.transaction = Transaction()

    def fresh(self, models: Slots) -> Records:
        """Streams of these models that have learned nothing."""
        records = np.zeros(len(models), STREAM)
        records["model"], records["unit"] = models, self.units.expected[models]
        return records

    def open(self, columns: Sequence[pa.Array]) -> Slots:
        """The slot of each row of some key columns, with a fresh stream for each new key."""
        with self._opening():
            return self.index.slots(columns)

    def open_names(self, names: pa.Array) -> Slots:
        """`open` for names that are already joined."""
        if not self.settings.key:
            return np.zeros(len(names), np.uint32)
        with self._opening():
            return self.index.add(names)

    def open_one(self, name: bytes) -> int:
        """`open` for one name."""
        with self._opening():
            return self.index.slot(name, add=True)

    def model_of(self, name: bytes) -> int:
        """Which model a name has."""
        return self.models.of_key(name.partition(keys.SEPARATOR)[0].decode())

    def in_order(self) -> Slots:
        """The slots of all streams, in the order of their keys."""
        if not self.settings.key:
            return np.zeros(1, np.uint32)
        return to_numpy(pc.sort_indices(self.index.names()), np.uint64)[1:].astype(np.uint32)

    def key_columns(self, slots: Slots) -> dict[str, pa.Array]:
        """The key of each of some streams."""
        columns = keys.split(self.index.names().take(from_numpy(slots)), len(self.settings.key))
        return dict(zip(self.settings.key, columns, strict=False))

    def after_keys(self, slots: Slots, table: pa.Table | pa.RecordBatch) -> pa.Table:
        """A table with a row for each slot, after their keys. A name that collides gains input_."""
        named, names = self.key_columns(slots), table.schema.names
        headers = [f"input_{name}" if name in names else name for name in named]
        return pa.table([*named.values(), *table.columns], [*headers, *names])

    def advance(self, rows: Rows, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Take the step for each row, and emit these columns."""
        count = len(rows.values)
        self.will_change(rows.slots)
        run: Callable[..., int] = advance.sized(count)
        rows = Rows._make(map(_read_only, rows))
        large = count >= max(_ROWS_FOR_TWO_THREADS, 16 * self.index.count) and pa.cpu_count() > 1
        if large and not self.monitors:
            return self._advance_by_halves(run, rows, columns)
        if large and not self.settings.anywhere("restart_on_alarm"):
            return self._advance_beside_monitor(run, rows, columns)
        return self._advance(run, rows, columns, self.records, self.monitors)

    def absorb(self, slots: Slots, others: Records, decay: float = 1.0) -> None:
        """Fade some streams by `decay`, and add what the others have learned."""
        self.will_change(slots)
        absorb_all.sized(len(slots))(self.records, self.models.records, slots, others, decay)

    def erase(self, slots: Slots) -> None:
        """Make some streams as they were before their first result."""
        self.will_change(slots)
        self.records[slots] = self.fresh(self.records["model"][slots])
        if self.monitors:
            self.monitors.erase(slots)

    def start_over(self, slots: Slots) -> None:
        """`erase`, except that streams keep their alarms, and the count by which those go."""
        self.will_change(slots)
        if self.monitors:
            self.monitors.start_over(slots, self.records[slots])
        self.records[slots] = self.fresh(self.records["model"][slots])

    def alarms(self, slots: Slots) -> pa.Table:
        """The alarms of some streams, after their key columns."""
        if not self.monitors:
            raise SettingsError("there are no alarms without the monitor: set monitor")
        owners, columns = self.monitors.listed(slots, self.records, self.models.records)
        return self.after_keys(owners, pa.table(columns))

    def export(self, slots: Slots) -> pa.RecordBatch:
        """Some streams, with the schema `EXPORT`."""
        records = self.records[slots]
        units = from_texts([*map(self.units.names.__getitem__, records["unit"].tolist())])
        numbers = from_numpy(_learned(records).T.ravel())
        learned = (numbers.slice(at * len(slots), len(slots)) for at in range(len(LEARNED)))
        nulls = [pa.nulls(len(slots), pa.large_binary())] * 2
        watched = self.monitors.export(slots) if self.monitors else nulls
        names = self.index.names().take(from_numpy(slots))
        return pa.RecordBatch.from_arrays([names, units, *learned, *watched], schema=EXPORT)

    def restore(self, exported: pa.RecordBatch) -> Slots:
        """Put back streams from `export`, in place of any of the same keys."""
        slots = self.open_names(exported["name"])
        self.will_change(slots)
        units = exported["unit"].dictionary_encode()
        codes = np.array([*map(self.units.code, units.dictionary.to_pylist())], np.uint32)
        self.records["unit"][slots] = codes[units.indices.to_numpy()]
        _learned(self.records)[slots] = np.transpose(
            [to_numpy(exported[name], np.float64) for name in LEARNED]
        )
        if self.monitors:
            self.monitors.restore(slots, exported["watch"], exported["alarms"])
        return slots

    def will_change(self, slots: Slots) -> None:
        """Within a transaction, remember some streams as they are. No slots stands for slot 0."""
        if not self.transaction.open:
            return
        records, few = as_bytes(self.records), 0 < len(slots) < self.index.count
        stop = self.index.count if len(slots) else 1
        before = records.take(slots, axis=0) if few else records[:stop].copy()

        def undo() -> None:
            as_bytes(self.records)[slots if few else slice(stop)] = before

        self.transaction.on_rollback(undo)
        if self.monitors:
            changing = np.unique(slots) if few else np.arange(stop, dtype=np.uint32)
            self.transaction.on_rollback(self.monitors.undoer(changing))

    def _emission(self, columns: tuple[str, ...]) -> Emission:
        if columns not in self._emissions:
            self._emissions[columns] = Emission(self.models, columns)
        return self._emissions[columns]

    def _advance(
        self,
        run: Callable[..., int],
        rows: Rows,
        columns: tuple[str, ...],
        records: Records,
        monitors: Monitors | None,
    ) -> pa.RecordBatch:
        emission, count, models = self._emission(columns), len(rows.values), self.models.records
        output = emission.allocate(count)
        if monitors is None:
            run(records, models, emission.block, *_unwatched(rows), output, 0)
        else:
            raised = monitors.room_for_alarms(count)
            watching = (rows.patients if monitors.by_patient else None, monitors.watches, raised)
            if found := run(records, models, emission.block, *rows[:-1], *watching, output, 0):
                monitors.record(raised[:found])
        return emission.batch(output, count)

    def _advance_by_halves(
        self, run: Callable[..., int], rows: Rows, columns: tuple[str, ...]
    ) -> pa.RecordBatch:
        """Learning is sequential, but emitting costs more.

        A second thread emits the head from a copy of the state, while this one learns every row
        and emits the rest.
        """
        emission, count, models = self._emission(columns), len(rows.values), self.models.records
        output, head = emission.allocate(count), count * 3 // 5 // BLOCK_ROWS * BLOCK_ROWS
        block, its_output = emission.second(output)
        with ThreadPoolExecutor(1) as thread:
            its_rows = _unwatched(rows.take(slice(head)))
            done = thread.submit(run, _copy(self.records), models, block, *its_rows, its_output, 0)
            run(self.records, models, emission.block, *_unwatched(rows), output, head)
            done.result()
        output.nulls[:] += its_output.nulls
        return emission.batch(output, count)

    def _advance_beside_monitor(
        self, run: Callable[..., int], rows: Rows, columns: tuple[str, ...]
    ) -> pa.RecordBatch:
        """Forecasts that never restart do not depend on the monitor: a second thread emits them."""
        own = tuple(name for name in columns if COLUMNS[name].needs == "monitor")
        rest = tuple(name for name in columns if name not in own)
        if not rest:
            return self._advance(run, rows, own, self.records, self.monitors)
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self._advance, run, rows, rest, _copy(self.records), None)
            watched = self._advance(run, rows, own, self.records, self.monitors)
            arrays = [*watched.columns, *done.result().columns]
        return pa.record_batch(arrays, [*own, *rest]).select(columns)

    def _grow(self, count: int) -> None:
        try:  # In place, the system can move the pages and need not copy them.
            self.records.resize(max(count, len(self.records) * 9 // 8))
        except ValueError:  # Something else holds the array, and must keep its memory.
            self.records = keys.grown(self.records, count)

    @contextmanager
    def _opening(self) -> Iterator[None]:
        start = self.index.count
        self.transaction.on_rollback(lambda: (self.index.truncate(start), self.known.clear()))
        try:
            yield
            stop = self.index.count
            if stop > start:
                if stop > len(self.records):
                    self._grow(stop)
                models = np.zeros(stop - start, np.uint32)
                if self.settings.overrides:
                    models[:] = [*map(self.model_of, self.index.names()[start:].to_pylist())]
                as_bytes(self.records)[start:stop] = as_bytes(self.fresh(models))
                if self.monitors:
                    self.monitors.open(stop)
        except BaseException:
            self.index.truncate(start)
            raise


def _unwatched(rows: Rows) -> tuple[Any, ...]:
    return rows.values, rows.kinds, rows.slots, rows.units, None, None, None


def _learned(records: Records) -> Floats:
    return records.view(np.float64).reshape(-1, 1 + len(LEARNED))[:, 1:]


def _copy(records: Records) -> Records:
    return as_bytes(records).copy().view(STREAM).ravel()


def _read_only(array: Any) -> np.ndarray[Any, Any]:
    """Arrow's arrays are read-only, and Numba would compile again for ones that are not."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
