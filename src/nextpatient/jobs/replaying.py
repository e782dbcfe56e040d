"""Run files of history through an updater: what the `replay` command does."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.analysis.results import Results, refuse_if_mostly_invalid
from nextpatient.analysis.summary import Summary
from nextpatient.analysis.unused import unused_among
from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import INVALID, Slots
from nextpatient.engine.units import canonical
from nextpatient.errors import InputError, InvalidRowError
from nextpatient.formats import Part, Source, beside
from nextpatient.jobs.elsewhere import Elsewhere
from nextpatient.jobs.refusals import Refusals
from nextpatient.settings import Settings
from nextpatient.updater.roles import folded, unit_column
from nextpatient.updater.updater import ConjugateNormalUpdater
from nextpatient.updater.values import remarks_in

_log = logging.getLogger("nextpatient")


def with_usual_units(settings: Settings, source: Source) -> Settings:
    """The settings, with `expected_unit` for each key whose results are in several units.

    The unit that most of them have is chosen, where the first result would otherwise decide.
    """
    if not settings.unit or all(each.expected_unit for each in settings.streams.values()):
        return settings
    votes: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    spellings: dict[str, str] = {}
    for (*key, unit), count in source.unit_counts().most_common():
        if name := canonical(unit):
            votes[tuple(key)][spellings.setdefault(name, unit)] += count

    # An override serves every stream with the same first key, so those must all agree.
    winners: defaultdict[str, set[str]] = defaultdict(set)
    contested = set()
    for stream, counts in votes.items():
        first, ((unit, most), *others) = stream[0] if stream else "", counts.most_common(2)
        winners[first].add(unit)
        if others and most > others[0][1] and not settings.stream(first).expected_unit:
            contested.add(first)
    pins = {
        k: {"expected_unit": min(winners[k])} for k in sorted(contested) if len(winners[k]) == 1
    }
    if not settings.key or not pins:
        return settings.replace(**pins.get("", {}))
    # A key that looks like an overridden one would be refused, unless it has an override too.
    pinned = {folded(first) for first in pins.keys() - settings.overrides.keys()}
    alike = {k: settings.overrides.get(k, {}) for k in winners if folded(k) in pinned}
    return settings.replace(overrides=alike | pins)


class Replay:
    """Iterating gives each batch of the input with the emitted columns beside it.

    Parameters
    ----------
    source : Source
        From `nextpatient.read`.
    updater : ConjugateNormalUpdater, optional
        One to carry on with. By default, a new one with the source's settings.
    followers : sequence of Results, optional
        Each has its `columns` emitted too, and is given every batch with `add`.

    Attributes
    ----------
    summary : Summary
        What has become of the rows so far.
    lines : bool
        Set it to add a last column, `line`, with the place of each row that was not learned from.
    progress : float or None
        The fraction of the input that is done, if that is known.
    finished : bool
        Whether every row has been taken, and the input was not refused.

    Raises
    ------
    InputError
        After the last batch, if most values were unreadable.

    Examples
    --------
    >>> from io import BytesIO
    >>> from nextpatient import read
    >>> replay = Replay(read(BytesIO(b"value\\n1\\nlost\\n2\\n")))
    >>> [batch["n"].to_pylist() for batch in replay]
    [[1, 1, 2]]
    >>> replay.summary.examples("invalid")
    ["input line 3 ('lost')"]
    """

    def __init__(
        self,
        source: Source,
        updater: ConjugateNormalUpdater | None = None,
        followers: Sequence[Results] = (),
    ) -> None:
        if unit := unit_column(source.settings, source.schema.names):
            _log.warning(f"Units are not checked. If {unit!r} holds them, give --unit {unit!r}.")
        self.source = source
        self.updater = updater or ConjugateNormalUpdater(with_usual_units(source.settings, source))
        self.settings = self.updater.settings
        self.emit: Callable[[Any, tuple[str, ...]], tuple[pa.RecordBatch, Slots]] = (
            self.updater.emit
        )
        self.summary = Summary(self.updater)
        self.progress: float | None = None
        self._followers = followers
        self._remarks = 0
        self._refusals = Refusals(["wrong_unit"])
        self._elsewhere = Elsewhere(source)
        self.lines = self.finished = False

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for part in self.source.parts():
            self.progress = part.progress
            yield beside(part.original, self._emit(part))
        if sentence := self._elsewhere.sentence():
            _log.warning(sentence)
        if self.summary.alike_keys:  # A key may be a patient, so the log does not name it.
            _log.warning(
                "Some keys differ only in case, width, spacing or a final stop. If they are one "
                "key, spell them alike. The summary of `nextpatient replay` names them."
            )
        self._refuse_if_mostly_unreadable()
        self.finished = True

    def _emit(self, part: Part) -> pa.RecordBatch:
        wanted = self.settings.emitted
        values = part.results[self.source.settings.value]
        followed = (name for follower in self._followers for name in follower.columns)
        columns = tuple(dict.fromkeys((*wanted, *self.summary.columns(values), *followed)))
        try:
            emitted, slots = self.emit(part.results, columns)
        except InvalidRowError as error:
            raise InputError(f"{part.where(error.row or 0)}: {error.reason}") from None
        describe = partial(self._describe, part)
        self.summary.add(emitted, slots, describe)
        if self.source.settings.unit:
            self._refusals.add(part.results, emitted["status"], self.source.settings)
        for follower in self._followers:
            follower.add(part.results, emitted, slots, describe)
        status = filled(emitted["status"], 0)
        self._elsewhere.add(part, status)
        if (invalid := status == INVALID).any():
            self._remarks += int(np.count_nonzero(invalid & remarks_in(values)))
        if not self.lines:
            return emitted.select(wanted)
        places = np.full(len(status), None)
        for row in unused_among(status).tolist():
            places[row] = part.where(row)
        return emitted.select(wanted).append_column("line", pa.array(places, pa.string()))

    def _describe(self, part: Part, row: int) -> str:
        settings = self.source.settings
        cells = (
            part.results[name][row].as_py()
            for name in (settings.value, settings.unit, settings.result_status)
            if name
        )
        written = " ".join(str(cell) for cell in cells if cell is not None)
        blank = part.results[settings.value][row].as_py() in (None, "")
        return part.where(row) if blank else f"{part.where(row)} ({written[:60]!r})"

    def _refuse_if_mostly_unreadable(self) -> None:
        """A clinical message that declares a value to be a code or a remark was read correctly."""
        statuses, name = self.summary.statuses, self.source.settings.value
        present = sum(statuses.values()) - statuses.get("missing", 0) - self._remarks
        invalid = statuses.get("invalid", 0) - self._remarks
        refuse_if_mostly_invalid(
            invalid, present, self.source.settings, self.summary.examples("invalid")
        )
        if list(statuses) == ["missing"] and not self.source.settings.result_status:
            raise InputError(f"the column {name!r} is empty: name the column of results as value")
