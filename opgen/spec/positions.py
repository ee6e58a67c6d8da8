"""The functions that tell the entries along an axis apart."""

from __future__ import annotations

from opgen.graph.axes import Axes
from opgen.graph.node import (
    Node,
    apply,
    equal,
    is_whole,
    number,
    position,
    reduction,
    running,
    where,
)
from opgen.spec.functions import Function, bind, index_of, one_axis
from opgen.spec.limits import LIST_LENGTH
from opgen.spec.scope import Scope
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, as_node


def position_along(scope: Scope, axes: Axes, call: Expr) -> Node:
    frame = frozenset(scope.op.frame)
    return position(
        one_axis(axes, call), frame - axes if axes <= frame else frozenset(scope.op.axes.uncounted)
    )


def _cumulative(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "axis"), 2)
    operand, axes = scope.node(bound["x"]), one_axis(scope.axes(bound["axis"]), call)
    axes = scope.op.axes.along(operand, axes)
    if call.value == "cumsum":
        return running("cumsum", axes, operand)
    return apply("log", running("cumsum", axes, apply("exp", operand)))


def _position(scope: Scope, call: Expr) -> Node:
    axes = one_axis(scope.axes(bind(call, ("axis",), 1)["axis"]), call)
    (axis,) = axes
    is_named = isinstance(axis, str) and axis in scope.op.axes.named
    return scope.place_along(str(axis), call) if is_named else position_along(scope, axes, call)


def _one_hot(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("index", "axis"), 2)
    index, axes = index_of(scope, bound["index"]), scope.axes(bound["axis"])
    places = position_along(scope, axes, call)
    # Through `pick`, an index that is not on the axis is refused, or on a device gives NaN.
    picked = reduction("pick", places, axes, index)
    return where(equal(places, picked), 1, 0 * picked)


def _fixed_axis(scope: Scope, call: Expr, axis: Expr) -> tuple[Axes, int]:
    formula = scope.op.lengths.get(axis.value) if axis.form == "name" else None
    length = None if formula is None else scope.node(formula.expr)
    if length is None or not is_whole(length) or not 1 <= length.attr <= LIST_LENGTH:
        advice = f"Give it under `lengths`, as a number from 1 to {LIST_LENGTH}."
        raise axis.problem(f"`{call.value}` needs a named axis of constant length", advice)
    return scope.axes(axis), int(length.attr)


def _unstack(scope: Scope, call: Expr) -> Meaning:
    bound = bind(call, ("x", "axis"), 2)
    operand, (axes, length) = scope.node(bound["x"]), _fixed_axis(scope, call, bound["axis"])
    return tuple(reduction("pick", operand, axes, number(index)) for index in range(length))


def _stack(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("values", "axis"), 2)
    values, (axes, length) = scope.meaning(bound["values"]), _fixed_axis(scope, call, bound["axis"])
    if not isinstance(values, tuple) or len(values) != length:
        raise bound["values"].problem(f"`stack` needs a tuple of {length} values for this axis")
    *first, result = (as_node(value, bound["values"]) for value in values)
    places = position_along(scope, axes, call)
    for index, value in reversed(list(enumerate(first))):
        result = where(equal(places, index), value, result)
    return result


FUNCTIONS: dict[str, Function] = {
    "cumsum": _cumulative,
    "logcumsumexp": _cumulative,
    "position": _position,
    "one_hot": _one_hot,
    "unstack": _unstack,
    "stack": _stack,
}
