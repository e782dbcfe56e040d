"""The one input path: any files in, the same Arrow batches out."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.threads import read_ahead
from nextpatient.errors import InputError, SettingsError
from nextpatient.formats import ordering
from nextpatient.formats.inputs import Input, Readable
from nextpatient.formats.readers import clinical_roles, open_table
from nextpatient.formats.roles import read_roles, refuse_passed_over, role_readers
from nextpatient.formats.table import Chunk, Table, line_numbers
from nextpatient.formats.texts import as_text, empty_as_null
from nextpatient.formats.times import TimeReader
from nextpatient.settings import Settings
from nextpatient.updater.notation import unmistakable
from nextpatient.updater.roles import (
    PassedOver,
    columns_for,
    implied_roles,
    matches,
    role_columns,
    value_column,
)


@dataclass(frozen=True)
class Part:
    """Some rows of the input, both as they were and as the updater takes them.

    Attributes
    ----------
    original : pyarrow.RecordBatch
        The input's columns. Those of a text file or a workbook are text, as written.
    results : pyarrow.RecordBatch
        The columns that have a role, under their names in `Source.settings`.
    where : callable
        Gives the place of a row of this part, such as ``lab.csv line 17``.
    progress : float or None
        The fraction of the input that this part and those before it hold.
    """

    original: pa.RecordBatch
    results: pa.RecordBatch
    where: Callable[[int], str]
    progress: float | None


def read(
    sources: Readable | Sequence[Readable], settings: Settings | None = None, /, **changes: Any
) -> "Source":
    r"""Open laboratory exports in any format, to be read as one.

    Parameters
    ----------
    sources : path, "-", binary file, or a sequence of these
        The files, or folders of Parquet files, in order. "-" is standard input.
    settings : Settings, optional
        Which columns have which roles, and anything that the files leave in doubt.
    **changes
        Settings as keyword arguments, which beat `settings`.

    Raises
    ------
    InputError
        If a file cannot be read without guessing, now or when its rows are reached.

    Examples
    --------
    >>> from io import BytesIO
    >>> export = BytesIO(b"Daily export\n\nAnalyte;Value\nNA;141,5\nCRP;<0,5\n")
    >>> source = read(export, key="analyte")
    >>> source.names
    ('input',)
    >>> (part,) = source.parts()
    >>> part.results.to_pydict()
    {'analyte': ['NA', 'CRP'], 'value': ['141.5', '<0.5']}
    >>> part.where(1)
    'input line 5'
    """
    if settings is None:
        settings = Settings.parse(**changes)
    elif changes:
        settings = settings.replace(**changes)
    alone = isinstance(sources, str | bytes | os.PathLike) or not isinstance(sources, Sequence)
    listed: Any = [sources] if alone else sources
    if not listed:
        raise InputError("there is nothing to read: name a file, or - for standard input")
    return Source([Input(source) for source in listed], settings)


class Source:
    """Files that `read` has opened. Iterating gives the batches that the updater takes.

    Attributes
    ----------
    names : tuple of str
        What messages call each input: its path, "standard input", or an open file's name.
    settings : Settings
        The settings, with the names of the columns that were left to the files.
    schema : pyarrow.Schema
        That of every `Part.original`: each column that any file has.
    """

    def __init__(
        self, inputs: Sequence[Input], settings: Settings, *, time_given: bool = True
    ) -> None:
        self.names = tuple(source.name for source in inputs)
        self._again = partial(Source, inputs, time_given=time_given), settings
        inputs = [file for source in inputs for file in source.files or [source]]
        self._tables = [open_table(source, settings) for source in inputs]
        self._ends = np.cumsum([0, *(max(source.size, 1) for source in inputs)])
        first = self._tables[0]
        # Messages keep their order unless the user asks, as the last correction is the right one.
        self._sort = bool(settings.time) and (time_given or not first.clinical)
        names = [name for table in self._tables for name in table.schema.names]
        implied = clinical_roles(settings) if first.clinical else implied_roles(settings, names)
        if settings.value is None and "value" not in implied:
            implied["value"] = value_column(settings, first.schema.names)
        self.settings = settings.replace(**implied) if implied else settings
        if self.settings.value == self.settings.time:
            raise SettingsError(f"{self.settings.time!r} cannot be both value and time")
        self._roles = role_columns(self.settings)
        self._columns: list[Any] = [
            columns_for(self.settings, table.schema.names, table.name) for table in self._tables
        ]
        self.schema, self._own_names = _united(self._tables)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (part.results for part in self.parts())

    def with_settings(self, **changes: Any) -> "Source":
        """The same files, read with some other settings."""
        opened, settings = self._again
        return opened(settings.replace(**changes))

    def parts(self) -> Iterator[Part]:
        """All the rows, in time order if `time` is set. There is always at least one part."""
        ordered = not self._sort or ordering.in_order(self._times())
        return read_ahead(self._as_they_come() if ordered else self._sorted())

    def unit_counts(self) -> Counter[tuple[str, ...]]:
        """How many numbers there are for each key and unit. The unit is the last of each tuple."""
        counts: Counter[tuple[str, ...]] = Counter()
        value, names = self.settings.value or "", [*self.settings.key, self.settings.unit or ""]
        for table, columns in zip(self._tables, self._columns, strict=True):
            for rows in read_ahead(rows for rows in table.rows()):
                labels = {str(at): rows.labels(columns[name]) for at, name in enumerate(names)}
                numeric = pc.match_substring_regex(as_text(rows.batch[columns[value]]), r"\d")
                groups = pa.table(labels).filter(numeric).drop_null().group_by(list(labels))
                for row in groups.aggregate([([], "count_all")]).to_pylist():
                    counts[tuple(row[name] for name in labels)] += row["count_all"]
        return counts

    def _times(self) -> Iterator[pa.Array]:
        kinds: dict[bool, str] = {}
        for table, columns in zip(self._tables, self._columns, strict=True):
            reader = TimeReader(table, columns[self.settings.time or ""], self.settings, kinds)
            yield from map(reader.read, read_ahead(rows for rows in table.rows()))
            reader.finish()

    def _read(self) -> Iterator[tuple[int, Chunk, pa.RecordBatch]]:
        """The number of a file, some of its rows under the shared schema, and their results."""
        settings, passed_over = self.settings, PassedOver()
        kinds: dict[bool, str] = {}
        for index, (table, columns) in enumerate(zip(self._tables, self._columns, strict=True)):
            readers, clock = role_readers(table, columns, settings.value, settings.decimal), None
            if settings.time:
                clock = TimeReader(table, columns[settings.time], settings, kinds)
                readers[settings.time] = clock.read
            for rows in table.batches():
                refuse_passed_over(passed_over, table, rows, columns, settings)
                results = read_roles(rows, readers)
                if clock and not table.clinical:
                    results = _if_timed(results, settings)
                yield index, rows._replace(batch=self._widened(index, rows.batch)), results
            if clock:
                clock.finish()
        if pages := [page for table in self._tables for page in table.pages]:
            from nextpatient.formats.clinical import missing_pages

            if sentence := missing_pages(pages):
                raise InputError(sentence)

    def _widened(self, index: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch.schema == self.schema:
            return batch
        columns = []
        for field in self.schema:
            own = self._own_names[index].get(field.name)
            column = pa.nulls(len(batch), field.type) if own is None else batch.column(own)
            columns.append(column if column.type == field.type else as_text(column))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _as_they_come(self) -> Generator[Part, None, None]:
        for index, rows, results in self._read():
            start, end = self._ends[index : index + 2] / self._ends[-1]
            done = None if rows.progress is None else float(start + (end - start) * rows.progress)
            yield Part(rows.batch, results, partial(_where, self._tables[index], rows.lines), done)

    def _sorted(self) -> Generator[Part, None, None]:
        value, time = self.settings.value, self.settings.time
        labels = [name for name in self._roles if name not in (value, time)]

        def packed() -> Iterator[pa.RecordBatch]:
            for index, rows, results in self._read():
                values, count = results.column(value), len(results)
                plain = values.type == pa.float64()
                columns = [
                    results.column(time),
                    pa.array(np.full(count, index, np.int32)),
                    pa.array(line_numbers(rows.lines)),
                    values if plain else pa.nulls(count, pa.float64()),
                    pa.nulls(count, pa.string()) if plain else values,
                    *results.select(labels).columns,
                    *rows.batch.columns,
                ]
                yield pa.RecordBatch.from_arrays(columns, [""] * len(columns))

        for batch, done in ordering.by_first_column(packed()):
            times, files, lines, values, texts, *rest = batch.columns
            if texts.null_count < len(texts):
                values = pc.coalesce(texts, unmistakable(as_text(values)))
            named = {value: values, time: times} | dict(zip(labels, rest, strict=False))
            results = pa.RecordBatch.from_arrays([named[n] for n in self._roles], list(self._roles))
            original = pa.RecordBatch.from_arrays(rest[len(labels) :], schema=self.schema)
            yield Part(original, results, partial(self._where_sorted, files, lines), done)

    def _where_sorted(self, files: pa.Array, lines: pa.Array, row: int) -> str:
        return self._tables[int(files[row].as_py())].where(lines[row].as_py())


def _where(table: Table, lines: Any, row: int) -> str:
    return table.where(lines[row])


def _if_timed(results: pa.RecordBatch, settings: Settings) -> pa.RecordBatch:
    """A result with no place in time order becomes text that says so, and is then invalid."""
    if not (times := results[settings.time]).null_count:
        return results
    texts = empty_as_null(unmistakable(as_text(results[settings.value])))
    untimed = pc.binary_join_element_wise(texts, "with no readable time", " ")
    place = results.schema.get_field_index(settings.value)
    return results.set_column(place, settings.value, pc.if_else(times.is_valid(), texts, untimed))


def _united(tables: Sequence[Table]) -> tuple[pa.Schema, list[dict[str, str]]]:
    """Every column of any table, as text where types differ, and each table's own name for it."""
    types: dict[str, pa.DataType] = {}
    own_names = []
    for table in tables:
        own: dict[str, str] = {}
        spare = [name for name in types if name not in table.schema.names]
        for field in table.schema:
            alike = [] if field.name in types else matches(field.name, spare)
            name = next((name for name in alike if name not in own), field.name)
            own[name] = field.name
            types[name] = field.type if types.get(name, field.type) == field.type else pa.string()
        own_names.append(own)
    return pa.schema(list(types.items())), own_names
