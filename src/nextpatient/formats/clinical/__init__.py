"""HL7 v2 and FHIR R4 results, as Arrow batches of one schema."""

from nextpatient.formats.clinical.acknowledging import acknowledgement, names_results
from nextpatient.formats.clinical.fhir import read_fhir
from nextpatient.formats.clinical.hl7 import Message, parse_message, read_hl7
from nextpatient.formats.clinical.pages import Page, missing_pages
from nextpatient.formats.clinical.rows import ROLES, SCHEMA
from nextpatient.formats.clinical.segments import MAX_MESSAGE_BYTES

__all__ = [
    "MAX_MESSAGE_BYTES",
    "ROLES",
    "SCHEMA",
    "Message",
    "Page",
    "acknowledgement",
    "missing_pages",
    "names_results",
    "parse_message",
    "read_fhir",
    "read_hl7",
]
