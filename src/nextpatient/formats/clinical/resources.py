"""The parts of FHIR R4 resources that are read. The decoder skips all others unbuilt."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

ABSENT = Raw()
NULL = Raw(b"null")


class _Element(Struct, rename="camel", gc=False):
    """JSON has no cycles, so the garbage collector need not follow these."""


class Coding(_Element):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class Concept(_Element):
    coding: list[Coding] | None = None
    text: str | None = None


class Identifier(_Element):
    use: str | None = None
    system: str | None = None
    value: str | None = None


class Reference(_Element):
    reference: str | None = None
    type: str | None = None
    identifier: Identifier | None = None
    display: str | None = None


class Metadata(_Element):
    version_id: str | None = None
    last_updated: str | None = None
    security: list[Coding] | None = None
    tag: list[Coding] | None = None


class Period(_Element):
    start: str | None = None
    end: str | None = None


class Quantity(_Element):
    value: Raw = ABSENT  # Raw keeps a decimal as it was written.
    comparator: str | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None


class Component(_Element):
    """A code and its value, which an Observation has too."""

    code: Concept | None = None
    value_quantity: Quantity | None = None
    value_integer: Raw = ABSENT
    value_decimal: Raw = ABSENT  # Not in R4, but sent all the same.
    value_string: str | None = None
    value_codeable_concept: Raw = ABSENT
    value_boolean: Raw = ABSENT
    value_range: Raw = ABSENT
    value_ratio: Raw = ABSENT
    value_sampled_data: Raw = ABSENT
    value_time: Raw = ABSENT
    value_date_time: Raw = ABSENT
    value_period: Raw = ABSENT
    value_attachment: Raw = ABSENT
    value_reference: Raw = ABSENT
    data_absent_reason: Raw = ABSENT
    interpretation: list[Concept] | Concept | None = None  # It did not repeat before R4.
    reference_range: Raw = ABSENT
    modifier_extension: list[Raw] | None = None


class Observation(Component, kw_only=True):
    resource_type: Literal["Observation"]
    id: str | None = None
    meta: Metadata | None = None
    identifier: list[Identifier] | None = None
    status: str | None = None
    subject: Reference | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    device: Reference | None = None
    component: list[Component] | None = None
    has_member: Raw = ABSENT
    contained: list[Raw] | None = None


class Request(_Element):
    method: str | None = None
    url: str | None = None


class Response(_Element):
    status: str | None = None
    etag: str | None = None
    last_modified: str | None = None


class Search(_Element):
    mode: str | None = None


class Entry(_Element):
    full_url: str | None = None
    resource: Raw = ABSENT
    request: Request | None = None
    response: Response | None = None
    search: Search | None = None


class Link(_Element):
    relation: str | None = None
    url: str | None = None


class Bundle(_Element):
    type: str | None = None
    total: int | None = None
    link: list[Link] | None = None
    entry: list[Entry] | None = None


class NotificationEvent(_Element):
    event_number: str | int | None = None
    focus: Reference | None = None


class Parameter(_Element):
    name: str | None = None
    value_code: str | None = None
    value_string: str | None = None
    value_reference: Reference | None = None
    part: list["Parameter"] = []


class Status(_Element):
    """A SubscriptionStatus, or the Parameters that stand for one in R4."""

    resource_type: str
    type: str | None = None
    notification_event: list[NotificationEvent] = []
    parameter: list[Parameter] = []


class Issue(_Element):
    severity: str | None = None
    code: str | None = None


class Outcome(_Element):
    issue: list[Issue] | None = None


class Resource(_Element):
    """A resource of any type. Types differ in the shapes of `identifier` and `status`."""

    # A misspelled "observation" must not pass for some other type and be skipped.
    resource_type: Annotated[str, Meta(pattern=r"^[A-Z][a-z][A-Za-z]*\Z")]
    id: str | None = None
    meta: Metadata | None = None
    identifier: list[Identifier] | Identifier | None = None
    status: Raw = ABSENT
    contained: list[Raw] | None = None
