"""One table of cases, through every interface that keeps a ledger."""

from datetime import UTC, datetime
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, Store

SETTINGS = {"key": "key", "unit": "unit", "id": "id", "result_status": "state", "version": "at"}
BLANK = {"id": None, "state": None, "value": None, "key": "K", "unit": None, "at": None}
P = "Observation/1"

# Each row is "id state value key unit version", with - for null.
# Then come its statuses, and K's n and mean.
CASES = {
    "resend": ("A F 5, A F 5.0, B F 7", "used duplicate used", 2, 6),
    "conflict": ("A F 5, A F 6, A F 6, A C 6", "used conflict duplicate corrected", 1, 6),
    "resend after its correction": (
        "A F 10, A C 20, A F 10, A C 30, A C 20",
        "used corrected duplicate corrected duplicate",
        1,
        30,
    ),
    "back to the first value": ("A F 10, A C 20, A C 10", "used corrected corrected", 1, 10),
    "correction of nothing": (
        "A F 1, A C 1, A C 2, A C 1",
        "used duplicate corrected duplicate",
        1,
        2,
    ),
    "correction first": ("A C 20, A F 10, A F 20", "used conflict duplicate", 1, 20),
    "withdrawal": (
        "A F 5, B F 7, B W, B X, B F 7",
        "used used withdrawn duplicate duplicate",
        1,
        5,
    ),
    "withdrawal first": ("A F 5, B D, B F 7, B C 8", "used withdrawn conflict conflict", 1, 5),
    "withdrawal with no key": ("A F 5, B F 7, B entered-in-error - -", "used used withdrawn", 1, 5),
    "correction with no key": ("A F 5, A amended 6 -, A A 6 -", "used corrected duplicate", 1, 6),
    "to another key": ("A F 5, B F 7, B C 7 Na", "used used corrected", 1, 5),
    "from another key": ("A F 5 Na, B F 7, A C 5", "used used corrected", 2, 6),
    "preliminary": ("A P 4, A P 4, A R 3, A F 5", "pending duplicate pending used", 1, 5),
    "preliminary after final": ("A F 5, A P 4, A P 5", "used conflict duplicate", 1, 5),
    "release": ("A P 4, A P 6, A U, A U, A F 6", "pending pending used duplicate duplicate", 1, 6),
    "no value in the end": ("A P 4, A amended, B F 1", "pending missing used", 1, 1),
    "value taken away": ("A F 4, B F 1, A amended", "used used corrected", 1, 1),
    "mended resend": ("A F oops, B F -, A F 4, B F 6", "invalid missing used used", 2, 5),
    "key mended": ("A F 4 -, A F 4", "invalid used", 1, 4),
    "invalid corrected": ("A F oops, B F 1, A C 3", "invalid used corrected", 2, 2),
    "corrected to invalid": ("A F 3, B F 1, A C oops", "used used invalid", 1, 1),
    "unit corrected": ("A F 1 K g, B F 9 K mg, B C 3 K g", "used wrong_unit corrected", 2, 2),
    "corrected to a wrong unit": ("A F 1 K g, B F 9 K g, B C 9 K mg", "used used wrong_unit", 1, 1),
    "correction with no unit": (
        "A F 1 K g, B F 9 K mg, B C 8, B C 8",
        "used wrong_unit wrong_unit duplicate",
        1,
        1,
    ),
    "it decided the unit": ("A F 9 K mg, B F 1 K g, A C 3 K g", "used wrong_unit corrected", 2, 2),
    "censored": ("A F <5, A F <5, A F 5, A C 4", "censored duplicate conflict corrected", 1, 4),
    "no id": ("- F 5, - F 5, - P 1, - C 9, - W", "used used pending invalid invalid", 2, 5),
    "spellings": (
        "A Prelim 1, A FINAL 2, A Corrected 3, B - 5, C f 9, C Canceled, D maybe 1, D F 4",
        "pending used corrected used used withdrawn invalid used",
        3,
        4,
    ),
    "a sample's id": (
        "S F 140 Na, S F 4, S F 100 Cl, S C 5, S F 4, S X - Ca",
        "used used used corrected duplicate withdrawn",
        1,
        5,
    ),
    "which of a sample's results": (
        "S F 140 Na, S F 4, S C 9 -, S C 9 Cl, S W - -, T F 6, T C 9 Na",
        "used used conflict conflict conflict used conflict",
        2,
        5,
    ),
    "withdrawal of another key": ("S F 4, S X - Na", "used conflict", 1, 4),
    "a sample's first row has no key": ("S F 1 -, S F 140 Na, S F 4", "invalid used used", 1, 4),
    "back to an earlier correction": (
        "A F 10 K - 1, A C 20 K - 2, A C 30 K - 3, A C 20 K - 10",
        "used corrected corrected corrected",
        1,
        20,
    ),
    "versions with no status": (
        "A - 1 K - 1, A - 1 K - 3, A - 2 K - 2",
        "used duplicate duplicate",
        1,
        1,
    ),
    "corrections out of order": ("A C 5 K - 10:00, A C 6 K - 09:00", "used duplicate", 1, 5),
    "versions in two zones": (
        "A F 5 K - 2025-01-01T10:00+02:00, A F 6 K - 2025-01-01T09:00Z",
        "used corrected",
        1,
        6,
    ),
    "versions that a float cannot tell apart": (
        "A F 5 K - 1700000000000000002, A F 6 K - 1700000000000000003, "
        "A C 7 K - 1700000000000000001",
        "used corrected duplicate",
        1,
        6,
    ),
    "versions a nanosecond apart": (
        "A F 5 K - 2025-01-01T10:00:00.000000002Z, A F 6 K - 2025-01-01T10:00:00.000000003Z",
        "used corrected",
        1,
        6,
    ),
    "a correction with no key overtakes": (
        "A C 20 - - 2, B F 4, A F 10 K - 1, A C 20 - - 2",
        "invalid used corrected duplicate",
        2,
        12,
    ),
    "and has no version": ("A C 20 -, A F 10", "invalid corrected", 1, 20),
    "a correction with no unit overtakes": (
        "B F 1 K g, A C 8 K - 2, A F 9 K mg 1",
        "used used wrong_unit",
        1,
        1,
    ),
    "a correction with no unit after a withdrawal": (
        "B F 1 K g, A F 9 K mg, A W, A C 8",
        "used wrong_unit withdrawn wrong_unit",
        1,
        1,
    ),
    "a withdrawal of another key, whose result then comes": (
        "S F 4 K - 1, S X - Na - 3, S C 5 - - 2, S F 140 Na - 1",
        "used conflict corrected duplicate",
        1,
        5,
    ),
    "an unreadable version": ("A F 5 K - 1, A C 6 K - second", "used invalid", 1, 5),
    "back to an earlier preliminary": (
        "A P 5, A P 6, A P 5, A U",
        "pending pending duplicate used",
        1,
        5,
    ),
    "a release overtakes": (
        "A U - K - 3, A P 5 K - 1, A P 6 K - 2, A P 5 K - 1",
        "missing used corrected duplicate",
        1,
        6,
    ),
    "after a withdrawal": ("A F 7, A W, A F 7, A F 4", "used withdrawn duplicate used", 1, 4),
    "a second withdrawal with no stamp": (
        "A F 7, A W, A C 4, A W",
        "used withdrawn used duplicate",
        1,
        4,
    ),
    "a withdrawal comes late": (
        "A F 4 K - 3, A W - K - 2, A F 7 K - 1",
        "used duplicate duplicate",
        1,
        4,
    ),
    "not a patient's": ("A F 4, A QC 9, - not_patient 9", "used not_patient not_patient", 1, 4),
    "panel": (
        f"{P}#a F 5, {P}#b F 1 Na, {P}0#a F 7, {P} W - -, {P}#c F 9, {P} W - -",
        "used used used withdrawn conflict duplicate",
        1,
        7,
    ),
    "a withdrawn panel lists a component": (
        f"A F 5, {P} W - -, {P}#a W",
        "used withdrawn withdrawn",
        1,
        5,
    ),
    "not a panel": ("tube#1 F 5, tube W", "used withdrawn", 1, 5),
    "no subtraction": (
        "A F 5.1, B F 5.3, C F 1e9, D F 5.2, C W",
        "used " * 4 + "withdrawn",
        3,
        5.2,
    ),
}


