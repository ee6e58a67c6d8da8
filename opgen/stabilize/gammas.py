"""Finds the sums in which gammas cancel, and gives each a choice of forms.

No form suits every point, so the kernel takes the one whose terms are smallest.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from opgen.graph.node import INF, ONE, Node, apply, array, where
from opgen.graph.walk import dependents, rewritten, substitute, topological
from opgen.stabilize.gamma_terms import (
    Term,
    is_beta,
    is_gamma,
    order_of,
    terms_of,
    with_betas_opened,
)
from opgen.stabilize.machine import leaves_of
from opgen.stabilize.pieces import Solver, pieces_of
from opgen.stabilize.rationals import TooLarge, added_up, is_algebra
from opgen.stabilize.scaled import values_of
from opgen.stabilize.stirling import Split
from opgen.stabilize.truth import is_decision

# The written form is left only for one whose terms are this many times smaller.
_GAIN = 4
# The others take several times as long. So they are tried only at a large argument, and only where
# the written form has lost more than so many bits.
_LARGE, _SPARE_BITS = 128, {32: 24, 64: 10}
_UNDERFLOWN = Fraction(1, 2**1000)


def _may_cancel(node: Node) -> bool:
    """Whether it is a sum in which a gamma meets its opposite, or a term of the same input."""
    if node.op not in ("add", "sub") and not is_beta(node):
        return False
    try:
        terms = with_betas_opened(terms_of(node))
    except TooLarge:
        return False
    return any(
        (a.function.op == b.function.op and a.weight is -b.weight)
        or not set(leaves_of(a.function)).isdisjoint(leaves_of(b.written))
        for a, b in itertools.permutations(terms, 2)
        if order_of(a.function) is not None
    )


def gamma_sums(unit: Node) -> list[Node]:
    """The largest sums that this module rewrites."""
    holding = dependents(topological([unit], is_decision), is_gamma)
    is_sum = functools.cache(lambda node: node in holding and _may_cancel(node))
    return list(filter(is_sum, topological([unit], lambda n: is_decision(n) or is_sum(n))))


def with_gammas_apart(unit: Node, solve: Solver, bits: int) -> Node:
    """To be computed in float64, for a result of `bits`. `solve` stabilises its parts."""
    sums = {total: array(f"sum {index}'") for index, total in enumerate(gamma_sums(unit))}
    outer = rewritten([unit], replacements=sums, stop=is_decision)[unit]
    return substitute(
        [solve(outer)], {leaf: _best(total, solve, bits) for total, leaf in sums.items()}
    )[0]


def _as_factorial(function: Node, solve: Solver) -> Node:
    """Only a search repairs lgamma(n + 1) near its zero."""
    argument, variable = function.args[0], array("n'")
    if function.op != "lgamma" or argument.op != "add" or ONE not in argument.args:
        return function
    form = solve(apply("lgamma", variable + 1))
    return substitute([form], {variable: argument.args[argument.args[0] is ONE]})[0]


def _paired(gammas: Sequence[Term]) -> Iterator[list[Term]]:
    """lgamma(a + n) stands beside -lgamma(a), so that they leave no rounding where n is 0."""
    left = list(gammas)
    while left:
        first = left.pop(0)
        partners = [term for term in left if _is_shifted(first, term) or _is_shifted(term, first)]
        nearest = sorted(partners, key=lambda term: len(topological([term.function])))[:1]
        if nearest:
            left.remove(*nearest)
        yield [first, *nearest]


def _is_shifted(term: Term, base: Term) -> bool:
    argument = term.function.args[0]
    is_opposite = term.function.op == base.function.op and term.weight is -base.weight
    return is_opposite and argument.op == "add" and base.function.args[0] in argument.args


def _best(total: Node, solve: Solver, bits: int) -> Node:
    terms = terms_of(total)
    gammas = [term for term in terms if is_gamma(term.function)]
    stable = _stable_operands(gammas, solve)
    if len(terms) == 1:
        return substitute([total], stable)[0]
    rest = [solve(term.written) for term in terms if term not in gammas]
    factorials = {t.function: _as_factorial(t.function, solve) for t in gammas}
    written = dict(zip(gammas, substitute([t.written for t in gammas], factorials), strict=True))
    pairs = (added_up(_with_pole(t, written[t], solve) for t in own) for own in _paired(gammas))
    plain = added_up([*pairs, *rest])
    terms, gammas = with_betas_opened(terms), with_betas_opened(gammas)
    # A size that overflows, or is NaN, is beaten by any other.
    value, least = plain.value, where(plain.size < INF, plain.size / _GAIN, INF)
    for own, others in [(gammas, rest)] * (len(gammas) > 1 and bool(rest)) + [(terms, [])]:
        try:
            split = Split(own)
        except TooLarge:
            continue
        for parts in split.forms(is_whole_sum=not others):
            form = added_up([*parts, *others])
            wins = split.holds & (form.size < least)
            value, least = where(wins, form.value, value), where(wins, form.size, least)
    largest = functools.reduce(operator.or_, (t.function.args[0] > _LARGE for t in gammas))
    cancels = plain.size > abs(plain.value) * 2 ** _SPARE_BITS[bits]
    best = where(apply("rarely", (largest & cancels) | ~(plain.size < INF)), value, plain.value)
    return substitute([best], stable)[0]


def stable_pieces(pieces: Iterable[Node], solve: Solver) -> dict[Node, Node]:
    """Only those with an exponential are worth a search."""
    return {piece: solve(piece) for piece in dict.fromkeys(pieces) if _has_exponential(piece)}


def _has_exponential(root: Node) -> bool:
    return any(node.op in ("exp", "sigmoid", "tanh") for node in values_of(root))


def _stable_operands(gammas: Sequence[Term], solve: Solver) -> dict[Node, Node]:
    """An argument or weight such as 1 - sigmoid(x) or softplus(x), whole and as a field's atom."""
    operands = [part for term in gammas for part in (term.weight, *term.function.args)]
    atoms = [n for n in topological(operands, lambda n: not is_algebra(n)) if not is_algebra(n)]
    return stable_pieces([*pieces_of(operands), *pieces_of(atoms)], solve)


def _with_pole(term: Term, written: Node, solve: Solver) -> Node:
    """Where its argument has underflowed, a gamma is its pole, in which the exponent cancels."""
    x, order = term.function.args[0], order_of(term.function)
    if order not in (-1, 0) or not _has_exponential(x):
        return written
    pole = solve(-term.weight * apply("log", x) if order else -term.weight / x)
    return where(apply("rarely", term.holds & (abs(x) < _UNDERFLOWN)), pole, written)
