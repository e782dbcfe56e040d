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
        self._record, self._settings, self._unit = record, settings, unit
        self._errors, self._ratios = tally.compared(np.asarray(record))
        self.forecasts = int(record["trials"][tally.ABOVE_INTERVAL])

    def findings(self) -> Iterator[Finding]:
        """Crossings of each threshold and coverage: as calibrated, and then by the model."""
        calibrated = self._settings.calibrate
        for forecast in (tally.CALIBRATED, tally.MODEL) if calibrated else (tally.MODEL,):
            for found in (*self._crossings(forecast), self._coverage(forecast)):
                if forecast == tally.CALIBRATED:
                    found.check = f"calibrated {found.check}"
                else:
                    found.questions = ("model",) if calibrated else (*found.questions, "model")
                yield found

    def findings_of_patients(self) -> Iterator[Finding]:
        """The same checks, for a tally from `tally.of_patients`."""
        if self._record["trials"][tally.CALIBRATED + tally.ABOVE_INTERVAL] < FEWEST_FORECASTS:
            return
        for found in (*self._crossings(tally.CALIBRATED), self._coverage(tally.CALIBRATED)):
            found.check, found.questions = f"patient {found.check}", ("patient",)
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
                        record, forecast, event, self._settings, self._unit
                    )
                    + self._runs(at),
                    questions=("chance",),
                    brier_score=float(record["squared_errors"][at] / trials),
                )

    def _coverage(self, forecast: int) -> Finding:
        """Each end is judged, since skewed results can put every miss beyond one of them."""
        ends = forecast + tally.ABOVE_INTERVAL, forecast + tally.BELOW_INTERVAL
        material = [at for at in ends if self._ratios[at] > tally.TOLERANCE]
        worst = max(material or ends, key=lambda at: self._errors[at])
        return Finding(
            "coverage",
            observed=tally.coverage(self._record, forecast),
            expected=self._settings.level,
            p_value=min(2 * math.erfc(self._errors[worst] / math.sqrt(2)), 1.0),
            misfit=float(self._ratios[worst]),
            tolerance=tally.TOLERANCE,
            statement=tally.coverage_statement(self._record, forecast, self._settings)
            + self._runs(worst),
            questions=("interval",),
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
