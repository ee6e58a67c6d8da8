"""One spec with one set of arguments: compiles it, calls it, and judges what comes back."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any
from unittest import mock

import numpy as np

import opgen
from opgen.backends import interface, module
from opgen.compiler import load_op, run_module
from opgen.graph.node import Node
from opgen.lower.programs import Lowering
from opgen.runtime.op import Op
from opgen.spec import load_text
from opgen.spec.declaration import Declaration
from opgen.stabilize import Choice, Context, Stabilizer
from opgen.testing.calls import packed, unpacked
from opgen.testing.cases import index_inputs
from opgen.testing.cuda_host import received, sent
from opgen.testing.dtypes import DType
from opgen.testing.frames import Array
from opgen.testing.judge import Judge, Result, describe
from opgen.testing.labels import labelled, name_of, nested
from opgen.testing.oracle import Quantity
from opgen.testing.properties import has_empty_extreme
from opgen.testing.settings import Setting
from opgen.testing.step_plan import SteppedPlan
from tools.differential.arguments import (
    LAYOUTS,
    Arguments,
    Types,
    case_of,
    random_arguments,
    setting_of,
    stray_arrays,
    wild_arrays,
)
from tools.differential.blocks import tiny_blocks
from tools.differential.families import spec_of
from tools.differential.terms import Spec

_Found = tuple[Quantity, str, Any, Array, DType]
# One op in this many is built just as `opgen build` would, which takes twice as long.
_BUILT_WHOLE = 8


class NoPoint(Exception):
    """No point was found at which the formula is defined and its branches are certain."""


class WrongAmongNaNs(AssertionError):
    pass


class NoSearch(Stabilizer):
    """Leaves each unit as written, so that the rest of `stabilize: true` is quick to test."""

    def stabilize(self, unit: Node, context: Context) -> Choice:
        return Choice(unit)


@functools.lru_cache(maxsize=1)
def _declared(text: str) -> Declaration:
    return load_text(text)[-1]


def _on_host(array: Any) -> Any:
    return received(array, None) if hasattr(array, "get") else array


def _op_for(setting: Setting) -> Op:
    """With one variant, lowered once for both widths, and no typeset formula."""
    declaration, variant = setting.declaration, setting.variant
    lowered = Lowering(declaration, variant, 64, NoSearch()).variant()
    with mock.patch.object(interface, "latex_lines", lambda _: []):
        source = module.print_module(declaration, [module.Setting(variant.when, lowered)])
    return run_module(declaration.name, source)


@dataclass(frozen=True)
class Design:
    spec: Spec
    arguments: Arguments
    search: bool
    """Whether the stabiliser searches, which takes seconds."""

    @staticmethod
    def of(seed: int, family: str = "general", *, search: bool = False) -> Design:
        rng = Random(seed)
        spec = spec_of(family, rng, search=search)
        return Design(spec, random_arguments(_declared(str(spec)), rng), search)

    def smaller(self) -> Iterator[Design]:
        yield from (replace(self, arguments=new) for new in self.arguments.simpler())
        yield from (replace(self, spec=new) for new in self.spec.smaller())

    def __str__(self) -> str:
        return f"{self.spec}\n{self.arguments}"


class Experiment:
    def __init__(self, design: Design) -> None:
        self._arguments, self._on_device = design.arguments, False
        self.declaration = _declared(str(design.spec))
        self._stabilizer = Stabilizer() if design.search else NoSearch()
        self._is_whole = design.search or design.arguments.seed % _BUILT_WHOLE == 0
        self._setting = setting = self._setting_for(design.arguments)
        self._types = Types(setting, design.arguments)
        if (case := case_of(setting, design.arguments, self._types)) is None:
            raise NoPoint
        self.case, self._wild = case, wild_arrays(case, design.arguments)

    @functools.cached_property
    def _op(self) -> Op:
        if self._is_whole or self.declaration.leaves_frame:
            return load_op(self.declaration, self._stabilizer)
        return _op_for(self._setting)

    def _setting_for(self, arguments: Arguments) -> Setting:
        declaration, scan = self.declaration, self.declaration.scan
        setting = setting_of(scan.cell if scan else declaration, arguments.params)
        if not declaration.leaves_frame:
            return setting
        steps, *lengths = arguments.shape
        shaped = SteppedPlan(declaration, self._op, full=False).shaped(setting, lengths, steps)
        if shaped is None:
            raise NoPoint
        return replace(shaped, keepdims=shaped.keepdims or arguments.keepdims)

    def check(self, backend: str) -> set[Quantity]:
        """Raises AssertionError if a result is wrong. Returns those that could have been."""
        if not self.declaration.leaves_frame and has_empty_extreme(self.case):
            try:
                self.results(backend)
            except ValueError:
                return set()
            raise AssertionError(f"{backend}: the max or min of an empty row raised no ValueError")
        judge, judged = Judge(self._types.compute, True, backend), set()
        for quantity, label, array, places, dtype in self.results(backend):
            if array.dtype != dtype:
                raise AssertionError(f"{backend}: {label} is {array.dtype}, not {dtype}")
            if judge.check(self.case, quantity, Result(label, np.asarray(array), places)):
                judged.add(quantity)
        self._check_wild(backend)
        if index_inputs(self._setting):
            self._check_strays(backend)
        return judged

    def _check_strays(self, backend: str) -> None:
        """Any index is refused, or read as on NumPy. A device cannot refuse, and must survive."""

        def nans(name: str) -> list[Any] | None:
            try:
                found = self.results(name, stray_arrays(self.case, self._arguments))
            except IndexError:
                return None
            return [
                np.isnan(np.asarray(x, float)).tolist() for q, _, x, *_ in found if q == "value"
            ]

        expected, actual = nans("numpy"), nans(backend)
        if actual != expected and not (backend in ("cupy", "cuda-host") and expected is None):
            raise AssertionError(f"{backend}: stray indices are not met as they are on NumPy")

    def _check_wild(self, backend: str) -> None:
        """Among NaNs and infinities, seeds of 0 give 0, and values are NaN where NumPy's are."""
        references = self._wild_on_numpy
        found = references if backend == "numpy" else self.results(backend, self._wild, 0)
        for (quantity, label, array, *_), reference in zip(found, references, strict=True):
            actual, expected = np.asarray(array, float), np.asarray(reference[2], float)
            wrong = np.isnan(actual) != np.isnan(expected) if quantity == "value" else actual != 0
            if quantity == "value" and self._arguments.blocking and self._has_mask:
                wrong &= np.isnan(actual)  # A NaN in a block that is left out reaches nothing.
            # A matrix product multiplies its zeros too.
            if wrong.any() and (quantity == "value" or not self.declaration.leaves_frame):
                index = tuple(map(int, np.argwhere(wrong)[0]))
                raise WrongAmongNaNs(
                    f"{backend}: with seeds of 0, {label} is {actual[index]} at index {index}, not "
                    f"{expected[index] if quantity == 'value' else 0}\n"
                    f"  point: {describe({n: a.ravel()[:8] for n, a in self._wild.items()})}"
                )

    @property
    def _has_mask(self) -> bool:
        return any(variant.value.mask for variant in self._op.record.variants)

    @functools.cached_property
    def _wild_on_numpy(self) -> list[_Found]:
        return self.results("numpy", self._wild, 0)

    def results(
        self, backend: str, point: dict[str, Array] | None = None, scale: int = 1
    ) -> list[_Found]:
        """At the case's arrays, or at `point`. `scale` multiplies the seeds."""
        case, types, op = self.case, self._types, self._op
        self._on_device = backend == "cupy"
        inputs = [x.name for x in self.declaration.inputs]
        arrays = {
            name: self._laid(name, a, types.arrays[name])
            for name, a in (point or case.arrays).items()
        }
        before = {name: _on_host(array).tobytes() for name, array in arrays.items()}
        rest = nested(arrays)
        primals = tuple(map(rest.pop, inputs))
        rest |= {**case.setting.params} | ({"keepdims": True} if case.keepdims else {})
        given = {
            n: self._laid("seeds", t, types.arrays[n], scale) for n, t in case.tangents.items()
        }
        tangents = tuple(map(nested(given).get, inputs))
        pairs = zip(case.cotangents, types.outputs, strict=True)
        cotangents = self._as_outputs([self._laid("seeds", *pair, scale) for pair in pairs])
        moving = tuple(map(name_of, case.setting.moving))
        wrt = tuple(name for name in self._arguments.wrt or () if name in moving) or None
        config = opgen.config(backend=backend, threads=self._arguments.threads)
        by_name = dict(zip(inputs, primals, strict=True))
        blocking = self._arguments.blocking
        blocks = tiny_blocks(*blocking) if blocking else contextlib.nullcontext()
        with config, blocks, warnings.catch_warnings():
            warnings.simplefilter("error")
            values = op(**by_name, **rest, out=self._out())
            saved, pullback = op.vjp(**by_name, **rest, wrt=wrt)
            gradients = pullback(packed(cotangents), out=self._gradients_out(wrt or moving))
            found = [
                *self._by_output("value", values),
                *self._by_output("value", saved),
                *self._by_input("vjp", gradients, wrt or moving),
                *self._by_output("jvp", op.jvp(primals, tangents, **rest)[1]),
                *self._by_input("hvp", op.hvp(primals, cotangents, tangents, **rest), moving),
            ]
        if changed := [name for name, a in arrays.items() if _on_host(a).tobytes() != before[name]]:
            raise AssertionError(f"{backend}: the call changed {changed}")
        return [(*each[:2], _on_host(each[2]), *each[3:]) for each in found]

    def _laid(self, name: str, array: Array, dtype: DType, scale: int = 1) -> Array:
        array = np.asarray(array if scale == 1 else scale * array).astype(dtype)
        array = LAYOUTS[self._arguments.layouts.get(name_of(name), "contiguous")](np, array)
        return sent(array) if self._on_device else array

    def _out(self) -> Any:
        if self._arguments.layouts.get("out", "zero_strides") == "zero_strides":
            return None
        pairs = zip(self.case.by_output, self._types.outputs, strict=True)
        blanks = [self._laid("out", np.full(at.shape, np.nan), dtype) for at, dtype in pairs]
        return packed(self._as_outputs(blanks))

    def _gradients_out(self, wanted: tuple[str, ...]) -> Any:
        if self._arguments.layouts.get("out", "zero_strides") == "zero_strides":
            return None
        blanks = {
            label: self._laid("out", np.full(places.shape, np.nan), self._types.arrays[label])
            for label, places in self.case.by_input.items()
            if name_of(label) in wanted
        }
        return tuple(nested(blanks).get(given.name) for given in self.declaration.inputs)

    def _as_outputs(self, arrays: list[Array]) -> tuple[Any, ...]:
        return tuple(nested(dict(zip(self.case.setting.outputs, arrays, strict=True))).values())

    def _by_output(self, quantity: Quantity, found: Any) -> Iterator[_Found]:
        arrays = labelled((output.name for output in self.declaration.outputs), unpacked(found))
        columns = (arrays.values(), self.case.by_output, self._types.outputs)
        for name, *row in zip(arrays, *columns, strict=True):
            yield quantity, f"the {quantity} of {name}", *row

    def _by_input(
        self, quantity: Quantity, found: Any, wanted: tuple[str, ...]
    ) -> Iterator[_Found]:
        arrays = labelled((given.name for given in self.declaration.inputs), found)
        for name in self.case.setting.arrays:
            array, label = arrays.get(name), f"the {quantity} by {name}"
            if (array is None) == (name_of(name) in wanted):
                raise AssertionError(f"{label} {'is missing' if array is None else 'is not None'}")
            if array is not None:
                yield quantity, label, array, self.case.by_input[name], self._types.arrays[name]
