"""The records that kernels work on. NaN stands for null throughout."""

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.censoring import POOLS
from nextpatient.settings.columns import COLUMNS, STATUSES

Slots = NDArray[np.uint32]

USED, CENSORED, MISSING, INVALID, WRONG_UNIT = (
    STATUSES.index(name) for name in ("used", "censored", "missing", "invalid", "wrong_unit")
)


def _numbers(*names: str) -> list[tuple[str, str]]:
    return [(name, "<f8") for name in names]


# All that one stream has learned. The pools and the `exact_` moments serve `censoring`.
_MOMENTS = ("count", "weight", "mean", "squares")
_EXACT = ("exact_weight", "exact_mean", "exact_squares")
STREAM = np.dtype(
    [
        *(("model", "<u4"), ("unit", "<u4")),
        *(*_numbers(*_MOMENTS), ("pools", "<f8", (POOLS, 2)), *_numbers(*_EXACT)),
    ],
    align=True,
)
LEARNED = (
    *_MOMENTS,
    *(f"pool_{at}_{part}" for at in range(POOLS) for part in ("weight", "limit")),
    *_EXACT,
)
"""A name for each float of a stream."""

# One stream's settings as numbers. Means and thresholds are on the scale that kernels hold.
MODEL = np.dtype(
    _numbers(
        *("prior_n", "prior_mean", "prior_df", "prior_squares", "decay", "power", "offset"),
        *("threshold", "lower_threshold", "level_z", "outlier_tail", "lowest", "highest"),
        *("alarm_scale", "restart"),  # The scale is 1 over the limit, and 0 for no monitor.
    ),
    align=True,
)

BLOCK_ROWS = 64  # Few enough that a block stays in the first-level cache, with what it prefetches.
LINE = 8  # Floats in a cache line.
STRIDE = BLOCK_ROWS + LINE  # Columns a power of two apart would evict one another.
MEMO_SIZE = 4096

# A block holds a column for everything that is read, worked out or emitted for a run of rows.
BLOCK_COLUMNS = (
    *COLUMNS,
    *(MODEL.names or ()),
    *("y", "mean", "squares", "previous_weight", "previous_sample_mean", "previous_squares"),
    *("centre", "mean_variance", "previous_centre", "z", "previous_z", "quantile"),
)

# Each of these switches on the work that only the columns beside it need.
WORK = {
    "forecast": tuple(set(COLUMNS) - {"status", "n", "drift_score", "alarm"}),
    "interval": ("lower", "upper"),
    "p_exceed": ("p_exceed",),
    "p_below": ("p_below",),
    "p_mean_exceeds": ("p_mean_exceeds",),
    "log_p_exceed": ("log_p_exceed",),
    "pit": ("pit",),
    "outlier": ("outlier",),
    "log_score": ("log_score",),
    "previous_p_exceed": ("previous_p_exceed",),
    "previous": (
        *("pit", "outlier", "log_score"),
        *("previous_mean", "previous_scale", "previous_df", "previous_p_exceed"),
    ),
    "result": ("result", "censoring"),
}

BLOCK = np.dtype(
    [
        *((name, "<f8", (STRIDE,)) for name in BLOCK_COLUMNS),
        ("value", "<f8", (STRIDE,)),
        ("kind", "<f8", (STRIDE,)),
        ("key", "<i8", (STRIDE,)),
        ("patient", "<i8", (STRIDE,)),
        ("raised", "<i8"),  # How many alarms the present call has raised.
        *((name, "<f8", (MEMO_SIZE,)) for name in ("memo_df", "memo_z", "memo_quantile")),
        *((f"wants_{name}", "?") for name in WORK),
        ("transformed", "?"),  # Whether any model has a transform.
        ("learned", "?"),  # Whether any model learns its variance.
    ],
    align=True,
)
