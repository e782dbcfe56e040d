"""The methods of `Store` that only read."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError
from nextpatient.settings import Settings
from nextpatient.store import actions, reading
from nextpatient.store.database import Database
from nextpatient.store.history import Histories
from nextpatient.store.review import Review
from nextpatient.store.settings import (
    of_the_model,
    read_settings,
)
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.updater import ConjugateNormalUpdater, Key

R = TypeVar("R")


class Reader:
    """Answers from the last commit, on a connection that is not the writer's."""

    def __init__(self, path: Path, database: Database) -> None:
        self.path, self._reader, self._histories = path, database, Histories()
        self._forecaster: tuple[Settings, ConjugateNormalUpdater] | None = None

    def forecast(self, key: Key = None, patient: object = None) -> Forecast:
        """A stream's forecast as last committed, as `ConjugateNormalUpdater.forecast` gives it."""
        if patient is None:
            return self._read_stream(key, lambda updater, _: updater.forecast(key))
        with closing(self._long_read()) as database:
            name = self._reader.atomically(self._updater).name_of(key)
            return reading.with_patients(database, [name]).forecast(key, patient)

    def forecasts(self, columns: tuple[str, ...] | None = None) -> pa.Table:
        """The forecast of every key, as `ConjugateNormalUpdater.forecasts` gives it."""
        with closing(self._long_read()) as database:
            return reading.without_patients(database).forecasts(columns)

    def alarms(self, key: Key = None) -> pa.Table:
        """The alarms of every stream or of one, as `ConjugateNormalUpdater.alarms` gives them."""
        if key is None:
            with closing(self._long_read()) as database:
                return reading.without_patients(database).alarms()
        return self._read_stream(key, lambda updater, slots: updater.streams.alarms(slots))

    def affected(self, alarm_id: str) -> pa.Table:
        """The results from an alarm's `earliest_start` until it ended, which may need a rerun.

        Each has its `n`, as alarms count, and the `number` of its row in the audit trail.
        """
        with self.review() as review:
            return pa.Table.from_batches([review.affected(review.find(alarm_id))])

    def actions(self, key: Key = None) -> pa.Table:
        """What was done to one stream, in order. Each `alarm_id` is its alarm's present one."""
        with self.review() as review:
            done = actions.read(review.database, "WHERE name = ?", name := self._name_of(key))
            return pa.Table.from_batches([actions.as_batch(review.followed(name, done))])

    def updater(self) -> ConjugateNormalUpdater:
        """A copy of every stream as last committed. It knows no ids, and writes nothing back."""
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

    def __bool__(self) -> bool:
        return True

    @contextmanager
    def review(self) -> Iterator[Review]:
        """For the layers above: the last commit, to be read without holding up other readers."""
        with closing(self._long_read()) as database:
            yield Review(database, self._histories)

    def _name_of(self, key: Key) -> bytes:
        """The name of a stream that the store has."""

        def look_up() -> bytes:
            name = self._updater().name_of(key)
            if name and not self._reader.one("SELECT 1 FROM streams WHERE name = ?", name):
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

    def _read_stream(self, key: Key, read: Callable[[ConjugateNormalUpdater, Slots], R]) -> R:
        """Call `read` with an updater that has one stream, and its slot if the store has it."""

        def work() -> R:
            updater, slots = self._updater(), np.zeros(0, np.uint32)
            for states in reading.states(self._reader, "WHERE name = ?", updater.name_of(key)):
                slots = updater.streams.restore(states)
            return read(updater, slots)

        return self._reader.atomically(work)
