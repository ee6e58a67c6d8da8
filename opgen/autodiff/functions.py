"""`reshape` and `dot`, which have no formula, with the interface of generated ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import array_module, kind_of, promoted, require_kind, to_array
from opgen.runtime.seeds import checked_wrt

__all__ = ["dot", "reshape"]

Pullback = Callable[[Any], tuple[Any, ...]]


class _Structural:
    __name__: str
    _inputs: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<op {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def _arrays(self, values: Sequence[Any]) -> list[Any]:
        op = self.__name__
        if not isinstance(values, tuple | list) or len(values) != len(self._inputs):
            raise ValueError(f"{op}: expected a tuple with one entry each for {self._inputs}")
        xp = array_module(values, op)
        dtypes = [getattr(value, "dtype", None) for value in values]
        weak = promoted([d for d in dtypes if isinstance(d, np.dtype) and kind_of(d) == "float"])
        arrays = [
            value if hasattr(type(value), "__opgen_op__") else to_array(value, xp, op, name, weak)
            for name, value in zip(self._inputs, values, strict=True)
        ]
        for name, array in zip(self._inputs, arrays, strict=True):
            require_kind(array, ["float"], op, name)
        return arrays

    def _tangents(self, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        if isinstance(tangents, tuple | list) and len(tangents) == len(primals):
            pairs = zip(primals, tangents, strict=True)
            tangents = [np.zeros_like(x) if tangent is None else tangent for x, tangent in pairs]
        tangents = self._arrays(tangents)
        for name, x, tangent in zip(self._inputs, primals, tangents, strict=True):
            if tangent.shape != x.shape:
                raise ValueError(
                    f"{self.__name__}: the tangent of {name} must have shape {x.shape}, "
                    f"but has shape {tangent.shape}"
                )
        return tangents

    def _vjp(
        self, function: Callable[..., Any], values: Sequence[Any], wrt: str | Sequence[str] | None
    ) -> tuple[Any, Pullback]:
        from opgen.autodiff.transforms import vjp

        wanted = checked_wrt(self.__name__, wrt, self._inputs)
        named = dict(zip(self._inputs, self._arrays(values), strict=True))
        result, pullback = vjp(
            lambda traced: function(*(named | traced).values()), {n: named[n] for n in wanted}
        )
        return result, lambda cotangent: tuple(map(pullback(cotangent)[0].get, self._inputs))


class _Reshape(_Structural):
    """The entries of `x` in a new shape, read and written in `order` "C", "F" or "A"."""

    __name__, _inputs = "reshape", ("x",)

    def __call__(self, x: Any, shape: int | Sequence[int], order: str = "C") -> Any:
        (x,) = self._arrays([x])
        try:
            return x.reshape(shape, order=order)
        except ValueError as error:
            raise ValueError(f"reshape: {str(error).removeprefix('reshape: ')}") from None

    def vjp(
        self,
        x: Any,
        shape: int | Sequence[int],
        order: str = "C",
        *,
        wrt: str | Sequence[str] | None = None,
    ) -> tuple[Any, Pullback]:
        return self._vjp(lambda x: self(x, shape, order), [x], wrt)

    def jvp(
        self,
        primals: Sequence[Any],
        tangents: Sequence[Any],
        shape: int | Sequence[int],
        order: str = "C",
    ) -> tuple[Any, Any]:
        from opgen.autodiff.structure import index_order

        (x,) = primals = self._arrays(primals)
        (tangent,), order = self._tangents(primals, tangents), index_order(x, order)
        return self(x, shape, order), self(tangent, shape, order)


class _Dot(_Structural):
    """`numpy.dot`: a sum over the last axis of `a` and the last but one of `b`, for any ranks."""

    __name__, _inputs = "dot", ("a", "b")

    def __call__(self, a: Any, b: Any) -> Any:
        a, b = self._arrays([a, b])
        if a.ndim and b.ndim and a.shape[-1] != b.shape[-min(b.ndim, 2)]:
            raise ValueError(f"dot: shapes {a.shape} and {b.shape} are not aligned")
        result = np.dot(a, b)
        return np.asarray(result) if isinstance(result, np.generic) else result

    def vjp(
        self, a: Any, b: Any, *, wrt: str | Sequence[str] | None = None
    ) -> tuple[Any, Pullback]:
        return self._vjp(self, [a, b], wrt)

    def jvp(self, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        a, b = primals = self._arrays(primals)
        da, db = self._tangents(primals, tangents)
        return self(a, b), self(da, b) + self(a, db)


reshape, dot = _Reshape(), _Dot()
