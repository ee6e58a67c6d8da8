"""`x[...]`: slices, shifts, renamed axes and gathers, all of which become a `load`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

from opgen.graph import indexing
from opgen.graph.axes import covers
from opgen.graph.node import (
    NAN,
    ONE,
    ZERO,
    Node,
    Varies,
    apply,
    as_float,
    equal,
    is_whole,
    number,
    reduction,
    where,
)
from opgen.graph.walk import arrays_in, substitute, topological
from opgen.spec import limits
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.frame import Frame
from opgen.spec.indices import FOLDED, bound_of_slice, exact, is_whole_valued, length_of, wide
from opgen.spec.new_axes import AxesChanged
from opgen.spec.orders import BLANK
from opgen.spec.problems import listed
from opgen.spec.syntax import Expr
from opgen.spec.values import Several

if TYPE_CHECKING:
    from opgen.spec.scope import Scope

Outside = Node | str | None
"""What lies beyond a table's ends: a value, a key of `FOLDED`, or an error."""


def items_of(subscript: Expr) -> Sequence[Expr]:
    return subscript.args if subscript.form == "tuple" else (subscript,)


def is_dots(item: Expr) -> bool:
    return item.form == "literal" and item.value is ...


def matched(scope: Scope, order: Frame, expr: Expr, table: Node | None = None) -> dict[str, Expr]:
    """The subscript of each axis that has one."""
    subject, subscript = expr.args
    items, axes = items_of(subscript), scope.op.axes
    dots = [place for place, item in enumerate(items) if is_dots(item)]
    if len(dots) > 1:
        raise items[dots[1]].problem("a subscript can have `...` only once")
    front, back = (items[: dots[0]], items[dots[0] + 1 :]) if dots else (items, ())
    what = f"`{subject.value}`" if subject.form == "name" else "this value"
    shown = f"{what} has the axes [{', '.join(map(axes.family, order))}]"
    if axes.reaches_into_dots(order, len(front), len(back)):
        advice = "Name that axis in the inputs, or write `...` for the unnamed ones."
        raise subscript.problem(f"a subscript reaches into the `...`: {shown}", advice)
    if len(front) + len(back) > len(order):
        raise items[-1].problem(f"a subscript too many: {shown}")
    numbered = [*enumerate(front), *enumerate(back, start=-len(back))]
    if table is not None:
        scope.layouts.step.counts += [(place, order[place], table) for place, _ in numbered]
    return {order[place]: item for place, item in numbered}


def require_all_axes(scope: Scope, table: Node) -> None:
    """An input that is subscripted does not broadcast along those axes."""
    arrays, axes = arrays_in(table), scope.op.axes
    unnamed = {given.name for given in scope.op.arrays if given.forms[0].axes is None}
    if len(arrays) == 1 and (name := arrays[0].attr.name) in unnamed - axes.exact:
        axes.exact.add(name)
        raise AxesChanged


def fix_rank(scope: Scope, value: Node, rank: int) -> None:
    """The one input of a value, which names no axes, must have exactly so many."""
    arrays, axes = arrays_in(value), scope.op.axes
    axes.require_last(rank)
    require_all_axes(scope, value)
    if len(arrays) == 1 and (name := arrays[0].attr.name) in axes.exact - axes.ranks.keys():
        axes.ranks[name] = rank
        raise AxesChanged


def axis_of(scope: Scope, operand: Node, written: Expr | int, call: Expr) -> str:
    """One of the operand's own axes, by its name or by its number among them."""
    scope.require_frame()
    axes = scope.op.axes
    require_all_axes(scope, operand)
    if isinstance(written, Expr) and written.form == "name" and written.value in axes.named:
        if found := [a for a in scope.orders.of(operand) if axes.family(a) == written.value]:
            return found[0]
        raise written.problem(f"an operand of `{call.value}` has no axis `{written.value}`")
    node = number(written) if isinstance(written, int) else scope.meaning(written)
    if not isinstance(node, Node) or not is_whole(node):
        advice = "For an axis param, declare `float[:axis, k, ...]` and give it `k`."
        raise call.problem(f"`{call.value}` takes one axis, by its name or its number", advice)
    return counted_axis(scope, operand, int(node.attr), call)


def counted_axis(scope: Scope, operand: Node, place: int, blame: Expr) -> str:
    axes, order = scope.op.axes, scope.orders.layout(operand)
    is_near = max(place, ~place) < (limits.AXES if ELLIPSIS in order else len(order))
    if is_near and not axes.reaches_into_dots(order, place + 1, -place) and order[place] != BLANK:
        scope.layouts.step.counts.append((place, order[place], operand))
        return order[place]
    shown = ", ".join(map(axes.family, order))
    advice = "Beside `keepdims`, give an axis by its name." if scope.kept else ""
    raise blame.problem(f"the axis {place} is not one of the named axes among [{shown}]", advice)


