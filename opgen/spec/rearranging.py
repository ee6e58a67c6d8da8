"""`concat`, `chunk`, `split`, `roll`, `flip` and `pad`: shorthand for subscripts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opgen.graph import indexing
from opgen.graph.node import NAN, ZERO, Node, apply, as_float, equal, is_whole, number, where
from opgen.spec import limits
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.functions import Function, bind
from opgen.spec.indices import FOLDED, bound_of_slice, exact, wide
from opgen.spec.problems import listed
from opgen.spec.scope import Scope
from opgen.spec.subscripts import along_slice, fixed, items_of, length_of, require_all_axes
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, Text, as_node

_PAD_MODES = {"edge": "clamp", "replicate": "clamp", "circular": "wrap"} | {k: k for k in FOLDED}


def axis_of(scope: Scope, operand: Node, written: Expr | int, call: Expr) -> str:
    """One of the operand's own axes, by its name or by its number among them."""
    scope.require_frame(call)
    axes, order = scope.op.axes, scope.orders.of(operand)
    require_all_axes(scope, operand)
    if isinstance(written, Expr) and written.form == "name" and written.value in axes.named:
        if found := [axis for axis in order if axes.family(axis) == written.value]:
            return found[0]
        raise written.problem(f"an operand of `{call.value}` has no axis `{written.value}`")
    node = number(written) if isinstance(written, int) else scope.meaning(written)
    if not isinstance(node, Node) or not is_whole(node):
        raise call.problem(f"`{call.value}` takes one axis, by its name or its number")
    side = order if node.attr >= 0 else order[::-1]
    steps = int(node.attr if node.attr >= 0 else -node.attr - 1)
    named = side[: side.index(ELLIPSIS)] if ELLIPSIS in side else side
    if steps < len(named):
        return named[steps]
    if axes.is_implicit and ELLIPSIS in side and steps < limits.AXES:
        short = steps + 1 - len(named)
        axes.name_ends(*((short, 0) if node.attr >= 0 else (0, short)))
    shown = ", ".join(map(axes.family, order))
    raise call.problem(f"the axis {node.attr} is not one of the named axes among [{shown}]")


def _moved(scope: Scope, operand: Node, axis: str, index: Node) -> Node:
    """The operand at `index`, which runs along the axis or a slice of it."""
    result, order = indexing.load(operand, {axis: exact(index)}), scope.orders.of(operand)
    placed = tuple(new for a in order for new in (scope.orders.of(index) if a == axis else [a]))
    scope.orders.note(result, placed, scope.orders.removed_from(operand))
    scope.op.axes.is_used = True
    return result


def _concat(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("arrays", "axis"), 1)
    values = scope.meaning(bound["arrays"])
    if not isinstance(values, tuple) or not values:
        raise bound["arrays"].problem(f"write `{call.value}((a, b), axis)`")
    parts = [as_node(value, bound["arrays"]) for value in values]
    own = [axis_of(scope, part, bound.get("axis", 0), call) for part in parts]
    if len(set(map(scope.op.axes.family, own))) > 1:
        raise call.problem("these are not the same axis in every operand", "Give it by its name.")
    edges = [ZERO, *itertools.accumulate(map(length_of, own))]
    place = along_slice(scope, own[0], edges[-1], call, f"the result of {call.value}")
    *first, result = (
        _moved(scope, part, axis, place - start)
        for part, axis, start in zip(parts, own, edges, strict=False)
    )
    for piece, end in zip(first[::-1], edges[-2::-1], strict=False):
        result = where(place < end, piece, result)
    return result


def _pieces(scope: Scope, operand: Node, axis: str, edges: Sequence[Node], call: Expr) -> Meaning:
    pieces = []
    for count, (start, end) in enumerate(zip(edges, edges[1:], strict=False)):
        text = f"piece {count} of {call.value}"
        place = along_slice(scope, axis, end - start, call, text, count)
        pieces.append(_moved(scope, operand, axis, place + start))
    return tuple(pieces)


def _count(scope: Scope, written: Expr) -> int:
    count = scope.node(written)
    if not is_whole(count) or not 1 <= count.attr <= limits.PIECES:
        raise written.problem(f"the number of pieces must be a number from 1 to {limits.PIECES}")
    return int(count.attr)


def _chunk(scope: Scope, call: Expr) -> Meaning:
    """As in PyTorch, the last pieces are shorter if the axis does not divide."""
    bound = bind(call, ("x", "chunks", "axis"), 2)
    operand, count = scope.node(bound["x"]), _count(scope, bound["chunks"])
    axis = axis_of(scope, operand, bound.get("axis", 0), call)
    length = as_float(length_of(axis))
    size = apply("ceil", length / count)
    inner = (apply("minimum", n * size, length) for n in range(1, count))
    return _pieces(scope, operand, axis, [ZERO, *inner, length], call)


