import math

import mpmath as mp
import numpy as np
import pytest

from nextpatient.model.elementary import erfcx, exp, log, log1p

RANDOM = np.random.default_rng(1)


@pytest.fixture(autouse=True)
def _as_kernels_run():
    with np.errstate(all="ignore"), mp.workdps(40):
        yield


@pytest.mark.parametrize(
    ("ours", "exact", "points", "tolerance"),
    [
        (exp, mp.exp, RANDOM.uniform(-708, 709, 500), 5e-16),
        (log, mp.log, 10 ** RANDOM.uniform(-320, 308, 500), 7e-16),
        (log, mp.log, RANDOM.uniform(0.4, 2.5, 500), 7e-16),
        (log1p, mp.log1p, 10 ** RANDOM.uniform(-20, 3, 500), 9e-16),
        (log1p, mp.log1p, -RANDOM.uniform(0, 1, 500), 9e-16),
        (erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), 10 ** RANDOM.uniform(-4, 6, 500), 3e-14),
    ],
)
def test_against_mpmath(ours, exact, points, tolerance):
    assert max(abs(float(ours(x)) / exact(mp.mpf(x)) - 1) for x in points) < tolerance


def test_edges():
    edges = np.array([-math.inf, -800, -745, 0, 800, math.inf, math.nan])
    np.testing.assert_array_equal([exp(x) for x in edges], np.exp(edges))
    edges = np.array([-1, 0, 1, math.inf, math.nan])
    np.testing.assert_array_equal([log(x) for x in edges], np.log(edges))
