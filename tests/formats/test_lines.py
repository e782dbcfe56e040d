import io
import json
import sys
from itertools import permutations

import pytest

from nextpatient import ConjugateNormalUpdater, InputError, read
from nextpatient.jobs.live import Live

ORDERS = list(permutations(["cp1252", "utf-8", "utf-8-sig"], 2))
ROW = {"analyte": "ÄÖÜ Protéine", "value": 4, "unit": "µg/L"}
OBJECT = json.dumps(ROW, ensure_ascii=False)
ARRAY = json.dumps([*ROW.values()], ensure_ascii=False)
LAYOUTS = {
    "csv": ("analyte,value,unit\n", "ÄÖÜ Protéine,4,µg/L\r\n", ""),
    "json lines": ("", OBJECT + "\n", ""),
    "json array": ("[\n", OBJECT + ",\n", "]"),
    "dataset-json": (
        '{"datasetJSONVersion": "1.1", "records": 40, "columns": '
        + json.dumps([{"name": name} for name in ROW])
        + "}\n",
        ARRAY + "\n",
        "",
    ),
}


def joined(layout, encodings, first_rows):
    start, row, end = LAYOUTS[layout]
    first, second = start + row * first_rows, row * (40 - first_rows) + end
    return first.encode(encodings[0]) + second.encode(encodings[1])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encodings", ORDERS, ids="+".join)
def test_joined_exports_read_as_one_clean_file(load, small_blocks, layout, encodings):
    clean = load(joined(layout, ["utf-8"] * 2, 1), key="analyte")
    assert clean["analyte"] == [ROW["analyte"]] * 40
    assert clean["unit"] == ["µg/L"] * 40
    for first_rows in (1, 2, 9, 10, 11, 39):
        assert load(joined(layout, encodings, first_rows), key="analyte") == clean


@pytest.mark.parametrize("encodings", ORDERS, ids="+".join)
def test_joined_exports_on_standard_input(monkeypatch, encodings):
    content = joined("json lines", encodings, 20)
    live = Live(ConjugateNormalUpdater(key="analyte", unit="unit"))
    assert json.loads(b"".join(live.answers(content)).splitlines()[-1])["n"] == 40
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert {unit for batch in read("-") for unit in batch["unit"].to_pylist()} == {"µg/L"}


def test_a_byte_order_mark_beats_the_encoding_setting(load):
    assert load("unit,value\nµg,1\n".encode("utf-8-sig"), encoding="cp1251")["unit"] == ["µg"]


@pytest.mark.parametrize("layout", ["csv", "json lines"])
@pytest.mark.parametrize("encodings", [*permutations(["utf-16", "cp1252"])], ids="+".join)
@pytest.mark.parametrize("first_rows", [20, 21])
def test_utf16_joined_to_single_bytes_is_refused(load, layout, encodings, first_rows):
    with pytest.raises(InputError, match="text: save it as UTF-8"):
        load(joined(layout, encodings, first_rows))


@pytest.mark.parametrize("value", ["4", "4.1", "4.12"])
def test_messages_added_to_a_file_of_utf16_are_not_lost(load, value):
    message = f"MSH|^~\\&|||||||ORU^R01\rOBX|1|NM|K||{value}||||||F\r"
    assert len(load(message.encode("utf-16") * 2)["value"]) == 2
    with pytest.raises(InputError, match="not all utf-16 text"):
        load(message.encode("utf-16") + message.encode())
