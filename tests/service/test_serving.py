import http.client
import random
import socket
import sys
import threading
import time
from contextlib import closing, suppress

import pytest
from hl7.client import MLLPClient

from nextpatient import ConjugateNormalUpdater, Store

COUNT = 60
VALUES = [round(random.Random(at).gauss(4, 1), 2) for at in range(COUNT)]


def send_http(service, answered):
    with suppress(OSError, http.client.HTTPException):
        for at in range(max(len(answered) - 2, 0), COUNT):
            assert service.post({"analyte": "http", "id": at, "value": VALUES[at]}).status == 200
            answered.add(at)


def send_mllp(service, answered, oru):
    with suppress(OSError), MLLPClient("127.0.0.1", service.mllp_port) as client:
        for at in range(max(len(answered) - 2, 0), COUNT):
            if b"MSA|AA" not in client.send_message(oru(at, VALUES[at], "mllp")):
                return
            answered.add(at)


def test_kills_and_resends_lose_nothing_and_count_nothing_twice(start, oru):
    answered = {"http": set(), "mllp": set()}
    for stop_at, signal in ((5, "kill"), (20, "kill"), (35, "terminate"), (COUNT, "kill")):
        service = start()
        senders = [
            threading.Thread(target=send_http, args=(service, answered["http"])),
            threading.Thread(target=send_mllp, args=(service, answered["mllp"], oru)),
        ]
        for sender in senders:
            sender.start()
        while min(map(len, answered.values())) < stop_at and any(s.is_alive() for s in senders):
            time.sleep(0.001)
        getattr(service.process, signal)()
        service.process.wait()
        for sender in senders:
            sender.join()
        with Store(service.store, read_only=True) as store:
            for key, sent in answered.items():
                unanswered = store.forecast(key).n - len(sent)
                assert unanswered in ((0, 1) if signal == "kill" else (0,))
    unbroken = ConjugateNormalUpdater()
    unbroken.update_batch(VALUES)
    with Store(service.store, read_only=True) as store:
        for key in answered:
            assert store.forecast(key).items() >= unbroken.forecast().items()


def test_sigterm_finishes_what_is_in_hand_and_frees_the_store(start):
    service = start()
    body = b"analyte,value\nK,4\n"
    with (
        closing(service.connection()) as listener,
        service.socket() as posting,
        service.socket(service.mllp_port) as analyser,
    ):
        head = "POST /results HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"
        posting.sendall(
            f"{head}Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert b"100 Continue" in posting.recv(100)
        listener.request("GET", "/events")
        events = listener.getresponse()
        service.process.terminate()
        assert events.read().startswith(b"event: ready")
        assert analyser.recv(1) == b""
        posting.sendall(body)
        assert posting.recv(1000).startswith(b"HTTP/1.1 200")
    assert service.process.wait(30) == 0
    assert service.process.stderr.read().count("\n") == 1
    with Store(service.store) as store:
        assert store.forecast("K").n == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it sets a limit of another process")
def test_a_full_disk_is_refused_and_recovered_from(start, oru):
    import resource

    service = start()
    assert service.post({"analyte": "K", "value": 1}).status == 200
    usual = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    with MLLPClient("127.0.0.1", service.mllp_port) as client:
        refused = service.post({"analyte": "K", "value": 100})
        assert (refused.status, "disk" in refused.json["error"]) == (503, True)
        assert b"MSA|AR" in client.send_message(oru(1, 3))
        assert service.get("/health").status == 503
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, usual)
        assert b"MSA|AA" in client.send_message(oru(1, 3))
    assert service.get("/health").json == {"status": "ok"}
    assert (service.forecast("K")["n"], service.forecast("K")["sample_mean"]) == (2, 2)


def test_replayed_history_carries_on_and_has_one_writer(start, command, root, tmp_path):
    store, config = tmp_path / "lab.db", root / "configs/cd4.toml"
    replay = ("replay", root / "streams/cd4.csv", "--store", store, "--config", config)
    assert command(*replay).code == 0
    service = start("--no-mllp")
    with Store(store, read_only=True) as reader:
        (row,) = service.post({reader.settings.value: 0.5}).json
    assert (row["n"], "p_exceed" in row) == (21, True)
    assert "another writer" in command(*replay).err


def test_a_prior_mixture_is_served_corrected_and_kept(start):
    parts = [{"weight": 0.7, "mean": -50, "n": 20}, {"weight": 0.3, "mean": -40, "n": 3}]
    flags = [f"--prior-mixture=weight={p['weight']},mean={p['mean']},n={p['n']}" for p in parts]
    service = start(*flags, "--variance=7744", "--robust-weight=0.2")
    service.post([{"id": at, "value": value} for at, value in enumerate([-30, -120, 15])])
    service.post({"id": 1, "value": -12, "result_status": "corrected"})
    assert "--monitor" not in service.stop()[1]  # That advice would be refused.

    updater = ConjugateNormalUpdater(variance=7744, prior_mixture=parts, robust_weight=0.2)
    expected = updater.update_batch([-30, -12, 15, 60])["calibrated_upper"].to_pylist()
    service = start()
    assert service.post({"id": 3, "value": 60}).json[0]["calibrated_upper"] == expected[3]
    assert [row["upper"] for row in service.get("/history").json["results"][1:]] == expected[:3]


def test_a_port_in_use_is_explained(command, tmp_path):
    pytest.importorskip("fastapi")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = ("--port", 0, "--mllp-port", taken.getsockname()[1])
        done = command("serve", "--store", tmp_path / "lab.db", *ports)
    assert (done.code, "another with --mllp-port" in done.err) == (2, True)


def test_without_the_extra_there_is_one_line_of_remedy(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    done = command("serve", "--store", tmp_path / "lab.db")
    assert (done.code, done.err.count("\n"), "--extra serve" in done.err) == (2, 1, True)


def test_history_with_no_ids_does_not_blind_the_service_to_them(start, tmp_path):
    with Store(tmp_path / "lab.db", key="analyte") as store:
        store.update_batch({"analyte": ["K"], "value": [4]})
    service, row = start("--no-mllp"), {"analyte": "K", "value": 6, "id": "A", "unit": "mmol/L"}
    rows = [row | {"result_status": "preliminary"}, row, row, row | {"id": "B", "unit": "mg/dL"}]
    statuses = [service.post(each).json[0]["status"] for each in rows]
    assert statuses == ["pending", "used", "duplicate", "wrong_unit"]
