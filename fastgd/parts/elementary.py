"""`exp`, `log` and `log1p` without branches or library calls, so that loops over them vectorise.

From Python they are NumPy's. Compiled, they are within 2 ulp of it.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastgd.jit import compiled_as, intrinsic

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(64)
_LN2_HIGH = 0.6931471803691238  # 21 trailing zero bits: its product with an exponent is exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_EXP_SERIES = [1 / math.factorial(k) for k in range(2, 14)]
_ATANH_SERIES = [2 / k for k in range(3, 23, 2)]
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme: a chain of log2(degree) operations, which a per-sample step waits on."""
    terms = [_DOUBLE(c) for c in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        odd_one = terms[-1:] if len(terms) % 2 else []
        terms = [builder.fadd(low, builder.fmul(high, x)) for low, high in pairs] + odd_one
        x = builder.fmul(x, x)
    return terms[0]


def _where(builder: Any, x: Any, comparison: str, bound: float, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, x, _DOUBLE(bound)), then, otherwise)


@intrinsic
def _exp(typing_context: Any, x: Any) -> Any:
    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        x = _where(b, args[0], "<", -746.0, _DOUBLE(-746.0), args[0])
        x = _where(b, x, ">", 710.0, _DOUBLE(710.0), x)
        rounded = b.fadd(b.fmul(x, _DOUBLE(1 / math.log(2))), _DOUBLE(_ROUNDER))
        k = b.fsub(rounded, _DOUBLE(_ROUNDER))
        r = b.fsub(b.fsub(x, b.fmul(k, _DOUBLE(_LN2_HIGH))), b.fmul(k, _DOUBLE(_LN2_LOW)))
        result = b.fadd(b.fmul(b.fmul(r, r), _polynomial(b, r, _EXP_SERIES)), b.fadd(r, _DOUBLE(1)))
        # 2^k in two halves, so that overflow and gradual underflow come out right.
        exponent = b.sub(b.bitcast(rounded, _INT), b.bitcast(_DOUBLE(_ROUNDER), _INT))
        half = b.ashr(exponent, _INT(1))
        for power in (half, b.sub(exponent, half)):
            result = b.fmul(result, b.bitcast(b.shl(b.add(power, _INT(1023)), _INT(52)), _DOUBLE))
        return result

    return types.float64(types.float64), generate


@intrinsic
def _log_of_sum(typing_context: Any, x: Any, tiny: Any) -> Any:
    """log(x + tiny), where `tiny` is below the last place of x."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        x, tiny = args
        normal = _where(b, x, "<", 1e-300, b.fmul(x, _DOUBLE(2.0**64)), x)
        bits = b.bitcast(normal, _INT)
        exponent = b.ashr(b.sub(bits, _INT(_SQRT_HALF_BITS)), _INT(52))
        mantissa = b.bitcast(b.sub(bits, b.shl(exponent, _INT(52))), _DOUBLE)
        k = b.sitofp(b.trunc(exponent, ir.IntType(32)), _DOUBLE)
        k = _where(b, x, "<", 1e-300, b.fsub(k, _DOUBLE(64)), k)
        # log(1 + f) = 2 atanh(s) = f - s (f - s^2 series), with s = f / (2 + f).
        f = b.fsub(mantissa, _DOUBLE(1))
        s = b.fdiv(f, b.fadd(mantissa, _DOUBLE(1)))
        square = b.fmul(s, s)
        rest = b.fmul(s, b.fsub(f, b.fmul(square, _polynomial(b, square, _ATANH_SERIES))))
        result = b.fadd(b.fmul(k, _DOUBLE(math.log(2))), b.fsub(f, b.fsub(rest, b.fdiv(tiny, x))))
        result = _where(b, x, "<", math.inf, result, x)
        edge = _where(b, x, "==", 0.0, _DOUBLE(-math.inf), _DOUBLE(math.nan))
        return _where(b, x, ">", 0.0, result, edge)

    return types.float64(types.float64, types.float64), generate


@intrinsic
def _log1p_of_fraction(typing_context: Any, x: Any) -> Any:
    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        # log(1 + x) is 2 atanh(x / (x + 2)), and also log 2 + 2 atanh((x - 1) / (x + 3)).
        upper = _where(b, args[0], ">", math.sqrt(2) - 1, _DOUBLE(1), _DOUBLE(0))
        s = b.fdiv(b.fsub(args[0], upper), b.fadd(b.fadd(args[0], _DOUBLE(2)), upper))
        series = _polynomial(b, b.fmul(s, s), [2.0, *_ATANH_SERIES[:-1]])
        return b.fadd(b.fmul(s, series), b.fmul(upper, _DOUBLE(math.log(2))))

    return types.float64(types.float64), generate


@compiled_as(lambda x: _log1p_of_fraction(x))
def log1p_of_fraction(x: Any) -> Any:
    """`log1p` for x from 0 to 1, at half the cost."""
    return np.log1p(x)


@compiled_as(lambda x: _exp(x))
def exp(x: Any) -> Any:
    """e to the power x, in a form that vectorises inside a loss.

    Parameters
    ----------
    x : float
        From Python, an array too.
    """
    return np.exp(x)


@compiled_as(lambda x: _log_of_sum(x, 0.0))
def log(x: Any) -> Any:
    """The natural logarithm, in a form that vectorises inside a loss.

    Parameters
    ----------
    x : float
        From Python, an array too.
    """
    return np.log(x)


@compiled_as(lambda x: _log_of_sum(1.0 + x, x - ((1.0 + x) - 1.0)))
def log1p(x: Any) -> Any:
    """log(1 + x), accurate for small x, in a form that vectorises inside a loss.

    Parameters
    ----------
    x : float
        From Python, an array too.
    """
    return np.log1p(x)
