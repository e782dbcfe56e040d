"""Setting aside a wild value, such as a slipped decimal point or a code for "missing".

A result is implausible when, after 30 results, it lies far outside their range and either

- more than 12 of their sds from their mean, and as far on the log scale if they are positive, or
- more than 1,000 sds from it.

Three in a row on one side are a real change. Results here are on the model's scale.
"""

import math

import numpy as np

from nextpatient.model.conjugate import Moments
from nextpatient.model.elementary import exp, log, log1p, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import ABOVE, BELOW, EXACT, Record

_ENOUGH = 30
_FAR, _ABSURD = 12.0, 1000.0  # In sds.
_LOG_MARGIN = 3.0  # A factor of 20 is outside any range.
_HELD = 2

SCREEN = np.dtype(
    [
        ("lowest", "<f8"),  # Of the results that were learned.
        ("highest", "<f8"),
        ("held_values", "<f8", (_HELD,)),  # The latest results, if they were set aside.
        ("held_kinds", "i1", (_HELD,)),
        ("held", "i1"),
        ("count", "i1"),  # It stops at `_ENOUGH`.
    ],
    align=True,
)


@formula
def screen(
    record: Record, y: float, kind: int, moments: Moments, known_variance: float, power: float
) -> int:
    """How many results the model should learn now: 0 if this one is implausible, 1, or 3.

    The 3 are the two in `held_values` and `held_kinds`, then this one. `moments` are those before
    this result, and `known_variance` is 0 where there is none.
    """
    if (record["lowest"] <= y <= record["highest"]) and record["count"] == _ENOUGH:
        record["held"] = 0
        return 1
    return _screen_new_extreme(record, y, kind, moments, known_variance, power)


@routine
def _screen_new_extreme(
    record: Record, y: float, kind: int, moments: Moments, known_variance: float, power: float
) -> int:
    weight, mean, _ = moments
    high = y > mean
    if record["count"] == 0:  # A stream may have learned results before it had this record.
        record["lowest"] = record["highest"] = mean if weight > 0.0 else y
    informative = kind == EXACT or kind == (ABOVE if high else BELOW)  # Unlike "<9999999".
    learned = 1
    if informative and _is_implausible(record, y, moments, known_variance, power):
        held = int(record["held"]) if (record["held_values"][0] > mean) == high else 0
        if held < _HELD:
            record["held_values"][held], record["held_kinds"][held] = y, kind
            record["held"] = held + 1
            return 0
        learned += held
    if informative:
        record["lowest"], record["highest"] = min(record["lowest"], y), max(record["highest"], y)
    record["held"], record["count"] = 0, min(int(record["count"]) + 1, _ENOUGH)
    return learned


@formula
def _is_implausible(
    record: Record, y: float, moments: Moments, known_variance: float, power: float
) -> bool:
    """The rule itself. The other scale's mean and sd are those of a log-normal distribution:

    sd / mean = √(e^(σ²) − 1)        ln mean = μ + σ²/2
    """
    weight, mean, squares = moments
    if max(weight, float(record["count"])) < _ENOUGH or not weight > 0.0:
        return False
    # The range protects streams whose sd says little: coarse rounding, or a short half-life.
    margin = min(
        2.0 * (record["highest"] - record["lowest"]), _LOG_MARGIN if power == 0.0 else math.inf
    )
    if record["lowest"] - margin <= y <= record["highest"] + margin:
        return False
    variance = max(squares / weight, known_variance)
    if variance <= 1e-18 * mean * mean:  # Results that never varied have only their size to go by.
        variance = 1.0 if power == 0.0 else mean * mean
    if variance == 0.0:
        return False
    sds = abs(y - mean) / sqrt(variance)
    if power == 0.0:
        excess = exp(y - mean - 0.5 * variance) - 1.0
        return sds > _FAR or excess > _ABSURD * sqrt(exp(variance) - 1.0)
    if record["lowest"] < 0.0 < record["highest"] or not y * mean > 0.0:
        return sds > _FAR
    log_variance = log1p(variance / (mean * mean))
    log_sds = abs(log(y / mean) + 0.5 * log_variance) / math.sqrt(log_variance)
    return min(sds, log_sds) > _FAR or sds > _ABSURD
