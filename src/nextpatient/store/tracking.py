"""Finds the streams whose incidents a batch may change, so that the others cost next to nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import only
from nextpatient.ledger import flow
from nextpatient.model.types import Records
from nextpatient.settings.columns import ALARMS
from nextpatient.store import incidents
from nextpatient.store.database import Database
from nextpatient.store.following import Follower
from nextpatient.store.incidents import NO_DRIFT, Alarm, Incident
from nextpatient.store.numbering import Moment


class Tracker:
    """The incidents of a ledger, given the name of each of its slots."""

    def __init__(self, database: Database, ledger: flow.BaseLedger, names: Sequence[bytes]) -> None:
        self._database, self._ledger, self._names = database, ledger, names
        self._kept: dict[bytes, Sequence[int]] | None = None

    @contextmanager
    def follower(self, slot: int, moment: Moment | None = None) -> Iterator[Follower]:
        """One stream's incidents, which are saved if the block ends well."""
        moment, name = moment or Moment(self._ledger, slot, self._ledger.count), self._names[slot]
        expected, follower = self._expected(), Follower(self._database, moment, name)
        yield follower
        self._ledger.streams.transaction.on_rollback(lambda: setattr(self, "_kept", None))
        follower.save()
        expected.pop(name, None)
        expected.update(_expected_of(follower.record))

    def follow(self, batch: Records, rows: slice, emitted: pa.RecordBatch) -> pa.RecordBatch:
        """Take what the monitor emitted for some rows, and return what the record says of them."""
        expected, count = self._expected(), len(emitted)
        labels = ("alarm", "drift") if "alarm" in self._ledger.streams.settings.available else ()
        codes = {n: filled(emitted[n], NO_DRIFT) for n in labels if emitted[n].null_count < count}
        if not (expected or codes):
            return emitted
        entries, nothing = batch[rows], np.full(count, NO_DRIFT, np.int8)
        alarm, drift = codes.get("alarm", nothing), codes.get("drift", nothing)
        slots = entries["slot"].copy()
        due = {*slots[alarm >= 0].tolist()} if "alarm" in codes else set()
        for slot, code in {*zip(slots.tolist(), drift.tolist(), strict=True)}:
            if code not in expected.get(self._names[slot], (NO_DRIFT,)):
                due.add(slot)
        if not due:
            return emitted

        alarm, drift, results = alarm.copy(), drift.copy(), filled(emitted["result"], np.nan)
        for slot in sorted(due):
            own = np.flatnonzero(slots == slot)
            shown = alarm[own], drift[own]
            moment = Moment(self._ledger, slot, int(entries["number"][-1]), batch)
            with self.follower(slot, moment) as follower:
                follower.follow(entries[own], *shown, results[own])
            alarm[own], drift[own] = shown
        for name, column in zip(labels, (alarm, drift), strict=False):
            emitted = flow.relabelled(emitted, name, slice(None), column)
        return emitted

    def before_revision(self, slot: int) -> Alarm | None:
        """Get ready for a stream to be relearned. Returns what `after_revision` needs."""
        if self._settled_drift(slot) is not None:
            return None
        with self.follower(slot) as follower:
            follower.sharpen()
        return follower.alarms[-1] if follower.alarms else None

    def after_revision(self, moment: Moment, place: int, before: Alarm | None) -> int | None:
        """Review a stream that a correction has relearned. Returns the kind of any new incident."""
        streams, slot, drift = self._ledger.streams, moment.slot, NO_DRIFT
        if "drift" in streams.settings.available:
            drift = filled(streams.forecasts(only(slot), ("drift",))[0], NO_DRIFT)[0]
        if drift == self._settled_drift(slot):
            return None
        with self.follower(slot, moment) as follower:
            new = follower.review(place, before)
        return ALARMS.index(new.alarm["kind"]) if new else None

    def _settled_drift(self, slot: int) -> int | None:
        """The one code of `drift` under which a stream's record has nothing to learn, if any."""
        codes = self._expected().get(self._names[slot], (NO_DRIFT,))
        # With `restart_on_alarm`, `drift` shows no change.
        restarts = self._ledger.streams.model_of(slot).settings.restart_on_alarm
        return codes[0] if len(codes) == 1 and not restarts else None

    def _expected(self) -> dict[bytes, Sequence[int]]:
        """For each stream with an open incident, the codes of `drift` that change nothing."""
        if self._kept is None:
            self._kept = _expected_of(incidents.read(self._database, "WHERE open"))
        return self._kept


def _expected_of(record: Sequence[Incident]) -> dict[bytes, Sequence[int]]:
    expected: dict[bytes, Sequence[int]] = {}
    for each in record:
        if each.is_disputed:
            expected[each.name] = ()
        elif each.is_open:
            codes = range(len(ALARMS)) if each.sharpens else [ALARMS.index(each.alarm["kind"])]
            expected.setdefault(each.name, codes)
    return expected
