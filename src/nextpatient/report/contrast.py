"""The table of ``nextpatient compare`` as a picture, for a monitoring committee or a laboratory."""

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nextpatient.analysis.sentences import on_scale
from nextpatient.jobs.comparison import Comparison
from nextpatient.model.types import Floats
from nextpatient.report import fonts, look
from nextpatient.trials.patients import by_level
from nextpatient.updater.numerals import stated_percent

MOST_POINTS = 4000


def contrast_figure(
    table: pa.Table, comparison: Comparison, names: tuple[str, str], margin: float, method: str
) -> Figure:
    """The difference and its interval after each result, above the chance that it exceeds.

    A paired contrast also has each patient's difference against their level. `table` has some of
    the comparison's rows, in order, and `method` says how it was adjusted.
    """
    contrast, settings, pairs = comparison.contrast, comparison.settings[0], comparison.pairs()
    counts = table["first_n"].to_numpy() + (0 if pairs else table["second_n"].to_numpy())
    rows = np.flatnonzero(np.diff(counts, append=-1))
    mean, lower, upper, chance = (
        table[name].to_numpy()[rows]
        for name in (
            *("difference_mean", "difference_lower", "difference_upper"),
            "p_difference_exceeds",
        )
    )
    figure = Figure((8, 8.5 if pairs else 5.8), layout="constrained")
    heights = (3, 2, 3.5) if pairs else (3, 2)
    top, middle, *bottom = figure.subplots(len(heights), height_ratios=heights)
    middle.sharex(top)
    top.tick_params(labelbottom=False)
    sizes = (f"{name} (n = {n:,})" for name, n in zip(names, contrast.n or (), strict=True))
    title = "\n".join(filter(None, (" less ".join(sizes), method)))
    figure.suptitle(title, wrap=True, parse_math=False)

    # Only an untransformed difference is in the results' unit.
    unit = comparison.rows.arms.unit
    own_unit, scale = unit * (settings.power is None), on_scale(settings.power)
    stated = f"{margin:.15g} {own_unit}".strip().replace("-", "−").replace("$", r"\$")
    interval = f"{stated_percent(settings.level)} interval"
    top.plot(counts[rows], mean, color=look.BLUE, label="Difference")
    top.fill_between(counts[rows], lower, upper, color=look.PALE_BLUE, label=interval)
    top.axhline(margin, label=f"Margin, {stated}", **look.THRESHOLD)
    look.name_axis(top.yaxis, f"Difference{scale}", own_unit)
    # The first intervals may be so wide that they would squeeze the rest out of sight.
    reach = 3 * np.nanmedian(upper - lower)
    low, high = top.get_ylim()
    ends = np.nanquantile(mean, [0.02, 0.98])
    top.set_ylim(max(low, min(margin, ends[0]) - reach), min(high, max(margin, ends[1]) + reach))

    label = f"Chance that the true difference exceeds {stated}"
    middle.plot(counts[rows], chance, color=look.INK, label=label)
    counted = "Patients" if comparison.rows.settings.patient else "Results"
    middle.set_xlabel("Paired patients" if pairs else f"{counted} in both arms")
    middle.set(ylim=(-0.02, 1.02), ylabel="Chance")
    middle.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    middle.yaxis.set_major_formatter(PercentFormatter(1))
    if pairs:
        _against_level(bottom[0], *pairs, settings.level)
        bottom[0].axhline(margin, **look.THRESHOLD)
        look.name_axis(bottom[0].xaxis, "The patient's level on both sides", unit)
        look.name_axis(bottom[0].yaxis, f"Difference{scale}", own_unit)
    for axis in figure.axes:
        look.tidy(axis)
        look.legend(axis)
    fonts.make_legible(figure)
    return figure


def _against_level(axis: Axes, levels: Floats, differences: Floats, level: float) -> None:
    """Bland and Altman's plot. A proportional bias shows as a slope."""
    some = slice(None, None, 1 + len(levels) // MOST_POINTS)
    axis.plot(levels[some], differences[some], ".", color=look.MID_BLUE, label="A patient")
    centres, means, reaches = by_level(levels, differences, level)
    label = f"Mean at that level, with its {stated_percent(level)} interval"
    axis.errorbar(centres, means, reaches, fmt="s-", color=look.BLUE, markersize=4, label=label)
