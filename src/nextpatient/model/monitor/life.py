"""What the monitor keeps for a stream, and what a change does to it.

Each change that is found begins a new era, in which the lanes go on watching. An alarm is a report
on those eras: it is raised when one is known to differ from the baseline by enough to matter, and
it stands until results come back, move on, or are accepted. One that ends is copied to `ended`.
"""

from typing import TypedDict

from nextpatient.model.conjugate import Moments, Sums, moments_of
from nextpatient.model.elementary import exp, sqrt
from nextpatient.model.marks import copy, erase, formula, routine
from nextpatient.model.monitor.alarm import (
    ACCEPTED,
    RECOVERED,
    RESET,
    SUPERSEDED,
    Alarm,
    Onset,
    Sample,
    extend_sample,
    measure,
    set_sample,
)
from nextpatient.model.monitor.allowance import Allowing, Creep, matters
from nextpatient.model.monitor.change import estimate
from nextpatient.model.monitor.drift import FEWEST, Drift, note_move
from nextpatient.model.monitor.eras import Era, Marks, Step, begin_era, doubt_of, ratio_of
from nextpatient.model.monitor.groups import Timeline
from nextpatient.model.monitor.history import (
    History,
    border_from,
    forget_before,
    summary,
    time_at,
)
from nextpatient.model.monitor.lanes import Evidence
from nextpatient.model.monitor.repeats import Repeats
from nextpatient.model.monitor.scores import is_of_level, is_plain, side_of, size_of
from nextpatient.model.monitor.wander import Wander, gain_of, persistence, restart_wander
from nextpatient.model.ranks import Dice, Ranks

YOUNG = 150
"""In an era of fewer results, a change of spread is taken as a correction of its estimate."""

PROVEN = 100.0
"""Before so many results, a change must be plain to raise an alarm."""

_SELECTED = 8.0  # About how many results raise an alarm, and so are bound to lie far out.
_HUGE = 6.0  # A shift of more sds than this is no plainer.
_PLAIN = 180.0  # The log likelihood ratio that it needs at first.


class Rule(Allowing):
    """The settings that the monitor needs."""

    alarm_limit: float  # 0 where the monitor is off.
    watched: float  # A set of kinds.
    adjusted: float  # Whether `adjust_for` is set.
    followed: float  # Whether `patient` is.


class Caution(TypedDict):
    """How far the monitor holds back, for what it has learned of a stream. 0 is not at all."""

    limit: float  # The factor on the alarm limit, less 1.
    spread: float  # Likewise the further factor for changes of spread.
    lean: float  # How far scores are taken from the baseline, rather than from the latest table.
    usual: float  # How far beyond the usual scores the regression still believes one.
    margin: float  # How far beyond the usual range a level must lie to count.


class Watch(TypedDict):
    """What the monitor keeps for a stream, besides its groups and its patients."""

    score: float  # The drift score between results.
    evidence: Evidence
    caution: Caution
    dice: Dice
    timeline: Timeline
    born: int  # The count at the last reset.
    restarted: int  # How many results came before the Normal model last began afresh.
    reviewed: int  # The count when the stream last learned how it wanders.
    kept: float  # How many results the baseline has.
    unproved: float  # How many more will join it when the stream is next calm.
    repeated: float  # The share of their worth that results lose because patients repeat.
    alone: float  # The share of recent results that were of the same patient as the one before.
    newcomer: int  # The count when a patient last came who had not been seen lately.
    followed: float  # Whether patients' pasts are being allowed for.
    centre: float  # These three are of the latest result's group, in the present era.
    sd: float
    positive: float
    standing: int  # Whether an alarm stands.
    told: int  # Whether it was raised for the present era.
    told_shift: float
    wander: Wander
    now: Era
    before: Era
    home: Era  # The baseline's, while the stream is away from it.
    marks: Marks
    repeats: Repeats
    creep: Creep
    drift: Drift
    onset: Onset  # Of the present era.
    alarm: Alarm
    earlier: Sample  # The results of the baseline that the history no longer holds.
    usual: Sums  # What censored results are imputed from.
    history: History
    errors: Ranks  # Those of the regression, if the stream wanders.


@formula
def is_away(watch: Watch) -> bool:
    """Whether results have left the baseline, whether or not an alarm says so."""
    return watch["timeline"]["era"] != watch["timeline"]["home"]


