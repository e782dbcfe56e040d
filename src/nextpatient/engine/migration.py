"""The streams of format 1, as named components.

Format 1 had a column for each number of the Normal model, and the monitor's memory as it lay.
"""

import numpy as np
import pyarrow as pa

from nextpatient.engine.exchange import Exported, records_in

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


def is_format_1(exported: pa.RecordBatch) -> bool:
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
        components["monitor"] = ones, watches
        if by_patient:
            components["ward"] = ones, watches["ward"]
        components["alarms"] = records_in(exported["alarms"].fill_null(b""), np.dtype(_ALARM))
    return components
