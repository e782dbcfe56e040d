"""What an alarm reports: the results before a change and since, and how they differ."""

import math

import numpy as np

from nextpatient.model.conjugate import Moments
from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.history import together
from nextpatient.model.monitor.scores import is_of_level, side_of
from nextpatient.model.scale import to_reported
from nextpatient.model.types import Record

OUTCOMES = ("recovered", "accepted", "superseded", "reset")
STANDING, RECOVERED, ACCEPTED, SUPERSEDED, RESET = range(1 + len(OUTCOMES))

SAMPLE = np.dtype([("weight", "<f8"), ("mean", "<f8"), ("squares", "<f8"), ("centres", "<f8")])
"""The moments of some results, and the sum of their groups' centres."""

ALARM = np.dtype(
    [
        *((name, "<i8") for name in ("n", "kind", "start", "earliest_start", "ended", "outcome")),
        *((name, "<i8") for name in ("time", "start_time", "earliest_start_time", "ended_time")),
        *((name, "<f8") for name in ("shift", "shift_sds", "sd_ratio")),
        ("before", SAMPLE),
        ("since", SAMPLE),
    ]
)
"""Results are counted from 1. `ended` and `ended_time` mean nothing while the alarm stands."""


@formula
def moments_in(sample: Record) -> Moments:
    """The moments of a sample."""
    return sample["weight"], sample["mean"], sample["squares"]


@formula
def set_sample(sample: Record, moments: Moments, centres: float) -> None:
    """Make a sample that of some results."""
    sample["weight"], sample["mean"], sample["squares"] = moments
    sample["centres"] = centres


@formula
def extend_sample(sample: Record, moments: Moments, centres: float) -> None:
    """Add some results to a sample."""
    set_sample(sample, together(moments_in(sample), moments), sample["centres"] + centres)


@formula
def adjusted_mean(sample: Record) -> float:
    """How far results lie above the centres of their groups; with no groups, their mean."""
    return float(sample["mean"] - sample["centres"] / sample["weight"])


@formula
def sd_of(sample: Record) -> float:
    """The sd of a sample; NaN with fewer than two results."""
    weight = sample["weight"]
    return sqrt(sample["squares"] / (weight - 1.0)) if weight > 1.0 else math.nan


@routine
def measure(alarm: Record, kind: int) -> None:
    """Give an alarm a kind and the size of its two samples, unless one contradicts the other.

    Ranks decide the kind and values give the size, so a few extreme values can set them at odds.
    The alarm then keeps the last size that agreed.
    """
    sd = sd_of(alarm["before"])
    shift = adjusted_mean(alarm["since"]) - adjusted_mean(alarm["before"])
    sd_ratio = sd_of(alarm["since"]) / sd if sd > 0.0 else math.nan
    contradicted = side_of(kind) * (shift if is_of_level(kind) else sd_ratio - 1.0) <= 0.0
    if not (contradicted or math.isnan(shift)):
        alarm["kind"], alarm["shift"], alarm["sd_ratio"] = kind, shift, sd_ratio
        alarm["shift_sds"] = shift / sd if sd > 0.0 else math.nan


def reported_shift(alarm: Record, power: float) -> float:
    """How far the shift moves a typical result of the baseline, in reported units."""
    if math.isnan(power):
        return float(alarm["shift"])
    typical = alarm["before"]["mean"] if alarm["before"]["weight"] else math.nan
    return to_reported(typical + alarm["shift"], power) - to_reported(typical, power)
