"""Between reported units and the model's scale.

`power` is the Box-Cox λ: 0 for the log scale, and NaN for results taken as they are. Kernels hold
x^λ/λ and leave Box-Cox's −1/λ to `offset`, since it would swallow the digits of a small x^λ.
The functions of arrays at the end use the usual (x^λ − 1)/λ, and None where there is no transform.
"""

import math
from typing import Any

import numpy as np

from nextpatient.model.elementary import exp, log
from nextpatient.model.marks import formula


@formula
def to_model(x: float, power: float) -> float:
    """A reported value on the model's scale; NaN if it has no place there."""
    logarithm = log(x) if (x > 0.0) & (x < math.inf) else math.nan
    y = logarithm if power == 0.0 else exp(power * logarithm) / power
    return x if math.isnan(power) else y


@formula
def to_reported(y: float, power: float) -> float:
    """The reverse of `to_model`. Beyond the scale's end it gives that end, 0 or infinity."""
    raised = power * y
    x = exp(y if power == 0.0 else log(0.0 if raised < 0.0 else raised) / power)
    return y if math.isnan(power) else x


@formula
def log_slope(x: float, power: float) -> float:
    """ln of the slope of `to_model`, which turns a density into one of reported values."""
    return 0.0 if math.isnan(power) else (power - 1.0) * log(x)


def offset(power: float) -> float:
    """What to add to a mean that kernels hold, for the usual (x^λ − 1)/λ."""
    return 0.0 if math.isnan(power) or power == 0.0 else -1.0 / power


def on_model_scale(reported: Any, power: float | None) -> Any:
    """Reported values on the scale of emitted means. Any up to 0 are at that scale's lower end."""
    if power is None:
        return reported
    from scipy import special

    return special.boxcox(np.maximum(reported, 0.0), power)


def in_reported_units(modelled: Any, power: float | None) -> Any:
    """The reverse of `on_model_scale`. Beyond the scale's end it gives that end, 0 or infinity."""
    if power is None:
        return modelled
    from scipy import special

    with np.errstate(all="ignore"):
        beyond = np.multiply(power, modelled) <= -1.0
    return np.where(beyond, 0.0 if power > 0 else math.inf, special.inv_boxcox(modelled, power))[()]
