"""Actions on synthetic streams whose faults are known."""

import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError, Store
from nextpatient.store.actions import Request
from tests.histories import ROLES, VERSIONED, faultless, history, state_of
from tests.released.make import HERE
from tests.store.faults import SETTINGS, last_alarm, results


@pytest.fixture
def store(tmp_path):
    """A stream whose alarm stands, after a shift of 3 sd at its 101st result."""
    with Store(tmp_path / "lab.db", **SETTINGS, threshold=145) as store:
        store.update_batch(results(0, 5, key="K") + results(0, 100) + results(100, 120, 6))
        yield store


def acknowledged(store):
    return [row["alarm_id"] for row in store.actions("Na").to_pylist() if row["by"] == "Ana"]


def audit(store):
    return pa.Table.from_batches(store.audit()).to_pylist()


@pytest.mark.parametrize("then", [[(0, 60), (6, 20)], [(-6, 40)]], ids=["again", "overcorrected"])
def test_the_next_alarm_is_not_acknowledged(store, then):
    old, at = last_alarm(store)["alarm_id"], 123
    store.update_batch(results(120, at, then[0][0]))
    store.acknowledge(old, "Ana")
    for bias, count in then:
        store.update_batch(results(at, at := at + count, bias))
    assert (last_alarm(store)["alarm_id"] != old, acknowledged(store)) == (True, [old])


def test_a_second_acknowledgement_is_told_of_the_first(store):
    alarm_id = last_alarm(store)["alarm_id"]
    for _ in range(2):
        store.acknowledge(alarm_id, "Ana", "Running controls")
    with pytest.raises(InputError, match=r"Ana acknowledged this alarm on .*Running controls"):
        store.acknowledge(alarm_id, "Ben")
    with pytest.raises(InputError, match="no alarm 'nothing'"):
        store.acknowledge("nothing", "Ana")
    assert store.actions("Na")["by"].to_pylist() == ["Ana"]


ACTIONS = {
    "accepted the new level": lambda store, by, request: store.accept("Na", by, request=request),
    "added a mark": lambda store, by, request: store.mark("Na", "Lot 7", by, request=request),
    "reset this stream": lambda store, by, request: store.reset("Na", by, request=request),
    "changed the thresholds": lambda store, by, request: store.set_thresholds(
        "Na", by, request=request, threshold=140 + len(by)
    ),
}


@pytest.mark.parametrize("done", ACTIONS)
def test_a_request_is_done_once_and_not_over_another_persons(store, done):
    store.mark("K", "On another stream", "Cy")
    for _ in range(2):
        ACTIONS[done](store, "Ana", Request("first", after=0))
    with pytest.raises(InputError, match=f"^Ana {done} on "):
        ACTIONS[done](store, "Bernd", Request("second", after=0))
    assert store.actions("Na")["by"].to_pylist() == ["Ana"]


def test_two_people_may_each_change_another_limit(store):
    store.set_thresholds("Na", "Ana", request=Request(after=0), threshold=147)
    store.set_thresholds("Na", "Ben", request=Request(after=0), lower_threshold=133)
    limits = store.forecast("Na").settings
    assert (limits.lower_threshold, limits.threshold) == (133, 147)


def course(store, name, last=None):
    with store.review() as review:
        return pa.Table.from_batches([each.results for each in review.course(name, last)])


def test_a_course_agrees_with_the_results_that_stand(tmp_path):
    sent, true = history(3, 900, "AB", revised=0.03)
    with Store(tmp_path / "lab.db", **VERSIONED) as store:
        for start in range(0, len(sent), 100):
            store.update_batch(sent[start : start + 100])
        whole, last = course(store, b"A"), course(store, b"A", 30)
    emitted = ConjugateNormalUpdater(**ROLES).update_batch(true.filter(pc.equal(true["key"], "A")))
    ranked = [each in ("used", "censored", "implausible") for each in emitted["status"].to_pylist()]
    assert whole["upper"].to_pylist()[1:] == emitted.filter(ranked)["upper"].to_pylist()[:-1]
    assert last.drop_columns("n").to_pylist() == whole.drop_columns("n").to_pylist()[-30:]


def test_a_course_gains_a_result_that_a_correction_moves_into_its_stream(store):
    store.update_batch([results(0, 1, key="K", state="C")[0] | {"key": "Na"}])
    assert len(course(store, b"Na")) == 121


def test_alarms_are_found_among_results_that_follow_a_snapshot_or_a_saved_state(tmp_path):
    updater = ConjugateNormalUpdater(key="key", monitor=True)
    updater.update_batch(results(0, 100))
    with Store(tmp_path / "lab.db", start_from=updater, id="id") as store:
        store.update_batch(results(100, 700))
        store.update_batch(results(700, 720, 6))
    with Store(tmp_path / "lab.db", read_only=True) as store:
        rows = store.affected(last_alarm(store)["alarm_id"]).to_pylist()
        assert [(row["n"], row["id"]) for row in rows[-20:]] == [
            (at + 1, f"Na{at}") for at in range(700, 720)
        ]


