"""The rules for versions of a result: what a resend, a correction or a withdrawal does.

A verdict depends on the earlier rows of the same id and on nothing else, so it holds under any
settings and any batching.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Entry
from nextpatient.engine.layout import INVALID, MISSING, USED, Slots
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import EXACT, UNREADABLE, Codes, Floats, Record, Records
from nextpatient.settings.columns import STATUSES

Numbers = NDArray[np.int64]

DUPLICATE, CONFLICT, PENDING, CORRECTED, WITHDRAWN = (
    STATUSES.index(name) for name in ("duplicate", "conflict", "pending", "corrected", "withdrawn")
)

# What a row says it is. A release is a final row that has taken the value of a preliminary one.
STAGES = ("final", "release", "correction", "preliminary", "withdrawal", "unknown", "reset")
FINAL, RELEASE, CORRECTION, PRELIMINARY, WITHDRAWAL, UNKNOWN, RESET = range(len(STAGES))

MOST_VERSIONS = 256  # Each row is held against them all, and a wrong id column has no end of them.

ENTRY = np.dtype(
    [
        ("number", "<i8"),  # Entries are numbered from 1 as they arrive.
        ("previous", "<i8"),  # The number of the entry before it in its stream.
        ("place", "<i8"),  # The number at which its value counts; 0 if it never did.
        ("until", "<i8"),  # The number of the entry that replaced or withdrew it.
        ("patient", "<i8"),
        ("value", "<f8"),  # As reported, before any factor.
        ("slot", "<u4"),
        ("unit", "<u4"),
        ("id", "<u4"),
        ("earlier", "<u4"),  # Where in this array the version before it is.
        ("replaces", "<u4"),  # Where in this array the version that it ended is.
        ("kind", "i1"),
        ("stage", "i1"),
        ("verdict", "i1"),  # A status, where USED leaves it to the step.
        ("version", "?"),  # Whether later rows of its id are held against it.
    ]
)


@Entry
def judge(
    entries: Records,
    start: int,
    first_number: int,
    keyed: bool,
    latest: Slots,
    heads: Numbers,
    ids: Slots,
    stages: Codes,
    values: Floats,
    kinds: Codes,
    slots: Slots,
    units: Slots,
    patients: Numbers,
    verdicts: Codes,
) -> None:
    """Enter rows from `start`, and turn each into the row that the step is to take.

    `latest` has the position of each id's last version, and `heads` each stream's last number.
    """
    for i in range(len(values)):
        entry = entries[start + i]
        entry["number"], entry["id"], entry["stage"] = first_number + i, ids[i], stages[i]
        entry["value"], entry["kind"], entry["slot"] = values[i], kinds[i], slots[i]
        entry["unit"], entry["patient"] = units[i], patients[i]
        entry["place"] = entry["until"] = 0
        entry["earlier"], entry["replaces"] = latest[ids[i]], 0
        entry["version"] = ids[i] != 0 and stages[i] < UNKNOWN
        if stages[i] == FINAL and entry["earlier"] == 0:
            verdict = USED
        else:
            verdict = _verdict(entries, entry, keyed)
            values[i] = entry["value"] if verdict == USED else math.nan
            kinds[i] = entry["kind"] if verdict == USED else EXACT
            slots[i], units[i], patients[i] = entry["slot"], entry["unit"], entry["patient"]
        if verdict == USED:
            entry["place"] = entry["number"]
        if entry["version"]:
            latest[ids[i]] = start + i
        entry["verdict"] = verdicts[i] = verdict
        entry["previous"], heads[slots[i]] = heads[slots[i]], entry["number"]


@routine
def _verdict(entries: Records, entry: Record, keyed: bool) -> int:
    stage = entry["stage"]
    if stage == RESET:
        return USED
    if stage == UNKNOWN:
        return INVALID
    if entry["id"] == 0:  # Such a correction has no way to find its result.
        if stage == PRELIMINARY:
            return PENDING
        return MISSING if stage == CORRECTION and _is_blank(entry) else INVALID

    standing = pending = count = 0
    withdrawn = resent = False
    at = int(entry["earlier"])
    while at:
        version = entries[at]
        if standing == 0 and version["place"]:
            standing = at
        if pending == 0 and version["verdict"] == PENDING:
            pending = at
        withdrawn = withdrawn or version["stage"] == WITHDRAWAL
        resent = resent or _repeats(entry, version)
        at, count = int(version["earlier"]), count + 1
    old = entries[standing]
    unchanged = standing != 0 and _says_the_same(entry, old)
    if entry["slot"] == 0 and (stage in (CORRECTION, WITHDRAWAL) or _is_blank(entry)):
        entry["slot"] = entries[standing if standing else int(entry["earlier"])]["slot"]

    if resent or (count >= MOST_VERSIONS and stage != WITHDRAWAL):
        entry["version"] = False
        return DUPLICATE if resent else CONFLICT
    if stage == WITHDRAWAL:
        if standing:
            entry["replaces"], old["until"] = standing, entry["number"]
        return WITHDRAWN
    if stage == CORRECTION and not withdrawn:
        if standing == 0:
            return USED
        if unchanged:
            return DUPLICATE
        entry["replaces"], old["until"] = standing, entry["number"]
        entry["place"] = old["place"]
        if entry["unit"] == 0:  # Or else a value in g/L would be taken to be in the stream's unit.
            entry["unit"] = old["unit"]
        if entry["patient"] == 0:
            entry["patient"] = old["patient"]
        return CORRECTED
    if withdrawn or (standing != 0 and _settles(old, keyed)):
        return MISSING if _is_blank(entry) else CONFLICT
    if stage == PRELIMINARY:
        return PENDING
    if pending and _is_blank(entry):
        held = entries[pending]
        entry["value"], entry["kind"], entry["unit"] = held["value"], held["kind"], held["unit"]
        entry["slot"], entry["patient"], entry["stage"] = held["slot"], held["patient"], RELEASE
    return USED


@formula
def _is_blank(entry: Record) -> bool:
    return bool(math.isnan(entry["value"]) and entry["kind"] != UNREADABLE)


@formula
def _settles(entry: Record, keyed: bool) -> bool:
    """Whether only a correction can replace it. A row with no number or no key may be mended."""
    whole = not math.isnan(entry["value"]) and (entry["slot"] != 0 or not keyed)
    return bool(whole or entry["stage"] == CORRECTION)


@formula
def _says_the_same(new: Record, old: Record) -> bool:
    """A key, unit or patient that the new row leaves out is no difference."""
    neither = math.isnan(new["value"]) and math.isnan(old["value"])
    return bool(
        (new["value"] == old["value"] or neither)
        and new["kind"] == old["kind"]
        and (new["slot"] == 0 or new["slot"] == old["slot"])
        and (new["unit"] == 0 or new["unit"] == old["unit"])
        and (new["patient"] == 0 or new["patient"] == old["patient"])
    )


@formula
def _repeats(new: Record, old: Record) -> bool:
    """Whether a row is a resend. A correction back to the original value is not one."""
    stage, was = new["stage"], old["stage"]
    if stage == WITHDRAWAL or was == WITHDRAWAL:
        return bool(stage == was)
    if stage == FINAL and was == RELEASE and _is_blank(new):
        return True
    alike = stage == was or (stage != CORRECTION and was != PRELIMINARY)
    return bool(alike and _says_the_same(new, old))


@Entry
def walk(entries: Records, head: int, after: int, numbers: Numbers) -> int:
    """List a stream's entries from `head` back to `after`, while there is room, and count them."""
    count = 0
    while head > after and count < len(numbers):
        numbers[count] = head
        head, count = entries[head]["previous"], count + 1
    return count


@Entry
def mark_late(slots: Slots, times: Numbers, latest: Numbers, late: NDArray[np.bool_]) -> None:
    """Mark each result whose time is before the `latest` of its stream so far."""
    for i in range(len(slots)):
        late[i] = times[i] < latest[slots[i]]
        latest[slots[i]] = max(times[i], latest[slots[i]])
