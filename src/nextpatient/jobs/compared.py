"""The rows of a comparison, read once and kept on disk, since its design depends on them all."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.analysis.results import refuse_if_mostly_invalid
from nextpatient.errors import InputError, InvalidRowError
from nextpatient.formats import Source, ordering
from nextpatient.formats.spill import Spill
from nextpatient.formats.table import BATCH_ROWS
from nextpatient.jobs.arms import NEITHER, STATE, Arms, Taken
from nextpatient.jobs.covariates import CovariateReader, Labels
from nextpatient.jobs.replaying import Replay
from nextpatient.ledger.times import read_times
from nextpatient.model.scale import on_model_scale
from nextpatient.model.types import NO_TIME, Codes, Floats
from nextpatient.settings import STATUSES, Settings
from nextpatient.trials.regression import Mask
from nextpatient.trials.study import Covariate, Layout, Observations
from nextpatient.updater.roles import find_column
from nextpatient.updater.tables import as_table, batches_of

LEFT_OUT = ("replaced", "missing_patient", "missing_covariate", "missing_time")
"""The statuses of results that an updater would use, but that this comparison cannot."""
LABELS = (*STATUSES, *LEFT_OUT)

_FEW_PAIRS = 10

Progress = Callable[[int, float | None], None]


class Batch(NamedTuple):
    """Some rows as they were kept. `numbers` are the arms' states, or a patient and covariates."""

    original: pa.StructArray | None
    statuses: Codes
    arms: Codes
    numbers: Floats
    counted: Mask
    censored: Mask
    results: Observations


