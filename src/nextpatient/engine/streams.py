"""The state of every stream: opening, advancing, exporting and restoring it."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.engine import alarms, exchange, keys, merging
from nextpatient.engine.components import Components, components_in
from nextpatient.engine.emission import emitter_for
from nextpatient.engine.journal import Journal
from nextpatient.engine.models import Model, Models
from nextpatient.engine.rows import Rows, Slots
from nextpatient.engine.running import CHUNK_ROWS, runner_for, stages_for
from nextpatient.engine.single_row import SingleRow
from nextpatient.engine.state import DTYPES, SPARE
from nextpatient.engine.storage import OnDemand
from nextpatient.engine.transaction import Transaction
from nextpatient.engine.units import Units
from nextpatient.errors import SettingsError
from nextpatient.model.conjugate import Moments
from nextpatient.model.monitor import life
from nextpatient.model.types import EXACT, UNREADABLE, Integers, Records
from nextpatient.settings import Settings

MOST_KEYS = 20_000_000

MANY_PATIENTS = 1 << 14
"""A stream that has so many is too large to export often, and is given marks instead."""

_ROWS_TO_SHARE = 64  # For each stream.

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
        self._runner = runner_for(stages_for(settings))
        self._components = components = Components(settings, self.models, self.transaction)
        self._headers, self._parts = components.headers, components.parts
        self._journal = Journal(components)
        self._index = keys.KeyIndex(min(MOST_KEYS, components.most("stream", 0, 4)))
        self.has_patients, self.has_groups = map(bool, components.kept_per.values())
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

    def names(self, slots: Slots | None = None) -> pa.Array:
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
        sizes = np.full(len(slots), sum(part.dtype.itemsize for part in self._parts.values()))
        for per, parts in self._components.kept_per.items():
            each = sum(part.dtype.itemsize for part in parts.values())
            sizes += each * self._components.members[per].counts(slots)
        return sizes

    # Changing them.

    def advance(self, rows: Rows, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Put each row through the stages, and emit these columns."""
        slots = rows.slots if len(rows.slots) else np.zeros(1, np.uint32)
        if len(slots) > self.count:
            slots = np.arange(self.count, dtype=np.uint32)
        self._components.will_change(slots)
        # Threads can share the keys of a stage if it need not give any of them a new record.
        by_keys = len(rows.slots) > max(CHUNK_ROWS, _ROWS_TO_SHARE * self.count) and self.count > 2
        for name in self._runner.grown_by_keys if by_keys else ():
            cast(OnDemand, self._parts[name]).provide(slots)
        return self._run(rows, columns, by_keys=by_keys)

    def single_row(self) -> SingleRow:
        """What takes rows one at a time."""
        return SingleRow(self.settings, self._components, self._journal)

    def absorb(self, slots: Slots, other: "Streams", theirs: Slots, decay: float = 1.0) -> None:
        """Fade some streams by `decay`, and add what some of another's streams have learned."""
        self._components.will_change(slots)
        self._journal.drop(slots)
        for part in self._parts.values():
            if isinstance(part, OnDemand):
                part.make_room(len(slots) + SPARE)
        spare: Any = np.zeros(2, DTYPES["calibration"])
        state, their_state = self._components.state(), other._components.state()
        merging.absorb_all.sized(len(slots))(state, slots, their_state, theirs, decay, spare)
        if self.has_patients:
            # What a site has learned of patients in general cannot be added, so the most is kept.
            ours, learned = self._parts["population"], other.records_of("population", theirs)
            more = learned["count"] > ours.records["count"][slots]
            ours.restore(slots, more.astype(np.int64), learned.compress(more))
            for name in {"patients", "cohorts"} & self._parts.keys():
                self._components.restore(name, slots, other._parts[name].export(theirs))

    def absorb_summary(
        self, slot: int, n: float, moments: Moments, sd: float, decay: float
    ) -> None:
        """Fade a stream by `decay`, and add a Normal sample of n results with these moments."""
        summary = Streams(self.settings)
        summary.open_numbered(self.models_of([slot]))
        merging.describe(summary._components.state(), n, moments, sd)
        self.absorb(np.array([slot], np.uint32), summary, np.zeros(1, np.uint32), decay)

    def set_thresholds(self, settings: Settings) -> None:
        """Go on under settings that differ only in thresholds, on which nothing learned depends."""

        def use(settings: Settings, models: Models) -> None:
            self.settings, self.models, self._components.models = settings, models, models
            self.units.expect([*settings.streams.values()])

        self.transaction.on_rollback(partial(use, self.settings, self.models))
        use(settings, Models(settings))
        if settings.overrides:
            self._headers.will_change(np.arange(self.count))
            self._headers.records["model"][1 : self.count] = self.models.of(*self._first_keys(1))

    def set_units(self, slots: Slots, units: Slots) -> None:
        """Give some streams the units with these codes."""
        self._components.will_change(slots)
        self._headers.records["unit"][slots] = units

    def erase(self, slots: Slots, keeping: Collection[str] = ()) -> None:
        """Make some streams as they were before their first result, but for some components."""
        self.set_units(slots, self.units.expected[self.models_of(slots)])
        if "patients" not in keeping:
            self._journal.drop(slots)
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

    def _end_alarms(self, slots: Slots, action: Callable[..., bool]) -> None:
        self._components.will_change(slots)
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
        components = self._components.names(patients=patients)
        return exchange.to_batch(
            names, units, {n: self._parts[n].export(slots) for n in components}
        )

    def exported_cells(self, slots: Slots, *, patients: bool) -> list[list[bytes]]:
        """The columns that `export` gives after the names and the units, as Python's objects."""
        return [self._parts[n].cells(slots) for n in self._components.names(patients=patients)]

    def restore(self, exported: pa.RecordBatch, keeping: Collection[str] = ()) -> Slots:
        """Put back streams that any release has exported, in place of any of the same keys.

        A component that was not exported starts afresh, unless it is one of those to be kept.
        """
        slots = self.open_names(exported["name"])
        self.erase(slots, keeping)
        self.set_units(slots, self.units.codes(exported["unit"]))
        for name, component in components_in(exported).items():
            if name in self._parts:
                self._components.restore(name, slots, component)
        return slots

    # Going back a little way, in streams of many patients.

    def crowded(self, among: Slots | None = None) -> Slots:
        """Those of some streams, or of all, that have `MANY_PATIENTS`."""
        patients = self._components.members["patient"]
        if patients.count <= MANY_PATIENTS:
            return np.zeros(0, np.uint32)
        slots = np.arange(self.count, dtype=np.uint32) if among is None else among
        return slots[patients.counts(slots) >= MANY_PATIENTS]

    def mark(self, slots: Slots, number: int) -> None:
        """Let some streams `rewind` to where they are now, for as long as that stays recent."""
        if len(slots):
            self._journal.add(slots, number, self.export(slots, patients=False))

    def rewind(self, slot: int, before: int) -> int | None:
        """Put a stream back to its last mark before a number, if any, and return that mark's."""
        if (mark := self._journal.last_before(slot, before)) is None:
            return None
        self.restore(mark.exported, keeping=self._components.kept_per["patient"])
        self._journal.put_back(slot, mark)
        return mark.number

    @property
    def _moments(self) -> Records:
        return self._parts["moments"].records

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
        self._components.open(start, start + len(models))
        headers = self._headers.records[start : start + len(models)]
        headers["model"], headers["unit"] = models, self.units.expected[models]

    def _first_keys(self, start: int) -> tuple[list[str], Integers]:
        """The distinct first keys from a slot on, and which of them each of those streams has."""
        firsts = keys.split(self.names()[start:], len(self.settings.key))[0].dictionary_encode()
        return firsts.dictionary.to_pylist(), firsts.indices.to_numpy()

    def _apply_overrides(self, start: int) -> None:
        distinct, codes = self._first_keys(start)
        self._open_records(start, self.models.of(distinct, codes))
        for code, meant in enumerate(map(self.models.just_missed, distinct)):
            if meant is not None:
                self._misspelt = True
                self._moments["count"][start + np.flatnonzero(codes == code)] = math.nan
                _log.warning(
                    f"Rows whose key differs from {meant!r} only in case or spaces are invalid, "
                    "since they would miss its overrides. Spell the override as the data do, or "
                    "give each spelling its own."
                )

    def _run(
        self, rows: Rows, columns: tuple[str, ...], *, by_keys: bool = False
    ) -> pa.RecordBatch:
        """Rows are taken in their streams' units. One with no key is unreadable."""
        values, kinds, slots, units = rows.values, rows.kinds, rows.slots, rows.units
        if self.settings.key and not slots.all() and math.isnan(self._moments["count"][0]):
            kinds = np.where(
                slots == 0, np.int8(UNREADABLE), kinds if len(kinds) else np.int8(EXACT)
            )
        if self.units.conversions and len(units):
            models = self.models_of(slots) if len(slots) else 0
            values, units = self.units.convert_all(values, units, models)
        patients = self._components.meet("patient", slots, rows.patients)
        self._journal.will_change(patients)
        groups = self._components.meet("group", slots, rows.groups)
        rows = rows._replace(
            values=values, kinds=kinds, units=units, patients=patients, groups=groups
        )
        emitter = emitter_for(self.models.features, columns)
        return self._runner.run(self._components.state, self.models.records, rows, emitter, by_keys)