def rows_of(text):
    cells = ([None if cell == "-" else cell for cell in row.split()] for row in text.split(","))
    return [BLANK | dict(zip(BLANK, row, strict=False)) for row in cells]


@pytest.fixture(params=["batch", "single", "store", "store by row"])
def run(request, tmp_path):
    updater = ConjugateNormalUpdater(**SETTINGS)

    def stored(rows):
        with Store(tmp_path / "lab.db", **SETTINGS) as store:
            return store.update_batch(rows)["status"].to_pylist(), store.forecast("K")

    def run(rows):
        if request.param == "store":
            return stored(rows)
        if request.param == "store by row":
            each = [stored([row]) for row in rows]
            return [status for (status,), _ in each], each[-1][1]
        if request.param == "batch":
            return updater.update_batch(rows)["status"].to_pylist(), updater.forecast("K")
        statuses = [
            updater.update(
                r["value"], r["key"], r["unit"], None, r["id"], r["state"], r["at"]
            ).status
            for r in rows
        ]
        return statuses, updater.forecast("K")

    return run


@pytest.mark.parametrize(("rows", "statuses", "n", "mean"), CASES.values(), ids=CASES)
def test_case(run, rows, statuses, n, mean):
    emitted, forecast = run(rows_of(rows))
    assert emitted == statuses.split()
    assert (forecast.n, forecast.sample_mean) == (n, pytest.approx(mean, rel=1e-15))
    if not rows.startswith("-"):
        assert run(rows_of(rows))[1] == forecast


