"""HL7 and FHIR results that format 1 stored are recognised when they are resent or corrected."""

import shutil
from io import BytesIO

import pytest

from nextpatient import ConjugateNormalUpdater, Store, read
from tests.laboratory import fhir, hl7, order
from tests.released.messages.make import HERE, MESSAGES, NOON

LATER = [
    hl7(order((8, "C", "GLU"), test="GLU120", time=NOON)),
    hl7(order((3, "C"), filler="A2", placer="R2")),
    hl7(order((142, "F", "101^Sodium^99A"), filler="A4")),
    fhir(7, "corrected", numbers="B7 R1", code="A", version=2),
    fhir({"B": 6}, "corrected", id="2", numbers="R2", version=2),
]


@pytest.mark.parametrize("kind", ["db", "state"])
def test_resends_and_corrections(kind, tmp_path):
    old = shutil.copy(HERE / f"1.{kind}", tmp_path)
    opened = Store(old) if kind == "db" else Store(tmp_path / "lab.db", start_from=old)

    def statuses(messages):
        sources = [read(BytesIO(message.encode())) for message in messages]
        emitted = [store.update_batch(batch, s.settings) for s in sources for batch in s]
        return [status for batch in emitted for status in batch["status"].to_pylist()]

    with opened as store:
        before = store.forecasts()
        assert statuses(MESSAGES) == ["duplicate"] * 2 + ["invalid"] + ["duplicate"] * 4
        assert store.forecasts().equals(before)
        # A state of format 1 has no times, by which to tell the two glucose results apart.
        glucose = "corrected" if kind == "db" else "conflict"
        assert statuses(LATER) == [glucose, "corrected", "used", "corrected", "corrected"]
        means = {row["analyte"]: row["sample_mean"] for row in store.forecasts().to_pylist()}
    assert means == {"GLU": 6.5 if kind == "db" else 7, "K": 3, "101": 141, "A": 7, "B": 6}


def test_a_loaded_state_recognises_a_resend():
    updater = ConjugateNormalUpdater.load(HERE / "1.state")
    before = updater.forecasts()
    for message in MESSAGES:
        for batch in read(BytesIO(message.encode())):
            updater.update_batch(batch)
    assert updater.forecasts().equals(before)
