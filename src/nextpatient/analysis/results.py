"""The results that stand at the end of a history, kept so that they can be replayed by key."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.analysis.repeats import Repeats
from nextpatient.analysis.statuses import REVISED
from nextpatient.analysis.unused import Describe, UnusedRows, set_aside_in
from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import SEPARATOR, hashes_of, hashes_of_groups
from nextpatient.engine.rows import IMPLAUSIBLE, Rows, Slots
from nextpatient.errors import InputError
from nextpatient.ledger.memory import Ledger
from nextpatient.ledger.times import read_times
from nextpatient.model.types import BELOW
from nextpatient.settings import Settings
from nextpatient.updater.roles import value_column
from nextpatient.updater.tables import as_table, whole
from nextpatient.updater.updater import ConjugateNormalUpdater

CHUNK_ROWS = 1 << 15  # Working arrays of this length stay in the cache, however long the history.


class Results:
    """Follows the rows that an updater emits, and keeps 13 bytes of each result.

    Call `learn` with each batch. Whoever emits batches for another purpose adds `columns` to
    those emitted and calls `add`, as `Replay` does for its followers.

    Examples
    --------
    >>> results = Results(ConjugateNormalUpdater())
    >>> results.learn(["4.1", "lost", "<0.5"])
    >>> results.rows().values.tolist(), results.statuses
    ([4.1, 0.5], {'used': 1, 'censored': 1, 'invalid': 1})
    """

    columns: tuple[str, ...] = (*UnusedRows.columns, "result", "censoring")

    def __init__(self, updater: ConjugateNormalUpdater) -> None:
        self.updater = updater
        self.settings = updater.settings
        self.unused, self.repeats = UnusedRows(updater.streams), Repeats()
        self.counts = self.unused.counts
        self._parts: list[Rows] = []
        self._wild: dict[int, list[int]] = {}  # As `set_aside_in` gives them, and still in parts.

    def learn(self, data: Any) -> None:
        """Give a batch to the updater, and `add` what it emits."""
        table = as_table(data, self.settings)
        for start in range(0, len(table), 8 * CHUNK_ROWS):
            batch = table.slice(start, 8 * CHUNK_ROWS)
            describe = partial(self._describe, batch, sum(self.statuses.values()))
            self.add(batch, *self.updater.emit(batch, self.columns), describe)

    def add(self, batch: Any, emitted: pa.RecordBatch, slots: Slots, describe: Describe) -> None:
        """Keep the results of a batch, given what `updater.emit` returned for it."""
        self.unused.add(emitted, slots, describe)
        rows, settings = Rows(np.zeros(0), slots=slots), self.settings
        if settings.patient:
            rows = rows._replace(patients=hashes_of(whole(batch, settings.patient)))
        if settings.adjust_for:
            columns = [whole(batch, name) for name in settings.adjust_for]
            rows = rows._replace(groups=hashes_of_groups(columns))
        if settings.time and len(emitted):
            rows = rows._replace(times=read_times(whole(batch, settings.time), settings))
        rows, places = _learned(emitted, rows)
        self.repeats.add(rows, self.updater.streams.count, lambda at: describe(int(places[at])))
        if not self.updater.ledger:  # A ledger has every row already, and knows which stand.
            self._wild |= set_aside_in(emitted, slots)
            # A patient's forecast depends on how long ago their last result was.
            self._parts.append(rows._replace(times=rows.times[: None if settings.patient else 0]))

    @property
    def statuses(self) -> dict[str, int]:
        """All rows by status."""
        return self.counts.totals

    def rows(self) -> Rows:
        """The results, by slot and then as they came. A correction has its original's place."""
        if self.updater.ledger:
            self._parts = [self._standing(self.updater.ledger)]
        elif self.statuses.keys() & REVISED:
            raise InputError("these rows revise stored results: check the files without the store")
        if not self._parts:
            raise InputError("there are no rows: give some results")
        rows = Rows._make(map(np.concatenate, zip(*self._parts, strict=True)))
        self._parts = []
        if self.settings.key:
            narrow = np.min_scalar_type(self.updater.streams.count)  # For a radix sort.
            rows = rows.take(np.argsort(rows.slots.astype(narrow), kind="stable"))
        if self._wild:
            starts = self.starts(rows)
            wild = [starts[slot] + n - 1 for slot, numbers in self._wild.items() for n in numbers]
            rows = rows.take(np.delete(np.arange(len(rows.values)), np.array(wild, np.intp)))
        self._parts, self._wild = [rows], {}
        return rows

    def starts(self, rows: Rows) -> np.typing.NDArray[np.intp]:
        """Where each slot's results start in `rows`, and then where the last one's end."""
        slots = np.arange(self.updater.streams.count + 1, dtype=np.uint32)
        return np.searchsorted(rows.slots, slots)

    def key(self, slot: int) -> tuple[str, ...]:
        """The key of a slot, which is empty if there are no keys."""
        return self.updater.streams.key_of(slot)

    def labels(self, slots: Slots) -> pa.Array:
        """Some keys as text, with " / " between their parts."""
        names = self.updater.streams.names(slots)
        return pc.replace_substring(names, SEPARATOR, b" / ").cast(pa.string())

    def fresh_updater(self, settings: Settings | None = None) -> ConjugateNormalUpdater:
        """An updater for `rows`, with these settings or others, that has yet to see a result.

        It finds no result implausible, since `rows` has none that was.
        """
        settings = without(settings or self.settings, ["learn_implausible"])
        return self._with_same_slots(settings.replace(learn_implausible=True))

    def _with_same_slots(self, settings: Settings) -> ConjugateNormalUpdater:
        fresh = ConjugateNormalUpdater(without(settings, ("id", "result_status", "columns")))
        fresh.streams.open_names(self.updater.streams.names()[1:])
        return fresh

    def _describe(self, batch: pa.Table, earlier: int, row: int) -> str:
        value = batch[value_column(self.settings, batch.schema.names)][row].as_py()
        return f"row {earlier + row + 1}{'' if value is None else f' ({str(value)[:60]!r})'}"

    def _standing(self, ledger: Ledger) -> Rows:
        """The ledger holds rows as reported, so those that stand are screened afresh."""
        rows, fresh = ledger.standing(), self._with_same_slots(self.settings).streams
        units = fresh.units.codes(self.updater.streams.units.spellings(rows.units))
        emitted = fresh.advance(rows._replace(units=units), Results.columns)
        self._wild, personal = (
            set_aside_in(emitted, rows.slots),
            None if self.settings.patient else 0,
        )
        groups = rows.groups[: None if self.settings.adjust_for else 0]
        kept = Rows(np.zeros(0), slots=rows.slots, groups=groups)
        kept = kept._replace(patients=rows.patients[:personal], times=rows.times[:personal])
        return _learned(emitted, kept)[0]


