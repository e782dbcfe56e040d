"""Files that appear whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` only if the block ends without an error."""
    target = Path(path)
    if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{os.urandom(6).hex()}.draft")
    try:
        descriptor, opened = _create(draft)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    try:
        try:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                if target.exists():
                    shutil.copymode(target, opened)
                yield file
            os.fsync(descriptor)
            if opened != draft:  # Python follows the link in /proc only if it has a src_dir_fd.
                os.link(opened, draft, src_dir_fd=descriptor)
        finally:
            os.close(descriptor)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _create(draft: Path) -> tuple[int, Path]:
    """A new file's descriptor, and a path to it.

    Where the system allows, the file has no name yet, so that a killed process leaves nothing.
    """
    if sys.platform == "linux" and _OPEN_FILES.exists():
        with suppress(OSError):
            descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
            return descriptor, _OPEN_FILES / str(descriptor)
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
    return os.open(draft, flags, 0o666), draft
