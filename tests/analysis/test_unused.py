"""Rows that were blank, wild or repeated are named by their lines. All results are synthetic."""

import csv
import io
import re

import numpy as np
import pytest

from nextpatient import ConjugateNormalUpdater, check, fit, review
from nextpatient.analysis.results import Results
from nextpatient.analysis.unused import SET_ASIDE
from tests.analysis.test_advice import verdict

POTASSIUM = np.random.default_rng(0).normal(4.2, 0.3, 500).round(1)


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        (tmp_path / "in.csv").write_text("\n".join(map(str, lines)) + "\n")
        return tmp_path / "in.csv"

    return write


def flat(text):
    return " ".join(text.split())


def test_blank_rows_are_the_next_step_and_every_one_can_be_traced(command, file):
    blank = np.sort(np.random.default_rng(1).permutation(500)[:239])
    days = np.datetime64("2024-01-01") - np.arange(500)  # The output is in the other order.
    values = np.where(np.isin(np.arange(500), blank), "", POTASSIUM.astype(str))
    path = file("day,value", *map("{},{}".format, days, values))
    first = ", ".join(f"line {row + 2}" for row in blank[:3])
    said = flat(command("check", path).out)
    assert f"Next step: Find out why 239 of 500 rows have no value, such as {first}." in said
    assert f"239 missing: {first}, …" in command("replay", path).err
    assert "--lines" in command("replay", path).err
    rows = csv.DictReader(io.StringIO(command("replay", path, "--time", "day", "--lines").out))
    lines = [(row["status"], row["line"]) for row in rows if row["line"]]
    assert lines == [("missing", f"{path} line {row + 2}") for row in blank[::-1]]


@pytest.mark.parametrize("stored", [False, True])
def test_rows_of_every_unused_status_have_their_line(stored, command, file, tmp_path):
    rows = ["1,F,4", "1,F,4", "1,F,5", "2,P,4", "3,F,", "4,F,x", "5,F,5", "6,F,6"]
    flags = ["--id", "id", "--result-status", "stage", *["--store", tmp_path / "db"] * stored]
    done = command("replay", file("id,stage,value", *rows), *flags, "--lines")
    lines = [row["line"].rpartition(" ")[2] for row in csv.DictReader(io.StringIO(done.out))]
    assert lines == ["", "3", "4", "5", "6", "7", "", ""]
    for line, status in enumerate(("duplicate", "conflict", "pending", "missing", "invalid"), 3):
        assert f"1 {status}: line {line}" in done.err


@pytest.mark.parametrize("size", [7, 29, 1_000])
@pytest.mark.parametrize("settings", [{}, {"id": "id"}])
def test_early_wild_values_are_named_and_left_out_under_any_batching(size, settings):
    values = POTASSIUM.copy()
    values[[2, 9, 21]] = np.nan, 420, 999  # The first is of the key a, and the others of b.
    rows = {"id": np.arange(500), "k": np.array(["a", "b"] * 250), "value": values}
    results = Results(ConjugateNormalUpdater(key="k", **settings))
    for start in range(0, 500, size):
        results.learn({name: column[start : start + size] for name, column in rows.items()})
    assert results.unused.of(2) == {SET_ASIDE: ["row 10 ('420.0')", "row 22 ('999.0')"]}
    kept = np.r_[values[::2], values[1::2]]
    for _ in range(2):
        assert results.rows().values.tolist() == kept[kept < 10].tolist()


def test_an_early_wild_value_does_not_reach_a_fit_or_a_check():
    values = np.r_[POTASSIUM[:5], 420, POTASSIUM[5:]]
    assert fit(values).keys[0].model == fit(POTASSIUM).keys[0].model
    table = check(values).to_pandas().set_index("check")
    assert table.observed["maximum"] == POTASSIUM.max()


def test_a_wild_value_that_a_store_took_earlier_goes_by_its_number(command, file, tmp_path):
    store = "--store", tmp_path / "db"
    command("replay", file("value", 4.1, 420, *POTASSIUM[:10]), *store)
    assert f"1 {SET_ASIDE}: result 2\n" in command("replay", file("value", *POTASSIUM), *store).err


@pytest.mark.parametrize("copies", [2, 3])
def test_one_key_that_is_repeated_among_others_fails_until_it_has_ids(copies):
    once = np.r_[np.arange(250), np.arange(250, 500).repeat(copies)]
    rows = {"sample": once, "k": np.minimum(once // 50, 5), "value": POTASSIUM[once]}
    checks = verdict(rows, key="k")
    assert not checks.passed
    repeated, of = map(
        int, re.match(r"(\d+) of (\d+) results for 5 repeat", checks.headline).groups()
    )
    assert (repeated, of) == (pytest.approx(250 * (copies - 1), abs=45), 250 * copies)
    assert "Remove the repeats, such as row 252 (" in checks.next_step
    assert checks.table["check"][0].as_py() == "repeated rows"
    assert verdict(rows, key="k", id="sample").passed


def test_repeats_in_one_key_do_not_hide_an_alarm_in_another_and_come_first_in_a_review():
    values = np.r_[POTASSIUM[:50].repeat(2), POTASSIUM + 2 * (np.arange(500) >= 450)]
    reviewed = review({"k": ["b"] * 100 + ["a"] * 500, "value": values}, key="k", monitor=True)
    assert reviewed.checks.headline.endswith("exported twice. An alarm still stands for a.")
    assert reviewed.checks.next_step.startswith("Check the analyser for a.")
    assert [(key.label, key.repeated) for key in reviewed] == [("b", True), ("a", False)]


def test_repeats_show_in_many_short_keys_together():
    rows = {"k": np.arange(1_000) // 4, "value": POTASSIUM.repeat(2)}
    assert [*verdict(rows, key="k").repeats] == [""]


@pytest.mark.parametrize("step", [0.1, 0.5, 2])
def test_results_that_are_equal_by_rounding_are_no_repeats(step):
    random = np.random.default_rng(0)
    levels = random.normal(size=1_000).repeat(6) + random.normal(0, 0.4, 6_000)
    rows = {"k": np.arange(6_000) // 60, "value": (levels / step).round()}
    assert verdict(rows, key="k").repeats == {}
