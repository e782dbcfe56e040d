"""The same text gives the same result, whichever way it comes in."""

import csv
import io
import json
import math
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, Replay, Store, read
from nextpatient.jobs.live import Live
from nextpatient.jobs.loading import replay_into
from nextpatient.service.bodies import Bodies

SHOWN = ["status", "result", "n"]


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter="\t")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


# Each door returns the emitted rows and, if there is a monitor, the alarms.


def alarms_of(target):
    return target.alarms().to_pylist() if target.settings.monitor else []


def by_update(rows, settings, _):
    updater = ConjugateNormalUpdater(**settings)
    forecasts = [updater.update(**row) for row in rows]
    names = updater.settings.emitted
    return [{name: getattr(each, name) for name in names} for each in forecasts], alarms_of(updater)


def by_batch(rows, settings, _):
    updater = ConjugateNormalUpdater(**settings)
    return updater.update_batch(rows).to_pylist(), alarms_of(updater)


def by_store(rows, settings, path):
    with Store(path, **settings) as store:
        return store.update_batch(rows).to_pylist(), alarms_of(store)


def replayed(replay):
    rows = [row for batch in replay for row in batch.to_pylist()]
    assert replay.summary.statuses == Counter(row["status"] for row in rows)
    return rows, alarms_of(replay.updater)


def by_file(rows, settings, _):
    return replayed(Replay(read(io.BytesIO(as_csv(rows)), **settings)))


def by_file_into_store(rows, settings, path):
    with replay_into(path, [io.BytesIO(as_csv(rows))], **settings) as replay:
        return replayed(replay)


def by_stream(rows, settings, _):
    live = Live(updater := ConjugateNormalUpdater(**settings))
    lines = (f"{json.dumps(row)}\n".encode() for row in rows)
    answers = [json.loads(answer) for line in lines for answer in live.answers(line)]
    for answer in (answer for answer in answers if "error" in answer):
        raise InputError(answer["error"])
    assert live.statuses == Counter(answer["status"] for answer in answers)
    return answers, alarms_of(updater)


def by_post(rows, settings, path):
    with Store(path, clinical=True, **{"key": (), "patient": None} | settings) as store:
        delivery = Bodies(store.settings).read(json.dumps(rows).encode(), "application/json")
        return store.update_batch(delivery.results, delivery.roles).to_pylist(), alarms_of(store)


DOORS = [by_update, by_batch, by_store, by_file, by_file_into_store, by_stream, by_post]


def without(*ways):
    return pytest.mark.parametrize("door", [way for way in DOORS if way not in ways], indirect=True)


@pytest.fixture(params=DOORS)
def door(request, tmp_path):
    def door(columns, **settings):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        found, _ = request.param(rows, settings | {"columns": SHOWN}, tmp_path / "lab.db")
        return {name: [row[name] for row in found] for name in SHOWN}

    door.way = request.param
    return door


START = datetime(2024, 2, 1, 13, tzinfo=UTC)  # 08:00 in New York.


def nearly(row):
    return {n: pytest.approx(c, rel=1e-12) if isinstance(c, float) else c for n, c in row.items()}


def shifted_history(spelling):
    """Synthetic results of two analytes, one of which shifts, with some that cannot be used."""
    draw, rows = np.random.default_rng(3), []
    for at in range(260):
        key = "Na" if at % 5 == 0 else "K"
        value = round(draw.normal(4 + 3 * (key == "K" and at > 200), 0.3), 1)
        odd = {17: {"value": "<3.9"}, 18: {"value": "lost"}, 19: {"unit": "g"}, 21: {"value": "-9"}}
        converted = {"value": str(round(value * 10)), "unit": "dmol/L"} if at % 7 == 0 else {}
        local = START.replace(tzinfo=None) + timedelta(hours=at - 5)
        row = {"key": key, "value": str(value), "unit": "mol/L", "patient": f"P{at % 150}"}
        rows.append(row | {"time": f"{local:{spelling}}"} | converted | odd.get(at, {}))
    return rows


