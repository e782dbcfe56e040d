"""A store's state from elsewhere than its next rows: from a saved updater, or from its ledger."""

import hashlib
import os

import numpy as np

from nextpatient.errors import SettingsError, StateError
from nextpatient.ledger.revising import Run
from nextpatient.model.types import Records
from nextpatient.settings import Settings, StreamSettings
from nextpatient.store.book import ENTRY_COLUMNS, StoredBook
from nextpatient.store.database import Database
from nextpatient.store.records import records_of
from nextpatient.store.settings import Given, resolved, write_settings
from nextpatient.store.taking import texts_in, write
from nextpatient.updater.updater import ConjugateNormalUpdater

_CHUNK_ROWS = 16_384
_NOT_LEARNED_BY = {"threshold", "lower_threshold", "level", "outlier_level"}


def start_from(
    database: Database, state: str | os.PathLike[str] | ConjugateNormalUpdater, given: Given
) -> None:
    """Make a blank file a store that carries on from an updater, unless it is that already."""
    if not isinstance(state, ConjugateNormalUpdater):
        state = ConjugateNormalUpdater.load(state)
    digest = hashlib.sha256(state.to_bytes()).hexdigest()
    if not database.is_blank():
        if not database.one("SELECT 1 FROM settings WHERE started_from = ?", digest):
            raise StateError(
                f"{database.path} has already started, and not from this state: name a new store"
            )
        return
    stored = resolved(state.settings, given, "the saved state")
    if stored.anywhere("monitor"):  # Whether it allows for patients is part of its state.
        patient = state.settings.patient
        stored = stored.replace(patient=patient and (stored.patient or patient))
    database.create_tables()
    write_settings(database, stored, digest)
    book = StoredBook(database, stored)
    _copy(state, book)
    book.flush()


def _copy(updater: ConjugateNormalUpdater, book: StoredBook) -> None:
    streams, theirs = book.streams, updater.streams
    if updater.ledger:
        versions = updater.ledger.versions
        slots = streams.open_names(theirs.index.names())
        units = np.array([*map(streams.units.code, theirs.units.names)], np.uint32)
        book.load_opened()
        for start in range(1, versions.count, _CHUNK_ROWS):
            entries = versions.entries[start : min(start + _CHUNK_ROWS, versions.count)].copy()
            entries["slot"], entries["unit"] = slots[entries["slot"]], units[entries["unit"]]
            np.maximum.at(book.heads, entries["slot"], entries["number"])
            ids = texts_in(versions.ids_of(entries))
            write(book, entries, records_of(entries, None), {"id": ids})
        book.database.all("DELETE FROM snapshots")  # They were of streams that had learned nothing.
    slots = streams.open_names(theirs.index.names().take(theirs.in_order()))
    book.load_opened()
    streams.restore(theirs.export(theirs.in_order()))
    book.changed(slots, book.next_number - 1)
    book.snapshot(slots, book.next_number - 1)  # With no ledger that is 0, and it stays for good.


def check_rebuildable(book: StoredBook, old: Settings, new: Settings) -> None:
    """Refuse settings that would change what was learned before the ledger began."""
    if not _has_older_past(book):
        return
    for key in {*old.streams, *new.streams}:
        for name in StreamSettings.model_fields.keys() - _NOT_LEARNED_BY:
            if getattr(old.stream(key), name) != getattr(new.stream(key), name):
                raise SettingsError(_no_past(book, name))
    if old.anywhere("monitor") and (old.patient is None) != (new.patient is None):
        raise SettingsError(_no_past(book, "patient"))


def relearn(book: StoredBook) -> int:
    """Make every stream of a new book from the results that stand. Returns how many do."""
    database, streams = book.database, book.streams
    database.all("DELETE FROM snapshots WHERE number > 0")
    book.open_all()
    slots = streams.in_order()
    for slot in slots.tolist() if _has_older_past(book) else ():
        if (first := book.snapshot_before(slot, 1)[1]) is not None:
            streams.restore(first)

    # A correction counts in the place of its original, which may be many chunks earlier.
    query = f"SELECT {ENTRY_COLUMNS} FROM results WHERE"
    moved = _standing(
        book.entries_in(database.all(f"{query} number IN (SELECT until FROM results WHERE until)"))
    )
    moved = moved[np.argsort(moved["place"])]
    for start in range(1, book.next_number, _CHUNK_ROWS):
        stop = start + _CHUNK_ROWS
        entries = book.entries_in(database.all(f"{query} number >= ? AND number < ?", start, stop))
        entries = _standing(entries[entries["place"] == entries["number"]])
        entries = np.concatenate(
            [entries, moved[slice(*np.searchsorted(moved["place"], [start, stop]))]]
        )
        Run(entries, streams).learn(0, len(entries), book.next_number)
        book.changed(np.ascontiguousarray(entries["slot"]), min(stop, book.next_number) - 1)
    book.changed(slots, book.next_number - 1)
    return int(streams.records["count"][slots].sum())


def _standing(entries: Records) -> Records:
    return entries.compress((entries["place"] > 0) & (entries["until"] == 0))


def _has_older_past(book: StoredBook) -> bool:
    return bool(book.database.one("SELECT 1 FROM snapshots WHERE number = 0 LIMIT 1"))


def _no_past(book: StoredBook, name: str) -> str:
    return (
        f"{book.database.path} was started from a saved state, whose results it does not hold, so "
        f"{name} cannot change: make that state again under the new settings, and start a new store"
    )
