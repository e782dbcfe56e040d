"""From a block's columns straight into Arrow buffers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import prefetch
from nextpatient.engine.layout import LINE
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import Codes, Floats

NUMBER, COUNT, CODE = range(3)


class Output(NamedTuple):
    """Where the emitted columns of a batch come from, and where they go."""

    cells: Floats
    """The block, seen as one row for each of its columns."""
    plan: NDArray[np.int64]
    """For each emitted column: its row of `cells`, its kind, and its row in that kind's array."""
    numbers: Floats
    counts: NDArray[np.int64]
    codes: Codes
    nulls: NDArray[np.int64]
    validity: NDArray[np.uint8]
    """Arrow's bitmap for each emitted column, with every bit set at first."""


@routine
def expect_output(output: Output, start: int, rows: int) -> None:
    """Start fetching the memory that `write_out` will fill, to arrive while the rows are worked."""
    for i in range(start, start + rows, LINE):
        for target in range(len(output.numbers)):
            prefetch(output.numbers[target], i)
        for target in range(len(output.counts)):
            prefetch(output.counts[target], i)


@routine
def write_out(output: Output, start: int, rows: int) -> None:
    """Copy the block's first `rows` rows to the batch's rows from `start`."""
    for column in range(len(output.plan)):
        cells = output.cells[output.plan[column, 0]]
        kind, target = output.plan[column, 1], output.plan[column, 2]
        nulls = 0
        if kind == NUMBER:
            numbers = output.numbers[target][start:]
            for i in range(rows):
                numbers[i] = cells[i]
                nulls += math.isnan(cells[i])
        elif kind == COUNT:
            counts = output.counts[target][start:]
            for i in range(rows):
                counts[i] = 0 if math.isnan(cells[i]) else int(cells[i])
                nulls += math.isnan(cells[i])
        else:
            codes = output.codes[target][start:]
            for i in range(rows):
                codes[i] = 0 if math.isnan(cells[i]) else int(cells[i])
                nulls += math.isnan(cells[i])
        if nulls == rows:
            for byte in range(start // 8, (start + rows + 7) // 8):
                output.validity[column, byte] = 0
        elif nulls:
            _mark_nulls(output.validity[column], cells, start, rows)
        output.nulls[column] += nulls


@formula
def _mark_nulls(bitmap: NDArray[np.uint8], cells: Floats, start: int, rows: int) -> None:
    for byte in range((rows + 7) // 8):  # Blocks start on a byte, and columns have room to spare.
        bits = 0
        for bit in range(8):
            bits |= (0 if math.isnan(cells[8 * byte + bit]) else 1) << bit
        bitmap[start // 8 + byte] = bits
