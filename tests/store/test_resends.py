"""A resend gets the answer that its sender may never have had."""

from io import BytesIO

import pytest

from nextpatient import ConjugateNormalUpdater, Store, read
from nextpatient.store.ledger import StoredLedger
from tests.histories import VERSIONED, history, pieces
from tests.laboratory import hl7, order
from tests.store.faults import SETTINGS, results


def as_resent(emitted):
    return [row | {"status": "duplicate"} for row in emitted.to_pylist()]


@pytest.mark.parametrize("columns", [None, ["status", "n", "df", "outlier", "alarm"]])
def test_after_a_restart_and_a_rebuild(tmp_path, columns, engine):
    rows = results(0, 100) + results(100, 120, 12)
    with Store(tmp_path / "lab.db", **SETTINGS, columns=columns) as store:
        first = store.update_batch(rows)
        store.rebuild(half_life=20)
    with Store(tmp_path / "lab.db", columns=columns) as store:
        assert store.update_batch(rows).to_pylist() == as_resent(first)
        assert first["alarm"].drop_null().to_pylist() == store.alarms()["kind"].to_pylist() != []


def test_corrections_withdrawals_and_releases_in_any_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(StoredLedger, "chunk_rows", 50)
    sent, _ = history(2, 200)
    first = {}
    with Store(tmp_path / "lab.db", **VERSIONED) as store:
        for piece in [*pieces(sent, 2, most=80), sent]:
            for row, answer in zip(
                piece.to_pylist(), store.update_batch(piece).to_pylist(), strict=True
            ):
                answer.pop("status")
                assert first.setdefault(repr(row), answer) == answer


def test_a_message_that_is_sent_again_at_a_later_time(tmp_path):
    def send(value, filler, sent):
        source = read(BytesIO(hl7(order((value, "F"), filler=filler), sent=sent).encode()))
        return store.update_batch(next(iter(source)), source.settings)

    with Store(tmp_path / "lab.db", clinical=True) as store:
        first = send(4, "A1", "20250101120000")
        send(6, "A2", "20250101120100")
        assert send(4, "A1", "20250101120200").to_pylist() == as_resent(first)


def test_what_was_never_answered(tmp_path):
    updater = ConjugateNormalUpdater(id="id")
    updater.update_batch({"id": ["A", "B"], "value": [1, 3]})
    with Store(tmp_path / "lab.db", start_from=updater) as store:
        store.update_batch({"id": ["C"], "value": [5]})
        resent = store.update_batch({"id": ["A", "C"], "value": [1, 5]}, columns=["n", "df"])
    assert resent.to_pylist() == [{"n": 3, "df": 2}, {"n": 3, "df": None}]
