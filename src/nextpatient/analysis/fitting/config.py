"""Fitted settings as a commented TOML config."""

import math
import os
import re
import textwrap
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from nextpatient.analysis.fitting.groups import Groups, Model
from nextpatient.analysis.fitting.search import FEWEST_RESULTS, KeyFit, Search
from nextpatient.analysis.results import Results, without
from nextpatient.errors import InputError
from nextpatient.settings import Settings, StreamSettings
from nextpatient.updater.atomic import replacing

WORTH = 10.0
_FEW_WRONG_UNITS = 10
_NEEDS = f"a fit takes {FEWEST_RESULTS} results of one key that are not all alike"
_REFITTED = (*Model._fields, "variance", "prior_variance", "prior_mixture", "robust_weight")


@dataclass(frozen=True)
class Fit:
    """What `fit` chose. Printing it gives `toml`.

    Attributes
    ----------
    toml : str
        A config that `replay`, `check` and `from_config` take as it is.
    keys : list of KeyFit
        The figures behind it, for each value of the first key.
    """

    toml: str
    keys: list[KeyFit] = field(repr=False)

    @cached_property
    def settings(self) -> Settings:
        """The config as settings, for `ConjugateNormalUpdater`, `read` and `check`."""
        return Settings.parse(**tomllib.loads(self.toml))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the config to a file, which appears whole or not at all."""
        with replacing(path) as file:
            file.write(self.toml.encode())

    def __str__(self) -> str:
        return self.toml


def _refuse_stray_units(results: Results) -> None:
    """A config pins each stream's unit, so a stray first row must not be what decided it."""
    streams = results.updater.streams
    in_other_units = results.counts.having(["wrong_unit"])
    for slot in in_other_units.nonzero()[0].tolist():
        wrong = in_other_units[slot]
        count = results.updater.forecast(results.key(slot) or None).n or 0
        if not streams.model_of(slot).settings.expected_unit and wrong > max(
            count, _FEW_WRONG_UNITS
        ):
            raise InputError(
                f"the first of {' / '.join(results.key(slot)) or 'the results'} is in "
                f"{streams.unit_of(slot)}, but {wrong:,} are in another unit, "
                f"against {count:,} in that one: set expected_unit, and unit_factors "
                "for the others"
            )


def fit_results(results: Results, worth: float = WORTH) -> Fit:
    """Fit gathered results. `nextpatient.fit` describes the arguments."""
    _refuse_stray_units(results)
    old = results.settings
    groups = Groups(results)
    fits = []
    if groups.names:
        streams = map(old.stream, groups.names)
        limits = [min(_given(s.threshold), _given(s.lower_threshold)) for s in streams]
        fits = Search(groups, limits, worth).run()
    if not any(each.model for each in fits):
        raise InputError(f"there is nothing to fit: {_NEEDS}")

    kept = without(old, _REFITTED)
    shared: dict[str, Any] = kept.given() | {"key": old.key}
    overrides = shared.pop("overrides", {})
    if old.patient in old.key:  # Each stream is one patient, so a table of patients is waste.
        del shared["patient"]
        shared["columns"] = tuple(name for name in old.columns if not name.startswith("patient_"))
    lines = [*_heading(results, replaced=kept.given() != old.given())]
    lines += _assignments({name: value for name, value in shared.items() if value != ()})
    by_name = {each.name: each for each in fits}
    for name in sorted(by_name.keys() | overrides.keys(), key=str):
        fit, stream = by_name.get(name), old.stream(name)
        lines += [""] if name is None else ["", f"[overrides.{_toml_key(name)}]"]
        lines += _assignments(overrides.get(name, {}))
        if fit and fit.model:
            lines += _fitted(fit, fit.model, stream)
        else:
            lines += _comment(f"Left as it was, with n = {fit.n if fit else 0:,}: {_NEEDS}.")
            lines += _assignments(stream.model_dump(include={*_REFITTED}, exclude_defaults=True))
    return Fit("\n".join(lines) + "\n", fits)


def _given(limit: float | None) -> float:
    return math.inf if limit is None else limit


def _heading(results: Results, replaced: bool) -> Iterator[str]:
    rows = ", ".join(f"{count:,} {status}" for status, count in results.statuses.items())
    text = f"Written by `nextpatient fit`. Rows: {rows}. "
    if replaced:
        text += (
            "The scales, half-lives, variances and priors that it was given were chosen afresh. "
        )
    yield from _comment(
        f"{text}Priors are on the scale of their transform. Thresholds are in reported units. "
        "Run `nextpatient check` with this config, at best on later results."
    )


def _fitted(fit: KeyFit, model: Model, stream: StreamSettings) -> Iterator[str]:
    text = f"From {fit.n:,} results{f' of {fit.streams:,} streams' * (fit.streams > 1)}. "
    if model.transform != "none" or model.half_life:
        text += f"The log score gains {fit.gain:.2g} a result on no transform and no forgetting."
    else:
        text += (
            f"No {'transform or ' if fit.positive else ''}half_life forecast them clearly better."
        )
    if not fit.positive:
        text += " No transform was tried, since results or thresholds go down to 0 or below."
    elif fit.zeros and model.transform != "none":
        text += f" A result of 0 is invalid on this scale, and the history has {fit.zeros:,}."
    if fit.zeros and (model.transform != "none" or not fit.positive):
        text += " If a 0 stands for a limit, report it as one, such as <0.1."
    yield from _comment(text)
    yield from _assignments({"transform": model.transform, "half_life": model.half_life})
    if model.prior_mean is None or model.prior_n is None or model.variance_guess is None:
        yield from _comment(
            "No prior: the streams differ in unit. Set expected_unit, and fit again."
        )
        return
    if fit.units and stream.expected_unit is None:
        yield from _comment("The unit that the prior is in.")
        yield from _assignments({"expected_unit": min(fit.units)})
    yield from _comment(_of_prior(fit, model))
    places = 3 - math.floor(math.log10(fit.within) / 2)  # A thousandth of an sd.
    yield from _assignments(
        {
            "prior_mean": round(model.prior_mean, places),
            "prior_n": float(f"{model.prior_n:.4g}"),
            "variance_guess": float(f"{model.variance_guess:.4g}"),
            "variance_df": model.variance_df,
        }
    )


def _of_prior(fit: KeyFit, model: Model) -> str:
    text = f"A prior worth {model.variance_df:g} results"
    if model.prior_n == model.variance_df:
        return f"{text}."
    reason = "the streams' means differ" if fit.streams > 1 else "the level moves"
    return f"{text}, but only {model.prior_n:.2g} for the mean, since {reason}."


@lru_cache(64)  # Most keys have the same ones.
def _comment(text: str) -> list[str]:
    """Comments hold figures and fixed words, and never text from the data."""
    return textwrap.wrap(text, 96, initial_indent="# ", subsequent_indent="# ")


def _assignments(settings: Mapping[str, Any]) -> list[str]:
    given = ((name, value) for name, value in settings.items() if value is not None)
    return [f"{_toml_key(name)} = {_toml(value)}" for name, value in given]


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any) -> str:
    if isinstance(value, str):
        escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08X}" for c in value)
        return f'"{"".join(escaped)}"'
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_assignments(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return repr(float(value)).removesuffix(".0")
