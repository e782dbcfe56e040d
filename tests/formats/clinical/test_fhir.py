"""The FHIR R4 reader, on synthetic resources."""

import json
from io import BytesIO
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpatient import read
from nextpatient.errors import InputError
from nextpatient.formats.clinical import SCHEMA, blocks, documents, read_fhir
from nextpatient.updater.values import NOT_NUMERIC

SAMPLE = Path(__file__).parents[3] / "streams" / "observations.ndjson"
RESOURCES = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
ORDER = [{"system": "urn:lab", "value": "77"}]


def coded(code):
    return {"coding": [{"system": "http://loinc.org", "code": code}]}


def observation(**fields):
    usual = {"resourceType": "Observation", "id": "1", "status": "final", "code": coded("K")}
    return {name: value for name, value in (usual | fields).items() if value is not None}


def bundle(*resources, **fields):
    entries = [each if "resourceType" not in each else {"resource": each} for each in resources]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries} | fields


def rows(data):
    text = data if isinstance(data, str | bytes) else json.dumps(data)
    file = BytesIO(text.encode() if isinstance(text, str) else text)
    return pa.Table.from_batches(read_fhir(file, "lab.json"), SCHEMA).to_pylist()


def column(name, data):
    return [row[name] for row in rows(data)]


def test_the_sample():
    found = rows(SAMPLE.read_bytes())
    assert found[9] == {
        "analyte": "2823-3",
        "analyte_name": "Potassium",
        "value": "4.6",
        "unit": "mmol/L",
        "time": "2025-03-04T08:20:00+01:00",
        "patient": "Patient/synthetic-4",
        "result_status": "corrected",
        "id": "Observation/synthetic-4",
        "version": None,
        "instrument": None,
        "patient_class": None,
        "result_origin": '{"resource":"Observation/synthetic-4"}',
        "line": 10,
    }
    assert [row["value"] for row in found[10:]] == ["128", "82", NOT_NUMERIC + "CodeableConcept"]


@pytest.mark.parametrize("written", ["1.00", "-1.0E+245", "66.899999999999991", "1" + "0" * 30])
def test_decimals_stay_as_written(written):
    text = json.dumps(observation(valueQuantity={"value": "?"})).replace('"?"', f" {written} ")
    assert column("value", text) == [written]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"valueQuantity": {"value": 5, "comparator": ">="}}, ">=5"),
        ({"valueQuantity": {"value": 0}}, "0"),
        ({"valueQuantity": {"value": "4.1"}}, "4.1"),
        ({"valueQuantity": {"value": 5, "comparator": "ad"}}, NOT_NUMERIC + "Quantity"),
        ({"valueQuantity": {"value": None, "comparator": "<"}}, None),
        ({"valueInteger": 0}, "0"),
        ({"valueQuantity": {"value": 5}, "interpretation": [coded("H"), coded(">")]}, ">5"),
        ({"valueQuantity": {"value": 5, "comparator": "<"}, "interpretation": coded("<")}, "<5"),
        ({"valueString": "< 0.5"}, "<0.5"),
        ({"valueString": "7", "referenceRange": [{"text": "5-8"}]}, "7"),
        ({"valueString": "260385009"}, NOT_NUMERIC + "text"),
        ({"valueBoolean": False}, NOT_NUMERIC + "Boolean"),
        ({"valueDateTime": "2016"}, NOT_NUMERIC + "DateTime"),
        ({"valueRange": {"low": {"value": 1}}}, NOT_NUMERIC + "Range"),
        ({"valueRatio": {"numerator": {"value": 1}}}, NOT_NUMERIC + "Ratio"),
        ({"valueCodeableConcept": coded("260385009")}, NOT_NUMERIC + "CodeableConcept"),
        ({"hasMember": [{"reference": "Observation/2"}]}, NOT_NUMERIC + "panel"),
        ({"valueInteger": 1, "modifierExtension": [{}]}, NOT_NUMERIC + "modifierExtension"),
        ({"dataAbsentReason": coded("error")}, None),
    ],
)
def test_values(fields, expected):
    assert column("value", observation(**fields)) == [expected]


