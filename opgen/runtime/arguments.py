"""Turns what a caller passed into plain arrays and checked params."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.record import Input, Param, Record
from opgen.runtime.streams import Stream

DType = np.dtype[Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_KINDS = dict.fromkeys("efdFD", "float") | dict.fromkeys("bBhHiIlLqQ", "int") | {"?": "bool"}
_LIBRARIES = {
    "torch": "torch",
    "jax": "jax.numpy",
    "jaxlib": "jax.numpy",
    "autograd": "autograd.numpy",
}


def is_device_array(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def array_module(arrays: Sequence[Any], op: str) -> Any:
    """NumPy or CuPy. Numbers, lists and 0-d NumPy arrays go along with either."""
    if not any(map(is_device_array, arrays)):
        return np
    if any(isinstance(array, np.ndarray) and array.ndim for array in arrays):
        raise TypeError(f"{op}: got both NumPy and CuPy arrays; move them to one device")
    layouts.array_types.add(sys.modules["cupy"].ndarray)
    return sys.modules["cupy"]


def library_of(array: Any) -> Any:
    """NumPy stands in for those that take over its functions: CuPy, Dask and `opgen.grad`."""
    owner = type(array).__module__.partition(".")[0]
    return sys.modules[_LIBRARIES.get(owner, "numpy")]


def kind_of(dtype: DType) -> str | None:
    return _KINDS.get(dtype.char) or ("float" if dtype.name == "bfloat16" else None)


def named_dtype(name: str) -> DType:
    if name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError("bfloat16 arrays need the ml_dtypes package") from None
        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def promoted(dtypes: Sequence[DType]) -> DType:
    distinct = set(dtypes)
    if len(distinct) <= 1:
        return distinct.pop() if distinct else FLOAT64
    return np.result_type(*(FLOAT32 if dtype.itemsize == 2 else dtype for dtype in distinct))


def to_array(value: Any, xp: Any, op: str, name: str, weak: DType | None = None) -> Any:
    """`weak` is the dtype that Python numbers take, where a float is expected."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"{op}: {name} is a masked array; fill it first, with `.filled()`")
    if not isinstance(value, np.ndarray | np.generic) and not is_device_array(value):
        value = _from_python(value, op, name, weak)
    # CuPy would copy an array from another device without a word.
    array = value if type(value) is xp.ndarray else xp.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _from_python(value: Any, op: str, name: str, weak: DType | None) -> Any:
    if not isinstance(value, int | float | complex | list | tuple):
        kind = type(value)
        what = "None" if value is None else f"{kind.__module__}.{kind.__name__}"
        raise TypeError(
            f"{op}: {name} must be a NumPy or CuPy array, a number or a list, "
            f"not {what.removeprefix('builtins.')}"
        )
    try:
        if weak is not None and isinstance(value, int | float | complex):
            with np.errstate(over="ignore"):
                wide = promoted([weak, np.dtype(np.complex64)])
                return np.asarray(value, wide if isinstance(value, complex) else weak)
        array = np.asarray(value)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{op}: {name} is not an array of numbers: {error}") from None
    return array.astype(weak) if weak is not None and array.dtype.kind in "iu" else array


def input_arrays(record: Record, values: Sequence[Any], xp: Any) -> tuple[Any, ...]:
    inputs = record.signature.inputs
    weak = promoted(
        [
            dtype.newbyteorder("=")
            for value in values
            if isinstance(dtype := getattr(value, "dtype", None), np.dtype)
            and kind_of(dtype) == "float"
        ]
    )
    return tuple(
        None
        if value is None and declared.optional
        else _input_array(record.name, declared, value, xp, weak)
        for declared, value in zip(inputs, values, strict=True)
    )


def _input_array(op: str, declared: Input, value: Any, xp: Any, weak: DType) -> Any:
    only_float = set(declared.forms) == {"float"}
    array = to_array(value, xp, op, declared.name, weak if only_float else None)
    require_kind(array, list(declared.forms), op, declared.name)
    return array


