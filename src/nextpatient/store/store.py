"""`Store`: an updater whose every answer is on disk before it is given."""

import logging
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

import pyarrow as pa

from nextpatient.engine.keys import parts_of
from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError, SettingsError, StateError
from nextpatient.formats.clinical.rows import ROLES as CLINICAL_ROLES
from nextpatient.ledger.rules import ACCEPT, RESET
from nextpatient.settings import Settings
from nextpatient.settings.keywords import Keywords
from nextpatient.store import actions, incidents, rebuilding
from nextpatient.store.actions import Action, OvertakenError, Request
from nextpatient.store.commits import Batch, Writer
from nextpatient.store.database import Database
from nextpatient.store.ledger import StoredLedger
from nextpatient.store.reader import Reader
from nextpatient.store.review import Review
from nextpatient.store.settings import (
    FIXED,
    Given,
    absent,
    changes_between,
    check_keys,
    given_by,
    last_edition,
    names_in,
    read_settings,
    resolved,
    stated_by,
    unnamed_roles,
    without_overtaken,
)
from nextpatient.updater import receiving
from nextpatient.updater.single import Key
from nextpatient.updater.tables import answer_for, as_table
from nextpatient.updater.thresholds import with_thresholds

Record = Callable[..., None]
"""`actions.record`, less its first argument."""

_MOST_RESOLVED = 64
_ANY = Request()

_log = logging.getLogger("nextpatient")