def test_statuses():
    same = ["preliminary", "final", "amended", "corrected", "cancelled", "entered-in-error", "odd"]
    expected = {"registered": "preliminary", "unknown": "preliminary", None: "not stated"}
    expected |= {status: status for status in same}
    data = bundle(*(observation(status=status, valueInteger=1) for status in expected))
    assert column("result_status", data) == list(expected.values())


def test_a_final_absent_value_does_not_release_a_preliminary_one():
    assert column("result_status", observation(dataAbsentReason=coded("error"))) == ["amended"]


def test_loinc_and_ucum_come_first():
    code = {"coding": [{"system": "urn:lab", "code": "POT"}, *coded("2823-3")["coding"]]}
    ucum = {"value": 1, "unit": "mmHg", "system": "http://unitsofmeasure.org", "code": "mm[Hg]"}
    other = {"value": 1, "unit": "mmol/L", "system": "http://snomed.info/sct", "code": "258813002"}
    data = bundle(observation(code=code, valueQuantity=ucum), observation(valueQuantity=other))
    assert column("analyte", data) == ["2823-3", "K"]
    assert column("unit", data) == ["mm[Hg]", "mmol/L"]


def test_times():
    data = bundle(
        observation(effectivePeriod={"start": "2025-01", "end": "2025-02"}, issued="2025-03"),
        observation(effectiveInstant="2025-01-01T00:00:00Z"),
        observation(issued="2025-03-01T00:00:00Z"),
        observation(),
    )
    assert column("time", data) == ["2025-01", "2025-01-01T00:00:00Z", "2025-03-01T00:00:00Z", None]


def test_ids():
    official = {"use": "official", "system": "urn:other", "value": "77"}
    data = bundle(
        {"fullUrl": "https://lab.example/Observation/1", "resource": observation()},
        {"fullUrl": "https://lab.example/Observation/2", "resource": observation(id=None)},
        {"fullUrl": "urn:uuid:3", "resource": observation(id=None)},
        observation(id=None),
        observation(identifier=ORDER),
        observation(identifier=ORDER, code=coded("Na")),
        observation(identifier=[*ORDER, official]),
        observation(identifier=[{"value": "77"}]),
    )
    assert column("id", data) == [
        "Observation/1",
        "Observation/2",
        "urn:uuid:3",
        None,
        "urn:lab|77|K",
        "urn:lab|77|Na",
        "urn:other|77|K",
        "Observation/1",
    ]


@pytest.mark.parametrize("status", ["cancelled", "entered-in-error"])
def test_a_withdrawn_panel_withdraws_all_that_it_holds(status):
    parts = [{"code": coded(code), "valueInteger": 1} for code in "ABA"]
    panel = observation(valueInteger=3, component=parts, contained=[observation(id="c")])
    ids = ["Observation/1" + part for part in ("", "#A", "#B", "#A|2", "#c")]
    assert column("id", panel) == column("id", panel | {"status": status}) == ids
    assert column("result_status", panel | {"status": status}) == [status] * 5
    emptied = observation(status=status, component=[{"code": part["code"]} for part in parts])
    assert column("id", emptied) == ids[:4]


def test_contained_ids_belong_to_their_container():
    report = {"resourceType": "DiagnosticReport", "status": "final", "contained": [observation()]}
    data = bundle(report | {"id": "a"}, report | {"id": "b", "status": "entered-in-error"}, report)
    assert column("id", data) == ["DiagnosticReport/a#1", "DiagnosticReport/b#1", None]
    assert column("result_status", data)[1] == "entered-in-error"


def test_patients():
    patient = {"resourceType": "Patient", "id": "p"}
    local = {"reference": "#p"}
    data = bundle(
        observation(subject={"reference": "Patient/p/_history/2"}),
        observation(subject={"reference": "urn:uuid:9"}),
        {"fullUrl": "urn:uuid:9", "resource": patient},
        observation(subject={"identifier": ORDER[0]}),
        observation(subject=local, contained=[patient | {"identifier": ORDER}]),
        observation(subject=local, contained=[patient]),
    )
    assert column("patient", data) == ["Patient/p", "Patient/p", "urn:lab|77", "urn:lab|77", None]


