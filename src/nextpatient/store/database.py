"""The SQLite file: the checksums of its rows, its one writer, and its transactions."""

import functools
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import repeat
from pathlib import Path, PurePath
from typing import Any, TypeVar

import msgspec

from nextpatient.engine.transaction import Transaction
from nextpatient.errors import StateError
from nextpatient.store import migration, schema
from nextpatient.store.schema import APPLICATION_ID, COLUMNS, DERIVED, VERSION

R = TypeVar("R")
Columns = Mapping[str, Sequence[Any]]

_WRITER = (
    "page_size = 8192",  # Quicker for a bulk load. Larger pages would slow each small commit.
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "cache_size = -131072",
    "journal_size_limit = 67108864",
)
PARAMETERS = 900  # The oldest SQLite in use takes 999 in one statement.
_REMEDIES = {
    "SQLITE_FULL": "the disk is full. Free some space, and send again what was not answered",
    "SQLITE_IOERR": "the disk is full or failing. Send again what was not answered",
    "SQLITE_CORRUPT": "it is damaged. Run `nextpatient rebuild`, and if that fails, restore it",
    # Only a damaged index lets a row in that its twin refuses.
    "SQLITE_CONSTRAINT": "it is damaged in an index. Run `nextpatient rebuild`",
    "SQLITE_NOTADB": "it is not a nextpatient store. Name another file",
    "SQLITE_BUSY": "another program holds it. Close that program",
}


