"""The state of every stream: opening, advancing, exporting and restoring it."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine import alarms, exchange, keys, migration, recalibrating, threads
from nextpatient.engine.arrays import empty
from nextpatient.engine.components import COMPONENTS, HEADER, SIZES, State
from nextpatient.engine.emission import emitter_for
from nextpatient.engine.learning import absorb_all
from nextpatient.engine.models import Model, Models
from nextpatient.engine.records import with_fields_of
from nextpatient.engine.rows import BLOCK_ROWS, Integers, Rows, Slots
from nextpatient.engine.step import Noted, scan
from nextpatient.engine.storage import (
    MOST_BYTES,
    SIZE,
    Appended,
    Indices,
    Log,
    OnDemand,
    PerMember,
    PerStream,
)
from nextpatient.engine.transaction import Transaction
from nextpatient.engine.units import Units
from nextpatient.errors import SettingsError
from nextpatient.model.monitor import watch
from nextpatient.model.types import EXACT, UNREADABLE, Records
from nextpatient.settings import Settings

MOST_KEYS = 20_000_000

_CHUNK_ROWS = 1 << 14  # The trace of so many rows stays in the processor's cache.

_log = logging.getLogger("nextpatient")


class Streams:
    """Streams by slot. Without keys there is one, in slot 0; with keys, slot 0 is for no key.

    Every method that changes them tells `transaction` how to undo that.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.models = settings, Models(settings)
        self.units, self.transaction = Units([*settings.streams.values()]), Transaction()
        self._headers = PerStream(HEADER, self.transaction)
        self._sizes = np.array([(0, BLOCK_ROWS)] * len(COMPONENTS), SIZE)
        self._parts = {name: self._storage(name) for name in self.models.features.components}
        size = sum(part.dtype.itemsize for part in self._parts.values() if type(part) is PerStream)
        self.index = keys.KeyIndex(min(MOST_KEYS, int(round(MOST_BYTES / size, -4))))
        self._misspelt = False
        if settings.key:  # A stream that is not a number gives nulls.
            self._moments["count"] = self._moments["weight"] = math.nan
        self._headers.records["unit"] = self.units.expected[0]

    # Which streams there are.

    def open(self, columns: Sequence[pa.Array]) -> Slots:
        """The slot of each row of some key columns, with a fresh stream for each new key."""
        start = self._will_open()
        return self._opened(start, self.index.slots(columns))

    def open_names(self, names: pa.Array) -> Slots:
        """`open` for names that are already joined."""
        if not self.settings.key:
            return np.zeros(len(names), np.uint32)
        start = self._will_open()
        return self._opened(start, self.index.add(names))

    def open_one(self, name: bytes) -> int:
        """`open` for one name."""
        start = self._will_open()
        return int(self._opened(start, np.array([self.index.slot(name, add=True)], np.uint32))[0])

    def open_numbered(self, models: Slots) -> None:
        """Make these streams with no keys, one for each of some models, from slot 0."""
        self._moments[0] = 0
        self._open_records(0, models)

    def in_order(self) -> Slots:
        """The slots of all streams, in the order of their keys."""
        if not self.settings.key:
            return np.zeros(1, np.uint32)
        slots: Slots = np.array(pc.sort_indices(self.index.names()), np.uint32)
        return slots.compress(~np.isnan(self._moments["count"][slots]))

    # What is known of them.

    def key_of(self, slot: int) -> tuple[str, ...]:
        """A stream's key, which is empty if there are no keys."""
        return keys.parts_of(self.index.names()[slot].as_py())

    def key_columns(self, slots: Slots) -> dict[str, pa.Array]:
        """The key of each of some streams."""
        columns = keys.split(self.index.names().take(slots), len(self.settings.key))
        return dict(zip(self.settings.key, columns, strict=False))

    def after_keys(self, slots: Slots, table: pa.Table | pa.RecordBatch) -> pa.Table:
        """A table with a row for each slot, after their keys. A name that collides gains input_."""
        named, names = self.key_columns(slots), table.schema.names
        headers = [f"input_{name}" if name in names else name for name in named]
        return pa.table([*named.values(), *table.columns], [*headers, *names])

    def models_of(self, slots: Any) -> Any:
        """Which of `models` each of some streams has, or one stream."""
        return self._headers.records["model"][slots]

    def model_of(self, slot: int) -> Model:
        """A stream's model, which has its settings with their overrides applied."""
        return self.models.each[int(self.models_of(slot))]

    def units_of(self, slots: Any) -> Any:
        """The code in `units` of each of some streams' units, or of one stream's."""
        return self._headers.records["unit"][slots]

    def unit_of(self, slot: int) -> str:
        """A stream's unit, to be shown. It is empty if there is none."""
        return self.units.spelling(int(self.units_of(slot)))

    def records_of(self, component: str, slots: Slots) -> Records:
        """A copy of the records that some streams have in one of `COMPONENTS`."""
        return self._parts[component].export(slots)[1]

    def forecasts(self, slots: Slots, columns: tuple[str, ...]) -> pa.RecordBatch:
        """The present forecast of some streams."""
        return self._run(self._screened(Rows(np.full(len(slots), math.nan), slots=slots)), columns)

    def ranked(self, slots: Slots) -> Integers:
        """How many results the monitor has counted in some streams, as an alarm's `n` counts."""
        if "monitor" not in self._parts:
            return np.zeros(len(slots), np.int64)
        return self._parts["monitor"].records["history"]["count"][slots].astype(np.int64)

    def alarms(self, slots: Slots) -> pa.Table:
        """The alarms of some streams, after their key columns."""
        if "alarms" not in self._parts:
            raise SettingsError("there are no alarms without the monitor: set monitor")
        ended, names = self._parts["alarms"].export(slots), self.index.names()
        return self.after_keys(
            *alarms.listed(self.state, self.models.features, slots, *ended, names)
        )

    def alarm_kinds(self, slot: int) -> list[int]:
        """The code of the `kind` of each of a stream's `alarms`, which is quicker than those."""
        monitor, slots = self._parts["monitor"].records[slot], np.array([slot], np.uint32)
        standing = [int(monitor["alarm"]["kind"])] if monitor["timeline"]["drift"] else []
        return [*self.records_of("alarms", slots)["kind"].tolist(), *standing]

    def members(self, component: str, slots: Slots, hashes: Indices, *, add: bool) -> Slots:
        """Where the record of each row's patient or group is. It is empty if none are kept."""
        part = self._parts.get(component)
        if isinstance(part, PerMember) and len(hashes):
            return part.indices(slots, hashes, add=add)
        return np.zeros(0, np.uint32)

    @property
    def has_patients(self) -> bool:
        """Whether the streams keep a record of each patient."""
        return "patients" in self._parts

    def size_of(self, slots: Slots) -> Integers:
        """About how many bytes each of some streams exports."""
        growing = (
            part.sizes(slots) for part in self._parts.values() if isinstance(part, PerMember)
        )
        return sum(
            growing, np.full(len(slots), sum(p.dtype.itemsize for p in self._parts.values()))
        )

    # Changing them.

    @property
    def state(self) -> Any:
        """The arrays as they are now, with room for the step. Opening streams may replace them."""
        for part in self._parts.values():
            if isinstance(part, Appended):
                part.make_room()
        arrays = [self._parts[name].records if name in self._parts else None for name in COMPONENTS]
        return State._make([self.models.records, self._headers.records, self._sizes, *arrays])

    def advance(self, rows: Rows, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Take the step for each row, and emit these columns."""
        self.will_change(rows.slots if len(rows.slots) else np.zeros(1, np.uint32))
        return self._run(self._screened(rows), columns)

    def will_change(self, slots: Slots) -> None:
        """Get ready to undo the step for rows of these streams."""
        if self.transaction.open:
            if len(slots) > self.index.count:
                slots = np.arange(self.index.count, dtype=np.uint32)
            for part in (self._headers, *self._parts.values()):
                part.will_change(slots)

    def absorb(self, slots: Slots, other: "Streams", theirs: Slots, decay: float = 1.0) -> None:
        """Fade some streams by `decay`, and add what some of another's streams have learned."""
        self.will_change(slots)
        limits = self._parts["limits"]
        if isinstance(limits, OnDemand):
            limits.make_room(len(slots))
        ours, their_state = self.state, other.state
        absorb_all.sized(len(slots))(ours, slots, their_state, theirs, decay)
        if ours.counts is not None:
            for row in np.flatnonzero(their_state.counts["count"][theirs]):
                recalibrating.merge(self.state, slots[row], their_state, theirs[row])
        if self.has_patients:
            # What a site has learned of patients in general cannot be added, so the most is kept.
            more = their_state.population["count"][theirs] > ours.population["count"][slots]
            ours.population[slots[more]] = their_state.population[theirs[more]]
            self._parts["patients"].restore(slots, *other._parts["patients"].export(theirs))

    def set_units(self, slots: Slots, units: Slots) -> None:
        """Give some streams the units with these codes."""
        self._headers.will_change(slots)
        self._headers.records["unit"][slots] = units

    def erase(self, slots: Slots, keeping: Collection[str] = ()) -> None:
        """Make some streams as they were before their first result, but for some components."""
        self.set_units(slots, self.units.expected[self.models_of(slots)])
        for name, part in self._parts.items():
            if name not in keeping:
                part.erase(slots)

    def start_over(self, slots: Slots) -> None:
        """`erase`, except that streams keep their alarms, and the count by which those go."""
        self.erase(slots, keeping=("monitor", "alarms"))
        if "monitor" in self._parts:
            self._end_alarms(slots, watch.reset)
            self.state.regime["restarted"][slots] = self.state.monitor["history"]["count"][slots]

    def accept(self, slots: Slots) -> None:
        """Make the present level of some streams their baseline, if they are drifting."""
        if "monitor" in self._parts:
            self._end_alarms(slots, watch.accept)
        if "set_aside" in self._parts:
            self._parts["set_aside"].erase(slots)

    def _end_alarms(self, slots: Slots, action: Callable[[Any, Any], bool]) -> None:
        self.will_change(slots)
        log, monitors = self._parts["alarms"], self._parts["monitor"].records
        ended = np.zeros(len(slots), log.records.dtype)
        counts = np.array([*map(action, (monitors[slot] for slot in slots), ended)], np.int64)
        log.restore(slots, counts, ended["alarm"][counts > 0])

    # The stored form.

    def export(self, slots: Slots, *, patients: bool = True) -> pa.RecordBatch:
        """A row for each of some streams, which depends on nothing but that stream's results.

        Without its `patients`, a row is small however long the stream has run.
        """
        names, units = self.index.names().take(slots), self.units.spellings(self.units_of(slots))
        return exchange.to_batch(names, units, self.exported_columns(slots, patients=patients))

    def exported_columns(self, slots: Slots, *, patients: bool) -> exchange.Columns:
        """What `export` gives after each stream's name and unit."""
        names = [name for name in self._parts if patients or name != "patients"]
        columns: exchange.Columns = {name: self._parts[name].export(slots) for name in names}
        for name in recalibrating.LIMITS if "counts" in self._parts else ():
            columns[name] = self.models.records[name][self.models_of(slots)]
        return columns

    def restore(self, exported: pa.RecordBatch, keeping: Collection[str] = ()) -> Slots:
        """Put back streams that any release has exported, in place of any of the same keys.

        But for those to keep as they are, a component that was not exported starts afresh.
        """
        slots = self.open_names(exported["name"])
        self.erase(slots, keeping)
        self.set_units(slots, self.units.codes(exported["unit"]))
        reader = migration if migration.is_format_1(exported) else exchange
        for name, (counts, records) in reader.components_in(exported).items():
            if name not in keeping and (part := self._parts.get(name)):
                part.restore(slots, counts, with_fields_of(part.dtype, records))
        if "counts" in self._parts and "counts" in exported.schema.names:
            recalibrating.follow_settings(self.state, slots, exported)
        return slots

    @property
    def _moments(self) -> Records:
        return self._parts["moments"].records

    def _storage(self, name: str) -> PerStream:
        dtype, storage, *_ = COMPONENTS[name]
        size = self._sizes[SIZES[name] :][:1]
        if storage is OnDemand:
            return OnDemand(dtype, self.transaction, size, self._headers, name)
        if storage is Log:
            return Log(dtype, self.transaction, size)
        if storage is PerMember:
            return PerMember(dtype, self.transaction, name)
        return PerStream(dtype, self.transaction)

    def _will_open(self) -> int:
        self.transaction.on_rollback(partial(self.index.truncate, self.index.count))
        return self.index.count

    def _opened(self, start: int, slots: Slots) -> Slots:
        """Make the streams from slot `start` on. A key that just misses its overrides gets none."""
        if self.index.count > start:
            self._open_records(start, np.zeros(self.index.count - start, np.uint32))
            if self.settings.overrides:
                self._apply_overrides(start)
        if self._misspelt:
            slots[np.isnan(self._moments["count"][slots])] = 0
        return slots

    def _open_records(self, start: int, models: Slots) -> None:
        for part in (self._headers, *self._parts.values()):
            part.open(start, start + len(models))
        headers = self._headers.records[start : start + len(models)]
        headers["model"], headers["unit"] = models, self.units.expected[models]

    def _apply_overrides(self, start: int) -> None:
        firsts = keys.split(self.index.names()[start:], len(self.settings.key))[0]
        firsts = firsts.dictionary_encode()
        distinct, codes = firsts.dictionary.to_pylist(), firsts.indices.to_numpy()
        models = np.array([self.models.index.get(first, 0) for first in distinct], np.uint32)
        self._open_records(start, models[codes])
        for code, meant in enumerate(map(self.models.just_missed, distinct)):
            if meant is not None:
                self._misspelt = True
                self._moments["count"][start + np.flatnonzero(codes == code)] = math.nan
                _log.warning(
                    f"Rows whose key differs from {meant!r} only in case or spaces are invalid, "
                    "since they would miss its overrides. Spell the override as the data do, or "
                    "give each spelling its own."
                )

    def _screened(self, rows: Rows) -> Rows:
        """Rows as `scan` takes them, in their streams' units. One with no key is unreadable."""
        values, kinds, slots, units, *_ = rows
        if self.settings.key and not slots.all() and math.isnan(self._moments["count"][0]):
            kinds = np.where(
                slots == 0, np.int8(UNREADABLE), kinds if len(kinds) else np.int8(EXACT)
            )
        if self.units.conversions and len(units):
            models = self.models_of(slots) if len(slots) else 0
            values, units = self.units.convert_all(values, units, models)
        patients = self.members("patients", slots, rows.patients, add=True)
        groups = self.members("groups", slots, rows.groups, add=True)
        return Rows(values, kinds, slots, units, patients, groups, rows.times)

    def _run(self, rows: Rows, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Only this thread learns, so an interrupt leaves no other at work on the state."""
        emitter, count = emitter_for(self.models.features, columns), len(rows.values)
        output = emitter.allocate(count)
        fill = emitter.filler(self.models.records, output)
        threads.share_out(lambda scanned: fill(*scanned), self._scan(rows, emitter.noted))
        return emitter.batch(output, count)

    def _scan(self, rows: Rows, noted: Noted) -> Iterator[tuple[Records, int, int]]:
        """Take the step a chunk at a time, and yield its trace, its first row and its length."""
        run, dtype = scan.sized(len(rows.values)), self.models.features.trace(BLOCK_ROWS)
        rows, state, done = Rows._make(map(np.ascontiguousarray, rows)), self.state, 0
        while (first := done) < len(rows.values):
            blocks = -(-min(len(rows.values) - first, _CHUNK_ROWS) // BLOCK_ROWS)
            trace = empty(blocks, dtype)
            done, roomy = run(state, rows, first, trace, noted)
            state = state if roomy else self.state
            yield trace, first, done - first
