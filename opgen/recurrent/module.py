"""Lays out the generated module of a scan, or of an op with products or lists."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opgen.backends import interface, module
from opgen.backends.literals import Code
from opgen.backends.module import Setting
from opgen.recurrent.loans import Loan, Loans
from opgen.recurrent.steps import Cut
from opgen.runtime.recurrent import record
from opgen.spec.declaration import Declaration, Scan


def print_stepped_module(
    declaration: Declaration, cut: Cut, settings: Sequence[Sequence[Setting]], loans: Loans
) -> str:
    """`settings` are the lowered programs of each of the regions."""
    files = module.files_for(declaration, *cut.regions)
    lenders = sorted({loan.lender for loan in loans.values()})
    files.module.namer.taken.update(map(module.variable_of, lenders))
    regions = tuple(
        _borrowed(loans[number])
        if number in loans
        else record.Record(
            region.name,
            _unchecked_signature(region),
            module.variant_records(files, region.outputs[0].name, lowered),
            module.SPEC,
        )
        for number, (region, lowered) in enumerate(zip(cut.regions, settings, strict=True))
    )
    whole = record.Stepped(
        declaration.name,
        interface.signature(declaration),
        cut.variants,
        regions,
        module.SPEC,
        {given.name: given.count for given in declaration.inputs if given.count},
        _scan(declaration, declaration.scan) if declaration.scan else None,
    )
    drops_axes = any(given.dropped for steps in cut.variants for given in steps.outputs)
    return module.print_op(
        declaration,
        files,
        whole,
        docstring=_docstring(declaration),
        methods=_methods(declaration, drops_axes and declaration.scan is None),
        lenders=lenders,
    )


def _borrowed(loan: Loan) -> Any:
    whole = f"{module.variable_of(loan.lender)}.record"
    return Code(whole if loan.region is None else f"{whole}.regions[{loan.region}]")


def _unchecked_signature(region: Declaration) -> record.Signature:
    """The op itself has checked its params."""
    params = tuple(replace(given, range=None, range_text="") for given in region.params)
    return interface.signature(replace(region, params=params))


def _scan(declaration: Declaration, scan: Scan) -> record.Scan:
    outputs = [output.name for output in scan.cell.outputs]
    # A layered scan adds one letter to each of its cell's names.
    inputs = [given.name[:-1] if scan.layers else given.name for given in declaration.inputs]
    return record.Scan(
        tuple(inputs),
        scan.over,
        {state: outputs.index(following) for state, following in scan.carry},
        tuple(map(outputs.index, scan.emit)),
        scan.axis,
        scan.layers,
        scan.bidirectional,
    )


def _methods(declaration: Declaration, drops_axes: bool) -> list[interface.Method]:
    layered = declaration.scan is not None and declaration.scan.layers
    if layered:
        # `xs` comes after them, so they can be None but cannot be left out.
        inputs = tuple(replace(given, optional=False) for given in declaration.inputs)
        declaration = replace(declaration, inputs=inputs)
    methods = []
    for name, parameters, returns, call in interface.methods(declaration, drops_axes=drops_axes):
        if layered and not declaration.draws:
            start = parameters.index("*") + 1 if "*" in parameters else None
            keywords = parameters[start:] if start else []
            parameters = [*(parameters[:start] if start else [*parameters, "*"])]
            parameters += ["rng: Rng = None", *keywords]
            call = f"{call[:-1]}, rng=rng)"
        methods.append(interface.Method(name, parameters, returns, call))
    return methods


def _docstring(declaration: Declaration) -> str:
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
