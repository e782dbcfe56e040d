"""The monitor as the step sees it: what it keeps, and what each result and each action does.

A stream has a `WATCH`, a `GROUP` for each group of `adjust_for` (or just one), and with `patient` a
`RESIDUALS`. Without `patient`, None stands for that record, so that the compiler drops its code.
An alarm that ends is copied to ``ended["alarm"]``.
"""

import numpy as np

from nextpatient.model.conjugate import Moments
from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.alarm import (
    ACCEPTED,
    ALARM,
    RESET,
    SAMPLE,
    STANDING,
    SUPERSEDED,
    moments_in,
    set_sample,
)
from nextpatient.model.monitor.baseline import (
    TIMELINE,
    catch_up,
    centre_of,
    note_accepted,
    note_calm,
)
from nextpatient.model.monitor.drift import DRIFT, drift_scores
from nextpatient.model.monitor.evidence import EVIDENCE, weigh
from nextpatient.model.monitor.history import HISTORY, Row, forget_before, remember
from nextpatient.model.monitor.life import (
    Rule,
    end_alarm,
    follow_drift,
    raise_alarm,
    start_watching,
)
from nextpatient.model.monitor.residuals import rank_residual
from nextpatient.model.monitor.tables import LEVELS_PER_SD, TOP_LEVEL
from nextpatient.model.ranks import key_of, rank, rank_without_adding, weight_of
from nextpatient.model.types import Record

NOTHING, RAISED = 0, -1
"""What a result can bring about, besides the outcomes `RECOVERED` and `SUPERSEDED`."""

_CALM = 40.0  # Evidence that is no sign of a change. A stable stream is usually under it.
_CALM_EVERY = 16  # Results between copies of the baseline, once the stream has four times as many.
_FEWEST_IN_BASELINE = 4.0  # Results that a group needs before it can be judged by its own baseline.
_STRICTER = 10.0  # How much more evidence it takes to replace a standing alarm.

WATCH = np.dtype(
    [
        ("score", "<f8"),  # The drift score between results.
        ("evidence", EVIDENCE),
        ("timeline", TIMELINE),
        ("history", HISTORY),
        ("earlier", SAMPLE),  # The results of the baseline that the history no longer holds.
        ("alarm", ALARM),  # The standing alarm, as it is now.
        ("settled", SAMPLE),  # Its `since`, without the latest results, which may have moved on.
        ("drift", DRIFT),
    ]
)
"""What the monitor keeps for a stream, besides its groups. Zeros are a fresh one."""


@formula
def watch_row(
    watch: Record,
    group: Record,
    residuals: Record | None,
    rule: Rule,
    row: Row,
    residual: int,
    usual: Moments,
    ended: Record,
) -> tuple[int, float]:
    """Take in a result, and return what happened and the drift score.

    `residual` is the level of the patient's residual, and `usual` is the Normal model's moments.
    """
    limit, kinds, adjusted = rule
    timeline, history = watch["timeline"], watch["history"]
    count, drifting = int(history["count"]), is_drifting(watch)
    renewed = catch_up(group, timeline, count)
    centre = centre_of(group, renewed, row[1]) if adjusted else 0.0

    key = key_of(row[1], row[2])
    weighed = level = rank(group["ranks"], key)
    if residuals is not None:
        weighed, kinds = rank_residual(residuals, residual, kinds, drifting)
    if drifting:
        limit, usual = _STRICTER * limit, moments_since(watch)
    remember(history, row, centre, weighed, usual)
    if group["ranks"]["varied"]:  # Until then, ranks are nothing but draws.
        watch["score"] = weigh(watch["evidence"], weighed, kinds) / limit
    score = float(watch["score"])

    if drifting:
        level = _level_in_baseline(watch, group, key, level)
        outcome = follow_drift(watch, residuals, rule, level, ended)
        happened = NOTHING if outcome == STANDING else outcome
        return happened, 1.0 if outcome == SUPERSEDED else float(watch["score"])
    if score >= 1.0:
        raise_alarm(watch, group, residuals, rule, usual)
        return RAISED, score
    # Under a low limit, `_CALM` itself would be most of the way to an alarm.
    due = count + 1 - timeline["calm"] >= min(_CALM_EVERY, timeline["kept"] >> 2)
    if due & (score * limit < _CALM) & (score < 0.5):
        note_calm(timeline, count + 1)
    return NOTHING, score


@formula
def is_drifting(watch: Record) -> bool:
    """Whether an alarm stands. If so, ``watch["alarm"]`` describes it as it is now."""
    return bool(watch["timeline"]["drift"] != 0)


@formula
def moments_since(watch: Record) -> Moments:
    """The moments of the results since the change, while an alarm stands."""
    return moments_in(watch["alarm"]["since"])


@routine
def accept(watch: Record, ended: Record) -> bool:
    """Make the standing drift the baseline, and say whether there was one."""
    if not is_drifting(watch):
        return False
    note_accepted(watch["timeline"], int(watch["history"]["count"]), int(watch["alarm"]["n"]))
    end_alarm(watch, ACCEPTED, ended)
    set_sample(watch["earlier"], (0.0, 0.0, 0.0), 0.0)
    return True


@routine
def reset(watch: Record, ended: Record) -> bool:
    """Forget the baseline, but go on counting results. Say whether that ended an alarm."""
    count, drifting = int(watch["history"]["count"]), is_drifting(watch)
    if drifting:
        end_alarm(watch, RESET, ended)
    note_accepted(watch["timeline"], count, count)
    start_watching(watch, 0)
    forget_before(watch["history"], count)
    set_sample(watch["earlier"], (0.0, 0.0, 0.0), 0.0)
    return drifting


@routine
def _level_in_baseline(watch: Record, group: Record, key: int, level: int) -> int:
    """A result's level in the baseline, given its level among the drifted results.

    A group with next to no baseline is taken to have drifted as far as the others.
    """
    if weight_of(group["baseline"]) >= _FEWEST_IN_BASELINE:
        return rank_without_adding(group["baseline"], key)
    count, total, squares = drift_scores(watch["drift"])
    mean = total / count
    guess = mean * LEVELS_PER_SD + level * sqrt(max(squares / count - mean * mean, 0.0))
    return int(np.rint(min(max(guess, -TOP_LEVEL), TOP_LEVEL)))