def test_a_withdrawn_outlier_leaves_the_variance_exact(run):
    _, forecast = run(rows_of(CASES["no subtraction"][0]))
    assert forecast.predictive_scale**2 == pytest.approx(0.01 * (1 + 1 / 3), rel=1e-12)


@pytest.mark.parametrize("stored", [False, True])
def test_a_tables_id_may_come_again_for_another_patient_or_year(stored, tmp_path):
    rows = {
        "id": ["1"] * 6,
        "who": ["P1", "P2", "P1", "P1", "P1", "P3"],
        "day": ["2024-01-01", "2024-01-01", "2025-01-01", "2025-01-03", "2026-01-01", "2024-01-02"],
        "state": ["F", "F", "F", "C", "C", "C"],
        "value": [1, 2, 3, 6, 9, 9],
    }
    roles = {"id": "id", "result_status": "state", "patient": "who", "time": "day"}
    with Store(tmp_path / "lab.db", **roles) as store:
        last = (store if stored else ConjugateNormalUpdater(**roles)).update_batch(rows)
    assert last["status"].to_pylist() == ["used"] * 3 + ["corrected"] + ["conflict"] * 2
    assert last["sample_mean"][-1].as_py() == 3


@pytest.mark.parametrize("changed", [{"who": "P2"}, {"key": "Na"}])
@pytest.mark.parametrize("reinstated", [False, True])
def test_a_corrected_and_withdrawn_result_ends_alike_in_every_order(changed, reinstated, engine):
    first = BLANK | {"id": "A", "who": "P1"}
    rows = [first | {"state": "F", "value": 5, "at": 1}]
    later = [("C", 5), ("W", None), ("C", 7)][: 2 + reinstated]
    rows += [
        first | changed | {"state": s, "value": v, "at": at} for at, (s, v) in enumerate(later, 2)
    ]
    for order in permutations(rows):
        updater = ConjugateNormalUpdater(**SETTINGS, patient="who")
        updater.update_batch([*order, *order])
        means = updater.forecasts()["sample_mean"].drop_null().to_pylist()
        assert means == [7] * reinstated, order


def test_the_audit_keeps_an_original_that_completed_its_correction(tmp_path):
    with Store(tmp_path / "lab.db", **SETTINGS) as store:
        store.update_batch(rows_of("A C 20 - - 2, A F 10 K - 1"))
        trail = pa.Table.from_batches(store.audit()).select(["value", "status"]).to_pydict()
    assert [*map(float, trail["value"])] == [20, 20, 10]
    assert trail["status"] == ["invalid", "corrected", "duplicate"]


