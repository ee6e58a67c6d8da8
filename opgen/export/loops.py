"""Prints one nest: as loops of C, or as the body of a CUDA kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from opgen.backends.literals import filled
from opgen.export import terms
from opgen.export.expressions import CPrinter
from opgen.export.nests import Nest, Store
from opgen.export.space import Space
from opgen.export.terms import Axes, converted
from opgen.graph.node import Node, Varies
from opgen.graph.walk import topological
from opgen.names import Namer

_IDENTITIES = {"sum": "0", "prod": "1", "max": "-INFINITY", "min": "INFINITY"}
_JOINS = {
    "sum": "{0} + {1}",
    "prod": "{0} * {1}",
    "max": "og_maximum({0}, {1})",
    "min": "og_minimum({0}, {1})",
}


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def counting(space: Space, axis: int, reverse: bool = False) -> str:
    """The head of a loop along one axis."""
    index, length = space.indices[axis].attr.code, space.lengths[axis].attr.code
    if reverse:
        return f"for (long long {index} = {length} - 1; {index} >= 0; {index}--)"
    return f"for (long long {index} = 0; {index} < {length}; {index}++)"


def block(heads: Sequence[str], lines: Sequence[str]) -> list[str]:
    """Loops that nest directly share one level of indentation."""
    return [*heads[:-1], " ".join([*heads[-1:], "{"]), *indented(lines), "}"]


class NestPrinter:
    def __init__(self, space: Space, nest: Nest, names: Mapping[Node, str], times: Axes) -> None:
        """`times` are the axes of the time loops around it."""
        self._space, self._nest, self._types = space, nest, space.dialect.types
        self._free: dict[Node, frozenset[int]] = {}
        self._names, self._known = names, dict[Node, str]()
        self._printer = CPrinter(space.dialect, Namer(space.namer.taken), names)
        self.sweeps: list[Axes] = []
        """The axes of each loop that the threads of a row share."""
        own = {*nest.parallel, *times}
        self._stores: dict[Axes, list[Store]] = {}
        for store in nest.stores:
            along = () if nest.serial or store.adds_if is not None else store.entry.attr.axes
            along = tuple(axis for axis in along if axis not in own)
            self._stores.setdefault(along, []).append(store)
        self.has_rows = any(self._stores) or any(not f.attr.is_product for f in nest.folds)
        """Whether, in CUDA, several threads may share a row."""
        self._is_shared = self.has_rows and space.dialect.is_cuda

    def lines(self) -> list[str]:
        nest, space = self._nest, self._space
        work = self._row()
        if not space.dialect.is_cuda:
            axes = self._in_memory_order((*nest.parallel, *nest.serial))
            return block(
                [counting(space, a, nest.reverse and a in nest.serial) for a in axes], work
            )
        if nest.serial:
            work = block([counting(space, axis, nest.reverse) for axis in nest.serial], work)
        side = "y" if self.has_rows else "x"
        first = f"blockIdx.x * (long long)blockDim.{side} + threadIdx.{side}"
        step = f"gridDim.x * (long long)blockDim.{side}"
        return self._strided(self._in_memory_order(nest.parallel), first, step, work)

    def _axes(self, node: Node) -> frozenset[int]:
        return terms.free_axes(node, self._free)

    def _in_memory_order(self, axes: Axes) -> Axes:
        own = self._nest.stores[0].entry.attr.axes
        return (*(axis for axis in axes if axis not in own), *(a for a in own if a in axes))

    def _strided(self, axes: Axes, first: str, step: str, lines: Sequence[str]) -> list[str]:
        """A loop over the points of some axes that threads divide among them."""
        space, text, indices = self._space, self._printer.expression, []
        item = space.indices[axes[0]].attr.code if len(axes) == 1 else "item"
        for place, axis in enumerate(axes if len(axes) > 1 else ()):
            index = terms.variable(item)
            if (inner := space.count(axes[place + 1 :])) is not terms.ONE:
                index = terms.exactly("div", index, inner)
            if place:
                index = terms.exactly("remainder", index, space.lengths[axis])
            indices.append(
                f"const long long {text(space.indices[axis]).code} = {text(index).code};"
            )
        start, end = f"for (long long {item} = {first};", text(space.count(axes)).code
        head = filled([start, f"{item} < {end}; {item} += {step})"], "", " " * 8)
        return block(head, [*indices, *lines])

    def _row(self) -> list[str]:
        lines, waiting = [], self._nest.folds
        while waiting:
            unknown = set(waiting)
            ready = [f for f in waiting if unknown.isdisjoint(topological(f.args))]
            ready = [fold for fold in ready if fold.attr.axes == ready[0].attr.axes]
            lines += self._reduce(ready)
            waiting = [fold for fold in waiting if fold not in ready]
        for axes, stores in sorted(self._stores.items(), key=lambda item: len(item[0])):
            lines += self._store(axes, stores)
        return lines

    def _reduce(self, folds: Sequence[Node]) -> list[str]:
        """Totals are kept in double."""
        name = self._printer.local_name
        totals = {fold: self._printer.namer.numbered(fold.attr.how) for fold in folds}

        def added(codes: Sequence[str]) -> list[str]:
            return [
                f"{total} += {code};"
                if fold.attr.how == "sum"
                else f"{total} = {_JOINS[fold.attr.how].format(total, f'({code})')};"
                for (fold, total), code in zip(totals.items(), codes, strict=True)
            ]

        lines = [f"double {total} = {_IDENTITIES[f.attr.how]};" for f, total in totals.items()]
        lines += self._sweep(folds[0].attr.axes, [fold.args[0] for fold in folds], added)
        for fold, total in totals.items():
            if self._is_shared:
                join = _JOINS[fold.attr.how].format("a", "b")
                total = f"og_across_row({total}, [](double a, double b) {{ return {join}; }})"
            self._known[fold] = name(self._names.get(fold, f"row_{fold.attr.how}"))
            lines.append(f"const {self._types['float']} {self._known[fold]} = {total};")
        return lines

    def _store(self, axes: Axes, stores: Sequence[Store]) -> list[str]:
        roots = []
        for entry, value, adds_if, _ in stores:
            value = value if value.kind == "float" else converted(value, entry.kind)
            roots += [entry.args[0], value, terms.ONE if adds_if is None else adds_if]

        def stored(codes: Sequence[str]) -> list[str]:
            lines = []
            for n, (entry, _, adds_if, keeps_larger) in enumerate(stores):
                offset, value, condition = codes[3 * n : 3 * n + 3]
                target = f"{entry.attr.name}[{offset}]"
                if keeps_larger:
                    larger = _JOINS["max"].format(target, f"({value})")
                    lines.append(f"if ({condition}) {target} = {larger};")
                elif adds_if is not None:
                    lines.append(f"if ({condition}) {target} += {value};")
                else:
                    once = "if (threadIdx.x == 0) " * (self._is_shared and not axes)
                    lines.append(f"{once}{target} = {value};")
            return lines

        if axes:
            return self._sweep(axes, roots, stored)
        lines, codes = self._statements(roots, self._known)
        return [*lines, *stored(codes)]

    def _sweep(
        self, axes: Axes, roots: Sequence[Node], use: Callable[[Sequence[str]], list[str]]
    ) -> list[str]:
        """What is the same along the whole sweep comes before it."""

        def is_fixed(node: Node) -> bool:
            return self._axes(node).isdisjoint(axes)

        fixed = [
            node
            for node in topological(roots, is_fixed)
            if is_fixed(node) and node not in self._known and self._is_work(node)
        ]
        before, codes = self._statements(fixed, self._known)
        for node, code in zip(fixed, codes, strict=True):
            if node not in self._known:
                self._known[node] = self._printer.temporary(self._names.get(node))
                before.append(f"const {self._types[node.kind]} {self._known[node]} = {code};")
        inside, codes = self._statements(roots, dict(self._known))
        inside += use(codes)
        self.sweeps.append(axes)
        if self._is_shared:
            return before + self._strided(axes, "threadIdx.x", "blockDim.x", inside)
        return before + block([counting(self._space, axis) for axis in axes], inside)

    def _is_work(self, node: Node) -> bool:
        is_converted = node.op == "to_float" and node.args[0].op == "variable"
        is_plain = node.op == "variable" or node.varies == Varies.NEVER or is_converted
        return node.kind != "int" and not is_plain

    def _statements(
        self, roots: Sequence[Node], known: dict[Node, str]
    ) -> tuple[list[str], list[str]]:
        """Lines, whose values join `known`, and an expression for each root."""

        def given(node: Node) -> str | None:
            return node.attr.code if node.op == "variable" else known.get(node)

        steps, codes = self._printer.statements(roots, given)
        known |= {step.node: step.name for step in steps}
        return [f"const {self._types[n.kind]} {name} = {code};" for n, name, code in steps], codes
