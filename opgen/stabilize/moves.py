"""Rewrites of a sum that cancels at the witness. Each move yields equal forms of the whole sum."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping

from opgen.graph.exact import value_at
from opgen.graph.node import Node
from opgen.stabilize import algebra
from opgen.stabilize.algebra import ONE, Atom, Expr, Rational, call, exp, mapped, term, total
from opgen.stabilize.identities import A, D, Use, identities
from opgen.stabilize.normal import HALF, normal_form
from opgen.stabilize.polynomials import (
    combined,
    divided,
    expanded,
    shared_powers,
)
from opgen.stabilize.witness import Witness, ratio

Move = Callable[[Expr, Witness], Iterator[Expr]]

SMALL = 1 / 3
_KINKS = ("abs", "sign", "maximum", "minimum", "copysign")


def instance(use: Use, function: str, witness: Witness, bound: Mapping[Node, Expr]) -> Expr | None:
    """The right side of the first such identity whose domain holds at the witness."""
    for identity in identities(use, function):
        if value_at(identity.domain, {leaf: witness.value(x) for leaf, x in bound.items()}):
            return normal_form(identity.right, bound, opened=False)
    return None


def surface(expr: Expr) -> list[Atom]:
    """The atoms that `expr` is a rational function of, roots of sums included."""
    return algebra.atoms_of(expr, lambda part: part.op == "group")


def on_surface(expr: Expr, change: Callable[[Atom], Expr | None]) -> Expr:
    def visit(part: Atom) -> Expr | None:
        return mapped(part.args[0], visit) if part.op == "group" else change(part)

    return mapped(expr, visit)


def collect_pair(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """Take the common factor out of two terms that cancel each other."""
    values = {piece: witness.term_value(piece) for piece in expr.terms}
    large = sorted(expr.terms, key=lambda piece: -abs(values[piece]))[:8]
    pairs = [
        (ratio(values[a] + values[b], values[a]), a, b) for a, b in itertools.combinations(large, 2)
    ]
    used, parts = set(), []
    for closeness, a, b in sorted(pairs, key=lambda pair: pair[0]):
        if closeness < SMALL and a not in used and b not in used:
            used |= {a, b}
            common = shared_powers([a, b])
            # Unlike exponentials leave exp(u) - 1.
            common |= {part: k for part, k in a[0] if part.op == "growth"}
            inner = divided([a, b], common)
            parts.append(term(1, common) * (algebra.held(inner) if len(values) > 2 else inner))
    if parts:
        yield algebra.sum_of(parts) + total(piece for piece in expr.terms if piece not in used)


def combine(expr: Expr, witness: Witness) -> Iterator[Expr]:
    yield expanded(expr)
    yield combined(expr)


def conjugate(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """p + q = (p**2 - q**2) / (p - q), where squaring removes a root from q."""
    roots = dict.fromkeys(p for m, _ in expr.terms for p, k in m if k.denominator == 2)
    for root in [part for part in roots if part.op != "growth"][-2:]:
        q = total(piece for piece in expr.terms if dict(piece[0]).get(root, 0).denominator == 2)
        p = expr - q
        if p.terms and witness.value(p) * witness.value(q) < 0:
            yield combined(p**2 - q**2) / (p - q)


def split_log(argument: Expr, witness: Witness) -> Expr | None:
    """The log of a product as a sum of logs; that of a sum as its largest term's, plus a log1p."""
    if len(argument.terms) > 1:
        large, small = witness.split(argument, SMALL)
        if not small.terms:
            large = total([max(argument.terms, key=lambda t: witness.term_value(t))])
            small = argument - large
        if large is ONE or witness.value(large) <= 0:
            return None
        head = split_log(large, witness) if len(large.terms) == 1 else None
        return (head or call("log", large)) + call("log", algebra.distributed(large**-1, small) + 1)
    monomial, c = algebra.as_term(argument)
    logs = [call("log", algebra.constant(abs(c)))]
    for part, k in monomial:
        base = algebra.constant(part.attr) if part.op == "number" else algebra.single(part)
        if type(k) is int and k % 2 == 0:
            base = call("abs", base)
        logs.append(call("log", -base if witness.value(base) < 0 else base).scaled(k))
    return algebra.sum_of(logs)


