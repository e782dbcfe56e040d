"""The live page in a real browser. Most tests share one service, each with its own streams."""

import http.server
import re
import shutil
import socket
import subprocess
import threading
import time
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path

import pytest
from hl7.client import MLLPClient
from playwright.sync_api import expect

from tests.browser import browser, page  # noqa: F401
from tests.service.conftest import shifted, sodium
from tests.service.forms import act

TOKEN = "0123456789abcdef0123"
HOSTILE = '<img src=x onerror="alert(1)">&key=#?'
ATTEMPTS = """async ([url, mllp, frame]) => {
  const body = '{"analyte": "foreign", "value": 1}', signal = AbortSignal.timeout(10000);
  const reset = '{"action": "reset", "key": "Kept", "by": "Another site"}';
  const json = {"Content-Type": "application/json"};
  const tries = [
    fetch(`${url}/forecasts`),
    fetch(`${url}/results`, {method: "POST", body, headers: json}),
    fetch(`${url}/results`, {method: "POST", body, mode: "no-cors"}),
    fetch(`${url}/actions`, {method: "POST", body: reset, headers: json}),
    fetch(`${url}/actions`, {method: "POST", body: reset, mode: "no-cors"}),
    fetch(mllp, {method: "POST", body: frame, mode: "no-cors", signal}),
  ].map((answer) => answer.then((each) => each.text()));
  return (await Promise.allSettled(tries)).map((outcome) => outcome.value ?? "");
}"""
CONFIG = """
overrides.Fault = { threshold = 145, lower_threshold = 135 }
overrides.Skewed = { threshold = 2.5, lower_threshold = 0.5 }
overrides.Logged = { threshold = 2.5, transform = "log" }
overrides.Glucose = { expected_unit = "mmol/L", unit_factors = { "mg/dL" = 0.0555 } }
key = "analyte"
monitor = true
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location /lab/ {{ proxy_pass {url}/; client_max_body_size 32m; }}
  }}
}}
"""

expect.set_options(timeout=20_000)


@pytest.fixture
def tab(page):  # noqa: F811
    return page


@pytest.fixture(scope="module")
def lab(start_shared, tmp_path_factory):
    (config := tmp_path_factory.mktemp("config") / "lab.toml").write_text(CONFIG)
    return start_shared("--config", config)


@pytest.fixture
def view(lab, tab):
    """Posts some rows, and opens the view of their stream, which must then show no problem."""

    def show(rows):
        assert lab.post(rows).status == 200
        tab.goto(f"{lab.url}/#stream?key={rows[0]['analyte']}")
        return tab.locator("#stream")

    yield show
    assert tab.problems == []
    assert all(url.startswith((lab.url, "blob:")) for url in tab.requests)


def test_from_an_empty_page_to_what_needs_attention(start, tab, oru):
    service = start("--monitor", limits={"QUIET_SECONDS": 0})
    tab.goto(service.url)
    expect(tab.locator("h1")).to_have_text("No results yet.")
    body, url = re.fullmatch("curl --json '(.*)' (.*)", tab.inner_text("#example")).groups()
    assert (url, service.post(body).json[0]["status"]) == (f"{service.url}/results", "used")
    expect(tab.locator("article .badge")).to_have_text("Too few results")
    expect(tab.locator("h1")).to_have_text("1 stream, with too few results to judge.")

    with MLLPClient("127.0.0.1", service.mllp_port) as client:
        for at, row in enumerate(shifted("Zinc")[40:112]):
            message = oru(at, row["value"], "Zinc").replace(b"\rOBX", b"||||20240401\rOBX")
            assert b"MSA|AA" in client.send_message(message)
    service.post(sodium("Stopped", 0, 30, time=None))
    service.post(sodium("Wrong", 0, 30) + sodium("Wrong", 30, 240, unit="mg/dL"))
    service.post(sodium("Wrong", 0, 30) * 8)
    expect(tab.locator("h1")).to_contain_text("1 alarm stands. 1 stream is losing rows.")
    expect(tab.locator("article h2 a")).to_have_text(["Zinc", "Wrong", "Stopped", "Sodium"])
    badges = ["Alarm", "Losing rows", "Quiet", "Too few results"]
    expect(tab.locator("article .badge")).to_have_text(badges)
    zinc, wrong = tab.locator("article").nth(0), tab.locator("article").nth(1)
    expect(zinc).to_contain_text("mmol/L high since 1 April 2024, 00:00")
    expect(wrong).to_contain_text("Refused 20 of its last 20 rows: 20 in mg/dL.")
    assert [zinc.locator(mark).count() for mark in (".result", "line.raised")] == [72, 1]
    assert wrong.locator(".result").count() == 30
    assert tab.problems == []
    assert "default-src 'none'" in service.get("/").headers["content-security-policy"]

    service.stop()
    expect(tab.locator("#trouble")).to_contain_text("not answering")
    start("--port", service.port).post({"analyte": "Iron", "value": 1})
    expect(tab.locator("article h2 a")).to_have_text(["Zinc", "Wrong", "Iron", "Sodium", "Stopped"])
    expect(tab.locator("#link")).to_have_text("Live")


