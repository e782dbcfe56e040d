"""A table of order statistics in fixed memory: where a result ranks among the earlier ones.

The table keeps up to 63 values, called edges, and counts the results at each and in the cells
between them. The lowest and highest results are always edges, and cells narrow towards the tails.
A result that falls in a crowded cell becomes an edge, in place of the one that is missed least.

Old results fade because each new one weighs more than the last. Weights are whole numbers, so
they add without rounding, and all are halved before they can overflow.
"""

from typing import Annotated, TypedDict

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.elementary import real
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import ABOVE, BELOW, EXACT, Integers, Single

EDGES = 64
_PLACES = 2 * EDGES
_UNUSED = (1 << 63) - 1
_FIRST_UNIT = 2.0**20
_MOST_WEIGHT = 1 << 29
_SPARE_BITS = 12  # A key keeps twelve digits, so that a change of unit leaves equal results equal.
_FEW = 8.0  # Cells stop narrowing at about so many results from either end.
_THINNING = 3  # The fewest cells at each end that thin out, with that beyond the outermost edge.
_CROWDED = 4.0  # How many times the cost of the cheapest edge a cell may have.

# Adding a window of this vectorises better than comparing each place with the result's.
_PASSED = np.repeat(np.array([0, -1], np.int32), _PLACES)


class Ranks(TypedDict):
    """Place 2i is the cell below edge i, and place 2i + 1 is the edge itself."""

    edges: Annotated[Integers, "<i8", EDGES]  # Ascending keys. The last is never used.
    before: Annotated[NDArray[np.int32], "<i4", _PLACES + 1]  # The weight below each place.
    used: Annotated[int, "<i4"]
    unit: float  # The weight of the newest result; 0 in an empty table.
    crowded: Single  # The cost at which a cell is split.


@formula
def key_of(value: float, kind: int) -> int:
    """An integer that sorts as results do: by value, and then by the side of a limit."""
    bits = _sortable(int(np.float64(value + 0.0).view(np.int64)))
    rounded = (bits + (1 << (_SPARE_BITS - 1))) >> _SPARE_BITS << _SPARE_BITS
    return rounded + 1 + int(kind == ABOVE) - int(kind == BELOW)


@formula
def value_of(key: int) -> float:
    """A key's value, to twelve digits."""
    return real(np.int64(_sortable(int(key) >> _SPARE_BITS << _SPARE_BITS)).view(np.float64))


@formula
def kind_of(key: int) -> int:
    """Whether a key's value is the result itself, or a limit that it lies below or above."""
    side = int(key) & 3
    return EXACT if side == 1 else BELOW if side == 0 else ABOVE


@formula
def total_of(table: Ranks) -> float:
    """The weight of all the results, in the table's own units."""
    return real(table["before"][_PLACES])


@formula
def weight_of(table: Ranks) -> float:
    """How many results the table holds, after fading."""
    return total_of(table) / max(table["unit"], 1.0)


@formula
def edges_below(table: Ranks, key: int) -> int:
    """How many edges lie below a key. The table must not be empty."""
    edges, count = table["edges"], 0
    for halving in range(6):  # A binary search without branches.
        half = EDGES >> (halving + 1)
        count += half * int(edges[count + half - 1] < key)
    return count


@routine
def add(table: Ranks, key: int, decay: float) -> tuple[float, float]:
    """Fade the table, add a result, and return the shares between which its rank lies.

    On a stable stream, a share drawn evenly between them is uniform, whatever the distribution.
    """
    if table["unit"] == 0.0:
        clear(table, _FIRST_UNIT)
    if decay != 1.0:
        table["unit"] /= max(decay, 0.5)
    before = table["before"]
    if before[_PLACES] >= _MOST_WEIGHT:
        _halve(table)
    edge, unit, total = edges_below(table, key), table["unit"], total_of(table)
    is_edge = table["edges"][edge] == key
    place = 2 * edge + int(is_edge)
    low, high = real(before[place]), real(before[place + 1])
    step, passed = np.int32(unit), _PASSED[_PLACES - place :]
    for later in range(_PLACES):
        before[later + 1] += passed[later] & step
    outermost = edge == 0 or edge == table["used"]
    if not is_edge and (outermost or _cost(low, high + unit, total, unit) > table["crowded"]):
        below = low + (high - low) * _along(table, edge, key)
        add_edge(table, edge, key, int(below), int(below) + int(step))
    inverse = 1.0 / (total + unit)
    return low * inverse, (high + unit) * inverse


