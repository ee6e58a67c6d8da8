"""Far out and near 0, Bessel functions differ late in their series, so those are subtracted."""

from __future__ import annotations

import functools
import itertools
import math
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.node import PI, ZERO, Node, apply, is_whole, number
from opgen.graph.walk import topological

FAR = 32
"""From there on, `_TERMS` terms give float64's precision, even if the first few cancel."""
_TERMS, _MAX_POWER = 24, 8


class _Series(NamedTuple):
    """The sum of `terms[k] * x**(top - k)`, times powers of the three things in `scale`.

    Near 0, it is a series of 1/x.
    """

    terms: tuple[Fraction, ...]
    top: Fraction = Fraction(0)
    scale: tuple[Fraction, ...] = (Fraction(0),) * 3
    """Of exp(x), 2 and pi."""

    def times(self, other: _Series, power: int = 1) -> _Series:
        """`power` is 1 or -1."""
        a, b, terms = self.terms, other.terms, list[Fraction]()
        for k in range(min(len(a), len(b))):
            known = a if power > 0 else terms
            rest = sum(known[i] * b[k - i] for i in range(k))
            terms.append(a[k] * b[0] + rest if power > 0 else (a[k] - rest) / b[0])
        scale = tuple(p + power * q for p, q in zip(self.scale, other.scale, strict=True))
        return _Series(tuple(terms), self.top + power * other.top, scale)

    def plus(self, other: _Series, sign: int) -> _Series | None:
        top = max(self.top, other.top)
        if self.scale != other.scale or (self.top - other.top) % 1:
            return None
        a, b = ((Fraction(0),) * int(top - part.top) + part.terms for part in (self, other))
        sums = [p + sign * q for p, q in zip(a, b, strict=False)]
        terms = tuple(itertools.dropwhile(lambda term: not term, sums))
        return _Series(terms, top - len(sums) + len(terms), self.scale) if terms else None


def _constant(value: Fraction | int) -> _Series:
    return _Series((Fraction(value),) + (Fraction(0),) * (_TERMS - 1))


def _bessel(order: int) -> _Series:
    terms, half = [Fraction(1)], Fraction(1, 2)
    for k in range(1, _TERMS):
        terms.append(terms[-1] * Fraction((2 * k - 1) ** 2, 8 * k))
    for _ in range(order):
        terms = [term + (half - k) * terms[k - 1] * (k > 0) for k, term in enumerate(terms)]
    return _Series(tuple(terms), -half, (Fraction(1), -half, -half))


def _taylor(order: int) -> _Series:
    """Of that derivative of I0."""
    powers = range(order + order % 2, order + order % 2 + _TERMS)
    terms = (
        Fraction(math.perm(n, order) * (1 - n % 2), 2**n * math.factorial(n // 2) ** 2)
        for n in powers
    )
    return _Series(tuple(terms), Fraction(-(order % 2)))


@functools.lru_cache(maxsize=1024)
def _series(node: Node, x: Node, is_far: bool = True) -> _Series | None:
    if node is x:
        return _constant(1)._replace(top=Fraction(1 if is_far else -1))
    if node is PI or (is_far and node.op == "exp" and node.args[0] in (x, -x)):
        powers = (0, 0, 1) if node is PI else (1 if node.args[0] is x else -1, 0, 0)
        return _constant(1)._replace(scale=tuple(map(Fraction, powers)))
    if node.op == "number":
        return _constant(node.attr) if node.attr else None
    if node.op == "i0_derivative" and node.args[0] is x and is_whole(node.args[1]):
        return (_bessel if is_far else _taylor)(int(node.args[1].attr))
    parts = [_series(arg, x, is_far) for arg in node.args]
    if not parts or (a := parts[0]) is None or (b := parts[-1]) is None:
        return None
    match node.op:
        case "neg":
            return a.times(_constant(-1))
        case "add" | "sub":
            return a.plus(b, 1 if node.op == "add" else -1)
        case "mul" | "gate" | "div":
            return a.times(b, -1 if node.op == "div" else 1)
        case "pow" if is_whole(node.args[1]) and 0 < node.args[1].attr <= _MAX_POWER:
            return functools.reduce(_Series.times, [a] * int(node.args[1].attr))
    return None


def first_terms_cancel(total: Node, x: Node) -> bool:
    """Whether `total` adds two functions of x alone, and is of a lower order than they are."""
    whole, first = _series(total, x), _series(total.args[0], x)
    return whole is not None and first is not None and whole.top < first.top and not whole.scale[0]


def far_parts(node: Node, x: Node) -> tuple[Node, Node] | None:
    """For x beyond `FAR`, a function of x alone as a polynomial and a series in 1/x."""
    if (whole := _series(node, x)) is None:
        return None
    if any(whole.scale) or whole.top % 1 or whole.top < 0:
        return (ZERO, _value(whole, x)) if first_terms_cancel(node, x) else None
    count = int(whole.top) + 1
    polynomial = _polynomial(whole.terms[:count], x)
    return polynomial, _value(_Series(whole.terms[count:], Fraction(-1)), x)


def near_zero(node: Node, x: Node) -> tuple[Node, Node] | None:
    """For a function of x alone that has a limit of 0/0 at 0: where a series holds, and that."""
    divisors = (_series(n.args[1], x, False) for n in topological([node]) if n.op == "div")
    whole = _series(node, x, False)
    if whole is None or whole.top > 0 or not any(each and each.top < 0 for each in divisors):
        return None
    first, *others = whole.terms
    reach = Fraction(1, 2)
    while any(abs(term / first) * (8 * reach) ** k > 1 for k, term in enumerate(others, 1)):
        reach /= 2
    value = _polynomial(whole.terms[::-1] + (Fraction(0),) * -int(whole.top), x)
    return abs(x) < reach, value * PI ** whole.scale[2] if whole.scale[2] else value


def _polynomial(terms: tuple[Fraction, ...], x: Node) -> Node:
    """That of the highest power comes first."""
    value = ZERO
    for term in terms:
        value = value * x + term if value is not ZERO else number(term)
    return value


def _value(series: _Series, x: Node) -> Node:
    value = ZERO
    for term in reversed(series.terms):
        value = value * (1 / x) + term
    _, twos, pis = series.scale
    value *= number(2) ** twos * PI**pis if twos or pis else 1
    value = value * apply("sqrt", x) if series.top % 1 else value
    return value * (1 / x) ** -(series.top // 1) if series.top // 1 else value
