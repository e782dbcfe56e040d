"""The last stage: from the trace to columns, in Arrow's buffers or in one row of numbers."""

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
from nextpatient.engine.compiler import Kernel, Parts, pin
from nextpatient.engine.models import MODEL, PARAMETERS, Features
from nextpatient.engine.program import MEMO_SIZE, Line, Program, define
from nextpatient.engine.rows import BLOCK_ROWS
from nextpatient.engine.trace import TRACED, wanted_for
from nextpatient.model.marks import call, formula, prefetch
from nextpatient.model.types import Codes, Floats, Integers, Records
from nextpatient.settings import COLUMNS

_NUMBER, _COUNT, _CODE = range(3)
_LABEL, _SWITCH = pa.dictionary(pa.int8(), pa.string()), pa.bool_()
_KINDS = {
    "number": (_NUMBER, pa.float64()),
    "count": (_COUNT, pa.int64()),
    "switch": (_CODE, _SWITCH),
    "label": (_CODE, _LABEL),
}
_LINE = 8  # The floats in a line of the processor's cache.
_STRIDE = BLOCK_ROWS + _LINE  # Arrays that lay a power of two apart would evict one another.

# Every program keeps a number in the same row of its block, so that they can share their loops.
_GIVEN = [*RECIPES, *mixture_columns.RECIPES, *calibrated_columns.RECIPES]
_NAMES = ["null", *TRACED, *PARAMETERS, *_GIVEN]
_PLACES = {name: place for place, name in enumerate(dict.fromkeys(_NAMES))}
_BLOCK = np.dtype([("cells", "<f8", (len(_PLACES), _STRIDE)), ("memo", "<f8", (MEMO_SIZE, 3))])
_MODEL, _MODEL_SIZE = TRACED.index("model"), MODEL.itemsize // 8
_OFFSETS = {name: field[1] // 8 for name, field in (MODEL.fields or {}).items()}
_LOCAL = threading.local()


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
    absent = dict.fromkeys(set(COLUMNS) - set(features.columns), "null")
    given = {*TRACED, *PARAMETERS, *features.switches, "null", "memo", "own"}
    return Program(columns, recipes | calibrated_columns.RECIPES, {n: n for n in given} | absent)


class Moves(NamedTuple):
    """Each ends with a row of the block."""

    traced: Integers  # From a field of the trace.
    loaded: Integers  # From a parameter of the row's model.
    columns: Integers  # To a column of some kind.


class Sheet(NamedTuple):
    """What columns are worked out from, and buffers with a row for each, of which one is used."""

    moves: Moves
    models: Records
    parameters: Floats
    numbers: Floats
    counts: Integers
    codes: Codes
    validity: NDArray[np.uint8]


class Emitter:
    """Emits one choice of columns. It holds no state, so any number of threads may share it.

    Attributes
    ----------
    wanted : int
        What these columns need the stages to note in the trace.
    kernel : Kernel
        Takes a `Sheet`, a `block`, a trace as `fields`, the row that it starts at, and its length.
    """

    def __init__(self, features: Features, columns: tuple[str, ...], plain: bool = False) -> None:
        """If `plain`, every column is written as a float."""
        program = program_for(features, columns)
        inputs = program.inputs | ({"model"} if "own" in program.inputs else set())
        self.wanted, self._schema = wanted_for(inputs), schema_of(columns)
        self._fields = [(name, _kind(name)[1]) for name in columns]
        kinds = [_NUMBER if plain else _kind(column)[0] for column in columns]
        moves = Moves(
            _pairs((at, name) for at, name in enumerate(TRACED) if name in inputs),
            _pairs((_OFFSETS[name], name) for name in PARAMETERS if name in inputs),
            _pairs(zip(kinds, map(program.outputs.__getitem__, columns), strict=True)),
        )
        self._moves = pin(moves)
        loops = [_loop(line, features) for line in program.lines]
        example = Parts(loops, lambda: (new_block()[0], np.zeros(1, MODEL), 0))
        self.kernel: Kernel[..., None] = Kernel(_emit, example)

    def sheet(self, models: Records, numbers: Floats) -> Sheet:
        """A sheet that writes to an array with a row for each column."""
        codes = empty(numbers.shape, np.int8)
        validity = np.full((len(numbers), -(-numbers.shape[1] // 8)), 0xFF, np.uint8)
        buffers: Any = numbers, numbers.view(np.int64), codes, validity
        return pin(Sheet(self._moves, models, models.view(np.float64), *buffers))

    def emit(
        self,
        models: Records,
        rows: int,
        feed: Callable[[Callable[[Records, int, int], None]], None],
    ) -> pa.RecordBatch:
        """The columns of so many rows.

        `feed` gets a function to call with each trace, the row that it starts at, and its length.
        """
        sheet = self.sheet(models, empty((len(self._schema), -(-rows // 8) * 8), np.float64))
        run = self.kernel.sized(rows)

        def fill(trace: Records, first: int, count: int) -> None:
            if not hasattr(_LOCAL, "block"):
                _LOCAL.block = new_block()
            run(sheet, _LOCAL.block, fields_of(trace), first, count)

        feed(fill)
        validity, numbers = pa.py_buffer(sheet.validity), pa.py_buffer(sheet.numbers)
        codes, width, arrays = pa.py_buffer(sheet.codes), sheet.numbers.shape[1], []
        for place, (name, kind) in enumerate(self._fields):
            if kind is _LABEL:
                array = pa.DictionaryArray.from_buffers(
                    kind, rows, [validity, codes], labels_of(name), -1, place * width
                )
            elif kind is _SWITCH:
                array = pa.Array.from_buffers(pa.int8(), rows, [validity, codes], -1, place * width)
                array = array.cast(kind)
            else:
                array = pa.Array.from_buffers(kind, rows, [validity, numbers], -1, place * width)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


emitter_for = functools.lru_cache(256)(Emitter)


def new_block() -> Records:
    """Room for one thread to work out columns in."""
    cells = empty(_BLOCK.itemsize // 8, np.float64)  # Arrow aligns it for vectors.
    cells.fill(math.nan)
    return cells.view(_BLOCK)


def fields_of(trace: Records) -> Floats:
    """A trace as an array of blocks, fields and rows."""
    return trace.view(np.float64).reshape(len(trace), len(TRACED), BLOCK_ROWS)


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


def _emit(loops: Any, sheet: Sheet, blocks: Records, trace: Floats, first: int, count: int) -> None:
    """For each block of rows: bring in its numbers, run the loops, and write out the columns."""
    block, models = blocks[0], sheet.models
    cells, moves = block["cells"], sheet.moves
    traced, loaded, columns = moves.traced, moves.loaded, moves.columns
    for at in range(-(-count // BLOCK_ROWS)):
        start, rows = first + at * BLOCK_ROWS, min(BLOCK_ROWS, count - at * BLOCK_ROWS)
        for column in range(len(columns) if rows == BLOCK_ROWS else 0):
            if columns[column, 0] != _CODE:
                for i in range(start, start + rows, _LINE):
                    prefetch(sheet.numbers[column], i)
        for move in range(len(traced)):
            field, place = traced[move, 0], traced[move, 1]
            for i in range(rows):
                cells[place, i] = trace[at, field, i]
        for move in range(len(loaded) if at == 0 or len(models) > 1 else 0):
            field, place = loaded[move, 0], loaded[move, 1]
            for i in range(rows):
                cells[place, i] = sheet.parameters[int(trace[at, _MODEL, i]) * _MODEL_SIZE + field]
        for loop in loops:
            call(loop, block, models, rows)
        for column in range(len(columns)):
            _write_out(cells[columns[column, 1]], columns[column, 0], sheet, column, start, rows)


@formula
def _write_out(source: Floats, kind: int, sheet: Sheet, column: int, start: int, rows: int) -> None:
    nulls = 0
    for i in range(rows):
        null, at = math.isnan(source[i]), np.uint64(start + i)
        nulls += null
        if kind == _NUMBER:
            sheet.numbers[column, at] = source[i]
        elif kind == _COUNT:
            sheet.counts[column, at] = 0 if null else int(source[i])
        else:
            sheet.codes[column, at] = 0 if null else int(source[i])
    for byte in range((rows + 7) // 8 if nulls else 0):
        bits = 0
        for bit in range(8):
            bits |= (0 if math.isnan(source[8 * byte + bit]) else 1) << bit
        sheet.validity[column, start // 8 + byte] = bits
