"""The report: how long the whole command takes, and how much the page weighs."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nextpatient
from benchmarks.timing import race, table, verdict

CASES = ((20, 1), (1_000_000, 1), (1_000_000, 1_000))
MOST_MEGABYTES = 5
SETTINGS = {"key": "analyte", "time": "time", "threshold": 145, "monitor": True}
FLAGS = ["--key", "analyte", "--time", "time", "--threshold", "145", "--monitor"]


def results(rows: int, keys: int) -> pa.Table:
    """Synthetic sodium results, of which the last tenth read 1 sd high."""
    random, numbers = np.random.default_rng(0), np.arange(rows)
    names = pa.array([f"Analyser {key}" for key in range(keys)])
    return pa.table(
        {
            "time": np.datetime64("2024-01-01T00:00:00") + 30 * numbers,
            "analyte": names.take(random.integers(keys, size=rows)),
            "value": random.normal(140, 3, rows) + 3 * (numbers >= 0.9 * rows),
        }
    )


def run(name: str, source: Path, *flags: str) -> None:
    command = [sys.executable, "-m", "nextpatient", name, str(source), *FLAGS, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr


def measure(rows: int, keys: int, folder: Path) -> list[object]:
    source, page, data = folder / "results.parquet", folder / "report.html", results(rows, keys)
    pq.write_table(data, source)
    reviewed = nextpatient.review(data, **SETTINGS)
    updater = nextpatient.ConjugateNormalUpdater(columns=["outlier", "alarm"], **SETTINGS)
    emitted = updater.update_batch(data)
    assert reviewed.outliers == emitted["outlier"].combine_chunks().true_count
    assert reviewed.alarms == rows - emitted["alarm"].null_count
    jobs = {
        "replay": partial(run, "replay", source, "--out", str(folder / "rows.parquet")),
        "check": partial(run, "check", source),
        "report": partial(run, "check", source, "--report", str(page)),
    }
    seconds = race(jobs, rounds=2)
    megabytes = page.stat().st_size / 1e6
    counts = [f"{count:,}" for count in (rows, keys, reviewed.outliers, reviewed.alarms)]
    return [*counts, *seconds.values(), megabytes, verdict(megabytes < MOST_MEGABYTES)]


def sections() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(*case, Path(folder)) for case in CASES]
    header = ["Rows", "Keys", "Outliers", "Alarms", "`replay`, s", "`check`, s"]
    header += ["With `--report`, s", "Page, MB"]
    yield (
        "### The report\n\n"
        "The whole command on a synthetic Parquet file with times, a threshold and the monitor, "
        "best of 2. The report's outliers and alarms are first checked against the updater's. "
        "Nearly all that the report adds is Matplotlib, which draws six pictures for each of up to "
        "20 keys, so it grows with `--report-keys` and hardly with the rows.\n\n"
        + table([*header, f"Under {MOST_MEGABYTES} MB"], rows)
    )
