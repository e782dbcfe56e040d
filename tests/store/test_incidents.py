"""Whatever is corrected or rebuilt, a store's alarms stay on record, and it misses no later one."""

import random
from datetime import timedelta

import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, Store
from nextpatient.engine import compiler
from tests.histories import state_of
from tests.store.faults import SETTINGS, START, last_alarm, listed, record_of, results

FAULT = results(200, 230, 8)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """These tests learn one stream again and again."""
    monkeypatch.setattr(compiler, "mode", "compiled")


@pytest.fixture
def store(tmp_path):
    """A stream whose last 30 results read 4 sd high."""
    with Store(tmp_path / "lab.db", **SETTINGS) as store:
        store.update_batch(results(0, 5, key="K") + results(0, 200) + FAULT)
        yield store


def outcomes(store):
    return store.alarms("Na")["outcome"].to_pylist()


def agrees(store, emitted=None):
    """Whether every door gives the `drift` of the record."""
    alarms = store.alarms("Na").to_pylist()
    (standing,) = [each["kind"] for each in alarms if not each["outcome"]] or [None]
    said = [store.forecast("Na").drift, store.forecasts()["drift"][-1].as_py()]
    return {*said, emitted["drift"][-1].as_py() if emitted else standing} == {standing}


def opens_an_incident(store, rows):
    """Whether some results raise an alarm whose id is new."""
    known = {*store.alarms("Na")["alarm_id"].to_pylist()}
    emitted = store.update_batch(rows)
    raised = emitted["alarm"].null_count < len(emitted)
    return raised and last_alarm(store)["alarm_id"] not in known and agrees(store, emitted)


def test_with_no_corrections_the_record_is_what_an_updater_finds(tmp_path):
    rows = results(0, 200) + FAULT + results(230, 400) + results(400, 450, -8)
    rows += results(450, 520, 8)
    updater = ConjugateNormalUpdater(**SETTINGS, threshold=145)
    expected = updater.update_batch(rows).to_pylist()
    with Store(tmp_path / "lab.db", **SETTINGS, threshold=145) as store:
        emitted = [store.update_batch(rows[at : at + 7]) for at in range(0, len(rows), 7)]
        assert pa.concat_tables(emitted).to_pylist() == expected
        kept, found = (each.alarms().drop_columns("mixed") for each in (store, updater))
    assert kept.schema == found.schema
    assert kept.to_pylist() == found.to_pylist()
    assert kept["outcome"].to_pylist() == ["recovered", "superseded", None]


@pytest.mark.parametrize("order", ["first to last", "last to first", "shuffled", "at once"])
def test_reruns_leave_the_alarm_its_id_its_size_and_its_list(store, order):
    before, reruns = last_alarm(store), results(200, 230, state="C")
    reported = listed(store, alarm_id := before["alarm_id"])
    store.acknowledge(alarm_id, "Ana")
    if order == "shuffled":
        random.Random(1).shuffle(reruns)
    reruns, size = reruns[:: -1 if order == "last to first" else 1], 30 if order == "at once" else 1
    for done in range(size, 31, size):
        emitted = store.update_batch(reruns[done - size : done])
        rows = store.affected(alarm_id).to_pylist()
        assert {row["id"]: float(row["rerun_value"]) for row in rows if row["rerun"]} == {
            row["id"]: row["value"] for row in reruns[:done]
        }
        assert (listed(store, alarm_id), agrees(store, emitted)) == (reported, True)
        if order == "first to last" and done < 28:
            assert outcomes(store) == [None]
    ending = {"outcome": "corrected", "ended": 230}
    assert store.alarms("Na").to_pylist() == [before | ending]
    assert store.actions("Na")["alarm_id"].to_pylist() == [alarm_id]

    faultless = ConjugateNormalUpdater(key="key", time="time", monitor=True)
    faultless.update_batch(results(0, 5, key="K") + results(0, 230))
    assert state_of(store.updater()) == state_of(faultless)
    assert opens_an_incident(store, results(230, 260, 8))


def test_a_fault_that_goes_on_during_the_reruns_is_the_same_incident(store):
    for at in range(0, 28, 4):
        store.update_batch(results(200 + at, 204 + at, state="C"))
    emitted = store.update_batch(results(230, 260, 8))
    assert (outcomes(store), emitted["alarm"].null_count) == ([None], 30)
    store.update_batch(results(260, 400))
    assert outcomes(store) == ["recovered"]


@pytest.mark.parametrize("step", [1, -1])
def test_reruns_after_a_recovery_open_nothing_and_hide_no_relapse(store, step):
    at = 230
    while not last_alarm(store)["outcome"]:
        store.update_batch(results(at, at := at + 1))
    before = record_of(store)
    for rerun in results(200, 222, state="C")[::step]:
        assert agrees(store, store.update_batch([rerun]))
        assert record_of(store) == before
    assert opens_an_incident(store, results(at, at + 30, 8))


