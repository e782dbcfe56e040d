"""Which version of a result stands: what a resend, a correction or a withdrawal does.

The latest by its sender's stamps stands. Where stamps do not order two versions, only a correction
or a withdrawal replaces an earlier one. A verdict depends only on the rows that came before it, so
it holds under any batching. `_RULES` is the decision table, which docs/store.md gives in words.
"""

import math
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.program import define
from nextpatient.engine.rows import INVALID, MISSING, ROW_FIELDS, USED
from nextpatient.engine.units import same_unit
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import UNREADABLE, Each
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

# The facts about a row that decide its verdict. Each is one bit.
(
    _ANY_ROW,
    _IS_FINAL,
    _IS_PRELIMINARY,
    _IS_WITHDRAWAL,
    _IS_BLANK,  # It has no value.
    _RESENT,  # It has come before.
    _SUPERSEDED,  # A later version has come.
    _UNRELEASED,  # No later final row has come to release it.
    _NO_ROOM,  # Its id has `MOST_VERSIONS` already.
    _IS_WITHDRAWN,  # Its result is withdrawn.
    _MAYBE_WITHDRAWN,  # No stamp says whether it is the very version that was withdrawn.
    _STANDS,  # An earlier version counts now.
    _SETTLED,  # That version gives way only to a correction or a later version.
    _NOT_LATER,  # No stamp says that the row is later than that version.
    _UNCHANGED,  # It says the same as that version.
    _COMPLETES,  # That version is a correction that overtook the row, and lacks what the row has.
    MISMATCHED,  # It is a withdrawal that names another patient or key than its id's result has.
    WITHDRAWN_LATER,  # Such a withdrawal is later than the row, and the row shows whose it was.
) = (1 << bit for bit in range(18))

# The first rule whose facts all hold gives the verdict.
_RULES = (
    # A version that has come before, or is older than one that has.
    (_RESENT, DUPLICATE),
    (_COMPLETES, CORRECTED),
    (_SUPERSEDED, DUPLICATE),
    (WITHDRAWN_LATER | _STANDS, WITHDRAWN),
    (WITHDRAWN_LATER, DUPLICATE),
    # A withdrawal.
    (MISMATCHED, CONFLICT),
    (_IS_WITHDRAWAL | _IS_WITHDRAWN, DUPLICATE),
    (_IS_WITHDRAWAL, WITHDRAWN),
    # Another value that is not known to be later.
    (_NO_ROOM, CONFLICT),
    (_MAYBE_WITHDRAWN | _IS_BLANK, MISSING),
    (_MAYBE_WITHDRAWN, CONFLICT),
    (_SETTLED | _IS_PRELIMINARY | _UNRELEASED, CONFLICT),
    (_SETTLED | _IS_FINAL | _IS_BLANK, MISSING),
    (_SETTLED | _IS_FINAL | _NOT_LATER, CONFLICT),
    # A correction, or a later version.
    (_SETTLED | _UNCHANGED, DUPLICATE),
    (_SETTLED, CORRECTED),
    # A first value.
    (_IS_PRELIMINARY | _UNRELEASED, PENDING),
    (_ANY_ROW, USED),
)


# These follow from the declaration of a row, so that they cover any field that it gains.
_DETAILS = {n: blank for n, blank in ROW_FIELDS.values() if n not in ("value", "kind", "slot")}
_fill_in = define(
    "fill_in(new, old)",
    *(f"if new[{n!r}] == {v}: new[{n!r}] = old[{n!r}]" for n, v in _DETAILS.items()),
)
"""What a row leaves out stays, or else a value in g/L would be taken in the stream's unit."""
_take_details = define(
    "take_details(new, old)",
    *(f"if old[{n!r}] != {v}: new[{n!r}] = old[{n!r}]" for n, v in _DETAILS.items()),
)
_is_filed_alike = define(
    "is_filed_alike(new, old)",
    *(
        f"if new[{n!r}] != {v} and new[{n!r}] != old[{n!r}]: return False"
        for n, v in _DETAILS.items()
        if n not in ("unit", "patient")  # `_says_the_same` compares those.
    ),
    "return True",
)
"""Whether a row has the time and the case mix, such as the ward, of another, or omits them."""


