"""Tells each recipient of each new alarm, through Apprise.

A message is recorded only after its recipient has taken it, so a crash can repeat one but cannot
lose one. Each recipient has a thread of its own, which neither results nor the others wait for.
"""

import inspect
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import apprise

from nextpatient.engine.keys import parts_of
from nextpatient.errors import SettingsError
from nextpatient.service import limits
from nextpatient.service.intake import log_fault
from nextpatient.service.wording import summary
from nextpatient.store import Store, actions, incidents
from nextpatient.store.incidents import Incident

# Any other key column might hold a patient's number, under whatever name.
_NAMED = {"analyte", "assay", "test", "instrument", "analyser", "site", "patient_class"}
_MOST_LINES = 20
_BY, _STAGE = "nextpatient", "notify"
_LAST_SECONDS = 1.0  # How long a message that is on its way may hold up the end of the service.

_log = logging.getLogger("nextpatient")


class Recipient(NamedTuple):
    """One target of an address, under a name that gives away no password or token."""

    name: str
    sender: apprise.Apprise


def recipients(urls: Sequence[str]) -> list[Recipient]:
    """Those of some URLs. A URL may hold a password, so an error does not repeat it."""
    found = []
    for place, url in enumerate(urls, 1):
        if not (services := _services_in(url)):
            raise SettingsError(
                f"address {place} of --notify is not one that Apprise takes: give one such as "
                "mailtos://user:password@example.org or json://host/path"
            )
        # Apprise says only whether every target took a message, so each gets a copy of the service.
        own = []
        for at, service in enumerate(services):
            targets = vars(service).get("targets")
            if not (isinstance(targets, list) and targets):
                own.append(service)
                continue
            for target in targets:
                own.append(copy := _services_in(url)[at])
                copy.targets = [target]
        for at, service in enumerate(own, 1):
            name = f"address {place}" + f", recipient {at}" * (len(own) > 1)
            is_mail = service.service_name == "E-Mail" and service.targets
            what = service.targets[0][1] if is_mail else service.service_name
            found.append(Recipient(f"{name} ({what})", apprise.Apprise(service)))
    return found


def _services_in(url: str) -> list[Any]:
    # To enforce a time limit, later versions of Apprise use threads that are waited for at exit.
    unlimited = {"service_timeout"} & inspect.signature(apprise.AppriseAsset).parameters.keys()
    options: dict[str, Any] = {"async_mode": False} | dict.fromkeys(unlimited, 0)
    holder = apprise.Apprise(asset=apprise.AppriseAsset(**options))
    return [*holder] if holder.add(url) else []


class Notifier:
    """Looks for new alarms until it is closed.

    Attributes
    ----------
    failing : set of str
        The recipients whose last message could not be sent.
    """

    def __init__(self, store: Store, to: Sequence[Recipient]) -> None:
        self._store, self._closed = store, threading.Event()
        self.failing: set[str] = set()
        self._since = self._began()
        self._threads = [
            threading.Thread(None, self._serve, "nextpatient-notify", (each,), daemon=True)
            for each in to
        ]

    def start(self) -> None:
        """Begin to look."""
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Stop. Whatever has not been sent is sent at the next start."""
        self._closed.set()
        deadline = time.monotonic() + _LAST_SECONDS
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(deadline - time.monotonic(), 0))

    def _began(self) -> int:
        """The row from which the store has had notifications. Alarms that ended before get none."""
        with self._store.review() as review:
            began = actions.read(review.database, "WHERE stage = ? AND name IS NULL", _STAGE)
        if not began:
            self._store.record(_STAGE, None, _BY, "Notifications begin here.")
        return began[0].number if began else len(self._store)

    def _serve(self, recipient: Recipient) -> None:
        """Try each new alarm at once, and after a failure wait twice as long each time."""
        known, settled, tries, next_try = 0, 0, dict[int, int](), 0.0
        while not self._closed.wait(limits.NOTIFY_SECONDS):
            try:
                latest = self._store.alarm_count()
                if latest > known or (latest > settled and time.monotonic() >= next_try):
                    known, next_try = latest, time.monotonic() + limits.RETRY_SECONDS
                    tries = self._try(recipient, self._due(recipient, settled), tries)
                    settled = settled if tries else latest
                    pause = limits.NOTIFY_SECONDS * 2 ** min(tries.values(), default=0)
                    next_try = time.monotonic() + min(pause, limits.RETRY_SECONDS)
            except Exception as error:
                if not self._closed.is_set():
                    self.failing.add(recipient.name)
                    log_fault(error)

    def _due(self, recipient: Recipient, settled: int) -> list[Incident]:
        """The incidents after a serial that nobody has seen to, and a recipient has not had."""
        with self._store.review() as review:
            later = incidents.read(review.database, "WHERE serial > ?", settled)
            names = sorted({each.name for each in later})
            found, done = review.incidents(names), review.actions(names)
        told = {
            action.incident
            for action in done
            if action.stage in actions.ATTENDING
            # Format 2 named no recipient, as it recorded only what all had taken.
            or (action.stage == _STAGE and action.note in ("", recipient.name))
        }
        return [
            each
            for each in found
            if each.serial > settled and each.alarm_id not in told and not each.historic
            if each.last is None or each.last > self._since
        ]

    def _try(
        self, recipient: Recipient, due: list[Incident], tries: dict[int, int]
    ) -> dict[int, int]:
        """Send one message. Returns how often each incident that is still due has been tried."""
        if not due or self._send(recipient, due):
            self.failing.discard(recipient.name)
            for incident in due:
                self._record(recipient, incident, None)
            return {}
        if recipient.name not in self.failing:
            _log.error(f"A notification could not be sent to {recipient.name}: it will be retried.")
        self.failing.add(recipient.name)
        tries = {each.serial: tries.get(each.serial, 0) + 1 for each in due}
        if spent := [each for each in due if tries[each.serial] >= limits.NOTIFY_TRIES]:
            said = f"not delivered after {limits.NOTIFY_TRIES} tries"
            _log.error(f"A notification to {recipient.name} is given up: {said}.")
            for incident in spent:
                self._record(recipient, incident, said)
                del tries[incident.serial]
        return tries

    def _record(self, recipient: Recipient, incident: Incident, fault: str | None) -> None:
        details = {"alarm_id": incident.alarm_id, "change": fault}
        self._store.record(_STAGE, incident.name, _BY, recipient.name, **details)

    def _send(self, recipient: Recipient, due: list[Incident]) -> bool:
        lines = [*map(self._line, due[:_MOST_LINES])]
        if len(due) > _MOST_LINES:
            lines.append(f"The live page has {len(due) - _MOST_LINES:,} more.")
        title = f"nextpatient: {len(due):,} new alarm{'s' * (len(due) > 1)}"
        text = apprise.NotifyFormat.TEXT
        return bool(recipient.sender.notify("\n".join(lines), title, "warning", body_format=text))

    def _line(self, incident: Incident) -> str:
        settings = self._store.settings
        named = [
            " ".join(part.split())[:100]
            for column, part in zip(settings.key, parts_of(incident.name), strict=True)
            if column.lower() in _NAMED and column != settings.patient
        ]
        # An id is a digest of the whole key, from which a patient's number could be guessed.
        notes = [f"alarm {incident.alarm_id}"] * (len(named) == len(settings.key))
        notes += [f"since {incident.outcome}"] * bool(incident.outcome)
        said = f"{' / '.join(named) or 'A stream'}: {summary(incident, settings.timezone)}"
        return f"{said} ({', '.join(notes)})." if notes else f"{said}."
