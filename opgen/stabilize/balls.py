"""Evaluation in mpmath with a running error bound, at a precision raised until the answer settles.

Comparing two precisions is not enough: `log(1 + exp(-700))` is 0 at both 128 and 256 bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mpmath
from mpmath import libmp
from mpmath.libmp import fnan, fzero

from opgen.graph.exact import evaluate_primitive
from opgen.graph.node import Node
from opgen.graph.walk import topological
from opgen.stabilize.library import to_float
from opgen.stabilize.machine import LEAVES

Raw = Any
"""One of mpmath's raw numbers: (sign, mantissa, exponent, length)."""
Ball = tuple[Raw, int | None]
"""A value, and the binary exponent of its absolute error; None if it is exact."""

_WANTED_BITS = 72
_NEGLIGIBLE_EXPONENT = -1100
_FIRST_PRECISION = 160
_LOG2_E = 1 / math.log(2)
# With one input, and with several, where there are many more points to settle.
_MAX_PRECISION = (2560, 1280)
_LEVELLING = frozenset(["tanh", "erf", "erfc", "sigmoid", "expm1", "log1pexp", "logaddexp"])
# These take tens of milliseconds each at a high precision.
SLOW = frozenset(["gamma", "lgamma", "polygamma"])
_MAX_SLOW_PRECISION = 320
# So does erfc between these, where mpmath takes it from 1 - erf.
_DEAR_TAIL, _MAX_TAIL_PRECISION = (8, 64), 400
_ARITHMETIC = {"add": libmp.mpf_add, "sub": libmp.mpf_sub, "mul": libmp.mpf_mul}
_RAW_ON_POSITIVES = {"log": libmp.mpf_log, "sqrt": libmp.mpf_sqrt}
_IDENTITIES = frozenset(["widen", "narrow", "stop_gradient"])


class Outcome(NamedTuple):
    value: Raw
    precision: int
    singular: bool
    """Whether an infinity or NaN arose on the way."""


class _Unsettled(Exception):
    """An operand is too uncertain to go on."""


@functools.lru_cache(maxsize=60_000)
def function(op: str, precision: int, *args: Raw) -> Raw:
    x = args[0] if args else fzero
    if op in SLOW and precision > _MAX_SLOW_PRECISION:
        return function(op, _MAX_SLOW_PRECISION, *args)
    if x[1]:
        if op == "exp" and x[2] + x[3] < 16:
            return libmp.mpf_exp(x, precision, "n")
        if op in _RAW_ON_POSITIVES and not x[0]:
            return _RAW_ON_POSITIVES[op](x, precision, "n")
        if op == "pow" and args[1][1]:
            power = args[1]
            if power[2] >= 0 and power[2] + power[3] < 8:
                return libmp.mpf_pow_int(x, libmp.to_int(power), precision, "n")
            if not x[0] and power[2] < -1 and x[2] + x[3] < 2**20:
                log = function("log", precision + 64, x)
                return function("exp", precision, libmp.mpf_mul(log, power, precision + 64))
    with mpmath.workprec(precision):
        return mpmath.mpf(evaluate_primitive(op, *map(mpmath.mp.make_mpf, args)))._mpf_


def is_finite(value: Raw) -> bool:
    return bool(value[1]) or value == fzero


