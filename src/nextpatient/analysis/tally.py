"""Running counts for each stream: rows by status, and forecasts against what then came."""

import math

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import CENSORED, USED, Slots
from nextpatient.model.elementary import exp
from nextpatient.model.marks import formula
from nextpatient.model.types import Codes, Floats, Record, Records
from nextpatient.settings.columns import STATUSES

TALLY = np.dtype(
    [
        ("statuses", "<i8", (len(STATUSES),)),
        ("forecasts", "<f8"),  # Results that had a forecast to be held against.
        ("outside", "<f8"),  # Those outside its interval.
        ("expected", "<f8"),  # The sum of their p_exceed.
        ("exceeded", "<f8"),  # Those above the threshold; NaN once a limit has left it unknown.
        ("outside_gain", "<f8"),  # What those two counts would gain if results were not rounded.
        ("exceeded_gain", "<f8"),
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
    levels: Floats,
    thresholds: Floats,
    slots: Slots,
    status: Codes,
    result: Floats,
    pit: Floats,
    p_exceed: Floats,
    log_score: Floats,
    side: Floats,
) -> None:
    """Add emitted rows. `levels` and `thresholds` go by model, and unused arrays may be empty."""
    for i in range(len(status)):
        counts, model = tallies[slots[i] if len(slots) else 0], models[i if len(slots) else 0]
        counts["statuses"][status[i]] += 1
        tail, threshold = 0.5 * (1.0 - levels[model]), thresholds[model]
        if status[i] == USED and not math.isnan(pit[i]):
            outside = 1.0 if (pit[i] < tail) | (pit[i] > 1.0 - tail) else 0.0
            exceeded = 1.0 if result[i] > threshold else 0.0
            step = _step(counts, result[i])
            if step > 0.0:
                # The true result lay anywhere in a cell, which spans this much of the forecast.
                mass = exp(log_score[i]) * step + 1e-300
                counts["outside_gain"] += _share(abs(pit[i] - 0.5) - 0.5 + tail, mass) - outside
                counts["exceeded_gain"] += _share(result[i] - threshold, step) - exceeded
        elif status[i] == CENSORED and len(side) and not math.isnan(log_score[i]):
            # The share of the forecast's mass beyond the limit that lies outside the interval.
            mass = exp(log_score[i])
            outside = (tail + max(mass - 1.0 + tail, 0.0)) / mass if mass > tail else 1.0
            settled = result[i] >= threshold if side[i] else result[i] <= threshold
            exceeded = side[i] if settled else math.nan
        else:
            continue
        counts["forecasts"] += 1.0
        counts["outside"] += outside
        if len(p_exceed):
            counts["expected"] += p_exceed[i]
            counts["exceeded"] += exceeded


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
