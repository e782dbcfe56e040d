"""How many results the monitor takes to raise an alarm, from each of many points of a history.

The history is replayed once. At each point the stream's state is saved, each error is run until its
first alarm, and the state is put back.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextpatient.analysis.simulation.injection import NONE, Analyser, Error, report
from nextpatient.engine.compiler import LARGE_BATCH, Kernel
from nextpatient.engine.components import blank_state
from nextpatient.engine.rows import Rows, cell
from nextpatient.engine.running import parts_of
from nextpatient.engine.stages import FIRST, MONITOR, RESTART
from nextpatient.engine.state import State, forget_ended_alarms, of_one_stream
from nextpatient.engine.trace import BLOCK, OF_ROW, Block, Span
from nextpatient.model.marks import call, routine
from nextpatient.model.types import Each, Floats, Integers
from nextpatient.settings import Settings

Bytes = tuple[NDArray[np.uint8], ...]

_WIDTH = 8  # Rows that a stage takes at a time. Those after an alarm are wasted.


class _Bench(NamedTuple):
    """A stream, its history, and room for the rows that it takes next."""

    state: State
    analyser: Analyser
    patients: Integers
    groups: Integers
    rows: Rows
    trace: Each[Block]


class Outcome(NamedTuple):
    """The delay of each error from each start, and what the untouched history does."""

    delays: Integers
    alarmed: NDArray[np.bool_]
    drifting: NDArray[np.bool_]


class Trials:
    """Runs trials on histories that share some settings, which have the monitor on and no key."""

    def __init__(self, settings: Settings) -> None:
        self._blank, self._restarts = blank_state(settings), settings.restart_on_alarm
        self._kernel = _RESTARTING if self._restarts else _WATCHING

    def run(
        self, history: Rows, analyser: Analyser, starts: Integers, errors: list[Error], horizon: int
    ) -> Outcome:
        """A delay of more than `horizon` is a miss."""
        patients, groups = _numbered(history.patients), _numbered(history.groups)
        members = {"patient": patients.max(initial=0), "group": groups.max(initial=0)}
        state, live = of_one_stream(self._blank, members, ("notes", "groups", "group_residuals"))
        width = 1 if self._restarts else _WIDTH
        rows = Rows(np.zeros(width), np.zeros(width, np.int8))
        rows = rows._replace(patients=np.zeros(width, np.int64), groups=np.zeros(width, np.int64))
        trace: Any = np.zeros(1, BLOCK)
        bench, count = _Bench(state, analyser, patients, groups, rows, trace), len(history.values)
        found = Outcome(np.zeros((len(errors), len(starts)), np.int64), *np.zeros((2, count), bool))
        memory, table = (live, tuple(map(np.copy, live))), np.array(errors, np.float64)
        self._kernel.sized(LARGE_BATCH)(bench, memory, starts, table, horizon, found)
        return found


def _numbered(hashes: Integers) -> Integers:
    """Number 0 stands for none."""
    numbers: Integers = (np.unique(hashes, return_inverse=True)[1] + 1) * (hashes != 0)
    return numbers


def _run(
    stages: Any,
    bench: _Bench,
    memory: tuple[Bytes, Bytes],
    starts: Integers,
    errors: Floats,
    horizon: int,
    found: Outcome,
) -> None:
    """`memory` is that of the state, and room for a copy of it."""
    (live, saved), done, block = memory, 0, bench.trace[0]
    for trial in range(len(starts) + 1):
        start = starts[trial] if trial < len(starts) else len(found.alarmed)
        while done < start:
            taken = _take(stages, bench, done, done, start, (int(NONE), 0.0))
            for i in range(taken):
                found.alarmed[done + i] = not math.isnan(block["alarm"][i])
                found.drifting[done + i] = not math.isnan(block["drift"][i])
            done += taken
        _copy(live, saved)
        for which in range(len(errors) if trial < len(starts) else 0):
            error, row, delay = (int(errors[which, 0]), errors[which, 1]), start, horizon + 1
            while row < start + horizon and delay > horizon:
                taken = _take(stages, bench, start, row, start + horizon, error)
                for i in range(taken - 1, -1, -1):
                    delay = delay if math.isnan(block["alarm"][i]) else row + i - start + 1
                row += taken
            found.delays[which, trial] = delay
            _copy(saved, live)


@routine
def _take(stages: Any, bench: _Bench, onset: int, start: int, stop: int, error: Error) -> int:
    """Run the stages over the next few results under an error, and say how many those were."""
    rows = bench.rows
    count = min(len(rows.values), stop - start)
    for i in range(count):
        rows.values[i], rows.kinds[i] = report(bench.analyser, start + i, error, onset)
        rows.patients[i] = cell(bench.patients, start + i, 0)
        rows.groups[i] = cell(bench.groups, start + i, 0)
    forget_ended_alarms(bench.state)
    for stage in stages:
        call(stage, bench.state, rows, bench.trace[0], Span(0, count, 0, OF_ROW))
    return count


@routine
def _copy(sources: Bytes, targets: Bytes) -> None:
    for part in range(len(sources)):
        source, target = sources[part], targets[part]
        for at in range(len(source)):
            target[at] = source[at]


_WATCHING: Kernel[..., None] = Kernel(_run, parts_of((FIRST, MONITOR)))
_RESTARTING: Kernel[..., None] = Kernel(_run, parts_of((FIRST, MONITOR, RESTART)))
