import multiprocessing
import os

import pytest

from nextpatient.engine.threads import read_ahead, submit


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
