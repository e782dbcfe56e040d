"""Plots along a key's history: its results, and the chance of crossing each threshold."""

from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from nextpatient.analysis.review import KeyReview
from nextpatient.analysis.review.curves import spans_decades
from nextpatient.analysis.review.trace import Columns, Trace
from nextpatient.errors import InputError
from nextpatient.model.types import Floats
from nextpatient.report import look
from nextpatient.updater.numerals import stated_percent

_CENSORED = ((-1, "v", "Below limit"), (1, "^", "Above limit"))
_MOST_ALARM_LINES = 40
_DATES = {  # For ticks that are years, months, days, hours, minutes and seconds apart.
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"],
    "offset_formats": ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"],
}


def plot_results(axis: Axes, key: KeyReview) -> None:
    """Draw results in order, with the interval forecast for each, thresholds, outliers and alarms.

    Parameters
    ----------
    axis : matplotlib.axes.Axes
    key : KeyReview
        One key of a `nextpatient.review`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import review
    >>> (key,) = review([4.1, 4.4, "<3", 4.2], expected_unit="mmol/L")
    >>> plot_results(axis := Figure().subplots(), key)
    >>> axis.get_ylabel()
    'Result (mmol/L)'
    """
    trace, spans, settings = key.trace, key.trace.spans, key.trace.settings
    if not trace.count:
        raise InputError("this key has no results to draw: see its statuses")
    places, (lower, median, upper) = _places(trace, spans), trace.band
    bottom, top = _vertical(axis, key)
    size = 4.5 if len(places) <= 60 else 3.0 if len(places) <= 600 else 2.2
    label = f"1 result in {trace.stride:,}" if trace.stride > 1 else "Result"
    _dots(axis, trace, spans, size, look.INK, label, alpha=1.0 if len(places) <= 60 else 0.55)
    if trace.stride > 1:
        lowest, highest = spans["lowest_result"], spans["highest_result"]
        grey: dict[str, Any] = {"color": "#dfe2e7", "linewidth": 0.5, "zorder": 0.7}
        axis.fill_between(places, lowest, highest, step="post", label="Range of all", **grey)
    if not np.isnan(median).all():
        low, high = np.clip([lower, upper], bottom, top)
        name = f"{stated_percent(settings.level)} forecast"
        axis.fill_between(places, low, high, step="mid", color=look.PALE_BLUE, lw=0, label=name)
        axis.plot(places, median, drawstyle="steps-mid", color=look.BLUE, linewidth=1.2, zorder=3)
    limits = (each for each in (settings.threshold, settings.lower_threshold) if each is not None)
    for place, limit in enumerate(limits):
        axis.axhline(limit, label="_" * place + "Threshold", zorder=3, **look.THRESHOLD)
    size = max(size, 3.2) + 0.8 if len(trace.outliers["result"]) <= 300 else 2.2
    _dots(axis, trace, trace.outliers, size, look.ORANGE, "Outlier", marker="D")
    _alarms(axis, key)
    _horizontal(axis, key)
    look.legend(axis)


def plot_chances(axis: Axes, key: KeyReview) -> None:
    """Draw `p_exceed` and `p_below` as they stood after each result.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import review
    >>> (key,) = review([4.1, 4.4, 5.0, 4.2], threshold=5.1)
    >>> plot_chances(axis := Figure().subplots(), key)
    >>> axis.get_legend_handles_labels()[1]
    ['Next above 5.1']
    """
    trace, settings = key.trace, key.trace.settings
    if not trace.count or (settings.threshold is None and settings.lower_threshold is None):
        raise InputError("there are no chances to draw: it takes results, and a threshold")
    places = _places(trace, trace.spans)
    for name, word, limit, colour, dashes in (
        ("p_exceed", "above", settings.threshold, look.ORANGE, "-"),
        ("p_below", "below", settings.lower_threshold, look.BLUE, (0, (3, 1))),
    ):
        if limit is not None:
            low, high = (100 * trace.spans[f"{end}_{name}"] for end in ("lowest", "highest"))
            line: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 1.4}
            line |= {"marker": "o", "markersize": 3} if len(places) <= 60 else {}
            label = f"Next {word} {limit:.15g}"
            axis.plot(places, high, drawstyle="steps-post", label=label, clip_on=False, **line)
            if trace.stride > 1:
                axis.fill_between(places, low, high, step="post", color=colour, alpha=0.3, lw=0)
    axis.set_ylim(0, min(max(axis.get_ylim()[1], 1), 100))
    axis.set_ylabel("Chance")
    look.plain_ticks(axis.yaxis)
    axis.yaxis.set_major_formatter(lambda chance, _: f"{chance:g}%")
    _horizontal(axis, key)
    look.legend(axis)


