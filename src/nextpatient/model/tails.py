"""Tails, densities and quantiles of the standard Normal and Student-t.

A far tail, P(X > |x|), is held as ``exp(exponent) * factor``: it keeps its relative accuracy
down to the smallest float, and its logarithm goes on beyond that.
"""

import math
from statistics import NormalDist

import numpy as np

from nextpatient.model.elementary import erfcx, exp, log, log1p, polynomial, real, sqrt
from nextpatient.model.marks import formula, routine

ROOT_HALF = math.sqrt(0.5)
_ONE_OVER_ROOT_PI = 1 / math.sqrt(math.pi)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

_NORMAL_DF = 1e30  # The t is Normal here to the last digit, and its eighth power is finite.
_RUNGS = 8

SCORES = 4096
"""How many values `score_of` has. Single precision hides where maths libraries differ."""
_SCORE = np.array([*map(NormalDist().inv_cdf, (np.arange(SCORES) + 0.5) / SCORES)], np.float32)

# (sinh(s/2) / (s/2))^(−½) in powers of s².
_SINH_SERIES = (
    *(1.0, -1 / 48, 1 / 2560, -61 / 7741440, 1261 / 7431782400),
    *(-79 / 20761804800, 66643 / 761775532277760),
)

# z/t, where P(Z > z) = exp(−t²/2), interpolated at 20 Chebyshev points of 2.6/√t − 1.4.
_SCORE_SERIES = (
    *(0.8097803972703778, -0.43701987106560414, -0.3249126188812696, -0.063665292919113),
    *(0.012338392877421785, -0.0007646466651371045, -0.0008904872903318141),
    *(0.0004012984043447369, -6.471229502645547e-06, -5.5553299664402465e-05),
    *(4.113495033854828e-06, 2.33522074885037e-05, -1.4871191972706343e-05),
    *(-7.609718042526297e-07, 5.901591676405754e-06, -2.0236935638353022e-06),
    *(-1.413362837285802e-06, 9.463656517596635e-07, 1.2293978598158646e-07),
    -1.3901956757121287e-07,
)


@formula
def normal_tail(z: float) -> tuple[float, float]:
    """Exponent and factor of P(Z > |z|)."""
    return -0.5 * z * z, 0.5 * erfcx(abs(z) * ROOT_HALF)


@formula
def normal_above(z: float) -> float:
    """P(Z > z)."""
    exponent, factor = normal_tail(z)
    return above(z, exponent, factor)


@formula
def normal_score(share: float) -> float:
    """The z that has this share above it, to within 1e-11."""
    t = sqrt(-2.0 * log(max(min(share, 1.0 - share), 1e-320)))
    z = t * polynomial(2.6 / sqrt(t) - 1.4, _SCORE_SERIES)
    return z if share < 0.5 else -z


@formula
def score_of(share: float) -> float:
    """The z that has this share below it, roughly and quickly, as suits a rank."""
    return real(_SCORE[int(share * SCORES) & (SCORES - 1)])  # The mask spares a test for negatives.


@formula
def student_tail(t: float, df: float) -> tuple[float, float]:
    """Exponent and factor of P(T > |t|): one formula for every t and df.

    With a = df/2 and x = e^(−w) = df / (df + t²), the tail is ½·Iₓ(a, ½). Eight rungs of

        Iₓ(a, ½) = xᵃ·√(1 − x) / (a·B(a, ½)) + Iₓ(a + 1, ½)

    lead to an a that is large enough for `_expansion`. Where w is too large for the expansion,
    the x⁸ before it leaves only the rungs. All the main terms are positive, so nothing cancels.
    """
    a, w, odds = _beta_arguments(t, df)
    x = 1.0 / (1.0 + odds)
    rate = a + (_RUNGS - 0.25)
    inverse_rate = 1.0 / rate
    whole, correction = _expansion(w, inverse_rate)
    rungs, divisor, last_power = _ladder(a, x)
    root_rate, root_x = sqrt(rate), sqrt(x)
    root_exponent = sqrt(rate * w)

    remainder = last_power * root_x * sqrt(root_x)  # x^7.75
    divisor *= a + _RUNGS
    climbed = sqrt(odds * x) * root_rate * rungs
    corrected = remainder * root_exponent * inverse_rate * correction * divisor
    rest = (climbed + corrected) * _ONE_OVER_ROOT_PI / (divisor * whole)
    return -a * w, 0.5 * (remainder * erfcx(root_exponent) + rest)


@formula
def _beta_arguments(t: float, df: float) -> tuple[float, float, float]:
    """a, w and t²/df, of which the last is capped where it would overflow."""
    df = _NORMAL_DF if df > _NORMAL_DF else df
    ratio = abs(t) / sqrt(df)
    ratio = 1e308 if ratio > 1e308 else ratio
    huge = ratio > 1e100
    odds = 1e200 if huge else ratio * ratio
    w = log1p(ratio if huge else odds)
    return 0.5 * df, 2.0 * w if huge else w, odds


