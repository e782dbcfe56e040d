"""Trials of each error from many points of a history, and the table of their delays."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.analysis.results import Results
from nextpatient.analysis.simulation.delays import Trials
from nextpatient.analysis.simulation.ewma import ewma_delays
from nextpatient.analysis.simulation.injection import ERRORS, Error, analyser_of
from nextpatient.analysis.unused import Describe
from nextpatient.engine.rows import Rows, Slots
from nextpatient.errors import InputError, SettingsError
from nextpatient.ledger.times import read_times
from nextpatient.model.types import EXACT, NO_TIME, Integers
from nextpatient.settings import Settings, StreamSettings
from nextpatient.updater.tables import whole
from nextpatient.updater.updater import ConjugateNormalUpdater

Sizes = float | Iterable[float]

FEWEST_RESULTS = 100
MOST_POINTS = 2_000
_WEEK = 7 * 86_400e6  # Microseconds.
_LEAD_IN = 500  # Results that the monitor sees before the first error, if there are enough.
_LEAST_APART = 3  # Trials that start closer share so many results that they add no precision.
_USUAL_ERRORS: dict[Any, Sizes] = {
    "percent": (-20, -10, -5, 5, 10, 20),
    "sds": (-2, -1, -0.5, 0.5, 1, 2),
    "imprecision": (1, 2),
}

SCHEMA = pa.schema(
    [
        ("error", pa.string()),
        *((name, pa.float64()) for name in ("size", "median", "mean", "p95", "missed")),
        *((name, pa.int64()) for name in ("trials", "horizon", "results", "false_alarms")),
        *((name, pa.float64()) for name in ("false_alarms_promised", "false_alarms_a_week")),
        *((name, pa.float64()) for name in ("under_alarm", "ewma_median", "ewma_missed")),
        ("allowable", pa.bool_()),
    ]
)


class Plan(NamedTuple):
    """The errors to try, at how many points each starts, and for how many results it lasts."""

    errors: list[Error]
    points: int
    horizon: int


class TimedResults(Results):
    """Results that also know the times of each stream's first row and its last."""

    def __init__(self, updater: ConjugateNormalUpdater) -> None:
        super().__init__(updater)
        self._spans = np.zeros((2, 0))

    def add(self, batch: Any, emitted: pa.RecordBatch, slots: Slots, describe: Describe) -> None:
        super().add(batch, emitted, slots, describe)
        more = self.updater.streams.count - self._spans.shape[1]
        self._spans = np.pad(self._spans, ((0, 0), (0, more)), constant_values=math.nan)
        if self.settings.time:
            times = read_times(whole(batch, self.settings.time), self.settings)
            weeks = np.where(times == NO_TIME, math.nan, times / _WEEK)
            for extreme, ends in zip((np.fmin, np.fmax), self._spans, strict=True):
                extreme.at(ends, slots if len(slots) else np.zeros(len(weeks), int), weeks)

    def weeks(self, slot: int) -> float:
        """How long a stream's history is, or NaN if that is not known."""
        return float(np.ptp(self._spans[:, slot]))


def plan_of(sizes: dict[str, Sizes], points: int, horizon: int) -> Plan:
    """Validate the arguments of `nextpatient.simulate`."""
    for name, number, most in (("points", points, MOST_POINTS), ("horizon", horizon, 10**9)):
        if not (isinstance(number, numbers.Integral) and 1 <= number <= most):
            raise SettingsError(f"{name} cannot be {number!r}: give a whole number, 1 to {most:,}")
    return Plan(_errors(sizes), points, horizon)


