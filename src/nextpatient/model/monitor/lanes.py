"""The evidence that a stream has changed: a mixture of Shiryaev-Roberts statistics.

Each lane looks for one change. It sums, over every result at which that could have begun, the
likelihood ratio of the Normal scores since:

    R ← (R + weight) · ratio(score)

On a stable stream each ratio averages 1, so the total grows by the sum of the weights with each
result, on average. The mean wait until it passes a limit is therefore in proportion to the limit.

A score is rounded to its level, in sixteenths of an sd. Every table is rounded to integers or to
single precision, which hides the last digits in which maths libraries differ.
"""

import math
from collections.abc import Iterable
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.elementary import real
from nextpatient.model.marks import formula, routine
from nextpatient.model.tails import SCORES
from nextpatient.model.types import Floats
from nextpatient.settings.columns import ALARMS

LEVELS_PER_SD = 16
_TOP_LEVEL = 46  # However wild a result, it counts as no rarer than 1 in 450.
TOP_SCORE = _TOP_LEVEL / LEVELS_PER_SD

MEAN_UP, MEAN_DOWN, SPREAD_UP, SPREAD_DOWN = (
    ALARMS.index(name) for name in ("mean_up", "mean_down", "spread_up", "spread_down")
)
KINDS = len(ALARMS)
LEVEL, SPREAD = 1 << MEAN_UP | 1 << MEAN_DOWN, 1 << SPREAD_UP | 1 << SPREAD_DOWN
"""The kinds of change that each choice of `watch` stands for. A set of kinds has a bit for each."""

# The kind of each lane's change, the mean and sd of Normal scores after it, and its prior weight.
# Small shifts take longest to show, so weight saves the most results there.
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
KIND, MEAN, SD, _PRIOR = (np.array(column) for column in zip(*_LANES, strict=True))

LOG_SD = np.round(np.log(SD), 6)
SIZE = np.round(abs(MEAN) + math.sqrt(2) * abs(LOG_SD), 2)
"""How large each lane's change is, as a shift in sds. A change of spread counts as the shift that
is about as easy to detect."""

_OF_LEVEL, _OF_SPREAD = np.array([_PRIOR * (k >> KIND & 1) for k in (LEVEL, SPREAD)], np.float32)

# `python -m benchmarks.monitor_calibration` finds both tables, for each set of kinds.
OVERSHOOT = {LEVEL | SPREAD: 1.65, LEVEL: 2.15, SPREAD: 6.6}
"""The mean wait for a false alarm, over the limit."""

PROMISES = (50, 60, 75, 100, 200, 500)
PAUSE = {
    LEVEL | SPREAD: (32, 32, 20, 13, 7, 0),
    LEVEL: (30, 28, 26, 25, 25, 0),
    SPREAD: (34, 32, 31, 27, 18, 0),
}
"""What false drifts add to that wait, at each of `PROMISES`. It matters only where it is short.
With spread alone, they last too long for a promise under 75 to be reached."""


def _below(scores: Iterable[float]) -> Floats:
    return np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])


def _chances(borders: Floats) -> Floats:
    """The Normal chance between each border and the next, from the tail that does not cancel."""
    return np.where(borders[:-1] > 0.0, -np.diff(_below(-borders)), np.diff(_below(borders)))


def _ratios(mean: float, sd: float) -> Floats:
    """Each level's chance after a change over its chance before, scaled to average exactly 1."""
    levels = np.arange(-_TOP_LEVEL, _TOP_LEVEL) + 0.5
    borders = np.array([-math.inf, *levels / LEVELS_PER_SD, math.inf])
    ratios = _chances((borders - mean) / sd) / _chances(borders)
    return ratios * (SCORES / math.fsum(ratios * np.diff(np.rint(SCORES * _below(borders)))))


_RATIO = np.column_stack([_ratios(mean, sd) for _, mean, sd, _ in _LANES]).astype(np.float32)


class Change(NamedTuple):
    """A kind of change, and the mean and sd of scores after it."""

    kind: int
    mean: float
    sd: float


class Evidence(TypedDict):
    """R for each lane."""

    lanes: Annotated[NDArray[np.float32], "<f4", LANES]


def watched_kinds(watch: Iterable[str]) -> int:
    """The set of kinds for the `watch` setting."""
    return sum({"level": LEVEL, "spread": SPREAD}[name] for name in set(watch))


def alarm_limit(false_alarm_every: float, kinds: int, restart_on_alarm: bool) -> float:
    """The total that a stable stream passes once in so many results."""
    pause = 0 if restart_on_alarm else round(np.interp(false_alarm_every, PROMISES, PAUSE[kinds]))
    return (false_alarm_every - pause) / OVERSHOOT[kinds]


@formula
def held(score: float) -> float:
    """A score, but no further out than any result counts for."""
    return min(max(score, -TOP_SCORE), TOP_SCORE)


@formula
def level_of(score: float) -> int:
    """A score in sixteenths of an sd."""
    return int(held(score) * LEVELS_PER_SD + (_TOP_LEVEL + 0.5)) - _TOP_LEVEL


@formula
def weigh(evidence: Evidence, level: int, of_level: float, of_spread: float) -> float:
    """Add one result's level to the lanes, and return the total.

    The weights of the lanes of level, and of spread, are multiplied by the last two numbers.
    """
    row = (level + _TOP_LEVEL) & 127  # The mask spares Numba's test for a negative.
    lanes, total = evidence["lanes"], np.float32(0.0)
    for lane in range(LANES):
        weight = np.float32(of_level) * _OF_LEVEL[lane] + np.float32(of_spread) * _OF_SPREAD[lane]
        lanes[lane] = (lanes[lane] + weight) * _RATIO[row, lane]
    for lane in range(0, LANES, 4):  # Summed as a tree, so that the additions overlap.
        total += (lanes[lane] + lanes[lane + 1]) + (lanes[lane + 2] + lanes[lane + 3])
    return real(total)


@routine
def likeliest_change(evidence: Evidence) -> Change:
    """The kind of the strongest lane, and the mean and sd of scores that its lanes point to."""
    lanes, strongest = evidence["lanes"], 0
    for lane in range(LANES):
        strongest = lane if lanes[lane] > lanes[strongest] else strongest
    total, mean, sd = 0.0, 0.0, 0.0
    for lane in range(LANES):
        weight = real(lanes[lane]) * SIZE[lane] if KIND[lane] == KIND[strongest] else 0.0
        total, mean, sd = total + weight, mean + weight * MEAN[lane], sd + weight * SD[lane]
    return Change(int(KIND[strongest]), mean / total, sd / total)
