import mpmath
import numpy as np
import pytest

from nextpatient.model.monitor import tables


def test_every_lane_is_a_fair_bet():
    assert len(tables.LEVEL) == tables.GRID
    means = tables.RATIO[tables.LEVEL + tables.TOP_LEVEL].mean(axis=0, dtype=float)
    assert means == pytest.approx(1, abs=1e-7)
    assert tables.WEIGHT[-1].sum() == pytest.approx(1)


def test_only_the_lanes_of_watched_kinds_have_weight():
    assert ((tables.WEIGHT[tables.WATCHED["level"]] > 0) == (tables.MEAN != 0)).all()
    assert ((tables.WEIGHT[tables.WATCHED["spread"]] > 0) == (tables.SD != 1)).all()


@mpmath.workdps(40)
def test_tables_are_the_same_on_any_platform():
    """Each entry is the rounded true value, and no error of a maths library could tip it."""
    top = tables.TOP_LEVEL
    inner = [mpmath.mpf(level + 0.5) / tables.LEVELS_PER_SD for level in range(-top, top)]
    borders = np.array([-mpmath.inf, *inner, mpmath.inf])

    def below(mean, sd):
        return np.array([mpmath.ncdf(border, mean, sd) for border in borders])

    cuts = (below(0, 1) * tables.GRID).astype(float)
    assert abs(cuts % 1 - 0.5).min() > 1e-6
    steps = np.diff(np.rint(cuts)).astype(int)
    assert np.bincount(tables.LEVEL + top).tolist() == steps.tolist()
    for mean, sd, found in zip(tables.MEAN, tables.SD, tables.RATIO.T, strict=True):
        ratios = np.diff(below(float(mean), float(sd))) / np.diff(below(0, 1))
        true = (ratios * tables.GRID / sum(ratios * steps)).astype(float)
        for error in (-1e-11, 1e-11):
            assert (true * (1 + error)).astype(np.float32).tolist() == found.tolist()
