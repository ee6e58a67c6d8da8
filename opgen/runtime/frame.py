"""Aligns the arrays of one call in a common frame, and gives every other array its place in it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import FLOAT32, DType, kind_of, named_dtype, promoted
from opgen.runtime.axis_sets import AxisSets, axis_numbers
from opgen.runtime.planner import Shape
from opgen.runtime.record import (
    Axes,
    Count,
    First,
    Position,
    Program,
    Record,
    Result,
    Rows,
    Span,
    Variant,
)
from opgen.runtime.splitting import ELLIPSIS, Names, Splitting

_LONGEST, _GROWTH = 2**32, 64
"""A length that is worked out is absurd past the first, and so many times those that it reads."""
_FIRST, _LAST = "axis 0", "axis -1"
"""What subscripts call the ends of inputs that name no axes."""


class Place(NamedTuple):
    aligned: Shape
    """The array's extent along each axis of the frame."""
    axes: Shape
    """For each of the array's own axes, once they are split, the frame's."""
    dtype: DType
    joins: Shape = ()
    """Empty, or for each of the array's own axes, how many of `axes` it stands for."""

    @property
    def shape(self) -> Shape:
        return tuple(map(math.prod, self._pieces())) if self.joins else self.split_shape

    @property
    def split_shape(self) -> Shape:
        """The array's extent along each of `axes`."""
        return tuple(self.aligned[axis] for axis in self.axes)

    def split_strides(self, strides: Shape) -> Shape:
        if not self.joins:
            return strides
        return tuple(
            stride * math.prod(piece[index + 1 :])
            for stride, piece in zip(strides, self._pieces(), strict=True)
            for index in range(len(piece))
        )

    def aligned_strides(self, strides: Shape) -> Shape:
        """An array's `strides`, along each axis of the frame. They are 0 where it is broadcast."""
        own = dict(zip(self.axes, self.split_strides(strides), strict=True))
        return tuple(0 if n == 1 else own.get(axis, 0) for axis, n in enumerate(self.aligned))

    def align(self, array: Any) -> Any:
        """A NumPy or CuPy array that has this place, with the frame's axes."""
        order = sorted(range(len(self.axes)), key=self.axes.__getitem__)
        return array.reshape(self.split_shape).transpose(order).reshape(self.aligned)

    def unaligned(self, array: Any) -> Any:
        """The inverse of `align`."""
        absent = [axis for axis in range(len(self.aligned)) if axis not in self.axes]
        return array.transpose([*self.axes, *absent]).reshape(self.shape)

    def retyped(self, dtype: DType) -> Place:
        return self._replace(dtype=dtype)

    def _pieces(self) -> list[Shape]:
        extents = iter(self.split_shape)
        return [tuple(itertools.islice(extents, count)) for count in self.joins]