class Entry(TypedDict):
    """The fields that the rules use by name. `nextpatient.ledger.entries.ENTRY` explains them."""

    number: int
    previous: int
    place: int
    until: int
    id: int
    earlier: int
    replaces: int
    ordinal: int
    stage: int
    verdict: int
    kind: int
    slot: int
    unit: int
    patient: int
    time: int
    test: int
    scope: int
    value: float
    revised: float
    edition: float
    remainder: float
    sent: float
    version: bool
    faithful: bool


class _Result(NamedTuple):
    """Where some earlier versions of a result are among the entries, with 0 for none."""

    last: int
    """The last to arrive."""
    placed: int
    """The last that counted."""
    withdrawal: int
    """A withdrawal after that."""
    pending: int
    """The latest preliminary one."""
    had_original: bool
    """Whether one that is not a correction ever counted."""


@formula
def verdict_alone(entry: Entry) -> int:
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
def verdict(entries: Each[Entry], entry: Entry, keyed: bool, found: int) -> tuple[int, bool]:
    """Judge a version of a result by the earlier ones, and mark in the entries what it does.

    `found` has the facts that `nextpatient.ledger.identity.identify` came upon. Returns the
    verdict, and whether the entry has become the correction that it completes. If so, the row as it
    was sent still needs an entry.
    """
    result = _result_of(entries, entry)
    facts = found | _facts(entries, entry, result, keyed)
    status = USED
    for needed, outcome in _RULES:
        if facts & needed == needed:
            status = outcome
            break
    _carry_out(entries, entry, result, facts, status)
    return status, status == CORRECTED and facts & _COMPLETES != 0


@routine
def _facts(entries: Each[Entry], entry: Entry, result: _Result, keyed: bool) -> int:
    stage, old = entry["stage"], entries[result.placed]
    facts = _ANY_ROW | _place_among_versions(entries, entry, result.withdrawal != 0)
    facts |= _IS_FINAL if stage == FINAL else 0
    facts |= _IS_PRELIMINARY if stage == PRELIMINARY else 0
    facts |= _IS_WITHDRAWAL if stage == WITHDRAWAL else 0
    facts |= _IS_BLANK if _is_blank(entry) else 0
    facts |= 0 if entry["version"] else _NO_ROOM
    if result.withdrawal:
        # A withdrawal may overtake the original, or a correction if nothing ever counted.
        awaited = result.placed == 0 if stage == CORRECTION else not result.had_original
        unordered = order_of(entry, entries[result.withdrawal]) == 0
        facts |= _IS_WITHDRAWN | (_MAYBE_WITHDRAWN if awaited and unordered else 0)
    elif result.placed:
        not_later = order_of(entry, old) <= 0
        facts |= _STANDS | (_NOT_LATER if not_later else 0)
        facts |= _SETTLED if stage == CORRECTION or _settles(old, keyed) else 0
        facts |= _UNCHANGED if _says_the_same(entry, old) and _is_filed_alike(entry, old) else 0
        overtaken = facts & _SUPERSEDED != 0 or (stage == FINAL and not_later)
        if overtaken and stage != WITHDRAWAL and entry["version"] and not result.had_original:
            facts |= _COMPLETES if _has_more(entry, old) else 0
    return facts


@routine
def _carry_out(
    entries: Each[Entry], entry: Entry, result: _Result, facts: int, status: int
) -> None:
    old, held = entries[result.placed], entries[result.pending]
    known = result.placed or result.pending or result.last
    if entry["slot"] == 0 and (facts & _IS_BLANK or entry["stage"] in (CORRECTION, WITHDRAWAL)):
        entry["slot"] = entries[known]["slot"]

    if facts & _RESENT:
        # Preliminary values may go back to an earlier one, which is then the one to release.
        waiting = result.pending != 0 and result.placed + result.withdrawal == 0
        if not (facts & _IS_PRELIMINARY and waiting) or repeats(entry, held):
            entry["ordinal"] = NO_RESULT
    elif status == CORRECTED or (status == WITHDRAWN and facts & _STANDS):
        entry["replaces"], old["until"], entry["version"] = result.placed, entry["number"], True
        if facts & _COMPLETES:
            _become(entry, old)
        if status == CORRECTED:
            entry["place"] = old["place"]
            _fill_in(entry, old)
    elif status == USED and facts & _IS_FINAL and facts & _IS_BLANK and result.pending:
        entry["value"], entry["kind"], entry["unit"] = held["value"], held["kind"], held["unit"]
        entry["stage"] = RELEASE
        _fill_in(entry, held)
    elif status == USED and entry["stage"] == CORRECTION and known:
        _fill_in(entry, entries[known])  # What it corrects was withdrawn, or is preliminary.


