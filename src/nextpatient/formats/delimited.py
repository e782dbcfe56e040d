"""CSV and TSV.

Arrow parses a block that has one full row on each line. Any other block goes to the standard
library's parser, which is slower but says on which line each row starts.
"""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.formats.header import Header, Record, checked, find_header, unique, value_position
from nextpatient.formats.inputs import Input
from nextpatient.formats.lines import Block, blocks
from nextpatient.formats.table import Chunk, Table, refuse_totals, text_batch, text_schema
from nextpatient.settings import Settings
from nextpatient.updater.labels import is_plain
from nextpatient.updater.notation import readings

_ONE_COLUMN = "\x1f"  # A delimiter that text does not hold, so that 1,5 stays one field.
_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_ROWS = 20
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table|\w+ xmlns)", re.IGNORECASE)


class _Dialect(NamedTuple):
    delimiter: str
    spaced: bool  # Whether a space after the delimiter is part of it.
    ragged: bool = False
    value: int = 0  # The place of the results among the fields.


def read_delimited(source: Input, settings: Settings) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.LINE_BYTES))
    first = next(blocks(source, settings.encoding), None)
    count = (settings.header_row or limits.TITLE_ROWS) + 2
    top = list(islice(_lines(first.data if first else b""), count))
    if top and (sum(line.count("\0") for line in top) > len(top) or _MARKUP.match("".join(top))):
        raise InputError(
            f"{source.name} is not text in columns, nor any other format that can be read: "
            "save it as CSV"
        )
    delimiter, header = _layout(top, settings)
    header = checked(header, source.name, settings)
    if any("\n" in name or "\r" in name for name in header.names):
        for line, end, _ in _records(top, 1, _Dialect(delimiter, True)):
            if end == header.end and not _well_quoted(top[line - 1 : end], delimiter):
                raise _open_quote(source.name, line)
    spaces = _line_of(header, top).count(f"{delimiter} ")
    spaced = 0 < len(header.names) - 1 <= spaces
    if delimiter == " ":  # One space parts each two fields, or else any number line them up.
        spaced = _widths(top, header, _Dialect(" ", False)) != {len(header.names)}
    value = value_position(header.names, settings)
    dialect = _Dialect(delimiter, spaced, settings.ragged_rows, value)
    rows = partial(_rows, source, settings, dialect, header)
    return Table(source.name, text_schema(header.names), rows, semicolons=delimiter == ";")


def _layout(top: list[str], settings: Settings) -> tuple[str, Header | None]:
    """The delimiter under which the top of the file has the best header, and that header."""
    given = settings.delimiter or ("\t" if settings.input_format == "tsv" else None)
    text = "".join(top)
    readings = []
    for delimiter in [given] if given else [*(d for d in _DELIMITERS if d in text), _ONE_COLUMN]:
        header = find_header(list(_records(top, 1, _Dialect(delimiter, True))), settings)
        if header and (given or delimiter == _ONE_COLUMN or delimiter in _line_of(header, top)):
            readings.append((delimiter, header))
            if header.fit[0] and all(header.fit):
                break
    if (given == " " or not (given or any(header.fit[0] for _, header in readings))) and (
        header := _between_spaces(top, settings)
    ):
        return " ", header
    # Decimal commas split each row in two, and the true delimiter into more.
    return max(readings, key=lambda each: (each[1].fit, len(each[1].names)), default=(",", None))


def _between_spaces(top: list[str], settings: Settings) -> Header | None:
    """The header of a table with spaces between its fields, if it has a wanted name and even rows.

    Names and cells hold spaces too, so nothing less shows that spaces part them. R starts each row
    with a name that has no column name above it.
    """
    header = find_header(list(_records(top, 1, _Dialect(" ", True))), settings)
    if header is None or not (header.fit[0] and header.fit[2]):
        return None
    width = len(header.names)
    widths = [_widths(top, header, _Dialect(" ", spaced)) for spaced in (False, True)]
    if {width} in widths:
        return header
    firsts = [line.split()[0] for line in top[header.end :] if line.strip()]
    named = len({*firsts}) == len(firsts) and all(re.match(r'"|\d+$', each) for each in firsts)
    if {width + 1} in widths and named:
        return header._replace(names=unique(["", *header.names]))
    return None


def _widths(top: list[str], header: Header, dialect: _Dialect) -> set[int]:
    """How many fields the first few rows have."""
    rows = _records(top[header.end :], 1, dialect)
    return {len(row.cells) for row in islice(rows, _SAMPLE_ROWS)}


def _line_of(header: Header, top: list[str]) -> str:
    """The line that holds the names or, if there are none, the first row."""
    return "".join(top[header.end - 1 : header.end]) or "".join(top).lstrip().partition("\n")[0]


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _records(
    lines: list[str], first: int, dialect: _Dialect, gaps: bool = False
) -> Iterator[Record]:
    """The rows, blank ones only with `gaps`. One with an open quote ends after the last line."""
    reader = csv.reader(
        [*lines, "\n"], delimiter=dialect.delimiter, skipinitialspace=dialect.spaced
    )
    start = 0
    for cells in reader:
        # Programs write a missing result as "" where it is the only field.
        quoted_blank = cells == [""] and '"' in lines[start]
        gap = gaps and start < len(lines)
        if "".join(cells).strip() or quoted_blank or gap or reader.line_num > start + 1:
            yield Record(first + start, first + reader.line_num - 1, cells or [""])
        start = reader.line_num


