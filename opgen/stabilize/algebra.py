"""A normal form in which like terms cancel: sums of rational multiples of products of atoms.

An atom is one of:

| op | meaning |
| --- | --- |
| `leaf` | a node that is not looked into |
| `number` | a whole number, under a fractional power |
| `group` | a sum that is a factor, or a product under a fractional power |
| `growth` | e to the power of one monomial, so that exponentials merge as powers do |
| `held` | an expression that is treated as a variable |
| `fit` | a smooth function given by a polynomial near 0; see `opgen.stabilize.remainders` |
| a primitive | that function of its arguments |

Forms are equal wherever both are real; a rewritten form may be real in more places, or in fewer.
Order comes from content alone, so a result never depends on what was built before it.
"""

from __future__ import annotations

import functools
import math
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from fractions import Fraction
from typing import Any

from opgen.graph.node import Node, Varies
from opgen.stabilize import work

Rational = Any
"""An int or a Fraction: mypy cannot follow `abs` through their union."""
Monomial = tuple[tuple["Atom", Rational], ...]
Term = tuple[Monomial, Rational]

_NEVER_NEGATIVE = frozenset(
    ["growth", "number", "abs", "exp", "cosh", "hypot", "erfc", "erfcx", "sigmoid", "log1pexp"]
)
_ODD = frozenset(
    ["sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf", "cbrt", "sign"]
)
_EVEN = frozenset(["cos", "cosh", "abs"])
_ZERO_AT_ZERO = _ODD | {"abs", "expm1", "log1p"}
_SMALL_PRIMES = (2, 3, 5, 7, 11, 13)
_MAX_POWER_BITS = 4096


class TooLarge(Exception):
    """An expression outgrew what is worth searching."""


class Atom:
    __slots__ = ("__weakref__", "args", "attr", "key", "op", "size", "varies")
    op: str
    args: tuple[Expr, ...]
    attr: Any
    size: int
    key: int
    varies: Varies

    def __repr__(self) -> str:
        name = "" if self.op == "group" else self.op
        return f"{name}({', '.join(map(repr, self.args))})" if self.args else repr(self.attr)


class Expr:
    __slots__ = ("__weakref__", "key", "size", "terms", "varies")
    terms: tuple[Term, ...]
    size: int
    key: int
    varies: Varies

    def __repr__(self) -> str:
        parts = (
            [str(c)] + [f"{a}^{k}" if k != 1 else repr(a) for a, k in m] for m, c in self.terms
        )
        return " + ".join("*".join(part) for part in parts) or "0"

    def __add__(self, other: Expr | Rational) -> Expr:
        return total([*self.terms, *_lift(other).terms])

    def __sub__(self, other: Expr | Rational) -> Expr:
        return self + -_lift(other)

    def __neg__(self) -> Expr:
        return self.scaled(-1)

    def __mul__(self, other: Expr | Rational) -> Expr:
        return product([self, _lift(other)])

    def __truediv__(self, other: Expr | Rational) -> Expr:
        return self * _lift(other) ** -1

    def __pow__(self, exponent: Rational) -> Expr:
        return _power(self, tidy(exponent))

    def scaled(self, factor: Rational) -> Expr:
        return self if factor == 1 else total((m, c * factor) for m, c in self.terms)

    @property
    def rational(self) -> Rational | None:
        if not self.terms:
            return 0
        return self.terms[0][1] if len(self.terms) == 1 and not self.terms[0][0] else None


_interned: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def tidy(value: Rational) -> Rational:
    """Whole numbers as ints, which are far quicker than fractions."""
    return value if type(value) is int or value.denominator != 1 else value.numerator


def _lift(value: Expr | Rational) -> Expr:
    return value if isinstance(value, Expr) else constant(value)


