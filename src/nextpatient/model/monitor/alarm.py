"""What an alarm reports: the results before a change and since, and how they differ."""

import math
from typing import TypedDict

from nextpatient.model.conjugate import Moments, Sums, keep, moments_of, together
from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.scores import is_of_level, side_of
from nextpatient.model.scale import to_reported

OUTCOMES = ("recovered", "accepted", "superseded", "reset")
STANDING, RECOVERED, ACCEPTED, SUPERSEDED, RESET = range(1 + len(OUTCOMES))


class Sample(Sums):
    """The moments of some results, and the sum of their groups' centres."""

    centres: float


class Onset(TypedDict):
    """Where a change began. Results are counted from 1."""

    start: int
    earliest_start: int
    start_time: int
    earliest_start_time: int


class Alarm(TypedDict):
    """`ended` and `ended_time` mean nothing while the alarm stands."""

    n: int
    time: int
    kind: int
    onset: Onset
    ended: int
    ended_time: int
    outcome: int
    shift: float
    shift_sds: float
    sd_ratio: float
    before: Sample
    since: Sample


@formula
def set_sample(sample: Sample, moments: Moments, centres: float) -> None:
    """Make a sample that of some results."""
    keep(sample, moments)
    sample["centres"] = centres


@formula
def extend_sample(sample: Sample, moments: Moments, centres: float) -> None:
    """Add some results to a sample."""
    set_sample(sample, together(moments_of(sample), moments), sample["centres"] + centres)


@routine
def measure(alarm: Alarm, shift: float, shift_sds: float, sd_ratio: float) -> None:
    """Give an alarm the size of its two samples, or else this size, which is from their ranks.

    A few extreme values can hide a change from the mean or the sd, or even reverse it.
    """
    before, since, kind = alarm["before"], alarm["since"], alarm["kind"]
    sd, gap = _sd_of(before), _adjusted_mean(since) - _adjusted_mean(before)
    ratio = _sd_of(since) / sd if sd > 0.0 else math.nan
    sds = gap / sd if sd > 0.0 else math.nan
    by_values, by_ranks = (gap, shift) if is_of_level(kind) else (ratio - 1.0, sd_ratio - 1.0)
    if side_of(kind) * by_values > 0.4 * max(side_of(kind) * by_ranks, 0.0):
        swollen = is_of_level(kind) and abs(sds) < 0.5 * abs(shift_sds)
        shift, shift_sds, sd_ratio = gap, gap * shift_sds / shift if swollen else sds, ratio
    if sd == 0.0:  # Results that never varied give nothing to measure by.
        shift_sds = sd_ratio = math.nan
    alarm["shift"], alarm["shift_sds"], alarm["sd_ratio"] = shift, shift_sds, sd_ratio


def reported_shift(alarm: Alarm, shift: float, power: float) -> float:
    """How far a shift moves a typical result of an alarm's baseline, in reported units."""
    if math.isnan(power):
        return shift
    typical = alarm["before"]["mean"] if alarm["before"]["weight"] else math.nan
    return to_reported(typical + shift, power) - to_reported(typical, power)


@formula
def _adjusted_mean(sample: Sample) -> float:
    """How far results lie above the centres of their groups; with no groups, their mean."""
    return sample["mean"] - sample["centres"] / sample["weight"]


@formula
def _sd_of(sample: Sample) -> float:
    weight = sample["weight"]
    return sqrt(sample["squares"] / (weight - 1.0)) if weight > 1.0 else math.nan
