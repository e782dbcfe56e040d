import os
import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import PureWindowsPath

import polars as pl
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError, StateError, Store, read
from nextpatient.ledger import flow, relearning
from nextpatient.store import blocks, cells, ledger, results
from nextpatient.store.database import refuse_network_share
from nextpatient.store.ledger import StoredLedger
from tests.histories import MODELS, ROLES, VERSIONED, faultless, history, pieces, state_of


def in_one_commit(store, tables):
    """The emitted rows of each table, or its error, as the service would get them."""
    batches, refused = {}, {}
    for place, table in enumerate(tables):
        try:
            batches[place] = store.batch(table)
        except InputError as error:
            refused[place] = error
    store.writer.commit([*batches.values()])
    return [refused.get(place) or batches[place].outcome for place in range(len(tables))]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lab.db"


def audit(store):
    """The rows of the ledger, without the record of each rebuild."""
    trail = pa.Table.from_batches(store.audit())
    return trail.filter(trail["number"].is_valid())


def as_in_memory(rows):
    """What a store and an updater both emit. Only a store has a record of answers and alarms."""
    own = ("alarm", "drift")
    return [
        row["status"] == "duplicate" or {name: row[name] for name in row if name not in own}
        for row in rows
    ]


@pytest.mark.parametrize("model", MODELS)
def test_a_store_that_restarts_emits_what_an_updater_does(path, model, monkeypatch):
    monkeypatch.setattr(StoredLedger, "chunk_rows", 70)
    sent, true = history(5, 1800, "AB", revised=0.05)
    expected, rows = ConjugateNormalUpdater(**VERSIONED, **model).update_batch(sent), []
    Store(path, **VERSIONED, **model).close()
    for piece in pieces(sent, 5, most=500):
        with Store(path) as store:
            rows += store.update_batch(piece).to_pylist()
    assert as_in_memory(rows) == as_in_memory(expected.to_pylist())
    with Store(path, read_only=True) as store:
        assert state_of(store.updater()) == faultless(true, **model)
        assert audit(store).select(expected.column_names).to_pylist() == rows


@pytest.mark.parametrize("model", MODELS[1:])
def test_rebuild_gives_a_run_under_the_new_settings(path, model, monkeypatch):
    monkeypatch.setattr(StoredLedger, "chunk_rows", 300)
    sent, true = history(6, 1800, "AB", revised=0.05)
    with Store(path, **VERSIONED, variance=4) as store:
        before = store.update_batch(sent[:1500])["posterior_mean"].to_pylist()
        store.forecast("A")
        assert store.rebuild(unset=["variance"], **model) == sum(store.forecasts()["n"].to_pylist())
        assert audit(store)["posterior_mean"].to_pylist() == before
        store.update_batch(sent[1500:])
        assert state_of(store.updater()) == faultless(true, **model)
        assert store.forecast("A") == store.updater().forecast("A")


@pytest.mark.parametrize("came", ["at once", "one by one", "in a saved state", "before a rebuild"])
def test_a_far_correction_reads_few_rows_and_learns_in_slices(path, came, monkeypatch):
    monkeypatch.setattr(relearning, "SNAPSHOT_EVERY", 10)
    monkeypatch.setattr(ledger, "PACK_EVERY", 20)
    monkeypatch.setattr(blocks, "BLOCK_RESULTS", 5)
    monkeypatch.setattr(blocks, "_SLICE_RESULTS", 30)
    _, true = history(3, 210, "A", revised=0)
    sent = [row | {"id": f"r{number}"} for number, row in enumerate(true.to_pylist())]
    updater = ConjugateNormalUpdater(**VERSIONED)
    if came == "in a saved state":
        updater.update_batch(sent)
    batches = {"one by one": [[row] for row in sent], "in a saved state": []}.get(came, [sent])
    with Store(path, start_from=updater) as store:
        in_one_commit(store, batches)
        if came == "before a rebuild":
            store.rebuild()

    read, learned, read_entries, learn = [], [], results.read_entries, relearning.learn
    with Store(path) as store:
        store.update_batch([sent[0] | {"unit": "so that mg/L has another code"}])
        monkeypatch.setattr(
            results, "read_entries", lambda *a: read.append(len(got := read_entries(*a))) or got
        )
        monkeypatch.setattr(flow, "learn", lambda s, e: learned.append(len(e)) or learn(s, e))
        sent[1] |= {"value": "9"}
        store.update_batch([sent[1] | {"state": "C"}])
        assert sum(read) <= 30
        assert max(learned) <= 40 < len(sent) <= sum(learned)
        assert state_of(store.updater()) == faultless(sent)


