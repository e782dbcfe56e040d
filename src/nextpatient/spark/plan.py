"""What a job is to do, checked on the driver before any row is read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nextpatient.errors import InputError, SettingsError
from nextpatient.settings import ReadingSettings, Settings, StreamSettings
from nextpatient.spark.states import Saved, Start
from nextpatient.updater.roles import (
    find_column,
    find_roles,
    limits_column,
    no_such_column,
    role_columns,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# What a stream has learned depends on the first, and not on the second. Any other is refused.
_OF_THE_MODEL = (*StreamSettings.model_fields, "overrides", "key", "unit", "patient", "adjust_for")
_OF_THE_JOB = ("value", "comparator", "missing_values", "time", "strict", "columns")

_NUMBERS = ("byte", "short", "integer", "long", "float", "double", "decimal")
_TEXTS = ("string", "char", "varchar")
_VALUES = (*_NUMBERS, *_TEXTS, "void")
_NAMES = (*_VALUES, "binary", "boolean", "date")  # A timestamp's text depends on zone and unit.
_PLACES = (*_NUMBERS, "date", "timestamp", "timestamp_ntz")


@dataclass(frozen=True)
class Plan:
    """All that an executor needs.

    Inside a job, columns go by `aliases`, so that their own names may hold any character.
    """

    settings: Settings
    working: Settings
    """The settings of an executor's updater, which is given only the columns of `roles`."""
    start: Start | None
    roles: dict[str, str]
    """For each column that the updater reads, its name in the settings and its alias."""
    order: dict[str, str]
    """The same for `order_by`."""
    kinds: dict[str, str]
    """For every column, its alias and the name of its Spark type."""

    @property
    def aliases(self) -> list[str]:
        """The alias of every column."""
        return list(self.kinds)

    @property
    def results(self) -> list[str]:
        """The aliases of the column of results, and of any that has its limits."""
        value = str(self.working.value)
        return [self.roles[name] for name in (value, limits_column(value, [*self.roles])) if name]

    @property
    def keys(self) -> list[str]:
        """The aliases of the key columns."""
        return [self.roles[name] for name in self.settings.key]

    @property
    def needed(self) -> list[str]:
        """The aliases of the columns that have a role or give the order."""
        return list(dict.fromkeys([*self.roles.values(), *self.order.values()]))

    def is_text(self, alias: str) -> bool:
        """Whether a column holds text."""
        return self.kinds[alias] in _TEXTS


def plan_of(
    df: "DataFrame",
    order_by: str | Sequence[str],
    start_from: Saved | None,
    config: str | os.PathLike[str] | None,
    given: dict[str, Any],
) -> Plan:
    """Check settings against what Spark can honour, and against the columns that there are."""
    start = None if start_from is None else Start.of(start_from)
    if config is not None:
        settings = Settings.from_config(config, **given)
    else:
        settings = start.settings.replace(**given) if start else Settings.parse(**given)
    _refuse_unsupported(settings)
    if start:
        _refuse_changes(start.settings, settings)

    names = list(order_by) if isinstance(order_by, list | tuple) else [order_by]
    if not names or not all(isinstance(name, str) for name in names):
        raise SettingsError("order_by is the name of a column, or a list of names")
    first, *rest = map(str, names)
    order = {first: _alias(df, "order_by", first, _PLACES)}
    order |= {name: _alias(df, "order_by", name, _PLACES + _TEXTS) for name in rest}
    if settings.time and settings.time.lower() != first.lower():
        raise SettingsError(
            f"time asks for the order of {settings.time!r}, and order_by for that of {first!r}: "
            f"give order_by={[settings.time, first]}, or time=None"
        )

    found = find_roles(settings, df.columns, required=())
    read = found.settings
    roles = {
        name: _alias(df, role, name, _VALUES if role == "value" else _NAMES)
        for name, role in role_columns(read).items()
        if role != "time"
    }
    if found.limits:
        roles[found.limits] = _alias(df, "value", found.limits, _VALUES)
    kinds = {f"c{index}": field.dataType.typeName() for index, field in enumerate(df.schema)}
    roles |= {settings.time: order[first]} if settings.time else {}
    return Plan(settings, read.replace(), start, roles, order, kinds)


def _refuse_unsupported(settings: Settings) -> None:
    refused = [name for name in settings.given() if name not in _OF_THE_MODEL + _OF_THE_JOB]
    if not refused:
        return
    reason = "Use replay, stream or serve"
    if all(name in ReadingSettings.model_fields for name in refused):
        reason = "Spark reads the files: give such options to its reader"
    elif "id" in refused:
        reason = (
            "A correction may move a result between keys, which are on different executors: "
            "keep only the last version of each result beforehand"
        )
    unset = (f"{name}={Settings.model_fields[name].default!r}" for name in refused)
    raise SettingsError(
        f"{' and '.join(refused)} cannot be honoured on Spark. {reason}. "
        f"To go on without, give {', '.join(unset)}"
    )


def _refuse_changes(saved: Settings, settings: Settings) -> None:
    if saved.id:
        raise SettingsError(
            "start_from was saved with id, which cannot be honoured on Spark: its results could "
            "no longer be corrected. Replay that history without id, or carry on with one machine"
        )
    for name in _OF_THE_MODEL:
        if getattr(saved, name) != getattr(settings, name):
            raise SettingsError(
                f"start_from was saved with {name}={getattr(saved, name)!r}, not "
                f"{getattr(settings, name)!r}: keep its settings, or start from nothing"
            )


def _alias(df: "DataFrame", setting: str, name: str, kinds: tuple[str, ...]) -> str:
    """Find a column, and check its type."""
    exact = str(df.sparkSession.conf.get("spark.sql.caseSensitive")).lower() == "true"
    if exact and name not in df.columns:
        raise no_such_column(name, setting, df.columns, several=False)
    index = df.columns.index(find_column(name, setting, df.columns))
    kind = df.schema[index].dataType
    if kind.typeName() not in kinds:
        remedy = "a number or text" if setting == "value" else "text"
        if setting == "order_by":
            remedy = "a number or a timestamp (as text, 10 comes before 9)"
        raise InputError(
            f"the column {name!r} holds {kind.simpleString()}, which cannot serve as {setting}: "
            f"cast it to {remedy}"
        )
    return f"c{index}"
