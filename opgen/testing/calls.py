"""Makes an op's public calls on one back end and dtype, and checks their form."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgen.runtime.config import config
from opgen.runtime.lists import outer_inputs
from opgen.testing.cases import Case
from opgen.testing.dtypes import DType, dtype_named
from opgen.testing.frames import Array
from opgen.testing.judge import Result
from opgen.testing.labels import flattened, labelled, name_of, nested
from opgen.testing.oracle import Quantity

Layout = Callable[[Any, Any], Any]
"""From an array library and an array, to an equal array that lies differently in memory."""

_CAST = {"int": "int64", "bool": "bool"}
_TANGENT = "the tangent of {}"


def contiguous(xp: Any, array: Any) -> Any:
    return array


def gapped(xp: Any, array: Any) -> Any:
    """Backwards along every axis, with a gap after each element."""
    backwards = (slice(None, None, -2),) * array.ndim
    view = xp.zeros([2 * n for n in array.shape], array.dtype)[(*backwards, ...)]
    view[...] = array
    return view


def transposed(xp: Any, array: Any) -> Any:
    return array.copy(order="F")


def shifted(xp: Any, array: Any) -> Any:
    """Contiguous, but one element past a vector's alignment."""
    view = xp.zeros(array.size + 1, array.dtype)[1:].reshape(array.shape)
    view[...] = array
    return view


