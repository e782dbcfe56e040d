"""Allowing for patients who are tested again, by setting each result against their usual one.

The patient's own forecast adapts to a bias within a few results, and then hides it. So the monitor
keeps its own note of each patient, in which results from before a change and after it never mix. A
note from before the change is used once, to measure the step, and then begins again.

    error = (score − slope · the score of the patient's usual result) / their sd
"""

import math
from typing import Annotated, NamedTuple, TypedDict

from nextpatient.model.elementary import real, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.eras import Era, doubt_of
from nextpatient.model.monitor.groups import Group, baseline_score, has_baseline, origin_of
from nextpatient.model.ranks import Ranks
from nextpatient.model.types import EXACT, Floats, Single

_PRIOR = 4.0  # How many results the first guesses at the slope and the size are worth.
_STEEPEST = 0.93  # Of the slope, so that a lasting shift always shows.
_STREAM_WEIGHT = 2.5  # How many of a patient's own errors the stream's mean error is worth.
_FAR_OUT = 2.1  # A score.
_FEW_PATIENTS = 6.0
_MOST_ERROR = 5.0  # In the patient's sds. A larger error teaches no more than this.
_USUAL_MEMORY = 2.6  # How many of a patient's latest results `usual` is worth.
_SIZE_MEMORY = 5
_FADE = 1.0 - 1.0 / 2000.0


class Note(TypedDict):
    """What the monitor keeps of one patient."""

    usual: float  # The faded mean of their results, on the model's scale.
    seen: int  # The stream's count after their latest result; 0 for none.
    size: Single  # The faded mean of their |error|, before it is divided by their sd.
    count: Annotated[int, "<i4"]  # How many results `usual` rests on.


class Repeats(TypedDict):
    """The faded sums from which a stream learns of second results, and of later ones."""

    products: Annotated[Floats, "<f8", 2]
    squares: Annotated[Floats, "<f8", 2]
    sizes: Annotated[Floats, "<f8", 2]
    counts: Annotated[Floats, "<f8", 2]
    run: float  # How many patients running have been far out; negative if they were low.


class Residuals(TypedDict):
    """Tables of errors. First results often differ from later ones."""

    first: Ranks
    later: Ranks


class Allowance(NamedTuple):
    """What a patient's past says of their result."""

    known: bool
    error: float
    gain: float  # How far a shift of 1 sd since the era began would move the error.
    offset: float  # How far above their group they usually lie, on the model's scale.
    sd: float
    usual: float  # The score of their usual result, if that is of this era; otherwise NaN.


@formula
def errors_of(residuals: Residuals, known: bool) -> Ranks:
    """The table for a patient who is known, or for one who is not."""
    return residuals["later"] if known else residuals["first"]


@routine
def allow_for(
    repeats: Repeats, note: Note, group: Group, now: Era, before: Era, score: float, lean: float
) -> Allowance:
    """Set a score against its patient's past, and learn from the error.

    `lean` is how far the score is that in the baseline, rather than a rank among the latest.
    """
    same = note["seen"] > now["began"]
    if not (has_baseline(group) and (same or before["began"] < note["seen"] <= before["ended"])):
        return Allowance(False, score, 1.0, 0.0, 1.0, math.nan)
    which, own = int(note["count"] > 1), min(int(note["count"]) - 1, _SIZE_MEMORY)
    slope = (repeats["products"][which] + 0.5 * _PRIOR) / (repeats["squares"][which] + _PRIOR)
    slope = min(max(real(slope), 0.0), _STEEPEST)
    usual = (repeats["sizes"][which] + 0.6 * _PRIOR) / (repeats["counts"][which] + _PRIOR)
    sd = 1.25 * (own * real(note["size"]) + _STREAM_WEIGHT * real(usual)) / (own + _STREAM_WEIGHT)
    sd = sd if same else sqrt(sd * sd + doubt_of(before))
    if not (same or sd < 1.0):
        return Allowance(False, score, 1.0, 0.0, 1.0, math.nan)

    # A patient who is far out is not expected to come back any faster for that.
    frame = now["frame"] if same else before["frame"]
    whole = baseline_score(group, frame, note["usual"], EXACT)
    past = _near(whole)
    error = score - lean * (whole - past) - slope * past
    if same:
        held = min(max(error, -_MOST_ERROR * sd), _MOST_ERROR * sd)
        repeats["products"][which] = _FADE * repeats["products"][which] + past * (
            slope * past + held
        )
        repeats["squares"][which] = _FADE * repeats["squares"][which] + past * past
        repeats["sizes"][which] = _FADE * repeats["sizes"][which] + abs(held)
        repeats["counts"][which] = _FADE * repeats["counts"][which] + 1.0
        note["size"] = real(note["size"]) + (abs(held) - real(note["size"])) / min(
            own + 1, _SIZE_MEMORY
        )
    reach = 3.0 * group["sd"]
    offset = min(max(note["usual"] - origin_of(group) - frame["shift"], -reach), reach)
    gain = (1.0 - slope if same else 1.0) / sd
    return Allowance(True, error / sd, gain, slope * offset, sd, whole if same else math.nan)


@formula
def felt(shift: float, usual: float) -> float:
    """How much of a shift in all of a patient's scores reaches their error, before its gain."""
    return shift if math.isnan(usual) else _near(usual + shift) - _near(usual)


@formula
def _near(score: float) -> float:
    return min(max(score, -_FAR_OUT), _FAR_OUT)


@formula
def far_patients(repeats: Repeats, score: float, another: bool, patients: float) -> float:
    """The score that a run of far-out patients adds to a result, which may be `another` patient's.

    Where patients come one after another, a bias soon passes for each one's usual level, and any
    one of them may be very ill. But two or more running are seldom far out on the same side. The
    fewer `patients` the baseline has, the further out they must be.
    """
    side = 1.0 if score > 0.0 else -1.0
    far = abs(score) > _FAR_OUT + _FEW_PATIENTS / (patients + 2.0)
    if repeats["run"] * score <= 0.0 or abs(score) < _FAR_OUT - 1.0:
        repeats["run"] = side * far
    elif another:
        repeats["run"] = (repeats["run"] + side) * far
    return side * max(abs(repeats["run"]) - 1.0, 0.0)


@formula
def note_result(note: Note, now: Era, count: int, y: float) -> None:
    """Add a result to a note."""
    if note["seen"] > now["began"]:
        note["count"] = min(int(note["count"]) + 1, _SIZE_MEMORY + 1)
        note["usual"] += (y - note["usual"]) / min(float(note["count"]), _USUAL_MEMORY)
    else:
        note["count"], note["usual"], note["size"] = 1, y, 0.0
    note["seen"] = count + 1
