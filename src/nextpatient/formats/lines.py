"""Text in blocks of whole lines, as UTF-8."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.formats.inputs import Input


class Block(NamedTuple):
    """Whole lines. The last of them has its line end, even where the file has none."""

    data: bytes
    lines: range
    progress: float
    last: bool


def blocks(source: Input, encoding: str | None, breaks: bytes = b"\n") -> Iterator[Block]:
    """Every line of an input. A short end joins the block before, so a footer is in the last.

    A line that is longer than the limit is refused, unless a block can end at the byte `breaks`.
    """
    chunks = source.chunks()
    if source.wide or (encoding and not source.marked):
        chunks = source.recoded(encoding)
    chunk, progress = next(chunks, (b"", 1.0))
    line, rest = 1, b""
    while chunk:
        following, next_progress = next(chunks, (b"", 1.0))
        first_end = re.search(rb"[\r\n%b]|\Z" % breaks, chunk)
        if first_end and len(rest) + first_end.start() > limits.LINE_BYTES:
            raise too_long(source.name, line)
        if 0 < len(following) < limits.LINE_BYTES // 16:
            chunk, progress = chunk + following, next_progress
            following, next_progress = next(chunks, (b"", 1.0))
        if following:
            end = chunk.rfind(b"\n") + 1
            end = max(end, chunk.rfind(b"\r", end, -1) + 1)  # A final CR may be half of CRLF.
            end = end or chunk.rfind(breaks) + 1
        else:
            chunk = chunk.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
            chunk += b"" if chunk.endswith((b"\n", b"\r")) else b"\n"
            end = len(chunk)
        if end:
            data, rest = b"".join([rest, memoryview(chunk)[:end]]), chunk[end:]
            lines = range(line, line + _count(data))
            yield Block(as_utf8(data, source.name, line), lines, progress, not following)
            line = lines.stop
        else:
            rest += chunk
        chunk, progress = following, next_progress


def too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name} line {line} is longer than the limit of {limits.LINE_BYTES:,} bytes: check that "
        "this is the right file, and that it has one result on each line"
    )


def _count(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    ends = codes == ord("\n")
    if b"\r" in data:
        ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
        ends[-1] |= data.endswith(b"\r")
    return int(np.count_nonzero(ends))


def as_utf8(data: bytes, name: str, line: int) -> bytes:
    """Lines of UTF-8 or Windows-1252, as UTF-8.

    Exports are often joined, so each line may have its own encoding and byte-order mark.

    Examples
    --------
    >>> as_utf8("µg\\n".encode("cp1252") + "µg\\n".encode("utf-8-sig"), "input", 1).decode()
    'µg\\nµg\\n'
    """
    if data.isascii():
        return data
    valid = data.decode(errors="ignore").encode()
    if len(valid) == len(data):
        return data.replace(codecs.BOM_UTF8, b"")
    if valid.isascii() and _is_western(data):
        with suppress(UnicodeDecodeError):
            return data.decode("cp1252").encode()
    if len(lines := data.splitlines(keepends=True)) > 1:
        return b"".join(as_utf8(each, name, number) for number, each in enumerate(lines, line))
    raise InputError(
        f"{name} line {line} is neither UTF-8 nor Windows-1252 text: save it as UTF-8 or, if the "
        "whole file is in one other encoding, name that, as in --encoding cp1251"
    )


def _is_western(data: bytes) -> bool:
    """Other scripts would seem to have four accented letters in a row, and UTF-16 has its mark."""
    high = np.frombuffer(data, np.uint8) > 127
    in_a_row = high[:-3] & high[1:-2] & high[2:-1] & high[3:]
    return not (in_a_row.any() or codecs.BOM_UTF16_LE in data)
