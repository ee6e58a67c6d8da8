"""A task as an `autograd.Function`, around an operator that is registered with `torch.library`.

`register_autograd` would not do: it has no forward mode, and `torch.func.grad` refuses it.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd import forward_ad

from opgen.frameworks import rules
from opgen.frameworks.tasks import DRAWS, KEY, Names, Task
from opgen.frameworks.torch import tensors
from opgen.runtime.arguments import named_dtype
from opgen.runtime.call import Call
from opgen.runtime.config import Settings
from opgen.runtime.pullback import Backward

registered: dict[str, Any] = {}
"""Each op, by its operator's qualified name."""
_names: dict[Any, str] = {}
_libraries: list[Any] = []
_lock = threading.Lock()
PLAIN = (torch.Tensor, torch.nn.Parameter)


def register(op: Any) -> str:
    """Define `torch.ops.PACKAGE.OP(tensors, task)`, once, and give its qualified name."""
    with _lock:
        if op not in _names:
            _names[op] = _define(op)
    return _names[op]


def _define(op: Any) -> str:
    package, _, _ = type(op).__module__.rpartition(".")
    space, name = (re.sub(r"\W", "_", s, flags=re.ASCII) for s in (package, op.record.name))
    # Ops from `opgen.compile` have no package, and a package may be built and imported again.
    if not space or type(op).__module__ == "opgen.compiler" or f"{space}::{name}" in registered:
        space = "opgen_" + hashlib.sha256(op.record.spec.encode()).hexdigest()[:12]
    while f"{space}::{name}" in registered:
        space += "_"
    library = torch.library.Library(space, "FRAGMENT")
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
    library.define(f"{name}(Tensor[] tensors, str task) -> Tensor[]", tags=tags)

    def real(given: Sequence[Any], text: str) -> list[Any]:
        # A compiled graph relies on the strides that `fake` promises.
        return [result.contiguous() for result in tensors.compute(_decoded(op, text), given)]

    def recorded(given: Sequence[Any], text: str) -> list[Any]:
        return [result.contiguous() for result in run(_decoded(op, text), given)]

    def fake(given: Sequence[Any], text: str) -> list[Any]:
        task = _decoded(op, text)
        places = task.places(_call(task, given))
        return [given[0].new_empty(p.shape, dtype=tensors.torch_dtype(p.dtype)) for p in places]

    library.impl(name, real, "CompositeExplicitAutograd")
    library.impl(name, recorded, "Autograd")
    torch.library.register_fake(f"{space}::{name}", fake, lib=library)
    _libraries.append(library)
    registered[f"{space}::{name}"] = op
    return f"{space}::{name}"


def operator_of(op: Any) -> Any:
    space, name = register(op).split("::")
    return getattr(getattr(torch.ops, space), name).default


def encoded(task: Task) -> str:
    return json.dumps(task[1:], default=lambda dtype: {"dtype": np.dtype(dtype).name})


@functools.lru_cache(maxsize=1024)
def _decoded(op: Any, text: str) -> Task:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    params, keepdims, settings, *rest = frozen(json.loads(text, object_hook=_dtype))
    return Task(op, params, keepdims, Settings(*settings), *rest)


def _dtype(entry: dict[str, str]) -> type:
    return named_dtype(entry["dtype"]).type


def _call(task: Task, given: Sequence[Any]) -> Call:
    return task.call([tensors.form(tensor) for tensor in given])


def is_plain(given: Sequence[Any]) -> bool:
    """Whether nothing traces or transforms this call, so that it may skip the dispatcher."""
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or any(type(x) not in PLAIN or x.is_meta or not torch._C._has_storage(x) for x in given)
    )


class _Plan(NamedTuple):
    task: Task
    call: Call
    plain: bool
    kept: Names
    """The arrays and results that backward reads."""


class _Opaque:
    """`torch.func` would take a tuple apart."""

    def __init__(self, plan: _Plan) -> None:
        self.plan = plan


def run(task: Task, given: Sequence[Any]) -> Sequence[Any]:
    plain, records = is_plain(given), torch.is_grad_enabled()
    needed = tuple([records and tensor.requires_grad for tensor in given])
    if plain and not any(needed) and forward_ad._current_level < 0:
        return tensors.compute(task, given)
    if not plain and any(map(torch._C._functorch.is_legacy_batchedtensor, given)):
        return _unbatched(task, given)
    call, count, kept = _call(task, given), len(task.wanted), task.given
    # Inside a transform, `requires_grad` does not tell what an outer one needs.
    if not task.path and not torch._C._are_functorch_transforms_active():
        key = ("torch", task.given, task.wanted, needed)
        if key not in call.shortcuts:
            call.shortcuts[key] = _saving(task, call, needed)
        wanted, kept = call.shortcuts[key]
        task = task._replace(wanted=wanted)
    function = _Eager if plain else _Transformable
    return function.apply(_Opaque(_Plan(task, call, plain, kept)), *given)[:count]


