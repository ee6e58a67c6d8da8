"""NumPy's ufuncs on the tape. NumPy computes the value; the op of the same name, its gradient."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import numpy as np

from opgen.autodiff.operands import NUMBERS, as_array, module_of
from opgen.autodiff.programs import FirstOrder, pullback_of
from opgen.autodiff.tape import Primitive, Step, concrete, is_traced


def shipped(name: str) -> Any:
    return getattr(importlib.import_module("opgen.ops"), name)


def has_op(ufunc: np.ufunc) -> bool:
    # Another library's ufunc may share a name with an op, but not its meaning.
    name = ufunc.__name__
    return getattr(np, name, None) is ufunc and name in importlib.import_module("opgen.ops").__all__


def apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    xp = module_of(*operands)
    return _ufunc(*[x if type(x) in NUMBERS else as_array(x, xp) for x in operands], ufunc=ufunc)


@Primitive
def _ufunc(*operands: Any, ufunc: np.ufunc) -> Any:
    return ufunc(*operands)


@_ufunc.define_vjp
def _(step: Step, *operands: Any, ufunc: np.ufunc) -> Any:
    result = _ufunc(*operands, ufunc=ufunc)
    xp = module_of(result)
    arrays = [
        x if needed or is_traced(x) else xp.asarray(concrete(x), result.dtype)
        for x, needed in zip(operands, step.needed, strict=True)
    ]
    step = step._replace(inputs=arrays)
    call, _ = shipped(ufunc.__name__).bind(tuple(map(concrete, arrays)), ())
    if is_traced(*arrays):
        return result, pullback_of(step, call)
    plan = FirstOrder.of(call, step.needed, step.plain_cotangents)
    kept = [concrete(step.keep(i)) if i < len(arrays) else result for i in plan.kept]
    return result, partial(plan.pull, tuple(kept))
