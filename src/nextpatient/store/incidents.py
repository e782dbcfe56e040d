"""The record of a store's alarms. Once one is raised, people are told and act, so it stays.

A correction, a rebuild or another release may make the monitor find other alarms in the same
results. So an incident keeps its own description, and says where it lies by places in the ledger,
which nothing changes.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from nextpatient.engine.streams import Streams
from nextpatient.ledger.flow import relabelled
from nextpatient.settings import Settings
from nextpatient.settings.columns import ALARMS
from nextpatient.store.database import Database
from nextpatient.store.indexes import look_up, look_up_among
from nextpatient.store.schema import INCIDENTS

Alarm = dict[str, Any]
"""A row of `Streams.alarms` without its key columns. Times are in microseconds."""

ACCEPTED, CORRECTED, RECOVERED = "accepted", "corrected", "recovered"
RESET, SUPERSEDED = "reset", "superseded"
NO_DRIFT = -1

_SETTLED = ("alarm_id", "n", "time", "start", "start_time", "earliest_start", "ended", "outcome")


class Evidence(msgspec.Struct):
    """What a stream's latest results say of an incident that the monitor disagrees with."""

    baseline: list[float]
    """Some results from before it, in order of size."""
    for_fault: float = 0.0
    for_baseline: float = 0.0
    since: int = 0
    """The place after which the results that count towards `for_fault` came."""


class Incident(msgspec.Struct, kw_only=True):
    """An alarm that a store has raised."""

    serial: int = 0
    name: bytes
    unit: str
    """That of its stream at the time."""
    alarm: Alarm
    opened: int
    """The number that the ledger had reached when this was recorded."""

    # These are places. One that lies before the ledger, in a saved state, is 0.
    first: int
    """Where its rerun list begins."""
    first_n: int
    """The `n` of the first result on that list."""
    began: int
    raised: int
    last: int | None = None
    """Where its rerun list ends, once the incident has ended."""
    accepted: list[int] = []
    """The places after which its level is made the baseline, whenever its stream is relearned."""

    ended_time: int | None = None
    historic: bool = False
    """Whether it was over before it was recorded, as at an upgrade, and so needs no attention."""
    seen: bool = False
    """Whether the alarm that stands in the monitor is this one."""
    sharpens: bool = False
    """Whether that alarm still rests on the same results, so that its sizes are this one's."""
    undermined: int = 0
    """The number of the last correction that took away results on which this was raised."""
    evidence: Evidence | None = None

    @property
    def alarm_id(self) -> str:
        return str(self.alarm["alarm_id"])

    @property
    def outcome(self) -> str | None:
        outcome: str | None = self.alarm["outcome"]
        return outcome

    @property
    def is_open(self) -> bool:
        """Whether it stands, in the record or in the monitor."""
        return self.seen or not self.outcome

    @property
    def is_disputed(self) -> bool:
        """Whether it stands in only one of them."""
        return self.seen == bool(self.outcome) and self.outcome != ACCEPTED

    def reaches(self, place: int) -> bool:
        """Whether it had not ended before a place."""
        return self.last is None or self.last >= place

    def sharpen(self, alarm: Alarm) -> None:
        """Take the kind and the sizes that the monitor now gives it."""
        self.alarm |= {name: cell for name, cell in alarm.items() if name not in _SETTLED}

    def end(self, outcome: str, n: int, place: int, time: int | None) -> None:
        """End it at a result, or at an action."""
        self.alarm |= {"outcome": outcome, "ended": max(n, self.alarm["n"])}
        self.last, self.ended_time = place, time
        self.seen, self.sharpens, self.evidence = False, False, None
        if outcome == ACCEPTED and place:
            self.accepted = [place]


_decode = msgspec.msgpack.Decoder(Incident).decode


def read(database: Database, where: str = "", *parameters: object) -> list[Incident]:
    """Some of the incidents, in the order of `in_order`."""
    return _decoded(database, database.all(f"SELECT * FROM incidents {where}", *parameters))


def of_streams(database: Database, names: Sequence[bytes]) -> list[Incident]:
    """The incidents of some streams, in the order of `in_order`."""
    return _decoded(database, look_up_among(database, INCIDENTS, names))