def test_frequent_corrections_leave_few_snapshots_and_keep_a_saved_state(path, monkeypatch):
    monkeypatch.setattr(relearning, "SNAPSHOT_EVERY", 1)
    updater = ConjugateNormalUpdater()
    updater.update_batch([5.0])
    with Store(path, start_from=updater, id="id", result_status="state") as store:
        sent = [{"id": str(at), "value": 1, "state": "F"} for at in range(300)]
        for at in range(0, 300, 3):
            store.update_batch([*sent[at : at + 3], sent[at] | {"value": 2, "state": "C"}])
        assert store.writer.database.one("SELECT count(*) FROM snapshots")[0] < 35
        store.update_batch([sent[1] | {"value": 3, "state": "C"}])
        assert store.forecast().sample_mean == pytest.approx((5 + 400 + 2) / 301)


@pytest.mark.parametrize("keys", [{}, {"key": "key"}])
def test_a_reset_outlasts_corrections_and_rebuilds(path, keys, monkeypatch):
    monkeypatch.setattr(ledger, "PACK_FROM_BATCH", 1)
    key = "K" if keys else None
    with Store(path, id="id", result_status="state", **keys) as store:
        store.update_batch([{"id": "A", "value": 1, "key": "K", "state": "F"}])
        store.reset(key)
        store.update_batch(
            {"id": ["B", "A"], "value": [5, 2], "key": ["K"] * 2, "state": ["F", "C"]}
        )
        assert store.forecast(key).sample_mean == 5
        assert store.rebuild(half_life=9) == 1
        assert store.recent(key)["stage"].to_pylist() == ["final", "reset", "final", "correction"]


def test_a_saved_state_with_ids_carries_on(path, tmp_path):
    sent, true = history(7, 900, "AB")
    updater = ConjugateNormalUpdater(**VERSIONED, monitor=True)
    updater.update_batch(sent[:800])
    updater.save(tmp_path / "state")
    with Store(path, start_from=tmp_path / "state") as store:
        store.update_batch(sent)
        assert state_of(store.updater()) == faultless(true, monitor=True)
        store.rebuild(half_life=7)
        assert state_of(store.updater()) == faultless(true, monitor=True, half_life=7)
    with Store(path, start_from=updater) as store:
        assert len(store) == 800 + len(sent)
    with pytest.raises(StateError, match="already started"):
        Store(path, start_from=ConjugateNormalUpdater())


def test_a_saved_state_without_ids_is_the_ground_of_later_corrections(path):
    (_, backfill), (sent, true) = history(8, 300), history(9, 300)
    updater = ConjugateNormalUpdater(**ROLES, monitor=True)
    updater.update_batch(backfill)
    with Store(path, start_from=updater, id="id", result_status="state") as store:
        store.update_batch(sent)
        updater.update_batch(true)
        assert state_of(store.updater()) == state_of(updater)
        store.rebuild(outlier_level=0.9)
        assert state_of(store.updater()) == state_of(updater)
        with pytest.raises(SettingsError, match="half_life cannot change"):
            store.rebuild(half_life=5)


def test_one_bad_batch_does_not_fail_its_group(path):
    with Store(path, key="key", id="id", strict=True) as store:
        rows = [["A", "1"], ["B", "2"], ["C", "x"], ["D", "3"]]
        a, b, c, d = ({"key": "K", "id": id, "value": value} for id, value in rows)
        outcomes = in_one_commit(store, [[a], [b, c], [{"value": 1}], [d, b]])
        assert [isinstance(each, InputError) for each in outcomes] == [False, True, True, False]
        assert outcomes[3]["n"].to_pylist() == [2, 3]
        assert audit(store)["id"].to_pylist() == ["A", "D", "B"]


