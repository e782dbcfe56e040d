import json
import re
import time
import tracemalloc
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from nextpatient import Store
from nextpatient.service import charts


def shifted(key, before=200, after=20):
    values = [at * 7 % 11 + 20 * (at >= before) for at in range(before + after)]
    return [{"site": "A", "test": key, "value": v, "id": f"{key}{i}"} for i, v in enumerate(values)]


@pytest.fixture(scope="module")
def lab(start_shared):
    flags = ("--key", "site", "--key", "test", "--monitor", "--threshold", 9)
    service = start_shared(*flags, limits={"EVENT_BYTES": 20_000})
    rows = [*shifted("calm", 30, 0), *shifted("risen"), *shifted("Älter / b", 5, 0)]
    assert service.post(rows).status == 200
    return service


def keys(answer):
    return [row["key"][1] for row in answer.json["forecasts"]]


def assert_as_in_the_store(service):
    with Store(service.store, read_only=True) as store:
        for name, table in (("forecasts", store.forecasts()), ("alarms", store.alarms())):
            expected = table.to_pylist()
            served = service.get(f"/{name}").json[name]
            served = [row | dict(zip(("site", "test"), row["key"], strict=True)) for row in served]
            assert [
                {field: row[field] for field in table.column_names} for row in served
            ] == expected


def test_forecasts_are_paged_searched_and_ordered(lab):
    assert_as_in_the_store(lab)
    assert keys(lab.get("/forecasts?offset=1&limit=1")) == ["risen"]
    assert keys(lab.get("/forecasts?offset=99999999999999999999")) == []
    assert keys(lab.get("/forecasts?search=%C3%A4LT")) == ["Älter / b"]
    assert keys(lab.get("/forecasts?search=CALM+a")) == ["calm"]
    assert keys(lab.get("/forecasts?key=A&key=calm")) == ["calm"]
    first = lab.get("/forecasts?order=alarms&limit=1")
    assert (keys(first), first.json["alarmed"]) == (["risen"], 1)
    (alarm,) = lab.get("/alarms?key=A&key=risen").json["alarms"]
    assert first.json["forecasts"][0]["alarm_id"] == alarm["alarm_id"]


def test_a_long_history_is_thinned_but_keeps_its_extremes(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "MOST_POINTS", 40)
    values = [*(at * 7 % 11 for at in range(150)), 19, "<3", "<10", ">8", ">9", -8, 5]
    with Store(tmp_path / "lab.db", threshold=9) as store:
        store.update_batch({"value": [*map(str, values)]})
        with store.review() as review:
            drawn = charts.chart(review, b"", review.stored.stream(), None)
            crossed = charts.chart(review, b"", review.stored.stream(), 7)["crossings"]["p_exceed"]
    assert (drawn["total"], len(drawn["results"]) <= 40) == (157, True)
    assert {19, -8} < {point["result"] for point in drawn["results"]}
    assert (crossed["results"], crossed["observed"]) == (
        5,
        2,
    )  # "<10" and ">8" may lie either side.


def test_a_history_takes_no_more_memory_for_being_longer(tmp_path):
    peaks = []
    with Store(tmp_path / "lab.db", threshold=9) as store:
        for count in (50_000, 150_000):
            store.update_batch(np.random.default_rng(count).normal(5, 2, count))
            with store.review() as review:
                tracemalloc.start()
                before, arrow = pa.total_allocated_bytes(), []
                course = review.course
                review.course = lambda *a, course=course, arrow=arrow: (
                    arrow.append(pa.total_allocated_bytes()) or each for each in course(*a)
                )
                drawn = charts.chart(review, b"", review.stored.stream(), None)
                peaks.append(tracemalloc.get_traced_memory()[1] + max(arrow) - before)
                tracemalloc.stop()
    assert (drawn["total"], 600 <= len(drawn["results"]) <= 1200) == (200_000, True)
    assert peaks[1] < 1.5 * peaks[0]


def test_nothing_waits_for_a_history(start):
    prelude = (
        "import threading; from nextpatient.store.review import Review; course = Review.course\n"
        "def held(self, name, last):\n"
        "    for stretch in course(self, name, last):\n"
        "        yield stretch\n"
        "        last or print('held', file=sys.stderr, flush=True) or threading.Event().wait()\n"
        "Review.course = held"
    )
    service = start("--key", "test", "--monitor", prelude=prelude)
    service.post(shifted("long"))
    with closing(service.connection()) as waiting:
        waiting.request("GET", "/history?key=long")
        assert "held\n" in iter(service.process.stderr.readline, "")
        alarm_id = service.forecast("long")["alarm_id"]
        assert service.act("acknowledge", alarm_id=alarm_id).status == 204
        assert service.post({"test": "long", "value": 25}).status == 200
        assert service.forecast("long")["acknowledged_by"] == "Ana"
        assert service.get("/history?key=long&last=5").json["total"] == 5


