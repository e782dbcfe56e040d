"""The HL7 v2 reader, on synthetic messages."""

from io import BytesIO
from pathlib import Path

import hl7
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpatient.errors import InputError
from nextpatient.formats.clinical import (
    SCHEMA,
    blocks,
    parse_message,
    read_hl7,
    segments,
)
from nextpatient.updater.values import NOT_NUMERIC

SAMPLE = Path(__file__).parents[3] / "streams" / "sedimentation.hl7"


def segment(tag, **fields):
    """segment("OBX", f2="NM") is OBX||NM."""
    given = {int(name[1:]): text for name, text in fields.items()}
    first = 2 if tag == "MSH" else 1
    return "|".join([tag, *(given.get(place, "") for place in range(first, max(given) + 1))])


def msh(**fields):
    usual = {"f2": "^~\\&", "f3": "LIS", "f4": "LAB", "f9": "ORU^R01", "f10": "1", "f12": "2.5.1"}
    return segment("MSH", **usual | fields)


def obx(**fields):
    usual = {"f1": "1", "f2": "NM", "f3": "K^Potassium", "f5": "4.1", "f6": "mmol/L", "f11": "F"}
    return segment("OBX", **usual | fields)


PID, OBR = "PID|1||P1||Müller", "OBR|1||77||||202503040815"


def message(*body, header=None):
    return "".join(line + "\r" for line in [header or msh(), PID, OBR, *body])


def rows(data, **options):
    file = BytesIO(data.encode() if isinstance(data, str) else data)
    return pa.Table.from_batches(read_hl7(file, "lab.hl7", **options), SCHEMA).to_pylist()


def column(name, data, **options):
    return [row[name] for row in rows(data, **options)]


def test_a_correction_has_the_id_of_its_original():
    first, second = rows(SAMPLE.read_bytes())
    assert "2025-03-04T09:30:00+01:00" in first.pop("result_origin")
    assert "2025-03-04T14:10:00+01:00" in second.pop("result_origin")
    assert first == {
        "analyte": "30341-2",
        "analyte_name": "Erythrocyte sedimentation rate",
        "value": "10",
        "unit": "mm/h",
        "time": "2025-03-04T08:15:00+01:00",
        "patient": "Synthetic Clinic|S-0001",
        "result_status": "final",
        "id": "Synthetic Lab|LIS|ESR-0001|30341-2|",
        "version": "2025-03-04T09:30:00+01:00",
        "instrument": None,
        "patient_class": None,
        "line": 4,
    }
    changes = {"value": "20", "result_status": "corrected", "version": "2025-03-04T14:10:00+01:00"}
    assert second == first | changes | {"line": 9}


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("NM", "-0.50", "-0.50"),
        ("NM", " 4.1 ", "4.1"),
        ("NM", "< 5", "<5"),
        ("NM", "4.1~", "4.1"),
        ("NM", "", None),
        ("NM", '""', None),
        ("NM", "4,1", "4,1"),
        ("NM", "4^1", "4^1"),
        ("NM", "4~5", NOT_NUMERIC + "repeated"),
        ("SN", "=^23", "23"),
        ("SN", "^23", "23"),
        ("SN", "<^5", "<5"),
        ("SN", ">=^5^^", ">=5"),
        ("SN", "1^2", "1^2"),
        ("SN", "<>^23", NOT_NUMERIC + "SN"),
        ("SN", "^1^:^128", NOT_NUMERIC + "SN"),
        ("SN", "^10^-^20", NOT_NUMERIC + "SN"),
        ("SN", "^2^+", NOT_NUMERIC + "SN"),
        ("CWE", "260385009", NOT_NUMERIC + "CWE"),
        ("Numeric", "3.9", "3.9"),
        ("NM^Numeric^HL70125", "3.9", "3.9"),
        ("Structured numeric", "<^5", "<5"),
        ("String", "<5", "<5"),
        ("Alphanumeric", "A1", NOT_NUMERIC + "text"),
        ("ST", ">3.1 x 10\\S\\5", ">3.1 x 10^5"),
        ("DT", "20130128", NOT_NUMERIC + "DT"),
        ("NA", "1^2^3", NOT_NUMERIC + "NA"),
        ("ST", "≤ 0.5", "<=0.5"),
        ("ST", "4.1", "4.1"),
        ("ST", "4.1 haemolysed", NOT_NUMERIC + "text"),
        ("FT", "4\\.br\\1", NOT_NUMERIC + "text"),
        ("FT", "\\H\\4.1\\N\\", "4.1"),
    ],
)
def test_values(kind, written, expected):
    assert column("value", message(obx(f2=kind, f5=written))) == [expected]


