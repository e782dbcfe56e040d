"""A table of order statistics in fixed memory: where a result ranks, and what lies at a rank.

The table keeps a few results, called edges, each with the total weight of the results up to and
including it. All other results are only counted, in the cells between the edges. A result that
falls in an empty cell has a known rank, so it becomes an edge, in place of the one missed least.

The ranks of a stable stream are independent and uniform, whatever its distribution. Two random
draws keep that exact: one orders equal results, and the other picks a rank within the cell.

Old results fade because each new one weighs more than the last. Weights are whole numbers, so
they add without rounding, and all are halved before they can overflow.
"""

import math

import numpy as np

from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.tables import GRID, LEVEL
from nextpatient.model.types import ABOVE, BELOW, EXACT, Record

CELLS = 64
_LAST = CELLS - 1
_UNUSED = (1 << 63) - 1
_FIRST_UNIT = 2.0**20
_MOST_WEIGHT = 1 << 29
_CROWDED = 0.012  # A breadth at which a cell is over twice as wide as it would be in an even table.

# A key is an integer that sorts as results do: the value, its side of a limit, a drawn number.
# The value keeps ten digits, so results that differ only by a unit's conversion stay equal.
_TIE_BITS = 18
_SPARE_BITS = _TIE_BITS + 2
_PLACE_BITS = 32 - _TIE_BITS

# Adding a window of this vectorises better than comparing each edge with the cell.
_PASSED = np.repeat(np.array([0, -1], np.int32), CELLS)

RANKS = np.dtype(
    [
        ("edges", "<i8", (CELLS,)),  # Ascending keys. The last is never used.
        ("rng_state", "<i8"),
        ("unit", "<f8"),  # The weight of the newest result; 0 in an empty table.
        ("ranks", "<i4", (CELLS + 1,)),  # Cell c lies between ranks[c] and ranks[c + 1].
        ("varied", "<i4"),  # Whether any two results have differed.
    ]
)


@formula
def key_of(value: float, kind: float) -> int:
    """A result's key, but for its drawn number."""
    bits = _sortable(int(np.float64(value).view(np.int64)))
    rounded = (bits + (1 << (_SPARE_BITS - 1))) >> _SPARE_BITS << _SPARE_BITS
    return rounded + ((1 + int(kind == ABOVE) - int(kind == BELOW)) << _TIE_BITS)


@formula
def value_of(key: int) -> float:
    """A key's value, to ten digits."""
    return float(np.int64(_sortable(int(key) >> _SPARE_BITS << _SPARE_BITS)).view(np.float64))


@routine
def decimal_power(key: int) -> float:
    """The least power of ten that makes a key's value whole; infinite if that takes ten digits."""
    value, power = abs(value_of(key)), 1.0
    while value * power < 1e9 and power < 1e22:
        if abs(value * power - np.rint(value * power)) <= 2.0**-32 * value * power:
            return power
        power *= 10.0
    return math.inf


def reported_value(key: int) -> float:
    """A key's value, exactly as it was reported if that was with up to nine digits."""
    return _rounded(value_of(key), decimal_power(key))


@formula
def rounding_border(limit: float, side: float, power: float) -> float:
    """Where results begin to be reported as beyond a limit, if they are rounded to 1/`power`."""
    border = side * float(np.floor(side * limit * power + 1e-6) + 0.5) / power
    return border if power < math.inf else limit


@formula
def kind_of(key: int) -> int:
    """Whether a key's value is the result itself, or a limit that it lies below or above."""
    side = (int(key) >> _TIE_BITS) & 3
    return EXACT if side == 1 else BELOW if side == 0 else ABOVE


@formula
def weight_of(table: Record) -> float:
    """How many results the table holds, after fading."""
    return float(table["ranks"][CELLS] / max(table["unit"], 1.0))


@formula
def level_of(share: float) -> int:
    """The Normal score of a share between 0 and 1, in sixteenths of an sd."""
    return int(LEVEL[int(share * GRID) & (GRID - 1)])  # The mask spares a test for a negative.


@formula
def rank(table: Record, key: int) -> int:
    """Add a key, and return the level of its rank, which is exactly uniform on a stable stream."""
    return level_of(add(table, key, 1.0, False))


@formula
def rank_without_adding(table: Record, key: int) -> int:
    """The level of a key's rank among the results in a table, which must not be empty."""
    return level_of(_place(table, key)[2])


