"""Which files a store has taken, so that a file with no ids does not count twice either."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nextpatient.errors import InputError
from nextpatient.formats.inputs import Input
from nextpatient.settings import Settings
from nextpatient.store.cells import AUDIT_BLANK, records_in
from nextpatient.store.database import Database
from nextpatient.store.settings import now
from nextpatient.updater.roles import folded

_MORE_THAN_A_HEADER = 4096
# So many varied results do not come again in the same order by chance, though one value may.
_RUN, _VARIED = 16, 8
_FIRST_ROWS, _LAST_ROWS, _LAST_LOADS = 500, 100_000, 100


class File(NamedTuple):
    """A file, known by its unzipped content, and by which results were read from it."""

    name: str
    loaded: str
    size: int
    sha256: str
    value: str
    sheet: str | None


def sort_out(
    database: Database, inputs: Sequence[Input], settings: Settings
) -> tuple[list[tuple[Input, File]], list[str]]:
    """The inputs that are new to the store, and a sentence on each of the others."""
    value = folded(settings.value or "value")
    rows = database.all(
        "SELECT name, loaded, size, sha256, value, sheet, "
        "last >= first AND (size > ? OR count(*) OVER (PARTITION BY first, last) = 1) "
        "FROM files WHERE value = ?2 AND (sheet IS NULL OR ?3 IS NULL OR sheet = ?3)",
        _MORE_THAN_A_HEADER,
        value,
        settings.sheet,
    )
    known = {row[3]: File(*row[:-1]) for row in rows}
    with_results = {row[3] for row in rows if row[-1]}
    new, sentences = [], []
    for source in inputs:
        sizes = set() if settings.id else {known[digest].size for digest in with_results}
        *starts, (size, digest) = _digests(source, sorted(sizes))
        same = known.get(digest)
        if source.partitions and source.format == "parquet":  # Two may hold the same bytes.
            digest = hashlib.sha256(f"{source.partitions}{digest}".encode()).hexdigest()
        if same := same or known.get(digest):
            sentences.append(
                f"{source.name} is already in {database.path}, from {same.name} at {same.loaded}."
            )
            continue
        for earlier in (known[start] for _, start in starts[::-1] if start in with_results):
            raise InputError(
                f"{source.name} starts with the whole of {earlier.name}, which is already in "
                f"{database.path}, so those rows would count twice: replay only the new rows"
            )
        known[digest] = File(source.name, now(), size, digest, value, settings.sheet)
        new.append((source, known[digest]))
    return new, sentences


def refuse_overlap(database: Database, first: int, name: str) -> None:
    """Refuse rows from the number `first` on that repeat the ledger's, as exports with no ids may.

    A corrected export starts as an earlier one did, and a rolling one starts among the last rows.
    """
    new = {run for _, run in _runs(database, first, first + _FIRST_ROWS) if len({*run}) >= _VARIED}
    if not new:
        return
    recent = max(first - _LAST_ROWS, 1)
    query = "SELECT DISTINCT first FROM files WHERE first < ? ORDER BY first DESC LIMIT ?"
    starts = [start for (start,) in database.all(query, recent, _LAST_LOADS)]
    for start, stop in [(recent, first), *((at, at + _FIRST_ROWS) for at in starts)]:
        for number in (number for number, run in _runs(database, start, stop) if run in new):
            raise InputError(
                f"{name} repeats results that are already in {database.path}, from number "
                f"{number:,} of its audit trail, and with no --id they would count twice: replay "
                "only the new rows, or load a corrected export into a new store"
            )


def _runs(database: Database, start: int, stop: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """For each number, the hashes of the key, value, time and patient of a run of rows from it."""
    query = "SELECT * FROM results WHERE number >= ? AND number < ? ORDER BY number"
    rows = database.checked("results", database.all(query, start, stop))
    records = records_in(database, rows, AUDIT_BLANK)
    numbers = (records[name].view(np.int64).tolist() for name in ("value", "time", "patient"))
    marks = [*map(hash, zip(rows["name"], *numbers, strict=True))]
    return enumerate(zip(*(marks[at:] for at in range(_RUN)), strict=False), start)


def record(database: Database, files: Sequence[File], first: int, last: int) -> None:
    """Note the files that gave some entries."""
    for file in files:
        name = file.name.encode(errors="replace").decode()
        database.all("INSERT INTO files VALUES (?,?,?,?,?,?,?,?)", name, *file[1:], first, last)


def _digests(source: Input, sizes: list[int]) -> list[tuple[int, str]]:
    """The digest of the start of a file at each size that it reaches, and then of the whole."""
    digest, done, found = hashlib.sha256(), 0, []
    for chunk, _ in source.chunks():
        while sizes and sizes[0] <= done + len(chunk):
            start = digest.copy()
            start.update(chunk[: sizes[0] - done])
            found.append((sizes.pop(0), start.hexdigest()))
        digest.update(chunk)
        done += len(chunk)
    return [*found, (done, digest.hexdigest())]
