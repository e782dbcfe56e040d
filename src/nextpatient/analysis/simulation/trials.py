"""Trials of each error from many points of a history, and the table of their delays."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.analysis.results import Results
from nextpatient.analysis.simulation.delays import Trials
from nextpatient.analysis.simulation.injection import ERRORS, NONE, Error
from nextpatient.engine.rows import Rows
from nextpatient.errors import InputError, SettingsError
from nextpatient.model.types import EXACT
from nextpatient.settings import Settings, StreamSettings

Sizes = float | Iterable[float]

FEWEST_RESULTS = 100
MOST_POINTS = 2_000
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
        ("false_alarms_promised", pa.float64()),
    ]
)


class Plan(NamedTuple):
    """The errors to try, at how many points each starts, and for how many results it lasts."""

    errors: list[Error]
    points: int
    horizon: int


def plan_of(sizes: dict[str, Sizes], points: int, horizon: int) -> Plan:
    """Validate the arguments of `nextpatient.simulate`."""
    for name, number, most in (("points", points, MOST_POINTS), ("horizon", horizon, 10**9)):
        if not (isinstance(number, numbers.Integral) and 1 <= number <= most):
            raise SettingsError(f"{name} cannot be {number!r}: give a whole number, 1 to {most:,}")
    return Plan(_errors(sizes), points, horizon)


def simulate_results(results: Results, watched: Settings, plan: Plan) -> pa.Table:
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
            for row in _simulate_stream(history, stream, trials[model], plan):
                owners.append(slot)
                rows.append(row)
    if not any(row["trials"] for row in rows):
        raise InputError(
            f"no monitored stream has {FEWEST_RESULTS} usable results that vary: give a longer "
            "history, and check that value and key name the right columns. If each patient has "
            "a stream, fit again with --no-personal"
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


def _simulate_stream(
    history: Rows, stream: StreamSettings, trials: Trials, plan: Plan
) -> Iterator[dict[str, Any]]:
    count, exact = len(history.values), history.values[history.kinds == EXACT]
    if count < FEWEST_RESULTS or (exact == exact[:1]).all():
        yield {"error": "none", "trials": 0, "results": count}
        return
    horizon = min(plan.horizon, count // 2)
    first, last = min(_LEAD_IN, count // 4), count - horizon
    points = min(plan.points, (last - first) // _LEAST_APART + 1)
    starts = np.linspace(first, last, points).astype(np.int64)
    delays, false_alarms = trials.run(history, starts, plan.errors, int(horizon))
    places = np.ceil(np.array([50, 95]) * len(starts) / 100).astype(int) - 1
    figures = (
        np.sort(delays)[:, places].T,
        np.minimum(delays, horizon).mean(1),
        (delays > horizon).mean(1),
    )
    for (kind, size), median, p95, mean, missed in zip(
        [(NONE, None), *plan.errors], *np.vstack(figures).tolist(), strict=True
    ):
        yield {
            "error": ERRORS[kind],
            "size": size,
            "median": median if median <= horizon else None,
            "mean": mean,
            "p95": p95 if p95 <= horizon else None,
            "missed": missed,
            "trials": len(starts),
            "horizon": horizon,
            "results": count,
            "false_alarms": false_alarms,
            "false_alarms_promised": count / stream.false_alarm_every,
        }
