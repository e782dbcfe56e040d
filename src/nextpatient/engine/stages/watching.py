"""The monitor's stage, and the one by which an alarm restarts the Normal model."""

import math

from nextpatient.engine.rows import IMPLAUSIBLE, Rows, cell
from nextpatient.engine.stages.normal import learn, slot_ahead, unlearn
from nextpatient.engine.state import GROWING, State, take_record
from nextpatient.engine.trace import Block, Span, place_of
from nextpatient.model.conjugate import Moments, fade, keep, moments_of
from nextpatient.model.elementary import exp, log
from nextpatient.model.marks import erase, formula, prefetch
from nextpatient.model.monitor.history import (
    Result,
    first_recent,
    recent_result,
    set_aside,
    summary,
)
from nextpatient.model.monitor.life import accept
from nextpatient.model.monitor.watch import Tables, watch_row
from nextpatient.model.plausibility import ENOUGH
from nextpatient.model.types import NO_TIME

GROWS = ("alarms",)
_ALARMS = GROWING.index("alarms")


def watch(state: State, rows: Rows, block: Block, span: Span) -> None:
    for row in range(span.start, span.stop):
        i = place_of(span, row)
        slot, ahead = cell(rows.slots, row, 0), slot_ahead(state, rows, row)
        prefetch(state.monitor, ahead)
        prefetch(state.ungrouped, ahead)
        monitor, model = state.monitor[slot], state.models[state.headers[slot]["model"]]
        watched = model["alarm_limit"] > 0.0 and not math.isnan(block["n"][i])
        score, block["alarm"][i] = monitor["score"] if watched else math.nan, math.nan
        if watched and not math.isnan(block["y"][i]):
            whose, group = cell(rows.patients, row, 0), cell(rows.groups, row, 0)
            own = state.residuals[slot if model["followed"] else 0]
            time, implausible = cell(rows.times, row, NO_TIME), block["status"][i] == IMPLAUSIBLE
            spare = state.alarms[state.sizes[_ALARMS]["used"]]
            raised, ended, score = watch_row(
                monitor,
                state.groups[group] if group else state.ungrouped[slot],
                Tables(own, state.group_residuals[group if model["followed"] else 0], group != 0),
                state.notes[whose],
                model,
                Result(block["y"][i], int(block["kind"][i]), time, implausible),
                Moments(block["effective_n"][i], block["mean"][i], block["squares"][i]),
                spare["alarm"],
            )
            if model["followed"] and not whose:  # A row that names no patient is from someone new.
                erase(state.notes[0])
            for at in range(ENOUGH if block["set_aside"][i] else 0):
                if int(block["set_aside"][i]) >> at & 1:
                    set_aside(monitor["history"], monitor["history"]["count"] - ENOUGH + at)
            if ended:
                state.alarms[take_record(state, _ALARMS)]["slot"] = slot
            if raised:
                block["alarm"][i] = monitor["alarm"]["kind"]
            if raised and model["restart"]:
                spare = state.alarms[take_record(state, _ALARMS)]
                spare["slot"], monitor["restarted"] = slot, monitor["onset"]["start"] - 1
                accept(monitor, spare["alarm"])
        block["drift_score"][i] = score
        block["drift"][i] = monitor["alarm"]["kind"] if monitor["standing"] else math.nan


def restart(state: State, rows: Rows, block: Block, span: Span) -> None:
    """After an alarm, learn again from the results since its change. The older ones are sums."""
    for row in range(span.start, span.stop):
        i = place_of(span, row)
        slot = cell(rows.slots, row, 0)
        model, monitor = state.models[state.headers[slot]["model"]], state.monitor[slot]
        if model["restart"] and not math.isnan(block["alarm"][i]):
            history, learned = monitor["history"], state.moments[slot]
            usual, recent = moments_of(monitor["usual"]), first_recent(history)
            older = summary(history, 0, recent, usual)[0]
            unlearn(state, slot)
            learned["count"] = older.weight
            keep(learned, _as_faded(older, model["decay"]))
            for index in range(recent, history["count"]):
                if summary(history, index, index + 1, usual)[0].weight > 0.0:  # Not a wild value.
                    y, kind = recent_result(history, index)
                    learn(state, slot, y, kind)
            block["n"][i] = learned["count"]
            block["effective_n"][i], block["mean"][i], block["squares"][i] = moments_of(learned)


@formula
def _as_faded(moments: Moments, decay: float) -> Moments:
    """Moments of unfaded results, with the weight that fading would have left them."""
    count = moments.weight
    if decay == 1.0 or count == 0.0:
        return moments
    return fade(moments, (1.0 - exp(count * log(decay))) / ((1.0 - decay) * count))
