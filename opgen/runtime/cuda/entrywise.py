"""Copies and other small steps on device arrays, as launches of opgen's own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime import engines
from opgen.runtime.cuda import launching
from opgen.runtime.planner import Layout, Operand, Shape, launch_of
from opgen.runtime.record import Kernel, Stage

_OUT = "y"


def apply(formula: str, compute: Any, out: Any, numbers: Any = None, **arrays: Any) -> Any:
    """Writes a formula of C, over the `arrays` and the dict of `numbers`, to `out`.

    The arrays are broadcast. Along an axis where `out` has one entry, the results add up.
    """
    numbers, every = numbers or {}, (*arrays.values(), out)
    layouts = tuple([Layout(array.dtype, array.shape, array.strides) for array in every])
    run, order = _prepared(formula, np.dtype(compute), tuple(arrays), tuple(numbers), layouts)
    return run(tuple([float(numbers[name]) for name in order]), *every)[0]


def copied(array: Any, dtype: np.dtype[Any], out: Any = None) -> Any:
    """In C order, or into `out`."""
    out = launching.empty(array.shape, dtype) if out is None else out
    kinds = [each.dtype for each in (array, out)]
    if any(kind.kind == "c" for kind in kinds):
        return apply("x", np.complex128, out, x=array)
    if all(kind.kind in "biu" for kind in kinds):
        return apply("x", np.int64, out, x=array)
    is_narrow = all(kind.itemsize <= 4 and kind.kind not in "iu" for kind in kinds)
    return apply("x", np.float32 if is_narrow else np.float64, out, x=array)


def filled(out: Any, number: float) -> Any:
    return apply("x", np.float64, out, {"x": number})


@functools.lru_cache(maxsize=1024)
def _prepared(
    formula: str,
    compute: np.dtype[Any],
    names: tuple[str, ...],
    numbers: tuple[str, ...],
    layouts: Sequence[Layout],
) -> tuple[engines.Run, tuple[str, ...]]:
    reads = (*names, *numbers)
    variables = tuple(("T", name) for name in (*reads, _OUT))
    body = Stage(f" {_OUT} = {formula};", variables, reads, {_OUT: reads})
    kernel = Kernel((body,), None, (_OUT,), scalars=numbers)
    loop = np.broadcast_shapes(*(layout.shape for layout in layouts))

    def along_loop(layout: Layout) -> Shape:
        own = (0 if n == 1 else step for n, step in zip(layout.shape, layout.strides, strict=True))
        return (0,) * (len(loop) - len(layout.shape)) + tuple(own)

    pairs = zip((*names, _OUT), layouts, strict=True)
    *taken, made = (Operand(name, layout, along_loop(layout)) for name, layout in pairs)
    launch = launch_of(kernel, taken, [made], loop, (), range(len(loop)), {}, compute)
    return engines.load("cupy").prepare(launch), launch.scalars
