"""Every setting, defined once for keyword arguments, TOML keys and command flags."""

import difflib
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from nextpatient.errors import SettingsError
from nextpatient.settings.columns import COLUMNS
from nextpatient.settings.reading import ReadingSettings
from nextpatient.settings.stream import StreamSettings


def _as_names(names: Any) -> Any:
    return () if names is None else (names,) if isinstance(names, str) else names


def _as_codes(codes: Any) -> tuple[str, ...]:
    listed = codes if isinstance(codes, list | tuple | set) else () if codes is None else [codes]
    return tuple(map(str, listed))


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]

ROLES = (
    *("value", "comparator", "unit", "time", "id", "result_status", "version", "result_origin"),
    "patient",
)

# A flag or an override that picks one of two alternatives replaces the other, and does not clash.
_REPLACES = {
    "prior_n": ("prior_variance",),
    "prior_variance": ("prior_n",),
    "prior_mixture": ("prior_mean", "prior_variance", "prior_n"),
    "prior_mean": ("prior_mixture",),
    "variance": ("variance_guess", "variance_df"),
    "variance_guess": ("variance",),
    "expected_unit": ("unit_factors",),
}
_ON_SCALE = ("variance", "prior_mean", "prior_variance", "prior_mixture", "variance_guess")

# The nearest name to one of these is a wrong setting, which would be taken without complaint.
_SQUARED = {
    **dict.fromkeys(("sd", "std", "sigma"), "variance"),
    **dict.fromkeys(("prior_sd", "prior_std", "tau"), "prior_variance"),
    "sd_guess": "variance_guess",
}


T = TypeVar("T")


def _lazy(method: Callable[[Any], T]) -> "cached_property[T]":
    """Python 3.11's `cached_property` takes a lock, which a fork may leave held for ever."""
    lazy = cached_property(method)
    vars(lazy)["lock"] = nullcontext()
    return lazy