class Frame:
    def __init__(
        self, record: Record, arrays: Mapping[str, Any], params: Mapping[str, Any]
    ) -> None:
        self._record, self.op = record, record.name
        self._axis_params = {
            p.name: params[p.name] for p in record.signature.params if p.type == "axis"
        }
        self._params = params
        self._named: dict[str, Shape] = {}
        self._widths: dict[str, int] = {}
        self._runs: tuple[Names, ...] = ()
        self._kept: set[int] = set()
        self._counted: Shape = ()
        """The axes that numbers count."""
        self.places: dict[str, Place] = {}
        self.shape: Shape = ()
        self._align(arrays)
        floats = [array.dtype for array in arrays.values() if kind_of(array.dtype) == "float"]
        self.dtype = promoted(floats)
        self._output_dtypes = [self._dtype_named(o.dtype) for o in record.signature.outputs]
        self.compute = promoted([FLOAT32, self.dtype, *self._output_dtypes])
        if not record.signature.broadcast:
            self._require_alike(arrays)
        self._require_unbroadcast(arrays)

    @property
    def key(self) -> Any:
        return (self.shape, *self.places.values(), *self._axis_params.values())

    @property
    def pattern(self) -> Any:
        """Like `key`, but it tells only which lengths are 1."""
        places = ((*(n == 1 for n in p.aligned), p.axes, p.dtype) for p in self.places.values())
        named = (*self._named.items(), *self._axis_params.values(), *self.places)
        return (self.compute, *(n == 1 for n in self.shape), *places, named)

    @property
    def masks(self) -> Names:
        """In a scan in layers, any input that says which sequences run at each step."""
        scan = self._record.signature.scan
        return scan.over[1:] if scan and scan.in_layers else ()

    @property
    def sample(self) -> Frame:
        """The frame without the axes that a framework's `vmap` has put in front."""
        return self

    def fixed_inputs(self, variant: Variant) -> tuple[Any, ...] | None:
        """If `variant` cannot broadcast these inputs along its reduced axes: the frame's axes
        under each name and number, and the axes along which each such input is fixed."""
        # A tracer warns if its extents are compared.
        is_empty = variant.short_rows and 0 in [n for n in self.shape if type(n) is int]
        if not variant.whole_rows and not is_empty:
            return None
        reduced = {axis for axes in variant.reduces for axis in self.resolve(axes)}
        reduced = {axis for axis in reduced if variant.whole_rows or self.shape[axis] == 0}
        fixed = []
        for given in self._record.signature.inputs:
            if (place := self.places.get(given.name)) is None:
                continue
            # The graph already shows which named axes an input lacks.
            names = given.forms[str(kind_of(place.dtype))]
            free = self._all if names is None else self.resolve(tuple({ELLIPSIS} & set(names)))
            free = self.resolve(names) if names and given.broadcast else free
            if axes := [a for a in free if a in reduced and place.aligned[a] != self.shape[a]]:
                fixed.append((given.name, self._labels(axes)))
        if not fixed:
            return None
        rank = len(self._counted)
        used = {axis for axes in variant.reduces for axis in axes}
        params = (name for name in self._axis_params if name in used)
        every = (None, *range(-rank, rank), *self._named, *params)
        return tuple((axis, self._labels(self._numbers(axis))) for axis in every), tuple(fixed)

    def _labels(self, axes: Sequence[int]) -> Axes:
        """One label for each. A name comes first, since a number stands for slices too."""
        names = {own: name for name, own in self._named.items() if name[0] not in ".:"}
        return tuple(names.get((axis,)) or self._counted.index(axis) for axis in axes)

    def place_outputs(self, variant: Variant, keepdims: bool) -> None:
        outputs = self._record.signature.outputs
        for axes in variant.reduces:
            self._require_distinct(axes)
        for how, axes in variant.nonempty:
            if self.count(Count(axes)) == 0:
                raise ValueError(
                    f"{self.op}: the {how} of an empty row is undefined "
                    f"(shape {self.shape}, axes {self.resolve(axes)})"
                )
        results = variant.results or [Result()] * len(outputs)
        for output, result, dtype in zip(outputs, results, self._output_dtypes, strict=True):
            self.places[output.name] = self._output_place(output.name, result, dtype, keepdims)

    def _output_place(self, name: str, result: Result, dtype: DType, keepdims: bool) -> Place:
        dropped, narrowed = self.resolve(result.dropped), self.resolve(result.narrowed)
        own, full = self._span_shape(result.span), self.without(result.dropped)
        aligned = tuple((own if axis in narrowed else full)[axis] for axis in self._all)
        gone = set() if keepdims else set(dropped) - self._kept
        kept = tuple(axis for axis in self._in_order(result.axes) if axis not in gone)
        return Place(aligned, kept, dtype, self._joins(kept, self._runs))

    def _in_order(self, names: Sequence[str] | None) -> Shape:
        return self._all if names is None else sum(map(self._named.__getitem__, names), ())

    def require_same_count(self, names: Sequence[str], axis: int | str) -> None:
        """Pasted code counts `axis` on the broadcast of these arrays."""
        if isinstance(axis, str) and axis not in self._axis_params:
            (along,) = self._named[axis]
            if all(self.places[name].aligned[along] != self.shape[along] for name in names):
                raise ValueError(
                    f"{self.op}: its formula subscripts or joins {', '.join(names)} along an axis "
                    "on which other inputs are longer; name the axes in the spec"
                )
            return
        own = sorted({number for name in names for number in self.places[name].axes})
        rank = len(self._counted)
        new_axes = self._record.signature.new_axes
        is_unnamed = bool(new_axes) and len(self._named.get(ELLIPSIS, ())) == rank
        if is_unnamed or not self._named.keys().isdisjoint([_FIRST, _LAST]):
            if all(ELLIPSIS not in (self._declared.get(name) or [ELLIPSIS]) for name in names):
                return
            own = list(range(min(map(self._missing_axes, names)), rank))
        elif new_axes:
            return  # Beside subscripts, numbers count an operand's own named axes.
        given = self._axis_params[axis] if isinstance(axis, str) else axis
        for number in given if isinstance(given, tuple) else () if given is None else (given,):
            if not -len(own) <= number < len(own) or own[number] != number % rank:
                raise ValueError(
                    f"{self.op}: its formula takes axis {number} of {', '.join(names)} as a "
                    "library would, but other inputs have more axes, so it would be another axis "
                    "here; name the axes in the spec, or count them from the back"
                )

    def _missing_axes(self, name: str) -> int:
        """How many fewer an array has than the longest one that could take its place."""
        names, spare = self._declared.get(name), len(self._named[ELLIPSIS])
        longest = len(self._counted) if names is None else spare + self._width(names)
        return longest - len(self.places[name].axes)

    def _draw_place(self, name: str) -> Place:
        draws = self._record.signature.draws
        axes = self._in_order(next(draw.axes for draw in draws if draw.name == name))
        aligned = tuple(extent if axis in axes else 1 for axis, extent in enumerate(self.shape))
        return Place(aligned, axes, self.dtype, self._joins(axes, self._runs))

    def place_draw(self, name: str, given: Any, kind: str) -> None:
        place = self._draw_place(name)
        if given is None:
            self.places[name] = place
            return
        if given.shape != place.shape:
            raise ValueError(
                f"{self.op}: {name} must have shape {place.shape}, but has shape {given.shape}"
            )
        if kind == "float" and given.dtype != self.dtype and not self._record.signature.broadcast:
            raise TypeError(f"{self.op}: {name} must be {self.dtype}, but is {given.dtype}")
        self.places[name] = place.retyped(given.dtype)

    def lacked_by(self, name: str) -> Axes:
        """The named axes that an array has no part of."""
        own = set(self.places[name].axes)
        return tuple(
            axis for axis, numbers in self._named.items() if numbers and own.isdisjoint(numbers)
        )

    def place(self, like: str | Axes) -> Place:
        if isinstance(like, str):
            return self.places[like]
        return Place(self.without(like), self._all, self.compute)

    def resolve(self, axes: Axes) -> Shape:
        return tuple(sorted({number for axis in axes for number in self._numbers(axis)}))

    def one_axis(self, axes: Axes, loop: Shape | None = None) -> int:
        """Of an axis and its slices, a number or a param means the one that `loop` runs along."""
        numbers = self.resolve(axes)
        if len(numbers) > 1 and self._record.signature.new_axes:
            numbers = tuple(n for n in numbers if (loop or self.shape)[n] != 1) or numbers[:1]
        if len(numbers) != 1:
            raise ValueError(f"{self.op}: this needs exactly one axis, but got {numbers}")
        return numbers[0]

    def without(self, axes: Axes, shape: Shape | None = None) -> Shape:
        """The frame's shape, or `shape`, with extent 1 along `axes`."""
        gone = self.resolve(axes)
        extents = self.shape if shape is None else shape
        return tuple(1 if axis in gone else extent for axis, extent in enumerate(extents))

    def count(self, count: Count) -> int:
        shape = self.without(count.over) if count.span is None else self._span_shape(count.span)
        return math.prod(shape[axis] for axis in self.resolve(count.axes))

    def constant(self, constant: Position | First, xp: Any) -> Any:
        """An array of the frame's rank."""
        loop, axes = self.without(constant.over), self.resolve(constant.axes)
        if isinstance(constant, Position):
            axes = (self.one_axis(constant.axes, loop),)
            shape = tuple(loop[axis] if axis in axes else 1 for axis in self._all)
            return xp.arange(loop[axes[0]]).astype(np.finfo(self.compute).dtype).reshape(shape)
        own = self._span_shape(constant.span)
        shape = tuple(loop[a] if a in axes and own[a] == 1 else 1 for a in self._all)
        return (xp.arange(math.prod(shape)) == 0).reshape(shape)

    @property
    def _all(self) -> Shape:
        return tuple(range(len(self.shape)))

    def _numbers(self, axis: int | str | None) -> Shape:
        """A number or a param also stands for the slices of its axis."""
        if isinstance(axis, str) and axis not in self._axis_params:
            return self._named[axis]
        if axis is None:
            return self._all
        own, slices = self._counted_numbers(axis), self._record.signature.new_axes.items()
        return own + tuple(
            self._named[n][0] for n, of in slices if of and self._named[of][0] in own
        )

    def _counted_numbers(self, axis: int | str) -> Shape:
        label, value = (axis, self._axis_params[axis]) if isinstance(axis, str) else ("axis", axis)
        return tuple(
            self._counted[n] for n in axis_numbers(self.op, label, value, len(self._counted))
        )

    def _joins(self, axes: Shape, runs: Sequence[Names]) -> Shape:
        """`Place.joins`, for an array with these axes that has each run as one axis."""
        if not runs:
            return ()
        run_of = {axis: run for run in runs for name in run for axis in self._named[name]}
        groups = itertools.groupby(axes, lambda axis: run_of.get(axis, axis))
        return tuple(len(list(group)) for _, group in groups)

    def _require_distinct(self, axes: Axes) -> None:
        numbers = [number for axis in axes for number in self._numbers(axis)]
        if len(set(numbers)) < len(numbers):
            given = [self._axis_params.get(a, a) if isinstance(a, str) else a for a in axes]
            shown = given[0] if len(given) == 1 else tuple(given)
            raise ValueError(f"{self.op}: axis {shown} repeats an axis")

    def _span_shape(self, span: Span) -> Shape:
        shape = [1] * len(self.shape)
        for name, reduced in span:
            # Outputs are placed before draws are. A span with no name is the whole frame's.
            is_draw = any(draw.name == name for draw in self._record.signature.draws)
            place = self.places.get(name) or (self._draw_place(name) if is_draw else None)
            own = self.without(reduced, place.aligned if place else None)
            shape = [a if b == 1 else b for a, b in zip(shape, own, strict=True)]
        return tuple(shape)

    def _dtype_named(self, name: str | None) -> DType:
        if any(p.name == name and p.type == "dtype" for p in self._record.signature.params):
            if self.dtype.kind == "c":
                raise TypeError(f"{self.op}: {name} is real, but the inputs are complex")
            return np.dtype(self._params[str(name)])
        if name in self.places:
            dtype = self.places[name].dtype
            return dtype if kind_of(dtype) == "float" else self.dtype
        is_input = any(name == declared.name for declared in self._record.signature.inputs)
        return self.dtype if name is None or is_input else named_dtype(name)

    def _align(self, arrays: Mapping[str, Any]) -> None:
        declared = {
            given.name: given.forms[str(kind_of(arrays[given.name].dtype))]
            for given in self._record.signature.inputs
            if given.name in arrays
        }
        signature = self._record.signature
        variable = {*self._axis_params, *signature.axis_sets}
        along = {n: axes[0] for n, axes in declared.items() if axes and axes[0] in variable}
        declared = {name: axes for name, axes in declared.items() if name not in along}
        splitting = Splitting(self._record, arrays, self._params)
        shapes, self._widths = splitting.shapes, splitting.widths
        self._declared = declared = declared | splitting.shortened
        self._runs = tuple(run for runs in splitting.runs.values() for run in runs)
        rank = self._name_axes(declared, shapes)
        extents, setters = [1] * rank, [""] * rank
        fixed: set[int] = set()
        # Declared axes come first: their lengths are exact, and others broadcast against them.
        loose = {given.name for given in signature.inputs if given.broadcast}
        for name in sorted(declared, key=lambda name: declared[name] is None or name in loose):
            shape = shapes[name]
            axes, exact = self._axes_of(name, declared[name], len(shape))
            exact = set() if name in loose else exact
            aligned = [1] * rank
            for axis, extent in zip(axes, shape, strict=True):
                aligned[axis] = extent
                if axis not in fixed and extents[axis] == 1:
                    extents[axis], setters[axis] = extent, name
                elif extent != extents[axis] and (extent != 1 or axis in exact):
                    raise self._mismatch(axis, name, setters[axis], arrays)
            fixed |= exact
            joins = self._joins(axes, splitting.runs.get(name, ()))
            self.places[name] = Place(tuple(aligned), axes, arrays[name].dtype, joins)
        self.shape = tuple(extents)
        counted = tuple(extents[axis] for axis in self._counted)
        sets = AxisSets(self.op, signature.axis_sets, counted, shapes, self._params)
        self._axis_params |= sets.named
        self._kept = {self._counted[axis] for axis in sets.kept}
        if signature.derived:
            self._derive_lengths(fixed, setters)
        for name, param in along.items():
            axes = self._counted_numbers(param)
            lengths = tuple(extents[axis] if axis in axes else 1 for axis in self._all)
            self.places[name] = Place(lengths, axes, arrays[name].dtype)
            self._require_along(name, shapes[name], self.places[name].shape, param)

    def _derive_lengths(self, fixed: set[int], setters: Sequence[str]) -> None:
        """An input that names no axes may have given an axis a length, or be broadcast along it."""
        reasons = {axis: f"in {name}" for axis, name in enumerate(setters)}
        for name, function, reads, text in self._record.signature.derived:
            (axis,), counts = self._named[name], [self.count(Count(axes)) for axes in reads]
            with np.errstate(all="ignore"):
                length = function(*self._params.values(), *counts)
            if not 0 <= length <= max(_LONGEST, _GROWTH * sum(counts)) or length % 1:
                raise ValueError(f"{self.op}: {text} would have a length of {length:g}")
            if (axis in fixed or self.shape[axis] != 1) and self.shape[axis] != length:
                raise ValueError(
                    f"{self.op}: {text} has a length of {int(length)}, "
                    f"but meets one of {self.shape[axis]} {reasons[axis]}"
                )
            if axis not in fixed:
                fixed.add(axis)
                reasons[axis] = f"in {text}"
                self.shape = (*self.shape[:axis], int(length), *self.shape[axis + 1 :])

    def _width(self, names: Sequence[str]) -> int:
        """How many axes these stand for, `...` aside."""
        return sum(self._widths.get(name, 1) for name in names if name != ELLIPSIS)

    def _name_axes(self, declared: Mapping[str, Names | None], shapes: Mapping[str, Shape]) -> int:
        """Number the named axes, and return the frame's rank."""
        names = self._record.signature.frame or (ELLIPSIS,)
        new_axes = self._record.signature.new_axes
        counted = [name for name in names if name not in new_axes]
        named, spare = self._width(counted), 0
        for name, axes in declared.items():
            shape = shapes[name]
            extra = len(shape) - (named if axes is None else self._width(axes))
            shown = counted if axes is None else [new_axes.get(a) or a for a in axes]
            if (extra > 0 and ELLIPSIS not in shown) or (extra < 0 and axes is not None):
                raise ValueError(
                    f"{self.op}: {name} must have the axes [{', '.join(shown)}], "
                    f"but has shape {shape}"
                )
            spare = max(spare, extra)
        if counted[:1] == [_FIRST]:
            # Inputs that name no axes line up from the back, so a short one has another first axis.
            fronts = [n for n, a in declared.items() if a and _FIRST in (a[0], new_axes.get(a[0]))]
            for name in fronts or [max(shapes, key=lambda name: len(shapes[name]))]:
                if len(shapes[name]) < named + spare:
                    raise ValueError(
                        f"{self.op}: the formula counts from the front, so {name} must have "
                        f"{named + spare} axes, not the shape {shapes[name]}. Name the inputs' axes"
                    )
        rank = 0
        for name in names:
            width = spare if name == ELLIPSIS else self._width([name])
            self._named[name] = tuple(range(rank, rank + width))
            rank += len(self._named[name])
        self._counted = self._in_order(counted)
        return rank

    def _axes_of(
        self, given: str, names: Sequence[str] | None, ndim: int
    ) -> tuple[Shape, set[int]]:
        """An input's axes in the frame, and those of them that it names."""
        if names is None:
            own = next(i.moved for i in self._record.signature.inputs if i.name == given)
            moved = {self._named[name][0]: self._named[to][0] for name, to in own.items()}
            return tuple(moved.get(a, a) for a in self._counted[len(self._counted) - ndim :]), set()
        axes: list[int] = []
        for name in names:
            numbers = self._named[name]
            spare = ndim - self._width(names)
            axes += numbers[len(numbers) - spare :] if name == ELLIPSIS else numbers
        return tuple(axes), {a for name in names if name != ELLIPSIS for a in self._named[name]}

    def _mismatch(self, axis: int, name: str, other: str, arrays: Mapping[str, Any]) -> ValueError:
        label = next((n for n, axes in self._named.items() if axis in axes), ELLIPSIS)
        label = self._record.signature.new_axes.get(label) or label
        problem = "do not broadcast" if label == ELLIPSIS else f"disagree on the length of {label}"
        return ValueError(
            f"{self.op}: {other} of shape {arrays[other].shape} and "
            f"{name} of shape {arrays[name].shape} {problem}"
        )

    def _require_along(self, name: str, shape: Shape, expected: Shape, param: str) -> None:
        if shape != expected:
            axes = self._axis_params[param]
            reason = f"for {param}={axes}"
            if param in self._record.signature.axis_sets:
                reason = f"to match the axes {axes} of shape {self.shape}"
            raise ValueError(
                f"{self.op}: {name} must have shape {expected} {reason}, but has shape {shape}"
            )

    def _require_unbroadcast(self, arrays: Mapping[str, Any]) -> None:
        for given in self._record.signature.inputs:
            if given.name not in self._record.signature.unbroadcast or given.name not in arrays:
                continue
            place = self.places[given.name]
            names = given.forms[str(kind_of(place.dtype))]
            if names is not None and ELLIPSIS not in names:
                continue
            axes = self._all if names is None else self.resolve((ELLIPSIS,))
            if any(a not in place.axes or place.aligned[a] != self.shape[a] for a in axes):
                shapes = ", ".join(f"{name} has {array.shape}" for name, array in arrays.items())
                raise ValueError(
                    f"{self.op}: {given.name} does not broadcast, and the shapes differ: {shapes}"
                )

    def _require_alike(self, arrays: Mapping[str, Any]) -> None:
        (first_name, first), *others = arrays.items()
        for name, array in others:
            if array.shape != first.shape:
                raise ValueError(
                    f"{self.op}: {name} must have the shape of {first_name}, {first.shape}, "
                    f"but has shape {array.shape}"
                )
        for name, array in arrays.items():
            if kind_of(array.dtype) == "float" and array.dtype != self.dtype:
                found = ", ".join(f"{n} is {a.dtype}" for n, a in arrays.items())
                raise TypeError(f"{self.op}: {name} must have the dtype of the others: {found}")


class Part(Frame):
    """A frame that is shorter along some axes. Formulas still count them whole."""

    def __init__(self, whole: Frame, shape: Shape) -> None:
        vars(self).update(vars(whole))
        self._whole, self.shape = whole, shape

    def resolve(self, axes: Axes) -> Shape:
        return self._whole.resolve(axes)

    def count(self, count: Count) -> int:
        return self._whole.count(count)


class OneStep(Part):
    def __init__(self, whole: Frame, rows: Rows) -> None:
        axis = whole.one_axis(rows.axes)
        super().__init__(whole, (*whole.shape[:axis], 1, *whole.shape[axis + 1 :]))


def scalar_values(program: Program, frame: Frame, params: Mapping[str, Any]) -> dict[str, Any]:
    """All that a program's kernels take that is the same for every element."""
    values = dict(params)
    for name, constant in program.from_frame.items():
        if isinstance(constant, Count):
            values[name] = frame.count(constant)
    if program.scalars is not None:
        with np.errstate(all="ignore"):
            values |= program.scalars(*(values[name] for name in program.scalar_arguments))
    return values
