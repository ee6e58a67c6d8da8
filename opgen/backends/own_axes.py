"""Restates a program as NumPy calls on arrays that each have only their own axes.

It needs a frame whose axes all have names. The result is for printing: its `numpy` nodes hold a
format string over their arguments. `opgen.runtime.arrays.functions` has what they call.
"""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opgen.derive.functions import Value
from opgen.derive.loops import FOLDS, PRODUCTS, count
from opgen.derive.recurrences import is_scan
from opgen.graph.axes import Axes, covers, ordered
from opgen.graph.node import ZERO, Node, Varies, apply, is_whole, make, position
from opgen.graph.walk import substitute, topological
from opgen.lower.programs import Lowered
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.indices import is_whole_valued

Names = tuple[str, ...]
_ZERO_WINS = {"gated_dot": ', zero_wins="left"', "steep_dot": ', zero_wins="both"'}


class Restated(NamedTuple):
    outputs: dict[str, Node]
    new: Mapping[Node, Node]
    axes: Mapping[Node | str, Names]
    """Of each array among the leaves, and of each output by its name."""


class _NeedsTheFrame(Exception):
    """Only a call can tell where an axis lies."""


class _Array(NamedTuple):
    node: Node
    axes: Names = ()


def with_own_axes(program: Lowered) -> Restated | None:
    """None if the program does nothing along axes, or if its axes depend on the call."""
    frame, time = program.frame, program.time
    order = topological(output.term for output in program.outputs)
    is_named = frame and time.issubset(frame) and not any(axis.startswith(":") for axis in frame)
    has_scans = any(map(is_scan, order))
    if not is_named or (time and has_scans) or all(node.op != "reduce" for node in order):
        return None
    try:
        # The runtime gives a scan its axes in the frame's order.
        axes = frame if has_scans else _as_declared(frame, program.declared)
        return _Restating(axes, time).restated(program.outputs, order, program.is_doubted)
    except _NeedsTheFrame:
        return None


def _as_declared(frame: Names, declared: Sequence[Names]) -> Names:
    """An order of the axes that agrees with as many declarations as it can, the first foremost."""
    after: dict[str, set[str]] = {axis: set() for axis in frame}
    for a, b in (pair for axes in declared for pair in itertools.combinations(axes, 2)):
        if a in after and b in after and a != b and a not in after[b]:
            for earlier in (axis for axis in frame if axis == a or a in after[axis]):
                after[earlier] |= {b, *after[b]}
    pending = list(dict.fromkeys(a for axes in (*declared, frame) for a in axes if a in after))
    found: list[str] = []
    while pending:
        found.append(next(a for a in pending if not any(a in after[other] for other in pending)))
        pending.remove(found[-1])
    return tuple(found)


def _quotient(node: Node) -> tuple[Node, Node] | None:
    """The operands of a `//`, which the spec writes out."""
    rounded = node.args[2] if node.op == "where" else node
    if rounded.op != "round" or (ratio := rounded.args[0]).op != "div" or ratio.args[0].op != "sub":
        return None
    (a, remainder), b = ratio.args[0].args, ratio.args[1]
    is_guarded = node is not rounded and node.args[1] is apply("floor", a / b)
    is_plain = node is rounded and b.op == "number"
    return (a, b) if remainder is apply("mod", a, b) and (is_guarded or is_plain) else None


def _code(template: str, *args: Node, like: Node | None = None) -> Node:
    kind, varies = (like.kind, like.varies) if like is not None else ("float", Varies.PER_ELEMENT)
    return make("numpy", args, template, kind, varies=varies)


def _fields(start: int, count: int) -> str:
    return ", ".join(f"{{{n}}}" for n in range(start, start + count))


def _length(axis: str) -> Node:
    if axis == ELLIPSIS:
        raise _NeedsTheFrame
    return count(frozenset([axis]))


def _number(axis: str, axes: Names) -> int:
    if axis == ELLIPSIS:
        raise _NeedsTheFrame
    at = axes.index(axis)
    return at - len(axes) if ELLIPSIS in axes[:at] else at


