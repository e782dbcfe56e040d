"""``nextpatient compare``."""

import sys
from typing import TYPE_CHECKING

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import Command, with_settings
from nextpatient.cli.plot import SavePlot, with_plot
from nextpatient.settings import Settings

if TYPE_CHECKING:
    from nextpatient.jobs.comparison import Comparison

_EXAMPLES = """\b
Examples:
  nextpatient compare trial.csv --key arm active placebo --plot trial.png
  nextpatient compare trial.csv --config trial.toml active placebo --margin 0.5
  nextpatient compare lab.csv --key analyte --key analyser "Sodium / A" "Sodium / B"
"""
_LAST_ROWS = 10


@click.command("compare", cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.argument("first")
@click.argument("second")
@click.option("--margin", type=float, default=0.0, help="The difference to exceed. Default 0.")
@click.option("--out", metavar="FILE", help="Write here: .csv, .tsv, .jsonl, .parquet or .arrow.")
@with_plot
@with_settings
def command(
    files: tuple[str, ...],
    first: str,
    second: str,
    margin: float,
    out: str | None,
    plot: SavePlot | None,
    settings: Settings,
) -> None:
    """Compare two arms, or two analysers, after each result.

    The difference is the true mean of the key FIRST less that of SECOND, on the model's scale.
    Each row comes out with the contrast that followed it, as CSV to a pipe. A terminal shows the
    last rows. The final contrast goes to standard error.
    """
    import pyarrow as pa

    from nextpatient.cli.summary import summary_text
    from nextpatient.formats import read, write
    from nextpatient.jobs.comparison import CONTRAST, Comparison

    source = read(files, settings)
    one, other = (tuple(key.split(" / ", len(source.settings.key) - 1)) for key in (first, second))
    comparison = Comparison(source, one, other, margin)
    # Nothing is written until the last row has shown that the two keys can be compared.
    batches = list(comparison)
    table = pa.Table.from_batches(batches)
    if plot:
        from nextpatient.report.contrast import contrast_figure

        plot(contrast_figure(table, (first, second), margin, source.settings.stream(one[0])))
    if out is None and sys.stdout.isatty():
        shown = table.select(["first_n", "second_n", *CONTRAST])[-min(_LAST_ROWS, len(table)) :]
        click.echo(terminal.table(shown.to_pydict(), ["difference_sd", "p_next_exceeds"]))
    else:
        with write(out or "-", inputs=files) as writer:
            for batch in batches:
                writer.write(batch)
    sys.stdout.flush()
    click.echo(summary_text(comparison.replay.summary), err=True)
    click.echo(terminal.printable(_conclusion(comparison, f"{first} less {second}")), err=True)


def _conclusion(comparison: "Comparison", name: str) -> str:
    from nextpatient.analysis.sentences import on_scale
    from nextpatient.updater.numerals import figure, percent, stated_percent

    contrast, margin = comparison.updater.compare(*comparison.keys), comparison.margin
    settings = contrast.settings[0]
    lower, upper = contrast.interval(settings.level)
    mean, low, high = (figure(each, (upper - lower) / 4) for each in (contrast.mean, lower, upper))
    text = (
        f"{name}: the true means{on_scale(settings.power)} differ by {mean} "
        f"({stated_percent(settings.level)} interval {low} to {high}). The chance that the "
        f"difference exceeds {margin:.15g} is {percent(contrast.p_exceeds(margin))}."
    )
    if settings.power == 0:
        text += " The exp of a difference is the ratio of the true medians."
    return text