@pytest.mark.parametrize(("spelling", "ids"), [("%Y-%m-%d %H:%M", False), ("%d/%m/%Y %H:%M", True)])
@pytest.mark.parametrize("way", DOORS)
def test_every_column_alarm_and_count_is_the_same(way, spelling, ids, tmp_path):
    settings = {role: role for role in ("key", "unit", "patient", "time", *["id"] * ids)}
    settings |= {"threshold": 4.6, "lower_threshold": 3.5, "monitor": True, "missing_values": [-9]}
    settings |= {"expected_unit": "mol/L", "unit_factors": {"dmol/L": 0.1}}
    rows = [
        row | ({"id": str(at)} if ids else {}) for at, row in enumerate(shifted_history(spelling))
    ]
    in_utc = [row | {"time": START + timedelta(hours=at)} for at, row in enumerate(rows)]
    expected, expected_alarms = by_batch(in_utc, settings, None)
    assert ("K", 2) in [(alarm["key"], alarm["time"].month) for alarm in expected_alarms]

    settings |= {"timezone": "America/New_York", "date_order": "dmy"}
    found, alarms = way(rows, settings, tmp_path / "lab.db")
    for own, right in zip([*found, *alarms], [*expected, *expected_alarms], strict=True):
        assert {name: own[name] for name in right} == nearly(right)


@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_a_narrow_float_means_the_digits_that_it_prints_with(kind, tmp_path):
    values = np.random.default_rng(0).normal(4.5, 0.4, 300).round(1)
    values[::50] = 99.9
    settings = {"threshold": 5.3, "lower_threshold": 3.7, "missing_values": [99.9]}
    expected = ConjugateNormalUpdater(**settings).update_batch(values)
    assert expected["status"].to_pylist().count("missing") == 6
    narrow = values.astype(kind)
    for data in (narrow, [*narrow], [*narrow[:-1], float(values[-1])]):
        assert ConjugateNormalUpdater(**settings).update_batch(data) == expected
    assert by_update([{"value": each} for each in narrow], settings, None)[0] == [
        nearly(row) for row in expected.to_pylist()
    ]
    pq.write_table(pa.table({"value": narrow}), tmp_path / "lab.parquet")
    (batch,) = Replay(read(tmp_path / "lab.parquet", **settings))
    assert batch.drop_columns("value").to_pylist() == expected.to_pylist()


def test_keys_and_patients_that_python_holds_equal_stay_apart(engine):
    names = [1, True, 0, False, 1.0, "1"] * 2
    single, batch = (ConjugateNormalUpdater(key="key", patient="patient") for _ in range(2))
    rows = [{"value": float(at), "key": name, "patient": None} for at, name in enumerate(names)]
    rows += [{"value": float(at), "key": "K", "patient": name} for at, name in enumerate(names)]
    counts = [single.update(**row).n for row in rows]
    assert counts[:12] == [1, 1, 1, 1, 2, 3, 4, 2, 2, 2, 5, 6]
    assert batch.update_batch(rows)["n"].to_pylist() == counts
    assert single.to_bytes() == batch.to_bytes()


def test_true_is_no_result_even_among_numbers():
    statuses = ConjugateNormalUpdater().update_batch([1.5, True])["status"].to_pylist()
    assert statuses == ["used", ConjugateNormalUpdater().update(True).status] == ["used", "invalid"]


@without(by_update)
def test_a_column_is_found_whatever_its_case_and_spacing(door):
    found = door({"Test Name": ["K", "Na", "K"], "VALUE": [4, 140, 5]}, key="test_name")
    assert found["n"] == [1, 1, 2]


def test_a_decimal_comma(door):
    assert door({"value": ["4,1", "<0,5", "1 234,5"]})["result"] == [4.1, 0.5, 1234.5]


def test_a_stated_decimal_mark_is_applied_once(door):
    found = door({"value": ["1,234", "1.234", "<2,345", "lost"]}, decimal="comma")
    assert found["result"] == [1.234, 1234, 2.345, None]


@pytest.mark.parametrize("roles", [{}, {"id": "id"}])
@without(by_file, by_file_into_store)
def test_a_stated_decimal_comma_leaves_a_number_as_it_is(door, roles):
    columns = {"value": [1.234, "<0,5"]} | {name: ["a", "b"] for name in roles}
    assert door(columns, decimal="comma", **roles)["result"] == [1.234, 0.5]


def test_padding_and_the_form_of_an_accent_do_not_tell_labels_apart(door):
    keys = ["Na", "Na ", " Na", "é", "e\u0301\xa0"]
    assert door({"key": keys, "value": [1] * 5}, key="key")["n"] == [1, 2, 3, 1, 2]


