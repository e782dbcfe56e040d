"""Prometheus metrics. Every label is one of a few fixed words, since a key may be a patient."""

from collections.abc import Mapping

import pyarrow as pa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from nextpatient.settings import COLUMNS

_BUCKETS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Metrics:
    """The counts of one service since it started."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        rows = self._counter("rows", "Rows committed.", "status")
        alarms = self._counter("alarms", "Alarms raised.", "kind")
        self._by_code = {
            name: [counter.labels(label) for label in COLUMNS[name].labels]
            for name, counter in (("status", rows), ("alarm", alarms))
        }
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
            "unacknowledged": self._gauge("unacknowledged_alarms", "Those not yet acknowledged."),
            "losing": self._gauge("losing_streams", "Streams that refuse most of their rows."),
            "quiet": self._gauge("quiet_streams", "Streams whose rows have stopped coming."),
        }
        self.undelivered = self._gauge("notifications_failing", "1 while one cannot be sent.")

    def count(self, emitted: pa.RecordBatch) -> None:
        """Count the statuses and alarms of some committed rows."""
        self.last_commit.set_to_current_time()
        for name, counters in self._by_code.items():
            if name in emitted.schema.names:
                codes = emitted.column(name).indices.to_pylist()
                for code in set(codes) - {None}:
                    counters[code].inc(codes.count(code))

    def show(self, counts: Mapping[str, int]) -> None:
        """Set the gauges of what needs attention, from the board's counts."""
        for name, gauge in self._of_board.items():
            gauge.set(counts[name])

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"nextpatient_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"nextpatient_{name}", meaning, registry=self.registry)
