"""The flags that name a store, or give the token of its service."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def read_token(file: str | None) -> str | None:
    """The token in a file, or else in the environment."""
    if file:
        return Path(file).read_text("utf-8-sig", "replace").strip()
    return os.environ.get("NEXTPATIENT_TOKEN")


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