@routine
def _result_of(entries: Each[Entry], entry: Entry) -> _Result:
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
    return _Result(last, placed, withdrawal, pending, had_original)


@routine
def _place_among_versions(entries: Each[Entry], entry: Entry, withdrawn: bool) -> int:
    """Which of `_RESENT`, `_SUPERSEDED` and `_UNRELEASED` hold."""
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
    return _RESENT * resent | _SUPERSEDED * superseded | _UNRELEASED * (not released)


@formula
def _has_more(new: Entry, old: Entry) -> bool:
    """Whether a row has a key, a unit or a patient that a correction left out."""
    return bool(
        (old["slot"] == 0 and new["slot"] != 0)
        or (old["unit"] == 0 and new["unit"] != 0)
        or (old["patient"] == 0 and new["patient"] != 0)
    )


@formula
def _become(new: Entry, correction: Entry) -> None:
    """Make a row the correction that overtook it, but for what that left out."""
    new["stage"], new["value"], new["kind"] = CORRECTION, correction["value"], correction["kind"]
    new["slot"] = correction["slot"] or new["slot"]
    _take_details(new, correction)


@formula
def order_of(new: Entry, old: Entry) -> int:
    """Positive if `new` is the later by the first stamp that tells, and 0 if none does."""
    if new["revised"] > old["revised"] or new["revised"] < old["revised"]:
        return REVISED_LATER if new["revised"] > old["revised"] else -REVISED_LATER
    if new["edition"] > old["edition"] or new["edition"] < old["edition"]:
        return REVISED_LATER if new["edition"] > old["edition"] else -REVISED_LATER
    if new["remainder"] > old["remainder"] or new["remainder"] < old["remainder"]:
        return REVISED_LATER if new["remainder"] > old["remainder"] else -REVISED_LATER
    return _SENT_LATER * (int(new["sent"] > old["sent"]) - int(new["sent"] < old["sent"]))


@formula
def is_stamped(entry: Entry) -> bool:
    """Whether a row has a version."""
    return not (math.isnan(entry["revised"]) and math.isnan(entry["edition"]))


@formula
def _is_blank(entry: Entry) -> bool:
    return bool(math.isnan(entry["value"]) and entry["kind"] != UNREADABLE)


@formula
def _settles(entry: Entry, keyed: bool) -> bool:
    """Whether only a correction can replace it. A row with no number or no key may be mended."""
    whole = not math.isnan(entry["value"]) and (entry["slot"] != 0 or not keyed)
    return bool(whole or entry["stage"] == CORRECTION)


@formula
def _says_the_same(new: Entry, old: Entry) -> bool:
    """A key, unit or patient that the new row leaves out is no difference."""
    return bool(
        _has_the_value(new, old)
        and (new["slot"] == 0 or new["slot"] == old["slot"])
        and (new["patient"] == 0 or new["patient"] == old["patient"])
    )


@formula
def _has_the_value(new: Entry, old: Entry) -> bool:
    neither = math.isnan(new["value"]) and math.isnan(old["value"])
    widened = not old["faithful"] and np.float32(new["value"]) == old["value"]
    return bool(
        (new["value"] == old["value"] or neither or widened)
        and new["kind"] == old["kind"]
        and (new["unit"] == 0 or same_unit(new["unit"], old["unit"]))
    )


@formula
def was_misread(new: Entry, old: Entry) -> bool:
    """Whether format 1 or 2 stored this very message, maybe under another key, patient or time."""
    return bool(
        new["scope"] != 0
        and not old["faithful"]
        and new["stage"] == old["stage"]
        and _has_the_value(new, old)
        and order_of(new, old) == 0
        and (new["sent"] == old["sent"] or new["time"] == old["time"])
    )


@formula
def repeats(new: Entry, old: Entry) -> bool:
    """Whether a row is a resend. A correction back to the original value is not one."""
    stage, was = new["stage"], old["stage"]
    if stage == WITHDRAWAL or was == WITHDRAWAL:
        return bool(stage == was)
    if stage == FINAL and was == RELEASE and _is_blank(new):
        return True
    alike = stage == was or (stage != CORRECTION and was != PRELIMINARY)
    if stage == CORRECTION and old["faithful"]:  # It may correct only the ward or the time.
        alike = alike and _is_filed_alike(new, old)
    return bool((alike and _says_the_same(new, old)) or was_misread(new, old))