def test_digits_in_text_are_no_number_without_a_unit_or_a_range():
    data = message(obx(f2="ST", f5="20130128", f6=""), obx(f2="ST", f5="7", f6="", f7="5-8"))
    assert column("value", data) == [NOT_NUMERIC + "text", "7"]


@pytest.mark.parametrize(
    ("codes", "status", "value"),
    [
        ("FfUBV", "final", "4.1"),
        ("N", "final", None),
        ("PRS", "preliminary", "4.1"),
        ("IO", "preliminary", None),
        ("C", "corrected", "4.1"),
        ("A", "amended", "4.1"),
        ("X", "cancelled", None),
        ("DW", "entered-in-error", None),
        ("z", "z", "4.1"),
    ],
)
def test_statuses(codes, status, value):
    for code in codes:
        (row,) = rows(message(obx(f11=code)))
        assert (row["result_status"], row["value"]) == (status, value)
        assert (row["id"] is None) == (code == "N")


def test_only_a_status_that_keeps_the_value_can_release_a_preliminary_one():
    data = message(obx(f5="", f11="U"), obx(f5="", f11="F"), obx(f5='""', f11="F"))
    assert column("result_status", data) == ["final", "amended", "amended"]


def test_a_missing_status_is_the_orders_unless_the_segment_may_be_cut_short():
    order = segment("OBR", f3="78", f25="C")
    data = message(obx(f11=""), order, obx(f11=""), "OBX|1|NM|K||4")
    assert column("result_status", data) == ["not stated", "corrected", "not stated"]


@pytest.mark.parametrize(
    ("written", "sent", "expected"),
    [
        ("20250304081530.25-0330", "20250101+0100", "2025-03-04T08:15:30.25-03:30"),
        ("202503040815-0030", "", "2025-03-04T08:15:00-00:30"),
        ("2025030408", "202503041000-0500", "2025-03-04T08:00:00-05:00"),
        ("202503040815^M", "202503041000", "2025-03-04T08:15:00"),
        ("20250304", "202503041000-0500", "2025-03-04"),
        ("", "", "2025-03-04T08:15:00"),
        ("Tuesday", "", "Tuesday"),
    ],
)
def test_times(written, sent, expected):
    assert column("time", message(obx(f14=written), header=msh(f7=sent))) == [expected]


def test_ids():
    data = message(
        obx(),
        obx(),
        obx(f4="^1^2^"),
        obx(f21="9^^1.2.3^ISO"),
        "ORC|RE||88^Chem",
        "OBR|2",
        obx(),
        "OBR|3|5",
        obx(),
        OBR,
        "PID|2",
        obx(),
    )
    assert column("id", data) == [
        "LAB|LIS|77|K|",
        "LAB|LIS|77|K||2",
        "LAB|LIS|77|K|^1^2",
        "1.2.3|9",
        "LAB|Chem|88|K|",
        "placer|LAB|LIS|5|K|",
        "message|LAB|LIS|1||K|",
    ]
    assert column("patient", data)[-2:] == ["LAB|P1", None]


def test_ids_depend_on_the_laboratory_and_not_on_the_message():
    headers = [msh(), msh(f10="2", f7="20250305"), msh(f4="OTHER")]
    first, resent, other = rows("".join(message(obx(), header=header) for header in headers))
    assert first["id"] == resent["id"] != other["id"]
    assert first["patient"] == resent["patient"] != other["patient"]


