"""Arrays of numbers with many digits and almost any exponent, on which NumPy functions can run."""

from __future__ import annotations

import decimal
import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.host import HostArrays
from opgen.runtime.planner import Shape

_UNSURE_DIGITS = 10


def with_digits(digits: int) -> AbstractContextManager[decimal.Context]:
    """With no traps, it gives NaN and infinities as floats do."""
    return decimal.localcontext(decimal.Context(digits, Emin=-(10**15), Emax=10**15, traps=[]))


def _is_noise(size: Decimal, beside: Decimal = Decimal(1)) -> bool:
    return abs(size).scaleb(decimal.getcontext().prec - _UNSURE_DIGITS) < abs(beside)


def _sum(a: Decimal, b: Decimal) -> Decimal:
    """What is left only by rounding is 0, as the root of a distance to itself needs."""
    total = a + b
    return Decimal(0) if _is_noise(total, a) else total


def _power(base: Decimal, power: Decimal) -> Decimal:
    """1 to an infinite power is as open as 0/0, and may have a limit."""
    if base == 1 and power.is_infinite():
        return Decimal("NaN")
    return base**power if power else Decimal(1)


def _from_mpmath(name: str, in_float64: Callable[..., Any]) -> Callable[..., Decimal]:
    """A standalone package may have no mpmath."""

    def function(*args: Decimal) -> Decimal:
        rough = float(in_float64(*map(float, args)))
        try:
            import mpmath
        except ImportError:
            return Decimal(rough)
        # Far beyond a float's range, mpmath could take any time.
        longest = 9 if np.isinf(rough) else 300
        if np.isnan(rough) or not all(x.is_finite() and x.adjusted() < longest for x in args):
            return Decimal(rough)
        digits = decimal.getcontext().prec
        with with_digits(digits - _UNSURE_DIGITS):
            sure = [str(+x) for x in args]
        with mpmath.workdps(digits):
            try:
                found = getattr(mpmath, name)(*map(mpmath.mpf, sure))
            except (ValueError, ZeroDivisionError):  # At a pole.
                return Decimal(rough)
            return decimal.getcontext().create_decimal(mpmath.nstr(found.real, digits))

    return function


def _pick(wins: Callable[[Decimal, Decimal], bool]) -> Callable[[Decimal, Decimal], Decimal]:
    return lambda a, b: a if a.is_nan() or wins(a, b) else b


def _rounding(mode: str) -> Callable[[Decimal], Decimal]:
    return lambda x: x.to_integral_value(mode)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": _sum,
    "subtract": lambda a, b: _sum(a, b.copy_negate()),
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "negative": Decimal.copy_negate,
    "absolute": Decimal.copy_abs,
    "copysign": Decimal.copy_sign,
    "sign": lambda x: x.compare(0),
    "maximum": _pick(operator.ge),
    "minimum": _pick(operator.le),
    "floor": _rounding(decimal.ROUND_FLOOR),
    "ceil": _rounding(decimal.ROUND_CEILING),
    "trunc": _rounding(decimal.ROUND_DOWN),
    "rint": _rounding(decimal.ROUND_HALF_EVEN),
    "sqrt": Decimal.sqrt,
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "exp": Decimal.exp,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: x + x * x / 2 if _is_noise(x * x) else x.exp() - 1,
    "log": Decimal.ln,
    "log1p": lambda x: x - x * x / 2 if _is_noise(x * x) else (1 + x).ln(),
    "log2": lambda x: x.ln() / Decimal(2).ln(),
    "log10": Decimal.log10,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    **{
        name: _from_mpmath(name.replace("arc", "a"), getattr(np, name))
        for stem in ("sin", "cos", "tan")
        for name in (stem, f"{stem}h", f"arc{stem}", f"arc{stem}h")
        if name != "cosh"
    },
    "arctan2": _from_mpmath("atan2", np.arctan2),
}
_TESTS: dict[str, Callable[..., bool]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": Decimal.is_nan,
    "isinf": Decimal.is_infinite,
    "isfinite": Decimal.is_finite,
}


def _converted(number: Any) -> Decimal:
    return number if type(number) is Decimal else Decimal(float(number))


def _plain(operand: Any) -> Any:
    """An array of objects, every one of which is a `Decimal`."""
    if isinstance(operand, Decimals):
        return operand.view(np.ndarray)
    return np.asarray(np.frompyfunc(_converted, 1, 1)(np.asarray(operand)), object)


def decimals(operand: Any) -> Decimals:
    return _plain(operand).view(Decimals)


def rounded(array: Any) -> Any:
    return _plain(array).astype(np.float64)


def _each(function: Callable[..., Any], *operands: Any) -> Any:
    return np.frompyfunc(function, len(operands), 1)(*map(_plain, operands))


def _in_float64(function: Callable[..., Any]) -> Callable[..., Decimal]:
    return lambda *args: Decimal(float(function(*map(float, args))))


class Decimals(np.ndarray[Any, Any]):
    """Use them under `with_digits`."""

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if name == "matmul":
            return decimals(_plain(operands[0]) @ _plain(operands[1]))
        if name in _TESTS:
            return np.asarray(_each(_TESTS[name], *operands), bool)
        function = np.frompyfunc(_FUNCTIONS.get(name) or _in_float64(ufunc), ufunc.nin, 1)
        return decimals(getattr(function, method)(*map(_plain, operands), **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        found = super().__array_function__(function, types, args, options)
        is_numbers = getattr(found, "dtype", None) == np.dtype(object)
        return decimals(np.asarray(found)) if is_numbers else found

    def special(self, name: str | None, in_float64: Callable[..., Any], *first: Any) -> Decimals:
        """`name` is mpmath's for the function, if it has one. It takes `first` before `self`."""
        function = _from_mpmath(name, in_float64) if name else _in_float64(in_float64)
        return decimals(_each(function, *first, self))


class _DecimalArrays(HostArrays):
    def cast(self, array: Any, dtype: DType) -> Any:
        return decimals(array) if dtype.kind == "f" else np.asarray(array).astype(dtype)

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        name = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[how]
        fold = functools.partial(getattr(np, name).reduce, keepdims=True)
        return functools.reduce(lambda found, axis: fold(found, axis=axis), axes, array)

    def matmul(self, a: Any, b: Any) -> Any:
        return a @ b

    def add_rows(self, terms: Any, rows: Any, count: int) -> Any:
        sums = _plain(np.zeros((count + 1, terms.shape[1])))
        np.add.at(sums, rows, _plain(terms))
        return decimals(sums[:count])

    def max_rows(self, terms: Any, rows: Any, count: int) -> Any:
        peaks = decimals(np.full((count + 1, terms.shape[1]), -np.inf))
        for term, row in zip(terms, rows, strict=True):
            peaks[row] = np.maximum(peaks[row], term)
        return peaks[:count]


DECIMALS = _DecimalArrays()
