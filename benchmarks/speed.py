"""The waits that matter most, from the benchmark of each interface."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import calls, doors, files, monitor, service, store


def sections() -> Iterator[str]:
    yield from calls.sections()
    yield monitor.cost(np.random.default_rng(0))
    yield doors.start_up()
    yield doors.first_jobs()
    with tempfile.TemporaryDirectory() as folder:
        yield files.whole_process(Path(folder), files.export(10_000_000))
        yield service.round_trips()
        yield store.far_correction(Path(folder))
        yield store.recent_correction(Path(folder))
