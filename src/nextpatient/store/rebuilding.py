"""Where a store's state comes from, other than new rows: a saved updater, or its own ledger."""

import hashlib
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import parts_of
from nextpatient.engine.migration import NEW_IN_FORMAT_2
from nextpatient.engine.models import Models
from nextpatient.errors import SettingsError, StateError
from nextpatient.ledger import flow
from nextpatient.ledger.entries import by_place, entries_in, standing_at
from nextpatient.ledger.stamps import texts_in
from nextpatient.settings import Settings, StreamSettings
from nextpatient.store import cells, reading
from nextpatient.store.database import Database
from nextpatient.store.ledger import STREAMS_AT_ONCE, StoredLedger
from nextpatient.store.settings import Given, read_settings, resolved, write_settings
from nextpatient.updater.updater import ConjugateNormalUpdater

Saved: TypeAlias = str | os.PathLike[str] | ConjugateNormalUpdater

_NOT_LEARNED_BY = {"threshold", "lower_threshold", "level", "outlier_level"}


def start(database: Database, given: Given, state: Saved | None) -> Settings:
    """Give a blank store its settings and any saved state. Returns the settings that it has."""
    if state is not None:
        if isinstance(state, ConjugateNormalUpdater):
            content = state.to_bytes()
        else:  # A file's own bytes name it, since a later release would save it otherwise.
            content, state = Path(state).read_bytes(), ConjugateNormalUpdater.load(state)
        digest = hashlib.sha256(content).hexdigest()
        if database.was_blank:
            _start_from(database, given, state, digest)
        elif not database.one("SELECT 1 FROM settings WHERE started_from = ?", digest):
            raise StateError(
                f"{database.path} has already started, and not from this state: name a new store"
            )
    elif database.was_blank:
        write_settings(database, Settings.parse(**given))
    if database.is_upgrading:
        _learn_what_format_1_lacked(database)
    return read_settings(database)


def _start_from(
    database: Database, given: Given, updater: ConjugateNormalUpdater, digest: str
) -> None:
    stored = resolved(updater.settings, given, "the saved state")
    if stored.anywhere("monitor"):  # Whether it allows for patients is part of its state.
        patient = updater.settings.patient
        stored = stored.replace(patient=patient and (stored.patient or patient))
    write_settings(database, stored, digest)
    ledger = StoredLedger(database, stored)
    slots = ledger.streams.restore(updater.streams.export(updater.streams.in_order()))
    ledger.load_opened()
    if updater.ledger:
        exported = updater.ledger.export()
        database.insert("names", updater.ledger.export_names().to_pydict())
        entries = entries_in(exported, ledger.streams, 1)
        ledger.link(entries)
        for first in range(0, len(entries), ledger.chunk_rows):
            chunk = slice(first, first + ledger.chunk_rows)
            records = cells.records_of(entries[chunk], (), None)
            ledger.write(entries[chunk], records, {"id": texts_in(exported["id"][chunk])})
        ledger.pack(slots, standing_at(entries, ledger.count))
    ledger.adopt(slots)
    ledger.flush()


def rebuild(database: Database, old: Settings, new: Settings) -> int:
    """Record new settings, and make every stream again from the results that stand.

    It reads no state but a saved one that the store started from, so it mends any other that is
    damaged. Returns the number of results in the new forecasts.
    """
    if database.one("SELECT 1 FROM snapshots WHERE number = 0 LIMIT 1"):
        _check_same_learning(database, old, new)
    write_settings(database, new)
    streams = _relearned(database, new).streams
    return int(streams.forecasts(streams.in_order(), ("n",))["n"].to_numpy().sum())


def _learn_what_format_1_lacked(database: Database) -> None:
    """Keep each stream's model, monitor and alarms, and learn the rest from the ledger."""
    stored = [*reading.states(database)]
    ledger = _relearned(database, read_settings(database))
    database.all("DELETE FROM snapshots WHERE number != 0")
    for states in stored:
        ledger.adopt(ledger.streams.restore(states, keeping=NEW_IN_FORMAT_2))
    ledger.flush()


def _relearned(database: Database, new: Settings) -> StoredLedger:
    database.all("DELETE FROM streams")
    database.all("DELETE FROM blocks")
    database.all("DELETE FROM snapshots WHERE number != 0")
    ledger = StoredLedger(database, new)
    streams, last, ledger.count = ledger.streams, ledger.count, 0
    for chunk in [*database.chunks(STREAMS_AT_ONCE, "SELECT * FROM snapshots")]:
        for states in cells.states_in(database, database.checked("snapshots", chunk)):
            slots = streams.restore(states)
            ledger.load_opened()
            ledger.adopt(slots)

    # A correction counts in the place of its original, which may be many chunks earlier.
    query = "SELECT * FROM results WHERE number IN (SELECT until FROM results WHERE until)"
    moved = ledger.entries_in(database.checked("results", database.all(query)))
    moved = by_place(standing_at(moved, last))
    for chunk in database.chunks(ledger.chunk_rows, "SELECT * FROM results ORDER BY number"):
        rows = database.checked("results", chunk)
        entries, first = ledger.entries_in(rows), ledger.count
        ledger.link(entries)
        own = standing_at(entries[entries["place"] == entries["number"]], last)
        arrived = moved[slice(*np.searchsorted(moved["place"], [first, ledger.count], "right"))]
        flow.learn(streams, standing := by_place(np.concatenate([own, arrived])))
        records = cells.records_in(database, rows, cells.AUDIT_BLANK)
        ledger.take_due_snapshots(ledger.tally(entries["slot"], records))
        ledger.pack(np.union1d(entries["slot"], standing["slot"]), standing)
    ledger.flush()
    return ledger


def set_thresholds(database: Database, new: Settings, first_key: str | None) -> None:
    """Record settings with new limits for a value of the first key, and relearn its streams."""
    names = [name for (name,) in database.all("SELECT name FROM streams")]
    if first_key is not None:
        firsts, models = [parts_of(name)[0] for name in names], Models(new)
        names = [name for name, first in zip(names, firsts, strict=True) if first == first_key]
        # A key that differs from an override only in case would be refused without its own.
        if missed := [each for each in firsts if models.just_missed(each)]:
            new = new.replace(overrides={each: {} for each in missed})
    write_settings(database, new)
    ledger = StoredLedger(database, new)
    slots = ledger.streams.open_names(pa.array(names, pa.large_binary()))
    ledger.load_opened()
    for slot in slots.tolist():
        ledger.relearn(slot)
    ledger.flush()


def _check_same_learning(database: Database, old: Settings, new: Settings) -> None:
    """Refuse settings that would change what was learned before the ledger began."""
    changed = [
        name
        for key in {*old.streams, *new.streams}
        for name in StreamSettings.model_fields.keys() - _NOT_LEARNED_BY
        if getattr(old.stream(key), name) != getattr(new.stream(key), name)
    ]
    if old.anywhere("monitor") and (old.patient is None) != (new.patient is None):
        changed.append("patient")
    if old.adjust_for != new.adjust_for:
        changed.append("adjust_for")
    if changed:
        raise SettingsError(
            f"{database.path} was started from a saved state, whose results it does not hold, so "
            f"{changed[0]} cannot change: make that state again under the new settings, and start "
            "a new store"
        )
