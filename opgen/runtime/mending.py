"""The last resort for a doubted call: NumPy's `longdouble`, then many digits for the rows that
even that doubts. An entry takes up to 100 µs with 100 digits, so only so many are mended.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from opgen.runtime import reference
from opgen.runtime.arrays.host import HOST
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.decimals import DECIMALS
from opgen.runtime.digits import Digits, Formulas
from opgen.runtime.frame import Frame, Part, Place
from opgen.runtime.planner import Shape
from opgen.runtime.record import SURE_DOUBT, Count, Program, Rows, Signature, Variant

_MOST_ENTRIES, _ENTRIES_PER_ROW = 2**16, 16
# A sum that is exactly 0 looks like one that has cancelled, and a mask can make many.
_MOST_FALSE_ALARMS = 8
_SAME = 2.0**-50


class _OneRow(Part):
    def __init__(self, whole: Frame, batch: Shape) -> None:
        def narrowed(shape: Shape) -> Shape:
            return tuple(1 if axis in batch else n for axis, n in enumerate(shape))

        super().__init__(whole, narrowed(whole.shape))
        self.batch = batch
        self.places = {n: p._replace(aligned=narrowed(p.aligned)) for n, p in whole.places.items()}


def _joined_axes(program: Program, frame: Frame) -> set[int]:
    """Those along which one entry's result depends on the others, or on its position."""
    axes: set[int] = set()
    for constant in program.from_frame.values():
        axes.update(() if isinstance(constant, Count) else frame.resolve(constant.axes))
        if isinstance(constant, Rows):
            axes.update(*map(frame.resolve, constant.renamed))
            axes.update({*frame.resolve(constant.onto)} - {*frame.resolve(constant.over)})
            axes.update(_joined_axes(constant.step, frame) if constant.step else ())
    return axes


class Mender:
    """Runs one of the programs of `variant`. `frame` computes in `longdouble`."""

    def __init__(
        self,
        signature: Signature,
        variant: Variant,
        program: Program,
        frame: Frame,
        params: Mapping[str, Any],
    ) -> None:
        self._signature = signature
        self._variant, self._program, self._frame, self._params = variant, program, frame, params

    def run(self, arrays: Mapping[str, Any], places: Mapping[str, Place]) -> tuple[Any, ...]:
        """It makes its own caches, as those that were saved have a float's digits at most."""
        program, value, frame = self._program, self._variant.value, self._frame
        reads = {name for output in places for name in program.outputs[output]}
        caches = {n: frame.place(program.like.get(n, n)) for n in program.caches if n in reads}
        needed = reads.difference(caches).union(*(value.outputs[name] for name in caches))
        needed.update(arrays.keys() & set[str]().union(*value.outputs.values()))
        operands = reference.operands(program, frame, {name: arrays[name] for name in needed})
        doubts = self._doubts(arrays)
        joined = _joined_axes(program, frame) | _joined_axes(value, frame)
        joined.update(*(_summed(value, name, frame, place) for name, place in caches.items()))
        batch = tuple(a for a, n in enumerate(doubts.shape) if n > 1 and a not in joined)
        along = tuple(axis for axis in range(len(frame.shape)) if axis not in batch)

        def compute(frame: Frame, given: Any, library: ArrayLibrary) -> dict[str, Any]:
            saved = self._row_sums(value, frame, given, caches, along, library) if caches else {}
            return self._row_sums(program, frame, given | saved, places, along, library)

        with np.errstate(all="ignore"):
            found = {name: np.array(x) for name, x in compute(frame, operands, HOST).items()}
            doubted = (doubts > 0).any(along, keepdims=True)
            doubted &= 0 not in frame.shape
            for array in operands.values():
                doubted = doubted & np.isfinite(array).all(along, keepdims=True)
            row = _OneRow(frame, batch)
            wanted = functools.partial(compute, row, library=DECIMALS)
            formulas = Formulas(wanted, *self._forward(row, along, operands.keys()))
            moving = {given.name for given in self._signature.inputs if not given.const}
            moving &= {name for name, array in operands.items() if array.dtype.kind == "f"}
            left = _mend(found, operands, doubted, row, formulas, moving)
            if left and doubts.max() > SURE_DOUBT / 2:
                _warn(frame.op, left)
            return tuple(reference.sum_to(found[n], found[n].shape, p) for n, p in places.items())

    def _forward(self, row: _OneRow, along: Shape, known: Collection[str]) -> tuple[Any, Any]:
        """`Formulas.values` and `Formulas.is_doubted`. Backward may lack what they read."""
        value, doubt = self._variant.value, self._variant.doubt

        def results(names: Collection[str], given: Mapping[str, Any]) -> dict[str, Any]:
            places = {name: self._frame.place(value.like.get(name, name)) for name in names}
            return self._row_sums(value, row, given, places, along, DECIMALS)

        def is_doubted(given: Mapping[str, Any]) -> bool:
            if doubt is None or any(
                n not in known for reads in value.outputs.values() for n in reads
            ):
                return False
            return bool((results([doubt.name], given)[doubt.name] > 0).any())

        outputs = [output.name for output in self._signature.outputs]
        return functools.partial(results, outputs), is_doubted

    def _doubts(self, arrays: Mapping[str, Any]) -> Any:
        """Each entry's share. Backward may lack the arrays that would tell, and then doubts all."""
        value, doubt, frame = self._variant.value, self._variant.doubt, self._frame
        if doubt is None or not arrays.keys() >= {*value.outputs[doubt.name]}:
            return np.broadcast_to(float(doubt is not None), frame.shape)
        term = reference.evaluate(value, frame, self._params, arrays, [doubt.name])[doubt.name]
        return np.broadcast_to(term, reference.loop_of(value, frame, doubt.name))

    def _row_sums(
        self,
        program: Program,
        frame: Frame,
        given: Mapping[str, Any],
        places: Mapping[str, Place],
        along: Shape,
        library: ArrayLibrary,
    ) -> dict[str, Any]:
        """Each output's term, summed to its place along those axes alone."""
        terms = reference.terms(program, frame, self._params, given, tuple(places), library)
        found = {}
        for name, place in places.items():
            loop = reference.loop_of(program, frame, name)
            term = library.broadcast_to(library.cast(terms[name], frame.compute), loop)
            axes = tuple(axis for axis in _summed(program, name, frame, place) if axis in along)
            found[name] = library.reduce("sum", term, axes) if axes else term
        return found


