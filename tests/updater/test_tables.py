"""Every way that a batch really comes."""

from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, InputError

VALUES = [1, None, 2, 4]
TEXTS = ["1", None, "2", "4"]
KEYS = ["a", "b", None, "a", "", "b"]

VALUE_FORMS = {
    "list": lambda: VALUES,
    "tuple": lambda: tuple(VALUES),
    "mixed list": lambda: ["1", pd.NA, 2.0, Decimal(4)],
    "list of rows": lambda: [{"value": 1}, {"note": "x"}, {"value": 2}, {"value": "4"}],
    "dict": lambda: {"value": VALUES, "other": [object()] * 4},
    "only column": lambda: pa.table({"glucose": VALUES}),
    "numpy": lambda: np.array(VALUES, float),
    "strided numpy": lambda: np.repeat(np.array(VALUES, float), 2)[::2],
    "big-endian numpy": lambda: np.array(VALUES, ">f8"),
    "masked numpy": lambda: np.ma.array([1, 9, 2, 4], mask=[0, 1, 0, 0]),
    "structured numpy": lambda: np.rec.fromarrays([np.array(VALUES, float)], names="value"),
    "slice": lambda: pa.array([9, None, 9, *VALUES, 9], pa.float64())[3:7],
    "sliced text": lambda: pa.array(["x", *TEXTS, "x"])[1:5],
    "chunks": lambda: pa.chunked_array([VALUES[:1], [], VALUES[1:]], pa.int8()),
    "float32": lambda: pa.array(VALUES, pa.float32()),
    "uint64": lambda: pa.array(VALUES, pa.uint64()),
    "decimal": lambda: pa.array(VALUES, pa.decimal128(9, 3)),
    "large string": lambda: pa.array(TEXTS, pa.large_string()),
    "string view": lambda: pa.array(TEXTS, pa.string_view()),
    "dictionary": lambda: pa.array(TEXTS).dictionary_encode(),
    "pandas series": lambda: pd.Series(VALUES, index=[9, 8, 7, 6], dtype="Int64"),
    "pandas objects": lambda: pd.DataFrame({"value": [1, np.nan, "2", 4.0], 0: [{}, 1, "", 2]}),
    "polars series": lambda: pl.Series(VALUES),
    "polars frame": lambda: pl.DataFrame({"value": TEXTS, "other": VALUES}),
    "duckdb": lambda: duckdb.sql("select unnest([1.0, null, 2.0, 4.0]) as value"),
    "reader": lambda: pa.table({"value": VALUES}).to_reader(2),
}
KEY_FORMS = {
    "string": lambda: pa.array(KEYS),
    "slice": lambda: pa.array(["z", *KEYS, "z"])[1:-1],
    "large": lambda: pa.array(KEYS, pa.large_string()),
    "view": lambda: pa.array(KEYS, pa.string_view()),
    "unused entries": lambda: pa.array(["z", *KEYS]).dictionary_encode()[1:],
    "null entry": lambda: pa.array(KEYS).dictionary_encode("encode"),
    "two dictionaries": lambda: pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (KEYS[:2], KEYS[2:])]
    ),
    "pandas category": lambda: pd.Series(KEYS, dtype="category"),
    "polars category": lambda: pl.Series(KEYS, dtype=pl.Categorical),
}


@pytest.mark.parametrize("form", VALUE_FORMS)
def test_values(form, engine):
    emitted = ConjugateNormalUpdater().update_batch(VALUE_FORMS[form]())
    emitted.validate(full=True)
    assert isinstance(emitted, pa.Table)
    assert emitted["status"].to_pylist() == ["used", "missing", "used", "used"]
    assert emitted["sample_mean"].to_pylist() == pytest.approx([1, 1, 1.5, 7 / 3])


@pytest.mark.parametrize("key", [["key"], ["key", "site"]])
@pytest.mark.parametrize("form", KEY_FORMS)
def test_keys(form, key, engine):
    updater = ConjugateNormalUpdater(key=key, variance=1, prior_mean=0, prior_n=1)
    columns = {"key": KEY_FORMS[form](), "site": [7] * 6, "value": [1, 2, 3, 4, 5, 6]}
    emitted = updater.update_batch(columns)
    assert emitted["status"].to_pylist() == ["used", "used", "invalid", "used", "invalid", "used"]
    assert emitted["sample_mean"].to_pylist() == [1, 2, None, 2.5, None, 4]
    assert emitted["predictive_mean"].null_count == 2
    assert updater.forecasts()["key"].to_pylist() == ["a", "b"]


