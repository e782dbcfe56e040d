"""The calls that users make most, beside River, Polars and pandas."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks import alternatives as other
from benchmarks import updater as lean
from benchmarks.timing import against, race, table, within
from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import compiler

KEYS, CALLS, ROWS = 30, 20_000, 1_000_000
SETTINGS = {"key": "key", "threshold": 5.3, "monitor": True}
HEADER = ["Job", "nextpatient", "Beside", "Ratio", "Target"]


def results(rows: int) -> pa.RecordBatch:
    """Synthetic results of 30 keys. One in three is from a patient who is new to its stream."""
    random = np.random.default_rng(0)
    keys, visits = random.integers(KEYS, size=rows), np.arange(rows) // (3 * KEYS)
    return pa.record_batch(
        {
            "key": pa.array([f"analyte {key}" for key in range(KEYS)]).take(keys),
            "value": random.normal(4.2, 0.5, rows).round(1),
            "patient": pa.array(visits).cast(pa.string()),
        }
    )


def with_river(keys: list[str], values: list[float]) -> Callable[[], float]:
    peers = defaultdict(other.River)

    def run() -> float:
        for key, value in zip(keys, values, strict=True):
            chance = peers[key].update(value, SETTINGS["threshold"])
        return chance

    return run


def one_by_one() -> list[list[object]]:
    """Each updater has had 1,000 results of each key, and carries on from round to round."""
    history, numbers, start = results(1000 * KEYS), itertools.count(10**6), datetime(2024, 1, 1)
    rows = history[:CALLS].to_pydict()
    keys, values = rows["key"], rows["value"]
    times = [start + timedelta(minutes=minute) for minute in range(CALLS)]

    def calls(role=None, cells=lambda: times, **settings) -> Callable[[], float]:
        updater = ConjugateNormalUpdater(**SETTINGS, **settings)
        updater.update_batch(history.append_column("id", pa.nulls(len(history), pa.string())))
        update, rounds = updater.update, iter([cells() for _ in range(8)])

        def run() -> float:
            for key, value, cell in zip(keys, values, next(rounds), strict=True):
                if role is None:
                    forecast = update(value, key)
                elif role == "time":
                    forecast = update(value, key, time=cell)
                elif role == "patient":
                    forecast = update(value, key, patient=cell)
                else:
                    forecast = update(value, key, id=cell)
                chance = forecast.p_exceed
            assert forecast.status == "used"
            return chance

        return run

    def patients() -> list[str]:
        first = next(numbers)
        return [f"{first}-{patient}" for patient in rows["patient"]]

    entrants = {
        "plain": calls(),
        "River": with_river(keys, values),
        "`time`": calls("time"),
        "`time` as text": calls("time", lambda: [*map(str, times)]),
        "`strict`": calls(strict=True),
        "`missing_values`": calls(missing_values=[999]),
        "a new patient in one call of three": calls("patient", patients, patient="patient"),
        "`id`": calls("id", lambda: [f"A{next(numbers)}" for _ in keys], id="id"),
    }
    chances = [run() for run in entrants.values()]
    np.testing.assert_allclose(chances, chances[0], rtol=0.25)  # River's has no history.
    best = {name: seconds / CALLS for name, seconds in race(entrants, 7).items()}
    plain, river, most = best.pop("plain"), best.pop("River"), [2, 2, 2, 2, 3, 10]
    return [
        against("The plain `update`", plain, "River", river, 0.33),
        *(
            within(f"With {name}", seconds, "the plain call", plain, limit)
            for (name, seconds), limit in zip(best.items(), most, strict=True)
        ),
    ]


def batches() -> list[list[object]]:
    batch, cores = results(ROWS), pa.cpu_count()
    some = batch[: 5 * CALLS].to_pydict()

    def ours(cores: int = cores, **settings) -> pa.RecordBatch:
        pa.set_cpu_count(cores)
        return ConjugateNormalUpdater(**SETTINGS, **settings).update_batch(batch)

    river = with_river(some["key"], some["value"])
    np.testing.assert_allclose(ours()["p_exceed"][5 * CALLS - 1].as_py(), river(), rtol=0.05)
    entrants = {"one": partial(ours, 1), "two": partial(ours, 2), "River": river}
    best = race(entrants | {"ours": ours, "patient": partial(ours, patient="patient")})
    river = best.pop("River") / len(some["key"])
    best = {name: seconds / ROWS for name, seconds in best.items()}
    return [
        against("A batch", best["ours"], "River", river, 6),
        against("With `patient`", best["patient"], "River", river, 2.5),
        against("The batch on two cores", best["two"], "one core", best["one"], 1.6),
    ]


def known_variance() -> list[list[object]]:
    plain, keyed = lean.results(lean.ROWS), lean.results(200_000, 7_000)
    rivals = lean.rivals(plain)

    def ours() -> pa.RecordBatch:
        return ConjugateNormalUpdater(**lean.settings_of()).update_batch(plain)

    del rivals["NumPy"]
    lean.check(ours(), rivals["Polars"]())
    best = {name: t / len(plain) for name, t in race({"ours": ours, **rivals}, 15).items()}
    rows = [
        against("Known variance, five columns", best.pop("ours"), "Polars", min(best.values()), 2)
    ]
    for size in (100, 1000):
        parts = [keyed[start : start + size] for start in range(0, 200 * size, size)]
        frames = [part.to_pandas() for part in parts]
        updater = ConjugateNormalUpdater(**lean.settings_of(keyed=True))
        lean.check(updater.update_batch(parts[0]), other.with_arrays(frames[0], keyed=True))
        updater.update_batch(keyed)
        entrants = {
            "ours": partial(_each, updater.update_batch, parts),
            "pandas": partial(_each, partial(other.with_arrays, keyed=True), frames),
        }
        ours, pandas = (seconds / (200 * size) for seconds in race(entrants).values())
        rows.append(against(f"In batches of {size:,}, over 7,000 keys", ours, "pandas", pandas, 3))
    return rows


def _each(call: Callable[[object], object], parts: list) -> None:
    for part in parts:
        call(part)


def sections() -> Iterator[str]:
    compiler.mode = "compiled"
    yield (
        "### The updater\n\nNanoseconds a result. There are 30 keys, the default columns and the "
        "monitor. River has a Gaussian, two `Quantile`s, a `Mean` and ADWIN for each key, which do "
        "less. The last three rows have `calibrate=False` and no monitor, and there pandas has "
        "`cumcount` and `cumsum`, and keeps no state.\n\n"
        + table(HEADER, [*one_by_one(), *batches(), *known_variance()])
    )
