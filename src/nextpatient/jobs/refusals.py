"""Says so when a stream refuses most of its rows, which each row's own status does too quietly."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.analysis.statuses import TAKEN, refusals_in
from nextpatient.engine.arrays import filled
from nextpatient.settings import STATUSES, Settings

_FIRST_WARNING = 10
_MOST_STREAMS = 10_000
_REMEDIES = {
    "wrong_unit": "A stray first result may have decided its unit: set expected_unit, and "
    "unit_factors for the others (on a store, with `nextpatient rebuild`).",
    "invalid": "Check how its values are written, and that valid_range and transform suit them.",
}

_log = logging.getLogger("nextpatient")


class Refusals:
    """Warns when a stream's refused rows lead its used ones by 10, then by 100, and so on.

    The warning does not name the key, which may be a patient.
    """

    def __init__(self, statuses: Sequence[str] = tuple(_REMEDIES)) -> None:
        self._leads: dict[str, dict[tuple[Any, ...], int]] = {status: {} for status in statuses}

    def add(self, results: pa.RecordBatch, statuses: pa.Array, roles: Settings) -> None:
        """Follow a batch of results, given the status that each was given."""
        codes = filled(statuses, 0)
        for status, leads in self._leads.items():
            if not leads and STATUSES.index(status) not in codes:
                continue
            if len(leads) > _MOST_STREAMS:
                leads.clear()
            refused = refusals_in(codes, results[roles.value]) == STATUSES.index(status)
            gains = refused.astype(np.int8) - np.isin(codes, [*map(STATUSES.index, TAKEN)])
            keys = {f"key {place}": results[name] for place, name in enumerate(roles.key)}
            by_key = pa.table(keys | {"gain": gains}).group_by(list(keys), use_threads=False)
            for row in by_key.aggregate([("gain", "sum")]).to_pylist():
                key = tuple(row[name] for name in keys)
                before = leads.pop(key, 0)
                if (lead := before + (row["gain_sum"] or 0)) > 0:
                    leads[key] = lead
                if lead >= _FIRST_WARNING and len(str(lead)) > len(str(before)):
                    _log.warning(
                        f"A stream is refusing most of its rows: of late, {lead:,} more were "
                        f"{status} than were used. {_REMEDIES[status]}"
                    )
