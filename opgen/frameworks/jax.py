"""JAX: each task is a `custom_jvp` function of JAX's own operators, whose rule runs other tasks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.lax import optimization_barrier

from opgen.frameworks import rules
from opgen.frameworks.adapter import Adapter, Bound, Values
from opgen.frameworks.operators import Operators, Sample, evaluate
from opgen.frameworks.tasks import Form, Task
from opgen.runtime.arguments import DType, kind_of, promoted
from opgen.runtime.planner import Shape

_canonical = jax.dtypes.canonicalize_dtype


class _Operators(Operators):
    xp, special, renamed = jnp, jax.scipy.special, {"lgamma": "gammaln"}

    def form(self, array: Any) -> Form:
        return Form(array.shape, array.dtype)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.astype(_canonical(dtype))

    def number(self, value: Any, dtype: DType) -> Any:
        # XLA would turn a division by a constant that it can see into a product.
        return optimization_barrier(jnp.asarray(np.asarray(value).astype(_canonical(dtype))))

    def apply(self, name: str, *arrays: Any) -> Any:
        if name == "divide":
            # XLA multiplies by the reciprocal of a broadcast divisor, and 49 // 49 would be 0.
            dividend, divisor = arrays
            arrays = dividend, jnp.where(jnp.isnan(dividend), dividend, divisor)
        result = super().apply(name, *arrays)
        # XLA rewrites (a/b)/c, exp(a)*exp(b) and the like, which undoes the stabiliser's work.
        return result if result.dtype == bool or name == "where" else optimization_barrier(result)

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        initial = {"max": -np.inf, "min": np.inf}.get(how) if not array.size else None
        return getattr(jnp, how)(array, axes, keepdims=True, initial=initial)

    def add_rows(self, terms: Any, rows: Any, count: int) -> Any:
        return jax.ops.segment_sum(self.widened(terms), rows, count).astype(terms.dtype)

    def max_rows(self, terms: Any, rows: Any, count: int) -> Any:
        return jax.ops.segment_max(terms, rows, count)

    def loop(
        self, step: Any, states: Any, operands: Any, axis: int, length: int, reverse: bool
    ) -> Any:
        timed = {n: jnp.moveaxis(x, axis, 0) for n, x in enumerate(operands) if x.shape[axis] != 1}

        def body(before: Any, now: Any) -> tuple[Any, Any]:
            given = [
                jnp.expand_dims(now[n], axis) if n in now else x for n, x in enumerate(operands)
            ]
            after = list(step([*before, *given]))
            return after, [jnp.squeeze(state, axis) for state in after]

        carried = _varying(states, [*states, *operands])
        _, history = jax.lax.scan(body, carried, timed, length, reverse)
        return [jnp.moveaxis(state, 0, axis) for state in history]

    def matmul(self, a: Any, b: Any) -> Any:
        return jnp.matmul(a, b, precision="highest")

    def unless(self, doubt: Any, results: Any, in_float64: Callable[[], Any]) -> Any:
        def again() -> Any:
            with jax.enable_x64():
                found = in_float64()
            return dict(zip(found, _varying([*found.values()], [*results.values()]), strict=True))

        return jax.lax.cond((doubt > 0).any(), again, lambda: results)

    def branch(self, condition: Any, quick: Callable[[], Any], general: Callable[[], Any]) -> Any:
        return jax.lax.cond(condition.all(), quick, general)


_OPERATORS = _Operators()
_evaluate = jax.jit(functools.partial(evaluate, _OPERATORS), static_argnums=0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _program(task: Task, arrays: list[Any]) -> list[Any]:
    return _varying(_evaluate(task, arrays), arrays)


def _run(task: Task, arrays: Sequence[Any]) -> Sequence[Any]:
    own = [jnp.asarray(array) for array in arrays]
    return _program(task, _varying(own, own))


def _varying(arrays: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, makes each vary along every axis of the mesh that one of `others` does."""

    def axes_of(array: Any) -> frozenset[Any]:
        return jax.typeof(array).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, others))
    return [jax.lax.pcast(x, tuple(axes - axes_of(x)), to="varying") if axes else x for x in arrays]


