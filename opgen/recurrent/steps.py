"""Turns each variant of an op into lists of steps: products, views, and regions between them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opgen.backends.literals import Code
from opgen.backends.numpy_functions import print_lambda
from opgen.graph.axes import NO_AXES, Axes, common, ordered, union
from opgen.graph.node import REDUCTIONS, Node, param
from opgen.graph.walk import rewrite, substitute, topological
from opgen.lower.expand import Expander
from opgen.names import Namer
from opgen.recurrent import regions
from opgen.recurrent.boundaries import Boundaries, Phase, is_atom, operands_of
from opgen.runtime.recurrent import record
from opgen.spec import error_at
from opgen.spec.declaration import Declaration, Variant

_LONGEST_NAME = 24


class Cut(NamedTuple):
    variants: tuple[record.Steps, ...]
    regions: tuple[Declaration, ...]
    """The op `f` calls its regions `f#0`, `f#1` and so on."""


def cut(declaration: Declaration) -> Cut:
    found: dict[Hashable, tuple[int, Declaration]] = {}
    variants = [_Cutter(declaration, variant, found).steps() for variant in declaration.variants]
    named = [replace(region, name=f"{declaration.name}#{n}") for n, region in found.values()]
    return Cut(tuple(variants), tuple(named))


class _Cutter:
    def __init__(
        self, op: Declaration, variant: Variant, found: dict[Hashable, tuple[int, Declaration]]
    ) -> None:
        self._scan, self._cell = op.scan, op.scan.cell if op.scan else op
        self._variant, self._found = variant, found
        self._carried = {following for _, following in op.scan.carry} if op.scan else set()
        cell = self._cell
        self._namer = Namer([*cell.order, *variant.lets])
        self._namer.taken |= {draw.name for draw in cell.draws}
        self._namer.taken |= {output.name for output in cell.outputs}
        self._draws = [draw.name for draw in cell.draws if draw.name in variant.leaves]
        self._names: dict[Node, str] = {}
        self._identifiers: dict[str, str] = {}
        self._lists: dict[Phase, list[Any]] = {phase: [] for phase in Phase}

    def steps(self) -> record.Steps:
        cell, variant = self._cell, self._variant
        if cell.has_steps:
            names = self._cut_up()
        else:
            region = regions.whole_cell(cell, variant, self._carried)
            names = [output.name for output in cell.outputs]
            self._add_region(Phase.LOOP, region, [given.name for given in region.inputs])
        outputs = []
        for name, output in zip(names, variant.outputs, strict=True):
            outputs.append(record.Given(name, ordered(_dropped(output))))
        once, ahead, loop = (tuple(self._lists[phase]) for phase in Phase)
        return record.Steps(variant.when, tuple(outputs), once, ahead, loop, tuple(self._draws))

    def _cut_up(self) -> list[str]:
        cell, variant, scan = self._cell, self._variant, self._scan
        leaves = variant.leaves
        constant = {leaves.get(m) for given in cell.inputs if given.const for m in given.members}
        # No gradient is ever asked of a const input, so a product can read it where it lies.
        outputs = rewrite(
            variant.outputs,
            lambda n: n.args[0] if n.op == "stop_gradient" and n.args[0] in constant else n,
        )
        self._preferred = {let: name for name, let in variant.lets.items()}
        self._preferred |= {n: o.name for n, o in zip(outputs, cell.outputs, strict=True)}
        self._bounds = bounds = Boundaries(
            outputs,
            {leaves[name] for name in self._draws},
            {leaves[name] for name in scan.over} if scan else (),
            {leaves[state] for state, _ in scan.carry} if scan else (),
        )
        # A state is stored anyway, so what follows from it reads it instead of computing it again.
        stored = {n for n, o in zip(outputs, cell.outputs, strict=True) if o.name in self._carried}
        self._stops = bounds.cuts | stored
        groups: dict[Hashable, list[Node]] = {}
        keys = {root: self._shape_key(root) for root in bounds.roots}
        for root, key in keys.items():
            groups.setdefault(key, []).append(root)
        siblings = self._siblings()
        for node in bounds.order:
            if node in self._names:
                continue
            if node in keys:
                self._region(groups[keys[node]])
            elif is_atom(node):
                self._atom(node, siblings)
        return [self._names[output] for output in outputs]

    def _leaves(self, root: Node) -> list[Node]:
        def is_leaf(node: Node) -> bool:
            return is_atom(node) or (node is not root and node in self._stops)

        return [node for node in topological([root], is_leaf) if is_leaf(node)]

    def _shape_key(self, root: Node) -> Hashable:
        """Roots share a kernel only if they are certain to have the same shape."""
        return frozenset(self._leaves(root)), self._bounds.direct[root], root.collapsed

    def _siblings(self) -> dict[Node, list[Node]]:
        """For each value that changes from step to step, its products with fixed weights."""
        phase, found = self._bounds.phase, dict[Node, list[Node]]()
        for node in self._bounds.order:
            if node.op == "matmul" and phase[node.args[0]] > phase[node.args[1]] == Phase.ONCE:
                found.setdefault(node.args[0], []).append(node)
        return found

    def _name(self, node: Node, stem: str) -> str:
        if node not in self._names:
            fresh = stem if len(stem) <= _LONGEST_NAME else "part"
            self._names[node] = self._preferred.get(node) or self._namer.fresh(fresh)
        return self._names[node]

    def _identifier(self, node: Node) -> str:
        name = self._names[node]
        if name not in self._identifiers:
            plain = name if name.isidentifier() else self._namer.fresh(re.sub(r"[][]", "", name))
            self._identifiers[name] = plain
        return self._identifiers[name]

    def _atom(self, node: Node, siblings: dict[Node, list[Node]]) -> None:
        if node.op == "array":
            self._names[node] = node.attr.name
            return
        operands = operands_of(node)
        stems = [self._identifier(operand).removesuffix("_T") for operand in operands]
        inputs = tuple(self._names[operand] for operand in operands)
        steps = self._lists[self._bounds.phase[node]]
        if node.op == "size":
            self._names[node] = self._namer.fresh("size")
            steps.append(record.Size((self._names[node],), inputs, ordered(node.attr)))
        elif node.op == "transpose":
            steps.append(record.Transpose((self._name(node, f"{stems[0]}_T"),), inputs))
        elif node.op == "reshape":
            name = self._name(node, f"{stems[0]}_reshaped")
            steps.append(record.Reshape((name,), inputs, *self._extents(node.args[1:])))
        else:
            name, group = self._name(node, "_".join(stems)), siblings.get(node.args[0], [])
            for index, earlier in enumerate(steps if node in group else ()):
                if earlier.outputs[0] == self._names[group[0]]:
                    steps[index] = record.Product(
                        (*earlier.outputs, name), (*earlier.inputs, inputs[1])
                    )
                    return
            steps.append(record.Product((name,), inputs))

    def _extents(self, extents: Sequence[Node]) -> tuple[Code, tuple[str, ...]]:
        sizes = [node for node in topological(extents, is_atom) if node.op == "size"]
        plain = substitute(extents, {node: param(self._names[node], "int") for node in sizes})
        names = tuple(node.attr[0] for node in topological(plain) if node.op == "param")
        return Code(print_lambda(Expander().expand(plain), names)), names

    def _region(self, roots: list[Node]) -> None:
        leaves = self._leaves(roots[0])
        arrays = [self._names[leaf] for leaf in leaves if leaf.op != "size"]
        if set(arrays) <= set(self._draws):
            what = f"`{self._preferred[roots[0]]}`" if roots[0] in self._preferred else "an operand"
            message = f"{what} in `{self._cell.name}` reads no input, so it has no shape"
            raise error_at(self._cell.position, message)
        region = regions.between_cuts(
            self._cell,
            self._variant,
            {leaf: self._identifier(leaf) for leaf in leaves},
            {root: self._name(root, "part") for root in roots},
        )
        self._add_region(self._bounds.phase[roots[0]], region, arrays)

    def _add_region(self, phase: Phase, region: Declaration, arrays: list[str]) -> None:
        (variant,) = region.variants
        key = (region.inputs, region.params, region.outputs, variant.outputs, variant.domain)
        index, _ = self._found.setdefault(key, (len(self._found), region))
        outputs = tuple(output.name for output in region.outputs)
        self._lists[phase].append(record.Region(outputs, tuple(arrays), index))


def _dropped(output: Node) -> Axes:
    """The reduced axes along which an output no longer varies."""
    reduced = NO_AXES
    for node in topological([output], lambda node: is_atom(node) or node.op == "custom"):
        if node.op in REDUCTIONS:
            reduced = union(reduced, node.attr)
    return common(output.collapsed, reduced)
