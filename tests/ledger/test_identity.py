"""Which result an HL7 or FHIR row is, and which of its versions stands, through every ledger."""

import json
import random
from collections import defaultdict
from io import BytesIO
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpatient import ConjugateNormalUpdater, Store, read
from nextpatient.formats.clinical import ROLES, read_hl7
from nextpatient.jobs.loading import replay_into
from tests.laboratory import fhir, hl7, order

LATER, LATEST = "20250101130000", "20250101140000"
NOON, NEXT_YEAR = "202501011200", "202601010800"
OTHER_PATIENT = {"subject": {"reference": "Patient/2"}}
OTHER_DAY = {"effectiveDateTime": "2025-01-02T08:00:00Z"}
REMARK = ("Repeated", "F", "K", "TX")
DELETION = json.dumps(
    {"resourceType": "Bundle", "entry": [{"request": {"method": "DELETE", "url": "Observation/1"}}]}
)

# The messages in order, the status of each row, and the results that then stand for each key.
CASES = {
    "two tests under one order": (
        [
            hl7(order((5, "F"), test="GLU0"), order((5, "F"), test="GLU120")),
            hl7(order((8, "C"), test="GLU120")),
        ],
        "used used corrected",
        {"K": [5, 8]},
    ),
    "one test at two times": (
        [hl7(order((5, "F"))), hl7(order((7, "F"), time=NOON)), hl7(order((8, "C"), time=NOON))],
        "used used corrected",
        {"K": [5, 8]},
    ),
    "a corrected series that is seen first": (
        [hl7(order((5, "C")), order((7, "C"), time=NOON))],
        "used used",
        {"K": [5, 7]},
    ),
    "a correction that fits two results": (
        [hl7(order((5, "F")), order((7, "F"), time=NOON)), hl7(order((8, "C"), time=""))],
        "used used conflict",
        {"K": [5, 7]},
    ),
    "a code twice in one order": (
        [hl7(order((5, "F"), (5, "F"))), hl7(order((5, "F"), (6, "C")), sent=LATER)],
        "used used duplicate corrected",
        {"K": [5, 6]},
    ),
    "an order number for another patient": (
        [hl7(order((4, "F"))), hl7(order((4, "F")), patient="P2"), hl7(order((6, "C")))],
        "used used corrected",
        {"K": [6, 4]},
    ),
    "an order number in another year": (
        [hl7(order((4, "F"))), *(hl7(order(r, time=NEXT_YEAR)) for r in [(6, "C"), (5, "F")])],
        "used used conflict",
        {"K": [4, 6]},
    ),
    "the patient is corrected": (
        [hl7(order((4, "F"))), hl7(order((5, "C")), patient="P2"), hl7(order((4, "F")))],
        "used corrected duplicate",
        {"K": [5]},
    ),
    "a resend with its time amended": (
        [hl7(order((4, "F"))), hl7(order((4, "F"), time=NOON), sent=LATER)],
        "used duplicate",
        {"K": [4]},
    ),
    "a placer number, and then a filler number too": (
        [
            hl7(order((4, "F"), filler="", placer="R1")),
            hl7(order((4, "F"), filler="", placer="R1")),
            hl7(order((5, "C"), placer="R1")),
            hl7(order((6, "C"))),
        ],
        "used duplicate corrected corrected",
        {"K": [6]},
    ),
    "two orders under one placer number": (
        [hl7(order((4, "F"), placer="R1")), hl7(order((5, "C"), placer="R1", filler="A2"))],
        "used used",
        {"K": [4, 5]},
    ),
    "only a message id": (
        [
            *[hl7(order((4, "F"), filler=""))] * 2,
            hl7(order((4, "F"), filler=""), control_id="2"),
            hl7(order((9, "C"), filler=""), control_id="3"),
        ],
        "used duplicate used invalid",
        {"K": [4, 4]},
    ),
    "resent with a comment before it": (
        [hl7(order((4, "F"))), hl7(order(REMARK, (4, "F")), sent=LATER)],
        "used invalid duplicate",
        {"K": [4]},
    ),
    "the code is corrected": (
        [hl7(order((4, "F", "Na"))), hl7(order((4, "C"), test="U"), sent=LATER)],
        "used corrected",
        {"K": [4]},
    ),
    "code and value are corrected under OBX-21": (
        [hl7(order((4, "F", "Na", "NM", "7"))), hl7(order((5, "C", "K", "NM", "7"), test="U"))],
        "used corrected",
        {"K": [5]},
    ),
    "a correction adds an analyte": (
        [hl7(order((4, "F", "Na"))), hl7(order((4, "C", "Na"), (4, "C")), sent=LATER)],
        "used duplicate used",
        {"Na": [4], "K": [4]},
    ),
    "a replacement after a withdrawal": (
        [hl7(order(result)) for result in [(7, "F"), (7, "W"), (4, "C"), (7, "F")]],
        "used withdrawn used duplicate",
        {"K": [4]},
    ),
    "a resend with a new message time": (
        [
            hl7(order((7, "F"))),
            hl7(order((7, "W")), sent=LATER),
            hl7(order((7, "F")), sent=LATEST),
        ],
        "used withdrawn duplicate",
        {},
    ),
    "the same value is reported again": (
        [hl7(order((7, s), reported=t)) for s, t in [("F", NOON), ("W", LATER), ("F", LATEST)]],
        "used withdrawn used",
        {"K": [7]},
    ),
    "the report's time outranks the message's": (
        [hl7(order((5, "C"), reported=LATER)), hl7(order((6, "C"), reported=NOON), sent=LATEST)],
        "used duplicate",
        {"K": [5]},
    ),
    "a test message": (
        [hl7(order((4, "F"))), hl7(order((9, "C"), (9, "F", "Na")), processing="T")],
        "used not_patient not_patient",
        {"K": [4]},
    ),
    "one code in several systems": (
        [
            hl7(order((value, "F", code), filler=str(value)))
            for value, code in enumerate(["1^Sodium^99A", "1^Glucose^99B", "1^sodium^99C"] * 2, 1)
        ],
        "used " * 6,
        {"1": [1, 3, 4, 6], "1^99B": [2, 5]},
    ),
    "identifiers reordered, added and dropped": (
        [fhir(4, id=None, numbers=numbers) for numbers in ("R1", "B7 R1", "R1 B7", "B7")],
        "used duplicate duplicate duplicate",
        {"K": [4]},
    ),
    "an identifier is added": (
        [fhir(7), fhir(4, "corrected", numbers="R1"), fhir(7)],
        "used corrected duplicate",
        {"K": [4]},
    ),
    "a resource's code is corrected": (
        [fhir(7, numbers="R1", code="Na", version=1), fhir(4, numbers="R1", version=2)],
        "used corrected",
        {"K": [4]},
    ),
    "the code of an identifier is corrected": (
        [fhir(4, id=None, numbers="R1", code="Na"), fhir(4, "amended", id=None, numbers="R1")],
        "used corrected",
        {"K": [4]},
    ),
    "one identifier on several Observations": (
        [
            fhir(4, numbers="R1"),
            fhir(4, "amended", id="2", numbers="R1", code="Na"),
            fhir(6, "amended", id="3", numbers="R1", **OTHER_DAY),
        ],
        "used used used",
        {"K": [4, 6], "Na": [4]},
    ),
    "a copy on another server": (
        [fhir(4, numbers="R1"), fhir(4, id="9", numbers="R1")],
        "used duplicate",
        {"K": [4]},
    ),
    "two servers use one address": (
        [
            fhir(4, numbers="R1"),
            fhir(5, numbers="R2"),
            fhir(6, id="2"),
            fhir(7, id="2", **OTHER_PATIENT, **OTHER_DAY),
        ],
        "used " * 4,
        {"K": [4, 5, 6, 7]},
    ),
    "a deletion names the address": (
        [fhir(4, numbers="R1"), fhir({"A": 1}, id="2", numbers="R2"), DELETION + "\n"],
        "used used withdrawn",
        {"A": [1]},
    ),
    "a deletion names the address of a panel": (
        [fhir({"A": 1, "B": 2}, numbers="R1"), DELETION + "\n"],
        "used used withdrawn",
        {},
    ),
    "the time of an update outranks its id": (
        [
            fhir(4, meta={"versionId": "1", "lastUpdated": "2025-01-02T10:00:00+01:00"}),
            fhir(5, meta={"versionId": "7", "lastUpdated": "2025-01-02T10:30:00+02:00"}),
        ],
        "used duplicate",
        {"K": [4]},
    ),
    "a new version drops a component": (
        [fhir({"A": 1, "B": 2}, version=1), fhir({"A": 3}, version=2)],
        "used used corrected",
        {"A": [3]},
    ),
}


