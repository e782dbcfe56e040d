"""HL7 v2 syntax: messages in a file, segments in a message, character sets and escapes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from nextpatient.errors import InputError

MAX_MESSAGE_BYTES = 32 << 20
NULL = '""'
PADDING = [""] * 26
"""Stands for the fields that a segment leaves off its end."""
BAD_DELIMITERS = "MSH-2 does not hold the delimiters. They are usually ^~\\&"

_MARK = rb"[!-/:-@\[-`{-~]"
# A message starts a line, or follows at once on a file that had no last line end. There, only
# five different delimiters tell it from a field that happens to end in MSH.
_START = re.compile(
    rb"MSH(?:(?<![^\n]MSH)(?=%s{3})"
    rb"|(?=(%s)(?!\1)(%s)(?!\1|\2)(%s)(?!\1|\2|\3)(%s)(?!\1|\2|\3|\4)%s{1,2}\1))" % ((_MARK,) * 6)
)
_FRAMING = b"\x00\x0b\x1a\x1c"  # MLLP's start and end of block, and padding at the end of a file.
_CR_TO_LF = bytes.maketrans(b"\r", b"\n")
_BYTE_ORDER_MARK = "\ufeff".encode()
_BATCH_SEGMENTS = (b"FHS", b"BHS", b"BTS", b"FTS")
_BATCH_LINE = re.compile(rb"\n[ \t]*([BF][HT]S)(?:%s[ \t]*([0-9]{0,18})|(?=\n|\Z))" % _MARK)
# Table 0211 where Python spells a name otherwise. ASCII is read as UTF-8, which contains it.
_CODECS = {
    "": "utf-8",
    "ASCII": "utf-8",
    "ISO IR6": "utf-8",
    "UNICODE": "utf-8",
    "UNICODE UTF-8": "utf-8",
    "UNICODE UTF-16": "utf-8",  # A header that can be read byte by byte has been recoded since.
    "UNICODE UTF-32": "utf-8",
    "UTF-16": "utf-8",
    "ISO IR14": "shift_jis",
    "ISO IR87": "iso2022_jp_2",
    "ISO IR159": "iso2022_jp_2",
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc_kr",
    "BIG-5": "big5",
} | {f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)}


class UnreadableError(Exception):
    """Something is wrong with a segment. Whoever catches this knows the file and the line."""


@dataclass(frozen=True, eq=False)  # Hashing by identity keeps look-ups by syntax quick.
class Syntax:
    """The delimiters and the character set of one message."""

    field: str = "|"
    component: str = "^"
    repetition: str = "~"
    escape: str = "\\"
    subcomponent: str = "&"
    truncation: str = ""
    codec: str = "utf-8"

    def escapes(self) -> dict[str, str]:
        """The delimiter that each escape letter stands for."""
        marks = self.field + self.component + self.repetition + self.escape + self.subcomponent
        return dict(zip("FSRETP", marks + self.truncation, strict=False))

    def components(self, field: str, count: int) -> list[str]:
        """The first `count` components of a field's first repetition, as plain text."""
        parts = field.partition(self.repetition)[0].split(self.component, count)[:count]
        return [self.text(part) if part else "" for part in parts] + [""] * (count - len(parts))

    def text(self, written: str) -> str:
        """Plain text, without escapes or padding. HL7's explicit null is empty."""
        text = written.strip()
        if self.escape in text:
            mark = re.escape(self.escape)
            text = re.sub(f"{mark}([^{mark}]*){mark}", self._unescaped, text).strip()
        if not text.isprintable():
            if "\n" in text:
                raise UnreadableError("a line break splits a field. Save it without wrapping lines")
            if re.search("[\udc80-\udcff]", text):
                raise UnreadableError(
                    f"the text is not {self.codec}. Name its character set in MSH-18 (such as "
                    "8859/1) or, if all messages share it, with the encoding setting (such as "
                    "cp1252)"
                )
        return "" if text == NULL else text

    def _unescaped(self, match: re.Match[str]) -> str:
        code = match[1]
        if re.fullmatch("X(?:[0-9A-Fa-f]{2})+", code):
            return re.sub("[\r\n]", " ", bytes.fromhex(code[1:]).decode(self.codec, "replace"))
        if code.startswith("."):  # Layout, such as .br, which must not join two numbers.
            return " "
        return "" if code in ("H", "N") else self.escapes().get(code, match[0])


