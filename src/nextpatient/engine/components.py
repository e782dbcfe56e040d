"""The arrays of a `State`, as they grow and are put back. Only the engine works on them."""

import operator
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine import exchange, format_1, format_2
from nextpatient.engine.compiler import pin
from nextpatient.engine.exchange import Exported
from nextpatient.engine.keys import grown
from nextpatient.engine.members import Members
from nextpatient.engine.models import Models
from nextpatient.engine.records import with_fields_of
from nextpatient.engine.rows import Slots
from nextpatient.engine.state import COMPONENTS, DTYPES, GROWING, SPARE, State
from nextpatient.engine.storage import Log, OnDemand, PerMember, PerStream
from nextpatient.engine.transaction import Transaction
from nextpatient.model.types import Integers, Records
from nextpatient.settings import Settings

MOST_BYTES = 4e9
"""There may be only as many keys, patients or groups as have room in so many bytes."""

_RECORDS = operator.attrgetter("records")


class Components:
    """Those components that some settings need. Call `will_change` before changing a stream.

    Attributes
    ----------
    parts : dict
        What keeps the records of each component.
    members : dict
        The numbers of the patients and of the groups.
    kept_per : dict
        The parts that have a record for each patient, and for each group.
    """

    def __init__(self, settings: Settings, models: Models, transaction: Transaction) -> None:
        self.models, self.transaction = models, transaction
        self._kept = [
            name for name, each in COMPONENTS.items() if all(map(settings.anywhere, each.needs))
        ]
        self.members = {
            per: Members(self.most(per, 32, 5), f"{per}s") for per in ("patient", "group")
        }
        self.headers = PerStream(DTYPES["headers"], transaction)
        self._sizes = PerStream(DTYPES["sizes"], transaction)
        self._sizes.records = np.array([(0, SPARE)] * len(GROWING), DTYPES["sizes"])
        self.parts = {name: self._storage(name) for name in self._kept}
        self.kept_per = {
            per: {
                name: part
                for name, part in self.parts.items()
                if isinstance(part, PerMember) and COMPONENTS[name].per == per
            }
            for per in self.members
        }
        every = (self.parts.get(n) or PerStream(DTYPES[n], transaction) for n in COMPONENTS)
        self._arrays = self.headers, self._sizes, *every
        self._pinned: tuple[list[Records], State | None] = [], None
        self._saved_in = np.zeros(1, np.uint32)  # The savepoint that last saved each stream.

    def most(self, per: str, overhead: int, digits: int) -> int:
        """How many streams, patients or groups there is room for, with so many digits rounded."""
        size = sum(DTYPES[name].itemsize for name in self._kept if COMPONENTS[name].per == per)
        return int(round(MOST_BYTES / (size + overhead), -digits))

    def state(self, growing: Collection[str] | None = None) -> State:
        """The arrays as they are now, with room for a block of rows in some components or all.

        Threads may call this at once, each for components of its own.
        """
        for name in self.parts if growing is None else growing:
            self.parts[name].make_room()
        arrays = [self.models.records, *map(_RECORDS, self._arrays)]
        known, state = self._pinned
        if state is None or not all(map(operator.is_, arrays, known)):
            state = pin(State._make(arrays))
            self._pinned = arrays, state
        return state

    def open(self, start: int, stop: int) -> None:
        """Make the records of some new streams."""
        for part in (self.headers, *self.parts.values()):
            part.open(start, stop)
        if stop > len(self._saved_in):
            self._saved_in = grown(self._saved_in, stop)
        self._saved_in[start:stop] = self.transaction.savepoint

    def will_change(self, slots: Slots) -> None:
        """Get ready to undo any change to some streams, but for their patients and groups."""
        if self.transaction.open:
            savepoint = self.transaction.savepoint
            unsaved = slots.compress(self._saved_in.take(slots) != savepoint).astype(np.intp)
            for part in (self.headers, *self.parts.values()):
                part.will_change(unsaved)
            self._saved_in.put(unsaved, savepoint)

    def meet(self, per: str, slots: Slots, hashes: Integers) -> Integers:
        """The number of each row's patient or group, ready to change. Empty if none are kept."""
        met, parts = self.members[per], self.kept_per[per]
        if not (parts and len(hashes)):
            return hashes[:0]
        known = met.count
        self.transaction.on_rollback(partial(met.truncate, known))
        numbers = met.numbers(slots, hashes, add=True)
        for part in parts.values():
            part.will_meet(known, numbers)
        return numbers

    def names(self, *, patients: bool) -> list[str]:
        """The components, with or without those that are kept for each patient."""
        return [name for name in self.parts if patients or name not in self.kept_per["patient"]]

    def restore(self, name: str, slots: Slots, exported: Exported) -> None:
        """Put what any release has exported of one component into streams that are erased."""
        part, (counts, records) = self.parts[name], exported
        if isinstance(part, PerMember):
            self.meet(COMPONENTS[name].per, slots.repeat(counts), records["member"])
        part.restore(slots, counts, with_fields_of(part.dtype, records))

    def _storage(self, name: str) -> PerStream:
        dtype, per = DTYPES[name], COMPONENTS[name].per
        if per in self.members:
            return PerMember(dtype, self.transaction, self.members[per])
        if name not in GROWING:
            return PerStream(dtype, self.transaction)
        size: Any = self._sizes.records[GROWING.index(name)]
        size["capacity"] = 0
        if per == "log":
            return Log(dtype, self.transaction, size)
        return OnDemand(dtype, self.transaction, size, self.headers, name)


def blank_state(settings: Settings) -> State:
    """The state of one stream that has learned nothing."""
    return Components(settings, Models(settings), Transaction()).state()


def components_in(exported: pa.RecordBatch) -> dict[str, Exported]:
    """The components in what any release has exported."""
    if format_1.is_in(exported):
        return format_2.upgraded(format_1.components_in(exported))
    components = exchange.components_in(exported)
    return components if "first" in components else format_2.upgraded(components)