def test_absolute_and_relative_references_to_one_server_are_one():
    def entry(reference, server=None):
        url = {"fullUrl": f"https://{server}/R4/Observation/1"} if server else {}
        return url | {"resource": observation(subject={"reference": reference})}

    data = bundle(
        entry("Patient/7"),
        entry("https://a.example/R4/Patient/7/_history/2", "a.example"),
        entry("https://a.example/R4/Patient/7"),
        entry("https://b.example/R4/Patient/7", "b.example"),
        entry("https://c.example/Patient/7", "a.example"),
        entry("Patient?identifier=http://h.example/Device/mrn%7C5"),
    )
    others = ["Patient/7^https://b.example/R4", "https://c.example/Patient/7"]
    assert column("patient", data) == ["Patient/7"] * 3 + others + ["http://h.example/Device/mrn|5"]
    assert {*column("result_status", data)} == {"amended"}


@pytest.mark.parametrize("fields", [{}, {"identifier": ORDER}])
def test_a_control_may_point_to_its_device_within_the_document(fields):
    device = {"resourceType": "Device"} | fields
    data = bundle(
        observation(valueInteger=1, subject={"reference": "#d"}, contained=[device | {"id": "d"}]),
        observation(valueInteger=1, subject={"reference": "urn:uuid:9"}),
        {"fullUrl": "urn:uuid:9", "resource": device},
    )
    assert column("result_status", data) == ["not_patient"] * 2


def notification(form, events, *entries, kind="event-notification"):
    """`events` are each a number and the focus, if there is one."""
    status = {"resourceType": "SubscriptionStatus", "type": kind, "notificationEvent": []}
    parameters = [{"name": "subscription"}, {"name": "type", "valueCode": kind}]
    for number, focus in events:
        link = focus and {"reference": f"https://lab.example/{focus}"}
        status["notificationEvent"].append({"eventNumber": str(number), "focus": link})
        parts = [{"name": "event-number", "valueString": str(number)}]
        parts += [{"name": "focus", "valueReference": link}] if link else []
        parameters.append({"name": "notification-event", "part": parts})
    first = {"resourceType": "Parameters", "parameter": parameters} if form == "R4" else status
    return bundle(first, *entries, type="subscription-notification" if form == "R5" else "history")


@pytest.mark.parametrize("form", ["R4", "R4B", "R5"])
def test_a_notification_is_read_in_the_order_of_its_events(form):
    results = [observation(id=str(n), valueInteger=n) for n in (2, 1, 3)]
    deletion = {"request": {"method": "DELETE", "url": "Observation/4"}}
    events = [(10, "Observation/2"), (9, "Observation/1"), (12, "Observation/3")]
    data = notification(
        form, [*events, (11, "Observation/4"), (8, "Encounter/1")], *results, deletion
    )
    assert column("id", data) == [f"Observation/{n}" for n in (1, 2, 4, 3)]
    assert rows(notification(form, [], kind="heartbeat")) == []


@pytest.mark.parametrize("form", ["R4", "R4B", "R5"])
@pytest.mark.parametrize("events", [[], [(1, None)], [(1, "Observation/1")]])
def test_a_notification_without_its_results_is_refused(form, events):
    named = [{"fullUrl": "https://lab.example/Observation/1"} for _, focus in events if focus]
    with pytest.raises(InputError, match=r"does not hold the results.*full-resource"):
        rows(notification(form, events, *named))