def test_a_recovery_that_is_withdrawn_stays_on_record_and_hides_no_relapse(store):
    store.update_batch(results(230, 330))
    before = record_of(store)
    assert agrees(store, store.update_batch(results(235, 330, state="W")[::-1]))
    assert (record_of(store), store.updater().forecast("Na").drift) == (before, "mean_up")
    assert agrees(store, store.update_batch(results(330, 335)))
    assert opens_an_incident(store, results(335, 345, 8))
    assert [name for name, _ in listed(store, last_alarm(store)["alarm_id"])][-10] == "Na335"
    store.update_batch(results(345, 500))
    assert (outcomes(store)[0], outcomes(store)[-1]) == ("recovered", "recovered")


def test_a_later_alarm_at_the_same_n_has_another_id(store):
    old = last_alarm(store)
    store.acknowledge(old["alarm_id"], "Ana")
    store.update_batch(results(200, 230, state="W"))
    assert {*store.affected(old["alarm_id"])["rerun"].to_pylist()[-30:]} == {"withdrawn"}
    assert opens_an_incident(store, [row | {"id": f"{row['id']}b"} for row in FAULT])
    assert (last_alarm(store)["n"], outcomes(store)) == (old["n"], ["corrected", None])


def test_an_alarm_and_the_corrections_that_remove_it_may_share_a_batch(tmp_path):
    with Store(tmp_path / "lab.db", **SETTINGS) as store:
        store.update_batch(results(0, 200) + FAULT + results(200, 230, state="C"))
        ((_, outcome, rows),) = record_of(store)
    assert (outcome, rows[-30:]) == ("corrected", [(r["id"], f"{r['value']:g}") for r in FAULT])


@pytest.mark.parametrize("restart", [False, True])
def test_corrections_that_reveal_a_fault_open_one_incident(tmp_path, restart):
    with Store(tmp_path / "lab.db", **SETTINGS, restart_on_alarm=restart) as store:
        store.update_batch(results(0, 230))
        emitted = store.update_batch(results(200, 230, 8, state="C")[::-1])
        assert emitted["alarm"].drop_null().to_pylist() == ["mean_up"]
        assert outcomes(store) == ["accepted" if restart else None]


@pytest.mark.parametrize("ending", ["recovered", "accepted", "reset", "superseded"])
def test_an_incident_that_the_monitor_no_longer_sees_stands_and_can_end(store, ending):
    before = record_of(store)
    store.rebuild(monitor=False)
    store.set_thresholds("Na", threshold=150)
    assert record_of(store) == before
    store.update_batch(results(230, 240, 8))
    assert outcomes(store) == [None]
    if ending == "recovered":
        store.update_batch(results(240, 280))
    elif ending == "superseded":
        store.update_batch(results(240, 280, 40))
    else:
        {"accepted": store.accept, "reset": store.reset}[ending]("Na")
    store.rebuild(monitor=True)
    assert (outcomes(store)[0], agrees(store)) == (ending, True)


@pytest.mark.parametrize(
    "changes",
    [{}, {"false_alarm_every": 1e9}, {"valid_range": (138, 200)}, {"restart_on_alarm": True}],
    ids=str,
)
def test_a_rebuild_changes_no_past_incident(store, changes):
    store.update_batch(results(230, 400) + results(400, 440, 8))
    store.accept("Na")
    store.update_batch(results(440, 600, 8))
    before, alarms = record_of(store), store.alarms()
    store.rebuild(**changes)
    store.update_batch(results(599, 600, 9, state="C") + results(3, 4, state="W"))
    assert (record_of(store), agrees(store)) == (before, True)
    assert store.alarms().equals(alarms)
    assert opens_an_incident(store, results(600, 630, 18))


@pytest.mark.parametrize("late", ["in the rebuild", "after it"])
def test_a_change_that_was_accepted_at_once_never_stands_again(tmp_path, late):
    with Store(tmp_path / "lab.db", **SETTINGS, restart_on_alarm=True) as store:
        store.update_batch(results(0, at := 200))
        while not len(store.alarms()):
            store.update_batch(results(at, at := at + 1, 5))
        if late == "in the rebuild":
            store.update_batch(results(at, at := at + 100, 5))
        store.rebuild(restart_on_alarm=False, false_alarm_every=1e9)
        for start in range(at, at + 200, 5):
            emitted = store.update_batch(results(start, start + 5, 5))
            assert emitted["alarm"].null_count == emitted["drift"].null_count == 5
        live = state_of(store.updater())
        store.rebuild()
        assert (outcomes(store), state_of(store.updater())) == (["accepted"], live)
        assert opens_an_incident(store, results(at + 200, at + 230, 15))


def test_a_monitor_that_is_set_later_lists_the_past_alarms(tmp_path):
    with Store(tmp_path / "lab.db", **SETTINGS | {"monitor": False}) as store:
        store.update_batch(results(0, 200) + FAULT + results(230, 400) + results(400, 430, -8))
        store.rebuild(monitor=True)
        assert (outcomes(store), agrees(store)) == (["recovered", None], True)
        assert {row["id"] for row in FAULT} <= {name for name, _ in record_of(store)[0][2]}


