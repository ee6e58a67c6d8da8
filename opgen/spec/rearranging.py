"""`concat`, `stack`, `split`, `roll`, `pad`, `gather` and the like: shorthand for subscripts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from opgen.graph import indexing
from opgen.graph.axes import Axes, common
from opgen.graph.node import (
    NAN,
    ZERO,
    Node,
    apply,
    as_float,
    equal,
    is_whole,
    number,
    reduction,
    where,
)
from opgen.graph.walk import reduced_axes
from opgen.spec import frame, limits
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.frame import Frame
from opgen.spec.functions import Function, bind
from opgen.spec.indices import FOLDED, bound_of_slice, exact, length_of, wide
from opgen.spec.orders import BLANK
from opgen.spec.positions import position_along
from opgen.spec.problems import listed
from opgen.spec.scope import Scope
from opgen.spec.subscripts import along_slice, axis_of, fixed, items_of, whole
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, Text, as_node

_PAD_MODES = {"edge": "clamp", "replicate": "clamp", "circular": "wrap"} | {k: k for k in FOLDED}


def _moved(scope: Scope, operand: Node, axis: str, index: Node) -> Node:
    """The operand at `index`, which runs along the axis or a slice of it."""
    result, order = indexing.load(operand, {axis: exact(index)}), scope.orders.of(operand)
    if axis in scope.op.axis_params:
        return result
    placed = tuple(new for a in order for new in (scope.orders.of(index) if a == axis else [a]))
    scope.orders.note(result, placed, scope.orders.removed_from(operand))
    scope.op.axes.use()
    return result


def _joined(join: Callable[..., Node], name: str, scope: Scope, call: Expr) -> Node:
    bound = bind(call, (name, "axis"), 1)
    if not isinstance(values := scope.meaning(bound[name]), tuple) or not values:
        raise bound[name].problem(f"write `{call.value}((a, b), axis)`")
    return join(scope, [as_node(value, bound[name]) for value in values], bound.get("axis"), call)


def concatenated(scope: Scope, parts: Sequence[Node], along: Expr | int | None, call: Expr) -> Node:
    own = [axis_of(scope, part, along or 0, call) for part in parts]
    names = {*map(scope.op.axes.family, own)}
    if any(len(names & {*map(scope.op.axes.family, scope.orders.of(x))}) > 1 for x in parts):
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


def _axis_and_place(scope: Scope, operand: Node, written: Expr, call: Expr) -> tuple[str, Node]:
    """What keeps an axis's length can take it from a param."""
    name = scope.op.names.resolve(written.value) if written.form == "name" else None
    if name is not None and name in scope.op.axis_params:
        return name, position_along(scope, scope.axes(written), call)
    axis = axis_of(scope, operand, written, call)
    return axis, scope.position(axis)


