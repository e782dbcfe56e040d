"""Numbers as people write them, rewritten with a decimal point and no separators.

Most say for themselves which mark is the decimal one: 4,5 and 1,234.5 can each be read in one way
only. For 1,234 and 1.234, the setting `decimal` or the rest of a file's column must decide.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_DASHES = str.maketrans("−–‐‑‒’", "-----'")
_CELL = re.compile(
    r"(?P<before>(?:[a-z]+ +than[a-z ]*|[lg]t?e?|below|above|under|over)?[^\w.,]*)"
    r"(?P<digits>[.,]?\d+(?:[., ']\d+)*)(?:[.,]$)?(?P<exponent>e[+-]?\d+)?(?P<after>|[^\d.,].*)",
    re.IGNORECASE | re.ASCII,
)
# Groups of three, or as in India of two before the last three.
_GROUPED = r"\d*|[1-9]\d{{0,2}}(?:(?:{0}\d{{3}})+|(?:{0}\d\d)+{0}\d{{3}})"
_STYLES = {
    "point": re.compile(rf"({_GROUPED.format('''[, ']''')})(?:\.(\d+))?"),
    "comma": re.compile(rf"({_GROUPED.format('''[. ']''')})(?:,(\d+))?"),
}
_LONGEST = 100

LIKE_THOUSANDS = re.compile(r"^(\D*[1-9]\d{0,2}\.\d{3})(\D|$)")


class Readings(NamedTuple):
    """A cell in plain form under each decimal mark, or None if it is no number under that mark."""

    point: str | None
    comma: str | None


@lru_cache(maxsize=2**14)
def readings(cell: str) -> Readings:
    """What a cell says under each decimal mark.

    Examples
    --------
    >>> readings("<0,5")
    Readings(point=None, comma='<0.5')
    >>> readings("−1,234")
    Readings(point='-1234', comma='-1.234')
    """
    if not cell.isascii():
        # Not all of NFKC, which would turn 10³ into 103.
        narrow = (unicodedata.normalize("NFKC", c) if _is_wide(c) else c for c in cell)
        cell = "".join(narrow).translate(_DASHES)
    if len(cell) > _LONGEST or not (parts := _CELL.fullmatch(cell.strip())):
        return Readings(None, None)
    before, digits, exponent, after = parts.groups("")
    plain: list[str | None] = []
    for style in _STYLES.values():
        number = style.fullmatch(digits)
        whole = re.sub(r"\D", "", number[1]) if number else ""
        if number is None or (exponent and whole != number[1]):
            plain.append(None)
        else:
            fraction = f".{number[2]}" if number[2] else ""
            plain.append(f"{before}{whole}{fraction}{exponent}{after}")
    return Readings(*plain)


def _is_wide(character: str) -> bool:
    return character.isspace() or "！" <= character <= "～"


def with_point(cell: str, mark: str | None) -> str:
    """A cell in plain form. With no `mark`, 1.234 has a decimal point and 1,234 stays unread.

    Examples
    --------
    >>> with_point("4,1", None), with_point("1,234", None), with_point("1.234", "comma")
    ('4.1', '1,234', '1234')
    """
    point, comma = readings(cell)
    if mark is None and point and comma and point != comma and "." not in point:
        return cell
    return (comma or point if mark == "comma" else point or comma) or cell


def unmistakable(texts: pa.Array) -> pa.Array:
    """Numbers with a decimal point, written so that they mean the same under a decimal comma.

    Examples
    --------
    >>> unmistakable(pa.array(["<1.234", "1.5"])).to_pylist()
    ['<1.2340', '1.5']
    """
    return pc.replace_substring_regex(texts, LIKE_THOUSANDS.pattern, r"\10\2")
