import re

import numpy as np
import pytest

from nextpatient import InputError, SettingsError, read, review, write_report
from nextpatient.report import page

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
UNKNOWN_DATES = np.array(["0001-01-01", "9999-12-31"], "datetime64[us]")
NOISE = np.random.default_rng(0).normal(size=60)


def words(path):
    body = path.read_text("utf-8").partition("<body>")[2]
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def text(path):
    def of(data, plotted=20, **settings):
        write_report(review(data, **settings), path, plotted)
        return words(path)

    return of


def test_forecasts_fail_until_fit_repairs_the_config(command, root, path, tmp_path):
    data, config = root / "streams/skewed.csv", tmp_path / "fitted.toml"
    assert command("check", data, "--threshold", 80, "--half-life", 3, "--report", path).code == 1
    assert "Do not rely on the chance" in words(path)
    assert "Next step. Remove half_life" in words(path)
    config.write_text(command("fit", data, "--threshold", 80).out, "utf-8")
    assert command("check", data, "--config", config, "--report", path).code == 0
    assert "The forecasts can be trusted." in words(path)


def test_replay_writes_the_same_rows_and_reports_the_alarm(command, root, path):
    arguments = ("replay", root / "streams/shift.csv", "--config", root / "configs/shift.toml")
    done = command(*arguments, "--report", path)
    assert (done.code, done.out) == (0, command(*arguments).out)
    rows = done.out.splitlines()
    (number,) = (number for number, row in enumerate(rows) if row.endswith("mean_up,mean_up"))
    assert f"alarm came at 9 May 2024, {rows[number][11:16]} (result {number})" in words(path)


@pytest.mark.parametrize("name", ["check", "replay"])
def test_nothing_is_lost_to_a_report(command, tmp_path, path, name):
    data = tmp_path / "data.csv"
    data.write_text("value\n1\n2\n")
    path.symlink_to(data)
    assert "also an input" in command(name, data, "--report", path).err
    assert "end its name in .html" in command(name, data, "--report", data).err
    assert data.read_text() == "value\n1\n2\n"
    path.unlink()
    path.write_text("the last report")
    assert command(name, data, "--value", "other", "--report", path).code == 2
    assert path.read_text() == "the last report"
    assert sorted(tmp_path.iterdir()) == [data, path]


def test_the_library_never_writes_over_its_input(path):
    path.write_text("value\n1\n2\n")
    with pytest.raises(InputError, match="also an input"):
        write_report(review(read(path, input_format="csv")), path)


def test_flags_that_clash(command, root, path, tmp_path):
    replay = ("replay", root / "streams/skewed.csv")
    assert "whole history" in command(*replay, "--report", path, "--store", tmp_path / "db").err
    assert "one file" in command(*replay, "--report", path, "--out", path).err
    assert "needs --report" in command(*replay, "--report-keys", 3).err
    assert "needs --report" in command(*replay, "--report-plot", "K").err
    assert not list(tmp_path.iterdir())
    with pytest.raises(SettingsError, match="0 or more"):
        write_report(review([1.0]), path, -1)


@pytest.mark.parametrize(
    ("data", "settings", "expected"),
    [
        ([None], {}, "No row held a usable result"),
        ([4.0], {"threshold": 5}, "There is no forecast yet"),
        ([4.0] * 8, {}, "There is no forecast yet"),
        ([4.0] * 30, {}, "too alike, to check"),
        ([4.0] * 30, {"variance": 1}, "sd is 0, where the model expected 1"),
        (["<5"] * 30, {"prior_mean": 4, "prior_n": 1, "variance": 1}, "hollow triangle"),
        ([1.0, 900.0], {"transform": "log", "threshold": 5}, "Not checked: that takes"),
        ([0.1, 9.0, 2.0], {"transform": -1, "threshold": 5}, "Box-Cox -1 scale"),
        (np.exp(3 * NOISE), {"transform": 2}, "Box-Cox 2 scale"),
        (1e9 + NOISE / 1e4, {"prior_mean": 1e9, "prior_n": 1}, "The prior has no curve"),
        (np.append(NOISE, 1e100), {"threshold": 2}, "an outlier"),
        ([1e-200, 1e200], {"transform": "log"}, "Not checked: that takes"),
        ({"at": UNKNOWN_DATES, "value": [1.0, 2.0]}, {"time": "at"}, "Of 2 results"),
        (np.exp(NOISE), {}, "reaches below zero"),
    ],
)
def test_awkward_streams(text, data, settings, expected):
    assert expected in text(data, **settings)


