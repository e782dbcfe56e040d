import io
import runpy
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpatient.errors import InputError
from nextpatient.formats import read
from nextpatient.settings import Settings

ROOT = Path(__file__).parents[2]


def stored(table, kind):
    file = io.BytesIO()
    if kind == "parquet":
        pq.write_table(table, file, row_group_size=2)
    else:
        with getattr(pa.ipc, f"new_{kind}")(file, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
@pytest.mark.parametrize(
    "values",
    [
        pa.array([4.1, None, 3.0]),
        pa.array([4.1, None, 3.0], pa.float32()),
        pa.array([Decimal("4.100"), None, Decimal(3)]),
        pa.array(["4,1", None, "3"], pa.string_view()),
        pa.array(["4.1", "", "3"], pa.large_string()).dictionary_encode(),
    ],
    ids=lambda values: str(values.type),
)
def test_typed_files_keep_their_values(load, kind, values):
    times = pa.array([2 * 10**9, 3 * 10**9, 10**9], pa.timestamp("ns", "Asia/Tokyo"))
    table = pa.table({"Code": [7, None, 9], "value": values, "time": times})
    found = load(stored(table, kind), key="code", time="time")
    assert found["value"] == [3, 4.1, None]
    assert found["code"] == ["9", "7", None]
    assert found["time"][0] == datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
    assert found["line"] == [3, 1, 2]
    assert found["original"] == [table.to_pylist()[row] for row in (2, 0, 1)]


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_typed_file_that_is_cut_short_is_refused(load, kind):
    with pytest.raises(InputError, match="is not a whole"):
        load(stored(pa.table({"value": range(9)}), kind)[:-20])


def test_several_files_share_every_column(load):
    typed = stored(pa.table({"VALUE": [2.5], "age": [70]}), "parquet")
    found = load("note,value\nx,1\n", typed, '{"value": 3}')
    assert found["value"] == [1, 2.5, 3]
    assert found["original"] == [
        {"note": "x", "value": "1", "age": None},
        {"note": None, "value": "2.5", "age": 70},
        {"note": None, "value": "3", "age": None},
    ]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_with_no_rows_gives_one_empty_part(kind):
    table = pa.table({"time": [""], "value": [""], "k": [""]}).slice(0, 0)
    content = b"time,value,k" if kind == "csv" else stored(table, kind)
    (part,) = read(io.BytesIO(content), time="time", key="k").parts()
    assert part.original.schema == table.schema
    assert part.results.to_pydict() == {"k": [], "time": [], "value": []}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent\.csv: No such file"):
        read(tmp_path / "absent.csv")


def test_progress_rises_to_one(small_blocks):
    files = [io.BytesIO(b"value\n" + b"1.5\n" * 5_000) for _ in range(2)]
    progress = [part.progress for part in read(files).parts()]
    assert progress == sorted(progress)
    assert progress[0] < 0.1
    assert progress[-1] == 1


def test_standard_input_is_read_ahead():
    script = (
        "import sys; from nextpatient.formats import read, write\n"
        "with write('-') as out:\n"
        "    for batch in read('-', key='k', time='t'): out.write(batch.select(['value']))\n"
    )
    text = "k;t;value\né;13.01.2024;1.234\n=;12.01.2024;<2,5\n".encode()
    done = subprocess.run([sys.executable, "-c", script], input=text, capture_output=True)
    assert (done.stdout, done.stderr) == (b"value\n<2.5\n1234\n", b"")


@pytest.mark.parametrize("name", ["sedimentation.hl7", "observations.ndjson"])
def test_clinical_messages_are_known_by_content_and_bring_their_roles(name):
    source = read(io.BytesIO((ROOT / "streams" / name).read_bytes()))
    assert (source.settings.key, source.settings.id) == (("analyte",), "id")
    (part,) = source.parts()
    assert part.results.num_rows > 0
    assert part.results["time"].type == pa.timestamp("us", "UTC")


def test_clinical_messages_keep_their_order_unless_time_is_set(load):
    message = "MSH|^~\\&|||||||ORU^R01|{0}|P|2.5\rOBR|1||{0}|K\rOBX|1|NM|K||{0}|u|||||F|||{1}\r"
    text = "".join(message.format(*each) for each in [(1, "20240202"), (2, ""), (3, "2023")])
    found = load(text)
    assert found["value"] == [1, 2, 3]
    assert found["time"][1:] == [None, datetime(2023, 1, 1, tzinfo=UTC)]
    assert load(text, time="time")["value"] == [3, 1, 2]


def test_the_sample_export_is_what_its_script_makes():
    header, *rows = runpy.run_path(ROOT / "streams/make_laboratory.py")["rows"]()
    settings = Settings.from_config(ROOT / "configs/laboratory.toml")
    (part,) = read(ROOT / "streams/laboratory.csv", settings).parts()
    assert part.original.to_pylist() == [dict(zip(header, row, strict=True)) for row in rows]
    assert set(part.results["analyte"].to_pylist()) == set(settings.overrides)


def test_an_empty_file_of_messages_is_refused(load, tmp_path):
    (path := tmp_path / "failed.hl7").touch()
    with pytest.raises(InputError, match="is empty"):
        load(path)


def test_ids_that_pandas_made_floats_are_those_of_a_text_file(load):
    def parquet(ids):
        pq.write_table(pa.table({"id": ids, "value": [1] * len(ids)}), file := io.BytesIO())
        return file.getvalue()

    ids = load(parquet([12345678901.0, 7.5, float("nan"), None]), id="id")["id"]
    assert ids == ["12345678901", "7.5", None, None]
    with pytest.raises(InputError, match="too long for floats"):
        load(parquet([2.0**60]), id="id")
