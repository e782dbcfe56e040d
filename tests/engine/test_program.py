import pytest

from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import calibrated_columns, compiler
from nextpatient.engine.columns import RECIPES
from nextpatient.engine.program import Program
from nextpatient.engine.trace import TRACED
from nextpatient.settings import COLUMNS


def test_every_column_has_a_function_or_is_traced():
    assert set(COLUMNS) <= {*RECIPES, *calibrated_columns.RECIPES, *TRACED}


def test_a_column_that_nothing_gives_is_refused():
    with pytest.raises(LookupError, match="nothing gives p_new"):
        Program(["p_new"], RECIPES, {})


def test_a_new_choice_of_columns_needs_no_new_machine_code(monkeypatch, idle_compiler):
    from nextpatient.engine import machine

    monkeypatch.setattr(compiler, "mode", "compiled")
    values = [4.1, 3.9, 5.2, 4.4]
    usual = ConjugateNormalUpdater(threshold=5).update_batch(values)
    compiled = machine._compile.cache_info().currsize
    for columns in (["upper"], ["pit", "n", "calibrated_p_exceed"]):
        some = ConjugateNormalUpdater(threshold=5, columns=columns).update_batch(values)
        assert some.equals(usual.select(some.column_names))
    assert machine._compile.cache_info().currsize == compiled
