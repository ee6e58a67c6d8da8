"""Draws the arguments of a call: shapes, dtypes, layouts, params and a point for the oracle."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np

from opgen.spec.declaration import Declaration
from opgen.testing.calls import contiguous, gapped, shifted, transposed
from opgen.testing.cases import Case, Geometry, array_case, index_arrays, index_inputs, problem_at
from opgen.testing.dtypes import FLOAT32, FLOAT64, DType, bits_of, dtype_named
from opgen.testing.fitting import derived, fits
from opgen.testing.frames import Array, BadAxes, Frame
from opgen.testing.labels import name_of
from opgen.testing.settings import Setting
from opgen.testing.steps import SteppedSetting
from opgen.testing.tape import Tape
from tools.differential.blocks import BLOCKINGS
from tools.differential.formulas import INDEX

# Around the widths of a vector, a warp, a block, a tile, a thread's task and a resident row.
_SHORT = (1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_LONG = (127, 128, 129, 255, 256, 257, 1023, 1024, 1025, 2049, 4095, 4096, 4097, 8191, 8193)
_HUGE = (16385, 32767, 32769, 65536, 65537, 70001, 140003)
# Usually, and where one axis is huge. Larger arrays would cost more than compiling does.
_FEW_ELEMENTS, _MOST_ELEMENTS = 10_000, 300_000
_ROUND = (-1, 0, 0.5, 1, 2, 2)
_FLOATS = ("float32", "float32", "float64", "float64", "float16", "bfloat16")
_INTS = ("int64", "int32", "int8")
# Absolute errors below this are not judged, which spares the oracle thousands of bits.
_FLOOR = 2.0**-110
_ATTEMPTS = 4
# The oracle sees all entries of a table this short, so that any of them can be picked.
_SHORT_TABLE = 4
_WILD = (np.nan, np.inf, -np.inf, 0)
_SUBSCRIPTED = (0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 9)
_STRAYS = (-1, -2, -100, 100, 2**24 + 1, 2**31 - 1, -(2**31), 2**32, 2**53 + 1, 2**63 - 1, -(2**63))


def backwards(xp: Any, array: Any) -> Any:
    return np.flip(np.flip(array).copy()) if array.ndim else array


def padded(xp: Any, array: Any) -> Any:
    """Each line is contiguous, with a gap after it."""
    if not array.ndim:
        return array
    view = np.zeros((*array.shape[:-1], array.shape[-1] + 3), array.dtype)[..., :-3]
    view[...] = array
    return view


def zero_strides(xp: Any, array: Any) -> Any:
    """A stride of 0 along each axis on which the array is constant."""
    least = array
    for axis in range(array.ndim if array.size else 0):
        first = least.take([0], axis)
        same = np.array_equal(*np.broadcast_arrays(least, first), equal_nan=True)
        least = first if same else least
    return np.broadcast_to(least, array.shape)


LAYOUTS = {
    layout.__name__: layout
    for layout in (contiguous, gapped, transposed, shifted, backwards, padded, zero_strides)
}


@dataclass(frozen=True)
class Arguments:
    """All but the numbers in the arrays, which follow from `seed`."""

    seed: int
    shape: tuple[int, ...]
    """Of the frame. With none, the number of steps, the batch, and lengths for other extents."""
    squeezed: Mapping[str, tuple[int, ...]]
    params: Mapping[str, Any]
    dtypes: Mapping[str, str]
    layouts: Mapping[str, str]
    """By the name of an array, or for all of "seeds" or "out". Others are contiguous."""
    wrt: tuple[str, ...] | None
    keepdims: bool
    threads: int
    blocking: tuple[int, int] | None
    """See `BLOCKINGS`."""

    def simpler(self) -> Iterator[Arguments]:
        plain = {n: "float64" if "float" in dtype else "int64" for n, dtype in self.dtypes.items()}
        changes: list[dict[str, Any]] = [{"layouts": {}}, {"dtypes": plain}, {"squeezed": {}}]
        changes += [{"wrt": None}, {"keepdims": False}, {"threads": 1}, {"blocking": None}]
        for axis, length in enumerate(self.shape):
            shorter = (n for n in (1, 2, 3, 65, 4097) if n < length)
            changes += [
                {"shape": (*self.shape[:axis], n, *self.shape[axis + 1 :])} for n in shorter
            ]
        return (new for change in changes if (new := replace(self, **change)) != self)


def setting_of(declaration: Declaration, params: Mapping[str, Any]) -> Setting:
    params = {param.name: params[param.name] for param in declaration.params}
    when = {"train": True, **params}
    chosen = (
        v for v in declaration.variants if all(when.get(n, x) == x for n, x in v.when.items())
    )
    return Setting(declaration, next(chosen), params)


def random_arguments(declaration: Declaration, rng: Random) -> Arguments:
    params = {"a": rng.uniform(-2, 2), "j": rng.randint(-1, 3), "flag": rng.random() < 0.5}
    scan = declaration.scan
    if declaration.leaves_frame:
        setting = setting_of(scan.cell if scan else declaration, params)
        is_long = scan and not (scan.layers or scan.cell.leaves_frame) and rng.random() < 0.15
        lengths = [rng.choice([1, 2] if is_long else [1, 2, 2, 3, 3, 5]) for _ in range(3)]
        shape = (rng.choice([32, 33, 65] if is_long else [1, 2, 3, 4]), *lengths)
    else:
        setting, rank = _ranked(declaration, params, rng)
        shape = (_fitting_shape if setting.subscripted_axes else _shape)(setting, rank, rng)
    shared = rng.choice(_FLOATS) if rng.random() < 0.75 or (scan and scan.layers) else None
    kinds = {x.name: x.forms[0].kind for x in declaration.inputs}
    dtypes = {n: shared or rng.choice(_FLOATS) for n, kind in kinds.items() if kind == "float"}
    dtypes |= {n: rng.choice(_INTS[: 2 + (n != INDEX)]) for n in kinds if kinds[n] == "int"}
    strided = (
        [*kinds, *(draw.name for draw in setting.draws), "seeds", "out"]
        if rng.random() < 0.6
        else []
    )
    layouts = {name: rng.choice(list(LAYOUTS)) for name in strided if rng.random() < 0.6}
    wrt = tuple(name for name in kinds if kinds[name] == "float" and rng.random() < 0.5)
    return Arguments(
        rng.getrandbits(32),
        shape,
        {} if declaration.leaves_frame else _squeezed(setting, shape, rng),
        params | dict(setting.params),
        dtypes,
        layouts,
        wrt or None,
        keepdims=not scan and setting.takes_keepdims and rng.random() < 0.3,
        threads=rng.choice([1, 2, 3]),
        # Each shape of block is more kernels to compile.
        blocking=rng.choice([*[None] * (1 if setting.subscripted_axes else 15), *BLOCKINGS]),
    )


def _ranked(declaration: Declaration, params: dict[str, Any], rng: Random) -> tuple[Setting, int]:
    """A setting, and a rank at which all its axes exist and none is reduced twice."""
    while True:
        axis = rng.choice([-1, -1, 0, 1, -2, (0, 1), (0, 2), (-1, 1), None])
        setting = setting_of(declaration, params | {"axis": axis})
        free = setting.has_free_rank
        rank = rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4]) if free else setting.least_rank
        if rank < max(setting.least_rank, INDEX in setting.arrays):
            continue
        try:
            frame = setting.frame((1,) * rank)
            sets = [node.attr for node in setting.nodes if isinstance(node.attr, frozenset)]
            if all(len(frame.ordered(axes)) == len(frame.resolve(axes)) for axes in sets):
                return setting, rank
        except BadAxes:
            continue


def _shape(setting: Setting, rank: int, rng: Random) -> tuple[int, ...]:
    shape = [rng.choice(_SHORT[: rng.choice([6, len(_SHORT)])]) for _ in range(rank)]
    if not rank:
        return ()
    chance, special = rng.random(), rng.randrange(rank)
    if chance < 0.3:
        shape[special] = rng.choice(_HUGE if chance < 0.02 else _LONG)
    elif chance < 0.34 and special != _picked(setting, setting.frame(tuple(shape))):
        shape[special] = 0
    for axis in setting.exact_axes(setting.frame(tuple(shape))):
        shape[axis] = min(shape[axis], rng.choice([3, 4]))
    if _is_lookup(setting) and rng.random() < 0.7:
        shape[_picked(setting, setting.frame(tuple(shape))) or 0] = rng.randint(2, _SHORT_TABLE)
    while math.prod(shape) > (_MOST_ELEMENTS if chance < 0.03 else _FEW_ELEMENTS):
        axis = max((a for a in range(rank) if a != special), key=shape.__getitem__)
        shape[axis] = (shape[axis] + 1) // 2
    return tuple(shape)


def _fitting_shape(setting: Setting, rank: int, rng: Random) -> tuple[int, ...]:
    frame = setting.frame((1,) * rank)
    subscripted = {axis for axes in setting.subscripted_axes for axis in frame.resolve(axes)}
    for _ in range(4 * _ATTEMPTS):
        lengths = enumerate(_shape(setting, rank, rng))
        shape = tuple(rng.choice(_SUBSCRIPTED) if a in subscripted else n for a, n in lengths)
        if _frame(setting, shape, np.random.default_rng(0)) is not None:
            break
    return shape


def _picked(setting: Setting, frame: Frame) -> int | None:
    """The axis along which the index picks: `k`, or else the last."""
    return frame.names.get("k", [frame.rank - 1])[0] if INDEX in setting.arrays else None


def _is_lookup(setting: Setting) -> bool:
    return not set(setting.named_axes(INDEX) or ()) <= set(setting.named_axes("x") or ())


def _squeezed(setting: Setting, shape: tuple[int, ...], rng: Random) -> dict[str, tuple[int, ...]]:
    """Axes that inputs are broadcast along. Some input has each axis in full."""
    frame, inputs = setting.frame(shape), [x.name for x in setting.declaration.inputs]
    held = {name: set(setting.axes_of(name, frame)) for name in inputs}
    squeezed: dict[str, tuple[int, ...]] = {}
    if INDEX in held and setting.named_axes(INDEX) is None:
        squeezed[INDEX] = (frame.rank - 1,)
        held[INDEX].remove(frame.rank - 1)
    for name in inputs:
        free = setting.named_axes(name) is None and not (name == "x" and INDEX in held)
        for axis in sorted(held[name]) if free and rng.random() < 0.5 else ():
            if rng.random() < 0.5 and sum(axis in axes for axes in held.values()) > 1:
                held[name].remove(axis)
                squeezed[name] = (*squeezed.get(name, ()), axis)
    return squeezed


def promoted(dtypes: list[DType]) -> DType:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


class Types:
    """The dtype of each array of a call."""

    def __init__(self, setting: Setting, arguments: Arguments) -> None:
        inputs = [x.name for x in setting.declaration.inputs]
        self.arrays = {n: dtype_named(arguments.dtypes.get(n, "bool")) for n in inputs}
        common = promoted([self.arrays[name_of(label)] for label in setting.moving])
        for draw in setting.draws:
            self.arrays[draw.name] = common if draw.kind == "float" else np.dtype(bool)
        outputs = {
            y.name: self.arrays.get(y.dtype) or dtype_named(y.dtype) if y.dtype else common
            for y in setting.declaration.outputs
        }
        self.outputs = [outputs[name_of(label)] for label in setting.outputs]
        self.arrays = {label: self.arrays[name_of(label)] for label in setting.arrays}
        self.compute = promoted([FLOAT32, common, *self.outputs])


def case_of(setting: Setting, arguments: Arguments, types: Types) -> Case | None:
    """Arrays at which the formula is defined, and rounding cannot change its branches."""
    rng, bits = np.random.default_rng(arguments.seed), bits_of(types.compute)
    geometry = Geometry(arguments.shape, arguments.squeezed, arguments.keepdims)
    shapes = setting.shapes if isinstance(setting, SteppedSetting) else {}
    frame = Frame() if shapes else _frame(setting, arguments.shape, rng)
    if frame is None:
        return None
    for attempt in range(_ATTEMPTS):
        values, ties = dict(setting.numbers), rng.random() < 0.15
        for name in setting.arrays:
            shape = shapes[name] if shapes else geometry.shape_of(setting, name, frame)
            if name == INDEX:
                array = _indices(shape, frame, _picked(setting, frame) or 0, rng)
            elif name in index_inputs(setting):
                array = next(index_arrays(setting, frame, shape, rng, attempt))[name]
            else:
                array = _entries(types.arrays[name], shape, rng, ties)
            if arguments.layouts.get(name) == "zero_strides" and array.size and frame.rank:
                array = np.broadcast_to(array.take([0], rng.integers(frame.rank)), shape)
            values[name] = array
        seed = int(rng.integers(2**32))
        problem = replace(problem_at(setting, frame, values, types.compute, seed), floor=_FLOOR)
        if INDEX in values and _has_bad_index(problem.trace(bits).oracle.tape):
            continue
        if problem.is_usable(bits) and (0 in frame.shape or not problem.trace(bits).singular):
            return array_case(setting, problem, geometry, bits)
    return None


def _has_bad_index(tape: Tape) -> bool:
    """The oracle picks NaN, which a branch may hide, where the call rightly raises."""
    return any(entry.op == "constant" and math.isnan(entry.data) for entry in tape.entries)


def _frame(setting: Setting, shape: tuple[int, ...], rng: np.random.Generator) -> Frame | None:
    """The oracle sees at most eight distinct entries, which repeat at random to fill `shape`."""
    exact = setting.exact_axes(setting.frame(shape))
    picked = _picked(setting, setting.frame(shape))
    if picked is not None and _is_lookup(setting) and shape[picked] <= _SHORT_TABLE:
        exact[picked] = None
    seen, repeats, room = list(shape), {}, 8
    for axis in sorted(range(len(shape)), key=lambda a: (a not in (*exact, picked), -shape[a])):
        # An extent of 1 would mean that the array is broadcast.
        distinct = 3 if room == 8 else 2
        if axis not in exact and shape[axis] > distinct:
            seen[axis], repeats[axis] = distinct, _repeating(shape[axis], distinct, rng)
        room //= max(seen[axis], 1)
    if (whole := derived(setting, tuple(seen))) is None or not fits(setting, whole):
        return None
    return replace(setting.frame(whole), repeats=repeats)


def _repeating(length: int, distinct: int, rng: np.random.Generator) -> Array:
    """Of three entries, the first stands alone: at an end or anywhere."""
    others = np.arange(distinct - 2, distinct)
    entries = rng.permutation(np.r_[others, rng.choice(others, length - distinct)])
    if distinct == 2:
        return entries
    return np.insert(entries, rng.choice([0, length - 1, rng.integers(length)]), 0)


def _indices(shape: tuple[int, ...], frame: Frame, axis: int, rng: np.random.Generator) -> Array:
    entries = frame.repeats.get(axis, np.arange(frame.shape[axis]))
    return np.asarray(rng.choice(np.flatnonzero(np.bincount(entries)[entries] == 1), shape))


def _entries(dtype: DType, shape: tuple[int, ...], rng: np.random.Generator, ties: bool) -> Array:
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "i":
        # A product of the larger ones overflows int8.
        return np.asarray(rng.integers(-2, 4, shape) * rng.choice([1, 1, 1, 7]))
    drawn = rng.choice(_ROUND, shape) if ties else 1.5 * rng.standard_normal(shape)
    return np.asarray(drawn).astype(dtype).astype(float)


def stray_arrays(case: Case, arguments: Arguments) -> dict[str, Array]:
    """The case's arrays, with about half of each index array negative or huge."""
    rng, arrays = np.random.default_rng(arguments.seed), dict(case.arrays)
    for name in index_inputs(case.setting):
        shape = arrays[name].shape
        arrays[name] = np.where(rng.random(shape) < 0.5, rng.choice(_STRAYS, shape), arrays[name])
    return arrays


def wild_arrays(case: Case, arguments: Arguments) -> dict[str, Array]:
    """The case's arrays, with some of the distinct floats made NaN, infinite or 0.

    Entries stay equal or unequal, so the layouts and kernels are the same.
    """
    rng, arrays = np.random.default_rng(arguments.seed), dict(case.arrays)
    for name in case.setting.moving:
        distinct, places = np.unique(arrays[name], return_inverse=True)
        chosen = rng.permutation(_WILD), rng.permutation(len(distinct))
        for wild, place in zip(*chosen, strict=False):
            if rng.random() < 0.6 and wild not in distinct:
                distinct[place] = wild
        arrays[name] = np.asarray(distinct[places]).reshape(arrays[name].shape)
    return arrays
