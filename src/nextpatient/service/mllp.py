"""HL7 v2 over MLLP: each frame is acknowledged, and accepted only once it is on disk."""

import asyncio
import socket
from typing import Literal

from nextpatient.errors import InputError, NextpatientError
from nextpatient.formats.clinical import (
    MAX_MESSAGE_BYTES,
    acknowledgement,
    names_results,
    parse_message,
)
from nextpatient.service import limits
from nextpatient.service.access import Access
from nextpatient.service.intake import Intake

Code = Literal["AA", "AE", "AR"]

_START, _END = b"\x0b", b"\x1c\r"
_PADDING = b"\r\n\0 "
_READ_BYTES = 2**16


class _DroppedError(Exception):
    """The connection cannot go on. The argument is the label for the metrics."""


class Mllp:
    """Answers the frames of each connection one by one, in order."""

    def __init__(self, intake: Intake, access: Access) -> None:
        self._intake, self._access = intake, access
        self._open: dict[asyncio.StreamWriter, asyncio.Task[None] | None] = {}
        self._idle: dict[asyncio.StreamWriter, None] = {}  # The longest idle is first.
        self._stopping = False

    async def start(self, listener: socket.socket) -> None:
        """Take connections from now on."""
        self._server = await asyncio.start_server(self._converse, sock=listener)

    async def stop(self) -> None:
        """Acknowledge what is being committed, and close every connection."""
        self._stopping = True
        self._server.close()
        for writer in self._idle:
            writer.close()
        if tasks := [task for task in self._open.values() if task]:
            await asyncio.wait(tasks, timeout=limits.STOP_SECONDS)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        buffer = bytearray()
        try:
            self._admit(writer)
            while not self._stopping and (frame := await self._frame(reader, writer, buffer)):
                await self._send(writer, frame, *await self._take(frame[1:]))
        except (TimeoutError, _DroppedError) as error:
            reason = str(error) or "slow"
            self._intake.metrics.dropped.labels("mllp", reason).inc()
            if reason == "slow":
                writer.transport.abort()
        except OSError:
            pass  # The sender has gone, and will send again whatever was not acknowledged.
        finally:
            self._open.pop(writer, None)
            self._idle.pop(writer, None)
            writer.close()

    def _admit(self, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        if not peer or not self._access.admits(peer[0]):
            raise _DroppedError("not_allowed")
        if len(self._open) >= limits.MLLP_CONNECTIONS:
            if not self._idle:
                raise _DroppedError("crowded")
            oldest = next(iter(self._idle))
            del self._idle[oldest], self._open[oldest]
            oldest.transport.abort()
            self._intake.metrics.dropped.labels("mllp", "crowded").inc()
        self._open[writer] = asyncio.current_task()

    async def _frame(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, buffer: bytearray
    ) -> bytes:
        """The next frame with its first byte, or nothing once the connection has ended."""
        self._idle[writer] = None
        buffer[:] = buffer.lstrip(_PADDING)
        while not buffer:  # An analyser may keep its connection open all night.
            if not (chunk := await reader.read(_READ_BYTES)):
                return b""
            buffer += chunk.lstrip(_PADDING)
        # To search on for a start would let a web page post a frame here, in the body of HTTP.
        if not buffer.startswith(_START):
            await self._send(writer, buffer, "AR", "An MLLP frame starts with the byte 0B.")
            raise _DroppedError("not_mllp")
        searched = 0
        async with asyncio.timeout(limits.SLOW_SECONDS):
            while (end := buffer.find(_END, searched)) < 0:
                if len(buffer) > MAX_MESSAGE_BYTES + len(_END):
                    reason = f"The message is over the limit of {MAX_MESSAGE_BYTES:,} bytes."
                    await self._send(writer, buffer, "AE", reason)
                    raise _DroppedError("too_large")
                searched = len(buffer) - 1
                if not (chunk := await reader.read(_READ_BYTES)):
                    return b""
                buffer += chunk
        frame = bytes(buffer[:end])
        del buffer[: end + len(_END)]
        self._idle.pop(writer, None)
        return b"" if writer.is_closing() else frame

    async def _take(self, message: bytes) -> tuple[Code, str]:
        """AE blames the content. AR is for a wrong kind of message, or a fault at this end."""
        encoding = self._intake.store.settings.encoding
        try:
            if len(message) <= limits.SMALL_BODY_BYTES:
                batch = parse_message(message, encoding).batch
            else:
                batch = (await asyncio.to_thread(parse_message, message, encoding)).batch
            await self._intake.take(self._intake.bodies.of_clinical(batch))
        except (InputError, limits.RefusedError) as error:
            return "AE" if names_results(message) else "AR", str(error)
        except NextpatientError as error:
            return "AR", str(error)
        except Exception as error:
            self._intake.fault(error)
            return "AR", "This is a fault in nextpatient: its log says where."
        return "AA", ""

    async def _send(
        self, writer: asyncio.StreamWriter, frame: bytes | bytearray, code: Code, reason: str
    ) -> None:
        self._intake.metrics.messages.labels(code).inc()
        if not writer.is_closing():
            received = bytes(frame[:_READ_BYTES]).removeprefix(_START)
            writer.write(_START + acknowledgement(received, code, reason) + _END)
            async with asyncio.timeout(limits.SLOW_SECONDS):
                await writer.drain()
