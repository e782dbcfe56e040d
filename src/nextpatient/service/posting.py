"""`POST /results`: a body in, and its emitted rows out once they are on disk."""

import asyncio

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from nextpatient.engine.threads import submit
from nextpatient.formats import beside
from nextpatient.service import answers, bodies, limits, sizes
from nextpatient.service.intake import Intake
from nextpatient.service.limits import RefusedError

_FEW_BYTES, _FEW_ROWS = 2**11, 32  # So little is dealt with sooner than a thread could start.


class Posting:
    """Takes the whole of a body or none of it."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._bytes_in_hand = intake, 0
        # A large body takes seconds to read, and a small one should not wait behind it.
        self._small, self._large = asyncio.Semaphore(2), asyncio.Semaphore(1)

    async def answer(self, request: Request) -> Response:
        """The answer to a request, after the commit."""
        headers = request.headers
        content_type = headers.get("content-type", "")
        bodies.format_of(content_type)
        if headers.get("content-encoding", "gzip").lower() not in ("gzip", "identity"):
            raise RefusedError(415, "the only Content-Encoding that is read is gzip")
        if int(headers.get("content-length", 0)) > limits.BODY_BYTES:
            raise limits.too_large(f"{limits.BODY_BYTES:,} bytes")

        body = bytearray()
        try:
            await self._receive(request, body, limits.BODY_BYTES)
            delivery = await self._read(bytes(body), content_type)
            rows = beside(delivery.original, await self._intake.take(delivery))
        finally:
            self._bytes_in_hand -= len(body)
        media_type = answers.accepted(headers.get("accept", ""))
        if len(rows) > _FEW_ROWS or len(body) > limits.SMALL_BODY_BYTES:
            return StreamingResponse(answers.pieces(rows, media_type), media_type=media_type)
        return Response(b"".join(answers.pieces(rows, media_type)), media_type=media_type)

    async def small_body(self, request: Request) -> bytes:
        """The body of some other request, under the same limit of time."""
        body = bytearray()
        try:
            await self._receive(request, body, limits.SMALL_BODY_BYTES)
        finally:
            self._bytes_in_hand -= len(body)
        return bytes(body)

    async def _receive(self, request: Request, body: bytearray, most: int) -> None:
        try:
            async with asyncio.timeout(limits.SLOW_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._bytes_in_hand += len(chunk)
                    if len(body) > most:
                        raise limits.too_large(f"{most:,} bytes")
                    crowded = self._bytes_in_hand > limits.BYTES_IN_HAND
                    if crowded and len(body) > limits.SMALL_BODY_BYTES:
                        raise RefusedError(503, "too many large bodies are in hand: send it again")
        except (TimeoutError, ClientDisconnect):
            reason = f"the body did not all come in {limits.SLOW_SECONDS:g} seconds: send it again"
            raise RefusedError(408, reason) from None

    async def _read(self, body: bytes, content_type: str) -> bodies.Delivery:
        read, plain = self._intake.bodies.read, not body.startswith(sizes.GZIP)
        if plain and len(body) <= _FEW_BYTES and bodies.format_of(content_type) == "json":
            return read(body, content_type)
        async with self._small if plain and len(body) <= limits.SMALL_BODY_BYTES else self._large:
            return await asyncio.wrap_future(submit(read, body, content_type))
