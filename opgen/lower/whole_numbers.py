"""Keeps the arithmetic of indices exact where it starts from ints that no float can hold.

Indices are worked out in float64. A huge one is out of range however it is rounded, unless a
remainder or another huge one makes it small again. There, an int is the sum of two exact floats.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgen.derive.loops import Loop
from opgen.graph.axes import NO_AXES
from opgen.graph.node import NAN, ZERO, Node, Varies, apply, as_float, equal, make, number, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rebuild, topological
from opgen.spec.indices import is_whole_valued, wide

_EXACT = 2**53
_SMALL_FACTOR, _DIGIT, _LARGEST_MODULUS = 2**20, 2**16, 2**35
"""A residue times the first is exact. Two residues are multiplied by digits, up to that modulus."""
_CONVERSIONS = ("widen", "to_float")
_SUMS = ("add", "sub", "neg")


class _Parts(NamedTuple):
    high: Node
    low: Node


def with_exact_indices(roots: Sequence[Node]) -> list[Node]:
    order = topological(roots)
    if not any(node.kind == "int" and node.op in ("array", "param") for node in order):
        return list(roots)
    new = _Rewriter(order).new
    return [new[root] for root in roots]


def _is_lookup_of_ints(node: Node) -> bool:
    is_lookup = node.op == "reduce" and node.attr.how in ("load", "padded")
    return is_lookup and node.args[0].op in _CONVERSIONS and node.args[0].args[0].kind == "int"


def _digits(integers: Node) -> list[Node]:
    """Steps on whole arrays take them, as native kernels read an int as a float64."""
    shape = integers.collapsed
    loops = (Loop(how, NO_AXES, shape) for how in ("high_bits", "middle_bits", "low_bits"))
    return [make("reduce", (integers,), loop, collapsed=shape) for loop in loops]


def _joined(digits: Iterable[Node]) -> _Parts:
    high, middle, low = map(wide, digits)
    return _Parts(high + middle, low)


def _values(node: Node) -> tuple[Node, ...]:
    return node.args[node.op == "where" :]


class _Rewriter:
    def __init__(self, order: Sequence[Node]) -> None:
        self.new: dict[Node, Node] = {}
        self._parts: dict[Node, _Parts] = {}
        """Of the values that come from int inputs and params, and so may be of any size."""
        for node in order:
            self.new[node] = self._rewritten(node)
            if (parts := self._parts_of(node)) is not None:
                self._parts[node] = parts

    def _rewritten(self, node: Node) -> Node:
        args = [self.new[arg] for arg in node.args]
        is_open = [arg in self._parts for arg in node.args]
        if node.varies != Varies.PER_ELEMENT or not any(is_open):
            return rebuild(node, args)
        if node.op == "mod" and is_open[0] and is_whole_valued(node):
            modulus = wide(args[1])
            divisor = modulus if modulus.op == "number" else where(equal(modulus, 0), 1, modulus)
            found = apply("mod", self._residue(node.args[0], divisor), modulus)
            return found if node.kind == "wide" else apply("narrow", found)
        cancels = node.op in ("add", "sub") and node.kind == "wide" and all(is_open)
        if cancels or (node.op == "widen" and _is_lookup_of_ints(node.args[0])):
            parts = self._parts_of(node)
            if parts is not None and is_whole_valued(node):
                return parts.high + parts.low
        return rebuild(node, args)

    def _parts_of(self, node: Node) -> _Parts | None:
        if node.kind == "int" and node.op == "param":
            low = apply("low_bits", node)
            return _Parts(wide(node - low), wide(low))
        if node.kind == "int" and node.op == "array":
            return _joined(_digits(node))
        if _is_lookup_of_ints(node):
            table, *indices = (self.new[arg] for arg in node.args)
            return _joined(rebuild(node, [digit, *indices]) for digit in _digits(table.args[0]))
        if node.kind == "bool" or node.op not in PRIMITIVES:
            return None
        if not any(arg in self._parts for arg in _values(node)):
            return None
        if node.op not in (*_CONVERSIONS, *_SUMS, "where"):
            return _Parts(ZERO, wide(self.new[node]))
        own = (self._parts.get(arg) or (ZERO, wide(self.new[arg])) for arg in _values(node))
        return _Parts(*(self._alike(node, each) for each in zip(*own, strict=True)))

    def _alike(self, node: Node, values: Sequence[Node]) -> Node:
        """A conversion, a sum or a `where`, of other values."""
        if node.op in _CONVERSIONS:
            return values[0]
        return apply(node.op, *[self.new[arg] for arg in node.args[: node.op == "where"]], *values)

    def _residue(self, root: Node, modulus: Node) -> Node:
        """A number that is exact, and has the remainder of `root`."""

        def is_leaf(node: Node) -> bool:
            return node not in self._parts or node.op not in (*_CONVERSIONS, *_SUMS, "where", "mul")

        found: dict[Node, Node] = {}
        for node in topological([root], is_leaf):
            if is_leaf(node):
                found[node] = self._residue_of_leaf(node, modulus)
            elif node.op != "mul":
                found[node] = self._alike(node, [found[arg] for arg in _values(node)])
            else:
                a, b = sorted(node.args, key=self._is_small)
                reduced = apply("fmod", found[a], modulus)
                is_plain = self._is_small(b)
                found[node] = reduced * found[b] if is_plain else _times(reduced, found[b], modulus)
        return found[root]

    def _residue_of_leaf(self, node: Node, modulus: Node) -> Node:
        if node.op == "number" and _EXACT <= abs(node.attr) < _EXACT**2 and node.attr % 1 == 0:
            low = node.attr % _EXACT
            return apply("fmod", node.attr - low, modulus) + apply("fmod", number(low), modulus)
        if node not in self._parts:
            return self.new[node] if node.kind == "bool" else wide(self.new[node])
        high, low = self._parts[node]
        if high is ZERO:
            return where(abs(low) < _EXACT, apply("fmod", low, modulus), NAN)
        return apply("fmod", high, modulus) + low

    def _is_small(self, node: Node) -> bool:
        return abs(node.attr) <= _SMALL_FACTOR if node.op == "number" else node not in self._parts


def _times(a: Node, b: Node, modulus: Node) -> Node:
    """NaN where it would not be exact."""
    b = apply("fmod", as_float(b), modulus)
    low = apply("fmod", b, _DIGIT)
    by_digits = apply("fmod", a * ((b - low) / _DIGIT), modulus) * _DIGIT + a * low
    product = where(abs(modulus) < _LARGEST_MODULUS, by_digits, NAN)
    return apply("fmod", where(abs(a * b) < _EXACT, a * b, product), modulus)
