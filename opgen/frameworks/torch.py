"""PyTorch: takes a call on tensors, in eager mode or as Dynamo traces it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import _C
from torch.autograd import forward_ad

from opgen.frameworks import live, rules
from opgen.frameworks.adapter import Adapter, Bound, Values, names_draws
from opgen.frameworks.operators import Operators, Sample
from opgen.frameworks.tasks import CARRIED, KEY, Task, beside_arrays, update
from opgen.frameworks.torch_checkpoints import as_at_first
from opgen.frameworks.torch_functions import (
    is_plain,
    name_of,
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
    runs_on_cupy,
    torch_dtype,
    zeros,
)
from opgen.frameworks.torch_updates import are_in_reach, in_place, repeated
from opgen.runtime import updates
from opgen.runtime.arguments import Placeholder
from opgen.runtime.config import config, current
from opgen.runtime.library import remember
from opgen.runtime.nests import mapped
from opgen.runtime.record import Param
from opgen.runtime.streams import next_call

__all__ = ["adapter", "register"]

_described = operator.attrgetter("shape", "dtype", "device", "requires_grad")
_PARAM_DTYPES = {"float": torch.float64, "int": torch.int64}


class _Torch(Adapter):
    name, mover = "torch", ".to(device)"
    takes_numpy = False
    writable = (torch.Tensor,)
    form = staticmethod(form_of)
    run = staticmethod(run)
    zeros = staticmethod(zeros)
    runs_on_cupy = staticmethod(runs_on_cupy)

    def value(self, op: Any, inputs: Values, params: Values, out: Any, *options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.traced(op, None, inputs, params, out, *options)
        if not _has_modes_or_draws(op):
            return self._eager(op, inputs, params, out, *options)
        keepdims, rng, *others = options
        train, rng = as_at_first(current.get().train, rng)
        if train == current.get().train:
            return self._eager(op, inputs, params, out, keepdims, rng, *others)
        with config(train=train):
            return self._eager(op, inputs, params, out, keepdims, rng, *others)

    def traced(
        self,
        op: Any,
        train: bool | None,
        inputs: Values,
        params: Values,
        out: Any,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        returned: Sequence[bool] = (),
    ) -> Any:
        """The call as Dynamo sees it. A `train` of None is the one in force."""
        train = live.train if train is None else train
        self.refuse_out(op, out)
        return _in_graph(name_of(id(op)), train, inputs, params, (keepdims, rng, draws, returned))

    def _eager(self, op: Any, inputs: Values, params: Values, out: Any, *options: Any) -> Any:
        if _C._is_any_autocast_enabled():
            inputs = self.widened(op, inputs)
        keepdims, rng, draws, returned = options
        given = [x for x in inputs if x is not None]
        known = key = None
        usual = out is None and not (draws and names_draws(draws, returned))
        if op.core.library.passes and self.repeat_updates(op, [inputs], params):
            return None
        usual = usual and not any(map(torch.is_tensor, params))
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
            is_moved = any(x.device != bound.like.device for x in given)
            is_keyed = KEY in named or not call.variant.draws
            if not is_moved and is_keyed:
                needed = needed_of(list(named.values()))
                recording = any(needed) and rules.recording(task, call, needed)
                names = updates.updated_inputs(call) if call.variant.update else []
                updating = names and (task.updating(call), list(map(task.given.index, names)))
                remember(_checked, key, (task, recording, updating))
            return self.outputs(bound)
        task, recording, updating = known
        if len(task.given) > len(given):
            given.append(_key(op.record.name, rng, given[0].device))
        if updating:
            own, written = updating
            before = self.overwrite(own, given, [given[position] for position in written])
            if op.record.signature.only_updates:
                return None
            for position, tensor in zip(written, before, strict=True):
                given[position] = tensor
        results = record(recording, *given) if recording else compute(task, given)
        return results[0] if len(task.wanted) == 1 else results[: len(task.wanted)]

    def repeat_updates(self, op: Any, rows: Sequence[Values], params: Values) -> bool:
        if torch.compiler.is_dynamo_compiling():
            return False
        given = [x for inputs in rows for x in inputs if x is not None]
        is_direct = bool(given) and is_plain(given) and are_in_reach(given)
        return is_direct and repeated(op, rows, params)

    def carried(self, op: Any, params: Values, like: Any) -> tuple[Values, dict[str, Any]]:
        signature, plain, carried = op.record.signature, [], {}
        # These ints shape arrays, and off the CPU a draw's parameters are constants of the graph.
        has_shapes = signature.lengths or signature.lineups is not None
        kinds = ["float"] if has_shapes else ["float", "int"]
        kinds = kinds if like.is_cpu or not signature.draws else []
        for param, value in zip(signature.params, params, strict=True):
            if param.type in kinds and (tensor := _changing(param, value)) is not None:
                carried[CARRIED + param.name], value = tensor, Placeholder()
            plain.append(value)
        return _as_numbers(plain), carried

    def device(self, array: Any) -> Any:
        return None if array.ndim == 0 and array.is_cpu else array.device

    def beside(self, array: Any, like: Any) -> Any:
        return array if array.device == like.device else array.to(like.device, non_blocking=True)

    def operators(self, like: Any) -> Operators:
        return TorchOperators(like.device)

    def constant(self, array: Any, like: Any) -> Any:
        if array.ndim == 0:
            return self.operators(like).number(array, array.dtype)
        return from_numpy(np.array(array)).to(like.device)

    def overwrite(self, task: Task, arrays: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            before = [x if task.op.record.signature.only_updates else x.clone() for x in targets]
            is_direct = is_plain(arrays) and not beside_arrays(task)
            is_direct = is_direct and are_in_reach(arrays)
            # Each entry of a contiguous target has a place of its own.
            if is_direct and all(x.is_contiguous() and id(x) in map(id, arrays) for x in targets):
                in_place(task.settings, lambda rows, n: update(task, rows[0], n), [tuple(arrays)])
                torch.autograd.graph.increment_version(list(targets))
                return before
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
        if bound.like.is_cpu or bound.task.is_for_device:
            return {KEY: _key(bound.call.op, rng, bound.like.device)}
        return super().draw(bound, rng)

    def generator(self, op: str, rng: Any, like: Any) -> Sample | None:
        if rng is not None and not isinstance(rng, torch.Generator):
            return None
        makers: dict[str, Any] = {"normal": torch.randn, "uniform": torch.rand}
        return lambda distribution, _, shape, dtype: makers[distribution](
            shape, dtype=torch_dtype(dtype), device=like.device, **_named(rng)
        )


adapter = _Torch()
_checked: dict[Any, tuple[Task, Any, Any]] = {}


@functools.cache
def _has_modes_or_draws(op: Any) -> bool:
    if op.record.signature.draws:
        return True
    return any("train" in when for variant in op.record.variants for when in variant.when)


def _changing(param: Param, value: Any) -> Any:
    """As a tensor, a param whose value a graph will know only when it runs. Otherwise None."""
    if isinstance(value, torch.SymInt) or (type(value), param.type) == (torch.SymFloat, "float"):
        # Of the ways to make a tensor of a symbol, a product is one that does not freeze it.
        return torch.ones((), dtype=_PARAM_DTYPES[param.type], device="cpu") * value
    if not torch.is_tensor(value) or value.ndim or value.requires_grad or is_plain([value]):
        return None
    return value


def _as_numbers(params: Sequence[Any]) -> Values:
    """A symbol that is made a number is frozen: the graph is compiled again when it changes."""
    numbers: dict[type, Any] = {torch.SymFloat: float, torch.SymInt: int}
    return mapped(lambda x: numbers[type(x)](x) if type(x) in numbers else x, tuple(params))


def _named(rng: Any) -> dict[str, Any]:
    """Tracing refuses `generator=None` with symbolic shapes."""
    return {} if rng is None else {"generator": rng}


def _key(op: str, rng: Any, device: Any) -> Any:
    """A tensor, so that checkpointing, `vmap` and compiled graphs treat it as their own draw."""
    if rng is None or isinstance(rng, torch.Generator):
        return torch.randint(2**63 - 1, (), device=device, **_named(rng))
    key = next_call(rng, op)[0]
    return torch.full((), key - 2**64 * (key >= 2**63), dtype=torch.int64, device=device)


@torch.compiler.allow_in_graph
def _in_graph(name: str, train: bool, inputs: Values, params: Values, options: Values) -> Any:
    """What is read in here is frozen into the graph, so `train` is an argument."""
    inputs, options = _as_numbers((inputs, options))
    keywords = dict(zip(("keepdims", "rng", "draws", "returned"), options, strict=True))
    with config(train=train):
        return registered[name]._methods.value(inputs, params, None, **keywords)