class Compared:
    """Reads all of some data. Iterating gives its rows again, in time order if they are paired so.

    Attributes
    ----------
    layout : Layout or None
        None if there are neither covariates nor patients, so that the arms' states are enough.
    statuses : list of Counter
        The rows of the first arm, of the second and of other keys, by status.
    missing : Counter
        How many results were left out for want of each covariate.
    examples : dict
        For some statuses, the place of the first of the arms' rows that has it.
    patients : int
        How many have a result that counts.
    """

    def __init__(
        self,
        data: Any,
        settings: Settings,
        arms: Arms,
        categorical: Sequence[str] = (),
        show: Progress | None = None,
    ) -> None:
        self.settings, self.arms, self.count = settings, arms, 0
        self.examples: dict[str, str] = {}
        self.statuses, self.missing = [Counter[str]() for _ in range(3)], Counter[str]()
        self.layout: Layout | None = None
        typed = not isinstance(data, Source) or set(data.schema.types) != {pa.string()}
        self._readers = [
            CovariateReader(name, settings, typed, name in categorical)
            for name in settings.adjust_for
        ]
        self._patients, self._spill = Labels(), Spill()
        self._standing: tuple[Taken, Any] | None = None
        self._modelled = bool(settings.adjust_for or settings.patient)
        if isinstance(data, Source):
            self._read_source(data, show)
        else:
            self._read_tables(data)
        arms.check()
        if self._modelled and settings.id:
            statuses = [each["status"].to_numpy() for each in self._kept()]
            self._standing = arms.standing(np.concatenate(statuses))

    def survey(self, shared_variance: bool, hours: float) -> None:
        """Find who is on both sides, and so the `layout`. Count the rows."""
        if self._modelled:
            self.layout = self._layout(shared_variance, hours)
        if self._timed and not ordering.in_order(each["time"] for each in self._kept()):
            ordered = Spill()
            for batch, _ in ordering.by_first_column(self._kept()):
                ordered.append(batch)
            self._spill = ordered
        for each in self:
            if (each.censored & each.counted).any():
                such_as = f", such as {row}," if (row := self.examples.get("censored")) else ""
                raise InputError(
                    f"a censored result{such_as} has no exact place in a contrast with adjust_for "
                    "or patient: give it a number, or leave such results out with a valid_range "
                    "inside their limits"
                )
            for arm, statuses in zip((0, 1, NEITHER), self.statuses, strict=True):
                counts = np.bincount(each.statuses[each.arms == arm]).tolist()
                statuses += Counter(dict(zip(LABELS, counts, strict=False)))
            lacking = np.isnan(each.numbers[1:, each.statuses == LABELS.index("missing_covariate")])
            for name, rows in zip(self.settings.adjust_for, lacking, strict=False):
                self.missing[name] += int(rows.sum())

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, self._kept())

    @property
    def _timed(self) -> bool:
        return self.layout is not None and self.layout.hours is not None

    def _kept(self) -> Iterator[pa.RecordBatch]:
        return map(self._spill.__getitem__, range(len(self._spill)))

    def _read_source(self, source: Source, show: Progress | None) -> None:
        settings, names = self.settings, source.schema.names
        roles = dict.fromkeys(settings.adjust_for, "adjust_for")
        roles |= {settings.patient: "patient"} if settings.patient else {}
        found = {name: find_column(name, roles[name], names, source.names[0]) for name in roles}
        latest = _Latest()
        replay = Replay(source, self.arms.updater, [latest])  # type: ignore[list-item]
        replay.emit = self.arms.emit
        for batch in replay:
            original = pa.RecordBatch.from_arrays(batch.columns[: len(names)], schema=source.schema)
            columns = {name: original[own] for name, own in found.items()}
            self._keep(latest.results, columns, latest.describe, original)
            if show:
                show(self.count, replay.progress)

    def _read_tables(self, data: Any) -> None:
        if isinstance(data, str | os.PathLike):
            raise InputError(f"open a file with read, as in nextpatient.read({os.fspath(data)!r})")
        statuses = np.zeros(len(STATUSES), np.int64)
        for given in batches_of(data):
            table = pa.table(as_table(given, self.settings))
            for batch in table.to_batches(BATCH_ROWS):
                try:
                    self.arms.emit(batch, ("status",))
                except InvalidRowError as error:
                    error.row = self.count + (error.row or 0)
                    raise
                statuses += np.bincount(self.arms.taken.statuses, minlength=len(STATUSES))
                self._keep(batch, batch, lambda row: f"row {self.count + row + 1}")
        invalid, missing = (int(statuses[STATUSES.index(name)]) for name in ("invalid", "missing"))
        refuse_if_mostly_invalid(invalid, self.count - missing, self.settings)

    def _keep(
        self,
        results: pa.RecordBatch,
        columns: Any,
        where: Callable[[int], str],
        original: pa.RecordBatch | None = None,
    ) -> None:
        settings, taken, count = self.settings, self.arms.taken, len(results)
        if not count:
            return
        times, numbers = np.zeros(count, np.int64), self.arms.states.reshape(2 * len(STATE), -1)
        if self._modelled:
            # Only a ledger can tell whose result a row with no key corrects.
            keyless = results[settings.key[0]].is_null().to_numpy(zero_copy_only=False)
            rows = np.flatnonzero((taken.arms != NEITHER) | (keyless & bool(settings.id)))
            numbers = np.full((1 + len(self._readers), count), math.nan)
            numbers[0] = 0.0
            if settings.patient:
                numbers[0, rows] = self._patients.read(columns[settings.patient].take(rows))
            for own, reader in zip(numbers[1:], self._readers, strict=True):
                cells = columns[reader.name]
                cells = cells if len(rows) == count else cells.take(rows)
                own[rows] = reader.read(cells, lambda row: where(int(rows[row])))
            if settings.patient and settings.time:
                times = read_times(results[settings.time], settings)
        kept: dict[str, Any] = {"time": times, "row": np.arange(self.count, self.count + count)}
        kept |= {"status": taken.statuses, "arm": taken.arms}
        kept |= {"result": taken.results, "censored": taken.censored}
        kept |= {f"number {at}": each for at, each in enumerate(numbers)}
        if original is not None:
            kept["original"] = original.to_struct_array()
        self._spill.append(batch := pa.record_batch(kept))
        statuses = self._batch(batch).statuses
        for code in np.flatnonzero(np.bincount(statuses[taken.arms != NEITHER])).tolist():
            if LABELS[code] not in self.examples:
                row = np.argmax((statuses == code) & (taken.arms != NEITHER))
                self.examples[LABELS[code]] = where(int(row))
        self.count += count

    def _batch(self, kept: pa.RecordBatch) -> Batch:
        original = kept["original"] if "original" in kept.schema.names else None
        arrays = kept.columns[: None if original is None else -1]
        times, rows, statuses, arms, results, censored, *rest = (
            each.to_numpy(zero_copy_only=False) for each in arrays
        )
        numbers, replaced = np.array(rest), np.zeros(len(rows), bool)
        if self._standing:
            standing, all_replaced = self._standing
            arms = np.where(standing.arms[rows] == NEITHER, arms, standing.arms[rows])
            results, replaced = standing.results[rows], all_replaced[rows]
            censored = standing.censored[rows]
        counted = (arms != NEITHER) & ~np.isnan(results) & self._modelled
        if self._modelled:
            statuses = np.where(replaced & (arms != NEITHER), len(STATUSES), statuses)
            faults = np.isnan(numbers[0]), np.isnan(numbers[1:]).any(axis=0)
            for code, fault in enumerate((*faults, (times == NO_TIME) & self._timed), 1):
                statuses[counted & fault] = len(STATUSES) + code
                counted &= ~fault
        own = numbers.compress(counted, axis=1)
        y = on_model_scale(results[counted], self.settings.stream(self.arms.keys[0][0]).power)
        observations = Observations(1.0 - arms[counted], y, own[0], 1.0 * times[counted], own[1:])
        return Batch(original, statuses, arms, numbers, counted, censored, observations)

    def _layout(self, shared_variance: bool, hours: float) -> Layout:
        count = len(self._patients.places)
        sides, varies = np.zeros((2, count), bool), np.zeros(len(self._readers), bool)
        latest = np.full((len(self._readers), count), math.nan)
        for batch in self if count else ():
            patients, values = batch.results.patients.astype(np.intp), batch.results.covariates
            sides[batch.results.first.astype(np.intp), patients] = True
            varies |= (np.abs(latest[:, patients] - values) > 0).any(axis=1)
            latest[:, patients] = values
            varies |= (latest[:, patients] != values).any(axis=1)
        self.patients, both = int(sides.any(axis=0).sum()), int(sides.all(axis=0).sum())
        if 0 < both < min(_FEW_PAIRS, self.patients / _FEW_PAIRS):
            example = [*self._patients.places][sides.all(axis=0).argmax()]
            raise InputError(
                f"{both} of the {self.patients:,} patients, such as {example!r}, had results on "
                "both sides, and a paired contrast would leave out all the others. If these are a "
                "trial's arms, put each patient on one. If not, measure more patients on both"
            )
        if self.settings.patient and not self.patients:
            raise InputError(f"no result that counts has a {self.settings.patient!r}")
        covariates = [
            Covariate(reader.name, reader.groups(), bool(varied))
            for reader, varied in zip(self._readers, varies, strict=True)
        ]
        within = hours if both and self.settings.time else None
        shared = shared_variance or bool(both or covariates)
        return Layout(covariates, count, both > 0, within, shared)


class _Latest:
    """Follows a `Replay`, to have its latest batch as the updater took it."""

    columns = ()

    def add(self, results: pa.RecordBatch, _: Any, __: Any, describe: Callable[[int], str]) -> None:
        self.results, self.describe = results, describe
