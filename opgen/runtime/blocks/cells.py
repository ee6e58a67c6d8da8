"""Cuts a nest into cells, in each of which every index is straight. See `routines/nest.h`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgen.runtime.blocks.nest_source import EXCESS, Access, Number, Printer, live_terms
from opgen.runtime.blocks.nests import Entry, Nest
from opgen.runtime.blocks.pieces import Index
from opgen.runtime.blocks.work import LEAST_BLOCK, SHORT, View
from opgen.runtime.native.bodies import CHEAP_CALLS
from opgen.runtime.native.pieces import Piece
from opgen.runtime.planner import Shape

_OWN_CODE = 1 / 12  # A cell with this share of the entries has code of its own. Others share.
_NEAR = 64  # Bytes. The compiler is told of a distance that is so short.
_FAR, _MOST_POINTERS = 2**30, 32  # Where it spares more pointers, code is made for one shape.
_LEAST_DOWN = 4

Box = Mapping[int, tuple[int, int]]
Store = tuple[Entry, int]


class _Address(NamedTuple):
    array: str
    strides: Shape
    offset: int


class _Code(NamedTuple):
    piece: Piece
    pointers: list[Entry]
    numbers: list[Number]


class Pass(NamedTuple):
    """One run over a nest's cells."""

    stores: list[Store]
    down: int | None = None
    """A loop down which its stores, all sums, stay where they are."""


def passes_of(
    nest: Nest, wanted: Collection[str], summed: Collection[str], window: Mapping[int, int]
) -> list[Pass]:
    """Sums that can stay in registers have a pass of their own, unless it repeats costly work."""
    *outer, line = nest.extents
    stores = [(entry, term) for entry, term in nest.stores if entry.array in wanted]

    def stays(entry: Entry, axis: int) -> bool:
        moving = {index.axis for _, index in entry.known}
        return entry.array in summed and line in moving and axis not in moving

    def costly(own: Sequence[Store]) -> set[int]:
        terms = map(nest.terms.__getitem__, live_terms(nest, [term for _, term in own], {}))
        calls = (term.attr[0] for term in terms if term.op == "write")
        return {call for call in calls if set(nest.calls[call].calls) - CHEAP_CALLS}

    passes = []
    while stores and window[line] >= SHORT:
        able = [
            a for a in outer if window[a] >= _LEAST_DOWN and any(stays(e, a) for e, _ in stores)
        ]
        if not able:
            break
        down = max(able, key=window.__getitem__)
        staying = [store for store in stores if stays(store[0], down)]
        others = [store for store in stores if store not in staying]
        if not costly(others).isdisjoint(costly(staying)):
            break
        passes.append(Pass(staying, down))
        stores = others
    return [*passes, Pass(stores)] if stores else passes


