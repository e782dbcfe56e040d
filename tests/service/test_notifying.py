"""Notifications through Apprise, to a webhook on the loopback interface."""

import queue
import re
import socketserver
import threading
import time

import pytest

from nextpatient import Store
from tests.service.conftest import shifted, sodium

QUICK = {"NOTIFY_SECONDS": 0.02, "RETRY_SECONDS": 0.05, "NOTIFY_TRIES": 10_000}


class Mailbox(socketserver.StreamRequestHandler):
    """As much of SMTP as Apprise needs. It refuses mail to `gone`."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            reply = b"250 ok"
            if line.upper().startswith(b"RCPT"):
                self.server.recipients.append(line.partition(b"<")[2].partition(b"@")[0].decode())
                reply = b"550 no such user" if b"gone@" in line else reply
            elif line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.put(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(reply + b"\r\n")


@pytest.fixture
def mail():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Mailbox) as server:
        server.recipients, server.mails = [], queue.Queue()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def notices(service, key, count):
    """The record of a stream's notifications, once it has so many."""
    with Store(service.store, read_only=True) as store:
        for _ in range(3000):
            if len(done := store.actions(key)) >= count:
                break
            time.sleep(0.02)
    return sorted(zip(done["note"].to_pylist(), done["change"].to_pylist(), strict=True))


def test_each_alarm_is_told_once_through_a_hang_a_crash_a_failure_and_a_correction(start, hook):
    hook.status = None
    service = start("--monitor", "--notify", hook.url, limits=QUICK)
    service.post(shifted("Na"))
    message = hook.next(None)
    assert re.match(r"Na: about 1\d mmol/L high since 1 April 2024, 08:00 \(alarm ", message)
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
    assert service.forecast("Na")["alarm_id"] in message
    service.post(shifted("Cl", patient=None) + sodium("Cl", 120, 270, patient=None))
    assert hook.next().endswith(", since recovered).")
    service.post(sodium("Na", 120, 170, -12))
    assert re.match(r"Na: about 1\d mmol/L low, after a fall of 2\d mmol/L, since ", hook.next())
    assert hook.url not in service.stop()[1]
    assert hook.messages[200].empty()


def test_each_recipient_is_tried_alone_and_only_so_often(start, mail):
    address = f"mailto://127.0.0.1:{mail.server_address[1]}?from=lab@example.org&mode=insecure"
    flags = ("--monitor", "--notify", f"{address}&to=gone@example.org,ana@example.org")
    service = start(*flags, limits=QUICK | {"NOTIFY_TRIES": 3})
    service.post(shifted("Na"))
    gone, ana = (
        "address 1, recipient 1 (gone@example.org)",
        "address 1, recipient 2 (ana@example.org)",
    )
    assert notices(service, "Na", 2) == [(gone, "not delivered after 3 tries"), (ana, None)]
    assert service.metric("notifications_failing") == 1
    log = service.stop()[1]
    assert (log.count(gone), ana in log) == (2, False)

    service = start(*flags, limits=QUICK | {"NOTIFY_TRIES": 1})
    service.post(shifted("K"))
    assert len(notices(service, "K", 2)) == len(notices(service, "Na", 2)) == 2
    assert sorted(mail.recipients) == ["ana"] * 2 + ["gone"] * 4
    assert mail.mails.qsize() == 2


def test_an_address_that_hangs_holds_up_neither_the_others_nor_the_end(start, hook):
    with socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as deaf:  # It never accepts.
        hanging = f"json://127.0.0.1:{deaf.server_address[1]}?rto=300"
        service = start("--monitor", "--notify", hanging, "--notify", hook.url, limits=QUICK)
        for key in ("Na", "K"):
            service.post(shifted(key))
            assert hook.next().startswith(key)
        began = time.monotonic()
        assert (service.stop()[0], time.monotonic() - began < 8) == (0, True)


def test_no_patient_is_named_and_old_alarms_are_left_alone(start, hook, tmp_path):
    with Store(tmp_path / "lab.db", key=["analyte", "mrn"], monitor=True) as store:
        store.update_batch(shifted("Old", mrn="Secret") + sodium("Old", 120, 270, mrn="Secret"))
        store.update_batch(shifted("Na", mrn="Secret"))
    service = start("--notify", hook.url, limits=QUICK)
    assert re.fullmatch(r"Na: about 1\d mmol/L high since result 101\.", hook.next())
    assert "Secret" not in service.get("/metrics").content.decode() + service.stop()[1]


def test_a_notification_that_could_never_come_is_refused(command, tmp_path):
    pytest.importorskip("apprise")
    serve = ("serve", "--store", tmp_path / "lab.db", "--port", 0, "--no-mllp", "--notify")
    refusal = command(*serve, "nothing://user:secret@127.0.0.1").err
    assert ("address 1 of --notify" in refusal, "secret" in refusal) == (True, False)
    assert "the monitor is off" in command(*serve, "json://127.0.0.1").err
