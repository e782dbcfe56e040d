"""A withdrawn FHIR panel takes its components with it, even those that it does not list.

A component's id is that of its panel, then ``#``. Only ids of the forms that FHIR gives are read
so: in any other, ``#`` means nothing.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.ledger.rules import WITHDRAWAL
from nextpatient.model.types import Codes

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
    is_part = pc.match_substring(ids, PART).fill_null(False).to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(is_part | (stages == WITHDRAWAL))
    names = ids.take(rows).to_pylist() if len(rows) else []
    found = zip(rows.tolist(), names, strict=True)
    return [(row, name) for row, name in found if name and is_fhir(name)]


class Panels:
    """The components of each panel so far, and what has been withdrawn."""

    def __init__(self) -> None:
        self._parts: defaultdict[bytes, dict[bytes, None]] = defaultdict(dict)
        self._withdrawn: set[bytes] = set()

    def implied(self, rows: list[tuple[int, bytes]], stages: Codes) -> list[tuple[int, bytes]]:
        """Follow the `concerned` rows, and list each component to withdraw before one of them."""
        implied = []
        for row, name in rows:
            panels = panels_of(name)
            for panel in panels:
                self._parts[panel][name] = None
            parts = [name] if self._withdrawn.intersection(panels) else []
            if stages[row] == WITHDRAWAL:
                self._withdrawn.add(name)
                parts = [*self._parts.get(name, ())]
            implied += [(row, part) for part in parts if part not in self._withdrawn]
            self._withdrawn.update(parts)
        return implied
