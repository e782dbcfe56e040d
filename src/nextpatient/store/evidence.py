"""Whether a stream's latest results look like an incident's fault, or like its baseline.

The monitor decides this, unless it has been relearned and now disagrees with the record. It may see
nothing where an incident stands, or still see a drift where one has ended. Either way it would
miss the next change, so two CUSUMs (Page, 1954) stand in until the two agree again.

Each result becomes a Normal score z by its rank in the baseline. The fault is taken to give scores
with mean m and sd s, so the log of the likelihood ratio is z²/2 − ((z − m)/s)²/2 − log s.
"""

import bisect
import math
from statistics import NormalDist

from nextpatient.store.incidents import Alarm, Evidence

BASELINE_RESULTS, LATEST_RESULTS = 200, 500
"""How many results make up the baseline, and how many are weighed after a relearning."""

_FEWEST = 20  # A smaller baseline says too little.
_SLIGHT, _PROOF, _MOST = 3.0, 9.0, 15.0  # Chance alone passes each about once in e to that power.
_STEEPEST = 4.0  # No one result counts for more.
_FURTHEST, _WIDEST = 2.0, 2.0  # Ranks cannot show a much larger shift, or ratio of sds.

_score = NormalDist().inv_cdf


def weigh(evidence: Evidence, alarm: Alarm, place: int, result: float) -> None:
    """Take in the next result."""
    baseline = evidence.baseline
    rank = (bisect.bisect_left(baseline, result) + bisect.bisect_right(baseline, result) + 1) / 2
    score, (mean, sd) = _score(rank / (len(baseline) + 1)), _fault(alarm)
    ratio = score**2 / 2 - ((score - mean) / sd) ** 2 / 2 - math.log(sd)
    ratio = _within(ratio, -_STEEPEST, _STEEPEST)
    evidence.for_fault = _within(evidence.for_fault + ratio, 0, _MOST)
    evidence.for_baseline = _within(evidence.for_baseline - ratio, 0, _MOST)
    if not evidence.for_fault:
        evidence.since = place


def shows_no_fault(evidence: Evidence) -> bool:
    """Whether the latest results give no sign of the fault."""
    return evidence.for_fault < _SLIGHT


def shows_recovery(evidence: Evidence) -> bool:
    """Whether they are clearly back at the baseline. With no baseline, nothing is clear."""
    enough = len(evidence.baseline) >= _FEWEST
    return enough and shows_no_fault(evidence) and evidence.for_baseline >= _PROOF


def shows_relapse(evidence: Evidence) -> bool:
    """Whether they clearly have the fault. With no baseline, the monitor's word is taken."""
    return len(evidence.baseline) < _FEWEST or evidence.for_fault >= _PROOF


def _fault(alarm: Alarm) -> tuple[float, float]:
    """The mean and the sd of scores under an alarm's fault."""
    what, _, direction = alarm["kind"].partition("_")
    side = 1 if direction == "up" else -1
    if what == "mean":
        return side * _within(abs(alarm["shift_sds"] or _FURTHEST), 0.25, _FURTHEST), 1.0
    return 0.0, _within((alarm["sd_ratio"] or _WIDEST**side) ** side, 1.25, _WIDEST) ** side


def _within(number: float, low: float, high: float) -> float:
    return min(max(number, low), high)
