"""Run files of history into a store, all or nothing: what `replay --store` does."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from nextpatient.engine.layout import Slots
from nextpatient.errors import StateError
from nextpatient.formats import Source
from nextpatient.formats.inputs import Input, Readable
from nextpatient.jobs.history import Replay, with_usual_units
from nextpatient.settings import Settings
from nextpatient.store import Store, files
from nextpatient.store.book import StoredBook
from nextpatient.store.settings import for_files, given_by
from nextpatient.store.taking import Data, take

_log = logging.getLogger("nextpatient")


@contextmanager
def replay_into(
    path: str | os.PathLike[str],
    sources: Sequence[Readable],
    settings: Settings | None = None,
    /,
    *,
    start_from: str | os.PathLike[str] | None = None,
    **changes: Any,
) -> Iterator[Replay | None]:
    r"""A `Replay` whose rows go into a store, in one commit at the end of the block.

    Files that the store has taken before are left out, and if all are there is no replay. Unless
    the replay is read to its end and the block ends well, the store stays as it was.

    Examples
    --------
    >>> import io, tempfile
    >>> path = tempfile.mkdtemp() + "/lab.db"
    >>> for _ in range(2):
    ...     with replay_into(path, [io.BytesIO(b"value\n1\n2\n")]) as replay:
    ...         print(replay and [batch["n"].to_pylist() for batch in replay])
    [[1, 2]]
    None
    """
    given, inputs = given_by(settings, changes), [Input(source) for source in sources]
    source, opening, source_of = None, given, partial(Source, time_given="time" in given)
    if start_from is None and not _has_started(Path(path)):
        source = source_of(inputs, Settings.parse(**given))  # The files may imply their columns.
        opening = given_by(with_usual_units(source.settings, source), {})
    with Store(path, start_from=start_from, **opening) as store, store.writing() as book:
        source = source or source_of(inputs, for_files(store.stored, given, inputs, path))
        new, repeated = files.sort_out(book.database, inputs, source.settings)
        for sentence in repeated:
            _log.warning(sentence)
        if not new:
            yield None
            return
        if repeated:
            source = source_of([each for each, _ in new], source.settings)
        replay, first = Replay(source, book.updater), book.next_number
        replay.settings, replay.emit = source.settings, _emitter(book, source)
        yield replay
        if not replay.finished:
            raise StateError(f"the replay was not read to its end, so {path} is as it was")
        files.record(book.database, [file for _, file in new], first, book.next_number - 1)
        if book.late_added:
            _log.warning(
                f"{book.late_added:,} of these results came after a later one of their key, "
                "and count in the order in which they came. `nextpatient audit` marks them late."
            )


def _emitter(book: StoredBook, source: Source) -> Callable[..., tuple[pa.RecordBatch, Slots]]:
    """Takes each batch. With no ids, the first is held against the ledger before it is answered."""
    first = book.next_number

    def emit(data: Data, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Slots]:
        unchecked = book.next_number == first > 1 and not source.settings.id
        taken = take(book, source.settings, data, columns)
        if unchecked:
            files.refuse_overlap(book.database, first, source.names[0])
        return taken

    return emit


def _has_started(path: Path) -> bool:
    try:
        Store(path, read_only=True).close()
    except StateError:  # If it is anything but absent or blank, the writer will say so.
        return False
    return True
