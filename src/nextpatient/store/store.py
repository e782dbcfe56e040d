"""`Store`: an updater whose every answer is on disk before it is given."""

import logging
import os
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from nextpatient.engine.layout import Slots
from nextpatient.errors import InputError, SettingsError, StateError
from nextpatient.formats.clinical.rows import ROLES as CLINICAL_ROLES
from nextpatient.settings import ROLES, Settings
from nextpatient.store import reading, rebuilding, taking
from nextpatient.store.book import StoredBook
from nextpatient.store.database import Database
from nextpatient.store.settings import (
    FIXED,
    Given,
    absent,
    check_keys,
    given_by,
    read_settings,
    resolved,
    unnamed_roles,
    write_settings,
)
from nextpatient.store.sharing import Waiting, commit
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.tables import as_table
from nextpatient.updater.updater import ConjugateNormalUpdater, Key

_MOST_RESOLVED = 64

_log = logging.getLogger("nextpatient")


class Store:
    """One SQLite file with every result received, what was emitted for it, and the state.

    It is made on first use, readable by its owner only. It has one writer at a time and any number
    of readers, and every method may be called from any thread.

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
        start_from: str | os.PathLike[str] | ConjugateNormalUpdater | None = None,
        clinical: bool = False,
        **settings: Any,
    ) -> None:
        self.path, self._given = Path(path).absolute(), given_by(base, settings)
        self._database = database = Database(Path(path), writer=not read_only)
        self._read_only, self._created = read_only, False
        self._book: StoredBook | None = None
        self._write_lock, self._reader = threading.RLock(), reading.Reader(self.path)
        self._waiting: deque[Waiting] = deque()
        self._resolved: dict[str, Settings] = {}
        try:
            with database.transaction():
                if database.is_blank() and read_only:
                    raise StateError(f"{path} is empty: replay, stream or serve fills it")
                self._created = database.is_blank()
                if start_from is not None:
                    rebuilding.start_from(database, start_from, self._given)
                elif self._created:
                    database.create_tables()
                    implied = CLINICAL_ROLES if clinical else {}
                    write_settings(database, Settings.parse(**(implied | self._given)))
                self.stored = read_settings(database)
                self.settings = resolved(self.stored, self._given, path)
                if clinical:  # History with no ids must not make live resends count twice.
                    unnamed = unnamed_roles(self.settings, self._given)
                    self.settings = self.settings.replace(**unnamed)
        except BaseException:
            database.close(remove=self._created)
            raise

    def update_batch(
        self, data: Any, base: Settings | None = None, /, **settings: Any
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
        outcome: Future[pa.RecordBatch] = Future()
        self._waiting.append(Waiting(*self._checked(data, base, settings), outcome))
        with self._write_lock:
            if not outcome.done():
                commit(self.writing, [self._waiting.popleft() for _ in range(len(self._waiting))])
        emitted = outcome.result()
        return emitted if isinstance(data, pa.RecordBatch) else pa.Table.from_batches([emitted])

    def update_batches(
        self, batches: Iterable[tuple[Any, Settings | None]]
    ) -> list[pa.RecordBatch | BaseException]:
        """`update_batch` for pairs of data and settings, in order and with one commit.

        Returns each one's emitted rows, or the error that it would have raised.
        """
        group: list[Waiting] = []
        outcomes: list[Future[pa.RecordBatch]] = []
        for data, settings in batches:
            outcomes.append(Future())
            try:
                group.append(Waiting(*self._checked(data, settings, {}), outcomes[-1]))
            except Exception as error:
                outcomes[-1].set_exception(error)
        with self._write_lock:
            commit(self.writing, group)
        return [outcome.exception() or outcome.result() for outcome in outcomes]

    def reset(self, key: Key = None) -> None:
        """Start a stream afresh from its prior, as for a new reagent lot. Its alarms are kept."""
        with self.writing() as book:
            name = book.updater.name_of(key)
            if name and not book.database.one("SELECT 1 FROM streams WHERE name = ?", name):
                raise InputError(f"there is no stream {key!r} to reset: forecasts lists the keys")
            slot = book.streams.open_one(name) if name else 0
            book.load_opened()
            taking.take_reset(book, slot)

    def rebuild(
        self, base: Settings | None = None, /, *, unset: Collection[str] = (), **settings: Any
    ) -> int:
        """Change settings, and learn again under them from the results that stand.

        Settings that are not given stay, unless they are named in `unset`. What was emitted at the
        time is kept. Returns the number of results in the new forecasts.
        """
        with self._write_lock:
            for name in (name for name in unset if name not in self.stored.given()):
                raise SettingsError(f"cannot unset {name!r}, which {self.path.name} has not set")
            kept = {name: value for name, value in self.stored.given().items() if name not in unset}
            new = Settings.model_construct(**kept).replace(**given_by(base, settings))
            check_keys(self.stored, new, self.path.name)
            with self.writing() as book:
                rebuilding.check_rebuildable(book, self.stored, new)
                write_settings(book.database, new)
                self._book = StoredBook(book.database, new)
                count = rebuilding.relearn(self._book)
            changed = {*FIXED, *unset, *given_by(base, settings)}
            self._given = {n: value for n, value in self._given.items() if n not in changed}
            self.stored, self._resolved = read_settings(self._database), {}
            self.settings = resolved(self.stored, self._given, self.path.name)
        return count

    def forecast(self, key: Key = None) -> Forecast:
        """A stream's forecast as last committed. For a key with no results, it is the prior's."""
        with self._reader.stream(key) as (updater, _):
            return updater.forecast(key)

    def forecasts(self, columns: tuple[str, ...] | None = None) -> pa.Table:
        """The forecast of every key, as `ConjugateNormalUpdater.forecasts` gives it."""
        return self.updater().forecasts(columns)

    def alarms(self, key: Key = None) -> pa.Table:
        """The alarms of every stream or of one, as `ConjugateNormalUpdater.alarms` gives them."""
        if key is None:
            return self.updater().alarms()
        with self._reader.stream(key) as (updater, slots):
            return updater.streams.alarms(slots)

    def updater(self) -> ConjugateNormalUpdater:
        """A copy of every stream as last committed. It knows no ids, and writes nothing back."""
        with self._reader.at_length() as (database, stored):
            return reading.updater_of(database, stored)

    def recent(self, key: Key = None, count: int = 200) -> pa.Table:
        """The last rows of one stream, oldest first, with the columns of `audit`."""
        with self._reader.briefly() as (database, stored, updater):
            return reading.recent(database, stored, updater.name_of(key), count)

    def late(self) -> pa.Table:
        """For each key that has any, how many results came after one with a later `time`."""
        with self._reader.briefly() as (database, stored, _):
            return reading.late_counts(database, stored)

    def audit(self) -> Iterator[pa.RecordBatch]:
        """Every row received, in order, with what was emitted for it at the time."""
        with self._reader.at_length() as (database, stored):
            yield from reading.audit(database, stored)

    @property
    def late_added(self) -> int:
        """How many results were late, of those taken since the store was opened or last failed."""
        return self._book.late_added if self._book else 0

    def __len__(self) -> int:
        """How many rows the ledger has."""
        with self._reader.briefly() as (database, _, _):
            return int(database.one("SELECT coalesce(max(number), 0) FROM results")[0])

    def __bool__(self) -> bool:
        return True

    def emit(self, data: Any, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Slots]:
        """For the layers above: `ConjugateNormalUpdater.emit`, with the slots of `writing`."""
        table, settings = self._checked(data, None, {})
        with self.writing() as book:
            return taking.take(book, settings, table, columns)

    def states_since(self, number: int) -> Iterator[pa.RecordBatch]:
        """For the layers above: the exported streams that rows after a number have changed."""
        with self._reader.at_length() as (database, _):
            yield from reading.states_since(database, number)

    @contextmanager
    def writing(self) -> Iterator[StoredBook]:
        """For the layers above: one transaction, which commits if the block ends well."""
        if self._read_only:
            raise StateError(f"{self.path.name} was opened read_only: open it without")
        with self._write_lock:
            self._reader.check_open()
            try:
                with self._database.transaction():
                    self._book = self._book or StoredBook(self._database, self.stored)
                    yield self._book
                    if self._book:
                        self._book.flush()
            except BaseException:
                self._book = None  # The disk has the truth, and streams load again as needed.
                raise

    def close(self) -> None:
        """Let another writer have the store. Everything is on disk already."""
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._write_lock:
            if not self._reader.close():
                return
            # A first run that is refused must not fix the settings that it was refused for.
            unused = (
                failure
                and self._created
                and not self._database.one("SELECT 1 FROM results LIMIT 1")
            )
            self._database.close(remove=bool(unused))

    def _checked(
        self, data: Any, base: Settings | None, changes: Given
    ) -> tuple[taking.Data, Settings]:
        """A batch in Arrow, and the settings to take it by."""
        lacking: Given = {}
        if base is None:
            given = self._given | given_by(None, changes)
            if (names := _names_in(data)) is not None:
                lacking = absent(self.stored, given, names)
                given = lacking | given
        else:
            roles = {role: getattr(base, role) for role in ("key", *ROLES)}
            given = self._given | roles | given_by(base, changes)
        if (settings := self._resolved.get(text := repr(given))) is None:
            if len(self._resolved) == _MOST_RESOLVED:
                self._resolved.clear()
            settings = self._resolved[text] = resolved(self.stored, given, self.path.name)
            if "id" in lacking:
                _log.warning(f"Results with no {self.stored.id!r} count again if they are resent.")
        return as_table(data, settings), settings


def _names_in(data: Any) -> Collection[str] | None:
    """The column names of a batch, where they can be told without reading it."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return list(data.schema.names)
    if isinstance(data, list | tuple) and all(isinstance(row, dict) for row in data):
        return {name for row in data for name in row}
    return data.keys() if isinstance(data, dict) else getattr(data, "columns", None)
