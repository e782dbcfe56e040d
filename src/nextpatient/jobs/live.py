"""Answer JSON Lines as they arrive: what the `stream` command does."""

import logging
import os
import queue
import threading
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple

import msgspec
import pyarrow as pa

from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.formats import limits
from nextpatient.formats.lines import as_utf8
from nextpatient.formats.objects import DECODER, as_written, chunks_of_objects
from nextpatient.formats.rendering import JSON, json_objects
from nextpatient.formats.roles import read_roles, role_readers
from nextpatient.formats.table import Chunk, Table, joined
from nextpatient.formats.writing import input_names
from nextpatient.jobs.refusals import Refusals
from nextpatient.jobs.warming import warm_up
from nextpatient.store import Store
from nextpatient.updater.labels import label
from nextpatient.updater.roles import PassedOver, find_roles, role_columns
from nextpatient.updater.updater import ConjugateNormalUpdater

_READ_BYTES = 2**16
_MOST_READS = 32  # How far reading runs ahead of answering, and so the most that one commit takes.
_MOST_BRACKETS = 500
_SHOWN = 200

_log = logging.getLogger("nextpatient")


class _Line(NamedTuple):
    """A line that is not blank: the fields that its answer repeats, and those that have a role."""

    number: int
    shown: dict[str, Any]
    roles: dict[str, Any]


class _NotAResultError(Exception):
    """A line is not a result, for the reason given."""


