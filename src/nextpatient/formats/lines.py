"""Text in blocks of whole lines, as UTF-8."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.formats.inputs import Input

_LINE_END = re.compile(rb"[\r\n]|\Z")
_MOST_CHAOS = 0.3  # Other scripts look far more garbled than this when read as Windows-1252.


class Block(NamedTuple):
    """Whole lines. The last of them has its line end, even where the file has none."""

    data: bytes
    lines: range
    progress: float
    last: bool


def blocks(source: Input, encoding: str | None) -> Iterator[Block]:
    """Every line of an input. A short end joins the block before, so a footer is in the last."""
    chunks = source.chunks()
    if encoding or source.marked:
        texts = source.texts(encoding, limits.LINE_BYTES // 4, newline="")
        chunks = ((text.encode(), progress) for text, progress in texts)
        encoding = "utf_8"
    chunk, progress = next(chunks, (b"", 1.0))
    line, rest = 1, b""
    while chunk:
        following, next_progress = next(chunks, (b"", 1.0))
        _check_length(source, line, rest, chunk)
        if 0 < len(following) < limits.LINE_BYTES // 16:
            chunk, progress = chunk + following, next_progress
            following, next_progress = next(chunks, (b"", 1.0))
        if following:
            end = chunk.rfind(b"\n") + 1
            end = max(end, chunk.rfind(b"\r", end, -1) + 1)  # A final CR may be half of CRLF.
        else:
            chunk = chunk.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
            chunk += b"" if chunk.endswith((b"\n", b"\r")) else b"\n"
            end = len(chunk)
        if end:
            data, rest = b"".join([rest, memoryview(chunk)[:end]]), chunk[end:]
            lines = range(line, line + _count(data))
            if not data.isascii():
                encoding = encoding or _detected(data)
                data = _as_utf8(data, encoding, source.name, line)
            yield Block(data, lines, progress, not following)
            line = lines.stop
        else:
            rest += chunk
        chunk, progress = following, next_progress


def too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name} line {line} is longer than the limit of {limits.LINE_BYTES:,} bytes: check that "
        "this is the right file, and that it has one result on each line"
    )


def _check_length(source: Input, line: int, start: bytes, chunk: bytes) -> None:
    end = _LINE_END.search(chunk)
    if end and len(start) + end.start() > limits.LINE_BYTES:
        raise too_long(source.name, line)


def _count(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    ends = codes == ord("\n")
    if b"\r" in data:
        ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
        ends[-1] = True
    return int(np.count_nonzero(ends))


def _detected(data: bytes) -> str:
    """The encoding of the first line that is not ASCII. The rest of the file must keep to it."""
    from charset_normalizer import from_bytes

    line = next(each for each in data.splitlines() if not each.isascii())
    fits = from_bytes(line, cp_isolation=["utf_8", "cp1252"], threshold=math.inf)
    western = len(fits) == 1 and fits[0].encoding == "cp1252" and fits[0].chaos < _MOST_CHAOS
    return "cp1252" if western else "utf_8"


def _as_utf8(data: bytes, encoding: str, name: str, line: int) -> bytes:
    try:
        return data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        line += len(data[: error.start + 1].splitlines()) - 1
        raise InputError(
            f"{name} line {line} is neither UTF-8 nor Windows-1252 text like the lines above it: "
            "save the file as UTF-8, or name its encoding, as in --encoding cp1251"
        ) from None