@pytest.mark.parametrize(
    ("method", "url", "resource", "cause"),
    [
        (
            "DELETE",
            "Observation?identifier=http://lab.example/Observation/r|77",
            None,
            "conditional",
        ),
        ("DELETE", "https://lab.example/Observation?patient=7", None, "conditional"),
        ("DELETE", "?_tag=x", None, "conditional"),
        ("PATCH", "Observation/1", {"resourceType": "Parameters"}, "by PATCH"),
        ("PUT", "Observation/1", None, "by PUT"),
    ],
)
def test_a_change_that_cannot_be_followed_is_refused(method, url, resource, cause):
    entry = {"request": {"method": method, "url": url}, "resource": resource}
    with pytest.raises(InputError, match=cause):
        rows(bundle(entry, type="transaction"))
    entry["request"]["url"] = url.replace("Observation", "Encounter").replace("?_", "Flag?_")
    assert rows(bundle(entry, type="transaction")) == []


def test_instruments():
    devices = [{"reference": "Device/7"}, {"identifier": ORDER[0]}, {"display": "Left"}, None]
    data = bundle(*(observation(device=device) for device in devices))
    assert column("instrument", data) == ["Device/7", "urn:lab|77", "Left", None]


@pytest.mark.parametrize(
    "fields",
    [
        {"meta": {"security": [{"code": "HTEST"}]}},
        {"subject": {"reference": "https://lab.example/Device/7"}},
        {"subject": {"type": "Device", "identifier": ORDER[0]}},
    ],
)
def test_controls_and_test_data_are_not_patients_results(fields):
    assert column("result_status", observation(valueInteger=1, **fields)) == ["not_patient"]


def page(number, last, total=None, own_link=True):
    links = {"self": number} if own_link else {}
    links |= {"next": number + 1} if number < last else {}
    link = [{"relation": name, "url": f"https://lab.example/{to}"} for name, to in links.items()]
    included = {"resource": {"resourceType": "Patient"}, "search": {"mode": "include"}}
    found = observation(id=str(number), valueInteger=number)
    return bundle(found, included, type="searchset", link=link, total=total)


def read_files(*pages):
    source = read([BytesIO(json.dumps(each).encode()) for each in pages])
    return sum(map(len, source))


@pytest.mark.parametrize("own_link", [True, False])
@pytest.mark.parametrize("total", [None, 3])
def test_the_pages_of_a_search_may_come_in_any_order(total, own_link):
    assert read_files(*(page(number, 3, total, own_link) for number in (2, 3, 1))) == 3


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ([page(1, 3, 3), page(3, 3, 3)], "found 3 resources, and only 2"),
        ([page(3, 3, 3)], "found 3 resources, and only 1"),
        ([page(1, 3), page(3, 3)], "next page"),
        ([page(1, 3, own_link=False), page(2, 3, own_link=False)], "next page"),
    ],
)
def test_files_that_lack_a_page_are_refused(pages, cause):
    with pytest.raises(InputError, match=cause):
        read_files(*pages)


def test_one_page_may_be_read_alone_with_a_warning(caplog):
    assert column("value", page(1, 2)) == ["1"]
    assert "lab.json, line 1: the Bundle links to a next page" in caplog.text


def outcome(severity):
    issue = {"severity": severity, "code": "throttled", "diagnostics": "Patient/1"}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def test_a_servers_warning_is_no_error():
    assert len(rows(bundle(outcome("warning"), observation(), type="searchset"))) == 1


def test_a_history_is_read_oldest_first_with_its_deletions():
    deletion = {"request": {"method": "DELETE", "url": "Observation/1"}}
    versions = observation(status="corrected", valueInteger=2), observation(valueInteger=1)
    data = bundle(deletion, *versions, type="history")
    assert column("result_status", data) == ["final", "corrected", "entered-in-error"]
    assert set(column("id", data)) == {"Observation/1"}


def test_deletions_and_contained_resources_have_versions():
    time = "2025-01-02T00:00:00Z"
    request = {"method": "DELETE", "url": "Observation/1"}
    report = {"resourceType": "DiagnosticReport", "id": "a", "contained": [observation()]}
    data = bundle(
        {"request": request, "response": {"status": "204", "etag": 'W/"3"', "lastModified": time}},
        report | {"meta": {"versionId": "3", "lastUpdated": time}},
    )
    assert column("version", data) == [time, time]
    assert [json.loads(text)["edition"] for text in column("result_origin", data)] == ["3", "3"]


