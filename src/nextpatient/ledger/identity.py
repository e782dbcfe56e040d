"""Which result a row is a version of. This is the one home of that rule.

Rows are versions of one result if they share an id and agree in what was measured, for whom and
when. What a row leaves out agrees with anything. A correction may change one of the three, if only
one result under its id could be meant. A row that could be a version of several is in conflict.

It takes two steps. `filed_id` brings all the ids of an HL7 or FHIR result to the one by which it
was first known, and `identify` then chooses among the results that have this id.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextpatient.ledger.origins import Names, Origin
from nextpatient.ledger.rules import (
    CONFLICT,
    CORRECTION,
    FINAL,
    MISMATCHED,
    NO_RESULT,
    RELEASE,
    WITHDRAWAL,
    WITHDRAWN_LATER,
    Entry,
    is_stamped,
    order_of,
    repeats,
    was_misread,
)
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import NO_TIME, Each

# What an id names. A table's may be that of a sample, so its key says what was measured. An id
# from HL7 or FHIR holds the code, and one that comes with a FHIR resource lasts through any change.
ANY_ID, TEST_ID, RESOURCE_ID = range(3)

SAME_YEAR = 180 * 86_400 * 10**6
"""Microseconds. Beyond this, an id is taken to have come round again."""

NUMBERED_IN_FORMAT_1 = r"^(?P<id>(?:[^|#]*\|){3,}[^|#]*)\|(?P<number>[2-9]|[1-9][0-9])$"
"""Format 1 added a number to the id of an HL7 result whose code came again in its message."""

Findings = NDArray[np.int64]

# What comparing a row with a version can find. The first five are ways in which the two differ,
# and each has a twin, `_AGREES` bits higher, that is set where they are known to agree.
_KEY, _PATIENT, _TIME, _YEAR, _TEST = (1 << bit for bit in range(5))
_AGREES = 5
_REPEATED, _SAME_VALUE, _NUMERIC, _ORIGINAL, _CORRECTED, _LISTED_BESIDE, _REFUSED = (
    1 << bit for bit in range(2 * _AGREES, 2 * _AGREES + 7)
)
_WITHDRAWAL, _ENDED_LATER = _REFUSED << 1, _REFUSED << 2

# How well a row fits a result: exactly, in all that matters, only if it corrects the result, only
# if it corrects the key, in a way that cannot be judged, or not at all.
_EXACT, _ALIKE, _IF_CORRECTED, _IF_MOVED, _DOUBTFUL, _OTHER = range(6)


def names_of(own: str, origin: Origin) -> list[str]:
    """A row's own id, the others that name it alone, and the vaguer ones, without its `part`."""
    return [own.removesuffix(origin.part), *origin.ids, *origin.vaguer_ids]


def filed_id(own: str, origin: Origin, in_use: set[str], aliases: Names) -> str:
    """The id under which a row is filed. `in_use` and `aliases` gain those that are new."""
    names = names_of(own, origin)
    chosen = names[0]
    for place, name in enumerate(names):
        meaning = name if name + origin.part in in_use else aliases.get(name)
        # Two results may share a vaguer id, so it finds only a result that has no better one.
        if meaning == name or (meaning and place <= len(origin.ids)):
            chosen = meaning
            break
    for name in names:
        if name != chosen or origin.part:  # A panel may have no row of its own.
            aliases.setdefault(name, chosen)
    in_use.add(chosen + origin.part)
    return chosen + origin.part


@routine
def find_copy(entries: Each[Entry], entry: Entry) -> tuple[int, int]:
    """Where an earlier copy of a row is, with 0 for none, and how many versions its id has."""
    copy = count = 0
    at = int(entry["earlier"])
    while at:
        if copy == 0 and (_is_copy(entry, entries[at]) or was_misread(entry, entries[at])):
            copy = at
        at, count = int(entries[at]["earlier"]), count + 1
    return copy, count


@routine
def identify(
    entries: Each[Entry], entry: Entry, findings: Findings, shared: NDArray[np.bool_]
) -> tuple[int, int]:
    """The ordinal of a row's result among those of its id, or `NO_RESULT` if that is in doubt.

    With it come the facts for `nextpatient.ledger.rules.verdict` that only this search can find.
    `findings` is room for a number for each result. `shared` says whether the ledger has met an id
    that several keys share, as those of a sample do. From then on, another key is another result.
    """
    results, stage = _compare_all(entries, entry, findings), entry["stage"]
    best, fit, rivals = _best_fit(entry, findings[:results], False)
    found = findings[best] if fit != _OTHER else 0

    # A stray withdrawal may have overtaken this very row, which corrects the patient or the key.
    stray, stray_fit, strays = _best_fit(entry, findings[:results], True)
    ended = stray_fit <= _ALIKE and findings[stray] & _ENDED_LATER != 0
    corrects = stage == CORRECTION and _may_change(fit, found, shared[0]) and not rivals
    if stray_fit < fit and not (corrects and (ended or is_stamped(entry))):
        best, fit, rivals, found, ended = stray, stray_fit, strays, findings[stray], False
    facts = WITHDRAWN_LATER if ended else 0

    if fit <= _ALIKE:
        return NO_RESULT if rivals and not found & _REPEATED else best, facts
    may_change = _may_change(fit, found, shared[0])
    if stage == CORRECTION and fit != _OTHER:
        return best if may_change and not rivals else NO_RESULT, facts
    if stage == WITHDRAWAL and fit != _OTHER and not (fit == _IF_MOVED and shared[0]):
        if may_change and not rivals and entry["scope"] != ANY_ID:
            return best, 0
        return (results, MISMATCHED) if is_stamped(entry) and fit != _DOUBTFUL else (NO_RESULT, 0)
    if may_change and found & _CORRECTED and not found & _ORIGINAL:
        return NO_RESULT, 0  # It may be the original of a correction that overtook it.
    shared[0] = shared[0] or (fit == _IF_MOVED and not (_is_stray(found) and found & _ENDED_LATER))
    return results, 0


