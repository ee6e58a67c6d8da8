"""Traces NumPy code, through NumPy's protocols for arrays of other types."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opgen.autodiff import rules, table  # noqa: F401  # The first fills the second.
from opgen.python import formulas, moves
from opgen.python.calls import OpCall, handed_over, hollow
from opgen.python.formulas import apply, reduce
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
from opgen.python.writes import Window
from opgen.runtime.arguments import named_dtype

_METHODS = """
    sum mean prod max min any all var std argmax argmin cumsum cumprod clip squeeze swapaxes ravel
    dot take repeat copy diagonal trace round
"""
# The tape writes these in terms of other functions of NumPy's, which serves here too.
_COMPOSED = """
    squeeze expand_dims swapaxes matrix_transpose moveaxis rollaxis atleast_1d atleast_2d atleast_3d
    broadcast_arrays split array_split stack hstack vstack column_stack append tensordot inner cross
    average trace diff clip outer
"""
_REDUCTIONS = "sum mean prod max min any all argmax argmin"
_UFUNCS = {"invert": "bitwise_not", "float_power": "pow"}
_REDUCED = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def run(
    call: Callable[[dict[str, Any]], Any], inputs: Mapping[str, Abstract], params: Mapping[str, Any]
) -> Any:
    """The function's result, with a pair of a value and its type for each array."""
    given: dict[str, Any] = {
        name: Array(active.get().input(name, a), named_dtype(a.dtype), Memory(is_argument=True))
        for name, a in inputs.items()
    }
    given |= {name: Param(v, f"_p{n}", name) for n, (name, v) in enumerate(params.items())}
    return call(given)


def output(result: Any) -> tuple[Value, Abstract] | None:
    return (_value(result), Abstract.of(result)) if isinstance(result, Array | np.ndarray) else None


def called(call: OpCall, arrays: Sequence[Any]) -> list[Array]:
    pairs = zip(call.traced(list(map(_value, arrays))), call.results, strict=True)
    return [Array(value, named_dtype(like.dtype)) for value, like in pairs]


