"""All that is known of each key after a history, with the worst key first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from nextpatient.analysis.checks import Checks, Finding, KeyChecks
from nextpatient.analysis.review.trace import Trace, Traces
from nextpatient.analysis.statuses import refused, too_many
from nextpatient.engine.units import shown
from nextpatient.errors import InputError
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.single import Key
from nextpatient.updater.tables import as_text


@dataclass
class KeyReview:
    """One key: what the plots in `nextpatient.report.plots` take.

    Attributes
    ----------
    key : tuple of str
        Empty if there are no keys.
    unit : str
    timezone : str or None
        The zone in which to show times.
    statuses : dict of str to int
    forecast : Forecast
        The final one.
    trace : Trace
    checks : KeyChecks or None
        None if there were too few results.
    examples : dict of str to list
        The places and values of the first rows that were not learned from, by reason.
    repeated : bool
        Whether its results seem to have been exported twice.
    rank : int
        Its place among all keys, from 0 for the worst.
    """

    key: tuple[str, ...]
    unit: str
    timezone: str | None
    statuses: dict[str, int]
    forecast: Forecast
    trace: Trace
    checks: KeyChecks | None
    alarm_count: int
    examples: dict[str, list[str]]
    repeated: bool
    rank: int
    _traces: Traces
    _slot: int

    @property
    def label(self) -> str:
        """The key as one text."""
        return " / ".join(self.key)

    @property
    def failed(self) -> list[Finding]:
        """The checks that failed."""
        return self.checks.failed if self.checks else []

    @property
    def refused(self) -> int:
        """How many rows had a value that could not be used."""
        return refused(self.statuses)

    @property
    def incomplete(self) -> bool:
        """Whether so many were refused that the forecast may not describe the key."""
        return bool(too_many(self.refused, sum(self.statuses.values())))

    @property
    def standing(self) -> bool:
        """Whether an alarm still stands."""
        return bool(self.alarms) and not self.alarms[-1]["outcome"]

    @property
    def needs_attention(self) -> bool:
        """Whether it is `incomplete` or `repeated`, an alarm stands, or a check failed."""
        return self.incomplete or self.repeated or self.standing or bool(self.failed)

    @cached_property
    def alarms(self) -> list[dict[str, Any]]:
        """Its rows of `ConjugateNormalUpdater.alarms`."""
        streams, slots = self._traces.updater.streams, np.array([self._slot], np.uint32)
        return streams.alarms(slots).to_pylist() if self.alarm_count else []


class Review:
    """A `KeyReview` for each key that had rows. Iterating gives the worst first.

    Worst is an `incomplete` or `repeated` key, then one whose alarm still stands, then one with
    figures that cannot be trusted, and then the most alarms and outliers. Index it by key, as
    `forecast` takes one, or by `KeyReview.label`.

    Attributes
    ----------
    settings : Settings
    checks : Checks
    statuses : dict of str to int
        All rows by status.
    keyless, keyless_examples
        How many rows had no key, and the `KeyReview.examples` of those.
    results, outliers, alarms, standing : int
        The results, outliers and alarms of all keys, and how many alarms still stand.
    period : list of datetime
        The earliest and the latest time of a result, if any has one.
    inputs : sequence of str
        The files that were read, which the report must not replace.
    """

    def __init__(self, traces: Traces, checks: Checks, inputs: Sequence[str] = ()) -> None:
        self.inputs = inputs
        self.settings, self.checks, self.statuses = traces.settings, checks, traces.statuses
        self._traces, streams = traces, traces.updater.streams
        counts = self._counts = traces.finish()
        rows = traces.counts.by_slot
        self.keyless = int(rows[0].sum()) if self.settings.key else 0
        self.keyless_examples = traces.unused.of(0) if self.keyless else {}
        totals = (int(counts[name].sum()) for name in ("results", "outliers", "alarms", "drifting"))
        self.results, self.outliers, self.alarms, self.standing = totals
        self.period = traces.period.tolist()
        self._checked = {self._slot(each.key): each for each in checks.keys if each.forecast}
        failures = np.zeros(len(counts["results"]), np.int64)
        failures[list(self._checked)] = [len(each.distrusted) for each in self._checked.values()]
        slots, faulty = streams.in_order(), traces.counts.incomplete
        self._repeated = traces.repeats.found()
        faulty[[*self._repeated]] = True
        slots = slots[rows[slots].any(axis=1) | (not self.settings.key)]
        urgency = [counts["outliers"], counts["alarms"], failures, counts["drifting"], faulty]
        self._slots = slots[np.lexsort(-np.array(urgency)[:, slots])]

    @property
    def pools(self) -> list[KeyChecks]:
        """The checks of short streams that share a prior, taken together."""
        return [each for each in self.checks.keys if not each.forecast]

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[KeyReview]:
        return map(self._of, range(len(self)))

    def __getitem__(self, key: Key) -> KeyReview:
        return self.named(key)[0]

    def named(self, key: Key) -> list[KeyReview]:
        """The key that has these parts, or else each that has this label."""
        if isinstance(key, str) and len(self.settings.key) > 1:
            chosen = pc.equal(self._traces.labels(self._slots), key)
        else:
            chosen = self._slots == self._slot(key)
        if not len(ranks := np.flatnonzero(chosen)):
            parts = key if isinstance(key, tuple) else (key,)
            name = " / ".join(as_text(part) or "" for part in parts)
            raise InputError(f"no row has the key {name!r}: write it as the data do")
        return [*map(self._of, ranks.tolist())]

    def _slot(self, key: Key) -> int:
        name = self._traces.updater.name_of(None if key == () else key)
        return self._traces.updater.streams.slot_of(name)

    def _of(self, rank: int) -> KeyReview:
        traces, streams, slot = self._traces, self._traces.updater.streams, int(self._slots[rank])
        key = streams.key_of(slot)
        return KeyReview(
            key, shown(streams.unit_of(slot)), self.settings.timezone, traces.counts.of(slot),
            traces.updater.forecast(key or None), traces.of(slot), self._checked.get(slot),
            int(self._counts[slot]["alarms"]), traces.unused.of(slot), slot in self._repeated,
            rank, traces, slot,
        )  # fmt: skip
