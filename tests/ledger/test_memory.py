from functools import partial

import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError
from nextpatient.engine import compiler
from nextpatient.ledger import memory
from tests.histories import MODELS, ROLES, VERSIONED, faultless, history, pieces, state_of
from tests.interrupts import interrupted, points_of


@pytest.mark.parametrize("model", MODELS)
def test_the_state_is_that_of_a_run_in_which_no_wrong_value_came(model):
    sent, true = history(1, 2500, "AB", revised=0.05)
    updater = ConjugateNormalUpdater(**VERSIONED, **model)
    emitted = updater.update_batch(sent)
    assert state_of(updater) == faultless(true, **model)
    assert {"corrected", "withdrawn", "duplicate", "pending"} <= set(emitted["status"].to_pylist())
    assert set(updater.update_batch(sent)["status"].to_pylist()) == {"duplicate"}
    assert state_of(updater) == faultless(true, **model)


@pytest.mark.parametrize("model", MODELS)
def test_chunks_save_points_and_single_calls_give_the_same_rows(model):
    sent, _ = history(2, 400)
    whole, chunked, single = (ConjugateNormalUpdater(**VERSIONED, **model) for _ in range(3))
    expected, rows = whole.update_batch(sent).to_pylist(), []
    for piece in pieces(sent, 2, most=60):
        rows += chunked.update_batch(piece).to_pylist()
        chunked = ConjugateNormalUpdater.from_bytes(chunked.to_bytes())
    singles = [
        single.update(result_status=row.pop("state"), **row).to_dict() for row in sent.to_pylist()
    ]
    assert rows == singles == expected
    assert whole.to_bytes() == chunked.to_bytes() == single.to_bytes()


def test_interpreted_kernels_agree(engine):
    sent, true = history(3, 60, revised=0.4)
    updater = ConjugateNormalUpdater(**VERSIONED)
    updater.update_batch(sent)
    assert state_of(updater) == faultless(true)


@pytest.mark.parametrize("revised", [0, 0.2])
def test_a_call_that_raises_leaves_the_ledger_as_it_was(revised):
    sent, true = history(4, 1500, "A", revised)
    updater = ConjugateNormalUpdater(**VERSIONED, strict=True, monitor=True)
    updater.update_batch(sent[:900])
    before = updater.to_bytes()
    bad = pa.Table.from_pylist([{"id": "x", "value": "?", "key": "New"}], sent.schema)
    with pytest.raises(InputError, match=rf"row {len(sent) - 899} .*'\?'"):
        updater.update_batch(pa.concat_tables([sent[900:], bad]))
    with pytest.raises(InputError, match="'lost'"):
        updater.update("lost", "A", id="r5", result_status="corrected")
    assert updater.to_bytes() == before
    updater.update_batch(sent[900:])
    assert state_of(updater) == faultless(true, monitor=True)


@pytest.mark.parametrize(
    ("row", "reason"),
    [({"id": "A", "result_status": "lost"}, "other than final"), ({"result_status": "C"}, "no id")],
)
def test_strict_names_the_ledgers_own_reason(row, reason):
    with pytest.raises(InputError, match=reason):
        ConjugateNormalUpdater(id="id", strict=True).update(1.0, **row)


@pytest.mark.parametrize("wrong", [20, 120])
def test_a_reset_keeps_its_place(wrong):
    values = [i * 7 % 11 + 20.0 * (50 < i < 100) for i in range(150)]
    updater = ConjugateNormalUpdater(**VERSIONED, monitor=True)
    plain = ConjugateNormalUpdater(**ROLES, monitor=True)
    for number, value in enumerate(values):
        if number == 100:
            updater.reset("K")
            plain.reset("K")
        updater.update(999.0 if number == wrong else value, "K", id=number)
        plain.update(value, "K")
    updater = ConjugateNormalUpdater.from_bytes(updater.to_bytes())
    assert updater.update(values[wrong], "K", id=wrong, result_status="C").n == 50
    assert state_of(updater) == state_of(plain)


