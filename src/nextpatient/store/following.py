"""Keeps one stream's incidents in step with its monitor.

As results come, an incident opens and ends when the monitor's alarm does. But a stream that has
been relearned may have another alarm, or none. The record is never rewritten to suit it:

| The relearned monitor has                     | What happens                                     |
|-----------------------------------------------|--------------------------------------------------|
| The change of the incident that stands        | That incident goes on                            |
| No sign of the incident that stands           | It stands until `evidence` shows that it is over |
| A change that was accepted                    | It is accepted again                             |
| A change that has ended in some other way     | It opens another only if `evidence` shows it     |
| Any other change                              | It opens an incident                             |
"""

import hashlib
import time
from functools import cached_property
from itertools import pairwise

import msgspec
import numpy as np

from nextpatient.engine.rows import only
from nextpatient.model.types import Codes, Floats, Records
from nextpatient.settings.columns import ALARMS
from nextpatient.store import evidence, incidents
from nextpatient.store.database import Database
from nextpatient.store.incidents import (
    ACCEPTED,
    CORRECTED,
    NO_DRIFT,
    RECOVERED,
    RESET,
    SUPERSEDED,
    Alarm,
    Evidence,
    Incident,
)
from nextpatient.store.numbering import Moment, place_and_time, result_at

Point = tuple[int, int | None]
"""The place of a result or an action, and its time if it has one."""

_ALL = 2**60


