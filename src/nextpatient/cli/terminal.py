"""What a person sees: tables, a progress bar, and data that cannot act on their terminal."""

import errno
import io
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from nextpatient.updater.numerals import in_table

_QUIET_SECONDS = 0.7
_WIDEST_CELL = 40


def printable(text: str) -> str:
    """Text with its control characters, but for line ends, written out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class WindowsPipe(io.FileIO):
    """Windows reports a pipe whose reader has gone as an invalid argument, not as broken."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


def prepare_output() -> None:
    """Write UTF-8 to files and pipes, where Windows would use a code page that has no ≤ or −."""
    if sys.platform == "win32" and not sys.stdout.isatty():
        pipe = WindowsPipe(sys.stdout.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(pipe))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def discard_output() -> None:
    """After its reader has closed the pipe, let standard output be flushed without an error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def cell(value: object) -> str:
    """A value as a table shows it."""
    if isinstance(value, float):
        return in_table(value)
    text = "" if value is None else printable(str(value)).replace("\n", " ")
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 1]}…"


def table(columns: Mapping[str, Sequence[object]], expendable: Sequence[str] = ()) -> str:
    """Aligned columns. Those that are `expendable` go, first to last, until the rest fit."""
    cells = {name: [cell(name), *map(cell, values)] for name, values in columns.items()}
    widths = {name: max(map(len, texts)) for name, texts in cells.items()}
    for name in expendable:
        if sum(width + 2 for width in widths.values()) - 2 > shutil.get_terminal_size().columns:
            widths.pop(name, None)
    aligned = []
    for name, width in widths.items():
        numeric = any(isinstance(value, int | float) for value in columns[name])
        header, *body = (
            text.rjust(width) if numeric else text.ljust(width) for text in cells[name]
        )
        aligned.append([header, "─" * width, *body])
    return "\n".join("  ".join(row).rstrip() for row in zip(*aligned, strict=True))


@contextmanager
def progress() -> Iterator[Callable[[int, float | None], None]]:
    """Yield a function of the rows and the fraction done, which draws a bar if work goes on."""
    started = time.monotonic()
    bar: Any = None

    def show(rows: int, done: float | None) -> None:
        nonlocal bar
        if bar is None and sys.stderr.isatty() and time.monotonic() > started + _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            bar = stack.enter_context(
                Progress(console=console, transient=True, redirect_stdout=False)
            )
            bar.add_task("", total=None if done is None else 1.0)
        if bar is not None:
            bar.update(bar.task_ids[0], description=f"{rows:,} rows", completed=done)

    with ExitStack() as stack:
        yield show
