"""Real browsers. Import their fixtures into a test module, or a conftest, to use them."""

import json
import re
import shutil
import subprocess
import time

import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

NAMES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    """For one module, since Playwright's event loop would get in the way of other tests' own."""
    path = next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as it:
        yield it


@pytest.fixture
def page(browser):
    """A laptop's tab, which lists the `requests` it made and its `problems`: errors and dialogs."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        tab = context.new_page()
        tab.requests, tab.problems = [], []

        def on_message(message):
            if message.type == "error":
                tab.problems.append(message.text)

        def on_dialog(dialog):
            tab.problems.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        tab.on("request", lambda request: tab.requests.append(request.url))
        tab.on("pageerror", lambda error: tab.problems.append(str(error)))
        tab.on("console", on_message)
        tab.on("dialog", on_dialog)
        yield tab


class Firefox:
    """One tab. Playwright drives only its own build of Firefox, so this speaks WebDriver BiDi."""

    def __init__(self, socket):
        self._socket = socket
        self.call("session.new", capabilities={})
        self.tab = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self._socket.recv(120))
        assert "result" in answer, answer
        return answer["result"]

    def goto(self, url):
        self.call("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def evaluate(self, expression):
        """The value of an expression, or None if it throws."""
        target = {"context": self.tab}
        done = self.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        return done.get("result", {}).get("value")

    def shows(self, selector, words):
        """Wait until an element has some words in it."""
        text = f"document.querySelector({json.dumps(selector)}).innerText"
        self._until(text, lambda found: words in (found or ""))

    def _until(self, expression, is_right):
        for _ in range(400):
            if is_right(found := self.evaluate(expression)):
                return
            time.sleep(0.05)
        pytest.fail(f"{expression} is {found!r}")

    def type(self, selector, keys):
        """Give an element the focus and press some keys, of which a line feed is Enter."""
        node = f"document.querySelector({json.dumps(selector)})"
        self._until(f"({node}.focus(), document.activeElement === {node})", bool)
        presses = [
            {"type": kind, "value": key}
            for key in keys.replace("\n", "\ue007")
            for kind in ("keyDown", "keyUp")
        ]
        keyboard = {"type": "key", "id": "keyboard", "actions": presses}
        self.call("input.performActions", context=self.tab, actions=[keyboard])


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no Firefox on PATH")
    (profile := tmp_path / "profile").mkdir()
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"ws://\S+", x) for x in process.stderr)))[0]
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
