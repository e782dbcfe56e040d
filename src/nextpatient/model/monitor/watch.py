"""The monitor's part in the step: rank a result, weigh the evidence, and raise an alarm."""

import numpy as np

from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.change import estimate, rebuild
from nextpatient.model.monitor.evidence import EVIDENCE, strongest_lane, weigh
from nextpatient.model.monitor.history import HISTORY, forget_history, remember
from nextpatient.model.monitor.tables import LANES
from nextpatient.model.patients import allow_for_patient, discharge_all
from nextpatient.model.ranks import RANKS, forget_ranks, key_of, rank
from nextpatient.model.types import Record, Records

WATCH = np.dtype(
    [
        ("score", "<f8"),
        ("evidence", EVIDENCE),
        ("ranks", RANKS),
        ("history", HISTORY),
        ("dropped", "<i8"),  # Results that restarts have taken out of the stream's count.
    ]
)


@formula
def observe(
    watch: Record,
    stream: Record,
    model: Record,
    y: float,
    kind: int,
    wards: Records | None,
    slot: int,
    patient: int,
) -> float:
    """Take in a result that the stream has just learned, and return the drift score."""
    level = rank(watch["ranks"], key_of(y, kind))
    if wards is not None:
        level = allow_for_patient(wards[slot], patient, level)
    remember(watch["history"], stream, model, y, kind, level)
    if not watch["ranks"]["varied"]:  # The ranks of equal results are nothing but draws.
        return 0.0
    score: float = weigh(watch["evidence"], level) * model["alarm_scale"]
    watch["score"] = score
    return score


@routine
def raise_alarm(
    alarm: Record,
    watch: Record,
    stream: Record,
    limits: Record,
    model: Record,
    wards: Records | None,
    slot: int,
) -> None:
    """Describe the change, restart the forecast if asked, and begin to watch the new level."""
    start = estimate(alarm, watch, stream, model, strongest_lane(watch["evidence"]))
    if model["restart"]:
        rebuild(stream, limits, model, watch["history"], start)
        watch["dropped"] = alarm["start"] - 1
    watch["score"] = 0.0
    for lane in range(LANES):
        watch["evidence"][lane] = 0.0
    forget_ranks(watch["ranks"])
    forget_history(watch["history"])
    if wards is not None:
        discharge_all(wards[slot])
