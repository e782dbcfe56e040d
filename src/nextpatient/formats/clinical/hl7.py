"""Results from HL7 v2 ORU and OUL messages: one row for each OBX segment."""

import re
from collections.abc import Iterator
from io import BytesIO
from operator import attrgetter, itemgetter
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.clinical.blocks import read_blocks
from nextpatient.formats.clinical.orders import CONTEXT_SEGMENTS, Orders, structure_of
from nextpatient.formats.clinical.results import ResultReader
from nextpatient.formats.clinical.rows import Row, in_batches, to_batch
from nextpatient.formats.clinical.segments import (
    BAD_DELIMITERS,
    Syntax,
    UnreadableError,
    read_header,
    split_messages,
    split_segments,
    syntax_of,
)
from nextpatient.ledger.origins import Names


class Message(NamedTuple):
    """One message: its results, and its MSH-10, which an acknowledgement quotes."""

    batch: pa.RecordBatch
    control_id: str


def read_hl7(file: BinaryIO, name: str, encoding: str | None = None) -> Iterator[pa.RecordBatch]:
    r"""Read any number of HL7 v2 messages, in flat memory.

    Parameters
    ----------
    file
        Open for reading bytes.
    name
        What error messages call the file.
    encoding
        Overrides the character set that each message names in MSH-18.

    Examples
    --------
    >>> data = b"MSH|^~\\&|LIS|LAB|||||ORU^R01\rOBR|1||77\rOBX|1|SN|CRP||<^5|mg/L|||||F"
    >>> next(read_hl7(BytesIO(data), "crp.hl7")).select(["value", "id"]).to_pylist()
    [{'value': '<5', 'id': 'LAB|LIS|77|CRP|'}]
    """
    blocks, recoded = read_blocks(file, name, encoding)
    analytes: Names = {}
    return in_batches(
        _read_message(message, name, line, recoded, analytes)[2]
        for line, message in split_messages(blocks, name)
    )


def parse_message(data: bytes, encoding: str | None = None) -> Message:
    r"""Read the one message of results of an MLLP frame, or raise InputError.

    Examples
    --------
    >>> message = parse_message(b"MSH|^~\\&|||||||ORU^R01|42\rOBX|1|NM|K||4.1||||||F")
    >>> message.control_id, message.batch["value"].to_pylist()
    ('42', ['4.1'])
    """
    name = "The message"
    blocks, recoded = read_blocks(BytesIO(data), name, encoding)
    messages = split_messages(blocks, name)
    if (first := next(messages, None)) is None:
        raise InputError(f"{name} is empty. It must start with an MSH segment.")
    if next(messages, None):
        raise InputError(f"{name} has several MSH segments. Send one message in each frame.")
    header, syntax, rows = _read_message(first[1], name, first[0], recoded, {})
    if not structure_of(header[9], syntax):
        raise InputError(f"{name} does not report results. MSH-9 must be ORU or OUL.")
    return Message(to_batch(rows), header[10])


def _read_message(
    message: bytes, name: str, first_line: int, recoded: bool, analytes: Names
) -> tuple[list[str], Syntax, list[Row]]:
    line = first_line
    try:
        header = read_header(message, "utf-8")
        syntax = syntax_of(header[1], header[2], "" if recoded else header[18])
        if syntax.codec != "utf-8":
            header = read_header(message, syntax.codec)
        if not header[9]:
            raise UnreadableError("MSH-9 is empty. It must name the type, such as ORU^R01")
        text = message.decode(syntax.codec, "surrogateescape")
        orders = Orders(header, syntax)
        reader, results = ResultReader(orders, header, analytes), []
        for line, segment in split_segments(text, syntax.field, first_line):
            if (tag := segment[:3]) == "OBX":
                results.append(reader.result(segment, line))
            elif tag in CONTEXT_SEGMENTS:
                orders.enter(tag, segment)
            elif tag == "MSH" and line > first_line:
                raise UnreadableError(BAD_DELIMITERS)  # Or else it would have started a message.
        _check_all_read(text, syntax.field, len(results))
        # An order is known only now, since its specimen may follow its results. Remarks are
        # numbered last, so that one which is added before a result does not take its id.
        rows = []
        for result in sorted(results, key=attrgetter("is_remark")):
            line = result.line
            rows.append(reader.row(result))
    except UnicodeError:
        raise InputError(f"{name}, line {line}: the text is not as MSH-18 declares.") from None
    except UnreadableError as error:
        raise InputError(f"{name}, line {line}: {error}.") from None
    return header, syntax, sorted(rows, key=itemgetter(-1))


def _check_all_read(text: str, separator: str, rows: int) -> None:
    if text.count("OBX" + separator) > rows:
        mark = re.escape(separator)
        if re.search(rf"\S[ \t]*OBX{mark}\d*{mark}[A-Z]{{2,3}}{mark}", text):
            raise UnreadableError("an OBX segment starts in mid-line. Give each segment a line")
