"""The checks that answer the questions: did results come as often as they were forecast to?"""

import math
from collections.abc import Iterator

import numpy as np

from nextpatient.analysis import tally
from nextpatient.analysis.checks.finding import Finding
from nextpatient.model.types import Record
from nextpatient.settings import StreamSettings
from nextpatient.updater.numerals import count

FEWEST_FORECASTS = 8
_CROSSINGS = {tally.EXCEEDS: "exceedances", tally.FALLS_SHORT: "shortfalls"}


class Counts:
    """One stream's tally, or the sum of several that share their settings."""

    def __init__(self, record: Record, settings: StreamSettings, unit: str) -> None:
        self._record, self.settings, self.unit = record, settings, unit
        self._errors, self._ratios, self._matters = tally.compared(np.asarray(record))
        self.forecasts = int(record["trials"][tally.ABOVE_INTERVAL])

    def findings(self, about: str) -> Iterator[Finding]:
        """The crossings of each threshold and the coverage, for one of `tally.FORECASTS`."""
        forecast = tally.FORECASTS[about]
        for found in (*self._crossings(forecast), self._coverage(forecast), *self._width(forecast)):
            found.about = about
            yield found

    def findings_of_patients(self) -> Iterator[Finding]:
        """The same checks, for a tally from `tally.of_patients`."""
        if self._record["trials"][tally.CALIBRATED + tally.ABOVE_INTERVAL] < FEWEST_FORECASTS:
            return
        for found in (*self._crossings(tally.CALIBRATED), self._coverage(tally.CALIBRATED)):
            found.about = "patient"
            found.statement = f"For repeat results, t{found.statement[1:]}"
            yield found

    def _crossings(self, forecast: int) -> Iterator[Finding]:
        for event, name in _CROSSINGS.items():
            record, at = self._record, forecast + event
            if trials := int(record["trials"][at]):
                yield Finding(
                    name,
                    observed=int(record["came"][at]),
                    expected=float(record["expected"][at]),
                    p_value=math.erfc(self._errors[at] / math.sqrt(2)),
                    misfit=float(self._ratios[at]),
                    tolerance=tally.TOLERANCE,
                    statement=tally.crossings_statement(
                        record, forecast, event, self.settings, self.unit
                    )
                    + self._runs(at),
                    questions=("chance",),
                    brier_score=float(record["squared_errors"][at] / trials),
                    gap=tally.gap_of(record, at),
                )

    def _coverage(self, forecast: int) -> Finding:
        """Each end is judged, since skewed results can put every miss beyond one of them."""
        ends = forecast + tally.ABOVE_INTERVAL, forecast + tally.BELOW_INTERVAL
        came, expected = self._record["came"], self._record["expected"]
        worst = max(
            ends, key=lambda at: (self._matters[at], came[at] > expected[at], self._errors[at])
        )
        too_many = came[worst] > expected[worst]
        return Finding(
            "coverage",
            observed=tally.coverage(self._record, forecast),
            expected=self.settings.level,
            p_value=math.erfc(self._errors[worst] / math.sqrt(2)) if too_many else 1.0,
            misfit=float(self._ratios[worst]) if too_many else 1.0,
            tolerance=tally.TOLERANCE,
            statement=tally.coverage_statement(self._record, forecast, self.settings)
            + self._runs(worst),
            questions=("interval",),
        )

    def _width(self, forecast: int) -> Iterator[Finding]:
        """A remark for an interval that is too wide, which misleads nobody."""
        sides = {forecast + tally.ABOVE_INTERVAL: "above", forecast + tally.BELOW_INTERVAL: "below"}
        wide = [at for at in sides if self._ratios[at] > tally.TOLERANCE and not self._matters[at]]
        for at in sorted(wide, key=self._errors.__getitem__)[-1:]:
            came, expected = int(self._record["came"][at]), float(self._record["expected"][at])
            whose = "The Normal model's" if forecast == tally.MODEL else "The"
            yield Finding(
                "width",
                observed=came,
                expected=expected,
                p_value=math.erfc(self._errors[at] / math.sqrt(2)),
                misfit=float(self._ratios[at]),
                tolerance=tally.TOLERANCE,
                statement=f"{whose} intervals were wider than they needed to be: {came:,} results "
                f"fell {sides[at]} them, against {expected:,.1f} expected.",
            )

    def _runs(self, at: int) -> str:
        """Runs explain why a count that looks far out can be within chance."""
        came = self._record["came"][at]
        runs = came - self._record["repeats"][at]
        if self._ratios[at] <= tally.TOLERANCE or not 0 < 2 * runs <= came:
            return ""
        return (
            f" The {came:,} came in {count(int(runs), 'run')}, as one patient's results often do."
        )