@formula
def worth_of(watch: Watch) -> float:
    """How many independent results each of the stream's is worth."""
    gain = gain_of(watch["wander"])
    return (1.0 - watch["repeated"]) * gain * gain


@formula
def baseline_worth(watch: Watch) -> float:
    """How many independent results the baseline is worth, by what is now known of the stream."""
    return max(watch["kept"] * worth_of(watch), 0.5)


@formula
def _wider_sd(watch: Watch) -> float:
    """The sd of the present era or of the baseline, whichever is larger."""
    return watch["sd"] * max(1.0, ratio_of(watch["home"]["frame"], watch["now"]["frame"]))


@formula
def distance(watch: Watch) -> tuple[float, float]:
    """How far the present era lies from the baseline, and the standard error of that, in sds."""
    now, home = watch["now"]["frame"], watch["home"]["frame"]
    doubt = doubt_of(watch["now"]) + 1.0 / watch["drift"]["baseline"]
    return (now["shift"] - home["shift"]) / _wider_sd(watch), sqrt(doubt)


@routine
def move(watch: Watch, start: int, earliest: int, kind: int) -> None:
    """Begin an era with a change of some kind, at the result with the index `start`."""
    history, now, onset = watch["history"], watch["now"], watch["onset"]
    if watch["told"]:
        measure_alarm(watch, start)
    now["ended"] = earliest
    copy(now, watch["before"])
    if not is_away(watch):
        moments, centres = summary(history, 0, start, moments_of(watch["usual"]))
        extend_sample(watch["earlier"], moments, centres)
        copy(now, watch["home"])
    onset["start"], onset["start_time"] = start + 1, time_at(history, start)
    onset["earliest_start"], onset["earliest_start_time"] = earliest + 1, time_at(history, earliest)
    sd, was = max(watch["sd"], 1e-150), 1.0 + now["frame"]["stretch"]
    step = Step(
        is_of_level(kind), watch["centre"] * watch["positive"], persistence(watch["wander"])
    )
    begin_era(now, history["count"], estimate(history, start, sd), sd, step)
    watch["sd"] = sd * (1.0 + now["frame"]["stretch"]) / was
    watch["timeline"]["era"], watch["told"] = history["count"], 0
    _start_afresh(watch, start, 0.0)


@routine
def come_back(watch: Watch, score: float, ended: Alarm) -> bool:
    """Return to the baseline, in which the latest result has this score. Says if an alarm ended."""
    history, stood = watch["history"], watch["standing"] != 0
    if stood:
        _end(
            watch,
            RECOVERED,
            border_from(history, history["count"] - watch["drift"]["results"]),
            ended,
        )
    began = watch["now"]["began"]  # Patients' notes since then still hold.
    copy(watch["home"], watch["before"])
    copy(watch["home"], watch["now"])
    watch["now"]["began"], watch["timeline"]["era"] = began, watch["timeline"]["home"]
    erase(watch["wander"]["pending"])
    _start_afresh(watch, history["count"], score)
    watch["marks"]["count"] = -1
    return stood


@formula
def _start_afresh(watch: Watch, start: int, score: float) -> None:
    forget_before(watch["history"], start)
    restart_wander(watch["wander"], score)
    erase(watch["evidence"])
    erase(watch["marks"])
    watch["score"] = watch["unproved"] = watch["repeats"]["run"] = 0.0
    watch["creep"]["rises"] = watch["creep"]["falls"] = 0.0


