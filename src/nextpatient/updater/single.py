"""One result at a time, without the cost of a table."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import SEPARATOR, hashes_of_names, parts_of
from nextpatient.engine.models import Model
from nextpatient.engine.rows import INVALID, NO_TIME
from nextpatient.engine.single_row import SingleRow
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.ledger.memory import Ledger
from nextpatient.ledger.times import read_time
from nextpatient.model.types import EXACT, UNREADABLE
from nextpatient.settings import COLUMNS, ROLES, Settings
from nextpatient.updater import versions
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.tables import as_text, value_text
from nextpatient.updater.values import parse_value, read_value

Key = str | int | tuple[str | int | None, ...] | None
Roles = dict[str, object]
"""A result's unit, id and so on, under the names of their settings."""

_MOST_KNOWN = 1 << 18
_STATUS = COLUMNS["status"].position


def name_of(key: Key, settings: Settings) -> bytes:
    """A key's name, which is empty if there are no keys or a part of this one is missing."""
    if key is None:
        return b""
    if not settings.key:
        raise InputError(f"this updater has no keys, so it has no stream {key!r}: set key")
    parts = key if isinstance(key, tuple | list) else (key,)
    if len(parts) != len(settings.key):
        raise InputError(f"a key has one part for each of {', '.join(settings.key)}: not {key!r}")
    texts = [(as_text(part) or "").encode() for part in parts]
    return SEPARATOR.join(texts) if all(texts) else b""


def texts_for(key: object) -> object:
    """A key, or each of its parts, as text. In a dict, 1 and True would otherwise be one key."""
    return tuple(map(as_text, key)) if isinstance(key, tuple | list) else as_text(key)


