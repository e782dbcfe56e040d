"""The HL7 v2 and FHIR readers, beside loops that pick the same fields with other parsers."""

import json
import random
from collections.abc import Callable, Iterator
from io import BytesIO

import hl7
import hl7lw
import orjson
import polars as pl
import pyarrow as pa

from benchmarks.timing import race, table, verdict
from nextpatient.formats.clinical import read_fhir, read_hl7

FIELDS = ["analyte", "analyte_name", "value", "unit", "time", "patient", "result_status", "id"]
PANEL = 10


def results(count: int) -> Iterator[tuple[int, int, str, str]]:
    """Synthetic order, test, value and time."""
    draw = random.Random(count)
    for order in range(count // PANEL):
        first = draw.randrange(200)
        time = f"2025-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}T08:{order % 60:02}:00"
        for test in range(first, first + PANEL):
            yield order, test, f"{draw.lognormvariate(2, 1):.2f}", time


def hl7_file(count: int) -> bytes:
    segments = []
    for place, (order, test, value, time) in enumerate(results(count)):
        stamp = time.translate(str.maketrans("", "", "-T:"))
        if place % PANEL == 0:
            segments += [
                f"MSH|^~\\&|LIS|LAB|EHR|WARD|{stamp}+0100||ORU^R01^ORU_R01|{order}|P|2.5.1",
                f"PID|1||{order}^^^WARD^MR||Synthetic^Patient||19700101|F",
                f"ORC|RE|P{order}^EHR|F{order}^LIS",
                f"OBR|1|P{order}^EHR|F{order}^LIS|1^Panel^L|||{stamp}{'|' * 15}{stamp}|||F",
            ]
        segments.append(
            f"OBX|{place % PANEL + 1}|NM|{test}-0^Analyte {test} in Serum^LN||{value}|mmol/L^^UCUM"
            f"|1-20|N|||F|||{stamp}|||||{stamp}||||Synthetic Laboratory|1 Test Road^^Town"
        )
    return "\r".join([*segments, ""]).encode()


def fhir_file(count: int) -> bytes:
    category = "http://terminology.hl7.org/CodeSystem/observation-category"
    unit = {"unit": "mmol/L", "system": "http://unitsofmeasure.org", "code": "mmol/L"}
    lines = []
    for order, test, value, time in results(count):
        coding = {"system": "http://loinc.org", "code": f"{test}-0", "display": f"Analyte {test}"}
        observation = {
            "resourceType": "Observation",
            "id": f"{order}-{test}",
            "meta": {"versionId": "1", "lastUpdated": time + "Z"},
            "status": "final",
            "category": [{"coding": [{"system": category, "code": "laboratory"}]}],
            "code": {"coding": [coding]},
            "subject": {"reference": f"Patient/{order}"},
            "encounter": {"reference": f"Encounter/{order}"},
            "effectiveDateTime": time + "Z",
            "valueQuantity": {"value": float(value), **unit},
            "referenceRange": [{"low": {"value": 1, **unit}, "high": {"value": 20, **unit}}],
        }
        lines.append(json.dumps(observation, separators=(",", ":")) + "\n")
    return "".join(lines).encode()


def as_table(rows: list[tuple]) -> pa.Table:
    return pa.table([pa.array(column) for column in zip(*rows, strict=True)], FIELDS)


def messages(data: bytes) -> list[str]:
    return ["MSH|" + text for text in data.decode().split("MSH|")[1:]]


def with_hl7lw(data: bytes) -> pa.Table:
    parser, rows = hl7lw.Hl7Parser(), []
    for message in map(parser.parse_message, messages(data)):
        patient, order = message["PID-3.1"], message["OBR-3.1"]
        for obx in message.get_segments("OBX"):
            code, name, *_ = obx[3].split("^")
            unit = obx[6].partition("^")[0]
            rows.append((code, name, obx[5], unit, obx[14], patient, obx[11], order + code))
    return as_table(rows)


def with_hl7(data: bytes) -> pa.Table:
    rows = []
    for message in map(hl7.parse, messages(data)):
        patient, order = message["PID.3.1.1"], message["OBR.3.1.1"]
        for obx in message.segments("OBX"):
            code, name, unit = obx[3][0][0][0], obx[3][0][1][0], obx[6][0][0][0]
            rows.append(
                (code, name, obx[5][0], unit, obx[14][0], patient, obx[11][0], order + code)
            )
    return as_table(rows)


def with_loads(loads: Callable[[bytes], dict]) -> Callable[[bytes], pa.Table]:
    def read(data: bytes) -> pa.Table:
        rows = []
        for each in map(loads, BytesIO(data)):
            coding, quantity = each["code"]["coding"][0], each["valueQuantity"]
            measured = coding["code"], coding["display"], quantity["value"], quantity["code"]
            about = each["effectiveDateTime"], each["subject"]["reference"], each["status"]
            rows.append((*measured, *about, each["id"]))
        return as_table(rows)

    return read


def with_polars(data: bytes) -> pa.Table:
    coding = pl.col("code").struct["coding"].list.first().struct
    quantity = pl.col("valueQuantity").struct
    measured = coding["code"], coding["display"], quantity["value"], quantity["code"]
    about = pl.col("effectiveDateTime"), pl.col("subject").struct["reference"], pl.col("status")
    columns = dict(zip(FIELDS, (*measured, *about, pl.col("id")), strict=True))
    return pl.scan_ndjson(BytesIO(data)).select(**columns).collect().to_arrow()


def answers(found: pa.Table) -> list[list]:
    texts = [found[name].to_pylist() for name in ("analyte", "analyte_name", "unit")]
    return [found["value"].cast(pa.float64()).to_pylist(), *texts]


def compare(make: Callable, reader: Callable, others: dict[str, Callable], sizes: list[int]) -> str:
    def ours(data: bytes) -> pa.Table:
        return pa.Table.from_batches(reader(BytesIO(data), "synthetic"))

    lines = []
    for count in sizes:
        data = make(count)
        # The library hl7 is too slow for the largest file.
        readers = {name: read for name, read in others.items() if name != "hl7" or count <= 10_000}
        expected = answers(ours(data))
        assert all(answers(read(data)) == expected for read in readers.values())
        readers["nextpatient"] = ours
        entrants = {name: lambda r=read, d=data: r(d) for name, read in readers.items()}
        seconds = race(entrants, rounds=3 if count > 1000 else 50)
        rates = [
            count / seconds[name] if name in seconds else "" for name in ["nextpatient", *others]
        ]
        ours_seconds = seconds.pop("nextpatient")
        ratio = min(seconds.values()) / ours_seconds
        lines.append([f"{count:,}", *rates, ratio, verdict(ratio >= 2)])
    return table(["Results", "nextpatient", *others, "Against the fastest", "Target of 2x"], lines)


def sections() -> Iterator[str]:
    sizes = [20, 10_000, 200_000]
    yield "### Reading HL7 v2"
    yield (
        "Results a second, from synthetic messages of ten results to an Arrow table. The other "
        "parsers only pick fields: they leave times, statuses, comparators and ids as written. "
        "Working those out, in Python for each result, is most of our time."
    )
    yield compare(hl7_file, read_hl7, {"hl7lw": with_hl7lw, "hl7": with_hl7}, sizes)
    yield "### Reading FHIR"
    yield (
        "Results a second, from synthetic bulk NDJSON to an Arrow table. The others assume that "
        "every line is an Observation with one quantity. Polars uses every core. Parsing is a "
        "third of our time: the rest follows FHIR's choices of code, value, time, subject and id "
        "in Python, and checks the limit on nesting."
    )
    loops = {"json.loads": with_loads(json.loads), "orjson": with_loads(orjson.loads)}
    yield compare(fhir_file, read_fhir, {**loops, "Polars": with_polars}, sizes)
