"""Takes the logarithms out of a sum of `lgamma`s or their derivatives, so that they cancel exactly.

Stirling's series turns such a sum into logarithms, a fraction, and small remainders. Logarithms
with one weight become that of one ratio, whose distance from 1 is worked out symbolically. No form
suits every point, so the kernel takes the one whose terms are smallest.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import sympy
from sympy.polys.matrices import DomainMatrix

from opgen.graph.node import (
    INF,
    ONE,
    PI,
    TRUE,
    ZERO,
    Node,
    Varies,
    apply,
    array,
    is_whole,
    number,
    where,
)
from opgen.graph.special import STIRLING_FROM, stirling_weights
from opgen.graph.walk import dependents, rewritten, substitute, topological
from opgen.stabilize.machine import leaves_of
from opgen.stabilize.pieces import Solver, pieces_of
from opgen.stabilize.scaled import values_of
from opgen.stabilize.truth import is_decision

Ratio = Any
"""A quotient of polynomials in atoms, as an element of a SymPy field."""

_HALF = Fraction(1, 2)
_LINEAR = ("add", "sub", "neg", "mul", "gate", "div")
_MAX_TERMS, _MAX_ATOMS, _MAX_MONOMIALS, _MAX_POWER = 32, 10, 48, 4
# Within this distance of 1, so many terms of the series of atanh give float64's precision.
_NEAR, _ATANH_TERMS = Fraction(1, 4), 10
# The written form is left only for one whose terms are this many times smaller.
_GAIN = 4
# The others take several times as long. So they are tried only at a large argument, and only where
# the written form has lost more than so many bits.
_LARGE, _SPARE_BITS = 128, {32: 24, 64: 10}
_UNDERFLOWN = Fraction(1, 2**1000)


class _TooLarge(Exception):
    pass


class _Term(NamedTuple):
    weight: Node
    function: Node
    """A member of the gamma family, a logarithm, or else 1."""
    written: Node
    holds: Node
    """Where a guard lets the term be `weight * function`."""


class _Form(NamedTuple):
    value: Node
    size: Node
    """Its rounding error is a few last places of this."""


def _order(node: Node) -> int | None:
    """That of a polygamma, where -1 is `lgamma`."""
    if node.varies != Varies.PER_ELEMENT:
        return None
    if node.op == "polygamma" and is_whole(node.args[1]) and 0 <= node.args[1].attr <= _MAX_POWER:
        return int(node.args[1].attr)
    return -1 if node.op == "lgamma" else None


def _in_gammas(node: Node) -> Node:
    """`betaln` and its derivatives as the sums that they stand for."""
    match node.op, node.args:
        case "betaln", (a, b):
            return apply("lgamma", a) + apply("lgamma", b) - apply("lgamma", a + b)
        case "polygamma_drop", (a, b, order):
            return apply("polygamma", a, order) - apply("polygamma", a + b, order)
    return node


def _is_beta(node: Node) -> bool:
    return node.varies == Varies.PER_ELEMENT and _in_gammas(node) is not node


def _is_gamma(node: Node) -> bool:
    return _order(node) is not None or _is_beta(node)


def _opened_terms(terms: Iterable[_Term]) -> list[_Term]:
    opened = []
    for term in terms:
        parts = _terms(_in_gammas(term.function)) if _is_beta(term.function) else []
        own = (term._replace(weight=term.weight * p.weight, function=p.function) for p in parts)
        opened += list(own) or [term]
    return opened


def _is_function(node: Node) -> bool:
    return _is_gamma(node) or (node.op in ("log", "log1p") and node.varies != Varies.NEVER)


def _terms(node: Node) -> list[_Term]:
    """A product is multiplied out only if one factor holds all of its functions."""

    def has_function(part: Node) -> bool:
        return any(map(_is_function, topological([part], lambda n: n.op not in _LINEAR)))

    def mapped(part: Node, change: Any) -> list[_Term]:
        return [
            t._replace(weight=change(t.weight), written=change(t.written)) for t in _terms(part)
        ]

    match node.op, node.args:
        case "add" | "sub", (a, b):
            found = _terms(a) + (_terms(b) if node.op == "add" else mapped(b, operator.neg))
            if len(found) > _MAX_TERMS:
                raise _TooLarge
            return found
        case "neg", (a,):
            return mapped(a, operator.neg)
        case "mul" | "gate" | "div", (a, b) if has_function(a) and not has_function(b):
            return mapped(a, lambda x: apply(node.op, x, b))
        case "mul" | "gate", (a, b) if has_function(b) and not has_function(a):
            return mapped(b, lambda x: apply(node.op, a, x))
        case "where", (guard, a, b) if a is ZERO and guard.op == "and":
            return [
                t._replace(written=where(guard, 0, t.written), holds=t.holds & ~guard)
                for t in _terms(b)
            ]
    return [_Term(ONE, node, node, TRUE) if _is_function(node) else _Term(node, ONE, node, TRUE)]


def _may_cancel(node: Node) -> bool:
    """Whether it is a sum in which a gamma meets its opposite, or a term of the same input."""
    try:
        terms = _opened_terms(_terms(node)) if node.op in ("add", "sub") or _is_beta(node) else []
    except _TooLarge:
        return False
    return any(
        (a.function.op == b.function.op and a.weight is -b.weight)
        or not set(leaves_of(a.function)).isdisjoint(leaves_of(b.written))
        for a, b in itertools.permutations(terms, 2)
        if _order(a.function) is not None
    )


def gamma_sums(unit: Node) -> list[Node]:
    """The largest sums that this module rewrites."""
    holding = dependents(topological([unit], is_decision), _is_gamma)
    is_sum = functools.cache(lambda node: node in holding and _may_cancel(node))
    return list(filter(is_sum, topological([unit], lambda n: is_decision(n) or is_sum(n))))


def with_gammas_apart(unit: Node, solve: Solver, bits: int) -> Node:
    """To be computed in float64, for a result of `bits`. `solve` stabilises its parts."""
    sums = {total: array(f"sum {index}'") for index, total in enumerate(gamma_sums(unit))}
    outer = rewritten([unit], replacements=sums, stop=is_decision)[unit]
    return substitute(
        [solve(outer)], {leaf: _best(total, solve, bits) for total, leaf in sums.items()}
    )[0]


def _form(terms: Iterable[Node | _Form]) -> _Form:
    forms = [term if isinstance(term, _Form) else _Form(term, abs(term)) for term in terms]
    return _Form(sum((f.value for f in forms), ZERO), sum((f.size for f in forms), ZERO))


def _as_factorial(function: Node, solve: Solver) -> Node:
    """Only a search repairs lgamma(n + 1) near its zero."""
    argument, variable = function.args[0], array("n'")
    if function.op != "lgamma" or argument.op != "add" or ONE not in argument.args:
        return function
    form = solve(apply("lgamma", variable + 1))
    return substitute([form], {variable: argument.args[argument.args[0] is ONE]})[0]


def _paired(gammas: Sequence[_Term]) -> Iterator[list[_Term]]:
    """lgamma(a + n) stands beside -lgamma(a), so that they leave no rounding where n is 0."""
    left = list(gammas)
    while left:
        first = left.pop(0)
        partners = [term for term in left if _is_shifted(first, term) or _is_shifted(term, first)]
        nearest = sorted(partners, key=lambda term: len(topological([term.function])))[:1]
        if nearest:
            left.remove(*nearest)
        yield [first, *nearest]


def _is_shifted(term: _Term, base: _Term) -> bool:
    argument = term.function.args[0]
    is_opposite = term.function.op == base.function.op and term.weight is -base.weight
    return is_opposite and argument.op == "add" and base.function.args[0] in argument.args


def _best(total: Node, solve: Solver, bits: int) -> Node:
    terms = _terms(total)
    gammas = [term for term in terms if _is_gamma(term.function)]
    stable = _stable_operands(gammas, solve)
    if len(terms) == 1:
        return substitute([total], stable)[0]
    rest = [solve(term.written) for term in terms if term not in gammas]
    factorials = {t.function: _as_factorial(t.function, solve) for t in gammas}
    written = dict(zip(gammas, substitute([t.written for t in gammas], factorials), strict=True))
    pairs = (_form(_with_pole(t, written[t], solve) for t in own) for own in _paired(gammas))
    plain = _form([*pairs, *rest])
    terms, gammas = _opened_terms(terms), _opened_terms(gammas)
    # A size that overflows, or is NaN, is beaten by any other.
    value, least = plain.value, where(plain.size < INF, plain.size / _GAIN, INF)
    for own, others in [(gammas, rest)] * (len(gammas) > 1 and bool(rest)) + [(terms, [])]:
        try:
            split = _Split(own)
        except _TooLarge:
            continue
        for parts in split.forms(is_whole_sum=not others):
            form = _form([*parts, *others])
            wins = split.holds & (form.size < least)
            value, least = where(wins, form.value, value), where(wins, form.size, least)
    largest = functools.reduce(operator.or_, (t.function.args[0] > _LARGE for t in gammas))
    cancels = plain.size > abs(plain.value) * 2 ** _SPARE_BITS[bits]
    best = where(apply("rarely", (largest & cancels) | ~(plain.size < INF)), value, plain.value)
    return substitute([best], stable)[0]


def has_exponential(root: Node) -> bool:
    return any(node.op in ("exp", "sigmoid", "tanh") for node in values_of(root))


def _stable_operands(gammas: Sequence[_Term], solve: Solver) -> dict[Node, Node]:
    """An argument or weight such as 1 - sigmoid(x) or softplus(x), whole and as a field's atom."""
    operands = [part for term in gammas for part in (term.weight, *term.function.args)]
    atoms = [n for n in topological(operands, lambda n: not _is_algebra(n)) if not _is_algebra(n)]
    pieces = dict.fromkeys([*pieces_of(operands), *pieces_of(atoms)])
    return {piece: solve(piece) for piece in pieces if has_exponential(piece)}


