"""What the commands on a store share: their flags, its token, and their exports."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click


def read_token(file: str | None) -> str | None:
    """The token in a file, or else in the environment."""
    if file:
        return Path(file).read_text("utf-8-sig", "replace").strip()
    return os.environ.get("NEXTPATIENT_TOKEN")


def export(batches: Iterable[Any], out: str | None, kind: str | None, store: str | None) -> None:
    """Write what was read from a store. Like the store, a file is readable by its owner only."""
    from nextpatient.formats.writing import protect, write
    from nextpatient.store.database import files_of

    kept = files_of(store) if store else []
    if out and out != "-" and Path(out).is_file():  # It would hand on its own permissions.
        protect(Path(out), kept)
        Path(out).chmod(0o600)
    mask = os.umask(0o077)
    try:
        with write(out or "-", output_format=kind, inputs=kept) as writer:
            for batch in batches:
                writer.write(batch)
    finally:
        os.umask(mask)


def with_store(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command an optional --store, and --start-from."""
    store = click.option(
        "--store", metavar="FILE", help="Keep results and state here, and use its settings."
    )
    start = click.option(
        "--start-from", metavar="STATE", help="Start a new store from a saved updater."
    )

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        if arguments["start_from"] and not arguments["store"]:
            raise click.UsageError("--start-from starts a store: give --store too")
        return command(**arguments)

    return store(start(run))
