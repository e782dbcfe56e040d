"""The monitor's alarms as a table."""

from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.emission import labels_of
from nextpatient.engine.rows import Slots
from nextpatient.model.monitor.change import ESTIMATES
from nextpatient.model.types import Records

_FADED = 0.01  # The share of a forecast's weight below which old results no longer matter.


def listed(alarms: Records, owners: Slots, state: Any) -> pa.Table:
    """Some alarms, given the slot of each."""
    dropped = state.monitor["dropped"][owners]
    since = dropped + state.moments["count"][owners] - alarms["start"] + 1
    fading = state.models["decay"][state.headers["model"][owners]] ** since
    return pa.table(
        {
            "n": alarms["n"],
            "kind": pa.DictionaryArray.from_arrays(
                alarms["kind"].astype(np.int8), labels_of("alarm")
            ),
            "start": alarms["start"],
            **{name: pa.array(alarms[name], from_pandas=True) for name in ESTIMATES},
            "mixed": (dropped + 1 < alarms["start"]) & (fading > _FADED),
        }
    )
