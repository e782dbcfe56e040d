"""A key's plots as images for the page.

They are bitmaps at twice the size at which they are shown. Their weight is then bounded, however
many outliers they hold. An axis title that may hold a unit is left to the browser, which can wrap
it and has fonts for every script.
"""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from nextpatient.analysis.checks import KeyChecks
from nextpatient.analysis.review import KeyReview
from nextpatient.analysis.sentences import said_chances
from nextpatient.report import look, plots

STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": look.INK,
    "axes.labelcolor": look.INK,
    "xtick.labelcolor": look.INK,
    "ytick.labelcolor": look.INK,
    "agg.path.chunksize": 10_000,
}

_PIXELS_PER_INCH = 96  # As CSS has it.
_SHARPNESS = 2
_WIDE, _NARROW, _SMALL = 1080, 360, (260, 240)
_RESULTS, _CHANCES = 310, 150


class Picture(NamedTuple):
    """An image as a URL, the size at which to show it, and the title of its axis of results."""

    url: str
    width: int
    height: int
    title: str


def course(key: KeyReview, narrow: bool) -> Picture:
    """Results above chances, laid out for a laptop or for a phone."""
    heights = [_RESULTS, _CHANCES][: 1 + has_chances(key)]
    figure = _figure(_NARROW if narrow else _WIDE, sum(heights) + 90 * narrow)
    upper, *lower = figure.subplots(len(heights), height_ratios=heights, squeeze=False).ravel()
    plots.plot_results(upper, key)
    for axis in lower:
        plots.plot_chances(axis, key)
        upper.xaxis.set_visible(False)
    return _picture(figure, upper.yaxis)


def has_chances(key: KeyReview) -> bool:
    """Whether there is a chance of crossing a threshold to draw."""
    return bool(said_chances(key.forecast))


def shapes(key: KeyReview) -> dict[str, Picture]:
    """Those of the four small plots that a key has the results for."""
    drawn = {}
    if key.forecast.df is not None:
        drawn["predictive"] = _small(plots.plot_predictive, key.forecast, key.unit)
        drawn["posterior"] = _small(plots.plot_posterior, key.forecast, key.unit)
    if key.checks:
        drawn["replicated"] = _small(plots.plot_replicated, key)
        drawn["calibration"] = calibration(key.checks)
    return drawn


def calibration(checks: KeyChecks) -> Picture:
    """The calibration plot, which a pool has too."""
    return _small(plots.plot_calibration, checks)


def _small(plot: Callable[..., None], *arguments: object) -> Picture:
    figure = _figure(*_SMALL)
    plot(axis := figure.subplots(), *arguments)
    return _picture(figure, axis.xaxis)


def _figure(width: int, height: int) -> Figure:
    inches = (width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH)
    figure = Figure(inches, dpi=_SHARPNESS * _PIXELS_PER_INCH)
    return FigureCanvasAgg(figure).figure  # Its renderer then serves every measurement.


def _picture(figure: Figure, titled: Axis) -> Picture:
    title = titled.get_label_text()
    titled.set_label_text("")
    figure.tight_layout(pad=0.4)
    pixels, size = figure.canvas.print_to_buffer()  # type: ignore[attr-defined]
    image = Image.frombytes("RGB", size, pixels, "raw", "RGBX")
    image = image.quantize(method=Image.Quantize.FASTOCTREE)
    # Quantising averages white with its neighbours, which would show as a box on the page.
    image.putpalette([255 if level > 251 else level for level in image.getpalette() or ()])
    image.save(file := io.BytesIO(), "png")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Picture(url, size[0] // _SHARPNESS, size[1] // _SHARPNESS, title)
