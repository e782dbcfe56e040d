"""Paths, standard input and open files, each as bytes that can be read more than once."""

import codecs
import gzip
import io
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats import folders, limits

Readable = str | os.PathLike[str] | IO[bytes]

_HEAD_BYTES = 2**16
_IN_MEMORY = 2**24
_BINARY = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"HEADER RECORD*******LIB": "xpt",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",
}
_NOT_READ = {
    rb"BZh\d1AY&SY": "compressed with bzip2: decompress it",
    rb"\xfd7zXZ": "compressed with xz: decompress it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard: decompress it",
    rb"\*\*COMPRESSED\*\*": "from SAS's PROC CPORT: export it with the XPORT engine",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS data set: export it with the XPORT engine",
}
_BY_SUFFIX = {
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".xpt": "xpt",
    ".dsjc": "dataset-json",
    ".hl7": "hl7",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
}


class Input:
    """One source of bytes. A pipe is copied first, to a temporary file that has no name.

    Attributes
    ----------
    files : sequence of Input
        Those of a folder. Any other input has none.
    partitions : dict
        The columns that the file's path stands for, if it is Parquet.
    """

    size: int
    format: str

    def __init__(self, source: Readable | bytes, name: str = "input") -> None:
        self._path: Path | None = None
        self.files: Sequence[Input] = ()
        self.partitions: dict[str, str | None] = {}
        self._content = source if isinstance(source, bytes) else None
        if isinstance(source, bytes):
            self.name = name
        elif isinstance(source, str) and source == "-":
            self.name = "standard input"
            self._copy(sys.stdin.buffer)
        elif isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)
            if Path(source).is_dir():
                self._list(Path(source))
                return
            if Path(source).is_file():
                self._path, self.partitions = Path(source), folders.partitions_of(Path(source))
            else:
                with self._explained(), Path(source).open("rb") as pipe:
                    self._copy(pipe)
        elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise TypeError(f"give a path or a binary file, not {type(source).__name__}")
        else:
            own = getattr(source, "name", None)
            self.name = own if isinstance(own, str) else name
            self._copy(source)
        with self._explained(), self._stored() as file:
            self._gzipped = file.read(2) == b"\x1f\x8b"
            self.size = file.seek(0, os.SEEK_END)
        with self.open() as file:
            head = file.read(_HEAD_BYTES)
        self._encoding = json.detect_encoding(head)
        self.deflated = _is_zlib(head)
        self.marked = self._encoding != "utf-8"
        self.wide = not self._encoding.startswith("utf-8")  # UTF-16 or UTF-32.
        self.format = self._format(head)

    def _format(self, head: bytes) -> str:
        """The format that the content shows, or failing that the suffix."""
        for magic, name in _BINARY.items():
            if head.startswith(magic):
                return name
        for pattern, reason in _NOT_READ.items():
            if re.match(pattern, head):
                raise InputError(f"{self.name} is {reason}")
        text = head.decode(self._encoding, "replace").lstrip()
        if re.match(r"(MSH|FHS|BHS)\W\W{4}", text):
            return "hl7"
        if re.match(r'(\[\s*)?\{\s*["}]|\[\s*\]', text):
            if re.search(r'"datasetJSONVersion"\s*:', text):
                return "dataset-json"
            return "fhir" if re.search(r'"resourceType"\s*:', text) else "json"
        suffix = Path(self.name.lower().removesuffix(".gz")).suffix
        return "dataset-json" if self.deflated else _BY_SUFFIX.get(suffix, "csv")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The bytes from the start, unzipped."""
        with self._explained(), self._stored() as file:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if self._gzipped else file

    @contextmanager
    def open_for_arrow(self) -> Iterator[BinaryIO]:
        """`open`, but that Arrow reads a plain file itself, into memory that it uses again."""
        if self._path is None or self._gzipped:
            with self.open() as file:
                yield file
        else:
            with self._explained(), pa.OSFile(os.fsencode(self._path)) as file:
                yield file

    def progress(self, file: BinaryIO) -> float:
        """How much of an `open` file has been read."""
        stored: Any = file.fileobj if isinstance(file, gzip.GzipFile) else file
        return min(1.0, float(stored.tell() / max(self.size, 1)))

    def chunks(self) -> Iterator[tuple[bytes, float]]:
        """The bytes in pieces no longer than a line may be, with the fraction read.

        Those of a folder are each file's partitions and bytes, by which a store knows it again.
        """
        if self.files:
            for each in self.files:
                yield json.dumps(each.partitions).encode(), 0.0
                yield from each.chunks()
            return
        with self.open() as file:
            while chunk := file.read(limits.LINE_BYTES):
                yield chunk, self.progress(file)

    def recoded(self, encoding: str | None) -> Iterator[tuple[bytes, float]]:
        """`chunks` of text as UTF-8. A byte-order mark beats `encoding`."""
        with self.open() as file:
            pieces = iter(partial(file.read, limits.LINE_BYTES // 4), b"")
            chosen = encoding if encoding and not self.marked else self._encoding
            for data in recode(pieces, self.name, chosen):
                yield data, self.progress(file)

    def _list(self, folder: Path) -> None:
        with self._explained():
            self.files = [*map(Input, folders.files_in(folder))]
        self.size, self.format = sum(file.size for file in self.files), "parquet"
        for file in (file for file in self.files if file.format != "parquet"):
            raise InputError(
                f"{file.name} is not Parquet, and a folder may hold nothing else: name the files"
            )

    def _copy(self, source: IO[bytes]) -> None:
        self._copied = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._copied.close)
        shutil.copyfileobj(source, self._copied, _HEAD_BYTES)

    def _stored(self) -> BinaryIO:
        if self._path:
            return self._path.open("rb")
        if self._content is not None:
            return io.BytesIO(self._content)
        return io.BufferedReader(_Cursor(self._copied, self._lock))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.name} is cut short or damaged ({error}): copy it again"
            ) from None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}") from None


def _is_zlib(head: bytes) -> bool:
    """Text may start with zlib's two bytes, as x^2 does, but would not go on to give an object."""
    with suppress(zlib.error):
        return b"{" in zlib.decompressobj().decompress(head, 8)
    return False


def recode(pieces: Iterator[bytes], name: str, encoding: str) -> Iterator[bytes]:
    """Pieces of text in a known encoding, as UTF-8."""
    text = ""
    try:
        for text in codecs.iterdecode(pieces, encoding):
            yield text.encode()
        # Single-byte text that was added to UTF-16 reads as one line of Chinese, without an error.
        if encoding == "utf-16" and re.search(rb"[^\0]{3}[\r\n]\Z", text[-2:].encode("utf-16-le")):
            raise UnicodeError
    except (UnicodeError, LookupError):
        raise InputError(
            f"{name} is not all {encoding} text: save it as UTF-8, and if it joins exports in "
            "different encodings, give each by itself"
        ) from None


class _Cursor(io.RawIOBase):
    """A position of its own in a shared file, so that one pass can look ahead of another."""

    def __init__(self, file: IO[bytes], lock: threading.Lock) -> None:
        self._file, self._lock, self._position = file, lock, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self._lock:
            self._file.seek(self._position)
            self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._file.seek(self._position)
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
