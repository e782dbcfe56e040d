"""How far out recent results have reached, which limits what they say of a tail.

Scores cannot tell results that have shifted a little beyond the usual ones from the wild values
that fill a table's far tail. The values can. So at a distance d beyond the recent results, the
chance is at most the larger of a few times its long-run share and

    (width / (width + d))⁴

where the width grows with their range and with their distance from the median.
"""

from typing import TypedDict

from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula

TIMES_SHARE = 3.0
_MEMORY = 64.0  # Results.
_WIDTH = 0.5


class Reach(TypedDict):
    last: float
    highest: float  # That two results running have reached. It fades towards later results.
    lowest: float


@formula
def note_reach(reach: Reach, value: float) -> None:
    """Take in a result."""
    last, highest, lowest = reach["last"], reach["highest"], reach["lowest"]
    reach["highest"] = max(highest + (min(value, highest) - highest) / _MEMORY, min(value, last))
    reach["lowest"] = min(lowest + (max(value, lowest) - lowest) / _MEMORY, max(value, last))
    reach["last"] = value


@formula
def furthest(reach: Reach, side: float) -> float:
    """The value that recent results have reached on one side."""
    if side > 0.0:
        return max(reach["highest"], reach["last"])
    return min(reach["lowest"], reach["last"])


@formula
def most_beyond(reach: Reach, side: float, median: float, limit: float) -> float:
    """The formula above, for a limit beyond the `furthest` value."""
    width = _width(reach, side, median)
    ratio = width / (width + side * (limit - furthest(reach, side)))
    return (ratio * ratio) * (ratio * ratio)


@formula
def limit_for(reach: Reach, side: float, median: float, chance: float) -> float:
    """The inverse of `most_beyond`."""
    widths = 1.0 / sqrt(sqrt(chance)) - 1.0
    return furthest(reach, side) + side * widths * _width(reach, side, median)


@formula
def _width(reach: Reach, side: float, median: float) -> float:
    moved = max(side * (furthest(reach, side) - median), 0.0)
    return _WIDTH * (moved + max(reach["highest"] - reach["lowest"], 0.0))
