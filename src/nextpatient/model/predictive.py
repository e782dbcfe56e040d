"""What a stream's posterior says of its true mean and of its next results.

The posterior is a weighted mixture of conjugate posteriors, and usually has one component. In each,

    σ² ~ ν·s²/χ²(ν), or σ = s if ν is infinite          μ | σ ~ N(m, σ²/κ)

so that the mean of the next j results is t_ν(m, s²/κ + s²/j).
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nextpatient.errors import InputError
from nextpatient.model.distribution import Distribution, Seed, choose, sd_ratios
from nextpatient.model.scale import in_reported_units, on_model_scale
from nextpatient.model.types import Floats

Samples = dict[str, Floats]
"""Named arrays whose first axes are chain and draw, as `arviz.from_dict` takes a group."""

MOST_COUNTED = 10_000


@dataclass(frozen=True, eq=False, init=False)
class Predictive:
    """The posterior of one stream, and the forecasts that follow from it.

    Parameters
    ----------
    weights, centres, sds, kappas, dfs : array_like
        The weight, m, s, κ and ν of each component. `centres` are on the scale of emitted means.
        Any axes before the last hold separate posteriors, which cannot be drawn from.
    power : float, optional
        The Box-Cox λ: 0 for the log scale, and None for results taken as they are.

    Examples
    --------
    >>> predictive = Predictive([1], [2], [2], [2], [math.inf])
    >>> round(float(predictive.next_result.above(8)), 5)
    0.00715
    >>> round(float(predictive.true_mean.quantile(0.975)), 3)
    4.772
    """

    weights: Floats
    centres: Floats
    sds: Floats
    kappas: Floats
    dfs: Floats
    power: float | None

    def __init__(
        self,
        weights: ArrayLike,
        centres: ArrayLike,
        sds: ArrayLike,
        kappas: ArrayLike,
        dfs: ArrayLike,
        power: float | None = None,
    ) -> None:
        given = {"weights": weights, "centres": centres, "sds": sds, "kappas": kappas, "dfs": dfs}
        arrays = np.broadcast_arrays(*(np.array(each, float, ndmin=1) for each in given.values()))
        self.__dict__.update(zip(given, arrays, strict=True), power=power)

    @property
    def sd(self) -> float:
        """The estimate of σ, the sd of results: √Σ wₖ·sₖ²."""
        return math.sqrt(self.weights @ self.sds**2)

    @property
    def next_result(self) -> Distribution:
        """The next result."""
        return self._mean_of(1)

    @property
    def true_mean(self) -> Distribution:
        """The true mean μ. Under a transform, in reported units, it is the true median."""
        return self._mean_of(math.inf)

    def next_mean(self, patients: int) -> Distribution:
        """The mean, taken on the model's scale, of the next patients' results."""
        _check_count(patients, math.inf)
        self.check_digits()
        return self._mean_of(patients)

    def next_crossings(self, patients: int, limit: float, below: bool = False) -> Any:
        """How many of the next patients lie above, or `below`, a limit in reported units.

        The answer is a frozen `scipy.stats` distribution.
        """
        from scipy import stats

        from nextpatient.model.crossings import count_chances

        _check_count(patients, MOST_COUNTED)
        self.check_digits()
        distances = (self.centres - on_model_scale(limit, self.power)) / self.sds
        components = zip(-distances if below else distances, self.kappas, self.dfs, strict=True)
        chances = self.weights @ [count_chances(*each, patients) for each in components]
        return stats.rv_discrete(name="crossings", values=(np.arange(patients + 1), chances))()

    def posterior_draws(self, shape: tuple[int, ...], seed: Seed = None) -> tuple[Floats, Floats]:
        """Independent draws of μ and σ, on the model's scale."""
        if min(shape) < 1:
            raise InputError("ask for at least one chain and one draw")
        self.check_digits()
        random = np.random.default_rng(seed)
        chosen = choose(self.weights, shape, random)
        sd = self.sds[chosen] * sd_ratios(self.dfs[chosen], random)
        of_mean = sd / np.sqrt(self.kappas[chosen])
        return self.centres[chosen] + of_mean * random.standard_normal(shape), sd

    def predictive_draws(self, shape: tuple[int, ...], patients: int, seed: Seed = None) -> Floats:
        """For each draw of μ and σ, the results of patients who share them, in reported units."""
        if patients < 1:
            raise InputError("ask for at least one result in each draw")
        random = np.random.default_rng(seed)
        mean, sd = self.posterior_draws(shape, random)
        modelled = mean[..., None] + sd[..., None] * random.standard_normal((*shape, patients))
        reported: Floats = in_reported_units(modelled, self.power)
        return reported

    def sample_posterior(self, draws: int, chains: int, seed: Seed = None) -> Samples:
        """`posterior_draws` by name."""
        return dict(zip(("mu", "sigma"), self.posterior_draws((chains, draws), seed), strict=True))

    def sample_predictive(
        self, patients: int, draws: int, chains: int, seed: Seed = None
    ) -> Samples:
        """`predictive_draws` by name."""
        return {"result": self.predictive_draws((chains, draws), patients, seed)}

    def check_digits(self) -> None:
        """Refuse a posterior whose spread is lost beside the −1/λ of its Box-Cox scale."""
        if self.power and (np.spacing(abs(self.centres)) > 1e-6 * self.next_result.scales).any():
            size = "larger" if self.power < 0 else "smaller"
            raise InputError(
                f"on the Box-Cox scale {self.power:g}, results of this size have too few digits "
                f"left to draw from: give them in a {size} unit"
            )

    def _mean_of(self, patients: float) -> Distribution:
        scales = self.sds * np.sqrt(1 / self.kappas + 1 / patients)
        return Distribution(self.weights, self.centres, scales, self.dfs, self.power)


def _check_count(patients: int, most: float) -> None:
    if not isinstance(patients, numbers.Integral) or patients < 1:
        raise InputError(f"the number of patients is a whole number from 1, not {patients!r}")
    if patients > most:
        raise InputError(f"counts go up to {most:,} patients: for more, use sample_posterior")
