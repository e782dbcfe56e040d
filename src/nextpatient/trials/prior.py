"""An arm's prior, what it becomes after whole arrays of summaries, and what it is worth."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nextpatient.model.conjugate import conflict, updated
from nextpatient.model.mixture import weights_of
from nextpatient.model.predictive import Predictive
from nextpatient.model.scale import offset
from nextpatient.model.types import Floats
from nextpatient.settings import StreamSettings

_GRID = np.linspace(-9, 9, 4001)  # In sds of each component.


class Prior(NamedTuple):
    """A mixture of conjugate priors on the model's scale, in the terms of `conjugate.posterior`.

    Each array has an element for each component. `squares` is the variance itself if that is known.
    """

    weights: Floats
    means: Floats
    ns: Floats
    df: float
    squares: Floats

    @classmethod
    def of_settings(cls, stream: StreamSettings) -> Self:
        """The prior before any result. It may be flat, in which case its n is 0."""
        weights, means, ns = np.array(stream.prior_components).T
        return cls(weights, means, ns, stream.prior_df, np.full_like(ns, stream.prior_squares))

    @classmethod
    def of_posterior(cls, posterior: Predictive) -> Self:
        """What is known now, as the prior for further results."""
        df = float(posterior.dfs[0])
        squares = posterior.sds**2 * (1.0 if df == math.inf else df)
        return cls(posterior.weights, posterior.centres, posterior.kappas, df, squares)

    def mirrored(self) -> Self:
        """The same prior for results whose signs are reversed."""
        return self._replace(means=-self.means)

    def after(
        self, n: ArrayLike, mean: ArrayLike, squares: ArrayLike = 0.0, power: float | None = None
    ) -> Predictive:
        """The posteriors after whole arrays of n, ȳ and S, which are NaN with no forecast yet."""
        n, mean, squares = (np.asarray(each, np.float64)[..., None] for each in (n, mean, squares))
        moments = n, mean, squares
        with np.errstate(all="ignore"):
            centres, kappas, dfs, variances, exists = updated(
                moments, self.ns, self.means, self.df, self.squares
            )
            heights = self.weights * np.sqrt(self.ns / kappas)
            if np.ptp(self.squares):  # The components have already seen some results.
                logs = np.log(heights) + self.df / 2 * np.log(self.squares / self.squares.min())
                heights = np.exp(logs - logs.max(axis=-1, keepdims=True))
            weights = weights_of(heights, conflict(moments, self.ns, self.means), variances, dfs)
            centres, sds, kappas, dfs = (
                np.where(exists.all(axis=-1, keepdims=True), each, math.nan)
                for each in (centres, np.sqrt(variances), kappas, dfs)
            )
        return Predictive(weights, centres, sds, kappas, dfs, power)

    def effective_n(self, variance: float) -> float:
        """How many results of this variance the prior on the mean is worth.

        This is the expected local information ratio (ELIR) of Neuenschwander et al. (2020,
        Biometrics 76, 578): the prior's information over that of one result,

            σ²·E[−d² ln p(μ)/dμ²] = σ²·∫ p′(μ)²/p(μ) dμ

        It is κ₀ for a single component.
        """
        if len(self.weights) == 1:
            return float(self.ns[0])
        sds = np.sqrt(variance / self.ns)
        points = np.unique(self.means + sds * _GRID[:, None])
        scores = (points[:, None] - self.means) / sds
        densities = self.weights / sds * np.exp(-0.5 * scores**2) / math.sqrt(math.tau)
        slopes = np.sum(densities * scores / sds, axis=-1)
        return variance * float(np.trapezoid(slopes**2 / densities.sum(axis=-1), points))


def posteriors(stream: StreamSettings, n: Any, mean: Any, squares: Any) -> Predictive:
    """A stream's posteriors, given its moments as the engine holds them."""
    shifted = np.add(mean, offset(stream.power or 0.0))
    return Prior.of_settings(stream).after(n, shifted, squares, stream.power)
