"""Run files of history into a store, all or nothing: what `replay --store` does."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from nextpatient.engine.rows import Slots
from nextpatient.errors import StateError
from nextpatient.formats import Source
from nextpatient.formats.inputs import Input, Readable
from nextpatient.jobs.replaying import Replay, with_usual_units
from nextpatient.settings import Settings
from nextpatient.store import files, incidents, rebuilding
from nextpatient.store.database import Database
from nextpatient.store.ledger import StoredLedger
from nextpatient.store.review import Review
from nextpatient.store.settings import for_files, given_by
from nextpatient.updater import receiving

_MOST_NAMED = 10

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
    given = given_by(settings, changes)
    inputs = [file for each in map(Input, sources) for file in each.files or [each]]
    source, opening, source_of = None, given, partial(Source, time_given="time" in given)
    # A new store's tables and settings are part of the one commit, so a killed run fixes nothing.
    database = Database(Path(path), writer=True)
    committed = False
    try:
        database.begin()
        if start_from is None and database.was_blank:
            source = source_of(inputs, Settings.parse(**given))  # Files may imply their columns.
            opening = given_by(with_usual_units(source.settings, source), {})
        stored = rebuilding.start(database, opening, start_from)
        source = source or source_of(inputs, for_files(stored, given, inputs, path))
        new, repeated = files.sort_out(database, inputs, source.settings)
        for sentence in repeated[:_MOST_NAMED]:
            _log.warning(sentence)
        if len(repeated) > _MOST_NAMED:
            _log.warning(f"So are {len(repeated) - _MOST_NAMED:,} more of these files.")
        if not new:
            yield None
            return
        if repeated:
            source = source_of([each for each, _ in new], source.settings)
        ledger = StoredLedger(database, stored)
        replay, first = Replay(source, ledger.updater), ledger.count + 1
        emitter = _Emitter(ledger, source)
        replay.settings, replay.emit = source.settings, emitter.emit
        yield replay
        if not replay.finished or emitter.unfinished:
            raise StateError(f"the replay was not read to its end, so {path} is as it was")
        files.record(database, [file for _, file in new], first, ledger.count)
        ledger.flush()
        found, replay.summary.recorded = Review(database).incidents(), {}
        for each, alarm in zip(found, incidents.as_batch(found).to_pylist(), strict=True):
            replay.summary.recorded.setdefault(each.name, []).append(alarm)
        database.all("COMMIT")
        committed = True
        if ledger.late_added:
            _log.warning(
                f"{ledger.late_added:,} of these results came after a later one of their key, "
                "and count in the order in which they came. `nextpatient audit` marks them late."
            )
    finally:
        database.close(unless_used=not committed)


class _Emitter:
    """Gives each batch to the ledger. It keeps no undo log, as a failure ends the whole replay."""

    def __init__(self, ledger: StoredLedger, source: Source) -> None:
        self._ledger, self._source, self._count_before = ledger, source, ledger.count
        self.unfinished = False

    def emit(self, table: pa.RecordBatch, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Slots]:
        ledger, source = self._ledger, self._source
        if self.unfinished:
            raise StateError("an earlier batch of this replay failed: start the replay again")
        self.unfinished, is_first = True, ledger.count == self._count_before
        emitted = receiving.to_ledger(ledger, table, source.settings, columns)
        if is_first and self._count_before and not source.settings.id:
            files.refuse_overlap(ledger.database, self._count_before + 1, source.names[0])
        self.unfinished = False
        return emitted
