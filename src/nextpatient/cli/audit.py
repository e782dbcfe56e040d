"""``nextpatient audit``."""

import click

from nextpatient.cli.stored import export

_EXAMPLES = """\b
Examples:
  nextpatient audit --store lab.db --out audit.parquet
  nextpatient audit --store lab.db | grep 24-0117
"""


@click.command("audit", epilog=_EXAMPLES)
@click.option("--store", metavar="FILE", required=True, help="The store to read.")
@click.option("--out", metavar="FILE", help="Write here: .csv, .tsv, .jsonl, .parquet or .arrow.")
@click.option("--output-format", metavar="NAME", help="One of those, if no suffix says so.")
def command(store: str, out: str | None, output_format: str | None) -> None:
    """Export a store's audit trail.

    It has every row received, what was emitted for it at the time, and which row replaced it.
    Among them are the actions and the changes of settings. A writer may go on meanwhile.
    """
    from nextpatient.store import Store

    with Store(store, read_only=True) as opened:
        export(opened.audit(), out, output_format, store)