class Follower:
    """One stream's incidents, to be changed and then saved."""

    def __init__(self, database: Database, moment: Moment, name: bytes) -> None:
        self._database, self._moment, self._name = database, moment, name
        self._streams = moment.ledger.streams
        self.record = incidents.of_streams(database, [name])
        self._saved = [*map(msgspec.msgpack.encode, self.record)]

    def save(self) -> None:
        """Write the incidents that have changed."""
        saved = {*self._saved}
        changed = [each for each in self.record if msgspec.msgpack.encode(each) not in saved]
        incidents.write(self._database, changed)

    @cached_property
    def alarms(self) -> list[Alarm]:
        """The monitor's own alarms."""
        return incidents.monitored(self._streams, self._moment.slot)

    @property
    def standing(self) -> Incident | None:
        """The incident that stands."""
        return next((each for each in reversed(self.record) if not each.outcome), None)

    @property
    def seen(self) -> Incident | None:
        """The incident that the monitor's standing alarm is of."""
        return next((each for each in reversed(self.record) if each.seen), None)

    def follow(self, entries: Records, alarm: Codes, drift: Codes, results: Floats) -> None:
        """Take the rows that have just been learned, and make their labels those of the record."""
        raising, drifting = alarm >= 0, drift >= 0
        ending = np.append(self.seen is not None, drifting[:-1]) & (raising | ~drifting)
        counted = ~np.isnan(results)
        disputed = any(each.is_disputed for each in self.record)
        steps = np.flatnonzero(raising | ending | (counted & disputed)).tolist()
        numbers = self._moment.last_n() - counted.sum() + counted.cumsum()
        at = -1 - int(raising.sum())  # Where in `alarms` the monitor's present one is.
        behind = self._results_behind(self.alarms[at + 1 :] if raising.any() else [])

        self._show(drift[: steps[0] if steps else None])
        for row, stop in pairwise([*steps, len(entries)]):
            point = int(entries["number"][row]), place_and_time(entries[row])[1]
            if ending[row]:
                self._monitor_ended(self.alarms[at], point)
            if raising[row]:
                at += 1
                new = self._incident_of(self.alarms[at], behind, point[0])
                if not self._monitor_raised(at, new, point, stands=drifting[row]):
                    alarm[row] = NO_DRIFT
            elif counted[row] and (back := self._weigh(int(numbers[row]), point, results[row])):
                alarm[row] = ALARMS.index(back.alarm["kind"])
            self._show(drift[row:stop])
        if drifting[-1:].any() and not self.seen:  # No drift may go unrecorded, however it came.
            self.review()
        self._accept_again()

    def sharpen(self) -> None:
        """Take the sizes that the monitor gives the standing incident, before it is relearned."""
        if (standing := self.standing) and standing.sharpens and self.alarms:
            standing.sharpen(self.alarms[-1])

    def review(self, revised: int = 0, before: Alarm | None = None) -> Incident | None:
        """Hold the record against a monitor that has been relearned. Returns any new incident.

        After a correction, `revised` is its place and `before` was the monitor's latest alarm.
        """
        count, standing, was_seen = len(self.record), self.standing, self.seen
        if not (before and self.alarms and _is_unmoved(self.alarms[-1], before)):
            self._match(revised)
        if standing and revised:
            standing.sharpens = standing.sharpens and revised < standing.first
            if revised <= standing.raised or (standing is was_seen and not standing.seen):
                standing.undermined = self._moment.now

        point = self._moment.now, None
        for incident in [*self.record]:
            if not incident.is_disputed:
                incident.evidence = None
                continue
            afresh = not revised or revised < incident.first  # Its baseline may be corrected.
            found = incident.evidence = self._evidence_on(incident, afresh=afresh)
            if incident.outcome and evidence.shows_relapse(found):
                self._relapse(incident, found, point[0])
            explained = revised and incident.undermined and evidence.shows_no_fault(found)
            if explained and not incident.outcome:
                _end(incident, CORRECTED, self._moment.last_n(), point)
        self._accept_again()
        return self.record[-1] if len(self.record) > count else None

    def acted(self, outcome: str) -> None:
        """The stream has just been accepted or reset."""
        self.sharpen()
        if standing := self.standing:
            _end(standing, outcome, self._moment.last_n(), (self._moment.now, None))
        self._see(None)

    def adopt(self, *, standing_too: bool) -> None:
        """Record those of the monitor's alarms that share no result with any incident."""
        results, known = self._moment.latest(_ALL), [*self.record]
        # This release may use results that an earlier one refused, and so did not count.
        extra = max(int(results["n"][-1]) - self._moment.last_n(), 0) if len(results) else 0
        for alarm in self.alarms:
            incident = self._incident_of(alarm, results, self._moment.now)
            last, ended_time = result_at(results, (alarm["ended"] or _ALL) + extra)
            overlaps = any(each.first <= last and each.reaches(incident.first) for each in known)
            if overlaps or not (alarm["outcome"] or standing_too):
                continue
            self.record.append(incident)
            if alarm["outcome"]:
                incident.end(alarm["outcome"], alarm["ended"], last, ended_time)
            incident.historic, incident.seen = bool(alarm["outcome"]), not alarm["outcome"]
        self.record = incidents.in_order(self.record)

    def _show(self, drift: Codes) -> None:
        """Make some rows' `drift` that of the record."""
        if not (standing := self.standing):
            drift[:] = NO_DRIFT
        elif not standing.sharpens:
            drift[:] = ALARMS.index(standing.alarm["kind"])

    def _monitor_ended(self, alarm: Alarm, point: Point) -> None:
        if (seen := self.seen) and not seen.outcome:
            if seen.sharpens:
                seen.sharpen(alarm)
            _end(seen, alarm["outcome"], alarm["ended"], point)
        self._see(None)

    def _monitor_raised(self, at: int, new: Incident, point: Point, stands: bool) -> bool:
        """Take an alarm that a new result raised, and say whether it opens an incident."""
        alarm, incident = self.alarms[at], new
        if standing := self.standing:  # The monitor had lost sight of it.
            if new.began <= max(standing.raised, standing.undermined) and _is_like(alarm, standing):
                incident = standing
        else:
            incident = self._accepted_already(at, new.began) or new
        if incident is new:
            self._open(new, point)
        self._see(incident if stands else None)
        if not (stands or incident.outcome):  # `restart_on_alarm` has accepted it.
            _end(incident, alarm["outcome"], alarm["ended"], point)
        return incident is new

    def _weigh(self, n: int, point: Point, result: float) -> Incident | None:
        """Give a new result to the disputed incidents. Returns any incident that it opens."""
        for incident in self.record:
            if (found := incident.evidence) and incident.is_disputed:
                evidence.weigh(found, incident.alarm, point[0], float(result))
                if incident.outcome and evidence.shows_relapse(found):
                    return self._relapse(incident, found, point[0])
                if not incident.outcome and evidence.shows_recovery(found):
                    _end(incident, RECOVERED, n, point)
        return None

    def _match(self, revised: int) -> None:
        """Find the incident that the relearned monitor's present change is of, or open one."""
        restarts = self._streams.model_of(self._moment.slot).settings.restart_on_alarm
        alarm = self.alarms[-1] if self.alarms else None
        if not alarm or (alarm["outcome"] and not (restarts and alarm["outcome"] == ACCEPTED)):
            self._see(None)
            return
        new = self._incident_of(alarm, self._results_behind([alarm]), self._moment.now)

        def is_known(incident: Incident) -> bool:
            if alarm["outcome"]:
                return True
            if incident.outcome in (ACCEPTED, RESET):
                return incident is self._accepted_already(-1, new.first)
            # Results that are half rerun can look like a change of any size.
            return _is_like(alarm, incident) or bool(revised and not _opposed(alarm, incident))

        overlapping = (each for each in reversed(self.record) if each.reaches(new.first))
        point = self._moment.now, None
        incident = next(filter(is_known, overlapping), None) or self._open(new, point)
        incident.sharpens = incident.sharpens and incident.raised == new.raised
        self._see(None if alarm["outcome"] else incident)
        if alarm["outcome"] and not incident.outcome:
            _end(incident, ACCEPTED, self._moment.last_n(), point)

    def _accepted_already(self, at: int, start: int) -> Incident | None:
        """The incident whose accepted change the monitor has only now found, if that is so."""
        alarm = self.alarms[at]
        for other in self.alarms[:at][-1:]:
            # If the monitor saw that change and moved its baseline, then this is another.
            if other["outcome"] == ACCEPTED and other["ended"] + 1 >= alarm["earliest_start"]:
                return None
        accepted = next((each for each in reversed(self.record) if each.accepted), None)
        if accepted and accepted.reaches(start) and _is_like(alarm, accepted):
            return accepted
        return None

    def _accept_again(self) -> None:
        if (seen := self.seen) and seen.outcome == ACCEPTED:
            self._streams.accept(only(self._moment.slot))
            seen.accepted, seen.seen = [*seen.accepted, self._moment.now], False

    def _see(self, seen: Incident | None) -> None:
        for incident in self.record:
            incident.seen = incident is seen
            incident.sharpens = incident.sharpens and incident.seen

    def _open(self, new: Incident, point: Point) -> Incident:
        if standing := self.standing:
            _end(standing, SUPERSEDED, new.alarm["n"], point)
        new.sharpens = True
        self.record.append(new)
        return new

    def _relapse(self, ended: Incident, found: Evidence, place: int) -> Incident | None:
        """Open an incident for a fault that has come back before the monitor saw it go."""
        results = self._moment.latest(_ALL, after=ended.last or 0)
        if not len(results := results[results["place"] <= place]):
            return None
        start = results[np.argmax(results["place"] > found.since)]
        alarm = ended.alarm | {"n": int(results["n"][-1]), "time": place_and_time(results[-1])[1]}
        alarm |= {"start": int(start["n"]), "start_time": place_and_time(start)[1]}
        alarm |= {"earliest_start": int(results["n"][0])}
        new = self._open(self._incident_of(alarm, results, place), (place, alarm["time"]))
        self._see(new)
        new.sharpens, ended.evidence = False, None
        return new

    def _incident_of(self, alarm: Alarm, results: Records, opened: int) -> Incident:
        """An incident that stands, given the results back to an alarm's earliest start."""
        alarm_id, taken = alarm["alarm_id"], {each.alarm_id for each in self.record}
        while alarm_id in taken:  # After withdrawals, another result can have the same `n`.
            alarm_id = hashlib.sha256(alarm_id.encode()).hexdigest()[: len(alarm_id)]
        first, began, raised = (
            result_at(results, alarm[name])[0] for name in ("earliest_start", "start", "n")
        )
        return Incident(
            name=self._name,
            unit=self._streams.unit_of(self._moment.slot),
            alarm=alarm | {"alarm_id": alarm_id, "ended": None, "outcome": None},
            opened=opened,
            first=first,
            first_n=alarm["earliest_start"] if first else self._first_n(results),
            began=began,
            raised=raised,
        )

    def _results_behind(self, alarms: list[Alarm]) -> Records:
        """The latest results, back to the earliest start of some alarms."""
        after = self._moment.last_n() + 1
        earliest = min((alarm["earliest_start"] for alarm in alarms), default=after)
        return self._moment.latest(after - earliest)

    def _first_n(self, results: Records) -> int:
        return int(results["n"][0]) if len(results) else self._moment.last_n() + 1

    def _evidence_on(self, incident: Incident, *, afresh: bool) -> Evidence:
        """What the results since an incident began, or since it ended, now say of it."""
        kept = None if afresh else incident.evidence
        after = incident.last or max(incident.first - 1, 0)
        found = Evidence(kept.baseline if kept else self._baseline_of(incident), since=after)
        for result in self._moment.latest(evidence.LATEST_RESULTS, after):
            evidence.weigh(found, incident.alarm, int(result["place"]), float(result["result"]))
        return found

    def _baseline_of(self, incident: Incident) -> list[float]:
        """Results from before an incident that are of no other, and of the level then accepted."""
        after, before, others = 0, incident.first, []
        for other in reversed(self.record[: self.record.index(incident)]):
            if other.outcome in (ACCEPTED, RESET):
                after = max(other.began - 1, 0) if other.outcome == ACCEPTED else other.last or 0
                break
            others.append(other)
            if other.reaches(before - evidence.BASELINE_RESULTS):
                before = min(before, other.first)
        results = self._moment.latest(evidence.BASELINE_RESULTS, after, max(before - 1, after))
        for other in others:
            results = results[(results["place"] < other.first) | (results["place"] > other.last)]
        return sorted(results["result"].tolist())


def _end(incident: Incident, outcome: str, n: int, point: Point) -> None:
    place, at = point
    incident.end(outcome, n, place, time.time_ns() // 1000 if at is None else at)


def _is_unmoved(alarm: Alarm, before: Alarm) -> bool:
    return all(alarm[name] == before[name] for name in ("n", "start", "kind", "outcome"))


def _opposed(alarm: Alarm, incident: Incident) -> bool:
    return incidents.are_opposed(alarm["kind"], incident.alarm["kind"])


def _is_like(alarm: Alarm, incident: Incident) -> bool:
    """Whether an alarm may be of an incident's change, since it is not clearly a larger one."""
    shift, known = (abs(each["shift_sds"] or 0) for each in (alarm, incident.alarm))
    spread, known_spread = (max(each["sd_ratio"] or 1, 1) for each in (alarm, incident.alarm))
    wider = alarm["kind"] == "spread_up" and spread > 2 * known_spread
    if incident.alarm["kind"] == "spread_up" and alarm["start"] <= incident.alarm["n"]:
        known = shift  # A shift that is found early can look like a wider spread.
    # A size that rests on the few results that raised an alarm can be an sd too large.
    return not (_opposed(alarm, incident) or shift > 1.25 * known + 1 or wider)
