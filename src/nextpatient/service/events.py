"""Server-sent events. A listener that falls behind is told what it missed, and costs no more."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from functools import cache, partial

import pyarrow as pa
from fastapi.sse import ServerSentEvent

from nextpatient.formats import beside
from nextpatient.service import limits
from nextpatient.service.answers import json_array

_PAUSE_SECONDS = 0.05  # So that a burst of commits wakes a listener once.
_OVERHEAD_BYTES = 4096  # What Arrow's objects take, however few rows they hold.


class _Listener:
    def __init__(self, rows: bool) -> None:
        self.room = limits.EVENT_BYTES if rows else 0
        self.waiting: list[Callable[[], ServerSentEvent]] = []
        self.size = self.skipped = 0
        self.woken = asyncio.Event()

    def take(self) -> list[ServerSentEvent]:
        events = [event() for event in self.waiting]
        if self.skipped:
            name = "missed" if self.room else "changed"
            events.append(ServerSentEvent(event=name, data={"rows": self.skipped}))
        self.waiting, self.size, self.skipped = [], 0, 0
        self.woken.clear()
        return events


class Events:
    """Hands committed rows to whoever listens, without ever waiting for them."""

    def __init__(self) -> None:
        self.listeners: set[_Listener] = set()
        self._closed = False

    def publish(self, results: pa.RecordBatch, emitted: pa.RecordBatch) -> None:
        """Queue one delivery for each listener that has room, and count it for the others."""
        if not (self.listeners and len(results)):
            return
        event = cache(partial(_event, results, emitted))
        size = results.get_total_buffer_size() + emitted.get_total_buffer_size() + _OVERHEAD_BYTES
        for listener in self.listeners:
            if listener.skipped or listener.size + size > listener.room:
                listener.skipped += len(results)
            else:
                listener.waiting.append(event)
                listener.size += size
            listener.woken.set()

    async def listen(self, rows: bool) -> AsyncGenerator[ServerSentEvent, None]:
        """The events from now on. Without `rows`, they say only that something has changed."""
        self.listeners.add(listener := _Listener(rows))
        try:
            yield ServerSentEvent(event="ready", data={})
            while not self._closed:
                await listener.woken.wait()
                await asyncio.sleep(_PAUSE_SECONDS)
                for event in listener.take():
                    yield event
        finally:
            self.listeners.discard(listener)

    def close(self) -> None:
        """End every listener's stream."""
        self._closed = True
        for listener in self.listeners:
            listener.woken.set()


def _event(results: pa.RecordBatch, emitted: pa.RecordBatch) -> ServerSentEvent:
    return ServerSentEvent(event="results", raw_data=json_array(beside(results, emitted)).decode())
