"""The named components of a stream's state.

Files, the store and Spark all keep a component under its name, and its records by field name. A
component or a field that an older file lacks starts as zeros, which always mean "nothing learned".
"""

from collections import namedtuple
from typing import NamedTuple

import numpy as np

from nextpatient.engine.storage import Log, OnDemand, PerStream
from nextpatient.model.censoring import LIMITS
from nextpatient.model.conjugate import MOMENTS
from nextpatient.model.monitor.change import ALARM
from nextpatient.model.monitor.watch import WATCH
from nextpatient.model.patients import WARD


class Component(NamedTuple):
    """A part of the state, which exists only if all the settings that it `needs` are set.

    `traced` names the numbers that the step notes from it for each row, for columns to use.
    """

    dtype: np.dtype[np.void]
    storage: type[PerStream] = PerStream
    needs: tuple[str, ...] = ()
    traced: str = ""


COMPONENTS = {
    "moments": Component(
        MOMENTS, traced="n effective_n mean squares weight_before mean_before squares_before"
    ),
    "limits": Component(LIMITS, OnDemand),
    "monitor": Component(WATCH, needs=("monitor",), traced="drift_score alarm"),
    "ward": Component(WARD, needs=("monitor", "patient")),
    "alarms": Component(ALARM, Log, ("monitor",)),
}

TRACED = "status value kind y model"
"""What the step notes of each row, besides what the components name."""

SIZES = {name: place for place, name in enumerate(COMPONENTS)}
"""Where each component has its record in `State.sizes`."""

HEADER = np.dtype(
    [("model", "<u4"), ("unit", "<u4")]
    + [(name, "<u4") for name, component in COMPONENTS.items() if component.storage is OnDemand]
)
"""The numbers by which this process finds a stream's model, its unit and its records."""

State = namedtuple("State", ["models", "headers", "sizes", *COMPONENTS])  # type: ignore[misc]
"""All that the step works on: an array of records for each name, or None if it does not exist."""
