import math
import random
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpatient import ConjugateNormalUpdater, Settings
from nextpatient.engine.keys import text_column
from nextpatient.model.types import ABOVE, BELOW, EXACT, UNREADABLE
from nextpatient.updater.tables import as_text
from nextpatient.updater.values import parse_value, parse_values, read_value, read_values

COMPARATORS = {
    EXACT: ["", "="],
    BELOW: ["<", "<=", "≤", "LESS THAN", "less than or equal to", "LT", "Below"],
    ABOVE: [">", ">=", "≥", "GREATER THAN", "GT", "more than"],
}
spaces = st.sampled_from(["", " ", "\u00a0", "\t "])


@given(
    st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(list(COMPARATORS)), st.data()
)
def test_any_number_after_any_comparator(number, kind, data):
    written = repr(number).replace("-", data.draw(st.sampled_from("-−")))
    comparator = data.draw(st.sampled_from(COMPARATORS[kind]))
    text = data.draw(spaces).join(["", comparator, written, ""])
    assert parse_value(text) == (number, kind)


@given(st.lists(st.none() | st.text("0123456789.+-eE<> ,xn", max_size=6) | st.text(max_size=4)))
def test_a_column_reads_as_its_cells_do(texts):
    texts = texts * 25 if len(texts) % 2 else texts  # A short column takes another way.
    values, kinds = parse_values(pa.array(texts, pa.string()))
    expected = [parse_value(text) for text in texts]
    np.testing.assert_array_equal(values, [value for value, _ in expected])
    assert (list(kinds) or [EXACT] * len(texts)) == [kind for _, kind in expected]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_a_long_column_reads_as_its_cells_do(kind):
    draw = random.Random(0)
    texts = ["".join(draw.choices("0159..-<>=e ", k=draw.randrange(6))) for _ in range(5000)]
    for _ in range(5000):
        digits = "".join(draw.choices("0123456789", k=draw.randint(1, 18)))
        at = draw.randint(0, len(digits))
        texts += [f"{draw.choice(['', '-', '<', '>-'])}{digits[:at]}.{digits[at:]}", digits, None]
    values, kinds = parse_values(pa.array(["sliced off", *texts], kind)[1:])
    expected = [parse_value(text) for text in texts]
    assert values.tobytes() == np.array([value for value, _ in expected]).tobytes()
    assert list(kinds) == [kind for _, kind in expected]


@pytest.mark.parametrize("settings", [{}, {"decimal": "comma", "missing_values": [-9, "QNS"]}])
def test_one_result_reads_as_a_column_does_with_any_unit_and_comparator(settings):
    settings = Settings.parse(**settings)
    values = ["4.1", "1.234", "<2", ">2 g", "-9", "-9 g", "qns", "lost", "", "5%", None]
    rows = list(product(values, ["g", None], ["<", ">=", "=", "4171756", "<>", None]))
    texts, units, comparators = (pa.array(each, pa.string()) for each in zip(*rows, strict=True))
    expected = [read_value(value, unit, settings, comparator) for value, unit, comparator in rows]
    found = read_values(texts, units, comparators, settings)
    np.testing.assert_array_equal(np.transpose(found), expected)


@given(st.floats(allow_nan=False, min_value=-1e15, max_value=1e15))
def test_a_float_has_one_text_alone_and_in_a_column(number):
    assert as_text(number).encode() == text_column(pa.array([number]))[0].as_py()


@pytest.mark.parametrize(
    "text",
    [
        "UNABLE TO REPORT",
        "1,234",
        "1 2",
        "1-2",
        "1:128",
        "<>23",
        "5 mg",
        "1_0",
        "0x10",
        "10²",
        "<",
        True,
    ],
)
def test_nothing_is_guessed(text):
    value, kind = parse_value(text)
    assert math.isnan(value)
    assert kind == UNREADABLE


@pytest.mark.parametrize(
    ("settings", "values", "statuses"),
    [
        ({}, [" ", "NA", "n/a", "inf", "1e999"], "missing missing missing invalid invalid"),
        (
            {"valid_range": (1, 9)},
            [1, 9, 0.9, 10, "<1", ">10"],
            "used used invalid invalid censored invalid",
        ),
        ({"transform": "log"}, [1, 0, -1, "<0", "<0.01"], "used invalid invalid invalid censored"),
        ({"transform": 0.5}, [1, 0, -1], "used invalid invalid"),
        ({"transform": -1}, [1, math.inf], "used invalid"),
    ],
)
def test_statuses(settings, values, statuses, engine):
    emitted = ConjugateNormalUpdater(**settings).update_batch(values)
    assert emitted["status"].to_pylist() == statuses.split()


@pytest.mark.parametrize("flag", [" *", "*", " H", "L", " (HH)", " !", " ↑"])
def test_an_abnormal_flag_does_not_cost_the_tails_their_results(flag):
    assert parse_value(f"142{flag}") == (142, EXACT)
    assert parse_value(f"<0.01{flag}") == (0.01, BELOW)


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        *(
            (f"3.1{power}", None, (310_000, EXACT))
            for power in (" x 10^5", "×10⁵", "*10**5", "X10E5")
        ),
        ("3,1 · 10(5)", None, (310_000, EXACT)),
        ("2×10⁻³", None, (0.002, EXACT)),
        ("< 1.5 x 10^2 copies/mL", "copies/mL", (150, BELOW)),
        ("2.6×10⁵ IU/mL H", "IU/mL", (260_000, EXACT)),
        (">10^5", "CFU/mL", (100_000, ABOVE)),
        ("4.5 x 10^9/L", "10*9/L", (4.5, EXACT)),
        ("4.5 x 10^9/L", "/L", (4.5e9, EXACT)),
        *((text, "10^9/L", (math.nan, UNREADABLE)) for text in ("4.5 x 10^9", "10^9")),
        *((text, None, (math.nan, UNREADABLE)) for text in ("3 x 105", "3 x 10", "10²", "110^2")),
    ],
)
def test_a_power_of_ten_may_be_written_out(text, unit, expected):
    np.testing.assert_equal(read_value(text, unit, Settings.parse()), expected)
