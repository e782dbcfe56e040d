"""An era is the time between two changes. This estimates how far its results have moved.

The estimate starts from the few results that showed the change, and each later score corrects it:

    shift ← shift + sd · gain · score / Σ gain²

So it would also soak up a second change that came soon after the first, before the lanes had seen
enough. To catch that, it is marked down from time to time, and compared with those marks.
"""

import math
from typing import Annotated, NamedTuple, TypedDict

from nextpatient.model.elementary import exp, log, real, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.change import Estimate
from nextpatient.model.types import Floats

_MARKS = 6
_EAGERNESS = 1.4  # A first estimate is given extra weight, so that it soaks up less.
_STRETCH_WEIGHT = 40.0  # How many results the first stretch is worth.
_SHORT = 600.0  # Results.
_PROPORTIONAL = 1.5  # The log likelihood ratio at which a bias is taken to be in proportion.
_UNREST = 0.3
_NOISE_OF_SHIFT = 7.0  # As `_NOISE`, where a shift was found and not a change of spread.
_YOUNG = 300  # Results, after which the lanes need no help.
_NARROWEST = 0.05  # The least that one change may multiply the sd by.
_NARROWEST_EVER = 1e-6  # The same for all changes together, as when an analyser is stuck.
_NOISE = 0.3
_LEAST_STEP = 0.75  # In sds.
_MOST_SQUARE, _MEAN_SQUARE = 6.0, 0.975  # The second is E min(z², the first).


class Frame(TypedDict):
    """How far results have moved since the stream began, on the model's scale."""

    shift: float
    stretch: float  # Their sd over the first one, less 1.


class Era(TypedDict):
    """Its times are counts of the stream's results."""

    frame: Frame
    known: float  # How many independent results the frame rests on; 0 once it is fixed.
    began: int  # When its change was found; 0 for the stream's first era.
    ended: int  # The earliest that the next change may have begun.
    first_stretch: float


class Step(NamedTuple):
    """What is known of a change, besides the results that showed it."""

    of_level: bool
    typical: float  # A typical result before it if all were positive, and otherwise 0.
    persistence: float  # That of the stream's wandering.


class Marks(TypedDict):
    count: int  # −1 in an era that needs none.
    shifts: Annotated[Floats, "<f8", _MARKS]
    known: Annotated[Floats, "<f8", _MARKS]
    times: Annotated[Floats, "<f8", _MARKS]


@formula
def ratio_of(frame: Frame, other: Frame) -> float:
    """The sd in one frame over that in another."""
    return (1.0 + frame["stretch"]) / (1.0 + other["stretch"])


@formula
def doubt_of(era: Era) -> float:
    """The variance of an era's shift, in squared sds."""
    return 1.0 / era["known"] if era["known"] else 0.0


@routine
def begin_era(era: Era, count: int, found: Estimate, sd: float, change: Step) -> None:
    """Turn an era into the next, given the results that showed the change and the sd before it."""
    frame, ratio = era["frame"], max(found.sd / sd, _NARROWEST)
    # What a short era has learned of its stretch mostly reflects the change that ended it.
    unsure = _SHORT / (count - era["began"] + _SHORT)
    stretch = frame["stretch"] + unsure * (era["first_stretch"] - frame["stretch"])
    expected, least, step = 0.0, -math.inf, found.shift - frame["shift"]
    if change.of_level and change.typical > max(-step, 0.0):  # A bias is often in proportion.
        scaled = log(1.0 + step / change.typical)
        fit = (found.results - 1.0) * (0.5 * ratio * ratio * (1.0 - exp(-2.0 * scaled)) - scaled)
        expected = scaled if fit > _PROPORTIONAL else 0.0
    if change.of_level and change.persistence > 0.0:  # Wandering goes further after a jump.
        least = log(1.0 + _UNREST * change.persistence * change.persistence * abs(step) / sd)
    plain = _plainly(
        log(ratio) - expected, _NOISE_OF_SHIFT if change.of_level else _NOISE, found.results
    )
    stretch = (1.0 + (frame["stretch"] if plain else stretch)) * exp(max(expected + plain, least))
    _stretch_to(era, stretch)
    frame["shift"] = found.shift
    era["known"] = max(_EAGERNESS * found.weight, 1.0)
    era["began"] = count


@formula
def restretch(era: Era, found: Estimate, sd: float) -> None:
    """Correct the stretch of a young era, whose results have proved not to have this sd."""
    plain = _plainly(log(max(found.sd / sd, _NARROWEST)), _NOISE, found.results)
    _stretch_to(era, (1.0 + era["frame"]["stretch"]) * exp(plain))


@formula
def _stretch_to(era: Era, ratio: float) -> None:
    era["first_stretch"] = era["frame"]["stretch"] = max(ratio, _NARROWEST_EVER) - 1.0


@formula
def _plainly(log_ratio: float, noise: float, results: float) -> float:
    """The log ratio of two sds, less as much of it as may be the noise of a few results."""
    doubt = noise / max(results - 1.0, 0.25)
    return log_ratio * max(1.0 - doubt / max(log_ratio * log_ratio, 1e-9), 0.0)


@formula
def refine(era: Era, score: float, gain: float, sd: float) -> None:
    """Correct the shift by a result's score."""
    era["known"] += gain * gain
    era["frame"]["shift"] += sd * gain * score / era["known"]


@formula
def refine_stretch(era: Era, count: int, score: float, gain: float) -> None:
    """Correct the stretch by a score that was worked out under it."""
    frame, excess = era["frame"], min(score * score, _MOST_SQUARE) - _MEAN_SQUARE
    frame["stretch"] += (
        (1.0 + frame["stretch"]) * 0.5 * excess / (count - era["began"] + _STRETCH_WEIGHT / gain)
    )


@routine
def second_step(marks: Marks, era: Era, count: int, sd: float) -> tuple[float, int]:
    """The clearest move of a young era's shift since a mark, in standard errors, and its time.

    An estimate from k results, and the one from n that include them, differ with a variance of
    1/k − 1/n.
    """
    shift, clearest, time, age = era["frame"]["shift"], 0.0, 0, count - era["began"]
    for at in range(marks["count"] if age < _YOUNG else 0):
        gap = (shift - marks["shifts"][at]) / sd
        errors = gap / sqrt(1.0 / marks["known"][at] - 1.0 / era["known"])
        if abs(errors) > abs(clearest) and abs(gap) > _LEAST_STEP:
            clearest, time = errors, int(marks["times"][at])
    at = marks["count"]
    if at < _MARKS and age > 3 * ((1 << at) - 1):
        marks["shifts"][at], marks["known"][at], marks["times"][at] = shift, era["known"], count
        marks["count"] += 1
    return real(clearest), time