def standing_id(database: Database, name: bytes) -> str | None:
    """The id of a stream's standing incident."""
    return next((each.alarm_id for each in of_streams(database, [name]) if not each.outcome), None)


def in_order(incidents: Iterable[Incident]) -> list[Incident]:
    """By stream, and then as they were raised, with any that stands last."""
    return sorted(incidents, key=lambda it: (it.name, not it.outcome, it.raised, it.serial))


def acceptances(database: Database, name: bytes, number: int) -> list[int]:
    """The places, from a number on, after which a stream's level has been accepted."""
    found = look_up(database, INCIDENTS, "name = ? AND accepted >= ?", name, number)
    return sorted(at for each in _decoded(database, found) for at in each.accepted if at >= number)


def last_serial(database: Database) -> int:
    """How many incidents there have been."""
    return int(database.one("SELECT coalesce(max(serial), 0) FROM incidents")[0])


def write(database: Database, incidents: Sequence[Incident]) -> None:
    """Add or replace some incidents. New ones get their serials."""
    new = [incident for incident in incidents if not incident.serial]
    for serial, incident in enumerate(new, last_serial(database) + 1):
        incident.serial = serial
    columns: dict[str, list[Any]] = {
        "serial": [each.serial for each in incidents],
        "name": [each.name for each in incidents],
        "alarm_id": [each.alarm_id for each in incidents],
        "open": [int(each.is_open) for each in incidents],
        "accepted": [max(each.accepted, default=None) for each in incidents],
        "record": [*map(msgspec.msgpack.encode, incidents)],
    }
    database.insert("incidents", columns, replacing="serial")


def are_opposed(kind: str, other: str) -> bool:
    """Whether two kinds of alarm say opposite things of the level, or of the spread."""
    return kind != other and kind.partition("_")[0] == other.partition("_")[0]


def monitored(streams: Streams, slot: int) -> list[Alarm]:
    """The alarms that a stream's monitor now has, which are none if it is off."""
    if "alarm" not in streams.settings.available:
        return []
    table = streams.alarms(np.array([slot], np.uint32))
    columns = {
        name: table[name].cast(pa.int64()) if pa.types.is_timestamp(kind) else table[name]
        for name, kind in _types().items()
    }
    return [*pa.table(columns).to_pylist()]


def drifts(incidents: Iterable[Incident]) -> dict[bytes, int]:
    """The code of `drift` for those streams whose monitor may say otherwise than their record."""
    return {
        each.name: NO_DRIFT if each.outcome else ALARMS.index(each.alarm["kind"])
        for each in in_order(incidents)
        if each.is_open and not each.sharpens
    }


def with_drift(
    forecasts: pa.RecordBatch, names: Sequence[bytes], incidents: Iterable[Incident]
) -> pa.RecordBatch:
    """The forecasts of some streams, with the `drift` that their incidents give them."""
    if not (codes := drifts(incidents)) or "drift" not in forecasts.schema.names:
        return forecasts
    rows = [row for row, name in enumerate(names) if name in codes]
    return relabelled(forecasts, "drift", rows, [codes[names[row]] for row in rows])


def as_batch(incidents: Sequence[Incident]) -> pa.RecordBatch:
    """Some incidents with the columns of `Streams.alarms`, less the key's."""
    columns = {}
    for name, blank in zip(_types(), _no_alarms().columns, strict=True):
        cells = [incident.alarm.get(name) for incident in incidents]
        if pa.types.is_dictionary(blank.type):
            known = blank.combine_chunks().dictionary.to_pylist()
            labels = [*dict.fromkeys([*known, *filter(None, cells)])]
            codes = pa.array([cell and labels.index(cell) for cell in cells], blank.type.index_type)
            columns[name] = pa.DictionaryArray.from_arrays(codes, pa.array(labels, pa.string()))
        else:
            columns[name] = pa.array(cells, blank.type)
    return pa.record_batch(columns)


def _decoded(database: Database, rows: list[Any]) -> list[Incident]:
    return in_order(map(_decode, database.checked("incidents", rows)["record"]))


@functools.cache
def _no_alarms() -> pa.Table:
    return Streams(Settings.parse(monitor=True)).alarms(np.zeros(0, np.uint32))


@functools.cache
def _types() -> dict[str, pa.DataType]:
    return {field.name: field.type for field in _no_alarms().schema}
