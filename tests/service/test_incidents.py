"""An incident from its first result to its last rerun, and two people at work on it."""

import csv
import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from hl7.client import MLLPClient
from playwright.sync_api import expect

from nextpatient import Store
from tests.browser import browser, firefox, page  # noqa: F401
from tests.service.conftest import Service, shifted, sodium
from tests.service.forms import act, fill

expect.set_options(timeout=20_000)


@pytest.fixture
def tab(page):  # noqa: F811
    return page


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """It keeps each result's patient, but its monitor was set up to make no allowance for them."""
    settings = {"monitor": True, "threshold": 145, "timezone": "Europe/Paris"}
    Store(path := tmp_path_factory.mktemp("lab") / "lab.db", key="analyte", **settings).close()
    with closing(Service(path, "--patient", "patient")) as service:
        yield service


@pytest.fixture
def view(lab, tab):
    """Posts some rows, and opens the view of their stream. Its scripts must then raise nothing."""

    def show(rows):
        assert lab.post(rows).status == 200
        tab.goto(f"{lab.url}/#stream?key={rows[0]['analyte']}")
        return tab.locator("#stream")

    yield show
    assert [each for each in tab.problems if not each.startswith("Failed to load")] == []


def done(service, key):
    actions = service.get(f"/history?key={key}").json["actions"]
    return [(each["stage"], each["by"]) for each in actions]


def test_by_mllp_to_a_notification_the_reruns_and_a_fault_after_accept(
    start, hook, oru, command, tmp_path
):
    service = start("--monitor", "--notify", hook.url, limits={"NOTIFY_SECONDS": 0.02})

    def send(first, stop, bias, status="F"):
        with MLLPClient("127.0.0.1", service.mllp_port) as client:
            for at, row in enumerate(sodium("", first, stop, bias), first):
                assert b"MSA|AA" in client.send_message(oru(at, row["value"], "Na", status))

    def alarms(*words):
        return command("alarms", *words, "--url", service.url)

    def notified():
        return re.fullmatch(r"Na: about .* high .*\(alarm (\w+)\)\.", hook.next())[1]

    send(0, 120, 0)
    send(120, 140, 10)
    first = notified()
    assert alarms("acknowledge", first, "--by", "Ana").code == 0
    send(120, 140, 0, "C")
    rows = [*csv.DictReader(alarms("export", first).out.splitlines())][-20:]
    assert [(row["patient"], int(row["value"]) - int(row["rerun_value"])) for row in rows] == [
        (f"LAB|P{at}", 10) for at in range(120, 140)
    ]

    send(140, 180, 10)
    second = notified()
    assert alarms("accept", "Na", "--note", "The new lot is right").code == 0
    send(180, 280, 10)
    assert (alarms().err, hook.messages[200].empty()) == ("No alarm stands.\n", True)
    send(280, 310, 30)
    third = notified()
    listed = [(each["alarm_id"], each["outcome"]) for each in service.get("/alarms").json["alarms"]]
    assert listed == [(first, "corrected"), (second, "accepted"), (third, None)]
    counts = ('alarms_total{kind="mean_up"}', "standing_alarms", "unacknowledged_alarms")
    assert [*map(service.metric, counts)] == [3, 1, 1]


def test_the_manuals_fault_is_rerun(start, tab, root, command, tmp_path):
    config = ("--config", root / "configs/laboratory.toml", "--id", "id", "--patient", "patient")
    history = (root / "streams/laboratory.csv", "--out", tmp_path / "rows.csv")
    assert (
        command("replay", *history, *config, "--monitor", "--store", tmp_path / "lab.db").code == 0
    )
    service, text = start(), (root / "streams/fault.csv").read_text()
    service.post(text, "text/csv")
    alarm_id = service.forecast("Sodium")["alarm_id"]
    tab.goto(f"{service.url}/#stream?key=Sodium")
    act(tab, "Acknowledge", "Running controls")
    tab.get_by_role("button", name="Results behind it").click()
    reruns = [
        row | {"value": int(row["value"]) - 7, "result_status": "corrected"}
        for row in csv.DictReader(text.splitlines())
    ]
    for rows, count, state in ((reruns[:16], 16, "Standing"), (reruns[16:], 30, "Explained by")):
        service.post(rows)
        expect(tab.locator("#listed-count")).to_contain_text(f"{count} have been rerun")
        expect(tab.locator("#alarms li .note")).to_have_text(
            re.compile(f"^{state}.* acknowledged by Ana · alarm {alarm_id}")
        )
        expect(tab.locator("#behind tr", has_text=re.compile(r"S0[0-2]\d"))).to_have_count(30)
        expect(tab.locator("#behind td", has_text="Corrected to")).to_have_count(count)
    expect(tab.locator("#stream .badge")).to_have_text("No alarm")