def test_padding_does_not_tell_ids_apart(door):
    assert door({"id": ["A", "A "], "value": [1, 1]}, id="id")["status"] == ["used", "duplicate"]


def test_a_value_may_end_in_its_own_unit_and_no_other(door):
    values = ["4.0 10^9/L", "less than 10 x10E9/l", "4,5 10*9/L H", "4 10^6/L", "4 mg"]
    found = door({"value": values, "unit": ["10^9/L"] * 5}, unit="unit")
    assert found["status"] == ["used", "censored", "used", "invalid", "invalid"]
    assert found["result"][:3] == [4, 10, 4.5]


def test_a_percentage_with_no_unit_is_what_it_shows(door):
    assert door({"value": ["6.1", "6.5%"]})["result"] == [6.1, 6.5]


def test_codes_for_missing(door):
    values = [1.0, -999.0, "-999.00", " qns", "<-999", 3.0]
    found = door({"value": values}, missing_values=[-999, "QNS"])
    assert found["status"] == ["used", "missing", "missing", "missing", "censored", "used"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Comparator", {}), ("operator_concept_id", {}), ("sign", {"comparator": "sign"})],
)
@without(by_update)
def test_a_column_of_comparators(door, name, settings):
    signs = ["=", None, "0", "<", "4172704", ">=", "<", "<", "<>", ">"]
    values = [5, 6, 7, 1, 9, 9, "<1", None, 5, "<1"]
    found = door({"value": values, name: signs}, **settings)
    assert found["status"] == ["used"] * 3 + ["censored"] * 4 + ["missing"] + ["invalid"] * 2


def test_a_comparator_is_the_same_as_one_in_the_value():
    apart = {"value": [41, 60, 55, 20], "operator_concept_id": [4172703, 4171755, 0, 4171754]}
    found = ConjugateNormalUpdater(threshold=70).update_batch(apart)
    assert found == ConjugateNormalUpdater(threshold=70).update_batch(["41", ">60", "55", "<20"])
    assert math.isfinite(found["p_exceed"][-1].as_py())


@pytest.mark.parametrize(("settings", "last"), [({}, "wrong_unit"), ({"unit": ""}, "used")])
@without(by_update)
def test_a_column_named_units_is_honoured(door, settings, last):
    columns = {"value": [1, 2, 3], "Units": ["g", "g", "kg"]}
    assert door(columns, **settings)["status"] == ["used", "used", last]


@without(by_update)
def test_a_column_named_result_status_is_honoured_once_there_is_an_id(door):
    columns = {"id": ["A", "A"], "value": [1, 1], "result_status": ["F", "X"]}
    assert door(columns, id="id")["status"] == ["used", "withdrawn"]


@without(by_update)
def test_an_unnamed_status_is_refused_only_where_it_matters(door):
    with pytest.raises(InputError, match=r"'status' is 'Cancelled'.* set result_status"):
        door({"value": [1, 2], "status": ["final", "Cancelled"]})


@pytest.mark.parametrize(
    ("statuses", "settings"), [(["A", "D"], {}), (["ok", "withdrawn"], {"result_status": ""})]
)
@without(by_update)
def test_a_status_of_something_else_is_passed_over(door, statuses, settings):
    assert door({"value": [1, 2], "status": statuses}, **settings)["n"] == [1, 2]


@without(by_update)
def test_an_unnamed_id_that_repeats_does_not_count_twice(door):
    columns = {"key": ["K", "Na", "K"], "id": [7, 7, 7], "value": [4, 140, 4]}
    if door.way is by_post:  # The service names the column itself.
        assert door(columns, key="key")["status"][-1] == "duplicate"
    else:
        with pytest.raises(InputError, match=r"'id' has come before.* set id to 'id'"):
            door(columns, key="key")


@pytest.mark.parametrize(("ids", "settings"), [([7, 8], {}), ([7, 7], {"id": ""})])
@without(by_update)
def test_an_id_of_something_else_is_passed_over(door, ids, settings):
    assert door({"ID": ids, "value": [1, 2]}, **settings)["n"] == [1, 2]


def test_a_key_in_another_case_spoils_no_other_row(door):
    columns = {"key": ["Sodium", "SODIUM", "Sodium"], "value": [140, 141, 142]}
    found = door(columns, key="key", overrides={"Sodium": {"threshold": 145}})
    assert found["status"] == ["used", "invalid", "used"]
