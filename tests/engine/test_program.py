import pytest

from nextpatient.engine import calibrated_columns
from nextpatient.engine.columns import RECIPES
from nextpatient.engine.components import COMPONENTS, TRACED
from nextpatient.engine.program import Program
from nextpatient.settings import COLUMNS


def test_every_column_has_a_function_or_is_traced():
    traced = " ".join([TRACED, *(each.traced for each in COMPONENTS.values())]).split()
    assert set(COLUMNS) <= {*RECIPES, *calibrated_columns.RECIPES, *traced}


def test_a_column_that_nothing_gives_is_refused():
    with pytest.raises(LookupError, match="nothing gives p_new"):
        Program(["p_new"], RECIPES, (), (), {})
