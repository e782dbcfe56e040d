"""What the report says, in plain text. The page escapes it."""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from nextpatient.analysis import sentences
from nextpatient.analysis.checks import KeyChecks
from nextpatient.analysis.checks.keys import FEWEST_RESULTS
from nextpatient.analysis.review import KeyReview, Review
from nextpatient.analysis.statuses import REFUSED, REVISED
from nextpatient.settings import Settings, StreamSettings
from nextpatient.updater.numerals import count, interval, stated_percent

STATUSES = {
    "used": "Learned from",
    "censored": "Reported as beyond a limit, and learned from as such",
    "missing": "No value",
    "invalid": "Not a number, not a possible result, or without a key",
    "wrong_unit": "In another unit, and left out",
    "duplicate": "Sent again, and counted once",
    "conflict": "Sent again with another value, and left out",
    "pending": "Preliminary, and not learned from",
    "corrected": "Replaced an earlier result",
    "withdrawn": "Took back an earlier result",
    "implausible": "Too far out to believe, and left out of the Normal model",
    "not_patient": "A control, a calibrator or a test message, and left out",
}


class Verdict(NamedTuple):
    """A few words, and the style that goes with them."""

    style: str
    words: str


def verdict(checks: KeyChecks | None) -> Verdict:
    """Whether a key's forecasts fit."""
    if checks is None:
        return Verdict("unknown", "Not checked")
    return Verdict("failed", "Not trusted") if checks.failed else Verdict("passed", "Trusted")


def headline(review: Review) -> Verdict:
    """The answer to the question that the report is for."""
    outcome = review.checks.outcome
    return Verdict("failed" if outcome == "lost" else outcome, review.checks.headline)


def summary(review: Review) -> list[str]:
    """What else a reader of nothing but the top of the page must know."""
    statuses, keyed = review.statuses, bool(review.settings.key)
    learned = statuses.get("used", 0) + statuses.get("censored", 0)
    refused = sum(statuses.get(name, 0) for name in REFUSED)
    said = [f"{count(sum(statuses.values()), 'row').capitalize()} gave {count(learned, 'result')}."]
    if refused:
        said.append(f"{count(refused, 'row')} could not be used.")
    if review.incomplete and len(review) > 1:
        said.append(f"For {count(review.incomplete, 'key')}, that is over a tenth of the rows.")
    if missing := statuses.get("missing"):
        said.append(f"{count(missing, 'row')} had no value.")
    if review.settings.anywhere("monitor"):
        where = f", for {count(review.alarmed, 'key')}" if len(review) > 1 and review.alarms else ""
        said.append(f"The monitor raised {count(review.alarms, 'alarm')}{where}.")
    else:
        said.append("The drift monitor was off.")
    if keyed and (short := len(review.checks.unchecked)):
        said.append(f"{count(short, 'key')} had too few results to be checked alone.")
    return said


def outlook(key: KeyReview) -> str:
    """What the final forecast says."""
    return sentences.meaning(key.forecast, key.unit)


def gap(key: KeyReview) -> str:
    """That an `incomplete` key's forecast speaks for only some of its rows."""
    rows = count(sum(key.statuses.values()), "row")
    return f"{key.refused:,} of {rows} could not be used, so the forecast may not describe them."


def judgement(checks: KeyChecks | None) -> str:
    """What the checks mean for someone about to act on the forecast."""
    if checks is None:
        return (
            f"The forecasts were not checked. That takes at least {FEWEST_RESULTS} results, "
            "most of which came after a first forecast."
        )
    if checks.distrusted:
        return f"Do not rely on the {' or the '.join(checks.distrusted)} yet."
    few = f" With only {checks.n} results, only a gross misfit would show." if checks.n < 50 else ""
    return f"The forecast can be trusted.{few}"


