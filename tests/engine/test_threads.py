import multiprocessing
import os
import threading

import numpy as np
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import compiler
from nextpatient.engine.threads import read_ahead, submit
from tests.interrupts import traced


def _use_the_pool():
    assert submit(abs, -1).result(timeout=30) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_pool_of_its_own():
    _use_the_pool()
    child = multiprocessing.get_context("fork").Process(target=_use_the_pool)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_an_error_comes_after_the_items_before_it():
    items = read_ahead(1 / n for n in (1, 2, 0))
    assert [next(items), next(items)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_stopping_early_closes_the_source():
    source = (n for n in range(100))
    items = read_ahead(source)
    assert next(items) == 0
    items.close()
    assert list(source) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_another_threads_call_leaves_the_child_able_to_go_on(monkeypatch):
    monkeypatch.setattr(compiler, "mode", "compiled")

    def call(updater):
        updater.update_batch({"key": ["K", "Na"], "value": [4.0, 140.0]})
        ConjugateNormalUpdater(threshold=5).forecasts()

    def in_child(updater):
        before = updater.forecasts()["n"].to_pylist()
        call(updater)
        assert updater.forecasts()["n"].to_pylist() == [before[0] + 1] * 2

    updater = ConjugateNormalUpdater(key="key")
    call(updater)
    lines, paused, go_on = set(), threading.Semaphore(0), threading.Semaphore(0)

    def pause(place):
        if place not in lines and place[0].startswith(("settings/whole", "engine/transaction")):
            lines.add(place)
            paused.release()
            go_on.acquire()

    thread = threading.Thread(target=traced, args=(lambda: call(updater), pause), daemon=True)
    thread.start()
    while thread.is_alive():
        if paused.acquire(timeout=0.1):
            child = multiprocessing.get_context("fork").Process(target=in_child, args=(updater,))
            child.start()
            child.join(30)
            code = child.exitcode
            child.kill()
            go_on.release()
            assert code == 0
    assert len(lines) > 20


def test_two_threads_that_share_the_keys_of_a_batch_give_the_same_bits(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    random = np.random.default_rng(0)
    keys = np.append(random.integers(7, size=30_000), [7, 8, 8])  # The last two stay young.
    batch = pa.record_batch({"key": keys, "value": random.normal(keys, 1).round(1)})
    whole, parts = (ConjugateNormalUpdater(key="key", threshold=4, monitor=True) for _ in range(2))
    emitted = [parts.update_batch(batch[start : start + 5000]) for start in range(0, 35_000, 5000)]
    assert whole.update_batch(batch) == pa.concat_batches(emitted)
    assert whole.to_bytes() == parts.to_bytes()
