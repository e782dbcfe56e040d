"""States on their way to and from executors: split by key, and joined again."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from nextpatient.engine.streams import Streams
from nextpatient.errors import StateError
from nextpatient.settings import Settings
from nextpatient.updater import serial
from nextpatient.updater.updater import ConjugateNormalUpdater

Saved = ConjugateNormalUpdater | str | os.PathLike[str]

_STREAMS_PER_PIECE = 4096  # A cell in Spark holds 2 GB, and a stream may take 200 kB.


@dataclass(frozen=True)
class Start:
    """The state that a job starts from. Every executor has it whole, and takes keys as they come.

    That way nothing in Python needs to know where Spark's hash sends a key.
    """

    digest: str
    content: bytes = field(compare=False, repr=False)
    settings: Settings = field(compare=False)

    @classmethod
    def of(cls, saved: Saved) -> Self:
        """An updater as it is now, or a file that one saved."""
        if isinstance(saved, ConjugateNormalUpdater):
            content, settings = saved.to_bytes(), saved.settings
        else:
            try:
                content = Path(saved).read_bytes()
            except OSError as error:
                raise StateError(
                    f"cannot read {saved}: {error.strerror}. "
                    "Give start_from an updater, or a file on the driver"
                ) from None
            settings, _ = serial.parse(content, str(saved))
        return cls(hashlib.sha256(content).hexdigest(), content, settings)

    def lend(self, streams: Streams, first: int) -> None:
        """Give the streams from slot `first` on whatever this state has learned of their keys."""
        own = _streams_of(self)
        slots = np.zeros(1, np.uint32)
        if streams.settings.key:
            slots = own.slots_of(streams.names()[first:])
            slots = slots[slots > 0]
        streams.restore(own.export(slots))


@functools.lru_cache(maxsize=1)
def _streams_of(start: Start) -> Streams:
    """A Python worker serves many tasks and micro-batches, and reads the state for the first."""
    return ConjugateNormalUpdater.from_bytes(start.content).streams


def pieces_of(streams: Streams) -> Iterator[bytes]:
    """All that some streams have learned, for `joined`."""
    slots = streams.in_order()
    for first in range(0, len(slots), _STREAMS_PER_PIECE):
        exported = streams.export(slots[first : first + _STREAMS_PER_PIECE])
        yield serial.dump(streams.settings, {"streams": exported})


def joined(
    settings: Settings, start: Start | None, pieces: Iterable[bytes]
) -> ConjugateNormalUpdater:
    """One updater from pieces that share no key. A key that none holds stays as it started."""
    updater = ConjugateNormalUpdater(settings)
    for piece in [start.content, *pieces] if start else pieces:
        updater.streams.restore(serial.parse(piece, "the state")[1]["streams"])
    return updater