def in_memory(messages, _):
    """All the messages as one file."""
    source = read(BytesIO("".join(messages).encode()))
    updater = ConjugateNormalUpdater(source.settings)
    return [s for rows in updater.replay(source) for s in rows["status"].to_pylist()], updater


def saved_between(messages, _):
    updater, statuses = ConjugateNormalUpdater(**ROLES), []
    for message in messages:
        (batch,) = read(BytesIO(message.encode()))
        statuses += updater.update_batch(batch)["status"].to_pylist()
        updater = ConjugateNormalUpdater.from_bytes(updater.to_bytes())
    return statuses, updater


def stored(messages, path):
    statuses = []
    with Store(path, clinical=True) as store:
        for message in messages:
            (batch,) = read(BytesIO(message.encode()))
            statuses += store.update_batch(batch)["status"].to_pylist()
        return statuses, store.updater()


def learned(updater):
    rows = updater.forecasts().to_pylist()
    return {row["analyte"]: (row["n"], round(row["sample_mean"], 9)) for row in rows if row["n"]}


def summarised(standing):
    return {key: (len(values), round(fmean(values), 9)) for key, values in standing.items()}


@pytest.mark.parametrize("run", [in_memory, saved_between, stored])
@pytest.mark.parametrize(("messages", "statuses", "standing"), CASES.values(), ids=CASES)
def test_case(run, messages, statuses, standing, tmp_path):
    emitted, updater = run(messages, tmp_path / "lab.db")
    assert (emitted, learned(updater)) == (statuses.split(), summarised(standing))
    again, updater = in_memory(messages * 2, None)
    assert learned(updater) == summarised(standing)
    assert set(again[len(emitted) :]) <= {"duplicate", "invalid", "not_patient"}


