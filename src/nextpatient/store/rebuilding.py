"""Where a store's state comes from, other than new rows: a saved updater, or its own ledger."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from nextpatient.engine.rows import Slots
from nextpatient.engine.streams import Streams
from nextpatient.errors import SettingsError, StateError
from nextpatient.ledger import relearning
from nextpatient.ledger.entries import by_place, entries_in, standing_at
from nextpatient.ledger.stamps import text_list
from nextpatient.settings import Settings, StreamSettings
from nextpatient.store import actions, cells, incidents, indexes, reading
from nextpatient.store.database import Database
from nextpatient.store.ledger import STREAMS_AT_ONCE, StoredLedger
from nextpatient.store.settings import Given, of_the_model, read_settings, resolved, write_settings
from nextpatient.updater.updater import ConjugateNormalUpdater

Saved: TypeAlias = str | os.PathLike[str] | ConjugateNormalUpdater

_NOT_LEARNED_BY = {"threshold", "lower_threshold", "level", "outlier_level"}

_log = logging.getLogger("nextpatient")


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
        _upgrade(database)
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
            ledger.write(entries[chunk], records, {"id": text_list(exported["id"][chunk])})
        ledger.pack(slots, standing_at(entries, ledger.count))
    ledger.adopt(slots)
    ledger.flush()
    _adopt_alarms(ledger, _alarmed(ledger.streams, slots), standing_too=True)


def rebuild(database: Database, old: Settings, new: Settings) -> int:
    """Record new settings, and make every stream again from the results that stand.

    It needs no index, and no state but a saved one that the store started from, so it mends any
    other that is damaged. Returns the number of results in the new forecasts.
    """
    indexes.mend(database)
    if database.one("SELECT 1 FROM snapshots WHERE number = 0 LIMIT 1"):
        _check_same_learning(database, old, new)
    sharpening = [each.name for each in incidents.read(database, "WHERE open") if each.sharpens]
    for name in sharpening:
        with suppress(StateError):
            _sharpen(database, old, [name])
    write_settings(database, new)
    # Other settings are a new question about the past. The same ones are not.
    streams = _relearned(database, new, past_alarms=new.given() != old.given()).streams
    return int(streams.forecasts(streams.in_order(), ("n",))["n"].to_numpy().sum())


def _upgrade(database: Database) -> None:
    """Record the alarms that an earlier format kept in its streams, and learn those again."""
    indexes.mend(database)
    damaged = []
    for rows in database.chunks(STREAMS_AT_ONCE, "SELECT rowid, * FROM streams"):
        for rowid, *row in rows:
            try:
                database.checked("streams", [row])
            except StateError:
                damaged.append(rowid)
    database.among("DELETE FROM streams WHERE rowid IN", damaged)
    try:
        record_old_alarms(database)
    except StateError:
        damaged.append(None)
    if damaged:
        _log.warning(f"{database.path} had damaged streams, so their alarms are found afresh.")
    _relearned(database, read_settings(database), past_alarms=bool(damaged))
    database.all("DROP TABLE anchors")


def record_old_alarms(database: Database) -> None:
    """Make an incident of each alarm in the streams of format 1 or 2, and give it its actions."""
    stored, names = read_settings(database), list[bytes]()
    for states in reading.states(database):
        streams = Streams(of_the_model(stored))
        alarmed = _alarmed(streams, streams.restore(states))
        names += streams.names(alarmed).to_pylist()
    ledger = StoredLedger(database, stored, patients=False)
    _adopt_alarms(ledger, ledger.open_names(names), standing_too=True)

    # An id could change, or come again. The places over which its alarm had stood could not.
    query = "SELECT serial, kind, raised, through FROM anchors WHERE alarm_id IS NOT NULL"
    anchors = {serial: anchor for serial, *anchor in database.all(query)}
    for action in actions.read(database, "WHERE alarm_id IS NOT NULL"):
        kind, raised, through = anchors[action.serial]
        record = incidents.of_streams(database, [action.name or b""])
        within = [each for each in record if each.began <= through and each.reaches(raised)]
        likely = [each for each in within if not incidents.are_opposed(kind, each.alarm["kind"])]
        for meant in [each for each in likely if each.alarm_id == action.alarm_id] or likely[-1:]:
            actions.link(database, action, meant.alarm_id)


def _relearned(database: Database, new: Settings, *, past_alarms: bool) -> StoredLedger:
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
        relearning.learn(streams, standing := by_place(np.concatenate([own, arrived])))
        records = cells.records_in(database, rows, cells.AUDIT_BLANK)
        ledger.take_due_snapshots(ledger.tally(entries["slot"], records))
        ledger.pack(np.union1d(entries["slot"], standing["slot"]), standing)

    accepted = incidents.read(database, "WHERE accepted")
    for slot in ledger.open_names(sorted({each.name for each in accepted})).tolist():
        ledger.relearn(slot)  # An acceptance may have no entry for that pass to have met.
    alarmed = _alarmed(streams, streams.in_order())
    watched = [each.name for each in incidents.read(database, "WHERE open")]
    _review(ledger, ledger.open_names(watched), alarmed)
    if past_alarms:
        _adopt_alarms(ledger, alarmed, standing_too=False)
    ledger.flush()
    return ledger


def set_thresholds(database: Database, new: Settings, names: list[bytes]) -> None:
    """Record settings with new limits for some streams, and relearn those."""
    watched = sorted({each.name for each in incidents.read(database, "WHERE open")} & {*names})
    _sharpen(database, read_settings(database), watched)
    write_settings(database, new)
    ledger = StoredLedger(database, new, patients=False)
    slots = ledger.open_names(names)
    for slot in slots.tolist():
        ledger.relearn(slot)
    _review(ledger, ledger.open_names(watched), _alarmed(ledger.streams, slots))
    ledger.flush()


def _alarmed(streams: Streams, slots: Slots) -> Slots:
    """Those of some streams whose monitors have any alarm."""
    if "alarm" not in streams.settings.available:
        return slots[:0]
    alarms = streams.alarms(slots)
    if not (keys := alarms.columns[: len(streams.settings.key)]):
        return slots[: len(alarms)]
    return np.unique(streams.open([column.combine_chunks() for column in keys]))


def _sharpen(database: Database, old: Settings, names: list[bytes]) -> None:
    ledger = StoredLedger(database, old, patients=False)
    for slot in ledger.open_names(names).tolist():
        with ledger.tracker.follower(slot) as follower:
            follower.sharpen()


def _review(ledger: StoredLedger, *groups: Slots) -> None:
    for slot in np.unique(np.concatenate(groups)).tolist():
        with ledger.tracker.follower(slot) as follower:
            follower.review()


def _adopt_alarms(ledger: StoredLedger, slots: Slots, *, standing_too: bool) -> None:
    for slot in slots.tolist():
        with ledger.tracker.follower(slot) as follower:
            follower.adopt(standing_too=standing_too)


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