def atom(op: str, args: tuple[Expr, ...] = (), attr: Any = None) -> Atom:
    made = _interned.get((op, args, attr))
    if made is None:
        made = _interned[op, args, attr] = Atom()
        made.op, made.args, made.attr = op, args, attr
        made.size = 1 + sum(arg.size for arg in args)
        made.varies = attr.varies if op == "leaf" else _most_varying(args)
        text = f"{op}{attr!r}{[arg.key for arg in args]}"
        made.key = made.size << 32 | zlib.crc32(text.encode())
    return made


def _most_varying(parts: Iterable[Atom | Expr]) -> Varies:
    return max((part.varies for part in parts), default=Varies.NEVER)


def _order(term: Term) -> list[tuple[int, Rational]]:
    return [(factor.key, exponent) for factor, exponent in term[0]]


def total(terms: Iterable[Term]) -> Expr:
    merged: dict[Monomial, Rational] = {}
    for monomial, coefficient in terms:
        merged[monomial] = merged[monomial] + coefficient if monomial in merged else coefficient
    work.steps += len(merged) + 1
    kept = [(monomial, tidy(c)) for monomial, c in merged.items() if c]
    key = tuple(sorted(kept, key=_order) if len(kept) > 1 else kept)
    made = _interned.get(key)
    if made is None:
        made = _interned[key] = Expr()
        made.terms = key
        atoms = [factor for monomial, _ in key for factor, _ in monomial]
        made.size = len(key) + sum(factor.size for factor in atoms)
        made.varies = _most_varying(atoms)
        made.key = zlib.crc32(str([(_order(term), term[1]) for term in key]).encode())
    return made


def constant(value: Rational) -> Expr:
    return total([((), value)])


def sum_of(parts: Iterable[Expr]) -> Expr:
    return total(term for part in parts for term in part.terms)


def single(factor: Atom) -> Expr:
    return factor.args[0] if factor.op == "group" else total([(((factor, 1),), 1)])


def leaf(node: Node) -> Expr:
    return single(atom("leaf", attr=node))


def held(inner: Expr) -> Expr:
    return single(atom("held", (inner,)))


ZERO, ONE = constant(0), constant(1)


def lead(expr: Expr) -> Rational:
    """The coefficient of the first term of the highest degree."""
    return max(expr.terms, key=lambda term: sum(abs(k) for _, k in term[0]))[1]


def as_term(expr: Expr) -> Term:
    """A sum becomes a multiple of one group, whose leading coefficient is 1."""
    if len(expr.terms) == 1:
        return expr.terms[0]
    if not expr.terms:
        return (), 0
    scale = lead(expr)
    return ((atom("group", (expr.scaled(tidy(1 / Fraction(scale))),)), 1),), scale


def product(factors: Iterable[Expr]) -> Expr:
    powers: dict[Atom, Rational] = {}
    coefficient: Rational = 1
    for factor in factors:
        monomial, scale = as_term(factor)
        coefficient *= scale
        for part, exponent in monomial:
            powers[part] = powers.get(part, 0) + exponent
    return term(coefficient, powers)


def term(coefficient: Rational, powers: Mapping[Atom, Rational] | Monomial) -> Expr:
    """A product of powers, in normal form."""
    powers = {part: tidy(k) for part, k in dict(powers).items() if k}
    for part, k in powers.items():
        if part.op in ("number", "group", "abs", "cbrt"):
            simpler = _simpler(part, k, powers)
            if simpler is not None:
                del powers[part]
                scale, extra = simpler
                for other, exponent in extra:
                    powers[other] = powers.get(other, 0) + exponent
                return term(coefficient * scale, powers)
    monomial = tuple(sorted(powers.items(), key=lambda item: item[0].key))
    if len(monomial) == 1 and monomial[0][0].op == "group" and monomial[0][1] == 1:
        return monomial[0][0].args[0].scaled(coefficient)
    return total([(monomial, coefficient)])


