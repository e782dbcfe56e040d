"""Look-ups that notice a damaged index, and the mending of one."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from nextpatient.errors import StateError
from nextpatient.store.database import PARAMETERS, Database
from nextpatient.store.schema import INDEXES, twin_of


def look_up(
    database: Database, index: str, clause: str, *parameters: object, columns: str = "*"
) -> list[Any]:
    """The rows that a WHERE clause finds by an index, in no given order."""
    table, _, condition, _ = INDEXES[index]
    where = f"WHERE {condition} AND {clause}"
    if database.is_outdated:  # Its indexes have no twins.
        return database.all(f"SELECT {columns} FROM {table} {where}", *parameters)
    found, again = (
        database.all(f"SELECT rowid FROM {table} INDEXED BY {each} {where}", *parameters)
        for each in (index, twin_of(index))
    )
    if found != again:
        raise StateError(
            f"{database.path} is damaged in an index of its {table}: run `nextpatient rebuild`"
        )
    query = f"SELECT {columns} FROM {table} WHERE rowid IN"
    return database.among(query, [rowid for (rowid,) in found])


def look_up_among(
    database: Database, index: str, wanted: Sequence[object], columns: str = "*"
) -> list[Any]:
    """The rows that have any of some values in the first column of an index."""
    first, rows = INDEXES[index].columns.partition(",")[0], []
    for start in range(0, len(wanted), PARAMETERS):
        some = wanted[start : start + PARAMETERS]
        clause = f"{first} IN ({','.join('?' * len(some))})"
        rows += look_up(database, index, clause, *some, columns=columns)
    return rows


def mend(database: Database) -> None:
    """Within a write: make every index again from its table."""
    if not _pages_are_sound(database):
        _abandon_pages(database)
    database.all("REINDEX")


def _pages_are_sound(database: Database) -> bool:
    # SQLite refuses further writes in a transaction that has met damage, so another one looks.
    with closing(Database(database.real, writer=False)) as reader:
        try:
            report = "\n".join(line for (line,) in reader.all("PRAGMA quick_check(1000000)"))
        except StateError:
            return False
    harmless = ("ok", "***", "never used")
    return all(line.endswith(harmless) for line in report.splitlines())


def _abandon_pages(database: Database) -> None:
    """Give each index an empty page in place of its own, which are left unused.

    To clear an index, SQLite follows its pointers. A damaged one might lead into a table.
    """
    names = database.all("SELECT name FROM sqlite_master WHERE type = 'index'")
    for at in range(len(names)):
        database.all(f"CREATE INDEX spare_{at} ON settings (first) WHERE false")
    database.all("PRAGMA writable_schema = ON")
    for at, (name,) in enumerate(names):
        (page,) = database.one("SELECT rootpage FROM sqlite_master WHERE name = ?", f"spare_{at}")
        database.all("UPDATE sqlite_master SET rootpage = ? WHERE name = ?", page, name)
        database.all("DELETE FROM sqlite_master WHERE name = ?", f"spare_{at}")
    database.all("PRAGMA writable_schema = RESET")
