"""Indexing and its transpose, each of which is the other's gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.autodiff.operands import module_of
from opgen.autodiff.tape import Piece, Primitive, Step, Tracer

Index = tuple[Any, ...]
_BASIC = (int, slice, type(None), type(...), np.integer)


def getitem(x: Any, index: Any) -> Any:
    return _gather(x, index=tuple(map(_own, index if isinstance(index, tuple) else (index,))))


def _own(part: Any) -> Any:
    """One part of an index, copied so that the caller may go on to change it."""
    if isinstance(part, Tracer):
        raise IndexError(
            "an index must be an integer or bool array, but this one is a traced float"
        )
    if isinstance(part, list | tuple | range):
        array = np.array(part)
        return array if array.size else array.astype(np.intp)
    return part.copy() if hasattr(part, "copy") else part


@Primitive
def _gather(x: Any, *, index: Index) -> Any:
    return x[index]


@_gather.define_vjp
def _(step: Step, x: Any, *, index: Index) -> Any:
    shape = x.shape
    return _gather(x, index=index), lambda g: (_Placed(g, index, shape),)


class _Placed(Piece):
    def __init__(self, values: Any, index: Index, shape: tuple[int, ...]) -> None:
        self.values, self.index, self.shape = values, index, shape

    @staticmethod
    def total(pieces: Sequence[_Placed]) -> Any:
        indices = [piece.index for piece in pieces]
        return _scatter(*[piece.values for piece in pieces], indices=indices, shape=pieces[0].shape)


@Primitive
def _scatter(*values: Any, indices: Sequence[Index], shape: tuple[int, ...]) -> Any:
    xp = module_of(values[0])
    total = xp.zeros(shape, values[0].dtype)
    for value, index in zip(values, indices, strict=True):
        if all(isinstance(part, _BASIC) or getattr(part, "dtype", None) == "?" for part in index):
            total[index] += value
        else:
            _add_at(xp, total, index, value)
    return total


def _add_at(xp: Any, total: Any, index: Index, value: Any) -> None:
    """CuPy's has neither complex numbers nor bfloat16."""
    if xp is not np and total.dtype.kind == "c":
        real, imaginary = total.real.copy(), total.imag.copy()
        xp.add.at(real, index, value.real)
        xp.add.at(imaginary, index, value.imag)
        total.real, total.imag = real, imaginary
    elif xp is not np and total.dtype.name == "bfloat16":
        wide = total.astype(np.float32)
        xp.add.at(wide, index, value.astype(np.float32))
        total[...] = wide
    else:
        xp.add.at(total, index, value)


@_scatter.define_vjp
def _(step: Step, *values: Any, indices: Sequence[Index], shape: tuple[int, ...]) -> Any:
    wanted = [index if n else None for index, n in zip(indices, step.needed, strict=True)]

    def pullback(g: Any) -> list[Any]:
        return [None if index is None else _gather(g, index=index) for index in wanted]

    return _scatter(*values, indices=indices, shape=shape), pullback
