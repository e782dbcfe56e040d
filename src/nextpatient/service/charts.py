"""What the page draws of one stream. However long its history, the work takes bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.analysis.sentences import model_leads
from nextpatient.engine.arrays import filled
from nextpatient.engine.units import canonical
from nextpatient.formats.rendering import json_objects
from nextpatient.model.exceedance import is_beyond
from nextpatient.model.types import BELOW, Integers
from nextpatient.service import wording
from nextpatient.settings import StreamSettings
from nextpatient.store import actions, activity, reading, results
from nextpatient.store.database import Database
from nextpatient.store.review import Review

MOST_POINTS, MOST_LISTED = 1200, 200

_SHOWN = ("number", "id", "patient", "time", "value", "unit")
_OF_REFUSED = ("number", "id", "time", "value", "unit", "status")

Objects = list[dict[str, Any]]


def chart(
    review: Review, name: bytes, limits: StreamSettings, last: int | None, zone: str | None = None
) -> dict[str, Any]:
    """A stream's `last` results or all, with the alarms, corrections and actions among them.

    Results from before a reset are left out if they were in another unit.
    """
    database = review.database
    found, done = review.incidents([name])[-MOST_LISTED:], review.actions([name])[-MOST_LISTED:]
    replaced = results.last_replaced(database, name, MOST_LISTED)
    old = reading.described(database, database.checked("results", replaced))
    spans = [(each.began, each.raised, each.last or 0) for each in found]
    places = [*(each.number for each in done), *old["place"].to_pylist(), *np.ravel(spans)]

    outline, unit, earlier_unit, now = _Outline(limits, places), "", None, ""
    for now, stretch in review.course(name, last):
        if now and unit and canonical(now) != canonical(unit):
            outline, earlier_unit = _Outline(limits, places), unit
        unit = now or unit
        outline.add(stretch)
    first = outline.first_place if earlier_unit or outline.total == last else 0
    n_at = outline.n_at()

    alarms = [
        {"alarm_id": each.alarm_id, "summary": wording.summary(each, zone)}
        | {"start": n_at[each.began], "n": n_at[each.raised]}
        | {"ended": None if each.last is None else n_at[each.last]}
        for each in found
        if each.reaches(first)
    ]
    done = [each for each in done if each.number >= first or earlier_unit]
    placed = pa.array([n_at[each.number] for each in done], pa.int64())
    return {
        "total": outline.total,
        "earlier_unit": earlier_unit,
        "results": wording.with_units_shown(_points(database, outline, limits)),
        "crossings": outline.crossings,
        "alarms": alarms,
        "corrections": wording.with_units_shown(_corrections(database, name, old, first, n_at)),
        "actions": json_objects(actions.as_batch(done).append_column("n", placed)),
        "refused": wording.with_units_shown(_refused(database, name, now, limits)),
    }


class _Outline:
    """All of a few results, or else the lowest, the highest and the two ends of each short run."""

    def __init__(self, limits: StreamSettings, places: list[int]) -> None:
        self.total = self.first_place = self._earlier = 0
        self.points: pa.RecordBatch | None = None
        self.crossings: dict[str, dict[str, Any]] = {}
        self._limits, self._run = limits, 1
        self._places = np.array(places, np.int64)
        self._counts = np.zeros(len(places), np.int64)

    def add(self, stretch: pa.RecordBatch) -> None:
        """Take in the next results."""
        if not len(stretch):
            return
        places = stretch["place"].to_numpy()
        if not self.total:
            self.first_place, self._earlier = int(places[0]), stretch["n"][0].as_py() - 1
        self.total += len(stretch)
        self._counts += np.searchsorted(places, self._places, "right")
        stretch = stretch.append_column("crossed", pa.array(self._count_crossings(stretch)))
        points = stretch if self.points is None else pa.concat_batches([self.points, stretch])
        # Each run is two of the last ones, so the points that those kept are enough to choose from.
        while self.total > MOST_POINTS and 4 * -(-self.total // self._run) > MOST_POINTS:
            self._run *= 2
        runs = (points["n"].to_numpy() - self._earlier - 1) // self._run
        self.points = points.take(_extremes(runs, points["result"].to_numpy()))

    def n_at(self) -> dict[int, int]:
        """For each of the places that were given, the `n` of the last result up to it."""
        return dict(
            zip(self._places.tolist(), (self._earlier + self._counts).tolist(), strict=True)
        )

    def _count_crossings(self, stretch: pa.RecordBatch) -> NDArray[np.bool_]:
        """Count those that crossed each limit, and those expected to. Returns which did."""
        values, kinds = stretch["result"].to_numpy(), filled(stretch["censoring"], -BELOW) + BELOW
        crossed, limits = np.zeros(len(stretch), np.bool_), self._limits
        sides = ("p_exceed", limits.threshold, 1), ("p_below", limits.lower_threshold, -1)
        for chance, limit, side in sides:
            if limit is None:
                continue
            certainly, possibly = is_beyond(values, kinds, limit, side)
            known = (certainly == possibly) & np.asarray(pc.is_valid(stretch[chance]), np.bool_)
            crossed |= certainly
            added = {
                "results": int(known.sum()),
                "observed": int((known & certainly).sum()),
                "model": pc.sum(stretch[chance].filter(known)).as_py(),
                "calibrated": pc.sum(stretch[f"calibrated_{chance}"].filter(known)).as_py(),
            }
            counts = self.crossings.setdefault(chance, dict.fromkeys(added))
            counts |= {n: (counts[n] or 0) + more for n, more in added.items() if more is not None}
        return crossed


def _extremes(runs: Integers, values: Any) -> Integers:
    """Where the first, the last, the lowest and the highest of each run are."""
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    lasts, by_size = np.append(firsts[1:], len(runs)) - 1, np.lexsort((values, runs))
    return np.unique([firsts, lasts, by_size[firsts], by_size[lasts]])


def _points(database: Database, outline: _Outline, limits: StreamSettings) -> Objects:
    if (points := outline.points) is None:
        return []
    originals = results.numbered(database, points["place"].to_pylist())
    found = results.succeeded(database, originals, database.last_number())
    rows = reading.with_patients_named(database, database.checked("results", found))
    columns = {"n": points["n"]} | {name: rows[name] for name in _SHOWN}
    columns |= {name: points[name] for name in ("status", "result", "censoring", "crossed")}
    for end in ("lower", "upper"):
        columns[end] = points[end if model_leads(limits) else f"calibrated_{end}"]
    return json_objects(pa.record_batch(columns))


def _corrections(
    database: Database, name: bytes, old: pa.RecordBatch, first: int, n_at: dict[int, int]
) -> Iterator[dict[str, Any]]:
    """Some results that were replaced or withdrawn, each with what became of it."""
    found = database.checked("results", results.numbered(database, old["replaced_by"].to_pylist()))
    later = json_objects(reading.described(database, found))
    for was, now, owner in zip(json_objects(old), later, found["name"], strict=True):
        if was["place"] >= first:
            yield (
                {"n": n_at[was["place"]], "new_moved": owner != name}
                | {each: was[each] for each in ("id", "time", "value", "unit", "result")}
                | {f"new_{each}": now[each] for each in ("value", "unit", "stage", "received")}
            )


def _refused(
    database: Database, name: bytes, unit: str, limits: StreamSettings
) -> Iterator[dict[str, Any]]:
    for row in json_objects(activity.refused(database, name)):
        reason, remedy = wording.refusal(row, unit, limits)
        yield {each: row[each] for each in _OF_REFUSED} | {"reason": reason, "remedy": remedy}
