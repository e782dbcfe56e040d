"""What became of every row of a run, and whether its forecasts came true."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.analysis.results import REFUSED, REVISED, by_status
from nextpatient.analysis.sentences import alarm_sentence, crossed_sentence, meaning
from nextpatient.analysis.tally import CHANCES, TALLY, tally
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import IMPLAUSIBLE, INVALID, Slots
from nextpatient.model.types import Floats
from nextpatient.settings import STATUSES
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import stated_percent
from nextpatient.updater.updater import ConjugateNormalUpdater

_REFUSED = [STATUSES.index(name) for name in REFUSED]
_NAMED = [*_REFUSED, IMPLAUSIBLE]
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
        self._tallies = np.zeros(1, TALLY)
        self._examples: dict[tuple[int, int], list[str]] = {}
        self._alarm_places: dict[int, deque[str]] = {}
        streams = updater.settings.streams.values()
        self._limits = np.array([(s.threshold, s.lower_threshold, s.level) for s in streams], float)

    def columns(self, results: pa.Array) -> tuple[str, ...]:
        """The emitted columns that `add` needs, for a batch with this column of results."""
        needed = ["status", "result", "pit", "log_score"]
        available = self.updater.settings.available
        needed += [name for name in (*CHANCES, "alarm") if name in available]
        if not pa.types.is_floating(results.type):  # Only text can be censored.
            needed.append("censoring")
        return tuple(needed)

    def add(self, emitted: pa.RecordBatch, slots: Slots, describe: Callable[[int], str]) -> None:
        """Count some rows. `describe` gives the place and value of one of them."""
        streams = self.updater.streams
        if streams.index.count > len(self._tallies):
            self._tallies = grown(self._tallies, streams.index.count)
        status = filled(emitted["status"], 0)
        names = "result", "pit", "log_score", "censoring"
        result, pit, log_score, side = (_numbers(emitted, name) for name in names)
        chances = tuple(_numbers(emitted, name) for name in CHANCES)
        models = streams.models_of(slots if len(slots) else [0])
        tally.sized(len(status))(
            self._tallies,
            models,
            self._limits,
            slots,
            status,
            result,
            pit,
            log_score,
            side,
            chances,
        )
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
        forecasts = tallies["forecasts"]
        allowed = forecasts * (1 - self._limits[models, 2])
        above, below = zip(
            *(tallies[name].T for name in ("crossed", "crossed_gain", "expected", "trials")),
            strict=False,
        )
        outside = tallies["outside"], tallies["outside_gain"], allowed, forecasts
        doubts = np.array([_disagree(*each) for each in (above, below, outside)])
        counts = tallies["statuses"]
        urgency = (counts.sum(axis=1), counts[:, _NAMED].any(axis=1), doubts.any(axis=0))
        chosen = np.lexsort((*urgency, np.isin(slots, list(self._alarm_places))))[::-1][:most]
        names = self.updater.streams.index.names()
        for name, at in sorted((names[int(slots[at])].as_py(), at) for at in chosen):
            yield self._summarise(name, int(slots[at]), doubts[:, at].tolist())

    def _slots(self) -> Slots:
        has_rows = self._tallies["statuses"].any(axis=1) | (not self.updater.settings.key)
        return np.flatnonzero(has_rows).astype(np.uint32)

    def _summarise(self, name: bytes, slot: int, doubts: list[bool]) -> KeySummary:
        counts, streams = self._tallies[slot], self.updater.streams
        statuses = by_status(counts["statuses"])
        examples = {
            STATUSES[code]: self._examples[slot, code]
            for code in _NAMED
            if (slot, code) in self._examples
        }
        if streams.settings.key and not name:
            return KeySummary(None, statuses, examples, None, "These rows have no key.", [])
        key = streams.key_of(slot)
        forecast = self.updater.forecast(key or None)
        unit = streams.unit_of(slot)
        warnings, crossings, settings = [], [], forecast.settings
        sides = ("above", settings.threshold), ("below", settings.lower_threshold)
        for which, (word, limit) in enumerate(sides):
            crossed, (modelled, calibrated) = counts["crossed"][which], counts["expected"][which::2]
            if counts["trials"][which] and not math.isnan(crossed):
                side = f"{word} {limit:.15g} {unit}".rstrip()
                crossings.append(crossed_sentence(side, crossed, calibrated, modelled))
            if doubts[which]:
                warnings.append(
                    f"The Normal model expected {modelled:,.1f} results {word} the threshold, "
                    f"but {crossed:,.0f} came."
                )
        if doubts[2]:
            warnings.append(
                f"The Normal model's {stated_percent(settings.level)} intervals held "
                f"{1 - counts['outside'] / counts['forecasts']:.1%} of results."
            )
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


def _numbers(emitted: pa.RecordBatch, name: str) -> Floats:
    """A column, or nothing if it was not emitted. All are read-only, so they have one type."""
    column = emitted[name] if name in emitted.schema.names else pa.array([], pa.float64())
    column = column.indices.cast(pa.float64()) if pa.types.is_dictionary(column.type) else column
    numbers: Floats = filled(column, np.nan)
    numbers.flags.writeable = False
    return numbers


def _disagree(count: Floats, gain: Floats, expected: Floats, trials: Floats) -> NDArray[np.bool_]:
    """Whether counts differ beyond chance (by Chernoff's bound), and by enough to matter.

    Forecasts are of true results, so what rounding can explain is let pass, as `check` does.
    """
    observed = np.clip(expected, count + np.minimum(gain, 0), count + np.maximum(gain, 0))
    surprise, material = np.zeros(len(trials)), np.zeros(len(trials), np.bool_)
    with np.errstate(all="ignore"):
        for seen, due in ((observed, expected), (trials - observed, trials - expected)):
            log_ratio = np.log(seen / due)
            surprise += np.where(seen == 0, 0.0, seen * log_ratio)
            material |= np.abs(log_ratio) > math.log(_MATERIAL_RATIO)
    tests = 6 * max(len(trials), 1)  # Two sides of three counts for each key.
    return material & (surprise > math.log(tests / _FALSE_WARNINGS))
