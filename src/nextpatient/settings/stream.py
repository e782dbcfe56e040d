"""Settings of one stream's model and monitor: those that `overrides` can change by key."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def _in_order(names: Any) -> Any:
    return sorted(set(names), key=str) if isinstance(names, list | tuple | set) else [names]


Bound = Annotated[float, BeforeValidator(_not_a_switch)]
Number = Annotated[Bound, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Mass = Annotated[Number, Field(gt=0, lt=1)]

_SMALLEST_POWER, _LARGEST_POWER = 1e-4, 10.0
MOST_COMPONENTS = 8


class Component(BaseModel):
    """One Normal of a `prior_mixture`. Its width is a variance, or how many results it is worth.

    If it has both, the first serves a known variance, and the second a learned one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    weight: Positive
    mean: Number
    variance: Positive | None = None
    n: Positive | None = None


class StreamSettings(BaseModel):
    """The model, limits and monitor of one stream of results."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    threshold: Number | None = Field(None, description="Limit for p_exceed, in reported units.")
    lower_threshold: Number | None = Field(
        None, description="Limit for p_below, in reported units."
    )
    variance: Positive | None = Field(
        None, description="Known variance of results. Learned if not given."
    )
    prior_mean: Number | None = Field(
        None, description="Prior guess at the mean. Goes with prior_variance or prior_n."
    )
    prior_variance: Positive | None = Field(
        None, description="Variance of the prior on the mean. Needs variance."
    )
    prior_n: Positive | None = Field(None, description="How many results prior_mean is worth.")
    prior_mixture: tuple[Component, ...] | None = Field(
        None, description="A mixed prior on the mean: each part's weight, mean, and variance or n."
    )
    robust_weight: Mass | None = Field(
        None, description="Weight of a vague part, worth one result, that is added to the prior."
    )
    variance_guess: Positive | None = Field(
        None, description="Prior guess at a learned variance. Goes with variance_df."
    )
    variance_df: Positive | None = Field(
        None, description="How many results variance_guess is worth."
    )
    half_life: Positive | None = Field(
        None, description="A result's weight halves after this many more of its key."
    )
    transform: Literal["none", "log"] | Number = Field(
        "none", description="Scale of the model, its priors, means and sds: log or a Box-Cox power."
    )
    level: Mass = Field(0.95, description="Mass of the forecast between lower and upper.")
    outlier_level: Mass = Field(0.9973, description="Mass outside which a result is an outlier.")
    valid_range: tuple[Bound, Bound] | None = Field(
        None, description="Lowest and highest possible result. Others are invalid."
    )
    expected_unit: str | None = Field(
        None, description="The stream's unit. That of its first usable result if not given."
    )
    unit_factors: dict[str, Positive] = Field(
        {}, description="For each other unit, the factor that converts it to expected_unit."
    )
    calibrate: bool = Field(
        True, description="Keep the calibrated forecast, which follows how results really fall."
    )
    learn_implausible: bool = Field(
        False, description="Let the Normal model learn from a value that would be implausible."
    )
    monitor: bool = Field(False, description="Watch for drift.")
    false_alarm_every: Annotated[Number, Field(ge=50, le=1e9)] = Field(
        10_000, description="Mean number of results of a stable stream between false alarms."
    )
    watch: Annotated[
        tuple[Literal["level", "spread"], ...], BeforeValidator(_in_order), Field(min_length=1)
    ] = Field(("level", "spread"), description="Which changes raise an alarm.")
    allowable_bias: Positive | str | None = Field(
        None, description='The smallest shift that matters: in reported units, or as "5%".'
    )
    restart_on_alarm: bool = Field(
        False, description="After an alarm, rebuild the Normal model from the change onwards."
    )

    @property
    def power(self) -> float | None:
        """The Box-Cox power: 0 for the log scale, and None where results are taken as they are."""
        if isinstance(self.transform, str):
            return 0.0 if self.transform == "log" else None
        return self.transform

    @property
    def allowance(self) -> tuple[float, float]:
        """`allowable_bias` in reported units, and as a share of a result. One or both are 0."""
        bias = self.allowable_bias or 0.0
        return (0.0, float(bias[:-1]) / 100) if isinstance(bias, str) else (bias, 0.0)

    @property
    def prior_weight(self) -> float:
        """κ₀: how many results the prior on the mean is worth, however it was given."""
        if self.variance and self.prior_variance:
            return self.variance / self.prior_variance
        return self.prior_n or 0.0

    @property
    def has_prior(self) -> bool:
        """Whether the mean has a prior."""
        return self.prior_mean is not None or self.prior_mixture is not None

    @property
    def prior_components(self) -> tuple[tuple[float, float, float], ...]:
        """The weight, mean and κ₀ of each part of the prior on the mean. A flat one has κ₀ = 0."""
        parts = [(1.0, self.prior_mean or 0.0, self.prior_weight)]
        if self.prior_mixture:
            total = sum(part.weight for part in self.prior_mixture)
            parts = [
                (part.weight / total, part.mean, self._worth(part)) for part in self.prior_mixture
            ]
        if robust := self.robust_weight:
            centre = sum(weight * mean for weight, mean, _ in parts)
            parts = [(weight * (1 - robust), mean, n) for weight, mean, n in parts]
            parts.append((robust, centre, 1.0))
        return tuple(parts)

    @property
    def prior_df(self) -> float:
        """ν₀, less 1 where the mean has no prior. It is infinite for a known variance."""
        return math.inf if self.variance else (self.variance_df or 0.0) - (not self.has_prior)

    @property
    def prior_squares(self) -> float:
        """ν₀ times the guess at the variance, or the variance itself if that is known."""
        return self.variance or (self.variance_df or 0.0) * (self.variance_guess or 0.0)

    @field_validator("prior_mixture", mode="wrap")
    @classmethod
    def _usable_mixture(cls, value: Any, validate: Any) -> Any:
        try:
            parts = validate(value)
            if any(part.variance is None and part.n is None for part in parts or ()):
                raise ValueError
        except ValueError:
            raise ValueError(
                "give a list of parts, each with a positive weight, a mean, and either a positive "
                "variance (not an sd) or n"
            ) from None
        if parts is not None and not 1 <= len(parts) <= MOST_COMPONENTS:
            raise ValueError(f"give from 1 to {MOST_COMPONENTS} parts")
        if parts and abs(sum(part.weight for part in parts) - 1) > 0.015:
            raise ValueError("its weights must add up to 1")
        return parts

    @field_validator("allowable_bias", mode="plain")
    @classmethod
    def _usable_bias(cls, value: Any) -> Any:
        text = str(value).strip()
        try:
            size = float(text.removesuffix("%"))
        except ValueError:
            size = math.nan
        if value is not None and not 0 < size < math.inf:
            raise ValueError(
                'give a positive number in reported units, or a percentage such as "5%"'
            )
        return None if value is None else f"{size:.15g}%" if text.endswith("%") else size

    @field_validator("transform", mode="wrap")
    @classmethod
    def _usable_power(cls, value: Any, validate: Any) -> Any:
        try:
            power = validate(value)
        except ValueError:
            raise ValueError('give "none", "log" or a Box-Cox power such as 0.5') from None
        if isinstance(power, str) or _SMALLEST_POWER <= abs(power) <= _LARGEST_POWER:
            return power
        if power == 0:
            return "log"
        raise ValueError(f'give "log" or a power of size {_SMALLEST_POWER} to {_LARGEST_POWER:g}')

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_priors()
        self._check_mixture()
        self._check_limits()
        if self.unit_factors and self.expected_unit is None:
            raise ValueError("unit_factors needs expected_unit, the unit that they convert to")
        if self.restart_on_alarm and not self.monitor:
            raise ValueError("restart_on_alarm needs alarms: set monitor too")
        return self

    def _worth(self, part: Component) -> float:
        """A part's κ₀, or 0 if nothing says how its variance compares with that of results."""
        if part.n and not (self.variance and part.variance):
            return part.n
        return (self.variance or self.variance_guess or 0.0) / (part.variance or 1.0)

    def _check_priors(self) -> None:
        weights = [name for name in ("prior_variance", "prior_n") if getattr(self, name)]
        if len(weights) == 2:
            raise ValueError("prior_variance and prior_n both weigh the prior: give only one")
        if self.prior_variance and not self.variance:
            raise ValueError(
                "prior_variance needs a known variance: give variance too, or use prior_n "
                "(how many results the prior is worth) to have the variance learned"
            )
        if weights and self.prior_mean is None:
            raise ValueError(f"{weights[0]} needs prior_mean: give it too")
        if self.prior_mean is not None and not weights:
            raise ValueError("prior_mean needs a weight: give prior_n or prior_variance too")
        if self.variance and (self.variance_guess or self.variance_df):
            raise ValueError(
                "variance is known, but variance_guess and variance_df are a prior for "
                "learning it: give one or the other"
            )
        if (self.variance_guess is None) != (self.variance_df is None):
            raise ValueError("variance_guess and variance_df go together: give both")

    def _check_mixture(self) -> None:
        if self.prior_mixture and self.prior_mean is not None:
            raise ValueError("prior_mixture and prior_mean are both priors on the mean: give one")
        if self.robust_weight and not self.has_prior:
            raise ValueError("robust_weight needs a prior: give prior_mixture or prior_mean too")
        if self.monitor and len(self.prior_components) > 1:
            name = "robust_weight" if self.robust_weight else "prior_mixture"
            raise ValueError(
                f"monitor cannot go with {name}, since an alarm's chances would not be the "
                "mixture's: leave one of them out"
            )
        if not all(map(self._worth, self.prior_mixture or ())):
            raise ValueError(
                "a variance in prior_mixture needs a known variance or a variance_guess. Or give "
                "each part an n, as prior_from_studies does if it has the studies' n or sd"
            )

    def _check_limits(self) -> None:
        low, high = self.valid_range or (-math.inf, math.inf)
        if not low < high:
            raise ValueError("valid_range is the lowest possible result, then the highest")
        upper, lower = self.threshold, self.lower_threshold
        if upper is not None and lower is not None and lower > upper:
            raise ValueError("lower_threshold is above threshold: swap them")
        for name, limit in (("threshold", upper), ("lower_threshold", lower)):
            if self.power is not None and limit is not None and limit <= 0:
                raise ValueError(
                    f"{name} must be positive with a transform: give it in reported units"
                )
