"""``python -m tests.released.alarms.make`` made the store of alarms that had been acted on.

It was run under the release that wrote format 2, in which a correction could change an alarm's id.
"""

import json
import random
from pathlib import Path

from nextpatient import Store

HERE = Path(__file__).parent


def results(first, stop, bias=0, state="F"):
    """Synthetic sodium."""
    return [
        {"id": f"R{at}", "state": state, "value": round(random.Random(at).gauss(140, 2) + bias, 1)}
        for at in range(first, stop)
    ]


if __name__ == "__main__":
    with Store(HERE / "2.db", id="id", result_status="state", monitor=True) as store:

        def last_id():
            return store.alarms()["alarm_id"][-1].as_py()

        store.update_batch(results(0, 100) + results(100, 115, 8))
        store.acknowledge(moved := last_id(), "Ana", "Running controls")
        store.update_batch(results(3, 4, state="W") + results(115, 170))
        store.update_batch(results(170, 190, -8) + results(190, 250))
        store.update_batch(results(250, 290, 8))
        store.accept(by="Ben", note="New lot")
        store.update_batch(results(290, 350, 8) + results(350, 370, 20))
        with store.review() as review:
            anchor = review.anchor(review.find(last_id()))
        store.record("notify", b"", "nextpatient", "", anchor)
        alarms = store.alarms().to_pylist()
        lists = [store.affected(each["alarm_id"])["id"].to_pylist() for each in alarms]
    (HERE / "2.json").write_text(
        json.dumps({"moved": moved, "alarms": alarms, "lists": lists}) + "\n"
    )
    (HERE / "2.db-lock").unlink()
