import io
from datetime import UTC, datetime

import pytest

from nextpatient import Replay, Settings, read
from nextpatient.errors import InputError
from nextpatient.ledger.times import read_time


@pytest.fixture
def times(load):
    def times(*cells, **flags):
        text = "time\tvalue\n" + "".join(f"{cell}\t1\n" for cell in cells)
        return load(text, time="time", **flags)["time"]

    return times


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize(
    "written",
    [
        "2024-01-31 18:30",
        " 2024-01-31T18:30:00.000000400 ",
        "2024-01-31T18:30:00Z",
        "2024-02-01T00:00:00+05:30",
        "2024-01-31 13:30:00 -0500",
        "2024-01-31 18:30:00 UTC",
        "2024-02-01T08:30+14:00",
        "2024-02-01T18:29+23:59",
        "2024-01-31 19:23:28+00:53:28",
        "2024-01-31T06:30−12",
        "2024-02-01T00+05:30",
        "2024/1/31 18:30",
        "31/01/2024 18:30:00",
        "1/31/2024 6:30 PM",
        "1/31/24, 6:30:00\u202fp.m.",
        "31.01.2024 18:30",
        "31.01.24 18:30",
        "31-Jan-24 18:30",
        "31JAN2024:18:30:00",
        "January 31st, 2024 at 6:30 pm",
        "Wed, 31 Jan 2024 18:30:00 GMT",
        "31-JAN-24 06.30.00.000000 PM",
        "31.1.2024 18.30",
        "31/01/2024 18h30",
        "01/31/2024 1830",
        "Wed Jan 31 18:30:00 2024",
        "202401311830",
        "20240131193000+0100",
        "45322.7708333333",
        "1706725800",
        "1706725800000",
    ],
)
def test_the_usual_spellings_are_one_instant(times, written):
    assert times(written) == [utc(2024, 1, 31, 18, 30)]
    assert read_time(written, Settings.parse()) == 1_706_725_800 * 10**6


def test_midnight_and_noon(times):
    found = times("20240131", "1/31/2024 12:05 AM", "1/31/2024 12:05 PM", "2024-01-31 24:00")
    day = (2024, 1, 31)
    assert found == [utc(*day), utc(*day, 0, 5), utc(*day, 12, 5), utc(2024, 2, 1)]


@pytest.mark.parametrize(("last", "month"), [("13/12/2024", 2), ("12/13/2024", 1)])
def test_a_late_day_past_twelve_settles_the_early_rows(times, small_blocks, last, month):
    assert times(*["01/02/2024"] * 200, last)[0].month == month


def test_points_put_the_day_first(times):
    assert times("01.02.2024") == [utc(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 3.*--date-order dmy or --date-order mdy"),
        (["24/01/31"], "--date-order dmy or --date-order ymd"),
        (["13/01/2024", "01/14/2024"], "line 3: time '01/14/2024' is not in the order"),
        (["2024-01-31", "", "2024-02-30"], "most rows have no readable 'time'.*line 3"),
        (["2024-01-31 08:00 EST"], "most rows.*line 2"),
        (["900", "101,000"], "line 3: the mark in time '101,000' may separate thousands"),
        (["08:15:10"], "most rows.*line 2"),
        (["2024-01-31 08:00", "2024-01-31 08:00Z"], "line 3 has an offset.*--timezone"),
    ],
)
def test_a_refusal_names_the_line(times, cells, message):
    with pytest.raises(InputError, match=message):
        times(*cells)


@pytest.mark.parametrize("bad", ["", "time", "0000-00-00 00:00:00", "2024-02-30", "NULL"])
def test_a_row_with_no_readable_time_is_invalid_and_comes_last(bad):
    text = f"time,value\n2024-01-02 08:00Z,1\n{bad},50\n2024-01-01 08:00Z,3\n"
    replay = Replay(read(io.BytesIO(text.encode()), time="time"))
    (batch,) = replay
    assert batch["value"].to_pylist() == ["3", "1", "50"]
    assert batch["status"].to_pylist() == ["used", "used", "invalid"]
    assert batch["sample_mean"].to_pylist() == [3, 2, 2]
    assert replay.summary.examples("invalid") == ["input line 3 ('50 with no readable time')"]


def test_a_given_order_makes_dates_in_another_invalid(times):
    assert times("01/14/2024", "13/01/2024", date_order="dmy") == [utc(2024, 1, 13), None]


