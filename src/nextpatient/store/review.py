"""A store's alarms, with the results behind them and the actions taken on them.

An alarm's id comes from its `n`, which a correction can move. So an action is tied to an `Anchor`:
the stretch of the ledger over which its alarm stood. That stretch runs on for as long as the rows
that came after it were emitted with a drift and with no new alarm. The action belongs to whichever
alarm now stands within the stretch, and so never to one that was raised after the drift had gone.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.alarms import id_of
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError
from nextpatient.store import actions, reading
from nextpatient.store.actions import Action, Anchor
from nextpatient.store.database import Database
from nextpatient.store.history import Histories, History, count_up_to
from nextpatient.store.settings import of_the_model, read_settings

Alarm = dict[str, Any]
"""A row of `alarms`, with its stream's `name` in place of the key columns."""

_AFFECTED = ("n", "number", "id", "patient", "time", "value", "unit", "result", "status")
_FURTHEST_MOVE = 500  # How far from its present `n` an alarm's earlier ids are looked for.


class Review:
    """One commit of a store, to be read."""

    def __init__(self, database: Database, histories: Histories) -> None:
        self.database, self._histories = database, histories
        self.stored = read_settings(database)

    def history(self, name: bytes, enough: Callable[[History], bool] | None = None) -> History:
        """A stream's history, going back far `enough` or else to its beginning."""
        return self._histories.read(self.database, name, enough)

    def alarms(self, name: bytes) -> list[Alarm]:
        """A stream's alarms, in order."""
        return [*self._alarms("WHERE name = ?", name)]

    def followed(self, name: bytes, done: Sequence[Action]) -> list[Action]:
        """Some actions on a stream, in which each alarm has the id that it has now, or none."""
        found = [*done]
        if not (anchors := [action.anchor for action in found if action.anchor]):
            return found
        alarms, earliest = self.alarms(name), min(anchor.raised for anchor in anchors)
        history = self.history(name, lambda history: history.start < earliest)
        for at, action in enumerate(found):
            if action.anchor:
                alarm = _follow(action.anchor, alarms, history)
                anchor = action.anchor._replace(alarm_id=alarm["alarm_id"]) if alarm else None
                found[at] = action._replace(anchor=anchor)
        return found

    def anchor(self, alarm: Alarm) -> Anchor:
        """Where in the ledger an alarm has stood so far."""
        history = self.history(alarm["name"], lambda history: history.reaches(alarm["n"]))
        return Anchor(alarm["alarm_id"], alarm["kind"], *_stretch(alarm, history))

    def was_raised_after(self, alarm: Alarm, number: int) -> bool:
        """Whether the result that raised an alarm came after a row of the ledger."""
        history = self.history(
            alarm["name"], lambda history: history.start <= number or history.reaches(alarm["n"])
        )
        return history.place_of(alarm["n"]) > number

    def find(self, alarm_id: str) -> Alarm:
        """The alarm that has an id, or had it before a correction or a rebuild moved it."""
        alarms = [*self._alarms()]
        for alarm in alarms:
            if alarm["alarm_id"] == alarm_id:
                return alarm
        for name, anchor in self._earlier_anchors(alarm_id, alarms):
            history = self.history(name, lambda history: history.start < anchor.raised)  # noqa: B023
            if moved := _follow(anchor, self.alarms(name), history):
                return moved
            break
        raise InputError(
            f"there is no alarm {alarm_id[:40]!r}, or corrections have removed it: "
            "`nextpatient alarms --all` lists the ids"
        )

    def affected(self, alarm: Alarm) -> pa.RecordBatch:
        """The results from an alarm's earliest start until it ended, after the key columns."""
        first = alarm["earliest_start"]
        results = self.history(alarm["name"], lambda history: history.reaches(first)).results
        start, stop = count_up_to(results["n"], [first - 1, alarm["ended"] or np.inf])
        columns = [results[name][start:stop].combine_chunks() for name in _AFFECTED]
        batch = pa.record_batch(columns, _AFFECTED)
        return reading.after_keys([alarm["name"]] * len(batch), batch, self.stored)

    def _alarms(self, where: str = "", *parameters: object) -> Iterator[Alarm]:
        if self.stored.anywhere("monitor"):
            for states in reading.states(self.database, where, *parameters):
                streams = Streams(of_the_model(self.stored))
                yield from reading.alarms_of(streams, streams.restore(states)).to_pylist()

    def _earlier_anchors(
        self, alarm_id: str, alarms: Sequence[Alarm]
    ) -> Iterator[tuple[bytes, Anchor]]:
        """Where an id was acted on, or failing that the result whose `n` it was made from."""
        for action in actions.read(self.database, "WHERE alarm_id = ?", alarm_id)[::-1]:
            if action.anchor:
                yield action.name or b"", action.anchor
        for alarm in alarms:
            for n in range(max(alarm["n"] - _FURTHEST_MOVE, 1), alarm["n"] + _FURTHEST_MOVE):
                if id_of(alarm["name"], n) == alarm_id:
                    history = self.history(alarm["name"], lambda each: each.reaches(n))  # noqa: B023
                    place = history.place_of(n)
                    yield alarm["name"], Anchor(alarm_id, "", place, place)


def _stretch(alarm: Alarm, history: History) -> tuple[int, int]:
    """The places of the first and last results at which an alarm stood."""
    last = np.inf if alarm["ended"] is None else max(alarm["n"], alarm["ended"] - 1)
    return history.place_of(alarm["n"]), history.place_of(last)


def _follow(anchor: Anchor, alarms: Sequence[Alarm], history: History) -> Alarm | None:
    """The alarm that an anchored one has become, if corrections have not removed it."""
    later = history.rows.slice(count_up_to(history.rows["number"], anchor.through))
    gone = pc.or_(pc.is_null(later["drift"]), pc.is_valid(later["alarm"]))
    end = later["number"][at].as_py() if (at := pc.index(gone, True).as_py()) >= 0 else np.inf
    within = []
    for alarm in alarms:
        first, last = _stretch(alarm, history)
        if anchor.raised <= last and first < end and not _opposed(alarm["kind"], anchor.kind):
            within.append(alarm)
    return min(within, key=lambda alarm: alarm["kind"] != anchor.kind, default=None)


def _opposed(kind: str, other: str) -> bool:
    return kind != other and kind.partition("_")[0] == other.partition("_")[0]
