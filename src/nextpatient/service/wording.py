"""Alarms and refused rows in a few words, for the page, the command and notifications alike."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from nextpatient.analysis.sentences import has_own_step
from nextpatient.engine.units import shown
from nextpatient.settings import StreamSettings
from nextpatient.store.incidents import Incident

_DIRECTIONS = {
    "mean_up": "high",
    "mean_down": "low",
    "spread_up": "more scattered",
    "spread_down": "less scattered",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def summary(incident: Incident, zone: str | None) -> str:
    """How results differ from the baseline, and since when by their own times.

    Examples
    --------
    >>> alarm = {"kind": "mean_up", "reported_shift": 6.83, "sd_ratio": 1.1, "outcome": None}
    >>> alarm |= {"start": 201, "start_time": 1_711_951_200_000_000}
    >>> places = dict.fromkeys(("opened", "first", "first_n", "began", "raised"), 0)
    >>> summary(Incident(name=b"Na", unit="mmol/L", alarm=alarm, **places), "Europe/Paris")
    'about 6.8 mmol/L high since 1 April 2024, 08:00'
    """
    alarm = incident.alarm
    words = _DIRECTIONS[alarm["kind"]]
    if alarm["kind"].startswith("mean") and (shift := alarm["reported_shift"]):
        words = f"about {_sized(shift, incident)} {words}"
        if has_own_step(alarm) and (step := alarm["reported_step"]):
            words += f", after a {'rise' if step > 0 else 'fall'} of {_sized(step, incident)},"
    elif alarm["kind"].startswith("spread") and (ratio := alarm["sd_ratio"]) is not None:
        words += f", at about {_rounded(ratio)} times the usual SD,"
        if abs(alarm.get("shift_sds") or 0) >= 1 and (shift := alarm["reported_shift"]):
            words += f" and about {_sized(shift, incident)} {'high' if shift > 0 else 'low'},"
    start = _moment(time, zone) if (time := alarm["start_time"]) else f"result {alarm['start']:,}"
    return f"{words} {'from' if alarm['outcome'] else 'since'} {start}"


def with_units_shown(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rows for the page, which puts each of their units after a number."""
    return [
        row | {name: shown(cell) for name, cell in row.items() if cell and name.endswith("unit")}
        for row in rows
    ]


def refusal(row: Mapping[str, Any], unit: str, settings: StreamSettings) -> tuple[str, str]:
    """Why a row of the audit trail was refused by a stream with some unit, and the remedy."""
    if row["status"] == "wrong_unit":
        remedy = (
            f"To convert {row['unit']}, stop the service and give `nextpatient rebuild` this "
            "stream's expected_unit and unit_factors. The refused rows then count."
        )
        if not settings.expected_unit:
            remedy += " If the method has changed for good, reset the stream instead."
        return f"In {row['unit']}, not {unit or 'the unit of the stream at the time'}", remedy
    if row["status"] == "conflict":
        return (
            "It differs from an earlier row with this id",
            "If it replaces that row, send it with the status corrected, or a later version.",
        )
    if row["stage"] == "unknown":
        return (
            "Its status or its version is not understood",
            "Send final, preliminary, corrected or withdrawn, and a number or a time as version.",
        )
    if row["stage"] in ("correction", "withdrawal") and not row["id"]:
        return "It has no id to say which result it replaces", "Send it again with the id."
    if row["unreadable"] and row["value"].endswith("with no readable time"):
        return "It has no time that can be read", "Mend its time, and replay it."
    if row["unreadable"]:
        return "Its value is not a number", "Send the value as a number, such as 4.1 or <0.01."
    return (
        "Its value is outside the valid range",
        "If the value is right, stop the service and give `nextpatient rebuild` a wider "
        "valid_range, or no transform. The refused rows then count.",
    )


def _sized(shift: float, incident: Incident) -> str:
    return f"{_rounded(abs(shift))} {shown(incident.unit)}".rstrip()


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.15g}"


def _moment(time: int, zone: str | None) -> str:
    local = (_EPOCH + timedelta(microseconds=time)).astimezone(ZoneInfo(zone) if zone else UTC)
    year = "" if local.year == datetime.now(UTC).year else f" {local.year}"
    return f"{local.day} {local:%B}{year}, {local:%H:%M}"
