"""Between Arrow's arrays, which may hold nulls, and NumPy's, which do not."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

FEW_ROWS = 16
"""Python reads so many cells in the time that one of Arrow's functions takes to start."""

_SMALL_BYTES = 1 << 16  # Below about this, NumPy keeps its pages too.


def empty(shape: int | tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
    """`numpy.empty` in Arrow's pool, which keeps its pages where NumPy would fault them in anew."""
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def filled(array: pa.Array, null: object) -> NDArray[Any]:
    """An array with `null` in place of its nulls, and the codes of a label column.

    Numbers that have no nulls are not copied.
    """
    array = array.indices if isinstance(array, pa.DictionaryArray) else array
    whole: NDArray[Any] = (array.fill_null(null) if array.null_count else array).to_numpy(False)
    return whole


def entries_of(column: pa.DictionaryArray) -> NDArray[Any]:
    """Each row's place in the dictionary, where a null has the place after the last."""
    return filled(column.indices.cast(pa.int64()), len(column.dictionary))
