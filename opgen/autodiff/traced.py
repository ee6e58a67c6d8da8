"""The array that a function sees while it is being differentiated."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from opgen.autodiff.indexing import getitem
from opgen.autodiff.operands import as_arrays
from opgen.autodiff.programs import apply_op
from opgen.autodiff.rules import QUERIES, REDUCTION_OF, astype
from opgen.autodiff.table import RULES, Function
from opgen.autodiff.tape import Tracer, concrete, current, is_traced
from opgen.autodiff.ufuncs import has_op, rule_of

_WRITERS = frozenset((np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal))


def _refuse_write(what: str) -> NoReturn:
    raise TypeError(
        f"{what} is an in-place write, which cannot be differentiated; "
        "build a new array instead, as in `a = a + b`, `np.where` or `np.concatenate`"
    )


def _name(function: Any) -> str:
    module = "numpy" if getattr(np, function.__name__, None) is function else None
    module = module or getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else function.__name__


def _rule_for(function: Any) -> Function:
    if function not in RULES:
        if function in QUERIES:
            RULES[function] = partial(_query, function)
        elif isinstance(function, np.ufunc) and has_op(function):
            RULES[function] = rule_of(function)
        elif function in _WRITERS:
            _refuse_write(_name(function))
        else:
            raise TypeError(f"{_name(function)} has no gradient rule, so it cannot be traced")
    return RULES[function]


def _query(function: Function, *args: Any, **kwargs: Any) -> Any:
    return function(*map(concrete, args), **{key: concrete(v) for key, v in kwargs.items()})


@cache
def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []


def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    rule = _rule_for(function)
    if len(args) > 2 and "out" in (names := _parameters(function)):
        # Rules take `out`, and all that follows it, by name only.
        position = names.index("out")
        kwargs |= zip(names[position:], args[position:], strict=False)
        args = args[:position]
    if kwargs.pop("out", None) is not None:
        hint = ", or an operator such as `plain += traced`," * isinstance(function, np.ufunc)
        _refuse_write(f"`out=` of {_name(function)}{hint}")
    try:
        return rule(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{_name(function)} of a traced array: {error}") from None
        raise


def _operator(ufunc: np.ufunc) -> Function:
    return RULES.get(ufunc) or rule_of(ufunc)


def _operators(ufunc: np.ufunc) -> tuple[Function, Function]:
    rule = _operator(ufunc)

    def forward(self: Traced, other: Any) -> Any:
        opts_out = getattr(other, "__array_ufunc__", True) is None
        return NotImplemented if opts_out else rule(self, other)

    return forward, lambda self, other: rule(other, self)


def _comparison(name: str) -> Function:
    return lambda self, other: getattr(concrete(self), name)(concrete(other))


def _method(function: Any) -> Function:
    return lambda *args, **kwargs: _dispatch(function, args, kwargs)


def _attribute(name: str) -> Any:
    return property(lambda self: getattr(concrete(self), name))


def _conversion(what: str, convert: Function) -> Function:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        if is_traced(self):
            raise TypeError(
                f"{what} would turn a traced array into a plain value and lose its gradient. "
                "Join traced arrays with `np.stack`, and return values to log with `has_aux=True`"
            )
        return convert(concrete(self), *args, **kwargs)

    return method


def _write(what: str) -> Function:
    return lambda *args, **kwargs: _refuse_write(what)


class Traced(Tracer):
    """It acts as an immutable NumPy array, so `x += 1` binds the name `x` to a new one."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            return (RULES.get(ufunc) or _rule_for(ufunc))(*inputs)
        if method == "at":
            _refuse_write(f"{_name(ufunc)}.at")
        if method == "reduce" and ufunc in REDUCTION_OF:
            return _dispatch(REDUCTION_OF[ufunc], inputs, {"axis": 0} | kwargs)
        if method == "outer":
            a, b = as_arrays(inputs)
            inputs = (a.reshape(a.shape + (1,) * b.ndim), b)
        elif method != "__call__":
            raise TypeError(f"{_name(ufunc)}.{method} has no gradient rule, so it cannot be traced")
        return _dispatch(ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch(function, args, dict(kwargs))

    __opgen_op__ = staticmethod(apply_op)

    shape, ndim, size = _attribute("shape"), _attribute("ndim"), _attribute("size")
    dtype, itemsize, nbytes = _attribute("dtype"), _attribute("itemsize"), _attribute("nbytes")
    device = _attribute("device")
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real, imag = property(_method(np.real)), property(_method(np.imag))

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __neg__, __pos__, __abs__ = map(_operator, (np.negative, np.positive, np.absolute))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__ = map(_comparison, ("__eq__", "__ne__"))
    __getitem__ = getitem

    sum, mean, prod, max, min = map(_method, (np.sum, np.mean, np.prod, np.max, np.min))
    var, std, cumsum, trace, dot = map(_method, (np.var, np.std, np.cumsum, np.trace, np.dot))
    ravel, flatten, squeeze, swapaxes = map(_method, (np.ravel, np.ravel, np.squeeze, np.swapaxes))
    take, repeat, diagonal = map(_method, (np.take, np.repeat, np.diagonal))
    clip, round, conj, conjugate = map(_method, (np.clip, np.round, np.conjugate, np.conjugate))
    argmax, argmin, argsort = map(_method, (np.argmax, np.argmin, np.argsort))
    all, any, nonzero = map(_method, (np.all, np.any, np.nonzero))
    astype = astype

    __array__ = _conversion("`np.asarray`, `np.array` or a write into a plain array", np.asarray)
    __float__, __int__ = _conversion("`float()`", float), _conversion("`int()`", int)
    __complex__ = _conversion("`complex()`", complex)
    __reduce_ex__ = _conversion("`pickle`", lambda array, level: array.__reduce_ex__(level))
    item = _conversion("`.item()`", lambda array, *index: array.item(*index))
    tolist = _conversion("`.tolist()`", lambda array: array.tolist())
    tobytes = _conversion("`.tobytes()`", lambda array: array.tobytes())
    __setitem__ = _write("`x[index] = value`")
    fill, sort, put, resize = map(_write, ("`.fill`", "`.sort`", "`.put`", "`.resize`"))

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return RULES[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        return RULES[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self, order: str = "C") -> Any:
        return RULES[np.copy](self, order)

    def __copy__(self) -> Traced:
        return self

    def __deepcopy__(self, memo: Any) -> Traced:
        return self

    def __bool__(self) -> bool:
        return bool(concrete(self))

    def __len__(self) -> int:
        return len(concrete(self))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return concrete(value) in concrete(self)

    def __format__(self, spec: str) -> str:
        return format(concrete(self), spec)

    def __repr__(self) -> str:
        value = current(self)
        return f"Traced({value._value!r})" if isinstance(value, Tracer) else repr(value)