def test_the_patient_is_the_medical_record_number_wherever_it_stands():
    data = message("PID|1||123^^^SSA^SS~P9^^^Clinic&1.2.3&ISO^MR", obx())
    assert column("patient", data) == ["1.2.3|P9"]


def test_units():
    units = ["10^9/L", "x10^12/L", "10\\S\\9/L", "^bpm", "mg/dL^milligrams^UCUM", ""]
    data = message(*(obx(f6=unit) for unit in units))
    assert column("unit", data) == ["10^9/L", "x10^12/L", "10^9/L", "bpm", "mg/dL", None]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("10^9 cells/L", "10^9 cells/L"),
        ("^10^6/L", "10^6/L"),
        ("10^3/mm^3^thousands^UCUM", "10^3/mm^3"),
        ("10^9/L^10^9/L^UCUM", "10^9/L"),
        ("mL/min/1.73m^2", "mL/min/1.73m^2"),
        ("mol.L^-1", "mol.L^-1"),
        ("10*3/uL^10^3/uL^UCUM", "10*3/uL"),
        ("/min^1/min^UCUM", "/min"),
        ("mg/d^24 hour^UCUM", "mg/d"),
        ("110^5 units", "110"),
    ],
)
def test_the_caret_of_a_power_does_not_end_a_unit(written, expected):
    assert column("unit", message(obx(f6=written))) == [expected]


@pytest.mark.parametrize(
    ("written", "flags", "expected"),
    [
        ("0.01", "<", "<0.01"),
        ("900", "HH~>^Off scale high^HL70078", ">900"),
        ("<=5", "<", "<=5"),
        ("900", "H^>normal", "900"),
        ("", "<", None),
    ],
)
def test_a_result_that_is_flagged_off_scale_is_a_limit(written, flags, expected):
    assert column("value", message(obx(f5=written, f8=flags))) == [expected]


def test_an_instrument_is_told_apart_by_who_named_it():
    names = ["1^SITEA", "1^SITEB", "1^SITEA^1.2.3^ISO", "1", "1^SITEB", "^^1.2.4^ISO"]
    data = message(OBR, *(obx(f18=name) for name in names))
    assert column("instrument", data) == ["1", "1^SITEB", "1", "1", "1^SITEB", "1.2.4"]


def test_instrument_and_patient_class():
    first = message("PV1|1|I", OBR, obx(f18="A1^LAB"), obx(f18="c8000^Maker~1234^Maker"))
    data = first + "PID|2||P2\r" + obx()
    assert column("instrument", data) == ["A1", "c8000~1234", None]
    assert column("patient_class", data) == ["I", "I", None]


@pytest.mark.parametrize("processing", ["T", "D^T", "N", "V", "Q", "P", "p^A", ""])
def test_only_a_production_message_holds_patients_results(processing):
    (row,) = rows(message(obx(), header=msh(f11=processing)))
    status = "final" if processing in ("P", "p^A", "") else "not_patient"
    assert (row["value"], row["result_status"]) == ("4.1", status)


CONTROL, SAMPLED = segment("SPM", f11="P~Q^Control"), segment("SPM", f11="P")
ORDERED = ["OBR|1", "ORC|SC||78"]


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("ORU^R01", [OBR, obx(), CONTROL, *ORDERED[::-1], obx(), SAMPLED]),
        ("ORU^R01", [segment("OBR", f15="SER^^^^^^C&Calibrator"), obx(), "OBR|1||78", obx()]),
        ("OUL^R21", [segment("SAC", f6="^^^^^^Q"), OBR, obx(), "SAC|", *ORDERED[::-1], obx()]),
        ("OUL^R22", [CONTROL, "SAC|", OBR, obx(), SAMPLED, *ORDERED, obx()]),
        ("OUL^R23^OUL_R23", [CONTROL, "SAC|", OBR, obx(), SAMPLED, "SAC|", *ORDERED, obx()]),
        ("OUL^R24", [OBR, CONTROL, obx(), *ORDERED, SAMPLED, obx()]),
    ],
)
def test_a_control_is_found_wherever_its_kind_of_message_puts_the_specimen(kind, body):
    control, patient = parse_message("\r".join([msh(f9=kind), *body]).encode()).batch.to_pylist()
    assert (control["result_status"], patient["result_status"]) == ("not_patient", "final")
    assert patient["id"] == "LAB|LIS|78|K|"