class Live:
    r"""Gives a line of JSON for each line that is not blank: its fields, then the emitted ones.

    A line that is not a result is `invalid`, and its answer has `line` and `error` for fields.

    Parameters
    ----------
    target : ConjugateNormalUpdater or Store
        Its settings name the fields. With a store, an answer is on disk before it is given.

    Attributes
    ----------
    statuses : Counter
        The lines so far by status.

    Examples
    --------
    >>> live = Live(ConjugateNormalUpdater(columns=["status", "n"]))
    >>> print(b"".join(live.answers(b'{"value": 4}\n4\n')).decode(), end="")
    {"value":4,"status":"used","n":1}
    {"line":2,"error":"it is not a JSON object: 4","status":"invalid","n":1}
    """

    def __init__(self, target: ConjugateNormalUpdater | Store) -> None:
        self.statuses: Counter[str] = Counter()
        settings = self._settings = target.settings.replace(value=target.settings.value or "value")
        self._value, self._roles = settings.value or "", role_columns(settings)
        self._columns = (*dict.fromkeys((*settings.emitted, "status")),)
        self._emit = partial(target.emit, columns=self._columns)
        self._stored = isinstance(target, Store)
        self._line, self._warned, self._refusals = 1, False, Refusals()
        self._passed_over = PassedOver()
        self._layout = lru_cache(64)(self._find_layout)
        self._arrived: queue.SimpleQueue[bytes | OSError] = queue.SimpleQueue()
        self._room = threading.Semaphore(_MOST_READS)

    def run(self, descriptor: int, output: IO[bytes]) -> None:
        """Answer all that comes on a file descriptor, until it ends or `stop` is called.

        Lines that arrive while others are being committed share the next commit.
        """
        warm_up(self._settings, self._columns, stored=self._stored)
        threading.Thread(target=self._read, args=(descriptor,), daemon=True).start()
        rest, ended = b"", False
        while not ended:
            chunks = [self._arrived.get()]
            while chunks[-1] and not self._arrived.empty():
                chunks.append(self._arrived.get())
            self._room.release(len(chunks))
            ended = not chunks[-1]
            lines, end, rest = b"".join([rest, *map(_or_raise, chunks)]).rpartition(b"\n")
            rest = rest[: limits.LINE_BYTES + 1]  # Enough to be refused, in bounded memory.
            for answers in self.answers(lines + end):
                output.write(answers)
                output.flush()

    def stop(self) -> None:
        """End `run` once the whole lines in hand are answered. A signal handler may call this."""
        self._arrived.put(b"")

    def answers(self, lines: bytes) -> Iterator[bytes]:
        """Take lines that each have their line end, and yield the answers.

        Raises
        ------
        InputError
            Under `strict`, at an invalid line and after the answers to those before it.
        """
        each = dict(enumerate(lines.split(b"\n")[:-1], self._line))
        self._line += len(each)
        yield from self._answers([*filter(None, map(self._parsed, each, each.values()))], each)

    def _answers(self, lines: list[_Line], sent: dict[int, bytes]) -> Iterator[bytes]:
        if not lines:
            return
        try:
            emitted, _ = self._emit(results := self._results(lines))
        except InvalidRowError as error:
            yield from self._answers(lines[: error.row], sent)
            raise InputError(f"line {lines[error.row or 0].number}: {error.reason}") from None
        except (InputError, SettingsError) as error:  # Some line's key or unit cannot be taken.
            if self._settings.strict:
                raise
            half, number = len(lines) // 2, lines[0].number
            refused = self._refused(number, sent[number], str(error))
            for some in (lines[:half], lines[half:]) if half else ([refused],):
                yield from self._answers(some, sent)
            return
        self._refusals.add(results, emitted["status"], self._settings)
        self.statuses.update(emitted["status"].to_pylist())
        rows = json_objects(emitted.select(self._settings.emitted))
        yield JSON.encode_lines([line.shown | row for line, row in zip(lines, rows, strict=True)])

    def _read(self, descriptor: int) -> None:
        try:
            while self._room.acquire() and (chunk := os.read(descriptor, _READ_BYTES)):
                self._arrived.put(chunk)
            self._arrived.put(b"\n")  # The last line need not have its end.
            self.stop()
        except OSError as error:
            self._arrived.put(error)

    def _parsed(self, number: int, line: bytes) -> _Line | None:
        try:
            if (found := self._object_in(line)) is None:
                return None
            names, fields, unread = self._layout(tuple(found))
            key = [fields[name] or "" for name in self._settings.key]
            shown = dict(zip(names, map(_as_sent, found.values()), strict=True))
            if unread and (fault := self._passed_over.fault(unread, key, partial(_cells, found))):
                raise _NotAResultError(fault[1])
            roles = {name: _unnested(found.get(field)) for name, field in fields.items()}
        except _NotAResultError as reason:
            return self._refused(number, line, str(reason))
        except (ValueError, RecursionError):
            return self._refused(number, line, "it is not a JSON object")
        return _Line(number, shown, roles)

    def _object_in(self, line: bytes) -> dict[Any, Any] | None:
        """A line's object, or None if the line is blank."""
        if len(line) > limits.LINE_BYTES:
            raise _NotAResultError(f"it is longer than the limit of {limits.LINE_BYTES:,} bytes")
        encoding = self._settings.encoding
        try:
            text = line.decode(encoding) if encoding else as_utf8(line, "input", 1).decode()
        except (UnicodeError, InputError):
            raise _NotAResultError(f"it is not {encoding or 'UTF-8'} text") from None
        if not (text := text.removeprefix("\ufeff").strip()):
            return None
        if not isinstance(found := DECODER.decode(text), dict):
            raise _NotAResultError("it is not a JSON object")
        many = text.count("[") + text.count("{") > _MOST_BRACKETS
        if many and not {dict, list}.isdisjoint(map(type, found.values())):
            raise _NotAResultError(f"it has more than {_MOST_BRACKETS} nested arrays and objects")
        return found

    def _find_layout(
        self, names: tuple[str, ...]
    ) -> tuple[list[str], dict[str, str | None], dict[str, str]]:
        """What an answer calls these fields, which has each role, and which are passed over."""
        settings = self._settings
        if len(names) > limits.COLUMNS:
            raise _NotAResultError(f"it has more than {limits.COLUMNS:,} fields")
        if any(as_written(name) != name for name in names):
            raise _NotAResultError("the name of a field is not text")
        try:
            roles = find_roles(settings, names, "it", required=())
        except InputError as error:
            raise _NotAResultError(str(error)) from None
        fields = {name: roles.columns.get(name) for name in self._roles}
        if not (fields[self._value] or fields.get(settings.result_status or "")):
            raise _NotAResultError(f"it has no field {self._value!r}")  # A withdrawal needs none.
        if settings.id and not fields[settings.id] and not self._warned:
            self._warned = True
            _log.warning(f"A line with no field {settings.id!r} counts again if it is resent.")
        fields |= {getattr(settings, role) or role: name for role, name in roles.implied.items()}
        if roles.limits:
            fields[roles.limits] = roles.limits
        return input_names(names, settings.emitted), fields, roles.unread

    def _refused(self, number: int, line: bytes, reason: str) -> _Line:
        """A bad line goes through as an unreadable value, so that a store has it on record too."""
        error = f"{reason}: {line[:_SHOWN].decode(errors='replace').strip()}"
        roles = dict.fromkeys(self._roles) | {self._value: error}
        return _Line(number, {"line": number, "error": error}, roles)

    def _results(self, lines: list[_Line]) -> pa.RecordBatch:
        numbers, _, objects = zip(*lines, strict=True)
        whole = joined([*chunks_of_objects(objects, numbers, self._settings)])
        table = Table("input", whole.batch.schema, lambda: iter([whole]))
        columns = {name: name for name in whole.batch.schema.names}
        readers = role_readers(table, columns, self._value, self._settings.decimal)
        if self._settings.decimal is None:  # Unlike a file's, other lines do not show the mark.
            readers[self._value] = partial(Chunk.labels, column=self._value)
        return read_roles(whole, readers)


def _as_sent(cell: Any) -> Any:
    """A value from `DECODER` that is written back as it came, with a number's own digits."""
    kind = type(cell)
    if kind is str:
        return cell if cell.isascii() else as_written(cell)
    if kind is bytes:  # NaN and Infinity are not JSON, so they go back as text.
        return msgspec.Raw(cell) if cell[-1:].isdigit() else cell.decode()
    if kind is dict:
        return dict(zip(map(as_written, cell), map(_as_sent, cell.values()), strict=True))
    return [*map(_as_sent, cell)] if kind is list else cell


def _unnested(cell: Any) -> Any:
    return as_written(cell) if type(cell) in (dict, list) else cell


def _cells(found: dict[str, Any], name: str) -> list[str | None]:
    return [label(as_written(found.get(name)) or "")]


def _or_raise(chunk: bytes | OSError) -> bytes:
    if isinstance(chunk, OSError):
        raise chunk
    return chunk