@routine
def report(watch: Watch, ended: Alarm) -> tuple[bool, bool]:
    """Bring the alarm into line with a drift. Says if one was raised, and if one ended."""
    drift, alarm, count = watch["drift"], watch["alarm"], watch["history"]["count"]
    now, before, stood = watch["now"], watch["before"], watch["standing"] != 0
    apart, error = distance(watch)
    of_level, shift = is_of_level(drift["kind"]), now["frame"]["shift"]
    allowed = watch["creep"]["allowed"] / _wider_sd(watch) * of_level
    if stood and abs(apart) < 0.4 * allowed and count - now["began"] >= FEWEST:
        _end(watch, RECOVERED, count, ended)
        return False, True
    # A wider spread often looks like a shift at first, or like one shift after another.
    unselected = alarm["since"]["weight"] - _SELECTED
    misread = not of_level and before["ended"] - before["began"] < YOUNG
    misread = misread and not is_plain(alarm["shift"] / watch["sd"], unselected)
    if watch["told"] or (stood and misread):
        alarm["kind"], watch["told"], watch["told_shift"] = drift["kind"], 1, shift
        return False, False

    # A young stream has not yet shown how much it wanders.
    plainly = min(abs(apart), _HUGE) / error
    early = 0.5 * plainly * plainly < _PLAIN * (1.0 - (count - watch["born"]) / PROVEN)
    slight = stood and abs(shift - watch["told_shift"]) < 0.5 * allowed * _wider_sd(watch)
    if early or slight or not matters(allowed, apart, error * (1.0 - 0.55 * watch["repeated"])):
        return False, False

    if stood:
        _end(watch, SUPERSEDED, count, ended)
    erase(alarm)
    alarm["n"], alarm["time"] = count, time_at(watch["history"], count - 1)
    alarm["kind"], watch["told_shift"] = drift["kind"], shift
    copy(watch["onset"], alarm["onset"])
    copy(watch["earlier"], alarm["before"])
    watch["standing"] = watch["told"] = 1
    return True, stood


@routine
def measure_alarm(watch: Watch, stop: int) -> None:
    """Give the alarm of the present era the size of its results before an index."""
    moments, centres = summary(watch["history"], 0, stop, moments_of(watch["usual"]))
    set_sample(watch["alarm"]["since"], moments, centres)
    now, home = watch["now"]["frame"], watch["home"]["frame"]
    shift, ratio = now["shift"] - home["shift"], ratio_of(now, home)
    sds, kind = shift * ratio / watch["sd"], watch["alarm"]["kind"]
    if side_of(kind) * (shift if is_of_level(kind) else ratio - 1.0) <= 0.0:  # It may soon end.
        size = side_of(kind) * max(size_of(watch["drift"]["settled"], kind), 0.1)
        sds, ratio = (size, ratio) if is_of_level(kind) else (sds, exp(0.7 * size))
        shift = sds * watch["sd"]
    measure(watch["alarm"], shift, sds, ratio)


@routine
def _end(watch: Watch, outcome: int, stop: int, ended: Alarm) -> None:
    alarm, count = watch["alarm"], watch["history"]["count"]
    if watch["told"]:
        measure_alarm(watch, stop)
    alarm["outcome"], alarm["ended"] = outcome, count
    alarm["ended_time"] = time_at(watch["history"], count - 1)
    copy(alarm, ended)
    watch["standing"] = watch["told"] = 0


@routine
def accept(watch: Watch, ended: Alarm) -> bool:
    """Make the level of the standing alarm the baseline, and say whether there was one.

    If results have just moved on from that level, they are now away from the new baseline.
    """
    if not watch["standing"]:
        return False
    count, drift = watch["history"]["count"], watch["drift"]
    _end(watch, ACCEPTED, count, ended)
    era = watch["before"] if drift["moved"] else watch["now"]
    erase(watch["earlier"])
    results = float(count - watch["onset"]["start"] + 1)
    if drift["moved"]:
        copy(era, watch["home"])
        copy(watch["alarm"]["since"], watch["earlier"])
        results = watch["earlier"]["weight"]
        drift["moved"] = 0
        erase(drift["latest"])
        note_move(drift)
    watch["timeline"]["home"] = era["began"]
    watch["kept"], watch["unproved"] = max(results, era["known"] / worth_of(watch)), 0.0
    return True


def reset(watch: Watch, ended: Alarm) -> bool:
    """Forget everything, but go on counting results. Say whether that ended an alarm."""
    count, stood = int(watch["history"]["count"]), bool(watch["standing"])
    if stood:
        _end(watch, RESET, count, ended)
    erase(watch)
    watch["history"]["count"] = watch["born"] = watch["restarted"] = watch["reviewed"] = count
    watch["newcomer"] = count
    return stood


@formula
def impute_from(watch: Watch, of_model: Moments) -> Moments:
    """Note what censored and implausible results are set against, given the model's moments.

    Those mix eras, so after a change this takes one more step of EM over the present era.
    """
    usual, history = watch["usual"], watch["history"]
    if watch["timeline"]["era"] != 0 and history["recent"] > 1 and usual["squares"] > 0.0:
        of_model = summary(history, 0, history["count"], moments_of(usual))[0]
    usual["weight"], usual["mean"], usual["squares"] = of_model
    return of_model
