"""The stages that every row passes through, one way.

A stage is a function ``stage(state, rows, block, span)``. It changes only its own components of the
state, reads what earlier stages have noted in the trace, and notes its own numbers there. So each
is compiled once, whichever others are on, and several can work on one batch in different threads.
"""

from collections.abc import Callable
from typing import NamedTuple

from nextpatient.engine.rows import Rows
from nextpatient.engine.stages import calibrating, normal, personal, watching
from nextpatient.engine.state import State
from nextpatient.engine.trace import Block, Span

Run = Callable[[State, Rows, Block, Span], None]


class Stage(NamedTuple):
    """A stage, the setting that it needs, and the components of which it takes new records."""

    run: Run
    needs: str | None = None
    grows: tuple[str, ...] = ()
    by_keys: bool = False
    """Whether it heeds `NOT_EVEN` and `NOT_ODD`, so that two threads can share its keys."""


FIRST = Stage(normal.screen_and_learn, None, normal.GROWS)
MONITOR = Stage(watching.watch, "monitor", watching.GROWS)
RESTART = Stage(watching.restart, "restart_on_alarm", normal.GROWS)

STAGES = (
    FIRST,
    MONITOR,
    RESTART,
    Stage(calibrating.calibrate, "calibrate", calibrating.GROWS, by_keys=True),
    Stage(personal.follow_patients, "patient"),
)
"""In order. Each reads only the first's numbers, as `RESTART` leaves them if that is on."""
