"""`opgen.op`: a function that is traced for its arguments' types, and runs as a compiled op."""

from __future__ import annotations

import functools
import inspect
import itertools
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.errors import SpecError
from opgen.frameworks import framework_of
from opgen.python.cached import compiled
from opgen.python.general import general_spec
from opgen.python.surroundings import Surroundings, is_fixed
from opgen.python.trace import Abstract, active
from opgen.python.tracing import blamed, error_at, start_of, traced
from opgen.runtime import hooks
from opgen.runtime.config import current
from opgen.runtime.library import remember

_FRAMEWORKS = ("torch", "jax")


class _Plan(NamedTuple):
    op: Any
    places: list[int]
    """Of the op's inputs, among the positional arguments and then those with keywords."""
    captured: list[Any]
    params: dict[str, float]
    pack: Callable[[Any], Any]
    inputs: dict[str, Abstract]

    def arrays(self, arguments: Sequence[Any]) -> list[Any]:
        return [arguments[place] for place in self.places] + self.captured

    def packed(self, results: Any) -> Any:
        return self.pack(iter(results if isinstance(results, tuple) else (results,)))


def op(function: Callable[..., Any]) -> Function:
    """Compile a function that is written for NumPy, PyTorch or JAX arrays."""
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"opgen.op takes a Python function, not {type(function).__name__}")
    return Function(function)


class Function:
    __name__: str
    __qualname__: str

    def __init__(self, function: types.FunctionType) -> None:
        functools.update_wrapper(self, function)
        self.undecorated = function
        self._plans: dict[Any, _Plan] = {}
        self._surroundings: Surroundings | None = None
        self._last: dict[str, Abstract] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values())
        # Inside another trace, its formula becomes part of the caller's.
        if hooks.is_being_compiled(arguments) or active.get(None) is not None:
            return self.undecorated(*args, **kwargs)
        plan = self._plan(args, kwargs)
        return plan.packed(plan.op(*plan.arrays(arguments), **plan.params))

    def vjp(self, *args: Any, wrt: Any = None, **kwargs: Any) -> tuple[Any, Callable[..., Any]]:
        """The result, and a pullback that gives a gradient for each array among the arguments."""
        plan = self._plan(args, kwargs)
        arrays = plan.arrays((*args, *kwargs.values()))
        results, pullback = plan.op.vjp(*arrays, wrt=wrt, **plan.params)
        packed = plan.packed(results)
        return packed, lambda *seeds: pullback(*_flat(seeds, packed))[: len(plan.places)]

    def jvp(
        self, primals: Sequence[Any], tangents: Sequence[Any], **kwargs: Any
    ) -> tuple[Any, Any]:
        """The result and its tangent. `primals` are the positional arguments."""
        plan, arrays, moves = self._moving(primals, tangents, kwargs)
        results, changes = plan.op.jvp(arrays, moves, **plan.params)
        return plan.packed(results), plan.packed(changes)

    def hvp(
        self, primals: Sequence[Any], cotangents: Any, tangents: Sequence[Any], **kwargs: Any
    ) -> tuple[Any, ...]:
        """For each array among the arguments, the Hessian-vector product."""
        plan, arrays, moves = self._moving(primals, tangents, kwargs)
        seeds = _flat((cotangents,), plan.pack(itertools.repeat(None)))
        seeds = seeds if len(seeds) > 1 else seeds[0]
        return plan.op.hvp(arrays, seeds, moves, **plan.params)[: len(plan.places)]

    def module(self, **arguments: Any) -> Any:
        """A `torch.nn.Module` that calls it with these keywords, and registers their tensors."""
        return hooks.torch_module(self, arguments)

    def _moving(
        self, primals: Sequence[Any], tangents: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[_Plan, tuple[Any, ...], tuple[Any, ...]]:
        """The plan, and the op's own primals and tangents."""
        if not all(isinstance(each, tuple | list) for each in (primals, tangents)):
            raise TypeError(f"{self.__name__}: the primals and the tangents must be tuples")
        if len(primals) != len(tangents):
            raise ValueError(f"{self.__name__}: each primal needs a tangent, which may be None")
        plan = self._plan(tuple(primals), kwargs)
        moves = [tangents[p] if p < len(tangents) else None for p in plan.places]
        arrays = plan.arrays((*primals, *kwargs.values()))
        return plan, tuple(arrays), (*moves, *[None] * len(plan.captured))

    @property
    def spec(self) -> str:
        """YAML that builds to this op."""
        reached = Surroundings(self.undecorated).libraries
        libraries = [name for name in _FRAMEWORKS if name in reached]
        loaded = [name for name in _FRAMEWORKS if name in sys.modules]
        return general_spec(self.undecorated, libraries or ["numpy", *loaded], self._last)

    def _repr_latex_(self) -> str | None:
        try:
            return hooks.compiler().typeset(self.spec)
        except SpecError:
            return None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<op {self.__name__}>"

    def __reduce__(self) -> Any:
        # A worker cannot import what a notebook or another function has defined.
        module = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        if getattr(module, self.__qualname__, None) is self:
            return self.__qualname__
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(self.undecorated),)

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Plan:
        if self._surroundings is None or not self._surroundings.is_unchanged():
            self._plans, self._surroundings = {}, Surroundings(self.undecorated)
        keys = tuple(map(_key, (*args, *kwargs.values())))
        key = keys, tuple(kwargs), _settings()
        if (plan := self._plans.get(key)) is None:
            plan, is_repeatable = self._new_plan(args, kwargs, self._surroundings.libraries)
            if is_repeatable and None not in keys:
                remember(self._plans, key, plan)
        self._last = plan.inputs
        return plan

    def _new_plan(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], reached: set[str]
    ) -> tuple[_Plan, bool]:
        function, signature = self.undecorated, inspect.signature(self.undecorated)
        signature.bind(*args, **kwargs)
        declared = signature.parameters.values()
        names = [a.name for a in declared if a.kind <= a.POSITIONAL_OR_KEYWORD][: len(args)]
        names += [f"argument {place}" for place in range(len(names), len(args))]
        given = dict(zip(names, args, strict=True)) | kwargs
        order = list(given)
        given |= {
            a.name: a.default
            for a in declared
            if a.name not in given and type(a.default) is float and a.kind != a.POSITIONAL_ONLY
        }
        arrays = {
            n: given[n] for n in (*names, *signature.parameters, *given) if _is_array(given.get(n))
        }
        if not arrays:
            raise error_at(start_of(function), "an op needs an array among its arguments")
        params = {
            n: given[n] for n in (*signature.parameters, *given) if type(given.get(n)) is float
        }

        def call(replaced: dict[str, Any]) -> Any:
            keywords = given | replaced
            return function(*[keywords.pop(name) for name in names], **keywords)

        own = [name for name in map(framework_of, arrays.values()) if name in _FRAMEWORKS]
        libraries = own[:1] or ["numpy", *(name for name in _FRAMEWORKS if name in reached)]
        inputs = {name: Abstract.of(array) for name, array in arrays.items()}
        found = traced(function, call, libraries, inputs, params)
        try:
            made = compiled(found.spec.text)
        except SpecError as error:
            raise blamed(error, found.spec, function) from None
        values = zip(made.record.signature.params, params.values(), strict=True)
        plan = _Plan(
            op=made,
            places=[order.index(name) for name in arrays],
            captured=found.trace.captured,
            params={param.name: value for param, value in values},
            pack=found.pack,
            inputs=inputs,
        )
        return plan, found.trace.is_repeatable


