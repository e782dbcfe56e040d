"""Keys, ids and other labels, made alike wherever they look alike."""

import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

_PADDING = " \t\r\n\0"  # A fixed-width export may pad with NULs.


def label(text: str) -> str:
    """Text without the spaces round it, and with each accent in one form.

    Examples
    --------
    >>> label("Na\\xa0"), label("e\\u0301") == "é"
    ('Na', True)
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u200b", "").strip()
    return text.strip(_PADDING)


def labels(column: pa.Array) -> pa.Array:
    """`label` for a column. One that is not text, or that needs nothing, is returned as it is."""
    if pa.types.is_dictionary(column.type):
        dictionary = column.dictionary
        clean = labels(dictionary)
        return column if clean is dictionary else clean.take(column.indices)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if column.type not in (pa.string(), pa.large_string()) or is_plain(column):
        return column
    coded = column.dictionary_encode()
    return pa.array(map(label, coded.dictionary.to_pylist()), column.type).take(coded.indices)


def is_plain(column: pa.Array) -> bool:
    """Whether text is ASCII with no padding. To check this is far quicker than to trim it."""
    _, places, data = column.buffers()
    if not (len(column) and data):
        return True
    kind = np.int32 if column.type == pa.string() else np.int64
    offsets: Any = np.frombuffer(places, kind, column.offset + len(column) + 1)[column.offset :]
    content = np.frombuffer(data, np.int8)  # Bytes beyond ASCII are negative.
    least = content[offsets[0] : offsets[-1]].min(initial=127)
    if least != ord(" "):
        return bool(least > ord(" "))
    ends = (content.take(offsets[:-1], mode="clip"), content.take(offsets[1:] - 1, mode="clip"))
    return all(each.min() > ord(" ") for each in ends)
