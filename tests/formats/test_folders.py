import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpatient import InputError
from nextpatient.jobs.loading import replay_into

TABLE = pa.table(
    {
        "site": ["007", "007", "007", "A/B é", None],
        "month": [10, 2, 2, 1, 1],
        "value": [3.0, 1.0, 2.0, 4.0, 5.0],
    }
)


@pytest.fixture(params=["arrow", "polars"])
def folder(request, tmp_path):
    path = tmp_path / "lab"
    if request.param == "arrow":
        pq.write_to_dataset(TABLE, path, partition_cols=["site", "month"])
    else:
        pl.from_arrow(TABLE).write_parquet(path, partition_by=["site", "month"])
    (path / "_SUCCESS").touch()
    (path / ".part-0.parquet.crc").write_text("not data")
    return path


def test_a_folder_is_read_in_the_order_of_its_paths_with_its_partitions(load, folder):
    found = load(folder, key="site")
    assert found["value"] == [1, 2, 3, 4, 5]
    assert found["site"] == ["007"] * 3 + ["A/B é", None]
    assert [int(row["month"]) for row in found["original"]] == [2, 2, 10, 1, 1]
    assert load(folder, time="month")["value"] == [4, 5, 1, 2, 3]


def test_the_files_of_a_glob_keep_their_partitions(load, folder):
    found = load(*folder.glob("site=007/*/*.parquet"), key="site")
    assert found["site"] == ["007"] * 3


def test_a_column_that_only_later_files_have_is_kept(load, tmp_path):
    pq.write_table(pa.table({"value": [1]}), tmp_path / "part-9.parquet")
    pq.write_table(pa.table({"value": ["<2"], "note": ["x"]}), tmp_path / "part-10.parquet")
    assert load(tmp_path)["original"] == [
        {"value": "1", "note": None},
        {"value": "<2", "note": "x"},
    ]


def test_a_store_knows_a_folder_again(folder, tmp_path):
    with replay_into(tmp_path / "lab.db", [folder], key="site") as replay:
        assert sum(map(len, replay)) == 5
    with replay_into(tmp_path / "lab.db", [folder]) as replay:
        assert replay is None


def test_the_command_does_not_write_into_its_input(command, folder):
    assert command("replay", folder, "--key", "site").out.count("used") == 4
    done = command("replay", folder, "--out", folder / "forecasts.parquet")
    assert (done.code, "part of the input" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("_SUCCESS", "no Parquet files"),
        ("lab.csv", "lab.csv is not Parquet"),
        ("_delta_log", "Delta"),
    ],
)
def test_other_folders_are_refused(load, tmp_path, name, cause):
    (tmp_path / name).write_text("value\n1\n")
    with pytest.raises(InputError, match=cause):
        load(tmp_path)
