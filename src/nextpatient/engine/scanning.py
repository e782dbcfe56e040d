"""Finds the values in lines of JSON that all have the same names in the same order."""

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Entry
from nextpatient.model.marks import formula

Bytes = NDArray[np.uint8]
Places = NDArray[np.int32]

_QUOTE, _BACKSLASH, _SPACE, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _E, _CAPITAL_E = b'"\\ -+.09eE'
_NULL, _TRUE, _FALSE = (tuple(word) for word in (b"null", b"true", b"false"))


@Entry
def scan(text: Bytes, frame: Bytes, joints: Places, bounds: Places) -> bool:
    """Whether every line is one frame round scalars. `text` ends with a line feed.

    The bytes before a line's value k are ``frame[joints[k]:joints[k + 1]]``, and the last such
    piece ends the line. `bounds` gets where each value starts and ends, inside any quotes.
    """
    at, found, width = 0, 0, len(joints) - 2
    while found < len(bounds):
        for piece in range(width + 1):
            start, size = joints[piece], joints[piece + 1] - joints[piece]
            if at + size + (piece < width) > len(text):
                return False
            differs = 0
            for step in range(size):
                differs |= text[np.uint64(at + step)] ^ frame[np.uint64(start + step)]
            if differs:
                return False
            at += size
            if piece < width:
                quoted = 1 if text[at] == _QUOTE else 0
                end = _string_end(text, at + 1) if quoted else _bare_end(text, at)
                if end < 0:
                    return False
                bounds[found], bounds[found + 1] = at + quoted, end
                at, found = end + quoted, found + 2
    return at == len(text)


@formula
def _string_end(text: Bytes, at: int) -> int:
    """The place of the closing quote, or -1. What follows a backslash is not checked."""
    escaped = False
    for place in range(at, len(text)):
        code = text[np.uint64(place)]
        if code < _SPACE:
            break
        if code == _QUOTE and not escaped:
            return place
        escaped = bool(code == _BACKSLASH) and not escaped
    return -1


@formula
def _bare_end(text: Bytes, at: int) -> int:
    """Where a number, null, true or false ends, or -1."""
    if text[at] > _NINE:
        return max(
            _word_end(text, at, _NULL), _word_end(text, at, _TRUE), _word_end(text, at, _FALSE)
        )
    at += 1 if text[at] == _MINUS else 0
    at = at + 1 if text[at] == _ZERO else _digits_end(text, at)
    if at >= 0 and text[at] == _POINT:
        at = _digits_end(text, at + 1)
    if at >= 0 and (text[at] == _E or text[at] == _CAPITAL_E):
        signed = text[at + 1] == _PLUS or text[at + 1] == _MINUS
        at = _digits_end(text, at + 2 if signed else at + 1)
    return at


@formula
def _digits_end(text: Bytes, start: int) -> int:
    for at in range(start, len(text)):
        if not _ZERO <= text[np.uint64(at)] <= _NINE:
            return at if at > start else -1
    return -1


@formula
def _word_end(text: Bytes, at: int, word: tuple[int, ...]) -> int:
    for code in word:
        if text[at] != code:
            return -1
        at += 1
    return at