def test_an_alarm_is_understood_acted_on_and_closed(lab, tab, view):
    rows = shifted("Fault")
    rows[110]["patient"] = rows[111]["patient"]
    stream = view(rows)
    finding = re.compile(r"About 1\d mmol/L high since 1 April 2024, 08:00\.")
    expect(stream.locator("article .finding")).to_have_text(finding)
    stream.get_by_role("button", name="Results behind it").click()
    expect(tab.locator("#behind")).to_contain_text("The most from one patient is 2 (P111).")
    with tab.expect_download() as download:
        tab.get_by_role("button", name="Download the rerun list").click()
    assert "Fault-100,P100,2024-04-01 08:00" in Path(download.value.path()).read_text()

    act(tab, "Acknowledge", "Running controls")
    expect(stream.locator(".badge")).to_have_text("Acknowledged")
    act(tab, "Add a mark", "<b>Lot 7</b>")
    expect(stream.locator("svg text.event")).to_have_text("<b>Lot 7</b>")

    stream.get_by_role("button", name="Change thresholds").click()
    tab.get_by_label("Note").fill("New range")
    tab.get_by_label("Upper threshold").fill("130")
    tab.keyboard.press("Enter")
    expect(tab.locator("#refusal")).to_contain_text("swap them")
    tab.get_by_label("Upper threshold").fill("146.5")
    tab.keyboard.press("Enter")
    expect(stream.locator("dt").last).to_have_text("Chance > 146.5")

    act(tab, "Accept the new level", "The new lot is right")
    expect(stream.locator(".badge")).to_have_text("No alarm")
    expect(tab.locator("#alarms li")).to_contain_text("Accepted")
    act(tab, "Reset", "New method")
    done = ["Reset", "Accepted", "Thresholds", "Mark", "Acknowledged"]
    expect(tab.locator("#record td:nth-child(2)")).to_have_text(done)
    assert lab.forecast("Fault")["n"] == 0


def test_calibrated_figures_lead_and_crossings_are_counted(lab, tab, view):
    values = [round(1 + 1.5 ** (row["value"] - 142), 2) for row in sodium("", 0, 150)]
    answered = lab.post([{"analyte": "Skewed", "value": value} for value in values]).json
    stream, forecast = view([{"analyte": "Skewed", "value": None}]), lab.forecast("Skewed")
    below = stream.locator("dl div").nth(1).locator("dd")
    expect(below).to_have_text([f"{forecast['calibrated_p_below']:.1%}"])
    assert "model" not in stream.inner_text().lower()
    for row, name, crossed in (
        (1, "p_exceed", lambda v: v > 2.5),
        (2, "p_below", lambda v: v < 0.5),
    ):
        pairs = [(v, a) for v, a in zip(values[1:], answered, strict=False) if a[name] is not None]
        expected = f"{sum(a[f'calibrated_{name}'] for _, a in pairs):.1f}"
        observed = f"{sum(crossed(value) for value, _ in pairs)} of {len(pairs)}"
        cells = tab.locator("#crossings tr").nth(row).locator("td")
        assert cells.all_inner_texts()[1:] == [observed, expected]


