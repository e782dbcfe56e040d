"""Results as the numbers that the step takes, and the statuses that it gives them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.types import Codes, Floats
from nextpatient.settings import STATUSES

Slots = NDArray[np.uint32]
"""The numbers by which an updater knows its streams, and likewise its units."""
Integers = NDArray[np.int64]

NO_TIME = np.iinfo(np.int64).min

USED, CENSORED, MISSING, INVALID, WRONG_UNIT, IMPLAUSIBLE = map(
    STATUSES.index, ("used", "censored", "missing", "invalid", "wrong_unit", "implausible")
)

BLOCK_ROWS = 64
"""Kernels work on blocks of so many rows, which stay in the processor's first-level cache."""


class Rows(NamedTuple):
    """One array for each thing that is known of a result. Any but `values` may be left empty."""

    values: Floats
    """As reported. A NaN leaves its stream as it is."""
    kinds: Codes = np.zeros(0, np.int8)
    slots: Slots = np.zeros(0, np.uint32)
    units: Slots = np.zeros(0, np.uint32)
    patients: NDArray[np.integer] = np.zeros(0, np.int64)
    """A hash of each row's patient, and 0 for none."""
    groups: NDArray[np.integer] = np.zeros(0, np.int64)
    """Likewise for its values of `adjust_for`."""
    times: Integers = np.zeros(0, np.int64)
    """In microseconds since 1970, or `NO_TIME`."""

    def take(self, chosen: slice | NDArray[np.integer]) -> "Rows":
        """Some of the rows."""
        return Rows._make([array[chosen] if len(array) else array for array in self])
