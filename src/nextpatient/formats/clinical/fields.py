"""HL7 v2 data types as plain text: codes, identifiers, times and values.

A feed repeats the same few tests and senders, so those are remembered.
"""

import re
from functools import lru_cache

from nextpatient.formats.clinical.rows import COMPARATORS, Text, number_in
from nextpatient.formats.clinical.segments import NULL, Syntax
from nextpatient.ledger.origins import Coding
from nextpatient.updater.values import NOT_NUMERIC

_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:(\d\d)(\.\d+)?)?([-+]\d\d:?\d\d)?")
# Three characters, a caret and an exponent: any after 10, and a small one after a unit.
_POWER = re.compile(r"\D10\^[-+]?\d|..(?:[^\W\d]|[)\]])\^(?:-\d|[234])(?![\d*])")
_TEXT_TYPES = ("ST", "TX", "FT", "")
_NUMBER_IN_WORDS = re.compile(
    r"(STRUCTURED )?NUM(ERIC(AL)?|BER)?|INT(EGER)?|DECIMAL|REAL|FLOAT|DOUBLE"
)


@lru_cache(maxsize=4096)
def analyte(identifier: str, facility: str, syntax: Syntax) -> tuple[Text, Text, Coding | None]:
    """Code, name and coding, from OBX-3."""
    code, name, system, other_code, other_name, other_system = syntax.components(identifier, 6)
    if not code:
        code, system = other_code, other_system
    name = name or other_name
    if system == "L":  # Table 0396: a local code, which each laboratory may use in its own way.
        system = f"{facility} L".lstrip()
    shared = system.upper() in ("", "LN", "LOINC")
    return code or name or None, name or None, None if shared or not code else (code, system, name)


@lru_cache(maxsize=256)
def sub_id(field: str, syntax: Syntax) -> str:
    """OBX-4."""
    return "^".join(syntax.components(field, 4)).rstrip("^")


@lru_cache(maxsize=1024)
def unit(field: str, syntax: Syntax) -> Text:
    """OBX-6. Senders leave the carets of 10^9/L and kg/m^2 unescaped, so those do not end it."""
    parts: list[str] = []
    for part in syntax.components(field, 16):
        if parts and _POWER.match(f"{parts[-1][-3:]:>3}^{part}"):
            parts[-1] += f"^{part}"
        else:
            parts.append(part)
    code, name, _, other_code, *_ = *parts, "", "", ""
    return code or other_code or name or None


@lru_cache(maxsize=256)
def instrument(field: str, syntax: Syntax) -> Coding:
    """OBX-18: a name, who assigned it, and that authority's local name.

    Its repetitions, such as a model and a serial number, name one analyser together.
    """
    each = [syntax.components(entity, 3) for entity in field.split(syntax.repetition)]
    name = "~".join(number for number, _, _ in each if number)
    local = "~".join(dict.fromkeys(local for _, local, _ in each if local))
    universal = "~".join(dict.fromkeys(universal for _, _, universal in each if universal))
    return (name, universal or local, local) if name else (universal or local, "", "")


@lru_cache(maxsize=64)
def value_type(field: str, syntax: Syntax) -> str:
    """OBX-2. The codes of table 0125 have two or three letters, and some senders write words."""
    kind = syntax.components(field, 1)[0].upper()
    return "SN" if _NUMBER_IN_WORDS.fullmatch(kind) else kind if len(kind) <= 3 else "ST"


@lru_cache(maxsize=256)
def flags(field: str, syntax: Syntax) -> tuple[str, ...]:
    """The codes in OBX-8."""
    return tuple(syntax.components(each, 1)[0] for each in field.split(syntax.repetition))


@lru_cache(maxsize=256)
def authority(designator: str, separator: str, syntax: Syntax) -> str:
    """An HD: its universal id, which every sender spells alike, or else its local name."""
    local, universal, *_ = *designator.split(separator), ""
    return syntax.text(universal) or syntax.text(local)


def entity(field: str, facility: str, application: str, syntax: Syntax) -> Text:
    """An EI, with who assigned it. A local name is unique only within the sending facility."""
    number, local, universal = syntax.components(field, 3)
    if not number:
        return None
    return f"{universal}|{number}" if universal else f"{facility}|{local or application}|{number}"


def patient(field: str, sender: str, syntax: Syntax) -> Text:
    """The medical record number in a list of CX, or else the first, with who assigned it."""
    chosen = None
    for repetition in field.split(syntax.repetition):
        written, _, _, assigner, kind, *_ = *repetition.split(syntax.component), "", "", "", ""
        if (number := syntax.text(written)) and (chosen is None or kind == "MR"):
            chosen = f"{authority(assigner, syntax.subcomponent, syntax) or sender}|{number}"
            if kind == "MR":
                break
    return chosen


def offset(field: str) -> str:
    """The offset from UTC that a time states, if any."""
    match = _TIME.match(field.strip())
    return (match and match[8]) or ""


@lru_cache(maxsize=256)
def time(field: str, default_offset: str, syntax: Syntax) -> Text:
    """A DTM or TS in ISO 8601. Anything else stays as written."""
    written = syntax.text(field.partition(syntax.component)[0])
    if not (match := _TIME.fullmatch(written)):
        return written or None
    year, month, day, hour, minute, second, fraction, zone = match.groups("")
    if not hour:
        return "-".join(filter(None, (year, month, day)))
    if zone := zone or default_offset:
        zone = f"{zone[:3]}:{zone[-2:]}"
    return f"{year}-{month}-{day}T{hour}:{minute or '00'}:{second or '00'}{fraction}{zone}"


def value(kind: str, field: str, measured: bool, syntax: Syntax) -> Text:
    """OBX-5, of a `value_type`, as a number with any comparator."""
    if kind == "NM" and field.replace(".", "", 1).isdecimal():
        return field
    field = field.strip().rstrip(syntax.repetition + syntax.component)
    if not field or field == NULL:
        return None
    if kind not in ("NM", "SN", *_TEXT_TYPES):
        return NOT_NUMERIC + kind
    if syntax.repetition in field:  # The parts of one answer, not several results.
        return NOT_NUMERIC + "repeated"
    if kind in _TEXT_TYPES:
        plain = len(field) < 100 and field.isprintable()
        return (plain and number_in(syntax.text(field), measured)) or NOT_NUMERIC + "text"
    if kind == "SN" and syntax.component in field:
        comparator, number, separator, second = syntax.components(field, 4)
        if separator or second or comparator == "<>":
            return NOT_NUMERIC + "SN"
        if comparator in ("", "=", *COMPARATORS):
            field = comparator.lstrip("=") + number
            return number_in(field, True) or field
    text = syntax.text(field).replace(syntax.component, "^")
    return number_in(text, True) or text