def _summed(program: Program, name: str, frame: Frame, place: Place) -> list[int]:
    loop = reference.loop_of(program, frame, name)
    return [axis for axis, extent in enumerate(loop) if place.aligned[axis] == 1 != extent]


def _mend(
    found: Mapping[str, Any],
    operands: Mapping[str, Any],
    doubted: Any,
    row: _OneRow,
    formulas: Formulas,
    moving: Collection[str],
) -> int:
    """Changes the doubted rows of `found`. Returns how many it could not afford."""
    indices, false_alarms = np.argwhere(doubted), 0
    affordable = _MOST_ENTRIES // (math.prod(row.shape) + _ENTRIES_PER_ROW)
    digits = Digits(formulas, moving, affordable)
    for index in indices[:affordable]:
        exact = digits.of({name: _at(array, row.batch, index) for name, array in operands.items()})
        changed = [_replace(_at(found[n], row.batch, index), exact[n]) for n in found]
        false_alarms = 0 if any(changed) else false_alarms + 1
        if false_alarms == _MOST_FALSE_ALARMS:
            return 0
    return max(len(indices) - affordable, 0)


def _at(array: Any, batch: Shape, index: Any) -> Any:
    cuts = (
        slice(i, i + 1) if axis in batch and array.shape[axis] > 1 else slice(None)
        for axis, i in enumerate(index)
    )
    return array[(*cuts, ...)]


def _replace(old: Any, new: Any) -> bool:
    """Whether that changed more than the last bits."""
    new = np.where(np.isnan(new), old, new)
    is_same = np.allclose(old, new, _SAME, 0, equal_nan=True)
    old[...] = new
    return not is_same


def _warn(op: str, rows: int) -> None:
    warnings.warn(
        f"{op}: {rows} of this call's rows cancel or leave the range even in extended precision, "
        "and may have lost digits. Pass fewer entries at a time, or centre or scale them.",
        RuntimeWarning,
        stacklevel=2,
    )
