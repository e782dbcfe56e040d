"""Settles what a file's times leave open, by looking through its whole column.

That is the order of day and month, what its numbers count, and which pass through a repeated hour
each time is in. `nextpatient.ledger.times` does the reading.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError
from nextpatient.formats.table import Chunk, Integers, Mask, Table
from nextpatient.formats.texts import as_text
from nextpatient.ledger import times
from nextpatient.ledger.dates import ORDERS, YEAR, date_readings, possible_orders, split_column
from nextpatient.ledger.times import INSTANT, Written
from nextpatient.model.types import NO_TIME
from nextpatient.settings import Settings

_LATEST_SERIAL = 73_051  # 1 January 2100.
_LIKELY_UNIX = (6.3e8, 4.1e9)  # Seconds, from 1990 to 2100.
_HOUR = 3600 * 10**6


class TimeReader:
    """Reads one input's column of times, in order. All the readers of a run share `kinds`."""

    def __init__(self, table: Table, column: str, settings: Settings, kinds: dict[bool, str]):
        self._table, self._column, self._zone = table, column, settings.timezone
        self._order: str | None = settings.date_order
        self._kinds = kinds  # The place of a time with an offset, and of one without.
        self._inferred = settings.date_order is None
        comma = settings.decimal == "comma" or (table.semicolons and not settings.decimal)
        self._grouping = "." if comma else ","  # The mark that would separate thousands.
        self._rows = self._unknown = 0
        self._example = ""

    def read(self, rows: Chunk) -> pa.Array:
        """Instants in UTC. A time that is blank, is unreadable or never existed is null."""
        if not len(rows.batch):
            return pa.nulls(0, INSTANT)
        written = self._written(rows)
        instants = times.in_utc(written, self._zone)
        known = instants != NO_TIME
        # Messages are not in time order, and each must have the same time whenever it is sent.
        if not self._table.clinical:
            for row, _, last in self._repeated(written):
                if self._rows + row in self._second_passes:
                    instants[row] = last
            self._check_order(rows, written.times == NO_TIME)
            self._check_offsets(rows, written.zoned, known)
            self._count(rows, known)
        return pa.array(instants, INSTANT, mask=None if known.all() else ~known)

    def finish(self) -> None:
        """After the last rows, refuse a column that mostly holds something other than times."""
        if self._unknown > self._rows / 2:
            raise InputError(
                f"most rows have no readable {self._column!r} ({self._unknown:,} of "
                f"{self._rows:,}), such as {self._example}: write it as in 2024-01-31 08:30, with "
                "any zone as in +01:00, or leave out --time to take the rows as they come"
            )

    def _written(self, rows: Chunk) -> Written:
        return times.written_times(rows.batch[self._column], self._order_for, lambda: self._size)

    def _texts(self) -> Iterator[tuple[Chunk, pa.Array]]:
        for rows in self._table.rows():
            if len(rows.batch):
                yield rows, times.trimmed_texts(rows.batch[self._column])

    def _order_for(self, dates: list[str]) -> str:
        """The order of the column's dates, which is looked for once some date depends on it."""
        if self._order is None and any(map(_depends_on_order, dates)):
            distinct = (split_column(texts)[0].dictionary for _, texts in self._texts())
            possible, doubt = possible_orders(d for some in distinct for d in some.to_pylist())
            if doubt:
                flags = " or ".join(f"--date-order {order}" for order in possible)
                raise InputError(
                    f"{self._place_of(doubt)}: {self._column} {doubt!r} can be read as more than "
                    f"one date, and no other date in the column shows which: give {flags}"
                )
            self._order = possible[0]
        return self._order or "dmy"

    def _place_of(self, date: str) -> str:
        for rows, texts in self._texts():
            if (row := split_column(texts)[0].dictionary_decode().index(date).as_py()) >= 0:
                return self._table.where(rows.lines[row])
        return self._table.name

    @cached_property
    def _size(self) -> float | None:
        """How far the column's numbers go if it counts, say, minutes or visits. None if it dates.

        A year or a spreadsheet's day could be either, so the other cells decide, by a majority.
        """
        lead, counts, size = 0, 0, 0.0
        for rows, texts in self._texts():
            self._refuse_thousands(rows, texts)
            cells = texts.filter(pc.match_substring_regex(texts, times.NUMBER))
            numbers = times.numbers_in(cells)
            either = _matching(cells, f"^{YEAR}$")
            either |= (numbers >= times.SERIAL_EPOCH) & (numbers < _LATEST_SERIAL)
            dated = _matching(cells, times.CALENDAR_NUMBER)
            for unit in (1, 1e3, 1e6, 1e9):
                dated |= (numbers > unit * _LIKELY_UNIX[0]) & (numbers < unit * _LIKELY_UNIX[1])
            counts += int(np.count_nonzero(~dated & ~either))
            spelled = pc.match_substring_regex(texts, r"\d").true_count - len(cells)
            lead += np.count_nonzero(dated & ~either) + spelled
            size = max(size, np.abs(numbers).max(initial=0))
        return size if counts and counts >= lead else None

    def _refuse_thousands(self, rows: Chunk, texts: pa.Array) -> None:
        """A count of 101,000 must not be taken for 101, and so come before 900."""
        if pa.types.is_string(rows.batch[self._column].type):
            grouped = pc.match_substring_regex(
                texts, rf"^-?[1-9]\d{{0,2}}[{self._grouping}]\d{{3}}$"
            )
            if (row := grouped.index(True).as_py()) >= 0:
                raise InputError(
                    f"{self._table.where(rows.lines[row])}: the mark in {self._column} "
                    f"{texts[row].as_py()!r} may separate thousands: write times without that or, "
                    "if it is the decimal mark, give --decimal point or --decimal comma"
                )

    def _repeated(self, written: Written) -> Iterator[tuple[int, int, int]]:
        """Each row whose time comes twice as clocks go back, with its first and last instants."""
        if self._zone and not written.zoned.all():
            for row in np.flatnonzero(times.steady_offsets(written, self._zone) == NO_TIME):
                first, last = times.passes(int(written.times[row]), self._zone)
                if first != last:
                    yield int(row), first, last

    @cached_property
    def _second_passes(self) -> set[int]:
        """The rows that came after the clocks went back, as far as the order of rows shows it.

        In each run of rows in a repeated hour, the clocks went back at the largest step against
        the direction of the file.
        """
        runs: list[list[tuple[int, int]]] = []
        start = direction = 0
        for written in (self._written(rows) for rows in self._table.rows() if len(rows.batch)):
            direction += np.sign(np.diff(written.times[written.times != NO_TIME])).sum()
            for row, first, _ in self._repeated(written):
                before, earlier = runs[-1][-1] if runs else (-2, first)
                if start + row > before + 1 or abs(first - earlier) > 24 * _HOUR:
                    runs.append([])
                runs[-1].append((start + row, first))
            start += len(written.times)
        second: set[int] = set()
        for run in runs:
            rows, instants = zip(*(run if direction >= 0 else run[::-1]), strict=True)
            steps: Integers = np.diff(instants)
            if steps.min(initial=0) < 0:
                second.update(rows[steps.argmin() + 1 :])
        return second

    def _count(self, rows: Chunk, known: Mask) -> None:
        self._rows += len(known)
        self._unknown += len(known) - int(np.count_nonzero(known))
        if self._unknown and not self._example:
            row = int(np.argmin(known))
            text = as_text(rows.batch.column(self._column).slice(row, 1))[0].as_py() or ""
            self._example = f"{self._table.where(rows.lines[row])} ({text[:60]!r})"

    def _check_order(self, rows: Chunk, unread: Mask) -> None:
        """A date that fits only another order puts every date such as 01/02 in doubt."""
        if not (self._inferred and self._order and unread.any()):
            return
        dates, _ = split_column(times.trimmed_texts(rows.batch[self._column].filter(unread)))
        for row, text in zip(np.flatnonzero(unread), dates.to_pylist(), strict=True):
            if (readings := date_readings(text)) and self._order not in readings:
                raise InputError(
                    f"{self._table.where(rows.lines[row])}: {self._column} {text!r} is not in the "
                    f"order of the column's other dates, {self._order}: mend it, or give "
                    "--date-order, and rows in any other order will be invalid"
                )

    def _check_offsets(self, rows: Chunk, zoned: Mask, known: Mask) -> None:
        for kind in {True, False} - self._kinds.keys():
            if (found := known & (zoned == kind)).any():
                self._kinds[kind] = self._table.where(rows.lines[np.argmax(found)])
        if len(self._kinds) == 2 and self._zone is None:
            raise InputError(
                f"the time in {self._kinds[True]} has an offset or is in UTC, but that in "
                f"{self._kinds[False]} has no zone: give it, as in --timezone Europe/Paris"
            )


def _depends_on_order(date: str) -> bool:
    return len({date_readings(date).get(order) for order in ORDERS}) > 1


def _matching(texts: pa.Array, pattern: str) -> Mask:
    found: Mask = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return found
