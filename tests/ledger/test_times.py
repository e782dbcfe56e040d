"""One time is read as it would be in a column, and zones as the standard library has them."""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpatient import ConjugateNormalUpdater, Settings
from nextpatient.ledger import times
from nextpatient.ledger.times import read_time, read_times
from nextpatient.model.types import NO_TIME

PARIS = Settings.parse(timezone="Europe/Paris", date_order="dmy")
DATES = ["2024-10-27", "2024-03-31", "2024-02-30", "20240131", "2024-W05-3", "31/01/2024", "1.2.24"]
DATES += ["31JAN2024", "2024-01", "2024", "45322", "1706725800", "101000", "-5", "0001-01-01", ""]
CLOCKS = ["", "02:30", "0230", "02", "2:30 PM", "02:30:15.1234567", "02:30:15,5", "24:00", "-:15"]


def micros(moment):
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def test_a_cell_reads_alone_as_in_any_column():
    cells = [
        f"{day}{between}{clock}{zone}"
        for day in DATES
        for between in ("", "T", " ")
        for clock in CLOCKS
        for zone in ("", "Z", "+05:30", "-0500", " ")
    ]
    alone = {cell: read_time(cell, PARIS) for cell in cells}
    assert dict(zip(cells, read_times(pa.array(cells), PARIS).tolist(), strict=True)) == alone
    for cell in cells[::7]:
        assert read_times(pa.array([cell, None]), PARIS).tolist() == [alone[cell], NO_TIME], cell


@given(st.lists(st.text("0123456789-/:.T Z+", max_size=20), min_size=1))
def test_any_text_reads_alone_as_in_a_column(cells):
    assert read_times(pa.array(cells), PARIS).tolist() == [read_time(c, PARIS) for c in cells]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "America/Havana"])
@pytest.mark.parametrize("year", [2024, 2150])
def test_every_half_hour_of_a_year(zone, year):
    local = [datetime(year, 1, 1) + timedelta(minutes=30 * step) for step in range(365 * 48)]
    aware = [each.replace(tzinfo=ZoneInfo(zone)) for each in local]
    expected = [
        micros(each) if each.astimezone(UTC).astimezone(each.tzinfo) == each else NO_TIME
        for each in aware
    ]
    settings = Settings.parse(timezone=zone)
    assert NO_TIME in expected
    assert read_times(pa.array(local), settings).tolist() == expected
    assert [read_time(each, settings) for each in local] == expected


MIDNIGHT = datetime(2024, 1, 30, 23, tzinfo=UTC)  # In Paris.
TYPED = [
    date(2024, 1, 31),
    datetime(2024, 1, 31),
    MIDNIGHT.astimezone(timezone(timedelta(hours=-5))),
    pd.Timestamp("2024-01-31"),
    pd.Timestamp("2024-01-31 08:00:00.0000001", tz="Asia/Tokyo"),
    np.datetime64("2024-01-31"),
    np.datetime64("2024-01-31T00:00:00", "ns"),
    20240131,
    45322.0,
    MIDNIGHT.timestamp(),
    np.int64(MIDNIGHT.timestamp()),
]


@pytest.mark.parametrize("cell", TYPED, ids=repr)
def test_typed_times(cell):
    assert read_time(cell, PARIS) == micros(MIDNIGHT)


@pytest.mark.parametrize("cells", [TYPED[:2], TYPED[1:3], TYPED[2:0:-1], [TYPED[1], 45322], TYPED])
def test_a_list_of_mixed_times_keeps_the_meaning_of_each(cells):
    updater = ConjugateNormalUpdater(PARIS, id="id", time="time")
    updater.update_batch({"id": range(len(cells)), "value": [1] * len(cells), "time": cells})
    assert {*updater.ledger.standing().times} == {micros(MIDNIGHT)}


@pytest.mark.parametrize("cell", [None, "", pd.NaT, pd.NA, np.datetime64("NaT"), np.nan, True, [1]])
def test_no_time(cell):
    assert read_time(cell, PARIS) == NO_TIME


def test_a_date_in_doubt_is_not_guessed(caplog):
    times._warn_of_order.cache_clear()
    assert read_time("01/02/2024", Settings.parse()) == NO_TIME
    assert "--date-order" in caplog.text
    settled = read_times(pa.array(["01/02/2024", "13/02/2024"]), Settings.parse())
    assert settled[0] == micros(datetime(2024, 2, 1, tzinfo=UTC))
