"""What every HTTP connection and request goes through: the limits, the rules and the headers."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nextpatient.errors import NextpatientError, StateError
from nextpatient.service import limits
from nextpatient.service.access import Access
from nextpatient.service.intake import Intake, log_fault
from nextpatient.service.limits import RefusedError
from nextpatient.service.metrics import Metrics
from nextpatient.store.actions import OvertakenError

_SCRIPTS = ("page", "api", "words", "patch", "card", "chart", "labels", "forms", "alarms", "stream")
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}

_PUBLIC = {*PAGE_FILES, "/health"}
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_OF_REFUSALS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
_CLOSING = b"HTTP/1.1 %b\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class Guard:
    """Lets a request through to `app` if the rules allow, and turns errors into refusals."""

    def __init__(self, app: ASGIApp, access: Access, intake: Intake) -> None:
        self._app, self._access, self._intake = app, access, intake

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = 0

        async def send_safely(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            self._access.check(dict(scope["headers"]), scope["path"] in _PUBLIC)
            await self._app(scope, receive, send_safely)
        except Exception as error:
            is_delivery = (scope["method"], scope["path"]) == ("POST", "/results")
            refusal = _refusal(error, self._intake.fault if is_delivery else log_fault)
            if not status:
                body = json.dumps({"error": str(refusal)}).encode()
                headers = [(b"content-type", b"application/json")]
                headers += [(b"content-length", b"%d" % len(body))]
                headers += _OF_REFUSALS.get(refusal.status, [])
                start = {"type": "http.response.start", "status": refusal.status}
                await send_safely(start | {"headers": headers})
                await send({"type": "http.response.body", "body": body})
        # The route and not the path, which is the client's own text.
        route = getattr(scope.get("route"), "path", "none")
        self._intake.metrics.requests.labels(route, status).inc()


def _refusal(error: Exception, on_fault: Callable[[Exception], None]) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, OvertakenError):
        return RefusedError(409, str(error))
    if isinstance(error, NextpatientError):
        return RefusedError(503 if isinstance(error, StateError) else 422, str(error))
    on_fault(error)
    return RefusedError(500, "this is a fault in nextpatient: its log says where")


class Connection(HttpToolsProtocol):
    """Uvicorn's HTTP, with what it lacks: limits on heads, idle connections and slow readers."""

    def __init__(self, *arguments: Any, metrics: Metrics, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._metrics = metrics
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._head_bytes = 0
        self.idle_since: float | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > limits.HTTP_CONNECTIONS:
            # Those that only hold a connection open make way for one that may have results.
            idle = [(c.idle_since, c) for c in self._others() if c.idle_since is not None]
            if not idle:
                self._refuse(b"503 Service Unavailable", "crowded")
                return
            min(idle, key=lambda pair: pair[0])[1].drop("crowded")
        self._await_request()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.HEADER_BYTES:
            self._refuse(b"431 Request Header Fields Too Large", "too_large")

    def on_headers_complete(self) -> None:
        self.idle_since = None
        self._cancel("idle")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._await_request()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._drop_after(limits.SLOW_SECONDS, "slow")
        super().pause_writing()

    def resume_writing(self) -> None:
        self._cancel("slow")
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        for reason in list(self._timers):
            self._cancel(reason)
        super().connection_lost(exc)

    def drop(self, reason: str) -> None:
        """Close at once, whatever is still unsent."""
        self._metrics.dropped.labels("http", reason).inc()
        self.connections.discard(self)
        self.transport.abort()

    def _others(self) -> list["Connection"]:
        return [each for each in self.connections if isinstance(each, Connection)]

    def _refuse(self, status: bytes, reason: str) -> None:
        if not self.transport.is_closing():
            self._metrics.dropped.labels("http", reason).inc()
            self.transport.write(_CLOSING % status)
            self.transport.close()

    def _await_request(self) -> None:
        self.idle_since = self.loop.time()
        self._drop_after(limits.IDLE_SECONDS, "idle")

    def _drop_after(self, seconds: float, reason: str) -> None:
        self._cancel(reason)
        self._timers[reason] = self.loop.call_later(seconds, self.drop, reason)

    def _cancel(self, reason: str) -> None:
        if timer := self._timers.pop(reason, None):
            timer.cancel()
