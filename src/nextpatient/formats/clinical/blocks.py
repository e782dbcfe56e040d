"""A file as blocks of bytes in which ASCII stands for itself, as both readers need."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from nextpatient.formats.inputs import recode

_BLOCK_BYTES = 1 << 20


def read_blocks(
    file: BinaryIO, name: str, encoding: str | None = None
) -> tuple[Iterator[bytes], bool]:
    """The blocks, and whether `encoding` or a byte-order mark has had them recoded to UTF-8."""
    first = file.read(_BLOCK_BYTES)
    blocks = chain([first], iter(partial(file.read, _BLOCK_BYTES), b""))
    # This reads the byte-order mark of any text, not only of JSON.
    marked = json.detect_encoding(first)
    if marked == "utf-8" and encoding is None:
        return blocks, False
    return recode(blocks, name, encoding if marked == "utf-8" and encoding else marked), True