def simulate_results(results: TimedResults, watched: Settings, plan: Plan) -> pa.Table:
    """The table of `nextpatient.simulate`, for gathered results under the monitor's settings."""
    streams, everything = results.updater.streams, results.rows()
    starts, owners, rows = results.starts(everything), [], []
    roles = {"patient": watched.patient, "adjust_for": watched.adjust_for, "calibrate": False}
    trials: dict[int, Trials] = {}
    for slot in streams.in_order().tolist():
        stream, model = watched.stream(*results.key(slot)[:1]), int(streams.models_of(slot))
        if stream.monitor:
            if model not in trials:
                trials[model] = Trials(Settings.parse(**dict(stream) | roles))
            history = everything.take(slice(starts[slot], starts[slot + 1]))
            for row in _simulate_stream(history, stream, trials[model], plan, results.weeks(slot)):
                owners.append(slot)
                rows.append(row)
    if not any(row["trials"] for row in rows):
        raise InputError(
            f"no monitored stream has {FEWEST_RESULTS} usable results that vary: give a longer "
            "history, and check that value and key name the right columns"
        )
    return streams.after_keys(np.array(owners, np.uint32), pa.Table.from_pylist(rows, SCHEMA))


def _errors(asked: dict[Any, Sizes]) -> list[Error]:
    errors: list[Error] = []
    for kind, sizes in asked.items():
        for size in (
            sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
        ):
            least = {"percent": -100.0, "imprecision": 0.0}.get(kind, -math.inf)
            if not (isinstance(size, numbers.Real) and least < float(size) < math.inf):
                above = f" above {least:g}" if math.isfinite(least) else ""
                raise SettingsError(f"{kind} cannot be {size!r}: give finite numbers{above}")
            errors.append((ERRORS.index(kind), float(size)))
    return list(dict.fromkeys(errors)) or _errors(_USUAL_ERRORS)


def _allowable(stream: StreamSettings) -> list[Error]:
    """The allowable bias, downwards and upwards."""
    bias, share = stream.allowance
    kind, size = ("percent", round(100 * share, 12)) if share else ("bias", bias)
    return [(ERRORS.index(kind), sign * size) for sign in (-1, 1) if size]


def _simulate_stream(
    history: Rows, stream: StreamSettings, trials: Trials, plan: Plan, weeks: float
) -> Iterator[dict[str, Any]]:
    count, exact = len(history.values), history.values[history.kinds == EXACT]
    if count < FEWEST_RESULTS or (exact == exact[:1]).all():
        yield {"error": "none", "trials": 0, "results": count}
        return
    horizon = int(min(plan.horizon, count // 2))
    first, last = min(_LEAD_IN, count // 4), count - horizon
    points = min(plan.points, (last - first) // _LEAST_APART + 1)
    starts = np.linspace(first, last, points).astype(np.int64)
    analyser, allowable = (
        analyser_of(history.values, history.kinds, stream.power),
        _allowable(stream),
    )
    errors = [*dict.fromkeys([*allowable, *plan.errors])]
    found = trials.run(history, analyser, starts, errors, horizon)
    alarms = np.append(np.flatnonzero(found.alarmed), count)
    untouched, false_alarms = alarms[np.searchsorted(alarms, starts)] - starts + 1, len(alarms) - 1
    theirs = ewma_delays(analyser, starts, errors, horizon, false_alarms)
    history_figures = {
        "trials": len(starts),
        "horizon": horizon,
        "results": count,
        "false_alarms": false_alarms,
        "false_alarms_promised": count / stream.false_alarm_every,
        "false_alarms_a_week": false_alarms / weeks if weeks > 0 else None,
        "under_alarm": found.drifting.mean(),
    }
    yield {"error": "none", "allowable": False} | _figures(untouched, horizon) | history_figures
    for error, ours, ewma in zip(errors, found.delays, theirs, strict=True):
        row = {"error": ERRORS[error[0]], "size": error[1], "allowable": error in allowable}
        beside = {f"ewma_{name}": figure for name, figure in _figures(ewma, horizon).items()}
        yield row | _figures(ours, horizon) | beside | history_figures


def _figures(delays: Integers, horizon: int) -> dict[str, float | None]:
    """A percentile that a miss reaches is not known."""
    median, p95 = np.quantile(delays, [0.5, 0.95], method="inverted_cdf").tolist()
    return {
        "median": median if median <= horizon else None,
        "mean": np.minimum(delays, horizon).mean(),
        "p95": p95 if p95 <= horizon else None,
        "missed": (delays > horizon).mean(),
    }
