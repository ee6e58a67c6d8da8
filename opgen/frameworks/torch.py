"""PyTorch: each task is an `autograd.Function`, around an operator of `torch.library`.

`register_autograd` would not do: it has no forward mode, and `torch.func.grad` refuses it.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import _C
from torch.autograd import forward_ad

from opgen.frameworks import lent, live, mapped, names, openmp, rules
from opgen.frameworks.adapter import Adapter, Bound, Values, names_draws
from opgen.frameworks.operators import Operators, Sample, evaluate
from opgen.frameworks.scans import ScanTask, following_symbols
from opgen.frameworks.stepped import Stepped
from opgen.frameworks.tasks import KEY, Form, Task, decoded, encoded, execute
from opgen.runtime.arguments import DType, named_dtype
from opgen.runtime.config import config, current
from opgen.runtime.frame import Place
from opgen.runtime.library import remember
from opgen.runtime.op import Op
from opgen.runtime.planner import Shape
from opgen.runtime.streams import next_call
from opgen.runtime.variadic import VariadicOp

__all__ = ["adapter", "register"]

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_described = operator.attrgetter("shape", "dtype", "device", "requires_grad")
_is_transformed = _C._are_functorch_transforms_active
_is_legacy_batched = _C._functorch.is_legacy_batchedtensor


@functools.cache
def _numpy_dtype(dtype: Any) -> DType:
    try:
        return named_dtype(str(dtype).removeprefix("torch."))
    except TypeError as error:
        if dtype is torch.bfloat16:
            raise ImportError(f"{error}; run `pip install ml_dtypes`") from None
        raise TypeError(f"ops take no {dtype} tensors; convert them with `.float()`") from None


def _torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def _form(tensor: Any) -> Form:
    return Form(tuple(tensor.shape), _numpy_dtype(tensor.dtype))


def _to_numpy(tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:
        bits = tensor.detach().resolve_neg().view(torch.int16)
        return bits.numpy().view(_numpy_dtype(tensor.dtype))
    # `force` copies only a tensor that is lazily negated or conjugated.
    return tensor.numpy(force=True)


def _from_numpy(array: Any) -> Any:
    if array.dtype.kind == "V":
        return _from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(array))


class _Operators(Operators):
    xp, special, lacks = torch, torch.special, ("cbrt", "gamma")
    form = staticmethod(_form)
    renamed = {"equal": "eq", "mod": "remainder", "power": "pow", "rint": "round"}
    renamed |= {"concatenate": "cat", "moveaxis": "movedim"}  # `vmap` has no rule for the aliases.

    def __init__(self, device: Any) -> None:
        self._device = device

    def _dtype(self, dtype: DType) -> Any:
        lacking = self._device.type == "mps" and dtype == np.float64
        return torch.float32 if lacking else _torch_dtype(dtype)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.to(self._dtype(dtype))

    def number(self, value: Any, dtype: DType) -> Any:
        # A fill, unlike a copy from the host, does not wait for the device.
        rounded = np.asarray(value).astype(dtype).item()
        return torch.full((), rounded, dtype=self._dtype(dtype), device=self._device)

    def arange(self, count: int) -> Any:
        return torch.arange(count, device=self._device)

    def apply(self, name: str, *arrays: Any) -> Any:
        if name == "sign":
            return torch.where(arrays[0].isnan(), arrays[0], arrays[0].sign())
        if name == "polygamma" and arrays[1] == 1:
            # PyTorch's trigamma has only 9 digits.
            return torch.special.zeta(2, arrays[0])
        return super().apply(name, *arrays)

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        if how == "prod":
            return functools.reduce(lambda x, axis: x.prod(axis, keepdim=True), axes, array)
        return getattr(array, how if how == "sum" else f"a{how}")(axes, keepdim=True)


def _threads(task: Any) -> int:
    openmp.share_threads(_C.__file__, task.settings)
    return torch.get_num_threads()


def _compute(task: Any, given: Sequence[Any]) -> Values:
    """On real tensors: on the native or CuPy kernels, or else on PyTorch's own operators."""
    if given[0].is_cpu:
        arrays, threads = tuple(map(_to_numpy, given)), _threads(task)
        if type(task) is Task:
            return tuple(map(_from_numpy, execute(task, arrays, np, threads)))
        return tuple(map(_from_numpy, task.execute(arrays, threads)))
    on_cupy = given[0].is_cuda and torch.version.hip is None and lent.has_cupy()
    return (_on_cupy if on_cupy else _on_operators)(task, given)


def _on_operators(task: Task, given: Sequence[Any]) -> Values:
    results = evaluate(_Operators(given[0].device), task, given)
    # A result may be a view of an input, or of another result.
    return tuple(result.clone(memory_format=torch.contiguous_format) for result in results)


