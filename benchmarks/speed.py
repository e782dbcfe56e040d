"""The waits that matter most, from the benchmark of each interface."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import calls, doors, files, service, store


def sections() -> Iterator[str]:
    yield from calls.sections()
    yield doors.first_jobs()
    with tempfile.TemporaryDirectory() as folder:
        yield files.whole_process(Path(folder), files.export(10_000_000))
        yield service.round_trips()
        yield store.far_correction(Path(folder))
        yield store.recent_correction(Path(folder))
