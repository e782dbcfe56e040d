"""The last part of the step for a batch: from the trace to columns in Arrow's buffers."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine import calibrated_columns, mixture_columns
from nextpatient.engine.arrays import empty
from nextpatient.engine.columns import RECIPES
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import COMPONENTS, traced_by
from nextpatient.engine.models import MODEL, PARAMETERS, Features
from nextpatient.engine.program import MEMO_SIZE, Line, Program, define
from nextpatient.engine.rows import BLOCK_ROWS, Integers
from nextpatient.engine.step import Noted
from nextpatient.model.marks import call, formula, prefetch
from nextpatient.model.types import Codes, Floats, Record, Records
from nextpatient.settings import COLUMNS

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

# Every program keeps a number in the same row of its block, so that they can share their loops.
_GIVEN = [*RECIPES, *mixture_columns.RECIPES, *calibrated_columns.RECIPES]
_NAMES = [*traced_by(COMPONENTS), *PARAMETERS, *_GIVEN, *(f"since_{name}" for name in _GIVEN)]
_PLACES = {name: place for place, name in enumerate(dict.fromkeys(_NAMES))}
_BLOCK = np.dtype([("cells", "<f8", (len(_PLACES), _STRIDE)), ("memo", "<f8", (MEMO_SIZE, 3))])
_MODEL, _MODEL_SIZE = traced_by(()).index("model"), MODEL.itemsize // 8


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


def program_for(features: Features, columns: Iterable[str]) -> Program:
    """The work for some columns. One that the settings rule out is an input that stays NaN."""
    recipes = RECIPES | mixture_columns.RECIPES if features.mixed else RECIPES
    absent = set(COLUMNS) - set(features.columns)
    given = {*features.traced, *PARAMETERS, *features.switches, *absent, "memo", "own"}
    return Program(columns, recipes | calibrated_columns.RECIPES, given)


class Output(NamedTuple):
    """Arrow's buffers for a batch. Each array has a row for each column, of which one is used."""

    numbers: Floats
    counts: NDArray[np.int64]
    codes: Codes
    validity: NDArray[np.uint8]


class Emitter:
    """Emits one choice of columns. It holds no state, so any number of threads may share it.

    Attributes
    ----------
    noted : Noted
        What these columns need the step to note in the trace.
    """

    def __init__(self, features: Features, columns: tuple[str, ...]) -> None:
        program = program_for(features, columns)
        inputs = program.inputs | ({"model"} if "own" in program.inputs else set())
        self.noted = Noted.for_names(inputs)
        self._schema, self._local = schema_of(columns), threading.local()
        self._moves = (
            _pairs((at, name) for at, name in enumerate(features.traced) if name in inputs),
            _pairs((at, name) for at, name in enumerate(PARAMETERS) if name in inputs),
            _pairs((_kind(column)[0], program.outputs[column]) for column in columns),
        )
        loops = [_loop(line, features) for line in program.lines]
        self._kernel: Kernel[..., None] = Kernel(_emit, loops)

    def allocate(self, rows: int) -> Output:
        """Empty buffers for so many rows."""
        columns, width = len(self._schema), -(-rows // 8) * 8
        numbers, codes = empty((columns, width), np.float64), empty((columns, width), np.int8)
        validity = np.full((columns, width // 8), 0xFF, np.uint8)
        return Output(numbers, numbers.view(np.int64), codes, validity)

    def filler(self, models: Records, output: Output) -> Callable[[Records, int, int], None]:
        """A function that fills an output, given a trace, the row it starts at, and its length."""
        run, parameters = self._kernel.sized(output.codes.shape[1]), models.view(np.float64)

        def fill(trace: Records, first: int, rows: int) -> None:
            if not hasattr(self._local, "block"):
                cells = empty(_BLOCK.itemsize // 8, np.float64)  # Arrow aligns it for vectors.
                cells.fill(math.nan)
                self._local.block = cells.view(_BLOCK)[0]
            fields = trace.view(np.float64).reshape(len(trace), -1, BLOCK_ROWS)
            run(self._local.block, models, rows, fields, parameters, self._moves, output, first)

        return fill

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


def _pairs(named: Iterable[tuple[int, str]]) -> Integers:
    return np.array([(number, _PLACES[name]) for number, name in named], np.int64).reshape(-1, 2)


def _loop(line: Line, features: Features) -> Callable[..., Any]:
    sources = {name: f"cells[{place}, i]" for name, place in _PLACES.items()} | features.switches
    sources |= {"memo": 'block["memo"]', "own": f"models[int({sources['model']})]"}
    return define(
        "loop(block, models, rows)",
        'cells = block["cells"]',
        f"for i in range(rows): {line.code('function', sources)}",
        function=line.function,
    )


def _emit(
    loops: Any,
    block: Record,
    models: Records,
    count: int,
    trace: Floats,
    parameters: Floats,
    moves: tuple[Integers, Integers, Integers],
    output: Output,
    first: int,
) -> None:
    """For each block of rows: bring in its numbers, run the loops, and write out the columns.

    Each of the `moves` ends with a row of the block. They are from a field of the trace, from a
    parameter of the row's model, and to a column of some kind.
    """
    cells, (traced, loaded, columns) = block["cells"], moves
    for at in range(-(-count // BLOCK_ROWS)):
        start, rows = first + at * BLOCK_ROWS, min(BLOCK_ROWS, count - at * BLOCK_ROWS)
        for column in range(len(columns)):
            if columns[column, 0] != _CODE:
                for i in range(start, start + rows, _LINE):
                    prefetch(output.numbers[column], i)
        for move in range(len(traced)):
            field, place = traced[move, 0], traced[move, 1]
            for i in range(rows):
                cells[place, i] = trace[at, field, i]
        for move in range(len(loaded) if at == 0 or len(models) > 1 else 0):
            field, place = loaded[move, 0], loaded[move, 1]
            for i in range(rows):
                cells[place, i] = parameters[int(trace[at, _MODEL, i]) * _MODEL_SIZE + field]
        for loop in loops:
            call(loop, block, models, rows)
        for column in range(len(columns)):
            _write_out(cells[columns[column, 1]], columns[column, 0], output, column, start, rows)


@formula
def _write_out(
    source: Floats, kind: int, output: Output, column: int, start: int, rows: int
) -> None:
    nulls = 0
    for i in range(rows):
        null, at = math.isnan(source[i]), np.uint64(start + i)
        nulls += null
        if kind == _NUMBER:
            output.numbers[column, at] = source[i]
        elif kind == _COUNT:
            output.counts[column, at] = 0 if null else int(source[i])
        else:
            output.codes[column, at] = 0 if null else int(source[i])
    for byte in range((rows + 7) // 8 if nulls else 0):
        bits = 0
        for bit in range(8):
            bits |= (0 if math.isnan(source[8 * byte + bit]) else 1) << bit
        output.validity[column, start // 8 + byte] = bits
