"""Chooses the arrays that are never stored, and joins each step that reads them into one nest."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opgen.runtime.blocks import pieces
from opgen.runtime.blocks.long_rows import cut_after_sums, is_like_a_product
from opgen.runtime.blocks.nests import MOST_UNROLLED, Inlined, Nest, nest_of
from opgen.runtime.blocks.slices import as_slice
from opgen.runtime.blocks.slides import Slide, as_slide
from opgen.runtime.blocks.work import LEAST_BLOCK, LOADS, LOOKUPS, SHORT, Arrays, Work
from opgen.runtime.engines import Engine
from opgen.runtime.native import packs
from opgen.runtime.native.bodies import CHEAP_CALLS
from opgen.runtime.planner import Shape, given_to, prune, row_results
from opgen.runtime.record import Kernel, Reduce, Stage
from opgen.runtime.scene import long_axes

_LEAST_ENTRIES = 2**15  # Fewer are not worth the compiling of a nest.
_MOST_STEPS = 100
_MOST_SOURCES = 32
_MOST_REPEATS = {True: 2, False: 32}
"""How often each entry may be computed, by whether it is costly."""
_CHEAP_CODE = 400
_MOST_KNOWN = 2**22


def index_makers(works: Sequence[Work], arrays: Arrays, constants: Collection[str]) -> list[Work]:
    """Those that lead from `constants` and params alone to indices and conditions."""
    known, able = set(constants), []
    for work in works:
        is_small = math.prod(work.loop) <= _MOST_KNOWN or sum(n > SHORT for n in work.loop) == 1
        if work.how == "kernel" and is_small and known.issuperset(work.reads):
            known.update(work.stores)
            able.append(work)
    return arrays.leading_to(able, _deciding(works, arrays))


def _deciding(works: Sequence[Work], arrays: Arrays) -> set[str]:
    """The indices and the conditions."""
    indices = {name for work in works for _, own in work.lookups for name in own}
    return indices.union(
        n for w in works for n in w.stores if arrays.program.kinds.get(n) == "bool"
    )


def may_inline(works: Sequence[Work], arrays: Arrays, engine: Engine) -> bool:
    """A wheel holds no nests, since they follow from shapes."""
    if engine.on_device or packs.imported():
        return False
    sizes = [math.prod(w.loop) for w in works if w.how in LOOKUPS or _is_of_points(w, arrays)]
    is_large = max(sizes, default=0) >= _LEAST_ENTRIES
    return is_large and all(arrays.frame.shape) and len(works) <= _MOST_STEPS


def _is_of_points(work: Work, arrays: Arrays) -> bool:
    """Whether it is a kernel over pairs of vectors: short ones, or any if its work is cheap."""
    rows = work.long_rigid
    are_short = arrays.is_over_pairs(work) and bool(rows) and _are_short(rows, arrays.frame.shape)
    return are_short or is_like_a_product(work, arrays)


def with_nests(
    works: Sequence[Work],
    wanted: Collection[str],
    arrays: Arrays,
    known: Mapping[str, Any],
    order: Shape,
) -> list[Work]:
    """`known` has the arrays that are the same in every call."""
    inlinable = (w for w in works if w.how in LOADS or _is_of_points(w, arrays))
    loaded = {n for work in inlinable if not is_like_a_product(work, arrays) for n in work.stores}

    def parts(work: Work) -> list[Work]:
        if is_like_a_product(work, arrays):
            return cut_after_sums(work, arrays, wholly=True)
        is_long = work.how == "kernel" and not _are_short(arrays.rows(work), arrays.frame.shape)
        is_fed = is_long and not loaded.isdisjoint(work.reads)
        return cut_after_sums(work, arrays, wholly=False) if is_fed else [work]

    return _Inliner([p for work in works for p in parts(work)], arrays, known, order).works(wanted)


def _are_short(axes: Collection[int], shape: Shape) -> bool:
    extents = [shape[axis] for axis in axes]
    return math.prod(extents) <= MOST_UNROLLED and max(extents, default=0) <= SHORT


class _Inliner:
    def __init__(
        self,
        works: Sequence[Work],
        arrays: Arrays,
        known: Mapping[str, Any],
        order: Shape,
    ) -> None:
        self._works, self._arrays, self._shape = works, arrays, arrays.frame.shape
        self._drawn, self._order = set(arrays.drawn), order
        rows = (work.long_rigid for work in works)
        self._unrolled = {axis for own in rows if _are_short(own, self._shape) for axis in own}
        self._slides: dict[str, dict[int, Slide]] = {}
        others = [work for work in works if not self._takes_slides(work, known)]
        self._known: dict[str, Any] = {}
        for name in _deciding(others, arrays):
            axes = sorted(arrays.axes(name), key=self._shape.__getitem__)
            # Along memory, as a filter's taps are, copies would cost more than much code does.
            shorter = axes[:-1]
            is_along = axes[-1:] == [axis for axis in self._order if axis not in shorter][-1:]
            if name in known and self._size(shorter) <= (MOST_UNROLLED if is_along else SHORT):
                self._known[name] = arrays.place(name).align(known[name])
                self._unrolled.update(shorter)
        self._table_rows = {axis for work in others for axis in self._row_of(work, known)}
        self._sources = {
            work.stores[0]: sources
            for work in others
            if work.how == "scatter" and (sources := self._inverted(work))
        }

    def _row_of(self, lookup: Work, known: Mapping[str, Any]) -> Collection[int]:
        """The axis along which data chooses whole rows of a table. If they fill half a vector,
        one along them is quicker than one that gathers from many."""
        indices = [name for _, own in lookup.lookups for name in own]
        if known.keys() >= set(indices):
            return ()
        last = [axis for axis in self._order if lookup.loop[axis] >= SHORT // 2][-1:]
        axes = self._arrays.axes
        return axes(lookup.table).difference(*map(axes, indices)).intersection(last)

    def _takes_slides(self, work: Work, known: Mapping[str, Any]) -> bool:
        """It does where windows have so many taps that their edges would take most of the time."""
        arrays, shape, indices = self._arrays, self._shape, work.reads[1:]
        if not work.indexed or not known.keys() >= set(indices):
            return False
        spans = [sorted(arrays.axes(name), key=shape.__getitem__) for name in indices]
        taps = {axis for axes in spans for axis in axes[:-1]}
        line = max(work.indexed, key=self._order.index)
        margin = self._size(spans[work.indexed.index(line)][:-1]) - 1
        has_many = self._size(taps) > SHORT or self._size(taps) * margin * SHORT > 3 * shape[line]
        # An inverted scatter would fold each window again for every entry in it.
        is_folded = work.how == "scatter" and self._is_of_rows(work.reads[0])
        is_float = arrays.program.kinds.get(work.table, "float") == "float"
        if not (taps and is_float and (has_many or is_folded)):
            return False
        slides, last = {}, max(long_axes(work.loop), key=self._line_rank)
        for name, axis in zip(indices, work.indexed, strict=True):
            index = arrays.place(name).align(known[name])
            if (slide := as_slide(index, axis, shape[axis], last)) is None:
                return False
            slides[axis] = slide
        self._slides[work.stores[0]] = slides
        shortest = sorted(taps, key=shape.__getitem__)
        unrolled = shortest if _are_short(taps, shape) else shortest[:-1]
        self._unrolled.update(unrolled if _are_short(unrolled, shape) else ())
        return True

    def _line_rank(self, axis: int) -> tuple[bool, int]:
        return self._shape[axis] >= SHORT, self._order.index(axis)

    def _is_of_rows(self, name: str) -> bool:
        return any(name in work.stores and work.long_rigid for work in self._works)

    def works(self, wanted: Collection[str]) -> list[Work]:
        """A step that cannot be a nest needs its operands stored, and then the choice is new."""
        refused = {id(work) for work in self._works if not self._is_able(work)}
        while True:
            inlined = Inlined(
                self._makers(wanted, refused), self._known, self._sources, self._slides
            )
            found = []
            for work in self._works:
                if not (stores := tuple(n for n in work.stores if n not in inlined.makers)):
                    continue
                own = self._arrays.work(work.step, stores)
                if id(work) in refused or not self._gains(own, inlined):
                    found.append(own)
                elif (nest := self._nest(own, inlined)) is not None:
                    found.append(nest)
                else:
                    refused.add(id(work))
                    break
            else:
                return self._arrays.leading_to(found, wanted)

    def _gains(self, work: Work, inlined: Inlined) -> bool:
        if not inlined.makers.keys().isdisjoint(work.reads):
            return True
        if work.how not in LOADS:
            return work.how == "scatter" or _is_of_points(work, self._arrays)
        # A plain slice is read where it lies.
        indices = zip(map(self._known.get, work.reads[1:]), work.indexed, strict=True)
        is_slice = all(i is not None and as_slice(i, self._shape[axis]) for i, axis in indices)
        return not is_slice and math.prod(work.loop) >= _LEAST_ENTRIES

    def _size(self, axes: Collection[int]) -> int:
        return math.prod(self._shape[axis] for axis in axes)

    def _stages(self, work: Work) -> Sequence[Stage | Reduce]:
        return prune(work.step, work.stores)[0] if isinstance(work.step, Kernel) else ()

    def _inverted(self, scatter: Work) -> list[Any]:
        """Empty unless each entry of its table has a few terms, at known places."""
        arrays, (name,), indices = self._arrays, scatter.stores, scatter.reads[1:]
        axes, summed = [a for n in indices for a in arrays.axes(n)], arrays.summed(scatter, name)
        if not (
            self._known.keys() >= set(indices)
            and len(scatter.lookups) == 1
            and arrays.axes(name).issuperset(scatter.indexed)
            and len(summed.intersection(axes)) == len(axes)
            and self._size(summed.difference(axes)) <= SHORT
        ):
            return []
        sources = [
            pieces.sources_of(self._known[index], self._shape[axis], _MOST_SOURCES)
            for index, axis in zip(indices, scatter.indexed, strict=True)
        ]
        return [] if any(each is None for each in sources) else sources

    def _is_able(self, work: Work) -> bool:
        if work.how != "kernel":
            return work.how in LOOKUPS
        stages = self._stages(work)
        if not self._drawn.isdisjoint(work.reads) or any(
            isinstance(stage, Stage) and stage.outlined for stage in stages
        ):
            return False
        # Its sums are made in the compute type.
        summed = (name for name in work.stores if self._arrays.summed(work, name))
        if any(self._arrays.program.kinds.get(name) in ("wide", "int") for name in summed):
            return False
        if work.long_rigid <= self._unrolled:
            return True
        # A long row may only be summed into a result.
        sums = {
            stage.result for stage in stages if isinstance(stage, Reduce) and stage.how == "sum"
        }
        reduced = {stage.result for stage in stages if isinstance(stage, Reduce)}
        reads = (read for stage in stages for read in given_to([stage]))
        per_row = row_results(stages).intersection(work.stores)
        return reduced | per_row <= sums and sums.isdisjoint(reads)

    def _is_costly(self, work: Work) -> bool:
        return any(
            isinstance(stage, Reduce)
            or len(stage.code) > _CHEAP_CODE
            or set(stage.calls) - CHEAP_CALLS
            for stage in self._stages(work)
        )

    def _makers(self, wanted: Collection[str], refused: Collection[int]) -> dict[str, Work]:
        """By the names of the arrays to inline."""
        arrays, makers = self._arrays, dict[str, Work]()
        reads = defaultdict[str, float](float, dict.fromkeys([*wanted, *self._known], math.inf))
        for work in reversed(self._works):
            repeats = {name: reads[name] / arrays.size(name) for name in work.stores}
            is_costly = self._is_costly(work)
            most = math.inf if work.how in LOADS else _MOST_REPEATS[is_costly] + 0.1
            names = [n for n in work.stores if repeats[n] < most and self._has_few_terms(work, n)]
            if id(work) in refused or (is_costly and len(names) < len(work.stores)):
                names = []
            makers |= dict.fromkeys(names, work)
            runs = max((repeats[n] for n in names), default=0) + (len(names) < len(work.stores))
            is_apart = self._adds_by_places(work) and self._is_of_rows(work.reads[0])
            runs = math.inf if id(work) in refused or is_apart else runs * math.prod(work.loop)
            for name in work.reads:
                # What the unrolled copies of a kernel share is computed once.
                shared = self._unrolled.intersection(long_axes(work.loop)) - arrays.axes(name)
                is_table = name == work.table
                reads[name] += runs * (
                    self._share_read(work) if is_table else 1 / self._size(shared)
                )
        return makers

    def _adds_by_places(self, work: Work) -> bool:
        return work.how == "scatter" and work.table in self._slides

    def _has_few_terms(self, work: Work, name: str) -> bool:
        if work.how == "scatter":
            return name in self._sources
        return self._arrays.summed(work, name) <= self._unrolled

    def _share_read(self, load: Work) -> float:
        """Of its entries, those that are in its table. Infinite if the table must be in memory."""
        share = 1.0
        for name, axis in zip(load.reads[1:], load.indexed, strict=True):
            if (index := self._known.get(name)) is None or load.stores[0] in self._slides:
                return math.inf
            share *= max(((index >= 0) & (index < self._shape[axis])).mean(), 1e-9)
        return share

    def _loops(self, work: Work) -> tuple[Shape, set[int]]:
        """Its loops from the outermost, and the axes to unroll: also short ones inside the last
        loop, unless they are too many."""
        name = work.stores[0]
        spanned = self._arrays.axes(name) if name in self._sources else long_axes(work.loop)
        # Windows overlap, so one vector cannot add to several of their taps.
        unrolled = set() if self._adds_by_places(work) else self._unrolled
        loops = [axis for axis in self._order if axis in spanned - unrolled]
        if self._adds_by_places(work):
            loops.sort(key=self._line_rank)
        elif is_like_a_product(work, self._arrays):
            # Lanes that each have a sum of their own need no adding up.
            loops.sort(key=lambda axis: (self._shape[axis] >= SHORT, axis not in work.rigid))
        long = list(loops)
        while long and self._shape[long[-1]] < SHORT and long[-1] not in self._table_rows:
            long.pop()
        is_too_many = self._size(set(spanned).difference(long)) > MOST_UNROLLED
        loops = loops if is_too_many and loops and self._shape[loops[-1]] >= LEAST_BLOCK else long
        return tuple(loops), set(spanned).difference(loops)

    def _nest(self, work: Work, inlined: Inlined) -> Work | None:
        loops, unrolled = self._loops(work)
        if not loops or self._size(unrolled) > MOST_UNROLLED:
            return None
        if (nest := nest_of(work, loops, unrolled, self._arrays, inlined)) is None:
            return None
        is_adding = work.how == "scatter" and work.table not in self._sources
        if is_adding and len(nest.stores) > (1 if self._adds_by_places(work) else SHORT):
            return None
        shifted = _shifted(nest)
        # A block turns such an array on its side, and so needs whole lines of it.
        is_turned = any(
            loops[-1] in axes and self._arrays.lies_across(name, loops[-1])
            for name, axes in shifted.items()
        )
        rigid = nest.whole.union(loops[-1:] if is_turned else ())
        rigid |= work.rigid if is_like_a_product(work, self._arrays) else frozenset()
        work = work._replace(
            how="nest", reads=tuple(shifted), rigid=rigid, nest=nest, shifted=shifted
        )
        if is_adding:
            return work
        return work._replace(
            loop=tuple(n if a in loops else 1 for a, n in enumerate(self._shape)), indexed=()
        )


def _shifted(nest: Nest) -> dict[str, frozenset[int]]:
    """For each array that it reads, itself or through a copy with margins."""
    found = defaultdict[str, frozenset[int]](frozenset)
    for array in dict.fromkeys(entry.array for entry in nest.reads):
        found[nest.margined[array].table if array in nest.margined else array] |= nest.shifts(array)
    return dict(found)
