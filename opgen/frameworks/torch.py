"""PyTorch: takes a call on tensors, in eager mode or as Dynamo traces it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import _C
from torch.autograd import forward_ad

from opgen.frameworks import live, mapped, rules
from opgen.frameworks.adapter import Adapter, Bound, Values, names_draws
from opgen.frameworks.operators import Operators, Sample
from opgen.frameworks.scans import ScanTask
from opgen.frameworks.stepped import Stepped
from opgen.frameworks.tasks import KEY, Task
from opgen.frameworks.torch_functions import (
    has_own_loop,
    is_plain,
    needed_of,
    record,
    register,
    registered,
    run,
)
from opgen.frameworks.torch_tensors import (
    TorchOperators,
    compute,
    form_of,
    from_numpy,
    torch_dtype,
    zeros,
)
from opgen.runtime.config import config, current
from opgen.runtime.library import remember
from opgen.runtime.op import Op
from opgen.runtime.streams import next_call
from opgen.runtime.variadic import VariadicOp

__all__ = ["adapter", "register"]

_described = operator.attrgetter("shape", "dtype", "device", "requires_grad")


class _Torch(Adapter):
    name, mover = "torch", ".to(device)"
    takes_numpy = False
    writable = (torch.Tensor,)
    form = staticmethod(form_of)
    run = staticmethod(run)
    zeros = staticmethod(zeros)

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
        if usual and is_plain(given) and forward_ad._current_level < 0:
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
                needed = needed_of(list(named.values()))
                remember(_checked, key, (task, any(needed) and rules.recording(task, call, needed)))
            return self.outputs(bound)
        task, recording = known
        if len(task.given) > len(given):
            given.append(_key(op.record.name, rng))
        results = record(recording, *given) if recording else compute(task, given)
        return results[0] if len(task.wanted) == 1 else results[: len(task.wanted)]

    def stepped(self, op: Any, inputs: Values, params: Values, *options: Any) -> Any:
        keepdims, rng, draws, returned = options
        stepped = Stepped(self, op, inputs, params)
        if names_draws(draws, returned) or not has_own_loop(stepped.arrays):
            with _C._DisableAutocast():
                return stepped.value(*options)
        task = ScanTask.of(op, stepped.call, keepdims)
        key = [_key(op.record.name, rng)] if task.draws else []
        return stepped.packed(run(task, stepped.arrays + key))

    def device(self, array: Any) -> Any:
        return array.device

    def operators(self, like: Any) -> Operators:
        return TorchOperators(like.device)

    def constant(self, array: Any, like: Any) -> Any:
        if array.ndim == 0:
            return self.operators(like).number(array, array.dtype)
        return from_numpy(np.array(array)).to(like.device)

    def overwrite(self, task: Task, arrays: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            before = [target.clone() for target in targets]
            for target, value in zip(targets, run(task, [x.detach() for x in arrays]), strict=True):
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
            shape, dtype=torch_dtype(dtype), device=like.device, **_named(rng)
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
    op = registered[name]
    op = op._for(inputs) if isinstance(op, VariadicOp) else op
    keywords = dict(zip(("keepdims", "rng", "draws", "returned"), options, strict=True))
    with config(train=train):
        return op._value(inputs, params, None, **keywords)
