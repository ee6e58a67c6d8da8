"""A call to a plain scan, which becomes a recurrence along one of the caller's axes.

The cell is inlined on stand-ins that lack that axis, so that its `@`, its reductions and its
numbered axes mean what they do in one step. The stand-ins then give way to values at every step.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from opgen.graph import indexing
from opgen.graph.axes import ALL_AXES, Axes
from opgen.graph.indexing import Time
from opgen.graph.node import ZERO, Kind, Node, Varies, apply, as_float, make
from opgen.graph.walk import dependents, topological, with_axes
from opgen.spec import subscripts
from opgen.spec.assigning import assigned, by_place
from opgen.spec.calls import Call, Callee, update
from opgen.spec.declaration import Draw
from opgen.spec.frame import Frame
from opgen.spec.indices import exact, wide
from opgen.spec.scope import Scope
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, Missing, as_node, nodes_in


class _Step(NamedTuple):
    call: Call
    states: Mapping[str, Node]
    following: Mapping[str, Node]
    emitted: list[Node]


def inline_scan(scope: Scope, call: Expr, callee: Callee, adopt: Callable[[Draw], Node]) -> Meaning:
    """Its last states, and then what it emits."""
    results, updates = ScanCall(scope, call, callee, adopt).results()
    for name, pair in updates.items():
        update(scope, call, name, *pair)
    return results[0] if len(results) == 1 else tuple(results)


class ScanCall:
    def __init__(
        self,
        scope: Scope,
        call: Expr,
        callee: Callee,
        adopt: Callable[[Draw], Node],
        given: Mapping[str, Meaning] | None = None,
        reverse: bool = False,
    ) -> None:
        """`call` has the cell's arguments. Any inputs that are `given` replace those written."""
        assert callee.cell is not None and callee.declaration.scan is not None
        self._scope, self._call, self._adopt = scope, call, adopt
        self._cell, self._scan = callee.cell, callee.declaration.scan
        bound = Call(scope, call, self._cell).bound()
        written = (each.name for each in self._scan.cell.inputs if each.name in bound)
        self._given = dict(given or {name: scope.meaning(bound[name]) for name in written})
        passed = (n for n in self._scan.over if not isinstance(self._given.get(n), Missing | None))
        over = {name: as_node(self._given[name], bound[name]) for name in passed}
        self._axis = self._time_of(over, bound)
        self._time = Time(frozenset([self._axis]), reverse)
        self._initial = {
            name: as_float(as_node(self._given[name], bound[name])) for name, _ in self._scan.carry
        }
        self._arguments = self._fixed_arguments(bound)
        self._timed: dict[Node, Node] = {}
        """For the stand-in of each sequence and draw, its value at every step."""
        self._over = {name: self._at_one_step(node) for name, node in over.items()}

    def _time_of(self, over: Mapping[str, Node], bound: Mapping[str, Expr]) -> str:
        scope, axes = self._scope, self._scope.op.axes
        scope.require_frame()
        axes.use()
        scope.layouts.step.rearranges = True
        times = [subscripts.axis_of(scope, x, self._scan.axis, self._call) for x in over.values()]
        axes.meet(times)
        for name, time in zip(over, times, strict=True):
            if time != times[0]:
                theirs, ours = map(axes.family, (times[0], time))
                raise bound[name].problem(
                    f"this runs along `{ours}`, and the others along `{theirs}`"
                )
        return times[0]

    def _fixed_arguments(self, bound: Mapping[str, Expr]) -> set[Node]:
        """With all that they are computed from."""
        axes, found = self._scope.op.axes, set[Node]()
        for name, meaning in self._given.items():
            if name not in self._scan.over:
                found.update(topological(nodes := nodes_in(meaning)))
                own = {axes.family(axis) for node in nodes for axis in axes.present(node)}
                if axes.family(self._axis) in own:
                    message = f"`{name}` of `{self._call.value}` must lack the axis of time"
                    advice = (
                        "Name the inputs' axes, as in `x: float[t, b, c]` and `h: float[b, c]`."
                    )
                    raise bound[name].problem(message, advice)
        return found

    def _stand_in(self, order: Frame, kind: Kind = "float") -> Node:
        lacking = frozenset(self._scope.op.frame).difference(order)
        attr = (f"step {self._scope.fresh()}", lacking)
        node = make("previous", (), attr, kind, varies=Varies.PER_ELEMENT, collapsed=lacking)
        self._scope.orders.note(node, order)
        return node

    def _at_one_step(self, node: Node) -> Node:
        order = tuple(axis for axis in self._scope.orders.of(node) if axis != self._axis)
        self._timed[stand_in := self._stand_in(order, node.kind)] = node
        return stand_in

    def _drawn(self, draw: Draw) -> Node:
        return self._at_one_step(self._adopt(replace(draw, axes=(self._axis, *(draw.axes or ())))))

    def _step(self, states: Mapping[str, Node]) -> _Step:
        call = Call(self._scope, self._call, self._cell)
        call.given = {**self._given, **self._over, **states}
        names = (output.name for output in self._scan.cell.outputs)
        outputs = dict(zip(names, call.outputs(self._drawn), strict=True))
        for output in outputs.values():
            self._scope.line_up(output, self._call)
        # An input that the cell updates is one more state, through which no gradient passes.
        following = {name: outputs[to] for name, to in self._scan.carry}
        following |= {
            name: apply("stop_gradient", value)
            for name, value in call.updates.items()
            if name not in self._over
        }
        return _Step(call, states, following, [outputs[name] for name in self._scan.emit])

    def _settled(self) -> _Step:
        """A state gains the axes of all that goes into it."""
        orders, step = self._scope.orders, self._step(self._initial)
        for name in step.following:
            self._initial.setdefault(name, step.call.passed[name])
        known, shapes = None, {name: orders.of(x) for name, x in self._initial.items()}
        while True:
            for name, value in step.following.items():
                own, later = shapes[name], orders.of(value)
                shapes[name] = later if {*own} < {*later} else own
            if shapes == known:
                return step
            known = dict(shapes)
            step = self._step({name: self._stand_in(order) for name, order in shapes.items()})

    def _as_state(self, name: str, state: Node, value: Node) -> Node:
        """A product may give its result other names than the state has. Places decide."""
        scope, call = self._scope, self._call
        own, later = scope.orders.of(state), scope.orders.of(value)
        has_own_order = bool(self._scan.cell.variants[0].axes) and len(own) == len(later)
        if {*later} <= {*own} and not has_own_order:
            return assigned(scope, value, own, name, call)
        if len(own) != len(later):
            raise call.problem(f"the state `{name}` has another number of axes after a step")
        return by_place(scope, value, own, name, call)

    def results(self) -> tuple[list[Node], dict[str, tuple[Node, Node]]]:
        """With each argument that the cell updates, and its next value."""
        scope, time = self._scope, self._time
        call, states, following, emitted = self._settled()
        steps = [self._as_state(name, state, following[name]) for name, state in states.items()]
        before = [indexing.previous(x.attr[0], x.collapsed - time.axes) for x in states.values()]
        inside = self._at_every_step(steps, dict(zip(states.values(), before, strict=True)))
        whole = indexing.scan([*before, *inside, *self._initial.values()], time)
        length, known, last = indexing.length(time.axes), {}, {}
        earlier = wide(scope.position(self._axis)) + (1 if time.reverse else -1)
        end = exact(ZERO if time.reverse else length - 1)
        for number, (name, state) in enumerate(states.items()):
            part, first = indexing.part(whole, number), self._initial[name]
            known[steps[number]] = part
            known[state] = indexing.at_step(part, earlier, first, time, length)
            final = indexing.at_step(part, end, first, time, length)
            last[name] = scope.orders.arranged(final, scope.orders.of(state))
        updates = {name: (self._initial[name], last[name]) for name in call.updates if name in last}
        for name in (name for name in call.updates if name not in last):
            (value,) = self._at_every_step([call.updates[name]], known)
            updates[name] = self._timed[self._over[name]], value
        at_every_step = map(self._along_time, emitted, self._at_every_step(emitted, known))
        return [*(last[name] for name, _ in self._scan.carry), *at_every_step], updates

    def _along_time(self, step: Node, whole: Node) -> Node:
        order, place = list(self._scope.orders.of(step)), self._scan.axis
        order.insert(place if place >= 0 else len(order) + 1 + place, self._axis)
        whole = indexing.spread(whole, frozenset(self._scope.op.frame).difference(order))
        return self._scope.orders.arranged(whole, tuple(order))

    def _at_every_step(self, roots: Sequence[Node], states: Mapping[Node, Node]) -> list[Node]:
        scope, time = self._scope, self._time.axes
        new = {node: node for node in self._arguments} | self._timed | dict(states)
        order = topological(roots, new.__contains__)
        moving = dependents(
            order, lambda node: node.op == "previous" and node not in self._arguments
        )

        def along(axes: Axes) -> Axes:
            return frozenset(scope.op.frame) - time if axes == ALL_AXES else axes

        for node in (node for node in order if node not in new):
            gained = time if node in moving or node.op == "axes" else frozenset()
            args = [new[arg] for arg in node.args]
            new[node] = with_axes(node, args, along, lambda axes, t=gained: along(axes) - t)  # type: ignore[misc]
        scope.subscripts |= {new[n]: label for n, label in scope.subscripts.items() if n in new}
        scope.required += [new[node] for node in scope.required if node in new]
        return [new[root] for root in roots]
