"""Random draws from a forecast, and the way between the model's scale and reported units."""

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nextpatient.errors import InputError
from nextpatient.model.types import Floats

if TYPE_CHECKING:
    from nextpatient.updater.forecast import Forecast

Seed: TypeAlias = "int | np.random.Generator | None"  # As text, which spares importing that.
Samples = dict[str, Floats]
"""Named arrays whose first axes are chain and draw, as `arviz.from_dict` takes a group."""


def on_model_scale(reported: Any, power: float | None) -> Any:
    """Reported values on the scale of emitted means. Any up to 0 are at that scale's lower end."""
    if power is None:
        return reported
    with np.errstate(divide="ignore", over="ignore"):
        logarithm = np.log(np.maximum(reported, 0.0))
        return np.expm1(power * logarithm) / power if power else logarithm


def in_reported_units(modelled: Any, power: float | None) -> Any:
    """The reverse of `on_model_scale`. Beyond the scale's end it gives that end, 0 or infinity."""
    if power is None:
        return modelled
    with np.errstate(divide="ignore", over="ignore"):
        return np.exp(np.log1p(np.maximum(power * modelled, -1.0)) / power if power else modelled)


def parameters_of(forecast: "Forecast") -> tuple[float, float, float, float]:
    """The posterior's m, s, κ and ν, in which σ² ~ νs²/χ²(ν) and μ | σ ~ N(m, σ²/κ)."""
    centre, of_mean, of_next = (
        forecast.posterior_mean,
        forecast.posterior_scale,
        forecast.predictive_scale,
    )
    if centre is None or of_mean is None or of_next is None or forecast.df is None:
        raise InputError("there is no forecast yet: give more results, or a prior")
    settings = forecast.settings
    if settings.power and math.ulp(centre) > 1e-6 * of_next:
        size = "larger" if settings.power < 0 else "smaller"
        raise InputError(
            f"on the Box-Cox scale {settings.power:g}, results of this size have too few digits "
            f"left to draw from: give them in a {size} unit"
        )
    kappa = settings.prior_weight + forecast.raw_weight
    return centre, of_mean * math.sqrt(kappa), kappa, forecast.df


def sample_posterior(forecast: "Forecast", shape: tuple[int, int], seed: Seed) -> Samples:
    """`posterior_draws` by name."""
    return dict(zip(("mu", "sigma"), posterior_draws(forecast, shape, seed), strict=True))


def sample_predictive(
    forecast: "Forecast", shape: tuple[int, int], size: int, seed: Seed
) -> Samples:
    """`predictive_draws` by name."""
    return {"result": predictive_draws(forecast, shape, size, seed)}


def posterior_draws(
    forecast: "Forecast", shape: tuple[int, ...], seed: Seed
) -> tuple[Floats, Floats]:
    """Independent draws of μ and σ, on the model's scale."""
    if min(shape) < 1:
        raise InputError("ask for at least one chain and one draw")
    centre, spread, kappa, df = parameters_of(forecast)
    random = np.random.default_rng(seed)
    sd = np.full(shape, spread)
    if df < math.inf:
        sd *= np.sqrt(df / np.maximum(random.chisquare(df, shape), 1e-300))
    return centre + sd / math.sqrt(kappa) * random.standard_normal(shape), sd


def predictive_draws(forecast: "Forecast", shape: tuple[int, ...], size: int, seed: Seed) -> Floats:
    """For each draw of μ and σ, `size` results that share them, in reported units."""
    if size < 1:
        raise InputError("ask for at least one result in each draw")
    random = np.random.default_rng(seed)
    mean, sd = posterior_draws(forecast, shape, random)
    modelled = mean[..., None] + sd[..., None] * random.standard_normal((*shape, size))
    reported: Floats = in_reported_units(modelled, forecast.settings.power)
    return reported
