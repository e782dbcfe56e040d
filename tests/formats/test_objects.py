import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextpatient.errors import InputError

SCALARS = st.text("n }é😀\\\n", max_size=4) | st.sampled_from(
    [None, True, -1, 1e-9, "null", '","a":"']
)
OBJECTS = [{"id": n, "value": n / 8} for n in range(100)]
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES.rstrip(),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", "\r\n\r\n"),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
        "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_layout_gives_every_object_and_its_line(load, small_blocks, text, encoding):
    found = load(text.encode(encoding), id="id")
    assert found["value"] == [each["value"] for each in OBJECTS]
    assert found["id"] == [str(each["id"]) for each in OBJECTS]
    lines = [n for n, line in enumerate(text.splitlines(), 1) for _ in range(line.count("{"))]
    assert found["line"] == lines


def test_numbers_keep_their_digits_and_their_point(load):
    text = '{"id": 12345678901234567890, "value": 1.230}\n{"id": 7.10, "value": "1,5"}\n'
    found = load(text, id="id")
    assert found["id"] == ["12345678901234567890", "7.10"]
    assert found["value"] == [1.23, 1.5]


def test_a_key_that_first_comes_late_is_a_column_throughout(load, small_blocks):
    found = load(LINES + '{"value": null, "more": {"a": [1.5, true]}}\n{}\n')
    assert found["original"][0] == {"id": "0", "value": "0.0", "more": None}
    assert found["original"][100]["more"] == '{"a": [1.5, true]}'
    assert found["value"][100:] == [None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES + '{"value": 1,}\n' + LINES, "line 101 is not a JSON object"),
        (LINES + '{"value": 1', "line 101 is not a JSON object"),
        (LINES + "5\n", "line 101 .*bare value"),
        (json.dumps(OBJECTS)[:-1], "cut short"),
        ('{"value": ' + "[" * 100_000, "nested too deeply"),
        ('{"value": "' + "x" * 2**21, "longer than the limit"),
        (json.dumps(dict.fromkeys(range(2_001))), "2,000 columns"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(SCALARS, SCALARS), min_size=1, max_size=4),
    st.text('a"é. ', min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([(",", ":"), (", ", ": ")]),
)
def test_every_cell_is_what_the_standard_parser_reads(load, rows, key, escaped, separators):
    objects = [{key: first, "value": 1, "last": last} for first, last in rows]
    lines = [json.dumps(each, ensure_ascii=escaped, separators=separators) for each in objects]
    assert load("\n".join(lines) + "\n")["original"] == [
        {k: v if v is None or isinstance(v, str) else json.dumps(v) for k, v in each.items()}
        for each in objects
    ]


@pytest.mark.parametrize(
    "value",
    ["01", "1.", "-", "1e", "1e+", ".5", "nul", "truer", '"a\\x"', '"a\tb"', '"a', "1,", ""],
)
def test_a_bad_value_among_uniform_lines_is_refused(load, value):
    with pytest.raises(InputError, match="line 101 is not a JSON object"):
        load(LINES + f'{{"id": 1, "value": {value}}}\n' + LINES)


def test_a_name_spelled_in_two_ways_is_not_taken_for_a_missing_result(load):
    with pytest.raises(InputError, match="line 2 has 'Value' where other objects have 'value'"):
        load('{"value": 1}\n{"Value": 2}\n')
