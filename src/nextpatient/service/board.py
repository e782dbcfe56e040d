"""The forecast and alarms of every stream, kept up by reading only the streams that changed."""

import threading
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.keys import SEPARATOR, join
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError
from nextpatient.settings import COLUMNS
from nextpatient.store import Store
from nextpatient.store.settings import of_the_model

RECENT = 200
"""An alarm is recent while it is among so many of its stream's last results."""

_ORDERS = {"key": ["name"], "alarms": ["urgency", "name"]}


class Board:
    """Pages of forecasts and alarms, as of the last commit. Any thread may ask.

    Examples
    --------
    >>> import tempfile
    >>> with Store(tempfile.mkdtemp() + "/lab.db", key="analyte") as store:
    ...     _ = store.update_batch({"analyte": ["Na", "K", "K"], "value": [140, 4, 5]})
    ...     counts, page = Board(store).forecasts(limit=1)
    >>> counts["total"], page.select(["key", "n", "sample_mean"]).to_pylist()
    (2, [{'key': ['K'], 'n': 2, 'sample_mean': 4.5}])
    """

    def __init__(self, store: Store) -> None:
        self._store, self._model = store, of_the_model(store.stored)
        names = (*store.stored.emitted, *store.settings.emitted)
        self._columns = tuple(name for name in dict.fromkeys(names) if not COLUMNS[name].of_row)
        self._lock, self._seen = threading.Lock(), 0
        self._forecasts, self._alarms = self._described(
            Streams(self._model).export(np.zeros(0, np.uint32)), 0
        )

    def forecasts(
        self,
        key: Sequence[str] = (),
        search: str = "",
        order: str = "key",
        offset: int = 0,
        limit: int = 100,
    ) -> tuple[dict[str, int], pa.RecordBatch]:
        """How many streams there are, have a recent alarm and match, and a page of the last."""
        forecasts, _ = self._current()
        chosen = self._chosen(forecasts, key, search)
        counts = {
            "streams": len(forecasts),
            "alarmed": int(np.count_nonzero(forecasts["urgency"].to_numpy() == 0)),
            "monitored": int(np.count_nonzero(forecasts["monitor"].to_numpy())),
            "total": len(chosen),
        }
        return counts, _page(chosen, _ORDERS[order], offset, limit).drop_columns("urgency")

    def alarms(
        self, key: Sequence[str] = (), search: str = "", offset: int = 0, limit: int = 100
    ) -> tuple[dict[str, int], pa.RecordBatch]:
        """How many alarms match, and a page of them, by key and then in order."""
        chosen = self._chosen(self._current()[1], key, search)
        return {"total": len(chosen)}, _page(chosen, ["name", "n"], offset, limit)

    def _chosen(self, table: pa.Table, key: Sequence[str], search: str) -> pa.Table:
        if key:
            if len(key) != len(columns := self._store.settings.key):
                raise InputError(f"give key once for each key column: {', '.join(columns) or 0}")
            name = SEPARATOR.join(part.encode() for part in key)
            table = table.filter(pc.equal(table["name"], pa.scalar(name, pa.large_binary())))
        if search:
            labels = pc.replace_substring(table["name"], SEPARATOR, b" / ").cast(pa.large_string())
            table = table.filter(pc.match_substring(labels, search, ignore_case=True))
        return table

    def _current(self) -> tuple[pa.Table, pa.Table]:
        with self._lock:
            if (rows := len(self._store)) > self._seen:
                changed = self._store.states_since(self._seen)
                if fresh := [self._described(states, rows) for states in changed]:
                    forecasts, alarms = map(pa.concat_tables, zip(*fresh, strict=True))
                    names = forecasts["name"].combine_chunks()
                    self._forecasts = _replaced(self._forecasts, names, forecasts)
                    self._alarms = _replaced(self._alarms, names, alarms)
                self._seen = rows
            return self._forecasts, self._alarms

    def _described(self, states: pa.RecordBatch, revision: int) -> tuple[pa.Table, pa.Table]:
        """The forecasts and the alarms of some stored streams."""
        streams = Streams(self._model)
        slots = streams.restore(states)
        emitted = streams.forecasts(slots, self._columns)
        models = [streams.models.each[model].settings for model in streams.models_of(slots)]
        forecasts = {
            "name": states["name"],
            "unit": states["unit"],
            **dict(zip(self._columns, emitted.columns, strict=True)),
            **{
                name: pa.array([getattr(model, name) for model in models], pa.float64())
                for name in ("threshold", "lower_threshold", "level", "power")
            },
            "monitor": pa.array([model.monitor for model in models], pa.bool_()),
            "revision": pa.array(np.full(len(slots), revision)),
        }
        alarms = {"name": states["name"][:0], "n": pa.array([], pa.int64())}
        since = np.full(len(slots), -1)
        if self._model.anywhere("monitor"):
            listed = streams.alarms(slots)
            key, columns = listed.columns[: len(self._model.key)], listed.column_names
            names = (
                join([each.combine_chunks() for each in key])
                if key
                else states["name"].take(np.zeros(len(listed), int))
            )
            alarms = {"name": names} | {name: listed[name] for name in columns[len(key) :]}
            last = np.zeros(streams.index.count, np.int64)
            np.maximum.at(last, streams.open_names(names), listed["n"].to_numpy())
            counted = streams.records_of("monitor", slots)["history"]["count"]
            since = np.where(last[slots] > 0, counted - last[slots], -1).astype(np.int64)
        forecasts["since_alarm"] = pa.array(since, mask=since < 0)
        forecasts["urgency"] = pa.array(np.select([since < 0, since < RECENT], [2, 0], 1))
        return pa.table(forecasts), pa.table(alarms)


def _replaced(table: pa.Table, names: pa.Array, fresh: pa.Table) -> pa.Table:
    kept = table.filter(pc.invert(pc.is_in(table["name"], names)))
    return pa.concat_tables([kept, fresh]).combine_chunks()


def _page(table: pa.Table, order: list[str], offset: int, limit: int) -> pa.RecordBatch:
    places = pc.sort_indices(table, [(name, "ascending") for name in order])
    page = table.take(places.slice(min(offset, len(table)), limit))
    names: list[bytes] = page["name"].to_pylist()
    keys = [name.split(SEPARATOR) if name else [] for name in names]
    columns = [column.combine_chunks() for column in page.columns[1:]]
    return pa.record_batch(
        [pa.array(keys, pa.list_(pa.string())), *columns], ["key", *page.column_names[1:]]
    )
