"""Excel workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.formats.cell_formats import shown_cells
from nextpatient.formats.header import Header, Record, checked, find_header, value_position
from nextpatient.formats.inputs import Input
from nextpatient.formats.spill import KeptChunks
from nextpatient.formats.table import Chunk, Table, refuse_totals, text_batch, text_schema
from nextpatient.settings import Settings

_BATCH_CELLS = 2**16
_LAST_FILLED_ROW = re.compile(rb'(?s).* r="[A-Z]+(\d+)"[^>]*(?<!/)>')
_FILLED_AFTER_Z = re.compile(rb' r="([A-Z]{2,3})\d+"[^>]*(?<!/)>')


def read_workbook(source: Input, settings: Settings) -> Table:
    with source.open() as file:
        data = file.read(limits.WORKBOOK_BYTES + 1)
    try:
        _check_size(data, source.name)
        sheet, header = _chosen(CalamineWorkbook.from_filelike(io.BytesIO(data)), source, settings)
        name = f"{source.name} sheet {sheet.name!r}"
        header = checked(header, name, settings)
        column = (sheet.start or (0, 0))[1] + value_position(header.names, settings) + 1
        shown = shown_cells(data, sheet.name, column, name)
    except InputError:
        raise
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        RuntimeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{source.name} cannot be opened as a workbook ({error}): save it again as .xlsx "
            "without a password, or unzip it if it is an archive"
        ) from None
    kept = KeptChunks(_rows(sheet, header, shown, name, settings))
    chunks = partial(kept.under, header.names)
    return Table(name, text_schema(header.names), chunks, counted_in="row")


def _check_size(data: bytes, name: str) -> None:
    """Refuse before Calamine sets aside memory for every cell of a sheet, filled or not."""
    archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
    members = archive.infolist() if archive and len(data) <= limits.WORKBOOK_BYTES else []
    if max(len(data), sum(member.file_size for member in members)) > limits.WORKBOOK_BYTES:
        raise InputError(
            f"{name} unzips to more than the limit of {limits.WORKBOOK_BYTES // 2**20} MiB for a "
            "workbook: save the sheet as CSV, which has no such limit"
        )
    for member in members:
        if archive and "sheet" in member.filename:
            rows, columns, tail = 0, 26, b""
            with archive.open(member) as xml:
                while chunk := xml.read(2**20):
                    chunk, tail = tail + chunk, chunk[-256:]
                    last = _LAST_FILLED_ROW.match(chunk)
                    rows = max(rows, int(last[1][:9]) if last else 0)
                    letters = set(_FILLED_AFTER_Z.findall(chunk))
                    columns = max([columns, *map(_column_number, letters)])
            if rows * columns > limits.WORKBOOK_CELLS:
                raise InputError(
                    f"{name} has a sheet that reaches row {rows:,} and column {columns:,}, past "
                    f"the limit of {limits.WORKBOOK_CELLS:,} cells: clear any stray cell far from "
                    "the table, or save the sheet as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(reversed(letters)))


def _chosen(
    book: CalamineWorkbook, source: Input, settings: Settings
) -> tuple[CalamineSheet, Header | None]:
    """The sheet that the settings name, or else the one that has the columns, with its header."""
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if settings.sheet is None:
        names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    else:
        wanted = settings.sheet.strip().casefold()
        names = [each.name for each in sheets if each.name.strip().casefold() == wanted]
    if not names:
        raise InputError(
            f"{source.name} has no sheet {settings.sheet or 'in view'!r}. Its sheets are "
            f"{', '.join(repr(each.name) for each in sheets)}: name one with --sheet"
        )
    best: tuple[CalamineSheet, Header | None] | None = None
    rivals: list[str] = []
    most = -2
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        top = islice(_filled_rows(sheet), (settings.header_row or limits.TITLE_ROWS) + 2)
        header = find_header([Record(n, n, _texts(cells)) for n, cells in top], settings)
        if (found := header.fit[0] if header else -1) > most:
            best, most, rivals = (sheet, header), found, []
        if header and found == most:
            rivals.append(name)
    if best is None or len(rivals) > 1:
        raise InputError(
            f"{source.name} has {len(rivals)} sheets that could hold the results "
            f"({', '.join(map(repr, rivals))}): name one with --sheet"
        )
    return best


def _filled_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    if sheet.start is not None:
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        for number, cells in enumerate(rows, 1):
            for cell in cells:
                if type(cell) is not str or cell.strip():
                    yield number, cells
                    break


def _texts(cells: Any) -> list[str]:
    return [cell if type(cell) is str else _text(cell) for cell in cells]


def _text(cell: object) -> str:
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    return cell.value if isinstance(cell, CellError) else str(cell)


def _rows(
    sheet: CalamineSheet, header: Header, shown: dict[int, str], name: str, settings: Settings
) -> Iterator[Chunk]:
    value = value_position(header.names, settings)
    body = (row for row in _filled_rows(sheet) if row[0] > header.end)
    size, footer = _BATCH_CELLS // len(header.names), settings.footer_rows or 0
    ahead: list[tuple[int, list[Any]]] = []
    while taken := list(islice(chain(ahead, body), size + footer + 2)):
        last = len(taken) < size + footer + 2
        taken, ahead = (taken[: -footer or None], []) if last else (taken[:size], taken[size:])
        if taken:
            numbers = [number for number, _ in taken]
            columns = [[cells[at] for _, cells in taken] for at in range(len(header.names))]
            exact = np.array([type(cell) is not str for cell in columns[value]])
            columns[value] = [*map(shown.get, numbers, columns[value])]
            batch = text_batch([_texts(column) for column in columns], header.names)
            rows = Chunk(batch, np.array(numbers, np.int64), None, exact)
            if last and settings.footer_rows is None:
                refuse_totals(rows, f"{name} row")
            yield rows