def events(key: KeyReview) -> str:
    """Outliers and alarms."""
    settings, outliers = key.trace.settings, len(key.trace.outliers["number"])
    said = (
        f"Of {count(key.trace.count, 'result')}, {f'{outliers:,}' if outliers else 'none'} "
        f"{'were outliers' if outliers > 1 else 'was an outlier'} (outside the "
        f"{stated_percent(settings.outlier_level)} interval)."
    )
    if (due := key.trace.count * (1 - settings.outlier_level)) >= 1:
        said += f" Chance alone would give about {due:,.0f}."
    if not settings.monitor:
        return said
    said += f" The monitor raised {count(len(key.alarms), 'alarm')}"
    due = key.trace.count / settings.false_alarm_every
    said += f", where a stable stream would have about {due:,.0f}." if due >= 1 else "."
    if key.alarms:
        last = key.alarms[-1]
        which = "It" if len(key.alarms) == 1 else "The latest"
        changed = change(key, last)
        said += f" {which} came at {place(key, last)}: the {changed[0].lower()}{changed[1:]}."
        if last.get("mixed"):
            said += " The forecast still mixes results from before and after that change."
    return said


def latest(key: KeyReview) -> str:
    """The latest alarm, for a table."""
    last = key.alarms[-1]
    when = moment(last["time"], key.timezone)[:10] if key.trace.timed else place(key, last)
    return f"{sentences.ALARMS[last['kind']].lower()}, {when}"


def place(key: KeyReview, alarm: dict[str, Any]) -> str:
    """Where in its stream an alarm came."""
    when = f" ({moment(alarm['time'], key.timezone)})" if key.trace.timed else ""
    return f"result {alarm['number']:,}{when}"


def change(key: KeyReview, alarm: dict[str, Any]) -> str:
    """What changed at an alarm, and by how much."""
    return sentences.change(alarm, key.trace.settings.power, key.unit)


def moment(time: np.datetime64, zone: str | None) -> str:
    """A time, to the minute."""
    instant = datetime.fromisoformat(str(time))
    local = instant.replace(tzinfo=UTC).astimezone(ZoneInfo(zone) if zone else UTC)
    return local.isoformat(" ", "minutes")[:16]


def results_caption(key: KeyReview) -> str:
    """How to read the plot of results, and what it leaves out."""
    trace = key.trace
    said = "The blue band and line are the interval and median forecast before each result."
    if trace.stride > 1:
        said += (
            f" This is a summary of {trace.count:,} results: of each run of {trace.stride:,}, the "
            "first is a dot, and the whole range is grey. Every outlier and alarm is drawn."
        )
    if trace.spans["side"].any() or trace.outliers["side"].any():
        said += " A hollow triangle is a result reported only as beyond that limit."
    if key.statuses.keys() & REVISED:
        said += " Results are drawn as first reported, before any correction or withdrawal."
    return said


def next_result(key: KeyReview) -> str:
    """The ends of the interval."""
    lower, upper = key.forecast.lower, key.forecast.upper
    if lower is None or upper is None:
        return "No forecast yet"
    return interval(lower, upper)


def level(key: KeyReview) -> str:
    """The mass of the interval."""
    return stated_percent(key.forecast.settings.level)


def chances(key: KeyReview) -> list[str]:
    """The chance of crossing each threshold, for a table."""
    return [f"{side.capitalize()}: {chance}" for chance, side in sentences.crossings(key.forecast)]


def model(settings: StreamSettings) -> str:
    """The model in a sentence."""
    scale, life = sentences.on_scale(settings.power), settings.half_life
    variance = "a known" if settings.variance else "a learned"
    memory = f"A result's weight halves after {life:g} more." if life else "Nothing is forgotten."
    return f"Results are taken to be Normal{scale}, with {variance} variance. {memory}"


def listed(settings: StreamSettings) -> list[tuple[str, str, str]]:
    """The name, value and meaning of each setting that is not at its default."""
    given = settings.model_dump(exclude_defaults=True, exclude={"overrides"})
    rows = []
    for name, value in given.items():
        meaning = Settings.model_fields[name].description or ""
        if isinstance(settings, Settings) and (keys := settings.overridden(name)):
            meaning += f" Overrides replace it for {count(len(keys), 'key')}."
        rows.append((name, json.dumps(value, ensure_ascii=False), meaning))
    return rows
