"""Which version of a result stands: what a resend, a correction or a withdrawal does.

The latest by its sender's stamps stands. Where stamps do not order two versions, only a correction
or a withdrawal replaces an earlier one. A verdict depends only on the rows that came before it, so
it holds under any batching.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import INVALID, MISSING, NO_TIME, USED
from nextpatient.engine.units import same_unit
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import UNREADABLE, Record, Records
from nextpatient.settings.columns import STATUSES

Numbers = NDArray[np.int64]

DUPLICATE, CONFLICT, PENDING, CORRECTED, WITHDRAWN, NOT_PATIENT = map(
    STATUSES.index, ("duplicate", "conflict", "pending", "corrected", "withdrawn", "not_patient")
)

# What a row says it is. A release is a final row that has taken the value of a preliminary one.
# A control is any row that is not a patient's. Reset and accept are actions on a stream. Stores
# hold these codes, so only append.
STAGES = (
    *("final", "release", "correction", "preliminary", "withdrawal", "unknown", "reset"),
    *("control", "accept"),
)
FINAL, RELEASE, CORRECTION, PRELIMINARY, WITHDRAWAL, UNKNOWN, RESET, CONTROL, ACCEPT = range(9)

MOST_VERSIONS = 256  # Each row is held against them all, and a wrong id column has no end of them.
NO_RESULT = 255  # The ordinal of a row that is kept only so that a resend of it is known.

_SENT_LATER, REVISED_LATER = 1, 2


@formula
def verdict_alone(entry: Record) -> int:
    """The verdict on a row that is a version of nothing, as it has no id or is not a result."""
    stage = entry["stage"]
    if stage == CONTROL:
        return NOT_PATIENT
    if stage == FINAL or stage > UNKNOWN:
        return USED
    if stage == PRELIMINARY:
        return PENDING
    return MISSING if stage == CORRECTION and _is_blank(entry) else INVALID


@routine
def verdict(entries: Records, entry: Record, keyed: bool) -> int:
    """The verdict on a version of a result, from the earlier ones."""
    stage, blank = entry["stage"], _is_blank(entry)
    last, placed, withdrawal, pending, had_original = _state_of_result(entries, entry)
    resent, superseded, released = _place_among_versions(entries, entry, withdrawal != 0)
    old, stands = entries[placed], placed != 0 and withdrawal == 0
    unchanged = stands and _says_the_same(entry, old)
    if entry["slot"] == 0 and (blank or stage in (CORRECTION, WITHDRAWAL)):
        entry["slot"] = entries[placed if placed else pending if pending else last]["slot"]

    if resent:
        # Preliminary values may go back to an earlier one, which is then the one to release.
        waiting = stage == PRELIMINARY and pending != 0 and placed + withdrawal == 0
        if not waiting or repeats(entry, entries[pending]):
            entry["ordinal"] = NO_RESULT
        return DUPLICATE
    if superseded or (stage == WITHDRAWAL and withdrawal):
        return DUPLICATE
    if stage == WITHDRAWAL:
        if stands:
            entry["replaces"], old["until"], entry["version"] = placed, entry["number"], True
        return WITHDRAWN
    if not entry["version"]:  # Its id has no room for another.
        return CONFLICT
    # With no stamps to tell, a row follows a withdrawal unless it may be what that overtook.
    maybe_overtaken = placed == 0 if stage == CORRECTION else not had_original
    if withdrawal and maybe_overtaken and order_of(entry, entries[withdrawal]) == 0:
        return MISSING if blank else CONFLICT

    if stands and (stage == CORRECTION or _settles(old, keyed)):
        if stage == PRELIMINARY and not released:
            return CONFLICT
        if stage == FINAL and (blank or order_of(entry, old) <= 0):
            return MISSING if blank else CONFLICT
        if unchanged:
            return DUPLICATE
        entry["replaces"], old["until"], entry["place"] = placed, entry["number"], old["place"]
        _fill_in(entry, old)
        return CORRECTED
    if stage == PRELIMINARY:
        return USED if released else PENDING
    if stage == FINAL and blank and pending:
        held = entries[pending]
        entry["value"], entry["kind"], entry["unit"] = held["value"], held["kind"], held["unit"]
        entry["stage"] = RELEASE
        _fill_in(entry, held)
    return USED


@routine
def _state_of_result(entries: Records, entry: Record) -> tuple[int, int, int, int, bool]:
    """Where some earlier versions are, with 0 for none, and whether a final one ever counted.

    They are the last to arrive, the last that counted, a withdrawal after that, and the latest
    preliminary one.
    """
    last = placed = withdrawal = pending = 0
    had_original = False
    at = int(entry["earlier"])
    while at:  # From the newest to the oldest.
        version = entries[at]
        if version["ordinal"] == entry["ordinal"]:
            last = last if last else at
            if placed + withdrawal == 0 and version["verdict"] == WITHDRAWN:
                withdrawal = at
            if version["place"]:
                placed = placed if placed else at
                had_original = had_original or version["stage"] != CORRECTION
            is_held = version["stage"] == PRELIMINARY and version["verdict"] != CONFLICT
            if is_held and (pending == 0 or order_of(version, entries[pending]) > 0):
                pending = pending if withdrawal else at
        at = int(version["earlier"])
    return last, placed, withdrawal, pending, had_original


@routine
def _place_among_versions(
    entries: Records, entry: Record, withdrawn: bool
) -> tuple[bool, bool, bool]:
    """Whether a row has come before, has a later version, and has a later release."""
    stage = entry["stage"]
    # A resend may be given a new time of sending, so that alone brings back no original, and
    # nothing that is withdrawn.
    renews = stage == WITHDRAWAL or (stage != FINAL and not withdrawn)
    new_from = _SENT_LATER if renews else REVISED_LATER
    resent = superseded = released = False
    at = int(entry["earlier"])
    while at:
        version = entries[at]
        if version["ordinal"] == entry["ordinal"]:
            order, was = order_of(entry, version), version["stage"]
            resent = resent or (order < new_from and repeats(entry, version))
            if order < 0 and (was == RELEASE or (was == FINAL and _is_blank(version))):
                released = True
                superseded = superseded or (was == RELEASE and stage != PRELIMINARY)
            elif order < 0:
                superseded = superseded or was != PRELIMINARY or stage == PRELIMINARY
        at = int(version["earlier"])
    return resent, superseded, released


@formula
def _fill_in(new: Record, old: Record) -> None:
    """What a row leaves out stays, or else a value in g/L would be taken in the stream's unit."""
    if new["unit"] == 0:
        new["unit"] = old["unit"]
    if new["patient"] == 0:
        new["patient"] = old["patient"]
    if new["group"] == 0:
        new["group"] = old["group"]
    if new["time"] == NO_TIME:
        new["time"] = old["time"]


@formula
def order_of(new: Record, old: Record) -> int:
    """Positive if `new` is the later by the first stamp that tells, and 0 if none does."""
    if new["revised"] > old["revised"] or new["revised"] < old["revised"]:
        return REVISED_LATER if new["revised"] > old["revised"] else -REVISED_LATER
    if new["edition"] > old["edition"] or new["edition"] < old["edition"]:
        return REVISED_LATER if new["edition"] > old["edition"] else -REVISED_LATER
    return _SENT_LATER * (int(new["sent"] > old["sent"]) - int(new["sent"] < old["sent"]))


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
        and (new["unit"] == 0 or same_unit(new["unit"], old["unit"]))
        and (new["patient"] == 0 or new["patient"] == old["patient"])
    )


@formula
def repeats(new: Record, old: Record) -> bool:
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