class Store(Reader):
    """One SQLite file with every result received, what was emitted for it, and the state.

    It is made on first use, readable by its owner only. It has one writer at a time and any number
    of readers, and every method may be called from any thread. A call that raises has changed
    nothing: an interrupt that comes after its commit is raised by the next write, or by `close`.

    Parameters
    ----------
    path : path
        The file.
    base : Settings, optional
    **settings
        A new store fixes the model, the monitor and the number of key columns, and remembers the
        names of columns. An existing one supplies whatever is not given here.
    read_only : bool
        Open an existing store to read it, whether or not it has a writer.
    start_from : path or ConjugateNormalUpdater, optional
        A saved state for a new store to carry on from. Giving the same one again does nothing.
    clinical : bool
        Give a new store the columns of HL7 and FHIR results, for each role that is not named.
        An existing store's `settings` gain those for id, status, unit and time.

    Attributes
    ----------
    settings : Settings
        The store's own, with those given here over them.
    stored : Settings
        The store's own.

    Raises
    ------
    StateError
        If the file is foreign, damaged or newer, or has another writer.
    SettingsError
        If the settings would change the model. `rebuild` does that.

    Examples
    --------
    >>> import tempfile
    >>> path = tempfile.mkdtemp() + "/lab.db"
    >>> with Store(path, id="id", result_status="state") as store:
    ...     _ = store.update_batch({"id": ["A", "B"], "value": [5, 7], "state": ["F", "F"]})
    >>> with Store(path) as store:
    ...     emitted = store.update_batch({"id": ["A", "B"], "value": [5, 9], "state": ["F", "C"]})
    ...     emitted["status"].to_pylist(), store.forecast().sample_mean
    (['duplicate', 'corrected'], 7.0)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        base: Settings | None = None,
        /,
        *,
        read_only: bool = False,
        start_from: rebuilding.Saved | None = None,
        clinical: bool = False,
        **settings: Unpack[Keywords],
    ) -> None:
        self.path, self._given = Path(path).absolute(), given_by(base, settings)
        self._database = database = Database(Path(path), writer=not read_only)
        self._writer = None if read_only else Writer(database)
        self._resolved: dict[str, Settings] = {}
        self._clinical = clinical
        implied = CLINICAL_ROLES if clinical and start_from is None else {}

        def start() -> None:
            self.stored = rebuilding.start(database, implied | self._given, start_from)
            self._given = without_overtaken(database, self._given)
            self.settings, self._edition = self._own_settings(), last_edition(database)

        try:
            database.atomically(start)
            # Reads have a connection of their own, so that they never hold up the writer.
            reader = database if read_only else Database(Path(path), writer=False)
            super().__init__(self.path, reader)
        except BaseException:
            database.close(unless_used=True)
            raise

    def update_batch(
        self, data: Any, base: Settings | None = None, /, **settings: Unpack[Keywords]
    ) -> pa.Table | pa.RecordBatch:
        """As `ConjugateNormalUpdater.update_batch`, and durable when it returns.

        Calls that wait in other threads share the next commit. One that raises has changed
        nothing, and does not affect the others.

        Parameters
        ----------
        data
            Anything that the updater takes.
        base : Settings, optional
            Those of this batch's source, which say what role each of its columns has.
        **settings
            Column names, `strict` or `columns`, for this batch alone. A column whose name the
            store only remembers may be absent, unless it is a key.
        """
        answer, batch = answer_for(data), self.batch(data, base, **settings)
        return self.writer.take(batch, answer)

    def acknowledge(
        self, alarm_id: str, by: str | None = None, note: str = "", *, request: Request = _ANY
    ) -> None:
        """Record that someone has seen an alarm. It is refused if someone else already has.

        Like every action, this is recorded with `by`, who by default is the user of this process,
        with the time, and with the reason given as `note`. `request` is for the layers above.
        """

        def acknowledge(ledger: StoredLedger, record: Record) -> None:
            review = Review(ledger.database)
            incident = review.find(alarm_id)
            for done in review.actions([incident.name]):
                if (done.stage, done.incident) == ("acknowledge", incident.alarm_id):
                    if done.by != actions.name_given(by):
                        raise OvertakenError.by(done, self.settings.timezone)
                    if note.strip() in ("", done.note):
                        return
            record("acknowledge", incident.name, by, note, alarm_id=incident.alarm_id)

        self._act(acknowledge, request)

    def accept(
        self,
        key: Key = None,
        by: str | None = None,
        note: str = "",
        alarm_id: str | None = None,
        *,
        request: Request = _ANY,
    ) -> None:
        """End a stream's standing alarm, and make its present level the baseline.

        With `alarm_id`, this is refused unless that is the alarm that stands.
        """
        name = self._name_of(key)

        def accept(ledger: StoredLedger, record: Record) -> None:
            self._refuse_if_overtaken(request, lambda done: done.is_on(name, actions.IN_LEDGER))
            standing = incidents.standing_id(ledger.database, name)
            meant = Review(ledger.database).find(alarm_id).alarm_id if alarm_id else standing
            if not standing or meant != standing:
                fault = "that alarm no longer stands" if alarm_id else "no alarm stands"
                raise InputError(f"{fault} on this stream, so there is nothing to accept")
            ledger.act(ACCEPT, ledger.open_one(name))
            record("accept", name, by, note, alarm_id=standing)

        self._act(accept, request)

    def mark(self, key: Key, note: str, by: str | None = None, *, request: Request = _ANY) -> None:
        """Record an event to show on a stream's chart, such as a new lot. The baseline stays."""
        if not note.strip():
            raise InputError("a mark is its note: say what happened")
        name = self._name_of(key)

        def mark(_: StoredLedger, record: Record) -> None:
            self._refuse_if_overtaken(request, lambda done: done.is_on(name, ["mark"]))
            record("mark", name, by, note)

        self._act(mark, request)

    def reset(
        self, key: Key = None, by: str | None = None, note: str = "", *, request: Request = _ANY
    ) -> None:
        """Forget a stream's results and baseline, as for a new method. Its alarms are kept."""
        name = self._name_of(key)

        def reset(ledger: StoredLedger, record: Record) -> None:
            self._refuse_if_overtaken(request, lambda done: done.is_on(name, actions.IN_LEDGER))
            standing = incidents.standing_id(ledger.database, name)
            ledger.act(RESET, ledger.open_one(name))
            record("reset", name, by, note, alarm_id=standing)

        self._act(reset, request)

    def set_thresholds(
        self,
        key: Key = None,
        by: str | None = None,
        note: str = "",
        *,
        request: Request = _ANY,
        **limits: float | None,
    ) -> None:
        """Change `threshold` or `lower_threshold`, or with None remove it, and learn again.

        As in `overrides`, the change is for every stream with the same first part of its key.
        """
        name = self._name_of(key)
        first = _first_part(name)

        def is_rival(done: Action) -> bool:
            changed = {each.partition(":")[0] for each in (done.change or "").split("; ")}
            alike = done.stage == "threshold" and _first_part(done.name or b"") == first
            return alike and not changed.isdisjoint(limits)

        def change(ledger: StoredLedger, record: Record) -> None:
            self._refuse_if_overtaken(request, is_rival)
            names = [each for (each,) in ledger.database.all("SELECT name FROM streams")]
            settings = with_thresholds(self.stored, first, limits, names)
            settings.checked(self.settings.columns)
            changed = [each for each in names if _first_part(each) == first]
            rebuilding.set_thresholds(ledger.database, settings, changed)
            old, new = (
                each.stream(first).model_dump(include={*limits}) for each in (self.stored, settings)
            )
            said = changes_between(old, new).replace("None", "none")
            record("threshold", name, by, note, change=said or None)

        self._act(change, request, self._follow_settings)

    def rebuild(
        self,
        base: Settings | None = None,
        /,
        *,
        unset: Collection[str] = (),
        by: str | None = None,
        note: str = "",
        **settings: Unpack[Keywords],
    ) -> int:
        """Change settings, and learn again under them from the results that stand.

        Settings that are not given stay, unless they are named in `unset`. What was emitted at the
        time is kept. Returns the number of results in the new forecasts.
        """
        changes = given_by(base, settings)

        def rebuild(_: StoredLedger) -> int:
            old = self.stored.given()
            for name in (name for name in unset if name not in old):
                raise SettingsError(f"cannot unset {name!r}, which {self.path.name} has not set")
            kept = {name: value for name, value in old.items() if name not in unset}
            new = Settings.model_construct(**kept).replace(**changes)
            check_keys(self.stored, new, self.path.name)
            count = rebuilding.rebuild(self._database, self.stored, new)
            said = changes_between(old, read_settings(self._database).given())
            actions.record(self._database, "rebuild", None, by, note, change=said or None)
            return count

        return self.writer.write(rebuild, partial(self._follow_settings, (*unset, *changes)))

    @property
    def late_added(self) -> int:
        """How many results were late, of those taken since the store was opened or rebuilt."""
        return self._writer.ledger.late_added if self._writer and self._writer.ledger else 0

    def emit(self, data: Any, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Slots]:
        """For the layers above: `ConjugateNormalUpdater.emit`, in a commit of its own."""
        batch = self.batch(data)
        return self.writer.write(
            lambda ledger: receiving.to_ledger(ledger, batch.table, batch.settings, columns)
        )

    def record(self, stage: str, name: bytes | None, by: str, note: str, **details: Any) -> None:
        """For the layers above: commit an action that changes no stream."""
        self._act(lambda _, record: record(stage, name, by, note, **details), _ANY)

    @property
    def writer(self) -> Writer:
        """For the layers above: what commits each `batch`."""
        if self._writer is None:
            raise StateError(f"{self.path.name} was opened read_only: open it without")
        return self._writer

    def close(self) -> None:
        """Let another writer have the store. Everything is on disk already."""
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._reader.close()
        self._database.close(unless_used=bool(failure))
        if self._writer and not failure:
            self._writer.raise_held()

    def batch(self, data: Any, base: Settings | None = None, /, **changes: Any) -> Batch:
        """For the layers above: the arguments of `update_batch`, checked and ready to commit."""
        lacking: Given = {}
        if base is None:
            given = self._given | given_by(None, changes)
            if (names := names_in(data)) is not None:
                lacking = absent(self.stored, given, names)
                given = lacking | given
        else:
            given = self._given | stated_by(base, ()) | given_by(None, changes)
        known = self._resolved  # A change of settings in another thread replaces it.
        if (settings := known.get(text := repr(given))) is None:
            if len(known) == _MOST_RESOLVED:
                known.clear()
            settings = known[text] = resolved(self.stored, given, self.path.name)
            if "id" in lacking:
                _log.warning(f"Results with no {self.stored.id!r} count again if they are resent.")
        return Batch(as_table(data, settings), settings)

    def _act(
        self,
        work: Callable[[StoredLedger, Record], None],
        request: Request,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Commit work that records an action, unless that request has been carried out already."""
        database, token = self._database, request.token

        def once(ledger: StoredLedger) -> None:
            if not (token and actions.read(database, "WHERE request = ?", token)):
                work(ledger, partial(actions.record, database, token=token))

        self.writer.write(once, then)

    def _refuse_if_overtaken(self, request: Request, is_rival: Callable[[Action], bool]) -> None:
        request.refuse_if_overtaken(self._database, is_rival, self.settings.timezone)

    def _follow_settings(self, changed: Collection[str] = ()) -> None:
        """Adopt any new settings in the file, in place of those that were given for the model."""
        self.writer.ledger = None
        if (edition := last_edition(self._database)) > self._edition:
            dropped = {*FIXED, *changed}
            self._given = {n: value for n, value in self._given.items() if n not in dropped}
            self.stored, self._resolved = read_settings(self._database), {}
            self.settings, self._edition = self._own_settings(), edition

    def _own_settings(self) -> Settings:
        settings = resolved(self.stored, self._given, self._database.path)
        if self._clinical:  # History with no ids must not make live resends count twice.
            return settings.replace(**unnamed_roles(settings, self._given))
        return settings


def _first_part(name: bytes) -> str | None:
    return next(iter(parts_of(name)), None)