def _unbatched(task: Task, given: Sequence[Any]) -> list[Any]:
    """`is_grads_batched` and `vectorize` use an older `vmap`, which ignores a function's rule."""
    level, is_batched = 1, torch._C._functorch.is_legacy_batchedtensor
    size = next(len(torch._remove_batch_dim(x, level, 1, 0)) for x in given if is_batched(x))
    leading = [torch._remove_batch_dim(x, level, size, 0) for x in given]
    if any(map(is_batched, leading)):
        raise NotImplementedError(f"{task.op.record.name}: nest `torch.func.vmap`, not `vectorize`")
    results = run(task._replace(batch=task.batch + 1), leading)
    return [torch._add_batch_dim(result, 0, level) for result in results]


def _saving(task: Task, call: Call, needed: Sequence[bool]) -> tuple[Names, Names]:
    """The results to compute, row statistics too, and what to keep for any order of gradient."""
    backward = Backward(call, [n for n, wanted in zip(task.given, needed, strict=True) if wanted])
    behind = [n for cache in backward.saved for n in call.variant.value.outputs.get(cache, ())]
    wanted = tuple(dict.fromkeys((*task.wanted, *backward.forward)))
    return wanted, (*backward.saved, *behind, KEY)


def _forward(plan: _Plan, given: Sequence[Any]) -> tuple[Any, ...]:
    if plan.plain:
        return tuple(tensors.compute(plan.task, given))
    with torch._C._AutoDispatchBelowAutograd():
        return tuple(operator_of(plan.task.op)(list(given), encoded(plan.task)))


def _setup(ctx: Any, plan: _Plan, given: Sequence[Any], results: Sequence[Any]) -> None:
    task = plan.task
    named = dict(zip((*task.given, *task.wanted), (*given, *results), strict=True))
    ctx.plan, ctx.saved_names = plan, [name for name in named if name in plan.kept]
    ctx.dropped = {n: (named[n].shape, named[n].dtype) for n in task.given if n not in plan.kept}
    ctx.device = given[0].device
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*[named[name] for name in ctx.saved_names])
    if not plan.plain or forward_ad._current_level >= 0:
        ctx.save_for_forward(*given)
    if constants := _constants(plan):
        ctx.mark_non_differentiable(*[named[name] for name in constants])


def _constants(plan: _Plan) -> Sequence[str]:
    """The results with no derivative: draws, and row statistics."""
    if plan.task.path:
        return plan.task.wanted if plan.task.path == DRAWS else ()
    return [name for name in plan.task.wanted if name not in plan.call.outputs]


def _conjugated(values: Sequence[Any]) -> list[Any]:
    return [x.conj_physical() if x is not None and x.is_complex() else x for x in values]


class _Rules(torch.autograd.Function):
    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        task, call, _, _ = ctx.plan
        saved = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        # A task needs the shape of an input that it does not read.
        for name, (shape, dtype) in ctx.dropped.items():
            saved[name] = torch.ones((), dtype=dtype, device=ctx.device).expand(shape)
        given = [saved.pop(name) for name in task.given]
        caches = {name: cache.detach() for name, cache in saved.items()}
        # PyTorch's gradient is the conjugate of the transpose.
        seeds, needed = _conjugated(cotangents), ctx.needs_input_grad[1:]
        return None, *_conjugated(rules.gradients(run, task, call, given, needed, seeds, caches))

    @staticmethod
    def jvp(ctx: Any, _: None, *moves: Any) -> tuple[Any, ...]:
        task, call, _plain, _kept = ctx.plan
        if task.path == DRAWS:
            return (None,) * len(task.wanted)
        # PyTorch turns forward mode off in here, which would make an outer tangent zero.
        with forward_ad._set_fwd_grad_enabled(True):
            given = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            found = rules.tangents(run, task, call, given, moves)
        constants = _constants(ctx.plan)
        return tuple(
            given[0].new_zeros(place.shape, dtype=tensors.torch_dtype(place.dtype))
            if tangent is None and name not in constants
            else tangent
            for name, tangent, place in zip(task.wanted, found, task.places(call), strict=True)
        )


class _Eager(_Rules):
    """Without a `setup_context`, `apply` skips binding a signature, which is most of its cost."""

    @staticmethod
    def forward(ctx: Any, opaque: _Opaque, *given: Any) -> tuple[Any, ...]:
        results = _forward(opaque.plan, given)
        _setup(ctx, opaque.plan, given, results)
        return results


class _Transformable(_Rules):
    @staticmethod
    def forward(opaque: _Opaque, *given: Any) -> tuple[Any, ...]:
        return _forward(opaque.plan, given)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _setup(ctx, inputs[0].plan, inputs[1:], output)

    @staticmethod
    def vmap(info: Any, axes: Any, opaque: _Opaque, *given: Any) -> tuple[Any, Any]:
        leading = [
            x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(given, axes[1:], strict=True)
        ]
        task = opaque.plan.task
        results = tuple(run(task._replace(batch=task.batch + 1), leading))
        return results, (0,) * len(results)
