"""Numbers written outside formulas, and the values of formulas that never vary."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import mpmath

from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import EULER, FALSE, INF, NAN, PI, TRUE, Node, Varies, number
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.spec import limits
from opgen.spec.document import Scalar, Value, scalar_of
from opgen.spec.syntax import Expr
from opgen.spec.tokens import NUMBER, exact_number

NAMED = {"pi": PI, "π": PI, "E": EULER, "e": EULER, "true": TRUE, "false": FALSE}
NAMED |= {"inf": INF, "oo": INF, "Inf": INF, "nan": NAN, "NaN": NAN}

_PRECISION = 256
_SPELT_NUMBER = re.compile(rf"([-+−]?) *(?:({NUMBER})(?: */ *({NUMBER}))?|\.?(inf|oo|∞|nan))", re.I)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_number(scalar: Scalar) -> Node | None:
    """A literal, a ratio of two, an infinity or NaN. None if the text is none of these."""
    match = _SPELT_NUMBER.fullmatch(scalar.text.strip())
    if match is None:
        return None
    sign, above, below, word = match.groups()
    if word:
        value = NAN if word.lower() == "nan" else INF
    else:
        numerator, denominator = exact_number(above), exact_number(below or "1")
        if denominator == 0:
            raise scalar.problem("the number divides by zero")
        if numerator is None or denominator is None or numerator / denominator >= 2**1024 - 2**970:
            raise scalar.problem("the number is too large or too long for a float64")
        value = number(numerator / denominator)
    return -value if sign in ("-", "−") else value


def as_python(node: Node) -> float:
    return float(node.attr if node.op == "number" else Constants().value(node))


def from_python(value: float) -> Node:
    """The decimal that `value` prints as."""
    if math.isfinite(value):
        return number(Fraction(repr(value)))
    return NAN if math.isnan(value) else INF if value > 0 else -INF


def read_flag(value: Value, what: str) -> bool:
    text = scalar_of(value, what).text.lower()
    if text not in _TRUTHS:
        raise value.problem(f"{what} must be true or false")
    return _TRUTHS[text]


class Constants:
    """Evaluates each constant once, and refuses one that later stages could not compute with."""

    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}

    def value(self, node: Node, blame: Expr | None = None) -> Any:
        with mpmath.workprec(_PRECISION):
            for part in topological([node], stop=self._values.__contains__):
                if part not in self._values:
                    self._values[part] = self._evaluate(part, blame)
        return self._values[node]

    def check(self, nodes: Iterable[Node], blame: Expr) -> None:
        for node in nodes:
            if node.varies == Varies.NEVER and node.op in PRIMITIVES:
                self.value(node, blame)

    def _evaluate(self, node: Node, blame: Expr | None) -> Any:
        if node.op == "number":
            return from_fraction(node.attr)
        args = [self._values[arg] for arg in node.args]
        value = evaluate_primitive(node.op, *args) if node.op in PRIMITIVES else args[0]
        measurable = blame and node.kind != "bool" and value != 0 and mpmath.isfinite(value)
        if blame and measurable and abs(mpmath.mag(value)) > limits.CONSTANT_BITS:
            size = "large" if mpmath.mag(value) > 0 else "small"
            limit = f"2**±{limits.CONSTANT_BITS}"
            raise blame.problem(f"this constant is too {size}: the limit is {limit}")
        return value