@formula
def add(table: Record, key: int, decay: float, following: bool) -> float:
    """Fade the table, add a key, and return the share of results that rank below it.

    A table that is `following` its stream also splits a crowded cell, at an estimated rank. That
    keeps its quantiles sharp after a shift, and costs its ranks their exactness.
    """
    if not table["varied"]:
        _begin(table, key)
    if decay != 1.0:
        table["unit"] /= max(decay, 0.5)
    ranks = table["ranks"]
    if ranks[CELLS] >= _MOST_WEIGHT:
        _halve(table)
    key, cell, share = _place(table, key)
    low, high, unit = int(ranks[cell]), int(ranks[cell + 1]), int(table["unit"])
    empty = high - low <= (unit if table["edges"][cell] != _UNUSED else unit >> 1)
    squared_width, spread = _breadth(low, high, int(ranks[CELLS]))
    crowded = following and squared_width > _CROWDED * spread
    new_rank = low + unit + (int(_under(table, cell, key)) if crowded else 0)
    step = np.int32(unit)
    for edge in range(CELLS):
        ranks[edge + 1] += _PASSED[CELLS - cell + edge] & step
    if empty or crowded:
        _add_edge(table, cell, key, new_rank)
    return share


@formula
def forget_ranks(table: Record) -> None:
    """Start again. The draws carry on, or a stream of ties would repeat its alarm."""
    table["unit"], table["varied"], table["ranks"][CELLS] = 0.0, 0, 0


@routine
def weight_below(table: Record, key: int) -> float:
    """How many results lie below a key, if those within a cell are evenly spread."""
    if table["unit"] == 0.0:
        return 0.0
    cell = _cell_of(table, key)
    return float((table["ranks"][cell] + _under(table, cell, key)) / table["unit"])


@routine
def order_statistic(table: Record, place: float, rounded: bool) -> tuple[float, int]:
    """The value and kind of the result at a place, counted from 1 for the lowest.

    Within a cell it is interpolated, and if `rounded`, to no more decimals than the cell's edges
    have. Beyond the outermost edge, all that is known is that it lies below or above that edge.
    """
    edges, ranks, target = table["edges"], table["ranks"], place * table["unit"]
    cell = 0
    for halving in range(6):
        half = CELLS >> (halving + 1)
        cell += half * int((ranks[cell + half] < target) & (edges[cell + half - 1] != _UNUSED))
    low, high, width = edges[max(cell - 1, 0)], edges[cell], ranks[cell + 1] - ranks[cell]
    along, kind = (target - ranks[cell]) / width, EXACT
    if high == _UNUSED:
        high, kind = low, ABOVE
    elif cell == 0:
        kind = BELOW if target < ranks[1] else kind_of(low)
    elif width <= table["unit"] or kind_of(low) != EXACT or kind_of(high) != EXACT:
        low = high = low if along < 0.5 else high
        kind = kind_of(low)
    value = value_of(low)
    if high != low:
        value += along * (value_of(high) - value)
    power = decimal_power(low) if rounded else math.inf
    return _rounded(value, max(power, decimal_power(high)) if power < math.inf else power), kind


@formula
def quantile(table: Record, share: float) -> float:
    """The value that has this share of the results below it."""
    return order_statistic(table, share * (weight_of(table) + 1.0), True)[0]


@formula
def edge_count(table: Record) -> int:
    """How many edges are in use."""
    return _cell_of(table, _UNUSED) if table["unit"] else 0


def merge_ranks(table: Record, other: Record, decay: float) -> None:
    """Fade a table by `decay`, then add all that another holds."""
    parts = [(part, fade) for part, fade in ((table, decay), (other, 1.0)) if part["unit"]]
    if not parts:
        return
    keys = np.sort(
        np.concatenate([part["edges"][: edge_count(part)] for part, _ in parts])
    ).tolist()
    ranks = [sum(weight_below(part, key + 1) * fade for part, fade in parts) for key in keys]
    total = sum(weight_of(part) * fade for part, fade in parts)
    unit = max(2.0 ** (math.frexp(_MOST_WEIGHT / max(total, 512.0))[1] - 1), 1.0)
    table["unit"], table["varied"] = unit, keys[0] >> _TIE_BITS != keys[-1] >> _TIE_BITS
    table["edges"][:], table["ranks"][1:] = _UNUSED, int(total * unit)
    for key, weight in zip(keys, ranks, strict=True):
        _add_edge(table, edge_count(table), key, int(weight * unit))


@formula
def _sortable(bits: int) -> int:
    """From a float's bits to an integer in the same order, and back."""
    return bits ^ ((bits >> 63) & _UNUSED)


@formula
def _rounded(value: float, power: float) -> float:
    return float(np.rint(value * power)) / power if power < math.inf else value