class Settings(ReadingSettings, StreamSettings):
    """Validated, immutable settings. Make them with `parse` or `from_config`.

    Examples
    --------
    >>> Settings.parse(treshold=3)
    Traceback (most recent call last):
    nextpatient.errors.SettingsError: there is no setting 'treshold': did you mean 'threshold'?
    """

    value: str | None = Field(
        None, description="Column of results. By default 'value', or the only column."
    )
    comparator: str | None = Field(
        None, description="Column of <, <=, =, >= and >, or of OMOP's operator concepts."
    )
    missing_values: Annotated[tuple[str, ...], BeforeValidator(_as_codes)] = Field(
        (), description="More codes that mean a missing result, such as -999."
    )
    key: Names = Field((), description="Column that names independent streams.")
    unit: str | None = Field(None, description="Column of units.")
    time: str | None = Field(None, description="Column of times. Files are taken in its order.")
    id: str | None = Field(None, description="Column that identifies a result across resends.")
    result_status: str | None = Field(
        None, description="Column that says final, preliminary, corrected or withdrawn."
    )
    version: str | None = Field(
        None, description="Column that orders the versions of one result: a number or a time."
    )
    result_origin: str | None = Field(
        None, description="Column of the further ids and stamps that HL7 and FHIR results have."
    )
    patient: str | None = Field(
        None,
        description="Column of patients, for each one's own forecast, the monitor and compare.",
    )
    adjust_for: Names = Field(
        (),
        description="Columns of case mix, such as ward or clinic, that the monitor, a patient's "
        "forecast and compare allow for.",
    )
    strict: bool = Field(False, description="Stop at a row that would be invalid.")
    columns: Names = Field((), description="Emit and compute only these columns.")
    overrides: dict[str, dict[str, Any]] = Field(
        {}, description="Model and monitor settings by value of the first key."
    )

    @classmethod
    def parse(cls, /, **settings: Any) -> Self:
        """Validate settings, or raise a `SettingsError` that gives the remedy."""
        try:
            return cls(**settings)
        except ValidationError as error:
            raise SettingsError(_explain(error, cls.model_fields)) from None

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], /, **settings: Any) -> Self:
        """Read a TOML file. Keyword arguments beat the file."""
        try:
            written = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SettingsError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise SettingsError(f"{path} is not TOML in UTF-8: {error}") from None
        try:
            return cls.parse(**_overlaid(written, settings))
        except SettingsError as error:
            source = f"{path}, with the settings given beside it" if settings else path
            raise SettingsError(f"{source}: {error}") from None

    def given(self) -> dict[str, Any]:
        """The settings that differ from their defaults, as keyword arguments."""
        return self.model_dump(exclude_defaults=True)

    def replace(self, **changes: Any) -> Self:
        """These settings with some changed."""
        return self.parse(**_overlaid(self.given(), changes))

    @_lazy
    def streams(self) -> dict[str | None, StreamSettings]:
        """The settings of each overridden first key, after those of all others under None."""
        shared = {name: getattr(self, name) for name in StreamSettings.model_fields}
        streams: dict[str | None, StreamSettings] = {None: StreamSettings(**shared)}
        for key, changes in self.overrides.items():
            try:
                streams[key] = StreamSettings(**_overlaid(shared, changes))
            except ValidationError as error:
                reason = _explain(error, StreamSettings.model_fields)
                raise ValueError(f"in the overrides of {key!r}, {reason}") from None
            inherited = [n for n in _ON_SCALE if getattr(streams[key], n) is not None]
            inherited = [name for name in inherited if name not in changes]
            if inherited and streams[key].power != self.power:
                raise ValueError(
                    f"the overrides of {key!r} change the transform, but {inherited[0]} is on the "
                    "scale of the other keys: give it in these overrides too, or only in theirs"
                )
        return streams

    def stream(self, first_key: str | None = None) -> StreamSettings:
        """The settings in force for a value of the first key."""
        return self.streams.get(first_key) or self.streams[None]

    def overridden(self, name: str) -> list[str]:
        """The values of the first key whose overrides change a setting."""
        if name not in StreamSettings.model_fields:
            return []
        shared = getattr(self, name)
        return [key for key in self.overrides if getattr(self.streams[key], name) != shared]

    def anywhere(self, name: str) -> bool:
        """Whether a setting is set, for any key."""
        owners = self.streams.values() if name in StreamSettings.model_fields else [self]
        values = (getattr(owner, name) for owner in owners)
        return any(
            value is not None and value is not False and value not in ((), "") for value in values
        )

    @_lazy
    def available(self) -> tuple[str, ...]:
        """Names of all the columns that these settings can give."""
        return tuple(c.name for c in COLUMNS.values() if all(map(self.anywhere, c.needs)))

    @_lazy
    def emitted(self) -> tuple[str, ...]:
        """Names of the emitted columns, in order."""
        return self.columns or tuple(name for name in self.available if COLUMNS[name].usual)

    def checked(self, columns: str | Iterable[str]) -> tuple[str, ...]:
        """Some names, if these settings can emit such columns."""
        names, available = tuple(_as_names(columns)), self.available  # Checks the overrides too.
        for name in names:
            if name not in COLUMNS:
                raise SettingsError(_unknown("emitted column", name, COLUMNS))
            if name not in available:
                unset = next(each for each in COLUMNS[name].needs if not self.anywhere(each))
                raise SettingsError(f"the column {name} needs {unset}: set it too")
        return names

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.overrides and not self.key:
            raise ValueError("overrides go by the value of the first key: set key too")
        if self.result_status and not self.id:
            raise ValueError("result_status needs id, to find the result that a row corrects")
        if self.value in self.key:
            raise ValueError(f"{self.value!r} cannot be both value and key")
        for setting in ("key", "adjust_for", "columns"):
            if len(set(names := getattr(self, setting))) < len(names):
                raise ValueError(f"{setting} names a column twice: name each once")
        self.checked(self.columns)
        return self


def _overlaid(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    changed = {name for name, value in changes.items() if value != base.get(name)}
    chosen = (name for name in changed if changes[name] is not None)
    replaced = {other for name in chosen for other in _REPLACES.get(name, ())}
    if changes.get("monitor") is False:
        replaced.add("restart_on_alarm")
    merged = {name: value for name, value in base.items() if name not in replaced} | changes
    old, new = base.get("overrides"), changes.get("overrides")
    if old and new and all(isinstance(each, dict) for each in (old, new)):
        merged["overrides"] = old | new
        for key in old.keys() & new.keys():
            if isinstance(old[key], dict) and isinstance(new[key], dict):
                merged["overrides"][key] = _overlaid(old[key], new[key])
    return merged


def _unknown(what: str, name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1, cutoff=0.5)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return f"there is no {what} {name!r}: {remedy}"


def _explain(error: ValidationError, fields: Mapping[str, object]) -> str:
    fault = error.errors()[0]
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        if name in Settings.model_fields:
            return f"{name} is the same for every key: move it to the top of the config"
        if name in _SQUARED:
            return f"there is no setting {name!r}: give its square as {_SQUARED[name]}"
        return _unknown("setting", name, fields)
    if name.startswith("valid_range") and fault["type"] in ("missing", "too_long"):
        return "valid_range is two numbers: the lowest possible result, then the highest"
    if name.endswith("[key]"):
        return f"the keys of {fault['loc'][0]} are text: write {fault['input']!r} in quotes"
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{name} cannot be {fault['input']!r}: {reason}" if name else reason
