"""Finds a form that does not cancel at the witness, by a search of bounded depth over the moves."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from opgen.stabilize import algebra, moves, series, work
from opgen.stabilize.algebra import ONE, Atom, Expr, TooLarge, call, mapped
from opgen.stabilize.identities import D
from opgen.stabilize.witness import Witness

_GOOD = 3.5
_ENOUGH = 6.0
_CANCELS = 2.5
_MAX_DEPTH = 4
_MAX_GROWTH = 12


class Repair:
    def __init__(self, witness: Witness, gaps: Sequence[Expr], steps: int, algebraic: bool) -> None:
        self.witness, self.gaps = witness, gaps
        self._moves_end = work.steps + (steps if algebraic else 0)
        self._steps = steps
        self._max_depth = _MAX_DEPTH if algebraic else 0
        self._series_end: int | None = None
        self._done: dict[tuple[Expr, int], Expr] = {}
        self._alternatives: dict[Expr, list[Expr]] = {}
        self._entered: set[Expr] = set()

    def __call__(self, expr: Expr) -> Expr:
        return self._repair(expr, -1)

    def _repair(self, expr: Expr, depth: int) -> Expr:
        """`depth` counts the moves left; -1 stands for all means, series included."""
        if self.witness.error(expr) <= _GOOD or expr in self._entered:
            return expr
        if (expr, depth) not in self._done:
            self._entered.add(expr)
            try:
                self._done[expr, depth] = self._search(expr, depth)
            finally:
                self._entered.discard(expr)
        return self._done[expr, depth]

    def _search(self, expr: Expr, depth: int) -> Expr:
        error = self.witness.error
        best = self._with_parts_repaired(expr, depth)
        if depth == 0 or error(best) <= _GOOD or self.witness.cancellation(expr) < _CANCELS:
            return best
        for level in range(self._max_depth) if depth < 0 else [depth - 1]:
            for form in self._moves(expr):
                if work.steps < self._moves_end:
                    form = self._repair(form, level)
                if error(form) * 1.3 < error(best):
                    best = form
                if error(best) <= _GOOD:
                    return best
            if error(best) <= _ENOUGH:
                return best
        if depth < 0 and self._may_expand():
            for form in self._expansions(expr):
                form = self._with_parts_repaired(form, -1)
                if error(form) * 1.3 < error(best):
                    best = form
                if error(best) <= 2 * _ENOUGH or not self._may_expand():
                    break
        return best

    def _may_expand(self) -> bool:
        if self._series_end is None:
            self._series_end = work.steps + 2 * self._steps
        return work.steps < self._series_end

    def _expansions(self, expr: Expr) -> Iterator[Expr]:
        with contextlib.suppress(TooLarge):
            yield from moves.take_branch(expr, self.witness)
        with contextlib.suppress(TooLarge):
            yield from series.expansions(expr, self.witness, self.gaps)

    def _moves(self, expr: Expr) -> list[Expr]:
        if expr not in self._alternatives and work.steps < self._moves_end:
            found: list[Expr] = []
            for move in moves.MOVES:
                with contextlib.suppress(TooLarge):
                    found.extend(move(expr, self.witness))
            found = [
                f
                for f in dict.fromkeys(found)
                if f is not expr and f.size < _MAX_GROWTH * expr.size
            ]
            self._alternatives[expr] = found
        return self._alternatives.get(expr, [])

    def _with_parts_repaired(self, expr: Expr, depth: int) -> Expr:
        terms = (self._with_exponent_repaired(piece, depth) for piece in expr.terms)
        return mapped(algebra.sum_of(terms), lambda part: self._repair_atom(part, depth))

    def _with_exponent_repaired(self, piece: algebra.Term, depth: int) -> Expr:
        """The exponentials of a term are one call, whose argument is a sum that may cancel."""
        monomial, c = piece
        exponent = algebra.exponent_of(monomial)
        new = self._repair(exponent, depth) if len(exponent.terms) > 1 else exponent
        if new is exponent:
            return algebra.total([piece])
        rest = algebra.term(c, {part: k for part, k in monomial if part.op != "growth"})
        return rest * algebra.exp(new if len(new.terms) == 1 else algebra.held(new))

    def _repair_atom(self, part: Atom, depth: int) -> Expr | None:
        witness = self.witness
        if not part.args or (part.op != "growth" and witness.atom_error(part) <= _GOOD):
            return None
        args = list(part.args)
        for index in [witness.branch(part)] if part.op == "where" else range(len(args)):
            args[index] = self._repair(args[index], depth)
        if part.op == "held" and args[0] is not part.args[0]:
            return args[0] if len(args[0].terms) == 1 else algebra.held(args[0])
        best = algebra.with_args(part, tuple(args))
        if part.op == "growth" or witness.error(best) <= _GOOD or witness.gain(part) < 2:
            return best
        for form in self._from_edge(part, depth):
            if witness.error(form) * 1.3 < witness.error(best):
                best = form
        return best

    def _from_edge(self, part: Atom, depth: int) -> Iterator[Expr]:
        """Forms of a function that magnifies its argument's error, because that is near 1 or -1."""
        argument, witness = part.args[0], self.witness
        if part.op == "log1p":
            yield call("log", self._repair(argument + 1, depth))
            return
        sign = 1 if witness.value(argument) > 0 else -1
        if sign < 0 and part.op not in ("asin", "atanh"):
            return
        distance = self._repair(ONE - argument.scaled(sign), depth)
        whole = distance if len(distance.terms) == 1 else algebra.held(distance)
        form = moves.instance("edge", part.op, witness, {D: whole})
        if form is not None:
            yield form.scaled(sign)
