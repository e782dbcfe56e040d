import http.client
import http.server
import json
import os
import queue
import random
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

LAUNCH = """
import sys
from nextpatient.cli import main
from nextpatient.engine import compiler
from nextpatient.service import limits
compiler.mode = 'interpreted'  # With a cold cache, compiling takes longer than these tests.
vars(limits).update({limits!r})
{prelude}
sys.exit(main())
"""


class Service:
    """The command in a process of its own, on free ports of the loopback interface."""

    def __init__(self, store, *flags, limits=None, token=None, prelude=""):
        launch = LAUNCH.format(limits=limits or {}, prelude=prelude)
        command = [sys.executable, "-c", launch, "serve", "--store", store, "--port", "0"]
        self.store, self.token = store, token
        mllp = [] if "--no-mllp" in flags else ["--mllp-port", "0"]
        self.process = subprocess.Popen(
            [*map(str, command), *mllp, *map(str, flags)],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | ({"NEXTPATIENT_TOKEN": token} if token else {}),
        )
        banner = self.process.stderr.readline()
        ports = [*map(int, re.findall(r"127\.0\.0\.1:(\d+)", banner)), None]
        assert ports[0], banner + self.process.stderr.read()
        self.port, self.mllp_port = ports[:2]
        self.url = f"http://127.0.0.1:{self.port}"

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def socket(self, port=None, source="127.0.0.1"):
        return socket.create_connection(("127.0.0.1", port or self.port), 30, (source, 0))

    def request(self, method, path, body=None, **headers):
        if self.token:
            headers.setdefault("authorization", f"Bearer {self.token}")
        sent = {name.replace("_", "-"): value for name, value in headers.items() if value}
        with closing(self.connection()) as connection:
            connection.request(method, path, body, sent)
            response = connection.getresponse()
            content = response.read()
        is_json = response.headers["content-type"] == "application/json"
        return SimpleNamespace(
            status=response.status,
            headers=response.headers,
            content=content,
            json=json.loads(content) if is_json else None,
        )

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def post(self, body, content_type="application/json", **headers):
        body = json.dumps(body) if isinstance(body, dict | list) else body
        return self.request("POST", "/results", body, content_type=content_type, **headers)

    def act(self, action, **fields):
        body = json.dumps({"action": action, "by": "Ana"} | fields)
        return self.request("POST", "/actions", body, content_type="application/json")

    def forecast(self, key):
        (found,) = self.get(f"/forecasts?key={key}").json["forecasts"]
        return found

    def metric(self, name):
        text = self.get("/metrics").content.decode()
        found = re.search(rf"^nextpatient_{re.escape(name)} (.*)", text, re.MULTILINE)
        return float(found[1]) if found else 0

    def stop(self):
        """Send SIGTERM, and return the exit code and the log."""
        self.process.terminate()
        log = self.process.communicate(timeout=30)[1]
        return self.process.returncode, log

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stderr.close()


def sodium(analyte, first, stop, bias=0, **fields):
    """Synthetic results of about 140, an hour apart. The 101st is at 08:00 on 1 April 2024."""
    return [
        {"analyte": analyte, "id": f"{analyte}-{at}", "unit": "mmol/L", "patient": f"P{at}"}
        | {"time": str(datetime(2024, 4, 1, 8) + timedelta(hours=at - 100))}
        | {"value": round(random.Random(at).gauss(140, 2) + bias)}
        | fields
        for at in range(first, stop)
    ]


def shifted(analyte, **fields):
    return sodium(analyte, 0, 100, **fields) + sodium(analyte, 100, 120, 12, **fields)


def _starter(folder):
    if not find_spec("fastapi"):
        pytest.skip("the service needs the extra `serve`")
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            closing(Service(folder / "lab.db", *flags, **options))
        )


@pytest.fixture
def start(tmp_path):
    """Starts a service on this test's store."""
    yield from _starter(tmp_path)


@pytest.fixture(scope="module")
def start_shared(tmp_path_factory):
    yield from _starter(tmp_path_factory.mktemp("service"))


@pytest.fixture(scope="module")
def service(start_shared):
    """One service with no flags for a whole module, whose tests each use keys of their own."""
    return start_shared()


@pytest.fixture
def oru():
    def message(number, value, code="K", status="F", kind="ORU^R01"):
        return (
            f"MSH|^~\\&|LIS|LAB|||20250304093000||{kind}|M{number}|P|2.5.1\r"
            f"PID|1||P{number}\rOBR|1||O{number}\rOBX|1|NM|{code}||{value}|mmol/L|||||{status}\r"
        ).encode()

    return message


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