@routine
def clear(table: Ranks, unit: float) -> None:
    """Empty a table, and give its next result this weight."""
    for edge in range(EDGES):
        table["edges"][edge] = _UNUSED
        table["before"][2 * edge + 1] = table["before"][2 * edge + 2] = 0
    table["unit"], table["used"], table["crowded"] = unit, 0, 0.0


@routine
def merge(table: Ranks, first: Ranks, decay: float, second: Ranks) -> None:
    """Fill a table with the results of two others, of which the first is faded by `decay`."""
    count, unit = weight_of(first) * decay + weight_of(second), _FIRST_UNIT
    while count * unit > _MOST_WEIGHT and unit > 1.0:
        unit *= 0.5
    clear(table, unit)
    for place in range(_PLACES):
        table["before"][place + 1] = int(count * unit)
    one, other = int(first["used"]), int(second["used"])
    lowest, highest = _UNUSED, -_UNUSED
    while one + other:  # The lowest key goes in first, and then the rest from the highest down.
        if table["used"] == 0:
            key = lowest = min(_key_at(first, 0, _UNUSED), _key_at(second, 0, _UNUSED))
        else:
            key = max(_key_at(first, one - 1, highest), _key_at(second, other - 1, highest))
            one -= int(key == _key_at(first, one - 1, highest))
            other -= int(key == _key_at(second, other - 1, highest))
        if table["used"] == 0 or key != lowest:
            below = _weight_below(first, key) * decay + _weight_below(second, key)
            through = _weight_below(first, key + 1) * decay + _weight_below(second, key + 1)
            add_edge(table, min(table["used"], 1), key, int(below * unit), int(through * unit))


@formula
def _key_at(table: Ranks, edge: int, otherwise: int) -> int:
    return int(table["edges"][edge]) if 0 <= edge < table["used"] else otherwise


@routine
def _weight_below(table: Ranks, key: int) -> float:
    """How many results lie below a key, if those within a cell are evenly spread."""
    if table["used"] == 0:
        return 0.0
    edge = edges_below(table, key)
    low, high = real(table["before"][2 * edge]), real(table["before"][2 * edge + 1])
    return (low + (high - low) * _along(table, edge, key)) / table["unit"]


@routine
def add_edge(table: Ranks, edge: int, key: int, below: int, through: int) -> None:
    """Put in an edge, given the weight below it and the weight up to and including it."""
    edges, before = table["edges"], table["before"]
    for later in range(table["used"], edge, -1):
        edges[later] = edges[later - 1]
        before[2 * later + 1], before[2 * later + 2] = before[2 * later - 1], before[2 * later]
    edges[edge], before[2 * edge + 1], before[2 * edge + 2] = key, below, through
    table["used"] += 1
    if table["used"] == EDGES:
        _drop_edge(table)


@formula
def _drop_edge(table: Ranks) -> None:
    """Drop the edge whose two cells cost least as one, or an outermost that has faded away."""
    edges, before = table["edges"], table["before"]
    total, unit = total_of(table), table["unit"]
    least = np.int32(np.iinfo(np.int32).max)
    for edge in range(1, EDGES - 1):  # The lowest bits of each cost carry its edge.
        cost = _cost(real(before[2 * edge]), real(before[2 * edge + 3]), total, unit)
        least = min(least, np.int32(np.float32(cost).view(np.int32) & -EDGES | edge))
    table["crowded"] = _CROWDED * real(np.int32(least).view(np.float32))
    dropped = int(least) & (EDGES - 1)
    dropped = 0 if before[3] == 0 else EDGES - 1 if before[_PLACES - 2] == total else dropped
    for edge in range(dropped, EDGES - 1):
        edges[edge] = edges[edge + 1]
        before[2 * edge + 1], before[2 * edge + 2] = before[2 * edge + 3], before[2 * edge + 4]
    edges[EDGES - 1], before[_PLACES - 1] = _UNUSED, before[_PLACES]
    table["used"] = EDGES - 1


