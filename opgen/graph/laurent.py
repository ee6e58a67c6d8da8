"""The Laurent series of a formula in one input, whose coefficients are formulas in the others."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from opgen.graph.axes import NO_AXES, covers, ordered
from opgen.graph.indexing import shaped_like
from opgen.graph.node import ONE, ZERO, Node, apply, is_whole, reduction, size, where
from opgen.graph.partials import add
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.symbolic import partials_of
from opgen.graph.walk import arrays_in, topological
from opgen.graph.zeros import KINKS, MOST_AXES, Zeros

_HIGHEST_POWER = 10
_MOST_COEFFICIENTS = 3000
_MOST_DEPTH = 80  # Each level takes several of the 1,000 frames that Python allows.
_SUMS = ("sum", "mean")
_LINEAR = ("add", "sub", "neg", *_SUMS)
_SINGULAR_AT_ZERO = ("log", "log2", "log10", "sqrt", "cbrt", "pow", "lgamma", "polygamma")


class NoSeries(Exception):
    """The formula has a kink, a branch point or an essential singularity, or is too large."""


class Laurent:
    """Of the parts of some written formulas, in powers of `variable - centre`.

    Conditions stay as they are.
    """

    def __init__(self, roots: Sequence[Node], variable: Node, centre: Node) -> None:
        self._variable, self.gap = variable, variable - centre
        self._known = {(variable, 0): centre, (variable, 1): ONE}
        self._begun: set[tuple[Node, int]] = set()
        self._moves = functools.cache(lambda node: variable in topological([node], _is_fixed))
        self._lowest = functools.cache(self._find_lowest)
        order, depths = topological(roots), dict[Node, int]()
        for node in order:
            depths[node] = 1 + max((depths[arg] for arg in node.args), default=0)
        axes = NO_AXES.union(*(node.attr for node in order if node.op in _SUMS))
        if len(axes) > MOST_AXES or max(depths.values()) > _MOST_DEPTH:
            raise NoSeries
        self._zeros = Zeros([node for node in order if not self._moves(node)], ordered(axes))

    def has_pole(self, node: Node) -> bool:
        return self._lowest(node, 0) < 0

    def terms(self, root: Node, count: int) -> list[Node]:
        """The first coefficients."""
        if self.has_pole(root):
            raise NoSeries
        return [self._at(root, power) for power in range(count)]

    def drifts(self, root: Node) -> Iterator[Node]:
        """How far each function's operand has moved from the centre, as a share of about the
        distance at which its own series stops converging."""
        for node in topological([root], lambda node: not self._moves(node)):
            if not self._moves(node) or node.op in (*_LINEAR, "mul", "gate", "where"):
                continue
            if (plain := self._as_arithmetic(node)) is not node:
                yield from self.drifts(plain)
                # A high power, like a function, has terms beyond those that are looked at.
                if not (node.op == "pow" and is_whole(node.args[1]) and node.args[1].attr > 2):
                    continue
            is_relative = plain is node and node.op in ("div", *_SINGULAR_AT_ZERO)
            for arg in filter(self._moves, node.args[node.op == "div" :]):
                low = self._lowest(arg) if node.op == "div" else 0
                start, *later = (self._at(arg, low + k) for k in range(3))
                while {*later} == {ZERO} and len(later) < _HIGHEST_POWER:
                    later.append(self._at(arg, low + len(later) + 1))
                steps = ((abs(x), k) for k, x in enumerate(later, 1) if x is not ZERO)
                moved = _dot((x, abs(self.gap) ** k) for x, k in steps)
                if moved is not ZERO:
                    yield moved / abs(start) if is_relative else moved

    def _at(self, node: Node, power: int) -> Node:
        if (key := (node, power)) not in self._known:
            # At a branch point, such as a root's, a coefficient is needed to find itself.
            if key in self._begun or len(self._begun) > _MOST_COEFFICIENTS:
                raise NoSeries
            self._begun.add(key)
            found = self._find(node, power)
            if (is_zero := found is ZERO or self._zeros.is_zero(found)) is None:
                raise NoSeries
            self._known[key] = ZERO if is_zero else found
        return self._known[key]

    def _find_lowest(self, node: Node, most: int = _HIGHEST_POWER) -> int:
        """The power of its first term, or `most` if that is less."""
        powers = range(self._bound(node), most)
        return next((power for power in powers if self._at(node, power) is not ZERO), most)

    def _bound(self, node: Node) -> int:
        """No term has a lower power."""
        if not node.args or not self._moves(node):
            return 0
        if (plain := self._as_arithmetic(node)) is not node:
            return self._bound(plain)
        if node.op in (*_LINEAR, "where"):
            return min(self._lowest(arg, 0) for arg in node.args[node.op == "where" :])
        if node.op in ("mul", "div"):
            # A factor's first term may be the very one that is sought, as in the slope of `tan`.
            a, b = node.args
            other = self._lowest(b, 0) if node.op == "mul" else -self._lowest(b)
            return self._lowest(a, 0) + other
        is_function = node.op in PRIMITIVES and node.op not in (*KINKS, "stop_gradient")
        if not is_function or any(map(self.has_pole, node.args)):
            raise NoSeries
        return 0

    def _as_arithmetic(self, node: Node) -> Node:
        """Only arithmetic can take in a pole, or give one."""
        if node.op == "gate":
            return apply("mul", *node.args)
        if node.op != "pow":
            return node
        base, exponent = node.args
        if is_whole(exponent) and abs(exponent.attr) < _HIGHEST_POWER:
            product = functools.reduce(Node.__mul__, [base] * abs(int(exponent.attr)), ONE)
            return product if exponent.attr > 0 else 1 / product
        return apply("exp", exponent * apply("log", base)) if self._moves(exponent) else node

    def _find(self, node: Node, power: int) -> Node:
        if not node.args or not self._moves(node):
            return node if power == 0 else ZERO
        if (plain := self._as_arithmetic(node)) is not node:
            return self._at(plain, power)
        if power < self._bound(node):
            return ZERO
        at, (a, b) = self._at, (node.args[0], node.args[-1])
        match node.op:
            case "neg":
                return -at(a, power)
            case "add" | "sub":
                return add(at(a, power), at(b, power) if node.op == "add" else -at(b, power))
            case "sum" | "mean":
                return self._summed(node, at(a, power))
            case "where":
                return where(a, at(node.args[1], power), at(b, power))
            case "mul":
                powers = range(self._lowest(a, 0), power - self._lowest(b, 0) + 1)
                return _dot((at(a, k), at(b, power - k)) for k in powers)
            case "div":
                if (low := self._lowest(b)) == _HIGHEST_POWER:
                    raise NoSeries
                powers = range(self._bound(node), power)
                known = _dot((at(node, k), at(b, power + low - k)) for k in powers)
                return add(at(a, power + low), -known) / at(b, low)
        return self._of_function(node, power)

    def _summed(self, total: Node, term: Node) -> Node:
        """A reduction acts on its operand's own shape, which the coefficient may lack."""
        (operand,), axes = total.args, total.attr
        if not covers(self._variable.collapsed, axes):
            raise NoSeries
        if covers(term.collapsed, axes):
            return term if total.op == "mean" or term is ZERO else term * size(operand, axes)
        is_whole_row = {*arrays_in(operand)} <= {*arrays_in(term), self._variable}
        return reduction(total.op, term if is_whole_row else shaped_like(term, operand), axes)

    def _of_function(self, node: Node, power: int) -> Node:
        """By the chain rule, each coefficient follows from earlier ones of the partials."""
        if power == 0:
            return apply(node.op, *(self._at(arg, 0) for arg in node.args))
        terms = []
        for arg, partial in zip(node.args, partials_of(node), strict=True):
            if self._moves(arg):
                steps = [k for k in range(power, 0, -1) if self._at(arg, k) is not ZERO]
                # No more than these need: functions that are each other's partials would never end.
                slopes = self.terms(partial, power - steps[-1] + 1 if steps else 0)
                terms += [(k * self._at(arg, k), slopes[power - k]) for k in steps]
        return _dot(terms) / power


def _is_fixed(node: Node) -> bool:
    return node.kind in ("bool", "int")


def _dot(pairs: Iterable[tuple[Node, Node]]) -> Node:
    return functools.reduce(add, (a * b for a, b in pairs if ZERO not in (a, b)), ZERO)