def test_flags_settle_order_and_zone(times):
    assert times("01/02/2024", date_order="mdy") == [utc(2024, 1, 2)]
    assert times("24/01/31", date_order="ymd") == [utc(2024, 1, 31)]
    found = times("2024-07-01 07:00Z", "2024-07-01 08:00", timezone="Europe/Paris")
    assert found == [utc(2024, 7, 1, 6), utc(2024, 7, 1, 7)]


@pytest.mark.parametrize(
    ("written", "parts"),
    [
        ("2021", (2021, 1, 1)),
        ("2021---15", (2021, 1, 1)),
        ("2021-03", (2021, 3, 1)),
        ("2021-03--T07:15", (2021, 3, 1)),
        ("2021-03-10T09", (2021, 3, 10, 9)),
        ("2021-03-10T09:-:17", (2021, 3, 10, 9)),
        ("2021-03-10T-:15", (2021, 3, 10)),
        ("2021-03-10T-:-:17", (2021, 3, 10)),
    ],
)
def test_a_partial_time_is_the_start_of_its_period(times, written, parts):
    assert times(written) == [utc(*parts)]
    found = times("2022-01-05", written, "2019-03-04T08:15")
    assert found == [utc(2019, 3, 4, 8, 15), utc(*parts), utc(2022, 1, 5)]


def test_a_date_may_have_an_offset(times):
    assert times("2024-01-31-05:00", "2024-02-01Z") == [utc(2024, 1, 31, 5), utc(2024, 2, 1)]


def test_a_column_of_counts_has_no_years(load, small_blocks):
    days = [2000, *range(1900, 2100), 2200, 7]
    text = "time,value\n" + "".join(f"{day},{day}\n" for day in days)
    assert load(text, time="time")["value"] == sorted(days)


def in_order(load, cells, **flags):
    text = "time,value\n" + "".join(f"{cell},{row}\n" for row, cell in enumerate(cells))
    return load(text, time="time", **flags)["value"]


@pytest.mark.parametrize(
    "counts",
    [
        [10, 90_000, 101_000],
        [-250_000, -30, 0, 30_000, 40_000, 50_000, 60_000, 120_000],
        [5, 2024, 20_240_131, 300_000_000, 400_000_000_000],
        [-1.5, 0.25, 99_999.5, 100_000.25],
    ],
)
def test_the_whole_column_decides_what_its_numbers_count(load, small_blocks, counts):
    cells = [count for count in counts[::-1] for _ in range(30)]
    assert [cells[int(row)] for row in in_order(load, cells)] == sorted(cells)


def test_a_stray_number_does_not_turn_dates_into_counts(times):
    found = times("20240131", "99999999", "20240130", "1706725800", "1706725801000", timezone="UTC")
    evening = (2024, 1, 31, 18, 30)
    assert found == [utc(2024, 1, 30), utc(2024, 1, 31), utc(*evening), utc(*evening, 1), None]


def test_no_zone_moves_a_unix_time(times):
    assert times("1706725800", timezone="Asia/Tokyo") == [utc(2024, 1, 31, 18, 30)]


NIGHT = ["01:50", "02:10", "02:50", "02:05", "02:40", "03:10"]


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_order_of_rows_shows_when_the_clocks_went_back(load, small_blocks, newest_first):
    cells = [f"{day} {clock}" for day in ("2023-10-29", "2024-10-27") for clock in NIGHT]
    cells = [f"{cell}:{second:02}" for cell in cells for second in range(9)]
    step = -1 if newest_first else 1
    assert in_order(load, cells[::step], timezone="Europe/Berlin") == [*range(len(cells))][::step]


def test_each_key_of_a_file_may_pass_through_the_repeated_hour(times):
    found = times(*[f"2024-10-27 {clock}" for clock in NIGHT * 2], timezone="Europe/Berlin")
    clocks = ["23:50", "00:10", "00:50", "01:05", "01:40", "02:10"]
    assert [f"{time:%H:%M}" for time in found[::2]] == clocks
    assert found[::2] == found[1::2]


def test_a_time_that_the_clocks_skipped_is_named():
    text = b"time,value\n2025-03-30 01:30,1\n2025-03-30 02:30,2\n2025-03-30 03:30,3\n"
    replay = Replay(read(io.BytesIO(text), time="time", timezone="Europe/Berlin"))
    assert [batch["status"].to_pylist() for batch in replay] == [["used", "used", "invalid"]]
    assert replay.summary.examples("invalid") == ["input line 3 ('2 with no readable time')"]
