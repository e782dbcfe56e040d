"""A weighted mixture of Student-t distributions, over arrays. An infinite ν gives a Normal.

    p(y) = Σ wₖ·t_νₖ((y − mₖ)/scaleₖ) / scaleₖ,     where y is x on the model's scale

SciPy is imported inside the functions, so that a command that needs none of them starts quickly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nextpatient.model.scale import in_reported_units, on_model_scale
from nextpatient.model.types import Floats

Seed: TypeAlias = "int | np.random.Generator | None"  # As text, which spares importing that.

_MOST_STEPS = 200
_TOLERANCE = 1e-12
_LARGE_DF, _KNOTS = 1e4, 64


@dataclass(frozen=True, eq=False)
class Distribution:
    """One uncertain quantity. Its methods take and give reported units.

    The last axis of each array runs over the components. Any axes before it hold separate
    distributions, and broadcast against the argument of a method.

    Examples
    --------
    >>> normal = Distribution(*np.array([[1.0], [100.0], [15.0], [math.inf]]))
    >>> round(float(normal.above(130)), 5), round(float(normal.quantile(0.975)), 1)
    (0.02275, 129.4)
    """

    weights: Floats
    centres: Floats
    scales: Floats
    dfs: Floats
    power: float | None = None

    def __getitem__(self, rows: Any) -> "Distribution":
        """Some of many distributions."""
        arrays = self.weights, self.centres, self.scales, self.dfs
        weights, centres, scales, dfs = (each[rows] for each in arrays)
        return Distribution(weights, centres, scales, dfs, self.power)

    @property
    def modelled(self) -> Self:
        """The same quantity on the model's scale."""
        return replace(self, power=None)

    @property
    def mean(self) -> Any:
        """Σ wₖ·mₖ, on the model's scale."""
        return np.sum(self.weights * self.centres, axis=-1)

    @property
    def sd(self) -> Any:
        """√Σ wₖ·(scaleₖ²·ν/(ν − 2) + (mₖ − mean)²), on the model's scale; NaN while ν ≤ 2."""
        ratios = 1 + 2 / np.where(self.dfs > 2, self.dfs - 2, math.nan)
        squares = self.scales**2 * ratios + (self.centres - self.mean[..., None]) ** 2
        return np.sqrt(np.sum(self.weights * squares, axis=-1))

    def below(self, x: ArrayLike) -> Any:
        """The chance of a value below `x`."""
        return self._lower_tail(self._scores(x))

    def above(self, x: ArrayLike) -> Any:
        """The chance of a value above `x`. It keeps its relative accuracy far into the tail."""
        return self._lower_tail(-self._scores(x))

    def density(self, x: ArrayLike) -> Any:
        """The density for each reported unit."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_density(x))

    def log_density(self, x: ArrayLike) -> Any:
        """ln p(y) + (λ − 1)·ln x, of which the second term is the slope of the transform."""
        with np.errstate(all="ignore"):
            terms = np.log(self.weights / self.scales) + _log_density(self._scores(x), self.dfs)
            modelled = np.logaddexp.reduce(terms, axis=-1)
            if self.power is None:
                return modelled
            reported = modelled + (self.power - 1) * np.log(x)
        return np.where(np.less_equal(x, 0), -math.inf, reported)[()]

    def quantile(self, chance: ArrayLike) -> Any:
        """The value that has this chance below it. It lies among its components' quantiles."""
        chances = np.asarray(chance, np.float64)
        side = np.where(chances > 0.5, -1.0, 1.0)  # Solve in the nearer tail, which has the digits.
        tail = np.minimum(chances, 1 - chances)
        scores = np.where(tail[..., None] == 0, -math.inf, _quantiles(self.dfs, tail))
        own = self.centres + side[..., None] * self.scales * scores
        if own.shape[-1] == 1:
            return in_reported_units(own[..., 0][()], self.power)
        modelled = self.modelled

        def excess(y: Floats) -> tuple[Floats, Floats]:
            reached = modelled._lower_tail(side[..., None] * modelled._scores(y))
            return side * np.log(reached / tail), modelled.density(y) / reached

        with np.errstate(all="ignore"):
            start = np.nansum(self.weights * own, axis=-1)
            root = solve(
                excess, own.min(axis=-1), own.max(axis=-1), start, self.scales.min(axis=-1)
            )
        return in_reported_units(root, self.power)

    def draws(self, shape: int | tuple[int, ...], seed: Seed = None) -> Any:
        """Independent draws."""
        random = np.random.default_rng(seed)
        chosen = choose(self.weights, shape, random)
        scales = self.scales[chosen] * sd_ratios(self.dfs[chosen], random)
        modelled = self.centres[chosen] + scales * random.standard_normal(shape)
        return in_reported_units(modelled, self.power)

    def frozen(self) -> Any:
        """The quantity on the model's scale, as a frozen `scipy.stats` distribution."""
        from scipy import stats

        if len(self.weights) == 1:
            centre, scale, df = (float(each[0]) for each in (self.centres, self.scales, self.dfs))
            return stats.norm(centre, scale) if df == math.inf else stats.t(df, centre, scale)
        own = self.modelled
        mirrored = replace(own, centres=-own.centres)
        methods: dict[str, Callable[..., Any]] = {
            "_pdf": own.density,
            "_logpdf": own.log_density,
            "_cdf": own.below,
            "_sf": own.above,
            "_ppf": own.quantile,
            "_isf": lambda chance: -mirrored.quantile(chance),
            "_stats": lambda: (own.mean, own.sd**2, None, None),
        }
        members = {name: staticmethod(method) for name, method in methods.items()}
        return type("mixture", (stats.rv_continuous,), members)(name="mixture", shapes="")()

    def _scores(self, x: ArrayLike) -> Floats:
        modelled = np.asarray(on_model_scale(x, self.power), np.float64)
        return (modelled[..., None] - self.centres) / self.scales

    def _lower_tail(self, scores: Floats) -> Any:
        from scipy import special

        normal = not np.isfinite(self.dfs).any()
        tails = special.ndtr(scores) if normal else special.stdtr(self.dfs, scores)
        return np.minimum(np.sum(self.weights * tails, axis=-1), 1.0)


