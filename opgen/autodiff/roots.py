"""Powers of a root that is zero, as in `norm(x)**2` at the zero vector.

The root has no slope there, so the chain rule misses the power's curvature. Such a root therefore
remembers what it is the root of, and products, quotients and whole powers of it remember their
factors. Once its exponent undoes the root, the zero entries are computed again without it.

The first derivative is 0 either way, so only arrays that two tapes trace are followed.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.autodiff.tape import Tracer, concrete, is_traced


class Factor(NamedTuple):
    array: Any
    exponent: int = 1
    radicand: Any = None
    degree: float = 1
    """`array` is `radicand ** degree`, if it is a root."""

    def undone(self) -> Factor:
        """As a power of its radicand, if that is whole."""
        power = self.exponent * self.degree
        is_whole = power > 0.5 and math.isclose(power, round(power), rel_tol=1e-12)
        return Factor(self.radicand, round(power)) if is_whole and self.degree != 1 else self


_ROOTS: dict[Any, tuple[Callable[..., Any], float]] = {
    np.sqrt: (lambda x: x, 1 / 2),
    np.cbrt: (lambda x: x, 1 / 3),
    np.absolute: (np.square, 1 / 2),
    np.hypot: (lambda x, y: np.square(x) + np.square(y), 1 / 2),
}
"""The radicand, from the operands, and the degree."""
_EXPONENTS = {np.multiply: (1, 1), np.divide: (1, -1), np.square: (2,), np.positive: (1,)}


def as_root(root: Any, radicand: Callable[[], Any], degree: float) -> Any:
    """`root`, marked as one if it matters."""
    if isinstance(root, Tracer) and is_traced(root._value) and not concrete(root).all():
        # It would otherwise hold itself, and wait for the garbage collector.
        twin = type(root)(root._value, root._tape, root._node)
        root._factors = [Factor(twin, 1, radicand(), degree)]
    return root


def followed(ufunc: np.ufunc, operands: Sequence[Any], result: Any) -> Any:
    """`result`, which is the ufunc's, with its true derivatives where it undoes a root."""
    if ufunc in _ROOTS:
        radicand, degree = _ROOTS[ufunc]
        return as_root(result, functools.partial(radicand, *operands), degree)
    exponents = _EXPONENTS.get(ufunc)
    if ufunc is np.negative:
        operands, exponents = (*operands, -1), (1, 1)
    elif ufunc is np.power and (power := _real_number(operands[1])) is not None:
        if power % 1:
            return as_root(result, lambda: operands[0], power)
        operands, exponents = operands[:1], (int(power),)
    if exponents and isinstance(result, Tracer) and any(hasattr(x, "_factors") for x in operands):
        return _product(result, operands, exponents)
    return result


def _real_number(value: Any) -> float | None:
    if isinstance(value, Tracer) or np.ndim(value) or np.iscomplexobj(value):
        return None
    return float(value) if math.isfinite(float(value)) else None


def _product(result: Tracer, operands: Sequence[Any], exponents: Sequence[int]) -> Any:
    merged: dict[int, Factor] = {}
    for operand, exponent in zip(operands, exponents, strict=True):
        # The caller may write to a constant before the root is undone.
        for factor in getattr(operand, "_factors", None) or [Factor(copy.copy(operand))]:
            before = merged[key].exponent if (key := id(factor.array)) in merged else 0
            merged[key] = factor._replace(exponent=before + exponent * factor.exponent)
    factors = [factor.undone() for factor in merged.values()]
    if any(new is not old for new, old in zip(factors, merged.values(), strict=True)):
        dtype = concrete(result).dtype
        with np.errstate(all="ignore"):
            powers = (np.power(_floating(f.array, dtype), f.exponent) for f in factors)
            smooth = functools.reduce(operator.mul, powers)
        is_zero = (concrete(result) == 0) & (concrete(smooth) == 0)
        result = np.where(is_zero, smooth, result).astype(dtype)  # type: ignore[call-overload]
    if any(factor.degree != 1 for factor in factors):
        result._factors = factors
    return result


def _floating(value: Any, dtype: Any) -> Any:
    """NumPy refuses negative powers of ints."""
    return value.astype(dtype, copy=False) if hasattr(value, "astype") else dtype.type(value)
