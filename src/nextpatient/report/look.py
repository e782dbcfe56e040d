"""The colours and axes that all plots share.

The colours differ in lightness as well as in hue. Nothing is told apart by
colour alone: each kind of mark has its own shape or dash.
"""

from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from nextpatient.settings import StreamSettings

BLUE, MID_BLUE, PALE_BLUE = "#0b5394", "#a9c8e8", "#d3e3f3"
ORANGE, PALE_ORANGE = "#c2571a", "#f5c9a6"
INK, GREY, PALE_GREY = "#1c2430", "#667080", "#c3c9d1"
PURPLE = "#4b1d6b"
THRESHOLD: dict[str, Any] = {"color": ORANGE, "linestyle": (0, (4, 2)), "linewidth": 1.1}
BESIDE: dict[str, Any] = {"linestyle": (0, (1, 1.2)), "linewidth": 1.1}
_LEGEND: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "frameon": False}
_LEGEND |= {"borderaxespad": 0.3, "borderpad": 0, "labelspacing": 0.25, "columnspacing": 1.1}
_LEGEND |= {"handlelength": 1.3, "handletextpad": 0.45}


def thresholds(settings: StreamSettings) -> list[tuple[str, float, str]]:
    """The side, the limit and the column of the model's chance, for each threshold that is set."""
    both = ("above", settings.threshold, "p_exceed"), ("below", settings.lower_threshold, "p_below")
    return [(side, limit, name) for side, limit, name in both if limit is not None]


def tidy(axis: Axes) -> None:
    """Two spines, a faint grid, and quiet ticks."""
    axis.spines[["top", "right"]].set_visible(False)
    axis.spines[["left", "bottom"]].set_color(PALE_GREY)
    axis.tick_params(color=PALE_GREY)
    axis.set_axisbelow(True)
    axis.yaxis.grid(color="0.92")


def legend(axis: Axes) -> None:
    """Name the labelled marks above the plot, in as many columns as fit."""
    handles, labels = axis.get_legend_handles_labels()
    for columns in range(len(labels), 0, -1):
        box = axis.legend(handles, labels, ncols=columns, **_LEGEND).get_window_extent()
        if box.width <= axis.bbox.width:
            return


def name_axis(along: Axis, what: str, unit: str, logarithmic: bool = False) -> None:
    """Label an axis of results. The unit is data, so it is never read as mathematics."""
    notes = ", ".join(filter(None, (unit, "log axis" * logarithmic)))
    along.set_label_text(f"{what} ({notes})" if notes else what, parse_math=False)


def plain_ticks(along: Axis) -> None:
    """Numbers as a laboratory writes them, as many as fit. Call it once the limits are set."""
    low, high = along.get_view_interval()
    room = room_for_ticks(along, len(f"{max(-low, high):,.0f}") + 2)
    if along.get_scale() == "log":
        steps = (1, 2, 5) if high / 10 ** (room / 3) < low else (1,)
        along.set_major_locator(ticker.LogLocator(subs=steps, numticks=room + 2))
        along.set_minor_locator(ticker.NullLocator())
    else:
        along.set_major_locator(ticker.MaxNLocator(room, steps=[1, 2, 5, 10]))
    if high - low > 1e-4 * max(-low, high):  # Otherwise Matplotlib's offset saves the digits.
        along.set_major_formatter(lambda number, _: f"{number:z,.8g}".replace("-", "−"))


def room_for_ticks(along: Axis, letters: int) -> int:
    """How many labels of some length fit along an axis."""
    each = 2.0 if along is along.axes.yaxis else 0.65 * max(letters, 4) + 0.8
    return min(max(int(_points(along) / (each * mpl.rcParams["font.size"])), 2), 8)


def _points(along: Axis) -> float:
    box, across = along.axes.bbox, along is along.axes.xaxis
    return float(72 * (box.width if across else box.height) / along.axes.figure.dpi)
