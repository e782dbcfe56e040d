"""The table of ``nextpatient compare`` as a picture."""

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nextpatient.analysis.sentences import on_scale
from nextpatient.report import look
from nextpatient.settings import StreamSettings
from nextpatient.updater.numerals import stated_percent

_MOST_POINTS = 4000


def contrast_figure(
    table: pa.Table, names: tuple[str, str], margin: float, settings: StreamSettings
) -> Figure:
    """The difference and its interval after each result, above the chances that it exceeds."""
    counts = table["first_n"].to_numpy() + table["second_n"].to_numpy()
    rows = np.flatnonzero(np.diff(counts, append=-1))[:: -(1 + len(counts) // _MOST_POINTS)][::-1]
    results = counts[rows]
    mean, lower, upper = (
        table[f"difference_{name}"].to_numpy()[rows] for name in ("mean", "lower", "upper")
    )
    figure = Figure((8, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    figure.suptitle(" less ".join(names), fontweight="bold", parse_math=False)

    top.plot(results, mean, color=look.BLUE, label="Difference")
    interval = f"{stated_percent(settings.level)} interval"
    top.fill_between(results, lower, upper, color=look.PALE_BLUE, label=interval)
    top.axhline(margin, label="Margin", **look.THRESHOLD)
    top.set_ylabel(f"Difference of true means{on_scale(settings.power)}")
    # The first intervals may be so wide that they would squeeze the rest out of sight.
    reach = 3 * np.nanmedian(upper - lower)
    low, high = top.get_ylim()
    top.set_ylim(
        max(low, min(margin, np.nanmin(mean)) - reach),
        min(high, max(margin, np.nanmax(mean)) + reach),
    )

    for name, label, line in (
        ("p_difference_exceeds", "True difference over margin", "-"),
        ("p_next_exceeds", "Next patients' difference over margin", ":"),
    ):
        bottom.plot(results, table[name].to_numpy()[rows], line, color=look.INK, label=label)
    bottom.set(ylim=(-0.02, 1.02), xlabel="Results in both arms", ylabel="Chance")
    bottom.yaxis.set_major_formatter(PercentFormatter(1))
    for axis in (top, bottom):
        look.tidy(axis)
        look.legend(axis)
    return figure
