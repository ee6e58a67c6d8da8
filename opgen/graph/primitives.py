"""One row per elementwise primitive: how it is spelt, printed, evaluated and differentiated."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import mpmath
import sympy

from opgen.graph import reals, special, special_reals
from opgen.graph.node import INF, NAN, ONE, ZERO, Node, apply, equal, where

HALF = Fraction(1, 2)
MAX_UNROLLED_POWER = 8
_TRANSCENDENTAL_COST = 10
"""The least `Primitive.cost` of a function that is not algebraic."""


@dataclass(frozen=True)
class Primitive:
    name: str
    arity: int
    symbolic: Callable[..., Any]
    """Builds the SymPy expression."""
    exact: Callable[..., Any]
    """Evaluates in mpmath. Call it through `opgen.graph.exact`, which keeps results real."""
    numpy: str | None
    """A format string over the operands; None where `expansion` always applies."""
    c: str | None
    cost: float = 1
    """Roughly, vector instructions in a native float32 kernel."""
    partials: Callable[..., Sequence[Node]] | None = None
    """Replaces SymPy's derivatives where they have a kink, overflow or cancel."""
    expansion: Callable[..., Node] | None = None
    """The same value in simpler primitives. Kernels use it, to share its parts, if `c` is None."""
    spellings: tuple[str, ...] = ()
    """The names that a formula may call it by."""
    holomorphic: bool = False
    steep: bool = False
    """Whether a derivative is infinite at some point where the value is finite."""


PRIMITIVES: dict[str, Primitive] = {}


def _row(name: str, arity: int, *columns: Any, **options: Any) -> None:
    PRIMITIVES[name] = Primitive(name, arity, *columns, **options)


def _operator(name: str, arity: int, function: Callable[..., Any], text: str, **rest: Any) -> None:
    exact, c = rest.pop("exact", function), rest.pop("c", text)
    _row(name, arity, rest.pop("symbolic", function), exact, text, c, **rest)


def _function(name: str, cost: float, *aliases: str, arity: int = 1, **rest: Any) -> None:
    """A function that SymPy, mpmath, NumPy and the C headers call `name`, unless told otherwise."""
    operands = ", ".join(f"{{{i}}}" for i in range(arity))
    inlined = "expansion" in rest
    numpy = rest.pop("numpy", f"np.{name}")
    _row(
        name,
        arity,
        rest.pop("symbolic", None) or getattr(sympy, name),
        rest.pop("exact", None) or getattr(mpmath, name),
        None if inlined else f"{numpy}({operands})",
        None if inlined else f"og_{name}({operands})",
        cost,
        spellings=() if rest.pop("internal", False) else (name, *aliases),
        **{"holomorphic": True, **rest},
    )


def _piecewise(name: str, cost: float, *aliases: str, **rest: Any) -> None:
    _function(name, cost, *aliases, holomorphic=False, **rest)


def _flat(*args: Node) -> list[Node]:
    return [ZERO] * len(args)


def _power_partials(x: Node, p: Node) -> list[Node]:
    by_exponent = apply("gate", apply("log", where(equal(x, 0), 1, x)), x**p)
    if p.op == "number":
        return [ZERO if p is ZERO else p * x ** (p - 1), ZERO]
    return [apply("gate", p, x ** (p - 1)), by_exponent]


def _share_of_tie(wins: Node, a: Node, b: Node) -> Node:
    return where(wins, 1, where(equal(a, b), HALF, 0))


def _over_hypot(x: Node, a: Node, b: Node) -> Node:
    length = apply("hypot", a, b)
    return where(equal(length, 0), 0, x / length)


def _decay(x: Node) -> Node:
    return apply("exp", -abs(x))


def _sigmoid(x: Node) -> Node:
    upper = 1 / (1 + _decay(x))
    return where(x >= 0, upper, _decay(x) * upper)


def _sigmoid_slope(x: Node) -> Node:
    upper = 1 / (1 + _decay(x))
    return _decay(x) * upper * upper


def _gap(a: Node, b: Node) -> Node:
    """a - b, but 0 between equal infinities."""
    return where(equal(a, b) & equal(abs(a), INF), 0, a - b)


def _symbolic_sigmoid(x: Any) -> Any:
    return 1 / (1 + sympy.exp(-x))