def subscripted(scope: Scope, table: Node, expr: Expr) -> Node:
    subject = expr.args[0]
    name = scope.op.names.resolve(subject.value) if subject.form == "name" else None
    order = scope.orders.named.get(name or "") or scope.orders.of(table)
    if BLANK in scope.orders.layout(table):
        raise subject.problem("a value with an axis from `None` cannot have subscripts")
    if any(map(_is_blank, items_of(expr.args[1]))):
        return _with_blanks(scope, table, order, expr)
    items = matched(scope, order, expr, table)
    require_all_axes(scope, table)
    label = subject.value if name else "a formula"
    is_member = isinstance(scope.meanings.get(name or ""), Several)
    if is_member or (subject.form == "index" and isinstance(scope.meaning(subject.args[0]), tuple)):
        leaf = table.args[0] if table.op == "stop_gradient" else table
        name, label = (leaf.attr.name,) * 2 if leaf.op == "array" else (name, label)
    outside = next((given.outside for given in scope.op.arrays if given.name == name), None)
    return taken(scope, table, order, items, outside, label)


def _is_blank(item: Expr) -> bool:
    return item.form == "literal" and item.value is None


def _with_blanks(scope: Scope, table: Node, order: Frame, expr: Expr) -> Node:
    """`x[:, None]` is `x`, which lines up by name. What it meets must agree by position too."""
    (subject, subscript), step = expr.args, scope.layouts.step
    items, step.rearranges = items_of(subscript), True
    plain = replace(subscript, form="tuple", args=tuple(i for i in items if not _is_blank(i)))
    if any(item.form != "slice" and not is_dots(item) for item in plain.args):
        raise subscript.problem("beside `None`, a subscript can have only slices and `...`")
    if not scope.op.axes.is_implicit:
        result = subscripted(scope, table, replace(expr, args=(subject, plain)))
    elif is_dots(items[0]) and len(plain.args) == 1:
        result = _before_blanks(scope, table, expr)
    else:
        result = _moved_for_blanks(scope, table, expr)
    scope.op.axes.use()
    layout = list(scope.orders.of(result))
    dots = next((n for n, item in enumerate(items) if is_dots(item)), len(items))
    rank = len(order) + len(items) - len(plain.args)
    for place in (n for n, item in enumerate(items) if _is_blank(item)):
        layout.insert(place if place < dots else place + rank - len(items), BLANK)
    return scope.orders.positional(result, tuple(layout))


def _moved_for_blanks(scope: Scope, table: Node, expr: Expr) -> Node:
    """With no names to line up by, each axis moves to its new place, counted from the back."""
    axes, items = scope.op.axes, items_of(expr.args[1])
    kept = [n - len(items) for n, item in enumerate(items) if not _is_blank(item)]
    is_plain = all(items[n].form == "slice" and all(map(_is_blank, items[n].args)) for n in kept)
    if kept and is_plain:
        axes.require_last(len(items))
        fix_rank(scope, table, len(kept))
    order = scope.orders.of(table)
    if not is_plain or ELLIPSIS in order or len(order) != len(kept):
        advice = "Name the inputs' axes, as in `float[b, k]` and `float[b]`, or use `keepdims`."
        message = "with no named axes, `None` needs `...` before it, or a `:` for each axis"
        raise expr.args[1].problem(message, advice)
    indices = {}
    for axis, place in zip(order, kept, strict=True):
        axes.loosen(axis, expr)
        if axes.family(axis) != (to := axes.counted[place]):
            text = f"the axis {place} of this value"
            indices[axis] = along_slice(scope, to, length_of(axis), expr, text, place)
    scope.orders.note(result := _read(scope, table, indices, {}, None, ""), axes.frame)
    return result


def _before_blanks(scope: Scope, table: Node, expr: Expr) -> Node:
    """An input that is always written `x[..., None]` lies before the frame's last axes."""
    op, (subject, subscript), count = scope.op, expr.args, len(expr.args[1].args) - 1
    op.axes.require_last(count)
    name = op.names.resolve(subject.value) if subject.form == "name" else None
    if name and name not in op.axes.shifts and any(given.name == name for given in op.inputs):
        uses = [p for p in op.parts() if p.form == "name" and op.names.resolve(p.value) == name]
        alike = {
            part.args[0]
            for part in op.parts()
            if part.form == "index"
            and [(i.form, i.value) for i in items_of(part.args[1])]
            == [(i.form, i.value) for i in subscript.args]
        }
        if alike.issuperset(uses):
            op.axes.shifts[name] = count
            op.axes.exact.add(name)
            raise AxesChanged
    return table


