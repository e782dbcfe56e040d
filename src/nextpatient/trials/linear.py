"""The conjugate Normal linear model of two arms that share one variance.

    y = μ_arm + (x − x̄)·β + ε,      ε ~ N(0, σ²)

μ₁ and μ₂ are the arms' true means at the covariates' means x̄, and the arms' priors are on them.
The slopes β have a flat prior. Once they are integrated out, the likelihood, each component of the
prior and each of the posterior all have the form exp(−Q/2σ²), where

    Q = squares + (μ − m)ᵀ·Λ·(μ − m),      Λ = [[n₁ + link, −link], [−link, n₂ + link]]

`link` is 0 without covariates. With them it is negative, by what their imbalance costs. Bayes' rule
adds the prior's Q to that of the results:

    Λ = Λ₀ + Λ₁        m = m₁ + Λ⁻¹·Λ₀·(m₀ − m₁)        conflict = (m − m₁)ᵀ·Λ₁·(m₀ − m₁)

and the conflict adds to the squares and weighs the components, as it does for one mean.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from nextpatient.errors import SettingsError
from nextpatient.model.distribution import Distribution
from nextpatient.model.mixture import weights_of
from nextpatient.model.predictive import Predictive
from nextpatient.settings import StreamSettings
from nextpatient.trials.prior import Prior

EXACTLY = 1e30
"""The n of a mean that is known. Paired differences are one arm, beside a second that is fixed."""


class Evidence(NamedTuple):
    """The Q of some results, and what they add to ν. Each is a number, or an array for many."""

    first_n: Any
    first_mean: Any
    second_n: Any
    second_mean: Any
    link: Any
    squares: Any
    df: Any

    @classmethod
    def of_arms(cls, first: Any, second: Any) -> Self:
        """That of each arm's n, ȳ and S, with no covariates."""
        (n1, mean1, squares1), (n2, mean2, squares2) = first, second
        return cls(n1, mean1, n2, mean2, 0.0, squares1 + squares2, n1 + n2)


class Joint(NamedTuple):
    """What is known of both true means. The last axis of each array runs over the components.

    `heights` are the prior's weights times √|Λ₀|. `squares` leaves out the conflict, and is the
    variance itself if that is known, when `df` is infinite.
    """

    first_n: Any
    first_mean: Any
    second_n: Any
    second_mean: Any
    link: Any
    squares: Any
    df: Any
    conflict: Any
    heights: Any
    power: float | None

    @classmethod
    def of_settings(cls, first: StreamSettings, second: StreamSettings) -> Self:
        """The prior: a component for each pair of the arms' own."""
        for name in ("variance", "variance_guess", "variance_df"):
            if getattr(first, name) != getattr(second, name):
                raise SettingsError(
                    f"the arms share one variance here, but differ in {name}: give both the same"
                )
        one, other = Prior.of_settings(first), Prior.of_settings(second)
        rows, columns = np.indices((len(one.ns), len(other.ns))).reshape(2, -1)
        heights = [
            prior.weights * np.sqrt(prior.ns if stream.has_prior else 1.0)
            for prior, stream in ((one, first), (other, second))
        ]
        return cls(
            first_n=one.ns[rows],
            first_mean=one.means[rows],
            second_n=other.ns[columns],
            second_mean=other.means[columns],
            link=0.0,
            squares=first.prior_squares,
            df=first.prior_df - (not second.has_prior),
            conflict=0.0,
            heights=np.outer(*heights).ravel(),
            power=first.power,
        )

    @property
    def paired(self) -> bool:
        """Whether it is of patients' own differences."""
        return bool(np.all(self.second_n >= EXACTLY))

    @property
    def determinant(self) -> Any:
        """|Λ|, which is NaN while a mean is still unknown."""
        product = self.first_n * self.second_n
        determinant = product + self.link * (self.first_n + self.second_n)
        return np.where(determinant > 1e-12 * product, determinant, math.nan)

    def after(self, evidence: Evidence) -> Self:
        """The posterior, or one for each row of the evidence."""
        new = Evidence._make(np.asarray(each, np.float64)[..., None] for each in evidence)
        total = self._replace(
            first_n=self.first_n + new.first_n,
            second_n=self.second_n + new.second_n,
            link=self.link + new.link,
            squares=self.squares + new.squares * np.isfinite(self.df),
            df=self.df + new.df,
        )
        # A flat prior's mean is arbitrary, and a large gap from it would only cost digits.
        gap1 = (self.first_mean - new.first_mean) * (self.first_n > 0)
        gap2 = (self.second_mean - new.second_mean) * (self.second_n > 0)
        pull1 = self.first_n * gap1 + self.link * (gap1 - gap2)
        pull2 = self.second_n * gap2 - self.link * (gap1 - gap2)
        linked, determinant = total.link * (pull1 + pull2), total.determinant
        step1 = (total.second_n * pull1 + linked) / determinant
        step2 = (total.first_n * pull2 + linked) / determinant
        conflict = new.first_n * step1 * gap1 + new.second_n * step2 * gap2
        conflict += new.link * (step1 - step2) * (gap1 - gap2)
        return total._replace(
            first_mean=new.first_mean + step1,
            second_mean=new.second_mean + step2,
            conflict=self.conflict + conflict,
        )

    def combined(
        self, first: float, second: float, offset: float = 0.0, noise: float = 0.0
    ) -> Predictive:
        """The posterior of first·μ₁ + second·μ₂ + offset, plus an error of variance noise·σ².

        It is NaN while there is no forecast.
        """
        with np.errstate(all="ignore"):
            determinant, variances = self.determinant, self.squares
            if np.isfinite(self.df).all():
                variances = np.where(self.df > 0, self.squares + self.conflict, 0.0) / self.df
            heights = self.heights / np.sqrt(determinant)
            weights = weights_of(heights, self.conflict, variances, self.df)
            spread = first**2 * self.second_n + second**2 * self.first_n
            spread = (spread + (first + second) ** 2 * self.link) / determinant + noise
            null = np.where(variances * spread > 0, 0.0, math.nan)
            centres = first * self.first_mean + second * self.second_mean + offset + null
            sds = np.sqrt(variances) + null
        return Predictive(weights, centres, sds, 1 / spread, self.df + null, self.power)

    def difference(self, noise: float = 0.0) -> Distribution:
        """μ₁ − μ₂ on the model's scale, plus an error of variance noise·σ²."""
        return self.combined(1.0, -1.0, noise=noise).true_mean.modelled
