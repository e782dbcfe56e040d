import math

import numpy as np
import pytest

from nextpatient.model.exceedance import is_beyond
from nextpatient.model.types import ABOVE, BELOW, EXACT

# Whether each result is certainly, and possibly, above 5.3.
CASES = [
    (5.4, EXACT, True, True),
    (5.3, EXACT, False, False),
    (53 * 0.1, EXACT, False, False),
    (5.2, EXACT, False, False),
    (5.4, ABOVE, True, True),
    (5.3 - 1e-15, ABOVE, True, True),
    (5.2, ABOVE, False, True),
    (5.4, BELOW, False, True),
    (53 * 0.1, BELOW, False, False),
    (math.nan, EXACT, False, False),
]


@pytest.mark.parametrize(("value", "kind", "certainly", "possibly"), CASES)
def test_each_side_mirrors_the_other(value, kind, certainly, possibly):
    assert is_beyond(value, kind, 5.3, 1) == (certainly, possibly)
    mirrored = {ABOVE: BELOW, BELOW: ABOVE}.get(kind, kind)
    assert is_beyond(-value, mirrored, -5.3, -1) == (certainly, possibly)


def test_arrays():
    values, kinds, *expected = map(np.array, zip(*CASES, strict=True))
    np.testing.assert_array_equal(is_beyond(values, kinds, 5.3, 1), expected)