@formula
def _expansion(w: float, inverse_rate: float) -> tuple[float, float]:
    """The two sums in the asymptotic form of Iₓ(A, ½), for rate r = A − ¼ and u = r·w:

        Iₓ(A, ½) = e^(−u)·(erfcx(√u) + correction·√u / (whole·r·√π)),    B(A, ½) = whole·√(π/r)

    They come from integrating e^(−rs)·s^(−½) times `_SINH_SERIES` from w upwards, term by term.
    """
    whole, correction = _SINH_SERIES[6], 0.0
    for done in range(6):
        k = 5 - done
        odd = whole * ((2 * k + 1.5) * inverse_rate)
        correction = (correction * w + whole) * w + odd
        whole = odd * ((2 * k + 0.5) * inverse_rate) + _SINH_SERIES[k]
    return whole, correction


@formula
def _ladder(a: float, x: float) -> tuple[float, float, float]:
    """Σⱼ xʲ·∏_{i ≥ j} (a + i + 1) / (a + i + ½) over the rungs, as a fraction; and x⁷."""
    numerator, denominator, power = a + 1.0, a + 0.5, 1.0
    for j in range(1, _RUNGS):
        power *= x
        numerator = (numerator + power * denominator) * (a + (j + 1.0))
        denominator *= a + (j + 0.5)
    return numerator, denominator, power


@formula
def above(x: float, exponent: float, factor: float) -> float:
    """P(X > x), from the far tail at x."""
    far = 0.5 if x == 0.0 else exp(exponent) * factor
    far = 0.0 if abs(x) == math.inf else far
    return 1.0 - far if x < 0.0 else far


@formula
def log_above(x: float, exponent: float, factor: float) -> float:
    """ln P(X > x), from the far tail at x."""
    return log1p(-exp(exponent) * factor) if x < 0.0 else exponent + log(factor)


@formula
def upper_tail(t: float, df: float, learned: bool | None) -> float:
    """P(T > t). Where `learned` is None the variance is known, and no Student-t is compiled."""
    exponent, factor = normal_tail(t) if learned is None else student_tail(t, df)
    return above(t, exponent, factor)


@formula
def log_upper_tail(t: float, df: float, learned: bool | None) -> float:
    """ln of `upper_tail`."""
    exponent, factor = normal_tail(t) if learned is None else student_tail(t, df)
    return log_above(t, exponent, factor)


@formula
def log_density(t: float, df: float, learned: bool | None) -> float:
    """ln of the density that goes with `upper_tail`."""
    return normal_log_density(t) if learned is None else student_log_density(t, df)


@routine
def student_log_above(t: float, df: float) -> float:
    """ln P(T > t). An infinite df gives the Normal."""
    return log_upper_tail(t, df, None) if df == math.inf else log_upper_tail(t, df, True)


@formula
def normal_log_density(z: float) -> float:
    """ln of e^(−z²/2) / √(2π)."""
    return -0.5 * z * z - _LOG_ROOT_TWO_PI


@formula
def student_log_density(t: float, df: float) -> float:
    """ln of (1 + t²/df)^(−a − ½) / (√df·B(a, ½)). An infinite df gives the Normal."""
    a, w, _ = _beta_arguments(t, df)
    rate = a + (_RUNGS - 0.25)
    whole, _ = _expansion(0.0, 1.0 / rate)
    rungs, divisor, _ = _ladder(a, 0.0)
    peak = sqrt(0.5 * a * rate) * _ONE_OVER_ROOT_PI * rungs / (divisor * (a + _RUNGS) * whole)
    return log(peak) - (a + 0.5) * w


@formula
def series_quantile(z: float, df: float) -> float:
    """The t quantile that matches the Normal's z ≥ 0, by Fisher's series in 1/df.

    NaN where df is too small for the series to reach 1e-13.
    """
    y, inverse = z * z, 1.0 / df
    first = (y + 1.0) * (1 / 4)
    second = ((5.0 * y + 16.0) * y + 3.0) * (1 / 96)
    third = (((3.0 * y + 19.0) * y + 17.0) * y - 15.0) * (1 / 384)
    fourth = ((((79.0 * y + 776.0) * y + 1482.0) * y - 1920.0) * y - 945.0) * (1 / 92160)
    series = (((fourth * inverse + third) * inverse + second) * inverse + first) * inverse
    return z + z * series if df > 60.0 * y + 200.0 else math.nan


@routine
def solved_quantile(z: float, df: float) -> float:
    """The t quantile that matches the Normal's z ≥ 0, for any df.

    Newton's method on ln P against ln t. That curve is concave, so it converges from anywhere.
    """
    if z == 0.0:
        return 0.0
    target = student_log_above(z, math.inf)
    w = z * z / (df - 0.5 if df > 1.0 else 0.5 * df)
    t = sqrt(df * (exp(w if w < 600.0 else 600.0) - 1.0))
    t = t if t > z else z
    for _ in range(60):
        reached = student_log_above(t, df)
        step = (reached - target) * exp(reached - student_log_density(t, df)) / t
        t *= exp(step)
        if t > 1e300:
            return math.inf
        if not abs(step) > 1e-7:  # The error that remains is about the square of this.
            break
    return t
