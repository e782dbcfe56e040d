"""Each way into the updater at each size, start-up, and how time and memory grow with keys."""

import gc
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import alternatives as other
from benchmarks.timing import figure, race, table, verdict
from benchmarks.updater import check, results, rivals, settings_of
from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import compiler

ROOT = Path(__file__).parent.parent
SIZES = (20, 10_000, 10_000_000)


def _cell(ours, others: dict, rows: int) -> str:
    """Our nanoseconds a row, and our speed against the fastest of the others."""
    repeats = min(100, max(1, 100_000 // rows))
    entrants = {
        name: lambda run=run: [None for _ in range(repeats) if run() is None]
        for name, run in {"ours": ours, **others}.items()
    }
    times = race(entrants, 2 if rows > 1e6 else 15)
    mine, best = times.pop("ours"), min(times, key=times.get)
    return f"{figure(mine / repeats / rows * 1e9)} ({figure(times[best] / mine)}x {best})"


def _feed(data, rows: int, **settings):
    """Small batches go to one updater, as a feed's do. A large one includes making it."""
    if rows > 1e6:
        return lambda: ConjugateNormalUpdater(**settings).update_batch(data)
    return partial(ConjugateNormalUpdater(**settings).update_batch, data)


def _from_format(name: str, rows: int, keys: int = 0) -> str:
    batch, case = results(rows, keys), {"lean": False, "keyed": bool(keys)}
    others = rivals(batch, **case)
    data = {
        "Arrow": lambda: batch,
        "pandas": batch.to_pandas,
        "Polars": lambda: pl.from_arrow(batch),
        "a list": batch["value"].to_pylist,
    }[name]()
    if name == "a list":
        others = {
            "NumPy": lambda: other.with_arrays({"value": np.fromiter(data, float, rows)}, **case),
            "Polars": lambda: other.with_polars(
                pl.DataFrame({"value": data}), engine="streaming", **case
            ),
        }
    settings = settings_of(**case)
    check(ConjugateNormalUpdater(**settings).update_batch(data), next(iter(others.values()))())
    return _cell(_feed(data, rows, **settings), others, rows)


def _text(rows: int) -> str:
    texts = pc.round(results(rows)["value"], 2).cast(pa.string())
    frame = pl.DataFrame({"value": texts})

    def polars(engine):
        numbers = frame.lazy().with_columns(pl.col("value").cast(pl.Float64, strict=False))
        return other.with_polars(numbers, lean=False, engine=engine)

    others = {
        "NumPy": lambda: other.with_arrays({"value": texts.cast(pa.float64())}, lean=False),
        "Polars": partial(polars, "streaming"),
    }
    settings = settings_of(lean=False)
    check(ConjugateNormalUpdater(**settings).update_batch(texts), others["Polars"]())
    return _cell(_feed(texts, rows, **settings), others, rows)


def _ids(rows: int) -> str:
    batch = results(rows).append_column("id", pa.array(np.arange(rows)).cast(pa.string()))
    frame, settings = pl.from_arrow(batch), settings_of(lean=False) | {"id": "id"}

    def ours():
        return ConjugateNormalUpdater(**settings).update_batch(batch)

    def polars(engine):
        first = frame.lazy().filter(pl.col("id").is_first_distinct())
        return other.with_polars(first, lean=False, engine=engine)

    check(ours(), polars("in-memory"))
    engines = {"Polars": "in-memory", "Polars streaming": "streaming"}
    return _cell(ours, {name: partial(polars, engine) for name, engine in engines.items()}, rows)


def _interfaces() -> str:
    doors = {f"From {name}": partial(_from_format, name) for name in ("Arrow", "pandas", "Polars")}
    doors |= {
        "From a list": partial(_from_format, "a list"),
        "Arrow, keys drawn from a million": partial(_from_format, "Arrow", keys=1_000_000),
        "Values as text": _text,
        "With ids, in a new updater": _ids,
    }
    rows = [[name, *map(measure, SIZES)] for name, measure in doors.items()]
    return (
        "### Each way in\n\nNanoseconds a row for `update_batch` with a known variance and "
        "`calibrate=False`, and in brackets the speed against the fastest alternative. The target "
        f"is 2x.\n\n{table(['Input', *(f'{size:,} rows' for size in SIZES)], rows)}\n\n"
        "Each call pays some tens of microseconds to check its input, prepare its undoing and "
        "build Arrow arrays, which bare NumPy does not. With a million keys or with ids, we wait "
        "for memory as Polars does, and also keep what is needed to carry on and to correct."
    )


def start_up() -> str:
    command = [str(Path(sys.executable).with_name("nextpatient"))]
    cd4 = [*command, "replay", "streams/cd4.csv", "--config", "configs/cd4.toml"]
    compiled = (
        "import nextpatient; nextpatient.ConjugateNormalUpdater().update_batch([1.0] * 10**5)"
    )
    with tempfile.TemporaryDirectory() as folder:

        def run(arguments, bytecode="kept", machine_code="kept"):
            caches = {
                "PYTHONPYCACHEPREFIX": f"{folder}/{bytecode or time.time()}",
                "NUMBA_CACHE_DIR": f"{folder}/{machine_code or time.time()}",
            }
            variables = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""}
            subprocess.run(arguments, cwd=ROOT, env=variables, check=True, capture_output=True)

        times = race(
            {
                "imports": partial(run, [sys.executable, "-c", "import pandas, scipy.stats"]),
                "cd4": partial(run, cd4),
                "first": partial(run, cd4, None, None),
                "load": partial(run, [sys.executable, "-c", compiled]),
            }
        )
        times |= race({"compile": partial(run, [sys.executable, "-c", compiled], "kept", None)}, 1)
    limit = times["imports"]
    rows = [
        ['`python -c "import pandas, scipy.stats"`', limit, ""],
        ["The CD4 command", times["cd4"], f"At most that: {verdict(times['cd4'] <= limit)}"],
        [
            "Its first run",
            times["first"],
            f"At most 10 times that: {verdict(times['first'] <= 10 * limit)}",
        ],
        [
            "A first batch of 100,000",
            times["compile"],
            f"At most 5 times: {verdict(times['compile'] <= 5 * limit)}",
        ],
        ["The same ever after", times["load"], ""],
    ]
    return f"### Start-up\n\n{table(['Whole process', 'Seconds', 'Target'], rows)}"


def first_jobs() -> str:
    random = np.random.default_rng(0)
    values = random.normal(4.2, 0.5, 10_000).round(1)
    history = {"key": random.integers(5, size=len(values)), "value": values}
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(history).with_row_index("id").write_csv(Path(folder, "lab.csv"))

        def run(*arguments: str, cache: str = "jobs") -> None:
            Path(folder, "lab.db").unlink(missing_ok=True)
            variables = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{cache}"}
            variables |= {"PYTHONPYCACHEPREFIX": f"{folder}/kept", "PYTHONDONTWRITEBYTECODE": ""}
            words = [sys.executable, *arguments]
            done = subprocess.run(words, cwd=folder, env=variables, capture_output=True)
            assert done.returncode < 2, done.stderr

        def job(command: str, *flags: str):
            shared = ["lab.csv", "--key", "key", *["--threshold", "5.3"] * (command != "simulate")]
            return partial(run, "-m", "nextpatient", command, *shared, *flags)

        jobs = {
            "`replay`": job("replay"),
            "`check`": job("check"),
            "`replay --monitor`": job("replay", "--monitor"),
            "`simulate`": job("simulate", "--sds", "1"),
            "`replay --store`": job("replay", "--store", "lab.db", "--id", "id"),
        }
        importing = {"": partial(run, "-c", "import pandas, scipy.stats")}
        before, first, later = race(importing), race(jobs, 1), race(jobs, 1)
        imports = min(before[""], race(importing)[""])
        whole = race({"": partial(run, "-m", "nextpatient", "compile", cache="all")}, 1)[""]
    waits = {name: max(first[name] - later[name], 0.0) for name in jobs}
    ratio = sum(waits.values()) / imports
    rows = [[name, wait, wait / imports, ""] for name, wait in waits.items()]
    rows.append(["All five", sum(waits.values()), ratio, f"35: {verdict(ratio <= 35)}"])
    rows.append(["`nextpatient compile`, from nothing", whole, whole / imports, ""])
    return (
        "### Waiting for the compiler\n\nThe first run of each job on 10,000 results, in this "
        "order, less its second run.\n\n"
        + table(["Job", "Seconds", "Over importing pandas and SciPy", "At most"], rows)
    )


def _growth() -> str:
    rows = []
    for keys in (1_000_000, 10_000_000):
        names = pa.array(np.random.default_rng(0).permutation(keys)).cast(pa.string())
        batches = pa.table({"key": names, "value": np.ones(keys)}).to_batches(65_536)

        def fill(batches=batches):
            updater = ConjugateNormalUpdater(**other.KNOWN, key="key")
            for batch in batches:
                updater.update_batch(batch)
            return updater

        seconds = race({"ours": fill}, 2)["ours"]
        gc.collect()
        before = pa.total_allocated_bytes()
        tracemalloc.start()
        updater = fill()
        held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
        tracemalloc.stop()
        assert updater.streams.count == keys + 1
        each = (held - pc.sum(pc.binary_length(names)).as_py()) / keys
        rows.append([f"{keys:,}", seconds / keys * 1e9, each, verdict(each <= 250)])
    header = ["Keys", "Nanoseconds to open one", "Bytes held for each", "At most 250"]
    return (
        "### Many keys\n\nOne result for each key, in batches of 65,536. Memory is all that the "
        "updater has allocated, spare room included, less the keys' names. The work for each "
        "key is constant, but takes longer once the index outgrows the processor's caches.\n\n"
        + table(header, rows)
    )


def sections() -> Iterator[str]:
    compiler.mode = "compiled"
    yield _interfaces()
    yield start_up()
    yield first_jobs()
    yield _growth()
