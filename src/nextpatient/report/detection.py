"""The table of `nextpatient.simulate` as a picture."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from nextpatient.errors import InputError
from nextpatient.report import fonts, look

MOST_KEYS = 30

_SIZES = {
    "bias": "Bias, in reported units",
    "percent": "Bias, in percent",
    "sds": "Bias, in sds",
    "imprecision": "Added imprecision, in sds",
}


def plot_detection(axis: Axes, table: pa.Table, error: str = "sds") -> None:
    """Draw how soon one kind of error is caught, against its size.

    Parameters
    ----------
    axis : matplotlib.axes.Axes
        Where to draw.
    table : pyarrow.Table
        The rows of one key, from `nextpatient.simulate`.
    error : {"bias", "percent", "sds", "imprecision"}
        Which of its errors to draw.

    Examples
    --------
    >>> from nextpatient import simulate
    >>> axis = Figure().subplots()
    >>> plot_detection(axis, simulate(np.random.default_rng(1).normal(size=400), sds=[1, 2]))
    >>> axis.get_xlabel()
    'Bias, in sds'
    """
    everything = table.to_pylist()
    untouched = [row for row in everything if row["error"] == "none"]
    rows = [row for row in everything if row["error"] == error and error in _SIZES]
    if len(untouched) > 1:
        raise InputError("the table holds several keys: filter it to one, or use detection_figure")
    if not rows:
        raise InputError(f"the table has no errors of the kind {error!r}: simulate some")
    sizes, horizon = np.array([row["size"] for row in rows]), rows[0]["horizon"]
    order = np.argsort(sizes)
    gap = np.searchsorted(sizes[order], 0.0)  # No line may join a fall to a rise.
    for name, label, colour in (
        ("median", "Median", look.BLUE),
        ("p95", "95th percentile", look.ORANGE),
    ):
        delays = np.array([row[name] for row in rows], float)
        line = (np.insert(each[order], gap, np.nan) for each in (sizes, delays))
        axis.plot(*line, marker="o", markersize=4, color=colour, label=label)
        beyond, size = sizes[np.isnan(delays)], 9 if name == "p95" else 4
        axis.plot(beyond, [horizon] * len(beyond), "^", color=colour, fillstyle="none", ms=size)
    axis.axhline(horizon, color="0.5", linestyle=":", label="Horizon (△ beyond it)")
    if untouched and untouched[0]["median"] is not None:
        axis.axhline(untouched[0]["median"], color="0.2", linestyle="--", label="Median, no error")
    axis.set(yscale="log", ylim=(1, horizon * 1.6), xlabel=_SIZES[error], ylabel="Results to alarm")
    axis.yaxis.set_major_formatter(LogFormatter())
    look.tidy(axis)


def detection_figure(table: pa.Table) -> Figure:
    """A row of `plot_detection` for each key that had trials, up to the first `MOST_KEYS`."""
    keys = table.schema.names[: table.schema.names.index("error")]
    rows: list[dict[str, Any]] = [row for row in table.to_pylist() if row["trials"]]
    errors = [error for error in _SIZES if any(row["error"] == error for row in rows)]
    grouped = itertools.groupby(rows, lambda row: " / ".join(row[key] for key in keys))
    streams = [(name, pa.Table.from_pylist([*its], table.schema)) for name, its in grouped]
    shown = streams[:MOST_KEYS]
    figure = Figure((max(4 * len(errors), 7), 2.7 * len(shown) + 0.6), layout="constrained")
    axes = figure.subplots(len(shown), len(errors), squeeze=False, sharey="row")
    for (name, its_table), its_axes in zip(shown, axes, strict=True):
        for error, axis in zip(errors, its_axes, strict=True):
            plot_detection(axis, its_table, error)
        its_axes[0].set_title(name, loc="left", fontweight="bold", parse_math=False)
    legend = {line.get_label(): line for axis in axes[:, 0] for line in axis.get_lines()}
    named = [line for label, line in legend.items() if not label.startswith("_")]
    figure.legend(handles=named, loc="outside lower center", ncols=4, frameon=False)
    if len(shown) < len(streams):
        figure.suptitle(f"The first {len(shown)} of {len(streams):,} keys")
    fonts.make_legible(figure)
    return figure