def test_escapes():
    data = message(obx(f3="K^a\\F\\b\\S\\c\\T\\d\\R\\e\\E\\F\\E\\\\XC2B5\\"))
    assert column("analyte_name", data) == ["a|b^c&d~e\\F\\µ"]


def test_an_obx_outside_oru_is_counted_and_touches_no_result():
    (row,) = rows(message(obx(f11="D"), header=msh(f9="ADT^A01")))
    assert row["value"].startswith(NOT_NUMERIC)
    assert row["id"] is None


ONE = message(obx(f6="µmol/L"), "NTE|1||Sent to MSH|^^^^|", obx(f2="SN", f3="CRP", f5="<^5"))
TWO = ONE * 2
SAVED = {
    "line feeds": TWO.replace("\r", "\n").encode(),
    "windows": TWO.replace("\r", "\r\n").encode(),
    "blank lines and indents": ("\n  " + TWO.replace("\r", "\n\n  ")).encode(),
    "joined without a line end": ONE.rstrip().encode() * 2,
    "mllp": (b"\x0b" + ONE.rstrip().encode() + b"\x1c\r") * 2,
    "joined with byte-order marks": ONE.rstrip().encode("utf-8-sig") * 2,
    "utf-16": TWO.encode("utf-16"),
    "latin-1": TWO.replace(msh(), msh(f18="8859/1")).encode("latin-1"),
    "recoded with a mark": TWO.replace(msh(), msh(f18="8859/1")).encode("utf-8-sig"),
    "batch": f"FHS|^~\\&\rBHS|^~\\&\r{TWO}BTS|2\rFTS|1\r\x1a".encode(),
    "two batches": f"FHS|^~\\&\rBHS|^~\\&\r{ONE}BTS|1\rBHS|^~\\&\r{ONE}BTS\rFTS|2".encode(),
    "no batch in the file": f"FHS|^~\\&\r{TWO}FTS|1\r".encode(),
    "other delimiters": TWO.translate(str.maketrans("|^~\\&", "!@$?%")).encode(),
    "truncation mark": TWO.replace("^~\\&", "^~\\&#").encode(),
    "other types": (msh(f9="ACK") + "\rMSA|AA|1\r" + TWO).encode(),
    "continued": TWO.replace("||4.1", "||4.\rADD|1").encode(),
    "note of two lines": TWO.replace("Sent to", "Sent\nto").encode(),
}


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(form, block_bytes, monkeypatch):
    expected = [row | {"line": 0} for row in rows(TWO)]
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", block_bytes)
    assert len(expected) == 4
    assert [row | {"line": 0} for row in rows(SAVED[form])] == expected


