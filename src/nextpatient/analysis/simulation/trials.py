"""Trials of each error from many points of a history, and the table of their delays."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.analysis.results import Results
from nextpatient.analysis.simulation.injection import Analyser, Error
from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import Rows
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, SettingsError
from nextpatient.model.types import EXACT, Floats
from nextpatient.settings import Settings, StreamSettings

Sizes = float | Iterable[float]

FEWEST_RESULTS = 100
MOST_POINTS = 2_000
_LEAD_IN = 500  # Results that the monitor sees before the first error, if there are enough.
_FIRST_STAGE, _LONGEST_STAGE = 32, 1024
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
    for slot in streams.in_order().tolist():
        stream = watched.stream(*results.key(slot)[:1])
        if stream.monitor:
            history = everything.take(slice(starts[slot], starts[slot + 1]))
            for row in _simulate_stream(history, stream, watched.patient, plan):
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
            errors.append(Error(kind, float(size)))
    return list(dict.fromkeys(errors)) or _errors(_USUAL_ERRORS)


def _simulate_stream(
    history: Rows, stream: StreamSettings, patient: str | None, plan: Plan
) -> Iterator[dict[str, Any]]:
    count = len(history.values)
    if count < FEWEST_RESULTS or len(np.unique(history.values[history.kinds == EXACT])) < 2:
        yield {"error": "none", "trials": 0, "results": count}
        return
    horizon = min(plan.horizon, count // 2)
    spaced = np.linspace(min(_LEAD_IN, count // 4), count - horizon, plan.points)
    trials = _Trials(history, stream, patient, np.unique(spaced.astype(np.intp)))
    for error in (Error("none", 0.0), *plan.errors):
        delays = trials.delays(error, horizon)
        median, p95 = np.quantile(delays, [0.5, 0.95], method="inverted_cdf")
        yield {
            "error": error.kind,
            "size": None if error.kind == "none" else error.size,
            "median": median if median <= horizon else None,
            "mean": np.minimum(delays, horizon).mean(),
            "p95": p95 if p95 <= horizon else None,
            "missed": (delays > horizon).mean(),
            "trials": len(delays),
            "horizon": horizon,
            "results": count,
            "false_alarms": trials.false_alarms,
            "false_alarms_promised": count / stream.false_alarm_every,
        }


class _Trials:
    """Copies of one stream, each as it stood just before one of its results."""

    def __init__(
        self, history: Rows, stream: StreamSettings, patient: str | None, starts: NDArray[np.intp]
    ) -> None:
        self._history, self._starts = history, starts
        self._analyser = Analyser(history.values, history.kinds, stream.power)
        watched = dict(stream) | {"calibrate": False}
        self._streams = Streams(Settings.parse(key="trial", patient=patient, **watched))
        names = pa.array(np.arange(len(starts))).cast(pa.large_string()).cast(pa.large_binary())
        first = self._streams.open_names(names[:1])
        self.false_alarms, copies = 0, []
        for start, stop in zip([0, *starts], [*starts, len(history.values)], strict=True):
            rows = history.take(slice(start, stop))._replace(slots=first.repeat(stop - start))
            self.false_alarms += int(self._alarmed(rows).sum())
            copies.append(self._streams.export(first))
        self._copies = pa.concat_batches(copies[:-1]).set_column(0, "name", names)

    def delays(self, error: Error, horizon: int) -> Floats:
        """For each copy, the results under an error until it alarms; infinite if it does not."""
        slots, generator = self._streams.restore(self._copies), np.random.default_rng(0)
        delays, done = np.full(len(slots), math.inf), 0
        while done < horizon and len(waiting := np.flatnonzero(delays == math.inf)):
            stage = min(max(done, _FIRST_STAGE), _LONGEST_STAGE, horizon - done)
            chosen = (self._starts[waiting, None] + np.arange(done, done + stage)).ravel()
            values, kinds = self._analyser.report(chosen, error, generator)
            patients = self._history.take(chosen).patients
            rows = Rows(values, kinds, slots[waiting].repeat(stage), patients=patients)
            alarmed = self._alarmed(rows).reshape(-1, stage)
            caught = alarmed.any(axis=1)
            delays[waiting[caught]] = done + 1 + alarmed[caught].argmax(axis=1)
            done += stage
        return delays

    def _alarmed(self, rows: Rows) -> NDArray[np.bool_]:
        return filled(self._streams.advance(rows, ("alarm",))["alarm"], -1) >= 0
