"""Which cases each check runs. They are built on first use, and shared by all back ends."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from opgen.graph.walk import arrays_in
from opgen.spec.declaration import ELLIPSIS, Declaration, Variant
from opgen.testing.cases import (
    Case,
    Geometry,
    array_case,
    find_problem,
    index_inputs,
    pointwise_cases,
    problem_at,
)
from opgen.testing.dtypes import FLOAT32, FLOAT64, DType, bits_of
from opgen.testing.frames import BadAxes, Frame, Shape
from opgen.testing.points import (
    Bracket,
    Generator,
    Magnitudes,
    Point,
    Search,
    between,
    moderate,
    seeded,
)
from opgen.testing.settings import Setting, distinct_variants, settings_of
from opgen.testing.truth import Problem

# Around the widths of a vector, a warp, a block and a thread's share.
ROW_LENGTHS = (15, 16, 17, 63, 64, 65, 255, 256, 257, 2047, 2048, 2049, 4097, 32769, 70001)
_ROW = 67
_MANY_DRAWS = 20011
# Points get fewer as the formula grows, to keep this product of nodes and evaluations.
_WORK, _FEWEST_POINTS, _MOST_POINTS = 4000, 8, 48

_Method = TypeVar("_Method", bound=Callable[..., Any])
_RANGES = (moderate, between(-24, 0), moderate, between(1, 7), moderate, between(-40, 30))
_WIDE_RANGES = (moderate, between(-60, -20), moderate, between(4, 9.5), between(-200, 200))


def _remembered(method: _Method) -> _Method:
    """For as long as its plan lives."""

    @functools.wraps(method)
    def recall(plan: Plan, *arguments: Any) -> Any:
        if (key := (method, *arguments)) not in plan._cache:
            plan._cache[key] = method(plan, *arguments)
        return plan._cache[key]

    return cast(_Method, recall)


class Plan:
    """Cases for every distinct formula of an op. float64 reuses the points of float32."""

    def __init__(self, declaration: Declaration, *, full: bool) -> None:
        self.declaration, self.full = declaration, full
        self._groups = distinct_variants(declaration, full=full)
        self._cache: dict[Any, Any] = {}

    @functools.cached_property
    def settings(self) -> list[list[Setting]]:
        """For each distinct formula: its default params, then other ones."""
        return [settings_of(self.declaration, group[0]) for group in self._groups]

    @_remembered
    def cases(self, kind: str, dtype: DType) -> list[Case]:
        """`kind` names one of the methods below."""
        chosen = [settings for settings in self.settings if settings]
        if kind in ("block", "shapes", "empty"):
            chosen = list(filter(self._gets_matrix, chosen))
        return [case for settings in chosen for case in getattr(self, f"_{kind}")(settings, dtype)]

    def untested(self, dtype: DType) -> list[Variant]:
        """The variants for which no usable point was found."""
        tested = {id(case.setting.variant) for case in self.cases("ordinary", dtype)}
        return [group[0] for group in self._groups if id(group[0]) not in tested]

    def aliases(self, case: Case) -> Iterator[Case]:
        """The same case, under the other settings that choose the same formulas."""
        setting = case.setting
        group = next(group for group in self._groups if group[0] is setting.variant)
        for variant in group[1:]:
            chosen = {n: v for n, v in variant.when.items() if v != setting.variant.when[n]}
            params = {name: chosen.get(name, value) for name, value in setting.params.items()}
            yield replace(case, setting=replace(setting, variant=variant, params=params))

    def find(
        self, setting: Setting, geometry: Geometry, rng: Generator, dtype: DType
    ) -> Problem | None:
        return find_problem(setting, self._search(setting, dtype), geometry, rng, bits_of(dtype))

    def _long(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """Many steps, for a scan."""
        return iter(())

    def _ordinary(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        if not settings[0].is_elementwise:
            yield from self._plain(settings, dtype)
            if self.full or settings is self.settings[0]:
                yield from self.array_cases(
                    settings[-1], dtype, [Geometry(frame_shape(settings[-1], 5))]
                )
            return
        for setting in settings:
            count = self._point_count(setting) // len(settings)
            problems = self._sampled(setting, _shared(dtype), _RANGES, count)
            if dtype == FLOAT64:
                problems = problems + self._sampled(setting, dtype, _WIDE_RANGES, count // 3)
            yield from usable_cases(setting, problems, dtype)

    def _kinks(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting = settings[0]
        if not setting.is_elementwise:
            ties = [Geometry(frame_shape(setting, length), ties=True) for length in (5, _ROW)]
            yield from self.array_cases(setting, dtype, ties if self.full else ties[:1])
            return
        for setting in settings if self.full else settings[:1]:
            problems = self._around_roots(setting, _shared(dtype))
            if dtype == FLOAT64:
                problems = problems + self._around_roots(setting, dtype)
            yield from usable_cases(setting, problems, dtype)

    def _plain(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """Of shorter rows, if a product along the usual ones leaves the range."""
        geometries = (Geometry(frame_shape(settings[0], length)) for length in (_ROW, 3))
        return itertools.islice(self.array_cases(settings[0], dtype, geometries), 1)

    def _random(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        drawing = [group for group in self.settings if group and group[0].reads_draws]
        chosen = drawing if self.full or len(drawing) <= 2 else drawing[:1]
        for setting in settings if any(settings is group for group in chosen) else ():
            length = _MANY_DRAWS // max(math.prod(frame_shape(setting, 1)) // 2, 1)
            shape, short = frame_shape(setting, length), frame_shape(setting, 3)
            own = setting.axes_of(setting.draws[0].name, setting.frame(shape))
            if own and all(shape[axis] < length for axis in own) and length in shape:
                shape = tuple(length if axis == own[0] else n for axis, n in enumerate(short))
            found = self.array_cases(setting, dtype, map(Geometry, (shape, short)))
            yield from itertools.islice(found, 1)

    def _block(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """An array of at least two axes, where the op allows, to lay out in various ways."""
        shape = frame_shape(settings[0], _ROW if self.full else 3, rank=2)
        return self.array_cases(settings[0], dtype, [Geometry(shape)])

    def _shapes(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting = settings[0]
        shape = frame_shape(setting, _ROW if self.full else 3, rank=2)
        geometries = [Geometry((1,) * setting.least_rank)]
        geometries += [Geometry(shape, squeezed) for squeezed in _broadcasts(setting, shape)]
        if self.full and setting.is_elementwise:
            geometries.append(Geometry(frame_shape(setting, ROW_LENGTHS[-1])))
        yield from self.array_cases(setting, dtype, geometries)

    def _empty(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting = settings[0]
        shape = frame_shape(setting, 3, rank=2)
        frame = setting.frame(shape)
        picked = {axis for node in _picks(setting) for axis in frame.resolve(node)}
        # An empty array cannot say how long the other parts of a joined axis are.
        runs = (run for name in setting.arrays for run in setting.runs_of(name, frame))
        known = {axis for axis, length in setting.exact_axes(frame).items() if length}
        picked.update(*(run for run in runs if len(set(run) - known) > 1))
        for axis in (axis for axis in frame.counted if axis not in picked):
            empty = (*shape[:axis], 0, *shape[axis + 1 :])
            geometries = [Geometry(empty, x) for x in (None, *_broadcasts(setting, shape)[:1])]
            yield from self.array_cases(setting, dtype, geometries)

    def _axes(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting = settings[0]
        has_axes = self.declaration.axis_sets or not setting.is_elementwise
        if not (has_axes and self._gets_matrix(settings)):
            return
        rank, keepdims = _rank(setting, 3), setting.takes_keepdims
        shape = tuple(3 if axis == 1 else 2 for axis in range(rank))
        yield from self.array_cases(setting, dtype, [Geometry(shape, keepdims=keepdims)])
        for i, other in enumerate(_other_axes(setting, full=self.full)):
            wider = shape + (2,) * (other.least_rank - rank)
            geometries = [Geometry(wider, keepdims=keepdims and i % 2 == 1)]
            if self.full and i < 3:
                length, across = ((4097, 3), (300, 19), (129, 5))[i]
                counted = rank - len(self.declaration.new_axes)
                geometries.append(Geometry(frame_shape(other, length, rank=counted, across=across)))
            yield from self.array_cases(other, dtype, geometries)
        if self.full and settings is self.settings[0]:
            # The half types differ from float32 only in how they are loaded and stored.
            lengths = ROW_LENGTHS if dtype.itemsize > 2 else ROW_LENGTHS[:13:4]
            rows = [Geometry(frame_shape(setting, n, across=2 if n < 5000 else 1)) for n in lengths]
            rows.append(Geometry(frame_shape(setting, 33, across=700)))
            yield from self.array_cases(setting, dtype, rows)

    def _gets_matrix(self, settings: list[Setting]) -> bool:
        """By default, of many formulas only the first that reduces and the first that does not."""
        kind = settings[0].is_elementwise
        first = next(each for each in self.settings if each and each[0].is_elementwise == kind)
        return self.full or settings is first or len(self.settings) <= 2

    def _point_count(self, setting: Setting) -> int:
        work = len(setting.nodes) * (len(setting.moving) + 1) * len(self.settings)
        count = min(max(_WORK // work, _FEWEST_POINTS), _MOST_POINTS)
        return 3 * count if self.full else count

    @_remembered
    def _search(self, setting: Setting, dtype: DType) -> Search:
        return setting.search(dtype)

    @_remembered
    def _sampled(
        self, setting: Setting, dtype: DType, ranges: Sequence[Magnitudes], count: int
    ) -> list[Problem]:
        search, rng = self._search(setting, dtype), _generator(setting, dtype, "points")
        points = (search.sample(rng, ranges[i % len(ranges)]) for i in range(count))
        return scalar_problems(setting, points, dtype)

    @_remembered
    def _brackets(self, setting: Setting, dtype: DType) -> list[Bracket]:
        return self._search(setting, dtype).brackets(_generator(setting, dtype, "kinks"))

    @_remembered
    def _around_roots(self, setting: Setting, dtype: DType) -> list[Problem]:
        shared = _shared(dtype)
        search, count = self._search(setting, shared), 3 if dtype != shared else 5
        groups = (search.around(each, dtype)[:count] for each in self._brackets(setting, shared))
        return scalar_problems(setting, itertools.chain(*groups), dtype)

    def array_cases(
        self, setting: Setting, dtype: DType, geometries: Iterable[Geometry]
    ) -> Iterator[Case]:
        bits = bits_of(dtype)
        for geometry in geometries:
            for source in dict.fromkeys([_shared(dtype), dtype]):
                key = (id(setting.variant), setting.key, repr(geometry), source)
                if key not in self._cache:
                    rng = _generator(setting, source, geometry)
                    self._cache[key] = self.find(setting, geometry, rng, source)
                if (problem := self._cache[key]) is not None and problem.is_usable(bits):
                    yield array_case(setting, problem, geometry, bits)
                    break


def scalar_problems(
    setting: Setting, points: Iterable[Point | None], dtype: DType
) -> list[Problem]:
    distinct = {tuple(point.values()): point for point in points if point is not None}
    return [
        problem_at(setting, Frame(), point, dtype, seed)
        for seed, point in enumerate(distinct.values())
    ]


def usable_cases(setting: Setting, problems: list[Problem], dtype: DType) -> list[Case]:
    bits = bits_of(dtype)
    return pointwise_cases(setting, [p for p in problems if p.is_usable(bits)], bits)


def _shared(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT64 else dtype


def _generator(setting: Setting, dtype: DType, label: object) -> Any:
    when = dict(setting.variant.when)
    return seeded(setting.declaration.name, when, dict(setting.params), dtype.name, label)


def _picks(setting: Setting) -> list[Any]:
    picks = (node for node in setting.reductions if node.op == "pick")
    return [node.attr for node in picks if node not in setting.variant.subscripts]


def _rank(setting: Setting, counted: int) -> int:
    """That of a frame in which inputs have `counted` axes, as far as the op allows."""
    wanted = counted + len(setting.declaration.new_axes)
    if any(setting.named_axes(name) == (ELLIPSIS,) for name in index_inputs(setting)):
        # One index alone could not be repeated, or ignored beside others.
        wanted = max(wanted, setting.least_rank + 1)
    return max(setting.least_rank, wanted) if setting.has_free_rank else setting.least_rank


def frame_shape(setting: Setting, length: int, *, rank: int = 1, across: int = 2) -> Shape:
    """A frame with `length` along the first reduced axis, or else along the last."""
    if setting.declaration.leaves_frame:
        return ()
    rank = _rank(setting, rank if setting.is_elementwise else max(rank, 2))
    frame = setting.frame((1,) * rank)
    rows = [frame.resolve(node.attr) for node in setting.reductions]
    along = next((axes[-1] for axes in rows if axes), rank - 1)
    lengths = {rank - 1 if along != rank - 1 else 0: across}
    # Along two entries, a step back is also a step ahead, and along equal axes either will do.
    subscripted = sorted({a for axes in setting.subscripted_axes for a in frame.resolve(axes)})
    lengths |= zip(subscripted, itertools.cycle((4, 3)))
    return tuple((lengths | {along: length}).get(axis, 2) for axis in range(rank))


def _broadcasts(setting: Setting, shape: Shape) -> list[dict[str, tuple[int, ...]]]:
    """Ways for the inputs that declare no axes to lack some of the frame's."""
    frame, inputs = setting.frame(shape), [x.name for x in setting.declaration.inputs]
    given = [name for name in inputs if name in setting.arrays]
    whole = {*setting.declaration.unbroadcast, *setting.variant.updates}
    whole |= {a.attr.name for node, _ in setting.variant.counted for a in arrays_in(node)}
    free = [name for name in given if setting.named_axes(name) is None and name not in whole]
    if not (setting.declaration.broadcast and free and shape) or _picks(setting):
        return []
    everything = tuple(range(frame.rank))
    options: list[dict[str, tuple[int, ...]]] = [
        {name: ((i + shift) % frame.rank,) for i, name in enumerate(free)} for shift in (0, 1)
    ]
    options += [{free[-1]: everything}]
    # An input that is laid along an axis param needs the others to have that axis in full.
    variable = {*setting.axis_params, *setting.declaration.axis_sets}
    anchored = any(variable.intersection(setting.named_axes(name) or ()) for name in given)

    def fills_frame(squeezed: dict[str, tuple[int, ...]]) -> bool:
        held = (set(setting.axes_of(n, frame)) - set(squeezed.get(n, ())) for n in given)
        return set().union(*held) == {a for n in given for a in setting.axes_of(n, frame)}

    return [] if anchored else list(filter(fills_frame, options))


def _other_axes(setting: Setting, *, full: bool) -> Iterator[Setting]:
    """The setting with each axis param moved to other axes, to several, and to all."""
    single = {axis for axes in _picks(setting) for axis in axes}
    single |= {axis for name in setting.arrays for axis in setting.named_axes(name) or ()}
    single |= {name[1:] for name in setting.declaration.frame if name.startswith(":")}
    single |= {axis for axes in setting.ordered_axes for axis in axes}
    ranks = (0, 2) if setting.declaration.axis_sets else ()
    others = [replace(setting, aligned_rank=rank) for rank in ranks]
    for name, default in setting.axis_params.items():
        values: list[Any] = [0, -2, -1] if full else [-2]
        if name not in single:
            values += [(2, 0), None, (0, 1), (1, -1)] if full else [(2, 0), None]
        changed = ({**setting.params, name: value} for value in values if value != default)
        others += [replace(setting, params=params) for params in changed]
    for other in others:
        try:
            frame = other.frame((1,) * _rank(other, 3))
        except BadAxes:
            continue
        # Axes that one reduction names twice are an error.
        if not any(
            None not in node.attr and len(frame.ordered(node.attr)) > len(frame.resolve(node.attr))
            for node in other.reductions
        ):
            yield other
