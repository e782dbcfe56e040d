"""Streams of many patients go back to marks, where others go back to snapshots."""

import numpy as np
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, Store
from nextpatient.engine import compiler, journal, streams
from nextpatient.engine.state import COMPONENTS
from nextpatient.ledger import flow, relearning

SETTINGS = {"key": "key", "patient": "patient", "adjust_for": "ward", "threshold": 5}
ROLES = {"id": "id", "result_status": "state", "strict": True}


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(compiler, "mode", "compiled")
    monkeypatch.setattr(streams, "MANY_PATIENTS", 20)
    monkeypatch.setattr(flow, "MARK_EVERY", 16)
    monkeypatch.setattr(relearning, "SNAPSHOT_EVERY", 4)


def result(draw, number):
    """A synthetic final result."""
    row = {"key": "KKN"[number % 3], "value": round(draw.normal(4, 0.5), 1), "id": number}
    return row | {"patient": int(draw.integers(150)), "ward": int(draw.integers(3)), "state": "F"}


def state_of(target):
    own = (target.updater() if isinstance(target, Store) else target).streams
    return own.export(own.in_order())


def test_a_copy_has_every_component_of_a_patient():
    kept = {name for name, component in COMPONENTS.items() if component.per == "patient"}
    assert journal.Copy.__annotations__.keys() == {"member", *kept}


@pytest.mark.parametrize("copies", [40, 4000])
@pytest.mark.parametrize("monitor", [False, True])
@pytest.mark.parametrize("stored", [False, True])
def test_revisions_leave_what_the_right_results_would(
    stored, monitor, copies, monkeypatch, tmp_path
):
    monkeypatch.setattr(journal, "COPIES", copies)
    draw, settings = np.random.default_rng(copies), SETTINGS | {"monitor": monitor}
    target = ConjugateNormalUpdater(**settings, **ROLES)
    target = Store(tmp_path / "lab.db", **settings, **ROLES) if stored else target
    standing = {}
    for turn in range(40):
        rows = [result(draw, number) for number in range(12 * turn, 12 * turn + 12)]
        standing |= {row["id"]: row for row in rows}
        for back in draw.geometric(0.02, 2 * (turn > 5)):
            old = [*standing.values()][-min(back, len(standing))]
            change = {"patient": 1000 + turn} if back % 2 else {}
            standing[old["id"]] = old | change | {"value": old["value"] + 0.1, "state": "C"}
            rows.append(standing[old["id"]] if back % 5 else old | {"state": "W"})
            if not back % 5:
                del standing[old["id"]]
        if turn % 7 == 0:
            with pytest.raises(InputError):
                target.update_batch([*rows, result(draw, -1) | {"value": "lost"}])
        if stored or turn % 2:
            target.update_batch(rows)
        for row in rows if not (stored or turn % 2) else ():
            own = {"result_status": row["state"], "adjust_for": row["ward"]}
            target.update(row["value"], row["key"], patient=row["patient"], id=row["id"], **own)
        if stored and turn == 25:
            target.close()
            target = Store(tmp_path / "lab.db", strict=True)

    right = ConjugateNormalUpdater(**settings, result_status="", id="")
    right.update_batch([*standing.values()])
    assert state_of(target) == state_of(right)
    if stored:
        own = target.writer.ledger.streams
        assert own.export(own.in_order()) == state_of(right)
        target.close()


@pytest.mark.parametrize("stored", [False, True])
def test_a_recent_correction_neither_reads_nor_writes_every_patient(stored, monkeypatch, tmp_path):
    draw, updater = np.random.default_rng(0), ConjugateNormalUpdater(**SETTINGS, **ROLES)
    rows = [result(draw, number) | {"key": "K", "patient": number} for number in range(900)]
    with Store(tmp_path / "lab.db", **SETTINGS, **ROLES) as store:
        target, learned, learn = store if stored else updater, [], flow.learn
        for start in range(0, 900, 20):
            target.update_batch(rows[start : start + 20])
        monkeypatch.setattr(flow, "learn", lambda s, e: learned.append(len(e)) or learn(s, e))
        ledger = store.writer.ledger if stored else updater.ledger
        monkeypatch.setattr(ledger, "snapshot_before", None)
        monkeypatch.setattr(ledger, "_take_snapshots", None)
        emitted = target.update_batch([rows[-5] | {"value": 9, "state": "C"}])
    assert emitted["status"].to_pylist() == ["corrected"]
    assert 5 <= sum(learned) <= 20
