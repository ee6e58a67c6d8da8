"""The truth for scans and products: the written formula in float64, in a plain loop over steps.

It shares nothing with `opgen.recurrent`: no cut, no packing, no merged product and no derivative.
A gradient is a central difference, in which declared gradients replace what they stand for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mpmath
import numpy as np

from opgen.graph import custom
from opgen.graph.exact import evaluate_primitive
from opgen.graph.node import REDUCTIONS, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.products import STRUCTURAL
from opgen.graph.walk import topological
from opgen.spec.declaration import ELLIPSIS, Declaration, Variant

Arguments = Mapping[str, Any]
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"neg": np.negative, "where": np.where, "tanh": np.tanh, "exp": np.exp},
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}


class Formula:
    """One variant of an op or a cell. After `hold`, its calls repeat those before at moved inputs,
    and whatever has no true derivative follows its declared one from where it was."""

    def __init__(self, cell: Declaration, variant: Variant, params: Arguments) -> None:
        self._cell, self._variant, self._params = cell, variant, params
        self._order = topological(variant.outputs)
        self._history: list[dict[Node, Any]] = []
        self._replayed: int | None = None
        self.in_domain = True

    def hold(self) -> None:
        self._replayed = 0

    def __call__(self, arguments: Arguments) -> list[Any]:
        arrays = self._aligned(arguments)
        if self._replayed is None:
            values = self._evaluate(self._order, arrays, None)
            self._history.append(values)
            conditions = self._evaluate(topological(self._variant.domain), arrays, None)
            self.in_domain &= all(np.all(conditions[node]) for node in self._variant.domain)
        else:
            values = self._evaluate(self._order, arrays, self._history[self._replayed])
            self._replayed += 1
        return [self._shaped(output, values, arrays) for output in self._variant.outputs]

    def _aligned(self, arguments: Arguments) -> dict[str, Any]:
        """With no steps, a cell's arrays share a frame, and are all given its rank."""
        cell, arrays = self._cell, dict[str, Any]()
        for given in cell.inputs:
            if (value := arguments.get(given.name)) is not None:
                arrays.update(zip(given.members, value if given.count else [value], strict=True))
        arrays |= {d.name: arguments[d.name] for d in cell.draws if d.name in self._variant.leaves}
        if cell.has_steps:
            return arrays
        names = {
            given.name: form.axes
            for given in cell.inputs
            for form in given.forms
            if given.name in arrays
            and form.axes
            and form.kind == self._variant.leaves[given.name].kind
        }
        named = len(set(cell.frame) - {ELLIPSIS})
        self._spare = max(
            0,
            *(
                a.ndim - len(set(names[n]) - {ELLIPSIS}) if n in names else a.ndim - named
                for n, a in arrays.items()
            ),
        )
        self._rank = named + self._spare
        for name, array in arrays.items():
            own = [n for axis in names.get(name, ()) for n in self._numbers([axis], self._rank)]
            grown = array.reshape((1,) * (self._rank - array.ndim) + array.shape)
            arrays[name] = np.moveaxis(grown, range(self._rank - len(own), self._rank), own)
        return arrays

    def _numbers(self, axes: Any, rank: int) -> list[int]:
        frame, found = self._cell.frame, list[int]()
        for axis in axes:
            if axis in frame:
                start = frame.index(axis)
                start += (self._spare - 1) * (ELLIPSIS in frame[:start])
                found += range(start, start + (self._spare if axis == ELLIPSIS else 1))
            else:
                given = self._params[axis] if isinstance(axis, str) else axis
                found += range(rank) if given is None else (np.atleast_1d(given) % rank).tolist()
        return found

    def _shaped(self, output: Node, values: Mapping[Node, Any], arrays: Arguments) -> Any:
        value = np.asarray(values[output], np.float64)
        parts = topological([output], lambda node: node.op in (*STRUCTURAL, "custom", "size"))
        rank = value.ndim if self._cell.has_steps else self._rank
        reduced = {n for p in parts if p.op in REDUCTIONS for n in self._numbers(p.attr, rank)}
        dropped = reduced and reduced.intersection(self._numbers(output.collapsed, rank))
        if not self._cell.has_steps:
            frame = np.broadcast_shapes(*(array.shape for array in arrays.values()))
            value = value + np.zeros([1 if axis in reduced else n for axis, n in enumerate(frame)])
        return value.squeeze(tuple(dropped))

    def _evaluate(
        self, order: Sequence[Node], arrays: Arguments, before: Mapping[Node, Any] | None
    ) -> dict[Node, Any]:
        values: dict[Node, Any] = {}
        for node in order:
            args = [values[arg] for arg in node.args]
            if node.op in ("array", "param"):
                values[node] = (arrays if node.op == "array" else self._params)[node.attr[0]]
            elif node.op in ("hold", "stop_gradient"):
                values[node] = args[0] if before is None else before[node]
            elif node.op == "result":
                values[node] = args[0] + (
                    0 if before is None else self._declared(node, values, before)
                )
            else:
                with np.errstate(all="ignore"):
                    values[node] = self._operation(node, args)
        return values

    def _declared(
        self, result: Node, values: Mapping[Node, Any], before: Mapping[Node, Any]
    ) -> Any:
        """How far an output moves with its inputs, according to its declared gradients."""
        change = 0.0
        for argument, rule in custom.rules_of(result.args[1]):
            slopes = dict(before)
            moving: set[Node] = set()
            for node in topological([rule], lambda node: node.op == "result"):
                if node.op == "grad" or (node.op != "result" and moving.intersection(node.args)):
                    moving.add(node)
                    args = [slopes[arg] for arg in node.args]
                    slopes[node] = (
                        self._operation(node, args) if args else float(node.attr == result.attr)
                    )
            change = change + slopes[rule] * (values[argument] - before[argument])
        return change

    def _operation(self, node: Node, args: list[Any]) -> Any:
        match node.op:
            case "number":
                return float(node.attr)
            case "grad" | "custom":
                return 0.0
            case "matmul":
                return args[0] @ args[1]
            case "transpose":
                return args[0].T
            case "reshape":
                return args[0].reshape([int(extent) for extent in args[1:]])
            case "cumsum" if len(args) == 1:
                return np.cumsum(args[0], self._numbers(node.attr, np.ndim(args[0]))[0])
            case "size" | "pick" | "sum" | "mean" | "max" | "min" | "prod":
                axes = tuple(self._numbers(node.attr, np.ndim(args[0])))
                if node.op == "size":
                    return float(np.prod([np.shape(args[0])[axis] for axis in axes]))
                if node.op == "pick":
                    index = np.asarray(args[1], int) + np.zeros((1,) * args[0].ndim, int)
                    return np.take_along_axis(args[0], index, axes[0])
                return getattr(np, node.op)(args[0], axes, keepdims=True)
        if node.op in _ARITHMETIC:
            return _ARITHMETIC[node.op](*args)
        if node.op not in PRIMITIVES:
            raise AssertionError(f"the plain loop cannot evaluate `{node.op}`")
        kind = bool if node.kind == "bool" else np.float64
        function = functools.partial(_exact, node.op)
        return np.vectorize(function, [kind])(*args) if args else function()


