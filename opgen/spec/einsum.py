"""`einsum`, and `@` and `.T` among named axes: sums of products, and orders of axes."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from opgen.graph.node import Node, as_float, reduction
from opgen.graph.walk import arrays_in
from opgen.spec.binding import Binding
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.frame import Frame
from opgen.spec.subscripts import fix_rank
from opgen.spec.syntax import Expr
from opgen.spec.values import Text

if TYPE_CHECKING:
    from opgen.spec.scope import Scope

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


def _contracted(
    scope: Scope,
    call: Expr,
    label: str,
    terms: Sequence[tuple[Frame, Node, Expr]],
    result: Frame,
    tag: Hashable = None,
) -> Node:
    binding = Binding(scope, call, label, tag)
    arguments = [
        binding.match([(name,) for name in names], as_float(node), f"`{label}`", written)
        for names, node, written in terms
    ]
    if binding.batch and not scope.op.axes.is_implicit:
        message = f"an operand of `{label}` has more axes than letters"
        raise call.problem(message, "Write `...` for the others.")
    names = [n for n in dict.fromkeys(n for own, _, _ in terms for n in own) if n != ELLIPSIS]
    if unmatched := [name for name in names if not binding.matched(name)]:
        raise call.problem(f"`{label}` needs an array with the axis `{unmatched[0]}`")
    summed = [name for name in names if name not in result]
    if label == "@" and scope.op.axes.is_implicit:
        # With no names to go by, the result must line up with others from the back.
        for name, family in zip(result[:0:-1], scope.op.axes.counted[::-1], strict=False):
            binding.place(name, family)
    binding.share(names, result, {})
    for name in (name for name in names if name not in binding.axes):
        if name in result:
            own = name if label == "einsum" else scope.op.axes.family(binding.matched(name)[0])
            binding.export(name, result, (), own)
        else:
            binding.hide(name)
    total = functools.reduce(operator.mul, map(binding.placed, arguments))
    if axes := binding.mapped(summed if ELLIPSIS in result else [*summed, ELLIPSIS]):
        total = reduction("sum", total, frozenset(axes))
    return scope.orders.positional(binding.result(total, result))


def _einsum(scope: Scope, call: Expr) -> Node:
    first, *operands = call.args or [call]
    text = scope.meaning(first) if call.args and not call.keywords else None
    equation = _EQUATION.fullmatch(text.text.replace(" ", "")) if isinstance(text, Text) else None
    if equation is None:
        raise first.problem('write `einsum("ik,kj->ij", a, b)`')
    terms = [_names(term) for term in equation[1].split(",")]
    if len(terms) != len(operands):
        raise first.problem(f"this names {len(terms)} operands, but there are {len(operands)}")
    every = [name for term in terms for name in term]
    once = sorted(name for name in every if every.count(name) == 1 and name != ELLIPSIS)
    result = (ELLIPSIS, *once) if equation[2] is None else _names(equation[2])
    for name in result:
        if result.count(name) > 1 or name not in (*every, ELLIPSIS):
            raise first.problem(f"the result's `{name}` must come once, and be an operand's too")
    given = list(zip(terms, map(scope.node, operands), operands, strict=True))
    return _contracted(scope, call, "einsum", given, result)


def _names(term: str) -> Frame:
    return tuple(re.findall(r"\.\.\.|\w", term))


def product(scope: Scope, left: Node, right: Node, blame: Expr, tag: Hashable = None) -> Node:
    """As in NumPy: the last axis of `left` meets the last but one of `right`, or its only one."""
    _require_matrices(scope, blame, left, right)
    orders = [scope.orders.of(node) for node in (left, right)]
    if scope.op.axes.is_implicit and any(ELLIPSIS in order[-2:] for order in orders):
        message = "with no named axes, `@` cannot tell a vector once the rank has changed"
        raise blame.problem(message, "Name the inputs' axes, as in `x: float[b, k]`.")
    front = ("row",) if len(orders[0]) > 1 and orders[0][-2] != ELLIPSIS else ()
    back = ("column",) if len(orders[1]) > 1 else ()
    terms = [((ELLIPSIS, *front, "k"), left, blame), ((ELLIPSIS, "k", *back), right, blame)]
    return _contracted(scope, blame, "@", terms, (ELLIPSIS, *front, *back), tag)


def transposed(scope: Scope, operand: Node, blame: Expr) -> Node:
    _require_matrices(scope, blame, operand)
    scope.op.axes.use()
    if scope.op.axes.is_implicit:
        fix_rank(scope, operand, 2)
    order = scope.orders.of(operand)
    if ELLIPSIS in order:
        raise blame.problem("`.T` would reverse the `...` too", "Write `.mT` for the last two.")
    return scope.orders.positional(scope.orders.arranged(operand, order[::-1]))


def _require_matrices(scope: Scope, blame: Expr, *operands: Node) -> None:
    """Inputs that name no axes are taken to have two or more."""
    scope.require_frame()
    if scope.op.axes.is_implicit:
        scope.op.axes.require_last(2)
        return
    unnamed = {given.name for given in scope.op.arrays if given.forms[0].axes is None}
    for arrays in map(arrays_in, operands):
        if arrays and unnamed.issuperset(array.attr.name for array in arrays):
            message = f"`{arrays[0].attr.name}` names no axes, but other inputs do"
            raise blame.problem(message, "Name them too, as in `float[k, n]`.")


FUNCTIONS = {"einsum": _einsum}