def test_an_alarm_that_a_correction_brings_to_light_is_on_its_row():
    updater = ConjugateNormalUpdater(id="id", monitor=True)
    for number in range(240):
        assert updater.update(number * 7 % 11, id=number).alarm is None
    for number in range(200, 215):
        if alarm := updater.update(40 + number % 3, id=number, result_status="C").alarm:
            break
    assert [alarm] == updater.alarms()["kind"].to_pylist() == ["mean_up"]


def test_an_id_needs_the_setting():
    updater = ConjugateNormalUpdater()
    updater.update(1.0)
    with pytest.raises(SettingsError, match="keeps no ids"):
        updater.update(1.0, id="A")


def test_a_row_with_no_id_survives_a_later_correction():
    updater = ConjugateNormalUpdater(id="id")
    for value, name in [(100.0, "A"), (2.0, None), (3.0, None)]:
        updater.update(value, id=name)
    assert updater.update(1.0, id="A", result_status="C").sample_mean == 2


def test_the_rows_that_stand_are_as_reported_and_in_their_places():
    updater = ConjugateNormalUpdater(id="id", result_status="state")
    updater.update_batch({"id": [*"ABCAB"], "value": [1, 2, 3, 9, None], "state": [*"FFFCW"]})
    assert updater.ledger.standing().values.tolist() == [9, 3]


def test_an_interrupt_anywhere_in_the_ledger_leaves_it_as_it_was(monkeypatch):
    monkeypatch.setattr(compiler, "mode", "interpreted")
    updater = ConjugateNormalUpdater(key="key", id="id", result_status="state")
    updater.update_batch(
        {"key": ["K"] * 2, "id": ["A", "urn:1#a"], "value": [1, 2], "state": [*"FF"]}
    )
    before = updater.to_bytes()
    batch = {"key": [*"KNK"], "id": ["A", "B", "urn:1"], "value": [3, 4, 5], "state": [*"CFW"]}
    unbroken = ConjugateNormalUpdater.from_bytes(before)
    for point in points_of(lambda: unbroken.update_batch(batch)):
        if point.file.startswith("ledger"):
            updater = ConjugateNormalUpdater.from_bytes(before)
            assert interrupted(partial(updater.update_batch, batch), point)
            assert updater.to_bytes() == before, point
            updater.update_batch(batch)
            assert updater.to_bytes() == unbroken.to_bytes(), point


@pytest.mark.parametrize("roles", [{}, {"patient": "patient", "adjust_for": "ward"}])
def test_results_that_come_alone_leave_the_ledger_that_a_batch_does(roles, monkeypatch):
    monkeypatch.setattr(compiler, "mode", "compiled")
    monkeypatch.setattr(memory, "MARK_EVERY", 7)
    settings = {role: role for role in ("key", "id", "result_status", "unit", "time")} | roles
    settings["version"] = "version"
    settings |= {"expected_unit": "g", "unit_factors": {"mg": 0.001}, "threshold": 5}
    odd = {
        3: {"value": "lost"},
        4: {"value": None},
        5: {"id": None},
        6: {"value": 4100, "unit": "mg"},
        7: {"unit": "mol"},
        8: {"value": "<3"},
        9: {"key": None},
        10: {"result_status": "P"},
        11: {"version": "3"},
        12: {"version": "2024-01-02T03:04:05.0000061"},
        13: {"version": "1700000000000000003"},
        14: {"version": "latest"},
    }
    rows = []
    for at in range(130):
        row = {"value": 4 + at % 9 / 10, "key": "KN"[at % 2], "id": f"R{at}", "unit": "g"}
        row |= {"result_status": "F", "time": f"2024-01-01 {at // 60:02}:{at % 60:02}"}
        row |= {"patient": f"P{at % 40}", "ward": f"W{at % 3}"} if roles else {}
        rows.append(row | odd.get(at % 23, {}))
        if at % 17 == 16:
            rows += [rows[-2], rows[-1] | {"value": 5.5, "result_status": "C"}]

    single, batch = (ConjugateNormalUpdater(**settings) for _ in range(2))
    for row, right in zip(rows, batch.update_batch(rows).to_pylist(), strict=True):
        given = {"adjust_for" if name == "ward" else name: cell for name, cell in row.items()}
        assert single.update(**given).to_dict() == right
        single.forecast("K")
    assert single.to_bytes() == batch.to_bytes()
