"""`ConjugateNormalUpdater`: the library's front door."""

import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import SEPARATOR
from nextpatient.engine.layout import INVALID, Slots
from nextpatient.engine.monitors import patient_of
from nextpatient.engine.rows import Rows, rows_of
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.model.types import EXACT, UNREADABLE
from nextpatient.settings import COLUMNS, Settings
from nextpatient.updater import display, pooling, serial
from nextpatient.updater.atomic import replacing
from nextpatient.updater.draws import Samples
from nextpatient.updater.forecast import NO_ROW, Forecast, forecast_class
from nextpatient.updater.tables import as_table, as_text, batches_of, value_column
from nextpatient.updater.values import parse_value

if TYPE_CHECKING:
    from nextpatient.ledger.memory import Ledger

Key = str | int | tuple[str | int | None, ...] | None

_MOST_KNOWN = 1 << 16
_make = tuple.__new__  # Without the Python-level constructor of a named tuple.


class ConjugateNormalUpdater:
    """A conjugate Normal model of one stream of results, or of one for each key.

    After every result it gives the posterior of the mean, the forecast of the next result, and
    the probability that the next result crosses the threshold. A call that raises leaves the
    state as it was. Use an updater from one thread at a time.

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

    def __init__(self, base: Settings | None = None, /, **settings: Any) -> None:
        if base is not None and not isinstance(base, Settings):
            raise SettingsError("give settings by name, or read a file of them with from_config")
        if base is None or settings:
            base = base.replace(**settings) if base else Settings.parse(**settings)
        self.streams = Streams(base)
        self._strict = base.strict
        self._classes: dict[int, type[Forecast]] = {}
        self.ledger: Ledger | None = None
        if base.id:
            from nextpatient.ledger import memory

            self.ledger = memory.Ledger(self.streams)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], /, **settings: Any) -> Self:
        """Make an updater from a TOML file of settings. Keyword arguments beat the file."""
        return cls(Settings.from_config(path, **settings))

    @property
    def settings(self) -> Settings:
        """The settings, which never change."""
        return self.streams.settings

    def update(
        self,
        value: object,
        key: Key = None,
        unit: str | None = None,
        patient: object = None,
        id: object = None,
        result_status: str | None = None,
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
            Whose result it is, for a monitor with the setting `patient`.
        id, result_status
            With the setting `id`: which result this is, and whether it is final, preliminary,
            corrected or withdrawn.
        """
        if id is not None or result_status is not None:
            return self._update_version(value, key, unit, patient, id, result_status)
        streams, kind, code = self.streams, EXACT, 0
        try:
            slot, record = streams.known[key]
        except (KeyError, TypeError):
            return self._update_with_care(value, key, unit, patient)
        if type(value) is not float:
            value, kind = parse_value(value)
        if unit is not None:
            value, code = streams.units.convert(value, as_text(unit), record._model)
        step = streams.step if patient is None else self._step_for(patient)
        fields = step(streams.records, streams.models.records, streams.one, value, kind, slot, code)
        return _make(record, fields)  # type: ignore[no-any-return]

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
        """
        emitted, _ = self.emit(data, self.settings.emitted)
        return emitted if isinstance(data, pa.RecordBatch) else pa.Table.from_batches([emitted])

    def emit(self, data: Any, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Slots]:
        """`update_batch` for the layers above: any columns, and the slot of each row's stream.

        The slots are empty if there are no keys.
        """
        table = as_table(data, self.settings)
        if self.ledger:
            return self.ledger.emit(table, columns)

        def work() -> tuple[pa.RecordBatch, Slots]:
            rows = rows_of(table, self.streams)
            if not self._strict:
                return self.streams.advance(rows, columns), rows.slots
            emitted = self.streams.advance(rows, tuple(dict.fromkeys((*columns, "status"))))
            for row in np.flatnonzero(emitted["status"].indices.to_numpy() == INVALID)[:1]:
                value = table[value_column(self.settings, table.schema.names)][row].as_py()
                keyless = len(rows.slots) and rows.slots[row] == 0
                raise InvalidRowError(int(row), value, keyless=bool(keyless))
            return emitted.select(columns), rows.slots

        return self.streams.transaction.run(work)

    def replay(self, reader: Any) -> Iterator[pa.Table | pa.RecordBatch]:
        """Call `update_batch` on each batch of a reader or an iterable, as it is asked for."""
        return map(self.update_batch, batches_of(reader))

    def update_summary(
        self, n: int, mean: float, sd: float | None = None, key: Key = None
    ) -> Forecast:
        """Learn from a published summary as if from its results, and return the forecast.

        `mean` and the sample `sd` are on the model's scale. A known variance needs no `sd`.
        """
        name = self.name_of(key)
        self.streams.transaction.run(
            lambda: pooling.add_summary(self.streams, self.streams.open_one(name), n, mean, sd)
        )
        return self.forecast(key)

    def merge(self, *others: "ConjugateNormalUpdater") -> Self:
        """A new updater that has learned all that this one and the others have.

        The prior counts once. None of the updaters given is changed.
        """
        if not all(isinstance(site, ConjugateNormalUpdater) for site in others):
            raise InputError("merge takes updaters: write first.merge(second, third)")
        pooled = type(self)(self.settings)
        pooling.add_sites(pooled.streams, [self.streams, *(site.streams for site in others)])
        return pooled

    def reset(self, key: Key = None) -> None:
        """Start a stream afresh from its prior, as for a new reagent lot. Its alarms are kept."""
        slot = self.streams.index.slot(self.name_of(key), add=False)
        if self.settings.key and slot == 0:
            raise InputError(f"there is no stream {key!r} to reset: forecasts lists the keys")
        if self.ledger:
            self.ledger.reset(slot)
        else:
            self.streams.start_over(np.array([slot], np.uint32))

    def alarms(self) -> pa.Table:
        """The monitor's alarms, by key and then in order: up to the latest 1,000 of each key.

        Returns
        -------
        pyarrow.Table
            The key columns, then `n`, `kind`, `start`, `shift`, `shift_sds`, `sd_ratio`,
            `p_exceed_before`, `p_exceed_since` and `mixed`. `n` and `start` count from the
            stream's very first result, through any restart or reset.

        Examples
        --------
        >>> updater = ConjugateNormalUpdater(monitor=True)
        >>> _ = updater.update_batch([i * 7 % 11 + 20 * (i >= 200) for i in range(220)])
        >>> updater.alarms().select(["kind", "start", "mixed"]).to_pylist()
        [{'kind': 'mean_up', 'start': 201, 'mixed': True}]
        """
        return self.streams.alarms(self.streams.in_order())

    def forecast(self, key: Key = None) -> Forecast:
        """A stream's present forecast. For a key with no results yet, it is the prior's."""
        streams, name = self.streams, self.name_of(key)
        records, slot = streams.records, streams.index.slot(name, add=False) if name else 0
        model = streams.model_of(name)
        if name and slot == 0:
            records = streams.fresh(np.array([model], np.uint32))
        step, models = streams.step, streams.models.records
        fields = step(records, models, streams.one, math.nan, NO_ROW, slot, 0)
        return _make(self._class(model), fields)

    def forecasts(self, columns: tuple[str, ...] | None = None) -> pa.Table:
        """The present forecast of every key, in the order of keys.

        `columns` are by default the emitted ones that describe a stream, not a row.
        """
        names = self.settings.checked(
            columns or (name for name in self.settings.emitted if not COLUMNS[name].of_row)
        )
        slots = self.streams.in_order()
        emitted = self.streams.advance(Rows(np.full(len(slots), np.nan), slots=slots), names)
        return self.streams.after_keys(slots, emitted)

    def sample_posterior(self, *sizes: int, key: Key = None, **options: Any) -> Samples:
        """`Forecast.sample_posterior` of a stream's present forecast."""
        return self.forecast(key).sample_posterior(*sizes, **options)

    def sample_predictive(self, *sizes: int, key: Key = None, **options: Any) -> Samples:
        """`Forecast.sample_predictive` of a stream's present forecast."""
        return self.forecast(key).sample_predictive(*sizes, **options)

    def to_bytes(self) -> bytes:
        """The settings and all that has been learned, versioned and checksummed."""
        tables = {"streams": self.streams.export(self.streams.in_order())}
        if self.ledger:
            tables["ledger"] = self.ledger.export()
        return serial.dump(self.settings, tables)

    @classmethod
    def from_bytes(cls, state: bytes, name: str = "the state") -> Self:
        """Carry on from `to_bytes`."""
        settings, tables = serial.parse(state, name)
        updater = cls(settings)
        updater.streams.restore(tables["streams"])
        if updater.ledger:
            updater.ledger.restore(tables["ledger"])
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
        name = self._name(key)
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
        return display.of_updater(self).text()

    def _repr_html_(self) -> str:
        return display.of_updater(self).html()

    def _update_with_care(
        self, value: object, key: Key, unit: str | None, patient: object
    ) -> Forecast:
        """`update` where it may have to be undone: for a key that is not known, or under strict."""
        if self.ledger:  # It leaves `known` empty, so that no row passes it by.
            return self._update_version(value, key, unit, patient, None, None)
        streams, name = self.streams, self._name(key)
        keyless, record = bool(self.settings.key) and not name, self._class(streams.model_of(name))
        number, kind = parse_value(value)
        number, code = streams.units.convert(number, as_text(unit), record._model)

        def work() -> tuple[int, tuple[Any, ...]]:
            slot = streams.open_one(name) if name else 0
            streams.will_change(np.array([slot], np.uint32))
            own = UNREADABLE if keyless else kind
            step, models = self._step_for(patient), streams.models.records
            fields = step(streams.records, models, streams.one, number, own, slot, code)
            if self._strict and fields[0] == INVALID:
                raise InvalidRowError(None, value, keyless)
            return slot, fields

        slot, fields = streams.transaction.run(work)
        if not (self._strict or keyless) and isinstance(key, Hashable):
            if len(streams.known) == _MOST_KNOWN:
                streams.known.clear()
            streams.known[key] = slot, record
        return _make(record, fields)

    def _update_version(
        self, value: object, key: Key, unit: object, patient: object, id: object, status: object
    ) -> Forecast:
        """`update` through the ledger."""
        if not self.ledger:
            raise SettingsError("this updater keeps no ids: set id='id'")
        self._step_for(patient)  # For its refusal.
        name, texts = self._name(key), map(as_text, (unit, patient, id, status))
        slot, fields = self.ledger.step(value, name, *texts)
        return _make(self._class(int(self.streams.records["model"][slot])), fields)

    def _step_for(self, patient: object) -> Callable[..., tuple[Any, ...]]:
        monitors = self.streams.monitors
        if patient is None or monitors is None:
            return self.streams.step
        if not monitors.by_patient:
            raise SettingsError("this monitor has no memory for patients: set patient='patient'")
        return functools.partial(monitors.step, patient=patient_of(as_text(patient)))

    def _class(self, model: int) -> type[Forecast]:
        if model not in self._classes:
            self._classes[model] = forecast_class(self.streams.models, model)
        return self._classes[model]

    def _name(self, key: Key) -> bytes:
        """A key's name, which is empty if there are no keys or a part of this one is missing."""
        columns = self.settings.key
        if key is None:
            return b""
        if not columns:
            raise InputError(f"this updater has no keys, so it has no stream {key!r}: set key")
        parts = key if isinstance(key, tuple | list) else (key,)
        if len(parts) != len(columns):
            raise InputError(f"a key has one part for each of {', '.join(columns)}: not {key!r}")
        texts = [(as_text(part) or "").encode() for part in parts]
        return SEPARATOR.join(texts) if all(texts) else b""
