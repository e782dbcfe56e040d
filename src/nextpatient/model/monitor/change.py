"""Where a change began.

Before the scores are seen, a change is as likely to begin at any result. The posterior chance that
it began at result k then sums over the lanes:

    P(k) ∝ Σ size · exp(log likelihood ratio of the scores from k on)

Lanes are weighted by size, since a small change would otherwise win by its many possible starts.
"""

import math

from nextpatient.model.elementary import exp
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.history import first_recent, piece, value_at
from nextpatient.model.monitor.scores import Scores, joined, log_ratio
from nextpatient.model.monitor.tables import LANES, MEAN, SD, SIZE
from nextpatient.model.types import Record

_MIDDLE, _EARLIEST = 0.5, 0.96  # The posterior chance that a change began at or after each start.
_FAR_OUT = 3.0  # In sds.


@routine
def locate(history: Record, after: int) -> tuple[int, int]:
    """The median start of a change, and the earliest that is plausible: borders beyond `after`."""
    total = _walk_back(history, after, math.inf)[2]
    nearest = _walk_back(history, after, _MIDDLE * total)[1]
    return nearest, _walk_back(history, after, _EARLIEST * total)[0]


@routine
def _walk_back(history: Record, after: int, enough: float) -> tuple[int, int, float]:
    """Add up posterior weight from the newest result back, until there is enough.

    Returns the border reached, the border nearest to having just enough, and the weight.
    """
    scores, age = piece(history, 0), 1
    weight = density = _density(scores)
    older, nearest = piece(history, age), scores[0]
    while weight < enough and 0.0 < older[0] < history["count"] - after - scores[0]:
        scores, later = joined(scores, older), density
        density = _density(scores)
        added = density + (older[0] - 1.0) * 0.5 * (density + later)  # Starts within a span too.
        if older[0] == 1.0 or weight + 0.5 * added < enough:
            nearest = scores[0]
        weight, age = weight + added, age + 1
        older = piece(history, age)
    return int(history["count"] - scores[0]), int(history["count"] - nearest), weight


@formula
def _density(scores: Scores) -> float:
    density = 0.0
    for lane in range(LANES):
        density += SIZE[lane] * exp(log_ratio(scores, MEAN[lane], SD[lane]))
    return density


@routine
def clean_break(history: Record, earliest: int, centre: float, sd: float) -> int:
    """The first of a run of far-out results that ends the history, and follows only usual ones.

    Ranks cannot tell a huge shift from a high result just before it, but the values can. With no
    such run, this is the index of the next result.
    """
    count = int(history["count"])
    earliest = max(earliest, first_recent(history))
    last = value_at(history, count - 1) - centre
    far, first = max(_FAR_OUT * sd, 0.5 * abs(last)), count
    while first > earliest and (value_at(history, first - 1) - centre) * last > far * abs(last):
        first -= 1
    for index in range(earliest, first):
        if abs(value_at(history, index) - centre) > far:
            return count
    return first if abs(last) > 2.0 * _FAR_OUT * sd else count
