"""What a reported result says of the true one: it lay in a cell of a grid, or beyond a limit."""

import math

import numpy as np

from nextpatient.engine.rows import Rows
from nextpatient.model.types import ABOVE, BELOW, EXACT, Floats

_TINY = 1e-15
_SAMPLE = 4_000
_MOST_WITHOUT_A_TIE = 50  # More results than this, all different, show no coarse grid.
_ON_GRID = 0.8  # The rest may have come from another instrument, or in another unit.
_SLACK = 0.01  # In steps. Enough for results that were once held as 32-bit floats.


class Rounding:
    """The grid on which some results were reported. A step of 0 is no grid.

    Examples
    --------
    >>> sodium = Rounding(Rows(np.array([138.0, 141, 139, 141, 145]), np.zeros(5, np.int8)))
    >>> sodium.step, sodium.reported(np.array([140.4])).tolist()
    (1.0, [140.0])
    """

    def __init__(self, rows: Rows) -> None:
        stride = max(len(rows.values) // _SAMPLE, 1)
        values = np.sort(rows.values[::stride][rows.kinds[::stride] == EXACT])
        self.step, self._origin = _grid(values)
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
        half = self.step / 2
        low, high = rows.values - half, rows.values + half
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
        if self.step:
            with np.errstate(all="ignore"):
                values = self._origin + self.step * np.rint((values - self._origin) / self.step)
        return np.minimum(np.maximum(values, self._usual[0]), self._usual[1])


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


def _grid(values: Floats) -> tuple[float, float]:
    """The step and one point of the grid that holds most values. Steps need not be decimal."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2 or len(distinct) == len(values) > _MOST_WITHOUT_A_TIE:
        return 0.0, 0.0
    origin = float(distinct[counts.argmax()])
    for often in (counts.max() / 2, counts.max() / 8, 0):  # Strays from the grid are rare.
        if len(common := distinct[counts > often]) > 1:
            step = float(np.diff(common).min())
            with np.errstate(all="ignore"):
                places = (distinct - origin) / step
                on_grid = np.abs(places - np.rint(places)) < _SLACK
            if counts[on_grid].sum() >= _ON_GRID * len(values):
                return step, origin
    return 0.0, 0.0
