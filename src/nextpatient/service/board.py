"""The forecast and alarms of every stream, kept up by reading only the streams that changed."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.analysis.sentences import model_leads, name_order
from nextpatient.analysis.statuses import REFUSED
from nextpatient.engine.keys import SEPARATOR, parts_of
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError
from nextpatient.ledger.times import INSTANT
from nextpatient.service import limits
from nextpatient.service.wording import summary
from nextpatient.settings import COLUMNS
from nextpatient.store import Store, actions, incidents, reading
from nextpatient.store.activity import activity
from nextpatient.store.incidents import Incident
from nextpatient.store.review import Review
from nextpatient.store.settings import last_edition, of_the_model

_ORDERS = {"key": ["name"], "alarms": ["urgency", "sorted_as", "name"]}
_SETTINGS = ("threshold", "lower_threshold", "level", "power")
_FEWEST_TO_JUDGE = 50  # With fewer results, the monitor may miss even a large shift.
_FEWEST_REFUSED = 3
_QUIET_GAPS = 3  # A stream is quiet after so many times the longest of its recent gaps.
_FEWEST_GAPS = 20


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
        self._store, self._lock = store, threading.Lock()
        self._seen = (0, 0, 0)  # The edition of the settings, the last row and the last action.
        self._forecasts = self._alarms = pa.table({})

    def forecasts(
        self,
        key: Sequence[str] = (),
        search: str = "",
        order: str = "key",
        offset: int = 0,
        limit: int = 100,
    ) -> tuple[dict[str, Any], pa.RecordBatch]:
        """How many streams there are, need attention and match, and a page of those that match."""
        forecasts, _ = self._current()
        quiet = pc.less(forecasts["quiet_from"], time.time())
        standing = pc.is_valid(forecasts["alarm_id"])
        needs = {
            "unacknowledged": pc.and_(standing, pc.is_null(forecasts["acknowledged_by"])),
            "unseen": pc.greater(forecasts["unseen"], 0),
            "losing": forecasts["losing"],
            "alarmed": standing,
            "quiet": quiet,
        }
        masks = {name: np.asarray(mask, bool) for name, mask in needs.items()}
        urgency = np.select([*masks.values()], range(len(masks)), len(masks))
        table = forecasts.append_column("quiet", quiet).append_column("urgency", [urgency])
        chosen = self._chosen(table, key, search)
        counts: dict[str, Any] = {name: int(mask.sum()) for name, mask in masks.items()}
        counts["unseen"] = pc.sum(forecasts["unseen"]).as_py() or 0
        counts["unacknowledged"] += counts["unseen"]
        counts["monitored"] = pc.sum(forecasts["monitor"]).as_py() or 0
        counts["judged"] = pc.sum(forecasts["judged"]).as_py() or 0
        counts["revision"] = pc.max(forecasts["revision"]).as_py()
        counts |= {"streams": len(forecasts), "total": len(chosen)}
        page = _page(chosen, _ORDERS[order], offset, limit)
        return counts, page.drop_columns(["urgency", "quiet_from", "sorted_as"])

    def alarms(
        self,
        key: Sequence[str] = (),
        search: str = "",
        standing: bool = False,
        offset: int = 0,
        limit: int = 100,
    ) -> tuple[dict[str, Any], pa.RecordBatch]:
        """How many alarms match, and a page of them, by key and then in order."""
        chosen = self._chosen(self.all_alarms(), key, search)
        chosen = chosen.filter(pc.is_null(chosen["outcome"])) if standing else chosen
        page = _page(chosen, ["name"], offset, limit)  # The sort is stable.
        return {"total": len(chosen)}, page.drop_columns("serial")

    def all_alarms(self) -> pa.Table:
        """Every alarm, with its stream's `name`, and its `serial` in the store's record."""
        return self._current()[1]

    def name_of(self, key: Sequence[str]) -> bytes:
        """The name of the stream that has some parts for its key."""
        if len(key) != len(columns := self._store.settings.key):
            raise InputError(f"give key once for each key column: {', '.join(columns) or 0}")
        return SEPARATOR.join(part.encode() for part in key)

    def _chosen(self, table: pa.Table, key: Sequence[str], search: str) -> pa.Table:
        if key:
            name = pa.scalar(self.name_of(key), pa.large_binary())
            table = table.filter(pc.equal(table["name"], name))
        for word in search.split():
            labels = pc.replace_substring(table["name"], SEPARATOR, b" / ").cast(pa.large_string())
            table = table.filter(pc.match_substring(labels, word, ignore_case=True))
        return table

    def _current(self) -> tuple[pa.Table, pa.Table]:
        with self._lock, self._store.review() as review:
            database = review.database
            now = last_edition(database), database.last_number(), actions.last_serial(database)
            if now[0] != self._seen[0]:  # Other settings may change every stream, and the columns.
                nothing = Streams(of_the_model(review.stored)).export(np.zeros(0, np.uint32))
                self._forecasts, self._alarms = self._described(review, nothing, now)
                self._seen = now[0], 0, 0
            if now != self._seen:
                changed = reading.states_since(database, *self._seen[1:])
                if fresh := [self._described(review, states, now) for states in changed]:
                    forecasts, alarms = map(pa.concat_tables, zip(*fresh, strict=True))
                    names = forecasts["name"].combine_chunks()
                    self._forecasts = _replaced(self._forecasts, names, forecasts)
                    self._alarms = _replaced(self._alarms, names, alarms)
                self._seen = now
            return self._forecasts, self._alarms

    def _described(
        self, review: Review, states: pa.RecordBatch, now: tuple[int, int, int]
    ) -> tuple[pa.Table, pa.Table]:
        """The forecasts and the alarms of some stored streams."""
        stored, names = review.stored, states["name"].to_pylist()
        streams = Streams(of_the_model(stored))
        slots = streams.restore(states)
        wanted = ("n", *stored.emitted, *self._store.settings.emitted)
        columns = tuple(n for n in stored.available if n in wanted and not COLUMNS[n].of_row)
        models = [streams.models.each[model].settings for model in streams.models_of(slots)]
        found = review.incidents(names)
        predicted = incidents.with_drift(streams.forecasts(slots, columns), names, found)
        forecasts = {
            "name": states["name"],
            "unit": states["unit"],
            **dict(zip(columns, predicted.columns, strict=True)),
            **{
                n: pa.array([getattr(model, n) for model in models], pa.float64())
                for n in _SETTINGS
            },
            "model_leads": pa.array(map(model_leads, models), pa.bool_()),
            "sorted_as": pa.array((name_order("\0".join(parts_of(n))) for n in names), pa.string()),
            "monitor": pa.array([model.monitor for model in models], pa.bool_()),
            "revision": pa.array(np.full(len(slots), sum(now))),
            "last_action": pa.array(np.full(len(slots), now[2])),
            **_feed(activity(review.database, names)),
        }

        enough = pc.greater_equal(forecasts["n"], _FEWEST_TO_JUDGE)
        forecasts["judged"] = pc.and_(forecasts["monitor"], enough)

        alarms = self._listed(review, found)
        return pa.table(forecasts | _headlines(states["name"], alarms)), alarms

    def _listed(self, review: Review, found: list[Incident]) -> pa.Table:
        """Some incidents, with what has been done about them."""
        done = review.actions(sorted({each.name for each in found}))
        who = {each.incident: each.by for each in done if each.stage == "acknowledge"}
        attended = {each.incident for each in done if each.stage in actions.ATTENDING}
        zone, recorded = self._store.settings.timezone, incidents.as_batch(found)
        waiting = [not (each.historic or each.alarm_id in attended) for each in found]
        return pa.table(
            {
                "name": pa.array([each.name for each in found], pa.large_binary()),
                **dict(zip(recorded.schema.names, recorded.columns, strict=True)),
                "ended_time": pa.array([each.ended_time for each in found], INSTANT),
                "summary": pa.array([summary(each, zone) for each in found], pa.string()),
                "acknowledged_by": pa.array(
                    [who.get(each.alarm_id) for each in found], pa.string()
                ),
                "needs_attention": pa.array(waiting, pa.bool_()),
                "serial": pa.array([each.serial for each in found], pa.int64()),
            }
        )


def _headlines(names: pa.Array, alarms: pa.Table) -> dict[str, Any]:
    """For each stream, its standing alarm, and those that ended before anyone had seen them."""
    stands = pc.is_null(alarms["outcome"])
    standing, unseen = (
        alarms.filter(stands),
        alarms.filter(pc.and_not(alarms["needs_attention"], stands)),
    )
    own = standing.take(pc.index_in(names, standing["name"]))
    owners = pc.index_in(unseen["name"], names).to_numpy()
    latest = unseen[::-1].take(pc.index_in(names, unseen["name"][::-1]))
    return {
        "alarm_id": own["alarm_id"],
        "alarm_summary": own["summary"],
        "acknowledged_by": own["acknowledged_by"],
        "unseen": np.bincount(owners, minlength=len(names)),
        "unseen_summary": latest["summary"],
    }


def _feed(lately: pa.Table) -> dict[str, Any]:
    """Whether each stream is losing rows, and the Unix time from which it counts as quiet."""
    taken, results = lately["taken"].to_numpy(), lately["results"].to_numpy()
    refused = sum(lately[status].to_numpy() for status in REFUSED)
    wait = np.maximum(_QUIET_GAPS * lately["longest_gap"].to_numpy() / 1e6, limits.QUIET_SECONDS)
    received = lately["last_received"].cast(pa.int64()).to_numpy() / 1e6
    return {
        **{name: lately[name] for name in ("last_time", "last_received")},
        **{f"lately_{name}": lately[name] for name in ("taken", *REFUSED)},
        "losing": (refused > taken) & ((refused >= _FEWEST_REFUSED) | (results == 0)),
        "quiet_from": np.where(results > _FEWEST_GAPS, received + wait, np.inf),
    }


def _replaced(table: pa.Table, names: pa.Array, fresh: pa.Table) -> pa.Table:
    kept = table.filter(pc.invert(pc.is_in(table["name"], names)))
    return pa.concat_tables([kept, fresh]).combine_chunks()


def _page(table: pa.Table, order: list[str], offset: int, limit: int) -> pa.RecordBatch:
    places = pc.sort_indices(table, [(name, "ascending") for name in order]) if limit else []
    page = table.take(pa.array(places, pa.uint64()).slice(min(offset, len(places)), limit))
    keys = pa.array(map(parts_of, page["name"].to_pylist()), pa.list_(pa.string()))
    columns = [column.combine_chunks() for column in page.columns[1:]]
    return pa.record_batch([keys, *columns], ["key", *page.column_names[1:]])
