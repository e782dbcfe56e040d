"""Results as the numbers that the stages take, and the statuses that it gives them."""

import math
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.marks import formula
from nextpatient.model.types import EXACT, NO_TIME, Codes, Floats, Integers
from nextpatient.settings import STATUSES

Slots = NDArray[np.uint32]
"""The numbers by which an updater knows its streams, and likewise its units."""

USED, CENSORED, MISSING, INVALID, WRONG_UNIT, IMPLAUSIBLE = map(
    STATUSES.index, ("used", "censored", "missing", "invalid", "wrong_unit", "implausible")
)

BLOCK_ROWS = 64
"""Kernels work on blocks of so many rows, which stay in the processor's first-level cache."""


class Rows(NamedTuple):
    """One array for each thing that is known of a result. Any but `values` may be left empty.

    Each has the name that it goes by in one row, and its value where a row has none. A field that
    is declared here is compared, saved, stored and replayed with no change elsewhere.
    """

    values: Annotated[Floats, "value", np.float64(math.nan)]
    """As reported. A NaN leaves its stream as it is."""
    kinds: Annotated[Codes, "kind", np.int8(EXACT)] = np.zeros(0, np.int8)
    slots: Annotated[Slots, "slot", np.uint32(0)] = np.zeros(0, np.uint32)
    units: Annotated[Slots, "unit", np.uint32(0)] = np.zeros(0, np.uint32)
    patients: Annotated[Integers, "patient", np.int64(0)] = np.zeros(0, np.int64)
    """A hash of each row's patient. The stages get the index of that patient's records instead."""
    groups: Annotated[Integers, "group", np.int64(0)] = np.zeros(0, np.int64)
    """Likewise for its values of `adjust_for`."""
    times: Annotated[Integers, "time", np.int64(NO_TIME)] = np.zeros(0, np.int64)

    def take(self, chosen: slice | NDArray[np.integer]) -> "Rows":
        """Some of the rows."""
        return Rows._make([array[chosen] if len(array) else array for array in self])


ROW_FIELDS: dict[str, tuple[str, Any]] = {
    field: get_args(hint)[1:] for field, hint in get_type_hints(Rows, include_extras=True).items()
}
"""For each field of `Rows`, its name in one row and its value where a row has none."""

ROW = np.dtype([(name, blank.dtype) for name, blank in ROW_FIELDS.values()], align=True)
"""One row as a record."""


def only(slot: int) -> Slots:
    """One slot as an array."""
    return np.array([slot], np.uint32)


@formula
def cell(column: Any, row: int, blank: int) -> int:
    """A row's number in a column that may be empty."""
    return int(column[np.uint64(row)]) if len(column) else blank  # Unsigned, to spare a test.
