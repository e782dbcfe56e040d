"""What a run of Normal scores says of a change. At the baseline, scores are standard Normal."""

import math
from typing import TypedDict

from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.lanes import KINDS, MEAN_DOWN, MEAN_UP, SPREAD_UP

_ROOT_HALF = math.sqrt(0.5)
_PLAIN = 5.0  # Standard errors.


class Scores(TypedDict):
    """Sums over some scores z. A shift of 1 sd in the results moves a score by its gain, g.

    The gain is 1 for independent results, and less where a result is largely known beforehand.
    """

    weight: float  # Σg², which is how many independent results they are worth for the level.
    total: float  # Σgz
    count: float  # How many they are worth for the spread.
    squares: float  # Σz², with each worth as much.


@formula
def add_scores(scores: Scores, weight: float, total: float, count: float, squares: float) -> None:
    """Add to the sums."""
    scores["count"] += count
    scores["weight"] += weight
    scores["total"] += total
    scores["squares"] += squares


@formula
def is_of_level(kind: int) -> bool:
    """Whether a kind of change moves the mean, rather than the spread."""
    return (kind == MEAN_UP) | (kind == MEAN_DOWN)


@formula
def side_of(kind: int) -> float:
    """1 for a rise, of mean or spread, and −1 for a fall."""
    return 1.0 if (kind == MEAN_UP) | (kind == SPREAD_UP) else -1.0


@formula
def is_plain(sds: float, results: float) -> bool:
    """Whether some results' mean lies too far out to be the chance of a wider spread."""
    return sds * sds * results > _PLAIN * _PLAIN


@formula
def worth(scores: Scores, kind: int) -> float:
    """How many independent results the scores are worth, for a kind of change."""
    return scores["weight"] if is_of_level(kind) else scores["count"]


@routine
def size_of(scores: Scores, kind: int) -> float:
    """How far scores have moved towards a kind of change; negative if they moved the other way.

    A change of level is measured in sds. A change of spread is measured by the change of level
    that is as easy to detect, so either has a log likelihood ratio of n·size²/2:

        level:  size = Σgz / Σg²          spread:  size² = q − 1 − ln q,  where q = Σz² / n
    """
    if is_of_level(kind):
        return side_of(kind) * scores["total"] / scores["weight"]
    q = max(scores["squares"] / scores["count"], 0.01)
    return side_of(kind) * math.copysign(sqrt(max(q - 1.0 - log(q), 0.0)), q - 1.0)


@routine
def log_ratio(scores: Scores, kind: int, size: float) -> float:
    """The log likelihood ratio for a change of this kind and size.

    For spread, `size_of` is undone to second order: ln sd = ±size/√2 − size²/6.
    """
    if is_of_level(kind):
        return size * (side_of(kind) * scores["total"] - 0.5 * size * scores["weight"])
    log_sd = side_of(kind) * size * _ROOT_HALF - size * size / 6.0
    return 0.5 * scores["squares"] * (1.0 - exp(-2.0 * log_sd)) - scores["count"] * log_sd


@routine
def evidence_for(scores: Scores, kind: int, baseline: float) -> float:
    """The log likelihood ratio for the likeliest size of a kind of change.

    Against a baseline of N results, a size in n others has the ratio (size²/2)·nN/(n + N).
    """
    size, count = max(size_of(scores, kind), 0.0), worth(scores, kind)
    return 0.5 * size * size * count * baseline / (count + baseline)


@routine
def likeliest_kind(scores: Scores, kinds: int, baseline: float) -> int:
    """Which of a set of kinds the scores speak for most."""
    best, most = 0, -math.inf
    for kind in range(KINDS):
        if kinds >> kind & 1 and evidence_for(scores, kind, baseline) > most:
            best, most = kind, evidence_for(scores, kind, baseline)
    return best
