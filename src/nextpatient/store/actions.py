"""The record of what people did: who, when and why, and where it falls among the results."""

import getpass
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa

from nextpatient.analysis.sentences import moment
from nextpatient.errors import InputError
from nextpatient.ledger.times import INSTANT
from nextpatient.store.database import Database
from nextpatient.store.indexes import look_up_among
from nextpatient.store.schema import ACTIONS

MOST_CHARACTERS = 2000
IN_LEDGER = ("accept", "reset")
"""These change a stream, so each also has a row of its own in the ledger."""
ATTENDING = ("acknowledge", *IN_LEDGER)
"""Whoever does one of these to an alarm has seen it."""

SCHEMA = pa.schema(
    [("received", INSTANT)]
    + [(name, pa.string()) for name in ("stage", "by", "note", "alarm_id", "change")]
)
"""An action as the audit trail shows it."""

_DONE = {
    "acknowledge": "acknowledged this alarm",
    "accept": "accepted the new level",
    "mark": "added a mark",
    "reset": "reset this stream",
    "threshold": "changed the thresholds",
}


class Action(NamedTuple):
    """A row of the table `actions`. It was made when the ledger had reached `number`."""

    serial: int
    number: int
    name: bytes | None
    received: int
    stage: str
    by: str
    note: str
    change: str | None
    alarm_id: str | None
    incident: str | None
    """The id of its incident. In format 2, a correction could change an alarm's id or remove it."""
    request: str | None

    def is_on(self, name: bytes, stages: Collection[str]) -> bool:
        """Whether it is one of some kinds of action on a stream."""
        return self.name == name and self.stage in stages


class Request(NamedTuple):
    """What makes an action safe to send again, and to send while others are at work."""

    token: str | None = None
    """An action with this token is done only once."""
    after: int | None = None
    """The serial of the last action that its sender knew of."""

    def refuse_if_overtaken(
        self, database: Database, is_rival: Callable[[Action], bool], zone: str | None
    ) -> None:
        """Within a write: refuse it if its sender has not heard of a rival action."""
        if self.after is not None:
            for done in filter(is_rival, reversed(read(database, "WHERE serial > ?", self.after))):
                raise OvertakenError.by(done, zone)


class OvertakenError(InputError):
    """Someone has just done what was asked for, or something that it would undo."""

    @classmethod
    def by(cls, action: Action, zone: str | None) -> "OvertakenError":
        """The refusal that says who did what."""
        when = moment(datetime.fromtimestamp(action.received / 1e6, UTC), zone)
        change = (action.change or "").replace("_", " ")
        details = [*filter(None, (change, action.note and f"“{action.note}”"))]
        return cls(": ".join([f"{action.by} {_DONE[action.stage]} on {when}", *details]))


def record(
    database: Database,
    stage: str,
    name: bytes | None,
    by: str | None,
    note: str,
    *,
    alarm_id: str | None = None,
    change: str | None = None,
    token: str | None = None,
) -> None:
    """Within a write: add an action on one stream, or with no `name` on the whole store."""
    who, why = name_given(by), note.strip()
    if not who:
        raise InputError("say who is doing this: give your name")
    if max(len(who), len(why)) > MOST_CHARACTERS:
        raise InputError(
            f"a name and a note may each have {MOST_CHARACTERS:,} characters: shorten them"
        )
    row: dict[str, Any] = {"serial": last_serial(database) + 1, "number": database.last_number()}
    row |= {"name": name, "received": time.time_ns() // 1000, "stage": stage}
    row |= {"who": who, "note": why, "change": change, "request": token}
    row |= {"alarm_id": alarm_id, "incident": alarm_id}
    database.insert("actions", {column: [cell] for column, cell in row.items()})


def link(database: Database, action: Action, incident: str) -> None:
    """Say which incident an action of format 2 was on."""
    row = action._replace(incident=incident)._asdict()
    row["who"] = row.pop("by")
    database.insert("actions", {column: [cell] for column, cell in row.items()}, "serial")


def name_given(by: str | None) -> str:
    """Who is acting, by default the user of this process. In a container they may have no name."""
    try:
        return (getpass.getuser() if by is None else by).strip()
    except (KeyError, OSError):
        return "unknown user"


def last_serial(database: Database) -> int:
    """How many actions there have been."""
    return int(database.one("SELECT coalesce(max(serial), 0) FROM actions")[0])


def read(database: Database, where: str = "", *parameters: object) -> list[Action]:
    """Some of the actions, in order."""
    return _in_order(database, database.all(f"SELECT * FROM actions {where}", *parameters))


def of_streams(database: Database, names: Sequence[bytes]) -> list[Action]:
    """The actions on some streams, in order."""
    return _in_order(database, look_up_among(database, ACTIONS, names))


def as_batch(actions: Iterable[Action]) -> pa.RecordBatch:
    """Some actions with the columns of `SCHEMA`."""
    rows = [action._asdict() | {"note": action.note or None} for action in actions]
    return pa.RecordBatch.from_pylist(rows, SCHEMA)


def _in_order(database: Database, found: list[Any]) -> list[Action]:
    return sorted(map(Action._make, zip(*database.checked("actions", found).values(), strict=True)))
