"""The sender, patient and order that each OBX segment of an HL7 v2 message belongs to."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nextpatient.formats.clinical import fields
from nextpatient.formats.clinical.rows import Text
from nextpatient.formats.clinical.segments import PADDING, Syntax

CONTEXT_SEGMENTS = frozenset(("PID", "PV1", "ORC", "OBR", "SPM", "SAC"))

# Table 0369: blind samples, calibrators, controls, proficiency tests, pools and replicates.
_OTHER_ROLES = frozenset("BCEFLOQRV")


class Structure(NamedTuple):
    """Where a kind of message puts the segments that describe an order, beside its OBR."""

    specimen: str = ""
    """The segment that opens a specimen, if specimens come before their orders."""
    common_order_first: bool = True


_STRUCTURES = {
    **{("ORU", event): Structure() for event in ("", "R01", "R03", "R30", "R31", "R32")},
    ("OUL", "R21"): Structure("SAC"),
    ("OUL", "R22"): Structure("SPM", common_order_first=False),
    ("OUL", "R23"): Structure("SPM", common_order_first=False),
    ("OUL", "R24"): Structure(common_order_first=False),
}


@lru_cache(maxsize=64)
def structure_of(message_type: str, syntax: Syntax) -> Structure | None:
    """The structure that MSH-9 names, if it is that of a message of new results."""
    code, event, *_ = *message_type.strip().upper().split(syntax.component), ""
    return _STRUCTURES.get((code, event))


@dataclass(slots=True)
class Order:
    """One OBR, with what the segments around it say. Some of them follow its results."""

    patient: Text = None
    patient_class: Text = None
    of_patient: bool = True
    filler: Text = None
    placer: Text = None
    test: str = ""
    time: str = ""
    reported: Text = None
    status: str = ""
    results: int = 0


class Orders:
    """Follows the segments of one message. `current` is the order that an OBX now belongs to."""

    def __init__(self, header: list[str], syntax: Syntax) -> None:
        self.syntax = syntax
        self.structure = structure_of(header[9], syntax)
        self.application = fields.authority(header[3], syntax.component, syntax)
        self.facility = fields.authority(header[4], syntax.component, syntax)
        self.offset = fields.offset(header[7])
        # Table 0103: any processing id but P marks a message for training, debugging or testing.
        self._production = syntax.components(header[11], 1)[0].upper() in ("", "P")
        self._patient: Text = None
        self._patient_class: Text = None
        self._specimen_of_patient = True
        self._common_order = PADDING
        self._start_order()

    def enter(self, tag: str, segment: str) -> None:
        """Take one of the `CONTEXT_SEGMENTS`."""
        syntax, structure = self.syntax, self.structure or Structure()
        parts = segment.split(syntax.field, 26) + PADDING
        if tag == "PID":
            sender = self.facility or self.application
            self._patient = fields.patient(parts[3] or parts[2], sender, syntax)
            self._patient_class, self._common_order = None, PADDING
            self._start_order()
        elif tag == "PV1":
            patient_class = syntax.components(parts[2], 1)[0] or None
            self._patient_class = self.current.patient_class = patient_class
        elif tag == "ORC" and structure.common_order_first:
            self._common_order = parts
            self._start_order()
        elif tag == "ORC":
            self._number_order(parts)
        elif tag == "OBR":
            order = self._start_order()
            self._number_order(parts)
            self._number_order(self._common_order)
            self._common_order = PADDING
            code, name = syntax.components(parts[4], 2)
            order.test, order.time, order.status = code or name, parts[7], parts[25].strip().upper()
            order.reported = fields.time(parts[22], self.offset, syntax)
            order.of_patient &= self._is_of_patient(parts[15], 7)
        else:
            role = (parts[11], 1) if tag == "SPM" else (parts[6], 7)
            if tag == structure.specimen:
                self._specimen_of_patient = True
                self._start_order()
            if not self._is_of_patient(*role):
                self.current.of_patient = False
                self._specimen_of_patient = not structure.specimen

    def entity(self, field: str) -> Text:
        """An EI, with who assigned it."""
        return fields.entity(field, self.facility, self.application, self.syntax) if field else None

    def _start_order(self) -> Order:
        of_patient = self._production and self._specimen_of_patient
        self.current = Order(self._patient, self._patient_class, of_patient)
        return self.current

    def _number_order(self, parts: list[str]) -> None:
        """OBR and ORC have the order's numbers in the same fields."""
        self.current.filler = self.current.filler or self.entity(parts[3])
        self.current.placer = self.current.placer or self.entity(parts[2])

    def _is_of_patient(self, field: str, component: int) -> bool:
        """Whether the specimen role, in one component of each repetition, allows a patient."""
        syntax = self.syntax
        return not field or not any(
            syntax.components(repetition, component)[-1].partition(syntax.subcomponent)[0].upper()
            in _OTHER_ROLES
            for repetition in field.split(syntax.repetition)
        )
