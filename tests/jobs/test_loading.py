"""`replay --store`, and the commands that follow it."""

import csv
import gzip
import io
import random
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpatient import ConjugateNormalUpdater, StateError, Store
from nextpatient.jobs.loading import replay_into
from nextpatient.store import files


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("label,result\nK,1\nK,2\n")
    (tmp_path / "b.csv").write_text("label,result\nK,6\n")
    return tmp_path


@pytest.fixture
def replay(command):
    return lambda *words: command("replay", "--store", "lab.db", *words)


def standing(key="K"):
    with Store("lab.db", read_only=True) as store:
        forecast = store.forecast(key)
        return forecast.n, forecast.sample_mean, len(store)


NAMED = ("--key", "label", "--value", "result")


def test_a_file_counts_once_under_any_name(replay, folder):
    assert replay("a.csv", *NAMED).code == 0
    (folder / "copy.csv.gz").write_bytes(gzip.compress((folder / "a.csv").read_bytes()))
    again = replay("copy.csv.gz")
    assert (again.code, again.out) == (0, "")
    assert "already in lab.db, from a.csv" in again.err
    assert "Nothing has changed" in again.err
    assert replay("a.csv", "b.csv", "b.csv").out.splitlines()[1].startswith("K,6,used,3,3,")
    assert standing() == (3, 3, 3)


def test_a_file_that_has_grown_needs_ids(replay, folder):
    (folder / "a.csv").write_text("id,value\n1,5\n")
    replay("a.csv", "--id", "id")
    (folder / "a.csv").write_text("id,value\n1,5\n2,7\n")
    assert "would count twice" in replay("a.csv", "--id", "").err
    assert "1 used, 1 duplicate" in replay("a.csv").err
    assert standing(None) == (2, 6, 3)


@pytest.mark.parametrize("last_rows", [100, 10_000])
def test_an_export_with_no_ids_that_repeats_another_is_refused(
    replay, folder, monkeypatch, last_rows
):
    def load(values):
        (folder / "export.csv").write_text("".join(f"{value}\n" for value in ["value", *values]))
        return replay("export.csv")

    monkeypatch.setattr(files, "_LAST_ROWS", last_rows)
    values = random.Random(0).choices(range(135, 146), k=3000)
    assert load([*values[:1000], *[140] * 30]).code == 0
    for again in ([150, *values[1:1000]], values[950:2000]):
        refused = load(again)
        assert (refused.code, refused.out, "would count twice" in refused.err) == (2, "", True)
    assert load([*[140] * 30, *values[1000:]]).code == 0
    assert standing(None)[0] == 3060


@pytest.mark.parametrize("flags", [["--strict"], []])
def test_a_refused_replay_leaves_nothing(replay, folder, flags):
    (folder / "bad.csv").write_text("label,result\nK,3\n" + "K,lost\n" * 9)
    assert replay("bad.csv", *NAMED, "--transform", "log", *flags).code == 2
    assert not list(folder.glob("lab.db*"))
    replay("a.csv", *NAMED)
    assert replay("b.csv", "bad.csv", *flags).code == 2
    assert standing() == (2, 1.5, 2)
    assert replay("b.csv").code == 0
    assert standing() == (3, 3, 3)


