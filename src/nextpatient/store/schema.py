"""The tables and indexes of the present format."""

from typing import NamedTuple

APPLICATION_ID = int.from_bytes(b"nxpt")
VERSION = 3

# Each of these tables ends with one more column, which is the checksum of the others.
_CHECKED = {
    "layouts": "number INTEGER PRIMARY KEY, layout BLOB UNIQUE",
    "settings": "first INTEGER, made TEXT, settings TEXT, started_from TEXT",
    "results": "number INTEGER PRIMARY KEY, previous INTEGER, name BLOB, record BLOB, id TEXT, "
    "unit TEXT, patient TEXT, unreadable TEXT, version INTEGER, until INTEGER, "
    "ordinal INTEGER, layout INTEGER",
    "names": "name TEXT PRIMARY KEY, meaning TEXT",
    "streams": "name BLOB PRIMARY KEY, head INTEGER, latest_time INTEGER, late INTEGER, "
    "since_snapshot INTEGER, state BLOB, packed INTEGER, since_packed INTEGER, layout INTEGER",
    "snapshots": "name BLOB, number INTEGER, state BLOB, layout INTEGER",
    "blocks": "name BLOB, last INTEGER, size INTEGER, layout INTEGER, record BLOB",
    "incidents": "serial INTEGER PRIMARY KEY, name BLOB, alarm_id TEXT, open INTEGER, "
    "accepted INTEGER, record BLOB",
    "actions": "serial INTEGER PRIMARY KEY, number INTEGER, name BLOB, received INTEGER, "
    "stage TEXT, who TEXT, note TEXT, change TEXT, alarm_id TEXT, incident TEXT, request TEXT",
}
COLUMNS = {table: [part.split()[0] for part in text.split(",")] for table, text in _CHECKED.items()}
DERIVED = ("streams", "snapshots", "blocks")
"""The tables that `rebuild` makes afresh."""


class Index(NamedTuple):
    """An index, which has a twin that every look-up is held against.

    A checksum covers a row that is found, but a damaged index can fail to find one.
    """

    table: str
    columns: str
    condition: str = "true"
    unique: bool = False


VERSIONS, REPLACED, PLACES, BLOCKS = "versions", "replaced", "places", "blocks_by_place"
INCIDENTS, ACTIONS = "incidents_by_name", "actions_by_name"
STREAMS, NAMES = "sqlite_autoindex_streams_1", "sqlite_autoindex_names_1"  # Of primary keys.

INDEXES = {
    VERSIONS: Index("results", "id", "id IS NOT NULL AND version"),
    REPLACED: Index("results", "name, until", "until"),
    STREAMS: Index("streams", "name", unique=True),
    NAMES: Index("names", "name", unique=True),
    PLACES: Index("snapshots", "name, number", unique=True),
    BLOCKS: Index("blocks", "name, last", unique=True),
    INCIDENTS: Index("incidents", "name"),
    ACTIONS: Index("actions", "name"),
}


def twin_of(index: str) -> str:
    """The name of an index's twin."""
    return f"twin_of_{index}"


def table_statement(table: str, *, temporary: bool = False) -> str:
    """The statement that creates a table with checksums."""
    return f"CREATE {'TEMP ' * temporary}TABLE {table} ({_CHECKED[table]}, checksum INTEGER)"


def index_statements() -> list[str]:
    """The statements that create whichever indexes a file lacks."""
    statements = []
    for name, (table, columns, condition, unique) in INDEXES.items():
        target = f"ON {table} ({columns})" + f" WHERE {condition}" * (condition != "true")
        for each in [name] * (name not in (STREAMS, NAMES)) + [twin_of(name)]:
            statements.append(f"CREATE {'UNIQUE ' * unique}INDEX IF NOT EXISTS {each} {target}")
    return statements


def statements() -> list[str]:
    """The statements that make a blank file a store."""
    return [
        *map(table_statement, _CHECKED),
        "CREATE TABLE files (name TEXT, loaded TEXT, size INTEGER, sha256 TEXT, value TEXT, "
        "sheet TEXT, first INTEGER, last INTEGER)",
        *index_statements(),
        f"PRAGMA application_id = {APPLICATION_ID}",
    ]
