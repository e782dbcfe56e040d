"""The monitor's part in the step: rank a result, weigh the evidence, and raise an alarm."""

import math
from typing import Any

import numpy as np

from nextpatient.engine.layout import CENSORED
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.change import ALARM, estimate, rebuild
from nextpatient.model.monitor.evidence import EVIDENCE, strongest_lane, weigh
from nextpatient.model.monitor.history import HISTORY, forget_history, remember
from nextpatient.model.monitor.tables import LANES
from nextpatient.model.patients import WARD, allow_for_patient, discharge_all
from nextpatient.model.ranks import RANKS, forget_ranks, rank
from nextpatient.model.types import Record, Records

_FIELDS = [
    ("score", "<f8"),
    ("evidence", EVIDENCE),
    ("ranks", RANKS),
    ("history", HISTORY),
    ("dropped", "<i8"),  # Results that restarts have taken out of the stream's count.
]
WATCH = np.dtype(_FIELDS)
"""All that the monitor keeps for one stream. Zeros are a fresh one."""
WATCH_WITH_PATIENTS = np.dtype([*_FIELDS, ("ward", WARD)])

RAISED = np.dtype([("slot", "<i8"), ("alarm", ALARM)])


@formula
def watch_row(
    streams: Records,
    models: Records,
    block: Record,
    i: int,
    slot: int,
    watches: Records,
    raised: Any,
    by_patient: object,
) -> bool:
    """Feed the monitor a row, and say whether it alarmed, which may have restarted the stream."""
    stream, watch = streams[slot], watches[slot]
    model = models[stream["model"]]
    block["alarm"][i] = math.nan
    if model["alarm_scale"] == 0.0 or block["status"][i] > CENSORED:
        watched = model["alarm_scale"] > 0.0 and not math.isnan(stream["count"])
        block["drift_score"][i] = watch["score"] if watched else math.nan
        return False
    score = _observe(watch, stream, model, block, i, by_patient)
    block["drift_score"][i] = score
    if score < 1.0:
        return False
    place = raised[block["raised"]]
    _raise_alarm(place["alarm"], watch, stream, model, by_patient)
    place["slot"], block["alarm"][i] = slot, place["alarm"]["kind"]
    block["raised"] += 1
    return True


@formula
def _observe(
    watch: Record, stream: Record, model: Record, block: Record, i: int, by_patient: object
) -> float:
    """Take in a row of the block, which the stream has just learned, and return the drift score.

    `by_patient` is None for a watch that has no ward, so that the compiler drops the branch.
    """
    level = rank(watch["ranks"], int(block["key"][i]))
    if by_patient is not None:
        level = allow_for_patient(watch["ward"], int(block["patient"][i]), level)
    remember(watch["history"], stream, model, block["y"][i], int(block["kind"][i]), level)
    if not watch["ranks"]["varied"]:  # The ranks of equal results are nothing but draws.
        return 0.0
    score: float = weigh(watch["evidence"], level) * model["alarm_scale"]
    watch["score"] = score
    return score


@routine
def _raise_alarm(
    alarm: Record, watch: Record, stream: Record, model: Record, by_patient: object
) -> None:
    """Describe the change, restart the forecast if asked, and begin to watch the new level."""
    start = estimate(alarm, watch, stream, model, strongest_lane(watch["evidence"]))
    if model["restart"]:
        rebuild(stream, model, watch["history"], start)
        watch["dropped"] = alarm["start"] - 1
    watch["score"] = 0.0
    for lane in range(LANES):
        watch["evidence"][lane] = 0.0
    forget_ranks(watch["ranks"])
    forget_history(watch["history"])
    if by_patient is not None:
        discharge_all(watch["ward"])