class _Batches:
    """Holds a file against its batch segments, which tell whether all of it has arrived."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts = {"B": 0, "F": 0}  # Messages in this batch, and batches in this file.
        self._opened: dict[str, int] = {}

    def follow(self, piece: bytes, first_line: int, is_message: bool) -> None:
        """Take a message with the segments after it, or those before the first message."""
        self._counts["B"] += is_message
        for match in _BATCH_LINE.finditer(b"\n" + piece.removeprefix(_BYTE_ORDER_MARK)):
            tag, line = match[1].decode(), first_line + piece.count(b"\n", 0, match.start())
            if tag == "FTS" and self._counts["B"]:  # Messages with no BTS are a batch too.
                self._counts = {"B": 0, "F": self._counts["F"] + 1}
            level, found = tag[0], self._counts[tag[0]]
            if tag[1] == "H":
                self.check_closed(level)
                self._opened[level] = line
            elif match[2] and found < int(match[2]):
                raise InputError(
                    f"{self._name}, line {line}: {tag}-1 counts {int(match[2]):,} "
                    f"{'messages' if level == 'B' else 'batches'}, but {found:,} came before it. "
                    "Some are missing: export the file again."
                )
            else:
                self._opened.pop(level, None)
                self._counts["F"] += level == "B"
            self._counts[level] = 0

    def check_closed(self, levels: str) -> None:
        """Refuse a batch (B) or a file (F) that has a header and no trailer."""
        for level in filter(self._opened.__contains__, levels):
            raise InputError(
                f"{self._name}, line {self._opened[level]}: this {level}HS segment has no "
                f"{level}TS to end it, so the file may be cut short. Export it again, or remove "
                f"the {level}HS if its sender writes no {level}TS."
            )


def split_messages(blocks: Iterable[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """Each message, with line feeds between its segments, and the line on which it starts."""
    batches = _Batches(name)
    line, rest, after_return, started = 1, b"", False, False
    for block in blocks:
        if after_return:
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        searched = max(len(rest) - 16, started)  # A header may straddle two blocks.
        if b"\n" in block:
            block = block.replace(b"\r\n", b"\n")
        rest += block.translate(_CR_TO_LF, _FRAMING)
        start = 0
        for match in _START.finditer(rest, searched):
            piece = rest[start : match.start()]
            _check_size(piece, name, line)
            if started:
                yield line, piece.removesuffix(_BYTE_ORDER_MARK)
            elif b"OBX" in piece:
                raise InputError(f"{name} has results before its first MSH segment. Is it whole?")
            batches.follow(piece, line, started)
            line += piece.count(b"\n")
            start, started = match.start(), True
        rest = rest[start:]
        _check_size(rest, name, line)
    if started:
        yield line, rest
    elif not all(text.startswith(_BATCH_SEGMENTS) for text in rest.splitlines() if text.strip()):
        raise InputError(f"{name} is not HL7 v2: it has no MSH segment, such as MSH|^~\\&|.")
    batches.follow(rest, line, started)
    batches.check_closed("BF")


def _check_size(message: bytes, name: str, line: int) -> None:
    if len(message) > MAX_MESSAGE_BYTES:
        raise InputError(
            f"{name}, line {line}: a message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB. "
            "Send it without its attachments."
        )


def read_header(message: bytes, codec: str) -> list[str]:
    """The fields of MSH under their own numbers, up to MSH-18 at least."""
    text = message.partition(b"\n")[0].decode(codec, "surrogateescape")
    return ["MSH", text[3], *text[4:].split(text[3]), *[""] * 17]


@lru_cache(maxsize=64)
def syntax_of(field: str, encoding_characters: str, character_sets: str) -> Syntax:
    """The syntax that MSH-1, MSH-2 and MSH-18 declare."""
    marks = field + encoding_characters
    if not re.fullmatch(_MARK.decode() + "{3,6}", marks) or len(set(marks)) < len(marks):
        raise UnreadableError(BAD_DELIMITERS)
    # A delimiter that the sender leaves out becomes a character that no message holds.
    marks += "\x0b\x1c"[len(marks) - 3 :]
    # Further repetitions are sets to switch to, and their codec reads the default one too.
    declared = character_sets.split(marks[2])[-1].strip().upper()
    codec = _CODECS.get(declared, declared)
    try:
        readable = marks.encode().decode(codec) == marks
    except (LookupError, ValueError):
        readable = False
    if not readable:
        raise UnreadableError(
            "MSH-18 is not a known character set. If the segments have lines of their own, "
            "give the encoding setting"
        )
    return Syntax(field, marks[1], marks[2], marks[3], marks[4], marks[5:], codec)


def split_segments(text: str, separator: str, first_line: int) -> Iterable[tuple[int, str]]:
    """Each segment and its line. What continues a segment on another line is joined to it."""
    if not _irregular_line(separator).search(text):
        return enumerate(text.split("\n"), first_line)
    segments: list[tuple[int, list[str]]] = []
    for line, written in enumerate(text.split("\n"), first_line):
        segment = written.lstrip()
        if segment.startswith("ADD" + separator):
            segments[-1][1].append(segment[4:])
        elif segment[3:4] == separator and segment[:3].isalnum():
            segments.append((line, [segment[:3].upper(), segment[3:]]))
        elif separator in segment:
            segments[-1][1].append("\n" + segment)
    return [(line, "".join(pieces)) for line, pieces in segments]


@cache
def _irregular_line(separator: str) -> re.Pattern[str]:
    return re.compile(rf"\n(?!(?!ADD)[A-Z0-9]{{3}}{re.escape(separator)}|\n|\Z)")
