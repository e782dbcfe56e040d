"""Wherever an interrupt comes, a call happened wholly or not at all, and the store carries on."""

import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, Store
from nextpatient.engine import compiler
from nextpatient.store import ledger
from tests.histories import state_of
from tests.interrupts import interrupted, points_of

SETTINGS = {"key": "key", "id": "id", "result_status": "state"}
ROW = pa.record_batch({"key": ["K"], "id": [None], "value": [1.0], "state": ["F"]})
HELD = set()


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(compiler, "mode", "interpreted")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "lab.db", **SETTINGS) as store:
        store.writer.database.all("PRAGMA synchronous = OFF")
        yield store


def rows(turn):
    """A new key, a correction of a stored result, a result with no id, and a withdrawn panel."""
    return pa.record_batch(
        {
            "key": [f"K{turn}", f"K{turn - 1}", f"K{turn - 1}", f"K{turn}", None],
            "id": [f"A{turn}", f"A{turn - 1}", None, f"urn:{turn}#a", f"urn:{turn - 1}"],
            "value": [1.0, 2.0, 4.0, 8.0, None],
            "state": ["F", "C", "F", "F", "W"],
        }
    )


def raises(store, call, point):
    """Whether an interrupt made a call raise. If not, the next write raises it and does nothing."""
    if interrupted(call, point):
        return True
    before = len(store)
    try:
        store.update_batch(ROW[:0])
    except KeyboardInterrupt:
        HELD.add(point)
    assert len(store) == before
    return False


def agrees(store, reference):
    with Store(store.path, read_only=True) as reader:
        assert len(reader) == reference.ledger.count
        assert state_of(reader.updater()) == state_of(reference)


def test_update_batch(store, monkeypatch):
    monkeypatch.setattr(ledger, "PACK_FROM_BATCH", 1)
    reference = ConjugateNormalUpdater(**SETTINGS)
    for turn in (-2, -1):
        points = points_of(lambda turn=turn: store.update_batch(rows(turn)))
        reference.update_batch(rows(turn))
    outcomes = set()
    for turn, point in enumerate(points):
        before, expected = len(store), reference.update_batch(rows(turn))
        raised = raises(store, lambda turn=turn: store.update_batch(rows(turn)), point)
        outcomes.add(happened := len(store) > before)
        assert raised != happened, point
        assert happened or store.update_batch(rows(turn)).equals(expected), point
        assert len(store) == reference.ledger.count, point
    assert outcomes == {False, True}
    assert HELD.intersection(points)
    agrees(store, reference)


def test_a_shared_commit_neither_loses_nor_repeats_the_batches_of_others(store):
    reference = ConjugateNormalUpdater(**SETTINGS)
    bad = {"key": ["K", "New"], "id": [*"AB"], "value": ["5", "x"], "state": [*"FF"]}

    def others():
        waiting = [store.batch(ROW), store.batch(bad, strict=True)]
        store.writer.queue(waiting)
        return waiting

    for _ in range(2):
        others()
        points = points_of(lambda: store.update_batch(ROW))
    for point in points:
        if point.file.startswith(("store", "engine/transaction")):
            before, waiting = len(store), others()
            raised = raises(store, lambda: store.update_batch(ROW), point)
            store.writer.commit(waiting)
            assert waiting[0].outcome["n"].to_pylist() == [before + 1], point
            assert "'x'" in str(waiting[1].outcome), point
            assert len(store) - before == 2 - raised, point
    reference.update_batch(pa.concat_batches([ROW] * len(store)))
    agrees(store, reference)


def test_reset(store):
    store.update_batch(ROW)
    for point in points_of(lambda: store.reset("K")):
        n, before = store.update_batch(ROW)["n"][0].as_py(), len(store)
        raised = raises(store, lambda: store.reset("K"), point)
        assert len(store) == before + (not raised), point
        expected = n + 1 if raised else 1
        assert store.update_batch(ROW)["n"].to_pylist() == [expected], point
        assert store.forecast("K").n == expected, point


def test_an_action_that_changes_no_stream(store):
    store.update_batch(ROW)
    done = 0
    for point in points_of(lambda: store.mark("K", "Lot 7")):
        done += not raises(store, lambda: store.mark("K", "Lot 7"), point)
        assert len(store.actions("K")) == 1 + done, point


def test_closing_raises_an_interrupt_that_no_later_write_has(tmp_path):
    store = Store(tmp_path / "lab.db", **SETTINGS)
    store.update_batch(ROW)
    last = points_of(lambda: store.update_batch(ROW))[-1]
    assert not interrupted(lambda: store.update_batch(ROW), last)
    with pytest.raises(KeyboardInterrupt):
        store.close()
    with Store(store.path) as store:
        assert len(store) == 3


def test_rebuild(store):
    store.update_batch(pa.concat_batches([rows(0), rows(1)]))
    store.rebuild(threshold=0.5)
    blank, outcomes = [{"key": "K0", "id": None, "value": None, "state": "F"}], set()
    points = points_of(lambda: store.rebuild(threshold=1.5))
    for threshold, point in enumerate(each for each in points if each.file.startswith("store")):
        raised = raises(store, lambda limit=threshold: store.rebuild(threshold=limit), point)
        committed = store.updater()
        outcomes.add(raised)
        assert raised != (committed.settings.threshold == threshold), point
        assert store.settings.threshold == committed.settings.threshold, point
        (emitted,) = store.update_batch(blank).to_pylist()
        assert (emitted["n"], emitted["p_exceed"]) == (2, committed.forecast("K0").p_exceed), point
    assert outcomes == {False, True}