def _with_pole(term: _Term, written: Node, solve: Solver) -> Node:
    """Where its argument has underflowed, a gamma is its pole, in which the exponent cancels."""
    x, order = term.function.args[0], _order(term.function)
    if order not in (-1, 0) or not has_exponential(x):
        return written
    pole = solve(-term.weight * apply("log", x) if order else -term.weight / x)
    return where(apply("rarely", term.holds & (abs(x) < _UNDERFLOWN)), pole, written)


def _fraction(value: Any) -> Fraction:
    return Fraction(int(value.numerator), int(value.denominator))


def _is_algebra(node: Node) -> bool:
    if node.op == "pow":
        return is_whole(node.args[1]) and abs(node.args[1].attr) <= _MAX_POWER
    return node.op in (*_LINEAR, "number") and not (node.op == "div" and node.args[1] is ZERO)


def _opened(node: Node) -> Node:
    """1 - sigmoid(x) then has a fraction of its own, in which nothing cancels."""
    if node.op in ("sigmoid", "sigmoid_slope"):
        decay = apply("exp", -node.args[0])
        return 1 / (1 + decay) if node.op == "sigmoid" else decay / (1 + decay) ** 2
    return node


class _Field:
    """Converts between graphs and quotients of polynomials."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self._open = rewritten(roots, _opened, stop=is_decision)
        order = topological((self._open[root] for root in roots), lambda n: not _is_algebra(n))
        self._atoms = [node for node in order if not _is_algebra(node)]
        if len(self._atoms) > _MAX_ATOMS:
            raise _TooLarge
        self.field, *symbols = sympy.field([f"x{i}" for i in range(len(self._atoms))], sympy.QQ)
        self._ratios = dict(zip(self._atoms, symbols, strict=True))
        for node in filter(_is_algebra, order):
            self._ratios[node] = _bounded(self._converted(node))

    def _converted(self, node: Node) -> Ratio:
        args = [self._ratios[arg] for arg in node.args]
        if node.op == "number":
            return self.constant(node.attr)
        if node.op in ("div", "pow") and not args[node.op == "div"]:
            raise _TooLarge
        if node.op == "pow":
            return args[0] ** int(node.args[1].attr)
        return getattr(operator, {"gate": "mul", "div": "truediv"}.get(node.op, node.op))(*args)

    def constant(self, value: Fraction | int) -> Ratio:
        return self.field(value.numerator) / value.denominator

    def ratio(self, root: Node) -> Ratio:
        return self._ratios[self._open[root]]

    def form(self, ratio: Ratio) -> _Form:
        """Factors above and below take turns, which keeps the running product in range."""
        (top, above), (bottom, below) = (
            _bounded(ratio).numer.factor_list(),
            ratio.denom.factor_list(),
        )
        value = number(_fraction(top) / _fraction(bottom))
        size = abs(value)
        lists = ([f for f, power in side for _ in range(power)] for side in (above, below))
        for up, down in itertools.zip_longest(*lists):
            factor = _Form(ONE, ONE) if up is None else self._horner(up)
            divisor = ONE if down is None else self._horner(down).value
            value, size = value * (factor.value / divisor), size * (factor.size / abs(divisor))
        return _Form(value, size)

    def _horner(self, polynomial: Any) -> _Form:
        """The commonest atom comes out first, which brings back differences such as n - k."""
        uses = Counter(i for powers in polynomial.monoms() for i, k in enumerate(powers) if k)
        if not uses:
            return _form([number(_fraction(polynomial.LC))])
        index = uses.most_common(1)[0][0]
        quotient, rest = map(self._horner, polynomial.div(polynomial.ring.gens[index]))
        atom = self._atoms[index]
        value = rest.value - atom if quotient.value is -ONE else quotient.value * atom + rest.value
        is_exact = max(map(sum, polynomial.monoms())) == 1 and len(polynomial) == 2
        return _Form(value, abs(value) if is_exact else quotient.size * abs(atom) + rest.size)


def _bounded(ratio: Ratio) -> Ratio:
    if max(len(ratio.numer), len(ratio.denom) // 4) > _MAX_MONOMIALS:
        raise _TooLarge
    return ratio


class _Split:
    """A sum as weighted logarithms, fractions, and remainders of Stirling's series."""

    def __init__(self, terms: Sequence[_Term]) -> None:
        arguments = {t.function: _argument(t.function) for t in terms if t.function is not ONE}
        self._field = field = _Field([*(term.weight for term in terms), *arguments.values()])
        self._logs: dict[Ratio, Ratio] = {}
        """From each argument to its weight."""
        self._sizes: list[Ratio] = []
        """The large part of the weight that each `lgamma` gives its logarithm, with no sign."""
        self._fractions: list[Ratio] = []
        self._remainders: list[_Form] = []
        self.holds = functools.reduce(operator.and_, dict.fromkeys(t.holds for t in terms))
        for function, argument in arguments.items():
            # As written, 1 - sigmoid(x) would round to 0.
            is_gamma = _is_gamma(function)
            self.holds &= (argument if is_gamma else field.form(field.ratio(argument)).value) > 0
        for term in terms:
            weight = field.ratio(term.weight)
            if term.function is ONE:
                self._fractions.append(weight)
            elif not (x := field.ratio(arguments[term.function])):
                raise _TooLarge
            elif (order := _order(term.function)) is None:
                self._logs[x] = self._logs.get(x, 0) + weight
            else:
                self._add_gamma(weight, x, order)
                rest = _remainder(term.function, order)
                self._remainders.append(_Form(term.weight * rest[0], abs(term.weight) * rest[1]))

    def _add_gamma(self, weight: Ratio, x: Ratio, order: int) -> None:
        log, fraction = _leading_terms(x, order)
        self._logs[x] = self._logs.get(x, 0) + weight * log
        self._fractions.append(weight * fraction)
        if order < 0 and weight:
            self._sizes.append(_without_constant(x) * weight / self._field.field(weight.numer.LC))

    def forms(self, *, is_whole_sum: bool) -> Iterator[list[Node | _Form]]:
        """An input that is in two weights cancels between them, if it alone is large."""
        for weights in self._weights():
            with contextlib.suppress(_TooLarge):
                groups = self._groups(weights)
                yield from self._forms(groups)[: 1 + is_whole_sum]
                if not _have_common_term([weight for weight, _ in groups]):
                    return

    def _forms(self, groups: Sequence[tuple[Ratio, Ratio]]) -> list[list[Node | _Form]]:
        """With each logarithm whole, and then with its first term moved into the fraction."""
        field = self._field
        whole: list[Node | _Form] = []
        beyond: list[Node | _Form] = []
        firsts = []
        for weight, ratio in groups:
            scale, log = field.form(weight).value, apply("log", field.form(ratio).value)
            # Beside logarithms with large weights, this one has no digits to keep.
            if weight.numer.is_ground and weight.denom.is_ground and len(groups) > 1:
                whole.append(scale * log)
                beyond.append(scale * log)
                continue
            step = field.form(ratio - 1).value
            is_near, tail = abs(step) < _NEAR, _log1p_tail(step)
            log = where(abs(step) < _HALF, apply("log1p", step), log)
            whole.append(scale * log)
            beyond.append(scale * where(is_near, tail, log - step))
            firsts.append(weight * (ratio - 1))
        forms = [(whole, self._fractions)] + [(beyond, self._fractions + firsts)] * bool(firsts)
        return [[*logs, *self._joined(fractions), *self._remainders] for logs, fractions in forms]

    def _joined(self, fractions: Sequence[Ratio]) -> list[_Form]:
        try:
            total = functools.reduce(lambda a, b: _bounded(a + b), fractions)
        except _TooLarge:
            return list(map(self._field.form, fractions))
        return [self._field.form(total)]

    def _weights(self) -> tuple[list[Ratio], list[Ratio]]:
        """Of n, k and n - k: first the two that add up to n, and then the shortest."""
        pairs = itertools.permutations(self._sizes, 2)
        gaps = [a - b for a, b in pairs if len((a - b).numer) < max(len(a.numer), len(b.numer))]
        sizes = [*self._sizes, *(gap for gap in gaps if min(gap.numer.coeffs(), default=0) > 0)]
        sums = {a + b for a, b in itertools.combinations(sizes, 2) if a and b}
        shortest = sorted([*sizes, *gaps], key=lambda size: len(size.numer))
        return [x for x in dict.fromkeys(sizes) if x not in sums], shortest

    def _groups(self, weights: Sequence[Ratio]) -> list[tuple[Ratio, Ratio]]:
        """Weights, which are the first of those given that will do, and ratios."""
        field, logs = self._field, {x: weight for x, weight in self._logs.items() if weight}
        parts = list(dict.fromkeys(map(_without_constant, logs.values())))
        columns = [field.constant(1), *weights, *parts, *logs.values()]
        polynomials = _numerators(columns)
        monomials = dict.fromkeys(m for polynomial in polynomials for m in polynomial.monoms())
        table = [[p.get(m, sympy.QQ.zero) for p in polynomials] for m in monomials]
        reduced, basis = DomainMatrix(table, (len(table), len(columns)), sympy.QQ).rref()
        groups = []
        for column, row in zip(basis, reduced.to_list(), strict=False):
            shares = list(map(_fraction, row[len(columns) - len(logs) :]))
            if top := math.gcd(*(share.numerator for share in shares)):
                unit = Fraction(top, math.lcm(*(share.denominator for share in shares)))
                if max(map(abs, shares)) > _MAX_POWER * unit:
                    raise _TooLarge
                ratio = math.prod(x ** int(k / unit) for x, k in zip(logs, shares, strict=True))
                groups.append((columns[column] * field.constant(unit), ratio))
        return groups


