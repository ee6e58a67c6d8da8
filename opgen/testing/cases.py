"""Arguments for one call, tied to the problems that say what it must return."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opgen.graph.indexing import indices_of
from opgen.graph.node import COMPARISONS, is_whole
from opgen.graph.walk import topological
from opgen.testing import equalities
from opgen.testing.dtypes import DType, bits_of, float_info
from opgen.testing.fitting import fitting_shapes
from opgen.testing.frames import Array, Frame, Shape
from opgen.testing.oracle import Quantity
from opgen.testing.points import Generator, Point, Search, moderate
from opgen.testing.settings import Setting
from opgen.testing.tape import Tape
from opgen.testing.truth import Problem
from opgen.testing.unroll import Unroller, range_conditions

# Past the widest vector loop, with a tail.
_TILED_LENGTH = 67
DISTINCT_ENTRIES = 6
_MOST_SHAPES = 4
_ROUND = (-1, 0, 0.5, 2, 2)
TYPES = {"float": np.float64, "int": np.int64, "bool": np.bool_}


@dataclass(frozen=True, eq=False)
class Case:
    setting: Setting
    problems: Sequence[Problem]
    arrays: Mapping[str, Array]
    """Inputs and draws. Floats are held as float64 until they are passed."""
    tangents: Mapping[str, Array]
    cotangents: Sequence[Array]
    by_input: Mapping[str, Array]
    by_output: Sequence[Array]
    """For each element, its place among the results of all the problems, laid end to end."""
    pointwise: bool = False
    keepdims: bool = False
    _exact: dict[Quantity, Array] = field(default_factory=dict, init=False)

    def exact(self, quantity: Quantity, bits: int) -> Array:
        """`Truth.exact` of all the problems, laid end to end; NaN at singular points."""
        if quantity not in self._exact:
            traces = (problem.trace(bits) for problem in self.problems)
            parts = [t.unknown(quantity) if t.singular else t.exact(quantity) for t in traces]
            self._exact[quantity] = np.concatenate(parts, axis=1)
        return self._exact[quantity]


def problem_at(
    setting: Setting, frame: Frame, values: Point, dtype: np.dtype[Any], seed: int
) -> Problem:
    floor = floor_of(dtype)
    return Problem(setting.variant, frame, values, setting.moving, floor, seed, setting.steps)


def floor_of(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(f"float{bits_of(dtype)}").tiny) / 1024


def tiling(setting: Setting, length: int) -> Frame | None:
    """A frame whose one long axis is one that every array has, if there is such an axis."""
    rank = setting.least_rank + setting.has_free_rank
    frame = setting.frame((1,) * rank)
    owned = [setting.axes_of(name, frame) for name in setting.arrays]
    owned += [setting.output_axes(index, frame) for index in setting.variant.axes]
    shared = [axis for axis in range(rank) if all(axis in own for own in owned)]
    if not shared:
        return None
    return setting.frame(tuple(length if axis == shared[-1] else 1 for axis in range(rank)))


def pointwise_cases(setting: Setting, problems: Sequence[Problem], bits: int) -> list[Case]:
    """Scalar problems laid along an axis that every input has; failing that, one to a call."""

    def stacked(group: Sequence[Problem], frame: Frame) -> Case:
        traces = [problem.trace(bits) for problem in group]
        columns = {name: np.array([p.values[name] for p in group]) for name in setting.arrays}
        case = laid_along(
            setting,
            frame,
            columns,
            np.transpose([t.cotangents for t in traces]),
            np.transpose([t.tangents for t in traces]),
        )
        return replace(case, problems=group, pointwise=True)

    if (frame := tiling(setting, max(_TILED_LENGTH, len(problems)))) is None:
        frame = setting.frame((1,) * (setting.least_rank + setting.has_free_rank))
        return [stacked([problem], frame) for problem in problems]
    return [stacked(problems, frame)] if problems else []


def laid_along(
    setting: Setting, frame: Frame, columns: Mapping[str, Array], cotangents: Array, tangents: Any
) -> Case:
    """Points, repeated to fill `frame`. The seeds have a row for each output, or moving input."""
    moving, places = setting.moving, np.arange(cotangents.shape[1])

    def as_input(column: Array, name: str) -> Array:
        return frame.public(np.resize(column, frame.shape), setting.axes_of(name, frame))

    def as_output(column: Array, index: int) -> Array:
        return frame.public(np.resize(column, frame.shape), setting.output_axes(index, frame))

    return Case(
        setting,
        [],
        {name: as_input(column, name) for name, column in columns.items()},
        {name: as_input(row, name) for name, row in zip(moving, tangents, strict=False)},
        [as_output(row, j) for j, row in enumerate(cotangents)],
        {name: as_input(places * len(moving) + i, name) for i, name in enumerate(moving)},
        [as_output(places * len(cotangents) + j, j) for j in range(len(cotangents))],
    )


@dataclass(frozen=True)
class Geometry:
    shape: Shape
    """Of the frame, as the caller sees it."""
    squeezed: Mapping[str, tuple[int, ...]] | None = None
    """For some inputs, the axes along which they are broadcast. Leading ones are left out."""
    keepdims: bool = False
    ties: bool = False
    """Whether to draw from a few round numbers, so that entries tie and some are 0."""
    scale: float = 1
    """Multiplies the usual size of entries. If it is not 1, the written form may well fail."""

    def frames(self, setting: Setting, rng: Generator) -> Iterator[Frame]:
        """Subscripts and slices may need other lengths than those of `shape`."""
        exact = setting.exact_axes(setting.frame(self.shape))
        repeats = {
            axis: _repeating(length, rng)
            for axis, length in enumerate(self.shape)
            if length > DISTINCT_ENTRIES and axis not in exact
        }
        shape = tuple(
            exact.get(axis) or min(length, DISTINCT_ENTRIES)
            for axis, length in enumerate(self.shape)
        )
        for each in fitting_shapes(setting, shape) if setting.subscripted_axes else [shape]:
            yield replace(setting.frame(each), repeats=repeats)

    def axes(self, setting: Setting, name: str, frame: Frame) -> tuple[int, ...]:
        squeezed = (self.squeezed or {}).get(name, ())
        return tuple(itertools.dropwhile(squeezed.__contains__, setting.axes_of(name, frame)))

    def shape_of(self, setting: Setting, name: str, frame: Frame) -> Shape:
        own = set(setting.axes_of(name, frame)) - set((self.squeezed or {}).get(name, ()))
        return tuple(extent if axis in own else 1 for axis, extent in enumerate(frame.shape))


def _repeating(length: int, rng: Generator) -> Array:
    """Three entries stand alone, at the ends and somewhere between. The others fill the row."""
    inner = rng.integers(3, DISTINCT_ENTRIES, length - DISTINCT_ENTRIES)
    return np.array([0, *rng.permutation(np.r_[2:DISTINCT_ENTRIES, inner]), 1])


def find_problem(
    setting: Setting, search: Search, geometry: Geometry, rng: Generator, bits: int
) -> Problem | None:
    """Arrays at which the formula is defined, and well enough behaved for a result to tell."""
    frames = itertools.islice(geometry.frames(setting, rng), _MOST_SHAPES)
    found = (_problem_in(frame, setting, search, geometry, rng, bits) for frame in frames)
    return next(filter(None, found), None)


def _problem_in(
    frame: Frame, setting: Setting, search: Search, geometry: Geometry, rng: Generator, bits: int
) -> Problem | None:
    # An input that is broadcast along an empty axis still has an entry there.
    held = {axis for name in setting.arrays for axis in setting.axes_of(name, frame)}
    filled = replace(frame, shape=tuple(max(n * (a in held), 1) for a, n in enumerate(frame.shape)))
    corners: dict[str, Any] = {
        name: (*map(slice, geometry.shape_of(setting, name, frame)), ...) for name in setting.arrays
    }
    for attempt, full in enumerate(attempts(setting, search, filled, geometry, rng)):
        for indices in index_arrays(setting, frame, filled.shape, rng, attempt):
            values = setting.numbers | {n: a[corners[n]] for n, a in (full | indices).items()}
            if Unroller(Tape(bits), frame, values).holds(range_conditions(setting.variant)):
                break
        else:
            continue
        values |= (
            {} if 0 in frame.shape else equalities.scaled(setting.variant.domain, frame, values)
        )
        for name in (name for name, leaf in setting.arrays.items() if leaf.kind == "float"):
            values[name] = values[name].astype(search.dtype).astype(float)
        problem = problem_at(setting, frame, values, search.dtype, int(rng.integers(2**32)))
        if 0 in frame.shape and problem.trace(bits).in_domain:
            return problem
        finite = all(np.isfinite(values[name]).all() for name in setting.arrays)
        if finite and tells(problem, search.dtype, geometry):
            return problem
    return None


def tells(problem: Problem, dtype: DType, geometry: Geometry) -> bool:
    bits = bits_of(dtype)
    trace = problem.trace(bits)
    if trace.singular or not problem.is_usable(bits):
        return False
    if geometry.scale != 1:
        return True
    errors = trace.running_error("value", bits)
    sizes = np.array([abs(float(trace.oracle.tape.values[y.slot])) for y in trace.oracle.outputs])
    sharp = (errors <= sizes / 16) | (sizes == 0)
    finite = np.isfinite(errors).all() and np.isfinite(trace.running_error("vjp", bits)).all()
    fits = (sizes[np.isfinite(sizes)] < float_info(dtype).max / 64).all()
    return bool(finite and fits and (geometry.ties or 2 * sharp.sum() >= sharp.size))


def attempts(
    setting: Setting, search: Search, frame: Frame, geometry: Geometry, rng: Generator
) -> Iterator[dict[str, Array]]:
    count = math.prod(frame.shape)

    def gathered(points: Sequence[Point]) -> dict[str, Array]:
        return {
            name: np.array([p[name] for p in points], TYPES[leaf.kind]).reshape(frame.shape)
            for name, leaf in setting.arrays.items()
        }

    def magnitudes(rng: Generator) -> float:
        return float(rng.choice(_ROUND) if geometry.ties else geometry.scale * moderate(rng))

    for _ in range(4):
        yield gathered(
            [
                search.sample(rng, magnitudes) or search.propose(rng, magnitudes)
                for _ in range(count)
            ]
        )
    # Shared entries may break a coupled domain, and a long product leaves the range of a float.
    # Both are cured by staying near one point.
    drawn = {draw.name for draw in setting.draws}
    floats = [n for n, leaf in setting.arrays.items() if leaf.kind == "float" and n not in drawn]
    for shrink in () if geometry.ties else (1, 2, 4, 7, 11, 16, 20):
        anchor = search.sample(rng, moderate) or search.propose(rng, moderate)
        for centre in (anchor, anchor | dict.fromkeys(floats, 1.0)):
            arrays = gathered([centre] * count)
            for name in floats:
                arrays[name] *= 1 + rng.uniform(-1, 1, frame.shape) / 2**shrink
            yield arrays
    # A float with no gradient may be a mask, as in `x - 1e9 * (1 - mask)`.
    masks = [name for name in floats if name not in setting.moving]
    for _ in range(4 if masks else 0):
        arrays = gathered([search.propose(rng, magnitudes) for _ in range(count)])
        yield arrays | {name: (rng.random(frame.shape) < 3 / 4) * 1.0 for name in masks}


def index_inputs(setting: Setting, *, checked: bool = False) -> dict[str, Any]:
    """The int inputs that subscripts read, each with its axes. `checked` leaves out `outside`."""
    return {
        leaf.attr.name: frozenset([axis])
        for node in topological([*setting.variant.outputs, *setting.variant.updates.values()])
        if node.op == "pick"
        or node in setting.variant.subscripts
        or (node.op == "load" and not checked)
        for axis, index in indices_of(node).items()
        for leaf in topological([index])
        if leaf.op == "array" and leaf.kind == "int"
    }


def index_arrays(
    setting: Setting, frame: Frame, shape: Shape, rng: Generator, attempt: int
) -> Iterator[dict[str, Array]]:
    """Indices on their axes, or beyond where `outside` allows; at first also one that the formula
    singles out, such as an ignored one. Then, as they may be shifted or scaled, other ranges."""
    compared = [
        int(arg.attr) if is_whole(arg) else setting.numbers[arg.attr[0]]
        for node in setting.nodes
        if node.op in COMPARISONS and any(arg.kind == "int" for arg in node.args)
        for arg in node.args
        if is_whole(arg) or arg.op == "param"
    ]
    arrays, checked = {}, index_inputs(setting, checked=True)
    for name, axes in index_inputs(setting).items():
        axis = frame.one_of(axes, frame.shape)
        entries = frame.repeats.get(axis, np.arange(max(frame.shape[axis], 1)))
        alone = np.flatnonzero(np.bincount(entries)[entries] == 1)
        alone = alone if name in checked else np.arange(-2, len(entries) + 2)
        # The index may be shifted before use, so later attempts keep clear of the ends.
        arrays[name] = rng.choice(alone if attempt < 3 or len(alone) < 3 else alone[1:-1], shape)
        has_others = any(frame.shape[own] > 1 for own in setting.axes_of(name, frame))
        if compared and attempt < 2 and has_others and arrays[name].size > frame.shape[axis]:
            arrays[name].flat[0] = rng.choice(compared)
    yield arrays
    for low, count in ((0, 3), (1, 2), (0, 2), (1, 1), (0, 1)) if arrays else ():
        yield {name: low + array % count for name, array in arrays.items()}
    for example in setting.declaration.examples:
        given = {name: np.ravel(x) for name, x in example.arguments.items() if name in arrays}
        yield arrays | {
            name: rng.choice(x, shape)
            for name, x in given.items()
            if x.size and x.dtype.kind == "i"
        }
    yield {}


def array_case(setting: Setting, problem: Problem, geometry: Geometry, bits: int) -> Case:
    frame, trace = problem.frame, problem.trace(bits)

    def as_input(name: str, array: Array) -> Array:
        return frame.public(array, geometry.axes(setting, name, frame), setting.joined_in(name))

    def as_outputs(arrays: Sequence[Array]) -> list[Array]:
        if problem.steps:
            return list(arrays)
        kept = (setting.output_axes(i, frame, geometry.keepdims) for i in range(len(arrays)))
        return list(map(frame.public, arrays, kept))

    def as_inputs(arrays: Sequence[Array]) -> dict[str, Array]:
        return {n: as_input(n, array) for n, array in zip(setting.moving, arrays, strict=True)}

    return Case(
        setting,
        [problem],
        {name: as_input(name, problem.values[name]) for name in setting.arrays},
        as_inputs(trace.tangents),
        as_outputs(trace.cotangents),
        as_inputs(_places(trace.tangents)),
        as_outputs(_places(trace.cotangents)),
        keepdims=geometry.keepdims,
    )


def _places(arrays: Sequence[Array]) -> list[Array]:
    starts = itertools.accumulate((array.size for array in arrays), initial=0)
    return [
        np.arange(start, start + array.size).reshape(array.shape)
        for start, array in zip(starts, arrays, strict=False)
    ]
