"""Large batches of each kind of model, beside NumPy, pandas and Polars."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks import alternatives as other
from benchmarks.timing import figure, race, table, verdict
from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import compiler

ROWS = 2_000_000


def results(rows: int, keys: int = 0, seed: int = 0) -> pa.RecordBatch:
    """Synthetic results, with keys drawn at random for each row."""
    random = np.random.default_rng(seed)
    columns = {"value": random.normal(0.8, 0.84, rows)}
    if keys:
        names = pa.array([f"patient-{number}" for number in range(keys)])
        columns["key"] = names.take(random.integers(0, keys, rows))
    return pa.record_batch(columns)


def settings_of(learned=False, keyed=False, lean=True, half_life=None, power=None) -> dict:
    settings = dict(other.LEARNED if learned else other.KNOWN, half_life=half_life, calibrate=False)
    if power is not None:
        settings |= {"transform": power, "threshold": (power * other.THRESHOLD + 1) ** (1 / power)}
    return settings | {"key": "key" if keyed else (), "columns": other.LEAN if lean else ()}


def rivals(batch: pa.RecordBatch, **case) -> dict:
    """Each alternative that can do a case, holding the data in its own format."""
    keyed = case.get("keyed")
    data = batch.to_pandas() if keyed else {"value": batch["value"].to_numpy()}
    entrants = {"pandas" if keyed else "NumPy": partial(other.with_arrays, data, **case)}
    if not {"half_life", "power"} & set(case):
        frame = pl.from_arrow(batch)
        for engine, name in (("in-memory", "Polars"), ("streaming", "Polars streaming")):
            entrants[name] = partial(other.with_polars, frame, engine=engine, **case)
    return entrants


def check(ours, theirs) -> None:
    for name in theirs.columns if isinstance(theirs, pl.DataFrame) else theirs:
        expected = np.asarray(theirs[name])
        defined = ~np.isnan(expected)  # SciPy has no value for an end beyond a Box-Cox scale's.
        found = np.asarray(ours[name])[defined]
        np.testing.assert_allclose(found, expected[defined], rtol=1e-7, atol=1e-9, err_msg=name)


def compare(work: str, times: dict[str, float], rows: int, target: float) -> list[object]:
    """A row of the table, from the seconds of "ours" and of each alternative."""
    ours, others = times["ours"], {name: t for name, t in times.items() if name != "ours"}
    listed = "; ".join(f"{name} {figure(t / rows * 1e9)}" for name, t in others.items())
    ratio = min(others.values()) / ours
    return [
        work,
        ours / rows * 1e9,
        listed,
        f"{figure(ratio)}x",
        f"{figure(target)}x",
        verdict(ratio >= target),
    ]


HEADER = ["Work", "nextpatient", "Alternatives", "Speed against the fastest", "Target", ""]


def batch_row(work: str, batch: pa.RecordBatch, target: float, rounds: int = 5, **case):
    settings = settings_of(**case)

    def ours():
        return ConjugateNormalUpdater(**settings).update_batch(batch)

    entrants = rivals(batch, **case)
    for rival in entrants.values():
        check(ours(), rival())
    return compare(work, race({"ours": ours, **entrants}, rounds), len(batch), target)


def _calibrated(batch: pa.RecordBatch) -> list[list[object]]:
    settings = settings_of(learned=True, lean=False)
    data = {"value": batch["value"].to_numpy()}

    def ours(calibrate: bool = True):
        return ConjugateNormalUpdater(**settings | {"calibrate": calibrate}).update_batch(batch)

    theirs = other.with_counts(data)
    for name in ("calibrated_p_exceed", "calibrated_lower", "calibrated_upper"):
        np.testing.assert_allclose(ours()[name][-1].as_py(), theirs[name][-1], atol=0.03)
    times = race({"ours": ours, "pandas": partial(other.with_counts, data)}, 2)
    own = race({"ours": ours, "without calibration": partial(ours, False)})
    work = "The default columns, calibrated"
    return [compare(work, times, len(batch), 10), compare("The same", own, len(batch), 0.4)]


def main_jobs() -> str:
    compiler.mode = "compiled"
    plain, keyed = results(ROWS), results(ROWS, 7_000)
    rows = [
        batch_row("Known variance", plain, 2, 15),
        batch_row("The same over 7,000 keys", keyed, 3, keyed=True),
        batch_row("Learned variance", plain, 10, learned=True),
        *_calibrated(plain[: ROWS // 2]),
    ]
    return (
        "### Large batches\n\nNanoseconds a row on 2 million synthetic results, making the updater "
        "included. But for the default columns, the job is five columns with "
        f"`calibrate=False`.\n\n{table(HEADER, rows)}"
    )


def sections() -> Iterator[str]:
    yield main_jobs()
    plain, keyed = results(ROWS), results(ROWS, 10_000)
    positive = pa.record_batch({"value": np.exp(plain["value"].to_numpy() / 2)})
    usual = partial(batch_row, target=2, rounds=2, lean=False)
    full = [
        usual("Known variance", plain, rounds=7),
        usual("Known variance, 10,000 keys", keyed, keyed=True),
        usual("Learned variance", plain, learned=True),
        usual("Learned variance, 10,000 keys", keyed, learned=True, keyed=True),
        usual("Small df: a million keys", results(ROWS, 1_000_000), learned=True, keyed=True),
        usual("Forgetting, `half_life` 10", plain, learned=True, half_life=10),
        usual("Box-Cox 0.3, known variance", positive, power=0.3),
    ]
    yield (
        "### The Normal model's columns\n\nThe same, with the interval and `pit` too.\n\n"
        f"{table(HEADER, full)}"
    )
