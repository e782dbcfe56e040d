"""What the page draws of one stream. However long its history, the answer stays small."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.formats.rendering import json_objects
from nextpatient.settings import StreamSettings
from nextpatient.store import actions, reading
from nextpatient.store.history import History, count_up_to
from nextpatient.store.review import Review

MOST_POINTS, MOST_LISTED = 1200, 200

_SHOWN = ("n", "number", "id", "patient", "time", "value", "unit", "status", "result")


def chart(review: Review, name: bytes, limits: StreamSettings, last: int | None) -> dict[str, Any]:
    """A stream's `last` results or all of them, with the corrections and actions among them."""
    history = review.history(name, (lambda each: len(each.results) >= last) if last else None)
    results = history.results.slice(max(len(history.results) - (last or np.inf), 0))
    whole = history.start == 0 and len(results) == len(history.results)
    first = 0 if whole else results["place"][0].as_py()

    points = results.take(_outline(results["result"].to_numpy()))
    columns = {name: points[name] for name in (*_SHOWN, "censoring")}
    columns |= {
        end: pc.coalesce(points[f"calibrated_{end}"], points[end]) for end in ("lower", "upper")
    }
    done = actions.read(review.database, "WHERE name = ? AND number >= ?", name, first)
    done = done[-MOST_LISTED:]
    placed = _n_at(history, [action.number for action in done])
    return {
        "total": len(results),
        "results": _objects(pa.table(columns)),
        "crossings": crossings(results, limits),
        "corrections": _corrections(review, name, history, first),
        "actions": json_objects(actions.as_batch(done).append_column("n", placed)),
    }


def crossings(results: pa.Table, limits: StreamSettings) -> dict[str, dict[str, Any]]:
    """For each limit, how many results crossed it and how many each forecast expected to."""
    counts, values = {}, results["result"].to_numpy()
    above, below = (
        np.asarray(pc.is_in(results["censoring"], pa.array([side]))) for side in ("above", "below")
    )
    for chance, limit, sign, beyond, short in (
        ("p_exceed", limits.threshold, 1, above, below),
        ("p_below", limits.lower_threshold, -1, below, above),
    ):
        if limit is not None:
            past = sign * (values - limit)
            # A result of "<10" does not say whether it crossed 5.
            known = ~(beyond & (past < 0)) & ~(short & (past > 0))
            known &= np.asarray(pc.is_valid(results[chance]))
            counts[chance] = {
                "results": int(known.sum()),
                "observed": int(np.count_nonzero(known & ((past > 0) | beyond))),
                "model": pc.sum(results[chance].filter(known)).as_py(),
                "calibrated": pc.sum(results[f"calibrated_{chance}"].filter(known)).as_py(),
            }
    return counts


def _outline(values: Any) -> Any:
    """All of a few results, or else the lowest, the highest and two others of each short run."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    edges = np.linspace(0, len(values), MOST_POINTS // 4 + 1).astype(int)
    chosen = [
        (start + values[start:stop].argmin(), start + values[start:stop].argmax(), start, stop - 1)
        for start, stop in pairwise(edges)
    ]
    return np.unique(chosen)


def _corrections(review: Review, name: bytes, history: History, first: int) -> list[dict[str, Any]]:
    """The latest results that were replaced or withdrawn, each with what became of it."""
    rows, database = history.rows, review.database
    old = rows.filter(pc.is_valid(rows["replaced_by"]) if len(rows) else [])
    old = old.filter(pc.greater_equal(old["place"], first)).sort_by("replaced_by")[-MOST_LISTED:]
    query = "SELECT * FROM results WHERE number IN"
    found = database.checked("results", database.among(query, old["replaced_by"].to_pylist()))
    new = reading.described(database, found)
    new = new.append_column("moved", pa.array([each != name for each in found["name"]], pa.bool_()))
    new = new.take(pc.index_in(old["replaced_by"].combine_chunks(), new["number"]))
    columns = {"n": _n_at(history, old["place"].to_numpy())}
    columns |= {each: old[each] for each in ("id", "time", "value", "unit", "result")}
    columns |= {
        f"new_{each}": new[each] for each in ("value", "unit", "stage", "moved", "received")
    }
    return _objects(pa.table(columns))


def _n_at(history: History, numbers: Any) -> pa.Array:
    """How many results stand up to each of some rows of the ledger."""
    earlier = history.results["n"][0].as_py() - 1 if len(history.results) else 0
    return pa.array(earlier + count_up_to(history.results["place"], numbers), pa.int64())


def _objects(table: pa.Table) -> list[dict[str, Any]]:
    return [row for batch in table.to_batches() for row in json_objects(batch)]
