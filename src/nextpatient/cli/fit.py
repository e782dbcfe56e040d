"""``nextpatient fit``."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from nextpatient.cli import terminal
from nextpatient.cli.flags import Command, with_settings
from nextpatient.settings import Settings
from nextpatient.trials import PRIORS

_EXAMPLES = """\b
Examples:
  nextpatient fit streams/skewed.csv --threshold 80 --out fitted.toml
  nextpatient fit lab.xlsx --key analyte --unit unit --time taken --worth 50
"""
_CHOSEN = dict.fromkeys(
    ("transform", "half_life", *PRIORS), "fit chooses it, and you can then edit the config"
)


@click.command("fit", cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--out", metavar="FILE", help="Write the config here, and not to standard output.")
@click.option(
    "--worth",
    type=float,
    metavar="NUMBER",
    help="How many results each prior is worth. Default 10.",
)
@with_settings(_CHOSEN, used=Settings.model_fields)  # It writes the others into the config.
def command(
    files: tuple[str, ...], out: str | None, worth: float | None, settings: Settings
) -> None:
    """Write a config from history.

    For each key it chooses a scale, a half-life and a prior, and keeps your other settings. It
    chooses a half-life only where results really drift.
    """
    from nextpatient.formats import read
    from nextpatient.formats.writing import protect
    from nextpatient.jobs.assessment import fit

    options: dict[str, Any] = {} if worth is None else {"worth": worth}
    target = Path(out) if out and out != "-" else None
    config = click.get_current_context().params["config"]
    protect(target or sys.stdout.buffer, [*files, config] if config else files)
    with terminal.progress() as show:
        fitted = fit(read(files, settings), show=show, **options)
    if target:
        fitted.save(target)
    else:
        sys.stdout.buffer.write(fitted.toml.encode())  # TOML is UTF-8 in any locale.
        sys.stdout.flush()
    done = sum(each.model is not None for each in fitted.keys)
    of_keys = f" for {done:,} of {len(fitted.keys):,} keys" if len(fitted.keys) > 1 else ""
    said = [f"Fitted{of_keys}."]
    if target:
        following = shlex.join(["nextpatient", "check", *files, "--config", str(target)])
        said.append(f"Next, run: {following}")
    else:
        said.append("Save it with --out, and give it to `nextpatient check` as --config.")
    click.echo(terminal.printable("\n".join(said)), err=True)