def choose(weights: Floats, shape: int | tuple[int, ...], random: "np.random.Generator") -> Any:
    """Draw components by their weights. A single component uses up no random numbers."""
    if len(weights) == 1:
        return np.zeros(shape, np.intp)
    return random.choice(len(weights), shape, p=weights)


def sd_ratios(dfs: Floats, random: "np.random.Generator") -> Any:
    """Draws of σ/s = √(ν/χ²(ν)), which is 1 for a known variance."""
    if np.isinf(dfs).all():
        return np.ones(np.shape(dfs))
    return np.sqrt(dfs / np.maximum(random.chisquare(dfs), 1e-300))


def solve(
    rising: Callable[[Floats], tuple[Floats, Floats]], low: Any, high: Any, start: Any, unit: Any
) -> Any:
    """Where a rising function, which gives its values and slopes, is 0 between `low` and `high`.

    This is Newton's method, which halves the bracket whenever a step would leave it or has not
    shrunk. It stops when every step is negligible beside `unit`.
    """
    x, last_step = start, np.full_like(start, math.inf)
    for _ in range(_MOST_STEPS):
        values, slopes = rising(x)
        low, high = np.where(values < 0, x, low), np.where(values > 0, x, high)
        step = -values / slopes
        small = _TOLERANCE * unit + 4 * np.spacing(np.abs(x))
        useful = (low <= x + step) & (x + step <= high) & (np.abs(step) < 0.7 * last_step)
        step = np.where(useful | (np.abs(step) <= small), step, (low + high) / 2 - x)
        x, last_step = np.where(np.isfinite(step), x + step, x), np.abs(step)
        if not (last_step > small).any():
            break
    return x[()]


def _quantiles(dfs: Floats, tail: Floats) -> Any:
    """Those of standard t's. For large ν they are all but linear in 1/ν, so a few serve many."""
    from scipy import special

    if tail.ndim or dfs.size < 4 * _KNOTS or not _LARGE_DF <= dfs.min() < math.inf:
        return special.stdtrit(dfs, tail[..., None])
    knots = np.linspace(1 / dfs.max(), 1 / dfs.min(), _KNOTS)
    with np.errstate(divide="ignore"):
        return np.interp(1 / dfs, knots, special.stdtrit(1 / knots, tail))


def _log_density(scores: Floats, dfs: Floats) -> Any:
    """ln of Γ(ν/2 + ½) / (Γ(ν/2)·√(νπ)) · (1 + t²/ν)^(−ν/2 − ½), or of its Normal limit."""
    from scipy import special

    normal = -0.5 * scores**2 - 0.5 * math.log(math.tau)
    if np.isinf(dfs).all():
        return normal
    peak = np.log(special.poch(dfs / 2, 0.5) / np.sqrt(dfs * math.pi))
    return np.where(np.isinf(dfs), normal, peak - (dfs + 1) / 2 * np.log1p(scores**2 / dfs))
