"""From a graph to its normal form, with composite functions opened into exp, log and powers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction

from opgen.graph.node import FALSE, Node, Varies, equal, where
from opgen.graph.walk import substitute, topological
from opgen.stabilize import algebra
from opgen.stabilize.algebra import ONE, Expr, TooLarge, call, constant, exp
from opgen.stabilize.machine import is_tip
from opgen.stabilize.truth import is_decision

HALF = Fraction(1, 2)
_MAX_SIZE = 6000


def _pow(base: Expr, exponent: Expr) -> Expr:
    if exponent.rational is not None:
        return base**exponent.rational
    return exp(algebra.distributed(call("log", base), exponent))


_ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "add": Expr.__add__,
    "sub": Expr.__sub__,
    "mul": Expr.__mul__,
    "gate": Expr.__mul__,
    "div": Expr.__truediv__,
    "neg": Expr.__neg__,
    "pow": _pow,
    "sqrt": lambda x: x**HALF,
    "exp": exp,
    "euler": lambda: exp(ONE),
    "stop_gradient": lambda x: x,
}
COMPOSITES: dict[str, Callable[..., Expr]] = {
    "expm1": lambda x: exp(x) - 1,
    "log1p": lambda x: call("log", x + 1),
    "exp2": lambda x: _pow(constant(2), x),
    "log2": lambda x: call("log", x) / call("log", constant(2)),
    "log10": lambda x: call("log", x) / call("log", constant(10)),
    "hypot": lambda a, b: (a**2 + b**2) ** HALF,
    "sigmoid": lambda x: (exp(-x) + 1) ** -1,
    "sigmoid_slope": lambda x: exp(-x) * (exp(-x) + 1) ** -2,
    "log1pexp": lambda x: call("log", exp(x) + 1),
    "logaddexp": lambda a, b: call("log", exp(a) + exp(b)),
}


def unguarded(root: Node) -> Node:
    """Without a derivative's guards against 0 * inf: measurement shows where they are needed."""
    order = topological([root])
    plain = {node: FALSE for node in order if is_tip(node)}
    for node in order:
        if node.op == "gate" and node.args[0].op == "log":
            (guarded,) = node.args[0].args
            base = guarded.args[2] if guarded.op == "where" else guarded
            if guarded is where(equal(base, 0), 1, base):
                plain[guarded] = substitute([base], plain)[0]
    return substitute([root], plain)[0]


def normal_form(root: Node, bound: Mapping[Node, Expr] | None = None, opened: bool = True) -> Expr:
    known = dict(bound or {})
    for node in topological([root], lambda node: node in known or is_decision(node)):
        if node in known:
            continue
        if node.op == "number":
            form = constant(node.attr)
        elif is_decision(node) or not (node.args or node.op == "euler"):
            form = algebra.leaf(node)
        else:
            args = [known[arg] for arg in node.args]
            build = _ARITHMETIC.get(node.op)
            if build is None and opened and node.varies != Varies.NEVER:
                build = COMPOSITES.get(node.op)
            form = call(node.op, *args) if build is None else build(*args)
        if form.size > _MAX_SIZE:
            raise TooLarge
        known[node] = form
    return known[root]
