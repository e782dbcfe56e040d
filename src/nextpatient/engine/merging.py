"""Adding to a stream what another site has learned, or a published summary."""

import math
from statistics import NormalDist

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import Slots
from nextpatient.engine.stages.calibrating import begin, table_of
from nextpatient.engine.stages.normal import screen_one, unlearn
from nextpatient.engine.state import GROWING, State, take_record
from nextpatient.model import ranks
from nextpatient.model.calibration import FEW, Calibration, review
from nextpatient.model.censoring import absorb, holds_pool
from nextpatient.model.conjugate import Moments, keep, moments_of
from nextpatient.model.elementary import wide
from nextpatient.model.marks import copy, erase, formula
from nextpatient.model.plausibility import ENOUGH
from nextpatient.model.scale import to_model, to_reported
from nextpatient.model.types import EXACT, Each

_LIMITS = GROWING.index("limits")
_FEWEST_RANKS = 2_000


@Kernel
def absorb_all(
    state: State, slots: Slots, theirs: State, others: Slots, decay: float, spare: Each[Calibration]
) -> None:
    """Fade some streams, and add one of another state's to each. `spare` has two records."""
    for i in range(len(slots)):
        slot, other = int(slots[i]), int(others[i])
        header, learned = state.headers[slot], state.moments[slot]
        model = state.models[header["model"]]
        if model["calibrate"]:
            table_of(state, slot)  # Before its first results gain any of theirs.
        young = _young(theirs, other)
        if young:
            _take_again(state, slot, theirs, other, young)
        else:
            ours = _young(state, slot) if theirs.first[other]["count"] == ENOUGH else 0
            if ours:
                unlearn(state, slot)
                copy(theirs.screen[other], state.screen[slot])
                state.first[slot]["count"] = 0
            _pool(state, slot, theirs, other, decay)
            _take_again(state, slot, state, slot, ours)
        if model["calibrate"]:
            kept, later = state.calibration[header["calibration"]], spare[1]
            copy(theirs.calibration[theirs.headers[other]["calibration"]], later)
            begin(later, theirs.first[other], model["decay"])
            copy(kept, spare[0])
            ranks.merge(kept["ranks"], spare[0]["ranks"], decay, later["ranks"])
            kept["count"] += later["count"]
            erase(kept["recent"])  # The results have no order.
            if kept["count"] > 0:
                review(kept, moments_of(learned), model)


@formula
def _young(state: State, slot: int) -> int:
    """How many results a stream has, if they are all still kept and have yet to be screened."""
    count = int(state.first[slot]["count"])
    return count if count == state.moments[slot]["count"] and count < ENOUGH else 0


@formula
def _take_again(state: State, slot: int, source: State, other: int, count: int) -> None:
    """Screen and learn a young stream's results one by one, since any of them may be wild."""
    first, power = source.first[other], state.models[state.headers[slot]["model"]]["power"]
    early = source.early[source.headers[other]["early"]]
    for at in range(count):
        value = first["values"][at] if at < FEW else to_reported(early["values"][at], power)
        kind = first["kinds"][at] if at < FEW else early["kinds"][at]
        screen_one(state, slot, value, to_model(value, power), wide(kind))


@formula
def _pool(state: State, slot: int, theirs: State, other: int, decay: float) -> None:
    header, learned = state.headers[slot], state.moments[slot]
    model = state.models[header["model"]]
    their_limits = theirs.limits[theirs.headers[other]["limits"]]
    if holds_pool(their_limits) and header["limits"] == 0:
        header["limits"] = take_record(state, _LIMITS)
    limits, added = state.limits[header["limits"]], moments_of(theirs.moments[other])
    keep(learned, absorb(moments_of(learned), limits, model, added, their_limits, decay))
    learned["count"] += theirs.moments[other]["count"]

    screen, their_screen = state.screen[slot], theirs.screen[other]
    if screen["count"] > 0 and their_screen["count"] > 0:
        screen["lowest"] = min(screen["lowest"], their_screen["lowest"])
        screen["highest"] = max(screen["highest"], their_screen["highest"])


def describe(state: State, n: float, moments: Moments, sd: float) -> None:
    """Make a blank state's first stream one of n results that lie as a Normal sample would.

    A few results are spread over many ranks, so that many small summaries add up to whole tails.
    """
    learned, count = state.moments[0], math.ceil(n - 1e-9)
    keep(learned, moments)
    learned["count"], model, normal = count, state.models[state.headers[0]["model"]], NormalDist()
    if not model["calibrate"]:
        return
    kept = state.calibration[table_of(state, 0)]
    kept["count"], count, sd = count, max(count, _FEWEST_RANKS), sd * math.sqrt(1 - 1 / count)
    table, outermost = kept["ranks"], normal.inv_cdf(1 / (count + 1))
    scores = np.linspace(outermost, -outermost, ranks.EDGES - 1 if sd else 1)
    ranks.clear(table, 2.0**29 / max(moments.weight, 512.0))
    each = table["unit"] * moments.weight / count
    table["before"][1:] = int(count * each)
    for rank in sorted({round((count + 1) * normal.cdf(score)) for score in scores}):
        y = np.float64(moments.mean + sd * normal.inv_cdf(rank / (count + 1)))
        with np.errstate(all="ignore"):
            key = ranks.key_of(min(to_reported(y, model["power"]), 1e300), EXACT)
        if table["used"] == 0 or key > table["edges"][table["used"] - 1]:
            ranks.add_edge(table, table["used"], key, int((rank - 1) * each), int(rank * each))
    table["before"][2 * table["used"]] = table["before"][-1]
