"""Running counts for each stream: rows by status, and forecasts against what then came."""

import math

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import CENSORED, USED, Slots
from nextpatient.model.elementary import exp
from nextpatient.model.marks import formula
from nextpatient.model.types import Codes, Floats, Record, Records
from nextpatient.settings.columns import STATUSES

CHANCES = ("p_exceed", "p_below", "calibrated_p_exceed", "calibrated_p_below")
"""Even places are about `threshold`, and odd ones about `lower_threshold`."""

TALLY = np.dtype(
    [
        ("statuses", "<i8", (len(STATUSES),)),
        ("forecasts", "<f8"),  # Results that had a forecast to be held against.
        ("outside", "<f8"),  # Those outside its interval.
        ("outside_gain", "<f8"),  # What that count would gain if results were not rounded.
        ("seen", "<f8"),  # 1 once `standing` has the chances that the last row left.
        ("standing", "<f8", (len(CHANCES),)),
        ("expected", "<f8", (len(CHANCES),)),  # The sum of each chance, over the trials.
        ("trials", "<f8", (2,)),  # Results known to lie on one side of each threshold.
        ("crossed", "<f8", (2,)),  # Those beyond it; NaN once a limit has left that unknown.
        ("crossed_gain", "<f8", (2,)),
        ("last", "<f8"),  # The latest exact result.
        ("least_gap", "<f8"),  # Between two in a row that differ.
        ("rounded", "<f8"),  # 1 once two in a row were equal, so that the least gap is a step.
    ],
    align=True,
)


@Kernel
def tally(
    tallies: Records,
    models: Slots,
    limits: Floats,
    slots: Slots,
    status: Codes,
    result: Floats,
    pit: Floats,
    log_score: Floats,
    side: Floats,
    chances: tuple[Floats, ...],
) -> None:
    """Add emitted rows. Unused arrays may be empty.

    `limits` has each model's threshold, lower threshold and level.
    """
    for i in range(len(status)):
        counts, model = tallies[slots[i] if len(slots) else 0], models[i if len(slots) else 0]
        counts["statuses"][status[i]] += 1
        tail = 0.5 * (1.0 - limits[model, 2])
        if status[i] == USED and not math.isnan(pit[i]):
            outside = 1.0 if (pit[i] < tail) | (pit[i] > 1.0 - tail) else 0.0
            step = _step(counts, result[i])
            if step > 0.0:
                # The true result lay anywhere in a cell, which spans this much of the forecast.
                mass = exp(log_score[i]) * step + 1e-300
                counts["outside_gain"] += _share(abs(pit[i] - 0.5) - 0.5 + tail, mass) - outside
            _count(counts, limits[model], result[i], 0.0, step, outside)
        elif status[i] == CENSORED and len(side) and not math.isnan(log_score[i]):
            # The share of the forecast's mass beyond the limit that lies outside the interval.
            mass = exp(log_score[i])
            outside = (tail + max(mass - 1.0 + tail, 0.0)) / mass if mass > tail else 1.0
            _count(counts, limits[model], result[i], 2.0 * side[i] - 1.0, 0.0, outside)
        counts["seen"] = 1.0
        for which in range(len(chances)):
            counts["standing"][which] = chances[which][i] if len(chances[which]) else math.nan


@formula
def _count(
    counts: Record, limits: Floats, result: float, side: float, step: float, outside: float
) -> None:
    """Count a result, which lay beyond the value given if its `side` is 1 or -1."""
    counts["forecasts"] += 1.0
    counts["outside"] += outside
    for which in range(2):
        outwards = 1.0 - 2.0 * which
        excess = outwards * (result - limits[which])
        if counts["seen"] and not math.isnan(counts["standing"][which]):
            crossed = 1.0 if excess > 0.0 else 0.0
            if side != 0.0:
                towards = side * outwards
                crossed = 0.5 + 0.5 * towards if towards * excess >= 0.0 else math.nan
            counts["trials"][which] += 1.0
            counts["crossed"][which] += crossed
            counts["crossed_gain"][which] += _share(excess, step) - crossed if step else 0.0
            counts["expected"][which] += counts["standing"][which]
            counts["expected"][which + 2] += counts["standing"][which + 2]


@formula
def _step(counts: Record, result: float) -> float:
    """The step to which results seem to be rounded, or 0."""
    gap, least = abs(result - counts["last"]), counts["least_gap"]
    counts["last"] = result
    if counts["forecasts"] == 0.0:
        return 0.0
    counts["rounded"] = 1.0 if gap == 0.0 else counts["rounded"]
    counts["least_gap"] = gap if (least == 0.0) | ((gap > 0.0) & (gap < least)) else least
    step: float = counts["rounded"] * counts["least_gap"]
    return step


@formula
def _share(excess: float, width: float) -> float:
    """How much of a cell lies past a limit, if its centre lies `excess` past it."""
    share = 0.5 + excess / width
    return 0.0 if share < 0.0 else 1.0 if share > 1.0 else share
