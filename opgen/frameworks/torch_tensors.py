"""Runs a task on real tensors: on opgen's kernels, or on PyTorch's own operators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import _C

from opgen.frameworks import lent, openmp
from opgen.frameworks.adapter import Values
from opgen.frameworks.operators import Operators, evaluate
from opgen.frameworks.tasks import Form, Task, execute
from opgen.runtime.arguments import DType, named_dtype
from opgen.runtime.config import Settings
from opgen.runtime.cuda.loops import PACK_BYTES
from opgen.runtime.frame import Place
from opgen.runtime.library import remember
from opgen.runtime.planner import Shape


@functools.cache
def _numpy_dtype(dtype: Any) -> DType:
    try:
        return named_dtype(str(dtype).removeprefix("torch."))
    except TypeError as error:
        if dtype is torch.bfloat16:
            raise ImportError(f"{error}; run `pip install ml_dtypes`") from None
        raise TypeError(f"ops take no {dtype} tensors; convert them with `.float()`") from None


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def form_of(tensor: Any) -> Form:
    return Form(tuple(tensor.shape), _numpy_dtype(tensor.dtype))


def to_numpy(tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:
        bits = tensor.detach().resolve_neg().view(torch.int16)
        return bits.numpy().view(_numpy_dtype(tensor.dtype))
    # `force` copies only a tensor that is lazily negated or conjugated.
    return tensor.numpy(force=True)


def from_numpy(array: Any) -> Any:
    if array.dtype.kind == "V":
        return from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(array))


def zeros(place: Place, like: Any) -> Any:
    return like.new_zeros(place.shape, dtype=torch_dtype(place.dtype))


class TorchOperators(Operators):
    xp, special, lacks = torch, torch.special, ("cbrt", "gamma")
    form = staticmethod(form_of)
    renamed = {"equal": "eq", "mod": "remainder", "power": "pow", "rint": "round"}
    renamed |= {"concatenate": "cat", "moveaxis": "movedim"}  # `vmap` has no rule for the aliases.

    def __init__(self, device: Any) -> None:
        self._device = device

    def _dtype(self, dtype: DType) -> Any:
        lacking = self._device.type == "mps" and dtype == np.float64
        return torch.float32 if lacking else torch_dtype(dtype)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.to(self._dtype(dtype))

    def number(self, value: Any, dtype: DType) -> Any:
        # A fill, unlike a copy from the host, does not wait for the device.
        rounded = np.asarray(value).astype(dtype).item()
        return torch.full((), rounded, dtype=self._dtype(dtype), device=self._device)

    def broadcast_to(self, array: Any, shape: Shape) -> Any:
        return array.expand(shape)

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
        if how != "sum" and any(array.shape[axis] == 0 for axis in axes):
            return array.sum(axes, keepdim=True) + (np.inf if how == "min" else -np.inf)
        return getattr(array, how if how == "sum" else f"a{how}")(axes, keepdim=True)

    def add_rows(self, terms: Any, rows: Any, count: int) -> Any:
        wide = self.widened(terms)
        table = wide.new_zeros((count + 1, terms.shape[1]))
        return table.index_put((rows,), wide, accumulate=True)[:count].to(terms.dtype)

    def max_rows(self, terms: Any, rows: Any, count: int) -> Any:
        table = terms.new_full((count + 1, terms.shape[1]), -torch.inf)
        return table.scatter_reduce(0, rows[:, None].expand(terms.shape), terms, "amax")[:count]


def on_shared_threads(settings: Settings, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with kernels on PyTorch's threads. Its last argument is how many."""
    share = openmp.switch(_C.__file__, settings)
    share(True)
    try:
        return function(*arguments, torch.get_num_threads())
    finally:
        share(False)


def compute(task: Any, given: Sequence[Any]) -> Values:
    return _runner_for(given[0])(task, given)


def runs_on_cupy(tensor: Any) -> bool:
    return _runner_for(tensor) is _on_cupy


def _runner_for(tensor: Any) -> Any:
    if tensor.is_cpu:
        return _on_host
    on_cupy = tensor.is_cuda and torch.version.hip is None and lent.has_cupy()
    return _on_cupy if on_cupy else _on_operators


def _on_host(task: Any, given: Sequence[Any]) -> Values:
    arrays = tuple(map(to_numpy, given))
    return tuple(map(from_numpy, on_shared_threads(task.settings, execute, task, arrays, np)))


def _on_operators(task: Task, given: Sequence[Any]) -> Values:
    results = evaluate(TorchOperators(given[0].device), task, given)
    # A result may be a view of an input, or of another result.
    return tuple(result.clone(memory_format=torch.contiguous_format) for result in results)


class _Recording(NamedTuple):
    replay: Any
    """None if the task's work cannot be replayed."""
    results: list[tuple[Shape, Shape, Any]]


_recordings: dict[Any, _Recording | None] = {}
"""None after the first call, which also plans. The second is recorded."""


def queue_of(tensor: Any) -> tuple[int, int]:
    """Its device, and the current stream there."""
    return (device := tensor.get_device()), _C._cuda_getCurrentRawStream(device)  # type: ignore[attr-defined]


def loan_beside(like: Any) -> lent.Loan:
    return lent.Loan(*queue_of(like), functools.partial(torch.UntypedStorage, device=like.device))


def view_of(tensor: Any) -> lent.View:
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    return lent.View(storage, offset, form_of(tensor), tensor.stride())


def _on_cupy(task: Task, given: Sequence[Any]) -> Values:
    given = [x.resolve_conj().resolve_neg() if x.is_neg() or x.is_conj() else x for x in given]
    like, starts, queue = given[0], [x.data_ptr() for x in given], queue_of(given[0])
    layouts = [(x.shape, x.stride(), x.dtype) for x in given]
    key = (task, queue[0], *layouts, *[start % PACK_BYTES for start in starts])
    if not (known := _recordings.get(key)) or not known.replay:
        return _run_anew(task, given, key)
    results = [
        like.new_empty_strided(shape, steps, dtype=kind) for shape, steps, kind in known.results
    ]
    scratch = [like.new_empty(size, dtype=torch.uint8)] if (size := known.replay.scratch) else []
    starts += [x.data_ptr() for x in results + scratch]
    with loan_beside(like).in_force() if known.replay.allocates else contextlib.nullcontext():
        known.replay.run(*queue, starts)
    return tuple(results)


def _run_anew(task: Task, given: Sequence[Any], key: Any) -> Values:
    is_second = key in _recordings and _recordings[key] is None
    found, replay = loan_beside(given[0]).execute(task, list(map(view_of, given)), record=is_second)
    results = tuple(
        given[0].new_empty(0, dtype=torch_dtype(dtype)).set_(block, offset, shape, strides)
        for block, offset, (shape, dtype), strides in found
    )
    if is_second:
        remember(
            _recordings, key, _Recording(replay, [(x.shape, x.stride(), x.dtype) for x in results])
        )
    elif key not in _recordings:
        remember(_recordings, key, None)
    return results
