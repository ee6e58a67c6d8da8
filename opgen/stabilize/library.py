"""Library functions on float64 arrays, rounded from mpmath so that every machine agrees."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np
from mpmath import libmp
from numpy.typing import NDArray

from opgen.graph.exact import evaluate_primitive

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_BITS = 60
_MAX_REMEMBERED = 400_000
_remembered: dict[str, dict[Any, float]] = {}

# IEEE 754 fixes these results to the last bit, so NumPy's are the same everywhere.
PORTABLE: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative,
    "sqrt": np.sqrt, "abs": np.abs, "sign": np.sign, "copysign": np.copysign,
    "maximum": np.maximum, "minimum": np.minimum, "floor": np.floor, "ceil": np.ceil,
    "trunc": np.trunc, "round": np.rint, "mod": np.mod, "fmod": np.fmod,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "where": np.where,
    "rarely": np.asarray,
}  # fmt: skip

_TINY = 2.0**-60
_IDENTITY_NEAR_ZERO = frozenset(
    ["expm1", "log1p", "sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh"]
)
_ONE_NEAR_ZERO = frozenset(["exp", "exp2", "cos", "cosh", "erfc", "erfcx"])
# Beyond this magnitude the result is the one at infinity.
_SATURATION = {
    "exp": 750, "exp2": 1100, "expm1": 750, "sinh": 750, "cosh": 750, "tanh": 25, "erf": 6.5,
    "erfc": 28,
}  # fmt: skip
_RAW = {
    "exp": libmp.mpf_exp, "sin": libmp.mpf_sin, "cos": libmp.mpf_cos, "tan": libmp.mpf_tan,
    "sinh": libmp.mpf_sinh, "cosh": libmp.mpf_cosh, "tanh": libmp.mpf_tanh, "atan": libmp.mpf_atan,
}  # fmt: skip
_SIDES = 1 + np.array([-1, 1], np.longdouble) * 2.0**-57
_WIDE = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "pow": np.power,
    "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "sinh": np.sinh, "cosh": np.cosh,
} if np.finfo(np.longdouble).nmant >= 63 else {}  # fmt: skip


def call(op: str, *args: Floats) -> Floats:
    if op == "hypot":
        return _hypot(*args)
    memo = _remembered.setdefault(op, {})
    if len(memo) > _MAX_REMEMBERED:
        memo.clear()
    result = np.full(len(args[0]), np.nan)
    pending = ~np.isnan(args[0]) & ~np.isnan(args[-1])
    if op == "pow":
        result[(args[0] == 1) | (args[1] == 0)] = 1
    if op in _WIDE:
        found, is_sure = _from_longdouble(_WIDE[op], args)
        result[is_sure] = found[is_sure]
        pending &= ~is_sure
    if len(args) == 1:
        x = args[0]
        if op in _IDENTITY_NEAR_ZERO or op in _ONE_NEAR_ZERO:
            tiny = np.abs(x) < _TINY
            result[tiny] = x[tiny] if op in _IDENTITY_NEAR_ZERO else 1
            pending &= ~tiny
        if op in _SATURATION:
            x = np.where(np.abs(x) > _SATURATION[op], np.copysign(np.inf, x), x)
        args = (x,)
    # Combinations of a few values repeat their operands many times.
    operands = np.stack([arg[pending] for arg in args], axis=1)
    distinct, places = np.unique(operands.view(f"V{8 * len(args)}").ravel(), return_inverse=True)
    keys = distinct.tolist()
    if missing := [key for key in keys if key not in memo]:
        with mpmath.workprec(_BITS):
            for key in missing:
                point = np.frombuffer(key).tolist()
                memo[key] = _unary(op, *point) if len(args) == 1 else _general(op, *point)
    result[pending] = np.array([memo[key] for key in keys])[places]
    return result


def _from_longdouble(function: np.ufunc, args: Sequence[Floats]) -> tuple[Floats, Mask]:
    """Many times as fast as mpmath. Where it is sure, no library's last bits could matter."""
    with np.errstate(all="ignore"):
        wide = function(*(arg.astype(np.longdouble) for arg in args))
        low, high = ((wide * side).astype(np.float64) for side in _SIDES)
    is_plain = np.isfinite(args[0]) & np.isfinite(args[-1]) & (args[0] > 0)
    is_normal = (abs(low) >= np.finfo(np.float64).tiny) & (abs(low) < np.inf)
    return low, (low == high) & (is_normal | (is_plain & ((low == 0) | (low == np.inf))))


def to_float(raw: Any) -> float:
    """The float64 nearest to one of mpmath's raw numbers, however large its exponent."""
    negative, mantissa, exponent, length = raw
    if not mantissa:
        return libmp.to_float(raw)
    if abs(exponent + length) > 1100:
        return (math.inf if exponent + length > 0 else 0.0) * (-1 if negative else 1)
    return libmp.to_float(raw, rnd="n")


def _unary(op: str, x: float) -> float:
    if math.isfinite(x):
        raw = libmp.from_float(x)
        if op in _RAW:
            return to_float(_RAW[op](raw, _BITS, "n"))
        if op == "log" and x > 0:
            return to_float(libmp.mpf_log(raw, _BITS, "n"))
        if op == "log1p" and x > -1:
            return to_float(libmp.mpf_log(libmp.mpf_add(raw, libmp.fone, 128), _BITS, "n"))
        if op == "expm1":
            return to_float(libmp.mpf_sub(libmp.mpf_exp(raw, 2 * _BITS), libmp.fone, _BITS, "n"))
    return _general(op, x)


@functools.lru_cache(maxsize=8192)
def _log(x: float) -> Any:
    return libmp.mpf_log(libmp.from_float(x), _BITS + 20)


def _general(op: str, *args: float) -> float:
    if op == "pow" and 0 < args[0] < math.inf and math.isfinite(args[1]):
        power = libmp.mpf_mul(_log(args[0]), libmp.from_float(args[1]), _BITS + 20)
        if power[2] + power[3] > 11:
            return 0.0 if power[0] else math.inf
        return to_float(libmp.mpf_exp(power, _BITS + 8, "n"))
    return to_float(mpmath.mpf(evaluate_primitive(op, *map(mpmath.mpf, args)))._mpf_)


def _hypot(a: Floats, b: Floats) -> Floats:
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    ratio = small / large
    length = large + small * ratio / (1 + np.sqrt(1 + ratio * ratio))
    return np.where(np.isinf(a) | np.isinf(b), np.inf, np.where(large == 0, 0, length))
