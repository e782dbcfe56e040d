"""Adding to a stream what another site has learned, or a published summary."""

import math
from statistics import NormalDist

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import Slots
from nextpatient.engine.stages.calibrating import begin, table_of
from nextpatient.engine.state import GROWING, State, take_record
from nextpatient.model import ranks
from nextpatient.model.calibration import Calibration, review
from nextpatient.model.censoring import absorb, holds_pool
from nextpatient.model.conjugate import Moments, keep, moments_of
from nextpatient.model.marks import copy, erase
from nextpatient.model.scale import to_reported
from nextpatient.model.types import EXACT, Each

_LIMITS = GROWING.index("limits")


@Kernel
def absorb_all(
    state: State, slots: Slots, theirs: State, others: Slots, decay: float, spare: Each[Calibration]
) -> None:
    """Fade some streams, and add one of another state's to each. `spare` has two records."""
    for i in range(len(slots)):
        slot, other = int(slots[i]), int(others[i])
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
        if model["calibrate"]:
            kept, later = state.calibration[table_of(state, slot)], spare[1]
            copy(theirs.calibration[theirs.headers[other]["calibration"]], later)
            begin(later, theirs.first[other], model["decay"])
            copy(kept, spare[0])
            ranks.merge(kept["ranks"], spare[0]["ranks"], decay, later["ranks"])
            kept["count"] += later["count"]
            erase(kept["recent"])  # The results have no order.
            if kept["count"] > 0:
                review(kept, moments_of(learned), model)


def describe(state: State, n: float, moments: Moments, sd: float) -> None:
    """Make a blank state's first stream one of n results that lie as a Normal sample would."""
    learned, count = state.moments[0], math.ceil(n - 1e-9)
    keep(learned, moments)
    learned["count"], model, normal = count, state.models[state.headers[0]["model"]], NormalDist()
    if not model["calibrate"]:
        return
    kept = state.calibration[table_of(state, 0)]
    table, outermost = kept["ranks"], normal.inv_cdf(1 / (count + 1))
    scores = np.linspace(outermost, -outermost, ranks.EDGES - 1 if sd else 1)
    ranks.clear(table, 2.0**29 / max(moments.weight, 512.0))
    kept["count"], each = count, table["unit"] * moments.weight / count
    table["before"][1:] = int(count * each)
    for rank in sorted({round((count + 1) * normal.cdf(score)) for score in scores}):
        y = np.float64(moments.mean + sd * normal.inv_cdf(rank / (count + 1)))
        with np.errstate(all="ignore"):
            key = ranks.key_of(min(to_reported(y, model["power"]), 1e300), EXACT)
        if table["used"] == 0 or key > table["edges"][table["used"] - 1]:
            ranks.add_edge(table, table["used"], key, int((rank - 1) * each), int(rank * each))
    table["before"][2 * table["used"]] = table["before"][-1]
