"""The functions that tell the entries along an axis apart."""

from __future__ import annotations

from opgen.graph import indexing
from opgen.graph.axes import Axes, covers
from opgen.graph.indexing import Time
from opgen.graph.node import (
    INF,
    ONE,
    Node,
    apply,
    as_float,
    equal,
    position,
    reduction,
    running,
    size,
    where,
)
from opgen.spec.functions import Function, bind, index_of, one_axis
from opgen.spec.scope import Scope
from opgen.spec.subscripts import axis_of
from opgen.spec.syntax import Expr


def position_along(scope: Scope, axes: Axes, call: Expr) -> Node:
    frame = frozenset(scope.op.frame)
    return position(
        one_axis(axes, call), frame - axes if axes <= frame else frozenset(scope.op.axes.uncounted)
    )


def _along_one(scope: Scope, call: Expr) -> tuple[Node, Axes]:
    bound = bind(call, ("x", "axis"), 2)
    operand = scope.node(bound["x"])
    axes = one_axis(scope.axes(bound["axis"], operand), call)
    return as_float(operand), scope.op.axes.along(operand, axes)


def _cumulative(scope: Scope, call: Expr) -> Node:
    operand, axes = _along_one(scope, call)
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


def _running_fold(scope: Scope, call: Expr) -> Node:
    """`cumprod` and `cummax`, as recurrences: so zeros and ties need no care of their own."""
    operand, axes = _along_one(scope, call)
    if covers(operand.collapsed, axes):
        return operand
    (axis,) = axes
    if isinstance(axis, int) and scope.op.axes.is_used:
        # A state lies along slices, of which a number could mean several.
        axes = frozenset([axis_of(scope, operand, axis, call)])
    before = indexing.previous(f"{call.value} {scope.fresh()}", operand.collapsed)
    if call.value == "cummax":
        step, start = where((operand >= before) | ~equal(operand, operand), operand, before), -INF
    else:
        factor = operand
        if not axes <= {*scope.op.frame} or scope.op.axes.is_implicit:
            # An operand that is broadcast along the axis counts once.
            factor = where(
                position(axes, operand.collapsed - axes) < size(operand, axes), operand, 1
            )
        step, start = before * factor, ONE
    result = indexing.part(indexing.scan([before, step, start], Time(axes, False)), 0)
    # A state fills the frame, along whose unnamed axes the operand may be broadcast.
    result = indexing.shaped_like(result, operand)
    scope.orders.note(result, scope.orders.of(operand))
    return result


def _place_of_extreme(scope: Scope, call: Expr) -> Node:
    """As in NumPy: the first of several, and a NaN before any number."""
    operand, axes = _along_one(scope, call)
    scope.layouts.step.reduces = True
    held = apply("stop_gradient", as_float(operand))
    is_extreme = equal(held, reduction(call.value[3:], held, axes)) | ~equal(held, held)
    place = indexing.shaped_like(position(axes, operand.collapsed - axes), held)
    places = where(is_extreme, place, indexing.length(axes))
    return apply("stop_gradient", reduction("min", places, axes))


FUNCTIONS: dict[str, Function] = {
    "cumsum": _cumulative,
    "logcumsumexp": _cumulative,
    "position": _position,
    "one_hot": _one_hot,
    **dict.fromkeys(["cumprod", "cummax"], _running_fold),
    **dict.fromkeys(["argmax", "argmin"], _place_of_extreme),
}
