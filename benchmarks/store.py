"""The store: crashes, a full disk, throughput with real syncs, and cost against size.

``python -m benchmarks.store KILLS`` runs the crashes alone, and prints what happened as JSON.
"""

import json
import os
import random
import resource
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.timing import race, table, verdict
from nextpatient import ConjugateNormalUpdater, Store
from nextpatient.cli import main
from nextpatient.engine import compiler
from nextpatient.formats.rendering import json_lines

ROWS = 1_000_000
LARGE = 10_000_000
TIMED = 300
ROLES = {"key": "key", "id": "id", "result_status": "state"}
FLAGS = ["--key", "key", "--id", "id", "--result-status", "state"]


def results(start: int, stop: int, keys: int, scattered: bool = False) -> pa.RecordBatch:
    """Synthetic final results. Their ids count up like accession numbers, unless scattered."""
    draw, numbers = np.random.default_rng(start), np.arange(start, stop)
    numbers = numbers * 2_654_435_761 % 2**32 if scattered else numbers
    return pa.record_batch(
        {
            "id": pa.array(numbers + 10**10).cast(pa.string()),
            "key": pa.array(draw.integers(keys, size=len(numbers))).cast(pa.string()),
            "value": draw.normal(140, 3, len(numbers)).round(1),
            "state": pa.repeat("F", len(numbers)),
        }
    )


def lines_with_revisions(size: int) -> list[bytes]:
    draw, lines = random.Random(0), []
    for row in results(0, size, 5).to_pylist():
        lines.append(row)
        if draw.random() < 0.02:
            earlier = lines[-draw.randint(1, min(len(lines), 2000))]
            lines.append(earlier | {"state": draw.choice("CCW"), "value": draw.gauss(140, 3)})
    return [f"{json.dumps(row)}\n".encode() for row in lines]


def stream_until_it_dies(
    path: Path, lines: list[bytes], kill_after: float | None, most_bytes: int | None = None
) -> tuple[list[dict[str, object]], int]:
    """The whole answers that `stream` gave, and its exit code.

    The process is a fork of this one, so that the kill finds it at work and not importing.
    """
    (its_input, feed), (answers, its_output) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        for own, standard in (
            (its_input, 0),
            (its_output, 1),
            (os.open(os.devnull, os.O_WRONLY), 2),
        ):
            os.dup2(own, standard)
        os.close(feed)
        if most_bytes:
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        os._exit(main(["stream", "--store", str(path), "--monitor", *FLAGS]))
    os.close(its_input)
    os.close(its_output)

    def send() -> None:
        with suppress(BrokenPipeError), os.fdopen(feed, "wb") as pipe:
            for start in range(0, len(lines), 20):
                pipe.write(b"".join(lines[start : start + 20]))
                pipe.flush()
                time.sleep(0.002)

    threads = [threading.Thread(target=send)]
    if kill_after is not None:
        threads.append(threading.Timer(kill_after, os.kill, (child, signal.SIGKILL)))
    for thread in threads:
        thread.start()
    with os.fdopen(answers, "rb") as pipe:
        whole = pipe.read().split(b"\n")[:-1]
    for thread in threads:
        thread.join()
    return [*map(json.loads, whole)], os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def crashes(kills: int, folder: Path) -> dict[str, int]:
    """Kill a stream again and again, fill its disk, and hold the end against an unbroken run.

    The sender resends from a little before the first line that had no answer.
    """
    compiler.mode = "compiled"
    lines, draw, path = lines_with_revisions(600 * kills), random.Random(1), folder / "crashed.db"
    with Store(folder / "unbroken.db", **ROLES, monitor=True) as unbroken:
        rows = [*map(json.loads, lines)]
        statuses = zip(rows, unbroken.update_batch(rows)["status"].to_pylist(), strict=True)
        due = Counter(row["id"] for row, status in statuses if status == "used")
        expected = unbroken.updater().to_bytes()
    report, answered, used = Counter[str](), 0, Counter[object]()

    def run(stop: int, kill_after: float | None, most_bytes: int | None = None) -> int:
        nonlocal answered
        start = max(answered - draw.randrange(30), 0)
        answers, code = stream_until_it_dies(path, lines[start:stop], kill_after, most_bytes)
        resent = answers[: answered - start]
        report["lost"] += sum(answer["status"] != "duplicate" for answer in resent)
        used.update(answer["id"] for answer in answers if answer["status"] == "used")
        report["durable but unanswered"] += sum(
            answer["status"] == "duplicate" for answer in answers[len(resent) :]
        )
        answered = max(answered, start + len(answers))
        if answered:
            with Store(path, read_only=True) as store:
                last = json.loads(lines[answered - 1])
                kept = store.recent(last["key"], 2000)["id"].to_pylist()
                report["lost"] += last["id"] not in kept
        return code

    for done in count():
        if report["kills"] == kills:
            break
        report["kills"] += run(answered + 900, draw.uniform(0, 0.12)) == -signal.SIGKILL
        if done == kills // 2:
            report["full disks"] += run(len(lines), None, most_bytes=300_000) == 2
    assert run(len(lines), None) == 0
    with Store(path) as store, closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        report["end state equal"] = store.updater().to_bytes() == expected
    report["counted twice"] = len(used - due)  # A result may count anew after its withdrawal.
    return {"lines": len(lines), **report}