def test_a_store_that_starts_from_a_state_knows_its_aliases(tmp_path):
    _, updater = in_memory([fhir(4, numbers="R1")], None)
    path, deletion = tmp_path / "lab.db", BytesIO(DELETION.encode())
    updater.save(tmp_path / "state")
    with replay_into(path, [deletion], start_from=tmp_path / "state") as replay:
        assert [batch["n"].to_pylist() for batch in replay] == [[0]]


def analysed_on(instrument, number):
    return hl7(order((number, "F"), filler=str(number))).replace(
        "F|||||||", f"F|||||||{instrument}"
    )


def test_a_store_tells_instruments_apart_from_one_message_to_the_next(tmp_path):
    for number, name in enumerate(["1^SITEA", "1^SITEB", "1^SITEB"]):
        source = read(BytesIO(analysed_on(name, number).encode()), key="instrument")
        with Store(tmp_path / "lab.db", source.settings) as store:
            store.update_batch(next(iter(source)))
            counts = {row["instrument"]: row["n"] for row in store.forecasts().to_pylist()}
    assert counts == {"1": 1, "1^SITEB": 2}


@pytest.mark.parametrize(
    ("message", "column", "stored"),
    [
        (analysed_on("1^SITEB", 4), "instrument", "other"),
        (hl7(order((4, "F"))), "time", "2025-01-01T13:00Z"),
        (fhir(4, id=None, numbers="R1"), "patient", "https://lab.example/Patient/1"),
    ],
)
def test_a_resend_is_known_of_what_format_2_read_otherwise(message, column, stored):
    source = read(
        BytesIO(message.encode()), key=["analyte", "instrument"][: 1 + ("SITE" in message)]
    )
    (batch,) = source
    old, updater = (ConjugateNormalUpdater(source.settings) for _ in range(2))
    old.update_batch(batch.to_pydict() | {column: [stored]})
    updater.streams.restore(old.streams.export(old.streams.in_order()))
    updater.ledger.restore(old.ledger.export().drop_columns("faithful"), old.ledger.export_names())
    assert updater.update_batch(batch)["status"].to_pylist() == ["duplicate"]


def test_a_refused_batch_leaves_no_names_behind():
    updater = ConjugateNormalUpdater(**ROLES, strict=True)
    before = updater.to_bytes()
    (batch,) = read(BytesIO(hl7(order(("four", "F", "1^Sodium^99A"), placer="R1")).encode()))
    with pytest.raises(ValueError, match="four"):
        updater.update_batch(batch)
    assert updater.to_bytes() == before


