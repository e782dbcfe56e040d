"""Files in and out: the whole command beside scripts, its memory, and each format by itself."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from benchmarks.timing import figure, race, table, verdict
from nextpatient.engine import compiler
from nextpatient.formats import read, write
from nextpatient.model.types import BELOW
from nextpatient.updater.values import parse_values

COLUMNS = ["n", "posterior_mean", "posterior_sd", "predictive_sd", "p_exceed"]
FLAGS = [
    "--variance=1",
    "--threshold=2",
    "--no-calibrate",
    *(f"--columns={name}" for name in COLUMNS),
]
COMMAND = [str(Path(sys.executable).with_name("nextpatient")), "replay"]

PANDAS = """
import json, sys
import numpy as np, pandas as pd
from scipy.special import ndtr
source, target, options = sys.argv[1:]
frame = pd.read_csv(source, engine="pyarrow")
if "analyte" in frame:
    groups = frame.groupby("analyte", sort=False)["value"]
    n, total = groups.cumcount() + 1, groups.cumsum()
else:
    n, total = np.arange(1, len(frame) + 1), frame["value"].cumsum()
mean, sd = total / n, np.sqrt(1 + 1 / n)
frame = frame.assign(
    n=n, posterior_mean=mean, posterior_sd=np.sqrt(1 / n), predictive_sd=sd,
    p_exceed=ndtr((mean - 2) / sd),
)
frame.to_parquet(target, index=False, **json.loads(options))
"""
POLARS = """
import json, sys
import polars as pl
source, target, options = sys.argv[1:]
frame = pl.scan_csv(source)
n, total = pl.col("value").cum_count(), pl.col("value").cum_sum()
if "analyte" in frame.collect_schema():
    n, total = n.over("analyte"), total.over("analyte")
frame = frame.with_columns(n=n, posterior_mean=total).with_columns(
    posterior_mean=pl.col("posterior_mean") / pl.col("n"),
    posterior_sd=(1 / pl.col("n")).sqrt(),
    predictive_sd=(1 + 1 / pl.col("n")).sqrt(),
)
z = (2 - pl.col("posterior_mean")) / pl.col("predictive_sd")
p_exceed = 0.5 * (z * 0.5**0.5).erfc()
frame.with_columns(p_exceed=p_exceed).sink_parquet(target, **json.loads(options))
"""
ENGINES = [{"engine": "streaming"}, {"engine": "in-memory"}]
BARE = {"compression": "uncompressed", "statistics": False}
SCRIPTS = {
    "pandas": (PANDAS, [{}]),
    "Polars": (POLARS, ENGINES),
    "Polars, bare": (POLARS, [engine | BARE for engine in ENGINES]),
}
# A child of this process would inherit its peak memory, so a small one stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak / (2**20 if sys.platform == "darwin" else 2**10))
"""


def export(rows: int) -> pl.DataFrame:
    """Synthetic results of forty analytes, in time order."""
    chance = np.random.default_rng(rows)
    seconds = np.cumsum(chance.integers(0, 20, rows)).astype("timedelta64[s]")
    names = pl.Series([f"Analyte {number}" for number in range(40)])
    return pl.DataFrame(
        {
            "time": np.datetime64("2020-01-01", "us") + seconds,
            "analyte": names.gather(chance.integers(0, len(names), rows)),
            "value": chance.normal(1, 1, rows).round(3),
        }
    )


def save(frame: pl.DataFrame, path: Path) -> Path:
    frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
    return path


def run(command: list[object], target: Path) -> bytes:
    target.unlink(missing_ok=True)
    # Every entrant keeps its bytecode between runs, as an installed program does.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(target.parent / "bytecode")}
    arguments, environment = list(map(str, command)), os.environ | cached
    return subprocess.run(arguments, env=environment, check=True, capture_output=True).stdout


def whole_process(folder: Path, large: pl.DataFrame) -> str:
    target, rows = folder / "out.parquet", []
    for frame in (large[["value"]].head(20), large[["value"]], large[["analyte", "value"]]):
        source = save(frame, folder / "in.csv")
        key = ["--key", "analyte"] if "analyte" in frame else []
        commands = {"ours": [*COMMAND, source, "--out", target, *FLAGS, *key]} | {
            f"{name}: {options}": [
                sys.executable,
                "-c",
                script,
                source,
                target,
                json.dumps(options),
            ]
            for name, (script, choices) in SCRIPTS.items()
            for options in choices
        }
        expected = None
        for command in commands.values():
            run(command, target)
            answer = pl.read_parquet(target, columns=COLUMNS).gather_every(7).to_numpy()
            expected = answer if expected is None else expected
            np.testing.assert_allclose(answer, expected, rtol=1e-8, atol=1e-10)
        times = race({name: partial(run, each, target) for name, each in commands.items()}, 2)
        ours = times["ours"]
        best = {
            name: min(times[f"{name}: {options}"] for options in choices)
            for name, (_, choices) in SCRIPTS.items()
        }
        met = best["pandas"] > ours and best["Polars"] > ours
        rows.append(
            [
                f"{len(frame):,} rows{', 40 keys' if key else ''}",
                ours,
                *(f"{figure(time)} ({time / ours:.1f}x)" for time in best.values()),
                verdict(met) if len(frame) == len(large) else "none",
            ]
        )
    return (
        "### CSV to Parquet, whole process\n\n"
        "Seconds for five columns with a known variance, and our lead. The target is to beat "
        "pandas and the faster engine of Polars. Bare Polars writes no compression or "
        "statistics.\n\n" + table(["Input", "nextpatient", *SCRIPTS, "Target"], rows)
    )


