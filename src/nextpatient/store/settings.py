"""Which settings a store fixes, which it only remembers, and which belong to one input."""

import functools
import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

import pyarrow as pa

from nextpatient.errors import SettingsError, StateError
from nextpatient.formats.clinical.rows import ROLES as CLINICAL_ROLES
from nextpatient.formats.clinical.rows import SCHEMA as CLINICAL_SCHEMA
from nextpatient.formats.inputs import Input
from nextpatient.formats.readers import open_table
from nextpatient.settings import ROLES, Settings, StreamSettings
from nextpatient.store.database import Database
from nextpatient.updater.roles import matches, remembered, role_columns

FIXED = (*StreamSettings.model_fields, "overrides")
_REMEMBERED = (*FIXED, "key", "adjust_for", *ROLES, "missing_values", "timezone")

Given = dict[str, Any]

_log = logging.getLogger("nextpatient")


def given_by(settings: Settings | None, changes: Mapping[str, Any]) -> Given:
    """The settings that were stated, even at their defaults."""
    if settings is not None and not isinstance(settings, Settings):
        raise SettingsError("give settings by name, or as a Settings")
    stated = settings.model_dump(include=settings.model_fields_set) if settings else {}
    given = {**stated, **changes}
    return {"result_status": ""} | given if given.get("id") == "" else given


@remembered
def stated_by(source: Settings, _: Sequence[str]) -> Given:
    """A source says what role each column has, even where that is none."""
    return {role: getattr(source, role) for role in ("key", *ROLES)} | given_by(source, {})


def read_settings(database: Database) -> Settings:
    """The settings that a store now has."""
    return editions(database, last_edition(database))[0][1]


def last_edition(database: Database) -> int:
    """How many times the settings have been written."""
    return int(database.one("SELECT count(*) FROM settings")[0])


def editions(database: Database, start: int = 1) -> list[tuple[int, Settings]]:
    """The settings from one edition on, each after the first row that it applied to."""
    found = database.all("SELECT * FROM settings LIMIT -1 OFFSET ?", start - 1)
    rows = database.checked("settings", found)
    try:
        return [*zip(rows["first"], map(_parsed, rows["settings"]), strict=True)]
    except SettingsError as error:
        raise StateError(f"{database.path} needs a newer nextpatient: {error}") from None


def changes_between(old: Given, new: Given) -> str:
    """How some settings differ from others, in words.

    Examples
    --------
    >>> changes_between({"overrides": {"K": {"threshold": 5}}}, {"monitor": True})
    'overrides.K.threshold: was 5, now default; monitor: was default, now True'
    """
    before, after = dict(_flattened(old)), dict(_flattened(new))
    return "; ".join(
        f"{name}: was {before.get(name, 'default')}, now {after.get(name, 'default')}"
        for name in before | after
        if before.get(name) != after.get(name)
    )