def taken(
    scope: Scope, table: Node, order: Frame, items: Mapping[str, Expr], outside: Outside, label: str
) -> Node:
    slices: dict[str, Node] = {}
    indices: dict[str, Node] = {}
    placed: list[str] = []
    for axis in order:
        item = items.get(axis)
        if item is not None and item.form == "slice":
            index = slices[axis] = _slice(scope, axis, item)
        elif item is not None and (found := index_of(scope, axis, item)) is not None:
            index = indices[axis] = found
        else:
            index = scope.position(axis)
        placed += scope.orders.of(index)
    for axis in indices if scope.op.axes.is_implicit else ():
        scope.op.axes.loosen(axis, items[axis])
    slices = {axis: index for axis, index in slices.items() if index is not scope.position(axis)}
    result = _read(scope, table, slices, indices, outside, label)
    families = [scope.op.axes.family(axis) for axis in placed]
    removed = {scope.op.axes.family(axis) for axis in indices}.difference(families)
    scope.orders.note(result, tuple(placed), scope.orders.removed_from(table).union(removed))
    if indices:
        scope.orders.by_name(result)
    scope.op.axes.use()
    return result


def along_first_axis(scope: Scope, table: Node, count: int, blame: Expr) -> tuple[Node, ...]:
    """Its entries, of which a call checks that there are so many."""
    if not scope.op.axes.counted or scope.op.axes.is_implicit:
        message = f"this stands for {count} arrays, so its axes need names"
        raise blame.problem(
            message, "Name the inputs' axes, as in `float[l, h, k]`, or pass a tuple."
        )
    axis, order = axis_of(scope, table, 0, blame), scope.orders.of(table)
    text = f"the first axis of `{blame.value}`" if blame.form == "name" else "a stack of arrays"
    require_length(scope, (blame, axis), (axis, number(count), text), blame)
    places = (replace(blame, form="whole", value=Fraction(n), args=()) for n in range(count))
    return tuple(taken(scope, table, order, {axis: n}, None, text) for n in places)


def _read(
    scope: Scope,
    table: Node,
    slices: Mapping[str, Node],
    indices: Mapping[str, Node],
    outside: Outside,
    label: str,
) -> Node:
    if isinstance(outside, str):
        fold = FOLDED[outside]
        indices = {axis: fold(wide(i), wide(length_of(axis))) for axis, i in indices.items()}
    if not slices and not indices:
        return table
    (axis, index), *others = {**slices, **indices}.items()
    if not others and outside is None and covers(index.collapsed, frozenset([axis])) and indices:
        result = reduction("pick", table, frozenset([axis]), index)
    else:
        result = indexing.load(table, {**slices, **indices})
    if indices and outside is None:
        scope.subscripts[result] = label
    if indices and isinstance(outside, Node):
        tests = ((i >= 0) & (wide(i) < wide(length_of(axis))) for axis, i in indices.items())
        result = where(functools.reduce(operator.and_, tests), result, outside)
    return ~equal(result, 0) if table.kind == "bool" else result


def named_axis(scope: Scope, item: Expr) -> str | None:
    """The axis that a subscript names, unless an int has that name too."""
    if item.form != "name" or item.qualified or item.value not in scope.op.axes.named:
        return None
    meaning = scope.meanings.get(scope.op.names.resolve(item.value) or "")
    return None if isinstance(meaning, Node) and is_whole_valued(meaning) else item.value


def index_of(scope: Scope, axis: str, item: Expr) -> Node | None:
    """None for the axis's own name."""
    axes = scope.op.axes
    if (name := named_axis(scope, item)) is not None:
        if name == axes.family(axis):
            return None
        if name not in axes.counted and name not in scope.op.lengths:
            axes.lengths.setdefault(name, (name, length_of(axis), f"the axis {name}"))
        return scope.place_along(name, item)
    index = offset(scope, item)
    if axes.is_implicit and arrays_in(index):
        advice = "Name them, as in `table: float[v, d]` and `ids: int[n]`."
        raise item.problem("an array as a subscript needs the inputs' axes", advice)
    return length_of(axis) + index if index.op == "number" and index.attr < 0 else exact(index)


