"""A flag is used or refused. A config may serve several commands, and so hold more."""

import pytest

ARMS = "compare --key analyser A B"


@pytest.fixture
def run(command, root):
    def run(line):
        name, *flags = line.split()
        return command(name, root / "streams" / "analysers.csv", *flags)

    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{ARMS} --monitor", "--monitor would have no effect"),
        (f"{ARMS} --no-calibrate", "--calibrate would have no effect"),
        (f"{ARMS} --learn-implausible", "--learn-implausible would have no effect"),
        (f"{ARMS} --columns n", "--columns would have no effect"),
        (f"{ARMS} --overrides A.monitor=true", "--monitor would have no effect"),
        (f"{ARMS} --timezone UTC", "needs --time"),
        ("replay --adjust-for analyser", "needs --monitor or --patient"),
        ("replay --watch level", "needs --monitor"),
        ("replay --key analyser --overrides A.false_alarm_every=500", "needs --monitor"),
        ("replay --outlier-level 0.99", "only a report and the column outlier"),
        ("replay --date-order dmy", "needs --time"),
        ("replay --version time", "needs --id"),
        ("replay --unit= --expected-unit g/L --unit-factors g/dL=10", "needs --unit"),
        ("check --columns n", "writes no rows"),
        ("check --false-alarm-every 500", "needs --monitor"),
        ("simulate --threshold 40", "the monitor does not use it"),
        ("simulate --no-monitor", "leave out --no-monitor"),
        ("fit --transform log", "fit chooses it"),
        ("fit --half-life 50", "fit chooses it"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(run, line, words):
    done = run(line)
    assert (done.code, done.out) == (2, "")
    assert words in done.err


@pytest.mark.parametrize(
    "line",
    [
        "replay --key analyser --overrides A.monitor=true --watch level",
        "replay --outlier-level 0.99 --columns outlier",
        "replay --expected-unit g/L --unit-factors g/dL=10",  # The file gives the column of units.
        "replay --watch level --store {folder}/lab.db",
        "fit --watch level --timezone UTC",
        f"{ARMS} --config {{folder}}/shared.toml",
        "replay --config {folder}/shared.toml --no-monitor",
    ],
)
def test_a_flag_that_has_a_use_is_taken(run, line, tmp_path):
    (tmp_path / "shared.toml").write_text('monitor = true\nwatch = "level"\ncolumns = ["n"]')
    done = run(line.format(folder=tmp_path))
    assert done.code == 0, done.err


def test_help_lists_only_the_flags_that_a_command_uses(command):
    assert "--monitor" in command("replay", "--help").out
    assert "--monitor" not in command("compare", "--help").out
    assert "--prior-mean" not in command("fit", "--help").out
