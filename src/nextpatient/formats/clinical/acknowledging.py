"""The ACK that answers an HL7 v2 message."""

import re
import secrets
from datetime import UTC, datetime
from typing import Literal

from nextpatient.errors import InputError
from nextpatient.formats.clinical.orders import structure_of
from nextpatient.formats.clinical.segments import (
    Syntax,
    UnreadableError,
    read_header,
    split_messages,
    syntax_of,
)

_HEADER_BYTES = 8192
_BLANK_HEADER = b"MSH|^~\\&"
# Table 0357.
_NO_HEADER = ("100", "Segment sequence error", "HL70357")
_UNSUPPORTED = ("200", "Unsupported message type", "HL70357")
_OTHER = ("207", "Application internal error", "HL70357")


def acknowledgement(data: bytes, code: Literal["AA", "AE", "AR"], reason: str = "") -> bytes:
    r"""Build the ACK for whatever was received, without MLLP's framing.

    Parameters
    ----------
    data
        What was received. It need not be HL7.
    code
        Accepted, error or rejected. It is sent as CA, CE or CR where MSH-15 asks for that.
    reason
        What went wrong, for the ERR segment.

    Examples
    --------
    >>> acknowledgement(b"MSH|^~\\&|LIS|LAB|||||ORU^R01|42|P|2.5.1", "AA").split(b"\r")[1]
    b'MSA|AA|42'
    """
    header, syntax, found = _received_header(data)
    join = syntax.component.join
    version = header[12] or "2.5.1"
    release = tuple(map(int, re.findall("[0-9]{1,3}", version.partition(syntax.component)[0])))
    event = [*header[9].split(syntax.component), ""][1]
    kind = join(["ACK", event, "ACK"] if release >= (2, 3, 1) else ["ACK", event])
    now = datetime.now(UTC).strftime("%Y%m%d%H%M%S%z")
    never = "NE" if header[15] or header[16] else ""  # An ACK is not itself acknowledged.
    route = [*header[5:7], *header[3:5]]
    about = [kind.rstrip(syntax.component), secrets.token_hex(10), header[11] or "P", version]
    msh = ["MSH", header[2], *route, now, "", *about, "", "", never, never, "", header[18]]

    commit = header[15].strip().upper() in ("AL", "SU" if code == "AA" else "ER")
    msa = ["MSA", "C" + code[1] if commit else code, header[10]]
    segments = [msh, msa]
    if code != "AA":
        supported = structure_of(header[9], syntax)
        condition = _OTHER if supported else _UNSUPPORTED if found else _NO_HEADER
        if release >= (2, 5):
            text = _escaped(reason[:250], syntax)
            segments.append(["ERR", "", "", join(condition), "E", "", "", "", text])
        else:
            msa.append(_escaped(reason[:80], syntax))
            coded = syntax.subcomponent.join(condition) if len(header[2]) > 3 else condition[0]
            segments.append(["ERR", join(["", "", "", coded])])
    lines = [syntax.field.join(segment).rstrip(syntax.field) for segment in segments]
    if not header[10] and len(msa) == 3:
        lines[1] += syntax.field  # MSA-2 is required, even when there is nothing to quote.
    return "".join(line + "\r" for line in lines).encode("latin-1")


def names_results(data: bytes) -> bool:
    """Whether what was received has the header of a message of results, whatever follows it."""
    header, syntax, _ = _received_header(data)
    return structure_of(header[9], syntax) is not None


def _received_header(data: bytes) -> tuple[list[str], Syntax, bool]:
    try:
        for _, message in split_messages([data[:_HEADER_BYTES]], "The message"):
            # Latin-1 hands the sender's bytes back unchanged, whatever their character set.
            header = read_header(message, "latin-1")
            return header, syntax_of(header[1], header[2], ""), True
    except (InputError, UnreadableError):
        pass
    return read_header(_BLANK_HEADER, "latin-1"), Syntax(), False


def _escaped(text: str, syntax: Syntax) -> str:
    plain = re.sub("[^ -~]", "?", " ".join(text.split()))
    escape = syntax.escape
    return plain.translate(
        {
            ord(mark): escape + letter + escape if escape.isprintable() else " "
            for letter, mark in syntax.escapes().items()
        }
    )