def _flat(seeds: tuple[Any, ...], result: Any) -> tuple[Any, ...]:
    """One cotangent for each array of a result, from one of its own form or from several."""

    def leaves(seed: Any, like: Any) -> list[Any]:
        if not isinstance(like, tuple | list | dict):
            return [seed]
        keys = list(like) if isinstance(like, dict) else range(len(like))
        if seed is not None and (
            not isinstance(seed, tuple | list | dict) or len(seed) != len(like)
        ):
            raise TypeError("the cotangent must have the form of the function's result")
        return [x for key in keys for x in leaves(seed and seed[key], like[key])]

    return tuple(leaves(seeds[0] if len(seeds) == 1 else seeds, result))


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple)


def _key(value: Any) -> Any:
    """All that a trace can depend on. None for what can change unseen."""
    if isinstance(value, np.ndarray) or _is_array(value):
        is_torch = hasattr(value, "requires_grad")
        return type(value), value.shape, value.dtype, is_torch and value.device
    return (type(value), repr(value), value) if is_fixed(value) else None


def _settings() -> Any:
    """The mode, and the frameworks' own settings, which decide dtypes."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    autocast = [d for d in ("cpu", "cuda") if torch and torch.is_autocast_enabled(d)]
    dtypes = torch and (torch.get_default_dtype(), *map(torch.get_autocast_dtype, autocast))
    return current.get().train, dtypes, *autocast, jax and jax.config.jax_enable_x64


def _unpickled(data: bytes) -> Function:
    return Function(pickle.loads(data))
