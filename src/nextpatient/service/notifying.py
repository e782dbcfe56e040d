"""Tells someone of each new alarm, through Apprise.

An alarm is recorded as notified only after every address has taken its message, so a crash can
repeat a message but cannot lose one. All of this is done in a thread that no result waits for.
"""

import logging
import threading
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import apprise

from nextpatient.engine.keys import parts_of
from nextpatient.errors import SettingsError
from nextpatient.service import limits
from nextpatient.service.board import Board
from nextpatient.service.intake import log_fault
from nextpatient.store import Store, actions
from nextpatient.store.review import Alarm, Review

# Any other key column might hold a patient's number, under whatever name.
_NAMED = {"analyte", "assay", "test", "instrument", "analyser", "site", "patient_class"}
_MOST_LINES = 20
_LATEST = 8  # Older actions than these would make each look read far back in the ledger.
_BY, _STAGE = "nextpatient", "notify"

_log = logging.getLogger("nextpatient")


def addresses(urls: Sequence[str]) -> list[apprise.Apprise]:
    """A sender for each URL. A URL may hold a password, so an error does not repeat it."""
    senders = [apprise.Apprise() for _ in urls]
    for place, (sender, url) in enumerate(zip(senders, urls, strict=True), 1):
        if not sender.add(url):
            raise SettingsError(
                f"address {place} of --notify is not one that Apprise takes: give one such as "
                "mailtos://user:password@example.org or json://host/path"
            )
    return senders


class Notifier:
    """Looks for new alarms until it is closed.

    Attributes
    ----------
    failing : bool
        Whether an alarm is waiting because its message could not be sent.
    """

    def __init__(self, store: Store, board: Board, senders: list[apprise.Apprise]) -> None:
        self._store, self._board, self._senders = store, board, senders
        self._settled: set[str] = set()  # The alarms that needed no message at the last look.
        self._sent: set[tuple[int, str]] = set()  # Each address that has had an unsettled alarm.
        self.failing, self._closed = False, threading.Event()
        self._since = self._began()
        self._thread = threading.Thread(target=self._run, name="nextpatient-notify", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop. Whatever has not been sent is sent at the next start."""
        self._closed.set()
        self._thread.join(limits.STOP_SECONDS)

    def _began(self) -> int:
        """The row from which the store has had notifications. Alarms that ended before get none."""
        with self._store.review() as review:
            began = actions.read(review.database, "WHERE stage = ? AND name IS NULL", _STAGE)
        if not began:
            self._store.record(_STAGE, None, _BY, "Notifications begin here.")
        return began[0].number if began else len(self._store)

    def _run(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                delivered = self._notify()
            except Exception as error:
                delivered = False
                log_fault(error)
            if not delivered and not self.failing:
                _log.error("A notification could not be sent. It will be tried until it is.")
            self.failing = not delivered
            pause = limits.NOTIFY_SECONDS if delivered else 2 * pause + limits.NOTIFY_SECONDS
            pause = min(pause, limits.RETRY_SECONDS)

    def _notify(self) -> bool:
        """Send what is due, and say whether every address took it."""
        table = self._board.all_alarms()
        if (ids := {*table["alarm_id"].to_pylist()}) <= self._settled:
            self._settled = ids
            return True
        due: list[Alarm] = []
        with self._store.review() as review:
            for name, group in groupby(table.to_pylist(), itemgetter("name")):
                said = {alarm["alarm_id"]: alarm["summary"] for alarm in group}
                if not said.keys() <= self._settled:
                    untold = (a for a in self._untold(review, name) if a["alarm_id"] in said)
                    due += [alarm | {"summary": said[alarm["alarm_id"]]} for alarm in untold]
            anchors = [*map(review.anchor, due)]
        self._settled = ids - {alarm["alarm_id"] for alarm in due}
        if not all([self._send(place, due) for place in range(len(self._senders))]):  # noqa: C419
            return False
        for alarm, anchor in zip(due, anchors, strict=True):
            self._store.record(_STAGE, alarm["name"], _BY, "", anchor)
        self._settled, self._sent = ids, set()
        return True

    def _untold(self, review: Review, name: bytes) -> list[Alarm]:
        """A stream's alarms after the last one that anyone is known to have heard of."""
        done = actions.read(review.database, "WHERE name = ? AND alarm_id IS NOT NULL", name)
        latest = sorted(done, key=lambda action: action.anchor.raised if action.anchor else 0)
        told = {a.anchor.alarm_id for a in review.followed(name, latest[-_LATEST:]) if a.anchor}
        untold: list[Alarm] = []
        for alarm in reversed(review.alarms(name)):
            if alarm["alarm_id"] in told:
                break
            if alarm["outcome"] and not review.was_raised_after(alarm, self._since):
                break
            untold.insert(0, alarm)
        return untold

    def _send(self, place: int, due: list[Alarm]) -> bool:
        """One message to one address, with those of some alarms that it has not had."""
        if not (new := [alarm for alarm in due if (place, alarm["alarm_id"]) not in self._sent]):
            return True
        lines = [*map(self._line, new[:_MOST_LINES])]
        if len(new) > _MOST_LINES:
            lines.append(f"The live page has {len(new) - _MOST_LINES:,} more.")
        title = f"nextpatient: {len(new):,} new alarm{'s' * (len(new) > 1)}"
        text = apprise.NotifyFormat.TEXT
        if not self._senders[place].notify("\n".join(lines), title, "warning", body_format=text):
            return False
        self._sent.update((place, alarm["alarm_id"]) for alarm in new)
        return True

    def _line(self, alarm: Alarm) -> str:
        settings = self._store.settings
        named = [
            " ".join(part.split())[:100]
            for column, part in zip(settings.key, parts_of(alarm["name"]), strict=True)
            if column.lower() in _NAMED and column != settings.patient
        ]
        # An id is a digest of the whole key, from which a patient's number could be guessed.
        notes = [f"alarm {alarm['alarm_id']}"] * (len(named) == len(settings.key))
        notes += [f"since {alarm['outcome']}"] * bool(alarm["outcome"])
        said = f"{' / '.join(named) or 'A stream'}: {alarm['summary']}"
        return f"{said} ({', '.join(notes)})." if notes else f"{said}."