def _filled(found: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    pairs = zip(found, likes, strict=True)
    return [jnp.zeros(like.shape, like.dtype) if x is None else x for x, like in pairs]


def _program_jvp(task: Task, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (arrays,), (moves,) = primals, tangents
    call, results = task.call(arrays), _program(task, arrays)
    needed = [
        not isinstance(move, SymbolicZero) and move.dtype != jax.dtypes.float0 for move in moves
    ]
    moving = [index for index, moved in enumerate(needed) if moved]
    forms = [_OPERATORS.form(result) for result in results]

    def push(at: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        spread = list(map(dict(zip(moving, given, strict=True)).get, range(len(at))))
        return _varying(_filled(rules.tangents(_run, task, call, at, spread), forms), at)

    def pull(at: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        found = rules.gradients(_run, task, call, at, needed, cotangents)
        return _varying(_filled([found[i] for i in moving], [at[i] for i in moving]), at)

    operands = [*arrays, *(moves[index] for index in moving)]
    linear = {"push": push, "pull": pull, "count": len(arrays), "forms": tuple(forms)}
    return results, _tangent.bind(*operands, **linear)


_program.defjvp(_program_jvp, symbolic_zeros=True)

# JAX cannot transpose a `jvp` program, which tests its tangents for zero. So this primitive stands
# for `push`, a linear function of all but its first `count` operands, and knows its transpose.
_tangent = Primitive("opgen_tangent")
_tangent.multiple_results = True


def _push(*operands: Any, push: Callable[..., Any], count: int, **_: Any) -> list[Any]:
    return push(operands[:count], operands[count:])


def _tangent_types(*operands: Any, forms: Any, **_: Any) -> list[Any]:
    """Under `shard_map` a type also says along which axes of the mesh it varies."""
    return [
        operands[-1].update(shape=shape, dtype=dtype, weak_type=False) for shape, dtype in forms
    ]


def _tangent_jvp(primals: Any, tangents: Any, **linear: Any) -> tuple[Any, Any]:
    moving = [index for index, move in enumerate(tangents) if type(move) is not ad.Zero]

    def function(*moved: Any) -> list[Any]:
        replaced = dict(enumerate(primals)) | dict(zip(moving, moved, strict=True))
        return _push(*replaced.values(), **linear)

    return jax.jvp(function, [primals[i] for i in moving], [tangents[i] for i in moving])


def _tangent_transpose(cotangents: Any, *operands: Any, pull: Any, count: int, **_: Any) -> Any:
    found = pull(operands[:count], [None if type(c) is ad.Zero else c for c in cotangents])
    pairs = zip(found, operands[count:], strict=True)
    return [None] * count + [g if ad.is_undefined_primal(x) else None for g, x in pairs]


def _tangent_batch(
    operands: Any, axes: Any, *, push: Any, pull: Any, count: int, forms: Any
) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    leading = [batching.bdim_at_front(x, axis, size) for x, axis in pairs]
    forms = tuple(Form((size, *shape), dtype) for shape, dtype in forms)
    linear = {"push": jax.vmap(push), "pull": jax.vmap(pull), "count": count, "forms": forms}
    return _tangent.bind(*leading, **linear), [0] * len(forms)


_tangent.def_impl(_push)
_tangent.def_abstract_eval(_tangent_types)
mlir.register_lowering(_tangent, mlir.lower_fun(_push, multiple_results=True))
ad.primitive_jvps[_tangent] = _tangent_jvp
ad.primitive_transposes[_tangent] = _tangent_transpose
batching.primitive_batchers[_tangent] = _tangent_batch


class _Jax(Adapter):
    name = "jax"
    mover = "jax.device_put"
    run = staticmethod(_run)

    def constant(self, array: Any, like: Any) -> Any:
        return jnp.asarray(array)

    def device(self, array: Any) -> Any:
        # Under `jit` there is no value, and JAX checks the devices of the whole function.
        plain = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array
        return plain.devices() if getattr(plain, "committed", False) else None

    def operators(self, like: Any) -> Operators:
        return _OPERATORS

    def bind(self, op: Any, inputs: Values, *rest: Any, **options: Any) -> Bound:
        # `jit` turns a Python number into an array that is still weak.
        floats = [x for x in inputs if isinstance(x, jax.Array) and kind_of(x.dtype) == "float"]
        weak = [id(x) for x in floats if x.weak_type and x.dtype.kind != "c"]
        if weak and (strong := [x.dtype for x in floats if id(x) not in weak]):
            inputs = tuple(x.astype(promoted(strong)) if id(x) in weak else x for x in inputs)
        return super().bind(op, inputs, *rest, **options)

    def seed_apart(self, rng: Any, number: int, op: str) -> Any:
        return jax.random.fold_in(rng, number) if isinstance(rng, jax.Array) else rng

    def generator(self, op: str, rng: Any, like: Any) -> Sample | None:
        if isinstance(rng, int | np.integer):
            return None
        if not isinstance(rng, jax.Array):
            raise TypeError(
                f"{op}: with JAX arrays a random op needs a key, such as `rng=jax.random.key(0)`, "
                "because `jit` would freeze any other stream"
            )
        return lambda distribution, stream, shape, dtype: getattr(jax.random, distribution)(
            jax.random.fold_in(rng, stream), shape, _canonical(dtype)
        )


adapter = _Jax()
