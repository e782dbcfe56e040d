"""The monitor's part in the step, and what its findings do to the forecasts."""

import math
from typing import Any

from nextpatient.engine.calibrating import calibrate, table_of
from nextpatient.engine.components import SIZES, Stream, take_record
from nextpatient.engine.learning import learn_again
from nextpatient.model.conjugate import Moments, keep, moments_of
from nextpatient.model.marks import copy, formula, record_or_none, routine
from nextpatient.model.monitor.alarm import RECOVERED
from nextpatient.model.monitor.history import Row, first_recent, recent_result
from nextpatient.model.monitor.watch import (
    NOTHING,
    RAISED,
    accept,
    is_drifting,
    moments_since,
    watch_row,
)
from nextpatient.model.regime import as_faded, current_moments, follow
from nextpatient.model.types import Record, Records

_ALARMS, _SET_ASIDE = SIZES["alarms"], SIZES["set_aside"]


@formula
def follow_regime(
    regimes: Records | None, slot: int, model: Record, result: Row, moments: Moments
) -> Moments:
    """Learn a result into the moments since the last change, and return those."""
    if regimes is not None:
        _, y, kind, _, implausible = result
        if regimes[slot]["apart"] and not implausible:
            follow(regimes[slot], model["decay"], y, kind)
        return current_moments(regimes[slot], moments)
    return moments


@formula
def watch(
    state: Any,
    monitors: Records | None,
    stream: Stream,
    group: int,
    result: Row,
    residual: int,
    moments: Moments,
    trace: Record,
    i: int,
) -> Moments:
    """Feed the monitor a row, and return the stream's moments, which an alarm may restart."""
    if monitors is not None:
        slot, _, model = stream
        monitor = monitors[slot]
        watched = model["alarm_limit"] > 0.0 and not math.isnan(moments[0])
        score, trace["alarm"][i] = monitor["score"] if watched else math.nan, math.nan
        if watched and not math.isnan(result[1]):
            happened, score = watch_row(
                monitor,
                _group(state.baseline[slot], state.groups, group),
                record_or_none(state.residuals, slot),
                (model["alarm_limit"], int(model["watched"]), state.groups is not None),
                result,
                residual,
                moments,
                state.alarms[state.sizes[_ALARMS]["used"]],
            )
            if happened != NOTHING:
                trace["alarm"][i] = math.nan if happened == RECOVERED else monitor["alarm"]["kind"]
                moments = _follow_alarm(state, stream, happened, moments)
        trace["drift_score"][i] = score
    return moments


@formula
def note_drift(
    state: Any, monitors: Records | None, slot: int, moments: Moments, trace: Record, i: int
) -> Moments:
    """Note the standing drift, and the moments since the last change, which it returns."""
    if monitors is not None:
        monitor, current = monitors[slot], current_moments(state.regime[slot], moments)
        trace["drift"][i] = monitor["alarm"]["kind"] if is_drifting(monitor) else math.nan
        trace["since_effective_n"][i], trace["since_mean"][i], trace["since_squares"][i] = current
        return current
    return moments


@formula
def _group(ungrouped: Record, groups: Records | None, index: int) -> Record:
    if groups is not None and index != 0:
        return groups[index]
    return ungrouped


@routine
def _follow_alarm(state: Any, stream: Stream, happened: int, moments: Moments) -> Moments:
    """An alarm has been raised, has ended, or has given way to another."""
    slot, header, model = stream
    monitor, regime = state.monitor[slot], state.regime[slot]
    if happened != RAISED:
        state.alarms[take_record(state, _ALARMS)]["slot"] = slot
    if happened == RECOVERED:
        _take_up_baseline(state, state.set_aside, slot, header)
        return moments
    if happened == RAISED:
        _set_baseline_aside(state, state.set_aside, slot, header, current_moments(regime, moments))

    since, start = as_faded(moments_since(monitor), model["decay"]), monitor["alarm"]["start"] - 1
    regime["apart"] = not model["restart"]
    keep(regime, since)
    _calibrate_again(state, state.set_aside, stream, start, since)
    if not model["restart"]:
        return moments
    regime["restarted"] = start
    moments = learn_again(state, stream, monitor["history"], start, moments_since(monitor))
    ended = state.alarms[take_record(state, _ALARMS)]
    ended["slot"] = slot
    accept(monitor, ended)
    return moments


@formula
def _set_baseline_aside(
    state: Any, set_aside: Records | None, slot: int, header: Record, moments: Moments
) -> None:
    if set_aside is not None:
        if header["set_aside"] == 0:
            header["set_aside"] = take_record(state, _SET_ASIDE)
        kept = set_aside[header["set_aside"]]
        copy(state.counts[slot], kept["counts"])
        copy(state.table[header["table"]], kept["table"])
        keep(kept, moments)


@formula
def _take_up_baseline(state: Any, set_aside: Records | None, slot: int, header: Record) -> None:
    if set_aside is not None:
        kept = set_aside[header["set_aside"]]
        copy(kept["counts"], state.counts[slot])
        copy(kept["table"], state.table[table_of(state, header)])
        keep(state.regime[slot], moments_of(kept))
        copy(set_aside[0], set_aside[header["set_aside"]])


@formula
def _calibrate_again(
    state: Any, set_aside: Records | None, stream: Stream, start: int, moments: Moments
) -> None:
    """Make the calibrated forecast from those results since a change that the monitor still has."""
    if set_aside is not None:
        slot, header, _ = stream
        blank, history = set_aside[0], state.monitor[slot]["history"]
        copy(blank["counts"], state.counts[slot])
        copy(blank["table"], state.table[header["table"]])
        for index in range(max(start, first_recent(history)), history["count"]):
            value, _, kind = recent_result(history, index)
            calibrate(state, state.counts, stream, moments, value, kind)