def memory(folder: Path, large: pl.DataFrame) -> str:
    target, rows = folder / "out.parquet", []
    for order in ("In time order", "By analyte"):
        peaks = []
        for frame in (large.head(len(large) // 10), large):
            frame = frame.sort("analyte") if order == "By analyte" else frame
            source = save(frame, folder / "in.csv")
            command = [*COMMAND, source, "--out", target, *FLAGS, "--key=analyte", "--time=time"]
            peaks.append(float(run([sys.executable, "-c", PEAK, *command], target)))
        rows.append([order, *peaks, verdict(peaks[1] < 1.1 * peaks[0]) if not rows else "none"])
    return (
        "### Memory\n\nPeak resident MiB of `replay --time`, CSV to Parquet. The target is no more "
        "for ten times the rows, to within a tenth.\n\n"
        + table(["Input", "1M rows", "10M rows", "Target"], rows)
    )


def compared(label: str, rows: int, entrants: dict[str, Callable[[], object]]) -> list[object]:
    best = race(entrants, 3)
    ours, other = best.pop("ours"), min(best, key=best.__getitem__)
    return [label, 1e9 * ours / rows, other, 1e9 * best[other] / rows, best[other] / ours]


def our_values(path: Path) -> pa.ChunkedArray:
    return pa.chunked_array(batch["value"] for batch in read(path, key="analyte"))


def reading(folder: Path, frame: pl.DataFrame) -> Iterator[list[object]]:
    def workbook(path: Path) -> None:
        sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
        for row in [frame.columns, *frame.head(30_000).iter_rows()]:
            sheet.append(row)
        book.save(path)

    formats = {
        "csv": (partial(save, frame), pl.read_csv, pyarrow.csv.read_csv),
        "jsonl": (frame.write_ndjson, pl.read_ndjson, pyarrow.json.read_json),
        "parquet": (frame.write_parquet, pl.read_parquet, pyarrow.parquet.read_table),
        "arrow": (frame.write_ipc, pl.read_ipc, lambda path: pa.ipc.open_file(path).read_all()),
        "xlsx": (workbook, partial(pd.read_excel, engine="calamine")),
    }
    for suffix, (make, *readers) in formats.items():
        make(path := folder / f"in.{suffix}")
        names = ["pandas"] if suffix == "xlsx" else ["Polars", "PyArrow"]
        others = {name: partial(each, path) for name, each in zip(names, readers, strict=True)}
        values = our_values(path)
        for other in others.values():
            np.testing.assert_array_equal(values, np.asarray(other()["value"]))
        yield compared(f"Read {suffix}", len(values), {"ours": partial(our_values, path)} | others)


def reported(frame: pl.DataFrame) -> list[object]:
    value = pl.col("value")
    texts = frame.select(pl.when(value < 0.5).then(pl.lit("<0.5")).otherwise(value.cast(str)))
    column = texts.to_series().rechunk()
    ours = partial(parse_values, column.to_arrow(compat_level=pl.CompatLevel.oldest()))

    def theirs() -> tuple[pl.Series, ...]:
        numbers = column.str.strip_chars_start("<>").cast(pl.Float64, strict=False)
        return numbers, column.str.starts_with("<"), column.str.starts_with(">")

    np.testing.assert_array_equal(ours()[0], theirs()[0])
    np.testing.assert_array_equal(ours()[1] == BELOW, theirs()[1])
    return compared("Text values, 30% `<0.5`", len(frame), {"ours": ours, "Polars": theirs})


def writing(folder: Path, frame: pl.DataFrame) -> Iterator[list[object]]:
    chance = np.random.default_rng(0)
    frame = frame.drop("time").with_columns(**{n: chance.random(len(frame)) for n in COLUMNS[1:]})
    batches = frame.to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches(2**16)

    def ours(path: Path, suffix: str) -> None:
        with path.open("wb") as file, write(file, output_format=suffix) as writer:
            for batch in batches:
                writer.write(batch)

    formats = {
        "csv": (frame.write_csv, pl.read_csv),
        "jsonl": (frame.write_ndjson, pl.read_ndjson),
        "parquet": (partial(frame.write_parquet, **BARE), pl.read_parquet),
        "arrow": (frame.write_ipc, lambda path: pl.read_ipc(path.read_bytes())),
    }
    for suffix, (theirs, read_back) in formats.items():
        ours(path := folder / f"out.{suffix}", suffix)
        assert read_back(path).equals(frame)
        entrants = {"ours": partial(ours, path, suffix), "Polars": partial(theirs, path)}
        yield compared(f"Write {suffix}", len(frame), entrants)


def each_format(folder: Path, frame: pl.DataFrame) -> str:
    compiler.mode = "compiled"
    return (
        "### Each format\n\nNanoseconds a row for 500,000 rows (a workbook: 30,000), beside the "
        "fastest library's bare call, which takes the whole file into memory and every core. "
        "`read` takes one core and leaves the others to forecast and write, and it keeps each "
        "cell as written, with its line. PyArrow only maps an Arrow file, where `read` also checks "
        "every text cell, as a damaged one could crash the process. Text output is checked for "
        "formulas, and JSON goes through Python's objects.\n\n"
        + table(
            ["Work", "nextpatient", "Fastest other", "Its time", "Our speed against it"],
            [*reading(folder, frame), reported(frame), *writing(folder, frame)],
        )
    )


def sections() -> Iterator[str]:
    large = export(10_000_000)
    with tempfile.TemporaryDirectory() as name:
        yield whole_process(Path(name), large)
        yield memory(Path(name), large)
        yield each_format(Path(name), large.head(500_000))
