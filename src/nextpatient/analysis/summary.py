"""What became of every row of a run, and whether its forecasts came true."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nextpatient.analysis.results import REFUSED, REVISED, by_status
from nextpatient.analysis.sentences import alarm_sentence, meaning
from nextpatient.analysis.tally import TALLY, tally
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import INVALID, Slots
from nextpatient.model.types import Floats, Records
from nextpatient.settings import STATUSES
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import stated_percent
from nextpatient.updater.updater import ConjugateNormalUpdater

_REFUSED = [STATUSES.index(name) for name in REFUSED]
_EXAMPLES_EACH = 3
_MOST_EXAMPLES = 10_000
_ALARMS_EACH = 5

_FALSE_WARNINGS = 0.01  # At most this share of runs of a true model get a warning.
_MATERIAL_RATIO = 1.5  # A long history shows up any misfit, so a small one is let pass.


@dataclass(frozen=True)
class KeySummary:
    """One stream's part of a run. A `key` of None gathers the rows that had none."""

    key: tuple[str, ...] | None
    statuses: dict[str, int]
    examples: dict[str, list[str]]
    """For each status that refuses a row, the places and values of the first such rows."""
    forecast: Forecast | None
    meaning: str
    warnings: list[str]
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
        self._tallies = np.zeros(1, TALLY)
        self._examples: dict[tuple[int, int], list[str]] = {}
        self._alarm_places: dict[int, deque[str]] = {}
        streams = updater.settings.streams.values()
        self._levels = np.array([stream.level for stream in streams])
        self._thresholds = np.array([stream.threshold for stream in streams], np.float64)

    def columns(self, results: pa.Array) -> tuple[str, ...]:
        """The emitted columns that `add` needs, for a batch with this column of results."""
        needed = ["status", "result", "pit", "log_score"]
        available = self.updater.settings.available
        needed += [name for name in ("previous_p_exceed", "alarm") if name in available]
        if not pa.types.is_floating(results.type):  # Only text can be censored.
            needed.append("censoring")
        return tuple(needed)

    def add(self, emitted: pa.RecordBatch, slots: Slots, describe: Callable[[int], str]) -> None:
        """Count some rows. `describe` gives the place and value of one of them."""
        streams = self.updater.streams
        if streams.index.count > len(self._tallies):
            self._tallies = grown(self._tallies, streams.index.count)
        status = filled(emitted["status"], 0)
        names = ("result", "pit", "previous_p_exceed", "log_score", "censoring")
        numbers = (_numbers(emitted, name) for name in names)
        models = streams.models_of(slots if len(slots) else [0])
        tally.sized(len(status))(
            self._tallies, models, self._levels, self._thresholds, slots, status, *numbers
        )
        if len(status) and status.max() >= INVALID and len(self._examples) < _MOST_EXAMPLES:
            rows = np.flatnonzero(np.isin(status, _REFUSED))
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
        return by_status(self._tallies["statuses"].sum(axis=0))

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

    def examples(self, status: str) -> list[str]:
        """Places and values of some rows of any key that have this status."""
        found = (rows for (_, code), rows in self._examples.items() if STATUSES[code] == status)
        return [example for rows in found for example in rows][:_EXAMPLES_EACH]

    def by_key(self, most: int | None = None) -> Iterator[KeySummary]:
        """A summary for each key that had rows, in order.

        Of more than `most`, only those with alarms, warnings, refused rows, and the most rows.
        """
        slots = self._slots()
        tallies = self._tallies[slots]
        models = self.updater.streams.models_of(slots)
        allowed = tallies["forecasts"] * (1 - self._levels[models])
        doubts = (
            _disagree(tallies, "exceeded", tallies["expected"]),
            _disagree(tallies, "outside", allowed),
        )
        counts = tallies["statuses"]
        urgency = (counts.sum(axis=1), counts[:, _REFUSED].any(axis=1), doubts[0] | doubts[1])
        chosen = np.lexsort((*urgency, np.isin(slots, list(self._alarm_places))))[::-1][:most]
        names = self.updater.streams.index.names()
        for name, at in sorted((names[int(slots[at])].as_py(), at) for at in chosen):
            yield self._summarise(name, int(slots[at]), doubts[0][at], doubts[1][at])

    def _slots(self) -> Slots:
        has_rows = self._tallies["statuses"].any(axis=1) | (not self.updater.settings.key)
        return np.flatnonzero(has_rows).astype(np.uint32)

    def _summarise(self, name: bytes, slot: int, exceedances: bool, coverage: bool) -> KeySummary:
        counts, streams = self._tallies[slot], self.updater.streams
        statuses = by_status(counts["statuses"])
        examples = {
            STATUSES[code]: self._examples[slot, code]
            for code in _REFUSED
            if (slot, code) in self._examples
        }
        if streams.settings.key and not name:
            return KeySummary(None, statuses, examples, None, "These rows have no key.", [])
        key = streams.key_of(slot)
        forecast = self.updater.forecast(key or None)
        unit = streams.unit_of(slot)
        warnings = []
        if exceedances:
            warnings.append(
                f"The forecasts expected {counts['expected']:,.1f} results above the threshold, "
                f"but {counts['exceeded']:,.0f} came."
            )
        if coverage:
            warnings.append(
                f"The {stated_percent(forecast.settings.level)} intervals held "
                f"{1 - counts['outside'] / counts['forecasts']:.1%} of results."
            )
        sentence, alarms = meaning(forecast, unit), self._alarms(slot, forecast, unit)
        return KeySummary(key, statuses, examples, forecast, sentence, warnings, *alarms)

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


def _numbers(emitted: pa.RecordBatch, name: str) -> Floats:
    numbers: Floats = np.zeros(0)
    if name in emitted.schema.names:
        column = emitted[name]
        column = column.indices.cast(pa.float64()) if name == "censoring" else column
        numbers = filled(column, np.nan)
    return numbers


def _disagree(tallies: Records, name: str, expected: Floats) -> np.typing.NDArray[np.bool_]:
    """Whether counts differ beyond chance (by Chernoff's bound), and by enough to matter.

    Forecasts are of true results, so what rounding can explain is let pass, as `check` does.
    """
    ends = np.array([tallies[name], tallies[name] + tallies[f"{name}_gain"]])
    observed, trials = np.clip(expected, ends.min(axis=0), ends.max(axis=0)), tallies["forecasts"]
    surprise, material = np.zeros(len(trials)), np.zeros(len(trials), np.bool_)
    with np.errstate(all="ignore"):
        for seen, due in ((observed, expected), (trials - observed, trials - expected)):
            log_ratio = np.log(seen / due)
            surprise += np.where(seen == 0, 0.0, seen * log_ratio)
            material |= np.abs(log_ratio) > math.log(_MATERIAL_RATIO)
    tests = 4 * max(len(trials), 1)  # Two sides of two counts for each key.
    return material & (surprise > math.log(tests / _FALSE_WARNINGS))
