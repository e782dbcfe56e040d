"""What the report says, in plain text. The page escapes it."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from nextpatient.analysis import sentences
from nextpatient.analysis.checks import KeyChecks
from nextpatient.analysis.checks.verdict import TOO_FEW
from nextpatient.analysis.review import KeyReview, Review, curves
from nextpatient.analysis.statuses import REVISED, refused
from nextpatient.analysis.unused import SET_ASIDE, unnamed
from nextpatient.report.look import thresholds
from nextpatient.settings import Settings, StreamSettings
from nextpatient.updater.numerals import count, interval, percent, stated_percent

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
    SET_ASIDE: "Later results showed it to be too far out, and the Normal model let it go",
}
_MOST_UNUSED = 30


def title(review: Review) -> str:
    """What the report is of, without naming a file or a key, since either may be a patient."""
    key, value = review.settings.key, review.settings.value
    of = f" of {value}" if value and value.lower() != "value" else ""
    return f"Forecasts{of}{' by ' * bool(key)}{' and '.join(key)}"


def summary(review: Review) -> list[str]:
    """What else a reader of nothing but the top of the page must know."""
    statuses = review.statuses
    rows = count(sum(statuses.values()), "row").capitalize()
    said = [f"{rows} gave {count(review.results, 'result')}."]
    others = {
        "could not be used": refused(statuses),
        "had no value": statuses.get("missing"),
        "gave a result that is implausible": statuses.get("implausible"),
    }
    said += [f"{count(some, 'row')} {what}." for what, some in others.items() if some]
    if review.settings.anywhere("monitor"):
        standing = f"{review.standing or 'none'} still stand{'s' * (review.standing < 2)}"
        which = f", of which {standing}" if review.alarms else ""
        said.append(f"The monitor raised {count(review.alarms, 'alarm')}{which}.")
    else:
        said.append("The drift monitor was off.")
    if review.settings.key and (short := len(review.checks.unchecked)):
        said.append(f"{count(short, 'key')} had too few results to be checked alone.")
    return said


def next_step(review: Review) -> str:
    """The next step without the name of any file, which may be that of a patient."""
    return unnamed(review.checks.next_step, review.inputs)


def totals(review: Review, keys: Sequence[KeyReview]) -> dict[str, list[int]]:
    """The results, unusable rows, outliers and alarms that a table of keys lacks, and of all."""
    whole = [review.results, refused(review.statuses), review.outliers, review.alarms]
    each = [
        (k.trace.count, k.refused, len(k.trace.outliers["number"]), k.alarm_count) for k in keys
    ]
    rest = [total - sum(counts[at] for counts in each) for at, total in enumerate(whole)]
    names = [count(len(review) - len(keys), "other key")] * (len(keys) < len(review))
    names += ["rows with no key"] * bool(review.keyless)
    return ({", and ".join(names).capitalize(): rest} if names else {}) | {"All keys": whole}


def gaps(checks: KeyChecks) -> list[str]:
    """How the crossings differed from what the leading forecast expected, if enough to mention."""
    return [
        f"{found.observed:,.0f} crossings for {found.expected:,.1f} expected: {found.gap}"
        for found in checks.findings.values()
        if found.gap and found.about == checks.leading
    ]


def modelled(key: KeyReview) -> str:
    """The Normal model's own forecast, for where it does not lead."""
    _, ends, chances = sentences.figures_of(key.forecast)[-1]
    settings, said = key.forecast.settings, ""
    if ends:
        said = f"Its {stated_percent(settings.level)} interval is {interval(*ends)} {key.unit}"
    for lower, chance in enumerate(chances):
        if chance is not None:
            side = sentences.crossed_side(settings, lower, key.unit)
            said = f"{said.rstrip()}, and its chance of a result {side} is {percent(chance)}"
    return said and f"{said.rstrip()}."


def learned(key: KeyReview) -> list[str]:
    """How the data moved the model's chance of crossing each threshold."""
    return [
        f"The Normal model's chance of a result {side} {limit:.15g}: {percent(before)} before "
        f"the data, {percent(getattr(key.forecast, name))} now."
        for side, limit, name in thresholds(key.forecast.settings)
        if key.trace.count
        and (before := curves.prior_chance(key.forecast, side, limit)) is not None
    ]


