import io
import json
import os

import pytest

from nextpatient import ConjugateNormalUpdater, InputError, Store
from nextpatient.formats import limits
from nextpatient.jobs.live import Live
from tests.histories import VERSIONED, history


def answers(target, *blocks):
    live = Live(target)
    return [*map(json.loads, b"".join(a for b in blocks for a in live.answers(b)).splitlines())]


@pytest.mark.parametrize("nulls", [True, False])
def test_lines_give_the_rows_of_a_batch_however_they_arrive(nulls):
    sent, _ = history(11, 150)
    rows = [{k: v for k, v in row.items() if nulls or v} for row in sent.to_pylist()]
    lines = [f"{json.dumps(row)}\n".encode() for row in rows]
    emitted = ConjugateNormalUpdater(**VERSIONED).update_batch(sent).to_pylist()
    expected = [row | own for row, own in zip(rows, emitted, strict=True)]
    assert answers(ConjugateNormalUpdater(**VERSIONED), b"".join(lines)) == expected
    assert answers(ConjugateNormalUpdater(**VERSIONED), *lines) == expected


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b'{"value": 1', "not a JSON object"),
        (b"4.1", "not a JSON object"),
        (b'{"value": 1}{"value": 2}', "not a JSON object"),
        pytest.param(b"[" * 100_000, "not a JSON object", id="deep"),
        pytest.param(b'{"value": 1, "a": ' + b"[" * 900 + b"]" * 900 + b"}", "nested", id="nested"),
        pytest.param(b'{"value": [%b]}' % (b"9" * 5000), "not a JSON object", id="digits"),
        (b'{"value": "\x81"}', "not UTF-8"),
        (b'{"\\ud800": 1, "value": 1}', "not text"),
        (b'{"heartbeat": 1}', "no field 'value'"),
        (b'{"Value": 1, "VALUE": 2}', "2 columns"),
    ],
)
def test_a_bad_line_is_invalid_and_on_record(tmp_path, line, error):
    with Store(tmp_path / "lab.db") as store:
        rows = answers(store, b'{"value": 1}\n\n%b\r\n{"value": 3}\n' % line)
        assert [row["status"] for row in rows] == ["used", "invalid", "used"]
        assert (rows[1]["line"], rows[2]["sample_mean"]) == (3, 2)
        assert error in rows[1]["error"] == store.recent()["value"][1].as_py()


@pytest.mark.parametrize(
    ("decimal", "expected"),
    [
        (None, [4.5, None, 1.234, 1.234, None]),
        ("comma", [4.5, 1.234, 1234, 1.234, None]),
        ("point", [4.5, 1234, 1.234, 1.234, None]),
    ],
)
def test_a_number_never_depends_on_the_other_lines(decimal, expected):
    values = ['"4,5"', '"1,234"', '"1.234"', "1.234", "true"]
    lines = [f'{{"value": {value}}}\n'.encode() for value in values]
    for blocks in (lines, [b"".join(lines * 20)]):
        rows = answers(ConjugateNormalUpdater(columns=["result"], decimal=decimal), *blocks)
        assert [row["result"] for row in rows[:5]] == expected


def test_the_senders_fields_come_back_as_they_were():
    fields = b'"value":4.20,"ok":true,"no":null,"s":"4.2","big":12345678901234567890123,"e":1E-2'
    fields += b',"nested":{"a":[7.10,false,"x"]}'
    live = Live(ConjugateNormalUpdater(columns=["n"]))
    assert b"".join(live.answers(b"{%b}\n" % fields)) == b'{%b,"n":1}\n' % fields
    (odd,) = answers(ConjugateNormalUpdater(), b'{"value": NaN, "a": ["\\ud800", -Infinity]}\n')
    assert (odd["value"], odd["a"]) == ("NaN", ["?", "-Infinity"])


@pytest.mark.parametrize("decimal", [None, "point"])
def test_a_limit_that_sdtm_keeps_only_as_text_is_read(decimal):
    lines = b'{"LBSTRESN": 4.5, "LBSTRESC": "4.5"}\n{"LBSTRESN": null, "LBSTRESC": "<2"}\n'
    updater = ConjugateNormalUpdater(
        value="LBSTRESN", decimal=decimal, columns=["status", "result"]
    )
    found = [(row["status"], row["result"]) for row in answers(updater, lines)]
    assert found == [("used", 4.5), ("censored", 2)]


def test_strict_answers_the_lines_before_the_invalid_one():
    live = Live(updater := ConjugateNormalUpdater(strict=True))
    each = live.answers(b'{"value": 1}\n{"value": "x"}\n{"value": 2}\n')
    assert json.loads(bytes(next(each)))["n"] == 1
    with pytest.raises(InputError, match="line 2: the value 'x'"):
        next(each)
    assert updater.forecast().n == 1


def test_a_long_line_a_byte_order_mark_and_no_last_line_end(tmp_path):
    long = b'{"value": 9}' + b" " * (5 * limits.LINE_BYTES)
    (tmp_path / "in").write_bytes(b'\xef\xbb\xbf{"Value": 1}\n%b\n{"value": 3}' % long)
    descriptor = os.open(tmp_path / "in", os.O_RDONLY)
    Live(ConjugateNormalUpdater()).run(descriptor, output := io.BytesIO())
    os.close(descriptor)
    rows = [*map(json.loads, output.getvalue().splitlines())]
    assert [row["status"] for row in rows] == ["used", "invalid", "used"]
    assert "longer than the limit" in rows[1]["error"]


def test_a_key_that_is_refused_does_not_end_the_stream(caplog):
    live = Live(ConjugateNormalUpdater(key="k", overrides={"Na": {"threshold": 145}}))
    lines = b"".join(b'{"k": "%s", "value": 140}\n' % key for key in (b"Na", b"K", b"NA", b"Na"))
    answers = [json.loads(line) for line in b"".join(live.answers(lines)).splitlines()]
    assert [answer["n"] for answer in answers] == [1, 1, None, 2]
    assert (answers[2]["k"], answers[2]["status"]) == ("NA", "invalid")
    assert "would miss its overrides" in caplog.text
