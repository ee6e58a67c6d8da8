"""Rescaling against overflow and underflow, and what a form tends to near a limit."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from opgen.graph.node import INF, PI
from opgen.stabilize import algebra, moves
from opgen.stabilize.algebra import ONE, ZERO, Atom, Expr, call, mapped, single, total
from opgen.stabilize.contraction import as_hypot
from opgen.stabilize.identities import A
from opgen.stabilize.normal import COMPOSITES, HALF
from opgen.stabilize.remainders import ANALYTIC_AT_ZERO, peeled, taylor_coefficient
from opgen.stabilize.witness import Witness, expm1_argument, exponent

_MAX_NESTING = 8


def rescaled(expr: Expr, witness: Witness, use_hypot: bool, variables: Collection[Atom]) -> Expr:
    """With what is out of range moved into powers of variables and exponentials, which merge."""

    def visit(form: Expr, depth: int) -> Expr:
        return mapped(form, lambda part: rescale(part, depth)) if depth < _MAX_NESTING else form

    def top(form: Expr, depth: int) -> Expr:
        form = visit(form, depth)
        overflows = any(exponent(witness.term_value(t)) > witness.reach for t in form.terms)
        return pulled(form) if overflows else form

    def pulled(form: Expr) -> Expr:
        if len(form.terms) < 2:
            return form
        argument = expm1_argument(form)
        if argument is not None and witness.size(argument) < 1:
            return (peeled("exp", 0, argument) - 1).scaled(form.terms[1][1])
        if witness.cancellation(form) > 8 and witness.error(form) < 4:
            return form
        largest = total([max(form.terms, key=lambda t: abs(witness.term_value(t)))])
        return largest * algebra.distributed(largest**-1, form)

    @functools.cache
    def rescale(part: Atom, depth: int) -> Expr | None:
        if not part.args or part.op == "gt" or part in variables:
            return None
        if part.op == "where":
            args, index = list(part.args), witness.branch(part)
            args[index] = top(args[index], depth)
            return call("where", *args)
        fits = witness.in_range(witness.atom_value(part))
        args = [top(arg, depth) if part.op != "group" else visit(arg, depth) for arg in part.args]
        argument = args[0]
        if part.op in ("group", "held"):
            if fits:
                return algebra.with_args(part, (top(part.args[0], depth),))
            length = as_hypot(argument) if use_hypot else None
            if length is not None and witness.in_range(witness.value(length)):
                return length**2
            if len(argument.terms) == 1 and part.op == "group":
                return call("abs", argument)
            # As a plain factor, a held difference cancels with the same one in a denominator.
            return pulled(argument)
        size = witness.value(argument)
        if part.op == "log" and not witness.in_range(size):
            new = rescale(algebra.atom("group", (argument,)), depth) or argument
            if len(new.terms) == 1:
                new = moves.split_log(new, witness) or call("log", new)
                return new if new is single(part) else visit(new, depth + 1)
        elif part.op == "log" and not fits:
            return visit(peeled("log1p", 0, pulled(argument - 1)), depth + 1)
        elif part.op in ANALYTIC_AT_ZERO and not fits and exponent(size) < 0:
            return visit(peeled(part.op, 0, argument), depth + 1)
        elif part.op in ("log1p", "expm1", "hypot") and not all(
            witness.in_range(value) for value in (size, witness.atom_value(part))
        ):
            if exponent(size) > 0 and (part.op != "expm1" or size > 0):
                return top(COMPOSITES[part.op](*args), depth + 1)
        elif len(args) > 1:
            pass
        elif not fits or (part.op in ("asinh", "acosh") and not witness.in_range(size)):
            tail = moves.instance("tail", part.op, witness, {A: argument})
            if tail is not None:
                return pulled(visit(tail, depth + 1))
        return algebra.with_args(part, tuple(args))

    return top(expr, 0)


def asymptote(expr: Expr, witness: Witness) -> Expr:
    """Without whatever is too small to matter at the witness: equal only near that point."""

    def negligible(value: Any) -> bool:
        return exponent(value) < -witness.digits - 2

    def visit(form: Expr) -> Expr:
        whole = witness.value(form)
        if whole == 0 or witness.cancellation(form) > 2.0**witness.digits:
            return form
        kept = total(t for t in form.terms if not negligible(witness.term_value(t) / whole))
        return mapped(kept, simplify)

    @functools.cache
    def simplify(part: Atom) -> Expr | None:
        if not part.args:
            return None
        if part.op == "where":
            return visit(part.args[witness.branch(part)])
        argument, value = part.args[0], witness.atom_value(part)
        if part.op in ("maximum", "minimum"):
            return asymptote(part.args[witness.value(argument) != value], witness)
        if negligible(witness.value(argument)):
            if part.op == "growth":
                return ONE
            if part.op == "fit" and part.attr.source is not None:
                return taylor_coefficient(part.attr.source, part.attr.order)
            if part.op in ANALYTIC_AT_ZERO:
                first = taylor_coefficient(part.op, 0)
                return first if first.terms else taylor_coefficient(part.op, 1) * visit(argument)
        if part.op == "log" and negligible(value):
            return visit(argument - 1)
        if part.op in ("tanh", "erf", "erfc", "expm1", "sign", "atan"):
            unit = algebra.leaf(PI).scaled(HALF) if part.op == "atan" else ONE
            for limit in (unit, -unit, unit.scaled(2)):
                gap = value - witness.value(limit)
                if gap == 0 or negligible(gap):
                    return limit
        return algebra.with_args(part, tuple(map(visit, part.args)))

    value = witness.value(expr)
    if value == 0 or exponent(value) < -witness.reach:
        return ZERO
    if exponent(value) > witness.reach + 8:
        return algebra.leaf(INF).scaled(1 if value > 0 else -1)
    return visit(expr)
