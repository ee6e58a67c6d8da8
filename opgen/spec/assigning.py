"""A value that stands for an array with axes of its own: its update, gradient or next state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opgen.graph import indexing
from opgen.graph.node import Node
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.frame import Frame
from opgen.spec.indices import length_of
from opgen.spec.orders import BLANK, is_within
from opgen.spec.subscripts import require_length
from opgen.spec.syntax import Expr

if TYPE_CHECKING:
    from opgen.spec.scope import Scope


def assigned(scope: Scope, value: Node, order: Frame, name: str, blame: Expr) -> Node:
    """`value` along the axes of `name`. What `.T`, `@` and the like give goes there by place."""
    layout = scope.orders.layout(value)
    is_in_order = is_within(layout, order) or (BLANK not in layout and is_within(order, layout))
    if is_in_order or value not in scope.orders.placed:
        return value
    return by_place(scope, value, order, name, blame)


def by_place(scope: Scope, value: Node, order: Frame, name: str, blame: Expr) -> Node:
    """Lined up from the back, whatever its axes are called."""
    layout = scope.orders.layout(value)
    pairs = zip(layout[::-1], order[::-1], strict=False)
    moved = {source: target for source, target in pairs if source not in (target, BLANK)}
    leading = layout[: max(len(layout) - len(order), 0)]
    if {*leading} & {*order} or ELLIPSIS in (*moved, *moved.values()):
        shown = (", ".join(map(scope.op.axes.family, axes)) for axes in (layout, order))
        message = "the axes [{}] cannot stand for [{}]".format(*shown)
        raise blame.problem(f"{message}, those of `{name}`", "Use subscripts, as in `a[j, i]`.")
    for source, target in moved.items():
        entry = (target, length_of(source), f"the value for {name}")
        require_length(scope, (blame, name, target), entry, blame)
    indices = {source: scope.position(target) for source, target in moved.items()}
    return indexing.load(value, indices) if indices else value