def survival() -> str:
    done = subprocess.run(
        [sys.executable, "-m", __spec__.name, "200"], check=True, stdout=subprocess.PIPE
    )
    report = json.loads(done.stdout)
    met = report["end state equal"] and not report["lost"] and not report["counted twice"]
    return (
        "`stream` with the monitor, corrections and withdrawals, killed with `kill "
        "-9` at random moments and once refused room for its files. The sender resends from before "
        "the first line that had no answer.\n\n"
        + table([*report, "Target"], [[*map(int, report.values()), verdict(met)]])
    )


def bare_inserts(path: Path, batch: pa.RecordBatch, group: int) -> Callable[[], None]:
    """Rows of a result and four emitted numbers, already in Python, under a unique id."""
    rows = [(*row.values(), 1, 140.1, 3.1, 0.5) for row in batch.to_pylist()]

    def run() -> None:
        with closing(sqlite3.connect(fresh(path))) as database:
            database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -131072;"
                "CREATE TABLE results (id TEXT UNIQUE, key, value, state, n, mean, sd, p)"
            )
            for start in range(0, len(rows), group):
                with database:
                    insert = "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                    database.executemany(insert, rows[start : start + group])

    return run


def fresh(path: Path) -> Path:
    path.unlink(missing_ok=True)
    return path


def throughput(folder: Path) -> str:
    path, rows = folder / "lab.db", []

    def command(*arguments: object) -> None:
        with (folder / "in.jsonl").open("rb") as lines:
            words = [sys.executable, "-m", "nextpatient", *arguments, "--store", fresh(path)]
            subprocess.run(
                [*map(str, words), *FLAGS],
                stdin=lines,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                check=True,
            )
        with Store(path) as store:
            assert len(store) == ROWS

    for ids, keys in (("in order", 100), ("scattered", 10_000)):
        batch = results(0, ROWS, keys, scattered=ids == "scattered")
        (folder / "in.jsonl").write_bytes(json_lines(batch))
        pyarrow.csv.write_csv(batch, folder / "in.csv")
        best = race(
            {
                "replay --store": lambda: command(
                    "replay", folder / "in.csv", "--out", folder / "out.arrow"
                ),
                "stream --store": lambda: command("stream"),
                "bare": bare_inserts(path, batch, ROWS),
            },
            rounds=1,
        )
        for name, target in (("replay --store", 200_000), ("stream --store", 50_000)):
            rate, bare = ROWS / best[name], ROWS / best["bare"]
            met = f"{target:,}: {verdict(rate >= target)}"
            rows.append([f"`{name}`", f"{ids}, {keys:,} keys", rate, bare, rate / bare, met])
    return (
        f"### Into a store\n\n{ROWS:,} results with ids and the default columns, with real syncs. "
        "The commands are timed from start to exit, with parsing and output. The bare inserts are "
        "one transaction of rows that are already in memory. A load spends most of its time in "
        "SQLite, on rows three times as wide as the bare ones and on a look-up of each id before "
        "its insert, and with scattered ids both touch pages all over the index.\n\n"
        + table(["Command", "Ids", "Results/s", "Bare inserts/s", "Ratio", "Target"], rows)
    )


