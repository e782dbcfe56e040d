"""The distribution that a table of ranks stands for: the share beyond a value, and the reverse.

n results leave n + 1 gaps, and the next result is as likely to fall in each. So every edge hands
the weight of one result to the cells on either side, and what remains at it is for ties. Within a
cell, results are spread evenly. Near the ends and beyond them they thin out as 1/distance², since
a gap there may be wide, as below one wild value.

No table here may be empty. Everything is counted from one end: `side` is 1 for the upper end and −1
for the lower. Values are multiplied by `side`, so that further out always means larger.
"""

import math

from nextpatient.model.elementary import real, sqrt
from nextpatient.model.exceedance import excess, past
from nextpatient.model.marks import formula, routine
from nextpatient.model.ranks import (
    EDGES,
    Ranks,
    edges_below,
    key_of,
    kind_of,
    part_beyond,
    reach_of,
    thinned,
    total_of,
    value_of,
)
from nextpatient.model.types import ABOVE, BELOW, EXACT


@routine
def share_beyond(table: Ranks, side: float, limit: float, border: float) -> float:
    """The chance of a result strictly beyond a limit.

    `border` is where results begin to be reported as beyond it, given how they are rounded.
    """
    below = edges_below(table, key_of(past(limit, side), EXACT) + int(side > 0.0))
    nearest = table["edges"][max(below - int(side > 0.0), 0)]  # Of those that are not beyond it.
    if kind_of(nearest) == (ABOVE if side > 0.0 else BELOW) and 0 <= below - side <= table["used"]:
        below -= int(side) * int(excess(value_of(nearest), limit, side) >= 0.0)
    end = 1.0 if 2 * below > table["used"] else -1.0
    cell = table["used"] - below if end > 0.0 else below
    outer, inner, low, high, reach = _cell(table, end, cell)
    x = min(max(end * border, inner), outer)
    along = part_beyond(x - inner, outer - inner, reach)
    share = (low + along * (high - low)) / (total_of(table) + table["unit"])
    return share if end == side else 1.0 - share


@routine
def value_at(table: Ranks, side: float, share: float) -> tuple[float, bool]:
    """The value that has this share beyond it, before rounding, and whether that is an edge."""
    before, used, total = table["before"], int(table["used"]), total_of(table)
    whole = total + table["unit"]
    target, below = (1.0 - share if side > 0.0 else share) * whole, 0
    for halving in range(6):
        half = EDGES >> (halving + 1)
        place = 2 * (below + half) - 1
        passed = real(before[place]) + real(before[place + 1]) + table["unit"] < 2.0 * target
        below += half * int(passed & (below + half <= used))
    end = 1.0 if 2 * below > used else -1.0
    outer, inner, low, high, reach = _cell(table, end, used - below if end > 0.0 else below)
    along = ((share if end == side else 1.0 - share) * whole - low) / (high - low)
    if not 0.0 < along < 1.0:
        return end * (outer if along <= 0.0 else inner), True
    if reach > 0.0 and outer - inner > 1e-6 * reach:
        far = thinned(outer - inner, reach)
        return end * (inner + reach * (1.0 / sqrt(far + along * (1.0 - far)) - 1.0)), False
    return end * (outer - along * (outer - inner)), False


@formula
def hidden_beyond(table: Ranks, side: float) -> tuple[float, float]:
    """The outermost limit of censored results, and the share that may lie anywhere beyond it.

    If the outermost result is not of that kind, they are an infinite limit and 0.
    """
    edge = table["used"] - 1 if side > 0.0 else 0
    key = table["edges"][edge]
    if kind_of(key) != (ABOVE if side > 0.0 else BELOW):
        return side * math.inf, 0.0
    weight = real(table["before"][2 * edge + 2] - table["before"][2 * edge + 1])
    return value_of(key), weight / (total_of(table) + table["unit"])


@formula
def _cell(table: Ranks, end: float, cell: int) -> tuple[float, float, float, float, float]:
    """A cell's outer and inner values, the weight beyond each, and the scale of any thinning."""
    inner, high, _ = _edge(table, end, cell)
    outer, low, reach = math.inf, 0.0, reach_of(table, end, cell, inner)
    if cell > 0:
        outer, _, low = _edge(table, end, cell - 1)
    elif not reach > 0.0:  # Results that never varied have only their size.
        reach = abs(inner) if inner != 0.0 else 1.0
    return outer, inner, low, high, reach


@formula
def _edge(table: Ranks, end: float, count: int) -> tuple[float, float, float]:
    """The value of the edge with so many beyond it, and the weights beyond it and through it."""
    edge = table["used"] - 1 - count if end > 0.0 else count
    first, last = real(table["before"][2 * edge + 1]), real(table["before"][2 * edge + 2])
    beyond, own = total_of(table) - last if end > 0.0 else first, last - first
    unit = table["unit"]
    handed = min(own, unit)
    value = end * value_of(table["edges"][edge])
    return value, beyond + 0.5 * (unit + handed), beyond + own + 0.5 * (unit - handed)
