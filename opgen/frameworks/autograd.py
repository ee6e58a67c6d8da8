"""HIPS autograd: each task is a primitive, whose rules run other tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import autograd.builtins
import autograd.numpy
import numpy as np
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive
from autograd.tracer import getval

from opgen.frameworks import rules
from opgen.frameworks.adapter import Adapter, Values
from opgen.frameworks.operators import Operators
from opgen.frameworks.tasks import Form, Task, execute
from opgen.runtime.arguments import DType


def _form(array: Any) -> Form:
    plain = np.asarray(getval(array))
    return Form(plain.shape, plain.dtype)


def _execute(task: Task, *arrays: Any) -> Values:
    return tuple(execute(task, tuple(map(np.asarray, arrays))))


_program = primitive(_execute)


def _run(task: Task, arrays: Sequence[Any]) -> Sequence[Any]:
    results = _program(task, *arrays)
    return [results[index] for index in range(len(task.wanted))]


def _filled(found: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    return [
        np.zeros(*_form(like)) if x is None else x for x, like in zip(found, likes, strict=True)
    ]


def _vjp(argnums: Sequence[int], _: Any, args: Values, __: Any) -> Any:
    task, *arrays = args
    call = task.call([_form(array) for array in arrays])
    needed = [number in argnums for number in range(1, len(args))]

    def pullback(cotangents: Any) -> list[Any]:
        each = [cotangents[index] for index in range(len(task.wanted))]
        found = rules.gradients(_run, task, call, arrays, needed, each)
        return _filled([found[number - 1] for number in argnums], [args[n] for n in argnums])

    return pullback


def _jvp(argnums: Sequence[int], tangents: Any, results: Any, args: Values, _: Any) -> Any:
    task, *arrays = args
    call = task.call([_form(array) for array in arrays])
    moves = list(map(dict(zip(argnums, tangents, strict=True)).get, range(1, len(args))))
    found = rules.tangents(_run, task, call, arrays, moves)
    return autograd.builtins.tuple(_filled(found, getval(results)))


defvjp_argnums(_program, _vjp)
defjvp_argnums(_program, _jvp)


class _Operators(Operators):
    """Only what a scan in layers asks for."""

    xp = autograd.numpy
    form = staticmethod(_form)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array if _form(array).dtype == dtype else array.astype(dtype)


class _Autograd(Adapter):
    name = "autograd"
    form = staticmethod(_form)
    run = staticmethod(_run)
    writable = (np.ndarray,)

    def overwrite(self, task: Task, arrays: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        before = [target.copy() for target in targets]
        for target, value in zip(targets, _execute(task, *map(getval, arrays)), strict=True):
            target[...] = value
        return before

    def check(self, op: str, name: str, array: Any) -> None:
        if isinstance(getval(array), np.ma.MaskedArray):
            raise TypeError(f"{op}: {name} is a masked array; fill it first, with `.filled()`")

    def operators(self, like: Any) -> Operators:
        return _Operators()


adapter = _Autograd()