def _exact(op: str, *args: Any) -> Any:
    exact = (bool(a) if isinstance(a, bool | np.bool_) else mpmath.mpf(float(a)) for a in args)
    value = evaluate_primitive(op, *exact)
    return value if isinstance(value, bool) else float(value)


def results_of(op: Declaration, formula: Formula, arguments: Arguments) -> list[Any]:
    """`arguments` also hold the draws, and in a layered scan dropout's factors under `_masks`."""
    if op.scan is None:
        return formula(arguments)
    return (_layered if op.scan.layers else _plain)(op, formula, arguments)


def _step(op: Declaration, formula: Formula, arguments: Arguments) -> tuple[list[Any], list[Any]]:
    """The next states, and what is emitted."""
    assert op.scan is not None
    outputs = dict(zip((o.name for o in op.scan.cell.outputs), formula(arguments), strict=True))
    for state, following in op.scan.carry:
        if outputs[following].size == arguments[state].size:
            outputs[following] = outputs[following].reshape(arguments[state].shape)
    return [outputs[name] for _, name in op.scan.carry], [outputs[name] for name in op.scan.emit]


def _plain(op: Declaration, formula: Formula, arguments: Arguments) -> list[Any]:
    scan, emitted = op.scan, []
    assert scan is not None
    timed = [*scan.over, *(draw.name for draw in op.draws if arguments.get(draw.name) is not None)]
    states = {state: arguments[state] for state, _ in scan.carry}
    for time in range(arguments[scan.over[0]].shape[scan.axis]):
        now = {name: np.asarray(np.take(arguments[name], time, scan.axis)) for name in timed}
        following, outputs = _step(op, formula, {**arguments, **now, **states})
        states = dict(zip(states, following, strict=True))
        emitted.append(outputs)
    return [*states.values(), *(np.stack(parts, scan.axis) for parts in zip(*emitted, strict=True))]


def _layered(op: Declaration, formula: Formula, arguments: Arguments) -> list[Any]:
    scan = op.scan
    assert scan is not None
    directions, states = 1 + scan.bidirectional, [state for state, _ in scan.carry]
    last = [np.array(arguments[f"{state}x"], np.float64) for state in states]
    xs = list(arguments[f"{scan.over[0]}s"])
    ends = np.cumsum([len(x) for x in xs])
    for layer in range(arguments["n_layers"]):
        ys: list[list[Any]] = [[] for _ in xs]
        for index in range(layer * directions, (layer + 1) * directions):
            own = {
                given.name: lists[index]
                for given in scan.cell.inputs
                if given.name not in (*states, *scan.over)
                and (lists := arguments.get(f"{given.name}s")) is not None
            }
            for time in range(len(xs))[:: -1 if index % directions else 1]:
                x, rows = xs[time], slice(ends[time] - len(xs[time]), ends[time])
                mask = arguments["_masks"][index]
                now = {scan.over[0]: x if mask is None else x * mask[rows]}
                now |= {
                    name: array[index, : len(x)].copy()
                    for name, array in zip(states, last, strict=True)
                }
                for draw in (draw for draw in op.draws if arguments.get(draw.name) is not None):
                    values = arguments[draw.name][index]
                    now[draw.name] = values[rows] if len(values) == ends[-1] else values[time]
                following, (y,) = _step(op, formula, own | now)
                for array, state in zip(last, following, strict=True):
                    array[index, : len(x)] = state
                ys[time].append(y.reshape(len(x), *y.shape[1:] or (1,)))
        xs = [np.concatenate(parts, -1) for parts in ys]
    return [*last, tuple(xs)]