def test_the_alarms_of_a_saved_state_are_on_record(tmp_path):
    updater = ConjugateNormalUpdater(key="key", monitor=True)
    updater.update_batch(results(0, 200) + FAULT + results(230, 400) + results(400, 430, -8))
    with Store(tmp_path / "lab.db", start_from=updater, id="id") as store:
        assert store.alarms().to_pylist() == updater.alarms().to_pylist()
        store.update_batch(results(430, 432, -8))
        store.rebuild()
        old, standing = store.alarms()["alarm_id"].to_pylist()
        assert (len(store.affected(old)), store.affected(standing)["n"].to_pylist()) == (
            0,
            [431, 432],
        )
        store.update_batch(results(432, 600))
        assert outcomes(store) == ["recovered", "recovered"]


def test_the_list_has_local_times_the_marks_and_the_ending(tmp_path):
    settings = SETTINGS | {"timezone": "Europe/Paris", "unit": "unit", "patient": "who"}
    settings |= {"expected_unit": "mmol/L", "unit_factors": {"mol/L": 1000}}
    with Store(tmp_path / "lab.db", **settings) as store:
        rows = results(0, 200) + results(200, 230, 8)
        rows[225] |= {"unit": "mg/dL"}
        store.update_batch([*rows, rows[229] | {"state": "C", "unit": "mol/L", "value": 0.14}])
        store.mark("Na", "New electrode")
        store.update_batch(results(230, 400))
        alarm = last_alarm(store)
        by_id = {row["id"]: row for row in store.affected(alarm["alarm_id"]).to_pylist()}
        trail = {row["number"]: row for row in pa.Table.from_batches(store.audit()).to_pylist()}
    assert all(trail[row["number"]]["value"] == row["value"] for row in by_id.values())
    counted = [row["n"] for row in by_id.values() if row["n"]]
    assert counted == [*range(alarm["earliest_start"], alarm["ended"] + 1)]
    raised = [row["n"] for row in by_id.values() if row["raised_it"]]
    assert raised == [*range(alarm["start"], alarm["n"] + 1)]
    assert (by_id["Na225"]["status"], by_id["Na225"]["n"]) == ("wrong_unit", None)
    assert (by_id["Na229"]["rerun_value"], by_id["Na229"]["rerun_unit"]) == ("0.14", "mol/L")
    assert (by_id["Na229"]["after_mark"], by_id["Na230"]["after_mark"]) == (None, "New electrode")
    first, last = by_id["Na200"], [*by_id.values()][-1]
    assert (first["time"], first["time"].utcoffset()) == (
        START + timedelta(hours=200),
        timedelta(hours=2),
    )
    assert (first["outcome"], first["ended_time"]) == ("recovered", last["time"])


def test_a_correction_from_before_the_alarm_is_listed_as_it_was_then(tmp_path):
    settings = SETTINGS | {"unit": "unit", "expected_unit": "mM", "unit_factors": {"M": 1000}}
    with Store(tmp_path / "lab.db", **settings) as store:
        store.update_batch(results(0, 200) + results(0, 2, key="K"))
        moved = {"key": "Na", "state": "C", "value": 0.15, "unit": "M"}
        store.update_batch([row | moved for row in results(0, 2, key="K")])
        store.update_batch(FAULT)
        rows = store.affected(store.alarms("Na")["alarm_id"][0].as_py()).to_pylist()
    assert [(row["result"], row["rerun"]) for row in rows if row["id"] == "K1"] == [(150, None)]


@pytest.mark.parametrize("seed", range(6))
def test_through_any_history_the_record_only_grows_and_hides_no_new_alarm(tmp_path, seed):
    draw, level, at, ended = random.Random(seed), 0, 200, {}
    store = Store(tmp_path / "lab.db", **SETTINGS, patient="who" if seed % 2 else None)
    store.update_batch(results(0, at))
    for _ in range(25):
        step, emitted = draw.choice("rrrsccwabo"), None
        if step in "rs":
            level = draw.choice([0, 0, 3, 8, -8]) if step == "s" else level
            emitted = store.update_batch(results(at, at := at + draw.choice([3, 30, 90]), level))
        elif step in "cw":
            first = max(at - draw.choice([2, 20, 150]), 100)
            rows = results(first, min(first + 15, at), draw.random(), state=step.upper())
            store.update_batch(rows)
        elif step == "a" and None in outcomes(store):
            store.accept("Na")
        elif step == "b":
            store.rebuild(false_alarm_every=draw.choice([500, 1e4, 1e9]))
        elif step == "o":
            live = state_of(store.writer.ledger.updater) if store.writer.ledger else None
            store.close()
            store = Store(store.path)
            assert live in (None, "[]", state_of(store.updater()))
        now = {alarm_id: (outcome, rows) for alarm_id, outcome, rows in record_of(store)}
        assert all(now[name] == was if was[0] else name in now for name, was in ended.items())
        assert agrees(store, emitted)
        ended = now
    with store:
        store.update_batch(results(at, at + 100, level))
        shifted = results(at + 100, at + 130, -20 if level > 0 else 20)
        assert opens_an_incident(store, shifted)
