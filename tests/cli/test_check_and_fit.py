import json
import os
import runpy
import shutil
import subprocess
import sys
import tomllib

import pytest


@pytest.fixture
def skewed(root, tmp_path):
    return shutil.copy(root / "streams/skewed.csv", tmp_path)


def test_the_verdict_goes_by_the_calibrated_forecast_and_fit_repairs_the_model(
    skewed, root, tmp_path, command
):
    before = command("check", skewed, "--config", root / "configs/skewed.toml")
    assert before.code == 0
    assert before.out.startswith("The forecasts can be trusted.\nNext step: Use the columns")
    assert "Can I trust the chance? Yes." in before.out
    assert "own figures do not hold" in " ".join(before.out.split())
    fitted = tmp_path / "fitted.toml"
    assert command("fit", skewed, "--threshold", 80, "--out", fitted).code == 0
    assert command("fit", skewed, "--threshold", 80).out == fitted.read_text()
    after = command("check", skewed, "--config", fitted, "--json")
    assert after.code == 0
    assert {row["passed"] for row in json.loads(after.out)} == {True}
    replayed = command("replay", skewed, "--config", fitted, "--columns", "p_exceed")
    assert float(replayed.out.split(",")[-1]) == pytest.approx(0.01, rel=0.3)
    assert "Warning" not in replayed.err


def test_the_sample_is_what_its_script_makes(root):
    lines = runpy.run_path(root / "streams/make_skewed.py")["lines"]()
    assert (root / "streams/skewed.csv").read_text().splitlines() == lines


@pytest.mark.parametrize("name", ["cd4", "laboratory"])
def test_samples_pass_with_their_own_and_with_fitted_configs(name, root, tmp_path, command):
    file, config = root / f"streams/{name}.csv", root / f"configs/{name}.toml"
    assert command("check", file, "--config", config).code == 0
    assert command("fit", file, "--config", config, "--out", tmp_path / "new.toml").code == 0
    assert command("check", file, "--config", tmp_path / "new.toml").code == 0


def test_a_config_for_short_streams_replays_and_is_checked_in_pools(root, tmp_path, command):
    file, config = root / "streams/laboratory.csv", tmp_path / "short.toml"
    given = ("--config", root / "configs/laboratory.toml", "--key", "analyte", "--key", "patient")
    assert command("fit", file, *given, "--out", config).code == 0
    assert command("replay", file, "--config", config).code == 0
    shown = command("check", file, "--config", config).out
    assert "Sodium / *" in shown
    assert "Too few results" in shown


def test_a_flag_that_the_config_overrides_is_pointed_out(root, command):
    given = (
        "replay",
        root / "streams/laboratory.csv",
        "--config",
        root / "configs/laboratory.toml",
    )
    said = command(*given, "--transform", "none", "--level", 0.9).err
    assert "--transform has no effect on 'Creatinine', 'Glucose', 'CRP' and 1 more" in said
    assert "--overrides Creatinine.transform=VALUE" in said
    assert "--level" not in said
    assert "no effect" not in command(*given, "--level", 0.9, "--overrides", "CRP.level=0.8").err


def test_fit_never_replaces_what_it_reads(skewed, tmp_path, command):
    config = tmp_path / "mine.toml"
    config.write_text("threshold = 80\n")
    for out in (skewed, config):
        done = command("fit", skewed, "--config", config, "--out", out)
        assert (done.code, "also an input" in done.err) == (2, True)
    assert config.read_text() == "threshold = 80\n"


@pytest.mark.parametrize("name", ["check", "fit"])
def test_a_mostly_unreadable_file_is_refused(name, tmp_path, command):
    (tmp_path / "in.csv").write_text("value\n" + "1\n2\nlost\nlost\nlost\n" * 20)
    done = command(name, tmp_path / "in.csv")
    assert (done.code, done.out, "most rows are invalid" in done.err) == (2, "", True)


def test_nothing_checked_is_no_success_and_keys_cannot_act_on_the_terminal(tmp_path, command):
    (tmp_path / "in.csv").write_text("k,value\na\x1b[2J,1\n")
    done = command("check", tmp_path / "in.csv", "--key", "k")
    assert (done.code, "too few, or too alike" in done.err) == (1, True)
    assert "a\\x1b[2J (n = 1)" in done.out


def test_a_closed_pipe_does_not_turn_a_failure_into_a_pass(skewed):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "nextpatient", "check", skewed, "--half-life", "3"]
    arguments += ["--threshold", "80", "--json"]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, "cannot be trusted" in done.stderr) == (1, True)


@pytest.mark.parametrize(("name", "spared"), [("check", {"numba"}), ("fit", {"numba", "scipy"})])
def test_a_small_run_does_without_slow_imports(name, spared, root):
    script = "import sys; from nextpatient.cli import main; main(); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, name, root / "streams/cd4.csv"]
    done = subprocess.run([*arguments, "--config", root / "configs/cd4.toml"], capture_output=True)
    assert spared & set(done.stdout.decode().split()) == set()
    assert b"nextpatient.jobs.assessment" in done.stdout


def test_fit_does_not_pin_the_unit_of_a_stray_first_row(root, command):
    fit = ["fit", root / "streams/laboratory.csv", "--key", "analyte", "--unit", "unit"]
    assert tomllib.loads(command(*fit).out)["overrides"]["Glucose"]["expected_unit"] == "mmol/L"