def chunks(rows: Rows) -> Iterator[Rows]:
    """Some rows, `CHUNK_ROWS` at a time."""
    for start in range(0, len(rows.values), CHUNK_ROWS):
        yield rows.take(slice(start, start + CHUNK_ROWS))


def without(settings: Settings, names: Collection[str]) -> Settings:
    """The settings with some back at their defaults, for every key."""

    def others(given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if name not in names}

    overrides = {key: others(changes) for key, changes in settings.overrides.items()}
    return Settings.parse(**others(settings.given()) | {"overrides": overrides})


def unmonitored(settings: Settings) -> Settings:
    """The settings without the monitor, or a choice of columns that might need it."""
    return without(settings, ("monitor", "restart_on_alarm", "watch", "allowable_bias", "columns"))


def refuse_if_mostly_invalid(
    invalid: int, present: int, settings: Settings, examples: Sequence[str] = ()
) -> None:
    """What is left of such a history is seldom what its owner meant to give."""
    if invalid > present / 2 > 0:
        such_as = f", such as {', '.join(examples)}" if examples else ""
        roles = "value, key and result_status" if settings.result_status else "value and key"
        raise InputError(
            f"most rows are invalid ({invalid:,} of the {present:,} with a "
            f"{settings.value or 'value'!r}){such_as}. Check that {roles} name the right columns, "
            "and that valid_range and transform suit the results"
        )


def _learned(emitted: pa.RecordBatch, rows: Rows) -> tuple[Rows, np.typing.NDArray[np.intp]]:
    """The rows that the model learned from, with their emitted results, and which they were."""
    implausible = filled(emitted["status"], 0) == IMPLAUSIBLE
    values = np.where(implausible, np.nan, filled(emitted["result"], np.nan))
    kinds = np.zeros(len(values), np.int8)
    if emitted["censoring"].null_count < len(values):
        kinds += filled(emitted["censoring"].indices, -BELOW) + BELOW
    slots = rows.slots if len(rows.slots) else np.zeros(len(values), np.uint32)
    rows = rows._replace(values=values, kinds=kinds, slots=slots)
    places = np.flatnonzero(~np.isnan(values))
    return rows.take(places), places