def test_threads_share_commits_and_each_result_counts_once(path):
    with Store(path, id="id") as store, ThreadPoolExecutor(8) as threads:

        def send(number):
            (row,) = store.update_batch([{"id": number % 100, "value": number % 100}]).to_pylist()
            assert store.forecast().n >= row["n"]
            return row["status"]

        assert list(threads.map(send, range(200))).count("used") == 100
        assert store.forecast().sample_mean == pytest.approx(49.5)


def test_readers_see_only_commits_while_a_writer_runs(path):
    with Store(path) as store, Store(path, read_only=True) as reader:
        store.update_batch([1, 2])
        trail = reader.audit()
        first = next(trail)

        def before_the_commit(_):
            store.update_batch([3])
            assert (reader.forecast().n, len(reader), len(store)) == (2, 2, 2)

        store.writer.write(before_the_commit)
        assert (reader.forecast().n, len(first), list(trail)) == (3, 2, [])
        with pytest.raises(StateError, match="read_only"):
            reader.update_batch([4])


def test_recent_rows_late_results_and_the_audit_trail(path):
    rows = [
        {"id": "A", "value": "5", "time": "2025-01-02T10:00Z", "mrn": "p1", "unit": "MG/DL"},
        {"id": "B", "value": "<2", "time": "2025-01-02T10:30+01:00"},
        {"id": "C", "value": "lost", "time": "soon"},
        {"id": "A", "value": "6", "time": "2025-01-01T00:00Z", "state": "C"},
    ]
    roles = {"time": "time", "patient": "mrn", "unit": "unit", "result_status": "state"}
    with Store(path, key=["site", "status"], id="id", **roles) as store:
        store.update_batch([row | {"site": "N", "status": "K"} for row in rows])
        store.rebuild()
        assert store.late().to_pylist() == [{"site": "N", "status": "K", "late": 1}]
        trail = audit(store).to_pydict()
        assert store.recent(("N", "K"), 3).equals(audit(store)[1:])
        assert len(store.recent(("N", "Na"))) == 0
    assert trail["value"] == ["5", "<2", "lost", "6"]
    assert trail["status"] == ["used", "censored", "invalid", "corrected"]
    assert trail["late"] == [False, True, False, False]
    assert (trail["place"], trail["replaced_by"]) == ([1, 2, 3, 1], [4, None, None, None])
    assert (trail["patient"][0], trail["unit"][0], trail["sample_mean"][0]) == ("p1", "MG/DL", 5)


def test_inputs_may_name_their_columns_differently(path, root):
    with Store(path, key="label", value="result", threshold=15) as store:
        store.update_batch({"label": ["30341-2"], "result": [30]})
        source = read(root / "streams/sedimentation.hl7")
        for batch in source:
            assert "p_exceed" in store.update_batch(batch, source.settings).schema.names
        assert store.forecasts().select(["label", "n", "sample_mean"]).to_pylist() == [
            {"label": "30341-2", "n": 2, "sample_mean": 25}
        ]
        with pytest.raises(SettingsError, match=r"1 key column \(label\)"):
            store.update_batch({"result": [1]}, key=())


@pytest.mark.filterwarnings("error")
def test_a_remembered_column_is_found_in_any_case_and_in_a_lazy_frame(path):
    Store(path, patient="patient", unit="unit").close()
    with Store(path) as store:
        store.update_batch(pl.LazyFrame({"value": [4.0], "Patient": ["P1"]}))
        assert store.recent()["patient"].to_pylist() == ["P1"]


def test_a_clinical_store_takes_rows_with_only_some_columns(path):
    with Store(path, clinical=True) as store:
        assert store.update_batch([{"analyte": "K", "value": 4}])["n"].to_pylist() == [1]
        with pytest.raises(InputError, match="no column named 'analyte'"):
            store.update_batch([{"value": 4}])