def _refuse(message: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        raise Refused(message)

    return method


class Array(NDArrayOperatorsMixin):
    def __init__(self, value: Value, dtype: Any, memory: Memory | None = None) -> None:
        self.dtype = np.dtype(dtype)
        self.cell = Cell(formulas.typed(value, self.dtype), memory)
        self.shape, self.ndim, self.size = value.shape, value.ndim, int(np.prod(value.shape))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name, (target,) = _UFUNCS.get(ufunc.__name__, ufunc.__name__), kwargs.pop("out", (None,))
        if method == "reduce" and name in _REDUCED and target is None:
            return getattr(np, _REDUCED[name])(*inputs, **{"axis": 0} | kwargs)
        if method != "__call__" or kwargs or name not in (*formulas.ELEMENTWISE, "matmul"):
            raise unknown(ufunc.__name__ + ("" if method == "__call__" else f".{method}"))
        dtype, values = _dtype_of(ufunc, inputs, {}), list(map(_value, inputs))
        if name == "matmul":
            result = Array(formulas.matmul(*values), dtype)
        else:
            result = Array(formulas.elementwise(name, values, dtype), dtype)
        # A NumPy result with no axes is a scalar, which `+=` replaces and does not change.
        if target is None or (isinstance(target, Array) and not target.ndim):
            return result
        if not isinstance(target, Array) or target.shape != result.shape:
            raise Refused(f"this writes to an array that is not being traced. {NO_WRITES}")
        if not np.can_cast(dtype, target.dtype, "same_kind"):
            raise TypeError(f"{dtype} cannot be written to an array of {target.dtype}")
        target.cell.write(result.cell.read())
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in ("shape", "ndim", "size", "result_type"):
            return function(*(hollow(a) if isinstance(a, Array) else a for a in args), **kwargs)
        composed = table.RULES[function] if name in _COMPOSED.split() else None
        if (rule := composed or _MOVES.get(name) or _COMPUTED.get(name)) is None:
            raise unknown(f"np.{name}")
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as error:
            raise Refused(f"`np.{name}` cannot be compiled like this: {error}") from None
        if composed:
            return composed(*args, **kwargs)
        if name in _COMPUTED:
            return Array(rule(*args, **kwargs), _dtype_of(function, args, kwargs))
        result, source = rule(*args, **kwargs), args[0]
        is_view = isinstance(source, Array) and name not in _COPIES.split()
        return Array(result, source.dtype, source.cell.memory if is_view else None)

    def __getitem__(self, key: Any) -> Array:
        window = _window(self.cell, key)
        result = Array(
            _indexed(self.cell.read(), key) if window is None else window.read(), self.dtype
        )
        # An index for each axis gives a scalar, and one that is an array gives a copy.
        if window is not None and (result.ndim or ... in _items(key)):
            result.cell = window
        elif result.ndim and not any(map(_is_array, _items(key))):
            result.cell = Cell(result.cell.read(), self.cell.memory)
        return result

    def __setitem__(self, key: Any, item: Any) -> None:
        dtype = item.dtype if hasattr(item, "dtype") else np.asarray(item).dtype
        value = formulas.converted(_value(item), dtype, self.dtype)
        if isinstance(key, Array | np.ndarray) and key.dtype == bool and not value.ndim:
            mask = _value(key)
            mask = mask.with_dims([*mask.dims, *[()] * (self.ndim - mask.ndim)])
            self.cell.write(
                formulas.typed(formulas.where(mask, value, self.cell.read()), self.dtype)
            )
        elif (window := _window(self.cell, key)) is not None:
            shape = window.read().shape
            if np.broadcast_shapes(shape, value.shape) != shape:
                raise ValueError(f"the shape {value.shape} cannot be assigned to {shape}")
            window.write(value)
        else:
            raise Refused(f"only slices, or a mask with one number, can be assigned. {NO_WRITES}")

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return partial(getattr(np, name), self)
        raise AttributeError(f"a traced NumPy array has no `{name}`")

    def __len__(self) -> int:
        return len(hollow(self))

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        if not copy and self.dtype == dtype:
            return self
        return Array(formulas.converted(self.cell.read(), self.dtype, np.dtype(dtype)), dtype)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        return self.ravel().copy()

    # So that code which asks `isinstance(x, np.ndarray)` takes the branch that it would untraced.
    __class__ = property(lambda self: np.ndarray)  # type: ignore[assignment]
    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))
    __bool__ = __float__ = __int__ = __index__ = item = tolist = _refuse(NO_VALUES)
    __array__ = _refuse(
        "this needs a real array. Leave out `np.asarray`, join with `np.stack`, assign to "
        "`np.zeros_like(x)`, and write out those of SciPy's functions that are not ufuncs."
    )
    __opgen_op__ = staticmethod(handed_over)


def _value(operand: Any) -> Value:
    if isinstance(operand, Array):
        return operand.cell.read()
    if isinstance(operand, int | float):
        return formulas.constant(operand)
    if isinstance(operand, np.ma.MaskedArray):
        raise Refused("a masked array cannot be traced: fill it first")
    array = np.array(operand)  # A copy, as the function may yet write to it.
    return active.get().capture(array) if array.ndim else formulas.constant(array.item())


def _dtype_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def small(item: Any) -> Any:
        if isinstance(item, Array | np.ndarray):
            return np.ones((1,) * item.ndim, item.dtype)
        if type(item) in (list, tuple):
            return type(item)(map(small, item))
        return float(item) if isinstance(item, Param) else item

    with warnings.catch_warnings(action="ignore"):
        return function(*map(small, args), **{k: small(v) for k, v in kwargs.items()}).dtype


