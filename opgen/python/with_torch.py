"""Traces PyTorch code below its Python API, where every spelling has become one ATen operator.

PyTorch itself works out each shape and dtype, on meta tensors, and takes apart the operators that
have no rule here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from opgen.python import formulas, moves
from opgen.python.calls import OpCall, handed_over
from opgen.python.formulas import apply, reduce, where
from opgen.python.params import Param
from opgen.python.trace import (
    NO_VALUES,
    NO_WRITES,
    Abstract,
    Cell,
    Memory,
    Refused,
    Value,
    active,
    unknown,
)
from opgen.python.writes import Window, scattered

_RESHAPES = "view _unsafe_view reshape _reshape_alias squeeze unsqueeze alias clone contiguous"
_FILLS = {"zeros": 0, "ones": 1, "empty": 0, "full": None, "scalar_tensor": None}
_NEED_VALUES = ("_local_scalar_dense", "is_nonzero", "item", "equal", "nonzero", "masked_select")


def run(
    call: Callable[[dict[str, Any]], Any], inputs: Mapping[str, Abstract], params: Mapping[str, Any]
) -> Any:
    trace = active.get()
    given: dict[str, Any] = {n: Param(v, f"_p{i}", n) for i, (n, v) in enumerate(params.items())}
    with (
        torch._C._DisableFuncTorch(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autograd.forward_ad._set_fwd_grad_enabled(True),
    ):
        for name, a in inputs.items():
            meta = torch.empty(a.shape, dtype=getattr(torch, a.dtype), device="meta")
            given[name] = Tensor(meta, a.device, Cell(trace.input(name, a), Memory(True)))
        with _Tracer():
            return call(given)


def output(result: Any) -> tuple[Value, Abstract] | None:
    if isinstance(result, Tensor):
        return result.cell.read(), Abstract.of(result)
    is_real = isinstance(result, torch.Tensor)
    return (active.get().capture(result), Abstract.of(result)) if is_real else None


def called(call: OpCall, arrays: Sequence[Any]) -> list[Tensor]:
    values = [x.cell.read() if isinstance(x, Tensor) else active.get().capture(x) for x in arrays]
    device, results = next((x.device for x in arrays if x.ndim), "cpu"), []
    for value, like in zip(call.traced(values), call.results, strict=True):
        with torch._C._DisableTorchDispatch():
            meta = torch.empty(like.shape, dtype=getattr(torch, like.dtype), device="meta")
        value = value if torch.is_grad_enabled() else apply("stop_gradient({0})", value)
        results.append(Tensor(meta, device, Cell(value)))
    return results


class Tensor(torch.Tensor):
    hollow: Any
    cell: Cell

    def __new__(cls, meta: Any, device: Any, cell: Cell) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), dtype=meta.dtype, device=device
        )
        self.hollow, self.cell = meta, cell
        return self

    def __init__(self, *arguments: Any) -> None:
        pass

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<traced tensor {tuple(self.shape)}>"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        raise TypeError("this tensor was kept from a trace of `opgen.op`, and has no values")

    __opgen_op__ = staticmethod(handed_over)


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._taking_apart: list[Any] = []
        self._constants: dict[int, Any] = {}
        """The real tensors that come from the function's own numbers alone."""
        self._captured: dict[int, Value] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        traced = [x for x in tensors if isinstance(x, Tensor)]
        if not traced and (tensors or name not in (*_FILLS, "arange")):
            return self._eagerly(func, args, kwargs, tensors)
        if name in _NEED_VALUES:
            raise Refused(NO_VALUES)
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            raise Refused("a draw cannot be traced. Pass it in, or see `random` in a spec.")
        if not torch._C._is_fwd_grad_enabled():
            raise Refused("the `backward` of an autograd.Function would be lost. Use `.detach()`.")
        if func._schema.is_mutable:
            return self._in_place(func, name, args, kwargs)
        rule = _rule_for(func, name)
        if rule is None:
            return self._taken_apart(func, args, kwargs)
        device = kwargs.get("device") or (traced[0].device if traced else "cpu")
        on_meta = kwargs | ({"device": "meta"} if "device" in kwargs else {})
        if name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1]):
            raise Refused(NO_VALUES)
        metas = func(*tree_map(_meta, args), **tree_map(_meta, on_meta))
        first = tree_leaves(metas)[0]
        if name in _WINDOWS and torch.is_grad_enabled():
            return Tensor(metas, device, _WINDOWS[name](args[0].cell, *args[1:], **kwargs))
        if name in ("_to_copy", "convert_element_type", "copy"):
            source = args[name == "copy"]
            value = formulas.converted(self._value(source), source.dtype, first.dtype)
            values = moves.broadcast(value, first.shape)
            if torch.device(device).type != traced[0].device.type:
                raise Refused("an op runs on one device: move the tensor outside the function")
        else:
            options = {k: v for k, v in kwargs.items() if k not in _ABOUT_STORAGE}
            operands, options = tree_map(self._value, (args, options))
            if kwargs.get("dtype") and name in ("sum", "prod", "cumsum", "cumprod"):
                operands = (
                    formulas.converted(operands[0], args[0].dtype, first.dtype),
                    *operands[1:],
                )
            values = rule(first, *operands, **options)
        memory = args[0].cell.memory if func.is_view else None

        def wrapped(value: Value, meta: Any) -> Any:
            if value.shape != meta.shape:
                raise unknown(name)
            if not torch.is_grad_enabled() and meta.is_floating_point():
                value = apply("stop_gradient({0})", value)
            return Tensor(meta, device, Cell(formulas.typed(value, meta.dtype), memory))

        if isinstance(values, Value):
            return wrapped(values, metas)
        return type(metas)([wrapped(*pair) for pair in zip(values, metas, strict=True)])

    def _eagerly(self, func: Any, args: Any, kwargs: Any, tensors: Sequence[Any]) -> Any:
        if func._schema.is_mutable and active.get().captured:
            read = {x.untyped_storage().data_ptr() for x in active.get().captured}
            if read & {x.untyped_storage().data_ptr() for x in tensors}:
                raise Refused(f"this writes to a tensor that has been read. {NO_WRITES}")
        result = func(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags or func._schema.is_mutable:
            active.get().is_repeatable = False
            self._constants.clear()
        elif "lift_fresh" in str(func) or all(id(x) in self._constants for x in tensors):
            self._constants[id(result)] = result
        return result

    def _value(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return item.cell.read()
        if not isinstance(item, torch.Tensor):
            return item
        if id(item) in self._constants and not item.ndim and not item.requires_grad:
            return formulas.constant(item.item())
        if id(item) not in self._captured:
            self._captured[id(item)] = active.get().capture(item)
        return self._captured[id(item)]

    def _in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
        if not (name.endswith("_") and packet and args and isinstance(args[0], Tensor)):
            raise Refused(f"this writes to a tensor in a way that cannot be traced. {NO_WRITES}")
        with self:
            result = packet(*args, **kwargs).to(args[0].dtype)
        if result.shape != args[0].shape or torch.Tag.inplace_view in func.tags:
            raise Refused(f"this changes a tensor's shape in place. {NO_WRITES}")
        value = result.cell.read()
        if not torch.is_grad_enabled() and result.is_floating_point():  # It keeps its gradient.
            change = "where(isfinite({1}), {1} - stop_gradient({1}), 0)"
            value = apply(f"{{0}} + {change}", value, args[0].cell.read())
        args[0].cell.write(value)
        return args[0]

    def _taken_apart(self, func: Any, args: Any, kwargs: Any) -> Any:
        parts = decomposition_table.get(func) or getattr(func, "impl_aten", func.decompose)
        if func in self._taking_apart or (func.is_view and func in decomposition_table):
            parts = func.decompose
        self._taking_apart.append(func)
        try:
            with self:
                result = parts(*args, **kwargs)
        finally:
            self._taking_apart.pop()
        if result is NotImplemented:
            raise unknown((self._taking_apart or [func])[0].overloadpacket.__name__)
        return result


_WINDOWS: dict[str, Callable[..., Cell]] = {
    "alias": lambda cell: cell,
    "select": Window,
    "slice": lambda cell, dim=0, start=None, end=None, step=1: Window(
        cell, dim, slice(start, end, step)
    ),
}
"""The views that follow writes."""
_ABOUT_STORAGE = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def _meta(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.hollow
    return item.detach().to("meta") if isinstance(item, torch.Tensor) else item


def _rule_for(func: Any, name: str) -> Callable[..., Any] | None:
    """A rule takes the (first) result as a meta tensor, and then the operator's arguments."""
    if func.namespace != "aten":
        return _RULES["_to_copy"] if name == "convert_element_type" else None
    if func is torch.ops.aten.view.dtype or func is torch.ops.aten.where.default:
        return None
    if name in _RULES:
        return _RULES[name]
    if name in _RESHAPES.split():
        return lambda result, x, *_: moves.reshape(x, result.shape)
    if (stem := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
        return lambda result, *args: _filled(result, _FILLS[stem], args)
    if (name := name.removeprefix("special_")) in formulas.ELEMENTWISE:
        return lambda result, *operands: formulas.elementwise(name, operands, result.dtype)
    return None


def _filled(result: Any, number: Any, args: Sequence[Any]) -> Value:
    number = args[-1] if number is None else number
    if not result.is_floating_point():
        number = bool(number) if result.dtype == torch.bool else int(number)
    if isinstance(args[0], Value) and args[0].shape == result.shape:
        return formulas.constant(number).with_dims(args[0].dims)
    return moves.filled(result.shape, number)


def _scaled(name: str, flipped: bool = False) -> Callable[..., Value]:
    def rule(result: Any, x: Any, y: Any, alpha: Any = 1) -> Value:
        x, y = (y, x) if flipped else (x, y)
        y = y if alpha == 1 else apply("{0} * {1}", alpha, y)
        return formulas.elementwise(name, (x, y), result.dtype)

    return rule


def _reduction(how: str) -> Callable[..., Value]:
    def rule(result: Any, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return reduce(how, x, None if dim == [] else dim, keepdim)

    return rule


def _extreme(how: str) -> Callable[..., Any]:
    def rule(result: Any, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, Value):
            return apply(formulas.ELEMENTWISE[f"{how}imum"], x, dim)
        found = reduce(how, x, dim, keepdim)
        return found if dim is None else (found, reduce(f"arg{how}", x, dim, keepdim))

    return rule


def _variance(
    result: Any, x: Value, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Value:
    return formulas.variance(x, dim or None, keepdim, 1 if correction is None else correction)


def _clamp(result: Any, x: Value, low: Any = None, high: Any = None) -> Value:
    """At a bound that is a number, PyTorch passes the whole gradient."""
    for bound, how, sign in (low, "maximum", "<"), (high, "minimum", ">"):
        if bound is not None:
            guard = f"where({{0}} {sign} {{1}}, {{1}}, {{0}})"
            x = apply(formulas.ELEMENTWISE[how] if isinstance(bound, Value) else guard, x, bound)
    return x


def _norm(result: Any, x: Value, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Value:
    return formulas.norm(x, order, dim or None, keepdim)


def _distances(result: Any, a: Value, b: Value, order: float, *_: Any) -> Value:
    rows = a.with_dims((*a.dims[:-1], (), a.dims[-1]))
    columns = b.with_dims((*b.dims[:-2], (), *b.dims[-2:]))
    return formulas.norm(apply("{0} - {1}", rows, columns), order, -1, False)


def _convolution(result: Any, x: Value, w: Value, bias: Value | None, *options: Any) -> Value:
    steps, paddings, gaps, is_transposed, _, groups = options
    if is_transposed:
        raise unknown("conv_transpose")
    rank = x.ndim - 2
    steps, paddings, gaps = (list(each) * (rank // len(each)) for each in (steps, paddings, gaps))
    x = moves.pad(x, [(0, 0), (0, 0), *((n, n) for n in paddings)], formulas.constant(0))
    x = moves.reshape(x, (x.shape[0], groups, w.shape[1], *x.shape[2:]))
    for place in range(rank):
        x = moves.windows(x, 3 + place, w.shape[2 + place], steps[place], gaps[place])
    w = moves.reshape(w, (groups, w.shape[0] // groups, *w.shape[1:]))
    places, taps = range(rank), range(rank, 2 * rank)
    operands = [(x, ["batch", "group", "in", *places, *taps]), (w, ["group", "out", "in", *taps])]
    y = moves.reshape(formulas.contract(operands, ["batch", "group", "out", *places]), result.shape)
    return y if bias is None else apply("{0} + {1}", y, bias.with_dims([*bias.dims, *[()] * rank]))


def _group_norm(result: Any, x: Value, weight: Any, bias: Any, *sizes: Any) -> tuple[Value, ...]:
    batch, channels, _, groups, eps = sizes
    grouped = moves.reshape(x, (batch, groups, channels // groups, *x.shape[2:]))
    within = range(2, grouped.ndim)
    mean, spread = (
        reduce("mean", grouped, within, True),
        formulas.variance(grouped, within, True, 0),
    )
    scale = apply("1 / sqrt({0} + {1})", spread, eps)
    y = moves.reshape(apply("({0} - {1}) * {2}", grouped, mean, scale), x.shape)
    for sign, given in (pair for pair in (("*", weight), ("+", bias)) if pair[1] is not None):
        y = apply(f"{{0}} {sign} {{1}}", y, given.with_dims([*given.dims, *[()] * (x.ndim - 2)]))
    return y, *(each.with_dims(each.dims[:2]) for each in (mean, scale))


def _masked_write(
    result: Any, x: Value, indices: Sequence[Any], value: Value, accumulate: bool = False
) -> Value:
    *before, mask = indices
    if any(before) or not mask.is_condition or math.prod(value.shape) != 1 or accumulate:
        raise Refused(f"only slices, or a mask with one number, can be assigned. {NO_WRITES}")
    mask = mask.with_dims([*mask.dims, *[()] * (x.ndim - len(before) - mask.ndim)])
    return where(mask, value.with_dims(()), x)


def _scatter(adds: bool) -> Callable[..., Value]:
    def rule(result: Any, x: Value, dim: int, index: Value, source: Any, **options: Any) -> Value:
        others = [place for place in range(x.ndim) if place != dim % x.ndim]
        is_one = not isinstance(source, Value) or index.shape[dim] == 1
        if options or not (adds or is_one) or any(index.shape[p] != x.shape[p] for p in others):
            raise unknown("scatter with these arguments")
        for place in range(x.ndim) if isinstance(source, Value) else ():
            source = moves.sliced(source, place, slice(index.shape[place]))
        part = (
            source if isinstance(source, Value) else _filled(result, source, [None]).with_dims(())
        )
        return scattered(x, dim, index, part, adds=adds)

    return rule


def _softmax(result: Any, x: Value, dim: int, half_to_float: bool) -> Value:
    powers = apply("exp({0})", x)
    return apply("{0} / {1}", powers, reduce("sum", powers, dim, True))


def _arange(result: Any, *bounds: Any) -> Value:
    start, step = bounds[0] if bounds[1:] else 0, bounds[2] if bounds[2:] else 1
    places = moves.positions(result.shape, 0)
    if not result.is_floating_point() and (start % 1 or step % 1):
        raise unknown("arange")
    return places if (start, step) == (0, 1) else apply("{0} + {1} * {2}", start, step, places)


def _split(result: Any, x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    if isinstance(sizes, int):
        sizes = [sizes] * max(1, -(-x.shape[dim] // sizes))
    return moves.pieces(x, dim, sizes)


def _gather(result: Any, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    for place in set(range(x.ndim)) - {dim % x.ndim}:
        x = moves.sliced(x, place, slice(index.shape[place]))
    return moves.take_along(x, index, dim)


def _embedding(result: Any, table: Value, ids: Value, padding: int = -1, *rare: bool) -> Value:
    if any(rare):
        raise unknown("embedding with these options")
    rows = moves.take(table, {0: ids})
    is_padding = formulas.condition("{0} == {1}", ids.with_dims([*ids.dims, ()]), padding)
    return rows if padding < 0 else where(is_padding, apply("stop_gradient({0})", rows), rows)


def _pad(result: Any, x: Value, widths: Sequence[int], value: Any = 0) -> Value:
    pairs = [widths[start : start + 2] for start in range(0, len(widths), 2)]
    fill = _filled(result, value, [None]).with_dims(())
    return moves.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1], fill)


_DIVISIONS = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["_to_copy", "copy"], formulas.converted),
    **{how: _reduction(how) for how in ["sum", "mean", "prod", "any", "all", "argmax", "argmin"]},
    **{"amax": _reduction("max"), "amin": _reduction("min")},
    **{"max": _extreme("max"), "min": _extreme("min")},
    **{"add": _scaled("add"), "sub": _scaled("sub"), "rsub": _scaled("sub", flipped=True)},
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], lambda _, a, b: formulas.matmul(a, b)),
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split"], _split),
    **dict.fromkeys(["clamp", "clamp_min"], _clamp),
    **{"_softmax": _softmax, "linalg_vector_norm": _norm, "arange": _arange, "var": _variance},
    **{"gather": _gather, "embedding": _embedding, "constant_pad_nd": _pad},
    **{"_cdist_forward": _distances, "convolution": _convolution, "native_group_norm": _group_norm},
    **{"index_put": _masked_write, "scatter": _scatter(False), "scatter_add": _scatter(True)},
    "diagonal": lambda _, x, *options: moves.diagonal(x, *options),
    "unfold": lambda _, x, dim, size, step: moves.windows(x, dim, size, step),
    "std": lambda *args, **kwargs: apply("sqrt({0})", _variance(*args, **kwargs)),
    "clamp_max": lambda result, x, high: _clamp(result, x, None, high),
    "div": lambda result, x, y, rounding_mode=None: formulas.elementwise(
        _DIVISIONS[rounding_mode], (x, y), result.dtype
    ),
    "round": lambda _, x: apply("round({0})", x),
    "sign": lambda _, x: apply("where(isnan({0}), 0, sign({0}))", x),
    "detach": lambda r, x: apply("stop_gradient({0})", x) if r.is_floating_point() else x,
    "where": lambda _, test, x, y: where(test, x, y),
    "_log_softmax": lambda _, x, dim, __: apply("{0} - {1}", x, formulas.log_sum_exp(x, dim, True)),
    "logsumexp": lambda _, x, dim, keepdim=False: formulas.log_sum_exp(x, dim or None, keepdim),
    "cumsum": lambda _, x, dim: formulas.running("cumsum", x, dim),
    "cumprod": lambda _, x, dim: formulas.running("cumprod", x, dim),
    "logcumsumexp": lambda _, x, dim: formulas.running("logcumsumexp", x, dim),
    "expand": lambda result, x, *_, **__: moves.broadcast(x, result.shape),
    "permute": lambda _, x, order: moves.permute(x, order),
    "transpose": lambda _, x, first, second: moves.swap(x, first, second),
    "t": lambda _, x: moves.swap(x, 0, -1),
    "slice": lambda _, x, dim=0, start=None, end=None, step=1: moves.sliced(
        x, dim, slice(start, end, step)
    ),
    "select": lambda _, x, dim, index: moves.select(x, dim, index),
    "unbind": lambda _, x, dim=0: [moves.select(x, dim, n) for n in range(x.shape[dim])],
    "cat": lambda _, parts, dim=0: moves.concat(parts, dim),
    "flip": lambda _, x, dims: moves.flip(x, dims),
    "roll": lambda _, x, shifts, dims=(): moves.roll(x, shifts, dims or None),
    "tril": lambda _, x, diagonal=0: moves.triangle(x, "<=", diagonal),
    "triu": lambda _, x, diagonal=0: moves.triangle(x, ">=", diagonal),
    "index_select": lambda _, x, dim, index: moves.take(x, {dim % x.ndim: index}),
    "index": lambda _, x, indices: moves.take(
        x, {p: moves.from_the_end(i, x, p) for p, i in enumerate(indices) if i is not None}
    ),
}