@pytest.mark.parametrize("block_bytes", range(4, 12))
def test_lines_are_counted_across_blocks(block_bytes, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", block_bytes)
    assert column("line", SAVED["windows"]) == [4, 6, 10, 12]


def test_a_character_whose_second_byte_is_a_delimiter():
    assert b"|" in "四".encode("big5")
    data = message(obx(f3="K^四"), header=msh(f18="BIG-5")).replace("ü", "u").encode("big5")
    assert (column("analyte_name", data), column("value", data)) == (["四"], ["4.1"])


def test_an_undeclared_character_set_matters_only_in_fields_that_are_read():
    assert column("value", message(obx()).encode("cp1252")) == ["4.1"]
    with pytest.raises(InputError, match=r"line 4.*MSH-18"):
        rows(ONE.encode("cp1252"))
    assert column("unit", ONE.encode("cp1252"), encoding="cp1252")[0] == "µmol/L"


@pytest.mark.parametrize("data", ["", "\r\n", "FHS|^~\\&\rFTS|0\r", message()])
def test_no_results_is_one_empty_batch(data):
    (batch,) = read_hl7(BytesIO(data.encode()), "lab.hl7")
    assert (batch.schema, len(batch)) == (SCHEMA, 0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("value\n4.1\n", "no MSH"),
        (obx() + "\r" + ONE, "before its first MSH"),
        (ONE.replace("\rOBX", " OBX"), "mid-line"),
        (ONE.replace("Potassium", "Potas\nsium"), "line 4: a line break"),
        (ONE + "MSH|LIS|LAB\r" + obx(), "line 7: MSH-2"),
        (message(header=msh(f18="Klingon")), "MSH-18"),
        (message(header=msh(f9="")), "MSH-9"),
        (f"BHS|^~\\&\r{TWO}BTS|3\r", "line 14: BTS-1 counts 3 messages, but 2"),
        (f"{TWO}BTS|2\r{ONE}BTS|2\r", "BTS-1 counts 2 messages, but 1"),
        ("BHS|^~\\&\rBTS|3", "BTS-1 counts 3 messages, but 0"),
        (f"FHS|^~\\&\r{ONE}BTS|1\rFTS|2\r", "FTS-1 counts 2 batches, but 1"),
        (f"BHS|^~\\&\r{ONE}", "line 1: this BHS segment has no BTS"),
        (f"BHS|^~\\&\r{ONE}BHS|^~\\&\r{ONE}BTS|1", "line 1: this BHS segment has no BTS"),
        (f"FHS|^~\\&\r{ONE}BTS|1\r", "no FTS"),
    ],
)
def test_refusals_name_the_cause_and_no_patient(data, cause):
    with pytest.raises(InputError, match=f"lab.hl7.*{cause}") as refusal:
        rows(data)
    assert "P1" not in str(refusal.value)


def test_an_endless_message_is_refused_at_the_limit():
    file = BytesIO(ONE.encode() + b"x" * (segments.MAX_MESSAGE_BYTES + (4 << 20)))
    with pytest.raises(InputError, match="limit of 32 MiB"):
        list(read_hl7(file, "lab.hl7"))
    assert file.read(1)


def test_a_long_file_is_read_as_it_is_needed():
    file = BytesIO(ONE.encode() * 20_000)
    batches = read_hl7(file, "lab.hl7")
    first = next(batches)
    assert file.tell() < len(file.getvalue())
    assert len(first) + sum(map(len, batches)) == 40_000


def test_one_message_reads_as_it_does_in_a_file():
    parsed = parse_message(ONE.encode())
    assert (parsed.batch.to_pylist(), parsed.control_id) == (rows(ONE), "1")


@pytest.mark.parametrize(
    ("data", "cause"),
    [("", "empty"), ("hello", "no MSH"), (TWO, "several"), (msh(f9="ADT^A01"), "ORU")],
)
def test_messages_that_cannot_be_taken(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_message(data.encode())


words = st.text("abµ5|^~&\\", min_size=1, max_size=8)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(words, words, words, st.decimals(-99, 99, places=2)), min_size=1))
def test_agrees_with_an_independent_parser(results):
    escape = hl7.parse(msh()).escape
    text = message(
        *(
            obx(f3=f"{escape(code)}^{escape(name)}", f5=str(value), f6=escape(unit))
            for code, name, unit, value in results
        ),
        header=msh(f18="8859/1"),
    )
    theirs = hl7.parse(text)
    places = {"analyte": (3, 1), "analyte_name": (3, 2), "value": (5, 1), "unit": (6, 1)}
    for name, (field, component) in places.items():
        assert column(name, text.encode("latin-1")) == [
            theirs.extract_field("OBX", number + 1, field, 1, component)
            for number in range(len(results))
        ]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(ONE)), st.binary(max_size=2)), max_size=4))
def test_damage_gives_rows_or_a_refusal(edits):
    data = bytearray(ONE.encode())
    for place, replacement in edits:
        data[place : place + 1] = replacement
    try:
        batch = parse_message(bytes(data)).batch
    except InputError:
        return
    batch.validate(full=True)
    assert len(batch) <= 2
