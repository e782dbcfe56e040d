"""What a run of Normal scores says of a change. At the baseline, scores are standard Normal."""

import math

from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.tables import KINDS, MEAN_DOWN, MEAN_UP, SPREAD_UP

Scores = tuple[float, float, float]
"""The count n, the sum Σz and the sum of squares Σz² of some Normal scores."""

_ROOT_HALF = math.sqrt(0.5)


@formula
def joined(first: Scores, second: Scores) -> Scores:
    """Two runs of scores together."""
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@formula
def is_of_level(kind: int) -> bool:
    """Whether a kind of change moves the mean, rather than the spread."""
    return kind in (MEAN_UP, MEAN_DOWN)


@formula
def side_of(kind: int) -> float:
    """1 for a rise, of mean or spread, and −1 for a fall."""
    return 1.0 if kind in (MEAN_UP, SPREAD_UP) else -1.0


@formula
def opposite(kind: int) -> int:
    """The kind of change that undoes another."""
    return kind ^ 1


@routine
def log_ratio(scores: Scores, mean: float, sd: float) -> float:
    """The log likelihood ratio for a change to this mean and sd.

    Σ [z²/2 − (z − mean)²/2sd² − ln sd]
    """
    count, total, squares = scores
    about_mean = squares - 2.0 * mean * total + count * mean * mean
    return 0.5 * (squares - about_mean / (sd * sd)) - (0.0 if sd == 1.0 else count * log(sd))


@routine
def size_of(scores: Scores, kind: int) -> float:
    """How far scores have moved towards a kind of change; negative if they moved the other way.

    A change of level is measured by the mean score. A change of spread is measured by the change
    of level that is as easy to detect, so either has a log likelihood ratio of n·size²/2:

        level:  size = Σz / n            spread:  size² = q − 1 − ln q,  where q = Σz² / n
    """
    count, total, squares = scores
    if is_of_level(kind):
        return side_of(kind) * total / count
    q = max(squares / count, 0.01)
    return side_of(kind) * math.copysign(sqrt(max(q - 1.0 - log(q), 0.0)), q - 1.0)


@routine
def change_of(kind: int, size: float) -> tuple[float, float]:
    """The mean and sd of scores after a change of this kind, and of about this size.

    For spread, this undoes `size_of` to second order: ln sd = ±size/√2 − size²/6.
    """
    if is_of_level(kind):
        return side_of(kind) * size, 1.0
    return 0.0, exp(side_of(kind) * size * _ROOT_HALF - size * size / 6.0)


@routine
def likeliest_kind(scores: Scores, kinds: int) -> int:
    """Which of a set of kinds the scores have moved furthest towards."""
    best, largest = 0, -math.inf
    for kind in range(KINDS):
        if kinds >> kind & 1 and size_of(scores, kind) > largest:
            best, largest = kind, size_of(scores, kind)
    return best
