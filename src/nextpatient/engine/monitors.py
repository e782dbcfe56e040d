"""The monitor of every stream, and the alarms that each has raised."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine import keys
from nextpatient.engine.arrays import as_bytes, entries_of
from nextpatient.engine.emission import labels_of
from nextpatient.engine.layout import Slots
from nextpatient.engine.step import advance_one_watched
from nextpatient.engine.watch import RAISED, WATCH, WATCH_WITH_PATIENTS
from nextpatient.model.monitor.change import ALARM, ESTIMATES
from nextpatient.model.patients import BAYS, BEDS, Patients, hash_names
from nextpatient.model.types import Records
from nextpatient.settings import Settings
from nextpatient.updater.forecast import Forecast

MOST_ALARMS = 1000
"""How many of its latest alarms a stream lists."""

_MOST_BYTES = 4e9
_ALARM_FIELD = Forecast._fields.index("raw_alarm")
_FADED = 0.01  # The share of a forecast's weight below which old results no longer matter.


class Monitors:
    """A watch for each slot of `Streams`, and the alarms of those that have any."""

    def __init__(self, settings: Settings) -> None:
        self.by_patient = settings.patient is not None
        self.watches: Records = np.zeros(1, WATCH_WITH_PATIENTS if self.by_patient else WATCH)
        self.most_keys = int(round(_MOST_BYTES / self.watches.itemsize, -4))
        self._alarms: dict[int, bytes] = {}  # By slot: records of ALARM, oldest first.
        self._raised: Records = np.zeros(1, RAISED)
        self._step: Callable[..., tuple[Any, ...]] = advance_one_watched.quickening(self, "_step")

    def step(self, *row: Any, patient: int = 0) -> tuple[Any, ...]:
        """`advance_one`, with the monitor."""
        fields = self._step(*row, self.watches, self._raised, patient if self.by_patient else None)
        if fields[_ALARM_FIELD] is not None:
            self.record(self._raised)
        return fields

    def open(self, count: int) -> None:
        """Make room for so many slots."""
        if count > len(self.watches):
            self.watches = keys.grown(self.watches, count)

    def room_for_alarms(self, rows: int) -> Records:
        """Somewhere for a batch to put its alarms. A stream's second needs two more results."""
        return np.empty(min(rows, rows // 2 + len(self.watches)), RAISED)

    def record(self, raised: Records) -> None:
        """Add alarms to their streams' lists."""
        raised = raised[np.argsort(raised["slot"], kind="stable")]
        slots, starts = np.unique(raised["slot"], return_index=True)
        for slot, alarms in zip(slots.tolist(), np.split(raised["alarm"], starts)[1:], strict=True):
            listed = self._alarms.get(slot, b"") + alarms.tobytes()
            self._alarms[slot] = listed[-MOST_ALARMS * ALARM.itemsize :]

    def erase(self, slots: Slots) -> None:
        """Make some streams' monitors as they were before their first result."""
        as_bytes(self.watches)[slots] = 0
        self._set_alarms(slots, itertools.repeat(None))

    def start_over(self, slots: Slots, streams: Records) -> None:
        """Watch afresh, but keep the alarms and go on counting results from where `streams` are."""
        dropped = self.watches["dropped"][slots] + streams["count"].astype(np.int64)
        as_bytes(self.watches)[slots] = 0
        self.watches["dropped"][slots] = dropped

    def undoer(self, slots: Slots) -> Callable[[], None]:
        """A function that puts these monitors back as they are now."""
        watches, alarms = as_bytes(self.watches)[slots], self._alarms_of(slots)

        def undo() -> None:
            as_bytes(self.watches)[slots] = watches
            self._set_alarms(slots, alarms)

        return undo

    def export(self, slots: Slots) -> tuple[pa.Array, pa.Array]:
        """The watch and the alarms of some streams, as binary columns."""
        offsets = np.arange(len(slots) + 1, dtype=np.int64) * self.watches.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(as_bytes(self.watches)[slots])]
        watches = pa.Array.from_buffers(pa.large_binary(), len(slots), buffers)
        return watches, pa.array(self._alarms_of(slots), pa.large_binary())

    def restore(self, slots: Slots, watches: pa.Array, alarms: pa.Array) -> None:
        """The reverse of `export`."""
        if len(slots):
            size = self.watches.itemsize
            fixed = watches.cast(pa.binary(size))
            content = np.frombuffer(
                fixed.buffers()[1], np.uint8, len(slots) * size, fixed.offset * size
            )
            as_bytes(self.watches)[slots] = content.reshape(-1, size)
            self._set_alarms(slots, alarms.to_pylist())

    def listed(
        self, slots: Slots, streams: Records, models: Records
    ) -> tuple[Slots, dict[str, pa.Array]]:
        """The alarms of some streams: the slot of each, and its columns."""
        lists = [alarms or b"" for alarms in self._alarms_of(slots)]
        alarms = np.frombuffer(b"".join(lists), ALARM)
        owners = np.repeat(slots, [len(listed) // ALARM.itemsize for listed in lists])
        dropped = self.watches["dropped"][owners]
        since = dropped + streams["count"][owners] - alarms["start"] + 1
        fading = models["decay"][streams["model"][owners]] ** since
        kinds = pa.DictionaryArray.from_arrays(alarms["kind"].astype(np.int8), labels_of("alarm"))
        return owners, {
            "n": pa.array(alarms["n"]),
            "kind": kinds,
            "start": pa.array(alarms["start"]),
            **{name: pa.array(alarms[name], mask=np.isnan(alarms[name])) for name in ESTIMATES},
            "mixed": pa.array((dropped + 1 < alarms["start"]) & (fading > _FADED)),
        }

    def _alarms_of(self, slots: Slots) -> list[bytes | None]:
        return [*map(self._alarms.get, slots.tolist())]

    def _set_alarms(self, slots: Slots, lists: Iterable[bytes | None]) -> None:
        for slot, alarms in zip(slots.tolist(), lists, strict=False):
            if alarms:
                self._alarms[slot] = alarms
            else:
                self._alarms.pop(slot, None)


def patients_of(column: pa.Array) -> Patients:
    """The hash of each row's patient, read as text like a key; 0 where there is none."""
    if pa.types.is_integer(column.type):
        column = pc.dictionary_encode(column)  # Far quicker than writing every number as text.
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= len(column):
        return np.append(_hashes(column.dictionary), 0).take(entries_of(column))
    return _hashes(column)


def _hashes(column: pa.Array) -> Patients:
    patients = np.empty(len(column), np.int64)
    if len(column):
        hash_names.sized(len(column))(*keys.padded_text(keys.texts_of(column)), patients)
    return patients


@functools.lru_cache(BAYS * BEDS)
def patient_of(name: str | None) -> int:
    """`patients_of` for one name."""
    patients = np.empty(1, np.int64)
    hash_names.sized(1)(*keys.padded_name((name or "").encode()), patients)
    return int(patients[0])