def _items(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def _is_array(item: Any) -> bool:
    return isinstance(item, Array | np.ndarray | list)


def _window(cell: Cell, key: Any) -> Cell | None:
    """The view that a key gives, if it has only slices, ints and `...`."""
    items = _items(key)
    if not all(type(i) in (slice, int, type(...)) or isinstance(i, np.integer) for i in items):
        return None
    if (spare := cell.read().ndim - sum(item is not ... for item in items)) < 0:
        return None
    place = 0
    for item in items:
        cell = (
            cell if item is ... else Window(cell, place, item if type(item) is slice else int(item))
        )
        place += spare if item is ... else type(item) is slice
    return cell


def _indexed(value: Value, key: Any) -> Value:
    items = _items(key)
    if any((i if isinstance(i, Array) else np.asarray(i)).dtype.kind == "b" for i in items):
        raise Refused(NO_VALUES)
    is_array = list(map(_is_array, items))
    is_gathered = [any(is_array) and not isinstance(i, slice | type(...) | None) for i in items]
    spare = value.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise IndexError(f"too many indices for an array with {value.ndim} axes")
    place, indices = 0, {}
    for item, gathered in zip(items, is_gathered, strict=True):
        if gathered:
            indices[place] = moves.from_the_end(_value(item), value, place)
        elif item is None:
            value = value.with_dims((*value.dims[:place], (), *value.dims[place:]))
        elif isinstance(item, slice):
            value = moves.sliced(value, place, item)
        elif item is not ...:
            value = moves.select(value, place, operator.index(item))
            continue
        place += spare if item is ... else 1
    together = "01" not in "".join(str(int(each)) for each in is_gathered).lstrip("0")
    return moves.take(value, indices, together) if indices else value


def _reshape(a: Any, *args: Any, order: str = "C", **kwargs: Any) -> Value:
    if order != "C" or any(isinstance(arg, str) for arg in args):
        raise Refused("only the order `C` can be compiled")
    return moves.reshape(_value(a), np.reshape(hollow(a), *args, **kwargs).shape)


def _reduction(how: str) -> Callable[..., Value]:
    def rule(a: Any, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
        if how == "mean" and dtype is not None and np.dtype(dtype).kind in "biu":
            raise Refused("a mean in ints cannot be compiled: convert its result instead")
        return reduce(how, _value(a if dtype is None else a.astype(dtype)), axis, keepdims)

    return rule


def _variance(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    return formulas.variance(_value(a), axis, keepdims, ddof)


def _running(how: str) -> Callable[..., Value]:
    return lambda a, axis=None: formulas.running(how, *_flat_if(a, axis))


def _flat_if(a: Any, axis: int | None) -> tuple[Value, int]:
    value = _value(a)
    if axis is None:
        return value.with_dims([value.axes]), 0
    return value, formulas.places_of(axis, value.ndim)[0]


def _take(a: Any, indices: Any, axis: int | None = None) -> Value:
    value, place = _flat_if(a, axis)
    return moves.take(value, {place: moves.from_the_end(_value(indices), value, place)})


def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    value, place = _flat_if(arr, axis)
    return moves.take_along(value, moves.from_the_end(_value(indices), value, place), place)


def _repeat(a: Any, repeats: int, axis: int | None = None) -> Value:
    value, place = _flat_if(a, axis)
    dim = value.dims[place] + formulas.new_dim(operator.index(repeats))
    return value.with_dims((*value.dims[:place], dim, *value.dims[place + 1 :]))


def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if mode in moves.PAD_MODES:
        return moves.extended(_value(array), widths, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise Refused(
            f"`np.pad` can be compiled with one constant, or {', '.join(moves.PAD_MODES)}"
        )
    fill = _value(constant_values if array.dtype.kind == "f" else array.dtype.type(constant_values))
    return moves.pad(_value(array), widths, fill)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    rank = len(formulas.places_of(axis, x.ndim))
    if ord is not None and (rank, type(ord) is str) != (1, False) and (rank, ord) != (2, "fro"):
        raise Refused("of a matrix, only the Frobenius norm can be compiled")
    return formulas.norm(_value(x), 2 if ord in (None, "fro") else ord, axis, keepdims)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    ends = np.nan_to_num(np.array([np.inf, -np.inf], x.dtype), posinf=posinf, neginf=neginf)
    formula = "where(isnan({0}), {1}, where(isinf({0}), where({0} > 0, {2}, {3}), {0}))"
    return apply(formula, _value(x), nan, *ends.tolist())


def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return moves.diagonal(_value(a), offset, axis1, axis2)


def _diag(v: Any, k: int = 0) -> Value:
    if v.ndim != 2:
        raise Refused("write this `np.diag` as a product with `np.eye`")
    return _diagonal(v, k)


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Value:
    def labels(term: str, rank: int) -> list[Any]:
        front, dots, back = term.partition("...")
        return [*front, *range(len(front + back) - rank, 0)[: None if dots else 0], *back]

    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    pairs = zip(map(_value, operands), terms.split(","), strict=True)
    labelled = [(value, labels(term, value.ndim)) for value, term in pairs]
    if not arrow:
        result = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    spare = len({label for _, own in labelled for label in own if isinstance(label, int)})
    return formulas.contract(labelled, labels(result, spare + len(result.replace("...", ""))))


def _dot(a: Any, b: Any) -> Value:
    if np.ndim(b) > 2 or not np.ndim(a) or not np.ndim(b):
        raise Refused("write this `np.dot` with `*`, `@` or `np.einsum`")
    return formulas.matmul(_value(a), _value(b))


def _like(a: Any, fill_value: Any, dtype: Any = None) -> Value:
    if np.dtype(dtype or a.dtype).kind in "iub":
        fill_value = np.dtype(dtype or a.dtype).type(fill_value).item()
    return formulas.constant(fill_value).with_dims(_value(a).dims)


_COPIES = "copy roll take take_along_axis repeat pad tril triu tile"
_MOVES: dict[str, Callable[..., Any]] = {
    "reshape": _reshape,
    "ravel": lambda a: _flat_if(a, None)[0],
    "copy": lambda a: _value(a),
    "transpose": lambda a, axes=None: moves.permute(_value(a), axes or range(a.ndim)[::-1]),
    "broadcast_to": lambda array, shape: moves.broadcast(
        _value(array), np.broadcast_to(hollow(array), shape).shape
    ),
    "flip": lambda m, axis=None: moves.flip(_value(m), axis),
    "roll": lambda a, shift, axis=None: moves.roll(_value(a), shift, axis),
    "tril": lambda m, k=0: moves.triangle(_value(m), "<=", k),
    "triu": lambda m, k=0: moves.triangle(_value(m), ">=", k),
    "tile": lambda A, reps: moves.tiled(_value(A), np.atleast_1d(reps).tolist()),
    **{"diagonal": _diagonal, "diag": _diag},
    **{"take": _take, "take_along_axis": _take_along_axis, "repeat": _repeat, "pad": _pad},
}
"""Their results have the dtype of the first argument. A rule refuses what it has no name for."""
_COMPUTED: dict[str, Callable[..., Value]] = {
    **{how: _reduction(how) for how in _REDUCTIONS.split()},
    **{how: _running(how) for how in ("cumsum", "cumprod")},
    **{"amax": _reduction("max"), "amin": _reduction("min"), "var": _variance},
    "std": lambda a, axis=None, *, ddof=0, keepdims=False: apply(
        "sqrt({0})", _variance(a, axis, ddof=ddof, keepdims=keepdims)
    ),
    "where": lambda test, x, y: formulas.where(*map(_value, (test, x, y))),
    "concatenate": lambda arrays, axis=0: moves.concat(
        [_flat_if(array, axis)[0] for array in arrays], axis or 0
    ),
    "zeros_like": lambda a, dtype=None: _like(a, 0, dtype),
    "empty_like": lambda a, dtype=None: _like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _like(a, 1, dtype),
    "round": lambda a: apply("round({0})", _value(a)),
    "sinc": lambda x: apply("sinc({0})", _value(x)),
    **{"full_like": _like, "norm": _norm},
    **{"einsum": _einsum, "dot": _dot, "nan_to_num": _nan_to_num},
}
