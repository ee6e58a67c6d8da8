"""Shifts sums of exponentials by their largest exponent, where they divide or are logged.

Each rewrite is an identity for any shift, and the shift is held constant, so the result has the
written formula's derivatives of every order. That is why this runs before differentiation.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from opgen.derive.fences import MOST_VARIABLES
from opgen.derive.segments import exp_by_segments
from opgen.derive.shares import DOMINANT, pivoted, pivoted_log, sharpened
from opgen.derive.weights import is_in_logit
from opgen.graph.axes import Axes, covers
from opgen.graph.custom import fence
from opgen.graph.node import (
    INF,
    ONE,
    REDUCTIONS,
    ZERO,
    Node,
    Varies,
    apply,
    equal,
    is_whole,
    number,
    reduction,
    running,
    where,
)
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.terms import PRODUCTS, SUMS, Part
from opgen.graph.walk import rebuild, rewrite, topological

_SUMS, _EXTREMES = ("sum", "mean"), ("max", "min")
_MAX_DEPTH, _HELD_DEPTH = 32, 8
_LOWEST_LOG = number(-(2**100))


class _Peak(NamedTuple):
    """A node is a modest multiple of exp(exponent), at most."""

    exponent: Node
    summed: bool = False
    depth: int = 0
    is_tail: bool = False
    """Each of its exponentials serves only below 0, as in ELU, so that none can overflow."""
    is_of_pairs: bool = False
    """The exponent has all the axes of an outer product."""


def shift_exponentials(roots: Sequence[Node], orders: int = 0) -> list[Node]:
    """With any `orders`, in a form whose value is of no account but for so many derivatives."""
    roots = rewrite(roots, _prepared)
    order = topological(roots)
    if not any(
        node.op in (*_SUMS, "cumsum") or _is_extreme(node) or _is_long_sum(node) for node in order
    ):
        return list(roots)
    shifter, differentiated = _Shifter(), orders > 0
    shifted = rewrite(roots, shifter.visit)
    if differentiated:
        shifted = rewrite(shifted, functools.partial(shifter.with_totals_held, orders=orders))
    order, new = topological(shifted), dict[Node, Node]()
    # Only here does the relative error of a logarithm near 0 show.
    factors = {node.args[0] for node in order if node.op == "prod"}
    if differentiated:
        factors |= shifter.merged_logs | _under_sigmoids(order)
    exposed = {*shifted, *factors}
    for node in order:
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if differentiated and node in shifter.exponentials and _is_scaled(node.args[0]):
            new[node] = apply("exp", fence(new[node].args[0]))
        elif differentiated and shifter.is_share(node):
            new[node] = pivoted(new[node], orders)
        elif differentiated and node.op == "exp" and shifter.is_log_share(node.args[0]):
            total = new[_total_in(node.args[0])]
            new[node] = pivoted(total.args[0] / total, orders)
        elif node in exposed and shifter.is_log_share(node):
            share = new[node]
            new[node] = pivoted_log(share, node in factors) if differentiated else sharpened(share)
    return [new[root] for root in shifted]


def _is_outer_product(node: Node) -> bool:
    return node.op == "mul" and all(arg.collapsed != node.collapsed for arg in node.args)


def _total_in(log_share: Node) -> Node:
    return log_share.args[1].args[0]


def _under_sigmoids(order: Sequence[Node]) -> set[Node]:
    """Their cotangents fade as they do, so that of a row's largest dwarfs the others."""
    sigmoids = (node for node in order if node.op in ("sigmoid", "tanh"))
    return set(topological(sigmoids, lambda node: node.op in REDUCTIONS))


def _prepared(node: Node) -> Node:
    return _masked_last(_added_in_pairs(_complemented(_extreme_first(_lifted(node)))))


def _lifted(node: Node) -> Node:
    """`elu(x) + 1` fades below 0, which shows only once the constants have cancelled."""
    for choice, lift in (node.args, node.args[::-1]) if node.op == "add" else ():
        if choice.op == "where" and lift.op == "number":
            condition, *branches = choice.args
            cancels = [
                x.op == "sub" and x.args[0].op == "exp" and x.args[1] is lift for x in branches
            ]
            pairs = zip(branches, cancels, strict=True)
            if any(cancels):
                return where(condition, *(x.args[0] if own else x + lift for x, own in pairs))
    return node


