"""Forecasts and alarms in plain words, the same on a terminal and on a page."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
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
    "superseded": "Another change followed at result {:,}.",
    "reset": "The stream was reset at result {:,}.",
    None: "It still stands.",
}

_MATERIAL_RATIO = 1.25  # Two chances that differ by this factor, or by 5 points, are both given.
_MATERIAL = 0.1  # The share of a calibrated figure by which the model's must differ to matter.


def meaning(forecast: Forecast, unit: str = "") -> str:
    """What a forecast says of the next result.

    Examples
    --------
    >>> from nextpatient import ConjugateNormalUpdater
    >>> meaning(ConjugateNormalUpdater(variance=4, threshold=18).update(14), "g")
    'The next result has a chance of 7.9% of being above 18 g. Its 95% interval is 8.46 to 19.5 g.'
    """
    settings, unit = forecast.settings, f" {unit}".rstrip()
    modelled, ends = (forecast.lower, forecast.upper), leading_interval(forecast)
    if ends is None:
        needs = "one exact result" if settings.variance else "two exact results that differ"
        return f"There is no forecast yet: it takes {needs}, or a prior."
    within = f"{stated_percent(settings.level)} interval is {interval(*ends)}{unit}"
    if ends != modelled and forecast.lower is not None and forecast.upper is not None:
        within += f" (Normal model: {interval(forecast.lower, forecast.upper)})"
    if sides := [f"{chance} of being {side}{unit}" for chance, side in crossings(forecast)]:
        return f"The next result has a chance of {', and '.join(sides)}. Its {within}."
    return f"The next result's {within}."


def leading_interval(forecast: Forecast) -> tuple[float, float] | None:
    """The calibrated interval if it differs enough from the model's to matter, or else that."""
    low, high = forecast.calibrated_lower, forecast.calibrated_upper
    if forecast.lower is None or forecast.upper is None:
        return None if low is None or high is None else (low, high)
    if low is not None and high is not None:
        apart = max(abs(low - forecast.lower), abs(high - forecast.upper))
        if apart > _MATERIAL * (high - low) or forecast.lower < 0 <= low:
            return low, high
    return forecast.lower, forecast.upper


def crossings(forecast: Forecast) -> list[tuple[str, str]]:
    """The chance of crossing each threshold, and words such as "above 8".

    The calibrated chance leads if it differs enough to matter, with the model's beside it.
    """
    settings, said = forecast.settings, []
    for modelled, calibrated, word, limit in (
        (forecast.p_exceed, forecast.calibrated_p_exceed, "above", settings.threshold),
        (forecast.p_below, forecast.calibrated_p_below, "below", settings.lower_threshold),
    ):
        shown = [percent(chance) for chance in (modelled, calibrated) if chance is not None]
        if chances_differ(modelled, calibrated):
            shown[0] = f"{shown[1]} (Normal model: {shown[0]})"
        said += [(chance, f"{word} {limit:.15g}") for chance in shown[:1]]
    return said


def crossed_side(settings: StreamSettings, lower: int, unit: str) -> str:
    """Words such as "above 6 mmol/L" for the threshold, or else for the `lower` one."""
    word, limit = ("below", settings.lower_threshold) if lower else ("above", settings.threshold)
    return f"{word} {limit:.15g} {unit}".rstrip()


def chances_differ(modelled: float | None, calibrated: float | None) -> bool:
    """Whether the calibrated chance differs enough from the model's to matter."""
    if modelled is None or calibrated is None or percent(modelled) == percent(calibrated):
        return False
    low, high = sorted(min(each, 1 - each) for each in (modelled, calibrated))
    return high > _MATERIAL_RATIO * low or abs(modelled - calibrated) > _MATERIAL / 2


def crossed_sentence(side: str, crossed: int, of: int, calibrated: float, modelled: float) -> str:
    """How many results crossed a threshold, against how many the forecasts expected.

    Examples
    --------
    >>> crossed_sentence("above 6", 38, 999, 36.2, 5.1)
    'Results above 6: 38 of the last 999, against 36.2 expected (Normal model: 5.1).'
    """
    expected = f"{modelled:,.1f} expected"
    if abs(calibrated - modelled) > max(_MATERIAL * calibrated, 0.1):
        expected = f"{calibrated:,.1f} expected (Normal model: {modelled:,.1f})"
    return f"Results {side}: {crossed:,} of the last {of:,}, against {expected}."


def on_scale(power: float | None) -> str:
    """Words that name the model's scale after a space, if it is not that of reports."""
    return "" if power is None else f" on the {f'Box-Cox {power:g}' if power else 'log'} scale"


def change(alarm: Mapping[str, Any], power: float | None, unit: str) -> str:
    """What a row of `ConjugateNormalUpdater.alarms` says has changed, and by how much if known.

    Examples
    --------
    >>> change({"kind": "mean_up", "shift": 3.1, "shift_sds": 1.04}, None, "mmol/L")
    'Level rose by about 3.1 mmol/L (1.0 sd)'
    """
    what, shift, sds = ALARMS[alarm["kind"]], alarm.get("shift"), alarm.get("shift_sds")
    if alarm["kind"].startswith("spread"):
        ratio = alarm.get("sd_ratio")
        return f"{what} to about {ratio:.2g} times the sd" if ratio else what
    if shift is None or sds is None:
        return what
    in_sds = f"{abs(sds):,.1f} sd"
    if power is None:
        return f"{what} by about {f'{figure(abs(shift))} {unit}'.strip()} ({in_sds})"
    if power == 0 and shift < 100:
        return f"{what} by about {abs(math.expm1(shift)):,.0%} ({in_sds})"
    if reported := alarm.get("reported_shift"):
        return f"{what} by about {f'{figure(abs(reported))} {unit}'.strip()} ({in_sds})"
    return f"{what} by about {in_sds}"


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


def alarm_sentence(alarm: Mapping[str, Any], power: float | None, unit: str, place: str) -> str:
    """The `change`, where it began and was noticed, what it did to `p_exceed`, and how it ended."""
    said = f"{change(alarm, power, unit)}, from about result {alarm['start']:,}. "
    said += f"It was noticed at result {alarm['n']:,}{f', {place}' if place else ''}"
    before, since = alarm["p_exceed_before"], alarm["p_exceed_since"]
    if before is not None and since is not None:
        said += f"; p_exceed was {percent(before)} before, and {percent(since)} since"
    return f"{said}. {OUTCOMES[alarm['outcome']].format(alarm['ended'])}"