@pytest.mark.parametrize(
    "changed",
    [{"threshold": 4}, {"monitor": False}, {"level": 0.95}, {"overrides": {"K": {"variance": 1}}}],
)
def test_changed_model_settings_are_refused(path, changed):
    Store(path, key="k", threshold=3, monitor=True, level=0.9).close()
    with pytest.raises(SettingsError, match="nextpatient rebuild"):
        Store(path, **changed)
    with Store(path, key="other", threshold=3) as store:
        assert store.settings.level == 0.9


def test_a_second_writer_is_refused_even_by_another_name(path):
    path.with_name("link.db").symlink_to(path)
    with Store(path), pytest.raises(StateError, match="another writer"):
        Store(path.with_name("link.db"))
    with Store(path) as store:
        assert len(store) == 0


@pytest.mark.parametrize("touched", [False, True])
def test_every_file_is_private(path, touched):
    if touched:
        path.touch(0o644)
    with Store(path) as store:
        store.update_batch([1])
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == {f"lab.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-lock")}


def test_foreign_newer_and_damaged_files_are_refused_and_left_alone(path):
    with Store(path) as store:
        store.update_batch(range(2000))
    whole = path.read_bytes()
    with closing(sqlite3.connect(other := path.with_name("other.db"))) as connection:
        connection.execute("CREATE TABLE patients (name)")
    contents = {
        "not a nextpatient store": [b"value\n1\n" * 100, other.read_bytes()],
        "upgrade nextpatient": [whole[:63] + b"\x7f" + whole[64:]],
        "damaged": [whole[:50_000]],
    }
    for message, each in contents.items():
        for content in each:
            path.write_bytes(content)
            with pytest.raises(StateError, match=message):
                Store(path)
            assert path.read_bytes() == content
    with pytest.raises(StateError, match="there is no store"):
        Store(path.with_name("absent.db"), read_only=True)


def test_a_full_disk_loses_nothing_and_the_store_goes_on(path):
    sent, true = history(10, 1500)
    with Store(path, **VERSIONED) as store:
        store.update_batch(sent[:100])
        store.writer.database.all("PRAGMA max_page_count = 40")
        outcomes = in_one_commit(store, [sent[100:101], sent[101:]])
        assert ["disk is full" in str(outcome) for outcome in outcomes] == [True, True]
        assert len(store) == 100
        store.writer.database.all("PRAGMA max_page_count = 100000")
        store.update_batch(sent[100:])
        assert state_of(store.updater()) == faultless(true)


def test_a_restart_loads_only_the_streams_that_it_needs(path):
    with Store(path, key="key") as store:
        store.update_batch({"key": range(3000), "value": range(3000)})
    with Store(path) as store:
        assert store.update_batch({"key": [7], "value": [9]})["sample_mean"].to_pylist() == [8]
        assert store.writer.ledger.streams.count == 2
        with pytest.raises(InputError):
            store.update_batch({"key": [7, 8], "value": ["100", "x"]}, strict=True)
        assert store.writer.ledger.streams.count == 2  # The failure unloads only its own.
        emitted = store.update_batch({"key": [7, 8], "value": [11, 10]})
        assert emitted["sample_mean"].to_pylist() == [9, 9]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_its_parent_goes_on(path):
    with Store(path) as store:
        store.update_batch([1])
        if (child := os.fork()) == 0:
            refusals = 0
            try:
                for use in (lambda: store.update_batch([9]), store.reset, store.rebuild):
                    try:
                        use()
                    except StateError as error:
                        refusals += "forked" in str(error)
                store.close()
            finally:
                os._exit(refusals)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        assert store.update_batch([3])["sample_mean"].to_pylist() == [2]
        assert len(store) == 2


