"""The one way into the store, for HTTP and MLLP alike."""

import asyncio
import logging
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from nextpatient.errors import InputError, SettingsError, StateError
from nextpatient.jobs.refusals import Refusals
from nextpatient.service.board import Board
from nextpatient.service.bodies import Bodies, Delivery
from nextpatient.service.events import Events
from nextpatient.service.metrics import Metrics
from nextpatient.store import Store, reading
from nextpatient.store.commits import Batch

_log = logging.getLogger("nextpatient")


class Intake:
    """Commits in a thread of its own. Deliveries that arrive meanwhile share the next commit.

    Attributes
    ----------
    failing : bool
        Whether the last delivery failed through no fault of its sender, as when the disk is full.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.bodies = store, Bodies(store.settings)
        self.metrics, self.events = Metrics(store.alarm_count()), Events()
        with store.review() as review:
            self.metrics.last_commit.set(reading.last_received(review.database) or 0)
        self.metrics.ledger_rows.set_function(store.__len__)
        self.metrics.listeners.set_function(self.events.listeners.__len__)
        self.board = Board(store)
        self.failing, self._refusals = False, Refusals()
        self._thread = ThreadPoolExecutor(1, "nextpatient-commit")

    def take(self, delivery: Delivery) -> "asyncio.Future[pa.RecordBatch]":
        """The emitted rows once they are on disk, or the error that left the store as it was."""
        answer = asyncio.get_running_loop().create_future()
        try:
            batch = self.store.batch(delivery.results, delivery.roles)
        except Exception as error:
            self._answer(delivery, error, answer)
        else:
            self.store.writer.queue([batch])
            self._thread.submit(self._commit, delivery, batch, answer)
        return answer

    def fault(self, error: Exception) -> None:
        """Log a fault of this program that cost a delivery, and fail until one is taken."""
        self.failing = True
        log_fault(error)

    def close(self) -> None:
        """Finish what is in hand."""
        self._thread.shutdown()

    def _commit(self, delivery: Delivery, batch: Batch, answer: "asyncio.Future[Any]") -> None:
        start, shared_an_earlier_commit = time.perf_counter(), batch.outcome is not None
        try:
            self.store.writer.commit([batch])
        except Exception as error:
            batch.outcome = error
        if not shared_an_earlier_commit:
            self.metrics.commits.observe(time.perf_counter() - start)
        if not (loop := answer.get_loop()).is_closed():
            loop.call_soon_threadsafe(self._answer, delivery, batch.outcome, answer)

    def _answer(
        self, delivery: Delivery, outcome: pa.RecordBatch | Exception, answer: "asyncio.Future[Any]"
    ) -> None:
        if isinstance(outcome, Exception):
            if isinstance(outcome, StateError) and not self.failing:
                _log.error(f"Results are being refused: {outcome}")
            self.failing = self.failing or not isinstance(outcome, InputError | SettingsError)
            if not answer.cancelled():
                answer.set_exception(outcome)
            return
        self.failing = self.failing and not len(outcome)
        columns = self.store.settings.columns
        shown = outcome.select(columns) if columns else outcome
        if not answer.cancelled():
            answer.set_result(shown)
        # The sender's task has just been woken, so it has its answer before this is done.
        answer.get_loop().call_soon(self._note, delivery, outcome, shown)

    def _note(self, delivery: Delivery, emitted: pa.RecordBatch, shown: pa.RecordBatch) -> None:
        self.metrics.count(emitted)
        self._refusals.add(delivery.results, emitted["status"], delivery.roles)
        self.events.publish(delivery.results, shown)


def log_fault(error: BaseException) -> None:
    """Log where a fault of this program arose. Its message might quote a patient's data."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error(f"A request failed with {type(error).__name__}:\n{frames}")