def _roll(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "shift", "axis"), 3)
    result, shifts, axes = scope.node(bound["x"]), items_of(bound["shift"]), items_of(bound["axis"])
    if len(shifts) not in (1, len(axes)):
        raise call.problem("`roll` needs one shift, or one for each axis")
    for shift, written in zip([*shifts] * (len(axes) // len(shifts)), axes, strict=True):
        axis, place = _axis_and_place(scope, result, written, call)
        index = wide(place) - wide(fixed(scope, shift, "a shift"))
        result = _moved(scope, result, axis, FOLDED["wrap"](index, wide(length_of(axis))))
    return result


def _flip(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "axis"), 2)
    result = scope.node(bound["x"])
    for written in items_of(bound["axis"]):
        axis, place = _axis_and_place(scope, result, written, call)
        result = _moved(scope, result, axis, length_of(axis) - 1 - place)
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


def _gather(scope: Scope, call: Expr) -> Node:
    """`take_along_axis`, and PyTorch's `gather`, which has its arguments in another order."""
    names = ("x", "axis", "index") if call.value == "gather" else ("x", "indices", "axis")
    bound = bind(call, names, 3)
    written = bound.get("index") or bound["indices"]
    operand, index = scope.node(bound["x"]), whole(scope, written, "an index")
    axes, axis = scope.op.axes, axis_of(scope, operand, bound["axis"], call)
    if axes.is_implicit:
        axes.loosen(axis, call)
    ours, theirs = scope.orders.of(operand), scope.orders.layout(index)
    others = [(a, b) for a, b in zip(ours, theirs, strict=False) if a != axis and b != BLANK]
    if len(ours) != len(theirs) or any(axes.family(a) != axes.family(b) for a, b in others):
        shown = ", ".join(axes.family(a) if a != axis else "any" for a in ours)
        advice = "Or write a subscript, as in `x[b, ids]`."
        raise written.problem(f"the indices of `{call.value}` need the axes [{shown}]", advice)
    result = _moved(scope, operand, axis, index)
    scope.subscripts[result] = bound["x"].value if bound["x"].form == "name" else "a formula"
    return result


def _unstack(scope: Scope, call: Expr) -> Meaning:
    bound = bind(call, ("x", "axis"), 2)
    operand = scope.node(bound["x"])
    axes = scope.axes(bound["axis"], operand)
    if (count := _fixed_length(scope, axes)) is None:
        advice = f"Give it under `lengths`, as a number from 1 to {limits.LIST_LENGTH}."
        raise bound["axis"].problem("`unstack` needs a named axis of constant length", advice)
    if scope.op.axes.along(operand, axes) != axes:
        raise bound["axis"].problem("`unstack` needs the whole axis, not a slice of it")
    return tuple(reduction("pick", operand, axes, number(index)) for index in range(count))


def _fixed_length(scope: Scope, axes: Axes) -> int | None:
    formula = scope.op.lengths.get(str(*axes)) if len(axes) == 1 else None
    length = NAN if formula is None else scope.node(formula.expr)
    return int(length.attr) if is_whole(length) and 1 <= length.attr <= limits.LIST_LENGTH else None


def stacked(scope: Scope, parts: Sequence[Node], written: Expr | None, call: Expr) -> Node:
    order: Frame | None = None
    if written is not None and written.form == "name" and written.value in scope.op.axes.named:
        name = written.value
    else:
        name, order = _stacked_axis(scope, parts, written, call)
    if (count := _fixed_length(scope, frozenset([name]))) is None:
        place = along_slice(scope, name, number(len(parts)), call, "the result of stack")
    elif count == len(parts):
        place = scope.position(name)
    else:
        raise call.problem(f"`stack` needs a tuple of {count} values for this axis")
    result = parts[-1]
    for index, part in reversed(list(enumerate(parts[:-1]))):
        result = where(equal(place, index), part, result)
    if (
        repeated := indexing.spread(result, common(result.collapsed, place.collapsed))
    ) is not result:
        result = indexing.shaped_like(repeated, result + place)
    if order is None:
        return result
    (own,) = scope.orders.of(place)
    return scope.orders.arranged(result, tuple(own if axis == name else axis for axis in order))


def _stacked_axis(
    scope: Scope, parts: Sequence[Node], written: Expr | None, call: Expr
) -> tuple[str, Frame]:
    """The axis that the parts have lost at this place, or else a new one. And the result's."""
    scope.require_frame()
    axes, at = scope.op.axes, ZERO if written is None else scope.node(written)
    axes.use()
    order = frame.merge([scope.orders.of(part) for part in parts])
    for part in parts:
        scope.layouts.require_same_ends(order, scope.orders.of(part), call)
    is_near = is_whole(at) and abs(at.attr) <= limits.AXES
    ends = (int(at.attr), ~int(at.attr)) if is_near else (0, 0)
    if not is_near or axes.reaches_into_dots(order, *ends) or max(ends) > len(order):
        raise call.problem("`stack` takes the name of an axis, or its place among the named ones")
    scope.layouts.step.rearranges = True
    for part in parts if at.attr >= 0 else ():
        scope.layouts.require_axis(part, 0)
    place, names = int(at.attr) % (len(order) + 1), tuple(map(axes.family, order))
    lost = {a for p in parts for a in (*scope.orders.removed_from(p), *reduced_axes(p))} - {*names}
    fits = (
        name
        for name in axes.named
        if name in lost - {ELLIPSIS}
        and _fixed_length(scope, frozenset([name])) in (None, len(parts))
        and [a for a in axes.named if a in (*names, name)].index(name) == place
    )
    spelt = (str(len(parts)) + "'" * count for count in itertools.count())
    name = next(itertools.chain(fits, (each for each in spelt if each not in names)))
    axes.add(name, call)
    return name, (*order[:place], name, *order[place:])


def _swapped(scope: Scope, call: Expr) -> Node:
    """`.mT` is read as the call with one argument."""
    bound = bind(call, ("x", "dim0", "dim1"), 1 if call.value == "matrix_transpose" else 3)
    operand = scope.node(bound["x"])
    a, b = (axis_of(scope, operand, bound.get(f"dim{n}", n - 2), call) for n in (0, 1))
    scope.op.axes.use()
    scope.layouts.step.rearranges = True
    order = tuple({a: b, b: a}.get(axis, axis) for axis in scope.orders.of(operand))
    return scope.orders.positional(scope.orders.arranged(operand, order))


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(["concat", "concatenate", "cat"], partial(_joined, concatenated, "arrays")),
    **{"chunk": _chunk, "split": _split, "roll": _roll, "flip": _flip, "pad": _pad},
    **dict.fromkeys(["gather", "take_along_axis", "take_along_dim"], _gather),
    **dict.fromkeys(["matrix_transpose", "swapaxes", "transpose"], _swapped),
    **{"stack": partial(_joined, stacked, "values"), "unstack": _unstack},
}
