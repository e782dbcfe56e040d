import io
import itertools

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpatient import Replay, read
from nextpatient.errors import InputError
from nextpatient.updater.notation import readings
from nextpatient.updater.values import parse_value


def column(*cells, delimiter="\t"):
    return "".join(f"x{delimiter}{cell}\n" for cell in ("value", *cells))


@settings(derandomize=True)
@given(
    st.decimals(-(10**9), 10**9, places=4),
    st.integers(0, 4),
    st.sampled_from([".,", ". ", ".'", ".’", ",.", ", ", ",\xa0", ".", ","]),
    st.sampled_from(["", "<", ">= ", "≤", "LESS THAN "]),
)
def test_any_written_number_reads_back_under_its_own_mark(number, places, marks, comparator):
    grouped = f"{number:,.{places}f}"
    written = grouped.translate({ord("."): marks[0], ord(","): marks[1:], ord("-"): "−"})
    found = getattr(readings(comparator + written), "point" if marks[0] == "." else "comma")
    assert found == f"{comparator}{number:.{places}f}"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "<0,5"], [1234, "<0.5"]),
        (["1.234", "0,125"], [1234, 0.125]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "2.345", "7"], [1.234, 2.345, 7]),
        (["4,5", "4.5", "12,34,567"], [4.5, 4.5, 1234567]),
        (["1,5e-3", "４，５", ""], [0.0015, 4.5, None]),
        (["1,2,3", "10³", "1 2", "see 1,5", "1.015"], ["1,2,3", "10³", "1 2", "see 1,5", 1.015]),
    ],
)
def test_the_column_settles_a_doubtful_mark_in_any_order(load, small_blocks, cells, values):
    for order in itertools.islice(itertools.permutations(range(len(cells))), 6):
        spread = [cell for index in order for cell in (cells[index], *["8"] * 150)]
        assert load(column(*spread))["value"][::151] == [values[index] for index in order]


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1,234", "7"], "\t"),
        (["1.234", "7"], ";"),
        (["1.234", "2.5", "2,5"], "\t"),
        (["1.234", "1.015", "2,5"], "\t"),
        (["1,234", "1,015", "2.5"], ";"),
    ],
)
def test_a_mark_that_stays_in_doubt_is_refused_in_any_order(load, small_blocks, cells, delimiter):
    for order in itertools.permutations(cells):
        text = column(*(c for cell in order for c in (cell, *["8"] * 150)), delimiter=delimiter)
        with pytest.raises(InputError, match=r"'1.(234|015)' in line \d+ .* --decimal point or"):
            load(text)
        assert {1.234, 1234} == {
            load(text, decimal=mark)["value"][151 * order.index(cells[0])]
            for mark in ("point", "comma")
        }


@pytest.mark.parametrize("last", ["7", "1e3", "<2", "lost"])
def test_a_long_column_is_read_alike_by_either_engine(load, engine, last):
    cells = [f"{number / 8 - 9}" if number % 50 else "" for number in range(1000)]
    expected = [float(cell) if cell else None for cell in cells]
    assert load(column(*cells, last))["value"] == [*expected, {"7": 7, "1e3": 1e3}.get(last, last)]


def test_plain_numbers_come_as_floats_and_anything_else_as_text():
    (plain,) = read(io.BytesIO(column(" 1.5", "", "-2e3").encode()))
    (mixed,) = read(io.BytesIO(column("1.5", "NA").encode()))
    assert plain["value"] == pa.array([1.5, None, -2000.0])
    assert mixed["value"] == pa.array(["1.5", "NA"])


@pytest.mark.parametrize("comparator", ["=", "=<", "⩾ ", "lte ", "GE", "More  than or equal to "])
def test_each_comparator_that_the_updater_knows_is_seen_through(load, comparator):
    found, _ = load(column(f"{comparator}1.234", "0,5"))["value"]
    assert parse_value(found)[0] == 1234


def test_a_power_of_ten_may_follow_either_decimal_mark():
    for text in ("value\n1,5\n3,1 x 10^5\n", "value\n1.5\n3.1×10⁵\n"):
        (batch,) = Replay(read(io.BytesIO(text.encode()), columns="result"))
        assert batch["result"].to_pylist() == [1.5, 310_000]
