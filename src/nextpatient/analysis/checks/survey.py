"""One pass over a key's results, which leaves the sums that every check is made from.

A rounded or censored result is first *completed*: replaced by a draw from the model within
what its report allows. If the model is right, completed results are plain Normal ones. In
the same way, its `pit` is drawn evenly between those of the two ends.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nextpatient.analysis.previous import previous_columns, previous_forecasts
from nextpatient.analysis.results import chunks
from nextpatient.analysis.rounding import Rounding, completed, normal_scores
from nextpatient.engine.arrays import filled
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import Rows
from nextpatient.engine.streams import Streams
from nextpatient.model.distribution import Distribution
from nextpatient.model.scale import on_model_scale
from nextpatient.model.tails import upper_tail
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings

PIT_BINS = 200
EVEN = np.linspace(0, 1, PIT_BINS + 1)
_LATEST = 100

Emitted = dict[str, Floats]


@Kernel
def _upper_tails(t: Floats, df: Floats, tails: Floats, learned: bool | None) -> None:
    for i in range(len(t)):
        tails[i] = upper_tail(t[i], df[i], learned)


def forecasts_of(rows: Rows, streams: Streams) -> Iterator[Emitted]:
    """For each of `chunks`, the log score of each row, and what describes the forecast before it.

    The streams must not have seen the rows.
    """
    for chunk in chunks(rows):
        emitted = streams.advance(chunk, (*previous_columns(streams), "log_score"))
        yield {name: filled(emitted[name], np.nan) for name in emitted.schema.names}


class Series:
    """Moments and lag-1 correlation of numbers that come in pieces."""

    def __init__(self) -> None:
        self.count = 0
        self._origin = self._last = 0.0
        self._first = self._sum = self._squares = self._cubes = self._products = 0.0
        self._unit = 1.0

    def add(self, numbers: Floats) -> None:
        """Add the next piece."""
        if not len(numbers):
            return
        if not self.count:  # Powers of raw numbers would cancel or overflow.
            self._origin = float(numbers.sum()) / len(numbers)
            self._unit = float(numbers.max() - numbers.min()) or abs(self._origin) or 1.0
            self._first = float(numbers[0] - self._origin) / self._unit
        gaps = (numbers - self._origin) / self._unit
        squares = gaps * gaps
        self.count += len(gaps)
        self._sum += float(gaps.sum())
        self._squares += float(squares.sum())
        self._cubes += float(np.einsum("i,i", squares, gaps))
        self._products += float(np.einsum("i,i", gaps[1:], gaps[:-1]) + self._last * gaps[0])
        self._last = float(gaps[-1])

    @property
    def mean(self) -> float:
        """The mean."""
        return float(self._origin + self._unit * self._sum / self.count)

    @property
    def sd(self) -> float:
        """The sample sd."""
        return self._unit * math.sqrt(self._centred / (self.count - 1))

    @property
    def skewness(self) -> float:
        """The third central moment over the second to the power 3/2."""
        mean = self._sum / self.count
        cubes = self._cubes - 3 * mean * self._squares + 2 * self.count * mean**3
        return float(math.sqrt(self.count) * cubes / self._centred**1.5) if self._centred else 0.0

    @property
    def correlation(self) -> float:
        """The correlation of each number with the next."""
        mean = self._sum / self.count
        ends = self._first + self._last
        products = self._products + mean * ends - (self.count + 1) * mean * mean
        return float(products / self._centred) if self._centred else 0.0

    @property
    def _centred(self) -> float:
        return max(float(self._squares - self._sum**2 / self.count), 0.0)


@dataclass
class Crossings:
    """Results beyond one threshold: above it for a `side` of 1, and below it for −1."""

    side: int
    threshold: float
    edge: float
    """What a true result must pass to be reported beyond the threshold, on the model's scale."""
    total: int = 0
    observed: int = 0
    """Those of the `total` that had a forecast."""
    expected: float = 0.0
    squared_errors: float = 0.0


