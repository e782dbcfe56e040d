"""What FHIR references point to, under names that last beyond the document that holds them."""

import re
from functools import cached_property
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec

from nextpatient.formats.clinical.resources import Entry, Identifier, Reference, Resource
from nextpatient.formats.clinical.rows import Text

_ADDRESS = re.compile(
    r"(?:(?P<server>[^?]*)/)??(?P<type>[A-Z][A-Za-z]+)(?:/(?P<id>[^/?$]+))?"
    r"(?:/_history/[^/?]*)?/?(?:\?(?P<query>.*))?"
)

decode_resource = msgspec.json.Decoder(Resource).decode


class Address(NamedTuple):
    """The parts of a URL in FHIR's RESTful form. Those that it lacks are empty."""

    server: str = ""
    type: str = ""
    id: str = ""
    query: str = ""


class Target(NamedTuple):
    """The patient or device that a reference points to."""

    name: Text = None
    type: Text = None
    server: str = ""
    """The server that an absolute reference gave, if that has been left out of the name."""


def address_in(url: Text) -> Address:
    """The parts of a relative or absolute URL.

    Examples
    --------
    >>> address_in("https://lab.example/R4/Patient/7/_history/2")[:3]
    ('https://lab.example/R4', 'Patient', '7')
    """
    parts = _ADDRESS.fullmatch(url or "")
    return Address(*parts.groups("")) if parts else Address()


def business_id(identifiers: list[Identifier] | Identifier | None) -> Text:
    """The official identifier, or else the first. Only one with a system is unique."""
    chosen = None
    for identifier in [identifiers] if isinstance(identifiers, Identifier) else identifiers or ():
        if identifier.system and identifier.value and identifier.use != "old":
            if identifier.use == "official":
                return f"{identifier.system}|{identifier.value}"
            chosen = chosen or f"{identifier.system}|{identifier.value}"
    return chosen


class Surroundings:
    """The entries of a Bundle, or the resources that one contains, as references see them."""

    def __init__(self, entries: list[Entry], outer: "Surroundings | None") -> None:
        self._entries, self._outer = entries, outer
        self._targets: dict[str, Target] = {}

    def target(self, link: Reference | None, url: Text) -> Target:
        """What a reference points to. `url` is the `fullUrl` of the resource that holds it."""
        if link is None:
            return Target()
        found = Target()
        if reference := link.reference:
            is_inner = reference[0] == "#" or reference[:4] == "urn:"
            found = self._inner(reference) if is_inner else _outer(reference, url)
        if found.name and not link.type:
            return found
        given = link.identifier
        name = found.name or ((business_id(given) or given.value) if given else None)
        return Target(name, (link.type or "").rpartition("/")[2] or found.type, found.server)

    @cached_property
    def _resources(self) -> dict[Text, msgspec.Raw]:
        return {entry.full_url: entry.resource for entry in self._entries if entry.resource}

    def _inner(self, reference: str) -> Target:
        """The target of a reference that holds only within this document."""
        if reference not in self._targets:
            last_resort = None if reference[0] == "#" else reference
            if reference not in self._resources:
                return self._outer._inner(reference) if self._outer else Target(last_resort)
            found = decode_resource(self._resources[reference])
            address = f"{found.resource_type}/{found.id}" if found.id and last_resort else None
            name = address or business_id(found.identifier) or last_resort
            self._targets[reference] = Target(name, found.resource_type)
        return self._targets[reference]


def _outer(reference: str, url: Text) -> Target:
    """A relative reference means the resource's own server, so the two forms are one there."""
    kind, _, rest = reference.partition("/")
    if kind.isalpha() and "/" not in rest:  # The usual form, such as Patient/7.
        return Target(reference, kind)
    address = address_in(reference)
    if address.query:
        (name, value), *others = parse_qsl(address.query) or [("", "")]
        by_identifier = name == "identifier" and not others
        return Target(value if by_identifier else reference, address.type)
    if address.id and (not address.server or address_in(url).server in ("", address.server)):
        return Target(f"{address.type}/{address.id}", address.type, address.server)
    return Target(reference.partition("/_history/")[0], address.type)
