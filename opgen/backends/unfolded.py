"""Prints what an op with lists, products or a `scan` adds to an ordinary module."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from opgen.backends import interface
from opgen.runtime import record
from opgen.spec.declaration import Declaration, Scan
from opgen.unfold import Named, flat, layers, lists


def lineup(named: Named) -> record.Lineup:
    params = [param.name for param in named.declaration.params]
    reshapes = tuple(
        (source, tuple(interface.length(axis, extent, "", params) for axis, extent in targets))
        for source, targets in named.reshapes
    )
    return named.lineup._replace(reshapes=reshapes)


def signature(op: Declaration, usual: Sequence[Named]) -> record.Signature:
    """That of its core. `usual` has the variants that the module holds."""
    core, scan = flat(op), op.scan
    formula = scan.cell if scan else op
    return interface.signature(core)._replace(
        lists=lists.members_of(formula),
        lineups=tuple(map(lineup, usual)) if formula.leaves_frame else None,
        scan=_scan(core, scan) if scan else None,
    )


def _scan(core: Declaration, scan: Scan) -> record.Scan:
    sources = [*(following for _, following in scan.carry), *scan.emit]
    return record.Scan(
        (*scan.over, *layers.masks_of(core, scan)),
        dict(scan.carry),
        {output.name: source for output, source in zip(core.outputs, sources, strict=True)},
        scan.axis,
        scan.layers,
    )


def docstring(declaration: Declaration) -> str:
    """That of an ordinary op, with how to call a scan. SymPy cannot typeset a product."""
    doc = declaration.doc.strip() or f"The op {declaration.name}."
    if declaration.scan is not None:
        doc += "\n\n" + textwrap.fill(_how_to_call(declaration, declaration.scan), 92)
    blank = replace(declaration.variants[0], lets={}, outputs=())
    return interface.docstring(
        replace(declaration, doc=doc, variants=(blank,), outputs=(), examples=())
    )


def _how_to_call(declaration: Declaration, scan: Scan) -> str:
    returned = ", ".join(output.name for output in declaration.outputs)
    if not scan.layers:
        return (
            f"Runs {scan.cell.name} along axis {scan.axis} of {', '.join(scan.over)}. "
            f"Returns ({returned}): the last states, then what each step emits. A step is:"
        )
    count = "2 * n_layers" if scan.bidirectional else "n_layers"
    order = ", the forward direction of each layer first" if scan.bidirectional else ""
    return (
        f"Runs layers of {scan.cell.name}, and returns ({returned}). {declaration.inputs[-1].name} "
        "is a list over time of (batch, inputs), whose batch never grows, and ys is a tuple like "
        f"it. Each state is ({count}, batch, hidden), and each other input has {count} "
        f"entries{order}. In training, dropout applies to the input of every layer but the first. "
        "A step is:"
    )
