"""Prometheus metrics. Every label is one of a few fixed words, since a key may be a patient."""

import threading
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from nextpatient.settings import COLUMNS

_BUCKETS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Metrics:
    """The counts of one service since it started."""

    def __init__(self, earlier_alarms: int) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        rows = self._counter("rows", "Rows committed.", "status")
        alarms = self._counter("alarms", "Alarms raised.", "kind")
        self._by_status = [rows.labels(label) for label in COLUMNS["status"].labels]
        self._by_kind = {label: alarms.labels(label) for label in COLUMNS["alarm"].labels}
        self._alarms_counted, self._lock = earlier_alarms, threading.Lock()
        self.requests = self._counter("http_requests", "HTTP answers.", "route", "code")
        self.messages = self._counter("mllp_messages", "MLLP acknowledgements.", "code")
        self.dropped = self._counter("dropped_connections", "Closed by a rule.", "door", "reason")
        self.commits = Histogram(
            "nextpatient_commit_seconds",
            "Time to learn from a group of deliveries and put it on disk.",
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.last_commit = self._gauge("last_commit_timestamp_seconds", "When rows last came.")
        self.ledger_rows = self._gauge("ledger_rows", "Rows in the store.")
        self.listeners = self._gauge("listeners", "Open streams of events.")
        self._of_board = {
            "alarmed": self._gauge("standing_alarms", "Alarms that stand."),
            "unacknowledged": self._gauge(
                "unacknowledged_alarms", "Those, and any that have ended, that nobody has seen."
            ),
            "losing": self._gauge("losing_streams", "Streams that refuse most of their rows."),
            "quiet": self._gauge("quiet_streams", "Streams whose rows have stopped coming."),
        }
        self.undelivered = self._gauge("notifications_failing", "1 while any recipient fails.")

    def count(self, emitted: pa.RecordBatch) -> None:
        """Count the statuses of some committed rows."""
        if codes := emitted.column("status").indices.to_pylist():
            self.last_commit.set_to_current_time()
        for code in set(codes):
            self._by_status[code].inc(codes.count(code))

    def show(self, counts: Mapping[str, int], alarms: pa.Table) -> None:
        """Follow the board's counts of what needs attention, and its table of every alarm."""
        for name, gauge in self._of_board.items():
            gauge.set(counts[name])
        with self._lock:
            new = alarms.filter(pc.greater(alarms["serial"], self._alarms_counted))
            self._alarms_counted = max([self._alarms_counted, *new["serial"].to_pylist()])
        for kind in new["kind"].to_pylist():
            self._by_kind[kind].inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"nextpatient_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"nextpatient_{name}", meaning, registry=self.registry)