def unused(review: Review, keys: Iterable[KeyReview]) -> list[tuple[str, str, str]]:
    """The key, the place and value, and the reason of the first rows that were not learned from."""
    rows = [("", row, "It has no key") for some in review.keyless_examples.values() for row in some]
    for key in keys:
        for status, examples in key.examples.items() if len(rows) < _MOST_UNUSED else ():
            rows += [(key.label, example, _why_unused(key, status)) for example in examples]
    return [(label, unnamed(place, review.inputs), why) for label, place, why in rows]


def _why_unused(key: KeyReview, status: str) -> str:
    settings = key.trace.settings
    if status == "wrong_unit":
        return f"Its unit is not {key.unit}"
    if status != "invalid":
        return STATUSES[status]
    reasons = ["It cannot be read as a result"]
    if bounds := settings.valid_range:
        reasons.append(f"is outside the valid range of {bounds[0]:.15g} to {bounds[1]:.15g}")
    if settings.power is not None:
        reasons.append("is not above zero, as the transform needs")
    return ", or ".join(reasons)


def caution(checks: KeyChecks | None) -> str:
    """What someone about to act on the forecast must know of its checks, if anything."""
    if checks is None:
        return TOO_FEW
    if checks.distrusted:
        return f"Do not rely on the {' or the '.join(checks.distrusted)} yet."
    return f"With only {checks.n} results, only a gross misfit would show." if checks.n < 50 else ""


def events(key: KeyReview) -> str:
    """How many outliers and alarms there were, against how many chance would give."""
    settings, outliers = key.trace.settings, len(key.trace.outliers["number"])
    said = (
        f"Of {count(key.trace.count, 'result')}, {f'{outliers:,}' if outliers else 'none'} "
        f"{'were outliers' if outliers > 1 else 'was an outlier'} (outside the Normal model's "
        f"{stated_percent(settings.outlier_level)} interval)."
    )
    due = key.trace.count * (1 - settings.outlier_level)
    if due >= 1 and sentences.model_leads(settings):
        said += f" Chance alone would give about {due:,.0f}."
    if not settings.monitor:
        return said
    said += f" The monitor raised {count(key.alarm_count, 'alarm')}"
    due = key.trace.count / settings.false_alarm_every
    return said + (f", where a stable stream would have about {due:,.0f}." if due >= 1 else ".")


def alarm(key: KeyReview, row: dict[str, Any]) -> str:
    """What changed and by how much, when that began and was noticed, and whether it stands."""
    return (
        f"{sentences.change(row, key.trace.settings.power, key.unit)}, from about "
        f"{sentences.when(row['start'], row['start_time'], key.timezone)}. The alarm came at "
        f"{sentences.when(row['n'], row['time'], key.timezone)}. "
        + sentences.OUTCOMES[row["outcome"]].format(row["ended"])
    )


def latest_alarm(key: KeyReview) -> str:
    """What the latest alarm found, and what became of it, in few words."""
    last = key.alarms[-1]
    what = sentences.ALARMS[last["kind"]]
    if last["kind"].startswith("mean") and sentences.has_own_step(last):
        what = sentences.ALARMS["mean_up" if last["step"] > 0 else "mean_down"]
    return f"{what} from {start(key)}: {last['outcome'] or 'still stands'}"


def start(key: KeyReview) -> str:
    """When the latest change began, in few words."""
    last = key.alarms[-1]
    return sentences.moment(last["start_time"], key.timezone) or f"result {last['start']:,}"


def results_caption(key: KeyReview) -> str:
    """How to read the plot of results, and what it leaves out."""
    trace = key.trace
    said = "The blue band is the interval that was forecast before each result."
    if trace.stride > 1:
        said += (
            f" This is a summary of {trace.count:,} results: of each run of {trace.stride:,}, the "
            "first is a dot, and the whole range is grey. Every outlier is drawn."
        )
    if trace.spans["side"].any() or trace.outliers["side"].any():
        said += " A hollow triangle is a result reported only as beyond that limit."
    if key.statuses.keys() & REVISED:
        said += " Results are drawn as they stand after corrections and withdrawals."
    return said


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
