"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgen.autodiff.operands import NUMBERS, as_array, module_of
from opgen.autodiff.tape import Node, Tape, Tracer, backward, concrete, current, is_differentiable
from opgen.autodiff.traced import Traced
from opgen.autodiff.trees import map_tree
from opgen.runtime.arguments import is_device_array
from opgen.runtime.checksums import spoil
from opgen.runtime.devices import first_on_device, other_device

Function = Callable[..., Any]


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The function that gives the gradient of `fun`, whose result must be a scalar.

    `argnums` says which positional arguments to differentiate; a sequence gives a tuple. Each may
    be an array or nested lists, tuples and dicts of them, and its gradient has the same structure,
    shapes and dtypes. With `has_aux`, `fun` returns `(scalar, aux)` and this gives `(gradient,
    aux)`. A complex result needs `holomorphic`. With `allow_int`, integer arrays get zeros.
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    _require_callable(fun)
    several = isinstance(argnums, Sequence)
    try:
        numbers = [operator.index(n) for n in (argnums if several else [argnums])]  # type: ignore[union-attr, arg-type]
    except TypeError:
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}") from None

    @functools.wraps(fun, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        if device := other_device(args):
            with device:
                return value_and_gradient(*args, **kwargs)
        tape = Tape(Traced, pullback_escapes=False)
        run = _Run(tape, _positions(numbers, len(args)), allow_int)
        result, aux = run.forward(functools.partial(fun, **kwargs), args, has_aux)
        value, node = _scalar(tape, result, holomorphic)
        gradients = run.gradients([(node, module_of(value).ones((), value.dtype))])
        value = value[()] if type(value) is np.ndarray else value
        return (value, aux) if has_aux else value, gradients if several else gradients[0]

    return value_and_gradient


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback)`, followed by `aux` with `has_aux`.

    The pullback takes a cotangent with the structure and shapes of the result, and gives a tuple
    with one gradient per primal. It can be called again, and can itself be differentiated.
    """
    _require_callable(fun)
    if device := other_device(primals):
        with device:
            return vjp(fun, *primals, has_aux=has_aux)
    tape = Tape(Traced, pullback_escapes=True)
    run = _Run(tape, range(len(primals)), allow_int=False)
    result, aux = run.forward(fun, primals, has_aux)
    ends = map_tree(lambda path, leaf: _End(*tape.split(_array(path, leaf))), "the result", result)

    anchor = first_on_device(primals)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        if device := other_device(anchor):
            with device:
                return pullback(cotangent)
        seeds: list[tuple[Node | None, Any]] = []
        map_tree(lambda *leaves: seeds.append(_seed(*leaves)), "the cotangent", ends, cotangent)
        return run.gradients(seeds)

    result = map_tree(lambda _, leaf: _released(tape, leaf), "the result", result)
    return (result, pullback, aux) if has_aux else (result, pullback)


class _End:
    """An input or a result of the function, without its entries."""

    def __init__(self, value: Any, node: Node | None) -> None:
        self.node, self.shape, self.dtype = node, value.shape, value.dtype
        self.xp, self.differentiable = module_of(value), is_differentiable(value)


class _Run:
    """One call of a function, with the arguments at `positions` traced."""

    def __init__(self, tape: Tape, positions: Sequence[int], allow_int: bool) -> None:
        self._tape, self._positions, self._allow_int = tape, positions, allow_int
        self._inputs: list[Any] = []

    def forward(self, fun: Function, args: Sequence[Any], has_aux: bool) -> tuple[Any, Any]:
        tape, traced = self._tape, list(args)
        with tape:
            for position in self._positions:
                path = f"argument {position}"
                traced[position] = tree = map_tree(self._input, path, args[position])
                self._inputs.append(map_tree(lambda _, x: _End(*tape.split(x)), path, tree))
            result = fun(*traced)
        if not has_aux:
            return result, None
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("with has_aux=True, the function must return a pair (result, aux)")
        return result[0], map_tree(lambda _, leaf: _released(tape, leaf), "aux", result[1])

    def _input(self, path: str, leaf: Any) -> Any:
        array = _array(path, current(leaf))
        if is_differentiable(array):
            return self._tape.input(array)
        if not self._allow_int:
            raise TypeError(
                f"{path} has dtype {array.dtype}, but only floats can be differentiated; "
                "write 2.0 for 2, or convert it with `.astype(float)`"
            )
        return array

    def gradients(self, seeds: Sequence[tuple[Node | None, Any]]) -> tuple[Any, ...]:
        changed = self._tape.guard.check()
        found = backward([(node, seed) for node, seed in seeds if node is not None])
        taken = {id(_owner(seed)) for _, seed in seeds}

        def gradient(_: str, end: _End) -> Any:
            array = current(found.get(end.node[0])) if end.node else None
            if array is None:
                return end.xp.zeros(end.shape, end.dtype)
            if isinstance(array, Tracer):
                return array
            owner = _owner(array)
            whole = array.size == owner.size and (array.flags.c_contiguous or array is owner)
            if id(owner) in taken or not whole or not getattr(array.flags, "writeable", True):
                return end.xp.array(array)
            taken.add(id(owner))
            return array

        def checked(path: str, end: _End) -> Any:
            array = gradient(path, end)
            if changed is not None:
                spoil([concrete(array)], changed)
            return array

        return tuple(map_tree(checked, "", tree) for tree in self._inputs)


def _owner(array: Any) -> Any:
    while hasattr(base := getattr(array, "base", None), "shape"):
        array = base
    return array


def _released(tape: Tape, leaf: Any) -> Any:
    """What the caller gets for a traced leaf: a copy, as a pullback may read the original."""
    if not isinstance(leaf, Tracer):
        return leaf
    value = current(tape.split(leaf)[0])
    return value if isinstance(value, Tracer) else value.copy(order="K")


def _require_callable(fun: Any) -> None:
    if not callable(fun):
        raise TypeError(f"expected a function to differentiate, not {type(fun).__name__}")


def _positions(numbers: Sequence[int], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(f"argnums has {number}, but {count} positional arguments were given")
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums {tuple(numbers)} repeats an argument")
    return positions


def _array(path: str, leaf: Any) -> Any:
    if not (isinstance(leaf, (Tracer, np.ndarray, np.generic, *NUMBERS)) or is_device_array(leaf)):
        found = "None" if leaf is None else type(leaf).__name__
        raise TypeError(f"{path} must be a NumPy or CuPy array or a number, not {found}")
    try:
        return as_array(leaf)
    except TypeError as error:
        raise TypeError(f"{path}: {error}") from None


def _scalar(tape: Tape, result: Any, holomorphic: bool) -> tuple[Any, Node | None]:
    if isinstance(result, tuple | list | dict):
        raise TypeError(
            f"grad needs a scalar result, not a {type(result).__name__}; "
            "to return more, use has_aux=True"
        )
    value, node = tape.split(_array("the result", result))
    if value.shape != ():
        raise TypeError(
            f"grad needs a scalar result, but its shape is {value.shape}; sum it, or use `vjp`"
        )
    if not is_differentiable(value):
        raise TypeError(f"grad needs a floating-point result, but its dtype is {value.dtype}")
    if holomorphic != (value.dtype.kind == "c"):
        raise TypeError(
            f"the result is {value.dtype}, so grad needs holomorphic={not holomorphic}"
            + ("" if holomorphic else ", or a real result such as `abs(z)` or `z.real`")
        )
    return current(value), node


def _seed(path: str, end: _End, cotangent: Any) -> tuple[Node | None, Any]:
    if not end.differentiable:
        return None, None
    if isinstance(cotangent, list | tuple):
        cotangent = np.asarray(cotangent, np.result_type(np.asarray(cotangent), 1.0))
        cotangent = end.xp.asarray(cotangent)
    weak = type(cotangent) in NUMBERS
    array = as_array(_array(path, current(cotangent)), end.xp)
    if array.shape != end.shape:
        raise ValueError(f"{path} must have shape {end.shape}, but has shape {array.shape}")
    if module_of(array) is not end.xp:
        raise TypeError(f"{path} must be a {end.xp.__name__} array")
    if not (weak or is_differentiable(array)) or (array.dtype.kind == "c" != end.dtype.kind):
        raise TypeError(f"{path} must be {end.dtype}, but is {array.dtype}")
    return end.node, array.astype(end.dtype, copy=False)