class Database:
    """A connection whose calls take turns. A writer holds the store until it is closed.

    Attributes
    ----------
    was_blank : bool
        Whether the file had no tables when it was opened.
    is_upgrading : bool
        Whether this writer found an earlier format, which its first commit replaces.
    is_outdated : bool
        Whether this reader has found an earlier format, which it reads through temporary tables.
    layout_numbers : dict
        The rows of `layouts` that have been looked up since the last rollback.
    """

    def __init__(self, path: Path, *, writer: bool) -> None:
        self.path, self.real, self.transaction = path, path.resolve(), Transaction()
        self._lock: sqlite3.Connection | None = None
        self._process, self._closed, self._is_current = os.getpid(), False, False
        self.layout_numbers: dict[bytes, int] = {}
        self.is_outdated = False
        refuse_network_share(self.real)
        if writer:
            _create_private(self.real, path)
        elif not path.exists():
            raise StateError(f"there is no store {path}: replay, stream or serve makes one")
        self.connection = self._explained(_connect, self.real, 10)
        try:
            self._version()  # A file that is not ours is refused before anything changes it.
            if writer:
                self._explained(self._take_lock)
            version = self._version()
            self.was_blank, self.is_upgrading = version == 0, writer and 0 < version < VERSION
            if self.was_blank and not writer:
                raise StateError(f"{path} is empty: replay, stream or serve fills it")
            self.all("PRAGMA temp_store = MEMORY")  # Results stay out of the temporary folder.
            for pragma in _WRITER if writer else ():
                self.all(f"PRAGMA {pragma}")
        except BaseException:
            self.close()
            raise

    def check_usable(self) -> None:
        """Refuse a connection that is closed, or that a forked process has inherited."""
        if os.getpid() != self._process:
            raise StateError(
                f"{self.path.name} was opened by the process that this one was forked from: "
                "send results to that process, and open the store again to read it"
            )
        if self._closed:
            raise StateError(f"{self.path.name} has been closed: open it again")

    def run(self, work: Callable[[], R]) -> R:
        """`Transaction.run`, for work that opens an SQL transaction with `atomically`."""
        self.check_usable()  # A forked process may have inherited a lock that is never released.
        return self.transaction.run(work)

    def atomically(self, work: Callable[[], R]) -> R:
        """Call `work` in an SQL transaction. A call within it may fail alone."""

        def attempt() -> R:
            if self.connection.in_transaction:
                self.all("SAVEPOINT part")
                self.transaction.on_rollback(lambda: self._roll_back("ROLLBACK TO part"))
                return work()
            self.transaction.on_rollback(lambda: self._roll_back("ROLLBACK"))
            self.begin()
            result = work()
            self.all("COMMIT" if self._lock else "ROLLBACK")
            return result

        return self.run(attempt)

    def begin(self) -> None:
        """Open an SQL transaction, within which the file has the tables of the present format."""
        self.all("BEGIN IMMEDIATE" if self._lock else "BEGIN")
        if self._is_current:
            return
        version = self._version()
        self._is_current = version == VERSION
        self.is_outdated = not (self._is_current or self._lock)
        if version == 0:
            for statement in schema.statements():
                self.all(statement)
        elif version < VERSION:
            self.connection.create_function("checksum", -1, lambda *row: _checksums([row])[0])
            self.connection.create_function("stem", 1, migration.stem)
            for statement, *parameters in migration.statements(version, in_place=bool(self._lock)):
                self.all(statement, *parameters)
        if self._lock and not self._is_current:
            self.all(f"PRAGMA user_version = {VERSION}")

    def all(self, query: str, *parameters: object) -> list[Any]:
        """Every row of a statement."""
        return self._explained(lambda: self.connection.execute(query, parameters).fetchall())

    def one(self, query: str, *parameters: object) -> Any:
        """The only row of a query, or None."""
        return next(iter(self.all(query, *parameters)), None)

    def among(self, query: str, wanted: Sequence[object]) -> list[Any]:
        """The rows of a query that ends in IN, for any number of values."""
        rows = []
        for start in range(0, len(wanted), PARAMETERS):
            some = wanted[start : start + PARAMETERS]
            rows += self.all(f"{query} ({'?,' * (len(some) - 1)}?)", *some)
        return rows

    def chunks(self, size: int, query: str, *parameters: object) -> Iterator[list[Any]]:
        """The rows of a query, so many at a time."""
        cursor = self._explained(self.connection.execute, query, parameters)
        while rows := self._explained(cursor.fetchmany, size):
            yield rows

    def last_number(self) -> int:
        """How many rows the ledger has."""
        return int(self.one("SELECT coalesce(max(number), 0) FROM results")[0])

    def checked(self, table: str, rows: Sequence[Any]) -> Columns:
        """Whole rows of a table as columns, if they agree with their checksums."""
        if not rows:
            return dict.fromkeys(COLUMNS[table], ())
        *columns, stored = zip(*rows, strict=True)
        for expected, found in zip(stored, _checksums(zip(*columns, strict=True)), strict=True):
            if expected not in (found, None):  # Results from format 1 have no checksum.
                remedy = "run `nextpatient rebuild`, or " * (table in DERIVED)
                raise StateError(
                    f"{self.path} is damaged in its {table}: {remedy}restore it from a copy"
                )
        return dict(zip(COLUMNS[table], columns, strict=True))

    def insert(self, table: str, columns: Columns, replacing: str = "") -> None:
        """Add rows with their checksums, in place of any with the same `replacing` columns."""
        if not (count := len(next(iter(columns.values())))):
            return
        rows = zip(
            *(columns.get(name, repeat(None, count)) for name in COLUMNS[table]), strict=True
        )
        names, width = (*columns, "checksum"), len(columns) + 1
        cells: list[Any] = [None] * (width * count)
        for position, column in enumerate((*columns.values(), _checksums(rows))):
            cells[position::width] = column
        many = PARAMETERS // width  # Many rows to a statement is quicker than one each.
        whole = count // many * many
        for each, start, stop in ((many, 0, whole), (1, whole, count)):
            if stop > start:
                statement = _insertion(table, names, each, replacing)
                groups = (
                    cells[at * width : (at + each) * width] for at in range(start, stop, each)
                )
                self._explained(self.connection.executemany, statement, groups)

    def close(self, *, unless_used: bool = False) -> None:
        """Let go of the file, and roll back whatever is not committed.

        With `unless_used`, delete a store that this writer began and that has no results, so that
        a first run that is refused does not fix the settings that it was refused for.
        """
        if os.getpid() != self._process:
            return
        with self.transaction.lock:
            if self._closed:
                return
            self._roll_back("ROLLBACK")
            remove = unless_used and self.was_blank and not (self._version() and self.last_number())
            self._closed = True
            self.connection.close()
            if remove:
                self.real.unlink(missing_ok=True)
            if self._lock:
                self._lock.close()
                if remove:
                    Path(f"{self.real}-lock").unlink(missing_ok=True)

    def _roll_back(self, statement: str) -> None:
        self.layout_numbers.clear()
        if self.connection.in_transaction:  # A full disk has rolled it back already.
            self.all(statement)

    def _version(self) -> int:
        """The file's format, which is 0 if it is blank. A foreign or newer file is refused."""
        application, version, tables = self.one(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (tables or application):
            raise StateError(f"{self.path} is not a nextpatient store: name another file")
        if version > VERSION:
            raise StateError(
                f"{self.path} has format version {version}, which is newer than this nextpatient "
                f"reads ({VERSION}): upgrade nextpatient"
            )
        return int(version) if tables else 0

    def _explained(self, call: Callable[..., R], *arguments: object) -> R:
        """Make a call, and turn SQLite's errors into refusals that give the remedy."""
        try:
            return call(*arguments)
        except sqlite3.DatabaseError as error:
            code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            raise StateError(f"cannot use {self.path}: {_REMEDIES.get(code, error)}") from None

    def _take_lock(self) -> None:
        """SQLite's lock on a second, empty file, which any system releases if the process dies."""
        path = self.real.with_name(f"{self.real.name}-lock")
        _create_private(path, path)
        lock = _connect(path, timeout=0)
        try:
            lock.execute("PRAGMA journal_mode = OFF").fetchall()
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            with closing(lock):
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
            raise StateError(
                f"{self.path} has another writer: stop that replay, stream or serve, "
                "or send it these results (and actions, with `nextpatient alarms --url`)"
            ) from None
        self._lock = lock
        if not self.real.stat().st_size:  # An empty file, as from `touch`, may be open to others.
            self.real.chmod(0o600)


def files_of(path: str | os.PathLike[str]) -> list[str]:
    """The files that hold a store's content, which no output may replace."""
    return [f"{Path(path).resolve()}{suffix}" for suffix in ("", "-wal", "-shm")]


@functools.cache
def _insertion(table: str, names: tuple[str, ...], rows: int, replacing: str) -> str:
    values = ",".join([f"({','.join('?' * len(names))})"] * rows)
    changed = (name for name in names if name not in replacing.split(", "))
    changes = ",".join(f"{name} = excluded.{name}" for name in changed)
    upsert = f"ON CONFLICT ({replacing}) DO UPDATE SET {changes}" if replacing else ""
    # The transaction undoes a failure. To undo its own, each statement would copy its pages.
    return f"INSERT OR FAIL INTO {table} ({','.join(names)}) VALUES {values} {upsert}"


def _checksums(rows: Iterable[Sequence[Any]]) -> list[int]:
    return [*map(zlib.crc32, map(msgspec.msgpack.encode, rows))]


def refuse_network_share(path: PurePath) -> None:
    """SQLite's write-ahead log needs shared memory, which a Windows share cannot give."""
    drive = path.drive.upper().replace("\\\\?\\UNC", "\\").removeprefix("\\\\?\\")
    if drive.startswith("\\\\"):
        raise StateError(f"{path} is on a network share: keep the store on a local disk")


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode=rw"
    return sqlite3.connect(
        uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
    )


def _create_private(path: Path, name: Path) -> None:
    """SQLite gives its other files the permissions of this one."""
    try:
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        raise StateError(f"cannot create {name}: {error.strerror}") from None
