"""Arrow arrays that may hold nulls, as NumPy arrays that do not."""

from typing import Any

import pyarrow as pa
from numpy.typing import NDArray


def filled(array: pa.Array, null: object) -> NDArray[Any]:
    """An array with `null` in place of its nulls, and the codes of a label column.

    Numbers that have no nulls are not copied.
    """
    array = array.indices if pa.types.is_dictionary(array.type) else array
    whole: NDArray[Any] = (array.fill_null(null) if array.null_count else array).to_numpy(False)
    return whole


def entries_of(column: pa.DictionaryArray) -> NDArray[Any]:
    """Each row's place in the dictionary, where a null has the place after the last."""
    return filled(column.indices.cast(pa.int64()), len(column.dictionary))
