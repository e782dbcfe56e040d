"""The plain data that the model works on. NaN stands for null throughout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = Any
"""One element of a structured array, read as ``record["field"]``."""
Records = NDArray[np.void]
Floats = NDArray[np.float64]
Codes = NDArray[np.int8]

# What a row's value is: the result, a limit that it lies below or above, or not a number at all.
EXACT, BELOW, ABOVE, UNREADABLE = range(4)
