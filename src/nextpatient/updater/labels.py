"""Keys, ids and other labels, made alike wherever they look alike."""

import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import FEW_ROWS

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


def alike(texts: pa.Array) -> list[list[str]]:
    """The sets of labels that differ only in case, width, spacing or a final stop.

    They stay apart, since CO is not Co, but the user should hear of them.

    Examples
    --------
    >>> alike(pa.array(["Na", "K", "NA.", "Ｎａ", "K"]))
    [['NA.', 'Na', 'Ｎａ']]
    """
    texts = texts.unique()
    plain = texts if is_plain(texts) else pc.utf8_normalize(texts, "NFKC")
    plain = pc.utf8_rtrim(pc.replace_substring(pc.utf8_lower(plain), " ", ""), ".。")
    coded = plain.dictionary_encode()
    codes = coded.indices.to_numpy()
    rows = np.flatnonzero(np.bincount(codes)[codes] > 1)
    sets: dict[int, list[str]] = {}
    for code, text in zip(codes[rows].tolist(), texts.take(rows).to_pylist(), strict=True):
        sets.setdefault(code, []).append(text)
    return sorted(map(sorted, sets.values()))


def is_plain(column: pa.Array) -> bool:
    """Whether text is ASCII with no padding. To check this is far quicker than to trim it."""
    if len(column) <= FEW_ROWS:
        return all(
            text.isascii() and text.strip(_PADDING) == text
            for text in filter(None, column.to_pylist())
        )
    _, places, data = column.buffers()
    if not data:
        return True
    kind = np.int32 if column.type == pa.string() else np.int64
    offsets: Any = np.frombuffer(places, kind, column.offset + len(column) + 1)[column.offset :]
    content = np.frombuffer(data, np.int8)  # Bytes beyond ASCII are negative.
    least = content[offsets[0] : offsets[-1]].min(initial=127)
    if least != ord(" "):
        return bool(least > ord(" "))
    ends = (content.take(offsets[:-1], mode="clip"), content.take(offsets[1:] - 1, mode="clip"))
    return all(each.min() > ord(" ") for each in ends)
