import gzip
import io
import json
import zlib
from datetime import UTC, datetime

import pandas as pd
import pyreadstat
import pytest

from nextpatient import ConjugateNormalUpdater, Replay, read
from nextpatient.errors import InputError
from nextpatient.formats import limits

NAMES = ["LBTESTCD", "LBSTRESN", "LBDTC"]
ROWS = [["BASO", 0, "2021-03"], ["K", 4.1, "2020"], ["K", None, "2021-04-01T09"]]
ROLES = {"key": "LBTESTCD", "value": "LBSTRESN", "time": "LBDTC"}
METADATA = {"datasetJSONVersion": "1.1.0", "records": 3, "columns": [{"name": n} for n in NAMES]}


def as_lines(rows):
    return "".join(json.dumps(each) + "\n" for each in [METADATA, *rows])


@pytest.fixture
def transport(tmp_path):
    def transport(version=5):
        frame = pd.DataFrame(ROWS, columns=NAMES)
        pyreadstat.write_xport(frame, path := tmp_path / "lb.xpt", file_format_version=version)
        return path.read_bytes()

    return transport


def test_every_form_gives_the_same_results(load, transport):
    whole = json.dumps(METADATA | {"rows": ROWS}, indent=1)
    lines = as_lines(ROWS)
    packed = gzip.compress(lines.encode()), zlib.compress(lines.encode(), 9)
    objects = as_lines([dict(zip(NAMES, row, strict=True)) for row in ROWS])
    for content in (transport(5), transport(8), whole, lines, objects, *packed):
        found = load(content, **ROLES)
        assert (found["LBSTRESN"], found["line"]) == ([4.1, 0, None], [2, 1, 3])
        assert found["LBTESTCD"] == ["K", "BASO", "K"]
        assert found["LBDTC"][0] == datetime(2020, 1, 1, tzinfo=UTC)


def test_a_transport_file_in_a_code_page_needs_its_name(load, transport):
    content = transport().replace(b"BASO", "BÉSO".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding cp1252"):
        load(content, **ROLES)
    assert "BÉSO" in load(content, encoding="cp1252", **ROLES)["LBTESTCD"]


def test_what_is_not_one_whole_dataset_is_refused(load, transport):
    for content, message in [
        (transport()[:-30], "cut short"),
        (transport()[:320], "cannot be read as a SAS transport file"),
        (transport() + transport()[240:], "several datasets"),
        (as_lines(ROWS[:2]), "says that it has 3 records, but has 2"),
        (zlib.compress(as_lines(ROWS).encode())[:-2], "cut short"),
        (b"**COMPRESSED** **COMPRESSED** ", "PROC CPORT"),
        (bytes(12) + b"\xc2\xea\x81\x60" + bytes(64), "a SAS data set"),
        (as_lines(ROWS)[:-5], "not whole Dataset-JSON"),
        (as_lines([*ROWS[:2], ["K"]]), "row 3 is not an array of 3 values"),
        ('{"datasetJSONVersion": "1.0.0", "clinicalData": {}}', "as version 1.1"),
    ]:
        with pytest.raises(InputError, match=message):
            load(content, **ROLES)


def test_compressed_data_past_the_limit_are_refused(load, monkeypatch):
    monkeypatch.setattr(limits, "DATASET_BYTES", 100)
    with pytest.raises(InputError, match="more than the limit"):
        load(zlib.compress(as_lines(ROWS).encode()), **ROLES)


def test_a_comma_in_dataset_json_is_between_thousands(load):
    rows = [["K", text, "2020"] for text in ("1,234", "2,500", "4.100")]
    assert load(as_lines(rows), **ROLES)["LBSTRESN"] == [1234, 2500, 4.1]


@pytest.mark.parametrize(("version", "width"), [(5, 61), (5, 150), (8, 72)])
def test_a_transport_file_that_is_cut_between_records_is_refused(load, tmp_path, version, width):
    """Only version 8 states its rows, so only it shows a cut that also falls between two rows."""
    frame = pd.DataFrame({"V": range(12), "NOTE": "x" * width})
    pyreadstat.write_xport(frame, path := tmp_path / "lb.xpt", file_format_version=version)
    whole = path.read_bytes()
    assert load(whole, value="V")["V"] == [*range(12)]
    first_row = whole.index(b"HEADER RECORD*******OBS") + 80
    for size in range(first_row + 80, len(whole), 80):
        with pytest.raises(InputError, match="cut short"):
            load(whole[:size], value="V")


def test_a_limit_that_only_stresc_has_is_read_with_stresn(tmp_path):
    reports = ["1.234", "<1", "2", ">10,000", "", "HEMOLYZED"]
    frame = pd.DataFrame({"LBSTRESC": reports, "LBSTRESN": [1.234, None, 2, None, None, None]})
    frame["LBTESTCD"] = "CRP"
    pyreadstat.write_xport(frame, tmp_path / "lb.xpt")
    settings = {"value": "LBSTRESN", "columns": ["status", "result", "censoring"]}
    expected = ConjugateNormalUpdater(**settings).update_batch([1.234, "<1", 2, ">1e4", None, None])
    assert ConjugateNormalUpdater(**settings).update_batch(frame) == expected
    for file in (tmp_path / "lb.xpt", io.BytesIO(frame.to_csv(index=False).encode())):
        (batch,) = Replay(read(file, **settings))
        assert batch.select(settings["columns"]).to_pylist() == expected.to_pylist()
