import io
from collections import Counter

import pytest

from nextpatient import ConjugateNormalUpdater, Replay, Store, fit, read
from nextpatient.jobs.live import Live
from nextpatient.jobs.loading import replay_into

STRAY_FIRST = [("Glu", 90, "mg/dL")] * 2 + [("Glu", 5 + n % 7 / 9, "mmol/L") for n in range(30)]
ROLES = {"key": "test", "unit": "unit"}


def export(rows, header="test,value,unit"):
    return io.BytesIO("\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode())


def statuses(replay):
    return [status for batch in replay for status in batch["status"].to_pylist()]


@pytest.mark.parametrize("key", ["test", None])
def test_the_whole_column_decides_a_unit(key):
    found = statuses(Replay(read(export(STRAY_FIRST), key=key, unit="unit")))
    assert found == ["wrong_unit"] * 2 + ["used"] * 30


def test_spellings_vote_together_and_only_numbers_vote():
    rows = [("a", 1, "g")] * 2 + [("a", "", "g")] * 5 + [("a", 2, u) for u in ("s", "SEC", "secs")]
    rows += [("A", 3, "g")]
    found = statuses(Replay(read(export(rows), **ROLES)))
    assert found == ["wrong_unit"] * 2 + ["missing"] * 5 + ["used"] * 4


def test_a_stated_unit_beats_the_column():
    overrides = {"Glu": {"expected_unit": "mg/dL"}}
    found = statuses(Replay(read(export(STRAY_FIRST), **ROLES, overrides=overrides)))
    assert Counter(found) == {"used": 2, "wrong_unit": 30}


def test_streams_under_one_first_key_keep_their_own_units():
    rows = [("P1", *row) for row in STRAY_FIRST[::-1]] + [("P1", "Hb", 14, "g/dL")]
    source = read(export(rows, "who,test,value,unit"), key=["who", "test"], unit="unit")
    assert Counter(statuses(Replay(source))) == {"used": 31, "wrong_unit": 2}


def test_a_new_store_and_a_fit_keep_the_unit_that_the_column_decided(tmp_path):
    with replay_into(tmp_path / "lab.db", [export(STRAY_FIRST)], **ROLES) as replay:
        assert Counter(statuses(replay)) == {"used": 30, "wrong_unit": 2}
    with Store(tmp_path / "lab.db") as store:
        assert store.settings.stream("Glu").expected_unit == "mmol/L"
    assert 'expected_unit = "mmol/L"' in str(fit(read(export(STRAY_FIRST), **ROLES)))


def test_an_updater_that_is_outvoted_says_so(caplog):
    statuses(Replay(read(export(STRAY_FIRST), **ROLES), ConjugateNormalUpdater(**ROLES)))
    assert "28 more were wrong_unit than were used" in caplog.text


def test_a_live_stream_that_refuses_most_rows_says_so_once_and_names_no_key(caplog):
    live = Live(ConjugateNormalUpdater(**ROLES))
    for row in STRAY_FIRST:
        for test, value, unit in (row, ("Na", 140, "mmol/L"), ("Na", 141, "mmol/L")):
            line = f'{{"test": "{test}", "value": {value}, "unit": "{unit}"}}\n'
            list(live.answers(line.encode()))
    (warning,) = caplog.messages
    assert "10 more were wrong_unit" in warning
    assert "Glu" not in warning


def test_columns_that_hold_the_lost_results_are_named(caplog):
    rows = [(50 + n, 4 + n / 10, 4 + n / 10, "", "") for n in range(9)]
    rows += [(70, "___", 0.3, "", ""), (71, "", "", "LESS THAN 0.01.", "Ward 3 told")]
    statuses(Replay(read(export(rows, "age,value,valuenum,comments,note"))))
    assert (
        "in 'valuenum' (as in input line 11) and 'comments' (as in input line 12)." in caplog.text
    )


def test_other_numbers_beside_a_missing_result_are_not_named(caplog):
    rows = [(50 + n, 3.5, 4 + n / 10) for n in range(9)] + [(70, 3.5, "")]
    statuses(Replay(read(export(rows, "age,low,value"))))
    assert not caplog.text


def test_keys_that_look_alike_are_named_but_not_in_the_log(command, tmp_path, caplog):
    keys = ["Sodium", "SODIUM", "Sodium.", "Ｓodium", "Potassium", "Vitamin D", "VitaminD"]
    (path := tmp_path / "lab.csv").write_bytes(export([(k, 4, "g") for k in keys]).read())
    done = command("replay", path, "--key", "unit", "--key", "test")
    assert "streams: 'SODIUM', 'Sodium', 'Sodium.', 'Ｓodium'; 'Vitamin D', 'VitaminD'." in done.err
    assert "Some keys differ only in case" in caplog.text
    assert "odium" not in caplog.text
