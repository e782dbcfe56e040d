"""The rules for versions of a result: what a resend, a correction or a withdrawal does.

A verdict depends on the earlier rows of the same id and on nothing else, so it holds under any
settings and any batching.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import INVALID, MISSING, USED, Slots
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import UNREADABLE, Record, Records
from nextpatient.settings.columns import STATUSES

Numbers = NDArray[np.int64]

DUPLICATE, CONFLICT, PENDING, CORRECTED, WITHDRAWN = (
    STATUSES.index(name) for name in ("duplicate", "conflict", "pending", "corrected", "withdrawn")
)

# What a row says it is. A release is a final row that has taken the value of a preliminary one.
# The stages after `unknown` are actions on a stream. Stores hold these codes, so only append.
STAGES = ("final", "release", "correction", "preliminary", "withdrawal", "unknown", "reset")
FINAL, RELEASE, CORRECTION, PRELIMINARY, WITHDRAWAL, UNKNOWN, RESET = range(len(STAGES))

MOST_VERSIONS = 256  # Each row is held against them all, and a wrong id column has no end of them.


@Kernel
def judge(entries: Records, start: int, keyed: bool, latest: Slots) -> None:
    """Give a verdict on each entry from `start`. `latest` locates each id's last version."""
    for at in range(start, len(entries)):
        entry = entries[at]
        entry["earlier"] = latest[entry["id"]]
        entry["version"] = entry["id"] != 0 and entry["stage"] < UNKNOWN
        is_new = entry["stage"] == FINAL and entry["earlier"] == 0
        entry["verdict"] = USED if is_new else _verdict(entries, entry, keyed)
        if entry["verdict"] == USED:
            entry["place"] = entry["number"]
        if entry["version"]:
            latest[entry["id"]] = at


@routine
def _verdict(entries: Records, entry: Record, keyed: bool) -> int:
    stage = entry["stage"]
    if stage > UNKNOWN:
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


@Kernel
def link(entries: Records, heads: Numbers) -> None:
    """Point each entry to the one before it in its stream. `heads` has each stream's last."""
    for at in range(len(entries)):
        entry = entries[at]
        entry["previous"], heads[entry["slot"]] = heads[entry["slot"]], entry["number"]


@Kernel
def walk(entries: Records, head: int, after: int, numbers: Numbers) -> int:
    """List a stream's entries from `head` back to `after`, while there is room, and count them."""
    count = 0
    while head > after and count < len(numbers):
        numbers[count] = head
        head, count = entries[head]["previous"], count + 1
    return count


@Kernel
def mark_late(slots: Slots, times: Numbers, tallies: Records, late: NDArray[np.bool_]) -> None:
    """Mark and count each result whose time is before the latest of its stream so far."""
    for i in range(len(slots)):
        tally = tallies[slots[i]]
        late[i] = times[i] < tally["latest_time"]
        tally["late"] += late[i]
        tally["latest_time"] = max(times[i], tally["latest_time"])
