"""The rows of one FHIR Observation: one for its value, and one for each component."""

from operator import attrgetter

from msgspec import Raw, Struct, structs

from nextpatient.formats.clinical.references import Target, business_id
from nextpatient.formats.clinical.resources import (
    NULL,
    Component,
    Concept,
    Metadata,
    Observation,
    Response,
)
from nextpatient.formats.clinical.rows import (
    COMPARATORS,
    NO_STATUS,
    NOT_PATIENT,
    Row,
    Text,
    add_id_by_value,
    number_in,
    off_scale,
)
from nextpatient.ledger.origins import Coding, Names, Origin, analyte_of, assign
from nextpatient.updater.values import NOT_NUMERIC

PART = "#"
"""Stands between the id of a resource and that of its component or contained resource."""
WITHDRAWN = ("cancelled", "entered-in-error")

_Analyte = tuple[Text, Text, Coding | None]  # Code, name and coding.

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


class Context(Struct, gc=False):
    """What is known of an Observation from the resources around it."""

    address: Text
    status: Text
    meta: Metadata | None
    subject: Target
    device: Target
    line: int


def add_rows(rows: list[Row], observation: Observation, context: Context, analytes: Names) -> Text:
    """Add an Observation's rows, and return its id."""
    _, status, meta, subject, device, line = structs.astuple(context)
    whole = _analyte(observation.code)
    identity, origin = _identified(observation, whole[0], context)
    status = _STATUSES.get(status, status) if status else NO_STATUS
    withdrawn = status in WITHDRAWN
    if not _is_of_patient(observation, subject):
        status = NOT_PATIENT
    patient = _named(subject, "patient", origin, analytes)
    instrument = _named(device, "instrument", origin, analytes)
    time = observation.effective_date_time or _other_time(observation)
    version = meta.last_updated if meta else None

    def add(analyte: _Analyte, value: Text, unit: Text) -> None:
        code, label, origin.coding = analyte
        code = analyte_of(origin.coding, analytes) if origin.coding else code
        # A final row with no value would release the preliminary one.
        own = "amended" if status == "final" and not value else status
        about = identity and identity + origin.part, version, instrument, None, origin.text()
        rows.append((code, label, value, unit, time, patient, own, *about, line))

    value, unit = (None, None) if withdrawn else _value(observation, observation)
    if observation.has_member and not (value or withdrawn):
        value = _PANEL
    elif identity and observation.identifier and not (origin.resource or observation.component):
        add_id_by_value(origin, identity.removesuffix(f"|{whole[0]}"), value, unit, status)
    if value or withdrawn or observation.data_absent_reason or not observation.component:
        add(whole, value, unit)
    if not (components := observation.component):
        return identity
    named = [_analyte(component.code) for component in components]
    parts = _parts([code for code, _, _ in named])
    origin.parts = () if observation.contained else (*parts,)  # Contained resources are parts too.
    for component, analyte, origin.part in zip(components, named, parts, strict=True):
        add(analyte, *((None, None) if withdrawn else _value(component, observation)))
        origin.parts = ()
    return identity


def _named(target: Target, column: str, origin: Origin, names: Names) -> Text:
    if not (target.name and target.server):
        return target.name
    return assign(origin, column, (target.name, target.server, ""), names)


def _parts(codes: list[Text]) -> list[str]:
    """What the id of each component adds to that of its Observation."""
    seen: dict[Text, int] = {}
    parts = []
    for code in codes:
        place = seen[code] = seen.get(code, 0) + 1
        parts.append(f"{PART}{code}" + (f"|{place}" if place > 1 else ""))
    return parts


def deletion(address: str, response: Response | None, line: int) -> Row:
    """The row for a Bundle's entry that deletes an Observation."""
    response = response or Response()
    origin = Origin(resource=address, edition=(response.etag or "").removeprefix("W/").strip('"'))
    about = address, response.last_modified, None, None, origin.text()
    return None, None, None, None, None, None, "entered-in-error", *about, line


def _identified(observation: Observation, code: Text, context: Context) -> tuple[Text, Origin]:
    """An Observation's id, and the others that it has."""
    address, edition = context.address, (context.meta and context.meta.version_id) or ""
    origin = Origin(edition=edition, sent=observation.issued or "")
    if address and not address.startswith("urn:"):  # A urn holds only within one Bundle.
        origin.resource = address
    if not observation.identifier:
        return address, origin
    given = [f"{i.system}|{i.value}" for i in observation.identifier if i.system and i.value]
    business = business_id(observation.identifier)
    # The results of one order may share its number, and two servers may use the same address.
    # So an identifier names a result together with either the code or the address.
    origin.ids = tuple(f"{each}|{code}" for each in given if each != business)
    if not (business and address):
        return f"{business}|{code}" if business else address, origin
    if origin.resource:
        origin.ids += tuple(f"{each}|{address}" for each in given)
    if context.status in ("final", "preliminary") and edition in ("", "1"):
        origin.vaguer_ids = (address,)
    else:  # It revises what is at that address, even if all its identifiers are new.
        origin.ids += (address,)
    return f"{business}|{code}", origin


def _is_of_patient(observation: Observation, subject: Target) -> bool:
    """A control's subject is its analyser, and the label HTEST marks test data."""
    meta = observation.meta
    for label in (*(meta.security or ()), *(meta.tag or ())) if meta else ():
        if label.code == "HTEST":
            return False
    return subject.type not in _OTHER_SUBJECTS


def _other_time(observation: Observation) -> Text:
    period = observation.effective_period
    during = (period.start or period.end) if period else None
    return observation.effective_instant or during or observation.issued


def _analyte(concept: Concept | None) -> _Analyte:
    """The order of codings means nothing, so LOINC comes first wherever it is."""
    if concept is None:
        return None, None, None
    chosen = None
    for coding in concept.coding or ():
        if coding.code:
            if coding.system == _LOINC:
                return coding.code, coding.display or concept.text, None
            chosen = chosen or coding
    if not (chosen and chosen.code):
        return concept.text, concept.text, None
    name = chosen.display or concept.text
    return chosen.code, name, (chosen.code, chosen.system, name or "") if chosen.system else None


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