def _split(scope: Scope, call: Expr) -> Meaning:
    """As in NumPy: into so many equal pieces, or at these positions. PyTorch gives sizes."""
    bound = bind(call, ("x", "sections", "axis"), 2)
    operand, sections = scope.node(bound["x"]), bound["sections"]
    axis = axis_of(scope, operand, bound.get("axis", 0), call)
    length = as_float(length_of(axis))
    if call.library in ("torch", "method"):
        if sections.form != "tuple":
            advice = "List the sizes, or write `chunk(x, 2, axis)` for two halves."
            raise sections.problem("the number of pieces must be known in the spec", advice)
        edges = [ZERO]
        for item in sections.args:
            edges.append(edges[-1] + fixed(scope, item, "a size"))
        edges[-1] = where(equal(edges[-1], length), length, NAN)
    elif sections.form == "tuple":
        places = (fixed(scope, item, "a position") for item in sections.args)
        edges = [ZERO, *(bound_of_slice(place, length, 0) for place in places), length]
    else:
        count = _count(scope, sections)
        size = where(equal(apply("mod", length, count), 0), apply("round", length / count), NAN)
        edges = [n * size if n else ZERO for n in range(count + 1)]
    if len(edges) > limits.PIECES + 1:
        raise sections.problem(f"too many pieces: the limit is {limits.PIECES}")
    return _pieces(scope, operand, axis, edges, call)


def _roll(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "shift", "axis"), 3)
    result, shifts, axes = scope.node(bound["x"]), items_of(bound["shift"]), items_of(bound["axis"])
    if len(shifts) not in (1, len(axes)):
        raise call.problem("`roll` needs one shift, or one for each axis")
    for shift, written in zip([*shifts] * (len(axes) // len(shifts)), axes, strict=True):
        axis = axis_of(scope, result, written, call)
        index = wide(scope.position(axis)) - wide(fixed(scope, shift, "a shift"))
        result = _moved(scope, result, axis, FOLDED["wrap"](index, wide(length_of(axis))))
    return result


def _flip(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "axis"), 2)
    result = scope.node(bound["x"])
    for written in items_of(bound["axis"]):
        axis = axis_of(scope, result, written, call)
        result = _moved(scope, result, axis, length_of(axis) - 1 - scope.position(axis))
    return result


def _pad(scope: Scope, call: Expr) -> Node:
    """As in PyTorch, a flat list of widths starts at the last axis. NumPy's pairs end at it."""
    bound = bind(call, ("x", "pad", "mode", "value"), 2)
    result, widths = scope.node(bound["x"]), items_of(bound["pad"])
    if all(item.form == "tuple" for item in widths):
        pairs = [item.args for item in widths][::-1]
    elif call.library in ("numpy", "jax"):
        raise bound["pad"].problem("this would pad every axis", "Give a pair for each axis.")
    else:
        pairs = [tuple(widths[start : start + 2]) for start in range(0, len(widths), 2)]
    if any(len(pair) != 2 for pair in pairs):
        raise bound["pad"].problem("`pad` takes two widths for each axis, as in `pad(x, (1, 0))`")
    mode = scope.meaning(bound["mode"]) if "mode" in bound else Text("constant")
    if not isinstance(mode, Text) or mode.text not in ("constant", *_PAD_MODES):
        raise bound["mode"].problem(f"the mode must be one of {listed(['constant', *_PAD_MODES])}")
    value = scope.node(bound["value"]) if "value" in bound else ZERO
    for count, pair in enumerate(pairs):
        before, after = (fixed(scope, width, "a width") for width in pair)
        if before is after is ZERO:
            continue
        axis = axis_of(scope, result, -1 - count, call)
        length = length_of(axis)
        place = along_slice(scope, axis, length + before + after, call, "the result of pad", count)
        index = wide(place) - wide(before)
        if mode.text == "constant":
            inside = (index >= 0) & (index < wide(length))
            result = where(inside, _moved(scope, result, axis, index), value)
        else:
            result = _moved(scope, result, axis, FOLDED[_PAD_MODES[mode.text]](index, wide(length)))
    return result


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(["concat", "concatenate", "cat"], _concat),
    **{"chunk": _chunk, "split": _split, "roll": _roll, "flip": _flip, "pad": _pad},
}
