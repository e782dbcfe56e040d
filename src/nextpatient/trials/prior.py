"""An arm's prior, what it becomes after results that are only imagined, and what it is worth."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from nextpatient.model.predictive import Predictive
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

    def after(self, n: float, means: Floats, squares: Floats | float = 0.0) -> Predictive:
        """The posteriors after `n` results, for whole arrays of their ȳ and S.

        These are the formulas of model/mixture.py, which works on one row at a time.
        """
        kappas, df = self.ns + n, self.df + n
        gaps = means[..., None] - self.means
        conflict = self.ns * n / kappas * gaps**2
        if df == math.inf:
            variances, fit = self.squares, -0.5 * conflict / self.squares
        else:
            variances = (self.squares + np.asarray(squares)[..., None] + conflict) / df
            fit = -0.5 * df * np.log(variances)
            if np.ptp(self.squares):
                fit += 0.5 * self.df * np.log(self.squares)
        weights: Any = 1.0
        if len(self.weights) > 1:
            with np.errstate(divide="ignore"):
                logs = np.log(self.weights * np.sqrt(self.ns / kappas)) + fit
            weights = special.softmax(logs, axis=-1)
        return Predictive(weights, self.means + n / kappas * gaps, np.sqrt(variances), kappas, df)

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
