"""A flag for every setting, made from its one definition."""

import functools
import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from nextpatient.cli.terminal import printable
from nextpatient.settings import ROLES, ReadingSettings, Settings, StreamSettings

if TYPE_CHECKING:
    from nextpatient.formats import Source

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

OF_THE_MONITOR = ("false_alarm_every", "watch", "allowable_bias")
_OF_A_COLUMN = {
    "date_order": "time",
    "timezone": "time",
    "unit_factors": "unit",
    "version": "id",
    "result_origin": "id",
}


class Command(click.Command):
    """A command whose help has the settings in groups. Most of its jobs need the `usual` ones."""

    def __init__(self, *arguments: Any, usual: Collection[str] = (), **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.usual = usual

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading in _HEADINGS:
            options = [each for each in flags if _heading(each.name, self.usual) == heading]
            options.sort(
                key=lambda each: _USUAL.index(each.name) if each.name in _USUAL else len(_USUAL)
            )
            rows = [row for each in options if (row := each.get_help_record(ctx))]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def with_settings(
    unused: Mapping[str, str] = {}, meanings: Mapping[str, str] = {}, used: Collection[str] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command `--config` and a flag for each setting. It receives them as `settings`.

    A config may serve several commands, but a flag is meant for this one. So a flag that would have
    no effect is refused.

    Parameters
    ----------
    unused
        The settings that the command has no use for, each with the reason.
    meanings
        The help of those that mean something else to it.
    used
        Those that it uses even without what they usually need.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def run(given: dict[str, Any], **arguments: Any) -> Any:
            return command(settings=Settings.parse(**given), **arguments)

        return with_given(run, unused, meanings, used)

    return decorate


def with_given(
    command: Callable[..., Any],
    unused: Mapping[str, str] = {},
    meanings: Mapping[str, str] = {},
    used: Collection[str] = (),
) -> Callable[..., Any]:
    """As `with_settings`, but the command receives only what was `given`, not yet validated.

    A flag such as --restart-on-alarm may make sense only together with a store's settings.
    """

    @functools.wraps(command)
    def run(config: str | None, **arguments: Any) -> Any:
        given = _read({name: arguments.pop(name) for name in Settings.model_fields})
        for name in flags_given():
            if name in unused:
                raise _idle(name, unused[name])
        if config:
            settings = Settings.from_config(config, **given)
            _warn_of_beaten_flags(given, settings)
            given = settings.model_dump(include=settings.model_fields_set)
        if not arguments.get("store"):  # A store has settings of its own, and keeps new ones.
            settings, flags = Settings.parse(**given), flags_given().keys() - used
            for name in OF_THE_MONITOR:
                if name in flags and not settings.anywhere("monitor"):
                    raise _idle(name, "it needs --monitor")
            if "adjust_for" in flags and not (settings.anywhere("monitor") or settings.patient):
                raise _idle("adjust_for", "it needs --monitor or --patient")
            shown = "outlier" in settings.emitted or arguments.get("report")
            if "outlier_level" in flags and not shown:
                raise _idle("outlier_level", "only a report and the column outlier use it")
        return command(given=given, **arguments)

    for name, field in reversed(Settings.model_fields.items()):
        run = _option(name, field, meanings.get(name), name in unused)(run)  # type: ignore[assignment]
    return click.option(
        "--config",
        metavar="FILE",
        help="TOML file of settings. A flag beats it, but not its overrides.",
    )(run)


def flags_given() -> dict[str, Any]:
    """The settings that the running command's flags give, with any that --overrides gives."""
    flags = click.get_current_context().params
    given = _read({name: flags[name] for name in Settings.model_fields})
    return {k: v for own in (*given.get("overrides", {}).values(), given) for k, v in own.items()}


def read_files(files: Sequence[str], settings: Settings) -> "Source":
    """`nextpatient.read`, refusing a flag about a column that neither flags nor files give."""
    from nextpatient.formats import read

    source, given = read(files, settings), flags_given()
    for name, role in _OF_A_COLUMN.items():
        if given.get(name) and not getattr(source.settings, role):
            raise _idle(name, f"it needs --{role}")
    return source


def _read(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _READERS[name](value) if name in _READERS else value
        for name, value in flags.items()
        if value not in (None, ())
    }


def _idle(name: str, reason: str) -> click.UsageError:
    return click.UsageError(f"--{name.replace('_', '-')} would have no effect here: {reason}")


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


def _heading(name: str | None, usual: Collection[str]) -> str:
    if name in usual:
        return next(iter(_HEADINGS))
    headings = (heading for heading, names in _HEADINGS.items() if name in names)
    return min(headings, key=lambda heading: len(_HEADINGS[heading]), default="Options")


def _option(
    name: str, field: FieldInfo, meaning: str | None, hidden: bool
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    flag, description = name.replace("_", "-"), meaning or field.description or ""
    if field.annotation is bool:
        return click.option(
            f"--{flag}/--no-{flag}", name, default=None, help=description, hidden=hidden
        )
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
        hidden=hidden,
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
