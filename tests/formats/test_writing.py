import csv
import gzip
import io
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpatient.errors import InputError, SettingsError
from nextpatient.formats import OUTPUT_FORMATS, beside, write

BATCH = pa.record_batch(
    {
        "note": ['a,"b"\n', None, "é\\"],
        "status": pa.array(["used", None, "missing"]).dictionary_encode(),
        "df": [math.inf, None, 0.1 + 0.2],
        "outlier": [True, None, False],
    }
)


def written(*batches, kind="csv"):
    with write(file := io.BytesIO(), output_format=kind) as writer:
        for batch in batches:
            writer.write(batch)
    return file.getvalue()


def cells(content, delimiter=","):
    return list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter=delimiter))


def test_csv_quotes_text_only_where_some_of_it_needs_that():
    assert written(BATCH[:2], BATCH[2:]).decode() == (
        'note,status,df,outlier\n"a,""b""\n","used",inf,"true"\n,,,\n'
        "é\\,missing,0.30000000000000004,false\n"
    )
    assert written(pa.record_batch({"note": ["a;=1+1"]})) == b'note\n"a;=1+1"\n'


def test_json_lines_are_strictly_valid():
    lines = written(BATCH.append_column("more", [[math.inf], None, []]), kind="jsonl").splitlines()
    found = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [row.pop("more") for row in found] == [["Infinity"], None, []]
    assert found == [BATCH.to_pylist()[0] | {"df": "Infinity"}, *BATCH.to_pylist()[1:]]


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_typed_formats_keep_every_value(kind):
    nested = BATCH.append_column("more", [[1], None, []])
    batches = [nested.slice(0, 0), nested, nested.slice(1)]
    file = pa.BufferReader(written(*batches, kind=kind))
    table = pq.read_table(file) if kind == "parquet" else pa.ipc.open_file(file).read_all()
    assert table.to_pylist() == pa.Table.from_batches(batches).to_pylist()


def test_many_floats_come_back_in_order_bit_for_bit():
    numbers = np.random.default_rng(0).integers(0, 2**62, 100_000).view(float)
    content = written(*pa.table({"x": numbers}).to_batches(7_000))
    assert [float(line) for line in content.split()[1:]] == numbers.tolist()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('a,;"\\\t\r\n é\x01').map("x".__add__) | st.just(""), min_size=1))
def test_any_text_comes_back(texts):
    batch = pa.record_batch({"x": ["skipped", *texts]}).slice(1)
    assert cells(written(batch))[1:] == [[text] for text in texts]
    assert cells(written(batch, kind="tsv"), "\t")[1:] == [[text] for text in texts]
    assert list(map(json.loads, written(batch, kind="jsonl").splitlines())) == batch.to_pylist()


def test_a_formula_stays_text_and_a_number_stays_a_number():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    others = ["-5", "+1.2", "-1,5e-3", "++", "-", "<5", "a=b"]
    found = cells(written(pa.record_batch({"=name": formulas + others})))
    assert [cell for (cell,) in found] == [f"'{cell}" for cell in ["=name", *formulas]] + others


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_a_failed_run_leaves_the_old_file(tmp_path, kind):
    (path := tmp_path / f"out.{kind}").write_text("old")

    def run():
        with write(path) as writer:
            writer.write(BATCH)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_never_replaced(tmp_path, link):
    (source := tmp_path / "in.csv").write_text("value\n1\n")
    getattr(alias := tmp_path / "out.csv", link)(source)
    with source.open("rb") as opened:
        for given_as in (source, str(source), opened):
            with pytest.raises(InputError, match="also an input"), write(alias, inputs=[given_as]):
                pass


def test_the_suffix_chooses_the_format(tmp_path):
    with write(tmp_path / "OUT.TSV.gz") as writer:
        writer.write(BATCH)
    assert gzip.decompress((tmp_path / "OUT.TSV.gz").read_bytes()) == written(BATCH, kind="tsv")
    with pytest.raises(SettingsError, match=r"choose from \.csv"), write(tmp_path / "out.xlsx"):
        pass


def test_names_that_collide_gain_a_prefix():
    original = pa.record_batch({"n": [1], "input_n": [2], "Status": [3]})
    names = beside(original, pa.record_batch({"status": [4], "n": [5]})).schema.names
    assert names == ["input_input_n", "input_n", "input_Status", "status", "n"]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_every_float_comes_back_bit_for_bit(kind):
    edges = [0.0, -0.0, 20.0, 1e15, 1e16 - 2, 1e16, -1e16, 1e22, 5e-324, 1e-7, np.inf, -np.inf]
    anything = np.frombuffer(np.random.default_rng(0).bytes(80_000), np.float64)
    values = [*edges, None, *anything[np.isfinite(anything)].tolist()]
    with write(file := io.BytesIO(), output_format=kind) as writer:
        writer.write(pa.record_batch({"x": [1.5, *values]})[1:])
    lines = file.getvalue().decode().splitlines()[kind == "csv" :]
    cells = [line.removeprefix('{"x":').strip('"}') for line in lines]
    found = [None if cell in ("", "null") else float(cell) for cell in cells]
    assert list(map(repr, found)) == list(map(repr, values))