def _extreme_first(node: Node) -> Node:
    """The largest exponential is that of the largest exponent, which can then cancel."""
    if node.op in _EXTREMES and node.args[0].op == "exp":
        return apply("exp", rebuild(node, node.args[0].args))
    return node


def _is_extreme(node: Node) -> bool:
    """Such an exponential is shifted as a sum of them is."""
    return node.op == "exp" and node.args[0].op in _EXTREMES


def _complemented(node: Node) -> Node:
    """`1 - (1 - prod(q))`, as the likelihood of a noisy-or has it, would lose a small product."""
    match node.op, node.args:
        case "sub", (one, inner) if one is ONE and inner.op == "sub" and inner.args[0] is ONE:
            return inner.args[1] if inner.args[1].op in REDUCTIONS else node
    return node


def _added_in_pairs(node: Node) -> Node:
    """The logarithm of three or more exponentials. The stabiliser finds this form only for two."""
    terms = SUMS.parts(node.args[0]) if node.op == "log" else []
    if len(terms) < 3 or any(term.op != "exp" or is_inverse for term, is_inverse in terms):
        return node
    return functools.reduce(functools.partial(apply, "logaddexp"), (t.args[0] for t, _ in terms))


def _is_long_sum(node: Node) -> bool:
    """Of more looked-up exponentials than the stabiliser takes on, as in a softmax written out."""
    terms = SUMS.nodes(node) if node.op == "add" else []
    if sum(term.op == "exp" for term in terms) <= MOST_VARIABLES:
        return False
    parts = topological(terms, lambda part: part.op not in PRIMITIVES)
    return any(part.op in ("load", "pick") for part in parts)


def _masked_last(node: Node) -> Node:
    """With the test of a segment outermost, a sum of these exponentials is seen to be a scatter."""
    found = exp_by_segments(node.args[0]) if node.op == "exp" else None
    return node if found is None else found


def _running_exponent(total: Node) -> Node | None:
    """If it is a running sum of exponentials, which may have been reordered."""
    if total.op != "cumsum" or len(total.args) > 1:
        return None
    (term,) = total.args
    if term.op == "load" and term.args[0].op == "exp":
        return rebuild(term, [*term.args[0].args, *term.args[1:]])
    return term.args[0] if term.op == "exp" else None


def _logged_power(log: Node, power: Node) -> Node:
    """0 to the power of 0 is 1."""
    return log * power if power.op == "number" else apply("gate", power, log)


def _is_count(node: Node) -> bool:
    return is_whole(node) and node.attr > 0


def _is_one_exponential(node: Node) -> bool:
    """Or a constant multiple, such as the scale of a density whose logarithm is an input."""
    return all(x.op == "exp" or x.varies == Varies.NEVER for x in PRODUCTS.nodes(node))


def _is_normaliser(node: Node) -> bool:
    return node.op in ("gamma", "i0_derivative") and node.varies == Varies.PER_ELEMENT


def _picked_from(node: Node) -> Node:
    return node.args[0] if node.op == "pick" else node


def _is_fraction(node: Node) -> bool:
    return node.op == "number" and 0 < node.attr < 1


def _is_scaled(exponent: Node) -> bool:
    """Whether one input scales another in it. The slope by a scale is infinite under a mask."""
    parts = topological([exponent], lambda node: node.op not in ("add", "sub", "mul", "div"))
    products = (part.args for part in parts if part.op in ("mul", "div"))
    return any(all(arg.op == "array" for arg in args) for args in products)


def _finite(exponent: Node) -> Node:
    return apply("stop_gradient", where(abs(exponent) < INF, exponent, 0))


