"""Notifications through Apprise, to a webhook on the loopback interface."""

import http.server
import json
import queue
import threading

import pytest

from nextpatient import Store
from tests.service.conftest import shifted, sodium

QUICK = {"NOTIFY_SECONDS": 0.02, "RETRY_SECONDS": 0.05}


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        status = self.server.status
        self.server.messages[status].put(message)
        if status is None:
            self.server.released.wait(60)
        else:
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    """Answers with its `status`, or with None not at all, and keeps the messages under that."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.status, server.released = 200, threading.Event()
        server.messages = {status: queue.Queue() for status in (200, 500, None)}
        server.url = f"json://127.0.0.1:{server.server_port}/alarms"
        server.next = lambda status=200: server.messages[status].get(timeout=60)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_each_alarm_is_told_once_through_a_hang_a_crash_a_failure_and_a_correction(start, hook):
    hook.status = None
    service = start("--monitor", "--notify", hook.url, limits=QUICK)
    service.post(shifted("Na"))
    message = hook.next(None)
    assert message.startswith("Na: about 13 mmol/L high since 1 April 2024, 08:00 (alarm ")
    assert service.post(sodium("K", 0, 1)).status == 200
    service.process.kill()
    service.process.wait()

    hook.status = 500
    service = start("--notify", hook.url, limits=QUICK)
    assert hook.next(500) == hook.next(500) == message
    assert service.metric("notifications_failing") == 1
    hook.status = 200
    assert hook.next() == message

    service.post(sodium("Na", 3, 4, result_status="withdrawn"))
    assert service.forecast("Na")["alarm_id"] not in message
    service.post(shifted("Cl", patient=None) + sodium("Cl", 120, 220, patient=None))
    assert hook.next().endswith(", since recovered).")
    service.post(sodium("Na", 120, 170, -12))
    assert " low since " in hook.next()
    assert hook.url not in service.stop()[1]
    assert hook.messages[200].empty()


def test_no_patient_is_named_and_old_alarms_are_left_alone(start, hook, tmp_path):
    with Store(tmp_path / "lab.db", key=["analyte", "mrn"], monitor=True) as store:
        store.update_batch(shifted("Old", mrn="Secret") + sodium("Old", 120, 170, mrn="Secret"))
        store.update_batch(shifted("Na", mrn="Secret"))
    service = start("--notify", hook.url, limits=QUICK)
    assert hook.next() == "Na: about 13 mmol/L high since result 101."
    assert "Secret" not in service.get("/metrics").content.decode() + service.stop()[1]


def test_a_notification_that_could_never_come_is_refused(command, tmp_path):
    pytest.importorskip("apprise")
    serve = ("serve", "--store", tmp_path / "lab.db", "--port", 0, "--no-mllp", "--notify")
    refusal = command(*serve, "nothing://user:secret@127.0.0.1").err
    assert ("address 1 of --notify" in refusal, "secret" in refusal) == (True, False)
    assert "the monitor is off" in command(*serve, "json://127.0.0.1").err
