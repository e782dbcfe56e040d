"""Actions by HTTP and by `nextpatient alarms`, while the service runs."""

import csv
import io
import json
import re
import stat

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
    assert re.match(r"Na: about 1\d mmol/L high since 1 April 2024, 08:00 \(standing, not ", words)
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
    assert "--out would have no effect" in alarms("list", "--out", "x.csv").err
    assert "--note would have no effect" in alarms("export", "a", "--note", "x").err
    monkeypatch.delenv("NEXTPATIENT_TOKEN")
    assert "needs its token" in alarms().err


def test_the_command_acts_on_a_store_with_no_service(tmp_path, command):
    with Store(path := tmp_path / "own.db", key="analyte", monitor=True) as store:
        store.update_batch(shifted("Na"))
    assert "high since result 101 (standing" in command("alarms", "--store", path).out
    assert command("alarms", "accept", "Na", "--store", path, "--by", "Ana").code == 0
    assert ",Ana," in command("audit", "--store", path).out.replace('"', "").splitlines()[-1]


@pytest.mark.parametrize("existing", [False, True])
def test_exports_are_as_private_as_the_store(tmp_path, command, existing):
    with Store(path := tmp_path / "own.db", key="analyte", monitor=True) as store:
        store.update_batch(shifted("Na"))
        alarm_id = store.alarms()["alarm_id"][0].as_py()
    for words in (["audit"], ["alarms", "export", alarm_id]):
        out = tmp_path / f"{words[0]}.csv"
        if existing:
            out.touch(0o644)
        assert command(*words, "--store", path, "--out", out).code == 0
        assert (stat.S_IMODE(out.stat().st_mode), "Na" in out.read_text()) == (0o600, True)


def test_the_command_sends_an_action_again_whose_answer_was_lost(start, command):
    prelude = (
        "from nextpatient.service.guard import Connection\n"
        "received, lost = Connection.data_received, []\n"
        "def lose_the_first_answer(self, data):\n"
        "    if data.startswith(b'POST /actions') and not lost:\n"
        "        lost.append(received(self, data))\n"
        "        self.cycle.send = lambda _: __import__('asyncio').sleep(0, self.drop('slow'))\n"
        "    else: received(self, data)\n"
        "Connection.data_received = lose_the_first_answer"
    )
    service = start(prelude=prelude)
    service.post(sodium("Na", 0, 3))
    assert command("alarms", "mark", "Na", "--note", "Lot 7", "--url", service.url).code == 0
    assert service.metric('dropped_connections_total{door="http",reason="slow"}') > 0
    assert [each["note"] for each in service.get("/history?key=Na").json["actions"]] == ["Lot 7"]


@pytest.mark.parametrize(
    "words",
    [
        "stream --sheet A",
        "serve --store lab.db --input-format csv",
        "serve --store lab.db --no-mllp --mllp-port 1",
        "rebuild --store lab.db --decimal comma",
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(command, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "would have no effect here" in command(*words.split()).err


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
