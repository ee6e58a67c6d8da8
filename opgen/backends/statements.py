"""What every printer shares: one short step per line, with no more parentheses than it needs."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from opgen.graph.exact import constant_value
from opgen.graph.node import COMPARISONS, Kind, Node, Varies, make
from opgen.graph.walk import topological
from opgen.names import Namer

ATOM, UNARY, _PRODUCT, _SUM, _COMPARISON, _LOGIC = 6, 5, 4, 3, 2, 1
_BINDING = {"neg": UNARY, "not": UNARY, "mul": _PRODUCT, "div": _PRODUCT, "add": _SUM, "sub": _SUM}
_BINDING |= dict.fromkeys(COMPARISONS, _COMPARISON) | dict.fromkeys(["and", "or"], _LOGIC)
_LONGEST_OPERAND = 40


class Text(NamedTuple):
    code: str
    binding: int = ATOM

    def bound(self, least: int) -> str:
        return self.code if self.binding >= least else f"({self.code})"


class Statement(NamedTuple):
    node: Node
    name: str
    code: str


class Printer(abc.ABC):
    def __init__(self, namer: Namer, lets: Mapping[Node, str]) -> None:
        self.namer = namer
        self._lets = lets

    @abc.abstractmethod
    def literal(self, value: float | bool, kind: Kind) -> Text: ...

    @abc.abstractmethod
    def operation(self, node: Node, operands: list[Text]) -> Text: ...

    def is_as_good_as_a_name(self, text: Text) -> bool:
        return False

    def local_name(self, name: str) -> str:
        return self.namer.fresh(name)

    def temporary(self, let: str | None) -> str:
        return self.local_name(let) if let else self.namer.numbered("t")

    def statements(
        self,
        roots: Sequence[Node],
        given: Callable[[Node], str | None],
        named: Mapping[Node, str] | None = None,
        apart: Container[Node] = (),
    ) -> tuple[list[Statement], list[str]]:
        """The steps that compute `roots`, and an expression for each.

        `given` names the inputs, and `named` the values that must have a step of that name.
        Those `apart` must have one of any name.
        """
        named = named or {}
        order = topological(roots, lambda n: n.varies == Varies.NEVER or given(n) is not None)
        computed = [n for n in order if n.varies != Varies.NEVER and given(n) is None]
        uses = Counter([*roots, *(arg for node in computed for arg in node.args)])
        texts = {node: Text(name) for node in order if (name := given(node)) is not None}
        final = set(roots)
        statements = []

        def text_of(node: Node, kind: Kind) -> Text:
            if node.varies != Varies.NEVER:
                return texts[node]
            value = constant_value(node)
            if node.kind == "bool":
                return self.literal(bool(value), "bool")
            return self.literal(float(value), "float" if kind == "bool" else kind)

        for node in computed:
            kind = operand_kind(node)
            text = self.operation(node, [text_of(arg, kind) for arg in node.args])
            long = len(text.code) > _LONGEST_OPERAND
            is_shared = uses[node] > 1 and not self.is_as_good_as_a_name(text)
            is_step = is_shared or (node not in final and (long or node in self._lets))
            if (is_step and not text.code.isidentifier()) or node in named or node in apart:
                name = named.get(node) or self.temporary(self._lets.get(node))
                statements.append(Statement(node, name, text.code))
                text = Text(name)
            texts[node] = text
        return statements, [text_of(root, root.kind).code for root in roots]


def replaced(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> dict[Node, Node]:
    """Each node under `roots`, as it becomes."""
    new: dict[Node, Node] = {}
    for node in topological(roots, replacements.__contains__):
        if node in replacements or not node.args:
            new[node] = replacements.get(node, node)
        else:
            args = tuple(new[arg] for arg in node.args)
            new[node] = make(node.op, args, node.attr, node.kind, varies=node.varies)
    return new


def operand_kind(node: Node) -> Kind:
    """The kind that a constant operand of `node` is printed in."""
    if node.op not in COMPARISONS:
        return node.kind
    return next((arg.kind for arg in node.args if arg.varies != Varies.NEVER), "float")


def formatted(op: str, template: str, operands: Sequence[Text]) -> Text:
    binding = _BINDING.get(op)
    if binding is None:
        return Text(template.format(*(operand.code for operand in operands)))
    if binding == UNARY:
        return Text(template.format(operands[0].bound(ATOM)), UNARY)
    left, right = operands
    if binding <= _COMPARISON:
        least = UNARY if binding == _LOGIC else _SUM
        return Text(template.format(left.bound(least), right.bound(least)), binding)
    # Floating-point sums and products do not associate, so the right side keeps its parentheses.
    return Text(template.format(left.bound(binding), right.bound(binding + 1)), binding)
