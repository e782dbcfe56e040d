"""Plots along a key's history: its results, and the chance of crossing each threshold."""

from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from nextpatient.analysis.review import KeyReview, curves
from nextpatient.analysis.review.trace import Columns, Trace
from nextpatient.analysis.sentences import figures_of, model_leads
from nextpatient.errors import InputError
from nextpatient.model.types import Floats
from nextpatient.report import look, wording
from nextpatient.updater.numerals import figure, percent, stated_percent

_CENSORED = ((-1, "v", "Below limit"), (1, "^", "Above limit"))
_MOST_NAMED = 2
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
    places, (bottom, top) = _places(trace, spans), _vertical(axis, key)
    size = 4.5 if len(places) <= 60 else 3.0 if len(places) <= 600 else 2.2
    label = f"1 result in {trace.stride:,}" if trace.stride > 1 else "Result"
    _dots(axis, trace, spans, size, look.INK, label, alpha=1.0 if len(places) <= 60 else 0.55)
    if trace.stride > 1:
        lowest, highest = spans["lowest_result"], spans["highest_result"]
        grey: dict[str, Any] = {"color": "#dfe2e7", "linewidth": 0.5, "zorder": 0.7}
        axis.fill_between(places, lowest, highest, step="post", label="Range of all", **grey)
    leading, *beside = _prefixes(key)
    if not np.isnan(spans[f"{leading}upper"]).all():
        low, high = np.clip(_interval(key, leading), bottom, top)
        name = f"{stated_percent(settings.level)} forecast{'' if leading else ', Normal model'}"
        axis.fill_between(places, low, high, step="mid", color=look.PALE_BLUE, lw=0, label=name)
    for prefix in beside:
        for ends, label in zip(_interval(key, prefix), ("Calibrated", "_"), strict=True):
            axis.step(places, ends, where="mid", color=look.BLUE, label=label, **look.BESIDE)
    for place, (_, limit, _) in enumerate(look.thresholds(settings)):
        axis.axhline(limit, label="_" * place + "Threshold", zorder=3, **look.THRESHOLD)

    size = max(size, 3.2) + 0.8 if len(trace.outliers["result"]) <= 300 else 2.2
    _dots(axis, trace, trace.outliers, size, look.ORANGE, "Outlier", marker="D")
    _off_scale(axis, trace, bottom, top)
    _horizontal(axis, key)
    if key.alarms:
        _alarms(axis, key)
    look.legend(axis)


def plot_chances(axis: Axes, key: KeyReview) -> None:
    """Draw the chance of crossing each threshold after each result, starting from the prior's.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import review
    >>> (key,) = review([4.1, 4.4, 5.0, 4.2], threshold=5.1, calibrate=False)
    >>> plot_chances(axis := Figure().subplots(), key)
    >>> axis.get_legend_handles_labels()[1]
    ['Next above 5.1']
    """
    trace, settings = key.trace, key.trace.settings
    if not trace.count or not look.thresholds(settings):
        raise InputError("there are no chances to draw: it takes results, and a threshold")
    places, highest = _places(trace, trace.spans), 1.0
    # The first chances of a long history are guesses, which would squeeze the rest out of sight.
    settled = len(places) // 20 if trace.count > 200 else 0
    for side, limit, name in look.thresholds(settings):
        colour = look.ORANGE if side == "above" else look.BLUE
        leading, *beside = _prefixes(key)
        lines: list[Any] = [(leading + name, f"Next {side} {limit:.15g}", {})]
        lines += [(prefix + name, "Calibrated", look.BESIDE) for prefix in beside]
        for column, label, style in lines:
            low, high = (100 * trace.spans[f"{end}_{column}"] for end in ("lowest", "highest"))
            axis.step(places, high, where="post", color=colour, label=label, **style)
            if trace.stride > 1 and not style:
                axis.fill_between(places, low, high, step="post", color=colour, alpha=0.3, lw=0)
            highest = np.nanmax(high[settled:], initial=highest)
        if (before := curves.prior_chance(key.forecast, side, limit)) is not None:
            start, label = [_start(trace), places[0]], f"Before the data: {percent(before)}"
            ring: dict[str, Any] = {"marker": "o", "markevery": [0], "mfc": "white", "ms": 5}
            axis.plot(start, [100 * before] * 2, color=colour, label=label, clip_on=False, **ring)
            highest = max(highest, 100 * before)
    axis.set_ylim(-0.02 * highest, min(1.15 * highest, 102))
    axis.set_ylabel("Chance")
    look.plain_ticks(axis.yaxis)
    axis.yaxis.set_major_formatter(lambda chance, _: f"{chance:g}%")
    _horizontal(axis, key)
    look.legend(axis)


def _prefixes(key: KeyReview) -> list[str]:
    """That of the columns of the forecast that leads, and of any that is drawn beside it."""
    settings = key.trace.settings
    return (
        ["", "calibrated_"][: 1 + settings.calibrate] if model_leads(settings) else ["calibrated_"]
    )


def _places(trace: Trace, rows: Columns) -> Floats:
    places: Floats = dates.date2num(rows["time"]) if trace.timed else rows["number"]  # type: ignore[no-untyped-call]
    return places


def _start(trace: Trace) -> float:
    """The place of the prior, which is as far before the first result as results lie apart."""
    places = _places(trace, trace.spans)
    return float(places[0] - (np.ptp(places) / max(trace.count - 1, 1) or 1))


def _interval(key: KeyReview, prefix: str) -> Floats:
    """The ends of the interval for each result, or of the first interval within each span."""
    ends = np.array([key.trace.spans[f"{prefix}{end}"] for end in ("lower", "upper")])
    if key.trace.stride > 1:
        return ends
    prior, half = curves.prior_of(key.forecast), key.trace.settings.level / 2
    first = prior.next_result.quantile([0.5 - half, 0.5 + half]) if prior else [np.nan] * 2
    return np.column_stack([first, ends[:, :-1]])


