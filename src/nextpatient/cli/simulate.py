"""``nextpatient simulate``."""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import OF_THE_MONITOR, Command, read_files, with_settings
from nextpatient.cli.plot import SavePlot, with_plot
from nextpatient.settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa

_EXAMPLES = """\b
Examples:
  nextpatient simulate streams/laboratory.csv --config configs/laboratory.toml
  nextpatient simulate sodium.csv --bias=-2,-1,1,2 --plot sodium.png
  nextpatient simulate lab.csv --key analyte --patient mrn --time taken --percent 5,10
"""
_MEANING = (
    "median (MNPed), mean (ANPed) and p95 count results from an error's start to its alarm. "
    "A blank is beyond the horizon, and the mean counts a miss as the horizon. "
    "The error `none` shows how soon an alarm comes anyway. "
    "ewma_median is for a tuned EWMA chart that raises as many false alarms."
)
_UNUSED = dict.fromkeys(
    ("threshold", "lower_threshold", "level", "outlier_level", "calibrate", "columns"),
    "the monitor does not use it",
)


def _sizes(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    return [click.FLOAT(part, flag, context) for text in texts for part in text.split(",")]


def _error(name: str, meaning: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(name, multiple=True, metavar="SIZES", callback=_sizes, help=meaning)


@click.command("simulate", cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@_error("--bias", "Biases in reported units, such as -2,2.")
@_error("--percent", "Biases in percent.")
@_error("--sds", "Biases in the stream's sds.")
@_error("--imprecision", "Sds of added random error, in the stream's sds.")
@click.option("--points", type=int, help="Places at which each error starts. Default 200.")
@click.option("--horizon", type=int, help="Results after which it is missed. Default 1000.")
@click.option("--out", metavar="FILE", help="Write here: .csv, .tsv, .jsonl, .parquet or .arrow.")
@with_plot
@with_settings(_UNUSED, used=(*OF_THE_MONITOR, "adjust_for"))
def command(
    files: tuple[str, ...], out: str | None, plot: SavePlot | None, settings: Settings, **trial: Any
) -> None:
    """Inject errors into history, and measure how soon each is caught.

    The table has a row for each key and error, and is CSV to a pipe. With no errors given, a usual
    range is tried. Each key's false alarms and its delay at --allowable-bias go to standard error.
    """
    from nextpatient.formats import write
    from nextpatient.jobs.assessment import simulate

    if click.get_current_context().params["monitor"] is False:
        raise click.UsageError("simulate measures the monitor, so leave out --no-monitor")
    given = {name: value for name, value in trial.items() if value is not None}
    table = simulate(read_files(files, settings), **given)
    if plot:  # First, since the table's reader may close the pipe.
        from nextpatient.report.detection import detection_figure

        plot(detection_figure(table))
    if out is None and sys.stdout.isatty():
        shown = table.select(
            [*table.schema.names[: table.schema.names.index("results")], "ewma_median"]
        )
        click.echo(terminal.table(shown.to_pydict(), expendable=["trials"]))
    else:
        with write(out or "-", inputs=files) as writer:
            writer.write(table)
    sys.stdout.flush()
    click.echo(terminal.printable("\n".join([_MEANING, *_validation(table)])), err=True)
    if not settings.anywhere("monitor"):
        click.echo("These settings leave the monitor off: add --monitor to get alarms.", err=True)


def _validation(table: "pa.Table") -> Iterator[str]:
    keys = table.schema.names[: table.schema.names.index("error")]
    for row in table.to_pylist():
        if row["error"] == "none":
            name = " / ".join(terminal.cell(row[key]) for key in keys) or "Untouched history"
            outcome = _false_alarms(row) if row["trials"] else "too few, or too alike, to simulate"
            yield f"{name}: {row['results']:,} results, {outcome}"
        elif row["allowable"]:
            ours, ewma = (
                f"{row[name]:,.0f}" if row[name] else f"over {row['horizon']:,}"
                for name in ("median", "ewma_median")
            )
            size = f"{row['size']:+g}{'%' * (row['error'] == 'percent')}"
            yield f"  The allowable bias of {size} takes a median of {ours} results (EWMA: {ewma})."


def _false_alarms(row: dict[str, Any]) -> str:
    promised, rate = (
        terminal.cell(round(row["false_alarms_promised"], 2)),
        row["false_alarms_a_week"],
    )
    said = f"false alarms {row['false_alarms']:,} ({promised} if stable)"
    if row["false_alarms"]:
        weekly = "" if rate is None else f", {rate:.2g} a week"
        said += f"{weekly}, with {row['under_alarm']:.1%} of results under an alarm"
    return said
