"""An alarm's life: it is raised, stands while its drift lasts, and ends."""

import math

from nextpatient.model.conjugate import Moments
from nextpatient.model.elementary import log, sqrt
from nextpatient.model.marks import copy, formula, routine
from nextpatient.model.monitor.alarm import (
    RECOVERED,
    STANDING,
    adjusted_mean,
    extend_sample,
    measure,
    moments_in,
    sd_of,
    set_sample,
)
from nextpatient.model.monitor.baseline import note_change, typical
from nextpatient.model.monitor.change import clean_break, locate
from nextpatient.model.monitor.drift import (
    begin_drift,
    judge,
    scores_in,
    settle,
    strength_of,
    truer_kind,
)
from nextpatient.model.monitor.evidence import clear_evidence, likeliest_change
from nextpatient.model.monitor.history import (
    border_from,
    forget_before,
    summary,
    time_at,
    value_at,
    was_set_aside,
)
from nextpatient.model.monitor.residuals import REPEAT_EFFECT, expect_echo
from nextpatient.model.monitor.scores import change_of, likeliest_kind, opposite, size_of
from nextpatient.model.monitor.tables import LEVELS_PER_SD, MEAN_DOWN, MEAN_UP
from nextpatient.model.types import Record

Rule = tuple[float, int, bool]
"""The alarm limit, the set of kinds that are watched, and whether `adjust_for` is set."""

_FAR = 2.5  # About the mean score of results that lie beyond all of the baseline.
_MARGIN = 3  # Results by which the CUSUM may place a change too late.
_SWOLLEN = 10.0  # An sd this many times that of the quantiles is the work of wild values.


@routine
def raise_alarm(
    watch: Record, group: Record, residuals: Record | None, rule: Rule, usual: Moments
) -> None:
    """Raise an alarm on a stream that was at its baseline."""
    history, before = watch["history"], watch["alarm"]["before"]
    count = int(history["count"])
    kind, mean, sd = likeliest_change(watch["evidence"])
    start, earliest = locate(history, int(watch["timeline"]["changed"]))

    _set_before(watch, group, start, usual)
    first = clean_break(history, start, adjusted_mean(before), sd_of(before))
    if first < count:
        start = first
        _set_before(watch, group, start, usual)
        jump = MEAN_UP if value_at(history, first) > adjusted_mean(before) else MEAN_DOWN
        if first < count - 1 and rule[1] >> jump & 1:
            kind, earliest, (mean, sd) = jump, first, change_of(jump, _FAR)
    copy(before, watch["earlier"])
    if residuals is not None:  # A patient varies less than the baseline does.
        mean /= sqrt(REPEAT_EFFECT)
    _stand(watch, residuals, kind, (mean, sd), start, earliest, usual)


@routine
def _set_before(watch: Record, group: Record, start: int, usual: Moments) -> None:
    """Gather the results before a change. If wild values have ruined them, quantiles stand in."""
    before = watch["alarm"]["before"]
    moments, centres = summary(watch["history"], 0, start, usual)
    set_sample(before, moments_in(watch["earlier"]), watch["earlier"]["centres"])
    extend_sample(before, moments, centres)
    centre, sd = typical(group["ranks"])
    grouped = before["centres"] != 0.0  # Groups may truly lie that far apart.
    if sd_of(before) > _SWOLLEN * sd > 0.0 and not grouped:
        set_sample(before, (before["weight"], centre, (before["weight"] - 1.0) * sd * sd), 0.0)


@routine
def _stand(
    watch: Record,
    residuals: Record | None,
    kind: int,
    change: tuple[float, float],
    start: int,
    earliest: int,
    usual: Moments,
) -> None:
    """Make an alarm stand. `change` is the mean and sd that its scores are thought to have."""
    history, alarm = watch["history"], watch["alarm"]
    count = int(history["count"])
    alarm["n"], alarm["start"], alarm["earliest_start"] = count, start + 1, earliest + 1
    alarm["time"], alarm["start_time"] = time_at(history, count - 1), time_at(history, start)
    alarm["earliest_start_time"] = time_at(history, earliest)
    alarm["ended"], alarm["ended_time"], alarm["outcome"] = 0, 0, STANDING
    # This size, from the ranks, stays only if that of the values contradicts the kind.
    alarm["kind"], alarm["shift_sds"], alarm["sd_ratio"] = kind, change[0], change[1]
    alarm["shift"] = change[0] * sd_of(alarm["before"])
    moments, centres = summary(history, start, count, usual)
    set_sample(alarm["since"], moments, centres)
    measure(alarm, kind)
    copy(alarm["since"], watch["settled"])

    forget_before(history, start)
    begin_drift(watch["drift"], change[0], change[1])
    start_watching(watch, count)
    if residuals is not None:
        expect_echo(residuals, kind, math.inf)