@dataclass(frozen=True)
class Caller:
    op: Any
    backend: str
    dtype: DType
    where: str
    layout: Layout = contiguous

    def value(self, case: Case, *, out: bool = False) -> list[Result]:
        arguments = self.arguments(case)
        given = self._by_output(
            case, map(self._blank, case.by_output, self._types(case)) if out else ()
        )
        with self.configured(case):
            found = invoke(self.op, self.op, arguments | ({"out": packed(given)} if out else {}))
        self._require_untouched(case, arguments)
        if out:
            self._require_same(unpacked(found), given)
        return self._outputs(case, found, "{}")

    def vjp(
        self, case: Case, wrt: tuple[str, ...] | None = None, *, out: bool = False
    ) -> tuple[list[Result], list[Result]]:
        """The outputs and the gradients."""
        arguments = self.arguments(case)
        wanted = [label for label in case.setting.moving if wrt is None or name_of(label) in wrt]
        blanks = {label: self._blank(case.by_input[label], self.dtype) for label in wanted if out}
        given = self._by_input(case, blanks)
        with self.configured(case):
            found, pullback = invoke(self.op, self.op.vjp, arguments | {"wrt": wrt})
            cotangents = packed(self.cotangents(case))
            gradients = pullback(cotangents, out=given if out else None)
        self._require_untouched(case, arguments)
        if out:
            self._require_same(gradients, given)
        return self._outputs(case, found, "{}"), self._inputs(case, gradients, wanted, "gradient")

    def jvp(self, case: Case) -> tuple[list[Result], list[Result]]:
        """The outputs and their tangents."""
        primals, tangents, rest = self._split(case)
        with self.configured(case):
            found, changes = self.op.jvp(primals, tangents, **rest)
        return self._outputs(case, found, "{}"), self._outputs(case, changes, _TANGENT)

    def hvp(self, case: Case) -> list[Result]:
        primals, tangents, rest = self._split(case)
        with self.configured(case):
            found = self.op.hvp(primals, tuple(self.cotangents(case)), tangents, **rest)
        return self._inputs(case, found, case.setting.moving, "second derivative")

    def results(self, case: Case, quantity: Quantity) -> list[Result]:
        if quantity in ("value", "hvp"):
            return self.value(case) if quantity == "value" else self.hvp(case)
        return (self.vjp(case) if quantity == "vjp" else self.jvp(case))[1]

    def configured(self, case: Case | None = None) -> AbstractContextManager[None]:
        backend = None if self.backend == "cupy" else self.backend
        return config(backend=backend, train=case is None or case.setting.train)

    def arguments(self, case: Case) -> dict[str, Any]:
        arrays = {name: self.send(array) for name, array in case.arrays.items()}
        absent = {x.name: None for x in case.setting.declaration.inputs}
        return (
            absent
            | nested(arrays)
            | {**case.setting.params}
            | ({"keepdims": True} if case.keepdims else {})
        )

    def cotangents(self, case: Case) -> list[Any]:
        return self._by_output(case, map(self.send, case.cotangents, self._types(case)))

    def send(self, array: Array, dtype: DType | None = None) -> Any:
        xp = importlib.import_module("cupy") if self.backend == "cupy" else np
        return self.layout(xp, xp.asarray(self._cast(array, dtype)))

    def _cast(self, array: Array, dtype: DType | None = None) -> Array:
        with np.errstate(over="ignore"):
            return array.astype(dtype or self.dtype) if array.dtype.kind == "f" else array.copy()

    def receive(self, array: Any) -> Array:
        return np.asarray(array.get() if self.backend == "cupy" else array)

    def _types(self, case: Case) -> list[DType]:
        """The dtype of each array that a call returns."""
        inputs = {x.name for x in case.setting.declaration.inputs}
        given = (array for name, array in case.arrays.items() if name_of(name) in inputs)
        floats = any(array.dtype.kind == "f" for array in given)
        default = self.dtype if floats else np.dtype(np.float64)
        dtypes = {y.name: _CAST.get(y.kind, y.dtype) for y in case.setting.declaration.outputs}
        names = (dtypes[name_of(label)] for label in case.setting.outputs)
        declared = (case.setting.params.get(name or "", name) for name in names)
        return [default if name in (None, *inputs) else dtype_named(str(name)) for name in declared]

    def _blank(self, places: Array, dtype: DType) -> Any:
        return self.send(np.full(places.shape, -1.0 if dtype.kind in "ib" else np.nan), dtype)

    def _split(self, case: Case) -> tuple[tuple[Any, ...], tuple[Any, ...], dict[str, Any]]:
        rest, names = self.arguments(case), [x.name for x in case.setting.declaration.inputs]
        primals = tuple(rest.pop(name) for name in names)
        tangents = {label: self.send(tangent) for label, tangent in case.tangents.items()}
        return primals, self._by_input(case, tangents), rest

    @staticmethod
    def _by_input(case: Case, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(map(nested(arrays).get, (x.name for x in case.setting.declaration.inputs)))

    @staticmethod
    def _by_output(case: Case, arrays: Iterable[Any]) -> list[Any]:
        return list(nested(dict(zip(case.setting.outputs, arrays, strict=False))).values())

    def _outputs(self, case: Case, found: Any, label: str) -> list[Result]:
        outputs, results = case.setting.declaration.outputs, []
        arrays = labelled((y.name for y in outputs), unpacked(found))
        absent = ("none", *_CAST) if label == _TANGENT else ("none",)
        kinds = {y.name: y.kind for y in outputs}
        columns = zip(case.setting.outputs, case.by_output, self._types(case), strict=True)
        for y, places, dtype in columns:
            if (kinds[name_of(y)] in absent) == (y in arrays):
                problem = "should be None" if y in arrays else "is missing"
                raise AssertionError(f"{self.where}: {label.format(y)} {problem}")
            if y in arrays:
                results.append(self._result(label.format(y), arrays.pop(y), places, dtype))
            else:
                results.append(Result(label.format(y), np.zeros(places.shape), places))
        assert not arrays, f"{self.where}: the call also returned {list(arrays)}"
        return results

    def _inputs(
        self, case: Case, found: Sequence[Any], wanted: Sequence[str], what: str
    ) -> list[Result]:
        arrays = labelled((x.name for x in case.setting.declaration.inputs), found)
        for label in sorted(arrays.keys() ^ set(wanted)):
            problem = "is missing" if label in wanted else "should be None"
            raise AssertionError(f"{self.where}: the {what} by {label} {problem}")
        return [
            self._result(f"the {what} by {label}", array, case.by_input[label], self.dtype)
            for label, array in arrays.items()
        ]

    def _result(self, label: str, array: Any, places: Any, dtype: Any) -> Result:
        result = Result(label, self.receive(array), places)
        if result.array.dtype != dtype:
            raise AssertionError(f"{self.where}: {label} is {result.array.dtype}, not {dtype}")
        return result._replace(array=result.array.astype(float)) if dtype.kind in "ib" else result

    def _require_untouched(self, case: Case, arguments: Mapping[str, Any]) -> None:
        names = dict.fromkeys(map(name_of, case.arrays))
        for name, passed in labelled(names, map(arguments.get, names)).items():
            if name in case.setting.updated:
                continue
            if self.receive(passed).tobytes() != self._cast(case.arrays[name]).tobytes():
                raise AssertionError(f"{self.where}: the call changed its argument {name}")

    def _require_same(self, found: Sequence[Any], given: Sequence[Any]) -> None:
        if any(a is not b for a, b in zip(flattened(found), flattened(given), strict=True)):
            raise AssertionError(f"{self.where}: the call did not return the arrays given as out=")


def invoke(op: Any, method: Any, arguments: Mapping[str, Any]) -> Any:
    """Pass `arguments` by name, but the inputs of a variadic op by position."""
    signature, named = op.record.signature, dict(arguments)
    required = (x for x, (given, _) in outer_inputs(signature).items() if not given.optional)
    return method(*[named.pop(x) for x in required if signature.variadic], **named)


def packed(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def unpacked(found: Any) -> tuple[Any, ...]:
    return found if isinstance(found, tuple) else (found,)
