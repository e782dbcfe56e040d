"""The evidence that a stream has changed: a mixture of Shiryaev-Roberts statistics.

Each lane sums, over every result at which its change could have begun, the likelihood ratio of
the ranks since:

    R ← (R + weight) · ratio(level)

On a stable stream each ratio averages 1 and the weights add up to 1, so the total grows by 1 a
result on average. The mean wait until it passes a limit is the mean total at that moment.
"""

import numpy as np

from nextpatient.model.marks import formula
from nextpatient.model.monitor.tables import LANES, RATIO, TOP_LEVEL, WEIGHT
from nextpatient.model.types import Record

EVIDENCE = np.dtype(("<f4", (LANES,)))

OVERSHOOT = 1.53
"""That mean total over the limit, as ``python -m benchmarks.monitor_calibration`` finds it."""


def alarm_limit(false_alarm_every: float) -> float:
    """The total that a stable stream passes once in so many results."""
    return false_alarm_every / OVERSHOOT


@formula
def weigh(evidence: Record, level: int) -> float:
    """Add one result's level to each lane, and return the total."""
    row = (level + TOP_LEVEL) & 127
    total = np.float32(0.0)
    for lane in range(0, LANES, 4):  # Summed as a tree, so that the additions overlap.
        pair = _grow(evidence, row, lane) + _grow(evidence, row, lane + 1)
        total += pair + (_grow(evidence, row, lane + 2) + _grow(evidence, row, lane + 3))
    return float(total)


@formula
def _grow(evidence: Record, row: int, lane: int) -> np.float32:
    grown: np.float32 = (evidence[lane] + WEIGHT[lane]) * RATIO[row, lane]
    evidence[lane] = grown
    return grown


@formula
def strongest_lane(evidence: Record) -> int:
    """The lane that holds the most evidence."""
    strongest = 0
    for lane in range(LANES):
        strongest = lane if evidence[lane] > evidence[strongest] else strongest
    return strongest