@formula
def _cost(low: float, high: float, total: float, unit: float) -> float:
    """The fourth power of a cell's width, on a scale that is much like that of Normal scores."""
    inverse = 1.0 / (total + unit)
    width, middle, few = (high - low) * inverse, 0.5 * (low + high), _FEW * unit
    spread = (middle + few) * inverse * ((total - middle + few) * inverse)
    return width * width * (width * width) / (spread * spread * spread)


@formula
def _along(table: Ranks, edge: int, key: int) -> float:
    """How far a key lies across the cell below an edge, from 0 to 1."""
    if edge == 0 or edge == table["used"]:
        return 0.0
    low, high = value_of(table["edges"][edge - 1]), value_of(table["edges"][edge])
    x, end = value_of(key), 1.0 if 2 * edge > table["used"] else -1.0
    inner, outer = (low, high) if end > 0.0 else (-high, -low)
    cell = table["used"] - edge if end > 0.0 else edge
    beyond = part_beyond(end * x - inner, outer - inner, reach_of(table, end, cell, inner))
    return 1.0 - beyond if end > 0.0 else beyond


@formula
def reach_of(table: Ranks, end: float, cell: int, inner: float) -> float:
    """How far a cell near one end begins from the middle of the table; 0 for other cells.

    `end` is 1 or −1, cells are counted from there, and `inner` is multiplied by it.
    """
    return inner - end * middle_of(table, end) if cell < max(_THINNING, table["used"] >> 2) else 0.0


@formula
def middle_of(table: Ranks, end: float) -> float:
    """The value of the middle edge, which is near the median. Of two, that further from `end`."""
    return value_of(table["edges"][(table["used"] - int(end > 0.0)) >> 1])


@formula
def part_beyond(distance: float, width: float, reach: float) -> float:
    """The part of a cell's results that lie beyond some distance from its inner edge.

    They are spread evenly, but near the ends they thin out as 1/distance² from the middle.
    """
    if not (reach > 0.0 and width > 1e-6 * reach):
        return (width - distance) / width if width > 0.0 else 0.5
    far = thinned(width, reach)
    return (thinned(distance, reach) - far) / (1.0 - far)


@formula
def thinned(distance: float, reach: float) -> float:
    """The share of a thinning tail that lies beyond some distance."""
    ratio = reach / (reach + distance)
    return ratio * ratio


@formula
def _sortable(bits: int) -> int:
    """From a float's bits to an integer in the same order, and back."""
    return bits ^ ((bits >> 63) & _UNUSED)


@formula
def _halve(table: Ranks) -> None:
    """Keep weights within 32 bits. After 500 million results, this begins to fade the oldest."""
    for place in range(_PLACES):
        table["before"][place + 1] >>= 1
    table["unit"] = max(0.5 * table["unit"], 1.0)


class Dice(TypedDict):
    """The source of the draws that order equal results."""

    state: int


@formula
def draw(dice: Dice, stir: float) -> float:
    """A number drawn evenly between 0 and 1. `stir` is a share, and makes streams' draws differ."""
    state = int(dice["state"])  # Multiply-with-carry, which cannot overflow an int64.
    state = 2083801278 * (state & 0xFFFFFFFF) + (state >> 32) + 0x9E3779B9
    dice["state"] = state + int(stir * 1024.0)
    return ((state & 0xFFFFFFFF) + 0.5) * 2.0**-32