def test_with_a_transform_the_normal_model_leads_beside_the_calibrated_forecast(lab, view):
    values = [round(1 + 1.5 ** (row["value"] - 142), 2) for row in sodium("", 0, 150)]
    stream = view([{"analyte": "Logged", "value": value} for value in values])
    forecast = lab.forecast("Logged")
    expect(stream.locator("dt").first).to_have_text("Next result, 95%, Normal model")
    ends = [
        f"{forecast[f'{kind}lower']:.3g} to {forecast[f'{kind}upper']:.3g}"
        for kind in ("", "calibrated_")
    ]
    expect(stream.locator("dl div").first.locator("dd")).to_have_text(
        [ends[0], f"Calibrated: {ends[1]}"]
    )
    expect(stream.locator("#crossings th").nth(2)).to_have_text("Expected by the Normal model")


def test_an_early_wild_value_is_drawn_at_the_edge(view):
    rows = sodium("Wild", 0, 60)
    rows[4]["value"] = 1400
    stream = view(rows)
    expect(stream.locator(".beyond")).to_contain_text("1400 mmol/L")
    assert max(map(float, stream.locator("text.axis").all_text_contents())) < 160


def test_a_second_change_gives_its_own_step(lab, view):
    rows = [
        row
        for n, bias in enumerate((0, 20, 40))
        for row in sodium("Twice", 200 * n, 200 * n + 200, bias)
    ]
    said = r"bout (39|40) mmol/L high, after a rise of (19|20|21) mmol/L, since "
    expect(view(rows).locator("article .finding").first).to_contain_text(re.compile(said))


def test_names_are_in_the_order_in_which_people_sort_them(lab, tab):
    names = [f"Sorted {name}" for name in ("Åbo", "albumin", "Bergen", "ward 9", "Ward 10")]
    lab.post([{"analyte": name, "value": 1} for name in names])
    tab.goto(lab.url)
    tab.get_by_label("Find a stream").fill("Sorted")
    expect(tab.locator("#cards h2 a")).to_have_text(names)


def test_corrections_are_drawn_and_listed(lab, tab, view):
    rows = sodium("Glucose", 0, 40, -134)
    rows[35]["value"] = 1400
    stream = view(rows)
    expect(stream.locator(".beyond")).to_contain_text("1400 mmol/L")
    lab.post(rows[35] | {"value": 108, "unit": "mg/dL", "result_status": "corrected"})
    expect(stream.locator("svg .replaced")).to_have_text("1400 mmol/L, corrected to 108 mg/dL")
    expect(tab.locator("#corrections")).to_contain_text("1400 mmol/L")
    drawn = stream.locator("svg .result").nth(35)
    six = stream.locator("svg .result", has_text=": 6 mmol/L").first
    expect(drawn).to_contain_text("108 mg/dL")
    assert float(drawn.get_attribute("cy")) == pytest.approx(float(six.get_attribute("cy")), abs=1)


