"""One check of one key, and the rule by which it passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from nextpatient.model.types import Floats

FALSE_FAILURES = 0.05
"""The chance that a key whose results follow the model fails any check is at most this."""

# Misfits smaller than these are let pass. Each moves a tail of a few per cent by about half.
COUNT_RATIO = 1.5
SD_RATIO = 1.1
SKEWNESS = 0.25
CORRELATION = 0.1
SHIFT_IN_SDS = 0.15
CALIBRATION = 0.03
STRAY_SHARE = 1e-4

RUN_FIT = "Run `nextpatient fit` for a scale and half_life that suit these results."


@dataclass
class Finding:
    """It fails only if chance cannot explain the misfit, and the misfit is enough to matter.

    Attributes
    ----------
    check : str
    observed, expected : float
        The statistic, and what the model makes most likely.
    p_value : float
        The chance under the model of a misfit at least as large.
    misfit, tolerance : float
        The size of the misfit, and the largest that does not matter.
    replicate : callable or None
        Given a NumPy generator, returns the statistic for many replicated datasets.
    note : str
        Something to know, even if the check passed.
    level : float
        The p-value below which a misfit is real: this check's share of `FALSE_FAILURES`.
    """

    check: str
    observed: float
    expected: float
    p_value: float
    misfit: float
    tolerance: float
    statement: str
    remedy: str
    replicate: Callable[[np.random.Generator], Floats] | None = field(default=None, repr=False)
    brier_score: float | None = None
    log_score: float | None = None
    note: str = ""
    level: float = FALSE_FAILURES

    @property
    def passed(self) -> bool:
        """Whether the misfit is within chance or within the tolerance."""
        return bool(self.p_value >= self.level or self.misfit <= self.tolerance)

    @property
    def sentence(self) -> str:
        """What was found, and what to do."""
        verdict = "That is within chance."
        if self.p_value < self.level:
            verdict = "The gap is real, but too small to matter." if self.passed else self.remedy
        return f"{self.statement} {verdict} {self.note}".rstrip()


def nearest(observed: float, one_end: float, other_end: float) -> float:
    """The point of a range that lies nearest to what was observed."""
    return min(max(observed, min(one_end, other_end)), max(one_end, other_end))


def ratio(first: float, second: float) -> float:
    """The larger over the smaller."""
    low, high = sorted((float(first), float(second)))
    return high / low if low > 0 else math.inf if high > 0 else 1.0


def count_ratio(observed: float, expected: float, trials: float) -> float:
    """The `ratio` of two counts, or of their complements if that is larger."""
    return max(ratio(observed, expected), ratio(trials - observed, trials - expected))


def mean_of(numbers: float | Floats) -> float:
    """`numpy.mean`, without an overhead that many keys would multiply."""
    return float(numbers.sum() / len(numbers) if isinstance(numbers, np.ndarray) else numbers)


def two_sided(below: float, above: float) -> float:
    """A p-value from the chances of a statistic at most, and at least, the observed one."""
    return float(min(2 * below, 2 * above, 1.0))


def count_p_value(count: int, trials: int, chance: float | Floats) -> float:
    """The binomial p-value, mixed over `chance` if there are several."""
    if count < trials * mean_of(chance):
        count, chance = trials - count, 1 - chance
    at_least = special.betainc(count, trials - count + 1, chance) if count else 1.0
    return two_sided(1.0, mean_of(at_least))


def variance_p_value(variance_ratio: float, df: float, model_df: float) -> float:
    """That of a sample variance over the model's, which is known if `model_df` is infinite."""
    if model_df == math.inf:
        squares = df * variance_ratio
        return two_sided(special.chdtr(df, squares), special.chdtrc(df, squares))
    return two_sided(
        special.fdtr(df, model_df, variance_ratio), special.fdtrc(df, model_df, variance_ratio)
    )
