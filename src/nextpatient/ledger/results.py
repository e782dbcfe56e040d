"""Input columns as the ledger takes them: as reported, each with its id and its stage."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import texts_of
from nextpatient.engine.layout import Slots
from nextpatient.engine.monitors import patients_of
from nextpatient.engine.rows import Rows, codes_of, values_of
from nextpatient.engine.streams import Streams
from nextpatient.ledger.rules import CORRECTION, FINAL, PRELIMINARY, UNKNOWN, WITHDRAWAL
from nextpatient.model.types import Codes
from nextpatient.settings import Settings
from nextpatient.updater.tables import value_column, whole

# The letters are those of HL7's table 0085, for OBX-11.
_SPELLINGS = {
    FINAL: "f b v u n final finalised finalized verified validated authorised authorized",
    PRELIMINARY: "p r s i o preliminary prelim partial pending provisional interim registered",
    CORRECTION: "c a corrected correction amended amendment revised",
    WITHDRAWAL: "x d w withdrawn cancelled canceled deleted retracted enteredinerror",
}
_STAGES = {"": FINAL} | {
    word: stage for stage, words in _SPELLINGS.items() for word in words.split()
}


class Results(NamedTuple):
    """Rows with no factor applied, in arrays of full length that may be written to."""

    rows: Rows
    stages: Codes
    ids: pa.Array


def stage_of(status: str | None) -> int:
    """What a `result_status` means. A row that has none is final.

    Examples
    --------
    >>> stage_of("Entered in error") == stage_of("W") == WITHDRAWAL
    True
    """
    return _STAGES.get(re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", (status or "").strip().lower()), UNKNOWN)


def results_of(table: pa.Table | pa.RecordBatch, settings: Settings, streams: Streams) -> Results:
    """Read the columns that `settings` name, and open a stream for each new key."""
    name = value_column(settings, table.schema.names)
    count, (values, kinds) = len(table), values_of(whole(table, name), name)

    def coded(name: str | None, code: Callable[[str | None], int]) -> Slots:
        return codes_of(whole(table, name), code) if name and count else np.zeros(count, np.uint32)

    keys = [whole(table, name) for name in settings.key]
    patient = settings.patient
    rows = Rows(
        values.copy(),
        kinds.copy() if len(kinds) else np.zeros(count, np.int8),
        streams.open(keys) if keys and count else np.zeros(count, np.uint32),
        coded(settings.unit, streams.units.code),
        patients_of(whole(table, patient)) if patient else np.zeros(count, np.int64),
    )
    ids = texts_of(whole(table, settings.id)) if settings.id else pa.nulls(count, pa.large_binary())
    return Results(rows, coded(settings.result_status, stage_of).astype(np.int8), ids)
