"""`@`, `.T` and `reshape` in formulas, as sums over named axes or else as in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opgen.graph import products
from opgen.graph.node import Node, Varies, is_whole
from opgen.graph.walk import topological
from opgen.spec import einsum
from opgen.spec.declaration import Variant
from opgen.spec.syntax import Expr
from opgen.spec.written import WrittenOp

if TYPE_CHECKING:
    from opgen.spec.scope import Scope


def product(scope: Scope, left: Node, right: Node, blame: Expr) -> Node:
    pair = _array(left, blame, "`@`"), _array(right, blame, "`@`")
    return products.matmul(*pair) if scope.op.leaves_frame else einsum.product(scope, *pair, blame)


def transposed(scope: Scope, operand: Node, blame: Expr) -> Node:
    if not scope.op.leaves_frame:
        return einsum.transposed(scope, _array(operand, blame, "`.T`"), blame)
    return products.transpose(_array(operand, blame, "`.T`"))


def reshaped(operand: Node, extents: Sequence[tuple[Node, Expr]], blame: Expr) -> Node:
    for extent, written in extents:
        fractional = extent.varies == Varies.NEVER and not is_whole(extent)
        if fractional or extent.varies == Varies.PER_ELEMENT or extent.kind == "bool":
            advice = "Build it from whole numbers, int params and `size(x, axis)`."
            raise written.problem("an extent of `reshape` must be a whole number", advice)
        if is_whole(extent) and extent.attr < -1:
            raise written.problem("an extent of `reshape` cannot be below -1")
    if sum(is_whole(extent) and extent.attr == -1 for extent, _ in extents) > 1:
        raise blame.problem("only one extent of `reshape` can be -1")
    return products.reshape(_array(operand, blame, "`reshape`"), [node for node, _ in extents])


def _array(node: Node, blame: Expr, what: str) -> Node:
    if node.varies != Varies.PER_ELEMENT:
        raise blame.problem(f"{what} needs an array, not a number or a param")
    return node


def leaves_frame(op: WrittenOp, variants: Sequence[Variant]) -> bool:
    """Whether its arrays line up as in NumPy. Raises if they do, but it relies on their names."""
    nodes = topological(output for variant in variants for output in variant.outputs)
    has_products = any(node.op in products.STRUCTURAL for node in nodes)
    if not has_products and not any(declared.count for declared in op.inputs):
        return False
    what = "`@`, `.T`, `reshape` or `list(n)`"
    if feature := op.frame_feature:
        advice = "Name the axes of every input, and `@` is a sum like any other."
        raise op.key.problem(
            f"`{op.name}` has {feature}, which needs named axes beside {what}", advice
        )
    axes = {axis for declared in op.inputs for form in declared.forms for axis in form.axes or ()}
    if op.frame or axes.intersection(op.axis_params):
        advice = "Leave the axes out: such an op's arrays line up from the back, as in NumPy."
        raise op.key.problem(f"`{op.name}` cannot align inputs by name beside {what}", advice)
    return True
