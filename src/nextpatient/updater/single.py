"""One result at a time, without the cost of a table."""

import math
from array import array
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import SEPARATOR, hashes_of_names, parts_of
from nextpatient.engine.models import Model
from nextpatient.engine.rows import INVALID
from nextpatient.engine.single_row import LONGEST_NAME, SingleRow
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, InvalidRowError, SettingsError
from nextpatient.ledger.entries import stage_of
from nextpatient.ledger.memory import Ledger
from nextpatient.ledger.rules import FINAL
from nextpatient.ledger.stamps import read_version
from nextpatient.ledger.times import read_time
from nextpatient.model.types import EXACT, NO_TIME, UNREADABLE
from nextpatient.settings import COLUMNS, ROLES, Settings
from nextpatient.updater import receiving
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
    """Takes results one by one.

    Compiled code cannot be interrupted, so a call that does nothing else needs no transaction.
    """

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self._transaction = streams.transaction
        self.refresh()

    def refresh(self) -> None:
        """Drop all that was worked out from the streams' settings."""
        self._row = self.streams.single_row()
        self._priors: tuple[Streams, SingleRow] | None = None
        self._known: dict[object, tuple[int, Model]] = {}  # Open streams, under `texts_for` a key.

    def update(
        self, value: object, key: Key, unit: object, patient: object, time: object, group: object
    ) -> Forecast:
        """Learn from one result."""
        whose = b"" if patient is None else self._patient_name(patient)
        where = b"" if group is None else self._group_name(group)
        with self._transaction.lock:
            if stream := self._if_ready(key, whose, where):
                forecast = self._take(stream, value, unit, time, 0, 0, whose, where)
                if forecast is not None:
                    return forecast
            return self._transaction.run(partial(self._open, value, key, unit, time, whose, where))

    def update_with_id(self, ledger: Ledger, value: object, key: Key, roles: Roles) -> Forecast:
        """Learn from one result, which may be a version of an earlier one."""
        patient, group = roles["patient"], roles["adjust_for"]
        whose = b"" if patient is None else self._patient_name(patient)
        where = b"" if group is None else self._group_name(group)
        # The ledger keeps a patient and a group even where the streams do not.
        whole = (whose or patient is None) and (where or group is None)
        version = read_version(as_text(roles["version"]) or "", self.streams.settings.date_order)
        final = stage_of(as_text(roles["result_status"])) == FINAL and not math.isinf(
            version.edition
        )
        with self._transaction.lock:
            if whole and final and (stream := self._if_ready(key, whose, where)):
                name = (as_text(roles["id"]) or "").encode()
                expect = partial(ledger.expect, name, version, self._row.taken)
                unit, time = roles["unit"], roles["time"]
                forecast = self._take(stream, value, unit, time, 0, 0, whose, where, expect)
                if forecast is not None:
                    return forecast
            return self._transaction.run(partial(self._judge, ledger, value, key, roles))

    def _if_ready(self, key: Key, whose: bytes, where: bytes) -> tuple[int, Model] | None:
        """A key's stream, if it can take a result with no transaction."""
        row = self._row
        stream = self._known.get(key if key is None or type(key) is str else texts_for(key))
        ready = stream and (row.ready_at == self._transaction.savepoint or row.get_ready())
        return stream if ready and len(whose) <= LONGEST_NAME >= len(where) else None

    def _open(
        self, value: object, key: Key, unit: object, time: object, whose: bytes, where: bytes
    ) -> Forecast:
        """Make room for a result, and take it in a way that can be undone."""
        streams, name = self.streams, name_of(key, self.streams.settings)
        slot = streams.open_one(name) if name else 0
        patient, group = (int(hashes_of_names(each)[0]) if each else 0 for each in (whose, where))
        self._row.will_take(slot, patient, group)
        stream = self._remember(key, slot)
        forecast = self._take(stream, value, unit, time, patient, group, b"", b"")
        assert forecast is not None
        return forecast

    def _remember(self, key: Key, slot: int) -> tuple[int, Model]:
        if len(self._known) == _MOST_KNOWN:
            self._known.clear()
        self._transaction.on_rollback(self._known.clear)
        stream = self._known[texts_for(key)] = slot, self.streams.model_of(slot)
        return stream

    def _take(
        self,
        stream: tuple[int, Model],
        value: object,
        unit: object,
        time: object,
        patient: int,
        group: int,
        whose: bytes,
        where: bytes,
        expect: Callable[..., bool] | None = None,
    ) -> Forecast | None:
        """The patient and the group go by their hashes, or else by their names.

        It gives None if the state needs room, or if the ledger that would `expect` it must judge.
        """
        streams, (slot, model) = self.streams, stream
        settings, code = streams.settings, 0
        spelling = None if unit is None else as_text(unit)
        number, kind = read_value(value, spelling, settings)
        when = NO_TIME if time is None else read_time(time, settings)
        if expect and not expect(
            number, kind, slot, streams.units.code(spelling), whose, where, when
        ):
            return None
        if spelling is not None:
            number, code = streams.units.convert(number, spelling, model.number)
        keyless = not slot and settings.key
        kind = UNREADABLE if keyless else kind
        cells = self._row.take(
            number, kind, slot, code, patient, group, when, whose, len(whose), where, len(where)
        )
        if cells is not None and cells[_STATUS] != INVALID:
            return Forecast(cells, model)
        if cells is None or expect:
            return None
        if settings.strict:
            raise InvalidRowError(None, value, bool(keyless))
        return Forecast(cells, model)

    def _judge(self, ledger: Ledger, value: object, key: Key, roles: Roles) -> Forecast:
        """Learn from one result by way of a ledger, as a table of one row."""
        settings, given = self.streams.settings, roles["adjust_for"]
        mix = () if given is None else self._parts_of_group(given)
        parse_value(value)  # It refuses a list or a dict, which would pass for text below.
        name = name_of(key, settings)
        self._remember(key, self.streams.open_one(name) if name else 0)
        parts = parts_of(name) or (None,) * len(settings.key)
        keys = {f"key {place}": part for place, part in enumerate(parts)}
        groups = {f"group {place}": part for place, part in enumerate(mix)}
        row = {**keys, **groups, "value": value_text(value)}
        row |= {name: roles[name] for name in ROLES if name in roles}
        names = {role: role if role in row else None for role in ROLES}
        own = settings.model_copy(update={**names, "key": (*keys,), "adjust_for": (*groups,)})
        table = pa.record_batch({n: pa.array([as_text(c)], pa.string()) for n, c in row.items()})
        try:
            emitted, slots = receiving.to_ledger(ledger, table, own, settings.available)
        except InvalidRowError as error:
            error.row = None
            raise
        slot = int(slots[0]) if len(slots) else 0
        cells = self._ask(self._row, slot, b"", NO_TIME, b"")
        for title, column in zip(settings.available, emitted.columns, strict=True):
            cells[COLUMNS[title].position] = (
                filled(column, 0)[0] if column[0].is_valid else math.nan
            )
        return Forecast(cells, self.streams.model_of(slot))

    def forecast(self, name: bytes, patient: object, time: object, group: object) -> Forecast:
        """A stream's present forecast. For a name with no results yet, it is the prior's."""
        streams, row = self.streams, self._row
        if not (patient is time is group is None or streams.has_patients):
            raise SettingsError("this updater does not follow patients: set patient='patient'")
        whose = b"" if patient is None else self._patient_name(patient)
        where = b"" if group is None else self._group_name(group)
        when = NO_TIME if time is None else read_time(time, streams.settings)
        if time is not None and when == NO_TIME:
            raise InputError(f"{time!r} is not a time: give a datetime, or text in ISO 8601")
        slot = streams.slot_of(name)
        if name and slot == 0:
            first_key = name.partition(SEPARATOR)[0].decode()
            (streams, row), slot = self._blank_streams(), streams.models.index.get(first_key, 0)
        cells = self._ask(row, slot, whose, when, where)
        cells[_STATUS] = math.nan
        return Forecast(cells, streams.model_of(slot))

    @staticmethod
    def _ask(row: SingleRow, slot: int, whose: bytes, time: int, where: bytes) -> "array[float]":
        patient, group = (int(hashes_of_names(each)[0]) if each else 0 for each in (whose, where))
        row.bind(asked=True)
        cells = row.take(math.nan, EXACT, slot, 0, patient, group, time, b"", 0, b"", 0)
        assert cells is not None
        return cells

    def _blank_streams(self) -> tuple[Streams, SingleRow]:
        """A stream for each model that has learned nothing."""
        if self._priors is None:
            priors = Streams(self.streams.settings)
            priors.open_numbered(np.arange(len(priors.models.records), dtype=np.uint32))
            self._priors = priors, priors.single_row()
        return self._priors

    def _patient_name(self, patient: object) -> bytes:
        """It is empty for none. A patient whom the monitor would pass over is refused."""
        if self.streams.has_patients:
            return (as_text(patient) or "").encode()
        if self.streams.settings.anywhere("monitor"):
            raise SettingsError("this monitor has no memory for patients: set patient='patient'")
        return b""

    def _group_name(self, group: object) -> bytes:
        texts = [(as_text(part) or "").encode() for part in self._parts_of_group(group)]
        return SEPARATOR.join(texts) if any(texts) and self.streams.has_groups else b""

    def _parts_of_group(self, group: object) -> Sequence[object]:
        parts = group if isinstance(group, tuple | list) else (group,)
        names = self.streams.settings.adjust_for
        if parts and len(parts) != len(names):
            raise InputError(
                f"adjust_for has one part for each such setting ({', '.join(names) or 'none'}): "
                f"not {group!r}"
            )
        return parts
