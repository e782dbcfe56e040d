"""Results from FHIR R4: Observations wherever they lie, alone, in Bundles or contained."""

import logging
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.clinical.blocks import read_blocks
from nextpatient.formats.clinical.documents import Cursor, not_fhir, split_documents, too_deep
from nextpatient.formats.clinical.notifications import events_in, in_order_of_events, lacks_results
from nextpatient.formats.clinical.observations import PART, WITHDRAWN, Context, add_rows, deletion
from nextpatient.formats.clinical.pages import Page, missing_pages, page_of
from nextpatient.formats.clinical.references import (
    Surroundings,
    address_in,
    business_id,
    decode_resource,
)
from nextpatient.formats.clinical.resources import (
    NULL,
    Bundle,
    Entry,
    Metadata,
    Observation,
    Outcome,
    Request,
    Resource,
)
from nextpatient.formats.clinical.rows import Row, Text, in_batches
from nextpatient.ledger.origins import Names

_decode_observation = msgspec.json.Decoder(Observation).decode
_CHANGES = ("POST", "PUT", "PATCH", "DELETE")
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
    outside, found = Surroundings([], None), [] if pages is None else pages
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
        around: Surroundings,
        url: Text = None,
        container: tuple[Text, Text, Metadata | None] | None = None,
    ) -> None:
        """`container` is the id, status and metadata of the resource that contains this one."""
        self.line = line
        resource: Observation | Resource
        try:
            resource = _decode_observation(text)
        except msgspec.ValidationError:
            resource = decode_resource(text)
            if resource.resource_type == "Observation":
                raise
        address, meta = _address(resource, url), resource.meta
        if container:
            meta = container[2]  # A contained resource has no versions of its own.
            address = container[0] and resource.id and container[0] + PART + resource.id
        if resource.contained:
            inside = [Entry(f"#{decode_resource(raw).id}", raw) for raw in resource.contained]
            around = Surroundings(inside, around)

        if isinstance(resource, Observation):
            status = container[1] if container and container[1] in WITHDRAWN else resource.status
            subject, device = (around.target(to, url) for to in (resource.subject, resource.device))
            if resource.device and not device.name:
                device = device._replace(name=resource.device.display)
            context = Context(address, status, meta, subject, device, line)
            identity = add_rows(self.rows, resource, context, self.analytes)
        else:
            identity = business_id(resource.identifier) or address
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

    def _bundle(self, bundle: Bundle, cursor: Cursor, outer: Surroundings) -> None:
        entries = bundle.entry or []
        around = Surroundings(entries, outer)
        placed = [(entry, cursor.line_of(entry.resource)) for entry in entries]
        if (events := events_in(bundle)) is not None:
            if lacks_results(entries, events):
                raise self._refusal(
                    "the notification does not hold the results that it reports. Set the "
                    "Subscription's payload content to full-resource."
                )
            placed = [placed[at] for at in in_order_of_events(entries, events)]
        elif bundle.type in ("searchset", "history"):
            self.pages.append(page_of(bundle, f"{self.name}, line {self.line}"))
        elif bundle.type in ("batch-response", "transaction-response"):
            for response in filter(None, (entry.response for entry in entries)):
                if response.status and response.status.startswith(("4", "5")):
                    raise self._failure(response.status[:3])
        if bundle.type == "history" and events is None:  # It lists the newest version first.
            placed.reverse()
        for entry, line in placed:
            if entry.request and entry.request.method in _CHANGES:
                self._request(entry, entry.request, line)
            if entry.resource and entry.resource != NULL:
                self.resource(entry.resource, line, around, entry.full_url)

    def _request(self, entry: Entry, request: Request, line: int) -> None:
        """Follow a deletion, and refuse any other change to an Observation that is not given."""
        given = entry.resource if entry.resource != NULL else None
        if given and request.method != "PATCH":
            return
        address = address_in(request.url)
        of_any_type = (request.url or "").startswith("?")
        if not (address.type == "Observation" or of_any_type) or address.id == "_search":
            return
        if request.method != "DELETE":
            if not given or decode_resource(given).resource_type != "Observation":
                raise self._refusal(
                    f"an entry changes an Observation by {request.method}, but does not hold it. "
                    "Send the whole resource."
                )
        elif address.id:
            self.rows.append(deletion(f"Observation/{address.id}", entry.response, line))
        else:
            raise self._refusal(
                "a conditional delete names its Observations by a search, which cannot be run "
                "here. Delete each by its id, or send it with the status entered-in-error."
            )

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self.name}, line {self.line}: {reason}")

    def _failure(self, code: Text) -> InputError:
        """Only the code is quoted, since a server's own words may name a patient."""
        return self._refusal(
            f"the server reports an error ({(code or '')[:40]!r}), so results are missing. "
            "Fetch them again."
        )


def _address(resource: Observation | Resource, url: Text) -> Text:
    """Type and id, without the server: bulk exports omit it, and must match Bundles."""
    if resource.id:
        return f"{resource.resource_type}/{resource.id}"
    address = address_in(url)
    return f"Observation/{address.id}" if address.type == "Observation" and address.id else url
