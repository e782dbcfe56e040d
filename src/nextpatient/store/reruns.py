"""The results that an incident may have spoilt, as they were reported, and what has become of each.

The list is read from rows of the ledger, which never change, so no relearning can alter it.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import filled
from nextpatient.engine.streams import Streams
from nextpatient.ledger.entries import blank_entries
from nextpatient.ledger.rules import CORRECTED
from nextpatient.settings import Settings
from nextpatient.store import actions, cells, reading, results
from nextpatient.store.database import Database
from nextpatient.store.incidents import Incident
from nextpatient.store.numbering import COUNTED
from nextpatient.store.settings import of_the_model

_CHUNK_ROWS = 8192
_AS_REPORTED = ("number", "id", "patient", "time", "value", "unit", "result", "status")
# A correction may have moved a row of another stream into this one.
_SPAN = "SELECT * FROM results WHERE number BETWEEN ? AND ? AND (name = ? OR until) ORDER BY number"


def listed(database: Database, incident: Incident, settings: Settings) -> Iterator[pa.RecordBatch]:
    """An incident's list after the key columns, in at least one batch. Times are local."""
    local = pa.timestamp("us", settings.timezone or "UTC")
    now, n = database.last_number(), incident.first_n - 1
    last = now if incident.last is None else incident.last
    done = actions.of_streams(database, [incident.name])
    marks = [each for each in done if each.stage == "mark" and each.number >= incident.first]
    marked = actions.as_batch(marks)
    chunks = database.chunks(_CHUNK_ROWS, _SPAN, incident.first, last, incident.name)
    for chunk in chain([next(chunks, [])], chunks):
        found = _reported(database, incident, chunk)
        rows = reading.with_patients_named(database, database.checked("results", found))
        places, statuses = filled(rows["place"], 0), filled(rows["status"], COUNTED[0])
        counted = np.isin(statuses, [*COUNTED, CORRECTED])
        mark = np.searchsorted([each.number for each in marks], places) - 1
        after = marked.take(pa.array(mark, mask=mark < 0))
        columns = {"n": pa.array(n + counted.cumsum(), mask=~counted)}
        columns |= {name: rows[name] for name in _AS_REPORTED}
        columns["result"] = _converted(database, settings, found, rows, counted)
        columns["raised_it"] = pa.array((incident.began <= places) & (places <= incident.raised))
        columns |= _reruns(database, found, rows, now)
        columns |= {"after_mark": after["note"], "mark_time": after["received"]}
        columns["outcome"] = pa.repeat(pa.scalar(incident.outcome, pa.string()), len(rows))
        columns["ended_time"] = pa.repeat(pa.scalar(incident.ended_time, local), len(rows))
        columns |= {name: columns[name].cast(local) for name in ("time", "rerun_time", "mark_time")}
        n += int(counted.sum())
        yield reading.after_keys([incident.name] * len(rows), pa.record_batch(columns), settings)


def _reported(database: Database, incident: Incident, found: Sequence[Any]) -> list[Any]:
    """For each place among some rows, the number that had been reported when an incident opened."""
    rows = database.checked("results", found)
    places = cells.records_in(database, rows, blank_entries(1))["place"]
    found = results.succeeded(
        database, [*compress(found, places == rows["number"])], incident.opened
    )
    rows = database.checked("results", found)
    entries = cells.records_in(database, rows, blank_entries(1))
    own = np.array([name == incident.name for name in rows["name"]], np.bool_)
    return [*compress(found, own & (entries["place"] > 0) & ~np.isnan(entries["value"]))]


def _converted(
    database: Database,
    settings: Settings,
    found: Sequence[Any],
    rows: pa.RecordBatch,
    counted: Any,
) -> pa.Array:
    """Some rows' results in the stream's unit. None was emitted for a correction."""
    if not (lacking := counted & np.asarray(pc.is_null(rows["result"]), np.bool_)).any():
        return rows["result"]
    streams = Streams(of_the_model(settings))
    entries = results.read_entries(database, database.checked("results", found), streams)
    models = streams.models_of(entries["slot"].copy())
    values, _ = streams.units.convert_all(entries["value"], entries["unit"], models)
    return pc.if_else(lacking, values, rows["result"])


def _reruns(
    database: Database, found: Sequence[Any], rows: pa.RecordBatch, now: int
) -> dict[str, pa.Array]:
    """Whether each of some rows has since been corrected or withdrawn, to what, and when."""
    revised = np.asarray(pc.is_valid(rows["replaced_by"]), np.bool_)
    later = results.succeeded(database, [*compress(found, revised)], now)
    latest = reading.described(database, database.checked("results", later))
    has_value = pc.and_(pc.is_valid(latest["place"]), pc.is_valid(latest["value"]))
    columns = {
        "rerun": pc.if_else(has_value, "corrected", "withdrawn"),
        "rerun_value": pc.if_else(has_value, latest["value"], None),
        "rerun_unit": pc.if_else(has_value, latest["unit"], None),
        "rerun_time": latest["received"],
    }
    own = pa.array(revised.cumsum() - 1, mask=~revised)
    return {name: column.take(own) for name, column in columns.items()}
