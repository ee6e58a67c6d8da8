"""The error model: a graph run in float32 or float64 arithmetic at many points at once.

Beside each value it carries the rounding error that could have built up, so that a verdict does
not rest on lucky roundings, and leaves a margin for library functions that are not exact.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.graph.exact import constant_value
from opgen.graph.node import Node, Varies, apply, array
from opgen.graph.partials import partial
from opgen.graph.walk import topological
from opgen.stabilize import library
from opgen.stabilize.library import Floats, Mask
from opgen.stabilize.machine import LEAVES, Expander, is_power_of_two

Points = Mapping[Node, Floats]
# An exponential magnifies the rounding of its argument, which may cancel again, as it does in
# exp(u) / (1 + exp(u)). That part is kept under the argument, with its sign, the rest under None.
_Error = dict[Node | None, Floats]

# Noise is an absolute error, in units of NOISE_SCALE * eps: it overflows later than the value does.
NOISE_SCALE = 1024.0
_ROUNDING = 0.4 / NOISE_SCALE
_LIBRARY_ROUNDING = 0.9 / NOISE_SCALE
_FLOAT64_SHARE = 2.0**-29
_CONVERSIONS = ("to_float", "widen", "narrow")
_STEPS = ("sign", "floor", "ceil", "trunc", "round")
_EXACT = ("neg", "abs", "copysign", "widen")
_SIGNED = ("add", "sub", "mul", "div", "neg", "exp", "expm1", "log", "log1p", "sqrt")
_OPERANDS = (array("a"), array("b"), array("c"))


class Format(NamedTuple):
    dtype: Any
    digits: int
    max_exponent: int
    eps: float
    tiny: float
    largest: float


FORMATS = {
    32: Format(np.float32, 24, 128, 2.0**-23, 2.0**-126, float(np.finfo(np.float32).max)),
    64: Format(np.float64, 53, 1024, 2.0**-52, 2.0**-1022, float(np.finfo(np.float64).max)),
}


@functools.cache
def slope_graph(op: str, arity: int, index: int) -> Node:
    return partial(apply(op, *_OPERANDS[:arity]), _OPERANDS[index])


class Model:
    """Remembers every node that it has run, so that similar graphs cost their difference."""

    def __init__(
        self, points: Points, bits: int, expand: Expander | None = None, *, literal: bool = False
    ) -> None:
        """With `literal`, arithmetic that is exact at these very points adds no noise."""
        self.points, self.bits, self._literal = points, bits, literal
        self.expand = expand or Expander()
        self._count = len(next(iter(points.values())))
        self._values: dict[Node, Any] = {}
        self._noises: dict[Node, Floats | None] = {}
        self._errors: dict[Node, _Error] = {}

    def value(self, root: Node) -> Any:
        """Float64 or bool, as the kernel would store it."""
        root = self.expand(root)
        with np.errstate(all="ignore"):
            if root not in self._values:
                for node in self._unknown(root, self._values):
                    self._values[node] = self._compute(node)
            value = self._operand(root, self._is_single(root, stored=True))
            return value if root.kind == "bool" else value.astype(np.float64)

    def forget_arithmetic(self) -> None:
        """Frees all but the values that are dear to find again. `noise` needs the others too."""
        self._values = {n: x for n, x in self._values.items() if n.op not in library.PORTABLE}

    def noise(self, root: Node) -> Floats:
        """The likely worst rounding error, in the units of `NOISE_SCALE`. NaN if unknown."""
        self.value(root)
        root = self.expand(root)
        with np.errstate(all="ignore"):
            for node in self._unknown(root, self._noises):
                self._errors[node] = error = self._propagate(node)
                parts = [np.abs(part) for part in error.values()]
                self._noises[node] = functools.reduce(_in_quadrature, parts) if parts else None
        noise = self._noises[root]
        return np.zeros(self._count) if noise is None else noise

    def is_sound(self, root: Node) -> Mask:
        """Where nothing that the result depends on overflows, underflows or loses every digit."""
        self.noise(root)
        root = self.expand(root)
        tiny, limit = FORMATS[self.bits].tiny, 2.0**-8 / FORMATS[self.bits].eps / NOISE_SCALE
        fine: dict[Node, Any] = {}
        for node in self._unknown(root, {}):
            value = self._values[node]
            if node.varies == Varies.NEVER:
                fine[node] = True
            elif node.kind == "bool":
                fine[node] = functools.reduce(np.logical_and, (fine[a] for a in node.args), True)
            elif node.op == "where":
                condition, a, b = node.args
                fine[node] = fine[condition] & np.where(self._values[condition], fine[a], fine[b])
            else:
                normal = np.abs(value) >= tiny
                if node.op in ("add", "sub", *LEAVES, *_CONVERSIONS, *_STEPS):
                    normal |= value == 0
                for arg in node.args:
                    normal |= self._values[arg] == 0
                if (noise := self._noises[node]) is not None:
                    normal &= noise / limit <= np.abs(value)
                parts = [np.isfinite(value), normal, *(fine[arg] for arg in node.args)]
                fine[node] = functools.reduce(np.logical_and, parts)
        return np.broadcast_to(fine[root], self._count)

    def _unknown(self, root: Node, known: Mapping[Node, Any]) -> list[Node]:
        order = topological([root], lambda node: node in known or node.varies == Varies.NEVER)
        return [node for node in order if node not in known]

    def _is_single(self, node: Node, stored: bool = False) -> bool:
        if self.bits == 64 or node.kind in ("wide", "int"):
            return False
        if node.kind == "bool" and any(arg.kind in ("wide", "int") for arg in node.args):
            return False
        return stored or node.varies == Varies.PER_ELEMENT

    def _operand(self, node: Node, single: bool) -> Any:
        value = self._values[node]
        if node.kind == "bool":
            return value
        return value.astype(np.float32 if single else np.float64, copy=False)

    def _compute(self, node: Node) -> Any:
        if node.varies == Varies.NEVER:
            exact = constant_value(node)
            number = exact if node.kind == "bool" else library.to_float(exact._mpf_)
            return np.full(self._count, number)
        single = self._is_single(node)
        dtype = np.float32 if single else np.float64
        if node.op in LEAVES:
            value = self.points[node]
            return value != 0 if node.kind == "bool" else value.astype(dtype)
        args = [self._operand(arg, single) for arg in node.args]
        if node.op in _CONVERSIONS:
            return args[0].astype(dtype)
        if node.op in library.PORTABLE:
            return library.PORTABLE[node.op](*args)
        return library.call(node.op, *(arg.astype(np.float64) for arg in args)).astype(dtype)

    def _operand_error(self, arg: Node, single: bool) -> _Error:
        if arg.varies != Varies.NEVER or arg.kind == "bool":
            return self._errors[arg]
        # A constant's error is known exactly.
        share = _relative_rounding(arg, single) / FORMATS[self.bits].eps / NOISE_SCALE
        return {None: np.abs(self._values[arg]) * share} if share else {}

    def _propagate(self, node: Node) -> _Error:
        if node.varies == Varies.NEVER or node.kind in ("bool", "int"):
            return {}
        if node.op in (*LEAVES, *_STEPS, "to_float"):
            return {}
        op, single = node.op, self._is_single(node)
        args = [self._operand(arg, False) for arg in node.args]
        errors = [self._operand_error(arg, single) for arg in node.args]
        if op in ("where", "maximum", "minimum"):
            first = args[0] if op == "where" else self._values[node] == args[0]
            tied = op != "where" and args[0] == args[1]
            return _chosen(first, tied, *errors[-2:])
        if op in ("exp", "expm1") and (noise := self._noises[node.args[0]]) is not None:
            negated = node.args[0].op == "neg"
            errors = [{-node.args[0]: -noise} if negated else {node.args[0]: noise}]
        value, total = self._operand(node, False), _Error()
        if op not in _EXACT and not (op in ("mul", "div") and _scales_exactly(node)):
            portable = op in library.PORTABLE or op == "narrow"
            share = _ROUNDING if portable else _LIBRARY_ROUNDING
            total[None] = np.abs(value) * (
                share if single or self.bits == 64 else share * _FLOAT64_SHARE
            )
            if self._literal and op in ("add", "sub", "mul", "div"):
                total[None] = np.where(_is_exact(op, *args, value), 0, total[None])
        ceiling = 1 / FORMATS[self.bits].eps / NOISE_SCALE
        for index, error in enumerate(errors[:1] if op == "copysign" else errors):
            for source, part in error.items():
                key = source if op in _SIGNED else None
                term = _carried(op, index, part, args, value, ceiling)
                if key is None:
                    term = np.abs(term)
                if key in total:
                    term = _in_quadrature(total[key], term) if key is None else total[key] + term
                total[key] = term
        return total


def _chosen(first: Mask, tied: Mask | bool, a: _Error, b: _Error) -> _Error:
    chosen = _Error()
    for key in a | b:
        x, y = a.get(key, 0.0), b.get(key, 0.0)
        chosen[key] = np.where(np.where(tied, np.abs(x) >= np.abs(y), first), x, y)
    return chosen


def _is_exact(op: str, *numbers: Floats) -> Mask:
    """Given the operands and the rounded result. Float64 holds a product of two short numbers."""
    a, b, whole = numbers if op in ("add", "mul") else numbers[::-1]
    if op in ("add", "sub"):
        return (whole - a == b) & (whole - b == a)
    short = [np.frexp(factor)[0] * 2**26 % 1 == 0 for factor in (a, b)]
    return (a * b == whole) & ((short[0] & short[1]) | (abs(a) == 1) | (abs(b) == 1))


def _scales_exactly(node: Node) -> bool:
    return any(map(is_power_of_two, node.args if node.op == "mul" else node.args[1:]))


@functools.lru_cache(maxsize=4096)
def _relative_rounding(constant: Node, single: bool) -> float:
    exact = constant_value(constant)
    rounded = library.to_float(exact._mpf_)
    if single:
        rounded = float(np.float32(rounded))
    return abs(float((exact - rounded) / exact)) if 0 < abs(rounded) < np.inf else 0.0


def _carried(
    op: str, index: int, noise: Floats, args: list[Floats], value: Floats, ceiling: float
) -> Floats:
    """What one operand's noise adds to the result. `ceiling` is the noise of an error of 1.

    The sign is right for the operations in `_SIGNED`.
    """
    match op:
        case "neg" | "sub":
            return noise if op == "sub" and index == 0 else -noise
        case "add" | "abs" | "copysign" | "widen" | "narrow" | "mod" | "fmod" | "hypot":
            return noise
        case "mul":
            return noise * args[1 - index]
        case "div":
            return noise / args[1] * (-value if index else 1)
        case "exp":
            return noise * value
        case "expm1":
            return noise * (value + 1)
        case "log":
            return noise / args[0]
        case "log1p":
            return noise / (1 + args[0])
        case "sqrt":
            return noise / (2 * value)
        case "sin" | "cos":
            return np.minimum(np.abs(noise) * np.sqrt((1 - value) * (1 + value)), ceiling)
        case "pow" if index == 0:
            return noise / np.abs(args[0]) * np.abs(value * args[1])
        case "pow":
            return noise * np.abs(value * np.frexp(args[0])[1]) * 0.7
    operands = Model(dict(zip(_OPERANDS, args, strict=False)), 64)
    return noise * np.abs(operands.value(slope_graph(op, len(args), index)))


def _in_quadrature(a: Floats, b: Floats) -> Floats:
    """Nearly hypot(a, b), whose last bit would depend on the machine."""
    large, small = np.maximum(a, b), np.minimum(a, b)
    return np.maximum(large, 0.92 * large + 0.49 * small) + 0.03 * small
