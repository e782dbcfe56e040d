"""The last part of the step: from the trace to emitted columns, for a batch or for one row."""

import array
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine import calibrated_columns, mixture_columns
from nextpatient.engine.columns import RECIPES
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import has_room
from nextpatient.engine.models import MODEL, Features
from nextpatient.engine.program import Program
from nextpatient.engine.rows import BLOCK_ROWS
from nextpatient.engine.step import step
from nextpatient.model.calibration import COUNTS, TABLE
from nextpatient.model.conjugate import moments_of
from nextpatient.model.marks import formula, prefetch
from nextpatient.model.types import Codes, Floats, Record, Records
from nextpatient.settings import COLUMNS

CELLS = (*COLUMNS, "mean", "squares", "since_effective_n", "since_mean", "since_squares")
"""The numbers that one row leaves for its `Forecast`."""
SNAPSHOT = np.dtype([*((name, "<f8", 1) for name in CELLS), ("counts", COUNTS), ("table", TABLE)])
"""Those numbers, and then the stream's calibration if it has any."""

_NUMBER, _COUNT, _CODE = range(3)
_LABEL = pa.dictionary(pa.int8(), pa.string())
_KINDS = {
    "number": (_NUMBER, pa.float64()),
    "count": (_COUNT, pa.int64()),
    "switch": (_CODE, pa.bool_()),
    "label": (_CODE, _LABEL),
}
_LINE = 8  # The floats in a line of the processor's cache.
_STRIDE = BLOCK_ROWS + _LINE  # Arrays that lay a power of two apart would evict one another.


def schema_of(columns: Sequence[str]) -> pa.Schema:
    """The schema of some emitted columns."""
    return pa.schema([(name, _kind(name)[1]) for name in columns])


def _kind(name: str) -> tuple[int, pa.DataType]:
    """The layers above may also ask for numbers that are not columns, such as a row's moments."""
    return _KINDS[COLUMNS[name].kind if name in COLUMNS else "number"]


@functools.cache
def labels_of(name: str) -> pa.Array:
    """The dictionary of a label column."""
    return pa.array(COLUMNS[name].labels)


class Output(NamedTuple):
    """Arrow's buffers for a batch. Each array has a row for each column, of which one is used."""

    kinds: Codes
    numbers: Floats
    counts: NDArray[np.int64]
    codes: Codes
    validity: NDArray[np.uint8]


