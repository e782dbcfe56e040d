"""Settings as the numbers that kernels take: the default model, and one for each override."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextpatient.errors import SettingsError
from nextpatient.model import scale
from nextpatient.model.calibration import Calibrating
from nextpatient.model.censoring import Learning
from nextpatient.model.elementary import exp
from nextpatient.model.mixture import Mixture
from nextpatient.model.monitor.lanes import alarm_limit, watched_kinds
from nextpatient.model.monitor.life import Rule
from nextpatient.model.plausibility import Screening
from nextpatient.model.types import Integers, dtype_of
from nextpatient.settings import Settings, StreamSettings


class Numbers(Learning, Screening, Calibrating, Rule):
    """A stream's settings. Means and thresholds are on the scale that kernels hold."""

    offset: float
    threshold: float
    lower_threshold: float
    level: float
    level_z: float
    outlier_tail: float
    lowest: float  # These four are in reported units.
    highest: float
    upper_limit: float
    lower_limit: float
    screened: float
    calibrate: float
    restart: float
    mixture: Mixture


MODEL = dtype_of(Numbers)
PARAMETERS = tuple(name for name in MODEL.names or () if name != "mixture")


class Features(NamedTuple):
    """All that decides which code an updater's columns need."""

    columns: tuple[str, ...]
    """Those that the settings make available."""
    learned: bool
    transformed: bool
    mixed: bool

    @property
    def switches(self) -> dict[str, str]:
        """The code for each `Switch` that a column's function may take."""
        return {"learned": str(self.learned or None), "transformed": str(self.transformed or None)}


class Model(NamedTuple):
    """The settings in force for some streams, and the same as numbers."""

    number: int
    settings: StreamSettings
    numbers: dict[str, float]
    emitted: tuple[str, ...]


class Models:
    """The models of an updater, numbered from 0 for the default.

    Attributes
    ----------
    each, records
        Each `Model`, and its numbers as a record for the kernels.
    index : dict
        The model of each first key that has overrides, and that of all others under None.
    """

    def __init__(self, settings: Settings) -> None:
        streams = settings.streams.values()
        self.each = [
            Model(at, stream, _numbers(stream, settings), settings.emitted)
            for at, stream in enumerate(streams)
        ]
        self.index = {key: index for index, key in enumerate(settings.streams)}
        self.records: Any = np.zeros(len(self.each), MODEL)
        for record, model in zip(self.records, self.each, strict=True):
            _fill(record, model)
        self.features = Features(
            settings.available,
            learned=any(stream.variance is None for stream in streams),
            transformed=any(stream.power is not None for stream in streams),
            mixed=any(len(stream.prior_components) > 1 for stream in streams),
        )
        self._overrides = {_plainly(key): key for key in settings.overrides}

    def of(self, first_keys: list[str], chosen: Integers) -> NDArray[np.uint32]:
        """The model of each of some streams, given which of some first keys each has."""
        return np.array([self.index.get(first, 0) for first in first_keys], np.uint32)[chosen]

    def just_missed(self, first_key: str) -> str | None:
        """The key of any overrides that this one differs from only in case or spaces."""
        return None if first_key in self.index else self._overrides.get(_plainly(first_key))


def _plainly(key: str) -> str:
    return "".join(key.casefold().split())


def _numbers(stream: StreamSettings, settings: Settings) -> dict[str, float]:
    power = math.nan if stream.power is None else stream.power
    offset = scale.offset(power)
    prior_n, prior_mean = _single_prior(stream)
    if math.inf in (stream.prior_squares, *(n for *_, n in stream.prior_components)):
        raise SettingsError("the prior is too strong to compute with: give it less weight")
    lowest, highest = stream.valid_range or (-math.inf, math.inf)
    kinds = watched_kinds(stream.watch)
    limit = alarm_limit(stream.false_alarm_every, kinds, stream.restart_on_alarm)
    return {
        "prior_n": prior_n,
        "prior_mean": prior_mean - offset if prior_n else 0.0,
        "prior_df": stream.prior_df,
        "prior_squares": stream.prior_squares,
        "decay": exp(-math.log(2) / stream.half_life) if stream.half_life else 1.0,
        "power": power,
        "offset": offset,
        "threshold": _on_scale(stream.threshold, power),
        "lower_threshold": _on_scale(stream.lower_threshold, power),
        "level_z": abs(NormalDist().inv_cdf((1 - stream.level) / 2)),
        "outlier_tail": (1 - stream.outlier_level) / 2,
        "lowest": lowest,
        "highest": highest,
        "upper_limit": _on_scale(stream.threshold, math.nan),
        "lower_limit": _on_scale(stream.lower_threshold, math.nan),
        "level": stream.level,
        "variance": stream.variance or 0.0,
        "screened": not stream.learn_implausible,
        "calibrate": stream.calibrate,
        "watched": kinds,
        "alarm_limit": limit if stream.monitor else 0.0,
        "restart": stream.restart_on_alarm,
        "adjusted": bool(settings.adjust_for),
        "followed": bool(settings.patient),
        "allowable": stream.allowance[0],
        "allowable_share": stream.allowance[1],
    }


def _single_prior(stream: StreamSettings) -> tuple[float, float]:
    """The κ₀ and mean of the prior that the stages use, as to impute a censored result.

    For a mixture it is a vague stand-in, so that a component that is wrong cannot sway the moments.
    """
    weights, means, ns = np.array(stream.prior_components).T
    return float(ns[0] if len(ns) == 1 else min(1.0, *ns)), float(weights @ means)


def _fill(record: Numbers, model: Model) -> None:
    for name in PARAMETERS:
        record[name] = model.numbers[name]  # type: ignore[literal-required]
    weights, means, ns = np.array(model.settings.prior_components).T
    mixture, size = record["mixture"], len(ns)
    mixture["size"], mixture["weights"][:size], mixture["ns"][:size] = size, weights, ns
    mixture["means"][:size] = means - record["offset"]
    mixture["df"], mixture["squares"] = record["prior_df"], record["prior_squares"]


def _on_scale(limit: float | None, power: float) -> float:
    if limit is None or math.isnan(power):
        return math.nan if limit is None else limit
    with np.errstate(all="ignore"):
        return scale.to_model(np.float64(limit), np.float64(power))
