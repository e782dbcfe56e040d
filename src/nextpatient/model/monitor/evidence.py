"""The evidence that a stream has changed: a mixture of Shiryaev-Roberts statistics.

Each lane sums, over every result at which its change could have begun, the likelihood ratio of
the ranks since:

    R ← (R + weight) · ratio(level)

On a stable stream each ratio averages 1, so the total grows by the sum of the weights with each
result, on average. The mean wait until it passes a limit is therefore in proportion to the limit.
"""

from collections.abc import Iterable

import numpy as np

from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.tables import (
    KIND,
    LANES,
    MEAN,
    RATIO,
    SD,
    SIZE,
    TOP_LEVEL,
    WATCHED,
    WEIGHT,
)
from nextpatient.model.types import Record

EVIDENCE = np.dtype(("<f4", (LANES,)))

_LEVEL, _SPREAD = WATCHED["level"], WATCHED["spread"]

# `python -m benchmarks.monitor_calibration` finds both tables, for each set of kinds.
OVERSHOOT = {_LEVEL | _SPREAD: 1.64, _LEVEL: 2.23, _SPREAD: 6.45}
"""The mean wait for a false alarm, over the limit."""

PROMISES = (50, 60, 75, 100, 200, 500)
PAUSE = {
    _LEVEL | _SPREAD: (35, 33, 22, 19, 14, 0),
    _LEVEL: (25, 21, 21, 21, 14, 0),
    _SPREAD: (35, 35, 21, 7, 6, 0),
}
"""What false drifts add to that wait, at each of `PROMISES`. It matters only where it is short.
With spread alone, they last too long for a promise under 75 to be reached."""


def watched_kinds(watch: Iterable[str]) -> int:
    """The set of kinds for the `watch` setting."""
    return sum(WATCHED[name] for name in set(watch))


def alarm_limit(false_alarm_every: float, kinds: int, restart_on_alarm: bool) -> float:
    """The total that a stable stream passes once in so many results."""
    pause = 0 if restart_on_alarm else round(np.interp(false_alarm_every, PROMISES, PAUSE[kinds]))
    return (false_alarm_every - pause) / OVERSHOOT[kinds]


@formula
def weigh(evidence: Record, level: int, kinds: int) -> float:
    """Add one result's level to the lanes of some kinds, and return the total."""
    row, kinds = (level + TOP_LEVEL) & 127, kinds & 15  # Masks spare Numba's test for a negative.
    total = np.float32(0.0)
    for lane in range(0, LANES, 4):  # Summed as a tree, so that the additions overlap.
        first = _grow(evidence, row, kinds, lane) + _grow(evidence, row, kinds, lane + 1)
        second = _grow(evidence, row, kinds, lane + 2) + _grow(evidence, row, kinds, lane + 3)
        total += first + second
    return float(total)


@formula
def _grow(evidence: Record, row: int, kinds: int, lane: int) -> np.float32:
    grown: np.float32 = (evidence[lane] + WEIGHT[kinds, lane]) * RATIO[row, lane]
    evidence[lane] = grown
    return grown


@routine
def likeliest_change(evidence: Record) -> tuple[int, float, float]:
    """The kind of the strongest lane, and the mean and sd of scores that its lanes point to."""
    strongest = 0
    for lane in range(LANES):
        strongest = lane if evidence[lane] > evidence[strongest] else strongest
    total, mean, sd = 0.0, 0.0, 0.0
    for lane in range(LANES):
        weight = float(evidence[lane]) * SIZE[lane] if KIND[lane] == KIND[strongest] else 0.0
        total, mean, sd = total + weight, mean + weight * MEAN[lane], sd + weight * SD[lane]
    return int(KIND[strongest]), mean / total, sd / total


@formula
def clear_evidence(evidence: Record) -> None:
    """Start again."""
    for lane in range(LANES):
        evidence[lane] = 0.0
