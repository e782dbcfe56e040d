"""What was sent, as the rows that a store takes. The readers are those of files."""

import dataclasses
import functools
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError
from nextpatient.formats import clinical
from nextpatient.formats.inputs import Input
from nextpatient.formats.readers import open_table
from nextpatient.formats.roles import read_roles, refuse_passed_over, role_readers
from nextpatient.formats.table import Chunk, Table, joined
from nextpatient.formats.times import TimeReader
from nextpatient.service import sizes
from nextpatient.service.limits import RefusedError
from nextpatient.settings import ROLES, Settings
from nextpatient.updater.roles import PassedOver, find_roles, role_columns

# A browser sends text/plain and forms to any site without asking it first, so they are not here.
MEDIA_TYPES = {
    "application/json": "json",
    "application/x-ndjson": "json",
    "application/jsonl": "json",
    "application/fhir+json": "fhir",
    "application/fhir+ndjson": "fhir",
    "text/csv": "csv",
    "text/tab-separated-values": "csv",
    "application/vnd.apache.arrow.stream": "arrow",
    "application/vnd.apache.arrow.file": "arrow",
}

_NAME = "the body"
_YEAR_FIRST = r"^\d{4}"
_CHARSET = re.compile(r'charset="?([\w-]+)', re.IGNORECASE)


class Delivery(NamedTuple):
    """Rows as they were sent, their columns that have a role, and settings that say which."""

    original: pa.RecordBatch
    results: pa.RecordBatch
    roles: Settings


def format_of(content_type: str) -> str:
    """The format that a Content-Type names."""
    if kind := MEDIA_TYPES.get(content_type.partition(";")[0].strip().lower()):
        return kind
    raise RefusedError(415, f"set the header Content-Type to one of {', '.join(MEDIA_TYPES)}")


class Bodies:
    r"""Reads bodies under a store's settings. Any field but a key and the value may be absent.

    Examples
    --------
    >>> bodies = Bodies(Settings.parse(key="analyte", unit="unit"))
    >>> bodies.read(b"Analyte;Value\nK;4,1\n", "text/csv").results.to_pylist()
    [{'analyte': 'K', 'value': 4.1}]
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._roles_of = functools.lru_cache(64)(self._find_roles)
        self._reading = functools.lru_cache(64)(settings.replace)
        # The metrics count statuses, whichever columns the answers have.
        self.columns = settings.columns and tuple(dict.fromkeys((*settings.columns, "status")))
        own = settings.key and set(settings.key) <= set(clinical.SCHEMA.names)
        self._clinical = self._with(clinical.ROLES | ({"key": settings.key} if own else {}))
        self._clinical_names = [*role_columns(self._clinical)]
        self._not_clinical = [n for n in self._clinical_names if n not in clinical.SCHEMA.names]

    def of_clinical(self, batch: pa.RecordBatch) -> Delivery:
        """The rows of HL7 or FHIR results."""
        sizes.check_rows(batch.num_rows, 1)
        results = batch.select([n for n in self._clinical_names if n not in self._not_clinical])
        for name in self._not_clinical:
            results = results.append_column(name, pa.nulls(len(batch), pa.string()))
        return Delivery(batch, results, self._clinical)

    def read(self, body: bytes, content_type: str) -> Delivery:
        """All the rows of a body in their order, or else a refusal."""
        kind, body = format_of(content_type), sizes.unzipped(body)
        if kind == "json":
            sizes.check_json(body)
        elif kind == "arrow":
            sizes.check_arrow(body)
        charset = _CHARSET.search(content_type)
        encoding = charset[1] if charset else self._settings.encoding
        settings = self._reading(input_format=kind, encoding=encoding)
        table = open_table(Input(body, _NAME), settings)

        chunks, count = [], 0
        for chunk in table.batches():
            chunks.append(chunk)
            sizes.check_rows(count := count + len(chunk.batch), len(table.schema))
        whole = joined(chunks)
        if table.clinical:
            return self.of_clinical(whole.batch)
        roles, sources = self._roles_of(tuple(table.schema.names))
        refuse_passed_over(PassedOver(), table, whole, sources, roles)
        readers = role_readers(table, sources, roles.value, settings.decimal)
        if roles.time and (column := sources[roles.time]):
            readers[roles.time] = functools.partial(_times, table, column, settings)
        return Delivery(whole.batch, read_roles(whole, readers), roles)

    def _find_roles(self, names: tuple[str, ...]) -> tuple[Settings, dict[str, str | None]]:
        """The roles that some columns have, and the column for each name. None is all nulls."""
        settings = self._settings
        found = find_roles(settings, names, _NAME, required=())
        named = {role: getattr(found.settings, role) for role in ROLES}
        present = {role for role, name in named.items() if found.columns.get(name)}
        # A withdrawal has no value, and a status with no id must not go unread.
        needed = {"value", "id"} if "result_status" in present else set()
        for name in (*settings.key, *([] if needed else [named["value"]])):
            if not found.columns.get(name):
                raise InputError(
                    f"{_NAME} has no field {name!r}, which this store needs in every result. "
                    f"Its fields are {', '.join(repr(each[:60]) for each in names[:40])}"
                )
        stated = present | needed | {role for role, name in named.items() if name == ""}
        roles = self._with({"key": settings.key} | {role: named[role] for role in stated})
        return roles, {name: found.columns.get(name) for name in role_columns(roles)}

    def _with(self, roles: dict[str, object]) -> Settings:
        # Not validated alone: the store lays these over its own settings, and checks the whole.
        case_mix = self._settings.adjust_for
        return Settings.model_construct(None, **roles, adjust_for=case_mix, columns=self.columns)


def _times(table: Table, column: str, settings: Settings, whole: Chunk) -> pa.Array:
    """Dates whose order is in doubt are read here, where the whole body can settle it or fail."""
    if pa.types.is_temporal(table.schema.field(column).type):
        return whole.batch.column(column)
    if not pc.match_substring_regex(texts := whole.labels(column), _YEAR_FIRST).false_count:
        return texts
    # As in HL7, a result counts even if its time is blank or is no time at all.
    return TimeReader(dataclasses.replace(table, clinical=True), column, settings, {}).read(whole)