def _symbolic_where(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(a, sympy.logic.boolalg.Boolean) and not a.is_Symbol:
        return sympy.ITE(condition, a, b)
    return sympy.Piecewise((a, condition), (b, True))


def _same(x: Any) -> Any:
    return x


# fmt: off
for _name, _symbolic, _exact in [
    ("pi", sympy.pi, mpmath.pi), ("euler", sympy.E, mpmath.e),
    ("inf", sympy.oo, mpmath.inf), ("nan", sympy.nan, mpmath.nan),
]:
    _row(_name, 0, lambda s=_symbolic: s, lambda e=_exact: +e, None, None, 0, holomorphic=True)
_row("true", 0, lambda: sympy.true, lambda: True, None, None, 0, holomorphic=True)
_row("false", 0, lambda: sympy.false, lambda: False, None, None, 0, holomorphic=True)

_operator("add", 2, operator.add, "{0} + {1}", spellings=("add",), holomorphic=True)
_operator("sub", 2, operator.sub, "{0} - {1}", spellings=("subtract",), holomorphic=True)
_operator("mul", 2, operator.mul, "{0} * {1}", spellings=("multiply",), holomorphic=True)
_operator("neg", 1, operator.neg, "-{0}", spellings=("negative",), holomorphic=True)
_operator("div", 2, operator.truediv, "{0} / {1}", exact=reals.divide, cost=5, holomorphic=True,
          spellings=("divide", "true_divide"), partials=lambda a, b: [1 / b, -(a / b / b)])
_function("pow", 70, "power", "Pow", arity=2, symbolic=sympy.Pow, exact=reals.power,
          numpy="np.power", partials=_power_partials, steep=True)

for _name, _text, _symbolic in [
    ("lt", "<", sympy.Lt), ("le", "<=", sympy.Le), ("gt", ">", sympy.Gt),
    ("ge", ">=", sympy.Ge), ("eq", "==", sympy.Eq), ("ne", "!=", sympy.Ne),
]:
    _operator(_name, 2, getattr(operator, _name), f"{{0}} {_text} {{1}}", symbolic=_symbolic,
              partials=_flat, spellings=(_name.capitalize(),))
_operator("and", 2, operator.and_, "{0} & {1}", symbolic=sympy.And, partials=_flat,
          spellings=("And", "logical_and"))
_operator("or", 2, operator.or_, "{0} | {1}", symbolic=sympy.Or, partials=_flat,
          spellings=("Or", "logical_or"))
_operator("not", 1, operator.not_, "~{0}", c="!{0}", symbolic=sympy.Not, partials=_flat,
          spellings=("Not", "logical_not"))
# A condition that seldom holds. A native loop first assumes that it does not, and so skips the work
# that it guards.
_row("rarely", 1, _same, _same, "({0})", "og_rarely({0})", 0, partials=_flat)
_row("where", 3, _symbolic_where, lambda c, a, b: a if c else b, "np.where({0}, {1}, {2})",
     "og_where({0}, {1}, {2})", spellings=("where",),
     partials=lambda c, a, b: [ZERO, where(c, 1, 0), where(c, 0, 1)])

# A product in which a left factor of exactly 0 wins, even against inf or NaN. It is a primitive so
# that it differentiates by the product rule, which its expansion would not at 0.
_row("gate", 2, operator.mul, lambda a, b: a if a == 0 else a * b,
     "rt.gate({0}, {1})", "og_gate({0}, {1})", 3, holomorphic=True,
     partials=lambda a, b: [b, a], expansion=lambda a, b: where(equal(a, 0), 0, a * b))
_row("stop_gradient", 1, _same, _same, None, None, 0, partials=_flat, expansion=_same,
     spellings=("stop_gradient",), holomorphic=True)
_row("to_float", 1, reals.symbolic_indicator, mpmath.mpf, "np.asarray({0}, dtype)", "(T){0}",
     partials=_flat, holomorphic=True)
_row("widen", 1, _same, _same, "np.asarray({0}, np.float64)", "(double){0}", 2)
_row("narrow", 1, _same, _same, "np.asarray({0}, dtype)", "(T){0}", 2)
# Of an int, which a native kernel cannot hold. Float64 holds the other bits exactly.
_row("low_bits", 1, lambda n: sympy.Mod(n, 2**22), lambda n: n % 2**22,
     "np.bitwise_and({0}, 0x3FFFFF)", "({0} & 0x3FFFFF)", partials=_flat)

_function("exp", 12, exact=reals.exp)
_function("exp2", 12, symbolic=lambda x: 2**x, exact=lambda x: reals.power(mpmath.mpf(2), x))
_function("expm1", 16, symbolic=lambda x: sympy.exp(x) - 1, exact=reals.expm1)
_function("log", 20, "ln")
_function("log1p", 24, symbolic=lambda x: sympy.log(1 + x), exact=reals.log1p)
_function("log2", 22, symbolic=lambda x: sympy.log(x, 2), exact=lambda x: mpmath.log(x, 2))
_function("log10", 22, symbolic=lambda x: sympy.log(x, 10))
_function("sqrt", 6, steep=True)
_piecewise("cbrt", 60, symbolic=lambda x: sympy.real_root(x, 3), exact=reals.cbrt, steep=True,
           partials=lambda x: [1 / (3 * apply("cbrt", x) ** 2)])
_piecewise("hypot", 20, arity=2, symbolic=lambda a, b: sympy.sqrt(a**2 + b**2), exact=reals.hypot,
           partials=lambda a, b: [_over_hypot(a, a, b), _over_hypot(b, a, b)])

_function("sin", 16)
_function("cos", 16)
_function("tan", 50)
_function("asin", 60, "arcsin", numpy="np.arcsin", steep=True,
          partials=lambda x: [1 / apply("sqrt", (1 - x) * (1 + x))])
_function("acos", 60, "arccos", numpy="np.arccos", steep=True,
          partials=lambda x: [-1 / apply("sqrt", (1 - x) * (1 + x))])
_function("atan", 30, "arctan", numpy="np.arctan")
_piecewise("atan2", 45, "arctan2", arity=2, numpy="np.arctan2", steep=True,
           partials=lambda y, x: [x / apply("hypot", y, x) / apply("hypot", y, x),
                                  -(y / apply("hypot", y, x) / apply("hypot", y, x))])

_function("sinh", 28, exact=reals.sinh)
_function("cosh", 22, exact=reals.cosh)
_function("tanh", 16, partials=lambda x: [4 * apply("sigmoid_slope", 2 * x)])
_function("asinh", 45, "arcsinh", numpy="np.arcsinh")
_function("acosh", 45, "arccosh", numpy="np.arccosh", steep=True,
          partials=lambda x: [1 / (apply("sqrt", x - 1) * apply("sqrt", x + 1))])
_function("atanh", 35, "arctanh", numpy="np.arctanh", partials=lambda x: [1 / ((1 - x) * (1 + x))])

_function("sigmoid", 21, "expit", symbolic=_symbolic_sigmoid, exact=reals.sigmoid,
          expansion=_sigmoid, partials=lambda x: [apply("sigmoid_slope", x)])
_function("sigmoid_slope", 21, internal=True, expansion=_sigmoid_slope,
          symbolic=lambda x: _symbolic_sigmoid(x) * _symbolic_sigmoid(-x),
          exact=lambda x: reals.sigmoid(x) * reals.sigmoid(-x),
          partials=lambda x: [-(apply("tanh", x / 2) * apply("sigmoid_slope", x))])
_function("log1pexp", 40, symbolic=lambda x: sympy.log(1 + sympy.exp(x)),
          exact=lambda x: reals.logaddexp(x, mpmath.mpf(0)),
          expansion=lambda x: where(x > 0, x, 0) + apply("log1p", _decay(x)),
          partials=lambda x: [apply("sigmoid", x)])
_piecewise("logaddexp", 45, arity=2, exact=reals.logaddexp,
           symbolic=lambda a, b: sympy.log(sympy.exp(a) + sympy.exp(b)),
           expansion=lambda a, b: apply("maximum", a, b) + apply("log1p", _decay(_gap(a, b))),
           partials=lambda a, b: [apply("sigmoid", _gap(a, b)), apply("sigmoid", -_gap(a, b))])

_function("erf", 30, numpy="special.erf", exact=reals.erf)
_function("erfc", 34, numpy="special.erfc", exact=reals.erfc)
_function("erfcx", 35, numpy="special.erfcx", exact=reals.erfcx,
          symbolic=lambda x: sympy.exp(x**2) * sympy.erfc(x),
          partials=lambda x: [apply("erfcx_derivative", x, 1)])
_piecewise("gamma", 400, numpy="special.gamma",
           partials=lambda x: [apply("gamma", x) * apply("polygamma", x, 0)])
_piecewise("lgamma", 400, "gammaln", "loggamma", numpy="special.lgamma", exact=reals.lgamma,
           symbolic=sympy.loggamma)
_piecewise("polygamma", 400, arity=2, internal=True, numpy="special.polygamma",
           symbolic=lambda x, n: sympy.polygamma(n, x), exact=special_reals.polygamma,
           partials=lambda x, n: [apply("polygamma", x, n + 1), ZERO])

_piecewise("abs", 1, "Abs", "absolute", "fabs", symbolic=sympy.Abs, exact=abs,
           partials=lambda x: [apply("sign", x)])
_piecewise("sign", 3, exact=reals.sign, partials=_flat)
_piecewise("copysign", 1, arity=2, exact=reals.copysign,
           symbolic=lambda a, b: sympy.Piecewise((-abs(a), b < 0), (abs(a), True)),
           partials=lambda a, b: [apply("sign", a) * apply("copysign", ONE, b), ZERO])
_piecewise("maximum", 3, "Max", arity=2, symbolic=sympy.Max, exact=reals.maximum,
           partials=lambda a, b: [_share_of_tie(a > b, a, b), _share_of_tie(a < b, a, b)])
_piecewise("minimum", 3, "Min", arity=2, symbolic=sympy.Min, exact=reals.minimum,
           partials=lambda a, b: [_share_of_tie(a < b, a, b), _share_of_tie(a > b, a, b)])
_piecewise("floor", 1, partials=_flat)
_piecewise("ceil", 1, "ceiling", symbolic=sympy.ceiling, partials=_flat)
_piecewise("trunc", 1, "fix", symbolic=sympy.Function("trunc"), exact=reals.trunc, partials=_flat)
_piecewise("round", 1, "rint", symbolic=sympy.Function("round"), exact=mpmath.nint,
           numpy="np.rint", partials=_flat)
# The quotient is recovered from the remainder, because a / b can round up to a whole number.
_piecewise("mod", 14, "Mod", "remainder", arity=2, symbolic=sympy.Mod, exact=reals.mod,
           partials=lambda a, b: [ONE, -apply("round", (a - apply("mod", a, b)) / b)])
_piecewise("fmod", 14, arity=2, symbolic=sympy.Function("fmod"), exact=reals.fmod,
           partials=lambda a, b: [ONE, -apply("round", (a - apply("fmod", a, b)) / b)])
# fmt: on
PRIMITIVES |= {name: Primitive(name, **columns) for name, columns in special.ROWS.items()}

# Functions that formulas may call, and that are only shorthand for other primitives.
SHORTHANDS: dict[str, Callable[..., Node]] = {
    "clip": lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "cot": lambda x: 1 / apply("tan", x),
    "sec": lambda x: 1 / apply("cos", x),
    "csc": lambda x: 1 / apply("sin", x),
    "coth": lambda x: 1 / apply("tanh", x),
    "sech": lambda x: 1 / apply("cosh", x),
    "csch": lambda x: 1 / apply("sinh", x),
    "digamma": lambda x: apply("polygamma", x, 0),
    "polygamma": lambda n, x: apply("polygamma", x, n),
    "Heaviside": lambda x: (1 + apply("sign", x)) / 2,
    "heaviside": lambda x, at_zero: where(
        x > 0, 1, where(x < 0, 0, where(equal(x, 0), at_zero, NAN))
    ),
    **special.SHORTHANDS,
    "isnan": lambda x: apply("ne", x, x),
    "isinf": lambda x: equal(abs(x), INF),
    "isfinite": lambda x: abs(x) < INF,
}


def is_transcendental(node: Node, *, powers: bool = False) -> bool:
    """A power counts only with `powers`, since most are small and whole."""
    row = PRIMITIVES.get(node.op) if powers or node.op != "pow" else None
    return row is not None and row.cost >= _TRANSCENDENTAL_COST


def unrolled_power(base: Node, exponent: Fraction) -> Node | None:
    """As kernels compute it: by a root or a few products. None if it takes `pow`."""
    if abs(exponent) == Fraction(1, 2):
        product = apply("sqrt", base)
    elif exponent.denominator == 1 and abs(exponent) <= MAX_UNROLLED_POWER:
        product = ONE
        for digit in f"{abs(exponent.numerator):b}":
            product = product * product * (base if digit == "1" else ONE)
    else:
        return None
    return 1 / product if exponent < 0 else product