def require_kind(array: Any, kinds: Sequence[str], op: str, name: str) -> None:
    if kind_of(array.dtype) not in kinds:
        hint = "; convert it with `.astype(np.float32)`" if list(kinds) == ["float"] else ""
        article = "an" if kinds[0] == "int" else "a"
        raise TypeError(
            f"{op}: {name} must be {article} {' or '.join(kinds)} array, "
            f"but its dtype is {array.dtype}{hint}"
        )


class Placeholder(float):
    """Stands for a number that is not known yet, to work out a call's shapes with."""


def checked_params(record: Record, values: Sequence[Any]) -> dict[str, Any]:
    declared = record.signature.params
    params = {p.name: _param(record.name, p, v) for p, v in zip(declared, values, strict=True)}
    ranged = [param for param in declared if param.in_range is not None]
    if not ranged or Placeholder in map(type, values):
        return params
    with np.errstate(all="ignore"):
        for param in (param for param in ranged if not _is_in_range(param, params)):
            raise ValueError(
                f"{record.name}: {param.name} must satisfy {param.range}, "
                f"but is {params[param.name]!r}"
            )
    return params


def checked_values(record: Record, values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(checked_params(record, values).values())


def _is_in_range(param: Param, params: dict[str, Any]) -> bool:
    assert param.in_range is not None
    try:
        return bool(param.in_range(*params.values()))
    except TypeError:
        # A condition on an optional param that is absent says nothing.
        return None in params.values()


def _holds_one_number(value: Any) -> bool:
    is_constant_tensor = getattr(value, "requires_grad", None) is False
    return (is_constant_tensor or isinstance(value, np.ndarray | np.generic)) and value.ndim == 0


def _param(op: str, param: Param, value: Any) -> Any:
    if type(value) is float and param.type == "float":
        return value + 0.0  # Calls are looked up by their params, and -0.0 equals 0.0.
    if type(value) is Placeholder:
        return 0.5 if param.type == "float" else 1
    if _holds_one_number(value):
        value = value.item()
    if value is None and (param.optional or param.type == "axis"):
        return None
    if param.type == "choice":
        if isinstance(value, str | numbers.Real | None) and value in param.choices:
            return value
        allowed = ", ".join(map(repr, param.choices))
        raise ValueError(f"{op}: {param.name} must be one of {allowed}, not {value!r}")
    if param.type == "dtype":
        return _float_type(op, param.name, value)
    try:
        if param.type == "shape":
            return tuple(map(operator.index, value if isinstance(value, tuple | list) else [value]))
        if param.type == "bool" and isinstance(value, int) and value in (0, 1):
            return bool(value)
        if param.type == "float" and isinstance(value, numbers.Real):
            return float(value) + 0.0
        if param.type == "int":
            float(operator.index(value))  # Formulas make floats of it.
            return operator.index(value)
        if param.type == "axis":
            listed = isinstance(value, tuple | list)
            return tuple(map(operator.index, value)) if listed else operator.index(value)
    except TypeError:
        pass
    except OverflowError:
        raise ValueError(f"{op}: {param.name} is too large for a float") from None
    expected = {
        "bool": "True or False",
        "float": "a real number (params get no gradient; declare an array as an input)",
        "int": "an int",
        "shape": "a tuple of ints",
        "axis": "an int, a tuple of ints or None",
    }[param.type]
    raise TypeError(f"{op}: {param.name} must be {expected}, not {type(value).__name__}")


def _float_type(op: str, name: str, value: Any) -> type:
    try:
        is_torch = type(value).__module__ == "torch"
        dtype = named_dtype(str(value).removeprefix("torch.") if is_torch else value)
    except (TypeError, ValueError):
        dtype = None
    if value is None or dtype is None or kind_of(dtype) != "float" or dtype.kind == "c":
        raise TypeError(f"{op}: {name} must be a real float dtype, not {value!r}")
    return dtype.type


def is_array(value: Any) -> bool:
    return value is not None and not isinstance(value, Stream)
