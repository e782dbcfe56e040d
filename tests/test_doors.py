"""The same text gives the same result, whichever way it comes in."""

import csv
import io
import json
import math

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


def by_update(rows, settings, _):
    updater = ConjugateNormalUpdater(**settings)
    return [{name: getattr(f, name) for name in SHOWN} for f in (updater.update(**r) for r in rows)]


def by_batch(rows, settings, _):
    return ConjugateNormalUpdater(**settings).update_batch(rows).to_pylist()


def by_store(rows, settings, path):
    with Store(path, **settings) as store:
        return store.update_batch(rows).to_pylist()


def by_file(rows, settings, _):
    return [
        r for batch in Replay(read(io.BytesIO(as_csv(rows)), **settings)) for r in batch.to_pylist()
    ]


def by_file_into_store(rows, settings, path):
    with replay_into(path, [io.BytesIO(as_csv(rows))], **settings) as replay:
        return [row for batch in replay for row in batch.to_pylist()]


def by_stream(rows, settings, _):
    live = Live(ConjugateNormalUpdater(**settings))
    lines = (f"{json.dumps(row)}\n".encode() for row in rows)
    answers = [json.loads(answer) for line in lines for answer in live.answers(line)]
    for answer in (answer for answer in answers if "error" in answer):
        raise InputError(answer["error"])
    return answers


def by_post(rows, settings, path):
    with Store(path, clinical=True, **{"key": (), "patient": None} | settings) as store:
        delivery = Bodies(store.settings).read(json.dumps(rows).encode(), "application/json")
        return store.update_batch(delivery.results, delivery.roles).to_pylist()


DOORS = [by_update, by_batch, by_store, by_file, by_file_into_store, by_stream, by_post]


def without(*ways):
    return pytest.mark.parametrize("door", [way for way in DOORS if way not in ways], indirect=True)


@pytest.fixture(params=DOORS)
def door(request, tmp_path):
    def door(columns, **settings):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        found = request.param(rows, settings | {"columns": SHOWN}, tmp_path / "lab.db")
        return {name: [row[name] for row in found] for name in SHOWN}

    door.way = request.param
    return door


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