def test_accepting_ends_the_alarm_for_good(store):
    alarm_id = last_alarm(store)["alarm_id"]
    store.accept("Na", "Ana", "The new lot is right", alarm_id)
    store.update_batch(results(120, 160, 6) + results(3, 4, state="W"))
    store.rebuild(half_life=500)
    assert store.alarms("Na")["outcome"].to_pylist() == ["accepted"]
    assert acknowledged(store) == [last_alarm(store)["alarm_id"]]
    before = len(store)
    for refused in (("Na",), ("K",), ("Na", None, "", alarm_id)):
        with pytest.raises(InputError, match="nothing to accept"):
            store.accept(*refused)
    assert len(store) == before


def test_the_audit_shows_who_did_what_and_the_thresholds_in_force(store):
    began = datetime.now(UTC)
    store.mark("Na", "Lot 7", "Ana")
    store.set_thresholds("Na", "Ben", "New range", threshold=147, lower_threshold=133)
    store.update_batch(results(120, 121) + results(5, 6, key="K"))
    store.reset("K", "Cy", "New method")
    store.rebuild(half_life=50, by="Di")
    shown = ("key", "number", "stage", "by", "note", "threshold", "lower_threshold")
    rows = audit(store)[124:]
    assert [tuple(row[name] for name in shown) for row in rows] == [
        ("Na", 125, "final", None, None, 145, None),
        ("Na", None, "mark", "Ana", "Lot 7", None, None),
        ("Na", None, "threshold", "Ben", "New range", None, None),
        ("Na", 126, "final", None, None, 147, 133),
        ("K", 127, "final", None, None, 145, None),
        ("K", 128, "reset", "Cy", "New method", 145, None),
        (None, None, "rebuild", "Di", None, None, None),
    ]
    assert (
        rows[2]["change"] == "threshold: was 145.0, now 147.0; lower_threshold: was none, now 133.0"
    )
    assert rows[-1]["change"] == "half_life: was default, now 50.0"
    assert all(row["received"] >= began for row in rows[1:])
    assert store.recent("K", 2).to_pylist() == rows[4:6]


@pytest.mark.parametrize("before", [{"threshold": 11}, {}])
def test_new_thresholds_give_the_state_of_a_run_under_them(tmp_path, before):
    sent, true = history(4, 300, "ABa", revised=0.03)
    with Store(tmp_path / "lab.db", **VERSIONED, **before) as store:
        store.update_batch(sent[:250])
        store.set_thresholds("A", threshold=12, lower_threshold=9)
        store.update_batch(sent[250:])
        overrides = {"A": {"threshold": 12, "lower_threshold": 9}, "a": {}}
        assert state_of(store.updater()) == faultless(true, **before, overrides=overrides)


def test_a_batch_that_waited_while_the_last_threshold_was_removed_is_taken(tmp_path):
    with Store(tmp_path / "lab.db", threshold=5) as store:
        store.update_batch([1, 2, 3])
        waiting = store.batch([4])
        store.set_thresholds(threshold=None)
        store.writer.commit([waiting])
        assert waiting.outcome["n"].to_pylist() == [4]


def test_the_settings_that_started_a_store_still_open_it_after_a_new_threshold(tmp_path, caplog):
    with Store(tmp_path / "lab.db", threshold=5) as store:
        store.update_batch([1, 2, 3])
        store.set_thresholds(threshold=6)
        store.set_thresholds(threshold=7)
    with Store(tmp_path / "lab.db", threshold=5) as store:
        assert (store.settings.threshold, "they stand" in caplog.text) == (7, True)
    with pytest.raises(SettingsError, match="has threshold 7"):
        Store(tmp_path / "lab.db", threshold=8)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda store: store.mark("Cl", "Lot 7"), "no stream"),
        (lambda store: store.mark("Na", " "), "say what"),
        (lambda store: store.reset("Na", " "), "give your name"),
        (lambda store: store.reset("Na", note="x" * 3000), "shorten"),
        (lambda store: store.set_thresholds("Na", lower_threshold=150), "swap"),
        (lambda store: store.set_thresholds("Na", half_life=5), "no other"),
        (lambda store: store.set_thresholds("Na", "", threshold=1), "say who"),
    ],
)
def test_a_refused_action_changes_nothing(store, action, reason):
    before = audit(store), store.forecast("Na")
    with pytest.raises((InputError, SettingsError), match=reason):
        action(store)
    assert (audit(store), store.forecast("Na")) == before
    assert store.update_batch(results(120, 121))["n"].to_pylist() == [121]


def test_a_store_of_format_1_takes_actions(tmp_path):
    path = shutil.copy(HERE / "1.db", tmp_path)
    with Store(path, read_only=True) as reader:
        alarm = reader.alarms("K").to_pylist()[0]
        assert reader.affected(alarm["alarm_id"])["n"][0].as_py() == alarm["earliest_start"]
        with Store(path) as store:
            store.acknowledge(alarm["alarm_id"], "Ana")
        assert reader.actions("K")["alarm_id"].to_pylist() == [alarm["alarm_id"]]
