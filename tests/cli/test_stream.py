import json
import signal
import subprocess
import sys

import pytest

from nextpatient import Store


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [sys.executable, "-m", "nextpatient", "stream", *map(str, arguments)]
    return subprocess.Popen(words, bufsize=0, **pipes)


@pytest.mark.parametrize("end", ["signal", "closed pipe"])
def test_each_answer_is_durable_and_the_end_is_clean(tmp_path, end):
    Store(path := tmp_path / "lab.db", key="analyte", time="at", threshold=5).close()
    with start("--store", path, "--columns", "n,p_exceed") as process:
        for n, day in enumerate("21", 1):
            process.stdin.write(f'{{"analyte":"K","value":{n},"at":"2025-01-0{day}"}}\n'.encode())
            assert json.loads(process.stdout.readline())["n"] == n
            with Store(path, read_only=True) as store:
                assert store.forecast("K").n == n
        if end == "signal":
            process.stdin.write(b'{"analyte": "K", "val')
            process.send_signal(signal.SIGTERM)
        else:
            process.stdout.close()
            process.stdin.write(b'{"analyte": "K", "value": 1}\n')
        assert process.wait(30) == 0
        summary = b"2 lines (2 used). 1 came after a later result.\n"
        said = [line for line in process.stderr if not line.startswith(b"Compiling")]
        assert said == ([summary] if end == "signal" else [])
    assert not (tmp_path / "lab.db-wal").exists()


def test_without_a_store():
    out, _ = start("--id", "id").communicate(b'{"id": 1, "value": 4, "status": "F"}\n' * 2)
    rows = [*map(json.loads, out.splitlines())]
    assert [(row["input_status"], row["status"]) for row in rows] == [
        ("F", "used"),
        ("F", "duplicate"),
    ]


def test_kills_and_a_full_disk_lose_nothing_and_count_nothing_twice(root):
    done = subprocess.check_output([sys.executable, "-m", "benchmarks.store", "12"], cwd=root)
    report = json.loads(done)
    assert (report["kills"], report["full disks"]) == (12, 1)
    assert (report["lost"], report["counted twice"], report["end state equal"]) == (0, 0, True)
