"""Writes `list(n)`, NumPy's `@`, `.T` and `reshape`, and the `scan` key as ordinary formulas.

`lists` gives each array of a list an input of its own. `shapes` finds which axes of an op with
products are one, and `products` names them, so that `@` is a sum like any other. `scans` makes a
recurrence of a cell, and `layers` prepares the cell of a scan in layers.
"""

from __future__ import annotations

from typing import NamedTuple

from opgen.runtime.record import Pattern
from opgen.spec.declaration import Declaration, Variant
from opgen.unfold import layers, lists, scans
from opgen.unfold.products import Named, with_named_axes

__all__ = ["Named", "Unfolded", "flat", "layers", "lists", "unfolded"]


class Unfolded(NamedTuple):
    declaration: Declaration
    variant: Variant
    named: Named | None = None
    """If its axes were inferred from the ranks of its inputs."""


def _formula(declaration: Declaration) -> Declaration:
    scan = declaration.scan
    cell = lists.flattened(scan.cell if scan else declaration)
    return layers.as_cell(cell, scan) if scan and scan.layers else cell


def flat(declaration: Declaration) -> Declaration:
    """The op as its core sees it. Its variants are still those of its formula."""
    formula = _formula(declaration)
    return scans.outline(declaration, formula) if declaration.scan else formula


def unfolded(
    declaration: Declaration, number: int, pattern: Pattern | None = None
) -> Unfolded | None:
    """One variant. With no `pattern` it is for the usual ranks, and None if there are none."""
    formula, scan, named = _formula(declaration), declaration.scan, None
    variant = formula.variants[number]
    if formula.leaves_frame:
        carry = dict(scan.carry) if scan else {}
        if (named := with_named_axes(formula, variant, carry, pattern)) is None:
            return None
        formula, variant = named.declaration, named.declaration.variants[0]
    if scan:
        formula, variant = (
            scans.outline(declaration, formula),
            scans.along_time(formula, variant, scan),
        )
    return Unfolded(formula, variant, named)
