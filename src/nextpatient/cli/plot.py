"""The flag with which `compare` and `simulate` save a plot."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SavePlot = Callable[["Figure"], None]

_SUFFIXES = (".png", ".svg", ".pdf")


def with_plot(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--plot`. It receives None, or a function that saves a figure there."""

    @click.option("--plot", metavar="FILE", help="Draw it too: .png, .svg or .pdf.")
    @functools.wraps(command)
    def run(plot: str | None, **arguments: Any) -> Any:
        if not plot:
            return command(plot=None, **arguments)
        from nextpatient.formats.writing import protect
        from nextpatient.updater.atomic import replacing

        if (suffix := Path(plot).suffix.lower()) not in _SUFFIXES:
            raise click.UsageError(f"end the name of the plot with one of {', '.join(_SUFFIXES)}")
        protect(Path(plot), arguments["files"])

        def save(figure: "Figure") -> None:
            with replacing(plot) as file:
                figure.savefig(file, format=suffix[1:])

        with warnings.catch_warnings():  # `make_legible` says it once, and with the remedy.
            warnings.filterwarnings(
                "ignore", "Glyph .* missing from|.* does not support .* natively"
            )
            return command(plot=save, **arguments)

    return run
