"""Settles the decimal mark of a file's column of results.

For a number such as 1,234 or 1.234 the rest of the column decides, wherever in the file it stands.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import filled
from nextpatient.errors import InputError
from nextpatient.formats.table import Chunk, Table
from nextpatient.formats.texts import as_text, empty_as_null, trimmed
from nextpatient.updater.notation import readings, unmistakable, with_point
from nextpatient.updater.values import parse_values

_SIGNS = {"point": r"\.", "comma": ","}
_UNUSUAL = r"[^ -~]|[,']|\d \d|\..*\."
_EITHER_POINT = r"^-?[1-9]\d{0,2}\.\d{3}$"
_ONLY_COMMA = r"^[<>]?-?\d+,\d+$"
_SAMPLE = 64
_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)


def _shown_by(cell: str) -> str | None:
    """The only mark under which a cell is a number, or which mark in it could be either."""
    point, comma = readings(cell)
    if point == comma:
        return None
    if point and comma:
        return "either point" if "." in point else "either comma"
    return "point" if point else "comma"


def _plain_numbers(texts: pa.Array) -> pa.Array | None:
    """The column as float64 if each cell is a plain number or empty, and otherwise None."""
    texts = empty_as_null(texts)
    with suppress(pa.ArrowInvalid):
        if len(texts) > _SAMPLE:
            texts.slice(0, _SAMPLE).cast(pa.float64())  # A cast is slow to fail on many cells.
        return texts.cast(pa.float64())
    return None


def _typed(rows: Chunk, texts: pa.Array) -> pa.Array:
    """The cells that were written as text, without those that were stored as numbers."""
    return texts if rows.exact is None else pc.if_else(rows.exact, None, texts)


class NumberReader:
    """Reads one input's column of results.

    The first number that shows a decimal mark sets it. Should a later one show the other mark, the
    whole column is searched, and refused if any number in it depends on which is right.
    """

    def __init__(self, table: Table, column: str, decimal: str | None) -> None:
        self._table, self._column = table, column
        self._mark, self._settled = decimal, decimal is not None
        self._seen: dict[str, str] = {}  # The first example of each thing that a cell shows.
        self._weighed = False

    def read(self, rows: Chunk) -> pa.Array:
        """The results as float64 if all are plain numbers, and otherwise as text."""
        column = rows.batch.column(self._column)
        if column.type == pa.float64():
            return column
        if any(is_kind(column.type) for is_kind in _NUMERIC):
            return pa.array(parse_values(column)[0], mask=filled(column.is_null(), True))
        texts = trimmed(as_text(column))
        if not (self._table.clinical or (rows.exact is not None and rows.exact.all())):
            typed = _typed(rows, texts)
            if self._mark is None:
                self._learn(rows, typed, self._telling(typed.slice(0, _SAMPLE)))
            if (numbers := self._clean(texts, typed)) is not None:
                return numbers
            texts = self._rewritten(rows, typed, texts)
        if (numbers := _plain_numbers(texts)) is not None:
            return numbers
        return unmistakable(texts) if self._mark == "comma" else texts

    def _clean(self, texts: pa.Array, typed: pa.Array) -> pa.Array | None:
        """The numbers of a batch that holds nothing else, and has no mark but the known one."""
        if self._mark != "point" and pc.match_substring(typed, ".").true_count:
            return None
        comma = self._mark == "comma"
        return _plain_numbers(pc.replace_substring(texts, ",", ".") if comma else texts)

    def _rewritten(self, rows: Chunk, typed: pa.Array, texts: pa.Array) -> pa.Array:
        if self._mark == "comma":  # Most cells then tell nothing new, and Arrow can rewrite those.
            simple = pc.match_substring_regex(typed, _ONLY_COMMA).fill_null(False)
            texts = pc.if_else(simple, pc.replace_substring(texts, ",", "."), texts)
            typed = pc.if_else(simple, None, typed)
        if not (cells := self._telling(typed)):
            return texts
        self._learn(rows, typed, cells)
        places = pc.index_in(typed, pa.array(cells))
        return pc.coalesce(
            pa.array([with_point(cell, self._mark) for cell in cells]).take(places), texts
        )

    def _telling(self, typed: pa.Array) -> list[str]:
        """The distinct cells that may need rewriting, or tell something new about the mark."""
        pattern = _UNUSUAL if self._mark == "point" else rf"{_UNUSUAL}|\."
        cells: list[str] = (
            typed.filter(pc.match_substring_regex(typed, pattern)).unique().to_pylist()
        )
        return cells

    def _learn(self, rows: Chunk, typed: pa.Array, cells: list[str]) -> None:
        """Settle the mark as far as these cells need, by reading ahead if they leave doubt."""
        if self._settled:
            return
        self._note(rows, typed, cells)
        if not self._marks() and self._doubts():
            self._survey(until=self._marks)
        if len(self._marks()) == 2:
            self._survey(until=self._doubts)
            if self._doubts():
                point, comma = self._seen["point"], self._seen["comma"]
                raise self._refusal(f"the column has both {point} and {comma}")
            self._mark, self._settled = "point", True
        elif self._marks():
            (self._mark,) = self._marks()
            usual = "comma" if self._table.semicolons else "point"
            if self._mark != usual and f"either {usual}" in self._seen:
                self._refuse_if_stray(self._mark, usual)
        elif self._doubts():
            if "either comma" in self._seen or self._table.semicolons:
                raise self._refusal("no other number in the column shows which")
            self._mark, self._settled = "point", True

    def _refuse_if_stray(self, mark: str, usual: str) -> None:
        """One mistyped 1,5 must not turn a column of 1.020 and 1.015 into thousands."""
        if self._weighed:
            return
        self._weighed, lead = True, 0
        own, other = _SIGNS[mark], _SIGNS[usual]
        shows = rf"{own}\d|{other}\d+{other}"
        doubtful = rf"^[^\d.,]*[1-9]\d{{0,2}}{other}\d{{3}}[^\d.,]*$"
        for _, typed in self._column_again():
            lead += pc.match_substring_regex(typed, shows).true_count
            lead -= pc.match_substring_regex(typed, doubtful).true_count
        if lead < 0:
            raise self._refusal(f"too few numbers, such as {self._seen[mark]}, show which")

    def _note(self, rows: Chunk, typed: pa.Array, cells: list[str]) -> None:
        for cell in cells:
            if (shown := _shown_by(cell)) and shown not in self._seen:
                line = rows.lines[typed.index(cell).as_py()]
                self._seen[shown] = f"{cell!r} in {self._table.counted_in} {line}"

    def _marks(self) -> list[str]:
        return [shown for shown in self._seen if shown in _SIGNS]

    def _doubts(self) -> list[str]:
        return [example for shown, example in self._seen.items() if shown not in _SIGNS]

    def _column_again(self) -> Iterator[tuple[Chunk, pa.Array]]:
        for rows in self._table.rows():
            texts = trimmed(as_text(rows.batch.column(self._column)))
            yield rows, _typed(rows, texts)

    def _survey(self, until: Callable[[], list[str]]) -> None:
        for rows, typed in self._column_again():
            # One number stands for all that are like 1.234, as a clean column may hold no other.
            distinct = typed.unique()
            alike = pc.match_substring_regex(distinct, _EITHER_POINT)
            cells = distinct.filter(alike)[:1].to_pylist()
            self._note(rows, typed, cells + distinct.filter(pc.invert(alike)).to_pylist())
            if until():
                return

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self._table.name}, column {self._column!r}: the mark in {self._doubts()[0]} may be "
            f"a decimal mark or separate thousands, and {reason}: give --decimal point or "
            "--decimal comma"
        )
