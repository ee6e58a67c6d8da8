"""Restates a variant for a call in which some inputs are broadcast along reduced axes.

Programs loop over the frame, and mask the repeats of a broadcast entry. That fails if the axis is
empty, and if a declared gradient varies where its cotangent is masked. Once the graph shows that
those inputs are fixed along the axis, their loops leave it out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from opgen.derive.loops import Span
from opgen.graph.axes import NO_AXES, Axes, Axis
from opgen.graph.node import Node, array
from opgen.graph.walk import topological, with_axes
from opgen.spec.declaration import Variant
from opgen.unfold import lists

Numbers = tuple[Axis, ...]


def with_fixed_inputs(
    variant: Variant, numbers: Mapping[Axis, Numbers], fixed: Mapping[str, Numbers]
) -> Variant:
    """`numbers` gives the frame's axes for each way to name them, and `fixed` for each input."""

    def numbered(axes: Axes) -> Axes:
        return NO_AXES.union(*(numbers[axis] for axis in axes))

    def renumbered(span: Span) -> Span:
        return frozenset((name, numbered(axes)) for name, axes in span)

    new: dict[Node, Node] = {}
    for node in topological(lists.roots_of(variant)):
        args = [new[arg] for arg in node.args]
        if node.op == "array":
            name, kind, collapsed = node.attr
            new[node] = array(name, kind, numbered(collapsed).union(fixed.get(name, ())))
        else:
            new[node] = with_axes(node, args, numbered, numbered)
    return dataclasses.replace(
        lists.mapped(variant, new.get),
        steps=(),
        shapes=tuple((numbered(a), numbered(b), renumbered(c), d) for a, b, c, d in variant.shapes),
        spans={name: renumbered(span) for name, span in variant.spans.items()},
    )
