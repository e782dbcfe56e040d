"""A store's writer. Batches that are waiting share one commit, in which a bad one fails alone."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import pyarrow as pa

from nextpatient.errors import StateError
from nextpatient.settings import Settings
from nextpatient.store import actions
from nextpatient.store.database import Database
from nextpatient.store.ledger import StoredLedger
from nextpatient.store.settings import read_settings
from nextpatient.updater.receiving import to_ledger

R = TypeVar("R")

_log = logging.getLogger("nextpatient")


def _nothing() -> None:
    pass


@dataclass(eq=False)
class Batch:
    """A table and the settings to take it by. Its outcome is its emitted rows, or its error."""

    table: pa.Table | pa.RecordBatch
    settings: Settings
    outcome: pa.RecordBatch | Exception | None = None


class Writer:
    """Keeps the streams in memory in step with the file. Any thread may call it.

    A call that raises has changed nothing. So one that is interrupted after its commit returns as
    usual, and the interrupt is held until that thread's next write or `raise_held`.

    Attributes
    ----------
    ledger : StoredLedger or None
        None until the next write, which loads streams from the file as it needs them.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.ledger: StoredLedger | None = None
        self._waiting: dict[Batch, None] = {}
        self._held = threading.local()

    def write(self, work: Callable[[StoredLedger], R], then: Callable[[], None] = _nothing) -> R:
        """Call `work`, which adds a row or an action if it changes anything, and commit.

        `then` is called before any other write, whatever has happened, and perhaps twice.
        """
        database, results = self.database, list[R]()

        def position() -> tuple[int, int]:
            return database.last_number(), actions.last_serial(database)

        def forget_if_at(before: tuple[int, int]) -> None:
            if position() == before:
                results.clear()

        def attempt() -> None:
            database.transaction.on_rollback(then)
            database.transaction.on_rollback(partial(forget_if_at, position()))
            self._write(lambda ledger: results.append(work(ledger)))
            then()

        return self._once_committed(lambda: database.run(attempt), lambda: results)

    def take(self, batch: Batch, answer: Callable[[pa.RecordBatch], R]) -> R:
        """Commit a batch with all others that are waiting, and answer with its emitted rows."""
        settled = False

        def attempt() -> None:
            nonlocal settled
            self.commit([batch])
            settled = True
            if isinstance(batch.outcome, Exception):
                raise batch.outcome

        def results() -> list[R]:
            if not settled:  # Another thread may be committing it, so wait for that to end.
                self.database.run(lambda: self._waiting.pop(batch, None))
            return [answer(batch.outcome)] if isinstance(batch.outcome, pa.RecordBatch) else []

        return self._once_committed(attempt, results)

    def raise_held(self) -> None:
        """Raise the interrupt that came after this thread's last commit, if one did."""
        if interrupt := vars(self._held).pop("interrupt", None):
            raise interrupt

    def _once_committed(self, attempt: Callable[[], None], results: Callable[[], list[R]]) -> R:
        """Make an attempt, whose `results` are empty unless it has been committed."""
        self.raise_held()
        try:
            attempt()
            return results()[0]
        except StateError:
            raise
        except BaseException as interrupt:
            if not (committed := results()):
                raise
            self._held.interrupt = interrupt
            _log.warning("The interrupt came after a commit, so it will stop the next write.")
            return committed[0]

    def _write(self, work: Callable[[StoredLedger], R]) -> R:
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
                take = partial(
                    to_ledger, ledger, batch.table, batch.settings, batch.settings.emitted
                )
                try:
                    batch.outcome, _ = ledger.atomically(take) if len(group) > 1 else take()
                except Exception as error:
                    if len(group) == 1 or not database.connection.in_transaction:
                        raise
                    batch.outcome = error

        database.transaction.on_rollback(wait_again)
        try:
            self._write(take_all)
        except Exception as error:
            for batch in group:
                batch.outcome = error
