"""Lets and outputs that read themselves, or each other, some steps away.

Until all that such a group reads is defined, its values are formulas over `previous` nodes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opgen.graph import indexing
from opgen.graph.axes import covers
from opgen.graph.custom import unfinished_in
from opgen.graph.indexing import Time
from opgen.graph.node import REDUCTIONS, RUNNING, ZERO, Node, apply, as_float, where
from opgen.graph.walk import arrays_in, dependents, rewritten, substitute, topological
from opgen.spec import limits, subscripts
from opgen.spec.assigning import assigned
from opgen.spec.frame import Frame
from opgen.spec.indices import exact, wide
from opgen.spec.syntax import Expr
from opgen.spec.values import nodes_in

if TYPE_CHECKING:
    from opgen.spec.scope import Scope

_ADVICE = "A recurrence reads itself some steps away, as in `h[b, t - 1]` or `h[b, t - n]`."
_ALONG = (*REDUCTIONS, *RUNNING, "load")


def _is_along(node: Node, time: Time) -> bool:
    axes = node.attr.axes if node.op == "scan" else node.attr
    return node.op in (*_ALONG, "scan") and covers(axes, time.axes)


class _State(NamedTuple):
    order: Frame
    lags: list[Node]
    """Its value one step before, two steps before, and so on."""
    blame: Expr
    registers: dict[str, Node]
    """For lags that are not literal: its values before, the latest first, along an axis each."""


class Recurrences:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._states: dict[str, _State] = {}
        self._time: tuple[str, bool] = ("", False)
        """The group's axis, and whether it runs backwards."""
        self._within: dict[str, tuple[Node, Time]] = {}
        """For a state that reads itself along a second axis: its value a step back there."""
        self._finished: dict[str, tuple[Time, Node]] = {}

    def is_open(self, name: str) -> bool:
        """Whether a subscript on this `let` or output reads a recurrence that is not yet whole."""
        meaning = self._scope.meanings.get(name)
        return meaning is None or (isinstance(meaning, Node) and meaning in self._moving([meaning]))

    def _moving(self, roots: list[Node]) -> set[Node]:
        leaves = {leaf for state in self._states.values() for leaf in state.lags}
        leaves.update(leaf for state in self._states.values() for leaf in state.registers.values())
        leaves.update(leaf for leaf, _ in self._within.values())
        return dependents(topological(roots) if leaves else [], leaves.__contains__)

    def read(self, name: str, expr: Expr) -> Node | None:
        """None if it is defined, and is read at the same step."""
        scope, axes = self._scope, self._scope.op.axes
        declared = tuple(axes.loose(axis, name) for axis in scope.op.declared_axes[name])
        order = self._states[name].order if name in self._states else declared
        items = subscripts.matched(scope, order, expr)
        shifts = {
            axes.family(a): n for a, item in items.items() if (n := _shift(axes.family(a), item))
        }
        if not self._states and shifts:
            self._time = self._time_among(shifts, name)
        time, reverse = self._time
        lacking = frozenset(axes.frame).difference(order)
        if time not in shifts:
            if name in scope.meanings:
                return None
            return self._read_within(name, _State(order, [], expr, {}), items, shifts)
        if (shifts[time] > 0) != reverse:
            raise expr.problem(f"this reads both earlier and later steps of `{time}`: a cycle")
        if (lag := abs(shifts[time])) > limits.LAG:
            raise expr.problem(f"a recurrence may read at most {limits.LAG} steps away")
        lags = self._states.setdefault(name, _State(order, [], expr, {})).lags
        lags += [indexing.previous(f"{name} {n}", lacking) for n in range(len(lags), lag)]
        others = {axis: item for axis, item in items.items() if axes.family(axis) != time}
        is_grid = not all(any(_shift(time, item) for item in read) for read in self._reads(name))
        outside = self._initial(name, self._states[name]) if is_grid else None
        (item,) = (item for axis, item in items.items() if axis not in others)
        earlier = lags[lag - 1] if _literal(time, item) else self._from_register(name, item)
        return subscripts.taken(scope, earlier, order, others, outside, name)

    def _from_register(self, name: str, item: Expr) -> Node:
        """`y[t - n]` or `y[t - 1 - k]`: each step keeps as many values as the lag can reach."""
        scope, state, family = self._scope, self._states[name], f"lag of {name}"
        lag = subscripts.offset(scope, item.args[1])
        for sign, term in zip(item.value[1:], item.args[2:], strict=True):
            lag = apply(
                "add" if sign == item.value[0] else "sub", lag, subscripts.offset(scope, term)
            )
        parts = topological([lag], lambda node: node.op == "size")
        places = [node for node in parts if node.op == "position"]
        if arrays_in(lag) or any(scope.op.axes.family(*p.attr[0]) == self._time[0] for p in places):
            raise item.problem("a lag may use only numbers, params, `len` and other axes")
        ends = {place: as_float(indexing.length(place.attr[0])) - 1 for place in places}
        corners = (substitute([lag], at)[0] for at in (ends, dict.fromkeys(places, ZERO)))
        longest = apply("maximum", apply("maximum", *corners), 1)
        scope.op.axes.add(family, item)
        place = subscripts.along_slice(scope, family, longest, item, f"the longest {family}")
        (axis,) = place.attr[0]
        fresh = indexing.previous(f"{name} {axis}", state.lags[0].collapsed - {axis})
        result = indexing.load(state.registers.setdefault(axis, fresh), {axis: exact(lag - 1)})
        scope.subscripts[result] = f"the steps before {name}"
        scope.orders.note(result, state.order)
        return result

    def _read_within(
        self, name: str, state: _State, items: dict[str, Expr], shifts: dict[str, int]
    ) -> Node:
        """`r[i, j - 1]` beside `r[i - 1, j]`: a recurrence along j, inside each step along i."""
        scope, axes = self._scope, self._scope.op.axes
        along = [
            axis for axis, item in items.items() if abs(_literal(axes.family(axis), item)) == 1
        ]
        others = (item for axis, item in items.items() if axis not in along)
        is_plain = all(item.form == "name" or subscripts.is_dots(item) for item in others)
        time = Time(frozenset(along), any(steps > 0 for steps in shifts.values()))
        leaf = indexing.previous(f"{name} within", frozenset(axes.frame).difference(state.order))
        if len(along) != 1 or not is_plain or name not in self._states:
            message = f"`{name}` is read before it is defined, which is a cycle"
            raise state.blame.problem(message, _ADVICE)
        if self._within.setdefault(name, (leaf, time))[1] != time or len(self._within) > 1:
            raise state.blame.problem("only one state can run along a second axis, and one way")
        rest = {axis: item for axis, item in items.items() if axis not in along}
        if subscripts.taken(scope, leaf, state.order, rest, None, name) is not leaf:
            raise state.blame.problem(f"this reads `{name}` elsewhere at the same step: a cycle")
        return leaf

    def _reads(self, name: str) -> list[Sequence[Expr]]:
        """The subscripts on `name` in its own formula, and in the `let`s that this is made of."""
        op, sources, found = self._scope.op, [name], []
        for source in sources:
            for part in op.formula_of(source).expr.parts():
                if part.form == "index" and op.names.resolve(str(part.args[0].value)) == name:
                    found.append(subscripts.items_of(part.args[1]))
                used = op.names.resolve(str(part.value)) if part.form == "name" else None
                if used in op.lets and used not in sources:
                    sources.append(used)
        return found

    def _time_among(self, shifts: dict[str, int], name: str) -> tuple[str, bool]:
        """The axis along which every shifted read of `name` goes the same way."""
        reads = self._reads(name)

        def is_time(axis: str) -> bool:
            return all(any(_shift(axis, i) * shifts[axis] > 0 for i in items) for items in reads)

        literal = [a for a in shifts if any(_literal(a, i) for items in reads for i in items)]
        time = next(filter(is_time, [*literal, *shifts]), next(iter([*literal, *shifts])))
        return time, shifts[time] > 0

    def close_if_whole(self) -> None:
        scope, states = self._scope, self._states
        if not states or not all(name in scope.meanings for name in states):
            return
        values = [scope.meanings[name] for name in states]
        try:
            if len(nodes := [as_float(x) for x in values if isinstance(x, Node)]) == len(values):
                self._close(nodes)
        finally:
            self._states, self._within = {}, {}

    def _refuse_work_along(self, time: Time, values: list[Node]) -> None:
        moving, axis = self._moving(values), self._time[0]
        blame = next(iter(self._states.values())).blame
        if any(_is_along(node, time) for node in moving):
            message = f"this recurrence also reads itself all along `{axis}`: a cycle"
            raise blame.problem(message, _ADVICE)
        calls = (unfinished_in(node) for node in moving if node.op == "result")
        if any(_is_along(part, time) for parts in calls for part in parts):
            message = f"this step calls an op that has `backward` and works along `{axis}`"
            raise blame.problem(message, "Do that part in a call that does not read the state.")

    def _close(self, values: list[Node]) -> None:
        scope, states, axes = self._scope, self._states, self._scope.op.axes
        for state, value in zip(states.values(), values, strict=True):
            axes.meet([*state.order, *axes.present(value)])
        times = [a for s in states.values() for a in s.order if axes.family(a) == self._time[0]]
        axes.meet(times)
        time = Time(frozenset(times), self._time[1])
        self._refuse_work_along(time, values)
        leaves, steps, initial = [], [], []
        for (name, state), value in zip(states.items(), values, strict=True):
            self._finished[name] = time, self._initial(name, state)
            if name in self._within:
                value = self._along_second_axis(name, value)
            leaves += state.lags
            steps += [value, *state.lags[:-1]]
            for axis, register in state.registers.items():
                place = scope.position(axis)
                older = indexing.load(register, {axis: wide(place) - 1})
                leaves.append(register)
                steps.append(where(place < 1, value, older))
            initial += [self._finished[name][1]] * (len(state.lags) + len(state.registers))
        whole, known = indexing.scan([*leaves, *steps, *initial], time), dict[Node, Node]()
        parts = {name: indexing.part(whole, leaves.index(s.lags[0])) for name, s in states.items()}
        for name, state in states.items():
            scope.orders.note(parts[name], state.order)
            scope.orders.named[name] = state.order
            for lag, leaf in enumerate(state.lags, start=1):
                index = wide(scope.position(times[0])) + (lag if time.reverse else -lag)
                known[leaf] = self._at_step(name, parts[name], index)
                scope.orders.note(known[leaf], state.order)
            for leaf in state.registers.values():
                index = wide(scope.position(times[0])) + (1 if time.reverse else -1)
                known[leaf] = self._at_step(name, indexing.part(whole, leaves.index(leaf)), index)
        for name, (leaf, second) in self._within.items():
            place = wide(scope.position(str(*second.axes))) + (1 if second.reverse else -1)
            length = indexing.length(second.axes)
            known[leaf] = indexing.at_step(
                parts[name], place, self._finished[name][1], second, length
            )
        self._replace(known | dict(zip(values, parts.values(), strict=True)))
        scope.meanings |= parts

    def _along_second_axis(self, name: str, value: Node) -> Node:
        (leaf, time), start = self._within[name], self._finished[name][1]
        inside = dependents(topological([value]), lambda node: node is leaf)
        crosses = any(n.op in _ALONG and covers(n.attr, time.axes) for n in inside)
        if crosses or len(self._states) > 1 or not covers(start.collapsed, time.axes):
            message = "a recurrence along two axes has one state, read one step back along each,"
            raise self._states[name].blame.problem(f"{message} and an `initial` with neither axis")
        return indexing.part(indexing.scan([leaf, value, start], time), 0)

    def _initial(self, name: str, state: _State) -> Node:
        scope = self._scope
        kept = [axis for axis in state.order if scope.op.axes.family(axis) != self._time[0]]
        if (formula := scope.op.initial.get(name)) is None:
            return ZERO
        node = assigned(scope, scope.node(formula.expr), tuple(kept), name, formula.expr)
        own = scope.op.axes.present(node)
        scope.op.axes.meet([*own, *kept])
        if self._moving([node]) or any(axis not in kept for axis in own):
            allowed = ", ".join(map(scope.op.axes.family, kept))
            raise formula.expr.problem(f"the initial `{name}` may have only the axes [{allowed}]")
        return as_float(node)

    def _replace(self, known: dict[Node, Node]) -> None:
        """The group's other values are now formulas over its states at all steps."""
        scope = self._scope
        nodes = nodes_in(tuple(scope.meanings.values()))
        moving = self._moving(nodes)
        known = {old: new for old, new in known.items() if old in moving}
        new = rewritten(nodes, replacements=known, stop=lambda node: node not in moving)
        for name, meaning in scope.meanings.items():
            scope.meanings[name] = _renewed(meaning, new)
        for node in filter(moving.__contains__, nodes):
            scope.orders.note(new[node], scope.orders.of(node))
        scope.subscripts |= {new[n]: label for n, label in scope.subscripts.items() if n in new}
        scope.required += [new[node] for node in scope.required if node in new]

    def _at_step(self, name: str, history: Node, index: Node) -> Node:
        time, initial = self._finished[name]
        return indexing.at_step(history, index, initial, time, indexing.length(time.axes))

    def read_finished(self, name: str, expr: Expr) -> Node | None:
        """A read along time of a recurrence that is whole, which may reach before its start."""
        scope, history = self._scope, self._scope.meanings[name]
        if name not in self._finished or not isinstance(history, Node):
            return None
        (time, initial), order = self._finished[name], scope.orders.named[name]
        items, (axis,) = subscripts.matched(scope, order, expr), time.axes
        assert isinstance(axis, str)
        item = items.get(axis)
        if item is None or item.form == "slice":
            return None
        if (index := subscripts.index_of(scope, axis, item)) is None:
            return None
        found = subscripts.taken(scope, history, order, items, None, name)
        before = indexing.spread(initial, history.collapsed | time.axes)
        others = {a: item for a, item in items.items() if a != axis}
        start = subscripts.taken(
            scope, before, tuple(a for a in order if a != axis), others, None, name
        )
        length = wide(indexing.length(time.axes))
        result = where(wide(index) < length if time.reverse else index >= 0, found, start)
        scope.orders.note(result, scope.orders.of(found))
        return result

    def unused_initial(self) -> list[str]:
        return [name for name in self._scope.op.initial if name not in self._finished]


def _renewed(meaning: Any, new: Mapping[Node, Node]) -> Any:
    if isinstance(meaning, tuple):
        return tuple(_renewed(item, new) for item in meaning)
    return new[meaning] if isinstance(meaning, Node) else meaning


def _literal(axis: str, item: Expr) -> int:
    """n for `axis + n`, -n for `axis - n`, and 0 for anything else."""
    if item.form != "chain" or item.value not in (("add",), ("sub",)):
        return 0
    name, steps = item.args[:: -1 if item.value == ("add",) and item.args[0].form == "whole" else 1]
    if (name.form, name.value, steps.form) != ("name", axis, "whole"):
        return 0
    return int(steps.value) * (1 if item.value == ("add",) else -1)


def _shift(axis: str, item: Expr) -> int:
    """As `_literal`, but -1 for `axis - a + b`, and 1 for `axis + a + b`."""
    if item.form != "chain" or (item.args[0].form, item.args[0].value) != ("name", axis):
        return _literal(axis, item)
    if all(term.form == "whole" for term in item.args[1:]) and len(item.args) == 2:
        return _literal(axis, item)
    is_sum = {*item.value} <= {"add", "sub"}
    return -1 if is_sum and item.value[0] == "sub" else int({*item.value} == {"add"})
