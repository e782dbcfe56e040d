"""The entries that new rows are compared with: all, or in a store those of a batch's ids."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.keys import KeyIndex, grown
from nextpatient.engine.records import as_bytes
from nextpatient.engine.rows import USED, Slots
from nextpatient.engine.transaction import Transaction
from nextpatient.ledger.entries import ENTRY, Received, entries_of
from nextpatient.ledger.identity import Findings, find_copy, identify
from nextpatient.ledger.panels import Panels, concerned
from nextpatient.ledger.rules import (
    CONFLICT,
    FINAL,
    MOST_VERSIONS,
    NO_RESULT,
    UNKNOWN,
    Entry,
    verdict,
    verdict_alone,
)
from nextpatient.model.marks import routine
from nextpatient.model.types import Each, Records

_MOST_IDS = 2**30
_AFTER_A_STOP = 256  # Rows. They are copied again at each stop.


class Judged(NamedTuple):
    """A batch with its verdicts.

    It has one more entry for each withdrawal that a row implied, and for each correction that a
    row completed.
    """

    entries: Records
    ids: pa.Array
    given: NDArray[np.intp] | slice
    """Which entries are the batch's own rows."""
    revisions: NDArray[np.intp]
    """Which entries replace or withdraw an earlier one."""
    replaced: Records
    """The earlier entry that each of those ended."""
    shared: bool
    """Whether an id has by now been met that several keys share."""


@Kernel
def judge(
    entries: Each[Entry],
    start: int,
    keyed: bool,
    latest: Slots,
    findings: Findings,
    shared: NDArray[np.bool_],
) -> int:
    """Give a verdict on each entry from `start`. `latest` locates each id's last version.

    It stops at an entry that completes a correction, and returns where that is, or else 0.
    """
    for at in range(start, len(entries)):
        entry = entries[at]
        entry["earlier"], completes = latest[entry["id"]], False
        entry["version"] = entry["id"] != 0 and entry["stage"] < UNKNOWN
        if not entry["version"] or (entry["stage"] == FINAL and entry["earlier"] == 0):
            entry["verdict"] = verdict_alone(entry)
        else:
            entry["verdict"], completes = _judge_version(entries, entry, keyed, findings, shared)
        if entry["verdict"] == USED:
            entry["place"] = entry["number"]
        if entry["version"]:
            latest[entry["id"]] = at
        if completes:
            return at
    return 0


@routine
def _judge_version(
    entries: Each[Entry], entry: Entry, keyed: bool, findings: Findings, shared: NDArray[np.bool_]
) -> tuple[int, bool]:
    """Whatever has come since a row, a copy of it is a version of the same result as before."""
    copy, count = find_copy(entries, entry)
    entry["ordinal"], found = (
        (int(entries[copy]["ordinal"]), 0) if copy else identify(entries, entry, findings, shared)
    )
    entry["version"] = count < MOST_VERSIONS
    if entry["ordinal"] == NO_RESULT and not copy:
        return CONFLICT, False
    status, completes = verdict(entries, entry, keyed, found)
    # A sender that gives each resend a new time must not use up its id's versions.
    if entry["ordinal"] == NO_RESULT and (copy or not math.isnan(entry["sent"])):
        entry["version"] = False
    return status, completes


