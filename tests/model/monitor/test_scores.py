import numpy as np
import pytest
from scipy import stats

from nextpatient.model.monitor.lanes import (
    LEVEL,
    MEAN_DOWN,
    MEAN_UP,
    SPREAD,
    SPREAD_DOWN,
    SPREAD_UP,
)
from nextpatient.model.monitor.scores import evidence_for, likeliest_kind, log_ratio, size_of

CHANGES = [(MEAN_UP, 0.7, 1), (MEAN_DOWN, -0.3, 1), (SPREAD_UP, 0, 1.5), (SPREAD_DOWN, 0, 0.7)]


def scores_of(z):
    return {"weight": len(z), "total": z.sum(), "count": len(z), "squares": z @ z}


@pytest.mark.parametrize(("kind", "mean", "sd"), CHANGES)
def test_a_change_has_its_own_kind_and_the_log_ratio_of_two_normal_densities(kind, mean, sd):
    z = mean + sd * stats.zscore(np.random.default_rng(0).normal(size=20))
    scores, expected = scores_of(z), (stats.norm.logpdf(z, mean, sd) - stats.norm.logpdf(z)).sum()
    assert likeliest_kind(scores, LEVEL | SPREAD, 1e9) == kind
    assert log_ratio(scores, kind, size_of(scores, kind)) == pytest.approx(expected, rel=0.01)
    assert evidence_for(scores, kind, 1e12) == pytest.approx(expected)
    assert evidence_for(scores, kind, 20) == pytest.approx(expected / 2)
