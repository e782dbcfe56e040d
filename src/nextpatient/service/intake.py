"""The one way into the store, for HTTP and MLLP alike."""

import asyncio
import logging
import queue
import threading
import time
import traceback

import pyarrow as pa

from nextpatient.errors import StateError
from nextpatient.jobs.refusals import Refusals
from nextpatient.service.bodies import Bodies, Delivery
from nextpatient.service.events import Events
from nextpatient.service.metrics import Metrics
from nextpatient.store import Store

_Job = tuple[Delivery, "asyncio.Future[pa.RecordBatch]"]

_log = logging.getLogger("nextpatient")


class Intake:
    """Commits in a thread of its own. Deliveries that arrive meanwhile share the next commit.

    Attributes
    ----------
    failing : bool
        Whether the store refused the last write, as it does when the disk is full.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.bodies = store, Bodies(store.settings)
        self.metrics, self.events = Metrics(), Events()
        self.metrics.ledger_rows.set_function(store.__len__)
        self.metrics.listeners.set_function(self.events.listeners.__len__)
        self.failing, self._refusals = False, Refusals()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="nextpatient-commit")
        self._thread.start()

    def take(self, delivery: Delivery) -> "asyncio.Future[pa.RecordBatch]":
        """The emitted rows once they are on disk, or the error that left the store as it was."""
        outcome = asyncio.get_running_loop().create_future()
        self._jobs.put((delivery, outcome))
        return outcome

    def close(self) -> None:
        """Finish what is in hand."""
        self._jobs.put(None)
        self._thread.join()

    def _write(self) -> None:
        while True:
            arrived = [self._jobs.get()]
            arrived += [self._jobs.get() for _ in range(self._jobs.qsize())]
            if jobs := [job for job in arrived if job]:
                self._commit(jobs)
            if len(jobs) < len(arrived):
                return

    def _commit(self, jobs: list[_Job]) -> None:
        start = time.perf_counter()
        try:
            outcomes = self.store.update_batches((each.results, each.roles) for each, _ in jobs)
        except Exception as error:  # This thread must outlive it, or no one would get an answer.
            outcomes = [error] * len(jobs)
        self.metrics.commits.observe(time.perf_counter() - start)
        if not (loop := jobs[0][1].get_loop()).is_closed():
            loop.call_soon_threadsafe(self._settle, jobs, outcomes)

    def _settle(self, jobs: list[_Job], outcomes: list[pa.RecordBatch | BaseException]) -> None:
        for (delivery, future), outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                if isinstance(outcome, StateError) and not self.failing:
                    self.failing = True
                    _log.error(f"Results are being refused: {outcome}")
                if not future.cancelled():
                    future.set_exception(outcome)
                continue
            self.failing = self.failing and not len(outcome)
            self.metrics.count(outcome)
            self._refusals.add(delivery.results, outcome["status"], delivery.roles)
            if self.store.settings.columns:
                outcome = outcome.select(self.store.settings.columns)
            self.events.publish(delivery.results, outcome)
            if not future.cancelled():
                future.set_result(outcome)


def log_fault(error: BaseException) -> None:
    """Log where a fault of this program arose. Its message might quote a patient's data."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error(f"A request failed with {type(error).__name__}:\n{frames}")
