"""What the monitor does with each result.

1. **Score.** The result is ranked among those of its group and its era. While those are few, and
   where results depend on one another, the score leans on the baseline's table too.
2. **Allow.** What its patient's past and the stream's wandering explain is taken away.
3. **Weigh.** The lanes look for a change. They are never paused, and never without a table.
4. **Judge.** Away from the baseline, the result also says whether the stream is back.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpatient.model import ranks
from nextpatient.model.censoring import beyond
from nextpatient.model.conjugate import Moments, moments_of
from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor import eras, groups, lanes
from nextpatient.model.monitor.alarm import Alarm
from nextpatient.model.monitor.allowance import follow_creep, has_crept
from nextpatient.model.monitor.drift import note_score
from nextpatient.model.monitor.groups import MATURE, Group, baseline_score, has_baseline
from nextpatient.model.monitor.history import RECENT, Reading, Result, remember
from nextpatient.model.monitor.judging import Outcome, is_review_due, judge, limit_of, review
from nextpatient.model.monitor.lanes import LEVEL, SPREAD, held
from nextpatient.model.monitor.life import (
    PROVEN,
    Rule,
    Watch,
    baseline_worth,
    distance,
    impute_from,
    is_away,
    worth_of,
)
from nextpatient.model.monitor.repeats import (
    Note,
    Residuals,
    allow_for,
    errors_of,
    far_patients,
    felt,
    note_result,
)
from nextpatient.model.monitor.wander import error_of, excursion, gain_of, persistence
from nextpatient.model.ranks import Dice, Ranks
from nextpatient.model.tails import score_of
from nextpatient.model.types import ABOVE, EXACT

_USUAL = 2.0  # The furthest score that the regression believes, once it is sure of the table.
_OUTSIDE = 3.0  # The score that one width outside the usual range adds.
_MATURE_ERRORS = 200.0  # How many errors a table needs to rank them alone.
_FINENESS = 65536.0  # Errors are ranked in such parts of an sd, so equal ones tie in any unit.
_HELD = 8  # Results. This is less than the time between two reviews.
_ABSENCE = 50  # A patient who has had none of so many results counts as a newcomer.
_LONGEST_STAY = 400  # The most results that may come between newcomers.
_ALONE_MEMORY = 32.0  # Results.


class Tables(NamedTuple):
    """Where a patient's error is ranked: in the stream, and then in its group if it has one."""

    stream: Residuals
    group: Residuals
    grouped: bool


class Scored(NamedTuple):
    """A result's score in its era, its draw among equal results, its error, and its gain."""

    score: float
    draw: float
    error: float
    gain: float
    usual: float  # As in an `Allowance`.


@formula
def watch_row(
    watch: Watch,
    group: Group,
    tables: Tables,
    note: Note,
    rule: Rule,
    result: Result,
    of_model: Moments,
    ended: Alarm,
) -> Outcome:
    """Take in a result, given the Normal model's moments and room for an alarm that ends."""
    history = watch["history"]
    now = watch["now"]
    wander = watch["wander"]
    caution = watch["caution"]
    count, frame, y, away = history["count"], now["frame"], result.y, is_away(watch)
    groups.catch_up(group, watch["timeline"], frame, count, worth_of(watch))

    # Score. `drawn` is the part of it that is chance, as among equal results.
    low, high = ranks.add(group["ranks"], ranks.key_of(y, result.kind), 1.0)
    draw = ranks.draw(watch["dice"], low)
    score = score_of(low + draw * (high - low))
    origin, lean, drawn, carried, needless = y - frame["shift"], 0.0, 0.0, 0.0, 0.0
    if has_baseline(group):
        origin, lean = groups.origin_of(group), max(groups.youth_of(group), caution["lean"])
        watch["sd"] = group["sd"] * eras.ratio_of(frame, group["frame"])
        watch["centre"], watch["positive"] = origin + frame["shift"], group["lowest"] > 0.0
        if lean > 0.0 or away:
            middle = score_of(0.5 * (low + high))
            carried = baseline_score(group, frame, y, result.kind)
            drawn, score = score - middle, score + lean * (carried - middle)
            needless = lean * (held(carried) - middle) * (group["baseline_era"] == group["era"])

    # Allow.
    if result.kind != EXACT and has_baseline(group):
        y = beyond(y, 1.0 if result.kind == ABOVE else -1.0, watch["centre"], watch["sd"])[0]
    error, gain, weight = score, 1.0, 1.0
    shift, gap, whole = y - origin, 0, math.nan
    if watch["followed"]:
        past = allow_for(watch["repeats"], note, group, now, watch["before"], score, lean)
        gap, whole = count + 1 - note["seen"] if past.known else 0, past.usual
        gain, weight, shift = past.gain, 1.0 / (past.sd * past.sd), shift - past.offset
        # The baseline's own error cancels only as far as the patient's past is relied on.
        error = (past.error - gain * needless) / sqrt(1.0 + gain * gain * eras.doubt_of(now))
        error = _ranked(errors_of(tables.stream, past.known), watch["dice"], error)
        if tables.grouped:
            error = _ranked(errors_of(tables.group, past.known), watch["dice"], error)
    elif now["known"] and lean > 0.0:
        error += lean * (score - drawn) * (1.0 / sqrt(1.0 + eras.doubt_of(now)) - 1.0)
    if rule["followed"]:
        _note_patient(watch, note, gain)
        note_result(note, now, count, y)
    allowed, more = error, gain_of(wander)
    error = error_of(wander, error, _USUAL + caution["usual"] + eras.doubt_of(now))
    weighed = error = held(_ranked(watch["errors"], watch["dice"], error) if more != 1.0 else error)
    outside = _beyond_usual(watch, score, shift, gap)
    if outside != 0.0:
        weighed = max(error, 0.0) + outside if outside > 0.0 else min(error, 0.0) + outside
    gain *= more

    # Weigh.
    kinds, limit = int(rule["watched"]), limit_of(watch, rule)
    reading = Reading(
        lanes.level_of(weighed), origin * rule["adjusted"], shift, weight * more * more, gap
    )
    unusual = result.kind != EXACT or result.implausible or count - watch["born"] < RECENT
    usual = impute_from(watch, of_model) if unusual else moments_of(watch["usual"])
    remember(history, result, reading, usual)
    if group["ranks"]["used"] > 1 or abs(carried) > 1.0:  # Equal results' ranks are only draws.
        of_level = 1.0 * (kinds & LEVEL != 0)
        of_spread = (kinds & SPREAD != 0) / (1.0 + caution["spread"])
        watch["score"] = lanes.weigh(watch["evidence"], reading.level, of_level, of_spread) / limit
    if away:
        _note_drift(watch, group, result, Scored(score, draw, error, gain, whole))
    if now["known"]:
        eras.refine(now, error, gain, watch["sd"])
        if lean > 0.0:
            eras.refine_stretch(
                now, count + 1, allowed if watch["followed"] else carried + drawn, more
            )
    watch["unproved"] += 1.0
    creep = watch["creep"]
    if creep["allowed"] > 0.0 and not watch["standing"] and has_baseline(group):
        home = watch["home"]["frame"] if away else frame
        follow_creep(creep, group, home, result, watch["sd"], worth_of(watch))
    if away or now["known"] or watch["score"] >= 1.0 or has_crept(creep):
        return judge(watch, rule, 0.0 if watch["followed"] else score, ended)
    if is_review_due(watch, rule):
        review(watch, rule)
    return Outcome(False, False, watch["score"])