class Survey:
    """The sums for some results, given what `forecasts_of` yields for them.

    `normal` is the centre and sd from which to complete results. Without it, the model moves,
    and each result is completed from the forecast made before it.
    """

    def __init__(
        self,
        rows: Rows,
        forecasts: Iterable[Emitted],
        settings: StreamSettings,
        normal: tuple[float, float] | None,
        random: np.random.Generator,
    ) -> None:
        self.settings, self.rounding = settings, Rounding(rows)
        self.results = Series()
        """The completed results, on the model's scale."""
        self.scores = Series()
        """Where the model moves: each `pit` as a standard Normal score."""
        self.pits = np.zeros(PIT_BINS, np.int64)
        self.latest_pits: Floats = np.zeros(0)
        self.forecasts = self.outside = 0
        self.log_scores = 0.0
        self.rounding_variance = 0.0
        """What rounding adds to a learned variance."""
        self.crossings = [
            Crossings(side, limit, on_model_scale(self.rounding.edge(limit, side), settings.power))
            for side, limit in ((1, settings.threshold), (-1, settings.lower_threshold))
            if limit is not None
        ]
        self._normal, self._random = normal, random
        self._furthest = {side: np.zeros(0) for side in (-1, 1)}
        self._extremes_kept = 1 + len(rows.values) // 100
        for chunk, columns in zip(chunks(rows), forecasts, strict=True):
            self._add(chunk, columns)

    @property
    def calibration(self) -> Floats:
        """The share of `pit` up to each of the chances in `EVEN`."""
        shares: Floats = np.concatenate([[0], self.pits.cumsum()]) / max(self.forecasts, 1)
        return shares

    def furthest(self, side: int) -> Floats:
        """How far out the furthest 1% of results (or scores) certainly lay, times their side."""
        kept = self._furthest[side]
        return kept if self._normal else side * normal_scores(side * kept)

    def unrounded(self, sd: Floats) -> Floats:
        """A learned sd after Sheppard's correction, so far as that can be trusted."""
        if not self.rounding_variance:
            return sd
        return sd * np.sqrt(np.maximum(1 - self.rounding_variance / sd / sd, 0.85))

    def _allow_for_rounding(self, widths: Floats) -> None:
        if not (self.settings.variance or self.rounding_variance):
            widths = widths[np.isfinite(widths)]
            self.rounding_variance = float(np.square(widths).sum() / 12 / max(len(widths), 1))

    def _add(self, rows: Rows, emitted: Emitted) -> None:
        centre, scale = emitted["previous_mean"], emitted["previous_scale"]
        power, had_forecast = self.settings.power, ~np.isnan(centre)
        low = high = results = on_model_scale(rows.values, power)
        places = None
        if self.rounding.found or rows.kinds.any():
            low, high = (on_model_scale(ends, power) for ends in self.rounding.cells(rows))
            self._allow_for_rounding(high - low)
            places = self._random.random(len(low))
            drawn = completed(low, high, places, *(self._normal or (centre, scale)))
            results = drawn if self._normal else np.where(had_forecast, drawn, results)
        self.results.add(results)
        for crossings in self.crossings:
            crossings.total += int(np.count_nonzero(_beyond(results, crossings)))
        if self._normal:
            self._keep_extremes(low, high)

        kept = slice(None) if had_forecast.all() else had_forecast
        before = previous_forecasts(self.settings, emitted)[kept]
        least = most = pit = self._tails(before, low[kept, None], -1)
        if places is not None:
            most = self._tails(before, high[kept, None], -1)
            pit = least + places[kept] * (most - least)
        if not self._normal:
            self.scores.add(normal_scores(pit))
            self._keep_extremes(least, most)
        self.forecasts += len(pit)
        self.latest_pits = np.concatenate([self.latest_pits, pit[-_LATEST:]])[-_LATEST:]
        self.outside += int(np.count_nonzero(np.abs(pit - 0.5) > self.settings.level / 2))
        bins = np.minimum((pit * PIT_BINS).astype(np.intp), PIT_BINS - 1)
        self.pits += np.bincount(bins, minlength=PIT_BINS)
        self.log_scores += emitted["log_score"][kept].sum()
        if self.crossings:
            before = replace(before, scales=self.unrounded(before.scales))
        for crossings in self.crossings:
            crossed = _beyond(results[kept], crossings)
            chance = self._tails(before, crossings.edge, crossings.side)
            crossings.observed += int(np.count_nonzero(crossed))
            crossings.expected += chance.sum()
            crossings.squared_errors += np.square(chance - crossed).sum()

    def _keep_extremes(self, low: Floats, high: Floats) -> None:
        for side, certain in ((1, low), (-1, -high)):
            kept = self._furthest[side]
            if len(kept) == self._extremes_kept:
                certain = certain[certain > kept[0]]
            kept = np.concatenate([kept, certain])
            if (spare := len(kept) - self._extremes_kept) >= 0:
                kept = np.partition(kept, spare)[spare:]
            self._furthest[side] = kept

    def _tails(self, forecasts: Distribution, ends: Floats | float, side: int) -> Floats:
        """As `Distribution.above` or `below`, by a kernel that is quicker over many rows."""
        t = (side * (ends - forecasts.centres) / forecasts.scales).clip(-1e100, 1e100)
        tails, learned = np.empty(t.size), self.settings.variance is None
        _upper_tails.sized(t.size)(t.ravel(), forecasts.dfs.flatten(), tails, learned or None)
        mixed: Floats = np.einsum("ij,ij->i", forecasts.weights, tails.reshape(t.shape))
        return mixed


def _beyond(results: Floats, crossings: Crossings) -> np.typing.NDArray[np.bool_]:
    return results > crossings.edge if crossings.side > 0 else results < crossings.edge
