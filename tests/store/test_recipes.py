"""The manual's recipes for a backup and for Kafka, as they are written."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from nextpatient import StateError, Store
from tests.service.conftest import shifted, sodium

PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def recipe(root, program):
    """The paragraph of the manual's shell code that names a program."""
    if not shutil.which(program):
        pytest.skip(f"there is no {program} on PATH")
    blocks = re.findall(r"^```sh\n(.*?)^```", (root / "docs/store.md").read_text(), re.M | re.S)
    (found,) = (part for block in blocks for part in block.split("\n\n") if program in part)
    return found


def until(condition):
    deadline = time.monotonic() + 180  # `stream` may have to compile.
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def test_the_backup_of_a_busy_store_ends_and_is_whole_and_private(root, tmp_path):
    command, done = recipe(root, "sqlite3"), threading.Event()
    with Store(tmp_path / "lab.db", id="id") as store:
        store.update_batch({"id": range(100_000), "value": range(100_000)})

        def write():
            while not done.is_set():
                store.update_batch([{"id": len(store), "value": len(store)}])

        (writer := threading.Thread(target=write)).start()
        try:
            before = until(lambda: len(store) > 100_000) and len(store)
            subprocess.run(command, shell=True, cwd=tmp_path, check=True, timeout=60, umask=0o022)
            after = len(store)
        finally:
            done.set()
            writer.join()
    assert stat.S_IMODE((tmp_path / "copy.db").stat().st_mode) == 0o600
    with Store(tmp_path / "copy.db") as copy:
        count = len(copy)
        assert before <= count < after
        assert (copy.forecast().n, copy.forecast().sample_mean) == (
            count,
            pytest.approx((count - 1) / 2),
        )
        assert copy.update_batch([{"id": 5, "value": 5}])["status"].to_pylist() == ["duplicate"]


@contextmanager
def killed_after(command, **options):
    """A command and all its children, which are killed together at the end of the block."""
    with subprocess.Popen(command, shell=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def broker(tmp_path):
    """The address of librdkafka's mock cluster, which lives as long as its client."""
    log = tmp_path / "mock.log"
    client = "kcat -P -b localhost:9092 -t idle -X test.mock.num.brokers=1 -d mock"
    with log.open("w") as file, killed_after(client, stdin=subprocess.PIPE, stderr=file):
        yield lambda: until(lambda: re.search(r"bootstrap.servers=(\S+)", log.read_text()))[1]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds a child in /proc")
def test_every_result_and_alarm_reaches_kafka_across_a_kill(root, tmp_path, broker):
    command = recipe(root, "kcat").replace("localhost:9092", address := broker())
    rows = [{"analyte": "Na", "id": row["id"], "value": row["value"]} for row in shifted("Na")]
    rows += [{"analyte": "K", "id": row["id"], "value": 4.2} for row in sodium("K", 0, 3)]

    def produce(some):
        lines = "".join(f"{json.dumps(row)}\n" for row in some)
        kcat = ["kcat", "-P", "-b", address, "-t", "results", "-k", "one partition"]
        subprocess.run(kcat, input=lines, text=True, check=True, timeout=60)

    def published():
        kcat = ["kcat", "-C", "-e", "-q", "-b", address, "-t", "forecasts"]
        lines = subprocess.run(kcat, capture_output=True, timeout=60).stdout.splitlines()
        return [*map(json.loads, lines)]

    def stored_alarms():
        with suppress(StateError), Store(tmp_path / "lab.db", read_only=True) as store:
            return store.alarms().to_pylist()

    options = {"cwd": tmp_path, "env": os.environ | PATH, "stderr": subprocess.DEVNULL}
    produce(rows[:100])
    with killed_after(command, **options) as shell:
        until(lambda: len(published()) == 100)  # None is held back until more come.
        children = Path(f"/proc/{shell.pid}/task/{shell.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGSTOP)  # From now on, every answer is lost.
        produce(rows[100:120])
        (alarm,) = until(stored_alarms)
    assert len(published()) == 100

    produce(rows[120:])
    with killed_after(command, **options):
        answers = until(lambda: len(found := published()) == 100 + len(rows) and found)
    ns = {row["id"]: n for n, row in [*enumerate(rows[:120], 1), *enumerate(rows[120:], 1)]}
    assert {
        (each["id"], each["value"], each["n"]) for each in answers if each["analyte"] == "K"
    } == {(row["id"], 4.2, ns[row["id"]]) for row in rows[120:]}
    assert {each["id"] for each in answers} == ns.keys()
    forecasts = {(each["id"], each["upper"], each["drift_score"]) for each in answers}
    assert len(forecasts) == len(rows)
    raised = [(each["id"], each["status"], each["alarm"]) for each in answers if each["alarm"]]
    assert raised == [(f"Na-{alarm['n'] - 1}", "duplicate", "mean_up")]
