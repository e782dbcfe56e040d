"""What the page says of the results behind an alarm, however many there are."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.formats.rendering import json_objects
from nextpatient.service.wording import with_units_shown

MOST_ROWS = 200


def digest(batches: Iterable[pa.RecordBatch]) -> dict[str, Any]:
    """The counts of a rerun list, with the first rows of those that raised it and of the others.

    One patient who is tested again and again can raise an alarm with no fault of the analyser, so
    those that raised it are counted apart.
    """
    raised, listed, marks = _Tally(), _Tally(), Counter[str]()
    rows: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    for batch in batches:
        listed.add(batch)
        raised.add(batch.filter(batch["raised_it"]))
        marks.update(batch["after_mark"].drop_null().to_pylist())
        for raised_it, kept in rows.items():
            own = batch.filter(pc.equal(batch["raised_it"], raised_it))
            kept += with_units_shown(json_objects(own[: MOST_ROWS - len(kept)]))
    return {
        "raised": raised.counts() | {"rows": rows[True]},
        "listed": listed.counts() | {"rows": rows[False]},
        "marks": [{"note": note, "results": count} for note, count in marks.items()],
    }


class _Tally:
    def __init__(self) -> None:
        self._results = self._rerun = 0
        self._patients = Counter[str]()

    def add(self, rows: pa.RecordBatch) -> None:
        self._results += len(rows)
        self._rerun += len(rows) - rows["rerun"].null_count
        self._patients.update(rows["patient"].drop_null().to_pylist())

    def counts(self) -> dict[str, Any]:
        patient, most = next(iter(self._patients.most_common(1)), (None, 0))
        counts = {"results": self._results, "rerun": self._rerun, "patients": len(self._patients)}
        return counts | {"commonest_patient": patient, "from_commonest": most}
