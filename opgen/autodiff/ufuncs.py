"""NumPy's ufuncs on the tape. NumPy computes the value; the op of the same name, its gradient."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from opgen.autodiff.operands import NUMBERS, as_array, module_of
from opgen.autodiff.programs import FirstOrder, pullback_of
from opgen.autodiff.roots import followed
from opgen.autodiff.tape import Primitive, Step, Tape, Tracer, concrete, is_traced, next_order
from opgen.runtime import layouts
from opgen.runtime.call import Call
from opgen.runtime.config import current as _settings
from opgen.runtime.library import picker, remember

_ndarray, _asarray = np.ndarray, np.asarray
_SCALARS = {kind: kind for kind in (*NUMBERS, np.float32, np.float64, np.int64, np.bool_)}


@functools.cache
def shipped(name: str) -> Any:
    return getattr(importlib.import_module("opgen.ops"), name)


def has_op(ufunc: np.ufunc) -> bool:
    # Another library's ufunc may share a name with an op, but not its meaning.
    name = ufunc.__name__
    return getattr(np, name, None) is ufunc and name in importlib.import_module("opgen.ops").__all__


def _any_order(ufunc: np.ufunc, *operands: Any) -> Any:
    xp = module_of(*operands)
    arrays = [x if type(x) in NUMBERS else as_array(x, xp) for x in operands]
    return followed(ufunc, arrays, _ufunc(*arrays, ufunc=ufunc))


@Primitive
def _ufunc(*operands: Any, ufunc: np.ufunc) -> Any:
    return ufunc(*operands)


@_ufunc.define_vjp
def _(step: Step, *operands: Any, ufunc: np.ufunc) -> Any:
    result = _ufunc(*operands, ufunc=ufunc)
    call, arrays = _bind(ufunc, operands, step.needed, result)
    step = step._replace(inputs=arrays)
    if is_traced(*arrays):
        return result, pullback_of(step, call)
    plan = FirstOrder.of(call, step.needed, step.plain_cotangents)
    kept = [concrete(step.keep(i)) if i < len(arrays) else result for i in plan.kept]
    return result, partial(plan.pull, tuple(kept))


def _bind(
    ufunc: np.ufunc, operands: Sequence[Any], needed: Sequence[bool], result: Any
) -> tuple[Call, list[Any]]:
    """Ops take only floats, so constants get the dtype that NumPy chose for the result."""
    xp = module_of(result)
    arrays = [
        x if traced or is_traced(x) else xp.asarray(concrete(x), result.dtype)
        for x, traced in zip(operands, needed, strict=True)
    ]
    return shipped(ufunc.__name__).core.bind(tuple(map(concrete, arrays)), ())[0], arrays


class _Shortcut:
    """A ufunc's pullback for NumPy operands of one layout, traced at one level."""

    def __init__(self, plan: FirstOrder, parents: Sequence[Any], result: Any) -> None:
        self.reads_constant = any(i < len(parents) and parents[i] is None for i in plan.kept)
        self.select = picker(plan.kept)
        """From the operands, then the result, to the arrays to keep."""
        backward = plan.backward
        read, no_outs = len(backward.saved), backward.no_outs
        spread = backward.spread
        complete, shape, dtype = backward.complete, result.shape, result.dtype
        runners: dict[Any, Any] = {}

        def pull(kept: tuple[Any, ...], g: Any) -> Sequence[Any]:
            if type(g) is not _ndarray or g.shape != shape or g.dtype != dtype:
                return plan.pull(kept, g)
            arrays = kept[:read] + (g,)
            if (runner := runners.get(g.strides)) is None:
                gradients = plan.pull(kept, g)
                runners[g.strides] = backward.runners.get(layouts.key(arrays))
                return gradients
            gradients = runner(arrays + no_outs)
            return gradients if complete else spread(gradients + (None,))

        self.pull = pull


@functools.cache
def rule_of(ufunc: np.ufunc) -> Callable[..., Any]:
    """`_ufunc`, with a short cut that is several times as fast on small arrays."""
    shortcuts: dict[Any, _Shortcut] = {}
    settings = _settings.get

    def new_shortcut(tape: Tape, key: Any, parents: Any, operands: Any, result: Any) -> _Shortcut:
        needed = tuple(parent is not None for parent in parents)
        call, _ = _bind(ufunc, operands, needed, result)
        plan = FirstOrder.of(call, needed, tape.plain_cotangents)
        return remember(shortcuts, key, _Shortcut(plan, parents, result))

    def unary(a: Any) -> Any:
        if not (isinstance(a, Tracer) and type(x := a._value) is _ndarray and a._tape.open):
            return _any_order(ufunc, a)
        tape, parents, result = a._tape, (a._node,), _asarray(ufunc(x))
        key = (settings(), tape.plain_cotangents, x.dtype, x.shape, x.strides)
        shortcut = shortcuts.get(key) or new_shortcut(tape, key, parents, (x,), result)
        pullback = MethodType(shortcut.pull, shortcut.select((x, result)))
        return tape.tracer(result, tape, (next_order(), pullback, parents))

    def binary(a: Any, b: Any) -> Any:
        tape, x, y, left, right = None, a, b, None, None
        if isinstance(a, Tracer):
            tape, x, left = a._tape, a._value, a._node
        if isinstance(b, Tracer) and (tape is None or tape is b._tape):
            tape, y, right = b._tape, b._value, b._node
        of_x = (x.dtype, x.shape, x.strides) if type(x) is _ndarray else _SCALARS.get(type(x))
        of_y = (y.dtype, y.shape, y.strides) if type(y) is _ndarray else _SCALARS.get(type(y))
        if of_x is None or of_y is None or tape is None or not tape.open:
            return _any_order(ufunc, a, b)
        parents, result = (left, right), _asarray(ufunc(x, y))
        key = (settings(), tape.plain_cotangents, left is None, right is None, of_x, of_y)
        shortcut = shortcuts.get(key) or new_shortcut(tape, key, parents, (x, y), result)
        if shortcut.reads_constant:
            constant = x if left is None else y
            array = _asarray(constant, result.dtype)
            if array is constant or array.base is not None:
                array = tape.guard.keep(array)
            x, y = (array, y) if left is None else (x, array)
        pullback = MethodType(shortcut.pull, shortcut.select((x, y, result)))
        return tape.tracer(result, tape, (next_order(), pullback, parents))

    return unary if ufunc.nin == 1 else binary
