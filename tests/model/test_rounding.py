import numpy as np
import pytest

from nextpatient.model.ranks import key_of, value_of
from nextpatient.model.rounding import (
    Rounding,
    as_reported,
    border_of,
    grid_of,
    note_rounding,
    tidy,
)
from nextpatient.model.types import EXACT, blank

NOISE = np.random.default_rng(0).normal(4, 0.5, 200)


def learned(values):
    rounding = blank(Rounding)
    for value in values:
        note_rounding(rounding, value)
    return rounding


@pytest.mark.parametrize("factor", [1, 10, 88.42, 1 / 18.016, 1e-6])
def test_the_step_is_found_in_any_unit(factor):
    rounding = learned(NOISE.round(1) * factor)
    assert rounding["step"] == pytest.approx(0.1 * factor)
    assert border_of(grid_of(rounding), 1.0, 5 * factor) == pytest.approx(5.05 * factor)
    assert border_of(grid_of(rounding), -1.0, 5 * factor) == pytest.approx(4.95 * factor)
    assert as_reported(grid_of(rounding), 4.33 * factor) == pytest.approx(4.3 * factor)


def test_one_result_with_more_digits_never_changes_the_step():
    values = np.r_[NOISE[:100].round(1), 4.237, NOISE[100:].round(1)]
    steps = [learned(values[:count])["step"] for count in range(100, 140)]
    assert steps == pytest.approx([0.1] * 40)


def test_results_that_are_not_rounded_have_no_step():
    assert learned(NOISE)["step"] == 0


@pytest.mark.parametrize("value", [0.0, 0.1, -1.2, 0.038, 139.0, 1234567.8, 3.2e-9, 9999999.0])
def test_values_come_back_from_a_table_as_they_were_reported(value):
    assert tidy(value_of(key_of(value, EXACT)), abs(value)) == value
