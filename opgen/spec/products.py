"""`@`, `.T` and `reshape` in formulas, as sums over named axes or else as in NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from opgen.graph import products
from opgen.graph.node import Node, Varies, is_whole
from opgen.graph.walk import topological
from opgen.spec import einsum, reshapes
from opgen.spec.declaration import Variant
from opgen.spec.syntax import Expr
from opgen.spec.written import WrittenOp

if TYPE_CHECKING:
    from opgen.spec.scope import Scope


def product(scope: Scope, left: Node, right: Node, blame: Expr) -> Node:
    pair = _array(scope, left, blame, "`@`"), _array(scope, right, blame, "`@`")
    return products.matmul(*pair) if scope.op.leaves_frame else einsum.product(scope, *pair, blame)


def transposed(scope: Scope, operand: Node, blame: Expr) -> Node:
    if not scope.op.leaves_frame:
        return einsum.transposed(scope, _array(scope, operand, blame, "`.T`"), blame)
    return products.transpose(_array(scope, operand, blame, "`.T`"))


def reshaped(
    scope: Scope, operand: Node, extents: Sequence[tuple[Node, Expr]], blame: Expr
) -> Node:
    for extent, written in extents:
        fractional = extent.varies == Varies.NEVER and not is_whole(extent)
        if fractional or extent.varies == Varies.PER_ELEMENT or extent.kind == "bool":
            advice = "Build it from whole numbers, int params and `size(x, axis)`."
            raise written.problem("an extent of `reshape` must be a whole number", advice)
        if is_whole(extent) and extent.attr < -1:
            raise written.problem("an extent of `reshape` cannot be below -1")
    if sum(is_whole(extent) and extent.attr == -1 for extent, _ in extents) > 1:
        raise blame.problem("only one extent of `reshape` can be -1")
    node, lengths = _array(scope, operand, blame, "`reshape`"), [node for node, _ in extents]
    if scope.op.leaves_frame:
        return products.reshape(node, lengths)
    return reshapes.reshaped(scope, node, lengths, blame)


def _array(scope: Scope, node: Node, blame: Expr, what: str) -> Node:
    if node.varies != Varies.PER_ELEMENT:
        raise blame.problem(f"{what} needs an array, not a number or a param")
    scope.layouts.step.rearranges = True
    return node


def leaves_frame(op: WrittenOp, variants: Sequence[Variant]) -> bool:
    """Whether its arrays line up as in NumPy, for its own products or those of an op it calls."""
    nodes = topological(root for v in variants for root in (*v.outputs, *v.updates.values()))
    has_products = any(node.op in products.STRUCTURAL for node in nodes)
    return has_products or (op.leaves_frame and any(declared.count for declared in op.inputs))


def require_frame_for_recurrences(scope: Scope, nodes: Iterable[Node]) -> None:
    """One such as `cumprod` needs axes that the spec fixes, and NumPy's products have none."""
    used = {node.op for node in nodes}
    if "scan" in used and (scope.op.leaves_frame or not used.isdisjoint(products.STRUCTURAL)):
        scope.require_frame()


def in_frame(scope: Scope, node: Node, args: Sequence[Node], call: Expr) -> Node:
    """A called op's product, transpose or reshape, of the caller's values."""
    if node.op == "matmul":
        return einsum.product(scope, args[0], args[1], call, node)
    if node.op == "transpose":
        return einsum.transposed(scope, args[0], call)
    return reshapes.reshaped(scope, args[0], args[1:], call, node)
