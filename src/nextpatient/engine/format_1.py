"""The streams of format 1, as the components of format 2 that `format_2` reads.

Format 1 had a column for each number of the Normal model, and the monitor's memory as it lay.
"""

import math

import numpy as np
import pyarrow as pa

from nextpatient.engine.exchange import Exported, records_in
from nextpatient.engine.records import with_fields_of
from nextpatient.model.monitor.alarm import ACCEPTED, Alarm, Onset, Sample
from nextpatient.model.types import NO_TIME, Integers, Records, dtype_of

_RANKS = [
    *(("edges", "<i8", 64), ("chance", "<i8"), ("ranks", "<i4", 65)),
    *(("places", "<i4"), ("varied", "<i8")),
]
_HISTORY = [
    *(("taken", "<i8"), ("values", "<f8", 32), ("levels", "i1", 32), ("kinds", "i1", 32)),
    ("spans", "<f8", (10, 5)),
]
_WATCH = [
    *(("score", "<f8"), ("evidence", "<f4", 12), ("ranks", _RANKS), ("history", _HISTORY)),
    ("dropped", "<i8"),
]
_SUMS = ("repeats", "within", "carried", "carriers", "later", "later_squares")
_WARD = [
    *(("ranks", _RANKS), *((name, "<f8") for name in _SUMS)),
    *(("tags", "<i4", 4096), ("means", "<f4", 4096), ("surprises", "<f4", 4096)),
    *(("lasts", "i1", 4096), ("counts", "i1", 4096)),
]
_ESTIMATES = ("shift", "shift_sds", "sd_ratio", "p_exceed_before", "p_exceed_since")
_ALARM = [("n", "<i8"), ("kind", "<i8"), ("start", "<i8"), *((name, "<f8") for name in _ESTIMATES)]
_MOMENTS = ("weight", "mean", "squares")


def is_in(exported: pa.RecordBatch) -> bool:
    """Whether some streams were exported in format 1."""
    return "pool_0_weight" in exported.schema.names


def components_in(exported: pa.RecordBatch) -> dict[str, Exported]:
    """The components that format 1 had."""
    ones = np.ones(len(exported), np.int64)
    moments = np.zeros(len(exported), [(name, "<f8") for name in ("count", *_MOMENTS)])
    for name in ("count", *_MOMENTS):
        moments[name] = exported[name]
    limits = np.zeros(len(exported), [("pools", "<f8", (4, 2)), *((n, "<f8") for n in _MOMENTS)])
    for name in _MOMENTS:
        limits[name] = exported[f"exact_{name}"]
    for at in range(4):
        limits["pools"][:, at] = np.transpose(
            [exported[f"pool_{at}_{part}"] for part in ("weight", "limit")]
        )
    pooled = limits["pools"][:, 0, 0] != 0
    components = {"moments": (ones, moments), "limits": (ones * pooled, limits[pooled])}

    if exported["watch"].null_count < len(exported):
        by_patient = len(exported["watch"][0].as_py()) > np.dtype(_WATCH).itemsize
        _, watches = records_in(
            exported["watch"], np.dtype(_WATCH + [("ward", _WARD)] * by_patient)
        )
        counts, alarms = records_in(exported["alarms"].fill_null(b""), np.dtype(_ALARM))
        counted = watches["dropped"] + moments["count"].astype(np.int64)
        components["monitor"] = ones, _watch(watches, counted)
        components["baseline"] = ones, _baseline(watches["ranks"])
        components["regime"] = ones, watches["dropped"].astype([("restarted", "<i8")])
        components["alarms"] = counts, _alarms(alarms)
    return components


def _watch(old: Records, counted: Integers) -> Records:
    """All that the old history held is the baseline, since every alarm then began a new one."""
    fields = [("history", [("count", "<i8")]), ("earlier", dtype_of(Sample))]
    new, history = np.zeros(len(old), fields), old["history"]
    spans, taken, age = history["spans"], history["taken"][:, None], np.arange(32)
    weights = np.hstack([spans[..., 0], age < taken - spans[..., 0].sum(1, keepdims=True)])
    latest = np.take_along_axis(history["values"], (taken - 1 - age) % 32, 1)
    means, earlier = np.hstack([spans[..., 1], latest]), new["earlier"]
    earlier["weight"] = weights.sum(1)
    earlier["mean"] = (weights * means).sum(1) / earlier["weight"].clip(1)
    between = (weights * (means - earlier["mean"][:, None]) ** 2).sum(1)
    earlier["squares"] = spans[..., 2].sum(1) + between
    new["history"]["count"] = counted
    return new


def _baseline(old: Records) -> Records:
    """Ranks were whole numbers, and are now multiples of a unit."""
    table = [("edges", "<i8", 64), ("unit", "<f8"), ("ranks", "<i4", 65)]
    new = np.zeros(len(old), [("ranks", table), ("baseline", table), ("drift", "<i8")])
    ranks, places = new["ranks"], old["places"]
    unit = 2.0 ** np.floor(np.log2(2**29 / places.clip(512)))
    ranks["ranks"] = np.minimum(old["ranks"], (places - 1).clip(0)[:, None]) * unit[:, None]
    ranks["edges"], ranks["unit"] = old["edges"], unit * (places > 1)
    return new


def _alarms(old: Records) -> Records:
    """They were accepted at once. They kept no times, and chances in place of their samples."""
    fields = [*dtype_of(Alarm).descr, *dtype_of(Onset).descr]
    new = with_fields_of(np.dtype(fields), old)
    new["outcome"], new["ended"], new["earliest_start"] = ACCEPTED, old["n"], old["start"]
    for name in ("time", "start_time", "earliest_start_time", "ended_time"):
        new[name] = NO_TIME
    for side in ("before", "since"):
        new[side]["weight"] = new[side]["mean"] = math.nan
        new[side]["centres"] = old[f"p_exceed_{side}"]
    return new
