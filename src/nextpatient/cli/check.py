"""``nextpatient check``."""

import json
import math
import shutil
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import Command, read_files, with_settings
from nextpatient.cli.report import Report, with_report
from nextpatient.settings import Settings

if TYPE_CHECKING:
    from nextpatient.analysis.checks import Checks, KeyChecks

_MOST_KEYS = 30
_MOST_NAMED = 5

_EXAMPLES = """\b
Examples:
  nextpatient check streams/cd4.csv --config configs/cd4.toml
  nextpatient check streams/skewed.csv --threshold 80 --report skewed.html
  nextpatient check lab.xlsx --key analyte --unit unit --time taken --json
"""


@click.command("check", cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="Print every check as JSON.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="NUMBER", help="Of the draws.")
@with_report
@with_settings({"columns": "check writes no rows"})
def command(
    files: tuple[str, ...], as_json: bool, seed: int, report: Report | None, settings: Settings
) -> int:
    """Say whether the forecasts can be trusted.

    For each key it says whether you can trust the chance, the interval, any patient's own forecast,
    and the Normal model's own figures. It then gives one next step. Exits with 1 if a chance or an
    interval cannot be trusted, too many rows were lost, an alarm stands, or nothing was checked.
    """
    from nextpatient.analysis.checks import check_results
    from nextpatient.analysis.results import Results
    from nextpatient.analysis.review import Traces
    from nextpatient.jobs.assessment import gather

    source = read_files(files, settings)
    with terminal.progress() as show:
        results = gather(source, source.settings, Traces if report else Results, show)
    checks = check_results(results, seed=seed)
    try:
        click.echo(checks_json(checks) if as_json else checks_text(checks))
    except BrokenPipeError:  # The reader has seen enough, but the exit code is still the verdict.
        terminal.discard_output()
    counts = ", ".join(f"{count:,} {status}" for status, count in results.statuses.items())
    said = f"Rows: {counts or 'none'}. {checks.headline}"
    click.echo(terminal.printable(f"{said} {checks.next_step}" if as_json else said), err=True)
    if report:
        report(results, checks)
    return 0 if checks.passed else 1


def checks_json(checks: "Checks") -> str:
    """The table as an array of objects. JSON has no infinity, so an infinite misfit is null."""
    rows = (
        {name: None if value in (math.inf, -math.inf) else value for name, value in row.items()}
        for row in checks.table.to_pylist()
    )
    return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]"


def checks_text(checks: "Checks") -> str:
    """The verdict and the next step, then each key's answers. Of many keys, the worst."""
    top = f"{_wrapped(checks.headline, '')}\n{_wrapped(f'Next step: {checks.next_step}', '')}"
    keys = sorted(checks.keys, key=lambda key: (-len(key.distrusted), bool(key.forecast)))
    blocks = [top, *("\n".join(_lines(key, checks)) for key in keys[:_MOST_KEYS])]
    if len(keys) > _MOST_KEYS:
        blocks.append(f"{len(keys) - _MOST_KEYS:,} keys are not shown: --json has them all.")
    if len(short := checks.unchecked):
        listed = short[:_MOST_NAMED].to_pylist()
        names = ", ".join(
            f"{terminal.cell(r['key'])} (n = {r['observed']:.0f})".strip() for r in listed
        )
        more = f" and {len(short) - len(listed):,} more" if len(short) > len(listed) else ""
        blocks.append(_wrapped(f"Too few results: {names}{more}. {listed[0]['sentence']}", ""))
    return terminal.printable("\n\n".join(blocks))


def _lines(key: "KeyChecks", checks: "Checks") -> Iterator[str]:
    name = f"{key.label}: ".replace("\n", " ") if key.key else ""
    rounded = f", rounded to {key.resolution:.6g}" if key.resolution else ""
    yield f"{name}{key.n:,} results{'' if key.forecast else ' of short streams, pooled'}{rounded}"
    if key.key and (statuses := checks.lost.get(key.label)):
        rows = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        yield _wrapped(f"Too many rows were lost: {rows}.", "  ")
    if alarm := checks.alarms.get(key.label):
        yield _wrapped(f"An alarm stands: {alarm}", "  ")
    for question, trusted, reason in key.answers.values():
        yield _wrapped(f"{question} {'Yes' if trusted else 'NO'}. {reason}", "  ")
    if key.remarks:
        yield _wrapped(f"Remarks: {' '.join(key.remarks)}", "  ")


def _wrapped(text: str, indent: str) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )
