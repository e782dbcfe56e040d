"""The setting `allowable_bias`: changes that are smaller raise no alarm, until they add up to it.

Small steps slip past the lanes, and would join the baseline one by one. So the baseline is kept as
it is once it is precise enough, and two CUSUMs ask whether results lie more than two thirds of the
allowable bias above it, or below it.
"""

import math
from typing import TypedDict

from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.eras import Frame
from nextpatient.model.monitor.groups import MATURE, Group, baseline_score, origin_of
from nextpatient.model.monitor.history import Result
from nextpatient.model.monitor.lanes import held
from nextpatient.model.scale import to_model, to_reported

_MEMORY = 200  # The most results that the size of a creep rests on.
_PRECISE = 200.0  # A baseline of so many results, over the squared bias in sds, is precise enough.
_BORDER = 2.0 / 3.0
_BAR = 9.0  # Of the CUSUMs, as a log likelihood ratio.
_MOST_OF_IT = 0.62  # The share of the bias that an estimate must reach.
_ERRORS = 4.5  # Standard errors. Results that have shown a change tend to overstate it.


class Allowing(TypedDict):
    """The settings that this needs."""

    allowable: float  # In reported units, or else as a share of a typical result.
    allowable_share: float
    power: float


class Creep(TypedDict):
    allowed: float  # The allowable bias on the model's scale; 0 for none, or until it is known.
    rises: float
    falls: float
    results: int  # How many have come since both CUSUMs were 0.
    shift: float  # Their mean distance from the baseline.


@routine
def on_model_scale(settings: Allowing, centre: float) -> float:
    """The allowable bias, for results with this centre on the model's scale."""
    typical = to_reported(centre, settings["power"])
    bias = settings["allowable"] + settings["allowable_share"] * abs(typical)
    if math.isnan(settings["power"]) or bias == 0.0:
        return bias
    return to_model(typical + bias, settings["power"]) - centre


@formula
def is_precise(creep: Creep, baseline: float, sd: float) -> bool:
    """Whether a baseline that is worth so many independent results should grow no more."""
    return baseline > MATURE and baseline * creep["allowed"] * creep["allowed"] > _PRECISE * sd * sd


@routine
def follow_creep(
    creep: Creep, group: Group, home: Frame, result: Result, sd: float, worth: float
) -> None:
    """Take in a result that is worth so many independent ones."""
    border = creep["allowed"] * _BORDER
    weight, y, kind = min(border / sd, 2.0) * worth, result.y, result.kind
    creep["rises"] = max(
        creep["rises"] + weight * held(baseline_score(group, home, y - border, kind)), 0.0
    )
    creep["falls"] = max(
        creep["falls"] - weight * held(baseline_score(group, home, y + border, kind)), 0.0
    )
    creep["results"] = creep["results"] + 1 if creep["rises"] + creep["falls"] > 0.0 else 0
    gap = y - origin_of(group) - home["shift"] - creep["shift"]
    creep["shift"] += gap / min(max(creep["results"], 1), _MEMORY)


@formula
def has_crept(creep: Creep) -> bool:
    """Whether results are known to lie beyond the allowable bias."""
    return max(creep["rises"], creep["falls"]) > _BAR


@formula
def creep_of(creep: Creep) -> float:
    """How far results have crept: at least to the border, though a reporting limit may hide it."""
    side = 1.0 if creep["rises"] > creep["falls"] else -1.0
    return side * max(side * creep["shift"], _BORDER * creep["allowed"])


@formula
def matters(allowed: float, shift: float, error: float) -> bool:
    """Whether a shift, given its standard error, is nearer the allowable bias than its third."""
    return allowed == 0.0 or abs(shift) >= max(
        _MOST_OF_IT * allowed, allowed / 3.0 + _ERRORS * error
    )