def _key(items: Mapping[str, str], axes: Names) -> str:
    """A subscript. It has `:` for the axes that `items` leaves out."""
    parts = [items.get(axis, axis if axis == ELLIPSIS else ":") for axis in axes]
    while parts[-1] in (":", ELLIPSIS) and ELLIPSIS not in parts[:-1]:
        parts.pop()
    lead = next(n for n, part in enumerate(parts) if part != ":")
    is_long = lead > 2 and len(parts) == len(axes) and ELLIPSIS not in parts
    return ", ".join([ELLIPSIS, *parts[lead:]] if is_long else parts)


def _run_of(index: Node) -> tuple[Node, int, Node] | None:
    """The position, the step and the start of an index that is a slice."""
    if index.op in ("position", "widen"):
        return _run_of(index.args[0]) if index.args else (index, 1, ZERO)
    moving = [arg for arg in index.args if arg.varies == Varies.PER_ELEMENT]
    if index.op not in ("add", "sub", "mul") or len(moving) != 1 or not (run := _run_of(*moving)):
        return None
    (place, step, start), other = run, index.args[index.args[0] is moving[0]]
    if index.op == "mul":
        is_stride = is_whole(other) and other.attr > 0 and start.op == "number"
        return (place, step * int(other.attr), start * other) if is_stride else None
    if index.op == "add":
        return place, step, start + other
    return (
        (place, step, -other if start is ZERO else start - other)
        if other is index.args[1]
        else None
    )


class _Arguments(list[Node]):
    """Those of a `numpy` node, while its format string is written."""

    def field(self, node: Node) -> str:
        if is_whole(node):
            return str(node.attr)
        self.append(node)
        return f"{{{len(self) - 1}}}"

    def integer(self, node: Node) -> str:
        return self.field(_as_int(node))


def _as_int(node: Node) -> Node:
    """A whole number that is the same for every element, as a Python int."""
    if node.op in ("widen", "to_float") and node.args[0].kind != "bool":
        return _as_int(node.args[0])
    if node.kind == "int" or is_whole(node):
        return node
    if node.op in ("add", "sub", "neg"):
        *left, right = map(_as_int, node.args)
        return apply(node.op, *left, right) if left != [ZERO] or node.op == "add" else -right
    return make("numpy", (node,), "int({0})", "int", varies=Varies.PER_CALL)


