"""Last touches to a finished form: fewer divisions, powers and roundings, where they are safe."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from opgen.graph.node import ONE, Node, Varies, apply
from opgen.graph.walk import rewritten, topological
from opgen.stabilize.measure import Bench
from opgen.stabilize.truth import is_decision

_MAX_TRIALS = 12


class Thrift:
    def __init__(self, bench: Bench, is_as_good: Callable[[Node, Node], bool]) -> None:
        """`is_as_good(new, old)` judges each step."""
        self._bench, self._is_as_good = bench, is_as_good
        # A written condition keeps its operands, whose rounding is part of its meaning.
        self._written = {bench.expand(n) for n in topological([bench.unit]) if is_decision(n)}

    def economised(self, form: Node) -> Node:
        bench, refused = self._bench, set[Node]()
        for _ in range(_MAX_TRIALS):
            trials, budget = self._trials(bench.expand(form), refused), bench.cost(form) - 1
            cheaper = [(key, trial) for key, trial in trials if bench.cost(trial) <= budget]
            if not cheaper:
                break
            key, trial = min(cheaper, key=lambda pair: bench.cost(pair[1]))
            if self._is_as_good(trial, form):
                form = trial
            else:
                refused.add(key)
        return form

    def sharpened(self, form: Node) -> Node:
        bench = self._bench
        trial = self._rewritten(bench.expand(form), _spread)
        is_free = trial is not bench.expand(form) and bench.cost(trial) <= bench.cost(form)
        return trial if is_free and self._is_as_good(trial, form) else form

    def _trials(self, form: Node, refused: set[Node]) -> Iterator[tuple[Node, Node]]:
        """Equal forms, each with the node that it is about."""
        is_written = self._written.__contains__
        order = [n for n in topological([form], is_written) if n.varies == Varies.PER_ELEMENT]
        for divisor in dict.fromkeys(node.args[1] for node in order if node.op == "div"):
            if divisor not in refused and _has_reciprocal(divisor):
                yield divisor, self._rewritten(form, _by_reciprocal(divisor))
        for node in order:
            if node not in refused and (other := _alternative(node)) is not None:
                yield node, rewritten([form], replacements={node: other}, stop=is_written)[form]

    def _rewritten(self, form: Node, rule: Callable[[Node], Node]) -> Node:
        return rewritten([form], rule, stop=self._written.__contains__)[form]


def _alternative(node: Node) -> Node | None:
    """The patterns count on the order of expanded operands: constants come first."""
    match node.op, node.args:
        case "div", (above, divisor) if above.op == "div":
            return above.args[0] / (above.args[1] * divisor)
        case "mul", (a, b) if b.op == "mul" and _is_constant(a) and _is_constant(b.args[0]):
            return a * b.args[0] * b.args[1]
        case "mul", (a, b):
            cubed = [root for root, square in [(a, b), (b, a)] if square is root * root]
            return cubed[0].args[0] * cubed[0] if cubed and cubed[0].op == "sqrt" else None
        case "pow", (base, power) if _is_constant(base):
            return apply("exp", power * apply("log", base))
    return None


def _spread(node: Node) -> Node:
    """c*(a*(k + b)) as a*(ck + c*b), which costs the same and rounds less."""
    match node.op, node.args:
        case "mul", (scale, product) if _is_constant(scale) and product.op == "mul":
            for other, total in (product.args, product.args[::-1]):
                if total.op == "add" and _is_constant(total.args[0]):
                    return other * (scale * total.args[0] + scale * total.args[1])
    return node


def _is_constant(node: Node) -> bool:
    return node.varies == Varies.NEVER


def _by_reciprocal(divisor: Node) -> Callable[[Node], Node]:
    def rule(node: Node) -> Node:
        divides = node.op == "div" and node.args[1] is divisor
        return node.args[0] * (ONE / divisor) if divides else node

    return rule


def _has_reciprocal(node: Node) -> bool:
    """Whether the node is never so near 0 that 1/node overflows, where no sample would show it."""
    if node.varies != Varies.PER_ELEMENT or node.op in ("sqrt", "cbrt", "cosh"):
        return True
    return node.op in ("add", "sub", "hypot") and any(map(_is_constant, node.args))
