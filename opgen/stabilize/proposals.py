"""Proposes forms of a unit that are accurate at one point where it now goes wrong."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import mpmath
import numpy as np

from opgen.graph import node as graph
from opgen.graph.node import INF, Node, Varies, apply, as_float, equal, number, where
from opgen.graph.walk import rewritten, substitute, topological
from opgen.stabilize import algebra, contraction, moves, polynomials, ranges, series, work
from opgen.stabilize.algebra import Expr, TooLarge, atoms_of, substituted
from opgen.stabilize.balls import Program
from opgen.stabilize.cancellation import Repair
from opgen.stabilize.curves import Curve
from opgen.stabilize.emit import Style, emitted
from opgen.stabilize.library import Floats
from opgen.stabilize.machine import LEAVES, leaves_of
from opgen.stabilize.measure import Bench
from opgen.stabilize.model import FORMATS
from opgen.stabilize.normal import normal_form, unguarded
from opgen.stabilize.pieces import Solver
from opgen.stabilize.regimes import Candidate
from opgen.stabilize.remainders import VARIABLE
from opgen.stabilize.separation import Separation, separations
from opgen.stabilize.truth import as_mpf, is_decision
from opgen.stabilize.witness import Witness

# A singular point is replaced by one this many bits away, where all that vanishes is out of range.
_SINGULAR_BITS, _SINGULAR_REACH = 200, 60
_MAX_PRECISION = 2000
_MAX_EMITTED_SIZE = 900
_MAX_REPAIR_STEPS = 12_000
_NEAR_A_ROOT = 16
_MAX_SHIFTS = 2
_MAX_REPEATS = 4


class Proposer:
    def __init__(self, unit: Node, bits: int, allowance: float) -> None:
        self._unit = unit = unguarded(unit)
        self.written = normal_form(unit)
        self.allowance, self._single = allowance, len(leaves_of(unit)) == 1
        sums = [node for node in topological([unit], is_decision) if node.op in ("add", "sub")]
        gaps = [
            normal_form(node) for node in sums if not is_decision(node) and _is_polynomial(node)
        ]
        self._gaps = sorted(dict.fromkeys(gaps), key=lambda gap: gap.size)
        self._digits = FORMATS[bits].digits
        self.sources: dict[Node, Expr] = {}
        """The normal form of each candidate that is equal to the unit."""

    def at(
        self, bench: Bench, position: int, starts: Sequence[Expr], thorough: bool = False
    ) -> list[Candidate]:
        found: list[Candidate] = []
        singular = bool(bench.is_limit[position])
        with _witness_at(bench, position) as witness:
            if (singular or thorough) and not self._single:
                near = [gap for gap in self._gaps if witness.cancellation(gap) > _NEAR_A_ROOT]
                starts = [*self._about(near[:1]), *map(_to_the_right, starts), *starts]
            for start in dict.fromkeys(starts):
                with contextlib.suppress(TooLarge, OverflowError):
                    found.extend(self._repaired(start, witness, thorough, singular))
                if work.steps > self.allowance:
                    break
        return list(dict.fromkeys(found))

    def restyled(self, bench: Bench, position: int) -> list[Candidate]:
        """The unit with nothing repaired, but with like terms and factors collected."""
        with _witness_at(bench, position) as witness, contextlib.suppress(TooLarge, OverflowError):
            return list(self._styled(self.written, witness))
        return []

    def _about(self, gaps: Sequence[Expr]) -> Iterator[Expr]:
        """The unit with each difference, such as 1 - c, as a variable in place of an input."""
        for gap in gaps:
            for part, solution in series.shift_to(gap).items():
                with contextlib.suppress(TooLarge):
                    yield normal_form(self._unit, {part.attr: solution})

    def separations(self) -> list[Separation]:
        forms = [_to_the_right(self.written), *self._about(self._gaps[:_MAX_SHIFTS])]
        return [] if self._single else separations(forms)

    def assembled(self, bench: Bench, position: int, found: Separation, solve: Solver) -> Candidate:
        """With each function of one argument stabilised by itself."""
        with _witness_at(bench, position) as witness:

            def node(expr: Expr) -> Node:
                return emitted(series.released(expr), witness, Style()).node

            argument = node(found.argument)
            at = Witness({VARIABLE: witness.value(found.argument)}, self._digits)
            functions = [emitted(function, at, Style()).node for function in found.parts.values()]
            factors = [list(_one_by_one(factor, node)) for factor in found.parts]
        result = graph.ZERO
        for function, steps in zip(functions, factors, strict=True):
            part = substitute([solve(function)], {VARIABLE: argument})[0]
            for op, factor in steps:
                part = apply(op, part, factor)
            result += part
        return Candidate(result)

    def _repaired(
        self, start: Expr, witness: Witness, thorough: bool, singular: bool
    ) -> Iterator[Candidate]:
        steps = int(min(_MAX_REPAIR_STEPS, max(self.allowance - work.steps, 0) / 5 + 500))
        work.limit = work.steps + 4 * steps
        repaired = Repair(witness, self._gaps, steps, algebraic=not thorough)(start)
        yield from self._styled(repaired, witness)
        if repaired is start and not thorough:
            with contextlib.suppress(TooLarge):
                yield from self._styled(_rational(start, witness), witness)
        shifts = [p for p in atoms_of(start) if p.op == "held" and p.args[0] in self._gaps]
        for use_hypot in (True, False):
            scaled = ranges.rescaled(repaired, witness, use_hypot, shifts)
            if witness.error(scaled) > 4:
                scaled = Repair(witness, self._gaps, steps // 2, algebraic=True)(scaled)
                scaled = ranges.rescaled(scaled, witness, use_hypot, shifts)
            if scaled is not repaired:
                yield from self._styled(scaled, witness)
            if not any(part.op == "hypot" for part in atoms_of(scaled)) or not singular:
                break
        if singular or self._single:
            limit = ranges.asymptote(scaled, witness)
            if limit is not scaled:
                form = emitted(series.released(limit), witness, Style(nested=True))
                yield Candidate(form.node, approximate=True)

    def _styled(self, expr: Expr, witness: Witness) -> Iterator[Candidate]:
        if expr.size > _MAX_EMITTED_SIZE:
            return
        expr = series.released(expr)
        closed = contraction.with_hypots(contraction.with_logistics(expr))
        shared = contraction.with_shared_exponentials(expr, witness)
        fits = any(part.op == "fit" for part in atoms_of(expr))
        variants = [
            (expr, Style()),
            (closed, Style(nested=True)),
            (closed, Style(stepwise=True)),
            (shared, Style(nested=True, bare=fits)),
        ]
        for variant, style in variants:
            form = emitted(variant, witness, style)
            self.sources.setdefault(form.node, expr)
            yield Candidate(*form)
            if work.steps > self.allowance and variant is closed:
                break

    def curves(self, bench: Bench, position: int, failing: Floats) -> list[Candidate]:
        """For a unit of one input."""
        ((leaf, column),) = bench.points.items()
        near = float(column[position])
        given = bench.reference.oracle.given(int(bench.indices[position]))
        curve = Curve(Program(bench.unit, is_decision), given, leaf, self._digits)
        centres = [0.0, *column[bench.is_limit & np.isfinite(column)].tolist(), 1.0, -1.0]
        centre = min(centres, key=lambda c: abs(c - near) * (1 if c in centres[:-2] else 4))
        found: list[Candidate] = []
        if abs(near - centre) < 8:
            found += curve.around(centre, near, failing)
        if not found and abs(near) > 1:
            found += curve.around(math.copysign(math.inf, near), near, failing)
        if not found and 2**-10 < abs(near) < 2**10:
            found += curve.across(near, failing)
        return found


@contextlib.contextmanager
def _witness_at(bench: Bench, position: int) -> Iterator[Witness]:
    index, oracle = int(bench.indices[position]), bench.reference.oracle
    truth, singular = oracle.truth(index), bool(bench.is_limit[position])
    reach = _SINGULAR_REACH if singular else FORMATS[bench.bits].max_exponent - 3
    given = oracle.beside(index, _SINGULAR_BITS if singular else 90, singular)
    precision = 1000 if singular else 400 + (truth.outcome.precision if truth else 800)
    with mpmath.workprec(min(precision, _MAX_PRECISION)):
        yield Witness(as_mpf(given), FORMATS[bench.bits].digits, reach)


def _one_by_one(product: Expr, node: Callable[[Expr], Node]) -> Iterator[tuple[str, Node]]:
    """The steps that apply a product to a value. Its powers could overflow by themselves."""
    ((powers, _),) = product.terms
    steady = {part: k for part, k in powers if part.varies != Varies.PER_ELEMENT}
    yield "mul", node(algebra.term(1, steady))
    for part, k in powers:
        if part not in steady:
            count = abs(k) if type(k) is int and abs(k) <= _MAX_REPEATS else 1
            factor = node(algebra.term(1, {part: Fraction(abs(k), count)}))
            yield from [("mul" if k > 0 else "div", factor)] * count


def _to_the_right(expr: Expr) -> Expr:
    """With `atan2(y, x)` as a function of one argument. Measuring shows that this needs x > 0."""
    return substituted(
        expr, lambda p: algebra.call("atan", p.args[0] / p.args[1]) if p.op == "atan2" else None
    )


def _rational(expr: Expr, witness: Witness) -> Expr:
    """As one fraction of exponentials, in which an exp may undo a log and save two calls."""
    opened = substituted(
        expr,
        lambda part: moves.opened(part, witness) if part.op in ("tanh", "sinh", "cosh") else None,
    )
    return polynomials.combined(opened)


def _is_polynomial(root: Node) -> bool:
    allowed = ("add", "sub", "mul", "div", "neg", *LEAVES)
    order = topological([root], lambda node: node.varies == Varies.NEVER)
    return len(order) < 16 and all(
        node.op in allowed or node.varies == Varies.NEVER for node in order
    )


def limits(bench: Bench) -> list[Candidate]:
    """The constants that the unit tends to."""
    values = bench.exact[
        bench.known & ~np.isnan(bench.exact) & (bench.is_limit | (bench.exact == 0))
    ]
    plain = (0, 1, -1, 0.5, -0.5, math.inf, -math.inf)
    chosen = [v for v in dict.fromkeys(values.tolist()) if len(bench.points) == 1 or v in plain]
    return [Candidate(_constant(value), approximate=True) for value in chosen]


def _constant(value: float) -> Node:
    return number(Fraction(value)) if math.isfinite(value) else INF if value > 0 else -INF


def with_huge_for_infinite(form: Node, leaf: Node, bits: int) -> Iterator[Node]:
    """With a number near the largest, and then with one whose products stay in range."""
    for exponent in (FORMATS[bits].max_exponent - 8, FORMATS[bits].max_exponent // 3):
        huge = apply("copysign", number(2**exponent), leaf)
        yield substitute([form], {leaf: where(equal(abs(leaf), INF), huge, leaf)})[0]


def widened(form: Node, written: Node | None = None) -> Node:
    """The same operations in float64. Conditions keep their precision, which is their meaning.

    If the form was made for float64, that holds only for those that are `written`.
    """
    order = topological([form if written is None else written], is_decision)
    inputs = [*leaves_of(form), *filter(is_decision, order)]
    wide = {node: apply("widen", node) if node.kind == "float" else node for node in inputs}
    return apply("narrow", rewritten([form], _with_wide_constants, replacements=wide)[form])


def _with_wide_constants(node: Node) -> Node:
    """A constant takes the precision of what it meets, and a choice of two meets nothing."""
    if node.op != "where" or node.kind != "float":
        return node
    condition, taken, other = node.args
    if all(x.op == "number" and abs(x.attr) in (0, Fraction(1, 2), 1, 2) for x in (taken, other)):
        return node
    return where(condition, apply("widen", as_float(condition)) * taken, other)