def test_records_of_several_layouts_are_read_by_name(path):
    with Store(path, id="id", result_status="state") as store:
        store.update_batch({"id": ["A", "B"], "value": [1, 2], "state": ["F", "F"]})
        store.rebuild(threshold=2)
        store.update_batch({"id": ["C", "A"], "value": [3, 7], "state": ["F", "C"]})
        store.rebuild(unset=["threshold"])
        assert store.forecast().sample_mean == 4
        assert audit(store)["p_exceed"].is_valid().to_pylist() == [False, False, True, True]
        assert " ".join(cells.AUDITED) in " ".join(audit(store).column_names)


@pytest.mark.parametrize("seed", range(12))
def test_any_jumble_of_versions_agrees_with_the_updater_and_may_be_resent(path, seed, monkeypatch):
    monkeypatch.setattr(StoredLedger, "chunk_rows", 17)
    monkeypatch.setattr(relearning, "SNAPSHOT_EVERY", 2)
    monkeypatch.setattr(ledger, "PACK_EVERY", 9)
    monkeypatch.setattr(ledger, "PACK_FROM_BATCH", 4)
    monkeypatch.setattr(blocks, "BLOCK_RESULTS", 3)
    monkeypatch.setattr(blocks, "_SLICE_RESULTS", 7)
    draw = random.Random(seed)
    choices = {
        "id": [*map(str, range(3 * seed)), "urn:1", "urn:1#a", "urn:1#a#b", "a\0b", "a\0c"],
        "state": "FFFFCCCPPUW",
        "value": [None, "x", "<2", "1", "2", "3", "-4"],
        "key": ["A", "A", "B", None],
        "unit": [None, "g", "g", "mg"],
        "patient": [None, "p", "q"],
    }
    sent = pa.table({name: draw.choices(each, k=120) for name, each in choices.items()})
    settings = VERSIONED | {"half_life": 5, "valid_range": (0, 9), "key": "key" if seed % 4 else ()}
    updater = ConjugateNormalUpdater(**settings)
    expected = updater.update_batch(sent).to_pylist()
    with Store(path, **settings) as store:
        rows = [
            row for piece in pieces(sent, seed) for row in store.update_batch(piece).to_pylist()
        ]
        assert as_in_memory(rows) == as_in_memory(expected)
        assert set(store.update_batch(sent)["status"].to_pylist()) == {"duplicate"}
        assert state_of(store.updater()) == state_of(updater)
        store.rebuild()
        assert state_of(store.updater()) == state_of(updater)


def test_alarms_of_one_key_and_of_all(path):
    values = [i * 7 % 11 + 20 * (i >= 200) for i in range(220)]
    with Store(path, key="key", monitor=True) as store:
        store.update_batch({"key": ["K"] * 220 + ["Na"], "value": [*values, 1]})
        assert store.alarms("K").equals(store.alarms())
        assert store.alarms()["start"].to_pylist() == [201]
        assert len(store.alarms("Na")) == len(store.alarms("unknown")) == 0
    with pytest.raises(StateError, match="closed"):
        store.forecast("K")


def test_unset_overrides_make_way_for_new_ones(path):
    with Store(path, key="key", overrides={"K": {"threshold": 1}}) as store:
        store.rebuild(unset=["overrides"], overrides={"Na": {"threshold": 2}})
        assert store.settings.overrides == {"Na": {"threshold": 2}}


@pytest.mark.parametrize(("first", "later"), [({"key": "ID"}, {}), ({}, {"id": ""})])
def test_a_clinical_column_takes_no_role_that_is_dropped_and_no_second_one(path, first, later):
    Store(path, **first).close()
    with Store(path, clinical=True, **later) as store:
        assert not any((store.settings.id, store.settings.result_status))
        assert store.settings.unit == "unit"


def test_a_windows_network_share_is_refused():
    for local in (r"C:\lab\lab.db", r"\\?\C:\lab\lab.db"):
        refuse_network_share(PureWindowsPath(local))
    for shared in (r"\\server\lab\lab.db", r"\\?\UNC\server\lab\lab.db"):
        with pytest.raises(StateError, match="on a local disk"):
            refuse_network_share(PureWindowsPath(shared))
