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

# Each lane looks for one change: its kind, the mean and sd of Normal scores after it, and its
# prior weight. Small shifts take longest to show, so weight saves the most results there.
_LANES = (
    (MEAN_UP, 0.18, 1.0, 0.105),
    (MEAN_UP, 0.42, 1.0, 0.095),
    (MEAN_UP, 0.95, 1.0, 0.07),
    (MEAN_UP, 1.9, 1.0, 0.1),
    (MEAN_DOWN, -0.18, 1.0, 0.105),
    (MEAN_DOWN, -0.42, 1.0, 0.095),
    (MEAN_DOWN, -0.95, 1.0, 0.07),
    (MEAN_DOWN, -1.9, 1.0, 0.1),
    (SPREAD_UP, 0.0, 1.35, 0.02),
    (SPREAD_UP, 0.0, 1.85, 0.125),
    (SPREAD_DOWN, 0.0, 0.7, 0.02),
    (SPREAD_DOWN, 0.0, 0.52, 0.095),
)
LANES = len(_LANES)
KIND, MEAN, SD, _WEIGHT = (np.array(column) for column in zip(*_LANES, strict=True))
WEIGHT = _WEIGHT.astype(np.float32)


def _below(scores: Iterable[float]) -> Floats:
    return np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])


_LEVELS = np.arange(-TOP_LEVEL, TOP_LEVEL + 1, dtype=np.int8)
_BORDERS = np.array([-math.inf, *(_LEVELS[1:] - 0.5) / LEVELS_PER_SD, math.inf])
_STEPS = np.diff(np.rint(GRID * _below(_BORDERS))).astype(np.int64)

LEVEL = np.repeat(_LEVELS, _STEPS)
"""The level of each step."""


def _ratios(mean: float, sd: float) -> Floats:
    """Each level's chance after a change over its chance before, scaled to average exactly 1."""
    ratios = np.diff(_below((_BORDERS - mean) / sd)) / np.diff(_below(_BORDERS))
    return ratios * (GRID / math.fsum(ratios * _STEPS))


RATIO = np.column_stack([_ratios(mean, sd) for _, mean, sd, _ in _LANES]).astype(np.float32)
"""The likelihood ratio of each level, from the lowest, in each lane."""
