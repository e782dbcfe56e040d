"""A store's writer. Batches that are waiting share one commit, in which a bad one fails alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import pyarrow as pa

from nextpatient.settings import Settings
from nextpatient.store.database import Database
from nextpatient.store.ledger import StoredLedger
from nextpatient.store.settings import read_settings
from nextpatient.updater.versions import emit

R = TypeVar("R")


@dataclass(eq=False)
class Batch:
    """A table and the settings to take it by. Its outcome is its emitted rows, or its error."""

    table: pa.Table | pa.RecordBatch
    settings: Settings
    outcome: pa.RecordBatch | Exception | None = None


class Writer:
    """Keeps the streams in memory in step with the file. Any thread may call it.

    Attributes
    ----------
    ledger : StoredLedger or None
        None until the next write, which loads streams from the file as it needs them.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.ledger: StoredLedger | None = None
        self._waiting: dict[Batch, None] = {}

    def write(self, work: Callable[[StoredLedger], R]) -> R:
        """Call `work` and commit. If it raises, neither the file nor the streams have changed."""
        database = self.database

        def drop_if_behind() -> None:
            # An interrupt just after the commit undoes the streams, but cannot undo the file.
            if self.ledger and self.ledger.count != database.last_number():
                self.ledger = None

        def write(ledger: StoredLedger) -> R:
            result = work(ledger)
            ledger.flush()
            return result

        def attempt() -> R:
            database.transaction.on_rollback(drop_if_behind)
            self.ledger = self.ledger or StoredLedger(database, read_settings(database))
            return self.ledger.atomically(partial(write, self.ledger))

        return database.run(attempt)

    def queue(self, batches: Sequence[Batch]) -> None:
        """Let some batches join the next commit. Their outcomes are final once `commit` returns."""
        self._waiting.update(dict.fromkeys(batches))

    def commit(self, batches: Sequence[Batch]) -> None:
        """Give some batches their outcomes, in one commit with all others that are waiting."""
        try:
            self.queue(batches)
            self.database.run(partial(self._commit, batches))
        finally:
            for batch in batches:
                self._waiting.pop(batch, None)

    def _commit(self, batches: Sequence[Batch]) -> None:
        if all(batch.outcome is not None for batch in batches):
            return
        database, last = self.database, None
        group = [batch for batch in [*self._waiting] if batch.outcome is None]

        def wait_again() -> None:
            # One thread's interrupt must neither lose the batches of others nor repeat them.
            if last in (None, database.last_number()):
                for batch in group:
                    batch.outcome = None

        def take_all(ledger: StoredLedger) -> None:
            nonlocal last
            last = ledger.count
            for batch in group:
                take = partial(emit, ledger, batch.table, batch.settings, batch.settings.emitted)
                try:
                    batch.outcome, _ = ledger.atomically(take) if len(group) > 1 else take()
                except Exception as error:
                    if len(group) == 1 or not database.connection.in_transaction:
                        raise
                    batch.outcome = error

        database.transaction.on_rollback(wait_again)
        try:
            self.write(take_all)
        except Exception as error:
            for batch in group:
                batch.outcome = error