LINES = SAMPLE.read_text()
OTHER = {"resourceType": "Questionnaire", "code": [{"code": "1"}], "title": "[" * 200}
SAVED = {
    "windows": LINES.replace("\n", "\r\n"),
    "carriage returns": LINES.replace("\n", "\r"),
    "blank lines": "\n" + LINES.replace("\n", "\n \n"),
    "no last line end": LINES.rstrip(),
    "byte-order mark": LINES.encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "other resources": json.dumps(OTHER) + "\n" + LINES,
    "bundle": bundle(*RESOURCES),
    "sorted keys": json.dumps(bundle(*RESOURCES), indent=2, sort_keys=True),
    "nested": json.dumps(bundle(bundle(*RESOURCES[:5]), OTHER, *RESOURCES[5:]), indent="\t"),
    "array": json.dumps(RESOURCES),
    "joined": "".join(json.dumps(resource, indent=2) for resource in RESOURCES),
}


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(form, block_bytes, monkeypatch):
    expected = [row | {"line": 0} for row in rows(LINES)]
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", block_bytes)
    assert [row | {"line": 0} for row in rows(SAVED[form])] == expected


def test_a_line_is_where_the_observation_opens():
    text = "\n" + json.dumps(bundle(observation(), bundle(observation(), observation())), indent=1)
    opening = [number for number, line in enumerate(text.split("\n")) if '"Observation"' in line]
    assert column("line", text) == opening


@pytest.mark.parametrize("data", ["", "\n", bundle(), OTHER])
def test_no_results_is_one_empty_batch(data):
    text = data if isinstance(data, str) else json.dumps(data)
    (batch,) = read_fhir(BytesIO(text.encode()), "lab.json")
    assert (batch.schema, len(batch)) == (SCHEMA, 0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LINES[:-20], "line 12"),
        ('{\n"resourceType": "Bundle",\n"entry": [,]\n}', "line 3"),
        ({"value": 4.1}, "resourceType"),
        (outcome("error"), "reports an error .'throttled'., so results are missing"),
        (bundle(observation(), outcome("fatal"), type="searchset"), "reports an error"),
        (bundle({"response": {"status": "503 Busy"}}, type="batch-response"), "'503'"),
        (observation(resourceType="observation"), "resourceType"),
        (observation(valueQuantity=4.1), "valueQuantity"),
        ("<Observation/>", "FHIR R4 resources in JSON"),
        (json.dumps(observation(id="µ"), ensure_ascii=False).encode("cp1252"), "UTF-8"),
        ("[" * 101 + "]" * 101, "limit of 100 levels"),
        (LINES + '{"note": ' + '["]", ' * 100_000, "limit of 100 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(data, cause):
    with pytest.raises(InputError, match=f"lab.json.*{cause}"):
        rows(data)


def test_the_size_limit_is_on_a_document_and_not_on_the_file(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 2000)
    assert len(rows(LINES)) == 13
    for form in ("bundle", "sorted keys"):
        with pytest.raises(InputError, match="over the limit"):
            rows(SAVED[form])


def test_a_long_file_is_read_as_it_is_needed():
    file = BytesIO(LINES.encode() * 2000)
    batches = read_fhir(file, "lab.ndjson")
    first = next(batches)
    assert file.tell() < len(file.getvalue())
    assert len(first) + sum(map(len, batches)) == 26_000


NESTED = json.dumps(bundle(observation(contained=[RESOURCES[10]]), RESOURCES[0])).encode()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(NESTED)), st.binary(max_size=2)), max_size=3))
def test_damage_gives_rows_or_a_refusal(edits):
    data = bytearray(NESTED)
    for place, replacement in edits:
        data[place : place + 1] = replacement
    try:
        found = rows(bytes(data))
    except InputError:
        return
    assert len(found) <= 4
