"""Finds shapes for the inputs of a cell, or of an op with products, whose spec need give none."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from opgen.graph.node import REDUCTIONS, Node
from opgen.graph.walk import arrays_in, topological
from opgen.spec.declaration import Scan
from opgen.testing.cases import index_inputs
from opgen.testing.examples import arrays_of
from opgen.testing.fitting import derived, ties
from opgen.testing.frames import Shape, Unaligned
from opgen.testing.plan import frame_shape
from opgen.testing.points import seeded
from opgen.testing.settings import Setting
from opgen.testing.steps import Steps
from opgen.testing.tape import Tape
from opgen.testing.unroll import Unroller

Shapes = dict[str, Shape]
Dims = tuple[Hashable, ...]
"""An unknown for each extent of an array. Those that are 1, or that a reshape hides, are None."""

_WIDTHS = (2, 4, 6, 8, 12, 16)
_TRIES = 300


class _Joined(tuple[Hashable, ...]):
    """An extent that is the product of these."""


def _factors(dim: Hashable) -> Dims:
    return dim if isinstance(dim, _Joined) else (dim,)


class Fitter:
    """Ties together the extents that a formula needs to be equal, and gives them lengths."""

    def __init__(self, cell: Setting, scan: Scan | None) -> None:
        self._cell, self._scan = cell, scan
        drawn = {draw.name for draw in cell.draws}
        self._inputs = [name for name in cell.arrays if name not in drawn]
        changing = [*scan.over, *(state for state, _ in scan.carry)] if scan else []
        self._changing = [name for name in changing if name in cell.arrays]
        self._weights = {n for n in self._inputs if (n not in self._changing if scan else "[" in n)}
        self._leaders: dict[Hashable, Hashable] = {}
        self._fixed: dict[Hashable, int] = {}
        self._frame: Dims = ()
        """If the cell has one."""

    def layers(self, lengths: Sequence[int]) -> list[Shapes]:
        """Shapes that fit, and in a scan in layers those of a second layer, if it can have one.

        Where the cell allows, the batch has the first of `lengths`, and other extents the rest.
        """
        scan = self._scan
        for dims, shapes in self._proposals(lengths):
            if scan is None or not scan.layers:
                return [shapes]
            carried = {following: shapes[state] for state, following in scan.carry}
            emitted = ((self._outputs(shapes) or {}) | carried)[scan.emit[0]]
            if min(len(emitted), *(len(shapes[name]) for name in self._changing)) >= 2:
                row = (*emitted[:-1], emitted[-1] * (1 + scan.bidirectional))
                fixed = {name: shapes[name] for name in self._changing} | {scan.over[0]: row}
                pairs = (zip(dims[x], shapes[x], strict=False) for x in dims)
                known = dict(itertools.chain(*pairs))
                known |= zip(dims[scan.over[0]], row, strict=False)
                upper = self._measured(dims, known, lengths) | fixed
                return [shapes, upper] if self._settled(upper) == upper else [shapes]
        return []

    def _proposals(self, lengths: Sequence[int]) -> Iterator[tuple[dict[str, Dims], Shapes]]:
        cell, rng = self._cell, seeded("shapes")
        matrices = {
            leaf.attr.name
            for product in (node for node in cell.nodes if node.op == "matmul")
            for leaves in map(arrays_in, product.args)
            for leaf in leaves
            if all(each.attr.name in self._weights for each in leaves)
        }
        usual = {name: 1 if name in self._weights - matrices else 2 for name in self._inputs}
        tries = [(usual, pool, Shapes()) for pool in (lengths, *([2, n] for n in _WIDTHS))]
        for example in cell.declaration.examples:
            arrays = arrays_of(cell.declaration, example.arguments)
            if len(given := {n: arrays[n].shape for n in usual if n in arrays}) == len(usual):
                tries.append(({n: len(shape) for n, shape in given.items()}, [], given))
        for _ in range(_TRIES):
            ranks = {name: 2 if name in matrices else int(rng.integers(1, 4)) for name in usual}
            tries.append(
                (ranks if rng.random() < 0.5 else usual, rng.integers(2, 7, 5).tolist(), {})
            )
        for ranks, pool, given in tries:
            try:
                dims = self._unaligned(ranks) if cell.declaration.leaves_frame else self._aligned()
            except (ValueError, IndexError):
                continue
            if (shapes := self._settled(given or self._measured(dims, {}, pool))) is not None:
                yield dims, shapes

    def _measured(
        self, dims: Mapping[str, Dims], known: Mapping[Hashable, int], pool: Sequence[int]
    ) -> Shapes:
        lengths = {None: 1, **self._fixed, **known}
        unused = itertools.chain(pool[:1], itertools.cycle(pool[1:]))
        for dim in itertools.chain(*(dims[name] for name in [*self._changing, *dims])):
            for each in _factors(dim):
                lengths[each] = lengths[each] if each in lengths else next(unused)
        if self._frame:
            shape = tuple(lengths.get(dim, 1) for dim in self._frame)
            lengths |= zip(self._frame, derived(self._cell, shape) or shape, strict=True)
        return {
            name: tuple(math.prod(map(lengths.__getitem__, _factors(dim))) for dim in own)
            for name, own in dims.items()
        }

    def _settled(self, shapes: Shapes) -> Shapes | None:
        """`shapes`, with each state as large as its next value. None if they do not fit."""
        for _ in range(2):
            if (outputs := self._outputs(shapes)) is None:
                return None
            carry = self._scan.carry if self._scan else ()
            grown = {s: outputs[n] for s, n in carry if np.prod(outputs[n]) != np.prod(shapes[s])}
            if not grown:
                return shapes
            shapes = shapes | grown
        return None

    def _outputs(self, shapes: Shapes) -> Shapes | None:
        """With their reduced axes kept. None if `shapes` do not fit the formula."""
        tape, cell = Tape(64), self._cell
        source = Unroller(tape, Unaligned(), {n: np.zeros(shapes.get(n, ())) for n in cell.arrays})
        slots = {name: source.leaf(name, leaf.kind) for name, leaf in cell.arrays.items()}
        steps = Steps(cell, tape, True, self._scan)
        try:
            found = {name: array.shape for name, array in steps.take(slots).items()}
        except (ValueError, IndexError):
            return None
        carry = self._scan.carry if self._scan else ()
        return found | {following: shapes[s] for s, following in carry if s in steps.grown}

    def _aligned(self) -> dict[str, Dims]:
        cell, dims = self._cell, dict[str, Dims]()
        frame = cell.frame(frame_shape(cell, 2, rank=2))
        self._frame = tuple(map(min, ties(cell, frame)))
        self._fixed = {self._frame[a]: n for a, n in cell.exact_axes(frame).items() if n}
        picked = index_inputs(cell)
        for name in self._inputs:
            is_bare = cell.named_axes(name) is None
            lacking = frame.resolve(picked.get(name, frozenset())) if is_bare else ()
            runs = (
                _Joined(None if axis in lacking else self._frame[axis] for axis in run)
                for run in cell.runs_of(name, frame)
            )
            own = tuple(run if run[1:] else run[0] for run in runs)
            dims[name] = own[is_bare and name in self._weights :]
        return dims

    def _unaligned(self, ranks: Mapping[str, int]) -> dict[str, Dims]:
        cell, found = self._cell, dict[Node, Dims]()
        self._leaders, picked = {}, index_inputs(cell)
        frame = Unaligned(axis_params=cell.axis_params)

        def without(dims: Dims, node_axes: frozenset[int | str | None]) -> Dims:
            gone = frame.resolve(node_axes, len(dims)) if dims else ()
            return tuple(None if axis in gone else dim for axis, dim in enumerate(dims))

        def counted(extent: Node) -> Hashable:
            dims = found[extent.args[0]] if extent.op == "size" else ()
            axes = frame.resolve(extent.attr, len(dims)) if dims else ()
            return dims[axes[0]] if len(axes) == 1 else None

        for name in self._inputs:
            own: Dims = tuple((name, axis) for axis in range(ranks[name]))
            own = without(own, picked.get(name, frozenset()))
            named = cell.named_axes(name)
            found[cell.arrays[name]] = own if named is None else named
        order = topological(cell.variant.outputs, stop=lambda node: node.op == "custom")
        for node in (node for node in order if node not in found):
            args = [] if node.op == "custom" else [found[arg] for arg in node.args]
            if node.op == "matmul":
                a, b = args
                self._tied(a[-1:], b[-2:][:1])
                found[node] = (*self._tied(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
            elif node.op == "transpose":
                found[node] = args[0][::-1]
            elif node.op == "reshape":
                found[node] = tuple(map(counted, node.args[1:]))
            elif node.op in REDUCTIONS:
                found[node] = self._tied(without(args[0], node.attr), *args[1:])
            else:
                found[node] = () if node.op == "size" else self._tied(*args)
        outputs = dict(zip(cell.outputs, cell.variant.outputs, strict=True))
        for state, following in self._scan.carry if self._scan else ():
            self._tied(found[cell.arrays[state]], found[outputs[following]])
        if self._scan and self._scan.layers:
            self._tied(*(found[cell.arrays[name]][:1] for name in self._changing))
        self._fixed = {self._leader(axis): n for axis, n in cell.lengths.items()}
        return {name: tuple(map(self._leader, found[cell.arrays[name]])) for name in self._inputs}

    def _tied(self, *operands: Dims) -> Dims:
        """What they broadcast to."""
        result = []
        for column in itertools.zip_longest(*map(reversed, operands)):
            first, *others = [self._leader(dim) for dim in column if dim is not None] or [None]
            self._leaders |= {other: first for other in others if other != first}
            result.append(first)
        return tuple(reversed(result))

    def _leader(self, dim: Hashable) -> Hashable:
        while dim in self._leaders:
            dim = self._leaders[dim]
        return dim
