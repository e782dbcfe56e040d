"""Forecasts and alarms in plain words, the same on a terminal and on a page."""

import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from nextpatient.settings import StreamSettings
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import figure, interval, percent, stated_percent

ALARMS = {
    "mean_up": "Level rose",
    "mean_down": "Level fell",
    "spread_up": "Spread widened",
    "spread_down": "Spread narrowed",
}
OUTCOMES = {
    "recovered": "Results were back at the baseline by result {:,}.",
    "accepted": "The new level was accepted at result {:,}.",
    "corrected": "Corrections had explained it away by result {:,}.",
    "superseded": "Another change followed at result {:,}.",
    "reset": "The stream was reset at result {:,}.",
    None: "It still stands.",
}

_SAME_STEP = 0.05  # A step within this share of the distance from the baseline is not given apart.
_SLIGHT_STEP = 0.25  # One within this share is not the news, if the spread has widened.
_WIDER = 2.0  # The ratio of sds that is worth a word beside a shift.
_FRACTIONS = {1 / 5: "a fifth", 1 / 4: "a quarter", 1 / 3: "a third", 1 / 2: "half"}
_FRACTIONS |= {2 / 3: "two thirds", 3 / 4: "three quarters"}
_PLAIN_LETTERS = str.maketrans({"ø": "o", "æ": "ae", "œ": "oe", "đ": "d", "ð": "d", "ł": "l"})


class Figures(NamedTuple):
    """What one of a stream's two forecasts says of the next result."""

    about: str
    """Either "model" or "calibrated"."""
    ends: tuple[float, float] | None
    chances: tuple[float | None, float | None]
    """Of a result above the threshold, and below the lower one."""


def model_leads(settings: StreamSettings) -> bool:
    """The calibrated forecast leads, unless it is off or the user has described the model."""
    described = settings.has_prior or settings.variance or settings.variance_guess
    return bool(described or settings.power is not None or not settings.calibrate)


def figures_of(forecast: Forecast) -> list[Figures]:
    """The forecast that leads, and then the other one unless `calibrate` is off."""
    both = []
    for about, prefix in (("model", ""), ("calibrated", "calibrated_")):
        names = ("lower", "upper", "p_exceed", "p_below")
        lower, upper, above, below = (getattr(forecast, prefix + name) for name in names)
        ends = None if lower is None or upper is None else (lower, upper)
        both.append(Figures(about, ends, (above, below)))
    return both[: 1 + forecast.settings.calibrate] if model_leads(forecast.settings) else both[::-1]


def meaning(forecast: Forecast, unit: str = "") -> str:
    """What a forecast says of the next result.

    Examples
    --------
    >>> from nextpatient import ConjugateNormalUpdater
    >>> updater = ConjugateNormalUpdater(variance=4, threshold=18, calibrate=False)
    >>> print(meaning(updater.update(14), "g"))
    By the Normal model, the next result has a chance of 7.9% of being above 18 g. Its 95% \
interval is 8.46 to 19.5 g.
    """
    settings = forecast.settings
    if not (ends := said_interval(forecast, unit)):
        needs = "one exact result" if settings.variance else "two exact results that differ"
        return f"There is no forecast yet: it takes {needs}, or a prior."
    opening = "By the Normal model, the" if model_leads(settings) else "The"
    within = f"{stated_percent(settings.level)} interval is {ends}"
    if sides := [f"{chance} of being {side}" for chance, side in said_chances(forecast, unit)]:
        return f"{opening} next result has a chance of {', and '.join(sides)}. Its {within}."
    return f"{opening} next result's {within}."


def said_interval(forecast: Forecast, unit: str = "") -> str:
    """The interval that leads, or nothing. The calibrated one stands beside the model's."""
    leading, *others = figures_of(forecast)
    if leading.ends is None:
        return ""
    beside = (interval(*each.ends) for each in others if each.ends and each.about == "calibrated")
    return f"{interval(*leading.ends)} {unit}".rstrip() + "".join(map(_beside, beside))


def said_chances(forecast: Forecast, unit: str = "") -> list[tuple[str, str]]:
    """Likewise the chance of crossing each threshold, with words such as "above 8"."""
    (leading, *others), said = figures_of(forecast), []
    for lower, chance in enumerate(leading.chances):
        if chance is not None:
            beside = (each.chances[lower] for each in others if each.about == "calibrated")
            words = "".join(_beside(percent(each)) for each in beside if each is not None)
            said.append((percent(chance) + words, crossed_side(forecast.settings, lower, unit)))
    return said


def _beside(calibrated: str) -> str:
    return f" (calibrated: {calibrated})"


def crossed_side(settings: StreamSettings, lower: int, unit: str) -> str:
    """Words such as "above 6 mmol/L" for the threshold, or else for the `lower` one."""
    word, limit = ("below", settings.lower_threshold) if lower else ("above", settings.threshold)
    return f"{word} {limit:.15g} {unit}".rstrip()


