"""Which spellings are one unit. Different units stay different, even where they are equal."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError, SettingsError
from nextpatient.model.marks import formula
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings

MOST_UNITS = 65_000
_BITS = 16

_BASES = {
    "g": ("g", "gm", "gram", "grams"),
    "l": ("l", "liter", "litre", "liters", "litres"),
    "u": ("u", "iu", "unit", "units"),
    "mol": ("mol", "mole", "moles"),
    "eq": ("eq",),
    "osm": ("osm", "osmol"),
    "pa": ("pa", "pascal", "pascals"),
    "kat": ("kat", "katal"),
    "s": ("s", "sec", "secs", "second", "seconds"),
}
_PREFIXES = {
    **{prefix: prefix for prefix in ("", "k", "d", "m", "u", "n", "p", "f")},
    "kilo": "k",
    "deci": "d",
    "milli": "m",
    "micro": "u",
    "mc": "u",
    "nano": "n",
    "pico": "p",
}
_WORDS = {
    **{
        written + spelling: prefix + base
        for written, prefix in _PREFIXES.items()
        for base, spellings in _BASES.items()
        for spelling in spellings
    },
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("day", "days"), "d"),
    "percent": "%",
    "per": "/",
    "cc": "ml",
}
_CHARACTERS = str.maketrans(
    {"µ": "u", "μ": "u", "Μ": "u", "×": "x", "[": None, "]": None, "_": " "}
    | {raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)
_NO_UNIT = {"-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
_NO_UNIT |= {"0", "0.0"}  # OMOP's concept for a unit that could not be mapped.
# UCUM gives a note in braces no meaning, so one at the end of a unit is dropped. Laboratories do
# write {FEU}, {1.73_m2}, {copies}/mL and mg{N}/dL for different units, so those are kept as words.
_NOTE = re.compile(r"(?<=[^/. ]) ?\{(?!feu|ddu|log|ifcc|jds)[^\d{}]*\}$", re.IGNORECASE)
# Letter case is forgiven, since many systems write MG/DL, except where it tells units apart.
_WHERE_CASE_MATTERS = (
    (r"^([munp])M(?: ?/ ?[lL])?$", r"\1mol/l"),  # mM is millimolar, and mm is millimetres.
    (r"^G ?/ ?[lL]$", "giga/l"),  # A cell count, or grams in capitals, so it matches only itself.
    (r"^MI?U\b(?! ?/ ?[mMdD]?[lL]\b)", "megau"),  # No result is in megaunits per volume.
)
_RESPELLINGS: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\(s\)|(cells?|[rw]bcs?|beats|breaths)(?=/)|^[#1](?=/)", ""),
    (r"\.([a-z]+)-1\b", r"/\1"),  # UCUM multiplies with a point: mmol.L-1 and 24.h.
    (r"(?<=\d)\.(?=[a-z])", ""),
    (r"^[x*]?10(?:\*\*|[*^e(])([0-9^]+)", lambda power: "10^" + power[1].replace("^", "")),
    (r"[()]|(?<=[a-z])\^", ""),
    (r"(?<=[a-z%])(creat(inine)?|crea|hg?b|prot(ein)?|stool|total|vol)$", ""),  # Notes, unbraced.
    (r"^([a-z]+)(feu|ddu)(/.+)", r"\1\3\2"),
    (r"(mm3|cmm|cu\.?mm)$", "ul"),
    (r"^(k|th|thou|thous|thousands?|x?1000)/", "10^3/"),
    (r"^(m|mil|mill|mio|millions?)/ul", "10^6/ul"),
)


@functools.lru_cache(maxsize=4096)
def canonical(unit: str) -> str:
    """What all the spellings of a unit have in common. It is for comparing, and is never shown.

    Examples
    --------
    >>> canonical("MG/DL"), canonical("second(s)"), canonical("µIU/ml"), canonical("x10E9/l")
    ('mg/dl', 's', 'uu/ml', '10^9/l')
    >>> canonical("G/L") == canonical("g/L"), canonical("mM") == canonical("mm")
    (False, False)
    """
    if unit.strip().lower() in _NO_UNIT:
        return ""
    text = re.sub("[{}]", " ", _NOTE.sub("", unit.translate(_CHARACTERS).strip())).strip()
    for spelling, usual in _WHERE_CASE_MATTERS:
        text = re.sub(spelling, usual, text)
    text = re.sub(r"[a-z]+", lambda word: _WORDS.get(word[0], word[0]), text.lower())
    text = "".join(text.split())
    for spelling, respell in _RESPELLINGS:
        text = re.sub(spelling, respell, text)
    return text


def shown(unit: str) -> str:
    """A unit to put after a number. OMOP's concepts and UCUM's 1 would read as more digits."""
    return "" if unit.isdecimal() else unit


@formula
def same_unit(code: Any, other: Any) -> Any:
    """Whether two codes are spellings of one unit."""
    return code >> _BITS == other >> _BITS


class Units:
    """The units that an updater has met, and its configured factors.

    A code's high bits number its unit, and its low bits its spelling. Code 0 is no unit.
    """

    def __init__(self, streams: Sequence[StreamSettings]) -> None:
        self._spellings, self._codes, self._numbers = [""], {"": 0}, {"": 0}
        self.expect(streams)

    def expect(self, streams: Sequence[StreamSettings]) -> None:
        """Take the expected unit and the factors of each model."""
        self.expected = np.array([self.code(each.expected_unit) for each in streams], np.uint32)
        self.conversions: dict[tuple[int, int], tuple[float, int]] = {}
        """For a model and a unit's number, the factor and the code that it converts to."""
        for model, stream in enumerate(streams):
            expected = int(self.expected[model])
            factors = {expected >> _BITS: 1.0}
            for unit, factor in stream.unit_factors.items():
                number = self.code(unit) >> _BITS
                if factors.setdefault(number, factor) != factor or (not number and factor != 1):
                    raise SettingsError(
                        f"unit_factors: {unit!r} is blank, or another spelling of a unit "
                        "that has a different factor. Remove it"
                    )
                if number:
                    self.conversions[model, number] = factor, expected

    def code(self, spelling: str | None) -> int:
        """The code of a unit as it is written."""
        spelling = (spelling or "").strip()
        if spelling not in self._codes:
            if len(self._codes) > MOST_UNITS:
                raise InputError(
                    f"there are more than {MOST_UNITS:,} different units: "
                    "check that unit names the right column"
                )
            number = self._numbers.setdefault(canonical(spelling), len(self._numbers))
            self._spellings.append(spelling)
            self._codes[spelling] = number and number << _BITS | len(self._spellings) - 1
        return self._codes[spelling]

    def codes(self, spellings: pa.Array) -> Slots:
        """`code` for a column with no nulls."""
        distinct = spellings.dictionary_encode()
        codes: Slots = np.array([*map(self.code, distinct.dictionary.to_pylist())], np.uint32)
        return codes.take(np.asarray(distinct.indices, np.intp))

    def spelling(self, code: int) -> str:
        """The reverse of `code`."""
        return self._spellings[code % (1 << _BITS)]

    def spellings(self, codes: Slots) -> pa.Array:
        """The reverse of `codes`."""
        return pa.array(self._spellings, pa.string()).take(codes % (1 << _BITS))

    def convert(self, value: float, spelling: str | None, model: int) -> tuple[float, int]:
        """A value and the code of its unit, after any factor that a model has for that unit."""
        code = self.code(spelling)
        factor, code = self.conversions.get((model, code >> _BITS), (1.0, code))
        return value * factor, code

    def convert_all(self, values: Floats, codes: Slots, models: Any) -> tuple[Floats, Slots]:
        """`convert` for many rows."""
        values, numbers, codes = values.copy(), codes >> _BITS, codes.copy()
        for (model, number), (factor, expected) in self.conversions.items():
            converted = (numbers == number) & (models == model)
            with np.errstate(over="ignore"):
                values[converted] *= factor
            codes[converted] = expected
        return values, codes
