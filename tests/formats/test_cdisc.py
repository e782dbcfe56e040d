import gzip
import json
from datetime import UTC, datetime

import pandas as pd
import pyreadstat
import pytest

from nextpatient.errors import InputError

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
    for content in (transport(5), transport(8), whole, lines, gzip.compress(lines.encode())):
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
        (as_lines(ROWS)[:-5], "not whole Dataset-JSON"),
        (as_lines([*ROWS[:2], ["K"]]), "row 3 is not an array of 3 values"),
        ('{"datasetJSONVersion": "1.0.0", "clinicalData": {}}', "as version 1.1"),
    ]:
        with pytest.raises(InputError, match=message):
            load(content, **ROLES)
