"""What became of every row of a run, and whether its forecasts came true."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from nextpatient.analysis import tally
from nextpatient.analysis.sentences import alarm_sentence, crossed_sentence, crossed_side, meaning
from nextpatient.analysis.statuses import REFUSED, REVISED, StatusCounts
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import split
from nextpatient.engine.rows import INVALID, Slots
from nextpatient.engine.units import shown
from nextpatient.model.types import Record
from nextpatient.settings import STATUSES, StreamSettings
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.labels import alike
from nextpatient.updater.updater import ConjugateNormalUpdater

_SHOWN = (*REFUSED, "implausible")
_NAMED = [*map(STATUSES.index, _SHOWN)]
_EXAMPLES_EACH = 3
_MOST_EXAMPLES = 10_000
_ALARMS_EACH = 5

_FALSE_WARNINGS = 0.01  # At most this share of runs of a true model get a warning.


@dataclass(frozen=True)
class KeySummary:
    """One stream's part of a run. A `key` of None gathers the rows that had none."""

    key: tuple[str, ...] | None
    statuses: dict[str, int]
    examples: dict[str, list[str]]
    """The places and values of the first rows that were refused or implausible, by status."""
    forecast: Forecast | None
    meaning: str
    warnings: list[str]
    crossings: Sequence[str] = ()
    """For each threshold, how many results crossed it and how many were expected to."""
    alarm_count: int = 0
    alarms: Sequence[str] = ()
    """A sentence for each of the latest alarms, oldest first."""
    mixed: bool = False
    """Whether the forecast rests on results from both sides of an alarm."""