@formula
def _beyond_usual(watch: Watch, score: float, shift: float, gap: int) -> float:
    """The score that a result adds for lying where no wandering, and no run of patients, goes."""
    wander, frame, count = watch["wander"], watch["now"]["frame"], watch["history"]["count"]
    level = (shift - frame["shift"]) / (1.0 + frame["stretch"])
    outside = excursion(wander, level, watch["caution"]["margin"])
    outside *= (1.0 - watch["alone"]) * _OUTSIDE * min(1.3 * persistence(wander), 1.0)
    if watch["alone"] > 0.5:
        patients = watch["kept"] * (1.0 - watch["alone"])
        outside += far_patients(watch["repeats"], score, gap != 1, patients)
    if outside != 0.0 and count - watch["born"] > PROVEN:
        # It must not become usual before it can raise an alarm.
        watch["reviewed"] = max(watch["reviewed"], count - _HELD)
    return outside


@formula
def _note_patient(watch: Watch, note: Note, gain: float) -> None:
    """Learn how the stream's patients take turns, from one whose result had this gain.

    Where the same few give every result, a change in them is the stream's own. Their pasts would
    only hide it, so they are not allowed for.
    """
    count, age = watch["history"]["count"], watch["history"]["count"] - watch["born"]
    again = watch["followed"] * (0 < note["seen"] == count)
    watch["alone"] += (again - watch["alone"]) / _ALONE_MEMORY
    if not is_away(watch):
        lost = 1.0 - min(gain * gain, 1.0) - watch["repeated"]
        watch["repeated"] += lost / min(age + 2.0, MATURE)
    if note["seen"] == 0 or count - note["seen"] > _ABSENCE:
        watch["newcomer"] = count
    patience = min(_ABSENCE + 2 * (watch["newcomer"] - watch["born"]), _LONGEST_STAY)
    watch["followed"] = 1.0 * (count - watch["newcomer"] < patience)


@routine
def _ranked(table: Ranks, dice: Dice, error: float) -> float:
    """The Normal score of an error among earlier ones. While they are few, it stands for itself."""
    youth = max(1.0 - ranks.weight_of(table) / _MATURE_ERRORS, 0.0)
    low, high = ranks.add(table, ranks.key_of(np.floor(error * _FINENESS + 0.5), EXACT), 1.0)
    score = score_of(low + ranks.draw(dice, low) * (high - low))
    return score + youth * (held(error) - score)


@routine
def _note_drift(watch: Watch, group: Group, result: Result, scored: Scored) -> None:
    """Score a result in the baseline. A new group is taken to have drifted as the others have."""
    score = scored.score + distance(watch)[0]
    if has_baseline(group):
        home = watch["home"]["frame"]
        score = baseline_score(group, home, result.y, result.kind)
        score += groups.among_equals(group, home, result.y, result.kind, scored.draw)
    error, each = (
        held(scored.error + scored.gain * felt(score - scored.score, scored.usual)),
        worth_of(watch),
    )
    error = held(score) if scored.gain == 1.0 else error
    watch["drift"]["baseline"] = baseline_worth(watch)
    note_score(watch["drift"], error, scored.gain, held(score) * held(score), each)