@routine
def _best_fit(entry: Entry, findings: Findings, strays: bool) -> tuple[int, int, bool]:
    """The stray or other result that a row fits best, how well, and whether it has a rival."""
    best, best_rank, fit, rivals = 0, 4 * _OTHER, _OTHER, False
    for result, found in enumerate(findings):
        if _is_stray(found) == strays:
            own = _fit(entry, found)
            # Among results that fit alike, a resend knows its own, and a number is not a remark.
            is_remark = entry["scope"] != ANY_ID and found & _NUMERIC == 0
            rank = 4 * own + 2 * (found & _REPEATED == 0) + is_remark
            if rank < best_rank:
                best, best_rank, fit, rivals = result, rank, own, False
            elif rank == best_rank:
                rivals = True
    return best, fit, rivals


@formula
def _is_stray(found: int) -> bool:
    """Whether nothing has come of a result but its withdrawal."""
    return found & (_ORIGINAL | _CORRECTED) == 0 and found & _WITHDRAWAL != 0


@formula
def _may_change(fit: int, found: int, shared: bool) -> bool:
    """Whether a correction that fits a result so well can be taken to change it."""
    return fit == _IF_CORRECTED or (fit == _IF_MOVED and not (shared or found & _REFUSED))


@routine
def _compare_all(entries: Each[Entry], entry: Entry, findings: Findings) -> int:
    """Gather what comparing a row with the versions of each result finds. Returns their count."""
    results = 0
    at = int(entry["earlier"])
    while at:
        version = entries[at]
        if version["ordinal"] != NO_RESULT:
            while results <= version["ordinal"]:
                findings[results], results = 0, results + 1
            findings[version["ordinal"]] |= _compare(entry, version)
        at = int(version["earlier"])
    return results


@formula
def _is_copy(new: Entry, old: Entry) -> bool:
    """Whether a row is one that came before, but for what the ledger has since filled in."""
    return bool(
        repeats(new, old)
        and (new["stage"] == old["stage"] or (new["stage"] == FINAL and old["stage"] == RELEASE))
        and (new["slot"] == 0 or new["slot"] == old["slot"])
        and (new["patient"] == 0 or new["patient"] == old["patient"])
        and (new["time"] == old["time"] and new["test"] == old["test"])
        and order_of(new, old) == 0
    )


@formula
def _compare(new: Entry, old: Entry) -> int:
    if old["verdict"] == CONFLICT and old["stage"] != WITHDRAWAL:  # It describes no result.
        return _REFUSED if new["slot"] == old["slot"] else 0
    found = _REPEATED if repeats(new, old) and new["stage"] != WITHDRAWAL else 0
    found |= _differs(_KEY, new["slot"], old["slot"]) | _differs(_TEST, new["test"], old["test"])
    found |= _differs(_PATIENT, new["patient"], old["patient"])
    if new["time"] != NO_TIME and old["time"] != NO_TIME:
        gap = abs(new["time"] - old["time"])
        found |= _TIME << (0 if gap else _AGREES) | _YEAR << (0 if gap > SAME_YEAR else _AGREES)
    together = new["sent"] == old["sent"]  # A message does not list one result twice.
    if new["value"] == old["value"] and new["kind"] == old["kind"] and not together:
        found |= _SAME_VALUE
    if not math.isnan(old["value"]):
        found |= _NUMERIC
    if old["stage"] == CORRECTION:
        return found | _CORRECTED | (_LISTED_BESIDE if together else 0)
    if old["stage"] == WITHDRAWAL:
        vaguer = (old["slot"] and not new["slot"]) or (old["patient"] and not new["patient"])
        return found | _WITHDRAWAL | (_ENDED_LATER if order_of(new, old) < 0 and not vaguer else 0)
    return found | _ORIGINAL


@formula
def _differs(bit: int, new: int, old: int) -> int:
    return 0 if new == 0 or old == 0 else bit << (_AGREES if new == old else 0)


@formula
def _fit(entry: Entry, found: int) -> int:
    """How well a row fits a result. They differ only where no version of it agrees with the row."""
    differs = found & ~(found >> _AGREES)
    key, patient, test = differs & _KEY != 0, differs & _PATIENT != 0, differs & _TEST != 0
    time, year, same_value = differs & _TIME != 0, differs & _YEAR != 0, found & _SAME_VALUE != 0
    if entry["scope"] == ANY_ID:  # A table's time may be that of each report.
        if year:
            return _OTHER if key or patient else _DOUBTFUL
        return _IF_MOVED if key else _IF_CORRECTED if patient else _EXACT

    changes = int(test) + int(patient) + int(time)
    if changes == 0:
        return _EXACT
    if entry["scope"] == RESOURCE_ID and not test:  # Unless two servers use the same address.
        return _IF_CORRECTED if time and (patient or key) else _ALIKE
    if test and changes > 1:
        return _OTHER
    if same_value:
        return _IF_CORRECTED if patient or year else _ALIKE
    if changes > 1 or year or (time and found & _LISTED_BESIDE):
        return _OTHER
    return _OTHER if test and entry["scope"] == TEST_ID else _IF_CORRECTED
