"""Columns of covariates and of patients as numbers: slopes as they are, and labels as places."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import entries_of
from nextpatient.errors import InputError
from nextpatient.formats.table import Chunk
from nextpatient.model.conjugate import LARGEST
from nextpatient.model.types import EXACT, Floats
from nextpatient.settings import Settings
from nextpatient.updater.roles import folded
from nextpatient.updater.values import read_values

_SAMPLE = 200  # Distinct cells.
_NUMERAL = r"^[-+]?[\d.,' ]*\d$"  # A number, even if its marks leave doubt about which.


class Labels:
    """Numbers each label in the order in which they come. A blank is NaN."""

    def __init__(self, missing: tuple[str, ...] = ()) -> None:
        self.places: dict[str, int] = {}
        self._missing = missing

    def read(self, column: pa.Array) -> Floats:
        """The place of each cell's label."""
        coded, places = _texts(column).dictionary_encode(), self.places
        known = [
            math.nan if label in self._missing else places.setdefault(label, len(places))
            for label in coded.dictionary.to_pylist()
        ]
        return np.array([*known, math.nan]).take(entries_of(coded))


class CovariateReader:
    """Reads one column of `adjust_for`. Its first values say whether it is a slope or groups.

    `typed` says that the input can hold numbers, so that text such as "101" is meant as a code.
    """

    def __init__(self, name: str, settings: Settings, typed: bool, categorical: bool) -> None:
        self.name, self.labels = name, Labels(settings.missing_values)
        self._settings, self._typed = settings, typed
        self._categorical = categorical
        self._grouped = True if categorical else None

    def read(self, column: pa.Array, where: Callable[[int], str]) -> Floats:
        """Each cell's number or the place of its group, and NaN where it is missing."""
        if self._grouped is None:
            self._grouped = self._holds_groups(column)
        if self._grouped:
            return self.labels.read(column)
        numbers, unreadable = self._numbers(column)
        for row in np.flatnonzero(unreadable)[:1].tolist():
            raise InputError(
                f"{where(row)}: the covariate {self.name!r} holds numbers, but is "
                f"{str(column[row])[:60]!r} here. Mend it, list it in missing_values, set decimal, "
                "or name the column as categorical to take it as groups"
            )
        return numbers

    def groups(self) -> list[str]:
        """The labels so far. Two that look alike are refused, unless the column is categorical."""
        spellings: dict[str, str] = {}
        for label in () if self._categorical else self.labels.places:
            if (other := spellings.setdefault(folded(label).rstrip("."), label)) != label:
                raise InputError(
                    f"the covariate {self.name!r} has the groups {other!r} and {label!r}: spell "
                    "them alike, or name the column as categorical if they really differ"
                )
        return [*self.labels.places]

    def _holds_groups(self, column: pa.Array) -> bool | None:
        """None if the cells do not say, as they are all missing."""
        if _is_numeric(column):
            return False
        if pa.types.is_dictionary(column.type):
            return True
        sample = _texts(column).drop_null().unique()[:_SAMPLE]
        numbers, unreadable = self._numbers(sample)
        readable = ~np.isnan(numbers)
        texts = sample.filter(readable | unreadable)

        def like(pattern: str) -> int:
            return int(pc.match_substring_regex(texts, pattern).true_count)

        if not len(texts):
            return None
        if 2 * max(like(_NUMERAL), int(readable.sum())) <= len(texts):
            return True
        if like(r"^\d+$") == len(texts):  # Among text, NA shows that the rest are numbers.
            return like(r"^0\d") > 0 or (self._typed and len(texts) == len(sample))
        thousands = like(r"^[1-9]\d{0,2}\.\d{3}$")
        if like(r"^\d{3}$") and 0 < thousands == like(r"\.") and not self._settings.decimal:
            raise InputError(
                f"the points in the covariate {self.name!r} may be decimal marks or separate "
                "thousands: set decimal to point or comma"
            )
        return False

    def _numbers(self, column: pa.Array) -> tuple[Floats, np.typing.NDArray[np.bool_]]:
        """The numbers, and which cells are neither a number nor missing."""
        if not _is_numeric(column):
            column = _texts(column)
            if self._settings.decimal != "comma":
                with suppress(pa.ArrowInvalid):
                    column = column.cast(pa.float64())
        numbers, kinds = read_values(column, None, None, self._settings)
        unreadable = np.abs(numbers) > LARGEST
        return numbers, unreadable | (kinds != EXACT) if len(kinds) else unreadable


def _is_numeric(column: pa.Array) -> bool:
    kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal
    return any(is_kind(column.type) for is_kind in kinds)


def _texts(column: pa.Array) -> pa.Array:
    return Chunk(pa.record_batch({"": column}), range(len(column))).labels("")
