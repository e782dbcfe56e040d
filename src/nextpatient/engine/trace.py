"""The numbers that the stages note for each row: for later stages, and for the columns."""

from typing import Annotated, NamedTuple, TypedDict

from nextpatient.engine.rows import BLOCK_ROWS
from nextpatient.model.marks import formula
from nextpatient.model.types import Floats, dtype_of

_Noted = Annotated[Floats, "<f8", BLOCK_ROWS]


class Block(TypedDict):
    """The numbers of a block of rows. NaN stands for null."""

    model: _Noted
    n: _Noted
    effective_n: _Noted
    mean: _Noted
    squares: _Noted

    status: _Noted
    value: _Noted
    kind: _Noted
    y: _Noted  # The value on the model's scale, if the row counts.
    taken: _Noted  # How many of the stream's rows have counted, up to its first 30.
    set_aside: _Noted  # A bit for each of those that this row has shown to be implausible.
    weight_before: _Noted
    mean_before: _Noted
    squares_before: _Noted

    share_above: _Noted
    share_below: _Noted
    recent_mean: _Noted
    recent_sd: _Noted
    strays: _Noted
    band: _Noted
    negative: _Noted
    step: _Noted
    origin: _Noted
    least_lower: _Noted
    most_lower: _Noted
    least_upper: _Noted
    most_upper: _Noted
    least_median: _Noted
    most_median: _Noted

    own_p_exceed: _Noted
    own_p_below: _Noted
    own_lower: _Noted
    own_upper: _Noted
    patient_pit: _Noted
    patient_previous: _Noted

    drift_score: _Noted
    alarm: _Noted
    drift: _Noted


BLOCK = dtype_of(Block)
TRACED: tuple[str, ...] = BLOCK.names or ()

# A stage works some numbers out only if they are wanted. Each set of them has a bit.
OF_ROW, CHANCES, ENDS, MEDIAN, PATIENT = (1 << bit for bit in range(5))
ASKED = 1 << 5
"""Each row is a question about a result that would come at its time."""
NOT_EVEN, NOT_ODD = 1 << 6, 1 << 7
"""Another thread takes the rows of the even slots, or of the odd ones."""
_SETS = {
    OF_ROW: TRACED[TRACED.index("status") : TRACED.index("share_above")],
    CHANCES: TRACED[TRACED.index("share_above") : TRACED.index("least_lower")],
    ENDS: ("least_lower", "most_lower", "least_upper", "most_upper"),
    MEDIAN: ("least_median", "most_median"),
    PATIENT: ("own_p_exceed", "own_p_below", "own_lower", "own_upper", "patient_pit"),
}


class Span(NamedTuple):
    """The rows that a stage is to take, which lie in one block of the trace."""

    start: int
    stop: int
    first: int  # The row with which the trace begins.
    wanted: int  # Some of the bits above.


def wanted_for(names: set[str]) -> int:
    """The bits of the sets that have any of these numbers."""
    return sum(bit for bit, numbers in _SETS.items() if not names.isdisjoint(numbers))


@formula
def place_of(span: Span, row: int) -> int:
    """Where a row's numbers are in its block."""
    return (row - span.first) & (BLOCK_ROWS - 1)  # The mask spares Numba's test for a negative.