def _on_cupy(task: Task, given: Sequence[Any]) -> Values:
    device, resolved = given[0].device, [x.resolve_conj().resolve_neg() for x in given]
    views = [
        lent.View(x.untyped_storage(), x.storage_offset(), _form(x), x.stride()) for x in resolved
    ]
    allocate = functools.partial(torch.UntypedStorage, device=device)
    found = lent.execute_on(task, views, device.index, torch.cuda.current_stream(device), allocate)
    return tuple(
        given[0].new_empty(0, dtype=_torch_dtype(dtype)).set_(block, offset, shape, strides)
        for block, offset, (shape, dtype), strides in found
    )


_ops: dict[str, Any] = {}
_operators: dict[Any, Any] = {}
_lock = threading.Lock()


@torch.compiler.assume_constant_result  # Dynamo runs it, as it could not trace a registration.
def register(op: Any) -> str:
    """Define `torch.ops.PACKAGE.OP(tensors, task)`, once, and give its qualified name."""
    return _operator(op).name()


def _operator(op: Any) -> Any:
    with _lock:
        if op not in _operators:
            _operators[op] = _define(op, *names.unused(op, _ops))
        return _operators[op]


def _define(op: Any, space: str, name: str) -> Any:
    task_of = functools.partial(decoded, Task if isinstance(op, Op) else ScanTask, op)

    def dense(run: Any) -> Any:
        # A compiled graph relies on the strides that `fake` promises.
        return lambda given, text: [result.contiguous() for result in run(task_of(text), given)]

    def fake(given: Sequence[Any], text: str) -> list[Any]:
        task, forms = task_of(text), list(map(_form, given))
        if type(task) is Task or task.wanted:
            results = task.result_forms(forms)
        else:
            results = following_symbols(task.result_forms, forms, lambda n: n.node.hint)
        return [given[0].new_empty(shape, dtype=_torch_dtype(dtype)) for shape, dtype in results]

    qualified, tags = f"{space}::{name}", (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
    torch.library.define(qualified, "(Tensor[] tensors, str task) -> Tensor[]", tags=tags)
    torch.library.impl(qualified, "default", dense(_compute))
    torch.library.impl(qualified, "Autograd", dense(_run))
    torch.library.register_fake(qualified, fake)
    _ops[qualified] = op
    return getattr(getattr(torch.ops, space), name).default


def _dispatched(task: Any, given: Sequence[Any]) -> Values:
    with _C._AutoDispatchBelowAutograd():
        return tuple(_operator(task.op)(list(given), encoded(task)))


def _is_plain(given: Sequence[Any]) -> bool:
    """Whether nothing traces or transforms this call, so that it may skip the dispatcher."""
    for x in given:
        if type(x) not in _PLAIN or x.is_meta or not _C._has_storage(x):
            return False
    return not (_C._len_torch_dispatch_stack() or _is_transformed() or _C._get_tracing_state())


def _needed(given: Sequence[Any]) -> tuple[bool, ...]:
    return tuple([torch.is_grad_enabled() and x.requires_grad for x in given])


def _run(task: Any, given: Sequence[Any]) -> Values:
    if _C._get_tracing_state():  # `torch.jit.trace` can save an operator, but not a function.
        return tuple(_operator(task.op)(list(given), encoded(task)))
    if type(task) is not Task:
        return _run_scan(task, given)
    plain, needed = _is_plain(given), _needed(given)
    if plain and True not in needed and forward_ad._current_level < 0:
        return _compute(task, given)
    if not plain and any(map(_is_legacy_batched, given)):
        return _unbatched(task, given)
    # Inside a transform, `requires_grad` does not tell what an outer one needs.
    call, known = task.call(list(map(_form, given))), None if _is_transformed() else needed
    recording = rules.recording(task, call, known)
    return (_record if plain else _Transformable.apply)(recording, *given)[: recording.count]


def _unbatched(task: Task, given: Sequence[Any]) -> Values:
    """`is_grads_batched` and `vectorize` use an older `vmap`, which ignores a function's rule."""
    size = next(len(torch._remove_batch_dim(x, 1, 1, 0)) for x in given if _is_legacy_batched(x))
    leading = [torch._remove_batch_dim(x, 1, size, 0) for x in given]
    if any(map(_is_legacy_batched, leading)):
        raise NotImplementedError(f"{task.op.record.name}: nest `torch.func.vmap`, not `vectorize`")
    results = _run(task._replace(batch=task.batch + 1), leading)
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
            return None, *recording.gradients(_run, kept, needed, cotangents)
        # PyTorch's gradient is the conjugate of the transpose.
        return None, *_conjugated(recording.gradients(_run, kept, needed, _conjugated(cotangents)))

    @staticmethod
    def jvp(ctx: Any, _: None, *moves: Any) -> Values:
        task, call, constants = ctx.recording.task, ctx.recording.call, ctx.recording.constants
        if len(constants) == len(task.wanted):
            return (None,) * len(constants)
        # PyTorch turns forward mode off in here, which would make an outer tangent zero.
        with forward_ad._set_fwd_grad_enabled(True):
            given = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            found = rules.tangents(_run, task, call, given, moves)
        return tuple(
            adapter.zeros(place, given[0]) if tangent is None and i not in constants else tangent
            for i, (tangent, place) in enumerate(zip(found, task.places(call), strict=True))
        )


class _Eager(_Rules):
    @staticmethod
    def forward(ctx: Any, recording: rules.Recording, *given: Any) -> Values:
        results = _compute(recording.task, given)
        _save(ctx, recording, given, results)
        return results


# The Python part of `apply` serves only `torch.func`, and costs as much as a small kernel.
_record = super(torch.autograd.Function, _Eager).apply  # type: ignore[misc]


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
        results = _run(recording.task._replace(batch=recording.task.batch + 1), leading)
        return results, (0,) * len(results)


def _has_own_loop(given: Sequence[Any]) -> bool:
    """A scan's own loop runs on the CPU, and has only a first derivative, in reverse mode."""
    batched = _is_transformed() or any(map(_is_legacy_batched, given))
    return given[0].is_cpu and not batched and forward_ad._current_level < 0


def _run_scan(task: ScanTask, given: Sequence[Any]) -> Values:
    records = True in _needed(given)
    if _has_own_loop(given) and not records:
        return (_compute if _is_plain(given) else _dispatched)(task, given)
    if _has_own_loop(given) and not task.wanted:
        return _Scan.apply(task, *given)
    arrays, cotangents = task.split(given)
    with torch.set_grad_enabled(records or bool(task.wanted)), _C._DisableAutocast():
        # One tensor may be passed twice, and each place gets only its own gradient.
        apart = [x.view_as(x) for x in arrays]
        moving = [apart[position].requires_grad_() for position in task.wanted]
        results = task.stepwise(adapter, apart)
        if not moving:
            return tuple(results)
        seeded = [results[index].requires_grad_() for index in task.seeded]
    found = torch.autograd.grad(seeded, moving, cotangents, None, records, allow_unused=True)
    return tuple(
        torch.zeros_like(x) if g is None else g for g, x in zip(found, moving, strict=True)
    )


class _Scan(torch.autograd.Function):
    """The pullback rides on a saved tensor, so whatever frees or offloads those drops it too."""

    @staticmethod
    def forward(ctx: Any, task: ScanTask, *given: Any) -> Values:
        ctx.task, holder = task, given[0].new_empty(0)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(holder, *given)
        if not _is_plain(given):
            return _dispatched(task, given)
        needed = task.transposed(ctx.needs_input_grad[1:], ()).wanted
        results, holder.pullback = task.forward([*map(_to_numpy, given)], needed, _threads(task))
        return tuple(map(_from_numpy, results))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Values:
        holder, *given = ctx.saved_tensors
        task = ctx.task.transposed(ctx.needs_input_grad[1:], cotangents)
        seeds = [cotangents[index] for index in task.seeded]
        if not seeds:
            return (None,) * (1 + len(given))
        is_last = not torch.is_grad_enabled() and _has_own_loop(given) and _is_plain(seeds)
        if is_last and hasattr(holder, "pullback"):
            found = tuple(map(_from_numpy, holder.pullback(task, list(map(_to_numpy, seeds)))))
        else:
            found = _run_scan(task, given + seeds)
        return None, *map(dict(zip(task.wanted, found, strict=True)).get, range(len(given)))


class _Torch(Adapter):
    name, mover = "torch", ".to(device)"
    takes_numpy = False
    writable = (torch.Tensor,)
    form = staticmethod(_form)
    run = staticmethod(_run)

    def value(self, op: Any, inputs: Values, params: Values, out: Any, *options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            self.refuse_out(op, out)
            return _in_graph(register(op), live.train, inputs, params, options)
        if _C._is_any_autocast_enabled():
            inputs = self.widened(op, inputs)
        keepdims, rng, draws, returned = options
        given = [x for x in inputs if x is not None]
        known = key = None
        usual = out is None and not (draws and names_draws(draws, returned)) and isinstance(op, Op)
        if usual and _is_plain(given) and forward_ad._current_level < 0:
            # Checking the arguments again would take longer than a small kernel does.
            try:
                forms = [x if x is None else _described(x) for x in inputs]
                key = (op, params, keepdims, current.get(), torch.is_grad_enabled(), *forms)
                known = _checked.get(key)
            except (TypeError, RuntimeError):  # A list for a param, or a nested tensor.
                key = None
        if key is None:
            return super().value(op, inputs, params, out, *options)
        if known is None:
            task, call, named, _ = bound = self.bind(op, inputs, params, keepdims, rng, draws)
            if call.variant.update is None and (KEY in named or not call.variant.draws):
                needed = _needed(list(named.values()))
                remember(_checked, key, (task, any(needed) and rules.recording(task, call, needed)))
            return self.outputs(bound)
        task, recording = known
        if len(task.given) > len(given):
            given.append(_key(op.record.name, rng))
        results = _record(recording, *given) if recording else _compute(task, given)
        return results[0] if len(task.wanted) == 1 else results[: len(task.wanted)]

    def stepped(self, op: Any, inputs: Values, params: Values, *options: Any) -> Any:
        keepdims, rng, draws, returned = options
        stepped = Stepped(self, op, inputs, params)
        if names_draws(draws, returned) or not _has_own_loop(stepped.arrays):
            with _C._DisableAutocast():
                return stepped.value(*options)
        task = ScanTask.of(op, stepped.call, keepdims)
        key = [_key(op.record.name, rng)] if task.draws else []
        return stepped.packed(_run(task, stepped.arrays + key))

    def device(self, array: Any) -> Any:
        return array.device

    def operators(self, like: Any) -> Operators:
        return _Operators(like.device)

    def constant(self, array: Any, like: Any) -> Any:
        if array.ndim == 0:
            return self.operators(like).number(array, array.dtype)
        return _from_numpy(np.array(array)).to(like.device)

    def zeros(self, place: Place, like: Any) -> Any:
        return like.new_zeros(place.shape, dtype=_torch_dtype(place.dtype))

    def overwrite(self, task: Task, arrays: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            before = [target.clone() for target in targets]
            for target, value in zip(
                targets, _run(task, [x.detach() for x in arrays]), strict=True
            ):
                target.copy_(value)
        return before

    def check(self, op: str, name: str, array: Any) -> None:
        if array.layout is not torch.strided or array.is_nested:
            how = "`.to_padded_tensor(0)`" if array.is_nested else "`.to_dense()`"
            raise TypeError(f"{op}: {name} is a sparse or nested tensor; convert it with {how}")
        if isinstance(array, torch.masked.MaskedTensor):
            raise TypeError(f"{op}: {name} is a masked tensor; fill it, with `.to_tensor(value)`")

    def draw(self, bound: Bound, rng: Any) -> dict[str, Any]:
        return {KEY: _key(bound.call.op, rng)} if bound.like.is_cpu else super().draw(bound, rng)

    def generator(self, op: str, rng: Any, like: Any) -> Sample | None:
        """A CUDA graph advances PyTorch's generator on replay."""
        if rng is not None and not isinstance(rng, torch.Generator):
            return None
        makers: dict[str, Any] = {"normal": torch.randn, "uniform": torch.rand}
        return lambda distribution, _, shape, dtype: makers[distribution](
            shape, dtype=_torch_dtype(dtype), device=like.device, **_named(rng)
        )


adapter = _Torch()
_checked: dict[Any, tuple[Task, Any]] = {}


def _named(rng: Any) -> dict[str, Any]:
    """Tracing refuses `generator=None` with symbolic shapes."""
    return {} if rng is None else {"generator": rng}


def _key(op: str, rng: Any) -> Any:
    """A tensor, so that checkpointing, `vmap` and compiled graphs treat it as their own draw."""
    if rng is None or isinstance(rng, torch.Generator):
        return torch.randint(2**63 - 1, (), device="cpu", **_named(rng))
    key = next_call(rng, op)[0]
    return torch.full((), key - 2**64 * (key >= 2**63), dtype=torch.int64, device="cpu")


@torch.compiler.allow_in_graph
def _in_graph(name: str, train: bool, *arguments: Any) -> Any:
    """What is read in here is frozen into the graph, so `train` is an argument."""
    # Dynamo makes symbols of numbers that have changed.
    numbers: dict[type, Any] = {torch.SymFloat: float, torch.SymInt: int}
    inputs, params, options = mapped(lambda x: numbers.get(type(x), lambda x: x)(x), arguments)
    op = _ops[name]._for(inputs) if isinstance(_ops[name], VariadicOp) else _ops[name]
    keywords = dict(zip(("keepdims", "rng", "draws", "returned"), options, strict=True))
    with config(train=train):
        return op._value(inputs, params, None, **keywords)
