"""The methods of `Store` that only read."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from nextpatient.errors import InputError, SettingsError
from nextpatient.settings import COLUMNS, Settings
from nextpatient.store import actions, incidents, reading, reruns, results
from nextpatient.store.database import Database
from nextpatient.store.review import Review
from nextpatient.store.settings import (
    of_the_model,
    read_settings,
)
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.single import Key
from nextpatient.updater.updater import ConjugateNormalUpdater


class Reader:
    """Answers from the last commit, on a connection that is not the writer's."""

    settings: Settings

    def __init__(self, path: Path, database: Database) -> None:
        self.path, self._reader = path, database
        self._forecaster: tuple[Settings, ConjugateNormalUpdater] | None = None

    def forecast(
        self,
        key: Key = None,
        patient: object = None,
        time: object = None,
        adjust_for: object = None,
    ) -> Forecast:
        """A stream's forecast as last committed, as `ConjugateNormalUpdater.forecast` gives it."""

        def without_patients() -> Forecast:
            updater = self._updater()
            for states in reading.states(self._reader, [name := updater.name_of(key)]):
                updater.streams.restore(states)
            return _with_recorded_drift(self._reader, name, updater.forecast(key))

        if patient is None and time is None and adjust_for is None:
            return self._reader.atomically(without_patients)
        with closing(self._long_read()) as database:
            name = self._reader.atomically(self._updater).name_of(key)
            forecast = reading.with_patients(database, [name]).forecast(
                key, patient, time, adjust_for
            )
            return _with_recorded_drift(database, name, forecast)

    def forecasts(self, columns: tuple[str, ...] | None = None) -> pa.Table:
        """The forecast of every key, as `ConjugateNormalUpdater.forecasts` gives it."""
        with closing(self._long_read()) as database:
            updater = reading.without_patients(database)
            streams, table = updater.streams, updater.forecasts(columns)
            names = streams.names(streams.in_order()).to_pylist()
            batch = pa.record_batch([each.combine_chunks() for each in table.columns], table.schema)
            found = incidents.read(database, "WHERE open")
            return pa.table(incidents.with_drift(batch, names, found))

    def alarms(self, key: Key = None) -> pa.Table:
        """The alarms that every stream or one has had, with the columns of the updater's `alarms`.

        Unlike the updater's, they stay as they were raised, whatever is corrected or rebuilt.
        """
        names = None if key is None else [self._reader.atomically(self._updater).name_of(key)]
        with self.review() as review:
            found = review.incidents(names)
        if not (found or review.stored.anywhere("monitor")):
            raise SettingsError("there are no alarms without the monitor: set monitor")
        names = [incident.name for incident in found]
        return pa.table(reading.after_keys(names, incidents.as_batch(found), review.stored))

    def affected(self, alarm_id: str) -> pa.Table:
        """The results from an alarm's `earliest_start` until it ended, which may need a rerun.

        Each is as it was reported, with the `number` of its row in the audit trail. `rerun` says
        whether it has since been corrected or withdrawn, and `after_mark` which mark it followed.
        """
        return pa.Table.from_batches(self.affected_batches(alarm_id))

    def affected_batches(self, alarm_id: str) -> Iterator[pa.RecordBatch]:
        """For the layers above: `affected`, in at least one batch and in bounded memory."""
        with self.review() as review:
            settings = review.stored.replace(timezone=self.settings.timezone)
            yield from reruns.listed(review.database, review.find(alarm_id), settings)

    def actions(self, key: Key = None) -> pa.Table:
        """What was done to one stream, in order."""
        with self.review() as review:
            done = review.actions([self._name_of(key)])
        return pa.table(actions.as_batch(each._replace(alarm_id=each.incident) for each in done))

    def updater(self) -> ConjugateNormalUpdater:
        """A copy of every stream as last committed. It has no ids, and writes nothing back."""
        with closing(self._long_read()) as database:
            names = [name for (name,) in database.all("SELECT name FROM streams")]
            return reading.with_patients(database, names)

    def recent(self, key: Key = None, count: int = 200) -> pa.Table:
        """The last rows of one stream, oldest first, with the columns of `audit`."""
        reader = self._reader
        return reader.atomically(
            lambda: reading.recent(reader, self._updater().name_of(key), count)
        )

    def late(self) -> pa.Table:
        """For each key that has any, how many results came after one with a later `time`."""
        return self._reader.atomically(lambda: reading.late_counts(self._reader))

    def audit(self) -> Iterator[pa.RecordBatch]:
        """Every row received and every action, in order, with what was emitted at the time."""
        with closing(self._long_read()) as database:
            yield from reading.audit(database)

    def __len__(self) -> int:
        """How many rows the ledger has."""
        return self._reader.atomically(self._reader.last_number)

    def alarm_count(self) -> int:
        """For the layers above: how many alarms a writer's store has had."""
        return self._reader.atomically(lambda: incidents.last_serial(self._reader))

    def __bool__(self) -> bool:
        return True

    @contextmanager
    def review(self) -> Iterator[Review]:
        """For the layers above: the last commit, to be read without holding up other readers."""
        with closing(self._long_read()) as database:
            yield Review(database)

    def _name_of(self, key: Key) -> bytes:
        """The name of a stream that the store has."""

        def look_up() -> bytes:
            name = self._updater().name_of(key)
            if name and not results.heads_of(self._reader, [name]):
                raise InputError(f"there is no stream {key!r}: forecasts lists the keys")
            return name

        return self._reader.atomically(look_up)

    def _long_read(self) -> Database:
        """A connection that sees one commit until it is closed."""
        self._reader.check_usable()
        database = Database(self.path, writer=False)
        database.begin()
        return database

    def _updater(self) -> ConjugateNormalUpdater:
        """Within a read: an updater with the store's settings, in which to work out forecasts."""
        stored = read_settings(self._reader)
        if self._forecaster is None or self._forecaster[0] is not stored:
            self._forecaster = stored, ConjugateNormalUpdater(of_the_model(stored))
        return self._forecaster[1]


def _with_recorded_drift(database: Database, name: bytes, forecast: Forecast) -> Forecast:
    drifts = incidents.drifts(incidents.of_streams(database, [name]))
    if name not in drifts or not forecast.settings.monitor:
        return forecast
    cells = [*forecast._cells]
    cells[COLUMNS["drift"].position] = math.nan if drifts[name] < 0 else drifts[name]
    return Forecast(cells, forecast._model)
