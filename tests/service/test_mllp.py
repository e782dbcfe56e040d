import json
import time

import hl7
import pytest
from hl7.client import MLLPClient

from nextpatient.formats.clinical import MAX_MESSAGE_BYTES
from tests import laboratory


def framed(message):
    return b"\x0b" + message + b"\x1c\r"


def verdict(reply):
    """MSA-1 and MSA-2, as another library reads them."""
    message = hl7.parse(reply.strip(b"\x0b\x1c\r").decode())
    return message["MSA.F1"], message["MSA.F2"]


def replies(connection, count):
    data = b""
    while data.count(b"\x1c\r") < count and (chunk := connection.recv(65536)):
        data += chunk
    return [verdict(each) for each in data.split(b"\x1c\r")[:-1]]


def test_a_corrected_sedimentation_rate_ends_at_its_correction(service, root):
    text = (root / "streams/sedimentation.hl7").read_text()
    original, correction = hl7.split_file(text.replace("\n", "\r"))
    with MLLPClient("127.0.0.1", service.mllp_port) as client:
        assert verdict(client.send_message(original)) == ("AA", "SYNTHETIC-1")
        assert service.forecast("30341-2")["sample_mean"] == 10
        for message in (correction, original, correction):
            assert verdict(client.send_message(message))[0] == "AA"
    forecast = service.forecast("30341-2")
    assert (forecast["n"], forecast["sample_mean"], forecast["unit"]) == (1, 20, "mm/h")


def test_identity_and_versions_hold_across_messages_and_restarts(start):
    def message(value, status, code="1^Sodium^99A", *, order=None, **header):
        placed = laboratory.order((value, status, code), **order or {})
        return laboratory.hl7(placed, **header).encode()

    def send(service, *messages):
        with MLLPClient("127.0.0.1", service.mllp_port) as client:
            assert {verdict(client.send_message(each))[0] for each in messages} == {"AA"}

    service = start()
    send(
        service,
        message(140, "F", order={"filler": "", "placer": "R1"}),
        message(142, "C", order={"placer": "R1", "reported": "202501011000"}),
    )
    assert service.stop()[0] == 0
    service = start()
    send(
        service,
        message(5, "F", "1^Glucose^99B", order={"filler": "A2"}),
        message(199, "C", order={"reported": "202501010900"}),
        message(999, "F", order={"filler": "A3"}, processing="T"),
        message(134, "F", patient="P2").replace(b"ORU^R01", b"OUL^R22"),
    )
    forecasts = [service.forecast(key) for key in ("1", "1%5E99B")]
    assert [(each["n"], each["sample_mean"]) for each in forecasts] == [(2, 138), (1, 5)]


def test_the_pages_of_a_history_may_be_posted_one_by_one(service):
    for version in (3, 2):
        resource = json.loads(laboratory.fhir(version, code="paged", version=version))
        page = {"resourceType": "Bundle", "type": "history", "total": 3}
        assert service.post(page | {"entry": [{"resource": resource}]}).status == 200
    assert service.forecast("paged")["sample_mean"] == 3
    failure = {"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}
    assert service.post(failure).status == 422


def test_frames_may_be_split_or_coalesced(service, oru):
    with service.socket(service.mllp_port) as connection:
        first = framed(oru(1, 4, "split"))
        for piece in (first[:1], first[1:30], first[30:-1], first[-1:]):
            connection.sendall(piece)
            time.sleep(0.02)
        assert replies(connection, 1) == [("AA", "M1")]
        connection.sendall(b"\n".join(framed(oru(n, 4, "split")) for n in range(2, 12)))
        assert replies(connection, 10) == [("AA", f"M{n}") for n in range(2, 12)]
        connection.sendall(framed(oru(12, 4, "split"))[:-2])
    assert service.forecast("split")["n"] == 11


def test_a_refusal_says_why_and_the_connection_goes_on(service, oru):
    with MLLPClient("127.0.0.1", service.mllp_port) as client:
        assert verdict(client.send_message(oru(1, 4, "nak", kind="ADT^A01"))) == ("AR", "M1")
        assert verdict(client.send_message(b"not HL7")) == ("AR", "")
        assert verdict(client.send_message(b"")) == ("AR", "")
        reply = client.send_message(oru(2, 4, "nak") + oru(3, 4, "nak"))
        assert verdict(reply) == ("AE", "M2")
        assert b"one message in each frame" in reply
        assert verdict(client.send_message(oru(4, 7, "nak"))) == ("AA", "M4")
    assert service.forecast("nak")["sample_mean"] == 7
    assert service.metric('mllp_messages_total{code="AE"}') >= 1


def test_an_endless_frame_is_refused(service, oru):
    with service.socket(service.mllp_port) as connection:
        start = b"\x0b" + oru(1, 4, "endless")
        connection.sendall(start.ljust(MAX_MESSAGE_BYTES + 4, b"x"))
        assert replies(connection, 2) == [("AE", "M1")]


def test_a_frame_in_the_body_of_http_is_not_taken(service, oru):
    with service.socket(service.mllp_port) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: x\r\n\r\n" + framed(oru(1, 4, "smuggled")))
        assert [code for code, _ in replies(connection, 2)] == ["AR"]
    assert service.get("/forecasts?key=smuggled").json["total"] == 0


def test_only_listed_senders_are_heard_and_idle_ones_make_way(start, oru):
    limits = {"MLLP_CONNECTIONS": 2, "SLOW_SECONDS": 0.3}
    service = start("--mllp-allow", "127.0.0.8/30", limits=limits)
    with service.socket(service.mllp_port, "127.0.0.2") as stranger:
        assert stranger.recv(1) == b""
    with service.socket(service.mllp_port, "127.0.0.9") as slow:
        slow.sendall(b"\x0bMSH")
        assert slow.recv(1) == b""
    senders = []
    for number in range(3):
        senders.append(service.socket(service.mllp_port, "127.0.0.9"))
        senders[-1].sendall(framed(oru(number, 4)))
        assert replies(senders[-1], 1) == [("AA", f"M{number}")]
    assert senders[0].recv(1) == b""
    for sender in senders:
        sender.close()
    for reason in ("not_allowed", "slow", "crowded"):
        assert service.metric(f'dropped_connections_total{{door="mllp",reason="{reason}"}}') == 1


@pytest.mark.parametrize("flags", [("--threshold", 5), ("--key", "site", "--key", "arm")])
def test_a_store_whose_keys_do_not_fit_rejects_hl7(start, oru, flags):
    with MLLPClient("127.0.0.1", start(*flags).mllp_port) as client:
        reply = client.send_message(oru(1, 4))
    assert verdict(reply) == ("AR", "M1")
    assert b"key column" in reply
