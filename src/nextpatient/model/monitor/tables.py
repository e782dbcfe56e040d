"""The changes that the monitor looks for, and how strongly each rank speaks for each of them.

A rank, as a share between 0 and 1, falls in one of `GRID` equal steps. Steps are grouped into
levels, which are Normal scores in sixteenths of an sd. Every table is rounded to integers or to
single precision, which hides the last digits in which maths libraries differ.
"""

import math
from collections.abc import Iterable

import numpy as np

from nextpatient.model.types import Floats
from nextpatient.settings.columns import ALARMS

GRID = 4096
LEVELS_PER_SD = 16
TOP_LEVEL = 46  # However wild a result, it counts as no rarer than 1 in 450.

MEAN_UP, MEAN_DOWN, SPREAD_UP, SPREAD_DOWN = (
    ALARMS.index(name) for name in ("mean_up", "mean_down", "spread_up", "spread_down")
)
KINDS = len(ALARMS)

WATCHED = {"level": 1 << MEAN_UP | 1 << MEAN_DOWN, "spread": 1 << SPREAD_UP | 1 << SPREAD_DOWN}
"""The kinds of change that each choice of `watch` stands for. A set of kinds has a bit for each."""

# Each lane looks for one change: its kind, the mean and sd of Normal scores after it, and its
# prior weight. Small shifts take longest to show, so weight saves the most results there.
_LANES = (
    (MEAN_UP, 0.19, 1.0, 0.1),
    (MEAN_UP, 0.48, 1.0, 0.085),
    (MEAN_UP, 1.0, 1.0, 0.07),
    (MEAN_UP, 2.05, 1.0, 0.115),
    (MEAN_DOWN, -0.19, 1.0, 0.1),
    (MEAN_DOWN, -0.48, 1.0, 0.085),
    (MEAN_DOWN, -1.0, 1.0, 0.07),
    (MEAN_DOWN, -2.05, 1.0, 0.115),
    (SPREAD_UP, 0.0, 1.42, 0.03),
    (SPREAD_UP, 0.0, 2.0, 0.125),
    (SPREAD_DOWN, 0.0, 0.67, 0.025),
    (SPREAD_DOWN, 0.0, 0.47, 0.08),
)
LANES = len(_LANES)
KIND, MEAN, SD, _WEIGHT = (np.array(column) for column in zip(*_LANES, strict=True))

SIZE = np.round(abs(MEAN) + math.sqrt(2) * abs(np.log(SD)), 2)
"""How large each lane's change is, as a shift in sds. A change of spread counts as the shift that
is about as easy to detect."""

WEIGHT = np.array([_WEIGHT * (kinds >> KIND & 1) for kinds in range(1 << KINDS)], np.float32)
"""Each lane's weight, for each set of kinds. A lane of any other kind weighs nothing."""


def _below(scores: Iterable[float]) -> Floats:
    return np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])


_LEVELS = np.arange(-TOP_LEVEL, TOP_LEVEL + 1, dtype=np.int8)
_BORDERS = np.array([-math.inf, *(_LEVELS[1:] - 0.5) / LEVELS_PER_SD, math.inf])
_STEPS = np.diff(np.rint(GRID * _below(_BORDERS))).astype(np.int64)

LEVEL = np.repeat(_LEVELS, _STEPS)
"""The level of each step."""


def _chances(borders: Floats) -> Floats:
    """The Normal chance between each border and the next, from the tail that does not cancel."""
    return np.where(borders[:-1] > 0.0, -np.diff(_below(-borders)), np.diff(_below(borders)))


def _ratios(mean: float, sd: float) -> Floats:
    """Each level's chance after a change over its chance before, scaled to average exactly 1."""
    ratios = _chances((_BORDERS - mean) / sd) / _chances(_BORDERS)
    return ratios * (GRID / math.fsum(ratios * _STEPS))


RATIO = np.column_stack([_ratios(mean, sd) for _, mean, sd, _ in _LANES]).astype(np.float32)
"""The likelihood ratio of each level, from the lowest, in each lane."""
