"""The course of each key: thinned to a bounded size, but with every outlier.

A long stream is cut into spans of 2, 4, 8, … results. A span keeps its first result, with the
forecast made after it, and the range of all its results and chances. Two neighbours merge into
exactly the span that they would have been, so the outcome does not depend on batching.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.analysis.results import Results, chunks
from nextpatient.analysis.statuses import REVISED
from nextpatient.analysis.unused import Describe
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import IMPLAUSIBLE, Slots
from nextpatient.engine.streams import Streams
from nextpatient.ledger.times import read_times
from nextpatient.model.types import NO_TIME, Integers
from nextpatient.settings import StreamSettings
from nextpatient.updater.tables import whole
from nextpatient.updater.updater import ConjugateNormalUpdater

Columns = dict[str, NDArray[Any]]

MOST_SPANS = 4096
"""Of one key. Many keys have fewer each, so that together they stay within `_ALL_SPANS`."""
_FEWEST_SPANS = 128
_ALL_SPANS = 1 << 18

_FORECAST = ("lower", "upper", "calibrated_lower", "calibrated_upper")
_CHANCES = ("p_exceed", "p_below", "calibrated_p_exceed", "calibrated_p_below")
_MARKED = ("slot", "number", "time", "result", "side")
_EARLIEST, _LATEST = np.datetime64("1000"), np.datetime64("9000")  # Others stand for "unknown".
_COUNTS = np.dtype([(name, np.int64) for name in ("results", "outliers", "alarms", "drifting")])


@dataclass
class Trace:
    """One key's results in order, and the forecasts that went with them.

    Attributes
    ----------
    count : int
        How many results there were.
    stride : int
        How many of them each span stands for. It is 1 if nothing was thinned.
    spans : dict of str to array
        Of each span's first result: its `number` from 1, `time`, `result`, `side` (−1 or 1 if it
        was censored), and the ends of the intervals after it. Of the whole span: `lowest_` and
        `highest_` with each chance, and with `result`, where implausible results are left out.
    outliers : dict of str to array
        The `number`, `time`, `result` and `side` of every one.
    """

    count: int
    stride: int
    spans: Columns
    outliers: Columns
    settings: StreamSettings

    @cached_property
    def timed(self) -> bool:
        """Whether the results can be laid along an axis of time."""
        times = self.spans["time"]
        real = _known(np.concatenate([times, self.outliers["time"]])).all()
        in_order = len(times) > 1 and times[0] < times[-1] and (times[1:] >= times[:-1]).all()
        return bool(real and in_order)


class Traces(Results):
    """`Results` that also follows the course of each key.

    Examples
    --------
    >>> traces = Traces(ConjugateNormalUpdater(variance=1))
    >>> traces.learn([99.0 if number == 7777 else 0.0 for number in range(1, 10_001)])
    >>> trace = traces.of(0)
    >>> trace.stride, len(trace.spans["result"]), trace.outliers["number"].tolist()
    (4, 2500, [7777])
    """

    def __init__(self, updater: ConjugateNormalUpdater) -> None:
        super().__init__(updater)
        self.period = np.zeros(0, "datetime64[us]")
        """The earliest and the latest time of a result, if any has one."""
        drawn = (*_FORECAST, *_CHANCES, "outlier", "alarm", "drift")
        self.columns += tuple(name for name in drawn if name in self.settings.available)
        self._counts = np.zeros(1, _COUNTS)
        self._spans: list[Columns] = []
        self._outliers: list[Columns] = []
        self._unmerged = 0

    def add(self, batch: Any, emitted: pa.RecordBatch, slots: Slots, describe: Describe) -> None:
        """Follow a batch, given what `updater.emit` returned for it."""
        super().add(batch, emitted, slots, describe)
        slots = slots if len(slots) else np.zeros(len(emitted), np.uint32)
        if (keys := self.updater.streams.count) > len(self._counts):
            self._counts = grown(self._counts, keys)
        time = self.settings.time
        times = (
            read_times(whole(batch, time), self.updater.settings)
            if time
            else np.full(len(slots), NO_TIME)
        )
        self._follow(emitted, slots, times)

    def finish(self) -> Any:
        """Settle the traces, and return each slot's counts.

        If any result was revised, the history is followed again as it now stands, since that is
        what the final forecasts and the alarms rest on.
        """
        ledger, streams = self.updater.ledger, self.updater.streams
        if ledger and self.statuses.keys() & REVISED:
            self._counts[:] = 0
            for parts in (self._spans, self._outliers):
                parts[:] = [{name: column[:0] for name, column in parts[0].items()}]
            fresh = Streams(self.settings)
            fresh.units = streams.units
            fresh.open_names(streams.names()[1:])
            for rows in chunks(ledger.standing()):
                self._follow(fresh.advance(rows, self.columns), rows.slots, rows.times)
        return self._counts[: streams.count]

    def of(self, slot: int) -> Trace:
        """The trace of one stream."""
        if self._unmerged or len(self._spans) > 1:
            self._merge()
        pieces = []
        for columns in map(self._whole, (self._spans, self._outliers)):
            start, stop = np.searchsorted(columns["slot"], np.array([slot, slot + 1], np.uint32))
            pieces.append({name: column[start:stop] for name, column in columns.items()})
        count, model = self._counts["results"][slot], self.updater.streams.model_of(slot)
        stride = 1 << int(self._doublings(count))
        return Trace(int(count), stride, pieces[0], pieces[1], model.settings)

    def _follow(self, emitted: pa.RecordBatch, slots: Slots, times: Integers) -> None:
        order = np.flatnonzero(emitted["result"].is_valid())
        order = order[self._by_slot(slots[order])]

        def column(name: str, null: Any = np.nan) -> Any:
            return filled(emitted[name], null)[order]

        slots = slots[order]
        rows: Columns = {"slot": slots, "number": self._numbers(slots), "result": column("result")}
        rows["time"] = times[order].view("datetime64[us]")
        rows["side"] = np.array([-1, 1, 0], np.int8)[column("censoring", -1)]
        if len(known := np.append(self.period, rows["time"][_known(rows["time"])])):
            self.period = np.array([known.min(), known.max()])

        implausible = column("status", -1) == IMPLAUSIBLE
        outlying = column("outlier", False) | implausible
        self._outliers.append({name: rows[name][outlying] for name in _MARKED})
        np.add.at(self._counts["outliers"], slots[outlying], 1)
        if "alarm" in self.columns:
            np.add.at(self._counts["alarms"], slots[column("alarm", -1) >= 0], 1)
            self._counts["drifting"][slots] = column("drift", -1) >= 0

        rows |= {name: column(name) for name in _FORECAST if name in self.columns}
        ranged = {name: column(name) for name in _CHANCES if name in self.columns}
        ranged["result"] = np.where(implausible, np.nan, rows["result"])
        for name, values in ranged.items():
            rows[f"lowest_{name}"] = rows[f"highest_{name}"] = values
        self._spans.append(self._thinned(rows))
        self._unmerged += len(self._spans[-1]["slot"])
        if self._unmerged > max(_ALL_SPANS, len(self._spans[0]["slot"])):
            self._merge()

    def _numbers(self, slots: Slots) -> Any:
        """Each result's place in its stream, given slots that are in order."""
        starts = _starts(slots)
        sizes, so_far = np.diff(starts, append=len(slots)), self._counts["results"]
        numbers = np.arange(1, len(slots) + 1) + np.repeat(so_far[slots[starts]] - starts, sizes)
        so_far[slots[starts]] += sizes
        return numbers

    def _doublings(self, counts: Any) -> Any:
        """It only ever grows, with a key's results and with the number of keys."""
        share = _ALL_SPANS >> (self.updater.streams.count - 1).bit_length()
        most = min(max(share, _FEWEST_SPANS), MOST_SPANS)
        return np.frexp(np.maximum(counts - 1, 0) // most)[1]

    def _thinned(self, spans: Columns) -> Columns:
        doublings = self._doublings(self._counts["results"][spans["slot"]])
        starts = _starts(spans["slot"], (spans["number"] - 1) >> doublings)
        if len(starts) == len(doublings):
            return spans
        merging = {"lowest": np.fmin.reduceat, "highest": np.fmax.reduceat}
        return {
            name: merging.get(name.partition("_")[0], np.take)(column, starts)
            for name, column in spans.items()
        }

    def _merge(self) -> None:
        self._spans, self._unmerged = [self._thinned(self._whole(self._spans))], 0

    def _whole(self, parts: list[Columns]) -> Columns:
        """Join some parts in place, in the order of slots."""
        if len(parts) > 1:
            order = self._by_slot(np.concatenate([part["slot"] for part in parts]))
            columns = ((n, np.concatenate([part.pop(n) for part in parts])) for n in [*parts[0]])
            parts[:] = [{name: column[order] for name, column in columns}]
        return parts[0]

    def _by_slot(self, slots: Slots) -> NDArray[np.intp]:
        narrow = np.min_scalar_type(self.updater.streams.count)  # For a radix sort.
        return np.argsort(slots.astype(narrow), kind="stable")


def _starts(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """Where any of some columns takes a new value."""
    new = np.arange(len(columns[0])) == 0
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def _known(times: NDArray[np.datetime64]) -> NDArray[np.bool_]:
    return (times > _EARLIEST) & (times < _LATEST)