def test_numbers_as_keys_are_their_text():
    updater = ConjugateNormalUpdater(key="key")
    for keys in (pa.array([7, None]), pd.Series([7.0, np.nan]), ["7", None]):
        updater.update_batch({"key": keys, "value": [1, 1]})
    assert [updater.update(1, key).n for key in (7, "7", 7.0, np.int8(7), ("7",))] == [
        4,
        5,
        6,
        7,
        8,
    ]


def test_key_columns_cannot_run_together():
    updater = ConjugateNormalUpdater(key=["a", "b"])
    updater.update_batch({"a": ["x", "xy", "x\0y"], "b": ["yz", "z", "z"], "value": [1, 2, 3]})
    assert updater.forecast(("xy", "z")).sample_mean == 2
    assert updater.forecasts()["n"].to_pylist() == [1, 1, 1]


def test_a_decimal_is_the_float_of_its_digits():
    texts = [f"{number:.7f}" for number in np.random.default_rng(0).uniform(0, 99, 300)]
    emitted = ConjugateNormalUpdater(columns="result").update_batch([*map(Decimal, texts)])
    assert emitted["result"].to_pylist() == [*map(float, texts)]


@pytest.mark.parametrize("key", [None, "key"])
def test_empty_batches_keep_the_schema(key, engine):
    updater = ConjugateNormalUpdater(key=key, threshold=1)
    batch = pa.record_batch({"key": ["a"], "value": [1.0]})
    schema = updater.update_batch(batch).schema
    assert updater.update_batch(batch[:0]) == pa.RecordBatch.from_pylist([], schema)
    assert updater.update_batch(pa.Table.from_batches([], batch.schema)) == schema.empty_table()
    assert updater.update_batch({"key": [], "value": []}) == schema.empty_table()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1], "b": [2]}, "no column named 'value'. The columns are: 'a', 'b'"),
        (pa.table([[1], [2]], ["value", "value"]), "more than one column"),
        ([True, False], "holds bool"),
        (np.ones((2, 2)), "one dimension"),
        ({1.0, 2.0}, "in order"),
        ("results.csv", "nextpatient.read"),
        (4.1, "give one result to update"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        ConjugateNormalUpdater().update_batch(data)


@pytest.mark.parametrize(
    "reader",
    [
        lambda table: table.to_reader(),
        lambda table: table.to_batches(),
        lambda table: (batch.to_pandas() for batch in table.to_batches()),
        lambda table: table,
    ],
)
def test_replay_learns_only_as_it_is_read(reader):
    updater = ConjugateNormalUpdater()
    batches = updater.replay(reader(pa.table({"value": pa.chunked_array([[1, 2], [3]])})))
    assert len(next(batches)) == updater.forecast().n == 2
    assert [batch["n"].to_pylist() for batch in batches] == [[3]]


def test_a_null_among_long_ids_does_not_rename_them():
    updater = ConjugateNormalUpdater(key="key")
    for keys in ([12345678901], pd.Series([12345678901, None]), pl.Series([12345678901.0, np.nan])):
        updater.update_batch({"key": keys, "value": [1] * len(keys)})
    assert updater.forecasts(["n"]).to_pylist() == [{"key": "12345678901", "n": 3}]
    with pytest.raises(InputError, match="too long for floats"):
        updater.update_batch({"key": pd.Series([2**60 + 1, None]), "value": [1, 1]})


def test_a_key_column_alone_is_not_taken_for_results():
    with pytest.raises(InputError, match="no column named 'value'"):
        ConjugateNormalUpdater(key="key").update_batch({"key": [101, 102]})


def test_a_lazy_frame_is_collected():
    frame = pl.DataFrame({"key": ["K", "Na", "K"], "value": [4.0, 140.0, 5.0]})
    expected = ConjugateNormalUpdater(key="key").update_batch(frame)
    assert ConjugateNormalUpdater(key="key").update_batch(frame.lazy()) == expected
    assert [*ConjugateNormalUpdater(key="key").replay(frame.lazy())] == [expected]
