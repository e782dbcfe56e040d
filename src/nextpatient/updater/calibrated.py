"""The calibrated forecast at any limit or level, from the numbers that a `Forecast` keeps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nextpatient.engine.single_row import BASIS, CELLS
from nextpatient.engine.state import DTYPES
from nextpatient.errors import InputError
from nextpatient.model import calibration
from nextpatient.model.distribution import Distribution
from nextpatient.model.rounding import as_reported, grid_of
from nextpatient.model.tails import normal_score


class Calibrated:
    """Agrees with the calibrated columns at their limits. Without `calibrate`, it is the model."""

    def __init__(self, cells: Sequence[float], modelled: Distribution, calibrate: bool) -> None:
        self._modelled = modelled
        self._kept: Any = None
        if calibrate:
            numbers = np.array(cells)
            self._basis = calibration.Basis(*(numbers[CELLS.index(name)] for name in BASIS))
            self._kept = numbers[len(CELLS) :].view(DTYPES["calibration"])[0]
            self._grid, self._sd = (
                grid_of(self._kept["rounding"]),
                numbers[CELLS.index("predictive_sd")],
            )

    @np.errstate(all="ignore")
    def chance(self, side: float, limit: float) -> float:
        """The chance of a result above a limit, or with `side` -1 below it."""
        if math.isnan(limit):
            raise InputError("a limit is a number in reported units, so it cannot be NaN")
        chance = (self._modelled.above if side > 0 else self._modelled.below)(limit)
        if self._kept is not None and math.isfinite(limit):
            share = calibration.share_in_reach(self._kept, side, np.float64(limit))
            power = math.nan if self._modelled.power is None else self._modelled.power
            chance = calibration.once_rounded(
                self._grid, side, limit, chance, self._sd, np.float64(power)
            )
            chance = calibration.chance(self._basis, side, limit, share, chance)
        return _known(chance)

    @np.errstate(all="ignore")
    def quantile(self, share: float) -> float:
        """The value with this share of results below it."""
        if not 0 < share < 1:
            raise InputError(f"a quantile's chance lies between 0 and 1, so it cannot be {share!r}")
        value, side = self._modelled.quantile(share), 1.0 if share >= 0.5 else -1.0
        if self._kept is not None:
            tail = np.float64(min(share, 1 - share))
            bounds = calibration.bounds(self._kept, self._basis, side, tail, normal_score(tail))
            value = calibration.quantile(as_reported(self._grid, value), *bounds)
        return _known(value)


def _known(answer: float) -> float:
    if math.isnan(answer):
        raise InputError("there is no forecast yet: give more results, or a prior")
    return float(answer)