def _numerators(ratios: Sequence[Ratio]) -> list[Any]:
    """Over a common denominator."""
    common = functools.reduce(lambda a, b: a.lcm(b), (each.denom for each in ratios))
    return [each.numer * common.quo(each.denom) for each in ratios]


def _have_common_term(weights: Sequence[Ratio]) -> bool:
    """Whether two of them add the same product of inputs."""
    numerators = _numerators(weights) if weights else []
    added = [powers for each in numerators for powers, k in each.terms() if k > 0 and any(powers)]
    return len(set(added)) < len(added)


def _without_constant(ratio: Ratio) -> Ratio:
    return ratio - ratio.numer.coeff(1) / ratio.denom.LC if ratio.denom.is_ground else ratio


def _argument(function: Node) -> Node:
    return 1 + function.args[0] if function.op == "log1p" else function.args[0]


def _leading_terms(x: Any, order: int) -> tuple[Any, Any]:
    """Of Stirling's series, for a node or a `Ratio`: the weight of log(x), and the fraction."""
    if order < 1:
        return (1, -1 / (2 * x)) if order == 0 else ((2 * x - 1) / 2, -x)
    first, second = math.factorial(order - 1) / x**order, math.factorial(order) / x ** (order + 1)
    return 0, (-1) ** (order + 1) * (first + second / 2)


def _remainder(function: Node, order: int) -> _Form:
    x, series = function.args[0], ZERO
    for weight in stirling_weights(order).values():
        series = series * (1 / x) ** 2 + (-1) ** ((order + 1) % 2) * weight
    series *= (1 / x) ** (order + 2)
    series += apply("log", 2 * PI) / 2 if order < 0 else 0
    log, fraction = _leading_terms(x, order)
    near = function - fraction - (log * apply("log", x) if order < 1 else 0)
    is_far = x > STIRLING_FROM
    size = where(is_far, abs(series), abs(function) + abs(fraction))
    return _Form(where(is_far, series, near), size)


def _log1p_tail(step: Node) -> Node:
    """log1p(step) - step, near 0."""
    ratio, series = step / (2 + step), ZERO
    for k in range(_ATANH_TERMS, 0, -1):
        series = (series + Fraction(2, 2 * k + 1)) * (ratio * ratio)
    return ratio * (series - step)
