"""Acting on the evidence: whether results have changed or come back, and what calm ones teach."""

import math
from typing import NamedTuple

from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.marks import erase, formula, routine
from nextpatient.model.monitor import drift as drifts
from nextpatient.model.monitor import eras, life
from nextpatient.model.monitor.alarm import Alarm
from nextpatient.model.monitor.allowance import creep_of, has_crept, is_precise, on_model_scale
from nextpatient.model.monitor.change import clean_break, estimate, locate
from nextpatient.model.monitor.groups import MATURE
from nextpatient.model.monitor.history import border_from
from nextpatient.model.monitor.lanes import (
    LEVEL,
    MEAN_DOWN,
    MEAN_UP,
    SPREAD_UP,
    Change,
    held,
    likeliest_change,
)
from nextpatient.model.monitor.life import YOUNG, Rule, Watch, distance, is_away, worth_of
from nextpatient.model.monitor.scores import is_of_level, is_plain
from nextpatient.model.monitor.wander import learn_wander, persistence

_CALM = 40.0  # Evidence that is no sign of a change. A stable stream is usually under it.
_STRICTER = (400.0, 10.0)  # A standing alarm's most factor on the limit; the same with `patient`.
_SECOND_STEP = 5.0  # The log likelihood ratio at which a young era has moved again.
_PLAIN = 3.0  # That at which a further change is named after the era's own shift.
_NO_WIDER = 1.3  # A ratio of sds.
_HEED = 0.4
_LENIENT = 700.0  # Evidence that a stream which wanders may still learn from.
_FOR_WANDER = 3.0  # What wandering adds to the log of the limit, at most.
_FOR_NOVELTY = 13.5  # The same for a stream whose results are worth few independent ones.
_NOVELTY = 15.0  # How many independent results halve that.
_SIDE_BY_SIDE = 3.0
_FOR_SPREAD = 55.0  # The same for changes of spread.
_LEANING = 18.0  # Independent results, after which scores lean on the baseline as far as they will.
_PATIENTS_LEANING = 50.0  # The same in results, with `patient`.
_SELF_RELIANT = 1000.0  # Results, after which an era's scores lean on the baseline no more.
_HUGE = 6.0  # A shift of so many sds shows for itself where it began.
_FAR = 2.5  # About the mean score of results that lie beyond all of the baseline.
_MARGIN = 3  # Results by which a CUSUM may place a change too late.
_CERTAIN = 1e4  # A number of results that leaves no doubt.


class Outcome(NamedTuple):
    """Whether a result raised an alarm and whether it ended one, and the drift score."""

    raised: bool
    ended: bool
    score: float


@formula
def limit_of(watch: Watch, rule: Rule) -> float:
    """The evidence that a change needs, which is more while an alarm stands."""
    stricter = min(rule["alarm_limit"] / 15.0 + 4.0, _STRICTER[int(watch["followed"])])
    stricter = stricter if watch["standing"] else 1.0
    return rule["alarm_limit"] * stricter * (1.0 + watch["caution"]["limit"])


@routine
def judge(watch: Watch, rule: Rule, score: float, ended: Alarm) -> Outcome:
    """Act on the latest result, which had this score in its era."""
    now, count, drift_score = watch["now"], watch["history"]["count"], watch["score"]
    kinds, away, recovered, errors, marked = int(rule["watched"]), is_away(watch), False, 0.0, 0
    if now["known"] and watch["marks"]["count"] >= 0 and kinds & LEVEL:
        errors, marked = eras.second_step(watch["marks"], now, count, watch["sd"])
    bar = _SECOND_STEP + watch["followed"] + 0.25 * log(1.0 + watch["caution"]["limit"])
    if now["known"] > MATURE and not away:
        now["known"] = 0.0

    if drift_score >= 1.0:
        change = likeliest_change(watch["evidence"])
        start, earliest = locate(watch["history"], now["began"])
        young = (
            now["known"] and count - now["began"] < YOUNG and start - now["began"] < drifts.FEWEST
        )
        if is_of_level(change.kind) or not young:
            _change(watch, kinds, change, start, earliest)
        else:
            eras.restretch(now, estimate(watch["history"], now["began"], watch["sd"]), watch["sd"])
            erase(watch["evidence"])
            watch["score"] = 0.0
    elif 0.5 * errors * errors > bar:
        start = border_from(watch["history"], marked)
        _change(watch, kinds, _shift_of(math.copysign(1.0, errors)), start, start)
    elif has_crept(watch["creep"]):
        _creep(watch)
    elif away:
        recovered = _follow(watch, kinds, score, ended)

    if is_review_due(watch, rule) or count == now["began"]:
        review(watch, rule)
    raised = False
    if is_away(watch) and not watch["drift"]["moved"]:
        raised, recovered = life.report(watch, ended)
    return Outcome(raised, recovered, max(drift_score, 1.0) if raised else watch["score"])


@formula
def _shift_of(size: float) -> Change:
    return Change(MEAN_UP if size > 0.0 else MEAN_DOWN, size, 1.0)


@routine
def _change(watch: Watch, kinds: int, change: Change, start: int, earliest: int) -> None:
    """Begin an era with a change that the scores have shown."""
    history, drift, away = watch["history"], watch["drift"], is_away(watch)
    first, step = clean_break(history, start, watch["now"]["frame"]["shift"], watch["sd"])
    start = first if first < history["count"] else start
    if first < history["count"] - 1 and kinds & LEVEL and abs(step) > _HUGE * watch["sd"]:
        change, earliest = _shift_of(math.copysign(_FAR, step)), first
    life.move(watch, start, earliest, change.kind)
    if away:
        drifts.note_move(drift)
    else:  # A patient varies less than the baseline does.
        change = Change(change.kind, change.mean * sqrt(1.0 - watch["repeated"]), change.sd)
        drift["baseline"] = life.baseline_worth(watch)
        drifts.begin_drift(drift, change, history["count"] - start, worth_of(watch))