def test_the_id_alone_still_tells_apart_a_code_that_one_message_repeats():
    message = hl7(order((5, "F"), test="GLU0"), order((9, "F"), test="GLU120"))
    updater = ConjugateNormalUpdater(key="analyte", id="id", result_status="result_status")
    (batch,) = read_hl7(BytesIO(message.encode()), "lab.hl7")
    assert updater.update_batch(batch.drop_columns("result_origin"))["n"].to_pylist() == [1, 2]


def versions_of(draw, values):
    """The status and value of each version of one result, and the value that stands in the end."""
    versions = [("P", next(values)) for _ in range(draw.choice([0, 0, 1, 2]))]
    versions.append(("F", next(values)))
    for _ in range(draw.choice([0, 0, 1, 2, 4])):
        status = draw.choice("CCFW")
        earlier = draw.choice(versions)[1]
        versions.append((status, earlier if draw.random() < 0.3 else next(values)))
    return versions, None if versions[-1][0] == "W" else versions[-1][1]


def hl7_laboratory(draw, values):
    """Order numbers come again for other tests, other patients and other years."""
    for number, (filler, test, patient, year) in enumerate(
        (filler, test, patient, year)
        for filler in "AB"
        for patient, year in [("P1", 2023), ("P1", 2024), ("P2", 2025)]
        for test in draw.sample(["GLU0", "GLU120"], draw.randint(1, 2))
    ):
        code, (versions, last) = draw.choice(["K", "Na"]), versions_of(draw, values)
        messages = []
        for step, (status, value) in enumerate(versions):
            placed = {"filler": filler, "test": test, "time": f"{year}01010800"}
            one = order((value, status, code), **placed, reported=f"{year}010109{step:02}")
            for _ in range(draw.choice([1, 1, 2])):  # A resend has a new message time and id.
                sent = f"2026010100{draw.randrange(60):02}"
                messages.append(hl7(one, patient=patient, sent=sent, control_id=f"{number}{sent}"))
        yield messages, {} if last is None else {code: last}


def fhir_laboratory(draw, values):
    """Versions change their code, patient, components and identifiers."""
    words = {"P": "preliminary", "F": "final", "C": "corrected", "W": "entered-in-error"}
    for number in range(6):
        is_panel, (versions, _) = number > 3, versions_of(draw, values)
        messages, standing = [], {}
        for step, (status, value) in enumerate(versions, 1):
            code = "BP" if is_panel else draw.choice(["K", "K", "Na"])
            parts = {part: value + at for at, part in enumerate(draw.sample("ABC", 2))}
            numbers = draw.sample([f"R{number}", f"B{number}"], 2)
            fields = OTHER_PATIENT if draw.random() < 0.2 and not is_panel else {}
            meta = {"versionId": str(step), "lastUpdated": f"2025-01-01T09:{step:02}:00Z"}
            about = {"id": str(number), "numbers": " ".join(numbers), "code": code, "meta": meta}
            messages.append(fhir(parts if is_panel else value, words[status], **about, **fields))
            standing = {} if status == "W" else parts if is_panel else {code: value}
        yield messages, standing


def test_stamped_rows_of_a_table_end_alike_in_any_order(engine):
    draw, rows, standing = random.Random(1), [], defaultdict(list)
    values = iter(range(10, 10**6, 10))
    for number in range(60):
        key, (versions, last) = draw.choice(["K", "Na"]), versions_of(draw, values)
        for at, (state, value) in enumerate(versions):
            rows.append({"id": number, "analyte": key, "state": state, "value": value, "at": at})
        standing[key] += [] if last is None else [last]
    for _ in range(5):
        updater = ConjugateNormalUpdater(
            key="analyte", id="id", result_status="state", version="at"
        )
        updater.update_batch(draw.sample(rows * 2, 2 * len(rows)))
        assert learned(updater) == summarised(standing)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 2**32))
@pytest.mark.parametrize("laboratory", [hl7_laboratory, fhir_laboratory])
def test_stamped_messages_end_alike_in_any_order_and_however_often(
    laboratory, tmp_path_factory, seed
):
    draw, messages, standing = random.Random(seed), [], defaultdict(list)
    for own, results in laboratory(draw, iter(range(10, 10**6, 10))):
        messages += own
        for code, value in results.items():
            standing[code].append(value)
    messages += draw.sample(messages, len(messages) // 3)
    for run in (in_memory, in_memory, stored if seed % 4 == 0 else in_memory):
        draw.shuffle(messages)
        _, updater = run(messages, tmp_path_factory.mktemp("store") / "lab.db")
        assert learned(updater) == summarised(standing)
