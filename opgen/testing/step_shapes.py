"""Finds shapes for the inputs of a cell, or of an op with products, whose spec need give none."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from opgen.graph.node import REDUCTIONS, Node
from opgen.graph.walk import arrays_in, topological
from opgen.spec.declaration import Scan
from opgen.testing.cases import index_inputs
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


class Fitter:
    """Ties together the extents that a formula needs to be equal, and gives them lengths."""

    def __init__(self, cell: Setting, scan: Scan | None) -> None:
        self._cell, self._scan = cell, scan
        drawn = {draw.name for draw in cell.draws}
        self._inputs = [name for name in cell.arrays if name not in drawn]
        self.changing = [*scan.over, *(state for state, _ in scan.carry)] if scan else []
        self._weights = {n for n in self._inputs if (n not in self.changing if scan else "[" in n)}
        self._leaders: dict[Hashable, Hashable] = {}
        self._fixed: dict[Hashable, int] = {}

    def proposals(self, lengths: Sequence[int]) -> Iterator[tuple[dict[str, Dims], Shapes]]:
        """Shapes that fit. The first has `lengths` in turn, the batch first, if the cell allows."""
        cell, rng = self._cell, seeded("shapes")
        matrices = {
            leaf.attr.name
            for product in (node for node in cell.nodes if node.op == "matmul")
            for leaves in map(arrays_in, product.args)
            for leaf in leaves
            if all(each.attr.name in self._weights for each in leaves)
        }
        usual = {name: 1 if name in self._weights - matrices else 2 for name in self._inputs}
        tries = [(usual, pool, Shapes()) for pool in (lengths, *([n] for n in _WIDTHS))]
        tries += [({n: len(s) for n, s in each.items()}, [], each) for each in self._examples()]
        for _ in range(_TRIES):
            ranks = {name: 2 if name in matrices else int(rng.integers(1, 4)) for name in usual}
            tries.append(
                (ranks if rng.random() < 0.5 else usual, rng.integers(2, 7, 5).tolist(), {})
            )
        for ranks, pool, given in tries:
            try:
                dims = self._unaligned(ranks) if cell.declaration.has_steps else self._aligned()
            except (ValueError, IndexError):
                continue
            if (shapes := self.settled(given or self.measured(dims, {}, pool))) is not None:
                yield dims, shapes

    def measured(
        self, dims: Mapping[str, Dims], known: Mapping[Hashable, int], pool: Sequence[int]
    ) -> Shapes:
        lengths = {None: 1, **self._fixed, **known}
        unused = itertools.cycle(pool)
        for dim in itertools.chain(*(dims[name] for name in [*self.changing, *dims])):
            lengths[dim] = lengths[dim] if dim in lengths else next(unused)
        return {name: tuple(lengths[dim] for dim in own) for name, own in dims.items()}

    def settled(self, shapes: Shapes) -> Shapes | None:
        """`shapes`, with each state as large as its next value. None if they do not fit."""
        for _ in range(2):
            if (outputs := self.outputs(shapes)) is None:
                return None
            carry = self._scan.carry if self._scan else ()
            grown = {s: outputs[n] for s, n in carry if np.prod(outputs[n]) != np.prod(shapes[s])}
            if not grown:
                return shapes
            shapes = shapes | grown
        return None

    def outputs(self, shapes: Shapes) -> Shapes | None:
        """With their reduced axes kept. None if `shapes` do not fit the formula."""
        tape, cell = Tape(64), self._cell
        source = Unroller(tape, Unaligned(), {n: np.zeros(shapes.get(n, ())) for n in cell.arrays})
        slots = {name: source.leaf(name, leaf.kind) for name, leaf in cell.arrays.items()}
        try:
            return {n: array.shape for n, array in Steps(cell, tape, True).take(slots).items()}
        except (ValueError, IndexError):
            return None

    def _examples(self) -> Iterator[Shapes]:
        cell = self._cell.declaration
        for example in cell.examples:
            shapes = {
                member: np.shape(value)
                for x in cell.inputs
                if (given := example.arguments.get(x.name)) is not None
                for member, value in zip(x.members, given if x.count else [given], strict=True)
            }
            if shapes.keys() == set(self._inputs):
                yield shapes

    def _aligned(self) -> dict[str, Dims]:
        cell, dims = self._cell, dict[str, Dims]()
        frame = cell.frame(frame_shape(cell, 2, rank=2))
        self._fixed = {axis: n for axis, n in cell.exact_axes(frame).items() if n}
        picked = index_inputs(cell)
        for name in self._inputs:
            dims[name] = cell.axes_of(name, frame)
            if cell.named_axes(name) is None:
                lacking = frame.resolve(picked.get(name, frozenset()))
                own = tuple(None if axis in lacking else axis for axis in dims[name])
                dims[name] = own[name in self._weights :]
        return dims

    def _unaligned(self, ranks: Mapping[str, int]) -> dict[str, Dims]:
        cell, found = self._cell, dict[Node, Dims]()
        self._leaders, picked = {}, index_inputs(cell)
        frame = Unaligned(axis_params=cell.axis_params)

        def without(dims: Dims, node_axes: frozenset[int | str | None]) -> Dims:
            gone = frame.resolve(node_axes, len(dims))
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
            self._tied(*(found[cell.arrays[name]][:1] for name in self.changing))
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