def _simpler(
    part: Atom, k: Rational, powers: Mapping[Atom, Rational]
) -> tuple[Rational, Monomial] | None:
    if part.op == "number":
        whole = math.floor(k)
        return (_raised(part.attr, whole), ((part, k - whole),)) if whole else None
    if type(k) is not int:
        return None
    inner = part.args[0]
    if part.op == "group" and len(inner.terms) > 1:
        # Of a sum and its negative, prefer the one that is under a root, then the one that leads +.
        roots = [other for other, j in powers.items() if other.op == "group" and type(j) is not int]
        if lead(inner) > 0 and not any(other.size == part.size for other in roots):
            return None
        mirror = atom("group", (-inner,))
        return ((-1) ** (k % 2), ((mirror, k),)) if lead(inner) < 0 or mirror in roots else None
    period = {"group": 1, "abs": 2, "cbrt": 3}[part.op]
    if k % period:
        return None
    monomial, scale = as_term(inner)
    k = k // 3 if part.op == "cbrt" else k
    return _raised(scale, k), tuple((other, j * k) for other, j in monomial)


def _raised(base: Rational, exponent: int) -> Rational:
    if base == 1:
        return 1
    bits = max(abs(base.numerator), base.denominator).bit_length()
    if (base == 0 and exponent < 0) or (base != -1 and bits * abs(exponent) > _MAX_POWER_BITS):
        raise TooLarge
    return tidy(Fraction(base) ** exponent)


def _power(base: Expr, k: Rational) -> Expr:
    monomial, scale = as_term(base)
    if type(k) is int:
        return term(_raised(scale, k), {part: j * k for part, j in monomial})
    if scale == 0:
        return constant(_raised(0, 1 if k > 0 else -1))
    factors = [term(1, {atom("number", attr=p): j * k for p, j in _factorised(abs(scale))})]
    signed: list[tuple[Atom, Rational]] = []
    for part, j in monomial:
        if type(j) is not int or is_nonnegative(part):
            factors.append(term(1, {part: j * k}))
        elif j % 2 == 0:
            factors.append(call("abs", single(part)) ** (j * k))
        else:
            signed.append((part, j))
    if len(signed) == 1 and (scale > 0 or signed[0][0].op == "group"):
        part, j = signed[0]
        factors.append(term(1, {part if scale > 0 else atom("group", (-part.args[0],)): j * k}))
    elif signed or scale < 0:
        inner = total([(tuple(signed), 1 if scale > 0 else -1)])
        factors.append(term(1, {atom("group", (inner,)): k}))
    return product(factors)


def _factorised(value: Rational) -> list[tuple[int, int]]:
    found: dict[int, int] = {}
    for whole, sign in ((value.numerator, 1), (value.denominator, -1)):
        for prime in _SMALL_PRIMES:
            while whole % prime == 0:
                whole //= prime
                found[prime] = found.get(prime, 0) + sign
        if whole > 1:
            found[whole] = sign
    return list(found.items())


def is_nonnegative(part: Atom) -> bool:
    if part.op in ("group", "held"):
        return all(c > 0 and _is_nonnegative(monomial) for monomial, c in part.args[0].terms)
    return part.op in _NEVER_NEGATIVE or (part.op == "leaf" and part.attr.op == "pi")


def _is_nonnegative(monomial: Monomial) -> bool:
    return all(type(k) is not int or k % 2 == 0 or is_nonnegative(part) for part, k in monomial)


def distributed(factor: Expr, over: Expr) -> Expr:
    return sum_of(factor * total([part]) for part in over.terms)


def exp(argument: Expr) -> Expr:
    factors = []
    for monomial, c in argument.terms:
        logs = [part for part, k in monomial if k == 1 and part.op == "group" and _has_log(part)]
        if len(monomial) == 1 and monomial[0][0].op == "log" and monomial[0][1] == 1:
            factors.append(monomial[0][0].args[0] ** c)
        elif logs:
            rest = total([(tuple(item for item in monomial if item[0] is not logs[0]), c)])
            factors.append(exp(distributed(rest, logs[0].args[0])))
        else:
            factors.append(term(1, {atom("growth", (total([(monomial, 1)]),)): c}))
    return product(factors)


