import asyncio

import pyarrow as pa
import pytest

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