class Single:
    """Takes results through the step one by one. Call it within a transaction of the streams.

    Compiled code cannot be interrupted, so a call that is nothing else needs no transaction.
    `ConjugateNormalUpdater.update` makes such calls itself, with these attributes.

    Attributes
    ----------
    known : dict
        The slot and the model of some keys whose streams are open, and the index of a patient's
        record, under `texts_for` the key and the patient.
    run : callable
        The compiled step, bound to the state as it was at the transaction's savepoint `bound_at`.
    """

    run: Callable[..., bool]

    def __init__(self, streams: Streams) -> None:
        self.streams, self.bound_at = streams, -1
        self.known: dict[tuple[object, object], tuple[int, Model, int]] = {}
        self._row = SingleRow(streams.models.features)
        self.cells, self.length = self._row.cells, self._row.length

    def update(self, value: object, key: Key, roles: Roles) -> Forecast:
        """Learn from one result."""
        streams, settings, patient = self.streams, self.streams.settings, roles["patient"]
        mix = self._checked(roles)
        name, unit = name_of(key, settings), as_text(roles["unit"])
        number, kind = read_value(value, unit, settings)
        slot = streams.open_one(name) if name else 0
        keyless, model = bool(settings.key) and slot == 0, streams.model_of(slot)
        number, code = streams.units.convert(number, unit, model.number)
        whose = self._member("patients", slot, [patient], add=True)
        group = self._member("groups", slot, mix, add=True)
        time = read_time(roles["time"], settings)

        streams.will_change(np.array([slot], np.uint32))
        row = number, UNREADABLE if keyless else kind, slot, code, whose, group, time
        self._step(streams, *row)
        if settings.strict and self.cells[_STATUS] == INVALID:
            raise InvalidRowError(None, value, keyless)
        careful = settings.strict or settings.missing_values or keyless
        if not careful:
            if len(self.known) == _MOST_KNOWN:
                self.known.clear()
            streams.transaction.on_rollback(self.known.clear)
            self.known[texts_for(key), texts_for(patient)] = slot, model, whose
        return Forecast(self.cells[: self.length], model)

    def update_in(self, ledger: Ledger, value: object, key: Key, roles: Roles) -> Forecast:
        """Learn from one result by way of a ledger, as a table of one row."""
        settings, mix = self.streams.settings, self._checked(roles)
        parse_value(value)  # It refuses a list or a dict, which would pass for text below.
        parts = parts_of(name_of(key, settings)) or (None,) * len(settings.key)
        keys = {f"key {place}": part for place, part in enumerate(parts)}
        groups = {f"group {place}": part for place, part in enumerate(mix)}
        row = {**keys, **groups, "value": value_text(value)}
        row |= {name: roles[name] for name in ROLES if name in roles}
        names = {role: role if role in row else None for role in ROLES}
        own = settings.model_copy(update={**names, "key": (*keys,), "adjust_for": (*groups,)})
        table = pa.record_batch({n: pa.array([as_text(c)], pa.string()) for n, c in row.items()})
        try:
            emitted, slots = versions.emit(ledger, table, own, settings.available)
        except InvalidRowError as error:
            error.row = None
            raise
        slot = int(slots[0]) if len(slots) else 0
        self._step(self.streams, math.nan, EXACT, slot, 0, 0, 0, NO_TIME)
        for name, column in zip(settings.available, emitted.columns, strict=True):
            self.cells[COLUMNS[name].position] = (
                filled(column, 0)[0] if column[0].is_valid else math.nan
            )
        return Forecast(self.cells[: self.length], self.streams.model_of(slot))

    def forecast(self, name: bytes, patient: object) -> Forecast:
        """A stream's present forecast. For a name with no results yet, it is the prior's."""
        streams = self.streams
        if patient is not None and not streams.has_patients:
            raise SettingsError("this updater does not follow patients: set patient='patient'")
        slot = streams.index.slot(name, add=False) if name else 0
        whose = self._member("patients", slot, [patient], add=False)
        if name and slot == 0:
            first_key = name.partition(SEPARATOR)[0].decode()
            streams, slot = self._priors, streams.models.index.get(first_key, 0)
        self._step(streams, math.nan, EXACT, slot, 0, whose, 0, NO_TIME)
        self.cells[_STATUS] = math.nan
        return Forecast(self.cells[: self.length], streams.model_of(slot))

    @cached_property
    def _priors(self) -> Streams:
        """A stream for each model that has learned nothing."""
        priors = Streams(self.streams.settings)
        priors.open_numbered(np.arange(len(priors.models.records), dtype=np.uint32))
        return priors

    def _checked(self, roles: Roles) -> Sequence[object]:
        """Refuse what the monitor would otherwise pass over. Returns the values of `adjust_for`."""
        settings, given = self.streams.settings, roles["adjust_for"]
        if roles["patient"] is not None and settings.anywhere("monitor") and not settings.patient:
            raise SettingsError("this monitor has no memory for patients: set patient='patient'")
        mix = () if given is None else given if isinstance(given, tuple | list) else (given,)
        if mix and len(mix) != len(settings.adjust_for):
            names = ", ".join(settings.adjust_for) or "none"
            raise InputError(
                f"adjust_for has one part for each such setting ({names}): not {given!r}"
            )
        return mix

    def _member(self, component: str, slot: int, parts: Sequence[object], *, add: bool) -> int:
        """Where a patient's or a group's record is, and 0 for none."""
        texts = [(as_text(part) or "").encode() for part in parts]
        if not any(texts):
            return 0
        slots, hashes = np.array([slot], np.uint32), hashes_of_names(SEPARATOR.join(texts))
        return int(self.streams.members(component, slots, hashes, add=add).sum())

    def _step(self, streams: Streams, *row: float) -> None:
        kernel, bound = self._row.kernel, (streams.state, self._row.scratch)
        code = kernel.machine_code((*bound, *row), rows=1)
        (code or kernel.interpreted)(*bound, *row)
        if code and streams is self.streams:
            self.run, self.bound_at = partial(code, *bound), streams.transaction.savepoint