def split_logs(expr: Expr, witness: Witness) -> Iterator[Expr]:
    def change(part: Atom) -> Expr | None:
        if part.op == "growth":
            return exp(on_surface(part.args[0], change))
        return split_log(part.args[0], witness) if part.op == "log" else None

    yield on_surface(expr, change)


def _by_identity(use: Use) -> Move:
    def move(expr: Expr, witness: Witness) -> Iterator[Expr]:
        def change(part: Atom) -> Expr | None:
            if not part.args or any(extra.terms for extra in part.args[1:]):
                return None
            return instance(use, part.op, witness, {A: part.args[0]})

        yield on_surface(expr, change)

    return move


tails, open_functions = _by_identity("tail"), _by_identity("open")


def opened(part: Atom, witness: Witness) -> Expr | None:
    return instance("open", part.op, witness, {A: part.args[0]})


def near_edges(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """Functions that are near 1 because their argument is near 0."""

    def change(part: Atom) -> Expr | None:
        if part.op in ("cos", "cosh") and witness.size(part.args[0]) < 1:
            half = call("sin" if part.op == "cos" else "sinh", part.args[0].scaled(HALF))
            return (half**2).scaled(-2 if part.op == "cos" else 2) + 1
        return None

    yield expanded(on_surface(expr, change))

    def change_power(part: Atom, k: Rational) -> Expr | None:
        if part.op == "growth" and witness.size(part.args[0].scaled(k)) < 1:
            return call("expm1", part.args[0].scaled(k)) + 1
        if part.op == "group" and k != 1:
            large, small = witness.split(part.args[0], SMALL)
            if small.terms and (type(k) is not int or abs(k) > 3):
                return _power_step(large, small, k, witness)
        return None

    yield expanded(with_powers(expr, change_power))


def with_powers(expr: Expr, change: Callable[[Atom, Rational], Expr | None]) -> Expr:
    """Replace whole powers of atoms. `change` gives None to keep one."""
    parts = []
    for monomial, c in expr.terms:
        new = {part: change(part, k) for part, k in monomial}
        kept = term(c, {part: k for part, k in monomial if new[part] is None})
        parts.append(algebra.product([kept, *(form for form in new.values() if form is not None)]))
    return algebra.sum_of(parts)


def _power_step(base: Expr, change: Expr, k: Rational, witness: Witness) -> Expr | None:
    if k == HALF:
        return instance("step", "sqrt", witness, {A: base, D: change})
    return base**k * (call("expm1", call("log1p", change / base).scaled(k)) + 1)


def difference(a: Expr, b: Expr) -> Expr:
    return min(a - b, expanded(a - b), key=lambda form: form.size)


def like_functions(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """Where one function has two close arguments, write one call as the other plus a change."""
    steps: dict[Atom, tuple[Expr, Expr]] = {}
    parts = sorted(
        algebra.atoms_of(expr, lambda p: p.op in ("group", "growth")), key=lambda p: p.key
    )
    for first, second in itertools.combinations(parts, 2):
        if len(second.args) != 1 or first in steps or second in steps:
            continue
        if second.op == "group" and first.op != "growth":
            base = algebra.single(first)
        elif first.op == second.op and identities("step", first.op):
            base = first.args[0]
        else:
            continue
        gap = witness.value(second.args[0]) - witness.value(base)
        if first.op != "number" and (second.op == "log" or ratio(gap, witness.value(base)) < SMALL):
            if second.op == "log" and ratio(gap, witness.value(base)) > 4:
                continue
            steps[second] = base, difference(second.args[0], base)

    def change(part: Atom, k: Rational) -> Expr | None:
        if part not in steps:
            return None
        base, gap = steps[part]
        if part.op == "group":
            return _power_step(base, gap, k, witness) if type(k) is not int or abs(k) > 3 else None
        stepped = instance("step", part.op, witness, {A: base, D: gap})
        return None if stepped is None else stepped**k

    def in_exponents(part: Atom) -> Expr | None:
        return exp(with_powers(part.args[0], change)) if part.op == "growth" else None

    if steps:
        stepped = mapped(with_powers(expr, change), in_exponents)
        yield _cancel_leading(stepped, expr)
        yield expanded(stepped)


def _cancel_leading(stepped: Expr, original: Expr) -> Expr:
    """Multiply out only the sums that the step brought in."""
    old = set(surface(original))
    parts = []
    for monomial, c in stepped.terms:
        new = [p for p, k in monomial if p.op == "group" and k == 1 and p not in old]
        piece = total([(monomial, c)])
        if len(new) == 1:
            piece = algebra.distributed(piece / new[0].args[0], new[0].args[0])
        parts.append(piece)
    return algebra.sum_of(parts)


def like_exponentials(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """exp(u) as exp(v) * exp(u - v), where that difference is small and can be made a product."""
    seen: list[Expr] = []
    parts = []
    for monomial, c in expr.terms:
        exponent, piece = algebra.exponent_of(monomial), total([(monomial, c)])
        near = [other for other in seen if witness.size(exponent - other) < 1]
        if not near:
            seen.append(exponent)
        elif len((gap := exponent - near[0]).terms) > 1 and witness.cancellation(gap) > 2:
            product = combined(gap)
            whole = product if len(product.terms) == 1 else algebra.held(product)
            piece = piece * exp(-gap) * exp(whole)
        parts.append(piece)
    yield algebra.sum_of(parts)


def squares(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """Pythagoras, on the squares that are near 1."""

    def change(part: Atom, k: Rational) -> Expr | None:
        if type(k) is not int or k < 2 or not part.args or abs(witness.atom_value(part)) < 0.7:
            return None
        square = instance("open", f"{part.op}**2", witness, {A: part.args[0]})
        return None if square is None else square ** (k // 2) * term(1, {part: k % 2})

    yield expanded(with_powers(expr, change))


def completed_squares(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """1 + 2*sin(a)*cos(a) as (sin(a) + cos(a))**2, which is accurate at its double roots."""
    parts = surface(expr)
    constant = total(piece for piece in expr.terms if not piece[0])
    for sine in [part for part in parts if part.op == "sin"] if constant.terms else ():
        if (cosine := algebra.atom("cos", sine.args)) in parts:
            one = term(1, {sine: 2}) + term(1, {cosine: 2})
            yield combined(expr - constant + algebra.distributed(constant, one))


def take_branch(expr: Expr, witness: Witness) -> Iterator[Expr]:
    """Move a choice to the outside, so that each side can be simplified as a whole."""
    parts = algebra.atoms_of(expr, lambda part: part.op in ("group", "growth", "log"))
    choice = next((part for part in parts if part.op in ("where", *_KINKS)), None)
    if choice is None:
        return
    if choice.op == "where":
        condition, taken = choice.args[0], witness.branch(choice)
        sides = {p: p.args[taken] for p in parts if p.op == "where" and p.args[0] is condition}
        others = {part: part.args[3 - taken] for part in sides}
        forms = [algebra.substituted(expr, table.get) for table in (sides, others)]
        yield call("where", condition, *(forms if taken == 1 else forms[::-1]))
        return
    gap = _kink(choice)
    gap = gap if witness.value(gap) > 0 else -gap

    def resolve(part: Atom) -> Expr | None:
        if part.op not in _KINKS or algebra.as_term(_kink(part))[0] != algebra.as_term(gap)[0]:
            return None
        sign, args = (1 if witness.value(_kink(part)) > 0 else -1), part.args
        if part.op in ("maximum", "minimum"):
            return args[(sign > 0) != (part.op == "maximum")]
        return {"abs": args[0], "sign": ONE, "copysign": call("abs", args[0])}[part.op].scaled(sign)

    yield call("where", call("gt", gap, algebra.ZERO), algebra.substituted(expr, resolve), expr)


def _kink(part: Atom) -> Expr:
    """What changes sign at the kink."""
    return part.args[0] - part.args[1] if part.op in ("maximum", "minimum") else part.args[-1]


MOVES: tuple[Move, ...] = (
    collect_pair,
    take_branch,
    conjugate,
    like_functions,
    like_exponentials,
    tails,
    combine,
    split_logs,
    squares,
    completed_squares,
    near_edges,
    open_functions,
)
