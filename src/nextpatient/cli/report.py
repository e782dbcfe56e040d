"""The flags with which `check` and `replay` write a report."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nextpatient.cli.terminal import printable

if TYPE_CHECKING:
    from nextpatient.analysis.checks import Checks
    from nextpatient.analysis.review import Traces

Report = Callable[["Traces", "Checks"], None]
"""Writes the page."""


def with_report(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--report`. It receives None, or a function that writes the page.

    The draft is opened first, so that a bad path is refused before any work is done.
    """

    @click.option("--report", metavar="FILE.html", help="Write a page with plots here too.")
    @click.option(
        "--report-keys",
        type=click.IntRange(0),
        metavar="NUMBER",
        help="How many keys the page plots, worst first. Default 20.",
    )
    @click.option(
        "--report-plot",
        multiple=True,
        metavar="KEY",
        help="Plot this key too, written as the page lists it. Repeat it for more.",
    )
    @click.option("--report-title", metavar="TEXT", help="The title of the page.")
    @functools.wraps(command)
    def run(report: str | None, **arguments: Any) -> Any:
        flags = {name: arguments.pop(f"report_{name}") for name in ("keys", "plot", "title")}
        if report is None:
            for name in (name for name, given in flags.items() if given not in (None, ())):
                raise click.UsageError(f"--report-{name} needs --report")
            return command(report=None, **arguments)
        if arguments.get("store"):
            raise click.UsageError(
                "a report judges a whole history, and a store may hold more than these files: "
                "run `nextpatient check FILE... --report` on all of them"
            )
        if arguments.get("out") and Path(arguments["out"]).resolve() == Path(report).resolve():
            raise click.UsageError("--report and --out name one file: give each its own")
        from nextpatient.analysis.review import Review
        from nextpatient.report.page import PLOTTED, page_file, write_page

        plotted = PLOTTED if flags["keys"] is None else flags["keys"]
        with page_file(report, arguments["files"]) as file:

            def write(traces: "Traces", checks: "Checks") -> None:
                reviewed = Review(traces, checks, arguments["files"])
                write_page(reviewed, file, plotted, flags["plot"], flags["title"])

            code = command(report=write, **arguments)
        click.echo(printable(f"The report is in {report}."), err=True)
        return code

    return run
