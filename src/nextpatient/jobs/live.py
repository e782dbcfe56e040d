"""Answer JSON Lines as they arrive: what the `stream` command does."""

import logging
import os
import queue
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.formats import arrays, beside, limits
from nextpatient.formats.header import matches, role_columns
from nextpatient.formats.numbers import plain_numbers, readings
from nextpatient.formats.objects import DECODER, cells_as_text, rows_of_objects, uniform_rows
from nextpatient.formats.rendering import json_lines
from nextpatient.formats.table import Rows
from nextpatient.settings import STATUSES
from nextpatient.updater.updater import ConjugateNormalUpdater

if TYPE_CHECKING:
    from nextpatient.store import Store

_READ_BYTES = 2**16
_MOST_READS = 32  # How far reading runs ahead of answering, and so the most that one commit takes.
_FEW_LINES = 64  # Up to here, parsing line by line is the quicker way.
_MOST_BRACKETS = 500
_SHOWN = 200

_log = logging.getLogger("nextpatient")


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
    {"value":"4","status":"used","n":1}
    {"line":2,"error":"it is not a JSON object: 4","status":"invalid","n":1}
    """

    def __init__(self, target: "ConjugateNormalUpdater | Store") -> None:
        self.statuses: Counter[str] = Counter()
        settings = self._settings = target.settings.replace(value=target.settings.value or "value")
        self._value, self._roles = settings.value or "", role_columns(settings)
        self._emit = partial(target.emit, columns=(*dict.fromkeys((*settings.emitted, "status")),))
        self._line, self._warned = 1, False
        self._arrived: queue.SimpleQueue[bytes | OSError] = queue.SimpleQueue()
        self._room = threading.Semaphore(_MOST_READS)

    def run(self, descriptor: int, output: IO[bytes]) -> None:
        """Answer all that comes on a file descriptor, until it ends or `stop` is called.

        Lines that arrive while others are being committed share the next commit.
        """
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

    def answers(self, lines: bytes) -> Iterator[bytes | memoryview]:
        """Take lines that each have their line end, and yield the answers.

        Raises
        ------
        InputError
            Under `strict`, at an invalid line and after the answers to those before it.
        """
        try:
            yield from self._answers(lines, self._parsed(lines, self._line))
        except (InputError, SettingsError) as error:  # Some line's key or unit cannot be taken.
            if self._settings.strict:
                raise
            each = [line + b"\n" for line in lines.split(b"\n")[:-1]]
            if len(each) == 1:
                refused = self._refused({self._line: str(error)}, each, self._line)
                yield from self._answers(lines, [refused])
            else:
                yield from self.answers(b"".join(each[: len(each) // 2]))
                yield from self.answers(b"".join(each[len(each) // 2 :]))

    def _answers(
        self, lines: bytes, groups: list[tuple[Rows, pa.RecordBatch]]
    ) -> Iterator[bytes | memoryview]:
        if not groups:
            self._line += lines.count(b"\n")
            return
        numbers = np.concatenate([np.asarray(rows.lines) for rows, _ in groups])
        order = np.argsort(numbers)
        results = groups[0][1]
        if len(groups) > 1:
            results = pa.concat_batches([each for _, each in groups]).take(arrays.from_numpy(order))
        try:
            emitted, _ = self._emit(results)
        except InvalidRowError as error:
            line = int(numbers[order[error.row]])
            before = lines.split(b"\n")[: line - self._line]
            yield from self.answers(b"\n".join([*before, b""]))
            raise InputError(f"line {line}: {error.reason}") from None
        self._line += lines.count(b"\n")
        counts = np.bincount(arrays.to_numpy(emitted["status"].indices, np.int8)).tolist()
        self.statuses += dict(zip(STATUSES, counts, strict=False))
        emitted = emitted.select(self._settings.emitted)
        if len(groups) == 1:
            yield json_lines(beside(groups[0][0].batch, emitted))
            return
        places, answers = np.argsort(order), list[bytes]()
        for rows, _ in groups:
            own = emitted.take(arrays.from_numpy(places[len(answers) :][: len(rows.lines)]))
            answers += bytes(json_lines(beside(rows.batch, own))).splitlines(keepends=True)
        yield b"".join([answers[at] for at in order.tolist()])

    def _read(self, descriptor: int) -> None:
        try:
            while self._room.acquire() and (chunk := os.read(descriptor, _READ_BYTES)):
                self._arrived.put(chunk)
            self._arrived.put(b"\n")  # The last line need not have its end.
            self.stop()
        except OSError as error:
            self._arrived.put(error)

    def _parsed(self, data: bytes, first: int) -> list[tuple[Rows, pa.RecordBatch]]:
        """The lines that have the same fields, as they were and as the updater takes them."""
        lines, settings = data.split(b"\n")[:-1], self._settings
        if len(lines) > _FEW_LINES and max(map(len, lines)) <= limits.LINE_BYTES:
            try:
                text = data.decode(settings.encoding or "utf-8").replace("\r\n", "\n")
                rows = uniform_rows(text, first, settings)
            except ValueError:
                rows = None
            if rows and len(rows.lines) == len(lines) and not self._fault(rows.batch.schema.names):
                return [(rows, self._results(rows))]

        alike: defaultdict[tuple[str, ...], dict[int, Any]] = defaultdict(dict)
        faults = {}
        for number, line in enumerate(lines, first):
            if isinstance(found := self._object_in(line), str):
                faults[number] = found
            elif found is not None:
                alike[tuple(found)][number] = found
        groups = []
        for names, objects in alike.items():
            if fault := self._fault(list(names)):
                faults |= dict.fromkeys(objects, fault)
            else:
                each = rows_of_objects(list(objects.values()), list(objects), settings)
                groups += [(rows, self._results(rows)) for rows in each]
        return [*groups, self._refused(faults, lines, first)] if faults else groups

    def _object_in(self, line: bytes) -> dict[str, Any] | str | None:
        """A line's object, or why it has none, or None if the line is blank."""
        if len(line) > limits.LINE_BYTES:
            return f"it is longer than the limit of {limits.LINE_BYTES:,} bytes"
        encoding = self._settings.encoding or "utf-8"
        try:
            if not (text := line.decode(encoding).removeprefix("\ufeff").strip()):
                return None
            found = DECODER.decode(text)
            if isinstance(found, dict) and not {dict, list}.isdisjoint(map(type, found.values())):
                if text.count("[") + text.count("{") > _MOST_BRACKETS:
                    return f"it has more than {_MOST_BRACKETS} nested arrays and objects"
                cells_as_text([found])  # It must be possible to write them back.
        except UnicodeError:
            return f"it is not {encoding} text"
        except (ValueError, RecursionError):
            found = None
        return found if isinstance(found, dict) else "it is not a JSON object"

    def _fault(self, names: list[str]) -> str | None:
        """Why a line with these fields is not a result. A withdrawal needs no value."""
        if len(names) > limits.COLUMNS:
            return f"it has more than {limits.COLUMNS:,} fields"
        if any("\ud800" <= character <= "\udfff" for character in "".join(names)):
            return "the name of a field is not text"
        found = {name: matches(name, names) for name in self._roles}
        for name in (name for name, fields in found.items() if len(fields) > 1):
            return f"it has more than one field that could be {name!r}"
        if not (found[self._value] or found.get(self._settings.result_status or "")):
            return f"it has no field {self._value!r}"
        if self._settings.id and not found[self._settings.id] and not self._warned:
            self._warned = True
            _log.warning(
                f"A line with no field {self._settings.id!r} counts again if it is resent."
            )
        return None

    def _refused(
        self, faults: dict[int, str], lines: list[bytes], first: int
    ) -> tuple[Rows, pa.RecordBatch]:
        """Bad lines go through as unreadable values, so that a store has them on record too."""
        numbers = np.array(sorted(faults), np.int64)
        starts = {at: lines[at - first][:_SHOWN].decode(errors="replace") for at in sorted(faults)}
        errors = arrays.from_texts([f"{faults[at]}: {text.strip()}" for at, text in starts.items()])
        shown = pa.record_batch([arrays.from_numpy(numbers), errors], ["line", "error"])
        nulls = pa.nulls(len(numbers), pa.string())
        columns = [errors if name == self._value else nulls for name in self._roles]
        return Rows(shown, numbers), pa.record_batch(columns, list(self._roles))

    def _results(self, rows: Rows) -> pa.RecordBatch:
        columns = []
        for name in self._roles:
            if not (found := matches(name, rows.batch.schema.names)):
                columns.append(pa.nulls(len(rows.lines), pa.string()))
            elif name == self._value:
                columns.append(self._numbers(rows, rows.batch.column(found[0])))
            else:
                columns.append(rows.labels(found[0]))
        return pa.record_batch(columns, list(self._roles))

    def _numbers(self, rows: Rows, texts: pa.Array) -> pa.Array:
        """Each value stands alone: unlike a file's, the other lines cannot say what 1,234 means."""
        mark = self._settings.decimal
        if mark != "comma" and plain_numbers(texts) is not None:
            return texts

        def plain(cell: str) -> str:
            point, comma = readings(cell)
            if mark is None and point and comma and point != comma and "." not in point:
                return cell
            return (comma or point if mark == "comma" else point or comma) or cell

        typed = texts if rows.exact is None else arrays.only(texts, ~rows.exact)
        return pc.coalesce(arrays.rewritten(typed, plain), texts)


def _or_raise(chunk: bytes | OSError) -> bytes:
    if isinstance(chunk, OSError):
        raise chunk
    return chunk