def test_a_converted_result_at_the_threshold_has_not_crossed_it(tmp_path):
    settings = {"unit": "unit", "expected_unit": "g", "unit_factors": {"dg": 0.1}}
    with Store(tmp_path / "lab.db", threshold=5.3, **settings) as store:
        store.update_batch({"value": [40, 45, 53, 53, 54], "unit": ["dg"] * 5})
        with store.review() as review:
            drawn = charts.chart(review, b"", review.stored.stream(), None)
    assert [point["crossed"] for point in drawn["results"]] == [False] * 4 + [True]
    assert drawn["crossings"]["p_exceed"]["observed"] == 1


def test_a_concepts_number_is_not_shown_as_a_unit(start):
    service = start("--key", "test", "--monitor")
    service.post([row | {"unit": "8753"} for row in shifted("omop")])
    alarm_id = service.forecast("omop")["alarm_id"]
    for path in ("/alarms", "/history?key=omop", f"/alarms/{alarm_id}/digest"):
        answer = service.get(path)
        assert (answer.status, re.search(rb'[ "]8753[ "]', answer.content)) == (200, None)


def test_the_time_of_the_last_commit_survives_a_restart(start):
    service = start()
    assert service.metric("last_commit_timestamp_seconds") == 0
    service.post({"analyte": "K", "value": 4})
    last = service.metric("last_commit_timestamp_seconds")
    time.sleep(1.1)
    service.act("reset", key="K")
    service.stop()
    assert start().metric("last_commit_timestamp_seconds") == pytest.approx(last, abs=1)


@pytest.mark.parametrize(
    "path", ["/forecasts?limit=10001", "/alarms?offset=-1", "/forecasts?key=A", "/results"]
)
def test_a_bad_query_is_explained(lab, path):
    answer = lab.get(path)
    assert (answer.status, list(answer.json)) == (422, ["error"])


def test_corrections_reach_forecasts_and_alarms(lab):
    rows = shifted("wrong")
    lab.post(rows)
    assert lab.get("/alarms?search=wrong").json["total"] == 1
    lab.post([row | {"test": "moved", "result_status": "corrected"} for row in rows[200:]])
    (alarm,) = lab.get("/alarms?search=wrong").json["alarms"]
    assert (alarm["outcome"], alarm["needs_attention"]) == ("corrected", True)
    assert_as_in_the_store(lab)
    lab.post({"site": None, "test": None, "id": "wrong0", "result_status": "withdrawn"})
    assert lab.forecast("A&key=wrong")["n"] == 199
    assert_as_in_the_store(lab)


def test_events_give_rows_or_say_how_many_were_missed(lab):
    def event(response):
        name, data, _ = (response.readline().decode().partition(": ")[2] for _ in range(3))
        return name.strip(), json.loads(data)

    with closing(lab.connection()) as full, closing(lab.connection()) as brief:
        full.request("GET", "/events")
        brief.request("GET", "/events?rows=false")
        full, brief = full.getresponse(), brief.getresponse()
        assert event(full) == event(brief) == ("ready", {})
        answer = lab.post({"site": "A", "test": "z\n\ndata: 1", "value": "4"}).json
        name, (row,) = event(full)
        assert (name, row["test"], row["n"]) == ("results", answer[0]["test"], 1)
        assert event(brief) == ("changed", {"rows": 1})
        lab.post(shifted("zz", 300, 0))
        assert event(full) == ("missed", {"rows": 300})


def test_openapi_describes_this_store_and_no_page_loads_from_elsewhere(lab):
    from fastapi.openapi.models import OpenAPI

    document = lab.get("/openapi.json").json
    OpenAPI.model_validate(document)
    post = document["paths"]["/results"]["post"]
    sent = post["requestBody"]["content"]["application/json"]["schema"]["oneOf"][0]
    answered = post["responses"]["200"]["content"]["application/json"]["schema"]["items"]
    assert sent["required"] == ["site", "test"]
    assert {"p_exceed", "alarm"} < set(answered["properties"])
    assert lab.get("/docs").status == lab.get("/redoc").status == 404


def test_metrics_and_logs_name_no_patient(start, oru):
    from prometheus_client.parser import text_string_to_metric_families

    service = start("--key", "patient")
    service.post({"patient": "Secret", "value": 1})
    service.post({"Secret": 1})
    for path in ("/results?key=Secret", "/Secret", "/forecasts?limit=Secret"):
        service.get(path)
    service.request("SECRET", "/")
    with service.socket(service.mllp_port) as connection:
        connection.sendall(b"\x0b" + oru("Secret", 4, kind="Secret") + b"\x1c\r")
        assert connection.recv(1000)
    text = service.get("/metrics").content.decode()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    assert ({"route": "/results", "code": "422"}, 1) in [(s.labels, s.value) for s in samples]
    assert "secret" not in (text + service.stop()[1]).lower()
