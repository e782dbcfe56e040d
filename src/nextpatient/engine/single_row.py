"""One row through the stages and the columns, without the cost of a table."""

import array
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nextpatient.engine.compiler import Kernel, pin
from nextpatient.engine.components import Components
from nextpatient.engine.emission import emitter_for, fields_of, new_block
from nextpatient.engine.interning import PADDING, Words, hash_of
from nextpatient.engine.journal import Journal, Ring, copy_patient
from nextpatient.engine.members import Table, find
from nextpatient.engine.rows import INVALID, ROW, Rows
from nextpatient.engine.running import parts_of, stages_for
from nextpatient.engine.stages import Run, Stage
from nextpatient.engine.state import DTYPES, State, has_room
from nextpatient.engine.trace import ASKED, BLOCK, OF_ROW, Block, Span
from nextpatient.model.calibration import Basis, Calibration
from nextpatient.model.marks import call, copy, formula
from nextpatient.model.types import Each, Integers
from nextpatient.settings import COLUMNS, Settings

BASIS = ("recent_mean", "recent_sd", *Basis._fields[2:])
CELLS = (*COLUMNS, "mean", "squares", *BASIS)
"""The numbers that one row leaves for its `Forecast`. Its stream's calibration follows them."""

LONGEST_NAME = 112
"""The most bytes of a patient's name, or a group's, that `take` can hash."""

_ALL = -1
_CODES = "".join(ROW[name].char for name in ROW.names or ())
_PACKING = struct.Struct(f"@{_CODES}{LONGEST_NAME}sq{LONGEST_NAME}sq{PADDING}x")


class Desk(NamedTuple):
    """All that one row needs. `row` is a `ROW`, and then each of two names and its length."""

    state: State
    patients: Table
    groups: Table
    ring: Ring
    rows: Rows
    row: Words
    wanted: Integers
    taken: Integers
    trace: Each[Block]
    calibration: Each[Calibration]


class SingleRow:
    """Takes rows one at a time.

    Compiled code cannot be interrupted, so a row needs no transaction while the savepoint of the
    streams' is still `ready_at`.

    Attributes
    ----------
    taken : array
        Its one number goes up with each row that is not invalid, at the moment that it is learned.
    """

    def __init__(self, settings: Settings, components: Components, journal: Journal) -> None:
        self._components, self._journal = components, journal
        self._kernel, self.taken = _kernel_for(stages_for(settings)), array.array("q", [0])
        self._emitter = emitter_for(components.models.features, CELLS, True)
        kept = DTYPES["calibration"].itemsize // 8
        self._all = array.array("d", [math.nan]) * (len(CELLS) + kept)
        self._length = len(self._all if settings.anywhere("calibrate") else CELLS)
        self._row = bytearray(_PACKING.size)
        self._trace: Any = np.zeros(1, BLOCK)
        self._wanted, self._block = np.zeros(1, np.int64), new_block()
        self._stages: Callable[[], bool] = bool
        self._columns: Callable[[], None] = type(None)
        self._state: State | None = None
        self._tables: tuple[Table, ...] = ()
        self._compiled = False
        self.ready_at = -1

    def bind(self, *, asked: bool = False) -> None:
        """Get ready for the state as it is now. If `asked`, rows are questions at their times."""
        state = self._components.state()
        self._wanted[0] = self._emitter.wanted | OF_ROW | ASKED * asked
        tables = tuple(met.table for met in self._components.members.values())
        if not (self._compiled and state is self._state and tables == self._tables):
            cells, fields = np.frombuffer(self._all), (ROW.fields or {}).values()
            rows = Rows._make(np.ndarray(1, kind, self._row, start) for kind, start, *_ in fields)
            words: Words = np.ndarray((len(self._row) - 7,), np.uint64, self._row, strides=(1,))
            kept: Any = cells[len(CELLS) :].view(DTYPES["calibration"])
            (patients, groups), ring = tables, self._journal.ring
            notes = self._wanted, np.frombuffer(self.taken, np.int64), self._trace, kept
            desk = pin(Desk(state, patients, groups, ring, rows, words, *notes))
            sheet = self._emitter.sheet(self._components.models.records, cells[: len(CELLS), None])
            emitting = sheet, self._block, fields_of(self._trace), 0, 1
            take = self._kernel.machine_code((desk,), 1)
            emit = self._emitter.kernel.machine_code(emitting, 1)
            self._stages = functools.partial(take or self._kernel.interpreted, desk)
            self._columns = functools.partial(emit or self._emitter.kernel.interpreted, *emitting)
            self._state, self._tables, self._compiled = state, tables, bool(take and emit)
        self.ready_at = -1

    def will_take(self, slot: int, patient: int, group: int) -> None:
        """Within a transaction, get ready for a row, given the hashes of its patient and group."""
        slots = np.array([slot], np.uint32)
        self._components.will_change(slots)
        for per, name in (("patient", patient), ("group", group)):
            self._components.meet(per, slots, np.array([name] * bool(name), np.int64))
        self.bind()

    def get_ready(self) -> bool:
        """Bind, and say whether rows can now be taken with no transaction."""
        transaction = self._components.transaction
        if self._compiled and not (transaction.open or transaction.undo_log):
            self.bind()
            self.ready_at = transaction.savepoint if self._compiled else -1
        return self.ready_at == transaction.savepoint

    def take(self, *row: float | bytes) -> "array.array[float] | None":
        """Take a row, and return its `CELLS`; or None if the state first needs more room.

        Give the fields of `ROW`, and then the patient's name and the group's, each with its length.
        A name that is not empty stands for its hash.
        """
        _PACKING.pack_into(self._row, 0, *row)
        if not self._stages():
            return None
        self._columns()
        return self._all[: self._length]


@functools.cache
def _kernel_for(stages: tuple[Stage, ...]) -> Kernel[..., bool]:
    # Holding the GIL costs less than letting go of it for so short a time.
    return Kernel(_take, parts_of(stages), releases_gil=False)


_PATIENT, _GROUP = ROW.itemsize, ROW.itemsize + LONGEST_NAME + 8


def _take(stages: Sequence[Run], desk: Desk) -> bool:
    state, rows, wanted = desk.state, desk.rows, int(desk.wanted[0])
    slot, patients, groups, add = int(rows.slots[0]), rows.patients, rows.groups, not wanted & ASKED
    patients[0] = find(desk.patients, slot, patients[0] or _hash_at(desk.row, _PATIENT), add)
    groups[0] = find(desk.groups, slot, groups[0] or _hash_at(desk.row, _GROUP), add)
    if patients[0] < 0 or groups[0] < 0 or not has_room(state, _ALL):
        return False
    copy_patient(desk.ring, desk.patients, state, patients[0])
    for stage in stages:
        call(stage, state, rows, desk.trace[0], Span(0, 1, 0, wanted))
    desk.taken[0] += add and desk.trace[0]["status"][0] != INVALID
    copy(state.calibration[state.headers[slot]["calibration"]], desk.calibration[0])
    return True


@formula
def _hash_at(row: Words, start: int) -> int:
    return hash_of(row, start, int(row[start + LONGEST_NAME]))
