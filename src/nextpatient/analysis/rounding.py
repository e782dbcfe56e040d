"""What a reported result says of the true one: it lay in a cell of a grid, or beyond a limit."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpatient.engine.rows import Rows
from nextpatient.model.types import ABOVE, BELOW, EXACT, Floats

_TINY = 1e-15
_SAMPLE = 4_000
_FEWEST_IN_A_DECADE = 50
_ON_GRID = 0.8  # The rest may have come from another instrument, or in another unit.
_SLACK = 0.01  # In steps. Enough for results that were once held as 32-bit floats.
_CONVERTED_SLACK = 0.15


class _Grid(NamedTuple):
    """A step, one point, and how many steps from a point a result may lie."""

    step: float = 0.0
    origin: float = 0.0
    slack: float = _SLACK


class Rounding:
    """The grid on which some results were reported. A step of 0 is no grid.

    Each power of ten may have its own step, as with significant figures.

    Examples
    --------
    >>> sodium = Rounding(Rows(np.array([138.0, 141, 139, 141, 145]), np.zeros(5, np.int8)))
    >>> sodium.step, sodium.reported(np.array([140.4])).tolist()
    (1.0, [140.0])
    """

    def __init__(self, rows: Rows) -> None:
        stride = max(len(rows.values) // _SAMPLE, 1)
        values = np.sort(rows.values[::stride][rows.kinds[::stride] == EXACT])
        tied = (values[1:] == values[:-1]).any()  # Many results without a tie show no coarse grid.
        many = len(values) > _FEWEST_IN_A_DECADE
        whole = _grid(values) if tied or not many else _Grid()
        self._bounds: Floats = np.zeros(0)
        grids = [whole]
        if many and tied:
            positive = values[values > 0]
            decades = np.unique(np.floor(np.log10(positive)))
            self._bounds = 10.0 ** decades[1:]
            if len(self._bounds):
                pieces = np.split(values, np.searchsorted(values, self._bounds))
                own = [_grid(p) if len(p) >= _FEWEST_IN_A_DECADE else _Grid() for p in pieces]
                grids = [grid if grid.step else whole for grid in own]
        self._steps, self._origins, self._slacks = np.array(grids).T
        self.step = float(self._steps[np.searchsorted(self._bounds, whole.origin, "right")])
        self._found = bool(self._steps.any())
        self._usual = [
            float(np.median(limits)) if len(limits := rows.values[rows.kinds == kind]) else none
            for kind, none in ((BELOW, -math.inf), (ABOVE, math.inf))
        ]
        self.limits = [
            limit
            if np.count_nonzero(side * values > side * limit) <= len(values) // 100
            else math.nan
            for side, limit in zip((-1, 1), self._usual, strict=True)
        ]
        """The lower and upper reporting limits: NaN where exact results lie beyond one."""

    def cells(self, rows: Rows) -> tuple[Floats, Floats]:
        """The lowest and highest that each true result can have been."""
        half = self._steps[self._pieces(rows.values)] / 2
        centres = self._rounded(rows.values) if self._slacks.max() > _SLACK else rows.values
        low, high = centres - half, centres + half
        below, above = rows.kinds == BELOW, rows.kinds == ABOVE
        high[below], low[above] = rows.values[below], rows.values[above]
        # Some laboratories round before they apply a limit, and some after. Either way, a result
        # reported at the limit or past it lay past the inner end of the limit's cell.
        lowest, highest = (rows.values == limit for limit in self.limits)
        lowest, highest = lowest & ~above, highest & ~below
        high = np.where(lowest, rows.values + half, high)
        low = np.where(highest, rows.values - half, low)
        low[below | lowest], high[above | highest] = -math.inf, math.inf
        return low, high

    def reported(self, values: Floats) -> Floats:
        """True results as they would have been reported: rounded, or as the usual limit."""
        return np.minimum(np.maximum(self._rounded(values), self._usual[0]), self._usual[1])

    def _rounded(self, values: Floats) -> Floats:
        if not self._found:
            return values
        pieces = self._pieces(values)
        step, origin = self._steps[pieces], self._origins[pieces]
        with np.errstate(all="ignore"):
            return np.where(step > 0, origin + step * np.rint((values - origin) / step), values)

    def _pieces(self, values: Floats) -> np.typing.NDArray[np.intp]:
        if not len(self._bounds):
            return np.zeros(1, np.intp)
        return np.searchsorted(self._bounds, values, "right")


def completed(
    low: Floats, high: Floats, places: Floats, centre: float | Floats, sd: float | Floats
) -> Floats:
    """Normal results between their ends, at `places` from 0 to 1 of the mass between those."""
    from scipy import special  # `fit` and `simulate` seldom come here, and start sooner without.

    start, stop = special.ndtr((low - centre) / sd), special.ndtr((high - centre) / sd)
    return np.clip(centre + sd * normal_scores(start + places * (stop - start)), low, high)


def normal_scores(chances: Floats) -> Floats:
    """The standard Normal quantile of each chance, kept finite."""
    from scipy import special

    scores: Floats = special.ndtri(np.clip(chances, _TINY, 1 - _TINY))
    return scores


def _grid(values: Floats) -> _Grid:
    """The grid that holds most values. Steps need not be decimal."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return _Grid()
    for grid in _candidates(distinct, counts):
        with np.errstate(all="ignore"):
            places = (distinct - grid.origin) / grid.step
            on_grid = np.abs(places - np.rint(places)) < grid.slack
        if counts[on_grid].sum() >= _ON_GRID * len(values):
            return grid
    return _Grid(origin=float(distinct[counts.argmax()]))


def _candidates(distinct: Floats, counts: np.typing.NDArray[np.intp]) -> Iterator[_Grid]:
    for often in (counts.max() / 2, counts.max() / 8, 0):  # Strays from the grid are rare.
        if len(common := distinct[counts > often]) > 1:
            yield _Grid(float(np.diff(common).min()), float(distinct[counts.argmax()]))
    # Results that were converted and rounded again lie near a grid, as 0.9, 1.0 and 1.1 mg/dL of
    # creatinine become 80, 88 and 97 µmol/L. Without many ties, chance could mimic that.
    common = distinct[counts > counts.max() / 8]
    if len(common) > 2 and 3 * len(distinct) <= counts.sum():
        gaps = np.diff(common)
        places = np.append(0, np.rint(gaps / gaps.min()).cumsum())
        if places[-1] < 2 * len(common):
            step, offset = np.polyfit(places, common - common[0], 1)
            yield _Grid(float(step), float(common[0] + offset), _CONVERTED_SLACK)