def _rows(source: Input, settings: Settings, dialect: _Dialect, header: Header) -> Iterator[Chunk]:
    unfinished: list[str] = []
    for block in blocks(source, settings.encoding):
        block = _body(block, header.end, settings.footer_rows or 0)
        rows = None if unfinished else _regular(block, dialect, header.names)
        if rows is None:
            rows, unfinished = _irregular(block, unfinished, dialect, header.names, source.name)
        if block.last and settings.footer_rows is None:
            refuse_totals(rows, f"{source.name} line")
        yield rows


def _body(block: Block, header_end: int, footer_rows: int) -> Block:
    """A block without the lines above and below the results."""
    data, lines = block.data, block.lines
    if (above := min(header_end + 1 - lines.start, len(lines))) > 0:
        start = sum(len(line.encode()) for line in islice(_lines(data), above))
        data, lines = data[start:], lines[above:]
    if block.last and footer_rows:
        each = data.splitlines(keepends=True)
        filled = [index for index, line in enumerate(each) if line.strip(b' \t\r\n,;|"')]
        end = filled[-footer_rows] if len(filled) > footer_rows else 0
        data, lines = b"".join(each[:end]), lines[:end]
    return block._replace(data=data, lines=lines)


def _regular(block: Block, dialect: _Dialect, names: list[str]) -> Chunk | None:
    """The rows of a block, if each line is one."""
    quoted = b'"' in block.data
    if dialect.spaced and (quoted or dialect.delimiter == " "):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block.data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char='"' if quoted else False
            ),
            pyarrow.csv.ConvertOptions(column_types=text_schema(names), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != len(block.lines) or table.columns[-1][-1].as_py().endswith(("\n", "\r")):
        return None
    (batch,) = table.combine_chunks().to_batches()
    if dialect.spaced:
        batch = pa.RecordBatch.from_arrays([pc.ascii_ltrim(c, " ") for c in batch.columns], names)
    if _has_blank_row(batch, dialect.value):
        return None
    return Chunk(batch, block.lines, block.progress)


def _has_blank_row(batch: pa.RecordBatch, value: int) -> bool:
    for index in (value, *range(batch.num_columns)):  # The results are the quickest to check.
        cells = batch.column(index)
        blank = pc.equal(cells if is_plain(cells) else pc.utf8_trim_whitespace(cells), "")
        if not blank.true_count:
            return False
        batch = batch.filter(blank)
    return bool(batch.num_rows)


def _irregular(
    block: Block, unfinished: list[str], dialect: _Dialect, names: list[str], name: str
) -> tuple[Chunk, list[str]]:
    """The rows of any block, and the lines of a last row that goes on in the next."""
    first = block.lines.start - len(unfinished)
    lines, unfinished = [*unfinished, *_lines(block.data)], []
    starts, rows = [], []
    # Where results are the only field, a blank line among them is a result that is missing.
    while len(names) == 1 and block.last and lines and not lines[-1].strip():
        lines.pop()
    for line, end, cells in _records(lines, first, dialect, gaps=len(names) == 1):
        if end > line:
            spanned = lines[line - first : end - first + 1]
            goes_on = end >= first + len(lines)
            if goes_on and not block.last and sum(map(len, spanned)) <= limits.LINE_BYTES:
                unfinished = spanned
                break
            if goes_on or not _well_quoted(spanned, dialect.delimiter):
                raise _open_quote(name, line)
            if all(_is_row(text, dialect, len(names)) for text in spanned if text.strip()):
                raise _open_quote(name, line)  # Two ditto marks or inch signs close each other.
        if dialect.ragged and not "".join(cells[len(names) :]).strip():
            cells = (cells + [""] * len(names))[: len(names)]
        if len(cells) != len(names):
            raise InputError(
                f"{name} line {line} has {len(cells)} field{'s' * (len(cells) > 1)}, but the "
                f"header has {len(names)}: {_remedy(cells, len(names), dialect.delimiter)}"
            )
        starts.append(line)
        rows.append(cells)
    columns = [[cells[index] for cells in rows] for index in range(len(names))]
    return Chunk(text_batch(columns, names), np.array(starts, np.int64), block.progress), unfinished


def _is_row(line: str, dialect: _Dialect, width: int) -> bool:
    cells = line.split(dialect.delimiter)
    return len(cells) == width and any(readings(cells[dialect.value]))


def _well_quoted(lines: list[str], delimiter: str) -> bool:
    try:
        return any(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False


def _open_quote(name: str, line: int) -> InputError:
    return InputError(
        f'{name} line {line} opens a quote (") that is not closed, and would swallow the rows '
        "after it: close the quote or remove it"
    )


def _remedy(cells: list[str], width: int, delimiter: str) -> str:
    if len(cells) < width:
        return (
            "give --ragged-rows if it only lacks empty fields at its end, or --footer-rows if it "
            "is a note below the results"
        )
    spare = "" if "".join(cells[width:]).strip() else ", or give --ragged-rows if none does"
    return f"put quotes round a field that holds {delimiter!r}{spare}"
