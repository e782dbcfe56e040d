"""``python -m tests.released.messages.make`` made the state and the store of HL7 and FHIR results.

It was run under the release that wrote format 1, whose ids were formed in another way.
"""

from io import BytesIO
from pathlib import Path

from nextpatient import ConjugateNormalUpdater, Store, read
from tests.laboratory import fhir, hl7, order

HERE = Path(__file__).parent
NOON = "202501011200"
MESSAGES = [
    hl7(order((5, "F", "GLU"), test="GLU0"), order((9, "F", "GLU"), test="GLU120", time=NOON)),
    hl7(order(("Repeated", "F", "K", "TX"), (4, "F"), filler="A2", placer="R2")),
    hl7(order((140, "F", "101^Sodium^99A"), filler="A3")),
    fhir(1, numbers="R1 B7", code="A"),
    fhir({"B": 2}, id="2"),
]

if __name__ == "__main__":
    batches = [batch for message in MESSAGES for batch in read(BytesIO(message.encode()))]
    settings = read(BytesIO(MESSAGES[0].encode())).settings
    updater = ConjugateNormalUpdater(settings)
    with Store(HERE / "1.db", settings) as store:
        for batch in batches:
            updater.update_batch(batch)
            store.update_batch(batch)
    updater.save(HERE / "1.state")
    (HERE / "1.db-lock").unlink()
