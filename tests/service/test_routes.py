import json
from contextlib import closing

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
    assert lab.get("/alarms?search=wrong").json["total"] == 0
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
