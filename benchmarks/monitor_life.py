"""What becomes of an alarm, and how well it places and sizes its change. Part of `monitor`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.monitor_baselines import BEFORE, Change, hospital
from benchmarks.timing import table, verdict
from nextpatient import ConjugateNormalUpdater

_RUNS, _FAULT = 2_000, 1.25
_Columns = dict[str, np.ndarray]


def _watch(values: np.ndarray, columns: _Columns, **settings: Any) -> tuple[Any, pa.Table]:
    """Watch each row of `values` as a stream of its own."""
    runs = np.arange(len(values), dtype=np.int32)
    data = {name: column.ravel() for name, column in {"value": values, **columns}.items()}
    data["run"] = pa.DictionaryArray.from_arrays(runs.repeat(values.shape[1]), runs.astype(str))
    settings["key"] = ["run", *settings.get("key", [])]
    updater = ConjugateNormalUpdater(monitor=True, columns=["alarm", "drift"], **settings)
    return updater, updater.update_batch(data)


def alarmed_runs(
    values: np.ndarray, columns: _Columns | None = None, **settings: Any
) -> np.ndarray:
    """Whether each result of each run raises an alarm."""
    alarms = _watch(values, columns or {}, **settings)[1]["alarm"]
    return alarms.is_valid().to_numpy(zero_copy_only=False).reshape(values.shape)


def first_alarms(
    values: np.ndarray, columns: _Columns | None = None, after: int = BEFORE, **settings: Any
) -> tuple[_Columns, np.ndarray]:
    """Each run's first alarm, if it comes after the change, and those runs' `drift` column."""
    updater, emitted = _watch(values, columns or {}, **settings)
    listed = updater.alarms().sort_by("n")
    alarms = {name: np.array(listed[name].to_pylist()) for name in listed.column_names}
    runs, first = np.unique(alarms["run"].astype(int), return_index=True)
    true = alarms["n"][first] > after
    drift = emitted["drift"].cast(pa.string()).to_numpy(zero_copy_only=False).reshape(values.shape)
    found = {name: column[first[true]] for name, column in alarms.items()}
    return found | {"run": runs[true]}, drift[runs[true]]


def _fates(
    stable: np.ndarray, columns: _Columns, after: int, clears_in: int = 60, **settings: Any
) -> list[list[float]]:
    """The shares that stand, clear and reverse, if acted on at the alarm or 200 results later."""
    index = np.arange(stable.shape[1])
    alarms, drift = first_alarms(stable + _FAULT * (index >= after), columns, after, **settings)
    prompt = alarms["n"] < after + 200
    runs, n, drift = alarms["run"][prompt], alarms["n"][prompt, None], drift[prompt]
    standing = ((drift == "mean_up") | (index < n + 20) | (index >= n + 500)).all(axis=1).mean()
    columns = {name: column[runs] for name, column in columns.items()}
    fates = []
    for acted in (n, n + 200):
        shares = [float(standing)]
        for level, wanted, within in ((0.0, None, clears_in), (-_FAULT, "mean_down", 100)):
            values = stable[runs] + np.where(index < acted, _FAULT * (index >= after), level)
            drift = first_alarms(values, columns, after, **settings)[1]
            window = (index >= acted) & (index < acted + within)
            shares.append(float(((drift == wanted) & window).any(axis=1).mean()))
        fates.append(shares)
    return fates


def fates(generator: np.random.Generator) -> str:
    stable = generator.standard_normal((_RUNS, BEFORE + 700))
    ward = hospital(600 * 3_700, 50, generator)
    patients = {"patient": ward["patient"].reshape(600, -1)}
    cases = {
        "1 in 10,000": _fates(stable, {}, BEFORE),
        "1 in 2,000": _fates(stable, {}, BEFORE, false_alarm_every=2_000),
        "After only 100 results": _fates(stable, {}, 100),
        "With `patient`, given 200 to clear": _fates(
            ward["value"].reshape(600, -1), patients, 3_000, 200, patient="patient"
        ),
    }
    rows = [
        [name, *shares, "" if "patient" in name else verdict(min(shares) >= 0.95)]
        for name, both in cases.items()
        for shares in [np.min(both, axis=0).tolist()]
    ]
    header = ["Left, stands for 500", "Mended, clears in 60", "Overcorrected, reverses in 100"]
    return table(["Stream", *header, "0.95 each"], rows)


def estimates(generator: np.random.Generator) -> str:
    changes = [Change(f"+{size:g} sd", size) for size in (0.25, 0.5, 1.0, 2.0, 3.0)]
    rows = []
    for change in (*changes, Change("sd doubled", sd=2.0), Change("sd halved", sd=0.5)):
        alarms, _ = first_alarms(change.streams(_RUNS, generator)[:, : BEFORE + 800])
        margin = BEFORE + 1 - alarms["earliest_start"]
        size = alarms["shift_sds" if change.mean else "sd_ratio"].astype(float)
        in_time = float(np.mean(margin >= 0))
        cleared = float(np.mean(alarms["outcome"] == "recovered"))
        medians = [float(np.nanmedian(each)) for each in (margin, size)]
        rows.append([change.name, in_time, *medians, cleared, verdict(in_time >= 0.95)])
    header = ["`earliest_start` in time", "By a median of", "Median size"]
    return table(["Change", *header, "Cleared wrongly", "In time in 0.95"], rows)


def sections(generator: np.random.Generator) -> Iterator[str]:
    yield "### An alarm's life"
    yield (
        f"The share of runs in which `drift` does as it should, after an alarm on a shift of "
        f"{_FAULT} sd that began after {BEFORE} Normal results: the worse of acting at once and "
        "200 results later. `patient` is for a synthetic hospital of 50 beds, after 3,000 results."
    )
    yield fates(generator)
    yield (
        "Where a lasting change is placed, and its size 800 results after it began, at 1 in "
        "10,000. A drift that clears wrongly usually raises a second alarm."
    )
    yield estimates(generator)
