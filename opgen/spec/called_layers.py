"""A call to a scan in layers, which becomes a recurrence for each layer and direction.

The sequences are one array, with time first. So is what the last layer emits.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opgen.graph.node import ONE, ZERO, Node, Varies, as_float, is_whole, where
from opgen.spec import limits, subscripts
from opgen.spec.assigning import by_place
from opgen.spec.called_scans import ScanCall
from opgen.spec.calls import Call, Callee, is_training, update
from opgen.spec.declaration import TRAIN, Draw
from opgen.spec.draws import over_params
from opgen.spec.rearranging import concatenated, stacked
from opgen.spec.scope import Scope
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, Missing, as_node


def _literal(call: Expr, place: int, name: str) -> int | None:
    written = call.keywords.get(name) or next(iter(call.args[place:]), None)
    is_number = written is not None and written.form in ("whole", "decimal")
    return int(written.value) if written and is_number and written.value % 1 == 0 else None


def most_sweeps(call: Expr) -> int:
    """How often the cell may be written out, as the call's text tells."""
    return 2 * min(_literal(call, 0, "n_layers") or limits.LAYERS, limits.LAYERS)


def may_drop(call: Expr) -> bool:
    """Whether training may make a difference, as the call's text tells."""
    return _literal(call, 0, "n_layers") != 1 and _literal(call, 1, "dropout_ratio") != 0


class LayersCall:
    def __init__(
        self, scope: Scope, call: Expr, callee: Callee, adopt: Callable[[Draw], Node]
    ) -> None:
        assert callee.declaration.scan is not None
        self._scope, self._call, self._callee, self._adopt = scope, call, callee, adopt
        self._scan = scan = callee.declaration.scan
        bound = Call(scope, call, callee).bound()
        self._layers = self._count(bound.pop("n_layers"))
        self._ratio = self._dropout_ratio(bound.pop("dropout_ratio"))
        self._directions = 1 + scan.bidirectional
        outer = {given.name: f"{given.name}s" for given in scan.cell.inputs}
        outer |= {state: f"{state}x" for state, _ in scan.carry}
        outer |= {param.name: param.name for param in scan.cell.params}
        self._written = {name: bound[own] for name, own in outer.items() if own in bound}
        """By the cell's names."""
        self._updates: dict[str, list[tuple[Node, Node]]] = {}

    def _count(self, written: Expr) -> int:
        count = self._scope.node(written)
        if not is_whole(count) or not 1 <= count.attr <= limits.LAYERS:
            message = f"in a formula, `n_layers` must be a number from 1 to {limits.LAYERS}"
            raise written.problem(message, "Each layer is written out when the op is built.")
        return int(count.attr)

    def _dropout_ratio(self, written: Expr) -> Node:
        ratio = over_params(self._scope.node(written), written)
        if ratio.varies == Varies.NEVER and not self._scope.constants.value(_is_ratio(ratio)):
            raise written.problem("`dropout_ratio` must satisfy 0 <= dropout_ratio < 1")
        return ratio

    def results(self) -> Meaning:
        """Its last states, each stacked, and then what the last layer emits."""
        scope, call, (over,) = self._scope, self._call, self._scan.over
        sweeps, below = self._arguments(), scope.node(self._written[over])
        last: list[Sequence[Node]] = []
        for layer in range(self._layers):
            emitted = []
            for sweep in range(layer * self._directions, (layer + 1) * self._directions):
                x = self._dropped(below, sweep) if layer else below
                *states, y = self._pass(sweep, {**sweeps[sweep], over: x})
                last.append(states)
                emitted.append(y)
            site = scope.op.site(call, ("layer", layer))
            below = concatenated(scope, emitted, -1, site) if emitted[1:] else emitted[0]
        for name, pairs in self._updates.items():
            self._update(name, pairs)
        found = (*(stacked(scope, own, None, call) for own in zip(*last, strict=True)), below)
        scope.call_domains.append((list(found), [_is_ratio(self._ratio)]))
        return found

    def _arguments(self) -> list[dict[str, Meaning]]:
        """For each sweep, the cell's states and weights."""
        sweeps: list[dict[str, Meaning]] = [{} for _ in range(self._layers * self._directions)]
        for given in self._scan.cell.inputs:
            written = self._written.get(given.name)
            if written is None or given.name in self._scan.over:
                continue
            entries = self._entries(self._scope.meaning(written), len(sweeps), written)
            for sweep, entry in zip(sweeps, entries, strict=True):
                sweep[given.name] = entry
        return sweeps

    def _entries(self, whole: Meaning, count: int, written: Expr) -> tuple[Meaning, ...]:
        """Those of a tuple, or those along an array's first axis."""
        if isinstance(whole, tuple):
            if len(whole) != count:
                raise written.problem(f"this must have {count} entries, but has {len(whole)}")
            return whole
        if (
            isinstance(whole, Missing)
            or (node := as_node(whole, written)).varies < Varies.PER_ELEMENT
        ):
            return (whole,) * count
        return subscripts.along_first_axis(self._scope, node, count, written)

    def _pass(self, sweep: int, given: Mapping[str, Meaning]) -> list[Node]:
        def adopt(draw: Draw) -> Node:
            return self._adopt(replace(draw, text=f"{draw.text}, in pass {sweep}"))

        mode = {key: given for key, given in self._call.keywords.items() if key == TRAIN}
        site = self._scope.op.site(self._call, sweep, args=(), keywords=self._written | mode)
        is_reversed = bool(sweep % self._directions)
        scan = ScanCall(self._scope, site, self._callee, adopt, given, is_reversed)
        results, updates = scan.results()
        for name, pair in updates.items():
            self._updates.setdefault(name, []).append(pair)
        return results

    def _update(self, name: str, pairs: Sequence[tuple[Node, Node]]) -> None:
        """Each sweep updates its own input of a tuple, or its entry of a stacked one."""
        scope, site = self._scope, self._scope.op.site(self._call, name)
        if name in self._written and isinstance(whole := scope.meaning(self._written[name]), Node):
            value = stacked(scope, [value for _, value in pairs], None, site)
            pairs = [(whole, by_place(scope, value, scope.orders.of(whole), name, site))]
        for pair in pairs:
            update(scope, self._call, name, *pair)

    def _dropped(self, x: Node, sweep: int) -> Node:
        if self._ratio is ZERO or not is_training(self._scope, self._call):
            return x
        order, share = self._scope.orders.of(x), as_float(1 - self._ratio)
        text = f"bernoulli(1 - dropout_ratio) in {self._call.value}, in pass {sweep}"
        kept = self._adopt(Draw("kept", "bernoulli", "bool", share, ZERO, ONE, text, order))
        return self._scope.orders.arranged(where(kept, x / share, 0), order)


def _is_ratio(ratio: Node) -> Node:
    return (ratio >= 0) & (ratio < 1)