def offset(scope: Scope, item: Expr) -> Node:
    """A subscript or a term of one, in which an axis's name comes before a float's."""
    pending = [item]
    while pending:
        part = pending.pop()
        pending += part.args if part.form in ("chain", "unary") else ()
        if named_axis(scope, part) is not None:
            scope.places.add(part)
    return whole(scope, item, "a subscript")


def whole(scope: Scope, expr: Expr, what: str) -> Node:
    node = scope.node(expr)
    if node.kind == "bool" or not is_whole_valued(node):
        advice = "Build it from axis names, int inputs and int params, or round it with `floor`."
        raise expr.problem(f"{what} must be a whole number", advice)
    return node


def fixed(scope: Scope, expr: Expr, what: str) -> Node:
    """A whole number that is the same for every element."""
    node = whole(scope, expr, what)
    if node.varies == Varies.PER_ELEMENT:
        raise expr.problem(f"{what} may use only numbers, params and `len`")
    return in_lengths(scope, node, expr)


def in_lengths(scope: Scope, node: Node, blame: Expr) -> Node:
    sizes = [n for n in topological([node], lambda n: n.op == "size") if n.op == "size"]
    return substitute([node], {size: _as_length(scope, size, blame) for size in sizes})[0]


def _as_length(scope: Scope, size: Node, blame: Expr) -> Node:
    """`x.shape[-1]` in a bound is the length of that axis."""
    (operand,), (axis, *others) = size.args, size.attr
    require_all_axes(scope, operand)
    if isinstance(axis, int):
        axis = counted_axis(scope, operand, axis, blame)
    if others or axis not in scope.op.axes.present(operand):
        raise blame.problem("`size` here takes one of its operand's axes", "Or write `len(axis)`.")
    return length_of(axis)


def _slice(scope: Scope, axis: str, item: Expr) -> Node:
    start, stop, step = (None if _is_blank(x) else fixed(scope, x, "a bound") for x in item.args)
    step = ONE if step is None else step
    if step is ZERO:
        raise item.problem("the step of a slice cannot be 0")
    if start is None and stop is None and step is ONE:
        return scope.position(axis)
    length = as_float(length_of(axis))
    is_reversed = step.op == "number" and step.attr < 0
    ends = (length - 1, -ONE) if is_reversed else (ZERO, length)
    first, last = (
        end if bound is None else bound_of_slice(bound, length, -is_reversed)
        for bound, end in zip((start, stop), ends, strict=True)
    )
    count = last - first if step is ONE else apply("ceil", (last - first) / step)
    count = apply("maximum", count, 0)
    if step.op != "number":
        count = where(step > 0, count, NAN)
    text = f"the slice {item.value} of {scope.op.axes.family(axis)}"
    return exact(along_slice(scope, axis, count, item, text) * step + first)


def along_slice(
    scope: Scope, axis: str, length: Node, blame: Expr, text: str, key: Hashable = None
) -> Node:
    """The position along a slice of `axis` that has this length."""
    axes, key = scope.op.axes, (blame, scope.member, key)
    own = axes.slice_of(axis, key, blame)
    require_length(scope, key, (own, length, text), blame)
    axes.use()
    return scope.position(own)


def require_length(scope: Scope, key: Hashable, entry: tuple[str, Node, str], blame: Expr) -> None:
    """`entry` is an axis, the length that it has or must have, and where the spec says so."""
    if any(part.op == "size" for part in topological([entry[1]])):
        raise blame.problem("a length cannot use `size`", "Write `len(axis)`.")
    if scope.op.axes.lengths.setdefault(key, entry)[1] is not entry[1]:
        raise blame.problem("a length cannot depend on a choice or a bool param")


def declared(scope: Scope, name: str, node: Node, blame: Expr) -> Node:
    """A `let` or an output, with exactly the axes that its key declares."""
    axes, names = scope.op.axes, scope.op.declared_axes[name]
    own = {axes.family(axis): axis for axis in axes.present(node)}
    if extra := [axis for axis in own if axis not in names]:
        them = extra[0] if len(extra) == 1 else f"({', '.join(extra)})"
        advice = f"Nothing is summed implicitly: write `sum(..., {them})`, or declare it."
        if axes.is_implicit:
            advice = "Name the axes of the inputs too, as in `x: float[b, t]`."
        raise blame.problem(
            f"`{name}` is left with {listed(extra)}, which it does not declare", advice
        )
    order = scope.orders.named[name] = tuple(own.get(axis, axis) for axis in names)
    if len(own) < len(names):
        node = indexing.spread(node, frozenset(axes.frame).difference(order))
    if node.op == "array" or node in scope.meanings.values():
        return scope.orders.arranged(node, order)
    scope.orders.declare(node, order)
    return node
