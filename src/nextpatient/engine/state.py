"""All that the stages work on, as named components.

Files, the store and Spark all keep a component under its name, and its records by field name. A
component or a field that an older file lacks starts as zeros, which always mean "nothing learned".
"""

from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple, TypedDict, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import pin
from nextpatient.engine.models import Numbers
from nextpatient.engine.rows import BLOCK_ROWS
from nextpatient.model.calibration import FEW, Calibration
from nextpatient.model.censoring import Limits
from nextpatient.model.conjugate import Learned
from nextpatient.model.marks import formula
from nextpatient.model.monitor.alarm import Alarm
from nextpatient.model.monitor.groups import Group
from nextpatient.model.monitor.life import Watch
from nextpatient.model.monitor.repeats import Note, Residuals
from nextpatient.model.patients import Cohort, Patient, Population
from nextpatient.model.plausibility import ENOUGH, Doubts, Screen
from nextpatient.model.types import Codes, Each, Floats, Index, Small, dtype_of

SPARE = 2 * BLOCK_ROWS
"""How many records of a component that grows a block of rows may take."""


class Component(NamedTuple):
    """How a part of the state is kept, and the settings without which it is left out.

    There may be a record for each `stream`, one for each stream that has needed one (`demand`), one
    for each `patient` or `group` of a stream, or a `log` of any number.
    """

    per: Literal["stream", "demand", "patient", "group", "log"] = "stream"
    needs: tuple[str, ...] = ()


class Header(TypedDict):
    """The numbers by which this process finds a stream's model, its unit and its records."""

    model: Index
    unit: Index
    limits: Index
    early: Index
    doubts: Index
    calibration: Index


class Size(TypedDict):
    """How many records the stages have taken of a component that grows, and how many it has."""

    used: int
    capacity: int


class First(TypedDict):
    """A stream's first results, as reported. Most keys of a large table never have more."""

    values: Annotated[Floats, "<f8", FEW]
    kinds: Annotated[Codes, "i1", FEW]
    count: Small  # It stops at `ENOUGH`.


class Early(TypedDict):
    """Its first results on the model's scale, from when it has more until they are screened."""

    values: Annotated[Floats, "<f8", ENOUGH]
    kinds: Annotated[Codes, "i1", ENOUGH]


class Ended(TypedDict):
    """An alarm that has ended."""

    slot: int
    alarm: Alarm


_PATIENT, _MONITOR, _GROUPS = ("patient",), ("monitor",), ("adjust_for",)


class State(NamedTuple):
    """An array of records for each name. A component that is left out has one blank record."""

    models: Each[Numbers]
    headers: Each[Header]
    sizes: Each[Size]

    moments: Annotated[Each[Learned], Component()]
    limits: Annotated[Each[Limits], Component("demand")]
    screen: Annotated[Each[Screen], Component()]
    first: Annotated[Each[First], Component()]
    early: Annotated[Each[Early], Component("demand")]
    doubts: Annotated[Each[Doubts], Component("demand")]

    calibration: Annotated[Each[Calibration], Component("demand", ("calibrate",))]

    population: Annotated[Each[Population], Component("stream", _PATIENT)]
    cohorts: Annotated[Each[Cohort], Component("group", _PATIENT + _GROUPS)]
    patients: Annotated[Each[Patient], Component("patient", _PATIENT)]

    monitor: Annotated[Each[Watch], Component("stream", _MONITOR)]
    ungrouped: Annotated[Each[Group], Component("stream", _MONITOR)]
    groups: Annotated[Each[Group], Component("group", _MONITOR + _GROUPS)]
    residuals: Annotated[Each[Residuals], Component("stream", _MONITOR + _PATIENT)]
    group_residuals: Annotated[Each[Residuals], Component("group", _MONITOR + _PATIENT + _GROUPS)]
    notes: Annotated[Each[Note], Component("patient", _MONITOR + _PATIENT)]
    alarms: Annotated[Each[Ended], Component("log", _MONITOR)]


_HINTS = {name: get_args(hint) for name, hint in get_type_hints(State, include_extras=True).items()}

COMPONENTS: dict[str, Component] = {name: hint[1] for name, hint in _HINTS.items() if hint[1:]}
DTYPES: dict[str, np.dtype[np.void]] = {
    name: dtype_of(get_args(hint[0])[0] if hint[1:] else hint[0]) for name, hint in _HINTS.items()
}
GROWING = tuple(name for name, each in COMPONENTS.items() if each.per in ("demand", "log"))
"""The components that the stages take records of, in the order of `State.sizes`."""


def of_one_stream(
    blank: State, members: dict[str, int], kept: Collection[str]
) -> tuple[State, tuple[NDArray[np.uint8], ...]]:
    """A small copy of a state with one blank stream, and the memory that the stages may change.

    It has room for so many patients and groups in the components that are `kept`.
    """
    arrays = {name: np.array(getattr(blank, name)) for name in State._fields}
    for name, component in COMPONENTS.items():
        count = members[component.per] + 1 if name in kept else 2 * (name in GROWING)
        arrays[name] = np.zeros(max(count, 1), DTYPES[name])
    memory = tuple(array.view(np.uint8) for name, array in arrays.items() if name != "models")
    arrays["alarms"] = np.zeros(SPARE, DTYPES["alarms"])
    return pin(State._make(arrays.values())), memory


@formula
def forget_ended_alarms(state: State) -> None:
    """Make room in the log, where nobody is to read it."""
    state.sizes[len(GROWING) - 1]["used"] = 0


@formula
def take_record(state: State, component: int) -> int:
    """The index of a blank record of a component, given its place in `GROWING`."""
    size = state.sizes[component]
    size["used"] += 1
    return size["used"] - 1


@formula
def has_room(state: State, components: int) -> bool:
    """Whether some components have records to spare, given a bit for each place in `GROWING`."""
    room = True
    for at in range(len(state.sizes)):
        size = state.sizes[at]
        room &= (size["used"] + SPARE <= size["capacity"]) | (components >> at & 1 == 0)
    return room
