"""The named components of a stream's state.

Files, the store and Spark all keep a component under its name, and its records by field name. A
component or a field that an older file lacks starts as zeros, which always mean "nothing learned".
"""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nextpatient.engine.rows import BLOCK_ROWS
from nextpatient.engine.storage import Log, OnDemand, PerMember, PerStream
from nextpatient.model.calibration import COUNTS, TABLE
from nextpatient.model.censoring import LIMITS
from nextpatient.model.conjugate import MOMENTS
from nextpatient.model.marks import formula
from nextpatient.model.monitor.alarm import ALARM
from nextpatient.model.monitor.baseline import GROUP
from nextpatient.model.monitor.residuals import RESIDUALS
from nextpatient.model.monitor.watch import WATCH
from nextpatient.model.patients import PATIENT, POPULATION
from nextpatient.model.plausibility import SCREEN
from nextpatient.model.regime import REGIME, SET_ASIDE
from nextpatient.model.types import Record


class Component(NamedTuple):
    """A part of the state, which exists only if all the settings that it `needs` are set.

    `traced` names the numbers that the step notes from it for each row, for columns to use.
    """

    dtype: np.dtype[np.void]
    storage: type[PerStream] = PerStream
    needs: tuple[str, ...] = ()
    traced: str = ""


_CALIBRATE, _PATIENT, _MONITOR = ("calibrate",), ("patient",), ("monitor",)

COMPONENTS = {
    "moments": Component(MOMENTS, traced="n effective_n mean squares"),
    "limits": Component(LIMITS, OnDemand),
    "screen": Component(SCREEN),
    "counts": Component(COUNTS, PerStream, _CALIBRATE, "counted above below"),
    "table": Component(
        TABLE,
        OnDemand,
        _CALIBRATE,
        "trust least_lower most_lower least_median most_median least_upper most_upper",
    ),
    "population": Component(POPULATION, PerStream, _PATIENT),
    "patients": Component(
        PATIENT,
        PerMember,
        _PATIENT,
        "own_p_exceed own_p_below own_lower own_upper patient_pit patient_previous",
    ),
    "monitor": Component(WATCH, PerStream, _MONITOR, "drift_score alarm drift"),
    "baseline": Component(GROUP, PerStream, _MONITOR),
    "groups": Component(GROUP, PerMember, (*_MONITOR, "adjust_for")),
    "residuals": Component(RESIDUALS, PerStream, _MONITOR + _PATIENT),
    "alarms": Component(ALARM, Log, _MONITOR),
    "regime": Component(REGIME, PerStream, _MONITOR, "since_effective_n since_mean since_squares"),
    "set_aside": Component(SET_ASIDE, OnDemand, _MONITOR + _CALIBRATE),
}

OF_ROW = ("status", "value", "kind", "y", "weight_before", "mean_before", "squares_before")
"""What the step notes of the row itself, and of the forecast that it is scored against."""


def traced_by(components: Iterable[str]) -> list[str]:
    """The names of all the numbers that the step can note for a row, given its components."""
    return ["model", *OF_ROW, *" ".join(COMPONENTS[name].traced for name in components).split()]


SIZES = {name: place for place, name in enumerate(COMPONENTS)}
"""Where each component has its record in `State.sizes`."""

HEADER = np.dtype(
    [("model", "<u4"), ("unit", "<u4")]
    + [(name, "<u4") for name, component in COMPONENTS.items() if component.storage is OnDemand]
)
"""The numbers by which this process finds a stream's model, its unit and its records."""

State = namedtuple("State", ["models", "headers", "sizes", *COMPONENTS])  # type: ignore[misc]
"""All that the step works on: an array of records for each name, or None if it does not exist."""

Stream = tuple[int, Record, Record]
"""The stream that a row belongs to: its slot, its header and its model."""


@formula
def take_record(state: Any, component: int) -> int:
    """The index of a blank record of a component, given the component's place in `SIZES`."""
    size = state.sizes[component]
    size["used"] += 1
    return int(size["used"] - 1)


@formula
def has_room(state: Any) -> bool:
    """Whether every component has enough spare records for a block of rows."""
    room = True
    for size in state.sizes:
        room &= size["used"] + BLOCK_ROWS <= size["capacity"]
    return room
