import numpy as np
import pytest

from nextpatient.model.recent import Recent, follow, outlook_of, steadiness
from nextpatient.model.types import blank


def after(*parts):
    """The state after scores in parts, each of which is a count, a mean and an sd."""
    generator, recent = np.random.default_rng(0), blank(Recent)
    for count, mean, sd in parts:
        for score in generator.normal(mean, sd, count):
            follow(recent, score)
    return recent


def test_stable_scores_are_forecast_to_stay_standard():
    recent = after((2000, 0, 1))
    assert outlook_of(recent)[:2] == pytest.approx((0, 1), abs=0.05)
    assert steadiness(recent) > 0.7


@pytest.mark.parametrize(("mean", "sd"), [(1, 1), (-2, 0.5), (0, 1.8)])
def test_a_change_is_followed_and_then_forgotten(mean, sd):
    recent = after((500, 0, 1), (150, mean, sd))
    assert outlook_of(recent)[:2] == pytest.approx((mean, sd), abs=0.3)
    assert steadiness(recent) < 0.05
    back = after((500, 0, 1), (150, mean, sd), (100, 0, 1))
    assert outlook_of(back)[:2] == pytest.approx((0, 1), abs=0.1)
