"""The state of every stream: opening, advancing, exporting and restoring it."""

import logging
import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.engine import alarms, exchange, format_1, format_2, keys, merging
from nextpatient.engine.compiler import pin
from nextpatient.engine.emission import emitter_for
from nextpatient.engine.members import Members, Table
from nextpatient.engine.models import Model, Models
from nextpatient.engine.records import with_fields_of
from nextpatient.engine.rows import Rows, Slots
from nextpatient.engine.running import runner_for, stages_for
from nextpatient.engine.state import COMPONENTS, DTYPES, GROWING, SPARE, State
from nextpatient.engine.storage import MOST_BYTES, Log, OnDemand, PerMember, PerStream
from nextpatient.engine.transaction import Transaction
from nextpatient.engine.units import Units
from nextpatient.errors import SettingsError
from nextpatient.model.conjugate import Moments
from nextpatient.model.monitor import life
from nextpatient.model.types import EXACT, UNREADABLE, Integers, Records
from nextpatient.settings import Settings

MOST_KEYS = 20_000_000

_RECORDS = operator.attrgetter("records")

_log = logging.getLogger("nextpatient")


class Streams:
    """Streams by slot. Without keys there is one, in slot 0; with keys, slot 0 is for no key.

    Every method that changes them tells `transaction` how to undo that.

    Attributes
    ----------
    has_patients, has_groups : bool
        Whether the streams keep anything for each patient, and for each group of `adjust_for`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.models = settings, Models(settings)
        self.units, self.transaction = Units([*settings.streams.values()]), Transaction()
        self.stages = stages_for(settings)
        kept = [
            name for name, each in COMPONENTS.items() if all(map(settings.anywhere, each.needs))
        ]

        def limit(per: str, overhead: int, digits: int) -> int:
            size = sum(DTYPES[name].itemsize for name in kept if COMPONENTS[name].per == per)
            return int(round(MOST_BYTES / (size + overhead), -digits))

        self._index = keys.KeyIndex(min(MOST_KEYS, limit("stream", 0, 4)))
        self._members = {per: Members(limit(per, 32, 5), f"{per}s") for per in ("patient", "group")}
        self._headers = PerStream(DTYPES["headers"], self.transaction)
        self._sizes = PerStream(DTYPES["sizes"], self.transaction)
        self._sizes.records = np.array([(0, SPARE)] * len(GROWING), DTYPES["sizes"])
        self._parts = {name: self._storage(name) for name in kept}
        self._kept_per = {
            per: [
                p
                for n, p in self._parts.items()
                if isinstance(p, PerMember) and COMPONENTS[n].per == per
            ]
            for per in self._members
        }
        self.has_patients, self.has_groups = map(bool, self._kept_per.values())
        every = (self._parts.get(n) or PerStream(DTYPES[n], self.transaction) for n in COMPONENTS)
        self._arrays = self._headers, self._sizes, *every
        self._pinned: tuple[list[Records], State | None] = [], None
        self._misspelt = False
        if settings.key:  # A stream that is not a number gives nulls.
            self._moments["count"] = self._moments["weight"] = math.nan
        self._headers.records["unit"] = self.units.expected[0]

    # Which streams there are.

    def open(self, columns: Sequence[pa.Array]) -> Slots:
        """The slot of each row of some key columns, with a fresh stream for each new key."""
        start = self._will_open()
        return self._opened(start, self._index.slots(columns))

    def open_names(self, names: pa.Array) -> Slots:
        """`open` for names that are already joined."""
        if not self.settings.key:
            return np.zeros(len(names), np.uint32)
        start = self._will_open()
        return self._opened(start, self._index.add(names))

    def open_one(self, name: bytes) -> int:
        """`open` for one name."""
        start = self._will_open()
        return int(self._opened(start, np.array([self._index.slot(name, add=True)], np.uint32))[0])

    def open_numbered(self, models: Slots) -> None:
        """Make these streams with no keys, one for each of some models, from slot 0."""
        self._moments[0] = 0
        self._open_records(0, models)

    @property
    def count(self) -> int:
        """How many slots are in use."""
        return self._index.count

    def names(self, slots: Any = None) -> pa.Array:
        """The names of some streams. Those of all slots are valid only until another is opened."""
        return self._index.names() if slots is None else self._index.names().take(slots)

    def slot_of(self, name: bytes) -> int:
        """The slot of a name, and 0 if it has none."""
        return self._index.slot(name, add=False) if name else 0

    def slots_of(self, names: pa.Array) -> Slots:
        """`slot_of` for some names."""
        return self._index.find(names)

    def in_order(self) -> Slots:
        """The slots of all streams, in the order of their keys."""
        if not self.settings.key:
            return np.zeros(1, np.uint32)
        slots: Slots = np.array(pc.sort_indices(self._index.names()), np.uint32)
        return slots.compress(~np.isnan(self._moments["count"][slots]))

    # What is known of them.

    def key_of(self, slot: int) -> tuple[str, ...]:
        """A stream's key, which is empty if there are no keys."""
        return keys.parts_of(self._index.names()[slot].as_py())

    def key_columns(self, slots: Slots) -> dict[str, pa.Array]:
        """The key of each of some streams."""
        columns = keys.split(self._index.names().take(slots), len(self.settings.key))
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
        return self._run(Rows(np.full(len(slots), math.nan), slots=slots), columns)

    def is_blank(self, slots: Slots) -> NDArray[np.bool_]:
        """Which of some streams have learned nothing, and have never raised an alarm."""
        blank: NDArray[np.bool_] = (self._moments["count"][slots] == 0) & (self.ranked(slots) == 0)
        return blank

    def ranked(self, slots: Slots) -> Integers:
        """How many results the monitor has counted in some streams, as an alarm's `n` counts."""
        if "monitor" not in self._parts:
            return np.zeros(len(slots), np.int64)
        return self._parts["monitor"].records["history"]["count"][slots].astype(np.int64)

    def alarms(self, slots: Slots) -> pa.Table:
        """The alarms of some streams, after their key columns."""
        if "alarms" not in self._parts:
            raise SettingsError("there are no alarms without the monitor: set monitor")
        ended, names = self._parts["alarms"].export(slots), self._index.names()
        monitors = self._parts["monitor"].records
        listed = alarms.listed(
            monitors, self.models_of(slice(None)), self.models, slots, ended, names
        )
        return self.after_keys(*listed)

    def alarm_kinds(self, slot: int) -> list[int]:
        """The code of the `kind` of each of a stream's `alarms`, which is quicker than those."""
        monitor, slots = self._parts["monitor"].records[slot], np.array([slot], np.uint32)
        standing = [int(monitor["alarm"]["kind"])] if monitor["standing"] else []
        return [*self.records_of("alarms", slots)["kind"].tolist(), *standing]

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
    def state(self) -> State:
        """For the engine: the arrays as they are now, with room for a block of rows."""
        return self._state_for(self._parts)

    @property
    def member_tables(self) -> tuple[Table, ...]:
        """For the engine: the tables of patients and of groups, as they are now."""
        return tuple(met.table for met in self._members.values())

    def advance(self, rows: Rows, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Put each row through the stages, and emit these columns."""
        self.will_change(rows.slots if len(rows.slots) else np.zeros(1, np.uint32))
        return self._run(rows, columns)

    def will_change(self, slots: Slots) -> None:
        """Get ready to undo what the stages do for rows of these streams."""
        if self.transaction.open:
            if len(slots) > self._index.count:
                slots = np.arange(self._index.count, dtype=np.uint32)
            for part in (self._headers, *self._parts.values()):
                part.will_change(slots)

    def will_take(self, slot: int, patient: int, group: int) -> None:
        """`will_change` for one row, given the hashes of its patient and its group."""
        slots = np.array([slot], np.uint32)
        self.will_change(slots)
        for per, name in zip(self._members, (patient, group), strict=True):
            self._meet(per, slots, np.array([name] * bool(name), np.int64))

    def absorb(self, slots: Slots, other: "Streams", theirs: Slots, decay: float = 1.0) -> None:
        """Fade some streams by `decay`, and add what some of another's streams have learned."""
        self.will_change(slots)
        for part in self._parts.values():
            if isinstance(part, OnDemand):
                part.make_room(len(slots) + SPARE)
        spare: Any = np.zeros(2, DTYPES["calibration"])
        merging.absorb_all.sized(len(slots))(self.state, slots, other.state, theirs, decay, spare)
        if self.has_patients:
            # What a site has learned of patients in general cannot be added, so the most is kept.
            ours, learned = self._parts["population"], other.records_of("population", theirs)
            more = learned["count"] > ours.records["count"][slots]
            ours.restore(slots, more.astype(np.int64), learned.compress(more))
            for name in {"patients", "cohorts"} & self._parts.keys():
                self._restore(name, slots, *other._parts[name].export(theirs))

    def absorb_summary(
        self, slot: int, n: float, moments: Moments, sd: float, decay: float
    ) -> None:
        """Fade a stream by `decay`, and add a Normal sample of n results with these moments."""
        summary = Streams(self.settings)
        summary.open_numbered(self.models_of([slot]))
        merging.describe(summary.state, n, moments, sd)
        self.absorb(np.array([slot], np.uint32), summary, np.zeros(1, np.uint32), decay)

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
            self._end_alarms(slots, life.reset)

    def accept(self, slots: Slots) -> None:
        """Make the present level of some streams their baseline, if they are drifting."""
        if "monitor" in self._parts:
            self._end_alarms(slots, life.accept)

    def _end_alarms(self, slots: Slots, action: Callable[[Any, Any], bool]) -> None:
        self.will_change(slots)
        log, monitors = self._parts["alarms"], self._parts["monitor"].records
        ended = np.zeros(len(slots), log.dtype)
        with np.errstate(all="ignore"):
            counts = np.array([*map(action, (monitors[slot] for slot in slots), ended)], np.int64)
        log.restore(slots, counts, ended.compress(counts > 0))

    # The stored form.

    def export(self, slots: Slots, *, patients: bool = True) -> pa.RecordBatch:
        """A row for each of some streams, which depends on nothing but that stream's results.

        Without its `patients`, a row is small however long the stream has run.
        """
        names, units = self._index.names().take(slots), self.units.spellings(self.units_of(slots))
        return exchange.to_batch(names, units, self.exported_columns(slots, patients=patients))

    def exported_columns(self, slots: Slots, *, patients: bool) -> exchange.Columns:
        """What `export` gives after each stream's name and unit."""
        names = (name for name in self._parts if patients or COMPONENTS[name].per != "patient")
        return {name: self._parts[name].export(slots) for name in names}

    def restore(self, exported: pa.RecordBatch) -> Slots:
        """Put back streams that any release has exported, in place of any of the same keys.

        A component that was not exported starts afresh.
        """
        slots = self.open_names(exported["name"])
        self.erase(slots)
        self.set_units(slots, self.units.codes(exported["unit"]))
        for name, (counts, records) in _components_in(exported).items():
            if name in self._parts:
                self._restore(name, slots, counts, records)
        return slots

    def _restore(self, name: str, slots: Slots, counts: Integers, records: Records) -> None:
        part = self._parts[name]
        if isinstance(part, PerMember):
            self._meet(COMPONENTS[name].per, slots.repeat(counts), records["member"])
        part.restore(slots, counts, with_fields_of(part.dtype, records))

    @property
    def _moments(self) -> Records:
        return self._parts["moments"].records

    def _storage(self, name: str) -> PerStream:
        dtype, per = DTYPES[name], COMPONENTS[name].per
        if per in self._members:
            return PerMember(dtype, self.transaction, self._members[per])
        if name not in GROWING:
            return PerStream(dtype, self.transaction)
        size: Any = self._sizes.records[GROWING.index(name)]
        size["capacity"] = 0
        if per == "log":
            return Log(dtype, self.transaction, size)
        return OnDemand(dtype, self.transaction, size, self._headers, name)

    def _will_open(self) -> int:
        self.transaction.on_rollback(partial(self._index.truncate, self._index.count))
        return self._index.count

    def _opened(self, start: int, slots: Slots) -> Slots:
        """Make the streams from slot `start` on. A key that just misses its overrides gets none."""
        if self._index.count > start:
            self._open_records(start, np.zeros(self._index.count - start, np.uint32))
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
        firsts = keys.split(self._index.names()[start:], len(self.settings.key))[0]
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

    def _meet(self, per: str, slots: Slots, hashes: Integers) -> Integers:
        """The number of each row's patient or group. It is empty if none are kept."""
        met, parts = self._members[per], self._kept_per[per]
        if not (parts and len(hashes)):
            return hashes[:0]
        known = met.count
        self.transaction.on_rollback(partial(met.truncate, known))
        numbers = met.numbers(slots, hashes, add=True)
        for part in parts:
            part.will_meet(known, numbers)
        return numbers

    def _run(self, rows: Rows, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Rows are taken in their streams' units. One with no key is unreadable."""
        values, kinds, slots, units = rows.values, rows.kinds, rows.slots, rows.units
        if self.settings.key and not slots.all() and math.isnan(self._moments["count"][0]):
            kinds = np.where(
                slots == 0, np.int8(UNREADABLE), kinds if len(kinds) else np.int8(EXACT)
            )
        if self.units.conversions and len(units):
            models = self.models_of(slots) if len(slots) else 0
            values, units = self.units.convert_all(values, units, models)
        patients = self._meet("patient", slots, rows.patients)
        groups = self._meet("group", slots, rows.groups)
        rows = rows._replace(
            values=values, kinds=kinds, units=units, patients=patients, groups=groups
        )
        emitter = emitter_for(self.models.features, columns)
        return runner_for(self.stages).run(self._state_for, self.models.records, rows, emitter)

    def _state_for(self, growing: Collection[str]) -> State:
        """Threads may call this at once, each for components of its own."""
        for name in growing:
            self._parts[name].make_room()
        arrays = [self.models.records, *map(_RECORDS, self._arrays)]
        known, state = self._pinned
        if state is None or not all(map(operator.is_, arrays, known)):
            state = pin(State._make(arrays))
            self._pinned = arrays, state
        return state


def _components_in(exported: pa.RecordBatch) -> dict[str, exchange.Exported]:
    if format_1.is_in(exported):
        return format_2.upgraded(format_1.components_in(exported))
    components = exchange.components_in(exported)
    return components if "first" in components else format_2.upgraded(components)
