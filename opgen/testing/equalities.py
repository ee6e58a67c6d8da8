"""Domains such as `sum(p, -1) == 1`, which rounded numbers almost never meet exactly.

The compiler makes no use of them, so its code must be right beside them too. Rows are scaled to
meet them up to rounding, and they are not tested again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opgen.graph.node import Node
from opgen.graph.walk import topological
from opgen.testing.frames import Array, Frame, row_dependent


def split(domain: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The equalities between floats that hold of whole rows, and the other conditions."""
    parts = [n for n in topological(domain, stop=lambda n: n.op != "and") if n.op != "and"]
    of_rows = row_dependent(parts)
    equalities = [
        n for n in parts if n.op == "eq" and n in of_rows and any(a.kind == "float" for a in n.args)
    ]
    return equalities, [node for node in parts if node not in equalities]


def scaled(domain: Sequence[Node], frame: Frame, values: dict[str, Array]) -> dict[str, Array]:
    """New values for each input whose sum or mean, or that of a power of it, must be a number."""
    found = {}
    for equality in split(domain)[0]:
        total, target = sorted(equality.args, key=lambda node: node.op == "number")
        if target.op != "number" or total.op not in ("sum", "mean"):
            continue
        leaf, power = total.args[0], 1.0
        if leaf.op == "pow" and leaf.args[1].op == "number":
            leaf, power = leaf.args[0], float(leaf.args[1].attr)
        leaf = leaf.args[0] if leaf.op == "stop_gradient" else leaf
        if leaf.op != "array" or leaf.kind != "float" or not target.attr:
            continue
        array = values[leaf.attr.name]
        axes = frame.resolve(total.attr)
        with np.errstate(all="ignore"):
            actual = getattr(np, total.op)(frame.expand(array) ** power, axes, keepdims=True)
            for axis in (a for a in frame.repeats if actual.shape[a] > 1):
                actual = actual.take(np.unique(frame.repeats[axis], return_index=True)[1], axis)
            found[leaf.attr.name] = array * (float(target.attr) / actual) ** (1 / power)
    return found
