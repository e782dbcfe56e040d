"""The chart that laboratories usually run on patients' results, to set beside the monitor.

It is an exponentially weighted moving average (EWMA) of results that are held between two
percentiles. It raises an alarm on leaving its limits, and can raise another once it is back within
half of them. It is tuned for each error on the first half of a history, and then given the
narrowest limits at which the whole history raises no more alarms than it does in the monitor.
"""

from typing import NamedTuple

import numpy as np

from nextpatient.analysis.simulation.injection import Analyser, Error, report
from nextpatient.engine.compiler import LARGE_BATCH, Kernel
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import Floats, Integers

_WEIGHTS, _TAILS = (0.02, 0.05, 0.1, 0.2, 0.4), (0.0, 0.01, 0.05, 0.1)
_TUNING_POINTS, _TUNING_HORIZON = 12, 100
_NARROWER = 0.98


class Chart(NamedTuple):
    """The weight of the newest result, the bounds that results are held in, and their mean."""

    weight: float
    lowest: float
    highest: float
    centre: float


def ewma_delays(
    analyser: Analyser, starts: Integers, errors: list[Error], horizon: int, alarms: int
) -> Integers:
    """The delay of each error from each start, for a chart that raises so many alarms anyway."""
    count, table = len(analyser.values), np.array(errors, np.float64)
    run, half = _run.sized(LARGE_BATCH), analyser.values[: count // 2]
    charts: list[Chart] = []
    for tail in _TAILS:
        lowest, highest = np.quantile(half, [tail, 1 - tail]).tolist()
        centre = float(half.clip(lowest, highest).mean())
        charts += (Chart(weight, lowest, highest, centre) for weight in _WEIGHTS)

    within = min(_TUNING_HORIZON, len(half) // 2)
    points = np.linspace(len(half) // 8, len(half) - within, _TUNING_POINTS).astype(np.int64)
    tried = np.zeros((len(charts), len(errors), len(points)), np.int64)
    for chart, found in zip(charts, tried, strict=True):
        run(analyser, chart, np.empty(len(half)), alarms // 2, points, table, within, found)

    best, delays = (
        np.log(tried).sum(axis=2).argmin(axis=0),
        np.zeros((len(errors), len(starts)), int),
    )
    for at in np.unique(best):
        found = delays[best == at]
        run(
            analyser, charts[at], np.empty(count), alarms, starts, table[best == at], horizon, found
        )
        delays[best == at] = found
    return delays


@Kernel
def _run(
    analyser: Analyser,
    chart: Chart,
    path: Floats,
    alarms: int,
    starts: Integers,
    errors: Floats,
    horizon: int,
    delays: Integers,
) -> None:
    """`path` is room for the untouched average after each result that is to be used."""
    average = limit = 0.0
    for row in range(len(path)):
        average = path[row] = _step(chart, average, analyser.values[row])
        limit = max(limit, abs(average))
    least = 1e-3 * limit
    while limit > least and _count_alarms(path, _NARROWER * limit) <= alarms:
        limit *= _NARROWER
    done, stood = 0, False
    for trial in range(len(starts)):
        start = starts[trial]
        for row in range(done, start):
            stood = _stands(stood, path[row], limit)
        done = start
        for which in range(len(errors)):
            error, average, stands = (
                (int(errors[which, 0]), errors[which, 1]),
                path[start - 1],
                stood,
            )
            delays[which, trial] = horizon + 1
            for row in range(start, start + horizon):
                average = _step(chart, average, report(analyser, row, error, start)[0])
                if not stands and abs(average) > limit:
                    delays[which, trial] = row - start + 1
                    break
                stands = _stands(stands, average, limit)


@formula
def _step(chart: Chart, average: float, value: float) -> float:
    held = min(max(value, chart.lowest), chart.highest)
    return average + chart.weight * (held - chart.centre - average)


@formula
def _stands(stood: bool, average: float, limit: float) -> bool:
    return abs(average) > (0.5 * limit if stood else limit)


@routine
def _count_alarms(path: Floats, limit: float) -> int:
    count, stood = 0, False
    for average in path:
        stands = _stands(stood, average, limit)
        count, stood = count + int(stands and not stood), stands
    return count
