"""The forecast that stood before each row, as a distribution, from what the rows emitted."""

from collections.abc import Mapping

import numpy as np

from nextpatient.engine.streams import Streams
from nextpatient.model.distribution import Distribution
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings
from nextpatient.trials.prior import posteriors

_STUDENT = ("previous_mean", "previous_scale", "previous_df")
_MOMENTS = ("weight_before", "mean_before", "squares_before")


def previous_columns(streams: Streams) -> tuple[str, ...]:
    """What the streams must emit for `previous_forecasts`."""
    return _STUDENT + _MOMENTS if streams.models.features.mixed else _STUDENT


def previous_forecasts(settings: StreamSettings, columns: Mapping[str, Floats]) -> Distribution:
    """The forecast, on the model's scale, before each of some rows that share these settings."""
    if len(settings.prior_components) > 1:
        return posteriors(settings, *(columns[name] for name in _MOMENTS)).next_result.modelled
    centres, scales, dfs = (columns[name][:, None] for name in _STUDENT)
    return Distribution(np.broadcast_to(1.0, dfs.shape), centres, scales, dfs)
