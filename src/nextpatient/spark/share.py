"""The updater of one executor's share of the keys, and what Spark is told it will emit."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nextpatient.engine.emission import schema_of
from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError, InvalidRowError
from nextpatient.spark.places import describe
from nextpatient.spark.plan import Plan
from nextpatient.updater.updater import ConjugateNormalUpdater

if TYPE_CHECKING:
    from pyspark.sql.types import StructField


class Share:
    """Some of a job's streams. It is made afresh for each attempt at a task, so a retry is exact.

    Spark sets ``OMP_NUM_THREADS`` to the cores of a task. Arrow's count of cores follows that, and
    the updater starts a second thread only where that count is above one.
    """

    def __init__(self, plan: Plan, exported: pa.RecordBatch | None = None) -> None:
        self._plan = plan
        self._updater = ConjugateNormalUpdater(plan.working)
        self.streams = self._updater.streams
        if exported is not None:
            self.streams.restore(exported)
        elif plan.start and not plan.keys:
            plan.start.lend(self.streams, 0)

    def open(self, batch: pa.RecordBatch) -> Slots:
        """The slot of each row. A key that is new here begins as the job's start has it."""
        if not self._plan.keys:
            return np.zeros(len(batch), np.uint32)
        known = self.streams.count
        slots = self.streams.open([batch[alias] for alias in self._plan.keys])
        if self._plan.start and self.streams.count > known:
            self._plan.start.lend(self.streams, known)
        return slots

    def emit(self, batch: pa.RecordBatch, columns: tuple[str, ...]) -> tuple[list[pa.Array], Slots]:
        """Learn from rows in order, and return their emitted columns and their slots."""
        if self._plan.start:
            self.open(batch)
        try:
            emitted, slots = self._updater.emit(named(batch, self._plan.roles), columns)
        except InvalidRowError as error:
            place = describe(named(batch, self._plan.order), error.row or 0)
            raise InputError(f"the row whose {place}: {error.reason}") from None
        arrays = [column.cast(_plain(column.type)) for column in emitted.columns]
        return arrays, slots if len(slots) else np.zeros(len(batch), np.uint32)


def named(batch: pa.RecordBatch, aliases: Mapping[str, str]) -> pa.RecordBatch:
    """Some columns, under the names that the user knows."""
    return pa.RecordBatch.from_arrays([batch[alias] for alias in aliases.values()], list(aliases))


def fields_of(columns: Sequence[str]) -> list["StructField"]:
    """Emitted columns in Spark's types."""
    from pyspark.sql.pandas.types import from_arrow_schema

    plain = pa.schema([(field.name, _plain(field.type)) for field in schema_of(columns)])
    return from_arrow_schema(plain).fields


def _plain(kind: pa.DataType) -> pa.DataType:
    """Spark has no dictionaries."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind
