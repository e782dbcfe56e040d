"""exp, log and erfcx from IEEE arithmetic alone.

The C library's versions stop a loop from vectorising, and differ in the last bit between
platforms. These are straight-line code: every ``if`` only chooses between two numbers.
"""

import math

import numpy as np

from nextpatient.model.marks import formula

_LN2_HIGH = float.fromhex("0x1.62e42feep-1")  # Short, so that whole multiples of it are exact.
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_LOG2_E = 1 / (_LN2_HIGH + _LN2_LOW)
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to a whole number, which lands in the lowest bits.
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))

_EXPM1_SERIES = tuple(1 / math.factorial(k + 1) for k in range(12))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(12))

# erfcx(x) / t, with t = 3 / (3 + x), interpolated at 20 Chebyshev points of 2t − 1.
_ERFCX_SERIES = (
    *(0.35800230236278213, 0.2944648177232916, 0.19674278570092094, 0.10348908730078321),
    *(0.03984258711047527, 0.008942411521800097, -0.00040413906360731595, -0.0010113537462260083),
    *(-0.00018276868086415088, 9.225760859317294e-05, 3.5849317041050146e-05),
    *(-1.0126355285672246e-05, -5.813383001121753e-06, 1.5682123123164727e-06),
    *(9.078407601629986e-07, -3.11209674515854e-07, -1.2468556885313286e-07),
    *(5.8143998541223805e-08, 1.073902350890877e-08, -6.457554537738224e-09),
)


@formula
def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Lowest power first, a multiple of four of them: four Horner chains run side by side."""
    square = x * x
    fourth = square * square
    top = len(coefficients) - 4
    a, b = coefficients[top], coefficients[top + 1]
    c, d = coefficients[top + 2], coefficients[top + 3]
    for group in range(1, len(coefficients) // 4):
        at = top - 4 * group
        a, b = a * fourth + coefficients[at], b * fourth + coefficients[at + 1]
        c, d = c * fourth + coefficients[at + 2], d * fourth + coefficients[at + 3]
    return (a + b * x) + (c + d * x) * square


@formula
def sqrt(x: float) -> float:
    """The square root, which is NaN below zero where `math.sqrt` would raise."""
    root: float = np.sqrt(x)
    return root


@formula
def real(number: float | np.float32) -> float:
    """A number as NumPy's 64-bit float, so that interpreted code treats it as compiled code does.

    Python's own float raises an error when divided by zero, and a 32-bit one stays 32 bits wide.
    """
    return np.float64(number)


@formula
def wide(number: int) -> int:
    """An integer in 64 bits. A function that is given a narrower one is compiled a second time."""
    return int(np.int64(number))


@formula
def _bits(x: float) -> np.int64:
    return np.float64(x).view(np.int64)


@formula
def _from_bits(bits: np.int64) -> float:
    return np.int64(bits).view(np.float64)


@formula
def exp(x: float) -> float:
    """eˣ = 2ᵏ·eʳ, with |r| ≤ ln 2 / 2."""
    x = -750.0 if x < -750.0 else x
    x = 750.0 if x > 750.0 else x
    rounded = x * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    # Two factors, since 2ᵏ alone may be out of range where the product is not.
    whole = _bits(rounded) - _ROUNDER_BITS
    half = whole >> 1
    first, second = _from_bits((half + 1023) << 52), _from_bits((whole - half + 1023) << 52)
    return (1.0 + r * polynomial(r, _EXPM1_SERIES)) * first * second


@formula
def _log(x: float, less_one: float) -> float:
    """ln x = k·ln 2 + 2·atanh(f / (2 + f)), where x = 2ᵏ(1 + f) and 1 + f is near 1."""
    tiny = x < 1e-300
    bits = _bits(x * 2.0**64 if tiny else x)
    whole = (bits - _ROOT_HALF_BITS) >> 52
    f = less_one if whole == 0 else _from_bits(bits - (whole << 52)) - 1.0
    k = _from_bits(whole + _ROUNDER_BITS) - (_ROUNDER + 64.0 if tiny else _ROUNDER)
    s = f / (2.0 + f)
    result = k * _LN2_HIGH + (s * polynomial(s * s, _ATANH_SERIES) + k * _LN2_LOW)
    result = result if x < math.inf else x
    result = -math.inf if x == 0.0 else result
    return math.nan if x < 0.0 else result


@formula
def log(x: float) -> float:
    """The natural logarithm."""
    return _log(x, x - 1.0)


@formula
def log1p(x: float) -> float:
    """ln(1 + x), accurate for small x too."""
    return _log(1.0 + x, x)


@formula
def erfcx(x: float) -> float:
    """exp(x²)·erfc(x) for x ≥ 0, to a relative 3e-14."""
    t = 3.0 / (3.0 + x)
    return t * polynomial(2.0 * t - 1.0, _ERFCX_SERIES)
