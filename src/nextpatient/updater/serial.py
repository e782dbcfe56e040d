"""The one serialised state, for files, the store and Spark alike.

    magic (12 bytes) | version (uint32) | SHA-256 (32 bytes) | the rest

The rest is a run of sections, each after its length as a uint64. The first is JSON with the
settings and the names of the tables, and each other is one table as an Arrow IPC stream.
Integers are little-endian. The digest is of the rest, and from version 3 on of the version too.
"""

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from nextpatient.errors import SettingsError, StateError
from nextpatient.settings import Settings

VERSION = 3

MAGIC = b"nextpatient\0"
_HEADER = struct.Struct("<12sI32s")
_LENGTH = struct.Struct("<Q")


def dump(settings: Settings, tables: Mapping[str, pa.RecordBatch]) -> bytes:
    """Serialise settings and named tables."""
    preface = json.dumps({"settings": settings.given(), "tables": list(tables)}, sort_keys=True)
    sections = [preface.encode()]
    for table in tables.values():
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_batch(table)
        sections.append(sink.getvalue())
    parts = [part for section in sections for part in (_LENGTH.pack(len(section)), section)]
    return b"".join([_HEADER.pack(MAGIC, VERSION, _digest(VERSION, parts)), *parts])


def parse(state: bytes, name: str) -> tuple[Settings, dict[str, pa.RecordBatch]]:
    """The reverse of `dump`. `name` says in a refusal what was being read."""
    if not MAGIC.startswith(state[: len(MAGIC)]):
        raise StateError(f"{name} is not a nextpatient state: give a file that save wrote")
    damaged = StateError(f"{name} is truncated or damaged: restore it, or replay the history")
    if len(state) < _HEADER.size:
        raise damaged
    _, version, digest = _HEADER.unpack_from(state)
    if version > VERSION:
        raise StateError(
            f"{name} has format version {version}, which is newer than this nextpatient "
            f"reads ({VERSION}): upgrade nextpatient"
        )
    rest = memoryview(state)[_HEADER.size :]
    if version < 1 or _digest(version, [rest]) != digest:
        raise damaged
    first, *sections = _sections(rest)
    preface = json.loads(bytes(first))
    try:
        settings = Settings.parse(**preface["settings"])
    except SettingsError as error:
        raise StateError(f"{name} needs a newer nextpatient: {error}") from None
    tables = (pa.ipc.open_stream(section).read_next_batch() for section in sections)
    return settings, dict(zip(preface["tables"], tables, strict=True))


def _digest(version: int, parts: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256(b"%d" % version if version >= 3 else b"")
    for part in parts:
        digest.update(part)
    return digest.digest()


def _sections(rest: memoryview) -> Iterator[bytes]:
    while rest:
        end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
        yield bytes(rest[_LENGTH.size : end])  # The copy aligns Arrow's buffers.
        rest = rest[end:]
