"""The contrast of two streams after each result: what the `compare` command does."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import texts_of
from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.formats import Source, beside
from nextpatient.jobs.history import Replay
from nextpatient.model.types import Floats
from nextpatient.trials.contrast import Contrast
from nextpatient.trials.prior import posteriors
from nextpatient.updater.updater import ConjugateNormalUpdater

CONTRAST = (
    "difference_mean",
    "difference_sd",
    "difference_lower",
    "difference_upper",
    "p_difference_exceeds",
    "p_next_exceeds",
)
_STATE = ("n", "effective_n", "mean", "squares")
_AT_ONCE = 128  # An arm's first rows need many more nodes than the rest, which are spared them.


class Comparison:
    """Iterating gives each batch of the input with the contrast after each row beside it.

    Rows of other keys keep their place and their status, and leave the contrast as it was. The
    interval has the first stream's `level`.
    """

    def __init__(
        self, source: Source, first: tuple[str, ...], second: tuple[str, ...], margin: float = 0.0
    ) -> None:
        if not source.settings.key:
            raise SettingsError("say which column names the arms: set key")
        if not math.isfinite(margin):
            raise InputError(f"the margin cannot be {margin}")
        self.keys, self.margin = (first, second), margin
        self.updater = ConjugateNormalUpdater(source.settings, columns="status")
        self.replay = Replay(source, self.updater)
        self.replay.emit = self._emit
        self._names = [self.updater.name_of(key) for key in self.keys]
        self._settings = [source.settings.stream(key[0]) for key in self.keys]
        self._states = np.zeros((0, 2, len(_STATE)))
        self._ids: set[bytes] = set()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self.replay:
            yield beside(batch.drop_columns(["status"]), self._contrasts(batch["status"]))
        self.updater.compare(*self.keys)  # It refuses keys that never came, or differ in unit.

    def _emit(
        self, batch: pa.RecordBatch, columns: tuple[str, ...]
    ) -> tuple[pa.RecordBatch, Slots]:
        """Give a batch to the updater, and note both arms' states after each row."""
        wanted = tuple(dict.fromkeys((*columns, *_STATE)))
        pieces, states = [], [self._states[:0]]
        for start, stop in itertools.pairwise([0, *self._cuts(batch), len(batch)]):
            before = self._present()
            try:
                emitted, slots = self.updater.emit(batch[start:stop], wanted)
            except InvalidRowError as error:
                error.row = start + (error.row or 0)
                raise
            pieces.append((emitted.select(columns), slots))
            rows, arms = _numbers(emitted), []
            for slot, earlier in zip(self._slots(), before, strict=True):
                own = (slots == slot) & (slot > 0)
                arms.append(np.vstack([earlier, rows[own]])[np.cumsum(own)])
            states.append(np.stack(arms, axis=1))
            states[-1][-1:] = self._present()
        self._states = np.concatenate(states)
        batches, all_slots = zip(*pieces, strict=True)
        return pa.concat_batches(batches), np.concatenate(all_slots)

    def _cuts(self, batch: pa.RecordBatch) -> Iterator[int]:
        """Stop after each id that comes again, since it may take a result out of the other arm."""
        if column := self.updater.settings.id:
            for row, name in enumerate(texts_of(batch[column]).to_pylist(), 1):
                if name and name in self._ids and row < len(batch):
                    yield row
                self._ids.add(name)

    def _slots(self) -> Slots:
        index = self.updater.streams.index
        return np.array([index.slot(name, add=False) for name in self._names], np.uint32)

    def _present(self) -> Floats:
        """Each arm's state. One that has had no row yet has learned nothing."""
        return np.nan_to_num(_numbers(self.updater.streams.forecasts(self._slots(), _STATE)))

    def _contrasts(self, statuses: pa.Array) -> pa.RecordBatch:
        states = self._states.swapaxes(0, 1)
        changed = np.diff(states, axis=1, prepend=math.nan).any(axis=(0, 2))
        distinct = states[:, changed]
        numbers = np.full((len(CONTRAST), distinct.shape[1]), math.nan)
        ready = np.flatnonzero(np.isfinite(self._contrast(distinct).mean))
        for start in range(0, len(ready), _AT_ONCE):
            some = ready[start : start + _AT_ONCE]
            contrast, level = self._contrast(distinct[:, some]), self._settings[0].level
            chances = contrast.p_exceeds(self.margin), contrast.p_next_exceeds(self.margin)
            numbers[:, some] = contrast.mean, contrast.sd, *contrast.interval(level), *chances
        first_n, second_n = states[..., 0].astype(np.int64)
        arrays = (pa.array(each, from_pandas=True) for each in numbers[:, np.cumsum(changed) - 1])
        return pa.record_batch(
            [statuses, first_n, second_n, *arrays], ["status", "first_n", "second_n", *CONTRAST]
        )

    def _contrast(self, states: Floats) -> Contrast:
        arms = zip(self._settings, states, strict=True)
        first, second = (posteriors(settings, *state.T[1:]) for settings, state in arms)
        return Contrast(first, second)


def _numbers(emitted: pa.RecordBatch) -> Floats:
    return np.column_stack([filled(emitted[name].cast(pa.float64()), math.nan) for name in _STATE])