def _has_log(group: Atom) -> bool:
    terms = group.args[0].terms
    return len(terms) > 1 and all(any(p.op in ("log", "log1p") for p, _ in m) for m, _ in terms)


def exponent_of(monomial: Monomial) -> Expr:
    """The argument of the one exponential that a monomial's `growth` atoms make."""
    return sum_of(part.args[0].scaled(k) for part, k in monomial if part.op == "growth")


def _log(argument: Expr) -> Expr:
    if len(argument.terms) != 1:
        return single(atom("log", (argument,)))
    monomial, c = argument.terms[0]
    rest = tuple(item for item in monomial if item[0].op != "growth")
    if len(rest) < len(monomial):
        return exponent_of(monomial) + _log(term(c, rest))
    if not rest and c > 0 and c <= 1:
        return ZERO if c == 1 else -_log(constant(tidy(1 / Fraction(c))))
    if c == 1 and len(rest) == 1 and rest[0][1] != 1:
        part, k = rest[0]
        base = constant(part.attr) if part.op == "number" else single(part)
        return _log(call("abs", base) if type(k) is int and k % 2 == 0 else base).scaled(k)
    return single(atom("log", (argument,)))


def call(op: str, *args: Expr) -> Expr:
    first = args[0]
    if op == "log":
        return _log(first)
    if op == "where" and args[1] is args[2]:
        return args[1]
    if first is ZERO and op in (*_ZERO_AT_ZERO, "cos", "cosh", "erfc"):
        return ZERO if op in _ZERO_AT_ZERO else ONE
    if op == "abs":
        monomial, c = as_term(first)
        parts = [
            term(1, {part if _is_nonnegative(((part, k),)) else atom("abs", (single(part),)): k})
            for part, k in monomial
        ]
        return product(parts).scaled(abs(c))
    if (op in _ODD or op in _EVEN) and lead(first) < 0:
        return single(atom(op, (-first,))).scaled(-1 if op in _ODD else 1)
    return single(atom(op, args))


def with_args(part: Atom, args: tuple[Expr, ...]) -> Expr:
    if args == part.args:
        return single(part)
    if part.op == "group":
        return args[0]
    if part.op == "growth":
        return exp(args[0])
    if part.op in ("held", "fit"):
        return single(atom(part.op, args, part.attr))
    return call(part.op, *args)


def mapped(expr: Expr, change: Callable[[Atom], Expr | None]) -> Expr:
    """Replace the atoms that `expr` is directly made of. `change` gives None to keep one."""
    terms: list[Term] = []
    for monomial, c in expr.terms:
        kept, powers = {}, []
        for part, k in monomial:
            value = change(part)
            if value is None or value is single(part):
                kept[part] = k
            else:
                powers.append(value if k == 1 else value**k)
        terms += product([term(c, kept), *powers]).terms if powers else [(monomial, c)]
    return expr if tuple(terms) == expr.terms else total(terms)


def substituted(expr: Expr, change: Callable[[Atom], Expr | None], closed: str = "held") -> Expr:
    """Replace atoms at any depth, outermost first, but not inside atoms whose op is `closed`."""

    @functools.cache
    def visit(part: Atom) -> Expr | None:
        new = change(part)
        if new is not None or not part.args or part.op == closed:
            return new
        return with_args(part, tuple(mapped(arg, visit) for arg in part.args))

    return mapped(expr, visit)


def atoms_of(expr: Expr, enter: Callable[[Atom], bool] = lambda part: True) -> list[Atom]:
    """Outermost first. Only atoms for which `enter` is true are looked into."""
    found: dict[Atom, None] = {}
    pending = [expr]
    for current in pending:
        for monomial, _ in current.terms:
            for part, _ in monomial:
                if part not in found:
                    found[part] = None
                    pending.extend(part.args if enter(part) else ())
    return list(found)