@routine
def follow_drift(
    watch: Record, residuals: Record | None, rule: Rule, level: int, ended: Record
) -> int:
    """Take the latest result into a standing drift, and return the outcome of its alarm."""
    history, alarm, drift = watch["history"], watch["alarm"], watch["drift"]
    count, kind, kinds = int(history["count"]), int(alarm["kind"]), rule[1]
    effect = 1.0 if residuals is None else REPEAT_EFFECT
    if was_set_aside(history, count - 2):  # It may now prove to be part of a huge shift.
        moments, centres = summary(history, 0, count, moments_in(alarm["before"]))
        set_sample(alarm["since"], moments, centres)
    else:
        moments, centres = summary(history, count - 1, count, moments_in(alarm["since"]))
        extend_sample(alarm["since"], moments, centres)
    baseline, bar = float(watch["timeline"]["kept"]), log(rule[0])
    outcome = judge(drift, level / LEVELS_PER_SD, kind, kinds, baseline, effect, bar)
    if outcome != STANDING:
        _move_on(watch, residuals, kinds, outcome, ended)
        return outcome

    measure(alarm, truer_kind(drift, kind, kinds, effect))
    if alarm["kind"] != kind:
        settle(drift)
        if residuals is not None:
            expect_echo(residuals, int(alarm["kind"]), math.inf)
    if scores_in(drift["latest"])[0] == 0.0:
        copy(alarm["since"], watch["settled"])
    if watch["score"] >= 1.0:  # The drifted results have changed. The next ones will say how.
        if drift["moved"] == 0:
            drift["moved"], drift["moved_earliest"] = locate(history, int(alarm["n"]))
        clear_evidence(watch["evidence"])
        watch["score"] = 0.0
    return STANDING


@routine
def _move_on(
    watch: Record, residuals: Record | None, kinds: int, outcome: int, ended: Record
) -> None:
    """End a drift whose results have moved, to the baseline or to a new drift."""
    history, alarm, drift = watch["history"], watch["alarm"], watch["drift"]
    count, kind, latest = int(history["count"]), int(alarm["kind"]), scores_in(drift["latest"])
    start = int(drift["moved"]) or count - int(latest[0])
    earliest = int(drift["moved_earliest"]) if drift["moved"] else start - _MARGIN
    earliest = max(earliest, int(alarm["n"]))
    start, usual = border_from(history, start), moments_in(alarm["since"])
    copy(watch["settled"], alarm["since"])
    measure(alarm, kind)
    end_alarm(watch, outcome, ended)
    if outcome == RECOVERED:
        forget_before(history, count)
        if residuals is not None:
            expect_echo(residuals, opposite(kind), strength_of(drift, kind))
        return
    kind = likeliest_kind(latest, kinds)
    _stand(watch, residuals, kind, change_of(kind, size_of(latest, kind)), start, earliest, usual)


@routine
def end_alarm(watch: Record, outcome: int, ended: Record) -> None:
    """End the standing alarm, and copy it to ``ended["alarm"]``."""
    alarm, count = watch["alarm"], int(watch["history"]["count"])
    alarm["outcome"], alarm["ended"] = outcome, count
    alarm["ended_time"] = time_at(watch["history"], count - 1)
    copy(alarm, ended["alarm"])
    start_watching(watch, 0)


@formula
def start_watching(watch: Record, drift: int) -> None:
    """Gather evidence afresh: within a drift, or with `drift` 0 against the baseline."""
    note_change(watch["timeline"], int(watch["history"]["count"]), drift)
    clear_evidence(watch["evidence"])
    watch["score"] = 0.0
