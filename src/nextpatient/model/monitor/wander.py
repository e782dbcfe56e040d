"""How much a stream usually wanders, so that only what goes beyond that counts as evidence.

Real results come in runs. So each score is set against what the scores before it led one to expect:

    error = score − a·(last score) − b·(faded mean of scores)

The stream learns this regression from results that proved calm, and uses it only as far as the
evidence goes. For independent results, a and b are exactly 0.

The regression would come to expect a large shift as readily as a small one. So it believes no score
beyond the usual ones, and the stream also keeps the range that its level has ever held.
"""

from typing import Annotated, TypedDict

from nextpatient.model.elementary import real, sqrt
from nextpatient.model.marks import erase, formula, routine
from nextpatient.model.types import Floats

_MEMORY = 5_000.0  # How many results the regression rests on, at most.
_FADING = 0.15  # The weight of the newest score in the faded mean.
_DOUBT = 9.0  # The t² at which the regression begins to be believed. It is in full at twice that.
_MOST_PERSISTENCE = 0.99
_RUN = 4  # How many results running must reach a level for the stream to have held it.


class Sums(TypedDict):
    """Of some results: their count, the products that least squares needs, and their range."""

    products: Annotated[Floats, "<f8", 7]
    lowest: float
    highest: float


_N, _AA, _AB, _BB, _AY, _BY, _YY = range(7)


class Wander(TypedDict):
    last: float
    faded: float
    on_last: float
    on_faded: float
    sharpening: float  # The sd of scores over that of errors, less 1.
    heed: float  # What each result that led up to a change is worth.
    levels: Annotated[Floats, "<f8", _RUN]  # Of the latest results, newest first.
    pending: Sums  # Of the results that have yet to prove calm.
    learned: Sums


@formula
def persistence(wander: Wander) -> float:
    """How much of a lasting shift the regression would come to expect. It is 0 if there is none."""
    return wander["on_last"] + wander["on_faded"]


@formula
def gain_of(wander: Wander) -> float:
    """How far a lasting shift of 1 in the scores moves the errors."""
    return (1.0 - persistence(wander)) * (1.0 + wander["sharpening"])


@formula
def error_of(wander: Wander, score: float, usual: float) -> float:
    """Take in a score, and return its error in sds. Scores beyond ±`usual` are not believed."""
    a, b, y = wander["last"], wander["faded"], min(max(score, -usual), usual)
    products = wander["pending"]["products"]
    products[_N] += 1.0
    products[_AA] += a * a
    products[_AB] += a * b
    products[_BB] += b * b
    products[_AY] += a * y
    products[_BY] += b * y
    products[_YY] += y * y
    wander["last"], wander["faded"] = y, b + _FADING * (y - b)
    return (score - wander["on_last"] * a - wander["on_faded"] * b) * (1.0 + wander["sharpening"])


@formula
def excursion(wander: Wander, level: float, margin: float) -> float:
    """Take in a result's level, and say how far the last three all lie outside the usual range.

    Both the answer, which is negative below the range, and the margin are in widths of the range.
    """
    levels, pending, learned = wander["levels"], wander["pending"], wander["learned"]
    least, most = min(level, levels[0], levels[1]), max(level, levels[0], levels[1])
    pending["lowest"] = min(pending["lowest"], max(most, levels[2]))
    pending["highest"] = max(pending["highest"], min(least, levels[2]))
    levels[2], levels[1], levels[0] = levels[1], levels[0], level
    if learned["lowest"] <= least <= learned["highest"] or learned["lowest"] == learned["highest"]:
        return 0.0
    width = learned["highest"] - learned["lowest"]
    above, below = (least - learned["highest"]) / width, (learned["lowest"] - most) / width
    return max(above - margin, 0.0) - max(below - margin, 0.0)


@routine
def restart_wander(wander: Wander, score: float) -> None:
    """Carry on after a change, as if the latest scores had been this.

    The results that led up to it teach a little, since a stream that often changes is wandering.
    """
    wander["pending"]["lowest"] = wander["pending"]["highest"] = 0.0
    learn_wander(wander, wander["heed"])
    wander["last"] = wander["faded"] = score
    for at in range(_RUN):
        wander["levels"][at] = 0.0


@routine
def learn_wander(wander: Wander, share: float) -> None:
    """Learn from the pending results, each worth this share of itself.

    This is least squares with no negative coefficient, scaled down to 0 as the evidence weakens.
    """
    learned, pending = wander["learned"], wander["pending"]
    sums, added = learned["products"], pending["products"]
    fade = _MEMORY / max(sums[_N] + share * added[_N], _MEMORY)
    for at in range(len(sums)):
        sums[at] = (sums[at] + share * added[at]) * fade
    shrink = 0.9 + 0.1 * fade
    learned["lowest"] = min(learned["lowest"] * shrink, pending["lowest"])
    learned["highest"] = max(learned["highest"] * shrink, pending["highest"])
    erase(pending)

    aa, ab, bb, ay, by = sums[_AA] + 1e-9, sums[_AB], sums[_BB] + 1e-9, sums[_AY], sums[_BY]
    a, b = (ay * bb - by * ab) / (aa * bb - ab * ab), (by * aa - ay * ab) / (aa * bb - ab * ab)
    if not (a > 0.0 and b > 0.0):
        by_last = ay * abs(ay) * bb > by * abs(by) * aa
        a, b = max(ay, 0.0) / aa if by_last else 0.0, 0.0 if by_last else max(by, 0.0) / bb
    explained = min(real(a * ay + b * by) / (sums[_YY] + 1e-9), 0.95)
    evidence = sums[_N] * explained / (1.0 - explained)  # The t² of the regression.
    believed = min(max(evidence / _DOUBT - 1.0, 0.0), 1.0)
    wander["sharpening"] = 1.0 / sqrt(1.0 - explained * believed * (2.0 - believed)) - 1.0
    believed *= min(1.0, _MOST_PERSISTENCE / (a + b + 1e-9))
    wander["on_last"], wander["on_faded"] = a * believed, b * believed
