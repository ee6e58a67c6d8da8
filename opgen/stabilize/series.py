"""Cancellation of any order, removed by Taylor terms that cancel exactly and a smooth remainder."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from opgen.graph.node import Varies
from opgen.stabilize import algebra, moves
from opgen.stabilize.algebra import (
    ONE,
    Atom,
    Expr,
    Rational,
    TooLarge,
    atoms_of,
    call,
    single,
    substituted,
    term,
    total,
)
from opgen.stabilize.identities import A, D
from opgen.stabilize.polynomials import combined, expanded, over_one_denominator, solved_for
from opgen.stabilize.remainders import ANALYTIC_AT_ZERO, T, as_remainder, peeled
from opgen.stabilize.witness import Witness, ratio

_MAX_ROUNDS = 9
_SMALL = 0.6
_FIT_REACH = 3
_MAX_SHARE = 1.5


def expansions(expr: Expr, witness: Witness, gaps: Sequence[Expr]) -> Iterator[Expr]:
    """Equal forms of a sum that cancels. `gaps` are differences that may be small there."""
    tail = next(moves.tails(expr, witness))
    outside, polynomial = over_one_denominator(tail)
    aligned = next(moves.like_exponentials(polynomial, witness))
    if aligned is not polynomial:
        tail = algebra.distributed(outside, aligned)
    for form in dict.fromkeys([_shifted(tail, witness, gaps), tail]):
        for variant in dict.fromkeys([_roots_held(form), form]):
            with contextlib.suppress(TooLarge):
                outside, polynomial = over_one_denominator(variant)
                for fit in _fits(polynomial, witness):
                    yield released(outside * fit)
        with contextlib.suppress(TooLarge):
            outside, polynomial = over_one_denominator(form)
            yield released(outside * _peeled_sum(polynomial, witness))


def variables_of(expr: Expr) -> list[Atom]:
    parts = atoms_of(expr, lambda part: part.op != "held")
    return [part for part in parts if part.op in ("leaf", "held") and part.varies != Varies.NEVER]


def _shifted(expr: Expr, witness: Witness, gaps: Sequence[Expr]) -> Expr:
    """With each small difference, such as x - y, as a variable of its own."""
    leaves = [
        single(part)
        for part in variables_of(expr)
        if part.op == "leaf" and part.attr.kind == "float"
    ]
    ties = [a - b for a, b in itertools.combinations([*leaves, ONE], 2)]
    done: set[Atom] = set()
    present = set(variables_of(expr))
    gaps = [gap for gap in [*gaps, *ties] if present.issuperset(variables_of(gap))]
    # Beside a very close pair, a fairly close one is a coincidence.
    least = max(4, math.sqrt(max(map(witness.cancellation, gaps), default=1)))
    for gap in gaps:
        own = variables_of(gap)
        if witness.cancellation(gap) < least or done.intersection(own):
            continue
        if shift := shift_to(gap):
            expr = substituted(expr, shift.get)
            done.update(shift)
    return expr


def shift_to(gap: Expr) -> dict[Atom, Expr]:
    """One of the gap's variables in terms of the others and the held gap; empty if none can be."""
    for part in sorted(variables_of(gap), key=lambda part: -part.varies):
        solution = solved_for(gap, part, algebra.held(gap))
        if solution is not None and part not in variables_of(solution):
            return {part: solution}
    return {}


def released(expr: Expr) -> Expr:
    """With y + held(x - y) as x again."""

    def shortest(form: Expr) -> Expr:
        if len(form.terms) < 2:
            return form
        opened = algebra.mapped(form, lambda part: part.args[0] if part.op == "held" else None)
        return opened if len(opened.terms) < len(form.terms) else form

    def change(part: Atom) -> Expr | None:
        if not part.args or part.op == "held":
            return None
        return algebra.with_args(part, tuple(released(arg) for arg in part.args))

    return shortest(algebra.mapped(expr, change))


def _roots_held(expr: Expr) -> Expr:
    """With each root that is a function's argument as a variable, so its square stays whole."""
    arguments = [p.args[0] for p in atoms_of(expr) if p.op in (*ANALYTIC_AT_ZERO, "growth")]
    powers = [item for arg in arguments if len(arg.terms) == 1 for item in arg.terms[0][0]]
    roots = {
        part: algebra.held(term(1, {part: abs(k) % 1})) ** k.denominator
        for part, k in powers
        if k.denominator == 2 and part.varies != Varies.NEVER
    }
    return substituted(expr, roots.get)


def _arguments(polynomial: Expr) -> list[Expr]:
    """The monomials that the functions in a polynomial could be seen as functions of."""
    found = []
    for monomial, _ in polynomial.terms:
        for part, k in monomial:
            inner = part.args[0].scaled(k if part.op == "growth" else 1) if part.args else ONE
            if part.op in ("log", "group") and len(inner.terms) == 2:
                a, b = (total([piece]) for piece in inner.terms)
                found += [b / a, a / b]
            elif part.op not in ("held", "where") and len(inner.terms) == 1:
                found += [inner, inner**-1]
    return [form for form in dict.fromkeys(found) if form.varies != Varies.NEVER]


