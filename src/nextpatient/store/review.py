"""One commit of a store, for those who look into its alarms and its streams."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import only
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError
from nextpatient.ledger import relearning
from nextpatient.store import actions, incidents, reading, rebuilding
from nextpatient.store.actions import Action
from nextpatient.store.database import Database
from nextpatient.store.incidents import Incident
from nextpatient.store.ledger import StoredLedger
from nextpatient.store.numbering import COUNTED, Moment
from nextpatient.store.settings import of_the_model, read_settings

FORECAST = tuple(
    prefix + name
    for prefix in ("", "calibrated_")
    for name in ("lower", "upper", "p_exceed", "p_below")
)


class Stretch(NamedTuple):
    """Some results of a stream in order, and the unit that it then had."""

    unit: str
    results: pa.RecordBatch
    """Each has its `n`, `place`, `status`, `result` and `censoring`, and the `FORECAST` of it."""


class Review:
    """Reads within a transaction of a database."""

    def __init__(self, database: Database) -> None:
        self.database, self.stored = database, read_settings(database)

    def incidents(self, names: Sequence[bytes] | None = None) -> list[Incident]:
        """Those of some streams or of all, in order, with their sizes as they are now."""
        database = self._with_incidents
        found = incidents.read(database) if names is None else incidents.of_streams(database, names)
        # Sizes change with each result, so they are not written until the monitor lets go of them.
        if sharpening := {each.name: each for each in found if each.sharpens}:
            streams = Streams(of_the_model(self.stored))
            for states in reading.states(database, [*sharpening]):
                for name, slot in zip(states["name"], streams.restore(states), strict=True):
                    for alarm in incidents.monitored(streams, int(slot))[-1:]:
                        sharpening[name.as_py()].sharpen(alarm)
        return found

    def find(self, alarm_id: str) -> Incident:
        """The incident that has an id, or was acted on under it before an upgrade."""
        database, query = self._with_incidents, "WHERE alarm_id = ? AND incident IS NOT NULL"
        for each in (
            alarm_id,
            *(done.incident for done in actions.read(database, query, alarm_id)),
        ):
            for incident in incidents.read(database, "WHERE alarm_id = ?", each):
                return incident
        raise InputError(
            f"there is no alarm {alarm_id[:40]!r}: `nextpatient alarms --all` lists the ids"
        )

    def actions(self, names: Sequence[bytes]) -> list[Action]:
        """The actions on some streams, in order."""
        return actions.of_streams(self._with_incidents, names)

    def course(self, name: bytes, last: int | None = None) -> Iterator[Stretch]:
        """A stream's results as they now stand, or its `last` few, in bounded memory.

        The audit trail says what was emitted at the time, which a correction or a change of
        settings may since have overtaken. So they are learned again, as for a correction.
        """
        ledger = StoredLedger(self.database, self.stored, patients=False)
        streams, slot, first = ledger.streams, ledger.open_one(name), 1
        if last and len(latest := Moment(ledger, slot, ledger.count).latest(last)) == last:
            first = int(latest["place"][0])
        # These are the columns that the store logs, so a service has compiled them already.
        slices, columns = ledger.go_back(slot, first), ledger.logged
        n, before = (
            int(streams.ranked(only(slot))[0]),
            streams.forecasts(only(slot), columns),
        )
        for entries in slices:
            for part, emitted in relearning.replay(streams, entries, columns):
                counted = np.isin(filled(emitted["status"], 0), COUNTED)
                numbers, forecasts = n + counted.cumsum(), pa.concat_batches([before, emitted])
                n, before = n + int(counted.sum()), forecasts[-1:]
                shown = np.flatnonzero(counted & (part["place"] >= first))
                found = {"n": numbers[shown], "place": part["place"][shown]}
                found |= {it: emitted[it].take(shown) for it in ("status", "result", "censoring")}
                for column in FORECAST:
                    unset = pa.nulls(len(shown), pa.float64())
                    found[column] = forecasts[column].take(shown) if column in columns else unset
                yield Stretch(streams.unit_of(slot), pa.record_batch(found))

    @cached_property
    def _with_incidents(self) -> Database:
        if self.database.is_outdated:
            rebuilding.record_old_alarms(self.database)
        return self.database
