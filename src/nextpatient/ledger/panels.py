"""A withdrawn FHIR panel takes its components with it, even those that it does not list.

A new version of a panel also withdraws the components that it no longer has.

A component's id is that of its panel, then ``#``. Only ids of the forms that FHIR gives are read
so: in any other, ``#`` means nothing.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.ledger.entries import blank_entries
from nextpatient.ledger.origins import Origin
from nextpatient.ledger.rules import REVISED_LATER, WITHDRAWAL, Entry, is_stamped, order_of
from nextpatient.model.types import Codes, Record, Records

PART = b"#"

_FHIR_FORMS = (b"Observation/", b"DiagnosticReport/", b"urn:", b"http://", b"https://")


def panels_of(name: bytes) -> list[bytes]:
    """The ids of all that a result is a part of.

    Examples
    --------
    >>> panels_of(b"Observation/7#8480-6"), panels_of(b"tube#7")
    ([b'Observation/7'], [])
    """
    parts = name.split(PART)
    return [PART.join(parts[:count]) for count in range(1, len(parts)) if is_fhir(name)]


def is_fhir(name: bytes) -> bool:
    """Whether an id has one of the forms that FHIR gives."""
    return name.startswith(_FHIR_FORMS)


def concerned(ids: pa.Array, stages: Codes) -> list[tuple[int, bytes]]:
    """The position and id of each row that is a FHIR component or a FHIR withdrawal."""
    if WITHDRAWAL not in stages.tobytes() and PART not in bytes(ids.buffers()[2] or b""):
        return []
    is_part = pc.match_substring(ids, PART).fill_null(False).to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(is_part | (stages == WITHDRAWAL))
    names = ids.take(rows).to_pylist() if len(rows) else []
    found = zip(rows.tolist(), names, strict=True)
    return [(row, name) for row, name in found if name and is_fhir(name)]


class Panels:
    """The components of each panel so far, its newest version, and its withdrawals."""

    def __init__(self) -> None:
        self._parts: defaultdict[bytes, dict[bytes, None]] = defaultdict(dict)
        self._newest: dict[bytes, Entry] = {}
        self._withdrawals: defaultdict[bytes, dict[bytes, Records]] = defaultdict(dict)

    def implied(
        self, ids: pa.Array, entries: Records, origins: Sequence[Origin | None] = ()
    ) -> list[tuple[int, bytes, Records]]:
        """Follow some rows, and list each withdrawal of a component to go before one of them.

        It has the stamps of the panel's version, so a later version of the component still stands.
        """
        implied = []
        for row, name in concerned(ids, entries["stage"]):
            entry, origin = entries[row].copy(), origins[row] if origins else None
            for panel in panels_of(name):
                newest = self._newest.setdefault(panel, entry)
                if order_of(entry, newest) == REVISED_LATER or not is_stamped(newest):
                    self._newest[panel] = entry
                if name not in self._parts[panel]:
                    self._parts[panel][name] = None
                    earlier = [*self._withdrawals.get(panel, {}).values()]
                    if origin and origin.part and order_of(newest, entry) == REVISED_LATER:
                        earlier.append(_withdrawal_like(newest))
                    if entry["stage"] == WITHDRAWAL:  # The row itself may be that withdrawal.
                        earlier = [each for each in earlier if order_of(each[0], entry)]
                    implied += [(row, name, withdrawal) for withdrawal in earlier]
            if entry["stage"] == WITHDRAWAL:
                withdrawal = _withdrawal_like(entry)
                self._withdrawals[name][withdrawal.tobytes()] = withdrawal
                implied += [(row, part, withdrawal) for part in self._parts.get(name, ())]
            elif origin and origin.parts and is_stamped(entry):
                panel = name.removesuffix(origin.part.encode())
                listed = {panel + part.encode() for part in origin.parts}
                dropped = (part for part in self._parts[panel] if part not in listed)
                implied += [(row, part, _withdrawal_like(entry)) for part in dropped]
        return implied


def _withdrawal_like(entry: Record) -> Records:
    withdrawal = blank_entries(1)
    withdrawal["stage"] = WITHDRAWAL
    for field in ("patient", "revised", "edition", "remainder", "sent"):
        withdrawal[field] = entry[field]
    return withdrawal
