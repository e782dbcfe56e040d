import mpmath
import numpy as np
import pytest
from scipy import stats

from nextpatient.model import tails
from nextpatient.model.monitor import lanes
from nextpatient.model.types import blank

GRID = 4096
LEVELS = np.array([lanes.level_of(tails.score_of((at + 0.5) / GRID)) for at in range(GRID)])


def after_one(level, of_level=1.0, of_spread=1.0):
    evidence = blank(lanes.Evidence)
    lanes.weigh(evidence, level, of_level, of_spread)
    return evidence["lanes"]


def test_every_lane_is_a_fair_bet():
    assert np.mean([after_one(level) for level in LEVELS], axis=0, dtype=float) == pytest.approx(
        lanes._PRIOR, rel=1e-6
    )
    assert lanes._PRIOR.sum() == pytest.approx(1)


def test_only_the_lanes_of_watched_kinds_have_weight():
    assert ((after_one(3, of_spread=0.0) > 0) == (lanes.MEAN != 0)).all()
    assert ((after_one(3, of_level=0.0) > 0) == (lanes.SD != 1)).all()


def test_a_share_has_its_normal_score():
    shares = np.array([0.003, 0.1, 0.5, 0.77])
    assert [*map(tails.score_of, shares)] == pytest.approx(stats.norm.ppf(shares), abs=0.015)


@mpmath.workdps(40)
def test_tables_are_the_same_on_any_platform():
    """Each entry is the rounded true value, and no error of a maths library could tip it."""
    top = round(lanes.TOP_SCORE * lanes.LEVELS_PER_SD)
    inner = [mpmath.mpf(level + 0.5) / lanes.LEVELS_PER_SD for level in range(-top, top)]
    borders = np.array([-mpmath.inf, *inner, mpmath.inf])

    def below(mean, sd):
        return np.array([mpmath.ncdf(border, mean, sd) for border in borders])

    cuts = (below(0, 1) * GRID).astype(float)
    assert abs(cuts % 1 - 0.5).min() > 1e-6
    steps = np.diff(np.rint(cuts)).astype(int)
    assert np.bincount(LEVELS + top).tolist() == steps.tolist()
    for mean, sd, found in zip(lanes.MEAN, lanes.SD, lanes._RATIO.T, strict=True):
        ratios = np.diff(below(float(mean), float(sd))) / np.diff(below(0, 1))
        true = (ratios * GRID / sum(ratios * steps)).astype(float)
        for error in (-1e-11, 1e-11):
            assert (true * (1 + error)).astype(np.float32).tolist() == found.tolist()
    scores = stats.norm.ppf((np.arange(GRID) + 0.5) / GRID)
    for error in (-1e-13, 1e-13):
        assert (scores * (1 + error)).astype(np.float32).tolist() == tails._SCORE.tolist()