class _Restating:
    def __init__(self, frame: Names, time: Axes) -> None:
        self._frame = tuple(axis for axis in frame if axis not in time)
        self._every, self._found = frozenset(frame), dict[Node, _Array]()
        self._letters = {ELLIPSIS: ELLIPSIS}
        for axis in sorted(set(frame) - {ELLIPSIS}, key=lambda axis: (len(axis), axis)):
            choices = (c for c in axis + string.ascii_letters if c in string.ascii_letters)
            if (letter := next((c for c in choices if c not in self._letters.values()), "")) == "":
                raise _NeedsTheFrame
            self._letters[axis] = letter

    def restated(self, outputs: Sequence[Value], order: Sequence[Node], by_rows: bool) -> Restated:
        for node in order:
            self._found[node] = self._restated(node)
        terms, axes = {}, dict[Node | str, Names]()
        for name, term, over, like in outputs:
            loop, found = self._having(over), self._found[term]
            # Along axes with no name, only the call knows which of them a gradient lacks.
            summed = [a for a in loop if a != ELLIPSIS and covers(like.collapsed, frozenset([a]))]
            summed = [] if by_rows else summed
            axes[name] = tuple(axis for axis in loop if axis not in summed)
            terms[name] = self._along(self._fold("sum", found, summed), axes[name])
        for leaf in topological(terms.values()):
            if not leaf.args and leaf.varies == Varies.PER_ELEMENT:
                axes[leaf] = self._axes_of(leaf)
        return Restated(terms, {old: new.node for old, new in self._found.items()}, axes)

    def _named(self, axes: Axes) -> Names:
        if None not in axes and not axes <= self._every:
            raise _NeedsTheFrame
        return tuple(axis for axis in self._frame if covers(axes, frozenset([axis])))

    def _having(self, lacking: Axes) -> Names:
        return tuple(axis for axis in self._frame if axis not in self._named(lacking))

    def _joined(self, *groups: Iterable[str]) -> Names:
        every = set[str]().union(*groups)
        return tuple(axis for axis in self._frame if axis in every)

    def _spelt(self, axes: Names) -> str:
        return "".join(map(self._letters.__getitem__, axes))

    def _along(self, array: _Array, axes: Names, is_padded: bool = False) -> Node:
        """It then broadcasts to an array that has `axes`. If `is_padded`, it has their rank."""
        node, own = array
        if not set(own).issubset(axes):
            raise _NeedsTheFrame
        if (wanted := tuple(axis for axis in axes if axis in own)) != own:
            spec = f"{self._spelt(own)}->{self._spelt(wanted)}"
            node = _code(f'np.einsum("{spec}", {{0}})', node, like=node)
        reached = axes if is_padded else axes[axes.index(wanted[0]) :] if wanted else ()
        if ELLIPSIS in reached and ELLIPSIS not in own:
            raise _NeedsTheFrame
        blanks = {axis: "None" for axis in reached if axis not in own}
        return _code(f"{{0}}[{_key(blanks, reached)}]", node, like=node) if blanks else node

    def _whole(self, array: _Array, needed: Iterable[str]) -> _Array:
        """An array of floats that has those axes, beside its own."""
        node, axes = array
        if node.kind != "float" or node.varies != Varies.PER_ELEMENT:
            node = make("narrow", (node,)) if array.axes else _code("np.asarray({0}, dtype)", node)
        if set(needed).issubset(axes):
            return _Array(node, axes)
        whole = self._joined(axes, needed)
        node = self._along(_Array(node, axes), whole, is_padded=True)
        for axis in (axis for axis in whole if axis not in axes):
            call = f"np.repeat({{0}}, {{1}}, axis={_number(axis, whole)})"
            node = _code(call, node, _length(axis))
        return _Array(node, whole)

    def _axes_of(self, leaf: Node) -> Names:
        axes = self._having(leaf.collapsed)
        if leaf.op != "position":
            return axes
        # One that lies before the `...` could not be lined up without it.
        own = [axis for axis in axes if axis in self._named(leaf.attr[0])]
        return tuple(a for a in axes if a in own or (a == ELLIPSIS and axes[0] in own))

    def _restated(self, node: Node) -> _Array:
        if node.varies == Varies.NEVER or (node.varies == Varies.PER_CALL and not node.args):
            return _Array(node)
        if not node.args:
            return _Array(node, self._axes_of(node))
        args = [self._found[arg] for arg in node.args]
        if node.op != "reduce":
            return self._elementwise(node, args)
        how, loop = node.attr.how, self._having(node.attr.over)
        along = tuple(axis for axis in self._named(node.attr.axes) if axis in loop)
        match how:
            case _ if how in FOLDS:
                return self._fold(how, args[0], along)
            case _ if how in PRODUCTS:
                return self._product(how, args, along)
            case "load" | "padded":
                return self._load(node, args[0])
            case "scatter" | "scatter_max":
                return self._scatter(node, args[0])
            case "scan":
                return self._scan(node, args)
            case "part":
                return _Array(_code(f"{{0}}[{node.attr.number}]", args[0].node), loop)
            case "low_bits" | "middle_bits" | "high_bits":
                return _Array(_code(f"rt.{how}({{0}})", args[0].node), args[0].axes)
            case "view":
                return self._renamed(args[0], *node.attr.renamed)
        return self._along_one(how, args, along)

    def _elementwise(self, node: Node, args: Sequence[_Array]) -> _Array:
        if (pair := _quotient(node)) and all(map(is_whole_valued, pair)):
            args = [self._found[operand] for operand in pair]
        else:
            pair = None
        shapes = {arg.axes for arg in args if arg.axes}
        axes = shapes.pop() if len(shapes) == 1 else self._joined(*shapes)
        operands = tuple(self._along(arg, axes) for arg in args)
        if pair is None:
            return _Array(make(node.op, operands, kind=node.kind), axes)
        call = "np.floor_divide({0}, {1})"
        call = f"float({call})" if node.varies == Varies.PER_CALL else call
        return _Array(_code(call, *operands, like=node), axes)

    def _fold(self, how: str, terms: _Array, along: Sequence[str]) -> _Array:
        if not along:
            return terms
        node, axes = self._whole(terms, along)
        kept = tuple(axis for axis in axes if axis not in along)
        if kept and how == "sum" and ELLIPSIS in along:
            spec = f"{self._spelt(axes)}->{self._spelt(kept)}"
            return _Array(_code(f'np.einsum("{spec}", {{0}}, optimize=True)', node), kept)
        numbers = tuple(_number(axis, axes) for axis in axes if kept and axis in along)
        axis = f", axis={numbers[0] if len(numbers) == 1 else numbers}" if kept else ""
        return _Array(_code(f"np.{how}({{0}}{axis})", node), kept)

    def _product(self, how: str, factors: Sequence[_Array], along: Names) -> _Array:
        a, b = (self._whole(factor, along) for factor in factors)
        kept = tuple(axis for axis in self._joined(a.axes, b.axes) if axis not in along)
        operands = (
            f'"{self._spelt(a.axes)},{self._spelt(b.axes)}->{self._spelt(kept)}", {{0}}, {{1}}'
        )
        call = f"np.einsum({operands}, optimize=True)"
        call = f"rt.einsum({operands}{_ZERO_WINS[how]})" if how in _ZERO_WINS else call
        return _Array(_code(call, a.node, b.node), kept)

    def _along_one(self, how: str, args: Sequence[_Array], along: Names) -> _Array:
        """Running sums and maxima, and moves along time."""
        if len(along) != 1:
            raise _NeedsTheFrame
        first, axes = self._whole(args[0], self._joined(along, *(arg.axes for arg in args)))
        operands = [first, *(self._along(arg, axes) for arg in args[1:])]
        module = "np" if (how, len(args)) == ("cumsum", 1) else "rt"
        call = f"{module}.{how}({_fields(0, len(args))}, axis={_number(along[0], axes)})"
        gone = along if how in ("last", "earliest") else ()
        return _Array(_code(call, *operands), tuple(axis for axis in axes if axis not in gone))

    def _renamed(self, array: _Array, source: Names, target: Names) -> _Array:
        if len(source) != 1 or len(target) != 1 or target[0] in array.axes:
            raise _NeedsTheFrame
        node, axes = self._whole(array, source)
        return _Array(node, tuple(target[0] if axis in source else axis for axis in axes))

    def _scan(self, node: Node, args: Sequence[_Array]) -> _Array:
        loop, leaves = node.attr, (*node.attr.states, *node.attr.inputs)
        shapes = (x.collapsed | loop.axes if x in loop.states else x.collapsed for x in leaves)
        operands = [self._along(x, self._having(own)) for x, own in zip(args, shapes, strict=True)]
        return _Array(make("reduce", tuple(operands), loop, varies=Varies.PER_ELEMENT))

    def _scalar(self, root: Node) -> Node:
        """One that `_run_of` has put together from parts of the program."""
        parts = topological([root], self._found.__contains__)
        return substitute([root], {n: self._found[n].node for n in parts if n in self._found})[0]

    def _indices(self, node: Node) -> dict[str, Node]:
        self._named(node.attr.axes)
        return dict(zip(map(str, ordered(node.attr.axes)), node.args[1:], strict=True))

    def _load(self, node: Node, table: _Array) -> _Array:
        indices = self._indices(node)
        table = self._whole(table, indices)
        args = _Arguments([table.node])
        if (rolled := self._rolled(table, indices, args)) is not None:
            return rolled
        key, axes = self._slices(table.axes, indices, args) or self._lookups(
            table.axes, indices, args
        )
        outside = ", 0.0" if node.attr.how == "padded" else ""
        return _Array(_code(f"rt.take({{0}}, np.s_[{key}]{outside})", *args), axes)

    def _rolled(
        self, table: _Array, indices: Mapping[str, Node], args: _Arguments
    ) -> _Array | None:
        (axis, index), *others = indices.items()
        if others or index.op != "mod" or index.args[1] is not apply("widen", _length(axis)):
            return None
        run = _run_of(index.args[0])
        if run is None or run[1] != 1 or run[0].attr[0] != {axis}:
            return None
        shift = args.integer(-self._scalar(run[2]))
        call = f"np.roll({{0}}, {shift}, axis={_number(axis, table.axes)})"
        return _Array(_code(call, *args), table.axes)

    def _slices(
        self, axes: Names, indices: Mapping[str, Node], args: _Arguments
    ) -> tuple[str, Names] | None:
        """A key and the axes of its result, if every index is a slice along an axis of its own."""
        runs = {axis: run for axis, index in indices.items() if (run := _run_of(index))}
        moved = {axis: self._found[run[0]].axes for axis, run in runs.items()}
        result = tuple(new for axis in axes for new in moved.get(axis, [axis]))
        if len(runs) < len(indices) or not len(set(result)) == len(result) == len(axes):
            return None
        items = {}
        for axis, (_, step, offset) in runs.items():
            start = self._scalar(offset)
            length = f"{step} * " * (step > 1) + args.field(_length(*moved[axis]))
            if is_whole(start):
                stop = (
                    f"{length} {'-+'[start.attr > 0]} {abs(start.attr)}" if start.attr else length
                )
            else:
                stop = f"{args.integer(start)} + {length}"
            items[axis] = f"{args.integer(start)} : {stop}" + f" : {step}" * (step > 1)
        return _key(items, axes), result

    def _lookups(
        self, axes: Names, indices: Mapping[str, Node], args: _Arguments
    ) -> tuple[str, Names]:
        """A key of arrays, and the axes of its result."""
        span, given = self._span(axes, indices), dict[str, _Array]()
        for axis in span:
            own = frozenset([axis])
            places = _Array(position(own, self._every - own), (axis,))
            given[axis] = self._found[indices[axis]] if axis in indices else places
        shape = self._joined(*(index.axes for index in given.values()))
        items = {axis: args.field(self._along(index, shape)) for axis, index in given.items()}
        start = axes.index(span[0])
        return _key(items, axes), (*axes[:start], *shape, *axes[start + len(span) :])

    def _span(self, axes: Names, indices: Mapping[str, Node]) -> Names:
        """The axes that get arrays. They stand side by side, so NumPy keeps the others' order."""
        met = {*indices, *(axis for index in indices.values() for axis in self._found[index].axes)}
        places = [place for place, axis in enumerate(axes) if axis in met]
        if ELLIPSIS in (span := axes[places[0] : places[-1] + 1]):
            raise _NeedsTheFrame
        return span

    def _scatter(self, node: Node, terms: _Array) -> _Array:
        indices, table = self._indices(node), self._having(node.attr.onto)
        args, loop = _Arguments([terms.node]), self._having(node.attr.over)
        key, axes = self._lookups(table, indices, args)
        fold, function = ("sum", "add_at") if node.attr.how == "scatter" else ("max", "max_at")
        terms = self._fold(fold, terms, [axis for axis in loop if axis not in axes])
        args[0] = self._along(self._whole(terms, axes), axes)
        lengths = ", ".join(args.field(_length(axis)) for axis in self._span(table, indices))
        return _Array(_code(f"rt.{function}({{0}}, np.s_[{key}], {lengths})", *args), table)