@formula
def _cell_of(table: Record, key: int) -> int:
    edges, cell = table["edges"], 0
    for halving in range(6):  # A binary search without branches.
        half = CELLS >> (halving + 1)
        cell += half * int(edges[cell + half - 1] < key)
    return cell


@formula
def _place(table: Record, key: int) -> tuple[int, int, float]:
    """A key with its drawn number, its cell, and the share of results below a rank drawn there."""
    state = int(table["rng_state"])  # Multiply-with-carry, which cannot overflow an int64.
    state = 2083801278 * (state & 0xFFFFFFFF) + (state >> 32) + 0x9E3779B9
    table["rng_state"] = state
    key += (state & 0xFFFFFFFF) >> _PLACE_BITS
    along = (state & ((1 << _PLACE_BITS) - 1)) / (1 << _PLACE_BITS)
    cell, ranks, unit = _cell_of(table, key), table["ranks"], table["unit"]
    # n results leave n + 1 places. Each edge stands for the place below it, so one is left on top.
    width = ranks[cell + 1] - ranks[cell] + (unit if table["edges"][cell] == _UNUSED else 0.0)
    return key, cell, float((ranks[cell] + along * width) / (ranks[CELLS] + unit))


@formula
def _breadth(low: int, high: int, total: int) -> tuple[float, float]:
    """As a fraction, the squared length of some ranks on the arcsine scale, which favours tails."""
    width, middle = float(high) - float(low), 0.5 * (float(low) + float(high))
    return width * width, middle * (total - middle) + 1.0


@formula
def _cost(low: int, high: int, total: int, edge: int) -> np.int32:
    """What dropping an edge loses, as an integer that carries the edge in its lowest bits."""
    squared_width, spread = _breadth(low, high, total)
    bits = np.float32(np.float32(squared_width) / np.float32(spread)).view(np.int32)
    return np.int32(bits & ~_LAST | edge)


@routine
def _under(table: Record, cell: int, key: int) -> float:
    """An estimate of the weight that lies within a cell and below a key."""
    edges, width = table["edges"], float(table["ranks"][cell + 1] - table["ranks"][cell])
    if edges[cell] == _UNUSED:
        return width * (1.0 - _further(key, edges[cell - 1], edges[max(cell - 3, 0)]))
    inside = max(width - float(table["unit"]), 0.0)
    if cell == 0:
        return inside * _further(key, edges[0], edges[2])
    low, high = value_of(edges[cell - 1]), value_of(edges[cell])
    if high > low:
        return inside * ((value_of(key) - low) / (high - low))
    # Equal results are spread evenly by their drawn numbers.
    return inside * (float(key - edges[cell - 1]) / float(edges[cell] - edges[cell - 1]))


@formula
def _further(key: int, outer: int, inner: int) -> float:
    """The share of an outer cell that lies further out than a key: a tail like 1/distance²."""
    reach = abs(value_of(outer) - value_of(inner))
    share = reach / (reach + abs(value_of(key) - value_of(outer))) if reach > 0.0 else 0.0
    return share * share


@routine
def _begin(table: Record, key: int) -> None:
    if table["unit"] == 0.0:
        for edge in range(CELLS):
            table["edges"][edge], table["ranks"][edge + 1] = _UNUSED, 0
        table["unit"] = _FIRST_UNIT
    elif key >> _TIE_BITS != table["edges"][0] >> _TIE_BITS:
        table["varied"] = 1


@routine
def _add_edge(table: Record, cell: int, key: int, weight: int) -> None:
    """Put in an edge. If the table is then full, drop the one whose two cells are narrowest."""
    edges, ranks = table["edges"], table["ranks"]
    total = int(ranks[CELLS])
    table["rng_state"] += cell  # So that streams do not all draw the same numbers.
    for edge in range(min(edge_count(table), _LAST), cell, -1):
        edges[edge], ranks[edge + 1] = edges[edge - 1], ranks[edge]
    edges[cell], ranks[cell + 1] = key, weight
    if edges[_LAST] != _UNUSED:
        least = _cost(ranks[_LAST], total, total, _LAST)
        for edge in range(_LAST):
            least = min(least, _cost(ranks[edge], ranks[edge + 2], total, edge))
        for edge in range(int(least) & _LAST, _LAST):
            edges[edge], ranks[edge + 1] = edges[edge + 1], ranks[edge + 2]
        edges[_LAST], ranks[CELLS] = _UNUSED, total


@routine
def _halve(table: Record) -> None:
    """Keep weights within 32 bits. After 500 million results, this begins to fade the oldest."""
    for edge in range(CELLS):
        table["ranks"][edge + 1] >>= 1
    table["unit"] = max(0.5 * table["unit"], 1.0)
