"""The condition under which a call is run again in a wider type: see `opgen.runtime.retry`.

No rewriting restores what a reduction has lost to overflow, underflow or rounding, and guarding
against that would cost every row a pass. So a kernel only looks at the values whose loss would be
magnified. Each test lets the arithmetic find the type's limits, so it serves both float types.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from opgen.derive.loops import FOLDS, count, reduce
from opgen.derive.norms import is_square
from opgen.derive.recurrences import accumulation_of
from opgen.graph.axes import Axes, common, covers, union
from opgen.graph.node import (
    FALSE,
    INF,
    ONE,
    TRUE,
    Node,
    Varies,
    apply,
    as_float,
    equal,
    is_whole,
    where,
)
from opgen.graph.primitives import is_transcendental
from opgen.graph.terms import SUMS
from opgen.graph.walk import any_of, conditions_of_use, dependents, substitute, topological
from opgen.lower.curves import curves_of
from opgen.lower.units import values_only
from opgen.runtime.record import RANGE_DOUBT, SURE_DOUBT

_SUMS = ("sum", "dot", "cumsum")
_MOVES = ("load", "padded", "view", "delay", "advance")
_MONOMIAL = ("mul", "gate", "div", "pow", "sqrt", "cbrt", "abs", "neg")
_LOGS = ("log", "log2", "log10")
_SLOW_TO_GROW = (*_LOGS, "log1p", "log1pexp", "logaddexp", "lgamma")
_FADING = ("exp", "sigmoid", "log1pexp", "erfc")
_SATURATING = ("sigmoid", "erf", "erfc", "tanh", "cos")
_STEEP_AT_ONE = ("acos", "asin", "acosh", "atanh")
_PERIODIC = ("sin", "cos", "tan")
_EXACT_IN_RANGE = ("to_float", "add", "sub", "neg", "abs", "maximum", "minimum", "where")
_FLOORS = ("add", "maximum")
# Beyond this, not even 100 digits would hold the base.
_MOST_POWER = 2**127
_MOST_EPS = Fraction(1, 100)
# Some results are near 0 by chance, and are accurate beside the rest of their array.
_VOTES_AGAINST = 3


def doubt_of(roots: Sequence[Node], known: Node = FALSE) -> Node:
    """A term whose sum is above 0 if the call is doubted, as it is where `known` holds.

    ZERO if there is nothing to doubt.
    """
    order = topological(roots)
    # With their fences, the values tested are the very ones that the outputs compute.
    written = {a: b for a, b in zip(values_only(order), order, strict=True) if a.args}
    doubts = _Doubts(values_only(roots))
    votes, tests = list(doubts.votes()), list(doubts.tests())
    counts, cancels = any_of(used for used, _ in votes), any_of(used & test for used, test in votes)
    vote = where(cancels, 1, where(counts, -_VOTES_AGAINST, 0))
    forms = dict(zip(tests, _within_the_work(tests, order, roots), strict=True))
    sure = any_of(forms[test] for test in tests if test not in doubts.of_range) | known
    is_lost = any_of(forms[test] for test in tests if test in doubts.of_range)
    return substitute([where(is_lost, RANGE_DOUBT, where(sure, SURE_DOUBT, vote))], written)[0]


def _within_the_work(tests: list[Node], order: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """Tests of a product's two factors would together have more axes than any value does. Each is
    then first folded along those that no result has."""
    lacking = any_of(tests).collapsed
    if any(covers(lacking, node.collapsed) for node in order):
        return tests
    axes = functools.reduce(common, (root.collapsed for root in roots))
    own = ((test, axes - test.collapsed) for test in tests)
    return [
        reduce("sum", as_float(test), along, test.collapsed) > 0 if along else test
        for test, along in own
    ]


def is_vote(doubt: Node) -> bool:
    return doubt.args[1] is ONE


def _how(node: Node) -> str:
    return node.attr.how if node.op == "reduce" else ""


def _region(*roots: Node) -> list[Node]:
    """The elementwise work on floats that gives these values, and its operands."""
    return topological(roots, lambda node: node.op == "reduce" or node.kind == "bool")


def _is_shifted(node: Node) -> bool:
    """Whether it is an exponential over the largest of its row, so that their sum is moderate."""
    operands = [part for part in _region(node) if part.op in ("array", "reduce")]
    peaks = [part for part in operands if _how(part) in ("max", "cummax") and len(operands) > 1]
    return node.op == "exp" and any(_inputs(node) <= _inputs(peak) for peak in peaks)


def _has_shares(total: Node) -> bool:
    """Whether its terms are divided by another sum, as those of a softmax are."""
    return any(map(_is_normalised, _region(*total.args)))


def _is_normalised(node: Node) -> bool:
    return node.op == "div" and _how(node.args[1]) == "sum"


def _saturates(node: Node) -> bool:
    return node.op in _SATURATING or _is_normalised(node)


def _is_share(node: Node) -> bool:
    """Whether it can underflow at ordinary inputs."""
    if node.op == "reduce":
        return _how(node) in _SUMS and any(map(_fades, _region(*node.args)))
    return any(part.op in ("exp", "sigmoid") for part in _region(node))


def _fades(node: Node) -> bool:
    return node.op in _FADING and not _is_shifted(node)


def _grows(node: Node) -> bool:
    is_power = node.op == "pow" and node.args[1].varies != Varies.NEVER
    return is_power or (node.op == "exp" and not _is_shifted(node))


def _weighs_ratios(term: Node) -> bool:
    """Whether a share, which may underflow, meets an exponential of logarithms of sums."""
    exponents = (part.args[0] for part in _region(term) if part.op == "exp")
    logs = ([n for n in _region(exponent) if n.op in _LOGS] for exponent in exponents)
    is_ratio = any(sum(_how(log.args[0]) == "sum" for log in own) > 1 for own in logs)
    return is_ratio and any(
        part.op == "mul" and all(map(_is_share, part.args)) for part in _region(term)
    )


def _has_steep_terms(total: Node) -> bool:
    term = total.args[0]
    return _how(total) in ("sum", "cumsum") and (is_square(term) or any(map(_grows, _region(term))))


def _is_of_rows(node: Node) -> bool:
    """Whether it is made of reductions, and has none of the axes that they reduce."""
    folds = [part for part in _region(node) if part.op == "reduce"]
    return bool(folds) and all(covers(node.collapsed, fold.attr.axes) for fold in folds)


def _is_norm(node: Node) -> bool:
    return _is_of_rows(node) and any(part.op == "sqrt" for part in _region(node))


def _is_floored(node: Node) -> bool:
    return node.op in _FLOORS and any(arg.varies != Varies.PER_ELEMENT for arg in node.args)


def _inputs(node: Node) -> set[Node]:
    return {part for part in topological([node]) if part.op == "array" and part.kind == "float"}


def _are_nested(inputs: Sequence[set[Node]]) -> bool:
    return any(a <= b or b <= a for n, a in enumerate(inputs) for b in inputs[:n])


def _is_inner_product(node: Node) -> bool:
    factors = node.args[0].args if _how(node) == "sum" and node.args[0].op == "mul" else ()
    return len({factor for factor in factors if factor.op == "array"}) == 2


def _compares_logits(node: Node) -> bool:
    """Whether it is a product less logarithms. Among many pairs, some of those are near 0."""
    terms = SUMS.nodes(node) if node.op in ("add", "sub") else []
    return any(_how(term) == "dot" for term in terms) and any(term.op in _LOGS for term in terms)


def _is_deviation(node: Node) -> bool:
    """Whether it is `x - mean(x)`."""
    mean = node.args[1] if node.op == "sub" else node
    is_mean = mean is not node and mean.op == "div" and _is_length(mean.args[1])
    return is_mean and _how(mean.args[0]) == "sum" and mean.args[0].args[0] is node.args[0]


def _is_length(node: Node) -> bool:
    return node.op == "to_float" and node.args[0].op == "count"


def _is_of_pairs(total: Node) -> bool:
    """Whether it has more terms than any array that it reads has entries."""
    return not any(covers(total.attr.over, part.collapsed) for part in _inputs(total))


def _is_data(node: Node, axes: Axes) -> bool:
    """For a term of a sum along `axes`: whether it is a float input, a lookup of its whole rows, or
    one of exponentials. Windows are so many that some would cancel by chance."""
    if _how(node) != "load":
        return (node.op, node.kind) == ("array", "float")
    table, *indices = node.args
    is_of_rows = all(covers(index.collapsed, axes) for index in indices)
    return (is_of_rows and table.op == "array") or any(map(_grows, _region(table)))


def _is_steep(node: Node) -> bool:
    """Whether it can leave the range at far more modest inputs."""
    return any(
        part.op == "pow" or _grows(part) or (part.op == "mul" and all(map(_inputs, part.args)))
        for part in filter(_inputs, topological([node], lambda n: n.op not in _MONOMIAL))
    )


def _is_shift(term: Node) -> bool:
    return _how(term) == "max" or term.op == "where"


def _is_negligible(ratio: Node) -> Node:
    return equal(1 + ratio, 1)


def _cancels(total: Node, size: Node) -> Node:
    """By 7 bits of a float32's, or 17 of a float64's."""
    return _is_negligible((abs(total) / size / 2) ** 3)


def _is_product(node: Node) -> bool:
    found = accumulation_of(node)
    return found.op == "mul" if found else _how(node) == "prod"


def _factors_in(product: Node) -> Node:
    found = accumulation_of(product)
    return as_float(count(found.time.axes if found else product.attr.axes, product.attr.over))


def _is_huge(node: Node, divides: bool) -> Node:
    """In float32: above 2**64 for a divisor, whose derivatives square it, and else above 2**112."""
    return ~((node * node if divides else abs(node) * 2**16) < INF)


def _underflows(node: Node, divides: bool) -> Node:
    """Likewise: below 2**-75, or 2**-110."""
    return equal(node * (node if divides else Fraction(1, 2**40)), 0)


def _is_nonzero(node: Node) -> Node:
    """FALSE only where the exact value is 0, as in a row of zeros, which is no rarity."""
    if node.op in ("mul", "gate"):
        return _is_nonzero(node.args[0]) & _is_nonzero(node.args[1])
    if node.op in _MONOMIAL:
        return _is_nonzero(node.args[0])
    if _how(node) == "sum" and node.args[0].op == "pow" and not _is_share(node):
        base = node.args[0].args[0]
        return reduce("sum", abs(base), node.attr.axes, node.attr.over) > 0
    if _how(node) == "sum" and (has_term := _is_nonzero(node.args[0])) is not TRUE:
        lacking = union(node.attr.over, has_term.collapsed)
        return reduce("sum", as_float(has_term), node.attr.axes, lacking) > 0
    if _never_underflows(node):
        return ~equal(node, 0)
    if node.op == "where" and _never_underflows(node.args[0]):
        return where(node.args[0], *map(_is_nonzero, node.args[1:]))
    if (x := _rectified(node)) is not None:
        return _is_nonzero(x) & ~(x < 0)
    return TRUE


def _rectified(node: Node) -> Node | None:
    """The x of which it is the positive part."""
    for x in (arg for arg in node.args if arg.kind == "float"):
        if node in (where(x <= 0, 0, x), where(x > 0, x, 0), apply("maximum", x, 0)):
            return x
    return None


def _never_underflows(root: Node) -> bool:
    """Whether it is made of inputs and positions by lookups, additions and choices alone."""
    parts = (part for part in topological([root]) if part.args and part.kind == "float")
    return all(part.op in _EXACT_IN_RANGE or _how(part) in _MOVES for part in parts)


class _Doubts:
    def __init__(self, roots: Sequence[Node]) -> None:
        self._roots = roots
        order = topological(roots, lambda node: node.kind == "bool")
        self._order = [n for n in order if n.kind == "float" and n.varies == Varies.PER_ELEMENT]
        self._gathered = dependents(order, lambda node: _how(node) in (*_SUMS, "prod", "part"))
        self._uses = conditions_of_use(roots, lambda _: False, _never_underflows)
        self._unbounded: set[Node] = set()
        """The reductions that can leave the range although their inputs lie in it."""
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in order:
            if self._is_unbounded(node):
                self._unbounded.add(node)
            for arg in node.args:
                self._users[arg].append(node)
        self._repaired: set[Node] = set()
        """Inside a curve, and so in the stabiliser's care."""
        for curve, variable in curves_of(roots).items():
            inside = topological([curve], functools.partial(operator.is_, variable))
            self._repaired |= dependents(
                [n for n in inside if n is not variable], is_transcendental
            )
        self._has_only_rows = all(_how(n) in ("", "cumsum", "cummax", *FOLDS) for n in self._order)
        self._seen: set[tuple[Node, bool]] = set()
        self.of_range: set[Node] = set()
        """The tests of a range whose loss a finite result could hide."""
        self._spare: set[Node] = set()
        """What serves only until a branch takes over that is made for its failure."""
        for node in self._order:
            if node.op == "where" and node.args[0].op == "rarely":
                self._spare.update({*_region(node.args[2])}.difference(roots))

    def _is_unbounded(self, node: Node) -> bool:
        if _how(node) in _MOVES:
            return bool(self._sums_in(node.args[0]))
        if _how(node) not in _SUMS:
            return _how(node) in ("prod", "part")
        parts = _region(*node.args)
        tested = (p.args[0] for p in parts if p.op == "eq")
        picks = any(x.op == "position" and covers(node.attr.axes, x.attr[0]) for x in tested)
        if picks or any(part.op in _SLOW_TO_GROW for part in parts):
            return False
        if any(map(_is_shifted, parts)):
            return _has_shares(node) or any(p.op == "pow" and _grows(p) for p in parts)
        return any(part in self._unbounded or _is_data(part, node.attr.axes) for part in parts)

    def _use_of(self, node: Node) -> Node:
        """FALSE where a mask discards it. A guard that tests a sum or a product may be misled."""
        used = self._uses.get(node, TRUE)
        return used if covers(used.collapsed, node.collapsed) else TRUE

    def _sums_in(self, node: Node) -> list[Node]:
        return [part for part in _region(node) if part in self._unbounded]

    def tests(self) -> Iterator[Node]:
        for node in reversed(self._order):
            if node not in self._gathered or node in self._spare:
                continue
            first = node.args[0]
            if node.op == "div":
                yield from self._range(node.args[1], divides=True)
                yield from self._mean(node)
                yield from self._reciprocal(node)
                yield from self._scaled(first, node.args[1], divides=True)
            elif node.op == "mul":
                for own, other in (node.args, node.args[::-1]):
                    yield from self._scaled(own, other, divides=False)
            elif node.op == "pow" and not (is_whole(node.args[1]) and node.args[1].attr > 0):
                yield from self._range(first, node.args[1].op != "number" or node.args[1].attr < 0)
                yield from self._magnified(*node.args)
            elif node.op in ("sqrt", "cbrt"):
                yield from self._range(node, divides=False)
            elif node.op in _LOGS:
                yield from self._range(first, divides=False)
            elif node.op in _PERIODIC and _is_norm(first):
                # A norm's rounding shows in the phase: by 12 bits of a float32's.
                yield _is_negligible(1 / (first * first))
            elif node.op in _STEEP_AT_ONE and (self._sums_in(first) or _is_of_rows(first)):
                yield self._use_of(node) & _cancels(abs(first) - 1, as_float(TRUE))
            elif node.op == "log1p" and first.op == "neg" and first not in self._repaired:
                yield self._use_of(node) & _cancels(1 + first, as_float(TRUE))
            elif _is_deviation(node):
                yield from self._centring(node)
            elif node.op in ("add", "sub") and self._is_bound_to_cancel(node):
                yield from () if _compares_logits(node) else self._cancellation(node)
            elif _how(node) == "prod":
                yield from self._range(node, divides=False)
            elif _how(node) == "sum" and _weighs_ratios(first):
                yield ~(abs(node) < INF)

    def votes(self) -> Iterator[tuple[Node, Node]]:
        """For results of rows that are small beside their terms, as a loss near 0 is: where each
        is used, and its test.

        An op with products or lookups has none: a second run costs too much for what may be chance.
        It is no chance that a state stays near 1, as a running product of small risks does, or
        that most pairs cancel: as norms less a product, or as the logits of like distributions.
        """
        for node in self._order:
            is_alike = _compares_logits(node) and self._is_bound_to_cancel(node)
            if is_alike or self._is_expanded_square(node):
                yield from ((TRUE, test) for test in self._cancellation(node))
        for node, used in self._exposed(self._roots).items():
            is_gap = node.op in _LOGS or (node.op == "sub" and ONE in node.args)
            if is_gap and any(_how(arg) == "part" for arg in node.args):
                yield used, _cancels(node, ONE)
            for product in filter(_is_product, node.args if is_gap else ()):
                # Factors near 1 are rounded alike, so their errors add up.
                each = (node if node.op in _LOGS else node / product) / _factors_in(product)
                yield used, _is_negligible(each * each)
        if not self._has_only_rows:
            return
        exposed = self._exposed(list(filter(_is_of_rows, self._roots)))
        for node, used in exposed.items():
            if node in self._gathered and _is_of_rows(node):
                tests = self._saturation if node in self._repaired else self._small_result
                yield from ((used, test) for test in tests(node))

    def _scaled(self, own: Node, scale: Node, divides: bool) -> Iterator[Node]:
        """A sum may leave the range, or its scale may, where their product does not.

        With products or pairs, only a like factor counts: a test of each pair would cost too much.
        """
        totals = self._sums_in(own)
        if any(map(_has_steep_terms, self._sums_in(scale))) or any(map(_grows, _region(scale))):
            for total in filter(_has_steep_terms, totals):
                yield from self._range(total, divides=False)
        is_by_rows = self._has_only_rows and _is_of_rows(own) and not any(map(_is_of_pairs, totals))
        if not (totals and is_by_rows and _inputs(scale)):
            return
        is_plain = scale not in self._gathered and not any(map(_is_floored, _region(scale)))
        # Only a vast gain brings a sum back from underflow, so a row of zeros needs no test.
        is_vast = _is_negligible(scale if divides else 1 / scale) if is_plain else FALSE
        for total in totals:
            if _has_steep_terms(total) or (divides and _is_steep(total.args[0])):
                yield ~(abs(total) < INF)
                yield is_vast & _underflows(total, divides=False)
        if divides and is_plain and _is_steep(scale):
            yield _is_huge(scale, divides) | (_underflows(scale, divides) & _is_nonzero(scale))

    def _is_expanded_square(self, node: Node) -> bool:
        if node.op not in ("add", "sub") or any(u.op in ("add", "sub") for u in self._users[node]):
            return False
        sums = [part for term in SUMS.nodes(node) for part in self._sums_in(term)]
        squared = [_inputs(part) for part in sums if _how(part) == "sum" and is_square(*part.args)]
        products = (_inputs(part) for part in sums if _how(part) == "dot")
        return bool(squared) and set[Node]().union(*squared) in products

    def _saturation(self, node: Node) -> Iterator[Node]:
        """However well a function of it is computed, a sum of terms near 1 has been rounded."""
        if self._has_removable_pole(node):
            yield _cancels(node, ONE)
        for total in (part for part in _region(node) if _how(part) == "sum"):
            if any(map(_saturates, _region(*total.args))):
                yield _cancels(node, ONE) & (total > Fraction(1, 2))

    def _small_result(self, node: Node) -> Iterator[Node]:
        terms = SUMS.nodes(node)
        logs = [term for term in terms if term.op in _LOGS and term in self._gathered]
        others = [term for term in terms if term not in self._gathered]
        summed = set[Node]().union(*(_inputs(term) for term in terms if term not in others))
        is_repeated = any(set() < _inputs(term) <= summed for term in others if not _is_shift(term))
        if self._has_removable_pole(node) and (logs or ONE in terms):
            yield _cancels(node * node, ONE)
        elif logs and all(
            _how(t) == "sum" or _is_shift(t) or (t in others and is_repeated)
            for t in {*terms} - {*logs}
        ):
            # The logarithm of a sum near 1. Where it is not, what cancels is the inputs' doing.
            is_share = len(logs) == 2 and _are_nested(list(map(_inputs, logs)))
            yield _cancels(node if is_share else abs(node) + abs(logs[0]), ONE)
        elif is_repeated or len(terms) - len(others) > 1:
            yield from self._cancellation(node)
        elif _how(node) == "sum" and any(map(self._rounds_near_one, _region(*node.args))):
            yield _cancels(node, ONE)
        elif ONE in terms:
            yield from self._saturation(node)
        elif _is_normalised(node) and _is_shifted(node.args[1].args[0]):
            # A weighted mean is all but one of its values, whose slope is their difference.
            yield _cancels(node.args[1] - 1, ONE)

    def _has_removable_pole(self, node: Node) -> bool:
        """Whether an input that is inside its sums also scales it, as in `log(mean(exp(w*x)))/w`.

        The slope by that input then cancels twice as much as the value.
        """
        scalings = (user for user in self._users[node] if user.op in ("mul", "div"))
        scales = {arg for user in scalings for arg in user.args} - self._gathered
        return any(_inputs(scale) & _inputs(node) for scale in scales)

    def _exposed(self, roots: Sequence[Node]) -> dict[Node, Node]:
        """The nodes whose relative error shows in a result, and where each is used."""
        return conditions_of_use(roots, self._hides_cancellation, lambda _: True)

    def _rounds_near_one(self, node: Node) -> bool:
        """The logarithm of a sum of shares, or a difference from a share."""
        if node.op == "sub":
            return any(_is_normalised(arg) and _is_share(arg) for arg in node.args)
        is_total = node.op in _LOGS and _how(node.args[0]) in ("sum", "cumsum")
        return is_total and node.args[0] in self._gathered

    def _hides_cancellation(self, node: Node) -> bool:
        """Whether a result can be accurate though an operand of `node` is not."""
        if _how(node) == "sum":
            return not _is_of_rows(node.args[0])
        return node.op not in (*_MONOMIAL, "where")

    def _has_floor(self, root: Node) -> bool:
        """Whether an `eps` hides what underflows beneath it."""
        users = self._users[root]
        offsets = (arg for user in users if user.op == "add" for arg in user.args)
        is_offset = any(x.op == "number" and abs(x.attr) > _MOST_EPS for x in offsets)
        return bool(users) and all(map(_is_floored, users)) and not is_offset

    def _mean(self, quotient: Node) -> Iterator[Node]:
        above, below = quotient.args
        is_mean = _is_length(below) and not any(map(is_transcendental, _region(*above.args)))
        if _how(above) == "sum" and above in self._unbounded and (is_mean or self._sums_in(below)):
            yield ~(abs(above) < INF)

    def _reciprocal(self, quotient: Node) -> Iterator[Node]:
        """If the numerator does not shrink with a sum, the slope overflows before the value."""
        above, below = quotient.args
        is_sum = self._sums_in(below) and _is_of_rows(quotient) and quotient not in self._repaired
        if is_sum and not _inputs(below) <= _inputs(above) and not _is_floored(below):
            yield equal(abs(quotient / below), INF) & (abs(quotient) < INF)

    def _magnified(self, base: Node, power: Node) -> Iterator[Node]:
        """A large power magnifies the rounding of its base, and a generalised mean's 1/p does so
        twice in the slope by p."""
        if power.varies != Varies.NEVER and base in self._gathered:
            yield _cancels(1 / power, ONE) & (abs(power) < _MOST_POWER)
        if power.op == "div" and power.args[1].varies != Varies.NEVER:
            divisor = set(topological([power.args[1]]))
            terms = topological(self._sums_in(base))
            if any(part in divisor and part.op in ("array", "param") for part in terms):
                yield _cancels(1 / (power * power), ONE)

    def _range(self, node: Node, divides: bool, underflows: bool = True) -> Iterator[Node]:
        """For a value whose relative error counts."""
        if node not in self._gathered or not self._seen.isdisjoint({(node, divides), (node, True)}):
            return
        self._seen.add((node, divides))
        if node.op in _MONOMIAL:
            underflows &= not (node.op == "sqrt" and self._has_floor(node))
            for arg in node.args:
                yield from self._range(arg, divides, underflows)
            is_product = sum(arg in self._gathered for arg in node.args) == 2 or node.op == "pow"
            factors = (arg for arg in node.args if node.op == "mul" and arg not in self._gathered)
            is_product |= any(map(_fades, _region(*factors)))
            if not is_product and not (node.op == "div" and _is_share(node.args[0])):
                return
        if node.op in _LOGS and ONE not in SUMS.nodes(node.args[0]):
            yield _cancels(node, ONE)
        if _is_product(node):
            # So many roundings can take half its digits.
            yield equal(node + node / _factors_in(node) ** 2, node)
        if node in self._repaired:
            return
        if node.op in ("add", "sub"):
            yield from self._cancellation(node)
        is_unbounded = bool(self._sums_in(node))
        tests = [_is_huge(node, divides)] if is_unbounded else []
        if underflows and (is_unbounded or (_is_share(node) and not _is_floored(node))):
            tests.append(_underflows(node, divides) & _is_nonzero(node))
        tests = [self._use_of(node) & test for test in tests]
        # A product that is a result itself is often 0, and rightly.
        self.of_range.update(() if node in self._roots else tests)
        yield from tests

    def _is_bound_to_cancel(self, node: Node) -> bool:
        """Raw moments and lgammas of the same data, or a share taken from a constant.

        Other differences, such as that of two distances, cross zero in the ordinary course.
        """
        if any(user.op in ("add", "sub") for user in self._users[node]):
            return False
        terms = SUMS.nodes(node)
        rows = [t for t in terms if self._sums_in(t) and t.collapsed == node.collapsed]
        rows = [t for t in rows if all(part.op != "array" for part in _region(t))]
        if len(rows) == 1 and len(terms) == 2 and any(t.op == "number" for t in terms):
            parts = _region(rows[0])
            is_ratio = any(p.op == "div" and p.args[1] in self._gathered for p in parts)
            return is_ratio or _how(rows[0]) == "prod" or _has_shares(rows[0])
        return _are_nested(list(map(_inputs, rows)))

    def _cancellation(self, node: Node) -> Iterator[Node]:
        terms = SUMS.nodes(node)
        subtracts = any(
            part.op in ("sub", "neg") for part in topological([node], terms.__contains__)
        )
        # So does `1 + sum(x * z)`, where the two point apart.
        subtracts |= ONE in terms and any(map(_is_inner_product, _region(node)))
        # An exponent near 0 needs no digits of its own.
        users = self._users[node]
        is_exponent = {user.op for user in users} == {"exp"}
        left = abs(node) + 1 if is_exponent else node
        size, (user, *others) = functools.reduce(operator.add, map(abs, terms)), users or [node]
        if _how(user) == "sum" and not others and node not in self._roots:
            # One term that cancels by chance does its sum no harm.
            left, size = (reduce("sum", x, *user.attr[1:]) for x in (abs(left), size))
        if subtracts and node not in self._repaired:
            yield self._use_of(left) & _cancels(left, size)

    def _centring(self, deviation: Node) -> Iterator[Node]:
        """A mean is rounded, which shows in deviations that are a small share of it."""
        entry, mean = deviation.args
        _, axes, over = mean.args[0].attr
        total = reduce("sum", deviation**2, axes, over)
        if self._has_only_rows or total in self._gathered:
            # Where none is left the mean was exact, but an addition may have lost the spread.
            is_lost = TRUE if entry.op in ("add", "sub") else total > 0
            length = as_float(count(axes, over))
            yield _is_negligible(total / (mean * mean * (256 * length))) & is_lost
