"""Whether a standing drift has ended, judged by each result's score in the baseline.

A CUSUM gathers the evidence that results are back at the baseline, rather than still drifted:

    C = −log likelihood ratio for the drift, of the scores since C was last 0

Results have moved once C passes its bar, or once the lanes find a change among the drifted results
themselves. The latest scores then say where they have moved to.

`effect` is how many results are worth one independent result: more than 1 where patients repeat.
"""

import numpy as np

from nextpatient.model.elementary import log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.alarm import RECOVERED, STANDING, SUPERSEDED
from nextpatient.model.monitor.scores import (
    Scores,
    change_of,
    is_of_level,
    joined,
    likeliest_kind,
    log_ratio,
    size_of,
)
from nextpatient.model.types import Record

_SMALLEST, _LARGEST = 0.25, 1.0  # The sizes of drift that the CUSUM is tuned to, in sds.
_BASELINE_ERRORS = 6.0  # Half of this many of the baseline's standard errors may be chance.
_GUESS = 32.0  # How many results the size at the alarm is worth.
_PATIENCE = 2.5  # C is dropped once a repair would have passed its bar so many times over.
_FEWEST = 30.0  # Results that must be near the baseline for a recovery.
_NEAR = 0.5  # In sds.
_FADE = 0.95  # The last 20 or so must be near too, so that a new change cannot hide among many.
_CLEARLY = 3.0  # The log likelihood ratio by which another kind must fit better to be taken up.

DRIFT = np.dtype(
    [
        ("settled", "<f8", (3,)),  # The scores up to when C was last 0.
        ("latest", "<f8", (3,)),  # The scores since.
        ("faded", "<f8", (3,)),  # The same, with each worth less as it ages.
        ("moved", "<i8"),  # The index at which the lanes found results to have moved; 0 for none.
        ("moved_earliest", "<i8"),
    ]
)


@formula
def scores_in(field: Record) -> Scores:
    """The scores in a field of `DRIFT`."""
    return field[0], field[1], field[2]


@formula
def drift_scores(drift: Record) -> Scores:
    """The scores of all the drift's results."""
    return joined(scores_in(drift["settled"]), scores_in(drift["latest"]))


@routine
def begin_drift(drift: Record, mean: float, sd: float) -> None:
    """Follow a drift whose scores are thought to have this mean and sd."""
    settle(drift)
    _put(drift["settled"], (_GUESS, _GUESS * mean, _GUESS * (mean * mean + sd * sd)))


@formula
def settle(drift: Record) -> None:
    """Count the latest results as drifted ones, which sets C to 0."""
    _put(drift["settled"], drift_scores(drift))
    _put(drift["latest"], (0.0, 0.0, 0.0))
    _put(drift["faded"], (0.0, 0.0, 0.0))
    drift["moved"] = 0


@routine
def judge(
    drift: Record, score: float, kind: int, kinds: int, baseline: float, effect: float, bar: float
) -> int:
    """Take in a score, and return the drift's outcome. The baseline has `baseline` results.

    The bar of C rises with the drift's age, so that a lasting drift is unlikely ever to pass it.
    Against N results, a size in n others has the log likelihood ratio (size²/2)·nN/(n + N).
    """
    _add(drift["latest"], score, 1.0)
    _add(drift["faded"], score, _FADE)
    settled, latest = scores_in(drift["settled"]), scores_in(drift["latest"])
    mean, sd = change_of(kind, _tuning(settled, kind, baseline, effect))
    count, cusum = latest[0], -log_ratio(latest, mean, sd) / effect
    enough, cusum_bar = count >= _FEWEST * sqrt(effect), 2.0 * log(settled[0]) + 2.0
    if cusum < cusum_bar:
        if_repaired = -log_ratio((count, 0.0, count), mean, sd) / effect
        unmoved = cusum <= 0.0 and (enough or not drift["moved"])
        if unmoved or if_repaired > _PATIENCE * cusum_bar:
            settle(drift)
        if not drift["moved"]:
            return STANDING

    share, squared = baseline / (count + baseline), _squared_size(latest, kinds)
    if count > 2.0 and 0.5 * count * share * squared >= bar * effect:
        return SUPERSEDED
    near = share * max(squared, _squared_size(scores_in(drift["faded"]), kinds)) < _NEAR * _NEAR
    return RECOVERED if enough and near and cusum > 0.0 else STANDING


@routine
def truer_kind(drift: Record, kind: int, kinds: int, effect: float) -> int:
    """The few results that raise an alarm can pass off a wider spread as a shift, or the reverse.

    The latest results must agree, since an overcorrection also widens the spread of the whole.
    """
    scores, latest = drift_scores(drift), scores_in(drift["latest"])
    other = likeliest_kind(scores, kinds)
    if is_of_level(other) == is_of_level(kind):
        return kind
    if latest[0] > 0.0 and likeliest_kind(latest, kinds) != other:
        return kind
    mine, theirs = max(size_of(scores, kind), 0.0), size_of(scores, other)
    return other if 0.5 * scores[0] * (theirs * theirs - mine * mine) > _CLEARLY * effect else kind


@formula
def strength_of(drift: Record, kind: int) -> float:
    """n·size² of the results that a drift has settled, beyond what the alarm alone could give."""
    settled = scores_in(drift["settled"])
    size = size_of(settled, kind)
    return max(settled[0] * size * size - _GUESS, 0.0)


@formula
def _tuning(settled: Scores, kind: int, baseline: float, effect: float) -> float:
    """The size that C is tuned to. C rises while results are under half as far from the baseline.

    A thin baseline may itself be the odd one out, so a drift that is within its error clears too.
    """
    errors = _BASELINE_ERRORS * settled[0] / (settled[0] + _GUESS)
    least = max(_SMALLEST, errors / sqrt(max(baseline, 1.0))) * sqrt(effect)
    return min(max(size_of(settled, kind), least), _LARGEST)


@formula
def _squared_size(scores: Scores, kinds: int) -> float:
    size = size_of(scores, likeliest_kind(scores, kinds))
    return size * size


@formula
def _add(field: Record, score: float, fade: float) -> None:
    _put(field, (field[0] * fade + 1.0, field[1] * fade + score, field[2] * fade + score * score))


@formula
def _put(field: Record, scores: Scores) -> None:
    field[0], field[1], field[2] = scores
