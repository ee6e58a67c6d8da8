"""Makes each task an `autograd.Function`, around an operator of `torch.library`.

`register_autograd` would not do: it has no forward mode, and `torch.func.grad` refuses it.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import _C
from torch.autograd import forward_ad

from opgen.frameworks import names, rules
from opgen.frameworks.adapter import Values
from opgen.frameworks.tasks import CARRIED, Task, decoded, encoded, settled
from opgen.frameworks.torch_tensors import (
    compute,
    form_of,
    torch_dtype,
    zeros,
)
from opgen.runtime.op import Op

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_is_transformed = _C._are_functorch_transforms_active
_is_legacy_batched = _C._functorch.is_legacy_batchedtensor
registered: dict[str, Any] = {}
_operators: dict[Any, Any] = {}
_lock = threading.Lock()


@torch.compiler.assume_constant_result  # Dynamo runs it, as it could not trace a registration.
def name_of(identity: int) -> str:
    """`register`, by the op's id: PyTorch 2.11 passes nothing but constants in here."""
    return register(Op.by_id[identity])


def register(op: Any) -> str:
    """Define `torch.ops.PACKAGE.OP(tensors, task)`, once, and give its qualified name."""
    return _overloads(op).default.name()


def _operator(task: Task) -> Any:
    """The host reads a carried param, which a CUDA graph would not do again."""
    overloads = _overloads(task.op)
    is_carrying = task.is_for_device and any(name.startswith(CARRIED) for name in task.given)
    return overloads.carrying if is_carrying else overloads.default


def _overloads(op: Any) -> Any:
    with _lock:
        if op not in _operators:
            _operators[op] = _define(op, *names.unused(op, registered))
        return _operators[op]


def _define(op: Any, space: str, name: str) -> Any:
    task_of = functools.partial(decoded, op)

    def dense(function: Any) -> Any:
        # A compiled graph relies on the strides that `fake` promises.
        return lambda given, text: [
            result.contiguous() for result in function(task_of(text), given)
        ]

    def kernel(task: Any, given: Sequence[Any]) -> Values:
        return compute(*settled(task, given))

    def fake(given: Sequence[Any], text: str) -> list[Any]:
        results = task_of(text).result_forms(list(map(form_of, given)))
        return [given[0].new_empty(shape, dtype=torch_dtype(dtype)) for shape, dtype in results]

    qualified, tags = f"{space}::{name}", (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
    for own, more in {
        qualified: (),
        f"{qualified}.carrying": (torch.Tag.cudagraph_unsafe,),
    }.items():
        torch.library.define(own, "(Tensor[] tensors, str task) -> Tensor[]", tags=tags + more)
        torch.library.impl(own, "default", dense(kernel))
        torch.library.impl(own, "Autograd", dense(run))
        torch.library.register_fake(own, fake)
    registered[qualified] = op
    return getattr(getattr(torch.ops, space), name)


def _dispatched(task: Any, given: Sequence[Any]) -> Values:
    with _C._AutoDispatchBelowAutograd():
        return tuple(_operator(task)(list(given), encoded(task)))


def is_plain(given: Sequence[Any]) -> bool:
    """Whether nothing traces or transforms this call, so that it may skip the dispatcher."""
    for x in given:
        if type(x) not in _PLAIN or x.is_meta or not _C._has_storage(x):
            return False
    return not (_C._len_torch_dispatch_stack() or _is_transformed() or _C._get_tracing_state())


def needed_of(given: Sequence[Any]) -> tuple[bool, ...]:
    return tuple([torch.is_grad_enabled() and x.requires_grad for x in given])


def run(task: Any, given: Sequence[Any]) -> Values:
    if _C._get_tracing_state():  # `torch.jit.trace` can save an operator, but not a function.
        return tuple(_operator(task)(list(given), encoded(task)))
    if plain := is_plain(given):
        task, given = settled(task, given)
    needed = needed_of(given)
    if plain and True not in needed and forward_ad._current_level < 0:
        return compute(task, given)
    if not plain and any(map(_is_legacy_batched, given)):
        return _unbatched(task, given)
    # Inside a transform, `requires_grad` does not tell what an outer one needs.
    call, known = task.call(list(map(form_of, given))), None if _is_transformed() else needed
    recording = rules.recording(task, call, known)
    return (record if plain else _Transformable.apply)(recording, *given)[: recording.count]


def _unbatched(task: Task, given: Sequence[Any]) -> Values:
    """`is_grads_batched` and `vectorize` use an older `vmap`, which ignores a function's rule."""
    size = next(len(torch._remove_batch_dim(x, 1, 1, 0)) for x in given if _is_legacy_batched(x))
    leading = [torch._remove_batch_dim(x, 1, size, 0) for x in given]
    if any(map(_is_legacy_batched, leading)):
        raise NotImplementedError(f"{task.op.record.name}: nest `torch.func.vmap`, not `vectorize`")
    results = run(task._replace(batch=task.batch + 1), leading)
    return tuple(torch._add_batch_dim(result, 0, 1) for result in results)


def _conjugated(values: Sequence[Any]) -> Values:
    return tuple(x.conj_physical() if x is not None and x.is_complex() else x for x in values)


def _save(ctx: Any, recording: rules.Recording, given: Values, results: Values) -> None:
    ctx.recording = recording
    ctx.dropped = [(given[i].shape, given[i].dtype, given[i].device) for i in recording.dropped]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*recording.select(given + results))
    if forward_ad._current_level >= 0:
        ctx.save_for_forward(*given)
    if recording.constants:
        ctx.mark_non_differentiable(*[results[index] for index in recording.constants])


