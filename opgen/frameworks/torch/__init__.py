"""PyTorch: tensors go to opgen's kernels with no copy, inside autograd and `torch.library`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opgen.frameworks import leaves, live, operators, unrolled
from opgen.frameworks.adapter import Adapter, Bound, Values, fresh_streams
from opgen.frameworks.tasks import KEY, Task
from opgen.frameworks.torch import functions, scans, tensors
from opgen.frameworks.torch.functions import register
from opgen.runtime.arguments import DType
from opgen.runtime.config import config, current
from opgen.runtime.frame import Place
from opgen.runtime.library import remember
from opgen.runtime.op import Op
from opgen.runtime.streams import Stream, next_call

__all__ = ["adapter", "register"]


class _Torch(Adapter):
    name = "torch"
    takes_numpy = False
    writable = (torch.Tensor,)
    form = staticmethod(tensors.form)
    run = staticmethod(functions.run)

    def value(self, op: Any, inputs: Values, params: Values, out: Any, *options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            self.refuse_out(op, out)
            return _in_graph(_registered(op), live.train, inputs, params, options)
        if torch._C._is_any_autocast_enabled():
            inputs = _promoted(op, inputs)
        keepdims, _, draws, _ = options
        given = [x for x in inputs if x is not None]
        if out is not None or draws or not isinstance(op, Op) or not all(map(_is_ordinary, given)):
            return super().value(op, inputs, params, out, *options)
        # Checking the arguments again would take longer than a small kernel does.
        forms = tuple([x if x is None else (x.shape, x.dtype, x.device) for x in inputs])
        try:
            task = _checked[op, params, keepdims, current.get(), forms]
        except (KeyError, TypeError):
            bound = self.bind(op, inputs, params, keepdims)
            task = bound.task
            if bound.call.variant.update is None:
                remember(_checked, (op, task.params, task.keepdims, task.settings, forms), task)
            return self.outputs(bound)
        results = functions.run(task, given)
        return results[0] if len(results) == 1 else tuple(results)

    def constant(self, array: Any, like: Any) -> Any:
        dtype = tensors.torch_dtype(array.dtype)
        if array.ndim == 0:
            # A fill, unlike a copy from the host, does not wait for the device.
            return torch.full((), array.item(), dtype=dtype, device=like.device)
        return tensors.from_numpy(np.array(array)).to(like.device)

    def overwrite(self, task: Task, arrays: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            before = [target.clone() for target in targets]
            values = self.run(task, [array.detach() for array in arrays])
            for target, value in zip(targets, values, strict=True):
                target.copy_(value)
        return before

    def zeros(self, place: Place, like: Any) -> Any:
        return like.new_zeros(place.shape, dtype=tensors.torch_dtype(place.dtype))

    def check(self, op: str, name: str, array: Any, like: Any) -> None:
        if array.layout is not torch.strided or array.is_nested:
            how = "`.to_padded_tensor(0)`" if array.is_nested else "`.to_dense()`"
            raise TypeError(f"{op}: {name} is a sparse or nested tensor; convert it with {how}")
        if isinstance(array, torch.masked.MaskedTensor):
            raise TypeError(f"{op}: {name} is a masked tensor; fill it, with `.to_tensor(value)`")
        if array.device != like.device:
            raise TypeError(
                f"{op}: {name} is on {array.device}, but another tensor is on {like.device}; "
                "move them to one device, with `.to(device)`"
            )

    def draw(self, bound: Bound, rng: Any) -> dict[str, Any]:
        if bound.like.device.type == "cpu":
            return {KEY: _key(bound.call.op, rng)}
        if (sampler := _sampler(rng, bound.like.device)) is None:
            return super().draw(bound, rng)
        places = bound.call.frame.places
        return {n: sampler(stream, kind, places[n]) for n, kind, stream in fresh_streams(bound, 0)}

    def stepped(self, op: Any, inputs: Values, params: Values, **options: Any) -> Any:
        device = next(iter(_tensors(inputs))).device
        stepped = unrolled.Stepped(self, op, inputs, params, tensors.Operators(device))
        rng, draws = options["rng"], options["draws"]
        if scans.can_fuse(stepped, draws, options["returned"]):
            in_layers = stepped.call.params.get("dropout_ratio") if op.record.scan else 0
            seed = int(_key(op.record.name, rng)) % 2**64 if draws or in_layers else 0
            return scans.fused(stepped, options["keepdims"], seed, draws)
        with torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False):
            return stepped.value(lambda: _sampler(rng, device), **options)


adapter = _Torch()
_checked: dict[Any, Task] = {}


def _is_ordinary(x: Any) -> bool:
    plain = type(x) in functions.PLAIN and x.layout is torch.strided and not x.is_nested
    return plain and not torch._C._len_torch_dispatch_stack() and not torch._C._get_tracing_state()


@torch.compiler.assume_constant_result
def _registered(op: Any) -> str:
    """Dynamo runs this instead of tracing it, as it could not trace a registration."""
    return register(op)


@torch.compiler.allow_in_graph
def _in_graph(name: str, train: bool, inputs: Any, params: Any, options: Any) -> Any:
    """What is read in here is frozen into the graph, so `train` is an argument."""
    with config(train=train):
        op = functions.registered[name]
        return adapter.value(op, _fixed(inputs), _fixed(params), None, *_fixed(options))


def _fixed(value: Any) -> Any:
    """Numbers for the symbols that Dynamo makes of numbers that have changed."""
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_fixed, value))
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value


def _tensors(values: Sequence[Any]) -> list[Any]:
    return [x for x in leaves(values) if isinstance(x, torch.Tensor)]


def _promoted(op: Any, inputs: Any) -> Any:
    """Autocast mixes dtypes, so an op that insists on one gets the widest."""
    scan = getattr(op.record, "scan", None)
    dtypes = {x.dtype for x in _tensors(inputs) if x.is_floating_point()}
    if len(dtypes) < 2 or (op.record.signature.broadcast and not (scan and scan.layers)):
        return inputs
    widest = torch.float64 if torch.float64 in dtypes else torch.float32

    def cast(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(cast, x))
        return x.to(widest) if isinstance(x, torch.Tensor) and x.is_floating_point() else x

    return cast(inputs)


def _key(op: str, rng: Any) -> Any:
    """A tensor, so that checkpointing, `vmap` and compiled graphs treat it as their own draw."""
    if rng is None or isinstance(rng, torch.Generator):
        chosen = {} if rng is None else {"generator": rng}
        return torch.randint(2**63 - 1, (), device="cpu", **chosen)  # type: ignore[call-overload]
    key = next_call(rng, op)[0]
    return torch.full((), key - 2**64 * (key >= 2**63), dtype=torch.int64, device="cpu")


def _sampler(rng: Any, device: Any) -> unrolled.Sampler | None:
    """PyTorch's generator, which a CUDA graph advances on replay. None for one of opgen's seeds."""
    if rng is not None and not isinstance(rng, torch.Generator):
        return None
    chosen = {} if rng is None else {"generator": rng}

    def sampler(stream: Stream, kind: str, place: Place) -> Any:
        def sample(distribution: str, dtype: DType) -> Any:
            make: Any = torch.randn if distribution == "normal" else torch.rand
            return make(place.shape, dtype=tensors.torch_dtype(dtype), device=device, **chosen)

        return operators.sampled(tensors.Operators(device), sample, stream, kind, place.dtype)

    return sampler