def test_labels_neither_hide_one_another_nor_leave_the_chart(lab, tab, view):
    rows = sodium("Large", 0, 60, unit="/L")
    rows = [row | {"value": row["value"] * 10**9} for row in rows]
    notes = ["New reagent lot 2291", "Calibrated", "Electrode changed", "Controls in range"]
    for at, note in enumerate(notes):
        lab.post(rows[: 1 if at == 0 else 50 + at // 2])
        lab.act("mark", key="Large", note=note)
    stream = view(rows)
    expect(stream.locator("svg text.event")).to_have_text(notes[::-1])
    chart = stream.locator("svg").bounding_box()
    boxes = [each.bounding_box() for each in stream.locator("svg :is(text.event, .axis)").all()]
    assert all(box["x"] >= chart["x"] - 0.5 and box["y"] >= chart["y"] - 1 for box in boxes)
    sides = ("x", "width"), ("y", "height")
    for one, other in combinations(boxes, 2):
        gaps = [max(one[a] - other[a] - other[b], other[a] - one[a] - one[b]) for a, b in sides]
        assert max(gaps) > -1


def test_lost_rows_are_shown_with_the_reason_and_the_remedy(lab, tab, view):
    other = [row | {"value": row["value"] * 2.3} for row in sodium("Lost", 30, 60, unit="mg/dL")]
    stream = view(sodium("Lost", 0, 30) + other[:25] + sodium("Lost", 90, 91, value="haemolysed"))
    expect(stream.locator(".badge")).to_have_text("Losing rows")
    expect(stream.locator("article .finding")).to_contain_text("1 invalid, 19 in mg/dL.")
    rows = tab.locator("#refused tbody tr")
    expect(rows).to_have_count(26)
    expect(rows.nth(0)).to_contain_text("haemolysed mmol/LLost-90Its value is not a number")
    expect(rows.nth(1)).to_contain_text("mg/dLLost-54In mg/dL, not mmol/L")
    expect(tab.locator("#refused")).to_contain_text(re.compile("unit_factors.*reset the stream"))

    act(tab, "Reset", "New method")
    expect(tab.locator("#record")).to_contain_text("New method")
    lab.post(other[25:])
    expect(stream.locator("h2")).to_have_text("Lost mg/dL")
    expect(stream.locator("article")).to_contain_text("before the reset were in mmol/L")
    expect(stream.locator("svg .result")).to_contain_text(["mg/dL"] * 5)
    expect(stream.locator("svg .result")).to_have_count(5)


def test_new_results_move_neither_the_scroll_nor_the_focus(lab, tab, view):
    view(shifted("Still") + sodium("Still", 120, 200, 12))
    tab.get_by_role("button", name="Results behind it").click()
    (table := tab.locator("#listed .table")).evaluate("node => node.scrollTo(0, 300)")
    tab.get_by_role("button", name="Download the rerun list").focus()
    tab.evaluate("scrollTo(0, 450)")
    lab.post(sodium("Still", 200, 205, 12))
    expect(tab.locator("#stream article")).to_contain_text("205 results")
    assert (tab.evaluate("scrollY"), table.evaluate("node => node.scrollTop")) == (450, 300)
    expect(tab.locator("#download")).to_be_focused()


def test_back_returns_to_the_same_place_in_the_list(lab, tab):
    lab.post([{"analyte": f"Listed {at:02}", "value": 1} for at in range(48)])
    tab.goto(lab.url)
    tab.get_by_label("Find a stream").fill("Listed")
    expect(tab.locator("#range")).to_have_text("1–24 of 48")
    tab.locator("#next").click()
    (link := tab.get_by_role("link", name="Listed 40")).focus()
    top = tab.evaluate("scrollY")
    for count, back in enumerate((tab.go_back, tab.get_by_role("link", name="All streams").click)):
        tab.keyboard.press("Enter")
        expect(tab.locator("#stream h2")).to_have_text("Listed 40")
        back()
        lab.post({"analyte": "Listed 40", "value": 2})
        expect(tab.locator("#cards article", has=link)).to_contain_text(f"{count + 2} results")
        assert tab.evaluate("scrollY") == top > 1000
        expect(link).to_be_focused()


def test_results_are_reached_by_keyboard(lab, tab, view):
    view(sodium("Keys", 0, 5)).locator("#chart").focus()
    for key in ("End", "ArrowLeft"):
        tab.keyboard.press(key)
    expect(tab.locator("#readout")).to_contain_text("Keys-3, patient P3")
    lab.post(sodium("Keys", 5, 6))
    expect(tab.locator("svg .result")).to_have_count(6)
    tab.keyboard.press("ArrowLeft")
    expect(tab.locator("#readout")).to_contain_text("Keys-2, patient P2")


def test_on_a_phone_in_another_zone_with_seven_tabs(lab, browser):  # noqa: F811
    name = f"{HOSTILE} Sodium in serum or plasma, on the analyser of the emergency laboratory, B"
    lab.post(sodium(name, 99, 101))
    phone = {"viewport": {"width": 360, "height": 700}, "timezone_id": "Asia/Tokyo"}
    with browser.new_context(**phone) as context:
        for _ in range(7):
            (tab := context.new_page()).goto(f"{lab.url}/#stream?key=none")
            expect(tab.locator("#stream")).to_have_text("There is no such stream.")
        tab.get_by_role("link", name="All streams").click()
        tab.get_by_label("Find a stream").fill("emergency SODIUM")
        expect(tab.locator("#cards h2")).to_have_text([f"{name} mmol/L"])
        expect(tab.locator("#cards article")).to_contain_text("last 1 Apr 2024, 08:00")
        tab.locator("#cards a").click()
        expect(title := tab.locator("#stream h2")).to_have_text(f"{name} mmol/L")
        for node in (title, tab.locator("html")):
            assert node.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_one_stream_with_no_key_in_the_laboratorys_zone(start, tab):
    service = start("--threshold", 145, "--timezone", "America/New_York")
    service.post(sodium("", 100, 101))
    tab.goto(service.url)
    tab.get_by_role("link", name="All results").click()
    expect(tab.locator("#stream article")).to_contain_text("last 1 Apr 2024, 08:00")
    act(tab, "Add a mark", "Lot 7")
    expect(tab.locator("#record")).to_contain_text("Lot 7")
    assert tab.problems == []
    tab.clock.set_fixed_time(datetime(2024, 7, 1, 16, 30, tzinfo=UTC))
    service.post(sodium("", 101, 102))
    expect(tab.locator("#stream article")).to_contain_text("2 results")
    service.stop()
    expect(tab.locator("#trouble")).to_contain_text("as of 1 Jul, 12:30.")


def test_many_keys_behind_a_token_and_a_tls_proxy(start, browser, tmp_path):  # noqa: F811
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("there is no nginx: on Debian, install nginx-light")
    service = start(token=TOKEN)
    service.post([{"analyte": f"K{at:04}", "value": at} for at in range(60)])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, url=service.url))
    certify = "openssl req -x509 -nodes -subj /CN=lab -keyout key.pem -out cert.pem"
    subprocess.run(certify.split(), cwd=tmp_path, check=True, capture_output=True)
    proxy = subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    try:
        while proxy.poll() is None and not listens(port):
            time.sleep(0.01)
        with browser.new_context(ignore_https_errors=True) as context:
            pages_and_acts(context.new_page(), f"https://127.0.0.1:{port}/lab/", service)
    finally:
        proxy.terminate()
        proxy.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def pages_and_acts(tab, url, service):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(url)
    for token in ("wrong", TOKEN):
        tab.get_by_label("Token").fill(token)
        tab.keyboard.press("Enter")
        expect(tab.locator("#range" if token == TOKEN else "#wrong")).to_be_visible()
    expect(tab.locator("#range")).to_have_text("1–24 of 60")
    tab.locator("#next").focus()
    for _ in range(6):
        tab.keyboard.press("Enter")
    expect(tab.locator("#range")).to_have_text("49–60 of 60")
    expect(tab.locator("#next")).to_be_focused()
    tab.get_by_role("link", name="K0059").press("Enter")
    service.post({"analyte": "K0059", "value": 1})
    expect(tab.locator("#stream article")).to_contain_text("2 results")
    act(tab, "Add a mark", "Through the proxy")
    expect(tab.locator("#record")).to_contain_text("Through the proxy")
    assert all(each.startswith(url) and TOKEN not in each for each in requests)


def test_a_page_of_another_site_can_neither_read_nor_post_nor_act(lab, tab, oru):
    lab.post(sodium("Kept", 0, 3))
    before = lab.metric("ledger_rows")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), http.server.BaseHTTPRequestHandler
    ) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        for host in ("127.0.0.1", "localhost"):
            tab.goto(f"http://{host}:{other.server_port}")
            frame = f"\x0b{oru(1, 4).decode()}\x1c\r"
            targets = [lab.url, f"http://127.0.0.1:{lab.mllp_port}", frame]
            assert tab.evaluate(ATTEMPTS, targets) == [""] * 6
        other.shutdown()
    assert lab.metric('http_requests_total{code="403",route="none"}') >= 10
    assert lab.metric('dropped_connections_total{door="mllp",reason="not_mllp"}') >= 2
    assert lab.metric("ledger_rows") == before
