import numpy as np
import pytest
from scipy import stats

from nextpatient.model.monitor.scores import change_of, likeliest_kind, log_ratio, opposite, size_of
from nextpatient.settings.columns import ALARMS


@pytest.mark.parametrize(("mean", "sd"), [(0.7, 1.0), (0.0, 2.0), (-1.0, 0.5)])
def test_the_log_ratio_is_that_of_two_normal_densities(mean, sd):
    z = np.random.default_rng(0).normal(size=20)
    expected = (stats.norm.logpdf(z, mean, sd) - stats.norm.logpdf(z)).sum()
    assert log_ratio((20.0, z.sum(), z @ z), mean, sd) == pytest.approx(expected)


@pytest.mark.parametrize("kind", range(4))
@pytest.mark.parametrize("size", [0.25, 1.0])
def test_a_change_has_its_own_kind_and_size(kind, size):
    mean, sd = change_of(kind, size)
    scores = 1.0, mean, mean * mean + sd * sd
    assert likeliest_kind(scores, 15) == kind
    assert size_of(scores, kind) == pytest.approx(size, rel=0.1)
    assert size_of(scores, opposite(kind)) == -size_of(scores, kind)
    assert log_ratio(scores, mean, sd) == pytest.approx(size_of(scores, kind) ** 2 / 2)
    assert ALARMS[opposite(kind)].split("_")[0] == ALARMS[kind].split("_")[0]