class Summary:
    """Follows the rows that an updater emits.

    Emit `columns(batch)` for each batch, and pass the result to `add`.
    """

    def __init__(self, updater: ConjugateNormalUpdater) -> None:
        self.updater = updater
        self._counts, self._tally = StatusCounts(updater.streams), tally.Tally(updater.streams)
        self._examples: dict[tuple[int, int], list[str]] = {}
        self._alarm_places: dict[int, deque[str]] = {}

    def columns(self, results: pa.Array) -> tuple[str, ...]:
        """The emitted columns that `add` needs, for a batch with this column of results."""
        needed = [*self._tally.columns]
        if "alarm" in self.updater.settings.available:
            needed.append("alarm")
        if not pa.types.is_floating(results.type):  # Only text can be censored.
            needed.append("censoring")
        return tuple(needed)

    def add(self, emitted: pa.RecordBatch, slots: Slots, describe: Callable[[int], str]) -> None:
        """Count some rows. `describe` gives the place and value of one of them."""
        status = filled(emitted["status"], 0)
        self._counts.add(status, slots)
        self._tally.add(emitted, slots)
        if len(status) and status.max() >= INVALID and len(self._examples) < _MOST_EXAMPLES:
            rows = np.flatnonzero(np.isin(status, _NAMED))
            groups = status[rows].astype(np.int64)
            groups += slots[rows].astype(np.int64) * 100 if len(slots) else 0
            order = np.argsort(groups, kind="stable")
            rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
            for at in order[rank < _EXAMPLES_EACH][:_MOST_EXAMPLES]:
                examples = self._examples.setdefault(divmod(int(groups[at]), 100), [])
                if len(examples) < _EXAMPLES_EACH:
                    examples.append(describe(int(rows[at])))
        if "alarm" in emitted.schema.names:
            for row in np.flatnonzero(filled(emitted["alarm"], -1) >= 0).tolist():
                slot = int(slots[row]) if len(slots) else 0
                self._alarm_places.setdefault(slot, deque(maxlen=_ALARMS_EACH)).append(
                    describe(row)
                )

    @property
    def statuses(self) -> dict[str, int]:
        """All rows by status."""
        return self._counts.totals

    @property
    def key_count(self) -> int:
        """How many summaries `by_key` has."""
        return len(self._slots())

    @property
    def unused_overrides(self) -> list[str]:
        """The keys of overrides that no row has had, which may be misspelt."""
        streams = self.updater.streams
        used = set(np.flatnonzero(np.bincount(streams.models_of(self._slots()))).tolist())
        return [key for key, model in streams.models.index.items() if key and model not in used]

    @property
    def alike_keys(self) -> list[list[str]]:
        """Each set of spellings in a key column that may well be meant for one key."""
        streams = self.updater.streams
        names, count = streams.names()[1:], len(streams.settings.key)
        return [each for part in split(names, count) for each in alike(part)] if len(names) else []

    def examples(self, status: str) -> list[str]:
        """Places and values of some rows of any key that have this status."""
        found = (rows for (_, code), rows in self._examples.items() if STATUSES[code] == status)
        return [example for rows in found for example in rows][:_EXAMPLES_EACH]

    def by_key(self, most: int | None = None) -> Iterator[KeySummary]:
        """A summary for each key that had rows, in order.

        Of more than `most`, only those with alarms, warnings, refused rows, and the most rows.
        """
        slots = self._slots()
        errors, ratios = tally.compared(self._tally.records[slots])
        tests = 2 * errors.size or 1  # Each count can be too high or too low.
        doubts = (errors > -NormalDist().inv_cdf(_FALSE_WARNINGS / tests)) & (
            ratios > tally.TOLERANCE
        )
        rows, named = self._counts.having(STATUSES)[slots], self._counts.having(_SHOWN)[slots]
        urgency = (rows, named > 0, doubts.any(axis=1))
        chosen = np.lexsort((*urgency, np.isin(slots, list(self._alarm_places))))[::-1][:most]
        names = self.updater.streams.names()
        for name, at in sorted((names[int(slots[at])].as_py(), at) for at in chosen):
            yield self._summarise(name, int(slots[at]), doubts[at].tolist())

    def examples_of(self, slot: int) -> dict[str, list[str]]:
        """`KeySummary.examples` of one stream."""
        named = (code for code in _NAMED if (slot, code) in self._examples)
        return {STATUSES[code]: self._examples[slot, code] for code in named}

    def _slots(self) -> Slots:
        has_rows = self._counts.by_slot.any(axis=1) | (not self.updater.settings.key)
        return np.flatnonzero(has_rows).astype(np.uint32)

    def _summarise(self, name: bytes, slot: int, doubts: list[bool]) -> KeySummary:
        statuses, streams = self._counts.of(slot), self.updater.streams
        examples = self.examples_of(slot)
        if streams.settings.key and not name:
            return KeySummary(None, statuses, examples, None, "These rows have no key.", [])
        key = streams.key_of(slot)
        forecast = self.updater.forecast(key or None)
        unit = shown(streams.unit_of(slot))
        counts, settings = self._tally.records[slot], forecast.settings
        warnings, crossings = [*_warnings(counts, doubts, settings, unit)], []
        for event in (tally.EXCEEDS, tally.FALLS_SHORT):
            if counts["trials"][event] and counts["came"][event] == counts["possible"][event]:
                leading = event + (tally.CALIBRATED if settings.calibrate else tally.MODEL)
                side, expected = crossed_side(settings, event, unit), counts["expected"]
                came, trials = counts["came"][leading], counts["trials"][leading]
                crossings.append(crossed_sentence(side, came, trials, *expected[[leading, event]]))
        sentence, alarms = meaning(forecast, unit), self._alarms(slot, forecast, unit)
        return KeySummary(key, statuses, examples, forecast, sentence, warnings, crossings, *alarms)

    def _alarms(self, slot: int, forecast: Forecast, unit: str) -> tuple[int, list[str], bool]:
        streams = self.updater.streams
        if "alarm" not in streams.settings.available:
            return 0, [], False
        table = streams.alarms(np.array([slot], np.uint32))
        latest = table[-_ALARMS_EACH:].to_pylist()
        # A correction recomputes alarms, so that the list need no longer match the emitted rows.
        revised = self.statuses.keys() & REVISED
        places = [] if revised else list(self._alarm_places.get(slot, ()))
        sentences = [
            alarm_sentence(each, forecast.settings.power, unit, places.pop() if places else "")
            for each in latest[::-1]
        ]
        return len(table), sentences[::-1], bool(latest) and latest[-1]["mixed"]


def _warnings(
    counts: Record, doubts: list[bool], settings: StreamSettings, unit: str
) -> Iterator[str]:
    for forecast in (tally.CALIBRATED, tally.MODEL):
        for event in (tally.EXCEEDS, tally.FALLS_SHORT):
            if doubts[forecast + event]:
                yield tally.crossings_statement(counts, forecast, event, settings, unit)
        if doubts[forecast + tally.ABOVE_INTERVAL] or doubts[forecast + tally.BELOW_INTERVAL]:
            yield tally.coverage_statement(counts, forecast, settings)