def test_a_fault_that_came_and_went_needs_attention_until_it_is_acknowledged(
    start, tab, command, tmp_path
):
    service = start("--monitor")
    night = shifted("Na") + sodium("Na", 120, 250) + sodium("Na", 250, 270, -12)
    service.post(sodium("Cl", 0, 60) + night + sodium("Na", 270, 400))
    tab.goto(service.url)
    expect(tab.locator("h1")).to_have_text("2 alarms have ended unacknowledged.")
    expect(tab.locator("article .badge")).to_have_text(["Unseen alarm", "No alarm"])
    expect(tab).to_have_title(re.compile(r"^\(2\)"))
    assert (service.metric("standing_alarms"), service.metric("unacknowledged_alarms")) == (0, 2)
    assert command("alarms", "--url", service.url).out.count("(recovered, not acknowledged)") == 2
    tab.get_by_role("link", name="Na").click()
    act(tab, "Acknowledge all 2", "")
    expect(tab.locator("h1")).to_have_text("No alarm stands in 2 streams.")
    assert service.metric("unacknowledged_alarms") == 0


def test_those_that_raised_it_come_first_and_are_counted_apart(lab, tab, view):
    ill = sodium("Hb", 100, 130, -12, patient="Ill")
    view(sodium("Hb", 0, 100) + ill + sodium("Hb", 130, 145, -12))
    tab.get_by_role("button", name="Results behind it").click()
    raised = re.compile(r"^\d+ results, all from one patient \(Ill\)")
    expect(tab.locator("#raised-count")).to_have_text(raised)
    expect(tab.locator("#behind tbody tr").first).to_contain_text("IllHb-100")
    expect(tab.locator("#listed-count")).to_contain_text(
        re.compile(r"^\d+ results from [12]\d pat")
    )


def test_the_rerun_list_has_local_times_the_marks_and_the_ending(lab, tab, view):
    view(shifted("Paris"))
    act(tab, "Add a mark", "New electrode")
    expect(tab.locator("#record")).to_contain_text("New electrode")
    lab.post(sodium("Paris", 120, 270))
    tab.get_by_role("button", name="Results behind it").click()
    expect(tab.locator("#listed-count")).to_contain_text(
        re.compile(
            r"until the alarm ended on \d+ Apr 2024, \d\d:00.* after the mark “New electrode”"
        )
    )
    heading = tab.locator("#listed tr", has_text="After the mark “New electrode”")
    expect(heading.locator("+ tr")).to_contain_text(re.compile("2 Apr 2024, 04:00.*Paris-120"))
    with tab.expect_download() as download:
        tab.get_by_role("button", name="Download the rerun list").click()
    rows = {
        r["id"]: r for r in csv.DictReader(Path(download.value.path()).read_text().splitlines())
    }
    assert rows["Paris-100"]["time"] == "2024-04-01 08:00:00.000000+0200"
    assert [rows[f"Paris-{at}"]["after_mark"] for at in (119, 120)] == ["", "New electrode"]
    assert rows["Paris-100"]["ended_time"] == [*rows.values()][-1]["time"]

    tab.route("**/affected", lambda route: route.abort())
    tab.get_by_role("button", name="Download the rerun list").click()
    expect(tab.locator("#download-failure")).to_contain_text("could not be downloaded")


@pytest.mark.parametrize(
    ("button", "action", "said"),
    [
        ("Acknowledge", "acknowledge", "acknowledged this alarm"),
        ("Accept the new level", "accept", "accepted the new level"),
        ("Reset", "reset", "reset this stream"),
    ],
)
def test_the_second_of_two_people_is_told_what_the_first_has_done(
    lab, tab, view, button, action, said
):
    view(shifted(action))
    fill(tab, button, "Mine", "Ben")
    lab.act(action, key=action, alarm_id=lab.forecast(action)["alarm_id"], note="Controls are out")
    expect(tab.locator("#record")).to_contain_text("Ana")
    tab.keyboard.press("Enter")
    told = f"This was not done, because Ana {said} on .*: “Controls are out”"
    expect(tab.locator("#refusal")).to_have_text(re.compile(told))
    assert done(lab, action) == [(action, "Ana")]


