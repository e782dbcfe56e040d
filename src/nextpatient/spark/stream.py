"""Streaming frames: keys are hashed into buckets, and Spark keeps one state for each bucket."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nextpatient.errors import SettingsError, StateError
from nextpatient.spark import bucket
from nextpatient.spark.bucket import ROW
from nextpatient.spark.plan import Plan
from nextpatient.spark.share import fields_of
from nextpatient.spark.states import Start, joined
from nextpatient.updater import serial
from nextpatient.updater.updater import ConjugateNormalUpdater

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import Column, DataFrame, SparkSession
    from pyspark.sql.streaming.state import GroupState

BUCKETS = 64
_MOST_BUCKETS = 1_000_000
_OPERATOR = "applyInPandasWithState"

# Spark hands a stream to Python through pandas, which rounds long integers beside a null, takes
# NaN for null, and confuses the hour that repeats when clocks go back. So rows travel as text.
_EXACT_JSON = {
    "timeZone": "UTC",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
    "mode": "FAILFAST",
}


def forecast(df: "DataFrame", plan: Plan, columns: tuple[str, ...], buckets: int) -> "DataFrame":
    """A frame with the aliases of a plan, and the emitted columns after them."""
    from pyspark.sql import functions as sql
    from pyspark.sql.types import StringType, StructField, StructType

    if type(buckets) is not int or not 1 <= buckets <= _MOST_BUCKETS:
        raise SettingsError(f"buckets cannot be {buckets!r}: give 1 to {_MOST_BUCKETS:,}")
    plan = replace(plan, settings=plan.settings.replace(strict=False, columns=()))
    kinds = {alias: _arrow_type(df, plan, alias) for alias in plan.needed}
    terms = _terms(df, plan, buckets)
    keys = [df[alias].cast("string").cast("binary") for alias in plan.keys]
    number = sql.pmod(sql.xxhash64(*keys), sql.lit(buckets)) if keys else sql.lit(0)
    packed = df.select(
        number.alias("bucket"),
        _seal(terms).alias("seal"),
        sql.to_json(sql.struct(*plan.aliases), _EXACT_JSON).alias(ROW),
        *(_for_pandas(df, plan, alias).alias(alias) for alias in plan.needed),
    )
    emitted = packed.groupBy("bucket", "seal").applyInPandasWithState(
        partial(_advance, plan, terms, columns, kinds),
        StructType([StructField(ROW, StringType()), *fields_of(columns)]),
        "state binary",
        "append",
        "NoTimeout",
    )
    unpacked = emitted.withColumn(ROW, sql.from_json(ROW, df.schema, _EXACT_JSON))
    return unpacked.select(f"{ROW}.*", *columns)


def state_of(spark: "SparkSession", checkpoint: str, start: Start | None) -> ConjugateNormalUpdater:
    """The state after a checkpoint's last committed micro-batch."""
    from pyspark.errors import PySparkException

    try:
        operators = spark.read.format("state-metadata").load(checkpoint).collect()
        ours = [row.operatorId for row in operators if row.operatorName == _OPERATOR]
        if len(ours) != 1:
            raise StateError(
                f"{checkpoint} holds no forecast: give the checkpointLocation of a query "
                "that has finished a micro-batch"
            )
        stored = spark.read.format("statestore").load(checkpoint, operatorId=ours[0])
        pieces = [bytes(row.state) for row in stored.select("value.groupState.state").collect()]
    except PySparkException as error:
        raise StateError(f"Spark cannot read the checkpoint {checkpoint}: {error}") from error
    if not pieces:
        raise StateError(f"the query of {checkpoint} has had no rows, so it has no state yet")
    settings, tables = serial.parse(pieces[0], checkpoint)
    began = json.loads(bucket.terms_of(tables))["start_from"]
    if began != (start.digest if start else None):
        raise StateError(
            f"give as start_from the state that the query of {checkpoint} was given: it holds "
            "the keys that have had no row since"
            if began
            else f"the query of {checkpoint} started from nothing: leave out start_from"
        )
    return joined(settings, start, pieces)


def _terms(df: "DataFrame", plan: Plan, buckets: int) -> str:
    """All that must stay the same for as long as a checkpoint is used."""
    kinds = {alias: df.schema[alias].dataType.simpleString() for alias in plan.needed}
    terms = plan.settings.given() | {
        "buckets": buckets,
        "key_types": [kinds[alias] for alias in plan.keys],
        "order_by": [f"{name} {kinds[alias]}" for name, alias in plan.order.items()],
        "start_from": plan.start.digest if plan.start else None,
    }
    return json.dumps(terms, sort_keys=True)


def _seal(terms: str) -> "Column":
    """A null whose *type* is a digest of the terms, to be grouped by.

    A bucket can check its own state, but with other keys or another count of buckets a row may
    land in one that has none, and would start afresh unnoticed. Spark refuses a restart in which
    the type of the grouping has changed, before any row is read. It prints the names of the old
    and new fields, and does not compare them, so they carry the message.
    """
    from pyspark.sql import functions as sql
    from pyspark.sql.types import DecimalType, StructField, StructType

    digest = hashlib.sha256(terms.encode()).digest()[:5]
    kinds = [DecimalType(16 + byte // 16, byte % 16) for byte in digest]
    names = [f"nextpatient needs a new checkpoint to change any of {terms}", *"abcd"]
    return sql.lit(None).cast(StructType([*map(StructField, names, kinds)]))


def _for_pandas(df: "DataFrame", plan: Plan, alias: str) -> "Column":
    """A column in a form that pandas keeps exactly, and `_advance` casts back."""
    from pyspark.sql import functions as sql

    if plan.kinds[alias] == "double" and alias in plan.results:  # Null or NaN, it is missing.
        return df[alias]
    if plan.kinds[alias] == "timestamp":
        return sql.unix_micros(df[alias]).cast("string")
    return df[alias].cast("string")


def _arrow_type(df: "DataFrame", plan: Plan, alias: str) -> pa.DataType:
    from pyspark.sql.pandas.types import to_arrow_type

    zoned = plan.kinds[alias] == "timestamp"
    return pa.timestamp("us", "UTC") if zoned else to_arrow_type(df.schema[alias].dataType)


def _advance(
    plan: Plan,
    terms: str,
    columns: tuple[str, ...],
    kinds: dict[str, pa.DataType],
    _: Any,
    chunks: Iterable["pd.DataFrame"],
    state: "GroupState",
) -> Iterator["pd.DataFrame"]:
    batch = pa.concat_batches([_from_pandas(chunk, kinds) for chunk in chunks])
    before = bytes(state.get[0]) if state.exists else None
    emitted, after = bucket.advance(plan, terms, columns, before, batch)
    state.update((after,))
    for part in pa.Table.from_batches([emitted]).to_batches(10_000):
        yield part.to_pandas()


def _from_pandas(chunk: "pd.DataFrame", kinds: dict[str, pa.DataType]) -> pa.RecordBatch:
    columns = {ROW: pa.array(chunk[ROW], pa.large_string())}
    for alias, kind in kinds.items():
        column = pa.array(chunk[alias])
        if pa.types.is_timestamp(kind) and kind.tz:
            column = column.cast(pa.int64())
        columns[alias] = pa.nulls(len(chunk)) if pa.types.is_null(kind) else column.cast(kind)
    return pa.record_batch(columns)