def test_a_withdrawal_for_another_patient_leaves_this_ones_result():
    rows = {"id": ["A"] * 3, "who": ["P1", "P2", "P2"], "state": ["F", "W", "F"]}
    updater = ConjugateNormalUpdater(id="id", result_status="state", patient="who", version="at")
    last = updater.update_batch(rows | {"value": [5, None, 9], "at": [1, 3, 1]})
    assert last["status"].to_pylist() == ["used", "conflict", "duplicate"]
    assert updater.forecast().sample_mean == 5


def test_versions_may_be_timestamps_a_nanosecond_apart():
    at = pa.array([1_700_000_000_000_000_002, 1_700_000_000_000_000_003], pa.timestamp("ns"))
    rows = pa.table({"id": ["A", "A"], "value": [5, 6], "at": at})
    assert (
        ConjugateNormalUpdater(id="id", version="at").update_batch(rows)["sample_mean"][1].as_py()
        == 6
    )


FILED = {"id": "id", "result_status": "state", "time": "day", "adjust_for": "ward", "monitor": True}
FIRST = {"id": "A", "state": "F", "value": 5.3, "day": "2024-01-01 08:00", "ward": "ICU"}


@pytest.mark.parametrize("change", [{"ward": "Clinic"}, {"day": "2024-01-02 08:00"}])
def test_a_correction_may_change_only_the_ward_or_the_time(change, tmp_path):
    same, mended = FIRST | {"state": "C"}, FIRST | {"state": "C"} | change
    rows = [FIRST, FIRST | change, same, mended, same, mended]
    expected = ["used", "duplicate", "duplicate", "corrected", "duplicate", "duplicate"]
    batch, single, faultless = (ConjugateNormalUpdater(**FILED) for _ in range(3))
    with Store(tmp_path / "lab.db", **FILED) as store:
        assert [store.update_batch([row])["status"][0].as_py() for row in rows] == expected
    assert batch.update_batch(rows)["status"].to_pylist() == expected
    for row, status in zip(rows, expected, strict=True):
        roles = {"result_status": row["state"], "time": row["day"], "adjust_for": row["ward"]}
        assert single.update(row["value"], id="A", **roles).status == status
    faultless.update_batch([FIRST | change])
    standing = [each.ledger.standing() for each in (batch, single, faultless)]
    assert len({(*rows.times, *rows.groups) for rows in standing}) == 1


def test_a_resend_is_known_of_what_format_2_widened_and_read_in_no_zone():
    def sent(value, state, **changes):
        return {name: [cell] for name, cell in (FIRST | changes).items()} | {
            "value": value,
            "state": [state],
        }

    values = [np.array([value], np.float32) for value in (5.3, 5.4, 5.6)]
    old = ConjugateNormalUpdater(**FILED)
    for value, state in zip(values, "FCC", strict=True):
        old.update_batch(sent(value.astype(float), state, day=datetime(2024, 1, 1, 8, tzinfo=UTC)))
    updater = ConjugateNormalUpdater(**FILED, timezone="America/New_York")
    updater.streams.restore(old.streams.export(old.streams.in_order()))
    as_stored = old.ledger.export().drop_columns(["faithful", "remainder"])
    updater.ledger.restore(as_stored, old.ledger.export_names())
    for value, state in zip(values, "FCC", strict=True):
        assert updater.update_batch(sent(value, state))["status"].to_pylist() == ["duplicate"]
    assert updater.update_batch(sent([6], "C"))["sample_mean"].to_pylist() == [6]


def test_an_id_that_is_no_id_costs_no_quadratic_time():
    updater = ConjugateNormalUpdater(id="id")
    emitted = updater.update_batch({"id": ["same"] * 20_000, "value": range(20_000)})
    assert emitted["status"].to_pylist() == ["used"] + ["conflict"] * 19_999
    assert updater.ledger.export()["version"].true_count == 256
