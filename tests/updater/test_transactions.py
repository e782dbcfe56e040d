"""A call happens wholly or not at all, and calls from several threads take turns."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import compiler
from nextpatient.engine.transaction import Transaction
from tests.interrupts import interrupted, points_of

WATCHED = {"key": "key", "unit": "unit", "patient": "patient", "monitor": True}
WITH_IDS = {"key": "key", "id": "result", "result_status": "state"}


def rows(first, count, level=0.0):
    numbers = range(first, first + count)
    return pa.record_batch(
        {
            "key": [f"K{number}" if number % 4 == 3 else "A" for number in numbers],
            "value": [f"{'<' * (n % 7 == 0)}{level + n * 37 % 11}" for n in numbers],
            "unit": [f"unit {first}" if number % 4 == 3 else "mg" for number in numbers],
            "patient": [f"P{number % 13 + first}" for number in numbers],
            "result": [f"R{number if number % 9 else number // 2}" for number in numbers],
            "state": ["F" if number % 9 else "C" for number in numbers],
        }
    )


CALLS = {
    "batch": ({"key": "key", "unit": "unit"}, lambda u: u.update_batch(rows(60, 20))),
    "batch with an alarm": (
        WATCHED | {"false_alarm_every": 50},
        lambda u: u.update_batch(rows(60, 10, 30)),
    ),
    "batch with ids": (WITH_IDS, lambda u: u.update_batch(rows(60, 13))),
    "known key": (WATCHED, lambda u: u.update("<3", "A")),
    "new key": (WATCHED, lambda u: u.update("<3", "B", "g", "P1")),
    "correction": (WITH_IDS, lambda u: u.update(3, "A", id="R1", result_status="C")),
    "new id": (WITH_IDS, lambda u: u.update(3, "A", id="new")),
    "threshold": (WATCHED, lambda u: u.set_thresholds("A", threshold=4)),
    "summary": ({"key": "key"}, lambda u: u.update_summary(5, 2.0, 1.0, "B")),
    "reset": (WATCHED, lambda u: u.reset("A")),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_at_any_line_leaves_all_or_nothing(name, monkeypatch):
    monkeypatch.setattr(compiler, "mode", "compiled")
    settings, call = CALLS[name]
    start = ConjugateNormalUpdater(**settings)
    start.update_batch(rows(0, 60))
    saved = start.to_bytes()

    def fresh():
        updater = ConjugateNormalUpdater.from_bytes(saved)
        updater.update(None, "A")  # From now on, this key takes the short path.
        if updater.ledger:
            updater.update(None, "A")  # This one waits to be entered.
        return updater

    before = fresh().to_bytes()
    call(unbroken := fresh())
    after, undone = unbroken.to_bytes(), 0
    for point in points_of(lambda updater=fresh(): call(updater)):  # noqa: B008
        updater = fresh()
        interrupted(lambda updater=updater: call(updater), point)
        if updater.to_bytes() == before:
            undone += 1
            call(updater)
        assert updater.to_bytes() == after, point
    assert before != after
    assert undone > 5


def test_a_rollback_that_is_cut_short_is_finished_by_the_next_call():
    transaction, undone, interrupts = Transaction(), [], [KeyboardInterrupt]

    def undo_second():
        if interrupts:
            raise interrupts.pop()
        undone.append("second")

    def work():
        transaction.on_rollback(lambda: undone.append("first"))
        transaction.on_rollback(undo_second)
        raise ValueError

    with pytest.raises(KeyboardInterrupt):
        transaction.run(work)
    assert transaction.run(undone.copy) == ["second", "first"]


def test_four_threads_take_turns_and_all_their_results_count(engine):
    updater, values = ConjugateNormalUpdater(key="key"), np.arange(20.0)

    def work(thread):
        for turn in range(15):
            updater.update_batch({"key": [f"{turn} {thread}", "all"] * 10, "value": values})
            for value in values[:10]:
                updater.update(float(value), "all")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert updater.forecasts()["n"].to_pylist() == [10] * 60 + [1200]
    assert updater.forecast("all").sample_mean == pytest.approx((10 + 4.5) / 2)
