"""The rows of one FHIR Observation: one for its value, and one for each component."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Raw, structs

from nextpatient.formats.clinical.resources import NULL, Component, Concept, Identifier, Observation
from nextpatient.formats.clinical.rows import (
    COMPARATORS,
    NO_STATUS,
    NOT_NUMERIC,
    NOT_PATIENT,
    Row,
    Text,
    number_in,
    off_scale,
)

PART = "#"
"""Stands between the id of a resource and that of its component or contained resource."""
WITHDRAWN = ("cancelled", "entered-in-error")

_OTHER_SUBJECTS = ("Device", "Group", "Location")
_PANEL = NOT_NUMERIC + "panel"
_LOINC = "http://loinc.org"
_UCUM = "http://unitsofmeasure.org"
# The other statuses of R4 are spelled as the ledger spells them.
_STATUSES = {"registered": "preliminary", "unknown": "preliminary"}
_OTHER_KINDS = {
    field.encode_name.removeprefix("value"): attrgetter(field.name)
    for field in structs.fields(Component)
    if field.name.startswith("value_") and field.type is Raw
}


def business_id(identifiers: Sequence[Identifier]) -> Text:
    """The official identifier, or else the first. Only one with a system is unique."""
    chosen = None
    for identifier in identifiers:
        if identifier.system and identifier.value and identifier.use != "old":
            if identifier.use == "official":
                return f"{identifier.system}|{identifier.value}"
            chosen = chosen or f"{identifier.system}|{identifier.value}"
    return chosen


def add_rows(
    rows: list[Row],
    observation: Observation,
    address: Text,
    status: Text,
    context: tuple[Text, Text, int],
) -> Text:
    """Add an Observation's rows and return its id, which is `address` if it has no identifier.

    The context is its patient, its instrument and its line.
    """
    patient, instrument, line = context
    analyte, label = _analyte(observation.code)
    identity = address
    if observation.identifier and (business := business_id(observation.identifier)):
        identity = f"{business}|{analyte}"  # The results of one order may share its number.
    status = _STATUSES.get(status, status) if status else NO_STATUS
    withdrawn = status in WITHDRAWN
    if not _is_of_patient(observation, patient):
        status = NOT_PATIENT
    time = observation.effective_date_time or _other_time(observation)

    def add(analyte: Text, label: Text, value: Text, unit: Text, name: Text) -> None:
        # A final row with no value would release the preliminary one.
        own = "amended" if status == "final" and not value else status
        rows.append((analyte, label, value, unit, time, patient, own, name, instrument, None, line))

    value, unit = (None, None) if withdrawn else _value(observation, observation)
    if observation.has_member and not (value or withdrawn):
        value = _PANEL
    if value or withdrawn or observation.data_absent_reason or not observation.component:
        add(analyte, label, value, unit, identity)
    seen: dict[Text, int] = {}
    for component in observation.component or ():
        analyte, label = _analyte(component.code)
        value, unit = (None, None) if withdrawn else _value(component, observation)
        place = seen[analyte] = seen.get(analyte, 0) + 1
        part = identity and f"{identity}{PART}{analyte}" + (f"|{place}" if place > 1 else "")
        add(analyte, label, value, unit, part)
    return identity


def _is_of_patient(observation: Observation, patient: Text) -> bool:
    """A control's subject is its analyser, and the label HTEST marks test data."""
    meta = observation.meta
    for label in (*(meta.security or ()), *(meta.tag or ())) if meta else ():
        if label.code == "HTEST":
            return False
    if observation.subject and observation.subject.type in _OTHER_SUBJECTS:
        return False
    *_, kind, _ = "", *(patient or "").split("/")
    return kind not in _OTHER_SUBJECTS


def _other_time(observation: Observation) -> Text:
    period = observation.effective_period
    during = (period.start or period.end) if period else None
    return observation.effective_instant or during or observation.issued


def _analyte(concept: Concept | None) -> tuple[Text, Text]:
    """Code and name. The order of codings means nothing, so LOINC comes first wherever it is."""
    if concept is None:
        return None, None
    chosen = None
    for coding in concept.coding or ():
        if coding.code:
            if coding.system == _LOINC:
                return coding.code, coding.display or concept.text
            chosen = chosen or coding
    return (chosen.code, chosen.display or concept.text) if chosen else (concept.text, concept.text)


def _value(part: Component, whole: Observation) -> tuple[Text, Text]:
    """Value and unit."""
    value, unit = _value_as_written(part, whole)
    if given := part.interpretation:
        concepts = given if isinstance(given, list) else [given]
        value = off_scale(value, [coding.code for each in concepts for coding in each.coding or ()])
    return value, unit


def _value_as_written(part: Component, whole: Observation) -> tuple[Text, Text]:
    if part.modifier_extension or whole.modifier_extension:
        # FHIR forbids using data whose meaning an unknown extension may reverse.
        return NOT_NUMERIC + "modifierExtension", None
    if quantity := part.value_quantity:
        coded = quantity.code if quantity.system == _UCUM else None
        number = _number(quantity.value)
        if number and (comparator := quantity.comparator):
            number = comparator + number if comparator in COMPARATORS else NOT_NUMERIC + "Quantity"
        return number, coded or quantity.unit or quantity.code
    if text := part.value_string:
        return number_in(text, bool(part.reference_range)) or NOT_NUMERIC + "text", None
    if number := _number(part.value_integer or part.value_decimal):
        return number, None
    for kind, written in _OTHER_KINDS.items():
        if (found := written(part)) and found != NULL:
            return NOT_NUMERIC + kind, None
    return None, None


def _number(written: Raw) -> Text:
    text = str(written, "utf-8")
    return None if text == "null" else text.strip('"') or None
