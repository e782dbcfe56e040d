"""How many results the monitor takes to raise an alarm, from each of many points of a history.

The history is replayed once. At each point the stream's state is saved, each error is run until its
first alarm, and the state is put back.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextpatient.analysis.simulation.injection import NONE, Analyser, Error, analyser_of, report
from nextpatient.engine.compiler import LARGE_BATCH, Kernel
from nextpatient.engine.components import COMPONENTS, SIZES
from nextpatient.engine.rows import BLOCK_ROWS, NO_TIME, Integers, Rows
from nextpatient.engine.step import Noted, step
from nextpatient.engine.streams import Streams
from nextpatient.model.conjugate import moments_of
from nextpatient.model.marks import routine
from nextpatient.model.monitor.watch import is_drifting
from nextpatient.model.types import Floats, Records
from nextpatient.settings import Settings

Bytes = tuple[NDArray[np.uint8], ...]

_ALARMS = SIZES["alarms"]
_DRAWS_APART = 40_503  # So that each trial has random numbers of its own.
_OUT_OF_REACH = 2.0**40  # A power of two, so that scores keep their digits.
_SPARE = 3  # One stream needs no more records of any component but its patients and groups.


class Trials:
    """Runs trials on histories that share some settings, which have the monitor on and no key."""

    def __init__(self, settings: Settings) -> None:
        streams = Streams(settings)
        self._blank, self._power = streams.state, settings.power
        self._trace = np.zeros(1, streams.models.features.trace(BLOCK_ROWS))

    def run(
        self, history: Rows, starts: Integers, errors: list[Error], horizon: int
    ) -> tuple[Integers, int]:
        """The delay of each error from each start, and how many alarms the history itself raises.

        The first row of delays is for no error. A delay of more than `horizon` is a miss.
        """
        arrays = {
            name: array[:_SPARE].copy() if name in COMPONENTS else array.copy()
            for name, array in self._blank._asdict().items()
            if array is not None
        }
        members = np.zeros((2, len(history.values)), np.int64)
        for indices, name in zip(members, ("patients", "groups"), strict=True):
            if name in arrays:  # Record 0 stands for none.
                distinct, found = np.unique(hashes := getattr(history, name), return_inverse=True)
                indices[:] = (found + 1) * (hashes != 0)
                arrays[name] = np.zeros(len(distinct) + 1, arrays[name].dtype)
        live = tuple(array.view(np.uint8) for array in arrays.values())

        analyser = analyser_of(history.values, history.kinds, self._power)
        stream = self._blank._replace(**arrays), analyser, members, self._trace
        delays = np.zeros((1 + len(errors), len(starts)), np.int64)
        alarmed = np.zeros(len(history.values), np.bool_)
        saved, table = tuple(map(np.copy, live)), np.array(errors, np.float64)
        _run.sized(LARGE_BATCH)(stream, live, saved, starts, table, horizon, delays[1:], alarmed)
        alarms = np.append(np.flatnonzero(alarmed), len(alarmed))
        delays[0] = alarms[np.searchsorted(alarms, starts)] - starts + 1
        return delays, len(alarms) - 1


@Kernel
def _run(
    stream: tuple[Any, Analyser, Integers, Records],
    live: Bytes,
    saved: Bytes,
    starts: Integers,
    errors: Floats,
    horizon: int,
    delays: Integers,
    alarmed: NDArray[np.bool_],
) -> None:
    """Fill in `delays`, and which untouched results are `alarmed`. `live` is the state's memory."""
    done = 0
    for trial in range(len(starts) + 1):
        start = starts[trial] if trial < len(starts) else len(alarmed)
        while done < start:
            done = _first_alarm(stream, done, start, (int(NONE), 0.0))
            if done < start:
                alarmed[done] = True
                done += 1
        if trial < len(starts):
            _copy(live, saved)
            for which in range(len(errors)):
                error = int(errors[which, 0]), errors[which, 1]
                delays[which, trial] = _first_alarm(stream, done, done + horizon, error) - done + 1
                _copy(saved, live)


@routine
def _first_alarm(
    stream: tuple[Any, Analyser, Integers, Records], start: int, stop: int, error: Error
) -> int:
    """Take the step for results under an error, and return the row of the alarm, or else `stop`.

    To describe an alarm takes as long as 150 results do, and a trial needs only its row. So a trial
    from the baseline puts the alarm limit out of reach, and ends at the score of the real one.
    """
    state, analyser, members, trace = stream
    moments, enough = moments_of(state.moments[0]), math.inf
    if error[0] != NONE and not is_drifting(state.monitor[0]):
        state.models[0]["alarm_limit"] *= _OUT_OF_REACH
        state.monitor[0]["score"] /= _OUT_OF_REACH
        enough = 1.0 / _OUT_OF_REACH
    for row in range(start, stop):
        state.sizes[_ALARMS]["used"] = 0  # Nobody reads the alarms that have ended.
        value, kind = report(analyser, row, error, start * _DRAWS_APART + row)
        result = value, kind, 0, 0, members[0, row], members[1, row], NO_TIME
        moments = step(state, moments, result, trace[0], 0, Noted(False, False, False))
        if trace[0]["alarm"][0] >= 0.0 or trace[0]["drift_score"][0] >= enough:
            return row
    return stop


@routine
def _copy(sources: Bytes, targets: Bytes) -> None:
    for part in range(len(sources)):
        source, target = sources[part], targets[part]
        for at in range(len(source)):
            target[at] = source[at]
