import numpy as np
import pytest

from nextpatient.analysis.rounding import Rounding
from nextpatient.engine.rows import Rows
from nextpatient.model.types import ABOVE, BELOW, EXACT

TRUE = np.random.default_rng(0).lognormal(2, 0.5, 2_000)


def rows_of(values, kinds=EXACT):
    return Rows(np.asarray(values, float), np.full(len(values), kinds, np.int8))


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (TRUE, 0),
        (TRUE.round(), 1),
        (TRUE.round(1).astype(np.float32), 0.1),
        ((TRUE * 4).round() / 4, 0.25),
        ((TRUE * 18.016).round() / 18.016, 1 / 18.016),
        (np.where(np.arange(2_000) % 20, TRUE.round(1), TRUE), 0.1),
        (np.where(TRUE < 6, 0, TRUE), 0),
        (np.append(TRUE.round(1), [999] * 50), 0.1),
        (1e7 + TRUE.round(1), 0.1),
    ],
)
def test_the_step_is_found(values, step):
    assert Rounding(rows_of(values)).step == pytest.approx(step, rel=1e-4)


def test_a_result_at_a_limit_is_read_as_either_practice_allows():
    rows = rows_of([5, 5, 6, 7, 8, 8], [BELOW, EXACT, EXACT, EXACT, EXACT, ABOVE])
    low, high = Rounding(rows).cells(rows)
    assert list(low) == [-np.inf, -np.inf, 5.5, 6.5, 7.5, 7.5]
    assert list(high) == [5.5, 5.5, 6.5, 7.5, np.inf, np.inf]