@formula
def _creep(watch: Watch) -> None:
    """Begin an era with small steps that have added up. No single one says how far they came."""
    history, creep, now = watch["history"], watch["creep"], watch["now"]
    start = border_from(history, history["count"] - creep["results"])
    shift = creep_of(creep)
    change = _shift_of(held(shift / watch["sd"]))
    life.move(watch, start, start, change.kind)
    now["frame"]["shift"] = watch["home"]["frame"]["shift"] + shift
    now["known"] = watch["drift"]["baseline"] = _CERTAIN
    watch["before"]["ended"] = 0
    drifts.begin_drift(watch["drift"], change, creep["results"], worth_of(watch))


@formula
def _follow(watch: Watch, kinds: int, score: float, ended: Alarm) -> bool:
    """See where a drift now lies, and say whether that ended an alarm."""
    history, drift = watch["history"], watch["drift"]
    apart, error = distance(watch)
    evidence = 0.5 * apart * apart / (error * error) if kinds & LEVEL and drift["moved"] else 0.0
    verdict = drifts.judge(drift, kinds, evidence)
    no_wider = eras.ratio_of(watch["now"]["frame"], watch["home"]["frame"]) < _NO_WIDER
    if no_wider and drift["kind"] == SPREAD_UP and kinds & LEVEL and is_plain(apart / error, 1.0):
        drift["kind"] = _shift_of(apart).kind  # A wild value or two had made it look wider.
    if verdict == drifts.BACK:
        return life.come_back(watch, held(score + apart) if score else 0.0, ended)
    if verdict == drifts.ELSEWHERE:
        if not drift["moved"]:
            start = border_from(history, history["count"] - drift["results"])
            life.move(watch, start, max(start - _MARGIN, watch["now"]["began"]), MEAN_UP)
        drifts.take_up(drift, kinds, _shift_of(apart).kind if evidence > _PLAIN else -1)
    return False


@formula
def is_review_due(watch: Watch, rule: Rule) -> bool:
    """Reviews come less often as a stream grows, but several times between two false alarms."""
    count = watch["history"]["count"]
    age = count - watch["born"]
    return count - watch["reviewed"] > min(
        age >> 2, 15 + min(age >> 7, 240), rule["alarm_limit"] / 8
    )


@routine
def review(watch: Watch, rule: Rule) -> None:
    """Learn from the latest results if they have proved calm, and let them join the baseline."""
    wander, caution, count = watch["wander"], watch["caution"], watch["history"]["count"]
    age, creep = count - watch["born"], watch["creep"]
    evidence = watch["score"] * limit_of(watch, rule) / (1.0 + caution["limit"])
    evidence = evidence if watch["score"] < 0.5 else math.inf
    # A stream that wanders is seldom calm until it has learned so, and so must learn from more.
    open_mind = min(max(100.0 / (age + 1.0), (persistence(wander) - 0.4) / 0.3), 1.0)
    if evidence < _CALM + _LENIENT * open_mind * open_mind:
        learn_wander(wander, 1.0)
    watch["reviewed"] = count if evidence < _CALM else min(watch["reviewed"] + 4, count)
    precise = is_precise(creep, life.baseline_worth(watch), watch["sd"])
    if evidence < _CALM and not (is_away(watch) or precise):
        watch["timeline"]["calm"] = count
        watch["kept"], watch["unproved"] = watch["kept"] + watch["unproved"], 0.0
        creep["allowed"] = on_model_scale(rule, watch["centre"]) if watch["sd"] else 0.0

    # The regression is never the whole truth, least of all before the stream has been seen to
    # wander many times over. Spread wanders with the level, and from one patient to the next.
    each, persists = worth_of(watch), persistence(wander)
    seen, runs = max(age * each, 1.0), max(persists, 0.7 * watch["alone"])
    side_by_side = (
        watch["followed"] * (1.0 - runs) * (1.0 - runs)
    )  # Such patients check one another.
    novelty = (1.0 - each) / (1.0 + seen * (1.0 + _SIDE_BY_SIDE * side_by_side) / _NOVELTY)
    caution["limit"] = exp(_FOR_WANDER * persists + _FOR_NOVELTY * novelty) - 1.0
    caution["spread"] = exp(_FOR_SPREAD * runs * runs) - 1.0
    caution["lean"] = min(seen / _LEANING, 1.0) * min(1.6 * persists, 1.0)
    if is_away(watch):  # An error in the era's shift would otherwise pass for more wandering.
        caution["lean"] *= max(1.0 - (count - watch["now"]["began"]) / _SELF_RELIANT, 0.0)
    if watch["followed"]:
        caution["lean"] = min(watch["kept"] / _PATIENTS_LEANING, 1.0)
    wander["heed"] = _HEED * min(rule["alarm_limit"] / 1000.0, 1.0)  # False alarms teach nothing.
    # The rarer false alarms are to be, the further a stream may wander before it is one.
    rarity = max(log(rule["alarm_limit"] / 300.0), 0.0) * persists * persists
    caution["usual"] = 5.0 / seen + 0.11 * rarity
    caution["margin"] = 1.4 / sqrt(seen) + 0.5 * sqrt(eras.doubt_of(watch["now"]))
