"""The formulas under `random`: one distribution, scaled and shifted by params."""

from __future__ import annotations

from dataclasses import replace

from opgen.graph.node import ONE, ZERO, Node, apply, as_float
from opgen.graph.walk import topological
from opgen.spec.declaration import Draw
from opgen.spec.functions import bind
from opgen.spec.problems import did_you_mean
from opgen.spec.scope import Scope
from opgen.spec.syntax import Expr

DISTRIBUTIONS = {
    "normal": ("mu", "sigma"),
    "uniform": ("a", "b"),
    "bernoulli": ("p",),
    "gumbel": ("mu", "beta"),
}
_USAGE = "A draw is `normal`, `uniform(a, b)`, `bernoulli(p)` or `gumbel`, scaled if you like."


def is_distribution(expr: Expr) -> bool:
    return expr.form in ("name", "call") and expr.value in DISTRIBUTIONS


def over_params(node: Node, blame: Expr) -> Node:
    if any(part.op in ("array", "size", "position") for part in topological([node])):
        advice = (
            "To draw with an array's probabilities, declare `u: uniform(0, 1)` and use `u < p`."
        )
        raise blame.problem("the arguments of a draw may use only params", advice)
    return as_float(node)


def lower_draw(scope: Scope, name: str, expr: Expr, text: str) -> Draw:
    if is_distribution(expr):
        return _distribution(scope, name, expr, text)
    random = [i for i, arg in enumerate(expr.args) if any(map(is_distribution, arg.parts()))]
    if expr.form != "chain" or len(random) != 1:
        advice = did_you_mean(str(expr.value), DISTRIBUTIONS, _USAGE)
        raise expr.problem("a draw must have exactly one distribution", advice)
    place = random[0]
    draw = lower_draw(scope, name, expr.args[place], text)
    steps = list(zip(expr.value[place:], expr.args[place + 1 :], strict=True))
    if place:
        if expr.value[place - 1] not in ("mul", "add"):
            raise expr.args[place].problem("a draw can only be scaled and shifted", _USAGE)
        left = replace(expr, value=expr.value[: place - 1], args=expr.args[:place])
        steps.insert(0, (expr.value[place - 1], left))
    for op, operand in steps:
        if op not in ("mul", "div", "add", "sub"):
            raise operand.problem("a draw can only be scaled and shifted", _USAGE)
        factor, scaling = over_params(scope.node(operand), operand), op in ("mul", "div")
        shift = ZERO if scaling and draw.shift is ZERO else apply(op, draw.shift, factor)
        scale = apply(op, draw.scale, factor) if scaling else draw.scale
        draw = replace(draw, kind="float", shift=shift, scale=scale)
    return draw


def _distribution(scope: Scope, name: str, expr: Expr, text: str) -> Draw:
    names = DISTRIBUTIONS[expr.value]
    optional = expr.value != "bernoulli" and not expr.args and not expr.keywords
    bound = bind(expr, names, 0 if optional else len(names))
    values = [over_params(scope.node(bound[key]), bound[key]) for key in names if key in bound]
    if expr.value == "bernoulli":
        (p,) = values
        if p.op == "number" and not 0 <= p.attr <= 1:
            raise bound["p"].problem("a probability must be between 0 and 1")
        return Draw(name, "bernoulli", "bool", p, ZERO, ONE, text)
    first, second = values or (ZERO, ONE)
    scale = second - first if expr.value == "uniform" else second
    return Draw(name, expr.value, "float", ONE, first, scale, text)