class Versions:
    """Entries in order, from position 1, and the latest version of each id."""

    def __init__(self, keyed: bool) -> None:
        self.entries: Records = np.zeros(16, ENTRY)
        self.count = 1
        self._ids = KeyIndex(_MOST_IDS)
        self._keyed = keyed
        self._latest: Slots = np.zeros(16, np.uint32)
        self._panels: Panels | None = Panels()

    def load(self, ids: pa.Array, entries: Records) -> None:
        """Start from entries that were judged before, in order."""
        entries, self._panels = self._append(self._with_ids(ids, entries)), None
        versions = np.flatnonzero(entries["version"])
        versions = versions[np.argsort(entries["id"][versions], kind="stable")]
        owners = entries["id"][versions]
        follows = owners[1:] == owners[:-1]
        entries["earlier"][versions[1:][follows]] = versions[:-1][follows] + 1
        np.maximum.at(self._latest, owners, versions.astype(np.uint32) + 1)

    def ids_of(self, entries: Records) -> pa.Array:
        """The id of each of some entries, which is empty if it has none."""
        return self._ids.names().take(entries["id"].copy())

    def has_id(self, name: bytes) -> bool:
        """Whether one name is an id here."""
        return self._ids.slot(name, add=False) > 0

    def ids_among(self, names: list[str]) -> set[str]:
        """Those of some names that are ids here."""
        return {*compress(names, self._ids.find(pa.array(names, pa.large_binary())))}

    def judge(
        self, received: Received, first_number: int, shared: bool, transaction: Transaction
    ) -> Judged:
        """Add a batch, and decide what each of its rows does."""
        start, known_ids = self.count, self._ids.count

        def undo() -> None:
            added = self.entries[start : self.count]
            first_versions = added[added["version"] & (added["earlier"] < start)]
            self._latest[first_versions["id"]] = first_versions["earlier"]
            self.entries["until"][added["replaces"]] = 0
            self.count = start
            self._ids.truncate(known_ids)

        transaction.on_rollback(undo)
        entries, ids, given = self._with_implied_withdrawals(received, transaction)
        flag = np.array([shared])
        if twice := self._judge_all(self._with_ids(ids, entries), first_number - start, flag):
            rows = np.insert(np.arange(len(entries)), twice, twice)
            given = np.searchsorted(rows, np.arange(len(entries))[given])
            ids = ids.take(rows)
        entries = self.entries[start : self.count]
        revisions = np.flatnonzero(entries["replaces"])
        replaced = self.entries[entries["replaces"][revisions]]
        return Judged(entries, ids, given, revisions, replaced, bool(flag[0]))

    def _judge_all(self, entries: Records, numbering: int, shared: NDArray[np.bool_]) -> list[int]:
        """Append entries and judge them. Returns those that went in twice, to complete another."""
        run, findings = judge.sized(len(entries)), np.empty(NO_RESULT, np.int64)
        twice, done, size = list[int](), 0, len(entries)
        while done < len(entries):
            start, added = self.count, self._append(entries[done : done + size])
            added["number"] = np.arange(start + numbering, self.count + numbering)
            known = self.entries[: self.count]
            if stop := run(known, start, self._keyed, self._latest, findings, shared):
                self.count, done, size = stop + 1, done + stop - start, _AFTER_A_STOP
                twice.append(done)
            else:
                done, size = done + size, 2 * size
        return twice

    def _with_implied_withdrawals(
        self, received: Received, transaction: Transaction
    ) -> tuple[Records, pa.Array, NDArray[np.intp] | slice]:
        entries, ids, implied = entries_of(received), received.ids, []
        if concerned(ids, received.stages):
            transaction.on_rollback(lambda: setattr(self, "_panels", None))
            if self._panels is None:
                self._panels, kept = Panels(), self.entries[1 : self.count]
                self._panels.implied(self.ids_of(kept), kept)
            implied = self._panels.implied(ids, entries, received.origins)
        if not implied:
            return entries, ids, slice(None)
        before, parts, withdrawals = zip(*implied, strict=True)
        count = len(entries)
        order = np.insert(np.arange(count), before, count + np.arange(len(parts)))
        ids = pa.concat_arrays([ids, pa.array(parts, pa.large_binary())]).take(order)
        return np.concatenate([entries, *withdrawals])[order], ids, np.flatnonzero(order < count)

    def _with_ids(self, ids: pa.Array, entries: Records) -> Records:
        entries["id"] = self._ids.add(ids, mostly_new=True)
        if self._ids.count > len(self._latest):
            self._latest = grown(self._latest, self._ids.count)
        return entries

    def _append(self, entries: Records) -> Records:
        start, stop = self.count, self.count + len(entries)
        if stop > len(self.entries):
            self.entries = grown(self.entries, stop)
        as_bytes(self.entries)[start:stop] = as_bytes(entries)
        self.count = stop
        return self.entries[start:stop]