def _flattened(settings: Given, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@functools.lru_cache(16)
def _parsed(text: str) -> Settings:
    return Settings.parse(**json.loads(text))


def write_settings(database: Database, settings: Settings, started_from: str | None = None) -> None:
    """Record the settings for all results from the next on. Earlier ones stay on record."""
    kept = {name: value for name, value in settings.given().items() if name in _REMEMBERED}
    first, text = database.last_number() + 1, json.dumps(kept, sort_keys=True)
    row = {"first": first, "made": now(), "settings": text, "started_from": started_from}
    database.insert("settings", {name: [cell] for name, cell in row.items()})


def now() -> str:
    """The time, as the store writes it."""
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def resolved(stored: Settings, given: Given, name: object) -> Settings:
    """A store's settings with those of one input over them, unless they would change the model."""
    if "id" in given and not given["id"]:
        given = {"result_status": None} | given
    settings = stored.replace(**given)
    check_keys(stored, settings, name)
    if len(settings.adjust_for) != len(stored.adjust_for):
        raise SettingsError(
            f"{name} adjusts for {', '.join(stored.adjust_for) or 'nothing'}: leave adjust_for out "
            "to use the store's, or change the store with `nextpatient rebuild`"
        )
    for key in {*stored.streams, *settings.streams}:
        ours, theirs = stored.stream(key), settings.stream(key)
        for field in StreamSettings.model_fields:
            if getattr(ours, field) != getattr(theirs, field):
                raise SettingsError(
                    f"{name} has {field} {getattr(ours, field)!r}{f' for {key!r}' if key else ''}, "
                    f"not {getattr(theirs, field)!r}: leave it out to use the store's, or change "
                    "the store with `nextpatient rebuild`"
                )
    return settings


def without_overtaken(database: Database, given: Given) -> Given:
    """Some settings, less those of the model if they were the store's until a threshold was set.

    So the command that started a service still starts it after a change from the live page.
    """
    query = "SELECT stage FROM actions WHERE stage IN ('threshold', 'rebuild') ORDER BY serial DESC"
    changes = len([*takewhile(("threshold",).__eq__, database.all(query))])
    for age, (_, settings) in enumerate(editions(database, last_edition(database) - changes)[::-1]):
        with suppress(SettingsError):
            resolved(settings, given, database.path)
            if age:
                _log.warning(
                    f"Thresholds have been set in {database.path} since it had those given here, "
                    "and they stand. `nextpatient audit` says who set them."
                )
                return {name: value for name, value in given.items() if name not in FIXED}
            break
    return given


def check_keys(stored: Settings, settings: Settings, name: object) -> None:
    """Refuse another number of key columns."""
    if len(settings.key) != len(stored.key):
        has, got = (", ".join(each.key) or "none" for each in (stored, settings))
        raise SettingsError(
            f"{name} has {len(stored.key)} key column{'s' * (len(stored.key) != 1)} ({has}), "
            f"but this input has {len(settings.key)} ({got}): give as many, or use another store"
        )


def names_in(data: Any) -> Collection[str] | None:
    """The column names of a batch, where they can be told without reading it."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return list(data.schema.names)
    if isinstance(data, list | tuple) and all(isinstance(row, dict) for row in data):
        return {name for row in data for name in row}
    if hasattr(type(data), "collect_schema"):  # Polars warns if a LazyFrame is asked for `columns`.
        return list(data.collect_schema())
    return data.keys() if isinstance(data, dict) else getattr(data, "columns", None)


def absent(settings: Settings, given: Given, names: Collection[str]) -> Given:
    """None for each role that is only remembered, and whose column is not among some names."""
    lacking = {
        role: None
        for role in ROLES
        if role not in given and (name := getattr(settings, role)) and not matches(name, [*names])
    }
    if "result_status" not in lacking and settings.result_status:
        lacking.pop("id", None)  # Without it, a correction would count as another result.
    return lacking


def unnamed_roles(settings: Settings, given: Given) -> Given:
    """The clinical column for each role that nothing names, unless that column has another role.

    Whether a store has patients is fixed by its first use, so that role is not among them.
    """
    taken = [*role_columns(settings)]
    roles = [role for role in ("id", "result_status", "unit", "time") if role not in given]
    free = {r: CLINICAL_ROLES[r] for r in roles if not (getattr(settings, r) or matches(r, taken))}
    if not (settings.id or "id" in free):
        free.pop("result_status", None)
    return free


def for_files(stored: Settings, given: Given, inputs: Sequence[Input], name: object) -> Settings:
    """The settings for some files, where the store's column names serve as far as they fit."""
    settings = resolved(stored, given, name)
    if all(role in given or not getattr(stored, role) for role in ("key", *ROLES)):
        return settings
    tables = [open_table(source, settings) for source in inputs]
    if tables[0].clinical:
        roles = dict(CLINICAL_ROLES)
        if stored.key and set(stored.key) <= set(CLINICAL_SCHEMA.names):
            roles["key"] = stored.key
        return resolved(stored, roles | given, name)
    lacking = absent(settings, given, [name for table in tables for name in table.schema.names])
    for role in (role for role in lacking if role not in ("value", "result_origin")):
        _log.warning(
            f"{inputs[0].name} has no column {getattr(stored, role)!r}, so it is read with no "
            f"{role}. If another column has that role, name it with --{role.replace('_', '-')}."
        )
    return resolved(stored, lacking | given, name)


def of_the_model(stored: Settings) -> Settings:
    """The settings of the updater that a store drives. The store keeps the ledger itself."""
    names = (*FIXED, "key", "patient", "adjust_for")
    return Settings.parse(**{n: value for n, value in stored.given().items() if n in names})
