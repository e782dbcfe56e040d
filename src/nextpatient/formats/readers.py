"""Chooses the reader of a format, and imports no other."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.inputs import Input
from nextpatient.formats.spill import KeptChunks
from nextpatient.formats.table import Chunk, Table
from nextpatient.settings import Settings


def open_table(source: Input, settings: Settings) -> Table:
    """An input's rows. For a folder, those of its first file."""
    source = source.files[0] if source.files else source
    match kind := settings.input_format or source.format:
        case "csv" | "tsv":
            from nextpatient.formats.delimited import read_delimited

            return read_delimited(source, settings)
        case "parquet" | "arrow":
            from nextpatient.formats.columnar import read_columnar

            return read_columnar(source, kind)
        case "xlsx":
            from nextpatient.formats.workbook import read_workbook

            return read_workbook(source, settings)
        case "xpt" | "dataset-json":
            from nextpatient.formats.cdisc import read_dataset, read_transport

            return (read_transport if kind == "xpt" else read_dataset)(source, settings)
        case "json" | "jsonl" if source.format != "fhir":
            from nextpatient.formats.objects import read_objects

            return read_objects(source, settings)
        case _:
            from nextpatient.formats.clinical import SCHEMA

            if not source.size:
                raise InputError(f"{source.name} is empty: export it again")
            pages: list[Any] = []
            schema = SCHEMA.remove(len(SCHEMA) - 1)
            # A replay goes through the rows more than once, and to parse them is most of its time.
            kept = cache(lambda: KeptChunks(_clinical_rows(source, kind, settings.encoding, pages)))
            return Table(
                source.name, schema, lambda: kept().under(schema.names), clinical=True, pages=pages
            )


def clinical_roles(settings: Settings) -> dict[str, Any]:
    """The roles that the columns of HL7 and FHIR results have, where the settings give none."""
    from nextpatient.formats.clinical import ROLES

    return {role: column for role, column in ROLES.items() if getattr(settings, role) in (None, ())}


def _clinical_rows(
    source: Input, kind: str, encoding: str | None, pages: list[Any]
) -> Iterator[Chunk]:
    from nextpatient.formats.clinical import read_fhir, read_hl7

    pages.clear()
    with source.open() as file:
        batches: Iterator[pa.RecordBatch] = (
            read_hl7(file, source.name, encoding)
            if kind == "hl7"
            else read_fhir(file, source.name, pages)
        )
        for batch in batches:
            lines = batch.column("line").to_numpy()
            yield Chunk(batch.drop_columns("line"), lines)
