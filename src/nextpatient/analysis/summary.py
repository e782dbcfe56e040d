"""What became of every row of a run, and whether its forecasts came true."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.analysis import tally
from nextpatient.analysis.sentences import alarm_sentence, figures_of, meaning, name_order
from nextpatient.analysis.statuses import REFUSED, REVISED, refused, too_many
from nextpatient.analysis.unused import Describe, UnusedRows
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import split
from nextpatient.engine.rows import Slots
from nextpatient.engine.units import shown
from nextpatient.settings import STATUSES
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.labels import alike
from nextpatient.updater.updater import ConjugateNormalUpdater

_ALARMS_EACH = 5
_FALSE_WARNINGS = 0.01  # At most this share of runs of a true model get a warning.


@dataclass
class KeySummary:
    """One stream's part of a run. A `key` of None gathers the rows that had none."""

    key: tuple[str, ...] | None
    statuses: dict[str, int]
    examples: dict[str, list[str]]
    """The places and values of the first rows that were not learned from, by reason."""
    forecast: Forecast | None = None
    unit: str = ""
    warnings: list[str] = field(default_factory=list)
    """How the forecast that leads has failed."""
    crossings: list[str] = field(default_factory=list)
    """For each other threshold, how many results crossed it and how many were expected to."""
    remarks: list[str] = field(default_factory=list)
    """Those of the `crossings` whose two counts are far enough apart to mention."""
    alarm_count: int = 0
    alarms: Sequence[str] = ()
    """A sentence for each of the latest alarms, oldest first."""
    standing: bool = False
    mixed: bool = False
    """Whether the Normal model leads, and rests on results from both sides of an alarm."""

    @property
    def label(self) -> str:
        """The key as one text."""
        return "No key" if self.key is None else " / ".join(self.key)

    @property
    def meaning(self) -> str:
        """What the forecast says of the next result."""
        return meaning(self.forecast, self.unit) if self.forecast else "These rows have no key."

    @property
    def concerns(self) -> tuple[bool, ...]:
        """Worst first: whether too many rows were lost, an alarm stands, or a forecast failed."""
        lost = too_many(refused(self.statuses), sum(self.statuses.values()))
        return lost, self.standing, bool(self.warnings) or self.mixed


class Summary:
    """Follows the rows that an updater emits.

    Emit `columns(batch)` for each batch, and pass the result to `add`.

    Attributes
    ----------
    unused : UnusedRows
    recorded : dict of bytes to list, or None
        A store's alarms by the name of their stream, which then stand in for the monitor's own.
    """

    def __init__(self, updater: ConjugateNormalUpdater) -> None:
        self.updater = updater
        self.recorded: dict[bytes, list[dict[str, Any]]] | None = None
        self.unused, self._tally = UnusedRows(updater.streams), tally.Tally(updater.streams)
        self._counts = self.unused.counts
        self._alarm_places: dict[int, deque[str]] = {}

    def columns(self, results: pa.Array) -> tuple[str, ...]:
        """The emitted columns that `add` needs, for a batch with this column of results."""
        needed = [*self._tally.columns, *UnusedRows.columns]
        if "alarm" in self.updater.settings.available:
            needed.append("alarm")
        if not pa.types.is_floating(results.type):  # Only text can be censored.
            needed.append("censoring")
        return tuple(dict.fromkeys(needed))

    def add(self, emitted: pa.RecordBatch, slots: Slots, describe: Describe) -> None:
        """Count some rows."""
        self.unused.add(emitted, slots, describe)
        self._tally.add(emitted, slots)
        if "alarm" in emitted.schema.names:
            for row in np.flatnonzero(filled(emitted["alarm"], -1) >= 0).tolist():
                if emitted["status"][row].as_py() != "duplicate":  # It repeats its first answer.
                    slot = int(slots[row]) if len(slots) else 0
                    places = self._alarm_places.setdefault(slot, deque(maxlen=_ALARMS_EACH))
                    places.append(describe(row))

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
        return self.unused.of_all().get(status, [])

    def by_key(self, most: int | None = None) -> list[KeySummary]:
        """A summary for each key that had rows: the worst `concerns` first, and then by name.

        Of more than `most`, only those with alarms, warnings, refused rows, and the most rows.
        """
        slots = self._slots()
        found = tally.compared(self._tally.records[slots])
        tests = 2 * found.errors.size or 1  # Each count can be too high or too low.
        real = found.errors > -NormalDist().inv_cdf(_FALSE_WARNINGS / tests)
        doubts = real & found.matters & self._tally.leading(slots)
        rows, lost = (self._counts.having(each)[slots] for each in (STATUSES, REFUSED))
        urgency = rows, lost > 0, doubts.any(axis=1), np.isin(slots, list(self._alarm_places))
        chosen = np.lexsort(urgency)[::-1][:most]
        summaries = [self._summarise(int(slots[at]), doubts[at].tolist()) for at in chosen]
        summaries.sort(key=lambda each: (name_order(each.label), each.label))
        return sorted(summaries, key=lambda each: each.concerns, reverse=True)

    def _slots(self) -> Slots:
        has_rows = self._counts.by_slot.any(axis=1) | (not self.updater.settings.key)
        return np.flatnonzero(has_rows).astype(np.uint32)

    def _summarise(self, slot: int, doubts: list[bool]) -> KeySummary:
        streams = self.updater.streams
        said = KeySummary(None, self._counts.of(slot), self.unused.of(slot))
        if streams.settings.key and not slot:
            return said
        said.key, said.unit = streams.key_of(slot), shown(streams.unit_of(slot))
        said.forecast = forecast = self.updater.forecast(said.key or None)
        counts, settings, figures = (
            self._tally.records[slot],
            forecast.settings,
            figures_of(forecast),
        )
        leading = tally.FORECASTS[figures[0].about]
        for event in (tally.EXCEEDS, tally.FALLS_SHORT):
            if counts["trials"][leading + event]:
                statement = tally.crossings_statement(counts, leading, event, settings, said.unit)
                (said.warnings if doubts[leading + event] else said.crossings).append(statement)
                if tally.gap_of(counts, leading + event) and not doubts[leading + event]:
                    said.remarks.append(statement)
        if doubts[leading + tally.ABOVE_INTERVAL] or doubts[leading + tally.BELOW_INTERVAL]:
            said.warnings.append(tally.coverage_statement(counts, leading, settings))
        # A store's earlier results may have been negative.
        if counts["trials"][leading + tally.ABOVE_INTERVAL] > (forecast.n or 0) / 2:
            said.warnings += filter(None, [tally.impossibility(counts, figures[0], forecast)])

        if alarms := self._alarms(slot):
            # A correction recomputes alarms, so that the list need no longer match the rows.
            revised = self.statuses.keys() & REVISED
            places = [] if revised else list(self._alarm_places.get(slot, ()))
            said.alarms = [
                alarm_sentence(each, settings, said.unit, places.pop() if places else "")
                for each in alarms[: -_ALARMS_EACH - 1 : -1]
            ][::-1]
            said.alarm_count, said.standing = len(alarms), not alarms[-1]["outcome"]
            said.mixed = bool(alarms[-1]["mixed"]) and leading == tally.MODEL
        return said

    def _alarms(self, slot: int) -> list[dict[str, Any]]:
        streams, slots = self.updater.streams, np.array([slot], np.uint32)
        if self.recorded is not None:
            return self.recorded.get(streams.names(slots)[0].as_py(), [])
        return [*streams.alarms(slots).to_pylist()] if "alarm" in streams.settings.available else []
