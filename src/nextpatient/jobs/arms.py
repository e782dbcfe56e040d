"""Two arms' rows on their way through an updater, which reads their values, units and versions."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import text_column
from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.ledger.entries import stage_of
from nextpatient.ledger.rules import FINAL
from nextpatient.model.types import EXACT, Codes, Floats
from nextpatient.settings import STATUSES, Settings
from nextpatient.updater.pooling import check_comparable
from nextpatient.updater.roles import role_columns, with_implied_roles
from nextpatient.updater.single import Key
from nextpatient.updater.tables import as_text
from nextpatient.updater.updater import ConjugateNormalUpdater

NEITHER = -1
STATE = ("n", "effective_n", "mean", "squares")

_ENDING = [*map(STATUSES.index, ("withdrawn", "duplicate", "conflict"))]


class Taken(NamedTuple):
    """What became of some rows. An arm is 0, 1 or `NEITHER`, and a result is NaN if it is none."""

    statuses: Codes
    arms: Codes
    results: Floats
    censored: Any


class Arms:
    """Stands in for an updater's `emit`, and notes what a comparison needs of each batch.

    Attributes
    ----------
    taken : Taken
        The rows of the last batch.
    states : array
        Each arm's `STATE` after each of those rows, shaped (arm, state, row), if it is `followed`.
    unit : str
        That of the arms' results, if they have one.
    """

    def __init__(self, settings: Settings, first: Key, second: Key, followed: bool) -> None:
        if not settings.key:
            raise SettingsError("say which column names the arms: set key")
        # A ledger compares every role of two versions. Otherwise the updater has no use for these.
        idle: dict[str, Any] = {} if settings.id else {"patient": None, "adjust_for": ()}
        self.updater = ConjugateNormalUpdater(settings, **idle)
        self._settings, self._followed = settings, followed
        self._names = [self.updater.name_of(key) for key in (first, second)]
        self.keys = [
            tuple(as_text(part) or "" for part in (key if isinstance(key, tuple | list) else [key]))
            for key in (first, second)
        ]
        self.unit = settings.stream(self.keys[0][0]).expected_unit or ""
        self.states = np.zeros((2, len(STATE), 1))
        self._blank_rows: dict[int, pa.RecordBatch] = {}
        self._arms_of_ids: dict[bytes, int] = {}

    def emit(self, batch: pa.RecordBatch, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Any]:
        """As `ConjugateNormalUpdater.emit`."""
        roles = with_implied_roles(self._settings, batch.schema.names)
        kept = role_columns(roles.model_copy(update={"patient": None, "adjust_for": ()}))
        if not roles.id:
            batch = batch.drop_columns([name for name in role_columns(roles) if name not in kept])
        arms = np.full(len(batch), NEITHER, np.int8)
        for arm, key in enumerate(self.keys):
            parts = zip(roles.key, key, strict=True)
            matches = [pc.equal(text_column(batch[name]), part.encode()) for name, part in parts]
            arms[np.all([filled(each.cast(pa.int8()), 0) for each in matches], axis=0)] = arm

        own = STATE if self._followed else ()
        wanted = tuple(dict.fromkeys((*columns, "status", "result", "censoring", *own)))
        pieces, states = [], [self.states[..., -1:]]
        for start, stop in itertools.pairwise([0, *self._cuts(batch, arms, roles), len(batch)]):
            try:
                pieces.append(self.updater.emit(batch[start:stop], wanted))
            except InvalidRowError as error:
                error.row = start + (error.row or 0)
                raise
            if self._followed and stop > start:
                rows = batch[start:stop], arms[start:stop]
                states.append(self._states(*rows, pieces[-1][0], states[-1][..., -1:]))
        self.states = np.concatenate(states[1:] or states, axis=-1)
        emitted = pa.concat_batches([each for each, _ in pieces])
        results = filled(emitted["result"], math.nan)
        censored = emitted["censoring"].is_valid().to_numpy(zero_copy_only=False)
        self.taken = Taken(filled(emitted["status"], 0), arms, results, censored)
        if roles.unit and not self.unit:
            units = batch[roles.unit].filter((arms != NEITHER) & ~np.isnan(results)).drop_null()
            self.unit = str(units[0].as_py()) if len(units) else ""
        return emitted.select(columns), np.concatenate([slots for _, slots in pieces])

    def check(self) -> None:
        """After the last row, refuse arms that cannot be compared, and overrides that were lost."""
        settings = self.updater.settings
        check_comparable(self.updater.streams, *self._names)
        present = self.updater.forecasts(("n",)).column(0).unique().to_pylist()
        for name in sorted(settings.overrides.keys() - {*present, *(key[0] for key in self.keys)}):
            raise InputError(
                f"the overrides of {name!r} would be lost, since no row has that "
                f"{settings.key[0]}: check its spelling, or take them out"
            )

    def standing(self, statuses: Codes) -> tuple[Taken, Any]:
        """All the rows again, as they stand after every version, and which have been replaced."""
        assert self.updater.ledger
        entries = self.updater.ledger.export()
        # Some entries have no row, as when a message implies a withdrawal. None of those stands.
        entries = entries.filter(~np.isin(entries["verdict"], _ENDING))
        rows = np.flatnonzero(~np.isin(statuses, _ENDING))
        placed, ended = (entries[name].to_numpy() > 0 for name in ("place", "until"))
        arms, results = np.full(len(statuses), NEITHER, np.int8), np.full(len(statuses), math.nan)
        censored, replaced = np.zeros((2, len(statuses)), bool)
        censored[rows], replaced[rows] = entries["kind"].to_numpy() != EXACT, placed & ended
        counted = np.isin(statuses[rows], [*map(STATUSES.index, ("used", "censored", "corrected"))])
        for arm, (name, key) in enumerate(zip(self._names, self.keys, strict=True)):
            own = filled(pc.equal(entries["name"], name).cast(pa.int8()), 0) > 0
            arms[rows[own]] = arm
            own &= placed & ~ended & counted
            # The ledger holds results as reported, and an updater converts their units.
            stream = self.updater.settings.stream(key[0]).model_dump(exclude_defaults=True)
            reported = entries.select(["value", "unit"]).filter(own)
            emitted, _ = ConjugateNormalUpdater(**stream).emit(reported, ("result",))
            results[rows[own]] = filled(emitted["result"], math.nan)
        return Taken(statuses, arms, results, censored), replaced

    def _cuts(self, batch: pa.RecordBatch, arms: Codes, roles: Settings) -> Iterator[int]:
        """Stop after each row that may take a result out of an arm which is not its own."""
        if not (self._followed and roles.id and (roles.result_status or roles.version)):
            return
        ids = text_column(batch[roles.id]).to_pylist()
        for row, (name, arm) in enumerate(zip(ids, arms.tolist(), strict=True)):
            if self._arms_of_ids.get(name, arm) != arm and row + 1 < len(batch):
                status = batch[roles.result_status][row].as_py() if roles.result_status else None
                if roles.version or stage_of(as_text(status)) != FINAL:
                    yield row + 1
            if name and arm != NEITHER:
                self._arms_of_ids[name] = arm

    def _states(
        self, batch: pa.RecordBatch, arms: Codes, emitted: pa.RecordBatch, before: Floats
    ) -> Floats:
        """Each row emits the state of its own arm, and the other arm's is that of its last row."""
        numbers, settings, states = _numbers(emitted), self.updater.settings, []
        for arm in (0, 1):
            own = arms == arm
            states.append(np.hstack([before[arm], numbers[:, own]]).take(np.cumsum(own), axis=1))
            if settings.id and own.any():
                row = batch.take([int(own.argmax())])
                self._blank_rows[arm] = pa.record_batch(
                    {
                        name: cell if name in settings.key else pa.nulls(1, cell.type)
                        for name, cell in zip(row.schema.names, row.columns, strict=True)
                    }
                )
            if arm in self._blank_rows:  # Another key's correction may have changed this arm.
                states[arm][:, -1:] = _numbers(self.updater.emit(self._blank_rows[arm], STATE)[0])
        return np.array(states)


def _numbers(emitted: pa.RecordBatch) -> Floats:
    """The `STATE` of each row. A stream that has had no result has learned nothing."""
    return np.array([filled(emitted[name].cast(pa.float64()), 0.0) for name in STATE])
