"""An alarm in a few words, for the page, the command and notifications alike."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from nextpatient.store.review import Alarm

_DIRECTIONS = {
    "mean_up": "high",
    "mean_down": "low",
    "spread_up": "more scattered",
    "spread_down": "less scattered",
}


def summary(alarm: Alarm, unit: str, zone: str | None) -> str:
    """How results differ from the baseline, and since when by their own times.

    Examples
    --------
    >>> alarm = {"kind": "mean_up", "reported_shift": 6.83, "sd_ratio": 1.1, "outcome": None}
    >>> alarm |= {"start": 201, "start_time": datetime(2024, 4, 1, 6, tzinfo=UTC)}
    >>> summary(alarm, "mmol/L", "Europe/Paris")
    'about 6.8 mmol/L high since 1 April 2024, 08:00'
    """
    words = _DIRECTIONS[alarm["kind"]]
    if alarm["kind"].startswith("mean") and (shift := alarm["reported_shift"]):
        words = " ".join(filter(None, ("about", _rounded(abs(shift)), unit, words)))
    elif alarm["kind"].startswith("spread") and (ratio := alarm["sd_ratio"]) is not None:
        words += f", at about {_rounded(ratio)} times the usual SD,"
    start = _moment(time, zone) if (time := alarm["start_time"]) else f"result {alarm['start']:,}"
    return f"{words} {'from' if alarm['outcome'] else 'since'} {start}"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.15g}"


def _moment(time: datetime, zone: str | None) -> str:
    local = time.astimezone(ZoneInfo(zone) if zone else UTC)
    year = "" if local.year == datetime.now(UTC).year else f" {local.year}"
    return f"{local.day} {local:%B}{year}, {local:%H:%M}"