def _fits(polynomial: Expr, witness: Witness) -> Iterator[Expr]:
    """Regroup as a sum of functions of one small monomial, and fit each that cancels."""
    polynomial = _logs_split(polynomial, witness)
    options = [
        u
        for u in _arguments(polynomial)
        if 0 < witness.size(u) < _FIT_REACH or witness.size(u) == 0
    ]
    for u in sorted(options, key=lambda u: witness.size(u) > 1)[:2]:
        monomial = u.terms[0][0]
        pivots = [(p, k) for p, k in monomial if abs(k) == 1 and p.varies != Varies.NEVER]
        for pivot, k in sorted(pivots, key=lambda item: item[0].key)[:2]:
            in_t = substituted(polynomial, {pivot: (T * term(1, {pivot: k}) / u) ** k}.get)
            result = _fit_groups(expanded(in_t), u, witness)
            if result is not None:
                yield result
                return


def _logs_split(polynomial: Expr, witness: Witness) -> Expr:
    return expanded(next(moves.split_logs(polynomial, witness)))


def _fit_groups(polynomial: Expr, u: Expr, witness: Witness) -> Expr | None:
    t = T.terms[0][0][0][0]
    groups: dict[algebra.Monomial, list[algebra.Term]] = {}
    for monomial, c in polynomial.terms:
        inside = {part: variables_of(single(part)) for part, _ in monomial}
        if any(t in found and len(found) > 1 for found in inside.values()):
            return None
        own = tuple(item for item in monomial if inside[item[0]] in ([], [t]))
        groups.setdefault(tuple(item for item in monomial if item not in own), []).append((own, c))
    parts, fitted = [], False
    for factor, terms in groups.items():
        body = total(terms)
        form = substituted(body, {t: u}.get)
        if witness.cancellation(form) > 3:
            remainder = as_remainder(body)
            if remainder is None:
                return None
            form, fitted = u**remainder.order * remainder.of(u), True
        parts.append(term(1, factor) * form)
    return algebra.sum_of(parts) if fitted else None


def _peeled_sum(polynomial: Expr, witness: Witness) -> Expr:
    """Split the next Taylor term off each function in the large terms, until none is large."""
    for _ in range(_MAX_ROUNDS):
        shares = witness.shares(polynomial)
        large = total(t for t, s in zip(polynomial.terms, shares, strict=True) if s > _MAX_SHARE)
        if not large.terms:
            break
        new = expanded(moves.with_powers(large, lambda part, k: _peeled_power(part, k, witness)))
        if new is large:
            outside, inside = over_one_denominator(large)
            new = algebra.distributed(outside, inside)
            if len(new.terms) >= len(large.terms):
                break
        polynomial = polynomial - large + new
    return polynomial


def _peeled_power(part: Atom, k: Rational, witness: Witness) -> Expr | None:
    if not part.args or part.op == "held" or part.varies == Varies.NEVER:
        return None
    argument = part.args[0]
    if part.op == "growth":
        exponent = argument.scaled(k)
        return peeled("exp", 0, exponent) if witness.size(exponent) < _SMALL else None
    if part.op == "group":
        large, small = witness.split(argument, moves.SMALL)
        return large**k * peeled(k, 0, small / large) if small.terms else None
    new = _peeled_atom(part, witness)
    if new is None or k > 0:
        return new and new**k
    large, small = witness.split(new, 1)
    return large**k * peeled(k, 0, small / large) if small.terms else new**k


def _peeled_atom(part: Atom, witness: Witness) -> Expr | None:
    argument = part.args[0]
    is_small = witness.size(argument) < _SMALL
    if part.op == "fit":
        source = part.attr.source
        return (
            peeled(source, part.attr.order, argument) if is_small and source is not None else None
        )
    if part.op in ANALYTIC_AT_ZERO and is_small:
        return peeled(part.op, 0, argument)
    if part.op == "log":
        if ratio(witness.value(argument) - 1, witness.value(argument)) < _SMALL:
            return peeled(
                "log1p", 0, min(argument - 1, combined(argument - 1), key=lambda e: e.size)
            )
        return moves.split_log(argument, witness)
    if part.op == "atan2" and witness.value(part.args[1]) > 0:
        return call("atan", argument / part.args[1])
    large, small = witness.split(argument, moves.SMALL)
    if small.terms and len(part.args) == 1:
        return moves.instance("step", part.op, witness, {A: large, D: small})
    return moves.instance("tail", part.op, witness, {A: argument}) if len(part.args) == 1 else None