def gap(came: int, expected: float) -> str:
    """How a count differs from the expected one, unless by little or by what is usual.

    Examples
    --------
    >>> gap(128, 94.7), gap(44, 16.8), gap(9, 21.6), gap(3, 2.2), gap(1050, 1000)
    ('a third more', '2.6 times as many', 'two thirds fewer', '', '')
    """
    excess = came / expected - 1 if expected else 0.0
    if abs(excess) < 1 / 6 or abs(came - expected) < max(2 * math.sqrt(expected), 3):
        return ""
    if abs(excess) > 0.8:
        return f"{figure(float(f'{1 + excess:.2g}'))} times as many" if excess > 0 else "far fewer"
    nearest = min(_FRACTIONS, key=lambda fraction: abs(math.log(abs(excess) / fraction)))
    said = f"{_FRACTIONS[nearest]} {'more' if excess > 0 else 'fewer'}"
    return "half as many" if said == "half fewer" else said


def name_order(name: str) -> str:
    """Text by which names sort as people sort them.

    Examples
    --------
    >>> sorted(["Zinc", "ward 10", "Åland", "Ward 9", "Øre", "Bergen"], key=name_order)
    ['Åland', 'Bergen', 'Øre', 'Ward 9', 'ward 10', 'Zinc']
    """
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", name).casefold().translate(_PLAIN_LETTERS)
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name.lower())


def on_scale(power: float | None) -> str:
    """Words that name the model's scale after a space, if it is not that of reports."""
    return "" if power is None else f" on the {f'Box-Cox {power:g}' if power else 'log'} scale"


def change(alarm: Mapping[str, Any], power: float | None, unit: str) -> str:
    """What a row of `ConjugateNormalUpdater.alarms` says has changed, and by how much if known.

    Examples
    --------
    >>> alarm = {"kind": "mean_up", "shift": 3.1, "shift_sds": 1.04}
    >>> change(alarm, None, "mmol/L")
    'Level rose by about 3.1 mmol/L (1.0 sd)'
    >>> change(alarm | {"step": -6.2}, None, "g")
    'Level fell by about 6.2 g (2.1 sd), to 3.1 g (1.0 sd) above the baseline'
    """
    what, shift, sds = (
        ALARMS[alarm["kind"]],
        alarm.get("shift") or 0.0,
        alarm.get("shift_sds") or 0.0,
    )
    ratio = alarm.get("sd_ratio")

    def size(name: str) -> str:
        count = abs(sds * alarm[name] / shift)
        in_sds = f"{count:,.1f} sd" if count > 0.05 else "under 0.1 sd"
        if power == 0 and alarm[name] < 100:
            return f"{abs(math.expm1(alarm[name])):,.0%} ({in_sds})"
        reported = alarm[name] if power is None else alarm.get(f"reported_{name}")
        return f"{f'{figure(abs(reported))} {unit}'.strip()} ({in_sds})" if reported else in_sds

    side = f"{'above' if shift > 0 else 'below'} the baseline"
    if alarm["kind"].startswith("spread"):
        said = f"{what} to about {ratio:.2g} times the sd" if ratio else what
        return f"{said}, with the level {size('shift')} {side}" if abs(sds) >= 1 else said
    if not shift or not sds:
        return what
    spread = f", with {ratio:.2g} times the sd" if ratio and ratio >= _WIDER else ""
    if not has_own_step(alarm):
        return f"{what} by about {size('shift')}{spread}"
    if abs(alarm["step"]) < _SLIGHT_STEP * abs(shift) and spread:
        return f"Level is still {size('shift')} {side}{spread}"
    way = "rose" if alarm["step"] > 0 else "fell"
    return f"Level {way} by about {size('step')}, to {size('shift')} {side}{spread}"


def has_own_step(alarm: Mapping[str, Any]) -> bool:
    """Whether an alarm followed another, so that its step is not its distance from the baseline."""
    step, shift = alarm.get("step"), alarm.get("shift")
    return bool(step and shift and abs(step - shift) > _SAME_STEP * abs(shift))


def when(number: int, time: datetime | None, zone: str | None) -> str:
    """A result's number, after its time if that is known."""
    said = moment(time, zone)
    return f"{said} (result {number:,})" if said else f"result {number:,}"


def moment(time: datetime | None, zone: str | None) -> str:
    """A time in UTC as it reads in a zone, to the minute. One at midnight is only a date."""
    if time is None or not 1 < time.year < 9999:
        return ""
    local = time.replace(tzinfo=UTC).astimezone(ZoneInfo(zone) if zone else UTC)
    return f"{local.day} {local:%b %Y, %H:%M}".removesuffix(", 00:00")


def alarm_sentence(alarm: Mapping[str, Any], settings: StreamSettings, unit: str, at: str) -> str:
    """The `change`, where it began and was noticed, what it did to `p_exceed`, and how it ended."""
    said = f"{change(alarm, settings.power, unit)}, from about result {alarm['start']:,}. "
    said += f"It was noticed at result {alarm['n']:,}{f', {at}' if at else ''}"
    before, since = alarm["p_exceed_before"], alarm["p_exceed_since"]
    if before is not None and since is not None and model_leads(settings):
        said += f"; p_exceed was {percent(before)} before, and {percent(since)} since"
    return f"{said}. {OUTCOMES[alarm['outcome']].format(alarm['ended'])}"
