"""Results from HL7 v2 ORU and OUL messages: one row for each OBX segment."""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.clinical import fields
from nextpatient.formats.clinical.blocks import read_blocks
from nextpatient.formats.clinical.orders import CONTEXT_SEGMENTS, Order, Orders, structure_of
from nextpatient.formats.clinical.rows import (
    NO_STATUS,
    NOT_NUMERIC,
    NOT_PATIENT,
    Row,
    in_batches,
    off_scale,
    to_batch,
)
from nextpatient.formats.clinical.segments import (
    BAD_DELIMITERS,
    PADDING,
    Syntax,
    UnreadableError,
    read_header,
    split_messages,
    split_segments,
    syntax_of,
)

# OBX-11, table 0085.
_STATUSES = {
    **dict.fromkeys("FUBVN", "final"),
    **dict.fromkeys("PRSIO", "preliminary"),
    "C": "corrected",
    "A": "amended",
    "X": "cancelled",
    **dict.fromkeys("DW", "entered-in-error"),
}
# OBR-25, table 0123, in the letters of table 0085. A there means that only some results are in.
_ORDER_STATUSES = {code: code for code in "FCXPRSIO"} | {"A": "P"}
_WITHOUT_RESULT = frozenset("NOIXDW")
_KEEPING_VALUE = frozenset("UBV")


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
    return in_batches(
        _read_message(message, name, line, recoded)[2]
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
    header, syntax, rows = _read_message(first[1], name, first[0], recoded)
    if not structure_of(header[9], syntax):
        raise InputError(f"{name} does not report results. MSH-9 must be ORU or OUL.")
    return Message(to_batch(rows), header[10])


def _read_message(
    message: bytes, name: str, first_line: int, recoded: bool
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
        orders, results = Orders(header, syntax), []
        for line, segment in split_segments(text, syntax.field, first_line):
            if (tag := segment[:3]) == "OBX":
                results.append((line, segment, orders.current))
            elif tag in CONTEXT_SEGMENTS:
                orders.enter(tag, segment)
            elif tag == "MSH" and line > first_line:
                raise UnreadableError(BAD_DELIMITERS)  # Or else it would have started a message.
        _check_all_read(text, syntax.field, len(results))
        # An order is known only now, since its specimen may follow its results.
        reader, rows = _ResultReader(orders, header), []
        for line, segment, order in results:
            rows.append(reader.row(segment, order, line))
    except UnicodeError:
        raise InputError(f"{name}, line {line}: the text is not as MSH-18 declares.") from None
    except UnreadableError as error:
        raise InputError(f"{name}, line {line}: {error}.") from None
    return header, syntax, rows


def _check_all_read(text: str, separator: str, rows: int) -> None:
    if text.count("OBX" + separator) > rows:
        mark = re.escape(separator)
        if re.search(rf"\S[ \t]*OBX{mark}\d*{mark}[A-Z]{{2,3}}{mark}", text):
            raise UnreadableError("an OBX segment starts in mid-line. Give each segment a line")


class _ResultReader:
    """Reads the OBX segments of one message."""

    def __init__(self, orders: Orders, header: list[str]) -> None:
        self.orders = orders
        self.offset = fields.offset(header[7])
        self.seen: dict[str, int] = {}

    def row(self, segment: str, order: Order, line: int) -> Row:
        syntax = self.orders.syntax
        obx = segment.split(syntax.field, 22)
        if (count := len(obx)) < 22:
            obx += PADDING
        analyte, label, unit, sub_id = fields.analyte(obx[3], obx[6], obx[4], syntax)
        time = fields.time(obx[14], self.offset, syntax) or fields.time(
            order.time, self.offset, syntax
        )
        rest = fields.instrument(obx[18], syntax), order.patient_class, line
        if not self.orders.structure:
            other = NOT_NUMERIC + "not in a message of results"
            return analyte, label, other, unit, time, order.patient, "final", None, *rest

        code = obx[11]
        if (status := _STATUSES.get(code)) is None:
            code = syntax.text(code).upper()
            # A segment that stops at the value or the unit may have been cut short.
            if not code and count > 7:
                code = _ORDER_STATUSES.get(order.status, "")
            status = _STATUSES.get(code) or syntax.text(obx[11]) or NO_STATUS
        value = None
        if code not in _WITHOUT_RESULT:
            value = fields.value(obx[2], obx[5], bool(unit or obx[7]), syntax)
            if "<" in obx[8] or ">" in obx[8]:
                value = off_scale(value, fields.flags(obx[8], syntax))

        identity = self.orders.entity(obx[21])
        if identity is None and order.filler and analyte:
            identity = f"{order.filler}|{analyte}|{sub_id}"
            place = self.seen[identity] = self.seen.get(identity, 0) + 1
            if place > 1:
                identity += f"|{place}"
        if code == "N":  # Not asked for: this says nothing about a result that is added later.
            identity = None
        elif value is None and status == "final" and code not in _KEEPING_VALUE:
            status = "amended"  # A final row with no value would release the preliminary one.
        if not order.of_patient:
            status = NOT_PATIENT
        return analyte, label, value, unit, time, order.patient, status, identity, *rest
