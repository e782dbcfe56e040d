"""The tables of earlier formats, as those of the present one.

Format 2 added the layout of each cell and the checksum of each row. Format 3 added the incidents,
which `nextpatient.store.rebuilding` fills, and the twin of each index.

No cell is rewritten. The layouts below are frozen copies of what format 1 stored, and never change.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.records import layout_of
from nextpatient.ledger.identity import NUMBERED_IN_FORMAT_1
from nextpatient.store import schema

_RECORD = np.dtype(
    [
        *((name, "<i8") for name in ("received", "time", "place", "patient")),
        ("value", "<f8"),
        *((name, "i1") for name in ("kind", "stage", "verdict", "late", "status")),
        *((name, "<f8") for name in ("n", "sample_mean", "posterior_mean", "posterior_sd")),
        *((name, "<f8") for name in ("predictive_mean", "predictive_sd", "lower", "upper")),
        *((name, "<f8") for name in ("p_exceed", "p_below", "pit", "drift_score")),
        *(("alarm", "i1"), ("result", "<f8"), ("censoring", "i1")),
    ]
)
_LEARNED = (
    *("count", "weight", "mean", "squares"),
    *(f"pool_{at}_{part}" for at in range(4) for part in ("weight", "limit")),
    *("exact_weight", "exact_mean", "exact_squares"),
)
_STATE = pa.schema(
    [
        *(("name", pa.large_binary()), ("unit", pa.string())),
        *((name, pa.float64()) for name in _LEARNED),
        *(("watch", pa.large_binary()), ("alarms", pa.large_binary())),
    ]
)

# For each table: the columns that it gains with their values, and those that its checksum covers.
# Results get no checksum, so that a migration takes no longer for a longer history.
_TABLES: dict[str, tuple[dict[str, object], str | None]] = {
    "settings": ({}, "first, made, settings, started_from"),
    "results": ({"ordinal": 0, "layout": 1}, None),
    "streams": (
        {"packed": 0, "since_packed": 0, "layout": 2},
        "name, head, latest_time, late, since_snapshot, state, packed, since_packed, layout",
    ),
    "snapshots": ({"layout": 2}, "name, number, state, layout"),
}


_ACTION = "serial, number, name, received, stage, who, note, change, alarm_id"
_ANCHOR = "kind, raised, through"  # Format 2's way of saying which alarm an action was on.


def statements(version: int, *, in_place: bool) -> Iterator[tuple[Any, ...]]:
    """Each statement of the migration from a format, followed by its parameters.

    Unless it is `in_place`, the file is left as it is, behind temporary tables and views. The
    temporary table `anchors` says over which places the alarm of each action had stood.
    """
    yield (schema.table_statement("incidents", temporary=not in_place),)
    if version == 1:
        yield (f"CREATE TEMP TABLE anchors ({_ACTION}, {_ANCHOR}, checksum)",)
        yield from _from_format_1(in_place)
    else:
        yield ("CREATE TEMP TABLE anchors AS SELECT * FROM main.actions",)
        if in_place:
            yield ("DROP TABLE main.actions",)
    yield (schema.table_statement("actions", temporary=not in_place),)
    yield (  # A row that failed its old checksum fails its new one.
        f"INSERT INTO actions SELECT {_ACTION}, NULL, NULL, checksum({_ACTION}, NULL, NULL) "
        f"+ (checksum != checksum({_ACTION}, {_ANCHOR})) FROM anchors",
    )
    yield from zip(schema.index_statements() if in_place else ())


def _from_format_1(in_place: bool) -> Iterator[tuple[Any, ...]]:
    for table in ("layouts", "names", "blocks"):
        yield (schema.table_statement(table, temporary=not in_place),)
    for row in enumerate([layout_of(_RECORD).encode(), _STATE.serialize().to_pybytes()], 1):
        yield "INSERT INTO layouts VALUES (?1, ?2, checksum(?1, ?2))", *row
    for table, (gained, covered) in _TABLES.items():
        added = gained | {"checksum": "NULL"}
        if in_place:
            for name, default in added.items():
                yield (f"ALTER TABLE {table} ADD COLUMN {name} INTEGER DEFAULT {default}",)
            if covered:
                yield (f"UPDATE {table} SET checksum = checksum({covered})",)
        else:
            columns = ", ".join(f"{default} AS {name}" for name, default in added.items())
            yield (f"CREATE TEMP VIEW {table} AS SELECT *, {columns} FROM main.{table}",)
    if in_place:  # HL7 results that a number told apart become results of the one id.
        yield (
            "UPDATE results SET id = stem(id), ordinal = substr(id, length(stem(id)) + 2) - 1 "
            "WHERE number IN (SELECT number FROM results WHERE id IS NOT NULL AND version "
            "AND id GLOB '*|*|*|*|*[0-9]') AND stem(id) IN "
            "(SELECT id FROM results WHERE id IS NOT NULL AND version)",
        )


def stem(name: str) -> str | None:
    """An id without the number that format 1 added to it, if it has one."""
    match = re.match(NUMBERED_IN_FORMAT_1, name)
    return match["id"] if match else None
