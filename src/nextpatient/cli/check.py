"""``nextpatient check``."""

import json
import math
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import Command, read_files, with_settings
from nextpatient.cli.report import Report, with_report
from nextpatient.settings import Settings

if TYPE_CHECKING:
    from nextpatient.analysis.checks import Checks, KeyChecks
    from nextpatient.analysis.results import Results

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

    For each key it says whether you can trust the chance, the interval and any patient's own
    forecast, going by the whole history and by the latest results. It then gives one next step.
    Exits with 1 if a chance or an interval cannot be trusted, too many rows were lost or repeated,
    an alarm stands, or nothing was checked.
    """
    from nextpatient.analysis.results import Results
    from nextpatient.analysis.review import Traces
    from nextpatient.jobs.assessment import gather, judge

    source = read_files(files, settings)
    with terminal.progress() as show:
        results = gather(source, source.settings, Traces if report else Results, show)
    checks = judge(results, source, seed=seed)
    try:
        click.echo(checks_json(checks) if as_json else checks_text(checks, results, source.names))
    except BrokenPipeError:  # The reader has seen enough, but the exit code is still the verdict.
        terminal.discard_output()
    counts = ", ".join(f"{count:,} {status}" for status, count in results.statuses.items())
    said = f"Rows: {counts or 'none'}. {checks.headline}"
    click.echo(terminal.printable(f"{said} {checks.next_step}" if as_json else said), err=True)
    if report and isinstance(results, Traces):
        report(results, checks)
    return 0 if checks.passed else 1


def checks_json(checks: "Checks") -> str:
    """The table as an array of objects. JSON has no infinity, so an infinite misfit is null."""
    rows = (
        {name: None if value in (math.inf, -math.inf) else value for name, value in row.items()}
        for row in checks.table.to_pylist()
    )
    return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]"


def checks_text(checks: "Checks", results: "Results", inputs: Sequence[str]) -> str:
    """The verdict and the next step, each key's answers, and the unused rows.

    Many keys are a table, worst first, and only those with something to say have their answers.
    """
    from nextpatient.analysis.unused import unnamed
    from nextpatient.cli.overview import MOST_IN_FULL, Entry, hint_of_lines, overview, unused_lines

    def placed(text: str) -> str:
        return _wrapped(unnamed(text, inputs) if len(inputs) == 1 else text, "")

    def concerns(key: "KeyChecks") -> tuple[int, ...]:
        faulty = key.label in checks.lost or key.label in checks.repeats
        return faulty, key.label in checks.alarms, len(key.distrusted)

    blocks = [f"{placed(checks.headline)}\n{placed(f'Next step: {checks.next_step}')}"]
    keys = sorted(checks.keys, key=concerns, reverse=True)
    shown, briefly = keys[:_MOST_KEYS], len(keys) > MOST_IN_FULL
    if briefly:
        entries = [Entry(k.label, k.n, 0, k.forecast, k.unit, any(concerns(k))) for k in shown]
        blocks.append(overview(" / ".join(results.settings.key), entries))
    blocks += ["\n".join(_lines(key, checks)) for key in shown if any(concerns(key)) or not briefly]
    if briefly:
        calm = (key for key in shown if not any(concerns(key)))
        notes = (f"{terminal.cell(key.label)}: {note}" for key in calm for note in _notes(key))
        blocks.append("\n".join(_wrapped(note, "") for note in notes))
    if len(keys) > _MOST_KEYS:
        blocks.append(f"{len(keys) - _MOST_KEYS:,} keys are not shown: --json has them all.")
    if len(short := checks.unchecked):
        listed = short[:_MOST_NAMED].to_pylist()
        names = ", ".join(
            f"{terminal.cell(r['key'])} (n = {r['observed']:.0f})".strip() for r in listed
        )
        more = f" and {len(short) - len(listed):,} more" if len(short) > len(listed) else ""
        blocks.append(_wrapped(f"Too few results: {names}{more}. {listed[0]['sentence']}", ""))
    examples, statuses = results.unused.of_all(), results.statuses
    lines = [*unused_lines(statuses, examples), *hint_of_lines(statuses, [examples])]
    blocks.append("\n".join(map(placed, lines)))
    return terminal.printable("\n\n".join(filter(None, blocks)))


def _notes(key: "KeyChecks") -> Iterator[str]:
    """What is worth knowing of a key whose chance and interval can be trusted."""
    for found in key.findings.values():
        doubted = not found.passed and (found.about == "patient" or found.check.endswith("width"))
        if (found.gap or doubted) and found.about in (key.leading, "patient"):
            yield found.statement


def _lines(key: "KeyChecks", checks: "Checks") -> Iterator[str]:
    from nextpatient.analysis.sentences import meaning

    name = f"{key.label}: ".replace("\n", " ") if key.key else ""
    rounded = f", rounded to {key.resolution:.6g}" if key.resolution else ""
    yield f"{name}{key.n:,} results{'' if key.forecast else ' of short streams, pooled'}{rounded}"
    if key.forecast:
        yield _wrapped(meaning(key.forecast, key.unit), "  ")
    if key.key and (statuses := checks.lost.get(key.label)):
        rows = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        yield _wrapped(f"Too many rows were lost: {rows}.", "  ")
    if alarm := checks.alarms.get(key.label):
        yield _wrapped(f"An alarm stands: {alarm}", "  ")
    for name, (question, trusted, reason) in key.answers.items():
        if name != "model":
            yield _wrapped(f"{question} {'Yes' if trusted else 'NO'}. {reason}", "  ")
    if remarks := key.remarks(key.leading):
        yield _wrapped(f"Remarks: {' '.join(remarks)}", "  ")


def _wrapped(text: str, indent: str) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )
