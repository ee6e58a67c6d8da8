"""States one entry of a step's results as scalar terms, with earlier steps inlined.

Short axes are unrolled. A lookup at known indices only changes where its table is read, and a
scatter at known indices is a sum of such lookups.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.blocks import pieces
from opgen.runtime.blocks.pieces import NO, YES, Index, Irregular
from opgen.runtime.blocks.slides import Slide
from opgen.runtime.blocks.work import LOADS, Arrays, Work
from opgen.runtime.native.bodies import CHEAP_CALLS
from opgen.runtime.planner import Shape, row_results, written_by
from opgen.runtime.record import C_TYPES, Kernel, Reduce
from opgen.runtime.scene import long_axes

MOST_UNROLLED = 64
_MOST_TERMS = 600
_MOST_CODE = 20_000  # Characters of inlined bodies, which the compiler's time follows.
_CODE_OF_CALL = 600
_MOST_CELLS = 400
_PERIODS = range(2, 9)

Point = Mapping[int, Index]


class Term(NamedTuple):
    """
    | op | args | attr |
    | --- | --- | --- |
    | `read` | indices that are data | an `Entry` |
    | `scalar`, `number` | | its name, or its text |
    | `flag` | | a known condition, as an `Index` |
    | `write` | the reads that it needs | the number of its call, and its name |
    | `guard` | a value, its fill, indices that are data | flags, and those indices' axes |
    | `scatter` | a value, the indices at which it is added | |
    | a fold | its terms | |
    """

    op: str
    type: str
    args: tuple[int, ...] = ()
    """Their numbers in the nest."""
    attr: Any = None


class Entry(NamedTuple):
    array: str
    known: tuple[tuple[int, Index], ...]
    """For some of its axes, their indices. Several for one axis add up."""
    found: Shape = ()
    """Its other axes, whose indices are data."""


class Margined(NamedTuple):
    """An array of a block's own that stands for a table, by the places of `slides`."""

    table: str
    slides: Mapping[int, Slide]
    fill: str | None
    """What a load finds beyond the table's ends. None for a scatter."""

    def nest(self, name: str, slides: Mapping[int, Slide]) -> Nest:
        """Copies the table to it, or adds it to the table. `slides` has all their axes."""
        own = Entry(name, tuple((a, pieces.straight(a, s.places)) for a, s in slides.items()))
        table = Entry(self.table, tuple((axis, slide.entry) for axis, slide in slides.items()))
        source, target, kind = (table, own, "T") if self.fill else (own, table, "double")
        flags = tuple(slide.inside for slide in slides.values() if slide.inside != YES)
        terms = [
            Term("read", kind, (), source),
            Term("number", "T", (), self.fill or "0"),
            Term("guard", "T", (0, 1), (flags, ())),
            *([] if self.fill else [Term("scatter", "T", (2,))]),
        ]
        extents = {axis: slide.places for axis, slide in slides.items()}
        indices = (index for slide in slides.values() for index in (slide.entry, slide.inside))
        stores = [(target, len(terms) - 1)]
        return Nest(extents, terms, [], stores, _cuts(extents, indices), frozenset(), {})


class Nest(NamedTuple):
    extents: dict[int, int]
    """Of its loops, from the outermost."""
    terms: list[Term]
    calls: list[Any]
    """The stage of each."""
    stores: list[tuple[Entry, int]]
    cuts: dict[int, list[int]]
    """For each loop, the bounds of the stretches in which every index is straight."""
    whole: frozenset[int]
    """The axes that it unrolls, wholly or in part, or along which a slide is itself shifted."""
    margined: Mapping[str, Margined]

    @property
    def scalars(self) -> list[str]:
        return [term.attr for term in self.terms if term.op == "scalar"]

    @property
    def reads(self) -> list[Entry]:
        return [term.attr for term in self.terms if term.op == "read"]

    def shifts(self, array: str) -> frozenset[int]:
        """The axes along which it reads an array elsewhere than where its loops are."""
        own = [entry for entry in self.reads if entry.array == array]
        known = (pair for entry in own for pair in entry.known)
        moved = {a for a, index in known if index != pieces.straight(a, self.extents.get(a, 0))}
        return frozenset(moved.union(*(entry.found for entry in own)))

    @property
    def flags(self) -> list[Index]:
        guarding = (flag for term in self.terms if term.op == "guard" for flag in term.attr[0])
        return [*guarding, *(term.attr for term in self.terms if term.op == "flag")]


class Inlined(NamedTuple):
    makers: Mapping[str, Work]
    """Of the arrays that are not stored."""
    known: Mapping[str, Any]
    """The indices and conditions that follow from positions and params, with the frame's rank."""
    sources: Mapping[str, Sequence[Any]]
    """For the result of each scatter, `pieces.sources_of` its indices."""
    slides: Mapping[str, Mapping[int, Slide]]
    """For the results of other lookups, their indices by the table's axes."""


class _TooLong(Exception):
    pass


def nest_of(
    work: Work, axes: Shape, unrolled: Collection[int], arrays: Arrays, inlined: Inlined
) -> Nest | None:
    """With a loop for each of `axes`. None if that takes too much code."""
    shape = arrays.frame.shape
    copies = {axis: [pieces.straight(axis, shape[axis])] for axis in axes}
    copies |= {axis: list(map(pieces.fixed, range(shape[axis]))) for axis in unrolled}
    periods = {axis: (n for n in _PERIODS) for axis in axes}
    while True:
        try:
            nest = _Tracer(arrays, inlined).nest(work, axes, copies)
            break
        except _TooLong:
            return None
        except Irregular as error:
            if (axis := error.axis) is None:
                return None
            if not (period := next((n for n in periods[axis] if shape[axis] % n == 0), 0)):
                return None
            extent = shape[axis] // period
            copies[axis] = [pieces.straight(axis, extent, n, period) for n in range(period)]
    # The halves of a `concat` or a `chunk` are made together, and share their work.
    cuts, line = nest.cuts[axes[-1]], axes[-1]
    if len(copies[line]) == 1 < len(axes) and 3 <= len(cuts) <= 5 and len(set(np.diff(cuts))) == 1:
        copies[line] = [pieces.straight(line, cuts[1], first) for first in cuts[:-1]]
        try:
            nest = _Tracer(arrays, inlined).nest(work, axes, copies)
        except _TooLong:
            return nest
    return nest if math.prod(len(c) - 1 for c in nest.cuts.values()) <= _MOST_CELLS else None


class _Tracer:
    def __init__(self, arrays: Arrays, inlined: Inlined) -> None:
        self._arrays, self._inlined, self._shape = arrays, inlined, arrays.frame.shape
        self._numbers: dict[Term, int] = {}
        self._values: dict[Any, int] = {}
        self._calls: dict[Any, tuple[int, Any]] = {}
        self._indices: set[Index] = set()
        self._code = 0
        self._margined: dict[str, Margined] = {}
        self._whole: set[int] = set()

    def nest(self, work: Work, axes: Shape, copies: Mapping[int, Sequence[Index]]) -> Nest:
        stores: list[tuple[Entry, int]] = []
        is_adding = work.how == "scatter" and work.table not in self._inlined.sources
        for point in _points(copies) if is_adding else ():
            stores += self._added(work, point)
        for name in () if is_adding else work.stores:
            own, (value, spanned) = self._arrays.axes(name), self._definition(work, name)
            for point in _points({a: each for a, each in copies.items() if a in own}):
                others = _points({a: each for a, each in copies.items() if a in spanned - own})
                terms = [self._made(work, value, {**point, **other}) for other in others]
                stores.append((Entry(name, tuple(point.items())), self._fold("sum", terms)))
        extents = {axis: copies[axis][0].starts[-1] for axis in axes}
        return Nest(
            extents,
            list(self._numbers),
            [stage for _, stage in self._calls.values()],
            stores,
            _cuts(extents, self._indices),
            frozenset(self._whole.union(axis for axis, each in copies.items() if len(each) > 1)),
            self._margined,
        )

    def _added(self, scatter: Work, point: Point) -> Iterator[tuple[Entry, int]]:
        if scatter.table in self._inlined.slides:
            yield self._slid(scatter, point, None), self._entry(scatter.reads[0], point)
            return
        axes = self._arrays.axes(scatter.table).difference(scatter.indexed)
        entry = Entry(scatter.table, tuple((a, point[a]) for a in axes), scatter.indexed)
        for term, indices in scatter.lookups:
            yield (
                entry,
                self._term("scatter", "T", [self._entry(n, point) for n in (term, *indices)]),
            )

    def _slid(self, lookup: Work, point: Point, fill: str | None) -> Entry:
        name, slides = lookup.table, self._inlined.slides[lookup.stores[0]]
        is_direct = bool(fill) and all(slide.is_plain for slide in slides.values())
        axes = sorted(self._arrays.axes(name).difference(slides))
        known = [(axis, point[axis]) for axis in axes]
        for axis, slide in slides.items():
            known.append((axis, pieces.fixed(slide.first + is_direct * slide.entry.firsts[0])))
            known += [(axis, point[a].times(slide.steps[a])) for a in slide.axes]
            axes += slide.axes
        self._indices.update(index for _, index in known)
        if not is_direct:
            name = f"{lookup.stores[0]} with margins"
            self._margined[name] = Margined(lookup.table, slides, fill)
            self._whole.update(a for a in axes if point[a] != pieces.straight(a, self._shape[a]))
        return Entry(name, tuple(known))

    def _definition(self, work: Work, name: str) -> tuple[str, frozenset[int]]:
        """The value that is added up into a result, and the axes along which it runs."""
        if not isinstance(work.step, Kernel):
            return name, self._arrays.axes(name) if work.how == "scatter" else long_axes(work.loop)
        rows = self._arrays.rows(work)
        for stage in work.step.stages:
            if isinstance(stage, Reduce) and stage.how == "sum" and stage.result == name:
                return stage.term, long_axes(work.loop)
        is_per_row = name in row_results(work.step.stages)
        return name, long_axes(work.loop) - (rows if is_per_row else frozenset())

    def _term(self, op: str, kind: str, args: Sequence[int] = (), attr: Any = None) -> int:
        if len(self._numbers) > _MOST_TERMS or self._code > _MOST_CODE:
            raise _TooLong
        return self._numbers.setdefault(Term(op, kind, tuple(args), attr), len(self._numbers))

    def _type(self, name: str) -> str:
        return C_TYPES[self._arrays.program.kinds.get(name, "float")]

    def _fold(self, how: str, terms: Sequence[int], kind: str = "T") -> int:
        return terms[0] if len(terms) == 1 else self._term(how, kind, terms)

    def _along(self, axes: Collection[int]) -> Iterator[Point]:
        return _points({a: list(map(pieces.fixed, range(self._shape[a]))) for a in sorted(axes)})

    def _entry(self, name: str, point: Point, found: Mapping[int, int] | None = None) -> int:
        """`found` has the terms of the indices that are data."""
        axes = sorted(self._arrays.axes(name))
        found = {axis: term for axis, term in (found or {}).items() if axis in axes}
        point = {axis: point[axis] for axis in axes if axis not in found}
        if name in self._inlined.known and self._type(name) == "bool" and not found:
            loop, values = self._known(self._inlined.known[name], axes, point)
            self._indices.add(flag := pieces.flag_of(loop, values != 0))
            return self._term("flag", "bool", (), flag)
        if (maker := self._inlined.makers.get(name)) is None:
            self._indices.update(point.values())
            entry = Entry(name, tuple(point.items()), tuple(found))
            return self._term("read", self._type(name), list(found.values()), entry)
        value, spanned = self._definition(maker, name)
        others = self._along(spanned.difference(axes))
        return self._fold("sum", [self._made(maker, value, {**point, **o}) for o in others])

    def _made(self, work: Work, name: str, point: Point) -> int:
        if isinstance(work.step, Kernel) and name in row_results(work.step.stages):
            point = {a: index for a, index in point.items() if a not in self._arrays.rows(work)}
        key = (id(work.step), name, frozenset(point.items()))
        if key not in self._values:
            if work.how == "kernel":
                self._values[key] = self._computed(work, name, point)
            elif work.how in LOADS:
                self._values[key] = self._loaded(work, name, point)
            else:
                self._values[key] = self._scattered(work, name, point)
        return self._values[key]

    def _computed(self, work: Work, name: str, point: Point) -> int:
        assert isinstance(work.step, Kernel)
        stage = next((each for each in work.step.stages if name in written_by(each)), None)
        if stage is None:
            is_array = name in self._arrays.names
            kind = "bool" if self._type(name) == "bool" else "double"
            return self._entry(name, point) if is_array else self._term("scalar", kind, (), name)
        if isinstance(stage, Reduce):
            row = self._along(self._arrays.rows(work))
            terms = [self._made(work, stage.term, {**point, **own}) for own in row]
            return self._fold(stage.how, terms, self._type(name))
        args = [self._made(work, read, point) for read in stage.writes[name]]
        if (key := (id(work.step), id(stage), frozenset(point.items()))) not in self._calls:
            self._calls[key] = (len(self._calls), stage)
            self._code += len(stage.code) + _CODE_OF_CALL * len(set(stage.calls) - CHEAP_CALLS)
        return self._term("write", self._type(name), args, (self._calls[key][0], name))

    def _known(self, table: Any, axes: Collection[int], point: Point) -> tuple[Index, Any]:
        return pieces.entries_at(table, [point[a] if a in axes else NO for a in range(table.ndim)])

    def _loaded(self, work: Work, name: str, point: Point) -> int:
        outside = "0" if work.how == "padded" else "OG_NAN"
        if name in self._inlined.slides:
            return self._term("read", "T", (), self._slid(work, point, outside))
        there, found, flags = dict(point), dict[int, int](), []
        for index, axis in zip(work.reads[1:], work.indexed, strict=True):
            if index not in self._inlined.known:
                found[axis] = self._entry(index, point)
                continue
            loop, values = self._known(self._inlined.known[index], self._arrays.axes(index), point)
            flags.append(pieces.flag_of(loop, (values >= 0) & (values < self._shape[axis])))
            there[axis] = pieces.index_of(loop, values, flags[-1])
        fill = self._term("number", "T", (), outside)
        if NO in flags:
            return fill
        return self._guarded(self._entry(work.table, there, found), name, fill, flags, found)

    def _guarded(
        self, value: int, name: str, fill: int, flags: Sequence[Index], found: Mapping[int, int]
    ) -> int:
        flags = tuple(flag for flag in flags if flag != YES)
        if not flags and not found:
            return value
        self._indices.update(flags)
        kind = "T" if self._type(name) in ("T", "bool") else "double"
        return self._term("guard", kind, (value, fill, *found.values()), (flags, tuple(found)))

    def _scattered(self, work: Work, name: str, point: Point) -> int:
        arrays, zero, terms = self._arrays, self._term("number", "T", (), "0"), []
        indices = work.reads[1:]
        tables = zip(indices, work.indexed, self._inlined.sources[name], strict=True)
        choices = [list(self._sources(index, point[axis], each)) for index, axis, each in tables]
        rest = arrays.summed(work, name).difference(*map(arrays.axes, indices))
        for chosen in itertools.product(*choices):
            there = {**point, **{a: index for _, own in chosen for a, index in own.items()}}
            along = [self._entry(work.reads[0], {**there, **own}) for own in self._along(rest)]
            flags = [flag for flag, _ in chosen]
            terms.append(self._guarded(self._fold("sum", along), name, zero, flags, {}))
        return self._fold("sum", terms or [zero])

    def _sources(self, index: str, target: Index, sources: Any) -> Iterator[tuple[Index, Point]]:
        """Each of the places at which an index has the `target` value, and whether there is one."""
        shape = self._arrays.place(index).aligned
        axes = sorted(long_axes(shape))
        for row in sources:
            loop, places = pieces.entries_at(row, [target])
            if (flag := pieces.flag_of(loop, places >= 0)) != NO:
                lengths = [shape[axis] for axis in axes]
                own = np.unravel_index(places.clip(0), lengths) if len(axes) > 1 else [places]
                yield (
                    flag,
                    {
                        a: pieces.index_of(loop, each, flag)
                        for a, each in zip(axes, own, strict=False)
                    },
                )


def _cuts(extents: Mapping[int, int], indices: Iterable[Index]) -> dict[int, list[int]]:
    cuts = {axis: {0, extent} for axis, extent in extents.items()}
    for index in indices:
        if index.axis is not None:
            cuts[index.axis].update(index.starts)
    return {axis: sorted(own) for axis, own in cuts.items()}


def _points(copies: Mapping[int, Sequence[Index]]) -> Iterator[Point]:
    return (dict(zip(copies, each, strict=True)) for each in itertools.product(*copies.values()))
