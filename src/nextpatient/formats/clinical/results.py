"""The OBX segments of an HL7 v2 message as rows, each with its status and its ids."""

from msgspec import Struct

from nextpatient.formats.clinical import fields
from nextpatient.formats.clinical.orders import Order, Orders
from nextpatient.formats.clinical.rows import (
    NO_STATUS,
    NOT_PATIENT,
    Row,
    Text,
    add_id_by_value,
    off_scale,
)
from nextpatient.formats.clinical.segments import PADDING
from nextpatient.ledger.origins import Names, Origin, analyte_of, assign
from nextpatient.updater.values import NOT_NUMERIC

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
_KEEPING_VALUE = frozenset("UBVN")


class Result(Struct, gc=False):
    """One OBX segment, with its value read."""

    line: int
    order: Order
    obx: list[str]
    letter: str
    """Its status in table 0085."""
    value: Text
    is_remark: bool


class ResultReader:
    """Reads the OBX segments of one message."""

    def __init__(self, orders: Orders, header: list[str], analytes: Names) -> None:
        self._orders, self._syntax, self._analytes = orders, orders.syntax, analytes
        self._control_id = orders.syntax.text(header[10])
        self._sent = fields.time(header[7], "", orders.syntax) or ""
        self._counts: dict[tuple[Text, ...], int] = {}

    def result(self, segment: str, line: int) -> Result:
        """Read an OBX of the current order."""
        syntax, order = self._syntax, self._orders.current
        obx = segment.split(syntax.field, 22)
        if (count := len(obx)) < 22:
            obx += PADDING
        if (letter := obx[11]) not in _STATUSES:
            letter = syntax.text(letter).upper()
            # A segment that stops at the value or the unit may have been cut short.
            if not letter and count > 7:
                letter = _ORDER_STATUSES.get(order.status, "")
        kind = fields.value_type(obx[2], syntax)
        value = fields.value(kind, obx[5], bool(fields.unit(obx[6], syntax) or obx[7]), syntax)
        if "<" in obx[8] or ">" in obx[8]:
            value = off_scale(value, fields.flags(obx[8], syntax))
        is_remark = value.startswith(NOT_NUMERIC) if value else kind not in ("NM", "SN")
        value = None if letter in _WITHOUT_RESULT else value
        order.results += not is_remark
        return Result(line, order, obx, letter, value, is_remark)

    def row(self, result: Result) -> Row:
        """The row of a result, once the whole message has been read."""
        order, obx, letter, value = result.order, result.obx, result.letter, result.value
        orders, syntax = self._orders, self._syntax
        code, label, coding = fields.analyte(obx[3], orders.facility, syntax)
        time = fields.time(obx[14] or order.time, orders.offset, syntax)
        time = time or fields.time(order.time, orders.offset, syntax)
        status = _STATUSES.get(letter) or syntax.text(obx[11]) or NO_STATUS
        if value is None and status == "final" and letter not in _KEEPING_VALUE:
            status = "amended"  # A final row with no value would release the preliminary one.
        identity, origin = None, Origin(sent=self._sent, coding=coding)
        if not orders.structure:
            value, status = NOT_NUMERIC + "not in a message of results", "final"
        elif letter != "N":  # Not asked for: this says nothing about a result that is added later.
            identity = self._identify(result, code, time, status, origin)
        instrument = None
        if obx[18]:
            assigned = fields.instrument(obx[18], syntax)
            instrument = assign(origin, "instrument", assigned, self._analytes) or None
        return (
            analyte_of(coding, self._analytes) if coding else code,
            label,
            value,
            fields.unit(obx[6], syntax),
            time,
            order.patient,
            status if order.of_patient else NOT_PATIENT,
            identity,
            order.reported,
            instrument,
            order.patient_class,
            origin.text(),
            result.line,
        )

    def _identify(
        self, result: Result, code: Text, time: Text, status: str, origin: Origin
    ) -> Text:
        """A result's id. Its other ids, and the test that it answers, go in `origin`."""
        orders, order = self._orders, result.order
        numbers = [order.filler] if order.filler else []
        if order.placer:
            numbers.append(f"placer|{order.placer}")
        # A message's id finds a resend, but never the result that a later message corrects.
        if not numbers and self._control_id and status == "final":
            sender = f"{orders.facility}|{orders.application}"
            numbers.append(f"message|{sender}|{self._control_id}|{time or self._sent}")
        sub_id = fields.sub_id(result.obx[4], self._syntax)
        ids = tuple([f"{number}|{code}|{sub_id}" for number in numbers if code])
        if (own := orders.entity(result.obx[21])) or not ids:
            origin.vaguer_ids = ids
            return own

        own, origin.vaguer_ids, origin.test = ids[0], ids[1:], order.test
        place, repeat = self._count(own), self._count(own, order.test, order.patient, time)
        if repeat > 1 and result.is_remark:
            origin.vaguer_ids = ()
            return f"{own}|remark {repeat}"
        if repeat > 1:
            origin.test += f"|{repeat}"
        if place > 1:
            origin.ids = (own,)
            return f"{own}|{place}"
        if order.results == 1 and not result.is_remark:
            add_id_by_value(origin, numbers[0], result.value, result.obx[6], status)
        return own

    def _count(self, *alike: Text) -> int:
        """How many results of the message so far are alike in this, with the present one."""
        count = self._counts[alike] = self._counts.get(alike, 0) + 1
        return count
