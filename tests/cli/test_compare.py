import csv
import sys

import numpy as np
import pytest

from nextpatient import ConjugateNormalUpdater

PARTS = [{"weight": 0.7, "mean": 0, "n": 20}, {"weight": 0.3, "mean": 1, "n": 3}]
CONFIG = """key = "arm"
id = "ref"
result_status = "stage"
[overrides.placebo]
prior_mixture = [{weight = 0.7, mean = 0, n = 20}, {weight = 0.3, mean = 1, n = 3}]
robust_weight = 0.2
"""


@pytest.fixture
def rows():
    """Synthetic results, with a gap, a third arm, and a patient who was put in the wrong arm."""
    values = np.random.default_rng(0).normal(1, 1, 14).round(2).tolist()
    arms = ["active", "placebo"] * 7
    rows = [
        [f"P{at}", arm, value, "F"]
        for at, (arm, value) in enumerate(zip(arms, values, strict=True))
    ]
    rows[6][2], rows[9][1] = None, "other"
    rows.insert(11, ["P2", "placebo", values[2], "C"])
    return rows


@pytest.fixture
def files(rows, tmp_path):
    with (tmp_path / "trial.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["ref", "arm", "value", "stage"], *rows])
    (tmp_path / "trial.toml").write_text(CONFIG)
    return tmp_path / "trial.csv", "--config", tmp_path / "trial.toml"


def test_each_row_has_the_librarys_contrast(command, rows, files):
    done = command("compare", *files, "active", "placebo", "--margin", "0.3")
    emitted = list(csv.DictReader(done.out.splitlines()))
    trial = ConjugateNormalUpdater.from_config(files[2])
    for at, ((name, arm, value, stage), row) in enumerate(zip(rows, emitted, strict=True)):
        assert row["status"] == trial.update(value, arm, id=name, result_status=stage).status
        counts = trial.forecast("active").n, trial.forecast("placebo").n
        assert (int(row["first_n"]), int(row["second_n"])) == counts
        found = [float(cell) if cell else None for cell in list(row.values())[-6:]]
        if at < 2:
            assert found == [None] * 6
            continue
        now = trial.compare("active", "placebo")
        expected = now.mean, now.sd, *now.interval(), now.p_exceeds(0.3), now.p_next_exceeds(0.3)
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-6)
    assert emitted[11]["status"] == "corrected"
    assert "active less placebo: the true means differ by" in done.err


def test_a_terminal_gets_the_last_rows_and_the_plot_is_written(
    command, files, tmp_path, monkeypatch
):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    done = command("compare", *files, "active", "placebo", "--plot", tmp_path / "plot.svg")
    assert done.out.split()[:3] == ["first_n", "second_n", "difference_mean"]
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_keys_of_several_columns_and_the_log_scale(command, tmp_path):
    (tmp_path / "lab.csv").write_text("test,site,value\nNa,A,4\nK,A,1\nNa,B,2\n")
    flags = "--key", "test", "--key", "site", "--transform", "log", "--variance", "1"
    done = command("compare", tmp_path / "lab.csv", *flags, "Na / A", "Na / B")
    last = list(csv.DictReader(done.out.splitlines()))[-1]
    assert float(last["difference_mean"]) == pytest.approx(np.log(2))
    assert "ratio of the true medians" in done.err


def test_a_misspelt_arm_writes_nothing(command, files):
    done = command("compare", *files, "Active", "placebo")
    assert (done.code, done.out) == (2, "")
    assert "no results for 'Active'" in done.err


def test_a_mixture_goes_through_flags_a_store_and_the_checks(command, rows, files, tmp_path):
    parts = (
        "--prior-mixture",
        "weight=0.7,mean=0,n=20",
        "--prior-mixture",
        "weight=0.3,mean=1,n=3",
    )
    expected = ConjugateNormalUpdater(prior_mixture=PARTS, robust_weight=0.2)
    upper = expected.update_batch([row[2] for row in rows])["upper"].to_pylist()
    for more in ((), ("--store", tmp_path / "trial.db")):
        done = command("replay", files[0], *parts, "--robust-weight", "0.2", *more)
        assert done.code == 0, done.err
        assert [float(row["upper"] or "nan") for row in csv.DictReader(done.out.splitlines())][
            1:
        ] == upper[1:]
    inline = "a.prior_mixture=[{weight=1, mean=0, n=2}]"
    assert command("replay", files[0], "--key", "arm", "--overrides", inline).code == 0
    done = command("check", files[0], *parts, "--report", tmp_path / "report.html")
    assert done.code == 0
    assert "No prior was set" not in (tmp_path / "report.html").read_text()
