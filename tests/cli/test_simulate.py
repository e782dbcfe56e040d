import csv
import sys

import pytest

from nextpatient import Settings, read, simulate


@pytest.fixture
def sample(root):
    return "simulate", root / "streams/laboratory.csv", "--config", root / "configs/laboratory.toml"


def test_a_pipe_gets_the_librarys_table(command, sample):
    done = command(*sample, "--sds=-2,2", "--sds", "3", "--points", "20")
    source = read(sample[1], Settings.from_config(sample[3]))
    expected = simulate(source, sds=[-2, 2, 3], points=20)
    rows = list(csv.DictReader(done.out.splitlines()))
    assert [float(row["mean"]) for row in rows] == expected["mean"].to_pylist()
    assert "Sodium: 578 results, false alarms 0" in done.err


def test_a_terminal_gets_a_table_and_the_plot_is_written(command, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    done = command(*sample, "--percent", "10", "--plot", tmp_path / "plot.svg")
    assert done.out.split()[:6] == ["analyte", "error", "size", "median", "mean", "p95"]
    assert "<svg" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--plot", "plot.txt"], ".png"),
        (["--bias", "two"], "--bias"),
        (["--points", "0"], "points"),
    ],
)
def test_bad_usage_is_refused(command, sample, flags, cause):
    done = command(*sample, *flags)
    assert (done.code, done.out) == (2, "")
    assert cause in done.err


def test_the_plot_never_replaces_an_input(command, tmp_path):
    export, text = tmp_path / "export.svg", "value\n" + "1\n2\n3\n" * 100
    export.write_text(text)
    done = command("simulate", export, "--plot", export)
    assert (done.code, "also an input" in done.err, export.read_text()) == (2, True, text)


def test_each_key_has_its_delay_at_the_allowable_bias(command, sample):
    lines = command(*sample, "--allowable-bias", "5%", "--sds", "3").err.splitlines()
    after = lines[[line.startswith("Sodium") for line in lines].index(True) + 1 :]
    assert after[0].startswith("  The allowable bias of -5% takes a median of")
    assert "(EWMA: " in after[1]
