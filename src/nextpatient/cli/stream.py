"""``nextpatient stream``."""

import signal
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from nextpatient.cli.flags import Command, with_given
from nextpatient.cli.stored import with_store

_EXAMPLES = """\b
Examples:
  echo '{"value": 0.35}' | nextpatient stream --variance 0.7 --threshold 0.3
  tail -n +1 -F results.jsonl | nextpatient stream --store lab.db --key analyte --id id
"""
_OF_TABLES = ("input_format", "sheet", "delimiter", "header_row", "footer_rows", "ragged_rows")


@click.command("stream", cls=Command, epilog=_EXAMPLES)
@with_store
@partial(with_given, unused=dict.fromkeys(_OF_TABLES, "it reads only JSON Lines"))
def command(store: str | None, start_from: str | None, given: dict[str, Any]) -> None:
    """Answer JSON Lines as they arrive.

    Each line of standard input gets a line of standard output, and with --store only once it is on
    disk. A bad line gets an invalid row, and the stream goes on.
    """
    from nextpatient.jobs.live import Live
    from nextpatient.store import Store
    from nextpatient.updater.updater import ConjugateNormalUpdater

    with ExitStack() as stack:
        opened = store and stack.enter_context(Store(store, start_from=start_from, **given))
        live = Live(opened or ConjugateNormalUpdater(**given))
        for stop in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, stop, signal.signal(stop, lambda *_: live.stop()))
        live.run(sys.stdin.fileno(), sys.stdout.buffer)
        late = opened.late_added if opened else 0
    total = live.statuses.total()
    each = ", ".join(f"{count:,} {status}" for status, count in live.statuses.items())
    summary = f"{total:,} line{'s' * (total != 1)}" + (f" ({each})" if each else "")
    click.echo(summary + (f". {late:,} came after a later result." if late else "."), err=True)
