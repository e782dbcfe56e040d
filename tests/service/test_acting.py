"""Actions by HTTP and by `nextpatient alarms`, while the service runs."""

import csv
import io
import json

import pytest

from nextpatient import Store
from tests.service.conftest import shifted, sodium

TOKEN = "0123456789abcdef0123"


@pytest.fixture(scope="module")
def lab(start_shared):
    return start_shared("--monitor", token=TOKEN)


@pytest.fixture
def alarms(lab, command, monkeypatch):
    monkeypatch.setenv("NEXTPATIENT_TOKEN", TOKEN)
    return lambda *arguments: command("alarms", *arguments, "--url", lab.url)


def test_the_command_acts_through_the_service(lab, alarms, command):
    def gauges():
        return lab.metric("standing_alarms"), lab.metric("unacknowledged_alarms")

    lab.post(shifted("Na"))
    listed = alarms().out
    alarm_id, words = listed.split(maxsplit=1)
    assert words.startswith("Na: about 13 mmol/L high since 1 April 2024, 08:00 (standing, not ")
    assert (command("alarms", "--store", lab.store).out, gauges()) == (listed, (1, 1))

    assert alarms("acknowledge", alarm_id, "--by", "Ana").code == 0
    assert ("acknowledged by Ana" in alarms().out, gauges()) == (True, (1, 0))
    exported = alarms("export", alarm_id).out
    assert exported == command("alarms", "export", alarm_id, "--store", lab.store).out
    rows = [*csv.DictReader(io.StringIO(exported))][-20:]
    assert [(row["id"], int(row["value"])) for row in rows] == [
        (row["id"], row["value"]) for row in shifted("Na")[100:]
    ]

    assert alarms("threshold", "Na", "--threshold", 150).code == 0
    assert lab.forecast("Na")["threshold"] == 150
    assert "p_exceed" in lab.post(sodium("Na", 120, 121, 12)).json[0]
    assert alarms("threshold", "Na", "--threshold", "none").code == 0
    assert lab.post(sodium("Na", 0, 1)).json[0]["status"] == "duplicate"
    for action in ("mark", "accept", "reset"):
        assert alarms(action, "Na", "--note", "Lot 7").code == 0
    assert (alarms().err, gauges()) == ("No alarm stands.\n", (0, 0))
    assert "(accepted, acknowledged by Ana)" in alarms("--all").out
    with Store(lab.store, read_only=True) as store:
        stages = ["acknowledge", "threshold", "threshold", "mark", "accept", "reset"]
        assert store.actions("Na")["stage"].to_pylist() == stages


def test_the_command_explains_a_refusal(lab, alarms, command, monkeypatch):
    assert "there is no stream" in alarms("mark", "Nothing", "--note", "x").err
    assert "takes the id" in alarms("acknowledge").err
    assert "--url" in command("alarms", "reset", "Na", "--store", lab.store).err
    monkeypatch.delenv("NEXTPATIENT_TOKEN")
    assert "needs its token" in alarms().err


def test_the_command_acts_on_a_store_with_no_service(tmp_path, command):
    with Store(path := tmp_path / "own.db", key="analyte", monitor=True) as store:
        store.update_batch(shifted("Na"))
    assert "high since result 101 (standing" in command("alarms", "--store", path).out
    assert command("alarms", "accept", "Na", "--store", path, "--by", "Ana").code == 0
    assert ",Ana," in command("audit", "--store", path).out.replace('"', "").splitlines()[-1]


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (401, {}, {"authorization": ""}),
        (403, {}, {"origin": "http://localhost:1"}),
        (403, {}, {"sec_fetch_site": "cross-site"}),
        (415, {}, {"content_type": "text/plain"}),
        (413, {"note": "x" * 70_000}, {}),
        (422, {"by": ""}, {}),
        (422, {"action": "delete"}, {}),
        (422, {"action": "acknowledge"}, {}),
        (422, {"action": "threshold", "threshold": "high"}, {}),
        (422, {"threshold": 5}, {}),
        (422, {"key": ["K", "K"]}, {}),
    ],
)
def test_a_refused_action_changes_nothing(lab, status, body, headers):
    lab.post(sodium("K", 0, 3))
    sent = json.dumps({"action": "reset", "key": "K", "by": "Ana"} | body)
    answer = lab.request("POST", "/actions", sent, **{"content_type": "application/json"} | headers)
    assert (answer.status, [*answer.json], lab.forecast("K")["n"]) == (status, ["error"], 3)