@pytest.mark.parametrize("end", ["kill", "closed pipe"])
def test_a_replay_that_is_cut_off(replay, folder, end):
    (folder / "big.csv").write_text("value\n" + "".join(f"{i}\n" for i in range(60_000)))
    words = [sys.executable, "-m", "nextpatient", "replay", "big.csv", "--store", "lab.db"]
    words += ["--threshold", "5"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.read(100_000)
        process.kill() if end == "kill" else process.stdout.close()
    if end == "kill":
        with pytest.raises(StateError, match="is empty"):
            standing(None)
        assert replay("big.csv", "--threshold", "7", "--out", "out.arrow").code == 0
    assert standing(None)[0] == 60_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files with no name")
def test_a_killed_replay_leaves_no_draft_of_its_output(folder):
    program = (
        "import os, nextpatient.cli, nextpatient.jobs.replaying as history\n"
        "history.Replay._refuse_if_mostly_unreadable = lambda _: os._exit(9)\n"
        "nextpatient.cli.main('replay a.csv --value result --store lab.db --out out.csv'.split())"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert {file.name.partition(".")[0] for file in folder.iterdir()} == {"a", "b", "lab"}


def test_a_replay_that_is_not_read_is_not_committed():
    with (
        pytest.raises(StateError, match="not read to its end"),
        replay_into("lab.db", ["a.csv"], value="result") as replay,
    ):
        next(iter(replay))


def test_csv_today_and_hl7_tomorrow_and_back(replay, root):
    replay("a.csv", *NAMED, "--threshold", "9")
    assert "p_exceed" in replay(root / "streams/sedimentation.hl7").out
    assert standing("30341-2") == (1, 20, 4)
    assert replay("b.csv").code == 0
    assert "has threshold 9.0, not 8.0" in replay("b.csv", "--threshold", "8").err


@pytest.mark.parametrize("before", ["nothing", "a replay", "the same file"])
def test_messages_keep_their_order_in_any_store(replay, folder, root, before):
    message = "MSH|^~\\&|||||||ORU^R01\rOBR|1||7\rOBX|1|NM|K||{}|u|||||{}|||20250304{}00\r"
    versions = [(10, "F", 11), (20, "C", 11), (30, "C", 10)]
    (folder / "new.hl7").write_text("".join(message.format(*each) for each in versions))
    other = root / "streams/sedimentation.hl7"
    if before == "a replay":
        replay(other)
    assert replay("new.hl7", *[other] * 2 * (before == "the same file")).code == 0
    assert standing()[:2] == (1, 30)


def test_a_remembered_column_that_a_file_lacks_is_reported(replay, root):
    replay(root / "streams/observations.ndjson")
    done = replay("a.csv", *NAMED)
    assert (done.code, standing()[:2]) == (0, (2, 1.5))
    assert "has no column 'id', so it is read with no id" in done.err


def test_a_corrected_message_without_a_store(command, root):
    done = command("replay", root / "streams/sedimentation.hl7")
    *_, last = csv.DictReader(io.StringIO(done.out))
    assert (last["status"], last["n"], last["sample_mean"]) == ("corrected", "1", "20")


def test_start_from(replay):
    updater = ConjugateNormalUpdater(key="analyte", threshold=3)
    updater.update(3, "K")
    updater.save("backfill.state")
    for _ in range(2):
        assert replay("a.csv", *NAMED, "--start-from", "backfill.state").code == 0
    assert standing() == (3, 2, 2)


def test_rebuild_and_audit(replay, command, folder):
    replay("a.csv", *NAMED, "--half-life", "1")
    flags = ["--unset", "half-life", "--overrides", "K.threshold=2"]
    assert "from 2 results" in command("rebuild", "--store", "lab.db", *flags).err
    assert standing() == (2, 1.5, 2)
    rows = list(csv.DictReader(io.StringIO(command("audit", "--store", "lab.db").out)))
    assert rows.pop()["stage"] == "rebuild"
    assert [(row["label"], row["file"], row["value"]) for row in rows] == [
        ("K", "a.csv", "1"),
        ("K", "a.csv", "2"),
    ]
    assert float(rows[1]["sample_mean"]) == pytest.approx(5 / 3)
    for name in ("rebuild", "audit"):
        assert "there is no store" in command(name, "--store", "typo.db").err
    assert (
        command("audit", "--store", "lab.db", "--out", "lab.db", "--output-format", "csv").code == 2
    )
    assert standing() == (2, 1.5, 2)


def test_unknown_statuses_are_named_in_the_refusal(command, folder):
    (folder / "a.csv").write_text("id,value,state\n1,5,done\n2,6,done\n")
    error = command("replay", "a.csv", "--id", "id", "--result-status", "state").err
    assert "line 2 ('5.0 done')" in error
    assert "key and result_status name the right columns" in error


def test_only_the_new_files_of_a_folder_are_taken_even_if_their_bytes_repeat(tmp_path, command):
    def replay(*sites):
        for site in sites:
            (folder := tmp_path / "lake" / f"site={site}").mkdir(parents=True)
            pq.write_table(pa.table({"value": [1.0, 2.0]}), folder / "part-0.parquet")
        return command("replay", tmp_path / "lake", "--key", "site", "--store", tmp_path / "lab.db")

    assert (replay("A", "B").code, replay("C").err.count("is already in")) == (0, 2)
    with Store(tmp_path / "lab.db") as store:
        assert store.forecasts()["n"].to_pylist() == [2, 2, 2]


def test_the_summary_has_the_stores_own_alarms_and_counts_no_resend(replay, folder):
    noise = [random.Random(at).gauss(140, 2) for at in range(300)]
    rows = [f"{at},F,{value + 20 * (200 <= at < 220)}" for at, value in enumerate(noise[:220])]
    (folder / "a.csv").write_text("\n".join(["id,stage,value", *rows]))
    flags = "--id", "id", "--result-status", "stage", "--monitor", "--threshold", 145
    assert "It still stands" in replay("a.csv", *flags).err
    (folder / "b.csv").write_text("\n".join(["id,stage,value", *rows, f"220,F,{noise[220] + 20}"]))
    resent = replay("b.csv").err
    assert "(1 used, 220 duplicate)" in resent
    assert not re.search(r"of \d\d+ results", resent)
    assert "line" not in resent.partition("Alarm: ")[2].splitlines()[0]
    mended = [f"{at},{'C' if at <= 220 else 'F'},{noise[at]}" for at in range(200, 300)]
    (folder / "c.csv").write_text("\n".join(["id,stage,value", *mended]))
    assert "Corrections had explained it away" in replay("c.csv").err
