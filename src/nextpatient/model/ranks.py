"""Each result's rank among the results before it, in fixed memory.

The ranks of a stable stream are independent and uniform, whatever its distribution. That is what
makes the false-alarm rate true, and two draws keep it exact here:

- Only a few results are kept, as edges, each with its rank. A new result falls in a cell between
  two edges. Any rank within that cell is equally likely, so one is drawn.
- Equal results are put in order by a drawn number.

A result that falls in an empty cell has a known rank, so it can become an edge, in place of the
edge that is missed least. Edges therefore spread into the tails as the stream grows.
"""

import numpy as np

from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.tables import GRID, LEVEL, TOP_LEVEL
from nextpatient.model.types import ABOVE, BELOW, Record

_CELL_BITS = 6
CELLS = 1 << _CELL_BITS
_LAST = CELLS - 1
_UNUSED = (1 << 63) - 1
_MOST_PLACES = 1 << 30

# A key is an integer that sorts as results do: the value, its side of a limit, a drawn number.
# The value keeps ten digits, so results that differ only by a unit's conversion stay equal.
_TIE_BITS = 18
_SPARE_BITS = _TIE_BITS + 2
_PLACE_BITS = 32 - _TIE_BITS
_STEPS_PER_PLACE = GRID * 2.0 ** (48 - _PLACE_BITS)  # In fixed point, with 48 bits of fraction.

# Adding a window of this vectorises better than comparing each edge with the cell.
_PASSED = np.repeat(np.array([0, 1], np.int32), CELLS)

RANKS = np.dtype(
    [
        ("edges", "<i8", (CELLS,)),  # Ascending keys. The last is never used.
        ("chance", "<i8"),
        ("ranks", "<i4", (CELLS + 1,)),  # Cell c lies between ranks[c] and ranks[c + 1].
        ("places", "<i4"),  # Where a new result could rank: one more than the results so far.
        ("varied", "<i8"),  # Whether any two results have differed.
    ]
)


@formula
def rank(sketch: Record, key: int) -> int:
    """Add a key, and return its level: the Normal score of its rank, in sixteenths."""
    if not sketch["varied"]:
        _begin(sketch, key)
    drawn = _draw(sketch)
    key += drawn >> _PLACE_BITS
    edges, ranks, places = sketch["edges"], sketch["ranks"], int(sketch["places"])
    cell = 0
    for halving in range(_CELL_BITS):  # A binary search without branches.
        half = CELLS >> (halving + 1)
        cell += half * int(edges[cell + half - 1] < key)
    low, width = int(ranks[cell]), int(ranks[cell + 1] - ranks[cell])
    place = (low << _PLACE_BITS) + width * (drawn & ((1 << _PLACE_BITS) - 1))
    level = _level(place, places)
    for edge in range(CELLS):
        ranks[edge + 1] += _PASSED[CELLS - cell + edge]
    sketch["places"] = places + 1
    if width == 1:
        _add_edge(sketch, cell, key)
    if places >= _MOST_PLACES:
        _halve(sketch)
    return level


@formula
def forget_ranks(sketch: Record) -> None:
    """Start again. The draws carry on, or a stream of ties would repeat its alarm."""
    sketch["places"], sketch["varied"] = 0, 0


@routine
def quantile(sketch: Record, share: float) -> float:
    """The value of the first edge with at least this share of the results at or below it."""
    edge, last = 0, min(int(sketch["places"]) - 1, _LAST) - 1
    while edge < last and sketch["ranks"][edge + 1] < share * int(sketch["places"]):
        edge += 1
    bits = _sortable(int(sketch["edges"][edge]) >> _SPARE_BITS << _SPARE_BITS)
    return float(np.int64(bits).view(np.float64))


@formula
def _level(place: int, places: int) -> int:
    """The level of a rank that has `_PLACE_BITS` bits of fraction."""
    step = place * int(_STEPS_PER_PLACE / places) >> 48
    return int(LEVEL[step & (GRID - 1)])  # The mask spares Numba's test for a negative index.


@formula
def _sortable(bits: int) -> int:
    """From a float's bits to an integer in the same order, and back."""
    return bits ^ ((bits >> 63) & _UNUSED)


@formula
def key_of(y: float, kind: float) -> int:
    """A result's key, but for its drawn number."""
    bits = _sortable(int(np.float64(y).view(np.int64)))
    rounded = (bits + (1 << (_SPARE_BITS - 1))) >> _SPARE_BITS << _SPARE_BITS
    return rounded + ((1 + int(kind == ABOVE) - int(kind == BELOW)) << _TIE_BITS)


@formula
def _draw(sketch: Record) -> int:
    """32 bits from a multiply-with-carry generator, which cannot overflow an int64."""
    chance = int(sketch["chance"])
    chance = 2083801278 * (chance & 0xFFFFFFFF) + (chance >> 32) + 0x9E3779B9
    sketch["chance"] = chance
    return chance & 0xFFFFFFFF


@routine
def _begin(sketch: Record, key: int) -> None:
    if sketch["places"] == 0:
        for edge in range(CELLS):
            sketch["edges"][edge], sketch["ranks"][edge + 1] = _UNUSED, 1
        sketch["places"] = 1
    elif key >> _TIE_BITS != sketch["edges"][0] >> _TIE_BITS:
        sketch["varied"] = 1


@routine
def _add_edge(sketch: Record, cell: int, key: int) -> None:
    edges, ranks, places = sketch["edges"], sketch["ranks"], int(sketch["places"])
    sketch["chance"] += cell  # So that streams do not all draw the same numbers.
    for edge in range(min(places - 1, _LAST), cell, -1):
        edges[edge], ranks[edge + 1] = edges[edge - 1], ranks[edge]
    edges[cell], ranks[cell + 1] = key, ranks[cell] + 1
    if places > CELLS:
        for edge in range(_least_missed(sketch), _LAST):
            edges[edge], ranks[edge + 1] = edges[edge + 1], ranks[edge + 2]
        edges[_LAST], ranks[CELLS] = _UNUSED, places


@formula
def _least_missed(sketch: Record) -> int:
    """The edge whose two cells together span the fewest levels."""
    ranks, places = sketch["ranks"], int(sketch["places"])
    before, here = -TOP_LEVEL - 1, _level(int(ranks[1]) << _PLACE_BITS, places)
    best = GRID * CELLS
    for edge in range(_LAST):
        after = _level(int(ranks[edge + 2]) << _PLACE_BITS, places)
        best = min(best, (after - before) * CELLS + edge)
        before, here = here, after
    return min(best, (TOP_LEVEL + 1 - before) * CELLS + _LAST) & _LAST


@routine
def _halve(sketch: Record) -> None:
    """Keep ranks within 32 bits. With so many results, the shares are as good as known."""
    ranks = sketch["ranks"]
    for edge in range(CELLS):
        ranks[edge + 1] = max(int(ranks[edge + 1]) >> 1, int(ranks[edge]) + 1)
    sketch["places"] = ranks[CELLS]
