"""`ConjugateNormalUpdater`: the library's front door."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import pyarrow as pa

from nextpatient.engine.rows import Slots, only
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, SettingsError
from nextpatient.ledger.memory import Ledger
from nextpatient.ledger.relearning import ACTIONS
from nextpatient.ledger.rules import ACCEPT, RESET
from nextpatient.model.predictive import Samples
from nextpatient.settings import COLUMNS, Keywords, Settings
from nextpatient.updater import display, pooling, receiving, serial
from nextpatient.updater.atomic import replacing
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.single import Key, Single, name_of
from nextpatient.updater.tables import answer_for, as_table, batches_of
from nextpatient.updater.thresholds import with_thresholds

if TYPE_CHECKING:
    from nextpatient.trials.contrast import Contrast


class ConjugateNormalUpdater:
    """A conjugate Normal model of one stream of results, or of one for each key.

    After every result it gives the posterior of the mean, the forecast of the next result, and
    the probability that the next result crosses the threshold. A call that raises leaves the
    state as it was, and calls from several threads take turns.

    Parameters
    ----------
    base : Settings, optional
        Settings to start from, such as those of a `nextpatient.read` source.
    **settings
        Any of the fields of `Settings`.

    Examples
    --------
    >>> updater = ConjugateNormalUpdater(
    ...     prior_mean=0, prior_variance=0.1, variance=0.7, threshold=0.3
    ... )
    >>> round(updater.forecast().p_exceed, 4)
    0.3687
    >>> round(updater.update(0.35).p_exceed, 4)
    0.3864
    >>> updater.update_batch([1.2, None, "<0"])["status"].to_pylist()
    ['used', 'missing', 'censored']
    """

    def __init__(self, base: Settings | None = None, /, **settings: Unpack[Keywords]) -> None:
        if base is not None and not isinstance(base, Settings):
            raise SettingsError("give settings by name, or read a file of them with from_config")
        if base is None or settings:
            base = base.replace(**settings) if base else Settings.parse(**settings)
        self.streams = Streams(base)
        self.ledger = Ledger(self.streams) if base.id else None
        self._transaction, self._single = self.streams.transaction, Single(self.streams)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], /, **settings: Unpack[Keywords]) -> Self:
        """Make an updater from a TOML file of settings. Keyword arguments beat the file."""
        return cls(Settings.from_config(path, **settings))

    @property
    def settings(self) -> Settings:
        """The settings, of which only `set_thresholds` changes any."""
        return self.streams.settings

    def update(
        self,
        value: object,
        key: Key = None,
        unit: str | None = None,
        patient: object = None,
        id: object = None,
        result_status: str | None = None,
        version: object = None,
        time: object = None,
        adjust_for: object = None,
    ) -> Forecast:
        """Learn from one result.

        Parameters
        ----------
        value
            A number, text such as ``"4.1"`` or ``"<0.01"``, or None if it is missing.
        key
            The result's stream, if there are keys: a tuple for several key columns.
        unit
            The result's unit, to be held against its stream's.
        patient
            With the setting `patient`: whose result it is.
        id, result_status
            With the setting `id`: which result this is, and whether it is final, preliminary,
            corrected or withdrawn.
        version
            With the setting `id`: a number or a time that orders the versions of this result.
        time
            When it was taken, for alarms and for patients' forecasts: a `datetime`, or text as a
            file may have it.
        adjust_for
            With that setting: the result's group, as a tuple for several columns.
        """
        if self.ledger is not None:
            roles = {"unit": unit, "patient": patient, "id": id, "result_status": result_status}
            roles |= {"version": version, "time": time, "adjust_for": adjust_for}
            return self._single.update_with_id(self.ledger, value, key, roles)
        if id is result_status is version is None:
            return self._single.update(value, key, unit, patient, time, adjust_for)
        raise SettingsError("this updater keeps no ids: set id='id'")

    def update_batch(self, data: Any) -> pa.Table | pa.RecordBatch:
        """Learn from many results in order, and return the emitted columns for each row.

        Parameters
        ----------
        data
            An Arrow batch, table or array, a pandas or Polars frame or series, a NumPy array, a
            list, a dict of columns, or anything with the Arrow PyCapsule interface.

        Returns
        -------
        pyarrow.RecordBatch for a RecordBatch, and otherwise pyarrow.Table
            For a pandas frame or series, the table's `to_pandas` has the same index.
        """
        answer, table = answer_for(data), as_table(data, self.settings)
        return self._transaction.run(lambda: answer(self._emit(table, self.settings.emitted)[0]))

    def emit(self, data: Any, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Slots]:
        """`update_batch` for the layers above: any columns, and the slot of each row's stream.

        The slots are empty if there are no keys.
        """
        return self._transaction.run(partial(self._emit, as_table(data, self.settings), columns))

    def replay(self, reader: Any) -> Iterator[pa.Table | pa.RecordBatch]:
        """Call `update_batch` on each batch of a reader or an iterable, as it is asked for."""
        return map(self.update_batch, batches_of(reader))

    def update_summary(
        self,
        n: float | None = None,
        mean: float | None = None,
        sd: float | None = None,
        key: Key = None,
        *,
        se: float | None = None,
    ) -> Forecast:
        """Learn from a published summary as if from its results, and return the forecast.

        `mean` and the sample `sd` are on the model's scale. A known variance needs no `sd`.
        The mean's standard error `se` may stand for `sd` or, if the variance is known, for `n`.
        `n` may be fractional, as for a study that is discounted.
        """
        name = self.name_of(key)

        def work() -> Forecast:
            pooling.add_summary(self.streams, self.streams.open_one(name), n, mean, sd, se)
            return self.forecast(key)

        return self._transaction.run(work)

    def compare(self, first: Key, second: Key) -> "Contrast":
        """The first stream's true mean less the second's, as they now stand.

        Returns
        -------
        Contrast
            With `mean`, `sd`, `interval`, `p_exceeds`, `p_next_exceeds` and `chance_of_success`.
        """
        from nextpatient.trials.contrast import Contrast

        for name in ("adjust_for", "patient"):
            if getattr(self.settings, name):
                raise SettingsError(
                    f"an updater's contrast would ignore {name}: give the results to "
                    "nextpatient.compare"
                )

        def work() -> Contrast:
            names = self.name_of(first), self.name_of(second)
            pooling.check_comparable(self.streams, *names)
            pooling.check_overrides_used(self.streams, *names)
            arms = self.forecast(first), self.forecast(second)
            settings = tuple(arm.settings for arm in arms)
            return Contrast(
                arms[0].distribution, arms[1].distribution, settings, keys=(first, second)
            )

        return self._transaction.run(work)

    def merge(self, *others: "ConjugateNormalUpdater") -> Self:
        """A new updater that has learned all that this one and the others have.

        The prior counts once. None of the updaters given is changed.
        """
        if not all(isinstance(site, ConjugateNormalUpdater) for site in others):
            raise InputError("merge takes updaters: write first.merge(second, third)")
        pooled = type(self)(self.settings)
        pooling.add_sites(pooled.streams, [self.streams, *(site.streams for site in others)])
        return pooled

    def accept(self, key: Key = None) -> None:
        """End a stream's standing alarm, if it has one, and make its present level the baseline."""
        if "drift" not in self.settings.available:
            raise SettingsError("there is no drift to accept without the monitor: set monitor")
        self._transaction.run(partial(self._act, ACCEPT, key))

    def reset(self, key: Key = None) -> None:
        """Forget a stream's results and baseline, as for a new method. Its alarms are kept."""
        self._transaction.run(partial(self._act, RESET, key))

    def set_thresholds(self, key: Key = None, **limits: float | None) -> None:
        """Change `threshold` or `lower_threshold`, or with None remove it.

        As in `overrides`, the change is for every stream with the same first part of its key.
        Forecasts are then exactly those that the new limit would have had from the start. No count
        of crossings is kept for any limit: a calibrated chance is estimated from a table of ranks.
        """

        def change() -> None:
            streams, first = self.streams, next(iter(self.streams.key_of(self._slot(key))), None)
            names = streams.names(streams.in_order()).to_pylist()
            self._transaction.on_rollback(self._single.refresh)
            streams.set_thresholds(with_thresholds(self.settings, first, limits, names))
            self._single.refresh()

        self._transaction.run(change)

    def alarms(self) -> pa.Table:
        """The monitor's alarms, by key and then in order: up to the latest 1,000 of each key.

        Returns
        -------
        pyarrow.Table
            The key columns, then `n`, `kind`, `start`, `shift`, `shift_sds`, `sd_ratio`,
            `p_exceed_before`, `p_exceed_since`, `mixed`, `alarm_id`, `time`, `start_time`,
            `earliest_start`, `reported_shift`, `ended`, `outcome` (which is null while the alarm
            stands), `step` and `reported_step`. Results are counted from the stream's very
            first, through any reset.

        Examples
        --------
        >>> updater = ConjugateNormalUpdater(monitor=True)
        >>> _ = updater.update_batch([i * 7 % 11 + 20 * (i >= 200) for i in range(220)])
        >>> updater.alarms().select(["kind", "start", "mixed"]).to_pylist()
        [{'kind': 'mean_up', 'start': 201, 'mixed': True}]
        """
        return self._transaction.run(lambda: self.streams.alarms(self.streams.in_order()))

    def forecast(
        self,
        key: Key = None,
        patient: object = None,
        time: object = None,
        adjust_for: object = None,
    ) -> Forecast:
        """A stream's present forecast. For a key with no results yet, it is the prior's.

        Its `patient_` columns are for the `patient`, or else for someone with no result yet. They
        allow for the `time` of the next test and for its group of `adjust_for`, if those are given.
        """
        name = self.name_of(key)
        return self._transaction.run(
            partial(self._single.forecast, name, patient, time, adjust_for)
        )

    def forecasts(self, columns: tuple[str, ...] | None = None) -> pa.Table:
        """The present forecast of every key, in the order of keys.

        `columns` are by default the emitted ones that describe a stream, not a row.
        """
        names = self.settings.checked(
            columns or (name for name in self.settings.emitted if not COLUMNS[name].of_row)
        )

        def work() -> pa.Table:
            slots = self.streams.in_order()
            return self.streams.after_keys(slots, self.streams.forecasts(slots, names))

        return self._transaction.run(work)

    def sample_posterior(self, *sizes: int, key: Key = None, **options: Any) -> Samples:
        """`Forecast.sample_posterior` of a stream's present forecast."""
        return self.forecast(key).sample_posterior(*sizes, **options)

    def sample_predictive(self, *sizes: int, key: Key = None, **options: Any) -> Samples:
        """`Forecast.sample_predictive` of a stream's present forecast."""
        return self.forecast(key).sample_predictive(*sizes, **options)

    def to_bytes(self) -> bytes:
        """The settings and all that has been learned, versioned and checksummed."""

        def tables() -> dict[str, pa.RecordBatch]:
            tables = {"streams": self.streams.export(self.streams.in_order())}
            if self.ledger:
                tables |= {"ledger": self.ledger.export(), "names": self.ledger.export_names()}
            return tables

        return serial.dump(self.settings, self._transaction.run(tables))

    @classmethod
    def from_bytes(cls, state: bytes, name: str = "the state") -> Self:
        """Carry on from `to_bytes`."""
        settings, tables = serial.parse(state, name)
        updater = cls(settings)
        updater.streams.restore(tables["streams"])
        if updater.ledger:
            updater.ledger.restore(tables["ledger"], tables.get("names"))
        return updater

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_bytes` to a file, which appears whole or not at all."""
        with replacing(path) as file:
            file.write(self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Carry on from a file that `save` wrote."""
        with Path(path).open("rb") as file:
            start = file.read(len(serial.MAGIC))  # A foreign file may be huge.
            return cls.from_bytes(
                start + (file.read() if start == serial.MAGIC else b""), str(path)
            )

    def name_of(self, key: Key) -> bytes:
        """For the layers above: the name by which `streams` knows a key."""
        name = name_of(key, self.settings)
        if self.settings.key and not name:
            raise InputError(
                f"say which stream: give key, a value of {', '.join(self.settings.key)}"
            )
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.settings.given().items())
        return f"{type(self).__name__}({given})"

    def __str__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()

    def _display(self) -> display.Display:
        return self._transaction.run(partial(display.of_streams, type(self).__name__, self.streams))

    def _emit(
        self, table: pa.Table | pa.RecordBatch, columns: tuple[str, ...]
    ) -> tuple[pa.RecordBatch, Slots]:
        if self.ledger:
            return receiving.to_ledger(self.ledger, table, self.settings, columns)
        return receiving.to_streams(self.streams, table, columns)

    def _slot(self, key: Key) -> int:
        slot = self.streams.slot_of(self.name_of(key))
        if self.settings.key and slot == 0:
            raise InputError(f"there is no stream {key!r}: forecasts lists the keys")
        return slot

    def _act(self, action: int, key: Key) -> None:
        slot = self._slot(key)
        if self.ledger:
            self.ledger.act(action, slot)
        else:
            ACTIONS[action](self.streams, only(slot))
