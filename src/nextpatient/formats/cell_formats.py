"""Number formats that change what a cell of a workbook says, as when 0.065 is shown as 6.5%."""

import html
import io
import re
import warnings
import zipfile
from decimal import Decimal
from functools import lru_cache

from nextpatient.errors import InputError

_CUSTOM_FORMAT = re.compile(r'formatCode="([^"]*)"')
_BUILT_IN_PERCENT = re.compile(r'numFmtId="(9|10)"')
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
_COLOUR_OR_CONDITION = re.compile(r"\[[^]]*\]")
_COMPARATOR = re.compile(r"[<>≤≥]=?|less than|greater than", re.IGNORECASE)
_IN_THOUSANDS = re.compile(r"[0#?],(?![0#?])")
_PLAIN = ("", False)


@lru_cache(maxsize=256)
def _meaning(code: str) -> tuple[str, bool] | None:
    """The comparator that a format adds and whether it is a percentage, or None if in doubt.

    A format has up to three sections for numbers, and each number is shown by one of them.
    """
    meanings = set()
    for section in _COLOUR_OR_CONDITION.sub("", code).split(";")[:3]:
        comparator = _COMPARATOR.search(section.replace("\\", ""))
        layout = _LITERAL.sub("", section)
        has_number = re.search("[0#?]|General", layout)
        if _IN_THOUSANDS.search(layout) or (comparator and not has_number):
            return None
        if has_number:
            meanings.add((comparator[0] if comparator else "", "%" in layout))
    return None if len(meanings) > 1 else next(iter(meanings), _PLAIN)


def shown_cells(data: bytes, sheet: str, column: int, name: str) -> dict[int, str]:
    """By row number, the text of each number in a column whose format adds to its meaning."""
    if not _has_such_formats(data):
        return {}
    import openpyxl  # Calamine is many times quicker, but does not read formats.

    shown = {}
    with warnings.catch_warnings(action="ignore"):  # They are about features that are not read.
        cells = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)[sheet]
        cells.reset_dimensions()  # Some programs state them wrongly.
        for (cell,) in cells.iter_rows(min_col=column, max_col=column):
            if type(cell.value) not in (int, float):
                continue
            if (meaning := _meaning(cell.number_format)) is None:
                raise InputError(
                    f"{name} cell {cell.coordinate} holds {cell.value}, but its format "
                    f"{cell.number_format!r} may show something else: save the sheet as CSV, "
                    "which keeps what each cell shows"
                )
            if meaning != _PLAIN:
                comparator, percent = meaning
                number = Decimal(repr(cell.value)).scaleb(2 * percent)
                shown[cell.row] = f"{comparator}{number:f}{'%' * percent}"
    return shown


def _has_such_formats(data: bytes) -> bool:
    archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
    if archive is None or "xl/styles.xml" not in archive.namelist():
        return False
    styles = archive.read("xl/styles.xml").decode(errors="replace")
    codes = map(html.unescape, _CUSTOM_FORMAT.findall(styles))
    return bool(_BUILT_IN_PERCENT.search(styles)) or any(_meaning(c) != _PLAIN for c in codes)
