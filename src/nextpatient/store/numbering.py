"""Where a stream's results lie in the ledger, given the `n` by which an alarm counts them.

An `n` counts only the results that stand and that the stream could use. Which those are is found by
giving the entries to a blank copy of the stream, so the cost does not grow with its patients.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import CENSORED, IMPLAUSIBLE, USED, only
from nextpatient.engine.streams import Streams
from nextpatient.ledger import flow, relearning
from nextpatient.ledger.entries import blank_entries
from nextpatient.model.types import NO_TIME, Records

COUNTED = (USED, CENSORED, IMPLAUSIBLE)
"""The statuses of the results that the monitor counts."""

_RESULT = np.dtype([("n", "<i8"), ("place", "<i8"), ("time", "<i8"), ("result", "<f8")])
_WIDER = 4


class Moment(NamedTuple):
    """One stream, which has learned its ledger up to a number."""

    ledger: flow.BaseLedger
    slot: int
    now: int
    batch: Records = blank_entries(0)
    """The entries in hand, which the ledger has yet to record."""

    def last_n(self) -> int:
        """The `n` of its latest result, which is 0 if the monitor is off."""
        return int(self.ledger.streams.ranked(only(self.slot))[0])

    def latest(self, count: int, after: int = 0, up_to: int | None = None) -> Records:
        """Its last so many results among some places, or all if it has fewer.

        Each has its `place`, `time` and `result`, and unless there is an `up_to`, its `n`.
        """
        if count <= 0:
            return np.zeros(0, _RESULT)
        end = self.now if up_to is None else up_to
        reach = count + count // 4
        while True:
            start = max(end - reach, after)
            standing, slices = self.ledger.standing_after(self.slot, start, self.now, self.batch)
            if start == after or standing >= count:
                results = self._counted(slices, start, end)
                if start == after or len(results) >= count:
                    return results[max(len(results) - count, 0) :]
            reach *= _WIDER

    def _counted(self, slices: Iterable[Records], start: int, end: int) -> Records:
        streams, slot = self.ledger.streams, only(self.slot)
        copy = Streams(streams.settings)
        own = copy.open_names(streams.names(slot))
        if start:
            copy.set_units(own, copy.units.codes(streams.units.spellings(streams.units_of(slot))))
        elif (saved := self.ledger.snapshot_before(self.slot, 1)[1]) is not None:
            copy.restore(saved)
        earlier, parts = int(copy.ranked(own)[0]), [np.zeros(0, _RESULT)]
        for entries in slices:
            wanted = entries.compress(entries["place"] <= end)
            wanted["slot"], wanted["patient"], wanted["group"] = own[0], 0, 0
            wanted["unit"] = copy.units.codes(streams.units.spellings(wanted["unit"].copy()))
            for part, emitted in relearning.replay(copy, wanted, ("status", "result")):
                results = np.zeros(len(part), _RESULT)
                results["place"], results["time"] = part["place"], part["time"]
                results["result"] = filled(emitted["result"], np.nan)
                parts.append(results.compress(np.isin(filled(emitted["status"], 0), COUNTED)))
            if len(wanted) < len(entries):
                break
        results = np.concatenate(parts)
        first = self.last_n() - len(results) if start else earlier
        results["n"] = first + 1 + np.arange(len(results))
        return results


def result_at(results: Records, n: int) -> tuple[int, int | None]:
    """The place and the time of one of some results. One that came before them all is at 0."""
    at = int(np.searchsorted(results["n"], n, "right"))
    return place_and_time(results[at - 1]) if at else (0, None)


def place_and_time(record: Any) -> tuple[int, int | None]:
    """Those of a result."""
    return int(record["place"]), None if record["time"] == NO_TIME else int(record["time"])
