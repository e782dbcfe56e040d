"""Where results now lie, once they have left the baseline, judged by their scores in it.

A CUSUM gathers the evidence that they are back at the baseline, rather than still drifted:

    C = −log likelihood ratio for the drift, of the scores since C was last 0

Results have moved once C passes its bar, or once the lanes find a further change. The scores from
then on say where they have moved to. All evidence here is a log likelihood ratio.
"""

from typing import TypedDict

from nextpatient.model.elementary import log, sqrt
from nextpatient.model.marks import copy, erase, formula, routine
from nextpatient.model.monitor.lanes import LEVEL, SPREAD, Change
from nextpatient.model.monitor.scores import (
    Scores,
    add_scores,
    evidence_for,
    is_of_level,
    is_plain,
    likeliest_kind,
    log_ratio,
    size_of,
    worth,
)

STILL, BACK, ELSEWHERE = range(3)

FEWEST = 30
"""How many results must be near the baseline for a recovery."""

_LARGEST = 1.0  # The largest drift that the CUSUM is tuned to, in sds.
_BAR_GROWTH = 1.8
_LEAST_BAR = 2.0
_BASELINE_ERRORS = 6.0  # Half of this many of the baseline's standard errors may be chance.
_SMALLEST = 0.2  # The smallest drift that the CUSUM is tuned to, in sds.
_NOTHING = 1.0  # Evidence under which a drift has proved to be nothing.
_NEAR = 2.8  # Evidence under which results may be at the baseline.
_AWAY = 5.5  # Evidence that they are not, once the lanes have found a further change.
_APART = 6.0  # The same, if it includes the results that showed that change.
_FAR_AWAY = 9.0  # The same, if the lanes have found none.
_OVERDUE = 150  # Results after a further change, by which it must be judged one way or the other.
_GUESS = 32.0  # How many results the size that the lanes found is worth, at least.
_NEGLIGIBLE = 0.1  # In sds.
_CLEARLY = 3.0  # The evidence by which another kind must fit better to be taken up.


class Drift(TypedDict):
    kind: int
    moved: int  # Whether the lanes have found a further change, and it is not yet known where to.
    age: int  # How many results it has had.
    results: int  # How many of them are in `latest`.
    baseline: float  # How many independent results the baseline is worth.
    whole: Scores  # Of all its results.
    settled: Scores  # Of those up to when C was last 0.
    latest: Scores


@routine
def begin_drift(drift: Drift, change: Change, results: int, each: float) -> None:
    """Follow a drift that some results have shown. `each` is their worth in independent ones."""
    baseline, weight = drift["baseline"], max(results, _GUESS) * each
    erase(drift)
    squares = change.mean * change.mean + change.sd * change.sd
    add_scores(drift["whole"], weight, weight * change.mean, weight, weight * squares)
    drift["kind"], drift["baseline"] = change.kind, baseline
    _settle(drift)


@routine
def note_move(drift: Drift) -> None:
    """Note a further change. What C has gathered still counts, if it is clear."""
    if not _cusum(drift) > _CLEARLY:
        _settle(drift)
    drift["moved"] = 1


@formula
def note_score(drift: Drift, error: float, gain: float, square: float, each: float) -> None:
    """Take in a result's error and its squared score, both as if it were still at the baseline."""
    add_scores(drift["whole"], gain * gain, gain * error, each, each * square)
    add_scores(drift["latest"], gain * gain, gain * error, each, each * square)
    drift["results"] += 1
    drift["age"] += 1


@routine
def judge(drift: Drift, kinds: int, apart: float) -> int:
    """Say where results now lie. `apart` is the evidence from the era's own shift.

    The bar of C rises with the drift's age, so that a lasting drift is unlikely ever to pass it.
    """
    latest, baseline, moved = drift["latest"], drift["baseline"], drift["moved"]
    cusum, bar = _cusum(drift), _BAR_GROWTH * log(drift["settled"]["weight"] + 1.0) + _LEAST_BAR
    if not moved:
        if cusum <= 0.0:
            _settle(drift)
            _rename(drift, kinds)
        if cusum < bar:
            return BACK if _is_nothing(drift) else STILL

    kind = likeliest_kind(latest, kinds, baseline)
    away, overdue = evidence_for(latest, kind, baseline), moved and drift["results"] >= _OVERDUE
    if moved and apart > _APART:
        return ELSEWHERE
    near = drift["results"] >= FEWEST and (away < _NEAR or size_of(latest, kind) < _NEGLIGIBLE)
    if near and (cusum > bar or (overdue and (cusum > 0.0 or away < 1.0))):
        return BACK
    if overdue or (drift["results"] > 2 and away >= (_AWAY if moved else _FAR_AWAY)):
        return ELSEWHERE
    return STILL


@routine
def take_up(drift: Drift, kinds: int, by_shift: int) -> None:
    """Follow a drift of the kind `by_shift`, or if that is −1, what the latest scores show."""
    latest = drift["latest"]
    drift["kind"] = likeliest_kind(latest, kinds, drift["baseline"]) if by_shift < 0 else by_shift
    drift["moved"] = drift["age"] = 0
    erase(drift["whole"])
    add_scores(
        drift["whole"], latest["weight"], latest["total"], latest["count"], latest["squares"]
    )
    _settle(drift)


@formula
def _settle(drift: Drift) -> None:
    copy(drift["whole"], drift["settled"])
    erase(drift["latest"])
    drift["results"] = 0


@routine
def _cusum(drift: Drift) -> float:
    """C rises while results are under half as far from the baseline as the size it is tuned to.

    A thin baseline may itself be the odd one out, so a drift that is within its error clears too.
    """
    settled, kind = drift["settled"], drift["kind"]
    errors = _BASELINE_ERRORS * worth(settled, kind) / (worth(settled, kind) + _GUESS)
    least = max(_SMALLEST, errors / sqrt(drift["baseline"]))
    return -log_ratio(drift["latest"], kind, min(max(size_of(settled, kind), least), _LARGEST))


@formula
def _is_nothing(drift: Drift) -> bool:
    """Whether all the drift's results together, even those that showed it, show next to nothing."""
    latest, baseline = drift["latest"], drift["baseline"]
    if drift["age"] < FEWEST or evidence_for(drift["whole"], drift["kind"], baseline) >= _NOTHING:
        return False
    kind = likeliest_kind(latest, LEVEL | SPREAD, baseline)
    return drift["results"] == 0 or evidence_for(latest, kind, baseline) < _NEAR


@formula
def _rename(drift: Drift, kinds: int) -> None:
    """In the few results that raise an alarm, a wider spread and a shift can look alike."""
    whole, baseline = drift["whole"], drift["baseline"]
    other = likeliest_kind(whole, kinds, baseline)
    lead = evidence_for(whole, other, baseline) - evidence_for(whole, drift["kind"], baseline)
    sd = sqrt(whole["squares"] / whole["count"])
    shifted = is_plain(whole["total"] / (whole["weight"] * sd), whole["weight"])
    if (
        is_of_level(other) != is_of_level(drift["kind"])
        and lead > _CLEARLY
        and not (shifted and is_of_level(drift["kind"]))
    ):
        drift["kind"] = other
