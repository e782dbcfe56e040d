"""Finds the row of column names, and the columns that the settings name."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.settings import Settings
from nextpatient.updater.roles import folded, matches, role_columns, value_column
from nextpatient.updater.values import parse_value

_NUMBER = re.compile(r"[\s<>=≤≥+−-]*[\d.,]+([eE][+-]?\d+)?\s*")


class Record(NamedTuple):
    """A row that is not blank, with the numbers of its first and last lines."""

    line: int
    end: int
    cells: list[str]


class Header(NamedTuple):
    """Column names that end on a line. Of two readings of a file, the greater `fit` is better."""

    fit: tuple[int, bool, bool]
    end: int
    names: list[str]


def find_header(records: Sequence[Record], settings: Settings) -> Header | None:
    """The first row with the most of the wanted names, or None if there are no rows."""
    if not records:
        return None
    if settings.header_row == 0:
        width = len(records[0].cells)
        even = all(len(record.cells) == width for record in records)
        return Header((0, even, width > 1), 0, unique([""] * width))
    wanted = {folded(name) for name in [settings.value or "value", *role_columns(settings)]}
    candidates, seen, results = [], set(), 0
    for index, (line, end, cells) in enumerate(records):
        names = tuple(map(folded, cells[: limits.COLUMNS + 1]))
        found = len(wanted.intersection(names))
        if settings.header_row:
            possible = line == settings.header_row
        else:  # Names that come again are a page heading, and the rows above it are results.
            numeric = any(map(_NUMBER.fullmatch, cells))
            results += numeric and all(map(_NUMBER.fullmatch, cells))
            if results > 1:  # No title is rows of bare numbers.
                break
            possible = names not in seen and bool(found or index == 0 or not numeric)
        seen.add(names)
        if possible:
            below = records[index + 1].cells if index + 1 < len(records) else cells
            wide = sum(map(bool, names)) > 1
            fits = len(cells) == len(below) or _filled(cells) == _filled(below)
            candidates.append(((found, fits, wide), end, cells, below))
            if found == len(wanted) and fits and wide:
                break
    if not candidates:
        return None
    fit, end, cells, below = max(candidates, key=lambda candidate: candidate[0])
    # Either the names or the rows may end in a separator that the other lacks.
    if max(_filled(cells), _filled(below)) <= min(len(cells), len(below)):
        cells = (cells + [""] * len(below))[: len(below)]
    return Header(fit, end, unique(cells))


def checked(header: Header | None, name: str, settings: Settings) -> Header:
    """The header, unless there is none or it cannot be one."""
    if header is None and settings.header_row:
        raise InputError(f"{name} has nothing in row {settings.header_row}: check --header-row")
    if header is None:
        raise InputError(f"{name} is empty: it needs a row of column names, then the results")
    check_width(len(header.names), name)
    guessed = settings.header_row is None and not header.fit[0]
    if guessed and all(map(_is_result, header.names)):
        raise InputError(
            f"{name} starts with {header.names[0]!r}, which looks like a result and not a column "
            f"name: give --header-row 0 if there are no names, or --header-row {header.end}"
        )
    return header


def _is_result(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or math.isfinite(parse_value(cell, "point")[0]))


def check_width(columns: int, name: str) -> None:
    if columns > limits.COLUMNS:
        raise InputError(
            f"{name} has more than the limit of {limits.COLUMNS:,} columns: export fewer, with "
            "one result in each row"
        )


def unique(cells: Sequence[str]) -> list[str]:
    """Trimmed names, with one made up for a column that has none and a repeat numbered."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells[: limits.COLUMNS + 1], 1):
        name = cell.strip() or f"column_{position}"
        while name in names:
            name += f" (column {position})"
        names[name] = None
    return list(names)


def value_position(names: Sequence[str], settings: Settings) -> int:
    """Where the column of results is. If it is missing, `find_column` will say so."""
    found = matches(value_column(settings, names), names)
    return names.index(found[0]) if found else 0


def _filled(cells: Sequence[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)
