"""The step and all its columns for one row, in one call of a kernel."""

import array
import functools
import math
from types import FunctionType
from typing import Any

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import has_room
from nextpatient.engine.emission import program_for
from nextpatient.engine.models import PARAMETERS, Features
from nextpatient.engine.program import MEMO_SIZE, define
from nextpatient.engine.rows import BLOCK_ROWS
from nextpatient.engine.step import Noted, step
from nextpatient.model.calibration import COUNTS, TABLE
from nextpatient.model.conjugate import moments_of
from nextpatient.model.marks import copy, formula
from nextpatient.model.types import Record, Records
from nextpatient.settings import COLUMNS

CELLS = (*COLUMNS, "mean", "squares", "since_effective_n", "since_mean", "since_squares")
"""The numbers that one row leaves for its `Forecast`."""
_SNAPSHOT = [("cells", "<f8", len(CELLS)), ("counts", COUNTS), ("table", TABLE)]
SNAPSHOT = np.dtype(_SNAPSHOT)
"""Those numbers, and then the stream's calibration if it has any."""


class SingleRow:
    """Takes the step for one row at a time, and leaves its `SNAPSHOT` in ``cells[:length]``.

    Call ``kernel(state, scratch, *row)``, which returns False if a component needs more room.
    """

    def __init__(self, features: Features) -> None:
        self.kernel, dtype = _kernel_for(features)
        self.cells = array.array("d", [math.nan]) * (dtype.itemsize // 8)
        self.length = SNAPSHOT.itemsize // 8 if "counts" in features.components else len(CELLS)
        self.scratch = np.frombuffer(self.cells, dtype)


@functools.lru_cache(64)
def _kernel_for(features: Features) -> tuple[Kernel[..., bool], np.dtype[np.void]]:
    """A copy of `_step_and_emit` that has its own `work_out`, and the type of its scratch."""
    program = program_for(features, CELLS)
    sources = {name: f"cells[{place}]" for place, name in enumerate(CELLS)}
    sources |= {name: name for line in program.lines for name in line.gives}
    sources |= {name: f'trace["{name}"][0]' for name in features.traced}
    sources |= {name: f'model["{name}"]' for name in PARAMETERS}
    sources |= features.switches | {"memo": "memo", "own": "model"}
    functions = {f"function_{place}": line.function for place, line in enumerate(program.lines)}
    work_out = define(
        "work_out(trace, model, memo, cells)",
        *(line.code(name, sources) for name, line in zip(functions, program.lines, strict=True)),
        *(f"cells[{at}] = {sources[name]}" for at, name in enumerate(program.outputs.values())),
        **functions,
    )
    bound = FunctionType(_step_and_emit.__code__, globals() | {"work_out": work_out})
    more = [("trace", features.trace(BLOCK_ROWS)), ("memo", "<f8", (MEMO_SIZE, 3))]
    # Holding the GIL costs less than letting go of it for so short a time.
    return Kernel(bound, releases_gil=False), np.dtype([*_SNAPSHOT, *more], align=True)


work_out: Any = None  # `_kernel_for` gives each copy of the next function its own.


def _step_and_emit(
    state: Any,
    scratches: Records,
    value: float,
    kind: int,
    slot: int,
    unit: int,
    patient: int,
    group: int,
    time: int,
) -> bool:
    if not has_room(state):
        return False
    scratch, header = scratches[0], state.headers[slot]
    row, everything = (value, kind, slot, unit, patient, group, time), Noted(True, True, True)
    step(state, moments_of(state.moments[slot]), row, scratch["trace"], 0, everything)
    _copy_calibration(state, state.counts, slot, header, scratch)
    work_out(scratch["trace"], state.models[header["model"]], scratch["memo"], scratch["cells"])
    return True


@formula
def _copy_calibration(
    state: Any, counts: Records | None, slot: int, header: Record, scratch: Record
) -> None:
    if counts is not None:
        copy(counts[slot], scratch["counts"])
        copy(state.table[header["table"]], scratch["table"])
