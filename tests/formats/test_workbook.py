import io
from datetime import UTC, date, datetime

import openpyxl
import pytest

from nextpatient.errors import InputError
from nextpatient.formats import limits, workbook


def saved(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_cells_keep_their_meaning_and_their_row_numbers(load):
    rows = [
        [],
        [None, "March"],
        [None, "Time", "Code", "Value"],
        [None, datetime(2024, 3, 2, 8, 30), 50912, 1.234],
        [],
        [None, date(2024, 3, 1), "007", "<0,5"],
        [None, "2024-03-03", "NA", "#DIV/0!"],
        [None, "2024-03-04", "NA", "1.234"],
    ]
    found = load(saved(Notes=[["Read me"]], Data=rows, Empty=[]), key="code", time="time")
    assert found["value"] == ["<0.5", 1.234, "#DIV/0!", 1234]
    assert found["code"] == ["007", "50912", "NA", "NA"]
    assert found["time"][1] == datetime(2024, 3, 2, 8, 30, tzinfo=UTC)
    assert found["line"] == [6, 4, 7, 8]


def test_two_sheets_of_results_need_a_choice(load):
    book = saved(March=[["value"], [1]], April=[["value"], [2]])
    with pytest.raises(InputError, match=r"'March', 'April'.*--sheet"):
        load(book)
    with pytest.raises(InputError, match=r"no sheet 'May'\. Its sheets are 'March', 'April'"):
        load(book, sheet="May")
    assert load(book, sheet="april")["value"] == [2]


@pytest.mark.parametrize("count", range(2, 9))
def test_a_row_of_totals_is_found_wherever_batches_end(load, monkeypatch, count):
    monkeypatch.setattr(workbook, "_BATCH_CELLS", 6)
    book = saved(Data=[["a", "value"], *(["x", n] for n in range(count)), ["Total", 99]])
    with pytest.raises(InputError, match=f"row {count + 2} starts with 'Total'"):
        load(book)
    assert load(book, footer_rows=1)["value"] == list(range(count))


def test_a_far_cell_is_refused_before_memory_is_set_aside(load):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "value", 1
    book.save(file := io.BytesIO())
    with pytest.raises(InputError, match="row 1,048,576 and column 16,384, past the limit"):
        load(file.getvalue())


def test_size_counts_once_unzipped(load, monkeypatch):
    book = saved(Data=[["value"], *[[1]] * 2000])
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 2 * len(book))
    with pytest.raises(InputError, match="unzips to more than the limit"):
        load(book)


def test_a_damaged_or_empty_workbook_is_refused(load):
    with pytest.raises(InputError, match="cannot be opened as a workbook"):
        load(saved(Data=[["value"]])[:-200])
    with pytest.raises(InputError, match="is empty"):
        load(saved(Data=[]))


def formatted(number, code):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["C2"], sheet["D2"], sheet["D3"], sheet["C5"], sheet["D5"] = (
        "share",
        "value",
        5,
        0.5,
        number,
    )
    sheet["C5"].number_format, sheet["D5"].number_format = "0%", code
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("number", "code", "shown"),
    [
        (0.065, "0.0%", "6.5%"),
        (0.07, "0%", "7%"),
        (-0.5, "0.00%;[Red]-0.00%", "-50%"),
        (0.01, '"<"0.00', "<0.01"),
        (90, r"\>\=General", ">=90"),
        (6.5, '0.0"%"', 6.5),
        (1234.56, "#,##0.0", 1234.56),
        (7, "[Red][>5]0;0", 7),
    ],
)
def test_a_format_that_carries_meaning_is_part_of_the_result(load, number, code, shown):
    assert load(formatted(number, code))["value"] == [5, shown]


@pytest.mark.parametrize("code", ['[<0.01]"<0.01";0.00', '[>9]">"0;0', "0.0,"])
def test_a_format_whose_meaning_is_in_doubt_is_refused(load, code):
    with pytest.raises(InputError, match=r"cell D5 holds 0\.004, but its format .* as CSV"):
        load(formatted(0.004, code))
