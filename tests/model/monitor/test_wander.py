import numpy as np
import pytest
from scipy.signal import lfilter

from nextpatient.model.monitor.wander import Wander, error_of, gain_of, learn_wander, persistence
from nextpatient.model.types import blank


def taught(correlation, count=3000):
    noise = np.random.default_rng(0).normal(size=2 * count)
    scores = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)
    wander = blank(Wander)
    for score in scores[:count]:
        error_of(wander, score, 9.0)
    learn_wander(wander, 1.0)
    return (
        wander,
        np.array([error_of(wander, score, 9.0) for score in scores[count:]]),
        noise[count:],
    )


def test_independent_scores_are_left_exactly_as_they_are():
    wander, errors, noise = taught(0.0)
    assert (persistence(wander), gain_of(wander)) == (0, 1)
    assert errors.tolist() == noise.tolist()


@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.9])
def test_the_errors_of_an_autoregression_are_its_innovations(correlation):
    wander, errors, noise = taught(correlation)
    assert persistence(wander) == pytest.approx(correlation, abs=0.05)
    assert np.mean((errors - noise) ** 2) < 0.01
