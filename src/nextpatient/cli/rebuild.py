"""``nextpatient rebuild``."""

from functools import partial
from typing import Any

import click

from nextpatient.cli.flags import Command, with_given
from nextpatient.cli.terminal import printable
from nextpatient.settings import ReadingSettings

_EXAMPLES = """\b
Examples:
  nextpatient rebuild --store lab.db --half-life 200 --monitor
  nextpatient rebuild --store lab.db --unset half_life --unset overrides --config new.toml
"""
_NOT_KEPT = {*ReadingSettings.model_fields, "strict", "columns"} - {"timezone"}


@click.command("rebuild", cls=Command, epilog=_EXAMPLES)
@click.option("--store", metavar="FILE", required=True, help="The store to change.")
@click.option(
    "--unset", metavar="SETTING", multiple=True, help="Put a setting back to its default."
)
@click.option("--by", metavar="NAME", help="Who, for the audit. By default, the login name.")
@click.option("--note", metavar="TEXT", default="", help="Why, for the audit.")
@partial(with_given, unused=dict.fromkeys(_NOT_KEPT, "a store does not keep it"))
def command(store: str, unset: tuple[str, ...], given: dict[str, Any], **record: Any) -> None:
    """Change a store's settings, and learn again from its ledger.

    Settings that are not given stay as they are, and so does what was emitted at the time.
    """
    from nextpatient.store import Store
    from nextpatient.store.settings import changes_between

    Store(store, read_only=True).close()  # A misspelled name must not make a new store.
    with Store(store) as opened:
        before = opened.stored.given()
        count = opened.rebuild(unset=[name.replace("-", "_") for name in unset], **record, **given)
        after = opened.stored.given()
    if changes := changes_between(before, after):
        click.echo(printable(changes.replace("; ", "\n")), err=True)
    click.echo(printable(f"Rebuilt {store} from {count:,} result{'s' * (count != 1)}."), err=True)
