import asyncio
from contextlib import closing

import pyarrow as pa

from nextpatient import Settings, Store
from nextpatient.service.bodies import Bodies
from nextpatient.service.intake import Intake

BODIES = Bodies(Settings.parse(key="analyte", id="id", result_status="state", time="time"))


def test_a_number_that_is_a_key_keeps_its_digits():
    delivery = BODIES.read(b'{"analyte": 7.10, "value": 4, "to": "me"}', "application/json")
    assert delivery.results == pa.record_batch({"analyte": ["7.10"], "value": [4.0]})


def test_the_version_and_the_case_mix_are_carried_through():
    bodies = Bodies(Settings.parse(id="id", version="rev", adjust_for=["ward", "clinic"]))
    delivery = bodies.read(b"ID,Rev,Ward,value\nA,2, ICU,4\n", "text/csv")
    row = {"id": "A", "rev": "2", "ward": "ICU", "clinic": None, "value": 4}
    assert delivery.results.to_pylist() == [row]


def test_the_service_warns_of_a_stream_that_refuses_most_rows(tmp_path, caplog):
    async def post(intake):
        for unit in [b"mg/dL"] + [b"mmol/L"] * 12:
            body = b'{"analyte": "Glu", "value": 5, "units": "%b"}' % unit
            await intake.take(intake.bodies.read(body, "application/json"))

    with Store(tmp_path / "lab.db", clinical=True) as store, closing(Intake(store)) as intake:
        asyncio.run(post(intake))
    assert caplog.text.count("10 more were wrong_unit") == 1
