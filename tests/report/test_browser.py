"""The page as a reader gets it, in Chromium."""

import re
from datetime import datetime

import numpy as np
import pytest

from nextpatient import Settings, read, review, write_report
from nextpatient.analysis.unused import SET_ASIDE
from nextpatient.report.wording import STATUSES
from nextpatient.updater.numerals import interval
from tests.browser import browser, page  # noqa: F401

# ruff: noqa: F811

MARKUP = ["<script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "$\\frac{$ `a` {{ 7*7 }}"]


@pytest.fixture(scope="module")
def laboratory(root, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "laboratory.html"
    settings = Settings.from_config(root / "configs/laboratory.toml", patient="patient", id="id")
    write_report(review(read(root / "streams/laboratory.csv", settings)), path)
    return path


def visit(page, path):
    page.goto(path.as_uri())
    assert [url for url in page.requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.problems == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_cd4_from_the_command(page, command, root, tmp_path):
    config, path = root / "configs/cd4.toml", tmp_path / "cd4.html"
    assert (
        command("check", root / "streams/cd4.csv", "--config", config, "--report", path).code == 0
    )
    visit(page, path)
    assert page.inner_text("h1") == "The forecasts can be trusted."
    assert re.match(
        r"By the Normal model, .* 63.6% \(calibrated: ", page.inner_text("#key-1 .lead")
    )
    assert "36.9% before the data, 63.6% now" in page.inner_text("#key-1")
    assert page.locator("img:visible").count() == 5
    assert page.locator(".checks").is_hidden()
    page.click("summary")
    assert "prior mean" in page.inner_text(".checks")
    assert "prior_variance = 0.1" in page.inner_text("#run")


def shift_rows(root):
    return [row.split(",") for row in (root / "streams/shift.csv").read_text().splitlines()[1:]]


def open_report(page, command, tmp_path, lines, *flags):
    data, path = tmp_path / "Smith, John.csv", tmp_path / "report.html"
    data.write_text("\n".join(lines), "utf-8")
    done = command("replay", data, "--report", path, *flags)
    assert done.code == 0, done.err
    visit(page, path)
    assert "Smith" not in page.content()
    return done.err


@pytest.mark.parametrize(
    ("written", "flags"),
    [
        ("%Y-%m-%d %H:%M", []),
        ("%d/%m/%Y %H:%M", ["--date-order", "dmy"]),
        ("%b %d %Y %I:%M %p", ["--timezone", "Asia/Tokyo"]),
        ("%Y-%m-%dT%H:%M:00+02:00", ["--timezone", "Europe/Paris", "--id", "id"]),
    ],
)
def test_an_alarm_says_when_the_change_began(page, command, root, tmp_path, written, flags):
    rows = [(datetime.fromisoformat(time), value) for time, value in shift_rows(root)]
    lines = ["id,time,sodium", *(f"{n},{t:{written}},{v}" for n, (t, v) in enumerate(rows))]
    open_report(page, command, tmp_path, lines, "--config", root / "configs/shift.toml", *flags)
    start, raised = (f"9 May 2024, {rows[n - 1][0]:%H:%M} (result {n})" for n in (602, 612))
    said = f"from about {start}. The alarm came at {raised}. It still stands."
    assert said in page.inner_text(".standing")
    assert "Alarm stands" in page.inner_text("#key-1 h2")
    assert page.title() == "Forecasts of sodium, 6 May 2024, 07:03 to 10 May 2024, 22:47"


def test_a_correction_leaves_the_alarm_as_replay_gives_it(page, command, root, tmp_path):
    rows = shift_rows(root)
    lines = ["id,stage,time,sodium", *(f"{n},F,{t},{v}" for n, (t, v) in enumerate(rows))]
    lines.append(f"5,C,{rows[5][0]},141")
    flags = "--config", root / "configs/shift.toml", "--id", "id", "--result-status", "stage"
    summary = open_report(page, command, tmp_path, lines, *flags)
    size, start = re.search(r"Alarm: (.*sd\)), from about result (\d+)", summary).groups()
    assert page.inner_text(".standing").startswith(f"{size}, from about 9 May 2024")
    assert f"(result {start}). The alarm came" in page.inner_text(".standing")
    assert "Of 1,000 results" in page.inner_text("#key-1")


def test_an_alarm_that_has_cleared_says_so(page, command, root, tmp_path):
    values = [value for _, value in shift_rows(root)]
    open_report(page, command, tmp_path, ["value", *values[:700], *values[:300]], "--monitor")
    assert "of which none still stands" in page.inner_text("header")
    assert "back at the baseline by result" in page.inner_text("#key-1")
    assert page.locator(".standing, .badge.alarm").count() == 0


def test_unused_rows_have_their_line_value_and_reason(page, command, root, tmp_path):
    lines = ["test,value,unit", *(f"Na,{value},mmol/L" for _, value in shift_rows(root)[:100])]
    lines[4] = "Na,1390,mmol/L"
    lines += [
        "Na,<b>clot,mmol/L",
        "Na,-4,mmol/L",
        "Na,320,mg/dL",
        "Na,1400,mmol/L",
        ",141,mmol/L",
        "Na,,mmol/L",
    ]
    open_report(page, command, tmp_path, lines, "--key", "test", "--valid-range=0,2000")
    invalid = "It cannot be read as a result, or is outside the valid range of 0 to 2000"
    assert page.locator("#unused tbody tr").all_inner_texts() == [
        "\tline 106 ('141 mmol/L')\tIt has no key",
        "Na\tline 107\tNo value",
        f"Na\tline 102 ('<b>clot mmol/L')\t{invalid}",
        f"Na\tline 103 ('-4 mmol/L')\t{invalid}",
        "Na\tline 104 ('320 mg/dL')\tIts unit is not mmol/L",
        "Na\tline 105 ('1400 mmol/L')\tToo far out to believe, and left out of the Normal model",
        f"Na\tline 5 ('1390 mmol/L')\t{STATUSES[SET_ASIDE]}",
    ]
    assert "--out rows.csv" in page.inner_text("#unused p")


def test_the_calibrated_chance_leads_and_both_limits_are_counted(page, command, tmp_path):
    values = np.random.default_rng(0).lognormal(0, 1, 1000).round(2)
    limits = "--threshold", 8, "--lower-threshold", 0.1
    summary = open_report(page, command, tmp_path, ["value", *map(str, values)], *limits)
    assert "Normal model" not in page.inner_text("#key-1 .lead")
    assert page.locator("img:visible").count() == 1
    page.click("summary >> text=The Normal model")
    assert re.search(r"interval is −\S+ to \S+, and its chance", page.inner_text(".folded"))
    assert page.inner_text("#key-1 .lead") in summary
    for side, count in (("above 8", sum(values[2:] > 8)), ("below 0.1", sum(values[2:] < 0.1))):
        assert f"results {side}, and {count} came" in page.inner_text(".answers")
        assert f"results {side}, and {count} came" in page.inner_text(".folded .answers")


def test_a_report_has_a_title_and_a_date_and_any_key_can_be_plotted(page, command, tmp_path):
    keys = ["ward 10,K", "Ward 9,K", "Na / K ratio,A", "clinic,K", "Åbo,K"]
    lines = ["site,test,value", *(f"{key},{value}" for key in keys for value in (1, 2, 4))]
    flags = [
        "--key",
        "site",
        "--key",
        "test",
        "--report-keys",
        0,
        "--report-plot",
        "Na / K ratio / A",
    ]
    open_report(page, command, tmp_path, lines, *flags, "--report-title", "<b>March")
    assert page.title() == page.inner_text(".title") == "<b>March"
    assert re.fullmatch(r"Report made on \d+ \w{3} \d{4}.*", page.inner_text(".dates"))
    names = page.locator("#names tbody th").all_inner_texts()
    assert names == ["Åbo / K", "clinic / K", "Na / K ratio / A", "Ward 9 / K", "ward 10 / K"]
    page.click("#names a")
    assert page.inner_text(":target h2").startswith("Na / K ratio / A")
    assert page.locator(".course").count() == 1


def test_the_overview_leads_to_each_key(page, laboratory):
    visit(page, laboratory)
    assert page.locator(".overview tbody tr").count() == 6
    page.click(".overview >> text=Troponin T")
    assert page.inner_text(":target h2").startswith("Troponin T ng/L")
    assert "hollow triangle" in page.inner_text(":target .course")
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")


def test_no_patient_or_result_is_named(laboratory, root):
    words = set(laboratory.read_text("utf-8").replace("<", " ").replace(">", " ").split())
    rows = (root / "streams/laboratory.csv").read_text("utf-8").splitlines()[1:]
    assert not words & {cell for row in rows for cell in row.split(",")[1:3]}


@pytest.mark.parametrize("width", [320, 390, 768, 1280])
def test_it_fits_the_screen_at_a_readable_size(page, laboratory, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, laboratory)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    scales = page.locator("img:visible").evaluate_all(
        "images => images.map(image => 2 * image.clientWidth / image.naturalWidth)"
    )
    assert min(scales) > 0.65


def test_a_phone_says_what_became_of_each_check(page, laboratory):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, laboratory)
    page.click("#key-1 summary >> text=checks")
    assert re.search(r"minimum\s+Passed", page.inner_text("#key-1 .checks"))


def test_keys_and_units_stay_text(page, tmp_path):
    keys = [*MARKUP, "x" * 300]
    values = np.random.default_rng(0).normal(size=20 * len(keys))
    rows = {
        "key": keys * 20,
        "unit": ["$\\frac{$", "<b>", "個/μL", "y" * 200] * 20,
        "value": values,
    }
    write_report(review(rows, key="key", unit="unit"), path := tmp_path / "report.html")
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, path)
    assert sorted(page.locator(".overview tbody th").all_inner_texts()) == sorted(keys)
    assert {"Result (個/μL)", "Next result (個/μL)"} < {*page.locator(".axis").all_inner_texts()}
    assert page.locator("script, [onerror]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def cells(page, selector):
    return [row.locator("th, td").all_inner_texts() for row in page.locator(selector).all()]


def test_the_overview_shows_the_figure_that_it_judges(page, tmp_path):
    values = np.random.default_rng(0).gamma(6, 0.25, 2_000).round(1) + 2.5
    rows = {"k": ["Plain", "With a prior"] * 2_000, "value": values.repeat(2)}
    overrides = {"With a prior": {"prior_mean": 4, "prior_n": 1}}
    reviewed = review(rows, key="k", threshold=5.7, overrides=overrides)
    write_report(reviewed, path := tmp_path / "report.html", 0)
    visit(page, path)
    plain, modelled = cells(page, "#names tbody tr")
    both = reviewed["Plain"].forecast, reviewed["With a prior"].forecast
    calibrated = [interval(each.calibrated_lower, each.calibrated_upper) for each in both]
    assert plain[1:3] == ["Trusted", f"{calibrated[0]}\n95% interval"]
    assert modelled[1].startswith("Not trusted")
    assert "times as many" in modelled[1]
    ends = interval(both[1].lower, both[1].upper)
    assert modelled[2] == f"{ends} (calibrated: {calibrated[1]})\nNormal model, 95% interval"


def test_the_worst_come_first_and_the_table_adds_up_to_the_header(page, command, tmp_path):
    values = np.random.default_rng(0).normal(140, 3, (300, 4)).round()
    values[250:, 2] += 20
    values[100, 0] = 1400
    lines = [f"{n},F,{'abcd'[n % 4]},{value}" for n, value in enumerate(values.ravel())]
    lines += ["1,W,b,", "x,F,,140", *(f"y{n},F,d,lost" for n in range(40))]
    flags = ["--key", "k", "--id", "id", "--result-status", "stage", "--monitor"]
    flags += ["--report-keys", 2, "--report-plot", "b"]
    open_report(page, command, tmp_path, ["id,stage,k,value", *lines], *flags)
    *rows, whole = cells(page, "#overview :is(tbody, tfoot) tr")
    assert [row[0] for row in rows] == ["d", "c", "b", "1 other key, and rows with no key"]
    counts = [
        [int(cell.split()[0].replace(",", "")) for cell in row[-4:]] for row in (*rows, whole)
    ]
    assert np.sum(counts[:-1], axis=0).tolist() == counts[-1]
    results, unusable, _, alarms = counts[-1]
    assert (results, unusable) == (1199, 41)
    header = page.inner_text("header")
    assert "gave 1,199 results. 41 rows could not be used." in header
    assert f"raised {alarms} alarm" in header


def test_a_second_alarm_gives_its_own_step(page, command, tmp_path):
    values = np.random.default_rng(0).normal(140, 1, 1_200) + np.repeat([0, 16, 10], 400)
    summary = open_report(page, command, tmp_path, ["value", *map(str, values)], "--monitor")
    said = r"Level fell by about (5\.[89]|6)\S* \(.*\), to (9\.[89]|10)\S* \(.*\) above the b"
    assert re.search(said, summary)
    assert re.search(said, page.inner_text(".standing"))
