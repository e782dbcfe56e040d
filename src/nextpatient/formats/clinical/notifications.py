"""A Subscription's notifications, in R4's backport, R4B and R5: Bundles that open with a status."""

from collections import defaultdict, deque
from typing import NamedTuple

import msgspec

from nextpatient.formats.clinical.references import address_in, decode_resource
from nextpatient.formats.clinical.resources import NULL, Bundle, Entry, Parameter, Status
from nextpatient.formats.clinical.rows import Text

_WITH_EVENTS = ("event-notification", "query-event")
_WITH_RESULTS = ("Observation", "DiagnosticReport")


class Event(NamedTuple):
    """What a notification reports: its number, and the reference to the resource concerned."""

    number: int
    focus: Text


def events_in(bundle: Bundle) -> list[Event] | None:
    """The events of a notification, in their order, or None if the Bundle is not one."""
    first = bundle.entry[0].resource if bundle.entry else NULL
    if bundle.type not in ("history", "subscription-notification") or not first or first == NULL:
        return None
    if decode_resource(first).resource_type not in ("SubscriptionStatus", "Parameters"):
        return None
    status = msgspec.json.decode(first, type=Status)
    kind, events = status.type, [(e.event_number, e.focus) for e in status.notification_event]
    if status.resource_type == "Parameters":
        named = _by_name(status.parameter)
        if "subscription" not in named:
            return None
        kind = named["type"].value_code
        for parameter in status.parameter:
            if parameter.name == "notification-event":
                parts = _by_name(parameter.part)
                events.append((parts["event-number"].value_string, parts["focus"].value_reference))
    if kind not in _WITH_EVENTS:  # A handshake or a heartbeat.
        return []
    numbered = (Event(_number(number), to.reference if to else None) for number, to in events)
    return sorted(numbered, key=lambda event: event.number) or [Event(0, None)]


def in_order_of_events(entries: list[Entry], events: list[Event]) -> list[int]:
    """The positions of entries: those that no event names, and then the others by their events."""
    turns: defaultdict[str, deque[int]] = defaultdict(deque)
    for turn, event in enumerate(events, 1):
        turns[_name(event.focus)].append(turn)
    own = [turns[_name_of(entry)] for entry in entries]
    places = [waiting.popleft() if waiting else 0 for waiting in own]
    return sorted(range(len(entries)), key=places.__getitem__)


def lacks_results(entries: list[Entry], events: list[Event]) -> bool:
    """Whether some event's result is not there, as when the payload is `empty` or `id-only`."""
    present = {
        _name_of(entry)
        for entry in entries[1:]
        if (entry.resource and entry.resource != NULL)
        or (entry.request and entry.request.method == "DELETE")
    }
    return any(
        _name(focus) not in present and address_in(focus).type in _WITH_RESULTS
        if focus
        else not present
        for _, focus in events
    )


def _by_name(parameters: list[Parameter]) -> defaultdict[Text, Parameter]:
    return defaultdict(Parameter, {parameter.name: parameter for parameter in parameters})


def _number(written: str | int | None) -> int:
    text = str(written)
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _name(url: Text) -> str:
    address = address_in(url)
    return f"{address.type}/{address.id}" if address.id else url or ""


def _name_of(entry: Entry) -> str:
    if entry.resource and entry.resource != NULL:
        resource = decode_resource(entry.resource)
        if resource.id and not (entry.full_url or "").startswith("urn:"):
            return f"{resource.resource_type}/{resource.id}"
    return _name(entry.full_url or (entry.request.url if entry.request else None))
