"""How many terms an op will have once it is written out, worked out without writing it out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opgen.spec import limits
from opgen.spec.document import Scalar
from opgen.spec.problems import PastALimit
from opgen.spec.syntax import Expr
from opgen.spec.written import WrittenOp


def terms_of(op: WrittenOp, callee_terms: Mapping[Expr, int]) -> int:
    """Those of one variant. `callee_terms` has those of the op behind each call."""
    parts = op.parts()
    lengths = [formula.tree for formula in op.lengths.values() if formula.tree]
    longest_axis = max(
        (int(length.value) if length.form == "whole" else limits.LIST_LENGTH for length in lengths),
        default=0,
    )
    longest_tuple = max((len(part.args) for part in parts if part.form == "tuple"), default=0)
    arrays = sum(declared.count for declared in op.inputs)

    def written(some: Iterable[Expr]) -> int:
        return sum(1 + len(part.args) + callee_terms.get(part, 0) for part in some)

    def repeated(part: Expr) -> int:
        match part.form, part.value:
            case "call", "total" if op.variadic:
                return len(op.variadic.members) * written(part.parts())
            case "call", "stack" | "unstack":
                return 3 * min(longest_axis, limits.LIST_LENGTH)
            case "compare", tests:
                return 2 * longest_tuple * sum(test in ("in", "not in") for test in tests)
        return 0

    cell = callee_terms.get(op.cell, 0) if op.cell else 0
    for_each = (*op.updates.values(), *op.backward.values(), *op.domain) if op.variadic else ()
    again = sum(written(each.tree.parts()) for each in for_each if each.tree)
    arrays += again * (len(op.variadic.members) if op.variadic else 0)
    return written(parts) + sum(map(repeated, parts)) + len(op.names.roles) + arrays + cell


def check_size(key: Scalar, terms: int, total: int) -> None:
    """`terms` are one op's, and `total` those of all the ops so far."""
    if terms > limits.OP_TERMS:
        message = f"`{key.text}` is too large once its calls and variants are written out"
        raise PastALimit(key.position, f"{message}: the limit is {limits.OP_TERMS:,} terms")
    if total > limits.LOAD_TERMS:
        message = "the ops are too large in all, once their calls and variants are written out"
        raise PastALimit(key.position, f"{message}: the limit is {limits.LOAD_TERMS:,} terms")