def _dots(
    axis: Axes, trace: Trace, rows: Columns, size: float, colour: str, label: str, **style: Any
) -> None:
    """A censored result is a hollow triangle at its limit, which points to where it lay."""
    places, outlying = _places(trace, rows), rows is trace.outliers
    style |= {"linestyle": "", "color": colour, "zorder": 4 if outlying else 2.5}
    if len(places):
        exact, style = rows["side"] == 0, {"marker": "o", "ms": size, "mew": 0, **style}
        axis.plot(places[exact], rows["result"][exact], label=label, **style)
    style.update(ms=size + 2, mfc="white", mew=0.7, alpha=1)
    for side, marker, name in _CENSORED:
        if (chosen := rows["side"] == side).any():
            style.update(marker=marker, label="_" * outlying + name)
            axis.plot(places[chosen], rows["result"][chosen], **style)


def _off_scale(axis: Axes, trace: Trace, bottom: float, top: float) -> None:
    """A result that is out of view is a star at the edge. A few have their values beside them."""
    known = trace.outliers["result"]
    places, results = [_places(trace, trace.outliers)], [known]
    for end in ("lowest", "highest"):
        others = ~np.isin(trace.spans[f"{end}_result"], np.concatenate(results))
        places.append(_places(trace, trace.spans)[others])
        results.append(trace.spans[f"{end}_result"][others])
    points = np.array([np.concatenate(places), np.concatenate(results)])
    across, values = points[:, (points[1] < bottom) | (points[1] > top)]
    if len(values):
        star: dict[str, Any] = {"color": look.ORANGE, "markersize": 9, "clip_on": False}
        label = "Off scale"
        if len(values) <= _MOST_NAMED:
            label += f": {'; '.join(map(figure, values))}"
        axis.plot(across, values.clip(bottom, top), "*", label=label, zorder=5, **star)


def _alarms(axis: Axes, key: KeyReview) -> None:
    """Each drift is a bar along the top from its start to its end, with a cross at its alarm."""
    trace = key.trace
    numbers = np.array([[a["start"], a["n"], a["ended"] or trace.count] for a in key.alarms]).T
    starts, raised, ends = np.interp(numbers, trace.spans["number"], _places(trace, trace.spans))
    style: dict[str, Any] = {"color": look.PURPLE, "transform": axis.get_xaxis_transform()}
    axis.plot(raised, np.full(len(raised), 0.97), "X", ms=7, mew=0, label="Alarm", **style)
    axis.hlines(np.full(len(raised), 0.97), starts, ends, lw=3, alpha=0.35, label="Drift", **style)
    axis.vlines(starts[-1], 0, 0.97, lw=0.8, **style)
    on_left = starts[-1] > np.mean(axis.get_xlim())
    axis.annotate(
        f"From {wording.start(key)}", (starts[-1], 0), (-4 if on_left else 4, 4),
        style["transform"], "offset points", bbox={"color": "white", "alpha": 0.8, "pad": 1},
        color=look.PURPLE, ha="right" if on_left else "left", in_layout=False, zorder=5,
    )  # fmt: skip


def _vertical(axis: Axes, key: KeyReview) -> tuple[float, float]:
    """Thresholds and all but wild results are in view. The vast first forecasts need not be."""
    spans, settings = key.trace.spans, key.trace.settings
    seen: list[Any] = [
        curves.in_view(spans[f"{end}_result"], settings.power)[side]
        for side, end in enumerate(("lowest", "highest"))
    ]
    seen += [limit for _, limit, _ in look.thresholds(settings)]
    if (key.forecast.df or 0) >= 4:
        span = np.ptp(seen) or np.inf  # A wild result may have widened the interval.
        ends = figures_of(key.forecast)[0].ends or ()
        seen += [end for end in ends if end and min(seen) - span < end < max(seen) + span]
    low, high = min(seen), max(seen)
    logarithmic = curves.spans_decades(low, high, settings.power)
    forward, back = (np.log, np.exp) if logarithmic else (np.asarray, np.asarray)
    low, high = forward(low), forward(high)
    margin = (high - low or abs(high) or 1.0) / (9 if key.alarms else 14)
    bottom, top = back([low - margin, high + margin])
    axis.set(yscale="log" if logarithmic else "linear", ylim=(bottom, top))
    look.plain_ticks(axis.yaxis)
    look.name_axis(axis.yaxis, "Result", key.unit, logarithmic)
    return bottom, top


def _horizontal(axis: Axes, key: KeyReview) -> None:
    trace = key.trace
    places = np.concatenate([_places(trace, trace.spans), _places(trace, trace.outliers)])
    places = np.append(places, _start(trace)) if curves.prior_of(key.forecast) else places
    margin = (np.ptp(places) or 30) / 60
    ends = places.min() - margin, places.max() + margin
    room = look.room_for_ticks(axis.xaxis, 7)
    if trace.timed:
        zone = ZoneInfo(key.timezone) if key.timezone else None
        locator = dates.AutoDateLocator(zone, minticks=2, maxticks=max(room + 2, 6))  # type: ignore[no-untyped-call]
        axis.set_xlim(*ends)
        axis.xaxis.set_major_locator(locator)
        axis.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone, **_DATES))  # type: ignore[no-untyped-call]
        axis.set_xlabel(f"Time ({key.timezone})" if key.timezone else "Time")
    else:
        axis.set(xlim=ends, xlabel="Result number")
        axis.xaxis.set_major_locator(
            ticker.MaxNLocator(room, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        axis.xaxis.set_major_formatter("{x:,.0f}")
    look.tidy(axis)
