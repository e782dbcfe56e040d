"""Settings as the numbers that kernels take: one model for each override, and the default."""

import math
from collections.abc import Callable, Collection
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from nextpatient.engine.layout import BLOCK, MODEL, WORK
from nextpatient.engine.step import describe
from nextpatient.errors import SettingsError
from nextpatient.model import scale
from nextpatient.model.elementary import exp
from nextpatient.model.monitor.evidence import alarm_limit
from nextpatient.model.types import Records
from nextpatient.settings import COLUMNS, Settings, StreamSettings


class Models:
    """The models of an updater, and the scratch blocks in which they are worked."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.streams = tuple(settings.streams.values())
        self.index = {key: index for index, key in enumerate(settings.streams)}
        self._lookalikes = {_plainly(key): key for key in settings.overrides}
        self.records: Records = np.zeros(len(self.streams), MODEL)
        for record, stream in zip(self.records, self.streams, strict=True):
            for name, number in _numbers(stream).items():
                record[name] = number
        self.describe: Callable[..., tuple[Any, ...]] = describe.quickening(self, "describe")

    def of_key(self, first_key: str) -> int:
        """The model of a value of the first key."""
        if first_key not in self.index and (meant := self._lookalikes.get(_plainly(first_key))):
            raise SettingsError(
                f"the key {first_key!r} would miss the overrides of {meant!r}, as case and spaces "
                "count. Spell the override as the data do, or give each key one of its own"
            )
        return self.index.get(first_key, 0)

    def block(self, columns: Collection[str]) -> Records:
        """A scratch block that does the work of these columns and no other."""
        block = np.zeros(1, BLOCK)
        block["p_exceed"] = math.nan  # `advance_one` returns it, wanted or not.
        for work, served in WORK.items():
            block[f"wants_{work}"] = any(name in columns for name in served)
        block["transformed"] = any(stream.power is not None for stream in self.streams)
        block["learned"] = any(stream.variance is None for stream in self.streams)
        return block

    @cached_property
    def full_block(self) -> Records:
        """A block for every column."""
        return self.block(COLUMNS)


def _plainly(key: str) -> str:
    return "".join(key.casefold().split())


def _numbers(stream: StreamSettings) -> dict[str, float]:
    power = math.nan if stream.power is None else stream.power
    offset = scale.offset(power)
    prior_n = stream.prior_weight
    if stream.variance is None:
        variance_df = stream.variance_df or 0.0
        prior_df = variance_df - (0.0 if prior_n else 1.0)
        prior_squares = variance_df * (stream.variance_guess or 0.0)
    else:
        prior_df, prior_squares = math.inf, stream.variance
    if math.isinf(prior_n) or math.isinf(prior_squares):
        raise SettingsError("the prior is too strong to compute with: give it less weight")
    lowest, highest = stream.valid_range or (-math.inf, math.inf)
    return {
        "prior_n": prior_n,
        "prior_mean": 0.0 if stream.prior_mean is None else stream.prior_mean - offset,
        "prior_df": prior_df,
        "prior_squares": prior_squares,
        "decay": exp(-math.log(2) / stream.half_life) if stream.half_life else 1.0,
        "power": power,
        "offset": offset,
        "threshold": _on_scale(stream.threshold, power),
        "lower_threshold": _on_scale(stream.lower_threshold, power),
        "level_z": abs(NormalDist().inv_cdf((1 - stream.level) / 2)),
        "outlier_tail": (1 - stream.outlier_level) / 2,
        "lowest": lowest,
        "highest": highest,
        "alarm_scale": 1 / alarm_limit(stream.false_alarm_every) if stream.monitor else 0.0,
        "restart": stream.restart_on_alarm,
    }


def _on_scale(limit: float | None, power: float) -> float:
    if limit is None or math.isnan(power):
        return math.nan if limit is None else limit
    with np.errstate(all="ignore"):
        return scale.to_model(np.float64(limit), np.float64(power))