def test_many_keys_are_all_listed_and_the_worst_plotted(text, path, monkeypatch):
    values = np.random.default_rng(1).normal(size=(200, 150))
    values[100:, 77] += 5
    rows = {"key": np.tile(np.arange(150), 200), "value": values.ravel()}
    said = text(rows, 1, key="key", monitor=True)
    assert "There are plots for 1 of 150 keys" in said
    assert '<a href="#key-1">77</a>' in path.read_text("utf-8")
    assert path.read_text("utf-8").count('<td title="Next result">') == 1 + 150
    monkeypatch.setattr(page, "MOST_LISTED", 10)
    outliers = review(rows, key="key").outliers
    assert f"All keys together had {outliers} outliers" in text(rows, 0, key="key")


def test_a_long_stream_gives_a_small_page_that_says_what_it_summarises(text, path):
    said = text(np.random.default_rng(2).standard_t(2, 300_000), threshold=2)
    assert "a summary of 300,000 results: of each run of 128" in said
    assert path.stat().st_size < 400_000


def test_short_keys_are_pooled_and_rows_without_a_key_counted(text):
    rows = {"patient": [*np.repeat(np.arange(20), 3).tolist(), None], "value": [*NOISE, 1.0]}
    said = text(rows, 1, key="patient", prior_mean=0, prior_n=5, variance=1)
    assert "60 results of keys that are too short to check alone" in said
    assert "1 row had no key" in said


def test_a_key_that_lost_most_of_its_rows_comes_first(text):
    units = ["g"] * 60 + ["mg"] * 15 + ["g"] * 45
    rows = {"key": ["a"] * 60 + ["b"] * 60, "unit": units, "value": [*np.exp(NOISE), *NOISE]}
    said = text(rows, 1, key="key", unit="unit")
    assert "45 of 60 rows could not be used" in said
    assert "unit_factors" in said


def test_rows_are_numbered_across_batches_and_files_go_unnamed(text, tmp_path):
    assert "row 4 (&#39;lost&#39;)" in text(iter([["1", "2"], ["3", "lost"]]), 0)
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"value\n1\n2\n{name}\n")
    said = text(read([tmp_path / "a.csv", tmp_path / "b.csv"]), 0)
    assert "file 2, line 4 (&#39;b&#39;)" in said
    assert "b.csv" not in said
    (tmp_path / "a.csv").write_text("value\n" + "1\n2\nlost\n" * 9)
    assert "See line 4 (&#39;lost&#39;), line 7" in text(read(tmp_path / "a.csv"), 0)


def test_a_history_whose_results_were_all_withdrawn(text):
    rows = {"id": [1, 1], "stage": ["final", "withdrawn"], "value": [4.0, 4.0]}
    assert "No row held a usable result" in text(rows, id="id", result_status="stage")


def test_rows_that_are_sent_again_are_drawn_once(text):
    assert "Of 60 results" in text({"id": [*range(60)] * 2, "value": [*NOISE] * 2}, id="id")


def test_revised_results_are_owned_up_to(text):
    rows = {"id": [*range(60), 3], "stage": ["F"] * 60 + ["C"], "value": [*NOISE, 0.5]}
    assert "as they stand after corrections" in text(
        rows, id="id", result_status="stage", monitor=True
    )
