"""``nextpatient compare``."""

import math
import sys
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import Command, flags_given, read_files, with_settings
from nextpatient.cli.plot import SavePlot, with_plot
from nextpatient.errors import InputError
from nextpatient.settings import Settings
from nextpatient.trials import SETTINGS

if TYPE_CHECKING:
    import pyarrow as pa

    from nextpatient.jobs.comparison import Comparison

_EXAMPLES = """\b
Examples:
  nextpatient compare trial.csv --key arm active placebo --adjust-for baseline --plot trial.png
  nextpatient compare trial.csv --config trial.toml active placebo --margin 0.5
  nextpatient compare lab.csv --key analyte --key analyser "Sodium / A" "Sodium / B" \\
      --patient mrn --time taken
"""
_HELP = {
    "adjust_for": "Column of a covariate: numbers are a slope, and text is groups.",
    "patient": "Column of patients. Each counts once, and is paired if on both sides.",
    "time": "Column of times. Only results that are close in time are paired.",
    "threshold": "Also give each arm's chance that its next patient is above this.",
    "lower_threshold": "Likewise below this.",
    "level": "Mass of the difference's interval.",
}
_UNUSED = dict.fromkeys(
    (name for name in Settings.model_fields if name not in SETTINGS),
    "it plays no part in a contrast",
)
_LAST_ROWS = 10


@click.command("compare", cls=Command, usual=["adjust_for"], epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.argument("first")
@click.argument("second")
@click.option("--margin", type=float, default=0.0, help="The difference to exceed. Default 0.")
@click.option("--shared-variance", is_flag=True, help="One variance for both arms.")
@click.option(
    "--categorical",
    multiple=True,
    metavar="COLUMN",
    help="A covariate whose numbers are codes for groups. Repeat for several.",
)
@click.option(
    "--pair-within", type=float, metavar="HOURS", help="How close paired results are. Default 36."
)
@click.option("--out", metavar="FILE", help="Write here: .csv, .tsv, .jsonl, .parquet or .arrow.")
@with_plot
@with_settings(_UNUSED, _HELP, used=["adjust_for"])
def command(
    files: tuple[str, ...],
    first: str,
    second: str,
    margin: float,
    out: str | None,
    plot: SavePlot | None,
    settings: Settings,
    **options: Any,
) -> None:
    """Compare two arms, or two analysers, after each result.

    The difference is the true mean of the key FIRST less that of SECOND, on the model's scale.
    Each row comes out with the contrast that followed it, as CSV to a pipe. A terminal shows the
    last rows. The final contrast goes to standard error.
    """
    import pyarrow as pa

    from nextpatient.cli.contrast import account, conclusion, method
    from nextpatient.formats import write
    from nextpatient.jobs.comparison import CONTRAST, Comparison, Options

    if not math.isfinite(margin):
        raise InputError(f"the margin cannot be {margin}")
    source = read_files(files, settings)
    one, other = (tuple(key.split(" / ", len(source.settings.key) - 1)) for key in (first, second))
    with terminal.progress() as show:
        comparison = Comparison(source, one, other, source.settings, Options(**options), show)
    for name in ("threshold", "lower_threshold"):
        if comparison.contrast.paired and name in flags_given():
            raise click.UsageError(f"a paired contrast is of differences: leave out the {name}")

    names, plotted = ["first_n", "second_n", *CONTRAST], list[pa.RecordBatch]()
    batches = comparison.batches(margin)
    if plot:
        batches = _sampled(batches, comparison, names, plotted)
    try:
        if out is None and sys.stdout.isatty():
            last = pa.Table.from_batches(deque(batches, 2)).select(names)
            shown = last[-min(_LAST_ROWS, len(last)) :].to_pydict()
            click.echo(terminal.table(shown, ["difference_sd", "p_next_exceeds"]))
        else:
            with write(out or "-", inputs=files) as writer:
                for batch in batches:
                    writer.write(batch)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, but the plot wants every row.
        terminal.discard_output()
        deque(batches if plot else (), maxlen=0)
    if plot:
        from nextpatient.report.contrast import contrast_figure

        table = pa.Table.from_batches(plotted)
        plot(contrast_figure(table, comparison, (first, second), margin, method(comparison)))
    said = *account(comparison, (first, second)), *conclusion(comparison, (first, second), margin)
    click.echo(terminal.printable("\n".join(said)), err=True)


def _sampled(
    batches: Iterator["pa.RecordBatch"],
    comparison: "Comparison",
    names: list[str],
    kept: list["pa.RecordBatch"],
) -> Iterator["pa.RecordBatch"]:
    """Pass batches on, and keep some columns of as many rows as a plot can show."""
    from nextpatient.report.contrast import MOST_POINTS

    step = 1 + comparison.rows.count // MOST_POINTS
    for batch in batches:
        kept.append(batch.select(names).take([*range(len(batch) - 1, -1, -step)][::-1]))
        yield batch
