"""``nextpatient replay``."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import Command, read_files, with_given
from nextpatient.cli.report import Report, with_report
from nextpatient.cli.stored import with_store
from nextpatient.settings import Settings

if TYPE_CHECKING:
    from nextpatient.jobs.replaying import Replay

_EXAMPLES = """\b
Examples:
  nextpatient replay streams/cd4.csv --config configs/cd4.toml
  nextpatient replay trial.csv --variance 0.7 --threshold 0.3
  nextpatient replay lab.xlsx --key analyte --unit unit --time taken --out out.parquet
  nextpatient replay history.hl7 --monitor --store lab.db
  cat results.csv | nextpatient replay - --half-life 200 > forecasts.csv
"""


@click.command("replay", cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--out", metavar="FILE", help="Write here: .csv, .tsv, .jsonl, .parquet or .arrow.")
@click.option("--output-format", metavar="NAME", help="One of those, if no suffix says so.")
@click.option("--lines", is_flag=True, help="Add a column with the line of each unused row.")
@with_report
@with_store
@with_given
def command(
    files: tuple[str, ...],
    out: str | None,
    output_format: str | None,
    lines: bool,
    report: Report | None,
    store: str | None,
    start_from: str | None,
    given: dict[str, Any],
) -> None:
    """Run history through the updater.

    Each row comes out with the forecast that followed it: as a table on a terminal, and as CSV
    to a pipe. A summary for each key goes to standard error. A FILE of - is standard input.
    """
    from nextpatient.cli.summary import summary_text
    from nextpatient.jobs.replaying import Replay

    if store is None:
        replay = Replay(read_files(files, Settings.parse(**given)))
        if report:
            from nextpatient.analysis.review import Traces

            traces = Traces(replay.updater)
            replay = Replay(replay.source, replay.updater, [traces])
        replay.lines = lines
        _write(replay, iter(replay), out, output_format, files)
        if report:
            from nextpatient.jobs.assessment import judge

            report(traces, judge(traces, replay.source))
    else:
        from nextpatient.jobs.loading import replay_into
        from nextpatient.store.database import files_of

        with replay_into(store, files, start_from=start_from, **given) as new:
            if new is None:
                unwritten = f" {out} is not written: `nextpatient audit` exports the store."
                click.echo(f"Nothing has changed.{unwritten if out else ''}", err=True)
                return
            replay, batches, new.lines = new, iter(new), lines
            try:
                _write(replay, batches, out, output_format, [*files, *files_of(store)])
            except BrokenPipeError:  # The reader has seen enough, but the store wants every row.
                deque(batches, maxlen=0)
    click.echo(summary_text(replay.summary, replay.source.names), err=True)


def _write(
    replay: "Replay", batches: Iterator[Any], out: str | None, kind: str | None, kept: Sequence[Any]
) -> None:
    from nextpatient.cli.preview import preview
    from nextpatient.formats import write

    output: AbstractContextManager[Any]
    if out is None and kind is None and sys.stdout.isatty():
        output = preview(replay.source.settings)
    else:
        output = write(out or "-", output_format=kind, inputs=kept)
    with output as writer, terminal.progress() as show:
        rows = 0
        for batch in batches:
            writer.write(batch)
            rows += len(batch)
            show(rows, replay.progress)
    sys.stdout.flush()
