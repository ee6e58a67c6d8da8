"""The one node type: immutable and interned, so equal subexpressions are the same object.

| op | args | attr |
| --- | --- | --- |
| a row of `PRIMITIVES` | its operands | None |
| `number` | | a `Fraction` |
| `array` | | an `ArrayInfo` |
| `param` | | (name, kind) |
| `sum`, `mean`, `max`, `min`, `prod`, `size` | the operand | `Axes` |
| `pick` | the operand, the index | `Axes` |
| `cumsum`, `cummax` | the operand; for `cumsum` perhaps a level, see `running` | `Axes` |
| `position` | | its axis, and the axes that it does not vary along |
| `length`, `load`, `spread`, `previous`, `scan`, `part` | see `opgen.graph.indexing` | |
| `custom`, `result`, `grad`, `hold` | see `opgen.graph.custom` | |
| `reduce`, `count`, `first` | see `opgen.derive.loops` | |

Nodes hash by identity, so never let the order of a `set` of nodes reach the output.
"""

from __future__ import annotations

import enum
import functools
import operator
import weakref
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Union

from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, common, union

# `float` is the op's compute type; `wide` is float64 whatever that is.
Kind = Literal["float", "wide", "int", "bool"]
Operand = Union["Node", int, Fraction]

COMPARISONS = frozenset(["lt", "le", "gt", "ge", "eq", "ne"])
REDUCTIONS = frozenset(["sum", "mean", "max", "min", "prod", "pick"])
RUNNING = frozenset(["cumsum", "cummax"])
_LOGICAL = frozenset(["and", "or", "not", "rarely"])
_CLOSED_OVER_INTS = frozenset(["add", "sub", "mul", "neg", "low_bits"])
_CONVERSIONS: dict[str, Kind] = {"to_float": "float", "widen": "wide", "narrow": "float"}
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
}
_MAX_FOLDED_BITS = 8192


class Varies(enum.IntEnum):
    NEVER = 0
    PER_CALL = 1
    PER_ELEMENT = 2


class ArrayInfo(NamedTuple):
    name: str
    kind: Kind
    collapsed: Axes