class Emitter:
    """Emits one choice of columns. It holds no state, so any number of threads may share it."""

    def __init__(self, features: Features, columns: tuple[str, ...]) -> None:
        self._schema = schema_of(columns)
        self._kinds = np.array([_kind(name)[0] for name in columns], np.int8)
        program = _program(features, columns)
        self._block_type, self._local = (
            program.block([(name, "<f8", _STRIDE) for name in columns], _STRIDE),
            threading.local(),
        )
        self._kernel = Kernel(program.bind(_emit))

    def allocate(self, rows: int) -> Output:
        """Empty buffers. Arrow's pool keeps its pages, where NumPy's would fault them in anew."""
        columns, width = len(self._kinds), -(-rows // 8) * 8
        numbers = np.ndarray((columns, width), np.float64, pa.allocate_buffer(columns * width * 8))
        codes = np.ndarray((columns, width), np.int8, pa.allocate_buffer(columns * width))
        validity = np.full((columns, width // 8), 0xFF, np.uint8)
        return Output(self._kinds, numbers, numbers.view(np.int64), codes, validity)

    def emit(
        self, models: Records, trace: Records, output: Output, first: int, rows: int, total: int
    ) -> None:
        """Fill so many rows of an output of `total` rows, from `first`, which starts a block."""
        if not hasattr(self._local, "scratch"):
            block = np.zeros(1, self._block_type)
            self._local.scratch = block, np.ndarray((len(self._kinds), _STRIDE), np.float64, block)
        self._kernel.sized(total)(models, trace, *self._local.scratch, output, first, rows)

    def batch(self, output: Output, rows: int) -> pa.RecordBatch:
        """The filled buffers as a batch, without a copy."""
        validity, numbers = pa.py_buffer(output.validity), pa.py_buffer(output.numbers)
        codes, width, arrays = pa.py_buffer(output.codes), output.numbers.shape[1], []
        for place, (name, kind) in enumerate(
            zip(self._schema.names, self._schema.types, strict=True)
        ):
            if kind == _LABEL:
                array = pa.DictionaryArray.from_buffers(
                    kind, rows, [validity, codes], labels_of(name), -1, place * width
                )
            elif kind == pa.bool_():
                array = pa.Array.from_buffers(pa.int8(), rows, [validity, codes], -1, place * width)
                array = array.cast(kind)
            else:
                array = pa.Array.from_buffers(kind, rows, [validity, numbers], -1, place * width)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


emitter_for = functools.lru_cache(256)(Emitter)


class SingleRow:
    """Takes the step for one row at a time, and leaves its `SNAPSHOT` in ``cells[:length]``.

    Call ``kernel(state, *scratch, *row)``, which returns False if a component needs more room.
    """

    def __init__(self, features: Features) -> None:
        self.kernel, block_type = _single_row_kernel(features)
        self.cells = array.array("d", [math.nan]) * (block_type.itemsize // 8)
        calibrated = "counts" in features.components
        self.length = SNAPSHOT.itemsize // 8 if calibrated else len(CELLS)
        self.scratch = np.frombuffer(self.cells, block_type), np.zeros(1, features.trace(1))


@functools.lru_cache(64)
def _single_row_kernel(features: Features) -> tuple[Kernel[..., bool], np.dtype[np.void]]:
    program = _program(features, [*features.columns, *CELLS[len(COLUMNS) :]])
    block_type = program.block([(name, SNAPSHOT[name]) for name in SNAPSHOT.names or ()], 1)
    # Holding the GIL costs less than letting go of it for so short a time.
    return Kernel(program.bind(_step_and_emit), releases_gil=False), block_type


def _program(features: Features, columns: Sequence[str]) -> Program:
    switches = {"learned": features.learned, "transformed": features.transformed}
    constants = {name: "True" if on else "None" for name, on in switches.items()}
    constants |= {name: "nan" for name in COLUMNS if name not in features.columns}
    recipes = RECIPES | mixture_columns.RECIPES if features.mixed else RECIPES
    return Program(
        columns, recipes | calibrated_columns.RECIPES, features.traced, MODEL.names or (), constants
    )


# `Program.bind` gives each of the next two kernels its own pair of these.
load: Any = None
run: Any = None


def _step_and_emit(
    state: Any,
    blocks: Records,
    traces: Records,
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
    row = value, kind, slot, unit, patient, group, time
    step(state, moments_of(state.moments[slot]), row, traces[0], 0, True)
    _copy_calibration(state, state.counts, slot, blocks[0])
    load(blocks[0], 0, state.models[state.headers[slot]["model"]])
    run(state.models, traces[0], blocks[0], 1)
    return True


@formula
def _copy_calibration(state: Any, counts: Records | None, slot: int, block: Record) -> None:
    if counts is not None:
        block["counts"], block["table"] = counts[slot], state.table[state.headers[slot]["table"]]


def _emit(
    models: Records,
    traces: Records,
    blocks: Records,
    cells: Floats,
    output: Output,
    first: int,
    count: int,
) -> None:
    """`cells` is the start of the block, seen as a row for each emitted column."""
    block = blocks[0]
    for start in range(0, count, BLOCK_ROWS):
        trace, rows = traces[start // BLOCK_ROWS], min(BLOCK_ROWS, count - start)
        _prefetch_output(output, first + start, rows)
        if start == 0 or len(models) > 1:
            for i in range(rows):
                load(block, i, models[int(trace["model"][i])])
        run(models, trace, block, rows)
        _write_out(cells, output, first + start, rows)


@formula
def _prefetch_output(output: Output, start: int, rows: int) -> None:
    for column in range(len(output.kinds)):
        if output.kinds[column] != _CODE:
            for i in range(start, start + rows, _LINE):
                prefetch(output.numbers[column], i)


@formula
def _write_out(cells: Floats, output: Output, start: int, rows: int) -> None:
    for column in range(len(output.kinds)):
        source, nulls = cells[column], 0
        if output.kinds[column] == _NUMBER:
            numbers = output.numbers[column, start:]
            for i in range(rows):
                numbers[i] = source[i]
                nulls += math.isnan(source[i])
        elif output.kinds[column] == _COUNT:
            nulls = _write_whole(source, output.counts[column, start:], rows)
        else:
            nulls = _write_whole(source, output.codes[column, start:], rows)
        if nulls:
            for byte in range((rows + 7) // 8):
                bits = 0
                for bit in range(8):
                    bits |= (0 if math.isnan(source[8 * byte + bit]) else 1) << bit
                output.validity[column, start // 8 + byte] = bits


@formula
def _write_whole(source: Floats, target: NDArray[np.integer], rows: int) -> int:
    nulls = 0
    for i in range(rows):
        target[i] = 0 if math.isnan(source[i]) else int(source[i])
        nulls += math.isnan(source[i])
    return nulls
