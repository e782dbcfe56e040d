"""One spelling for each unit. Different units stay different, even where they are equal."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from nextpatient.errors import InputError, SettingsError
from nextpatient.settings import StreamSettings

MOST_UNITS = 100_000

_BASES = {
    "g": ("g", "gm", "gram", "grams"),
    "L": ("l", "liter", "litre", "liters", "litres"),
    "U": ("u", "iu", "unit", "units"),
    "mol": ("mol", "mole", "moles"),
    "Eq": ("eq",),
    "Osm": ("osm", "osmol"),
    "Pa": ("pa",),
    "kat": ("kat",),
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
    "percent": "%",
    "mmhg": "mmHg",
    "per": "/",
    "cumm": "uL",
}
_CHARACTERS = str.maketrans(
    {"µ": "u", "μ": "u", "Μ": "u", "×": "x", "[": None, "]": None}
    | {raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)
_NO_UNIT = ("-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")
_POWER_OF_TEN = re.compile(r"^[x*]?10(?:\*\*|[*^e])([0-9^]+)")


@functools.lru_cache(maxsize=4096)
def canonical(unit: str) -> str:
    """The usual spelling of a unit.

    Letter case is forgiven, since many systems write ``MG/DL``, except where both milli and mega
    are in use: before units of activity.

    Examples
    --------
    >>> canonical("MG/DL"), canonical("SECONDS"), canonical("µIU/ml"), canonical("x10E9/l")
    ('mg/dL', 's', 'uU/mL', '10^9/L')
    >>> canonical("mU/L"), canonical("MU/L")
    ('mU/L', 'MU/L')
    """
    if unit.strip().lower() in _NO_UNIT:
        return ""
    text = re.sub(r"[A-Za-z]+", _word, unit.translate(_CHARACTERS))
    text = re.sub(r"^(k|thou)/", "10^3/", "".join(text.split()))
    text = _POWER_OF_TEN.sub(lambda power: "10^" + power[1].replace("^", ""), text)
    text = re.sub(r"(?<=[A-Za-z])\^", "", text.replace("mmhg", "mmHg"))
    return re.sub("mm3$", "uL", text)


def _word(match: re.Match[str]) -> str:
    written = match[0]
    word = _WORDS.get(written.lower(), written.lower())
    return "MU" if word == "mU" and written[0] == "M" and len(written) <= 3 else word


class Units:
    """The units that an updater has met, numbered from 1, and its configured factors."""

    def __init__(self, streams: Sequence[StreamSettings]) -> None:
        self.names = [""]
        self._codes = {"": 0}
        self.expected = np.array([self.code(each.expected_unit) for each in streams], np.uint32)
        self.conversions: dict[tuple[int, int], tuple[float, int]] = {}
        """For a model and a unit, the factor and the unit that it converts to."""
        for model, stream in enumerate(streams):
            expected = int(self.expected[model])
            factors = {expected: 1.0}
            for unit, factor in stream.unit_factors.items():
                if factors.setdefault(self.code(unit), factor) != factor or not self.code(unit):
                    raise SettingsError(
                        f"unit_factors: {unit!r} is blank, or another spelling of a unit "
                        "that has a different factor. Remove it"
                    )
                self.conversions[model, self.code(unit)] = factor, expected

    def code(self, spelling: str | None) -> int:
        """The number of a unit, and 0 for none."""
        name = canonical(spelling or "")
        if name not in self._codes:
            if len(self.names) > MOST_UNITS:
                raise InputError(
                    f"there are more than {MOST_UNITS:,} different units: "
                    "check that unit names the right column"
                )
            self._codes[name] = len(self.names)
            self.names.append(name)
        return self._codes[name]

    def convert(self, value: float, spelling: str | None, model: int) -> tuple[float, int]:
        """A value and the number of its unit, after any factor that a model has for that unit."""
        code = self.code(spelling)
        factor, code = self.conversions.get((model, code), (1.0, code))
        return value * factor, code
