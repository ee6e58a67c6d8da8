"""Matrix products, transposes and reshapes: the nodes that leave their operands' frame.

No kernel holds one: `opgen.unfold` writes them as sums and views, once ranks are known.
"""

from __future__ import annotations

from collections.abc import Iterable

from opgen.graph.axes import NO_AXES
from opgen.graph.node import Node, Varies, as_float, make

STRUCTURAL = frozenset(["matmul", "transpose", "reshape"])


def structural(op: str, args: Iterable[Node]) -> Node:
    """`reshape` takes the operand, then the extents."""
    return make(op, tuple(args), varies=Varies.PER_ELEMENT, collapsed=NO_AXES)


def matmul(left: Node, right: Node) -> Node:
    return structural("matmul", map(as_float, (left, right)))


def transpose(operand: Node) -> Node:
    if operand.op == "transpose":
        return operand.args[0]
    return structural("transpose", [as_float(operand)])


def reshape(operand: Node, extents: Iterable[Node]) -> Node:
    return structural("reshape", [as_float(operand), *extents])
