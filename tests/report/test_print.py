"""The page as Chromium and Firefox print it."""

import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from websockets.sync.client import connect

from nextpatient import review, write_report
from tests.browser import browser, page  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("pdftotext"), reason="there is no pdftotext")


def print_in_firefox(path):
    """Playwright drives only its own build of Firefox, so this speaks WebDriver BiDi."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no Firefox on PATH")
    (profile := path.parent / "profile").mkdir()
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as firefox:
        try:
            address = next(filter(None, (re.search(r"ws://\S+", x) for x in firefox.stderr)))[0]
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:

                def call(method, **params):
                    socket.send(json.dumps({"id": 1, "method": method, "params": params}))
                    return json.loads(socket.recv(120))["result"]

                call("session.new", capabilities={})
                tab = call("browsingContext.create", type="tab")["context"]
                call("browsingContext.navigate", context=tab, url=path.as_uri(), wait="complete")
                return base64.b64decode(call("browsingContext.print", context=tab)["data"])
        finally:
            firefox.terminate()


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    names = [f"Ward {number}" for number in range(300)]
    rows = {
        "ward": names * 4 + names[:1] * 50,
        "value": np.random.default_rng(0).normal(4, 0.4, 1250),
    }
    path = tmp_path_factory.mktemp("print") / "wards.html"
    reviewed = review(rows, key="ward", threshold=5)
    write_report(reviewed, path, 0, keys=["Ward 0"], title="Potassium on the wards")
    return path


@pytest.mark.parametrize("maker", ["chromium", "firefox"])
def test_every_key_and_all_that_is_folded_is_printed(maker, wards, request):
    if maker == "firefox":
        pdf = print_in_firefox(wards)
    else:
        (tab := request.getfixturevalue("page")).goto(wards.as_uri())
        pdf = tab.pdf()
    wards.with_name(f"{maker}.pdf").write_bytes(pdf)
    done = subprocess.run(["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True)
    before, _, by_name = done.stdout.decode().partition("Keys by name")
    assert re.findall(r"Ward (\d+)", by_name) == [str(number) for number in range(300)]
    assert by_name.count("Above 5: ") == 300
    assert "Potassium on the wards" in before
    assert "skewness" in before
