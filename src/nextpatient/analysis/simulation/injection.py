"""What a laboratory would have reported, had its analyser been in error."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextpatient.analysis.rounding import Rounding
from nextpatient.engine.rows import Rows
from nextpatient.model.scale import in_reported_units, on_model_scale
from nextpatient.model.types import ABOVE, BELOW, EXACT, Codes, Floats

_WILD = 20.0  # Results this many robust sds from the median do not count towards the sd.
_WIDEST_STEP = 20.0  # In median gaps. A wider gap is an absence of results, not a rounding step.


class Error(NamedTuple):
    """A lasting error: a `bias` in reported units, in `percent` or in `sds`, or `imprecision`."""

    kind: Literal["none", "bias", "percent", "sds", "imprecision"]
    size: float


class Analyser:
    """One stream's results, and the rounding and reporting limits that they show.

    Adding 0.01 to results that were rounded to 0.1 would lift each above all its equals, and a
    monitor of ranks would see that at once. So a result is first moved to a random place among
    the values that round to it, and afterwards rounded to the nearest value ever reported. The
    even grid of `Rounding` would not do: results from two units or instruments lie on none.
    """

    def __init__(self, values: Floats, kinds: Codes, power: float | None) -> None:
        self._values, self._kinds, self._power = values, kinds, power
        self._limits, exact = Rounding(Rows(values, kinds)).limits, values[kinds == EXACT]
        self._reported = np.unique(exact)
        self._tied = len(self._reported) < len(exact)  # Otherwise no rounding shows.
        gaps = np.diff(self._reported)
        self._middles = self._reported[:-1] + gaps / 2
        reach = np.pad(np.minimum(gaps, _WIDEST_STEP * np.median(gaps)) / 2, 1, "edge")
        self._starts, self._ends = self._reported - reach[:-1], self._reported + reach[1:]
        if power is not None:
            self._starts = np.maximum(self._starts, self._reported / 2)

        scaled = on_model_scale(exact, power)
        low, median, high = np.quantile(scaled, [0.16, 0.5, 0.84])
        tame = scaled[abs(scaled - median) <= (_WILD * (high - low) / 2 or math.inf)]
        self.sd = float(tame.std(ddof=1))
        """Of the exact results, on the model's scale."""

    def report(
        self, rows: NDArray[np.intp], error: Error, generator: np.random.Generator
    ) -> tuple[Floats, Codes]:
        """The values and kinds of some rows under an error. Censored results stay as they were."""
        values, kinds = self._values[rows], self._kinds[rows]
        if error.kind == "none":
            return values, kinds
        if self._tied:
            places = np.searchsorted(self._middles, values)
            true = generator.uniform(self._starts[places], self._ends[places])
            wrong = self._rounded(self._add(error, true, generator))
        else:
            wrong = self._add(error, values, generator)

        lowest, highest = self._limits
        sides = np.where(wrong < lowest, BELOW, np.where(wrong > highest, ABOVE, EXACT))
        wrong = np.fmin(np.fmax(wrong, lowest), highest)
        if self._power is not None:  # A transform takes only positive, finite results.
            sides = np.where(wrong <= 0, BELOW, np.where(wrong == math.inf, ABOVE, sides))
            wrong[wrong <= 0], wrong[wrong == math.inf] = self._reported[[0, -1]]
        exact = kinds == EXACT
        return np.where(exact, wrong, values), np.where(exact, sides, kinds).astype(np.int8)

    def _rounded(self, values: Floats) -> Floats:
        places = np.searchsorted(self._middles, values)
        rounds = (self._starts[places] <= values) & (values <= self._ends[places])
        return np.where(rounds, self._reported[places], values)

    def _add(self, error: Error, values: Floats, generator: np.random.Generator) -> Floats:
        if error.kind == "bias":
            return values + error.size
        if error.kind == "percent":
            return values * (1 + error.size / 100)
        pattern = generator.standard_normal(len(values)) if error.kind == "imprecision" else 1.0
        modelled = on_model_scale(values, self._power) + error.size * self.sd * pattern
        wrong: Floats = in_reported_units(modelled, self._power)
        return wrong
