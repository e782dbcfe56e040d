import bz2
import csv
import gzip
import io
import lzma
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextpatient.errors import InputError
from nextpatient.formats import limits

CLEAN = "analyte,value,unit\nNA,1234.5,µg/L\nProtéine,-4.25,g/L\n007,<0.5,g/L\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "dos end mark": CLEAN + "\x1a",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "titles": 'Export, March\nvalue,raw\n\n"Ward 3"\n' + CLEAN,
    "padded titles": "Export,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "header case": CLEAN.replace("analyte,value", " Analyte ,VALUE "),
    "spaces": CLEAN.replace(",", ", "),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("g/L\n0", '"g/L"\n0'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": CLEAN.replace("L\n", "L,\n"),
    "trailing separator in header": CLEAN.replace("unit\n", "unit,\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(load, form):
    found = load(SAVED[form], key="analyte", unit="unit")
    assert found["analyte"] == ["NA", "Protéine", "007"]
    assert found["value"] == [1234.5, -4.25, "<0.5"]
    assert found["unit"] == ["µg/L", "g/L", "g/L"]


@pytest.mark.parametrize(
    "content",
    [
        "id arm value\n7 A 4.5\n8 B NA\n",
        '"id" "arm" "value"\n7 "A" 4.5\n8 "B" NA\n',
        '"id" "arm" "value"\n"1" 7 "A" 4.5\n"2" 8 "B" NA\n',
        "  id arm value\n1  7   A   4.5\n2  8   B    NA\n",
        "id arm  value\n7  A    4,5\n8  B    NA\n",
        'Trial 3\n\nid arm value note\n7 A 4.5 "as usual"\n8 B NA "lost, sadly"\n',
    ],
)
@pytest.mark.parametrize("flags", [{}, {"delimiter": "space"}])
def test_spaces_may_part_the_fields_as_r_writes_them(load, content, flags):
    found = load(content, key="arm", **flags)
    assert (found["arm"], found["value"]) == (["A", "B"], [4.5, "NA"])


def test_uneven_rows_between_spaces_get_the_flag(load):
    with pytest.raises(InputError, match="give --delimiter space"):
        load("arm value note\nA 4.5\nB 5 as usual\n", key="arm")


def test_a_space_in_the_only_name_parts_nothing(load):
    assert load("Serum value\n< 5\n6\n")["Serum value"] == ["< 5", 6]
    assert load("x^2\n5\n")["x^2"] == [5]  # It starts as zlib does.


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (bz2.compress(CLEAN.encode()), "compressed with bzip2"),
        (lzma.compress(CLEAN.encode()), "compressed with xz"),
        ("a,b\n1,2\n", "no column 'value'. Its columns are 'a', 'b': name one with --value"),
        ("value,value\n1,2\n", "2 columns that could be 'value'"),
        ("1.5\n2.5\n", "--header-row 0"),
        ("a,value\nx,1\nx,2,5\n", "line 3 has 3 fields, but the header has 2"),
        ("a,value,b\nx,1,y\nx,2", "line 3 has 2 fields"),
        ('value,note\n1,a\n2,"open\n3,b\n', "line 3 opens a quote"),
        ('value,note\n1,a\n2,"open\n', "line 3 opens a quote"),
        ('"note,value\na,1\n', "line 1 opens a quote"),
        ("patient,\n17,4.5\n", "no column 'value'"),
        ('value,note\n1,"stray\n2,b\n3,"stray\n', "line 2 opens a quote"),
        ('value,note\n1,"\n2,b\n3,"\n4,c\n', "line 2 opens a quote"),
        ("LESS THAN 5\n6\n", "--header-row 0"),
        ("4.1 H\n6\n", "--header-row 0"),
        ("<html><table><tr><td>value</td></tr></table>", "save it as CSV"),
        ("a,value\nx,1\ny,2\nMean,1.5\nSD,0.7\n", "line 4 starts with 'Mean'.*--footer-rows 2"),
        ("a,value\nx,1\ny,2\nTotal,3\n", "line 4 starts with 'Total'.*--footer-rows 1"),
        ("a,value\nx,1\nКалий,4\n".encode("cp1251"), "line 3 is neither.*--encoding"),
        (f"a,value\nµ,1\n{'Ward 7 ' * 20}Калий,4\n".encode("cp1251"), "line 3 is neither"),
        ("a,value,b\nx,1,y\né,4,".encode() + "µg\n".encode("cp1252"), "line 3 is neither"),
        (gzip.compress(b"value\n1\n")[:-6], "cut short"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "not text|--encoding"),
        (",".join(["value"] * (limits.COLUMNS + 1)), "limit of 2,000 columns"),
    ],
    ids=lambda each: repr(each)[:40],
)
def test_a_refusal_names_the_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "flags", "values"),
    [
        ("1.5\n2.5\n", {"header_row": 0}, [1.5, 2.5]),
        ("x;1,5\ny;2\n", {"header_row": 0, "value": "column_2"}, [1.5, 2]),
        ("Title\nglucose\n5\n", {"header_row": 2}, [5]),
        ("a,value\nx,1\nTotal,1\n\n(2 rows)\n", {"footer_rows": 2}, [1]),
        ("a,value\nx,1\nTotal,3\n", {"footer_rows": 0}, [1, 3]),
        ("value,a,b\n1,x,y\n2\n3,x,y,,\n", {"ragged_rows": True}, [1, 2, 3]),
        ("a value\nx 1\n", {"delimiter": " "}, [1]),
        ("a,value\nКалий,4\n".encode("cp1251"), {"encoding": "cp1251"}, [4]),
    ],
)
def test_a_flag_settles_it(load, content, flags, values):
    found = load(content, **flags)
    assert list(found.values())[-1] == values


def test_the_only_column_is_the_value_even_with_decimal_commas(load):
    assert load('glucose\n5,5\n\n""\n6,25\n\n')["glucose"] == [5.5, None, None, 6.25]


def test_a_name_among_the_results_does_not_hide_those_above_it(load):
    assert load("cd4\n4\n5\nvalue\n6\n")["cd4"] == [4, 5, "value", 6]


def test_a_repeated_header_does_not_hide_the_rows_above_it(load):
    with pytest.raises(InputError, match="line 2 has 1 field"):
        load("a,value\nx\ny,2\na,value\nz,3\n")


def test_an_endless_line_is_refused_without_reading_it_all(load):
    with pytest.raises(InputError, match="line 3 is longer than the limit"):
        load(gzip.compress(b"value\n1\n" + b"9" * 8 * limits.LINE_BYTES, 1)[:-9])


def test_an_open_quote_is_refused_at_the_line_limit(load, small_blocks):
    with pytest.raises(InputError, match="line 2 opens a quote"):
        load('value,note\n1,"open\n' + "2,x\n" * 500)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.text('a,"é \r\n;', max_size=12), st.booleans()), max_size=90),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_every_cell_and_line_number_survives_any_block_boundary(
    load, small_blocks, notes, end, encoding
):
    text, lines = f"Title{end}value,note{end}", []
    for number, (note, gap) in enumerate(notes):
        text += end * (gap and number % 7 == 0)
        lines.append(len(text.encode().splitlines()) + 1)
        csv.writer(row := io.StringIO()).writerow([number, note])
        text += row.getvalue().removesuffix("\r\n") + end
    found = load(text.encode(encoding))
    assert [row["note"] for row in found["original"]] == [note for note, _ in notes]
    assert found["line"] == lines