class _Rules(torch.autograd.Function):
    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Values:
        recording, kept, needed = ctx.recording, ctx.saved_tensors, ctx.needs_input_grad[1:]
        for shape, dtype, device in ctx.dropped:
            kept += (torch.ones((), dtype=dtype, device=device).expand(shape),)
        if recording.call.frame.compute.kind != "c":
            return None, *recording.gradients(run, kept, needed, cotangents)
        # PyTorch's gradient is the conjugate of the transpose.
        return None, *_conjugated(recording.gradients(run, kept, needed, _conjugated(cotangents)))

    @staticmethod
    def jvp(ctx: Any, _: None, *moves: Any) -> Values:
        task, call, constants = ctx.recording.task, ctx.recording.call, ctx.recording.constants
        if len(constants) == len(task.wanted):
            return (None,) * len(constants)
        # PyTorch turns forward mode off in here, which would make an outer tangent zero.
        with forward_ad._set_fwd_grad_enabled(True):
            given = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            found = rules.tangents(run, task, call, given, moves)
        return tuple(
            zeros(place, given[0]) if tangent is None and i not in constants else tangent
            for i, (tangent, place) in enumerate(zip(found, task.places(call), strict=True))
        )


class _Eager(_Rules):
    @staticmethod
    def forward(ctx: Any, recording: rules.Recording, *given: Any) -> Values:
        results = compute(recording.task, given)
        _save(ctx, recording, given, results)
        return results


# The Python part of `apply` serves only `torch.func`, and costs as much as a small kernel.
record = super(torch.autograd.Function, _Eager).apply  # type: ignore[misc]


class _Transformable(_Rules):
    @staticmethod
    def forward(recording: rules.Recording, *given: Any) -> Values:
        return _dispatched(recording.task, given)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, inputs[0], inputs[1:], tuple(output))

    @staticmethod
    def vmap(info: Any, axes: Any, recording: rules.Recording, *given: Any) -> tuple[Any, Any]:
        leading = [
            x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(given, axes[1:], strict=True)
        ]
        results = run(recording.task._replace(batch=recording.task.batch + 1), leading)
        return results, (0,) * len(results)
