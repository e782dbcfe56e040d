"""The calibrated forecast at any limit or level, from the numbers that a `Forecast` keeps."""

import math
from collections.abc import Sequence

import numpy as np

from nextpatient.engine.models import Model
from nextpatient.engine.single_row import CELLS, SNAPSHOT
from nextpatient.errors import InputError
from nextpatient.model.calibrated_distribution import CalibratedDistribution
from nextpatient.model.calibration import FEW
from nextpatient.model.conjugate import centre_and_scale
from nextpatient.trials.prior import posteriors


class Calibrated:
    """Agrees with the calibrated columns at their limits. Without `calibrate`, it is the model."""

    def __init__(self, cells: Sequence[float], model: Model) -> None:
        self._cells = dict(zip(CELLS, cells, strict=False))
        since = "" if math.isnan(self._cells["since_mean"]) else "since_"
        weight, mean, squares = (self._cells[since + n] for n in ("effective_n", "mean", "squares"))
        self._modelled = posteriors(model.settings, weight, mean, squares).next_result
        self._df, self._distribution = model.numbers["prior_df"] + weight, None
        if model.settings.calibrate:
            [kept] = np.array(cells).view(SNAPSHOT)
            table = kept["table"] if kept["counts"]["count"] > FEW else None
            with np.errstate(all="ignore"):
                normal = centre_and_scale((np.float64(weight), mean, squares), model.numbers)
            self._distribution = CalibratedDistribution(
                kept["counts"], table, model.numbers, *normal
            )

    def chance(self, side: float, limit: float) -> float:
        """The chance of a result above a limit, or with `side` -1 below it."""
        if math.isnan(limit):
            raise InputError("a limit is a number in reported units, so it cannot be NaN")
        chance = float((self._modelled.above if side > 0 else self._modelled.below)(limit))
        return _known(
            self._distribution.chance(side, limit, chance) if self._distribution else chance
        )

    def quantile(self, share: float) -> float:
        """The value with this share of results below it."""
        if not 0 < share < 1:
            raise InputError(f"a quantile's chance lies between 0 and 1, so it cannot be {share!r}")
        value = float(self._modelled.quantile(share))
        if self._distribution:
            lower, median, upper = (
                self._cells[f"calibrated_{n}"] for n in ("lower", "median", "upper")
            )
            value = self._distribution.quantile(share, value, self._df, (lower, median, upper))
        return _known(value)


def _known(answer: float) -> float:
    if math.isnan(answer):
        raise InputError("there is no forecast yet: give more results, or a prior")
    return answer
