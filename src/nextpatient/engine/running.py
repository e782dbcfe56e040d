"""Runs the stages over a batch of rows, and emits its columns."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.engine import threads
from nextpatient.engine.arrays import empty
from nextpatient.engine.compiler import Kernel, Parts, pin
from nextpatient.engine.emission import Emitter
from nextpatient.engine.rows import BLOCK_ROWS, Rows
from nextpatient.engine.stages import RESTART, STAGES, Run, Stage
from nextpatient.engine.state import DTYPES, GROWING, State, has_room
from nextpatient.engine.trace import BLOCK, NOT_EVEN, NOT_ODD, OF_ROW, Block, Span
from nextpatient.model.marks import call
from nextpatient.model.types import Each, Records
from nextpatient.settings import Settings

CHUNK_ROWS = 1 << 13

StateFor = Callable[[Sequence[str]], State]
"""Gives the state as it is now, with records to spare in some components."""


class Crew(NamedTuple):
    """Stages that run together, each over `width` rows in turn."""

    kernel: Kernel[..., int]
    width: int
    grows: tuple[str, ...]
    growing: int  # The same, as `has_room` takes them.
    skipped: int = 0  # The keys that another crew takes.


def stages_for(settings: Settings) -> tuple[Stage, ...]:
    """The stages that are on."""
    return tuple(each for each in STAGES if each.needs is None or settings.anywhere(each.needs))


def parts_of(stages: Sequence[Stage]) -> Parts:
    """Some stages, as the parts of a kernel."""

    def example() -> tuple[Any, ...]:
        state = State._make(np.zeros(1, dtype) for dtype in DTYPES.values())
        return pin(state), Rows(np.zeros(0)), np.zeros(1, BLOCK)[0], Span(0, 0, 0, 0)

    return Parts([stage.run for stage in stages], example)


class Runner:
    """Runs some stages. It holds no state."""

    def __init__(self, stages: tuple[Stage, ...]) -> None:
        together = stages.index(RESTART) + 1 if RESTART in stages else 1
        self._whole = [_crew(stages)]
        self._apart = [_crew(stages[:together]), *(_crew((each,)) for each in stages[together:])]
        self._by_keys = [_crew(stages[:together])]
        self.grown_by_keys: list[str] = []
        """To run `by_keys`, each stream must have its record in these components already."""
        for stage in stages[together:]:
            self._by_keys += _halves(stage) if stage.by_keys else [_crew((stage,))]
            self.grown_by_keys += stage.grows if stage.by_keys else ()
        self._wanted = OF_ROW if len(stages) > 1 else 0

    def run(
        self, state_for: StateFor, models: Records, rows: Rows, to: Emitter, by_keys: bool
    ) -> pa.RecordBatch:
        """Take some rows, whose patients and groups are numbered, and emit their columns."""
        rows, count = Rows._make(map(np.ascontiguousarray, rows)), len(rows.values)
        wanted, traces = self._wanted | to.wanted, dict[int, Records]()

        def stage(crew: Crew, run: Callable[..., int], chunk: int) -> None:
            first = start = chunk * CHUNK_ROWS
            stop = min(first + CHUNK_ROWS, count)
            if chunk not in traces:
                traces[chunk] = empty(-(-(stop - first) // BLOCK_ROWS), BLOCK)
            while start < stop:
                state, span = state_for(crew.grows), Span(start, stop, first, wanted | crew.skipped)
                start = run(state, rows, traces[chunk], span, crew.width, crew.growing)

        def feed(fill: Callable[[Records, int, int], None]) -> None:
            def emit(chunk: int) -> None:
                first = chunk * CHUNK_ROWS
                fill(traces.pop(chunk), first, min(CHUNK_ROWS, count - first))

            crews = self._by_keys if by_keys else self._apart if count > CHUNK_ROWS else self._whole
            tasks = [functools.partial(stage, crew, crew.kernel.sized(count)) for crew in crews]
            if count > CHUNK_ROWS:
                threads.share_out(-(-count // CHUNK_ROWS), tasks, emit)
            elif count:
                tasks[0](0)
                emit(0)

        return to.emit(models, count, feed)


runner_for = functools.cache(Runner)


@functools.cache
def _crew(stages: tuple[Stage, ...]) -> Crew:
    """A restart changes the Normal model before the next row, so then rows go one at a time."""
    grows = tuple({name: None for stage in stages for name in stage.grows})
    growing = sum(1 << GROWING.index(name) for name in grows)
    return Crew(
        Kernel(_run, parts_of(stages)), 1 if RESTART in stages else BLOCK_ROWS, grows, growing
    )


def _halves(stage: Stage) -> list[Crew]:
    crew = _crew((stage,))._replace(grows=(), growing=0)
    return [crew._replace(skipped=NOT_EVEN), crew._replace(skipped=NOT_ODD)]


def _run(
    stages: Sequence[Run],
    state: State,
    rows: Rows,
    trace: Each[Block],
    span: Span,
    width: int,
    growing: int,
) -> int:
    """Returns the row that it has got to, which is short of the end if a component needs room."""
    for start in range(span.start, span.stop, width):
        if not has_room(state, growing):
            return start
        some = Span(start, min(start + width, span.stop), span.first, span.wanted)
        for stage in stages:
            call(stage, state, rows, trace[(start - span.first) // BLOCK_ROWS], some)
    return span.stop