class Program:
    """A graph whose leaves and decisions (conditions, whole numbers) are given for each point."""

    def __init__(self, root: Node, is_given: Callable[[Node], bool]) -> None:
        def stops(node: Node) -> bool:
            return node.op in LEAVES or is_given(node)

        self.root = root
        order = topological([root], stops)
        self.inputs = [node for node in order if stops(node)]
        self._steps = [node for node in order if not stops(node)]
        several = sum(node.op in LEAVES for node in self.inputs) > 1
        slow = any(node.op in SLOW for node in order)
        self._max_precision = _MAX_SLOW_PRECISION if slow else _MAX_PRECISION[several]
        self._paths: dict[tuple[Any, ...], list[Node]] = {}
        self._conditions = [node for node in self.inputs if node.kind == "bool"]

    def settle(
        self, given: Mapping[Node, Any], precision: int = _FIRST_PRECISION
    ) -> Outcome | None:
        """None if the answer is still uncertain at the highest precision."""
        steps, precision = self._path(given), min(precision, self._max_precision)
        while True:
            balls: dict[Node, Any] = {node: (given[node], None) for node in self.inputs}
            missing = 2 * precision
            try:
                _run(steps, balls, precision, zeros_are_exact=False)
                value, error = balls[self.root]
                if error is None or error < _NEGLIGIBLE_EXPONENT:
                    return _outcome(balls, self.root, precision)
                if value[1]:
                    sure = value[2] + value[3] - error
                    if sure >= _WANTED_BITS or (sure > 8 and value[2] + value[3] > 1100):
                        return _outcome(balls, self.root, precision)
                    if sure > 4:
                        missing = _WANTED_BITS + 24 - sure
            except _Unsettled:
                pass
            spread = max((abs(v[2] + v[3]) for v in _numbers(balls)), default=0)
            spread = max(spread, _hidden_spread(steps, balls))
            if precision >= 6 * spread + 400:
                # So far above the spread of the magnitudes, what cancels to 0 is 0.
                return self._with_exact_zeros(steps, given, precision)
            if precision >= self._max_precision:
                return None
            if missing == 2 * precision:
                # Enough to see what was absorbed, or else to show that the result underflows.
                missing = max(missing, min(spread, 1150) + _FIRST_PRECISION - precision)
            precision = min(-(-(precision + missing) // 160) * 160, self._max_precision)

    def _with_exact_zeros(
        self, steps: list[Node], given: Mapping[Node, Any], precision: int
    ) -> Outcome | None:
        balls: dict[Node, Any] = {node: (given[node], None) for node in self.inputs}
        try:
            _run(steps, balls, precision, zeros_are_exact=True)
        except _Unsettled:
            return None
        value, error = balls[self.root]
        if error is not None and value[1] and value[2] + value[3] - error < _WANTED_BITS:
            return None
        return _outcome(balls, self.root, precision)

    def _path(self, given: Mapping[Node, Any]) -> list[Node]:
        """The steps that the taken branches need."""
        key = tuple(given[condition] for condition in self._conditions)
        if key not in self._paths:
            needed = {self.root}
            for node in reversed(self._steps):
                if node in needed:
                    taken = node.op == "where" and node.args[1 if given[node.args[0]] else 2]
                    needed.update(node.args if taken is False else [taken])
            self._paths[key] = [node for node in self._steps if node in needed]
        return self._paths[key]


def _numbers(balls: Mapping[Node, Any]) -> list[Raw]:
    return [value for value, _ in balls.values() if type(value) is tuple and value[1]]


def _hidden_spread(steps: list[Node], balls: Mapping[Node, Any]) -> int:
    """The bits by which a function that levels off is short of its limit."""
    spread = 0
    for node in steps:
        for arg in node.args if node.op in _LEVELLING else ():
            if arg in balls and balls[arg][0][1]:
                size = min(abs(to_float(balls[arg][0])), 1e6)
                spread = max(spread, int(1.5 * size * size if "erf" in node.op else 3 * size))
    return spread


def _outcome(balls: Mapping[Node, Any], root: Node, precision: int) -> Outcome:
    singular = any(type(v) is tuple and not v[1] and v != fzero for v, _ in balls.values())
    return Outcome(balls[root][0], precision, singular)


def _run(steps: list[Node], balls: dict[Node, Any], precision: int, zeros_are_exact: bool) -> None:
    for node in steps:
        op, args = node.op, node.args
        if op in _ARITHMETIC:
            ball = _arithmetic(op, balls[args[0]], balls[args[1]], precision)
        elif op == "number":
            ball = _number(node, precision)
        elif op == "where":
            ball = balls[args[1] if balls[args[0]][0] else args[2]]
        elif op == "neg":
            value, error = balls[args[0]]
            ball = libmp.mpf_neg(value), error
        elif op == "div":
            ball = _divide(balls[args[0]], balls[args[1]], precision)
        elif op == "gate":
            a, b = balls[args[0]], balls[args[1]]
            ball = a if a == (fzero, None) else _arithmetic("mul", a, b, precision)
        elif op in _IDENTITIES:
            ball = balls[args[0]]
        else:
            ball = _call(op, [balls[arg] for arg in args], precision)
        if zeros_are_exact and ball[1] is not None:
            value = ball[0]
            if not value[1] or value[2] + value[3] < ball[1] + 4:
                ball = fzero, None
        balls[node] = ball


@functools.lru_cache(maxsize=4096)
def _number(node: Node, precision: int) -> Ball:
    top, bottom = node.attr.numerator, node.attr.denominator
    value = libmp.from_rational(top, bottom, precision, "n")
    exact = bottom & (bottom - 1) == 0 and top.bit_length() <= precision
    return value, None if exact else value[2] + value[3] - precision


def _larger(a: int | None, b: int | None) -> int | None:
    return b if a is None else a if b is None or a > b else b


def _arithmetic(op: str, a: Ball, b: Ball, precision: int) -> Ball:
    (x, x_error), (y, y_error) = a, b
    value = _ARITHMETIC[op](x, y, precision, "n")
    if not value[1] and value != fzero:
        if op == "mul" and ((x == fzero and x_error) or (y == fzero and y_error)):
            raise _Unsettled
        return value, None
    if op == "mul":
        error = None
        if x_error is not None:
            error = x_error + y[2] + y[3] if y[1] else None
        if y_error is not None:
            other = x[2] + x[3] if x[1] else x_error
            error = _larger(error, None if other is None else y_error + other)
        inexact = x[3] + y[3] > precision
    else:
        error = _larger(x_error, y_error)
        span = max(x[2] + x[3], y[2] + y[3]) - min(x[2], y[2])
        inexact = x[1] and y[1] and span >= precision
    if inexact and value[1]:
        error = _larger(error, value[2] + value[3] - precision)
    return value, error


def _relative(ball: Ball) -> int | None:
    value, error = ball
    if error is None:
        return None
    if not value[1] or error > value[2] + value[3] - 4:
        raise _Unsettled
    return error - value[2] - value[3]


def _divide(a: Ball, b: Ball, precision: int) -> Ball:
    (x, x_error), y, relative = a, b[0], _relative(b)
    if not y[1]:
        if y == fzero:
            _relative(a)
        return function("div", precision, x, y), None
    value = libmp.mpf_div(x, y, precision, "n")
    error = None if x_error is None else x_error - y[2] - y[3] + 1
    if value[1]:
        size = value[2] + value[3]
        if value[3] + y[3] > precision:
            error = _larger(error, size - precision)
        error = _larger(error, None if relative is None else size + relative + 1)
    return value, error


def _call(op: str, args: list[Ball], precision: int) -> Ball:
    values = [value for value, _ in args]
    if op in ("log", "sqrt", "pow", "sign", "cbrt") and not (op == "pow" and _is_count(args[1])):
        _relative(args[0])
    if op == "erfc" and _DEAR_TAIL[0] < to_float(values[0]) < _DEAR_TAIL[1]:
        precision = min(precision, _MAX_TAIL_PRECISION)
    value = function(op, precision, *values)
    size = value[2] + value[3]
    # A short result of exact operands is taken as exact only for these: cos(1e-99) is short too.
    short = op in ("pow", "sqrt", "abs", "maximum", "minimum", "sign", "copysign")
    error = size - precision if value[1] else None
    if (short and sum(v[3] for v in values) + value[3] < precision - 16) or values == [fzero]:
        error = None if value[3] < precision - 16 else error
    if op == "pow" and values[0] != libmp.fone and value == libmp.fone and values[1][1]:
        error = size - precision
    for index, (operand, uncertainty) in enumerate(args):
        if uncertainty is None or fnan in values:
            continue
        if op == "exp" and uncertainty < -4 and value[1]:
            carried = size + uncertainty
        elif op == "log" and is_finite(value):
            carried = uncertainty - operand[2] - operand[3] + 1
        elif op in ("sin", "cos", "abs"):
            carried = uncertainty
        elif op in ("erf", "erfc") and operand[1] and uncertainty + operand[2] + operand[3] < -8:
            carried = uncertainty + 2 - int(_LOG2_E * min(abs(to_float(operand)), 2.0**16) ** 2)
        elif op in ("sqrt", "pow") and index == 0 and value[1] and operand[1]:
            gain = values[1][2] + values[1][3] if op == "pow" else 0
            if uncertainty - operand[2] - operand[3] + gain > -4:
                raise _Unsettled
            carried = size + uncertainty - operand[2] - operand[3] + gain + 1
        else:
            carried = _by_perturbation(op, values, index, uncertainty, value, precision)
        error = _larger(error, carried)
    return value, error


def _is_count(ball: Ball) -> bool:
    value, error = ball
    return error is None and not value[0] and value[2] >= 0


def _by_perturbation(
    op: str, values: list[Raw], index: int, uncertainty: int, value: Raw, precision: int
) -> int | None:
    moved = list(values)
    step = (0, 1, uncertainty + 1, 1)
    moved[index] = libmp.mpf_add(values[index], step, precision + 8, "n")
    other = function(op, precision, *moved)
    if other == value:
        return None
    change = libmp.mpf_sub(other, value, 32)
    if not change[1]:
        raise _Unsettled
    return change[2] + change[3]