class Cells:
    def __init__(
        self,
        nest: Nest,
        own: Pass,
        views: Mapping[str, View],
        summed: Collection[str],
        frame: Shape,
        window: Mapping[int, int],
        itemsize: int,
    ) -> None:
        """`views` has all that it reads and writes. `window` has a block's extents."""
        self._nest, (self._stores, self._down), self._views, self._summed = nest, own, views, summed
        self._frame, self._window, self._itemsize = frame, window, itemsize
        self._line = list(nest.extents)[-1]
        self._shared: dict[Shape, _Code] = {}

    def words(self) -> list[list[int | Piece]]:
        nest, found = self._nest, []
        spans = itertools.product(*map(itertools.pairwise, nest.cuts.values()))
        boxes = sorted((dict(zip(nest.cuts, own, strict=True)) for own in spans), key=_volume)
        down = -1 if self._down is None else list(nest.extents).index(self._down)
        entries = self._entries({})
        widest = {entry: self._address(entry, boxes[-1]) for entry in entries}
        for box in reversed(boxes):
            addresses = {entry: self._address(entry, box) for entry in entries}
            width = box[self._line][1] - box[self._line][0]
            if width >= LEAST_BLOCK and _volume(box) >= _OWN_CODE * math.prod(
                nest.extents.values()
            ):
                code = self._own_code(box, addresses)
            else:
                # Where a line has one entry, any steps will do.
                steps = tuple(a.strides[-1] for a in (widest if width == 1 else addresses).values())
                code = self._shared_code(dict(zip(entries, steps, strict=True)), boxes[-1])
            words: list[int | Piece] = [code.piece, len(code.pointers), len(code.numbers), down]
            words += [n for span in box.values() for n in span]
            for array, strides, offset in map(addresses.__getitem__, code.pointers):
                words += [list(self._views).index(array), offset, *strides]
            found.append(words + [self._told(number, box) for number in code.numbers])
        return found

    def _live(self, flags: Mapping[Index, int]) -> list[int]:
        return live_terms(self._nest, [term for _, term in self._stores], flags)

    def _entries(self, flags: Mapping[Index, int]) -> list[Entry]:
        terms = map(self._nest.terms.__getitem__, self._live(flags))
        reads = (term.attr for term in terms if term.op == "read")
        written = [entry for entry, _ in self._stores]
        added = (entry for entry, term in self._stores if self._nest.terms[term].op == "scatter")
        excess = (entry._replace(array=EXCESS) for entry in added)
        return list(dict.fromkeys([*reads, *written, *excess]))

    def _address(self, entry: Entry, box: Box) -> _Address:
        strides, offset, own = dict.fromkeys(box, 0), 0, self._views[entry.array].strides
        for axis, index in entry.known:
            value, step = _at(index, box)
            offset += value * own[axis]
            if index.axis is not None:
                strides[index.axis] += step * own[axis]
        return _Address(entry.array, tuple(strides.values()), offset)

    def _told(self, number: Number, box: Box) -> int:
        if isinstance(number, Index):
            return _at(number, box)[0]
        array, axis = number
        return self._views[array].strides[axis] if array else self._frame[axis]

    def _own_code(self, box: Box, addresses: Mapping[Entry, _Address]) -> _Code:
        """It knows its flags, and which entries are neighbours."""
        flags = {flag: _at(flag, box)[0] for flag in self._nest.flags}
        entries = sorted(self._entries(flags), key=addresses.__getitem__)
        for reach in (_NEAR, _FAR):
            pointers, accesses = list[Entry](), {}
            for entry in entries:
                own, last = addresses[entry], addresses[pointers[-1]] if pointers else None
                if last is None or own[:2] != last[:2] or own.offset - last.offset > reach:
                    pointers.append(entry)
                offset = own.offset - addresses[pointers[-1]].offset
                accesses[entry] = self._access(entry, len(pointers) - 1, offset, own.strides[-1])
            if len(pointers) <= _MOST_POINTERS:
                break
        return self._code(flags, accesses, pointers, box)

    def _shared_code(self, steps: Mapping[Entry, int], widest: Box) -> _Code:
        if (key := tuple(steps.values())) not in self._shared:
            accesses = {e: self._access(e, n, 0, step) for n, (e, step) in enumerate(steps.items())}
            self._shared[key] = self._code({}, accesses, list(steps), widest)
        return self._shared[key]

    def _access(self, entry: Entry, pointer: int, offset: int, step: int) -> Access:
        stored = self._views[entry.array].dtype.name.replace("bool", "bool8")
        return Access(pointer, offset, step if abs(step) <= _NEAR else None, stored)

    def _code(
        self,
        flags: Mapping[Index, int],
        accesses: Mapping[Entry, Access],
        pointers: list[Entry],
        box: Box,
    ) -> _Code:
        width = min(box[self._line][1] - box[self._line][0], self._window[self._line])
        # The last block of a line repeats some entries of the one before.
        long = (n for n in (64, 32) if -width % n <= width // 8)
        block = next((n for n in (*long, SHORT, SHORT // 2) if n <= width), LEAST_BLOCK)
        live, goes_down = self._live(flags), self._down is not None
        printer = Printer(self._nest, live, flags, accesses, self._itemsize, goes_down)
        text, numbers = printer.source(self._stores, self._summed, block)
        return _Code(Piece(text), pointers, numbers)


def _volume(box: Box) -> int:
    return math.prod(end - first for first, end in box.values())


def _at(index: Index, box: Box) -> tuple[int, int]:
    return index.at(0 if index.axis is None else box[index.axis][0])


def request(
    loops: Sequence[Shape],
    sums: Sequence[int],
    arrays: int,
    cells: list[list[int | Piece]],
) -> list[int | Piece]:
    """`loops` has the words of each one's `og_window_of_loop`.
    `sums` has the bytes of the results to clear, which follow the other `arrays` a second time."""
    rest = [*(n for loop in loops for n in loop), *sums, *(word for cell in cells for word in cell)]
    return [len(loops), len(loops[0]) - 2, len(sums), arrays, len(cells), len(rest), *rest]