def actions(path: Path, size: int, stack: ExitStack) -> dict[str, Callable[[int], object]]:
    """What to time, by row, in a new store of so many results with a hundred for each key."""
    keys = size // 100
    with Store(fresh(path), **ROLES) as store:
        for start in range(0, size, ROWS):
            store.update_batch(results(start, min(start + ROWS, size), keys))
    first, new = results(size, size + TIMED, keys), results(size + TIMED, size + 2 * TIMED, keys)
    corrections = new.set_column(3, "state", pa.repeat("C", TIMED))
    corrections = corrections.set_column(2, "value", pc.add(new["value"], 1))
    running = cache(lambda: stack.enter_context(Store(path)))

    def restart(row: int) -> None:
        with Store(path) as store:
            store.update_batch(first[row : row + 1])

    def correct(row: int) -> None:
        assert (
            running().update_batch(corrections[row : row + 1])["status"][0].as_py() == "corrected"
        )

    return {
        "Restart, to the first commit": restart,
        "Commit": lambda row: running().update_batch(new[row : row + 1]),
        "Recent correction": correct,
    }


def scaling(folder: Path) -> str:
    rows = []
    with ExitStack() as stack:
        sizes = {size: actions(folder / f"{size}.db", size, stack) for size in (LARGE // 10, LARGE)}
        for name in sizes[LARGE]:
            turns = [
                race({str(size): partial(each[name], row) for size, each in sizes.items()}, 1)
                for row in range(TIMED)
            ]
            small, large = (1000 * statistics.median(t[str(size)] for t in turns) for size in sizes)
            rows.append([name, small, large, large / small, verdict(large <= 2 * small)])
    header = ["", f"{LARGE // 10:,} (ms)", f"{LARGE:,} (ms)", "Ratio", "At most 2"]
    return (
        "### Cost against the size of a store\n\nThe median for one result, by how many are "
        "stored. There is a key for every hundred.\n\n" + table(header, rows)
    )


def far_correction(folder: Path) -> str:
    rows = []
    for name, settings in (("The defaults", {}), ("With the monitor", {"monitor": True})):
        with Store(fresh(folder / "far.db"), **ROLES, **settings) as store:
            store.update_batch(history := results(0, ROWS, 1))

            def correct(row: int, value: float, store: Store = store) -> None:
                sent = history[row : row + 1].to_pylist()[0] | {"value": value, "state": "C"}
                assert store.update_batch([sent])["status"][0].as_py() == "corrected"

            correct(ROWS - 1, 141.01)  # So that nothing is left to compile.
            seconds, wait = beside_another_key(store, partial(correct, 0, 141.01))
            tracemalloc.start()
            correct(0, 141.02)
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            rows.append([name, seconds, megabytes, wait, verdict(seconds < 1 and wait <= 0.1)])
    header = ["", "Seconds", "Peak MB", "Another key's longest wait", "Under 1 s, and 0.1 s"]
    return (
        f"### A correction to the first of {ROWS:,} results\n\nThe memory is what Python and NumPy "
        "allocate, beside SQLite's cache of at most 128 MB.\n\n" + table(header, rows)
    )


def recent_correction(folder: Path) -> str:
    rows, settings = [], ROLES | {"patient": "patient", "monitor": True}
    history = results(0, ROWS, 1)
    history = history.append_column("patient", history["id"])
    with Store(fresh(folder / "patients.db"), **settings) as store:
        for name, target in (
            ("A store", store),
            ("An updater", ConjugateNormalUpdater(**settings)),
        ):

            def correct(row: int, target=target) -> None:
                sent = history[row : row + 1].to_pylist()[0] | {"value": 141.01, "state": "C"}
                assert target.update_batch([sent])["status"][0].as_py() == "corrected"

            target.update_batch(history[:1])
            correct(0)  # So that nothing is left to compile.
            target.update_batch(history[1:-1])
            target.update_batch(history[-1:])  # The first commit after a load shrinks SQLite's log.
            turns = (partial(correct, ROWS - back) for back in (10, 1000, 1, 100, 5000))
            first, *later = race(dict(enumerate(turns)), 1).values()
            rows.append([name, first, max(later), verdict(max(first, *later) <= 0.1)])
    return (
        f"### A correction to a recent result, among {ROWS:,} patients\n\nSeconds, in one stream "
        "with the monitor, for one of its last 5,000 results.\n\n"
        + table(["", "The first", "The longest of four more", "At most 0.1"], rows)
    )


def beside_another_key(store: Store, work: Callable[[], None]) -> tuple[float, float]:
    """The seconds that some work takes, and the longest that a commit to another key does."""
    commit = partial(store.update_batch, {"key": ["other"], "value": [1.0]}, id="")
    commit()
    with ThreadPoolExecutor(1) as thread:
        timed, waits = thread.submit(race, {"work": work}, 1), [0.0]
        while not timed.done():
            waits.append(race({"commit": commit}, 1)["commit"])
    return timed.result()["work"], max(waits)


def without_a_store() -> str:
    import polars as pl

    rows = []
    for size, keys in ((10_000, 10), (3 * ROWS, 100)):
        batch = results(0, size, keys).drop_columns("state")
        order = np.arange(size)
        order[20::20] -= 7  # One row in twenty is a resend.
        batch = batch.take(order)
        frame = pl.from_arrow(batch)

        def ours(batch: pa.RecordBatch = batch) -> pa.RecordBatch:
            columns = ["n", "sample_mean", "predictive_sd"]
            return ConjugateNormalUpdater(key="key", id="id", columns=columns).update_batch(batch)

        def polars(frame: pl.DataFrame = frame) -> pl.DataFrame:
            first, value = pl.col("first"), pl.col("value") * pl.col("first")
            n, total, squares = pl.col("n"), pl.col("total"), pl.col("squares")
            variance = (squares - total**2 / n) / (n - 1)
            return (
                frame.lazy()
                .with_columns(first=pl.col("id").is_first_distinct())
                .with_columns(
                    n=first.cum_sum().over("key"),
                    total=value.cum_sum().over("key"),
                    squares=(value**2).cum_sum().over("key"),
                )
                .select(n, mean=total / n, sd=(variance * (1 + 1 / n) * (n - 1) / (n - 3)).sqrt())
                .collect()
            )

        assert np.allclose(ours()["predictive_sd"][size // 2 :], polars()["sd"][size // 2 :])
        best = race({"ours": ours, "polars": polars})
        ratio = best["polars"] / best["ours"]
        rows.append(
            [f"{size:,}", size / best["ours"], size / best["polars"], ratio, verdict(ratio >= 2)]
        )
    return (
        "### Ids without a store\n\n`update_batch` with text ids, of which one in twenty is "
        "resent, against de-duplication and cumulative sums in Polars, which keeps no ledger.\n\n"
        + table(["Rows", "Ours (rows/s)", "Polars (rows/s)", "Ratio", "At least 2"], rows)
    )


def sections() -> Iterator[str]:
    compiler.mode = "compiled"
    yield without_a_store()
    with tempfile.TemporaryDirectory() as folder:
        yield throughput(Path(folder))
        yield far_correction(Path(folder))
        yield recent_correction(Path(folder))
        yield scaling(Path(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(crashes(int(sys.argv[1]), Path(scratch))))
