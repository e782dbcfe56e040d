"""The course of each key: thinned to a bounded size, but with every outlier and alarm.

A long stream is cut into spans of 2, 4, 8, … results. A span keeps its first result, with the
forecast made before it, and the range of all its results and chances. Two neighbours merge into
exactly the span that they would have been, so the outcome does not depend on batching.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.analysis.previous import previous_columns, previous_forecasts
from nextpatient.analysis.results import Results
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import Slots
from nextpatient.model.scale import in_reported_units
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings
from nextpatient.updater.updater import ConjugateNormalUpdater

Columns = dict[str, NDArray[Any]]

MOST_SPANS = 4096
"""Of one key. Many keys have fewer each, so that together they stay within `_ALL_SPANS`."""
_FEWEST_SPANS = 128
_ALL_SPANS = 1 << 18

_CHANCES = ("p_exceed", "p_below")
_MARKED = ("slot", "number", "time", "result", "side")
_NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT.
_EARLIEST, _LATEST = np.datetime64("1000"), np.datetime64("9000")  # Others stand for "unknown".
_COUNTS = np.dtype([("results", np.int64)])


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
        Of each span's first result: its `number` from 1, `time`, `result`, and `side`, which is −1
        or 1 if it was censored. Of the whole span: `lowest_` and `highest_` with `result`,
        `p_exceed` and `p_below`.
    outliers, alarms : dict of str to array
        The `number`, `time`, `result` and `side` of every one. An alarm's `kind` indexes `ALARMS`.
    """

    count: int
    stride: int
    spans: Columns
    outliers: Columns
    alarms: Columns
    settings: StreamSettings

    @cached_property
    def timed(self) -> bool:
        """Whether the results can be laid along an axis of time."""
        times = self.spans["time"]
        drawn = np.concatenate([times, self.outliers["time"], self.alarms["time"]])
        real = ((drawn > _EARLIEST) & (drawn < _LATEST)).all()
        in_order = len(times) > 1 and times[0] < times[-1] and (times[1:] >= times[:-1]).all()
        return bool(real and in_order)

    @cached_property
    def band(self) -> tuple[Floats, Floats, Floats]:
        """The lower end, median and upper end, in reported units, forecast for each `result`."""
        chances = 0.5 + np.array([[-0.5], [0.0], [0.5]]) * self.settings.level
        modelled = previous_forecasts(self.settings, self.spans).quantile(chances)
        lower, median, upper = in_reported_units(modelled, self.settings.power)
        return lower, median, upper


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
        optional = (name for name in (*_CHANCES, "alarm") if name in self.settings.available)
        self._previous = previous_columns(updater.streams)
        self.columns: Any = (*self.columns, *self._previous, "outlier", *optional)
        self._counts = np.zeros(1, _COUNTS)
        self._spans: list[Columns] = []
        self._marks: dict[str, list[Columns]] = {"outliers": [], "alarms": []}
        self._unmerged = 0

    def add(self, batch: pa.RecordBatch | pa.Table, emitted: pa.RecordBatch, slots: Slots) -> None:
        """Follow a batch, given what `updater.emit` returned for it."""
        super().add(batch, emitted, slots)
        slots = slots if len(slots) else np.zeros(len(emitted), np.uint32)
        if (keys := self.updater.streams.index.count) > len(self._counts):
            self._counts = grown(self._counts, keys)

        results = filled(emitted["result"], np.nan)
        order = np.flatnonzero(~np.isnan(results))
        order = order[self._by_slot(slots[order])]
        rows: Columns = {"slot": slots[order], "result": results[order]}
        rows["number"] = self._numbers(rows["slot"])
        rows["time"] = _times(batch, self.settings.time)[order]
        rows["side"] = np.array([-1, 1, 0], np.int8)[_codes(emitted["censoring"])[order]]
        self._mark(rows, emitted, order)

        ranged = {"result": rows["result"]}
        for name in (*self._previous, *_CHANCES):
            if name in self.columns:
                kept = ranged if name in _CHANCES else rows
                kept[name] = filled(emitted[name], np.nan)[order]
        for name, values in ranged.items():
            rows[f"lowest_{name}"] = rows[f"highest_{name}"] = values
        self._spans.append(self._thinned(rows))
        self._unmerged += len(self._spans[-1]["slot"])
        if self._unmerged > max(_ALL_SPANS, len(self._spans[0]["slot"])):
            self._merge()

    def events(self) -> Columns:
        """For each slot: its `results`, `outliers` and `alarms`."""
        counts = self._counts[: self.updater.streams.index.count]
        marked = {
            name: np.bincount(self._whole(parts)["slot"], minlength=len(counts))
            for name, parts in self._marks.items()
        }
        return {"results": counts["results"], **marked}

    def of(self, slot: int) -> Trace:
        """The trace of one stream."""
        if self._unmerged or len(self._spans) > 1:
            self._merge()
        pieces = []
        for columns in map(self._whole, (self._spans, *self._marks.values())):
            start, stop = np.searchsorted(columns["slot"], np.array([slot, slot + 1], np.uint32))
            pieces.append({name: column[start:stop] for name, column in columns.items()})
        spans, outliers, alarms = pieces
        streams, count = self.updater.streams, self._counts["results"][slot]
        settings = streams.model_of(slot).settings
        return Trace(
            int(count), 1 << int(self._doublings(count)), spans, outliers, alarms, settings
        )

    def _numbers(self, slots: Slots) -> Any:
        """Each result's place in its stream, given slots that are in order."""
        starts = _starts(slots)
        sizes, so_far = np.diff(starts, append=len(slots)), self._counts["results"]
        numbers = np.arange(1, len(slots) + 1) + np.repeat(so_far[slots[starts]] - starts, sizes)
        so_far[slots[starts]] += sizes
        return numbers

    def _mark(self, rows: Columns, emitted: pa.RecordBatch, order: NDArray[np.intp]) -> None:
        outlying = np.flatnonzero(filled(emitted["outlier"], False)[order])
        self._marks["outliers"].append({name: rows[name][outlying] for name in _MARKED})
        watched = "alarm" in self.columns
        kinds = _codes(emitted["alarm"])[order] if watched else np.zeros(0, np.int8)
        raised = np.flatnonzero(kinds >= 0)
        alarms = {name: rows[name][raised] for name in _MARKED}
        self._marks["alarms"].append(alarms | {"kind": kinds[raised]})

    def _doublings(self, counts: Any) -> Any:
        """It only ever grows, with a key's results and with the number of keys."""
        share = _ALL_SPANS >> (self.updater.streams.index.count - 1).bit_length()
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
            parts[:] = [
                {
                    name: np.concatenate([part.pop(name) for part in parts])[order]
                    for name in list(parts[0])
                }
            ]
        return parts[0]

    def _by_slot(self, slots: Slots) -> NDArray[np.intp]:
        narrow = np.min_scalar_type(self.updater.streams.index.count)  # For a radix sort.
        return np.argsort(slots.astype(narrow), kind="stable")


def _starts(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """Where any of some columns takes a new value."""
    new = np.arange(len(columns[0])) == 0
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def _codes(labels: pa.DictionaryArray) -> NDArray[np.int8]:
    return filled(labels, -1)


def _times(batch: pa.RecordBatch | pa.Table, name: str | None) -> NDArray[np.datetime64]:
    micros = np.full(len(batch), _NO_TIME)
    if name and (pa.types.is_timestamp(batch[name].type) or pa.types.is_date(batch[name].type)):
        column = batch[name].cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        micros = filled(whole, _NO_TIME)
    return micros.view("datetime64[us]")
