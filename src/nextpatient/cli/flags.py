"""A flag for every setting, made from its one definition."""

import functools
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from nextpatient.cli.terminal import printable
from nextpatient.settings import ROLES, ReadingSettings, Settings, StreamSettings

_METAVARS = {
    "transform": "log|POWER",
    "valid_range": "LOW,HIGH",
    "prior_mixture": "weight=W,mean=M,n=N",
    "columns": "NAME",
    "missing_values": "CODE",
    "unit_factors": "UNIT=FACTOR",
    "overrides": "KEY.SETTING=VALUE",
}
_USUAL = ("config", "value", "key", "time", "patient", "threshold", "lower_threshold", "monitor")
_HEADINGS = {
    "Most jobs need only these": _USUAL,
    "Options": (),
    "Further columns": Settings.model_fields,
    "Drift": ("false_alarm_every", "watch", "restart_on_alarm", "adjust_for"),
    "Units and limits": ("expected_unit", "unit_factors", "valid_range", "missing_values"),
    "The model": (*StreamSettings.model_fields, "overrides"),
    "Files that are not read as they should be": ReadingSettings.model_fields,
}
"""Each flag goes under the shortest list that has it."""


class Command(click.Command):
    """A command whose help has the settings in groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading in _HEADINGS:
            options = [each for each in flags if _heading(each.name) == heading]
            options.sort(key=lambda each: _USUAL.index(each.name) if each.name in _USUAL else 0)
            rows = [row for each in options if (row := each.get_help_record(ctx))]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def with_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--config` and every setting's flag. It receives them as `settings`."""

    @functools.wraps(command)
    def run(given: dict[str, Any], **arguments: Any) -> Any:
        return command(settings=Settings.parse(**given), **arguments)

    return with_given(run)


def with_given(command: Callable[..., Any]) -> Callable[..., Any]:
    """As `with_settings`, but the command receives only what was `given`, not yet validated.

    A flag such as --restart-on-alarm may make sense only together with a store's settings.
    """

    @functools.wraps(command)
    def run(config: str | None, **arguments: Any) -> Any:
        flags = {name: arguments.pop(name) for name in Settings.model_fields}
        given = {
            name: _READERS[name](value) if name in _READERS else value
            for name, value in flags.items()
            if value not in (None, ())
        }
        if config:
            settings = Settings.from_config(config, **given)
            _warn_of_beaten_flags(given, settings)
            given = settings.model_dump(include=settings.model_fields_set)
        return command(given=given, **arguments)

    for name, field in reversed(Settings.model_fields.items()):
        run = _option(name, field)(run)  # type: ignore[assignment]
    return click.option(
        "--config",
        metavar="FILE",
        help="TOML file of settings. A flag beats it, but not its overrides.",
    )(run)


def _warn_of_beaten_flags(flags: dict[str, Any], settings: Settings) -> None:
    """An override that is itself given as a flag is meant to win, and needs no warning."""
    meant = flags.get("overrides", {})
    for name in flags:
        if keys := [key for key in settings.overridden(name) if name not in meant.get(key, ())]:
            more = f" and {len(keys) - 3:,} more" if len(keys) > 3 else ""
            warning = (
                f"Warning: --{name.replace('_', '-')} has no effect on "
                f"{', '.join(map(repr, keys[:3]))}{more}, because the config overrides it. Change "
                f"the config, or give --overrides {shlex.quote(f'{keys[0]}.{name}=VALUE')}."
            )
            click.echo(printable(warning), err=True)


def _heading(name: str | None) -> str:
    headings = (heading for heading, names in _HEADINGS.items() if name in names)
    return min(headings, key=lambda heading: len(_HEADINGS[heading]), default="Options")


def _option(name: str, field: FieldInfo) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    flag, description = name.replace("_", "-"), field.description or ""
    if field.annotation is bool:
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=description)
    if repeated := get_origin(field.annotation) in (tuple, dict) or name == "prior_mixture":
        description += " Repeat for several."
    elif isinstance(field.default, int | float):
        description += f" Default {field.default}."
    return click.option(
        f"--{flag}",
        name,
        multiple=repeated or name == "valid_range",
        metavar=_METAVARS.get(name) or _metavar(name, field),
        help=description,
    )


def _metavar(name: str, field: FieldInfo) -> str:
    kinds = list(_leaves(field.annotation))
    if choices := [kind for kind in kinds if isinstance(kind, str)]:
        return "|".join(choices) if len(choices) < 5 else "NAME"
    if float in kinds or int in kinds:
        return "NUMBER"
    return "COLUMN" if name in (*ROLES, "key", "adjust_for") else "TEXT"


def _leaves(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal or not get_args(annotation):
        yield from get_args(annotation) or [annotation]
    else:
        for argument in get_args(annotation):
            yield from _leaves(argument)


def _commas(values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


def _pairs(values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.UsageError(f"write {value!r} as NAME=VALUE")
    return {name: text for name, _, text in (value.rpartition("=") for value in values)}


def _overrides(values: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    overrides: dict[str, dict[str, Any]] = {}
    for given in values:
        if not (parts := re.fullmatch(r"(.+?)\.([\w-]+)=(.*)", given)):
            raise click.UsageError(f"write the override {given!r} as KEY.SETTING=VALUE")
        key, name, text = parts.groups()
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # A bare word, such as log.
            value = text
        overrides.setdefault(key, {})[name.replace("-", "_")] = value
    return overrides


_READERS: dict[str, Callable[[Any], Any]] = {
    "columns": _commas,
    "watch": _commas,
    "valid_range": _commas,
    "unit_factors": _pairs,
    "prior_mixture": lambda parts: [_pairs(tuple(_commas((part,)))) for part in parts],
    "overrides": _overrides,
}
