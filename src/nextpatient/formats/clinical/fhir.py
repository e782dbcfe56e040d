"""Results from FHIR R4: Observations wherever they lie, alone, in Bundles or contained."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import msgspec
import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.clinical.blocks import read_blocks
from nextpatient.formats.clinical.documents import Cursor, not_fhir, split_documents, too_deep
from nextpatient.formats.clinical.observations import (
    PART,
    WITHDRAWN,
    Context,
    add_rows,
    business_id,
    deletion,
)
from nextpatient.formats.clinical.pages import Page, missing_pages, page_of
from nextpatient.formats.clinical.resources import (
    NULL,
    Bundle,
    Entry,
    Metadata,
    Observation,
    Outcome,
    Reference,
    Resource,
)
from nextpatient.formats.clinical.rows import Row, Text, in_batches
from nextpatient.ledger.origins import Names

_decode_observation = msgspec.json.Decoder(Observation).decode
_decode_resource = msgspec.json.Decoder(Resource).decode
_Json = bytes | msgspec.Raw

_log = logging.getLogger("nextpatient")


def read_fhir(
    file: BinaryIO, name: str, pages: list[Page] | None = None
) -> Iterator[pa.RecordBatch]:
    """Read the Observations of one resource, a Bundle, or bulk NDJSON (in flat memory).

    Parameters
    ----------
    file
        Open for reading bytes.
    name
        What error messages call the file.
    pages
        Gains each page of a search or a history, for a caller that has others to check them with.
        Without it, the log says if a page is missing from this file.

    Examples
    --------
    >>> from io import BytesIO
    >>> data = b'''{"resourceType": "Observation", "id": "7", "status": "final",
    ...     "code": {"text": "CRP"}, "valueQuantity": {"value": 5.0, "comparator": "<"}}'''
    >>> next(read_fhir(BytesIO(data), "crp.json")).select(["value", "id"]).to_pylist()
    [{'value': '<5.0', 'id': 'Observation/7'}]
    """
    return in_batches(_groups(file, name, pages))


def _groups(file: BinaryIO, name: str, pages: list[Page] | None) -> Iterator[list[Row]]:
    outside, found = _Surroundings([], None), [] if pages is None else pages
    walk = _Walk(name, found)
    for documents in split_documents(read_blocks(file, name)[0], name):
        walk.rows = []
        try:
            for line, document in documents:
                walk.resource(document, line, outside)
        except RecursionError:
            raise too_deep(name) from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise not_fhir(name, walk.line, error) from None
        yield walk.rows
    if pages is None and (sentence := missing_pages(found)):
        _log.warning(sentence)


class _Surroundings:
    """The entries of a Bundle, or the resources that one contains, as references see them."""

    def __init__(self, entries: list[Entry], outer: "_Surroundings | None") -> None:
        self.entries, self.outer = entries, outer
        self.names: dict[str, Text] = {}

    @cached_property
    def resources(self) -> dict[Text, msgspec.Raw]:
        return {entry.full_url: entry.resource for entry in self.entries if entry.resource}

    def name_of(self, reference: str) -> Text:
        """A lasting name for the target of a reference that holds only within this document."""
        if reference not in self.names:
            local = reference.startswith("#")
            if reference not in self.resources:
                return self.outer.name_of(reference) if self.outer else None if local else reference
            target = _decode_resource(self.resources[reference])
            address = None if local else _address(target, None)
            self.names[reference] = address or _identifier(target) or (None if local else reference)
        return self.names[reference]


class _Walk:
    """Gathers rows from resources, and knows the line that it has reached."""

    def __init__(self, name: str, pages: list[Page]) -> None:
        self.name, self.pages = name, pages
        self.rows: list[Row] = []
        self.line = 1
        self.analytes: Names = {}

    def resource(
        self,
        text: _Json,
        line: int,
        around: _Surroundings,
        url: Text = None,
        container: tuple[Text, Text, Metadata | None] | None = None,
    ) -> None:
        """`container` is the id, status and metadata of the resource that contains this one."""
        self.line = line
        resource: Observation | Resource
        try:
            resource = _decode_observation(text)
        except msgspec.ValidationError:
            resource = _decode_resource(text)
            if resource.resource_type == "Observation":
                raise
        address, meta = _address(resource, url), resource.meta
        if container:
            meta = container[2]  # A contained resource has no versions of its own.
            address = container[0] and resource.id and container[0] + PART + resource.id
        if resource.contained:
            inside = [Entry(f"#{_decode_resource(raw).id}", raw) for raw in resource.contained]
            around = _Surroundings(inside, around)

        if isinstance(resource, Observation):
            status = container[1] if container and container[1] in WITHDRAWN else resource.status
            device = resource.device
            instrument = (_target(device, around) or device.display) if device else None
            patient = _target(resource.subject, around)
            context = Context(address, status, meta, patient, instrument, line)
            identity = add_rows(self.rows, resource, context, self.analytes)
        else:
            identity = _identifier(resource) or address
            report = resource.resource_type == "DiagnosticReport"
            status = str(resource.status, "utf-8").strip('"') if report else None
            if resource.resource_type == "Bundle":
                self._bundle(msgspec.json.decode(text, type=Bundle), Cursor(text, line), around)
            elif resource.resource_type == "OperationOutcome" and not container:
                for issue in msgspec.json.decode(text, type=Outcome).issue or ():
                    if issue.severity in ("error", "fatal"):
                        raise self._failure(issue.code)
        if resource.contained:
            cursor = Cursor(text, line)
            for raw in resource.contained:
                self.resource(raw, cursor.line_of(raw), around, None, (identity, status, meta))

    def _bundle(self, bundle: Bundle, cursor: Cursor, outer: _Surroundings) -> None:
        entries = bundle.entry or []
        around = _Surroundings(entries, outer)
        placed = [(entry, cursor.line_of(entry.resource)) for entry in entries]
        if bundle.type in ("searchset", "history"):
            self.pages.append(page_of(bundle, f"{self.name}, line {self.line}"))
        elif bundle.type in ("batch-response", "transaction-response"):
            for response in filter(None, (entry.response for entry in entries)):
                if response.status and response.status.startswith(("4", "5")):
                    raise self._failure(response.status[:3])
        if bundle.type == "history":  # It lists the newest version first.
            placed.reverse()
        for entry, line in placed:
            deletes = (
                entry.request.url if entry.request and entry.request.method == "DELETE" else None
            )
            if entry.resource and entry.resource != NULL:
                self.resource(entry.resource, line, around, entry.full_url)
            elif deleted := _observation_at(deletes):
                self.rows.append(deletion(deleted, entry.response, line))

    def _failure(self, code: Text) -> InputError:
        """Only the code is quoted, since a server's own words may name a patient."""
        return InputError(
            f"{self.name}, line {self.line}: the server reports an error ({(code or '')[:40]!r}), "
            "so results are missing. Fetch them again."
        )


def _address(resource: Observation | Resource, url: Text) -> Text:
    """Type and id, without the server: bulk exports omit it, and must match Bundles."""
    if resource.id:
        return f"{resource.resource_type}/{resource.id}"
    return _observation_at(url) or url


def _observation_at(url: Text) -> Text:
    *_, kind, name = "", *(url or "").partition("/_history/")[0].split("/")
    return f"{kind}/{name}" if kind == "Observation" else None


def _identifier(resource: Resource) -> Text:
    given = resource.identifier or []
    return business_id(given if isinstance(given, list) else [given])


def _target(link: Reference | None, around: _Surroundings) -> Text:
    """A lasting name for the patient or the device that a reference points to."""
    if link is None:
        return None
    if reference := link.reference:
        if reference[0] != "#" and reference[:4] != "urn:":
            return reference.partition("/_history/")[0]
        if name := around.name_of(reference):
            return name
    identifier = link.identifier
    return (business_id([identifier]) or identifier.value) if identifier else None
