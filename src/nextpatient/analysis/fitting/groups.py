"""Results in the groups that share settings, replayed under any model for each group."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from nextpatient.analysis.results import Results, chunks
from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import Rows
from nextpatient.engine.streams import Streams
from nextpatient.engine.units import canonical
from nextpatient.model.types import Floats, Records
from nextpatient.settings import Settings, StreamSettings

Indices = np.typing.NDArray[np.intp]
Switches = np.typing.NDArray[np.bool_]

_MODEL_ALONE = {"calibrate": False, "learn_implausible": True}
_CHUNK_ROWS = 1 << 18  # Enough for the step to use two threads.


class Model(NamedTuple):
    """The settings that `fit` chooses."""

    transform: str | float = "none"
    half_life: float | None = None
    prior_mean: float | None = None
    prior_n: float | None = None
    variance_guess: float | None = None
    variance_df: float | None = None

    @property
    def power(self) -> float | None:
        """As for `StreamSettings`."""
        return StreamSettings.model_validate({"transform": self.transform}).power


class Models(NamedTuple):
    """A model for each group, as its place among the distinct ones."""

    distinct: list[Model]
    of_group: Indices


class Groups:
    """A group is a value of the first key. It has a stream for each key that starts so.

    Attributes
    ----------
    names : list
        Each group's value of the first key; one None if all streams share their settings.
    rows : Rows
        In the order of groups. Their slots number the streams.
    group_of : array
        Each stream's group.
    units : list of set
        The units that each group's streams took.
    """

    def __init__(self, results: Results) -> None:
        settings, streams, rows = results.settings, results.updater.streams, results.rows()
        slots = np.flatnonzero(np.diff(results.starts(rows))).astype(np.uint32)
        self.names: list[Any] = [None][: len(slots)]
        of_slot = np.zeros(streams.count, np.intp)
        if settings.key:
            firsts = streams.key_columns(slots)[settings.key[0]]
            names = pc.unique(firsts).sort()
            self.names = names.to_pylist()
            of_slot[slots] = pc.index_in(firsts, names)
        self.units: list[set[str]] = [set() for _ in self.names]
        pairs = zip(of_slot[slots].tolist(), streams.units_of(slots).tolist(), strict=True)
        for group, unit in sorted(set(pairs)):
            name = streams.units.spelling(unit)
            if unit and canonical(name) not in map(canonical, self.units[group]):
                self.units[group].add(name)

        # Streams are numbered in the order of groups, so that a group's rows lie together.
        rank = np.zeros(len(of_slot), np.uint32)
        rank[slots[np.argsort(of_slot[slots], kind="stable")]] = np.arange(len(slots))
        numbers, self.group_of = rank[rows.slots], np.sort(of_slot[slots])
        self.rows = Rows(rows.values, rows.kinds, numbers, patients=rows.patients)
        if (numbers[1:] < numbers[:-1]).any():
            self.rows = self.rows.take(np.argsort(numbers, kind="stable"))
        self._patients, self.rows = self.rows.patients, Rows(*self.rows[:3])

        self.lengths = np.bincount(self.rows.slots, minlength=len(self.group_of))
        self.counts: Indices = self.total(self.lengths).astype(np.intp)
        self.stream_counts: Indices = np.bincount(self.group_of)
        self.starts: Indices = np.cumsum(self.counts) - self.counts

    def longest_streams(self) -> Iterator[Rows]:
        """The results and patients of each group's longest stream."""
        rows, stops = self.rows._replace(patients=self._patients), np.cumsum(self.lengths)
        for at in np.lexsort((self.lengths, self.group_of))[np.cumsum(self.stream_counts) - 1]:
            yield rows.take(slice(stops[at] - self.lengths[at], stops[at]))

    def total(self, of_streams: Any) -> Floats:
        """Each group's sum of a number that each stream has."""
        return np.bincount(self.group_of, of_streams, len(self.names)).astype(np.float64)

    def learned(self, models: Models) -> Records:
        """Every stream's final state, under a model for each group."""
        streams = self._streams(models)
        for chunk in chunks(self.rows):
            streams.advance(chunk, ())
        return streams.records_of("moments", np.arange(len(self.group_of), dtype=np.uint32))

    def emitted(self, models: Models, column: str, wanted: Switches | None = None) -> Floats:
        """A column for every row, under a model for each group; it may skip those not `wanted`."""
        streams, numbers = self._streams(models), np.zeros(len(self.rows.values))
        chosen = None
        if wanted is not None and self.counts[wanted].sum() < 0.75 * len(numbers):
            chosen = np.flatnonzero(wanted.repeat(self.counts))
        for start in range(0, len(numbers if chosen is None else chosen), _CHUNK_ROWS):
            span = slice(start, start + _CHUNK_ROWS)
            place = span if chosen is None else chosen[span]
            batch = streams.advance(self.rows.take(place), (column,))
            numbers[place] = filled(batch[column], np.nan)
        return numbers

    def _streams(self, models: Models) -> Streams:
        first, *others = (model._asdict() for model in models.distinct)
        overrides = {str(place): model for place, model in enumerate(others)}
        streams = Streams(Settings.parse(key="model", overrides=overrides, **first, **_MODEL_ALONE))
        streams.open_numbered(models.of_group[self.group_of].astype(np.uint32))
        return streams
