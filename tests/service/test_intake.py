import asyncio

import pyarrow as pa
import pytest
from hl7.client import MLLPClient

from nextpatient import InputError, Store
from nextpatient.engine.streams import Streams
from nextpatient.service.intake import Intake


def test_it_is_failing_after_a_fault_of_its_own_but_not_after_a_senders(tmp_path, monkeypatch):
    async def send(value):
        results = pa.record_batch({"value": [value]})
        return await intake.take(type("Delivery", (), {"results": results, "roles": None}))

    with Store(tmp_path / "lab.db", strict=True) as store:
        intake = Intake(store)
        with pytest.raises(InputError):
            asyncio.run(send("lost"))
        assert not intake.failing
        with monkeypatch.context() as broken:
            broken.setattr(Streams, "advance", None)
            with pytest.raises(TypeError):
                asyncio.run(send("1"))
        assert intake.failing
        assert asyncio.run(send("2"))["n"].to_pylist() == [1]
        assert not intake.failing
        intake.close()


FAULTY_READERS = """
from nextpatient.service.bodies import Bodies
Bodies.of_clinical = None
"""


def test_health_fails_when_a_fault_costs_a_delivery_before_it_reaches_the_store(start, oru):
    def by_mllp():
        with MLLPClient("127.0.0.1", service.mllp_port) as client:
            assert b"MSA|AR" in client.send_message(oru(1, 4))

    def by_http():
        observation = {"resourceType": "Observation", "status": "final", "code": {"text": "K"}}
        body = observation | {"valueQuantity": {"value": 4}}
        assert service.post(body, "application/fhir+json").status == 500

    service = start(prelude=FAULTY_READERS)
    for fail in (by_mllp, by_http):
        fail()
        assert service.get("/health").status == 503
        service.post({"analyte": "K", "value": 4})
        assert service.get("/health").status == 200