class Node:
    """A value in a formula. Build nodes with `apply`, the leaf functions and the operators."""

    __slots__ = ("__weakref__", "args", "attr", "collapsed", "kind", "op", "varies")
    op: str
    args: tuple[Node, ...]
    attr: Any
    kind: Kind
    varies: Varies
    collapsed: Axes
    """The axes along which the value is known not to vary."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("nodes are immutable")

    def __repr__(self) -> str:
        return _describe(self, depth=6)

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value; compare it with `is`")

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Node:
        return apply("pow", self, other)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("gt", self, other)

    def __ge__(self, other: Operand) -> Node:
        return apply("ge", self, other)

    def __and__(self, other: Node) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Node) -> Node:
        return apply("or", self, other)

    def __invert__(self) -> Node:
        return apply("not", self)


_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


def make(
    op: str,
    args: tuple[Node, ...] = (),
    attr: Hashable = None,
    kind: Kind = "float",
    *,
    varies: Varies | None = None,
    collapsed: Axes | None = None,
) -> Node:
    """Intern a node as it is given. By default it varies wherever one of its arguments does."""
    # Keyed by id, so that the table keeps no argument alive and a dead chain is freed at once.
    key = (op, tuple(map(id, args)), attr)
    node = _interned.get(key)
    if node is None:
        if varies is None:
            varies = max((arg.varies for arg in args), default=Varies.NEVER)
        if collapsed is None:
            collapsed = functools.reduce(common, (arg.collapsed for arg in args), ALL_AXES)
        node = Node()
        fields = {"op": op, "args": args, "attr": attr, "kind": kind}
        for name, value in {**fields, "varies": varies, "collapsed": collapsed}.items():
            object.__setattr__(node, name, value)
        _interned[key] = node
    return node


def number(value: int | Fraction) -> Node:
    return make("number", attr=Fraction(value))


def array(name: str, kind: Kind = "float", collapsed: Axes = NO_AXES) -> Node:
    info = ArrayInfo(name, kind, collapsed)
    return make("array", (), info, kind, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def param(name: str, kind: Kind = "float") -> Node:
    return make("param", (), (name, kind), kind, varies=Varies.PER_CALL)


def reduction(op: str, operand: Node, axes: Axes, index: Node | None = None) -> Node:
    """One of `REDUCTIONS`, with NumPy's meaning and the reduced axes kept. `pick` takes `index`."""
    args = (as_float(operand),) if index is None else (as_float(operand), index)
    collapsed = union(functools.reduce(common, (arg.collapsed for arg in args)), axes)
    return make(op, args, axes, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def running(op: str, axes: Axes, *operands: Node) -> Node:
    """One of `RUNNING`, along one axis. Only the compiler makes a `cummax`, and holds it constant.

    Given a level m as well, `cumsum` weighs entry j by exp(min(m[j] - m[i], 0)) in result i.
    """
    return make(op, tuple(map(as_float, operands)), axes, varies=Varies.PER_ELEMENT)


def size(operand: Node, axes: Axes) -> Node:
    return make("size", (operand,), axes, "int", varies=Varies.PER_CALL, collapsed=ALL_AXES)


def position(axes: Axes, over: Axes) -> Node:
    """0, 1, 2, ... along one axis, at each point of the frame less `over`."""
    return make("position", (), (axes, over), varies=Varies.PER_ELEMENT, collapsed=over)


ZERO, ONE = number(0), number(1)
TRUE, FALSE = make("true", kind="bool"), make("false", kind="bool")
PI, EULER, INF, NAN = (make(name) for name in ("pi", "euler", "inf", "nan"))


def apply(op: str, *operands: Operand) -> Node:
    """Apply a primitive, converting kinds as NumPy would.

    Only folds that hold for every float are made (`x * 1`, never `x * 0` or `x / x`).
    """
    args = tuple(arg if isinstance(arg, Node) else number(arg) for arg in operands)
    args, kind = _coerce(op, args)
    folded = _fold(op, args, kind)
    return make(op, args, kind=kind) if folded is None else folded


def where(condition: Node, taken: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, taken, otherwise)


def equal(a: Operand, b: Operand) -> Node:
    return apply("eq", a, b)


def as_float(node: Node) -> Node:
    return node if node.kind in ("float", "wide") else apply("to_float", node)


def as_bool(node: Node) -> Node:
    return node if node.kind == "bool" else apply("ne", node, 0)


def is_whole(node: Node) -> bool:
    return node.op == "number" and node.attr.denominator == 1


def _coerce(op: str, args: tuple[Node, ...]) -> tuple[tuple[Node, ...], Kind]:
    if op in _CONVERSIONS:
        return args, _CONVERSIONS[op]
    if op in _LOGICAL:
        return tuple(map(as_bool, args)), "bool"
    condition = (as_bool(args[0]),) if op == "where" else ()
    values = args[len(condition) :]
    kinds = [value.kind for value in values]
    kind: Kind = "float"
    if op == "where" and kinds == ["bool", "bool"]:
        kind = "bool"
    elif (
        (op in _CLOSED_OVER_INTS or op in COMPARISONS or op == "where")
        and "int" in kinds
        and all(v.kind == "int" or (is_whole(v) and abs(v.attr) < 2**53) for v in values)
    ):
        kind = "int"
    elif "wide" in kinds:
        kind = "wide"
        values = tuple(apply("widen", as_float(value)) for value in values)
    else:
        values = tuple(map(as_float, values))
    return condition + values, "bool" if op in COMPARISONS else kind


def _fold(op: str, args: tuple[Node, ...], kind: Kind) -> Node | None:
    if args and all(arg.op == "number" for arg in args):
        value = _fold_numbers(op, [arg.attr for arg in args])
        if value is not None:
            return number(value)
    match op, args:
        case ("add", (a, b)) if ZERO in (a, b):
            return b if a is ZERO else a
        case ("mul" | "gate", (a, b)) if ONE in (a, b):
            return b if a is ONE else a
        case ("gate", (a, _)) if a is ZERO:
            return a
        case ("sub", (a, b)) if b is ZERO:
            return a
        case ("div" | "pow", (a, b)) if b is ONE:
            return a
        case ("neg" | "not", (a,)) if a.op == op:
            return a.args[0]
        case ("abs", (a,)) if a.op in ("neg", "abs"):
            return abs(a.args[0])
        case ("not", (a,)) if a in (TRUE, FALSE):
            return TRUE if a is FALSE else FALSE
        case ("and" | "or", (a, b)):
            neutral, decisive = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
            if decisive in (a, b):
                return decisive
            if a is b or neutral in (a, b):
                return b if a is neutral else a
        case ("where", (condition, a, b)) if condition in (TRUE, FALSE) or a is b:
            return b if condition is FALSE else a
        case ("where", (condition, a, b)) if kind == "bool" and {a, b} & {TRUE, FALSE}:
            if b in (TRUE, FALSE):
                return condition & a if b is FALSE else ~condition | a
            return ~condition & b if a is FALSE else condition | b
        case ("stop_gradient", (a,)) if a.op == "number":
            return a
        case ("to_float", (a,)) if a in (TRUE, FALSE):
            return ONE if a is TRUE else ZERO
        case (_, (a,)) if op in _CONVERSIONS:
            # A constant has no precision of its own: it is printed in that of its user.
            if a.kind == kind or (a.varies == Varies.NEVER and a.kind == "float"):
                return a
    return None


def _fold_numbers(op: str, values: list[Fraction]) -> Fraction | None:
    bits = [max(v.numerator.bit_length(), v.denominator.bit_length()) for v in values]
    if op == "pow":
        base, exponent = values
        if base == 1:
            return base
        exact = exponent.denominator == 1 and (base != 0 or exponent >= 0)
        small = bits[0] * abs(exponent) <= _MAX_FOLDED_BITS
        return base**exponent.numerator if exact and small else None
    if op not in _FOLDS or (op == "div" and values[1] == 0) or sum(bits) > _MAX_FOLDED_BITS:
        return None
    return _FOLDS[op](*values)


def _describe(node: Node, depth: int) -> str:
    if node.op == "number":
        return str(node.attr)
    if node.op in ("array", "param"):
        return str(node.attr[0])
    if not node.args:
        return node.op
    if depth == 0:
        return "..."
    return f"{node.op}({', '.join(_describe(arg, depth - 1) for arg in node.args)})"
