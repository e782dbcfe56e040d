"""Which results the forecasts rest on, once the monitor has found a change.

The Normal model goes on learning from every result. The calibrated forecast starts again from the
results since the change, with moments of its own. What it had before is kept aside, and is taken
up again if the stream recovers.
"""

import numpy as np

from nextpatient.model.calibration import COUNTS, TABLE
from nextpatient.model.censoring import beyond
from nextpatient.model.conjugate import Moments, fade, keep, moments_of, pool
from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import ABOVE, EXACT, Record

_MOMENTS = [("weight", "<f8"), ("mean", "<f8"), ("squares", "<f8")]

REGIME = np.dtype(
    [
        ("apart", "<i8"),  # Whether these moments are in use, as they are from the first alarm on.
        ("restarted", "<i8"),  # How many results came before the Normal model last began afresh.
        *_MOMENTS,
    ]
)

SET_ASIDE = np.dtype([("counts", COUNTS), ("table", TABLE), *_MOMENTS])
"""The calibrated forecast as it was when the standing drift was found."""


@formula
def current_moments(regime: Record, of_model: Moments) -> Moments:
    """The moments of the results since the last change, given those of all results."""
    return moments_of(regime) if regime["apart"] else of_model


@routine
def follow(regime: Record, decay: float, y: float, kind: int) -> None:
    """Learn a result. A censored one counts as its mean and variance beyond its limit."""
    weight, mean, squares = moments_of(regime)
    variance = 0.0
    if kind != EXACT and squares > 0.0:
        y, variance = beyond(y, 1.0 if kind == ABOVE else -1.0, mean, sqrt(squares / weight))
    keep(regime, pool(fade(moments_of(regime), decay), (1.0, y, variance)))


@formula
def as_faded(moments: Moments, decay: float) -> Moments:
    """Moments of unfaded results, with the weight that fading would have left them."""
    if decay == 1.0 or moments[0] == 0.0:
        return moments
    return fade(moments, (1.0 - exp(moments[0] * log(decay))) / ((1.0 - decay) * moments[0]))