def _places(trace: Trace, rows: Columns) -> Floats:
    places: Floats = dates.date2num(rows["time"]) if trace.timed else rows["number"]  # type: ignore[no-untyped-call]
    return places


def _dots(
    axis: Axes, trace: Trace, rows: Columns, size: float, colour: str, label: str, **style: Any
) -> None:
    """A censored result is a hollow triangle at its limit, which points to where it lay."""
    places, outlying = _places(trace, rows), rows is trace.outliers
    shared: dict[str, Any] = {"linestyle": "", "color": colour, "zorder": 4 if outlying else 2.5}
    exact = rows["side"] == 0
    if len(places):
        dots: dict[str, Any] = (
            shared | {"marker": "o", "markersize": size, "markeredgewidth": 0} | style
        )
        axis.plot(places[exact], rows["result"][exact], label=label, **dots)
    for side, marker, name in _CENSORED:
        if (chosen := rows["side"] == side).any():
            hollow: dict[str, Any] = shared | {
                "marker": marker,
                "markersize": size + 2,
                "mfc": "white",
                "mew": 0.7,
            }
            named = "_" * outlying + name
            axis.plot(places[chosen], rows["result"][chosen], label=named, **hollow)


def _alarms(axis: Axes, key: KeyReview) -> None:
    trace, along_top = key.trace, axis.get_xaxis_transform()
    places = _places(trace, trace.alarms)
    if not len(places):
        return
    few = len(places) <= _MOST_ALARM_LINES  # More lines would hide the results.
    flags: dict[str, Any] = {"marker": "X", "markersize": 7 if few else 5, "markeredgewidth": 0}
    flags |= {"color": look.PURPLE, "linestyle": "", "zorder": 5, "transform": along_top}
    axis.plot(places, np.full(len(places), 0.97), label="Alarm", **flags)
    if few:
        axis.vlines(places, 0, 0.97, look.PURPLE, lw=0.8, alpha=0.45, transform=along_top)


def _vertical(axis: Axes, key: KeyReview) -> tuple[float, float]:
    """Every result and threshold is in view. The first forecasts, which are vast, need not be."""
    trace, settings = key.trace, key.trace.settings
    seen = [trace.spans["lowest_result"].min(), trace.spans["highest_result"].max()]
    seen += [each for each in (settings.threshold, settings.lower_threshold) if each is not None]
    if (key.forecast.df or 0) >= 4:
        final = (key.forecast.lower, key.forecast.upper)
        seen += [end for end in final if end and np.isfinite(end)]
    low, high = min(seen), max(seen)
    logarithmic = spans_decades(low, high, settings.power)
    forward, back = (np.log, np.exp) if logarithmic else (np.asarray, np.asarray)
    with np.errstate(divide="ignore"):
        settled = np.array(trace.band)[:, len(trace.spans["result"]) // 10 :]
        low, high, ends = forward(low), forward(high), forward(settled.ravel())
    reach = (high - low or abs(high) or 1.0) / 2
    ends = ends[(ends > low - reach) & (ends < high + reach)]
    low, high = ends.min(initial=low), ends.max(initial=high)
    margin = (high - low or reach) / 20
    bottom, top = back([low - margin, high + margin * (2.5 if key.alarms else 1)])
    axis.set(yscale="log" if logarithmic else "linear", ylim=(bottom, top))
    look.plain_ticks(axis.yaxis)
    look.name_axis(axis.yaxis, "Result", key.unit, logarithmic)
    return bottom, top


def _horizontal(axis: Axes, key: KeyReview) -> None:
    trace = key.trace
    places = np.concatenate(
        [_places(trace, r) for r in (trace.spans, trace.outliers, trace.alarms)]
    )
    margin = (np.ptp(places) or 30) / 60
    ends = places.min() - margin, places.max() + margin
    room = look.room_for_ticks(axis.xaxis, 7)
    if trace.timed:
        zone = ZoneInfo(key.timezone) if key.timezone else None
        locator = dates.AutoDateLocator(zone, minticks=2, maxticks=max(room + 2, 6))  # type: ignore[no-untyped-call]
        axis.set_xlim(*ends)
        axis.xaxis.set_major_locator(locator)
        axis.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone, **_DATES))  # type: ignore[no-untyped-call]
        axis.set_xlabel(f"Time ({key.timezone or 'UTC'})")
    else:
        axis.set(xlim=ends, xlabel="Result number")
        axis.xaxis.set_major_locator(
            ticker.MaxNLocator(room, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        axis.xaxis.set_major_formatter("{x:,.0f}")
    look.tidy(axis)
