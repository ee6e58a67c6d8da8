"""Smooth functions of a root that is zero, as in `norm(x)**2` or `cos(norm(x))` at the zero vector.

The root has no slope there, so the chain rule misses the curvature. Such a root therefore remembers
what it is the root of, and products, quotients and whole powers of it remember their factors. Once
its exponent undoes the root, the zero entries are computed again without it. Any other function of
a square root gets its second derivative by l'Hopital's rule.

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

from opgen.autodiff.operands import module_of
from opgen.autodiff.tape import Primitive, Step, Tracer, backward, concrete, current, is_traced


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
_AGREEMENT = 0.02
"""Well above the rounding of a half type."""


class _Probe:
    """While `heard` is a list, the root's pullback adds its cotangent there and goes no further."""

    heard: list[Any] | None = None

    def slopes(self, of: Tracer, weights: Any) -> Any:
        """The gradient of the weighted sum of `of` by the root."""
        heard = self.heard = []
        try:
            backward([(of._node, weights)])
        finally:
            self.heard = None
        return concrete(heard[0]) if heard else 0 * weights


@Primitive
def _square_root(root: Any, radicand: Any, probe: _Probe) -> Any:
    return root


@_square_root.define_vjp
def _(step: Step, root: Any, radicand: Any, probe: _Probe) -> Any:
    result = _square_root(root, radicand, probe=(outer := _Probe()))

    def pull(cotangent: Any) -> Sequence[Any]:
        if probe.heard is not None:
            probe.heard.append(cotangent)
            return None, None
        return cotangent, _by_radicand(current(cotangent), current(result), outer)

    return result, pull


def _by_radicand(cotangent: Any, root: Any, probe: _Probe) -> Any:
    """The limit of `cotangent / (2 * root)` where both are 0, which is half the former's slope."""
    if not isinstance(cotangent, Tracer) or cotangent._tape is not getattr(root, "_tape", None):
        return None
    own = concrete(cotangent)
    if not (both := (own == 0) & (concrete(root) == 0)).any():
        return None
    xp = module_of(own)
    ones = xp.asarray(both, own.dtype)
    weights = xp.asarray(ones * xp.sqrt(xp.cumsum(ones) + 1).reshape(own.shape))
    slopes, weighted = probe.slopes(cotangent, ones), probe.slopes(cotangent, weights)
    # Where one root's cotangent moves with another root, the function has a kink.
    with np.errstate(all="ignore"):
        is_smooth = both & (abs(weighted - slopes * weights) < _AGREEMENT * abs(weighted))
    return xp.where(is_smooth, slopes / 2, 0).astype(own.dtype)


def as_root(root: Any, radicand: Callable[[], Any], degree: float) -> Any:
    """`root`, marked as one if it matters."""
    if isinstance(root, Tracer) and is_traced(root._value) and not concrete(root).all():
        inner = radicand()
        if degree == 1 / 2:
            root = _square_root(root, inner, probe=_Probe())
        # It would otherwise hold itself, and wait for the garbage collector.
        twin = type(root)(root._value, root._tape, root._node)
        root._factors = [Factor(twin, 1, inner, degree)]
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