def test_only_the_threshold_that_was_changed_is_sent(lab, tab, view):
    view(sodium("Limits", 0, 5))
    fill(tab, "Change thresholds", "Low end", "Ben")
    lab.act("threshold", key="Limits", threshold=150)
    tab.get_by_label("Lower threshold").fill("133")
    tab.keyboard.press("Enter")
    expect(tab.locator("#stream dt")).to_contain_text(["Chance < 133", "Chance > 150"])

    fill(tab, "Change thresholds", "High end", "Ben")
    lab.act("threshold", key="Limits", threshold=151, lower_threshold=130)
    tab.get_by_label("Upper threshold").fill("149")
    tab.keyboard.press("Enter")
    expect(tab.locator("#refusal")).to_contain_text(re.compile("Ana changed .* was 150.0, now 151"))
    expect(tab.get_by_label("Lower threshold")).to_have_value("130")
    tab.keyboard.press("Enter")  # Now he knows.
    expect(tab.locator("#stream dt")).to_contain_text(["Chance < 130", "Chance > 149"])


def test_a_form_that_lacks_something_is_refused_in_plain_words(lab, tab, view):
    view(sodium("Blank", 0, 5))
    for action, note, by, words in (
        ("Reset", "  ", "Ana", "Say in the note why you are doing this."),
        ("Add a mark", "Lot 7", " ", "Give your name."),
        ("Change thresholds", "None", "Ana", "Change a threshold, or cancel."),
    ):
        act(tab, action, note, by)
        expect(tab.locator("#refusal")).to_have_text(words)
        tab.get_by_role("button", name="Cancel").click()
    assert done(lab, "Blank") == []


@pytest.mark.parametrize("loss", ["connection", "proxy"])
def test_an_action_whose_answer_is_lost_can_be_sent_again(lab, tab, view, loss):
    def lose(route):
        route.fetch()
        route.abort() if loss == "connection" else route.fulfill(status=504, body="<h1>Timeout")

    view(sodium(loss, 0, 5))
    tab.route("**/actions", lose, times=1)
    act(tab, "Reset", "New method")
    expect(tab.locator("#refusal")).to_contain_text("may or may not have been done")
    lab.post(sodium(loss, 5, 7))
    tab.keyboard.press("Enter")
    expect(tab.locator("#dialog")).to_be_hidden()
    assert (done(lab, loss), lab.forecast(loss)["n"]) == ([("reset", "Ana")], 2)


@pytest.mark.parametrize("fate", ["done", "refused"])
def test_a_late_answer_leaves_another_form_alone(lab, tab, view, fate):
    view(sodium(fate, 0, 5))
    held = []
    tab.route("**/actions", lambda route: held.append(route), times=1)
    act(tab, "Add a mark", "Lot 7")
    tab.get_by_role("button", name="Cancel").click()
    fill(tab, "Reset", "Half writ")
    if fate == "done":
        held[0].continue_()
        expect(tab.locator("#record")).to_contain_text("Lot 7")
    else:
        held[0].fulfill(status=503, body=json.dumps({"error": "the disk is full"}))
        late = "Add a mark: refused. This was not done. The disk is full."
        expect(tab.locator("#late-words")).to_have_text(late)
    expect(tab.get_by_label("Note")).to_be_visible()
    expect(tab.get_by_label("Note")).to_have_value("Half writ")
    expect(tab.locator("#refusal")).to_be_empty()


def test_an_incident_in_firefox(lab, firefox):  # noqa: F811
    lab.post(shifted("Fox"))
    firefox.goto(lab.url)
    firefox.type("#search", "Fox")
    firefox.shows("#range", "1–1 of 1")
    firefox.type("#cards a", "\n")
    firefox.type("#alarms li button", "\n")
    firefox.shows("#raised", "1 Apr 2024, 08:00")

    firefox.type("#mark", "\n")
    firefox.type("[name=by]", "Ben")
    firefox.type("[name=note]", "New electrode\n")
    firefox.shows("#record", "New electrode")
    firefox.type("#acknowledge", "\n")
    lab.act("acknowledge", alarm_id=lab.forecast("Fox")["alarm_id"])
    firefox.type("[name=note]", "\n")
    firefox.shows("#refusal", "Ana acknowledged this alarm")
    firefox.type("#cancel", "\n")

    firefox.evaluate("document.getElementById('download').focus()")
    lab.post(sodium("Fox", 100, 120, result_status="corrected"))
    firefox.shows("#alarms", "Explained by corrections")
    firefox.shows("#listed-count", "20 have been rerun")
    assert firefox.evaluate("document.activeElement.id") == "download"
    assert done(lab, "Fox") == [("mark", "Ben"), ("acknowledge", "Ana")]