class _Shifter:
    def __init__(self) -> None:
        self.exponentials: set[Node] = set()
        """Those that have been shifted."""
        self.merged_logs: set[Node] = set()
        """The terms of exponents that were factors."""
        self._weighted: dict[Node, tuple[Node, ...]] = {}
        """The terms of such an exponent. The shift is taken from the first, which may be huge."""
        self._peaks: dict[Node, _Peak] = {}
        self._quotients: dict[Node, tuple[Node, Node]] = {}
        """From a shifted quotient to its written numerator and denominator."""
        self._logs: dict[Node, tuple[Node, Node]] = {}
        """From a shifted logarithm to its two terms, the shift first."""
        self._scaled = functools.cache(self._scale)

    def visit(self, node: Node) -> Node:
        return self._note(self._shifted(node))

    def _note(self, node: Node) -> Node:
        peak = self._peak_of(node)
        if peak is not None and peak.depth < _MAX_DEPTH and node not in self._quotients:
            self._peaks[node] = peak
        return node

    def is_log_share(self, node: Node) -> bool:
        if node.op != "sub" or node.args[1].op != "log":
            return False
        total = _total_in(node)
        is_shifted = any(rest is node.args[1] for _, rest in self._logs.values())
        return is_shifted and total.op == "sum" and total.args[0] is apply("exp", node.args[0])

    def is_share(self, node: Node) -> bool:
        """Whether it is a shifted exponential over its own sum."""
        if node not in self._quotients or node.op != "div":
            return False
        above, below = node.args
        return above.op == "exp" and below.op == "sum" and below.args[0] is above

    def with_totals_held(self, node: Node, orders: int) -> Node:
        """A row's shares add up to 1, so their slopes would add up to rounding errors.

        So would the slopes of their logarithms, where the shares weigh them, but only the first.
        """

        def held(term: Node, depth: int, total: Node | None) -> Node:
            """With a `total`, the share of it is a factor of the term."""
            if total is None and self.is_share(term) and term.args[1].attr == node.attr:
                return apply("stop_gradient", term)
            if self.is_log_share(term) and _total_in(term) is total:
                return apply("stop_gradient", term)
            varying = [arg for arg in term.args if not covers(arg.collapsed, node.attr)]
            if term.op == "mul" and len(varying) == 2 and total is None and orders == 1 and depth:
                for weight, other in (varying, varying[::-1]):
                    if (own := self._total_of(weight, node.attr)) is not None:
                        return weight * held(other, depth - 1, own)
            scaled = {"mul": len(varying) == 1, "div": varying == [*term.args[:1]]}
            if total is not None and self._is_guard_of_share(term, total):
                varying, scaled = [term.args[2]], {"where": True}
            if not depth or not scaled.get(term.op, term.op in ("add", "sub", "neg")):
                return term
            return rebuild(
                term, [held(x, depth - 1, total) if x in varying else x for x in term.args]
            )

        return rebuild(node, [held(node.args[0], _HELD_DEPTH, None)]) if node.op in _SUMS else node

    def _is_guard_of_share(self, node: Node, total: Node) -> bool:
        """Whether it is `where(share == 0, 0, ...)`."""
        test = node.args[0] if node.op == "where" and node.args[1] is ZERO else node
        is_at_zero = test is not node and test.op == "eq" and test.args[1] is ZERO
        return is_at_zero and self._total_of(test.args[0], total.attr) is total

    def _total_of(self, weight: Node, axes: Axes) -> Node | None:
        """Its sum of shifted exponentials, if it is a share of a row along these axes."""
        if weight.op == "neg":
            return self._total_of(weight.args[0], axes)
        if weight.op == "exp" and self.is_log_share(weight.args[0]):
            total = _total_in(weight.args[0])
        elif self.is_share(weight):
            total = weight.args[1]
        else:
            return None
        return total if total.attr == axes else None

    def _is_summed(self, node: Node) -> bool:
        """Tails by pairs are left to a doubt: their shift would undo a matrix product."""
        peak = self._peaks.get(node)
        return peak is not None and peak.summed and not (peak.is_tail and peak.is_of_pairs)

    def _density_together(self, product: Node) -> Node:
        """Its parts may leave the range, and the stabiliser sees only those with no sum between."""
        parts = PRODUCTS.parts(product, self._quotients)
        if not any(_is_normaliser(part.node) for part in parts):
            return product
        weights = [part for part in parts if part.node in self._quotients]
        own = [part for part in parts if part not in weights]
        if not weights or len(own) < 2:
            return product
        return PRODUCTS.joined(weights) * PRODUCTS.joined(own)

    def _shifted(self, node: Node) -> Node:
        if node.op in ("mul", "div") and (density := self._density_together(node)) is not node:
            return density
        match node.op, node.args:
            case "div", (a, b) if a.op == b.op == "exp":
                return apply("exp", a.args[0] - b.args[0])
            case "div", (a, b) if self._is_summed(b):
                return self._quotient(a, b)
            case "pow", (b, p) if self._is_summed(b) and p is number(-1):
                return self._quotient(ONE, b)
            case "pow", (b, p) if b.op == "exp":
                return apply("exp", _logged_power(b.args[0], p))
            case "pow", (b, p) if _is_fraction(p) and self._is_made_of_shares(_picked_from(b)):
                return apply("exp", self._log(b) * p)
            case "pow", (b, p) if p.op != "number" and self.is_share(_picked_from(b)):
                # A masked share's power has a slope of 0 by p, and not 0 * inf.
                return apply("exp", apply("maximum", self._log(b), _LOWEST_LOG) * p)
            case "sqrt", (b,) if self._is_made_of_shares(b):
                return apply("exp", self._log(b) / 2)
            case "mul", (a, b):
                for factor, other in [(a, b), (b, a)]:
                    if factor in self._peaks and other in self._quotients:
                        above, below = self._quotients[other]
                        if above not in self._peaks:
                            return self._quotient(self.visit(factor * above), below)
            case "log", (b,):
                return self._log(b)
            case "log2" | "log10", (b,) if self._log(b).op != "log":
                return self._log(b) / apply("log", int(node.op[3:]))
            case "log1p", (b,) if self._is_summed(b):
                shift = _finite(apply("maximum", self._peaks[b].exponent, 0))
                return shift + apply("log1p", self._scaled(b, shift) + apply("expm1", -shift))
            case "sub", (a, b) if a is ONE and self.is_share(b):
                return where(
                    b > DOMINANT,
                    reduction("sum", where(b > DOMINANT, 0, b), b.args[1].attr),
                    node,
                )
            case "sub", (a, b) if a is ONE and b.op == "max" and self.is_share(b.args[0]):
                return reduction("min", self._shifted(ONE - b.args[0]), b.attr)
            case "sub", (a, b) if a in self._logs and b in self._logs:
                shifts, rests = zip(self._logs[a], self._logs[b], strict=True)
                return apply("sub", *shifts) + apply("sub", *rests)
            case "sub", (a, b) if b in self._logs:
                shift, rest = self._logs[b]
                return (a - shift) - rest
            case "sub", (a, b) if a in self._logs:
                shift, rest = self._logs[a]
                return rest - (b - shift)
        return node

    def _quotient(self, above: Node, below: Node) -> Node:
        shift = _finite(self._peaks[below].exponent)
        quotient = self._scaled(above, shift) / self._scaled(below, shift)
        self._quotients[quotient] = (above, below)
        return quotient

    def _log(self, node: Node) -> Node:
        if node.op == "load" and (table := self._log(node.args[0])).op != "log":
            return rebuild(node, [table, *node.args[1:]])
        if (exponent := _running_exponent(node)) is not None:
            # Each result needs its own shift: the row's maximum may lie far ahead of it.
            level = _finite(running("cummax", node.attr, exponent))
            terms = apply("exp", exponent - level)
            return level + apply("log", running("cumsum", node.attr, terms, level))
        if self._is_summed(node):
            shift = _finite(self._peaks[node].exponent)
            rest = apply("log", self._scaled(node, shift))
            self._logs[shift + rest] = (shift, rest)
            return shift + rest
        if node in self._quotients:
            above, below = self._quotients[node]
            if above.op == "exp":
                return self._shifted(above.args[0] - self._log(below))
            if self._is_summed(above) and below.op in _SUMS and below.args[0].op == "exp":
                return self._shifted(self._log(above) - self._log(below))
        is_least = node.op == "min" and self.is_share(node.args[0])
        if is_least or (node.op == "pick" and node.args[0] in self._quotients):
            return rebuild(node, [self._log(node.args[0]), *node.args[1:]])
        if self._is_made_of_shares(node) and any(map(self._is_made_of_shares, node.args)):
            a, b = map(self._log, node.args)
            return apply({"mul": "add", "div": "sub", "add": "logaddexp"}[node.op], a, b)
        return apply("log", node)

    def _is_made_of_shares(self, root: Node) -> bool:
        """By products, quotients and sums, of shares that may underflow and positive numbers."""
        parts = topological([root], self.is_share)
        others = [part for part in parts if not self.is_share(part)]
        return (
            len(others) < len(parts)
            and len(others) < _MAX_DEPTH
            and all(
                p.op in ("mul", "div", "add") or (p.op == "number" and p.attr > 0) for p in others
            )
        )

    def _exponent(self, node: Node) -> Node:
        if node in self._peaks:
            return self._peaks[node].exponent
        return -INF if node is ZERO else ZERO

    def _peak_of(self, node: Node) -> _Peak | None:
        if node.op == "exp":
            return _Peak(node.args[0], _is_extreme(node))
        known = [self._peaks[arg] for arg in node.args if arg in self._peaks]
        if not known or (node.op in ("mul", "div") and self._is_offset(node)):
            return None
        if (merged := self._merged(node)) is not node:
            return self._peaks.get(merged)
        match node.op, node.args:
            case "neg", (a,):
                exponent = self._exponent(a)
            case "add" | "sub", (a, b):
                exponent = apply("maximum", self._exponent(a), self._exponent(b))
            case "where", (condition, a, b):
                exponent = where(condition, self._exponent(a), self._exponent(b))
            case "mul", (a, b):
                exponent = self._exponent(a) + self._exponent(b)
                for weight in (a, b):
                    if weight not in self._peaks and weight.varies == Varies.PER_ELEMENT:
                        exponent = where(weight, exponent, -INF)
            case "pow", (a, p) if _is_count(p):
                exponent = p * self._exponent(a)
            case "div", (a, b) if b not in self._peaks:
                exponent = self._exponent(a)
            case "div", (a, b) if a in self._peaks and _is_one_exponential(b):
                exponent = self._exponent(a) - self._exponent(b)
            case "sum" | "mean", (a,):
                exponent = reduction("max", self._exponent(a), node.attr)
            case "pick", (a, index):
                exponent = rebuild(node, [self._exponent(a), index])
            case _:
                return None
        summed = node.op in _SUMS or _is_long_sum(node) or any(peak.summed for peak in known)
        return _Peak(
            exponent,
            summed,
            depth=1 + max(peak.depth for peak in known),
            is_tail=all(peak.is_tail for peak in known) or self._is_only_a_tail(node),
            is_of_pairs=any(peak.is_of_pairs for peak in known) or _is_outer_product(node),
        )

    def _merged(self, node: Node) -> Node:
        """A weight that underflows may be that of the largest term, so it joins the exponent."""
        factors = PRODUCTS.parts(node, self._quotients) if node.op == "mul" else []
        logs = [None if is_inverse else self._log_of_factor(x) for x, is_inverse in factors]
        joined = {x.node.op for x, log in zip(factors, logs, strict=True) if log is not None}
        if not joined > {"exp"}:
            return node
        pairs = sorted(zip(factors, logs, strict=True), key=lambda pair: pair[0].node.op != "exp")
        own, *weights = (log for _, log in pairs if log is not None)
        self._weighted[exponent := sum(weights, own)] = (own, *weights)
        others = [factor for factor, log in zip(factors, logs, strict=True) if log is None]
        self.merged_logs.update(weights)
        merged = PRODUCTS.joined([Part(apply("exp", exponent)), *others])
        for part in topological([merged], {exponent, *(x.node for x in others)}.__contains__):
            self._note(part)
        return merged

    def _log_of_factor(self, node: Node) -> Node | None:
        match node.op, node.args:
            case "exp", (exponent,):
                return exponent
            case "div", _ if self.is_share(node):
                return self._log(node)
            case "sigmoid", (x,):
                return -apply("log1pexp", -x)
            case "sub", (one, share) if one is ONE and share.op == "sigmoid":
                return -apply("log1pexp", share.args[0])
        return None

    def _is_only_a_tail(self, node: Node) -> bool:
        if node.op != "where":
            return False
        condition, *branches = node.args
        if condition.op not in ("lt", "le", "gt", "ge") or ZERO not in condition.args:
            return False
        is_reversed = condition.args[0] is ZERO
        x, is_above = condition.args[is_reversed], (condition.op in ("gt", "ge")) != is_reversed
        tail, other = branches[::-1] if is_above else branches
        is_small = self._exponent(tail) in (x, apply("maximum", x, 0))
        return is_small and other is not ZERO and other not in self._peaks

    def _is_offset(self, product: Node) -> bool:
        """In a density, an exponential may make up for a factor that is out of range itself."""
        others = (arg for arg in product.args if arg not in self._peaks)
        parts = topological(others, lambda node: node.op not in ("mul", "div"))
        return any(map(_is_normaliser, parts))

    def _scale(self, node: Node, shift: Node) -> Node:
        """node * exp(-shift), with the factor moved into the exponentials."""
        if node in (ZERO, INF, -INF):
            return node
        if self._scales_inside(node, shift):
            # It has no peak of its own: with weights, it need not be near the largest term.
            return rebuild(node, [self._scaled(node.args[0], shift), *node.args[1:]])
        if node not in self._peaks:
            return apply("gate", node, apply("exp", -shift))
        if (merged := self._merged(node)) is not node:
            return self._scaled(merged, shift)
        match node.op, node.args:
            case "exp", (exponent,):
                own, *weights = self._weighted.get(exponent, [exponent])
                self.exponentials.add(shifted := apply("exp", sum(weights, own - shift)))
                return shifted
            case "where", (condition, a, b):
                return where(condition, self._scaled(a, shift), self._scaled(b, shift))
            case "mul", (a, b) if a in self._peaks and b in self._peaks:
                if a.op == b.op == "exp":
                    return apply("exp", a.args[0] + b.args[0] - shift)
                own = _finite(self._exponent(a))
                return self._scaled(a, own) * self._scaled(b, shift - own)
            case "mul", (a, b):
                weight, growing = (b, a) if a in self._peaks else (a, b)
                scaled = self._scaled(growing, shift)
                if growing.op == "exp" and is_in_logit(weight, growing.args):
                    weight = where(equal(scaled, 0), 0, weight)
                return apply("gate", weight, scaled)
            case "pow", (a, p):
                return self._scaled(a, shift / p) ** p
            case "div", (a, b) if b in self._peaks:
                own = _finite(self._exponent(b))
                return self._scaled(a, shift + own) / self._scaled(b, own)
            case "div", (a, b):
                return self._scaled(a, shift) / b
            case "pick", (a, index) if self._is_summed(a) and not covers(
                shift.collapsed, a.collapsed
            ):
                # Each sum has its own shift, or the table would vary with what looks it up.
                inner = _finite(self._exponent(a))
                total = rebuild(node, [self._scaled(a, inner), index])
                own = _finite(self._exponent(node))
                return total if own is shift else apply("gate", total, apply("exp", own - shift))
            case "sum" | "mean" | "pick", (a, *index):
                inner = self._shift_inside(node, shift)
                total = rebuild(node, [self._scaled(a, inner), *index])
                return (
                    total if inner is shift else apply("gate", total, apply("exp", inner - shift))
                )
        return rebuild(node, [self._scaled(arg, shift) for arg in node.args])

    def _scales_inside(self, node: Node, shift: Node) -> bool:
        """Whether it picks or adds up exponentials, along axes where `shift` is fixed."""
        is_plain = node.op in (*_EXTREMES, "load") or (node.op == "cumsum" and not node.args[1:])
        if not is_plain or not covers(shift.collapsed, node.attr):
            return False
        return node.args[0] in self._peaks or self._scales_inside(node.args[0], shift)

    def _shift_inside(self, total: Node, shift: Node) -> Node:
        """A sum has its own if `shift` varies along it, or has axes that would multiply its work.

        Where `shift` comes of the same exponents without their weights, so does that one.
        """
        exponent, own = self._exponent(total.args[0]), _finite(self._exponent(total))
        if not covers(shift.collapsed, total.attr):
            return own
        if total.op == "pick" or covers(shift.collapsed, total.collapsed):
            return shift
        parts = set(topological([shift]))
        while (peak := reduction("max", exponent, total.attr)) not in parts:
            if exponent.op != "where" or exponent.args[2] is not -INF:
                return own
            exponent = exponent.args[1]
        return _finite(peak)
