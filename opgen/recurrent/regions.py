"""Declares the part of a formula between two cuts as an ordinary op, for the ordinary pipeline."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from opgen.graph.custom import with_fences
from opgen.graph.node import Node, array, param
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewritten, topological
from opgen.spec.declaration import Declaration, Input, InputForm, Output, Param, Variant


def between_cuts(
    cell: Declaration, variant: Variant, leaves: Mapping[Node, str], roots: Mapping[Node, str]
) -> Declaration:
    """The op from `leaves` to `roots`, each under its name. A `size` becomes an int param."""
    stand_ins = {
        node: param(name, "int") if node.op == "size" else array(name, node.kind)
        for node, name in leaves.items()
    }
    new = rewritten(roots, replacements=stand_ins)
    outputs = tuple(new[root] for root in roots)
    known = {leaf.attr[0]: leaf for leaf in topological(outputs) if leaf.op in ("array", "param")}
    conditions = rewritten(variant.domain, replacements=stand_ins)
    domain = [conditions[condition] for condition in variant.domain]
    constant = {variant.leaves.get(draw.name) for draw in cell.draws}
    constant |= {
        variant.leaves.get(m) for given in cell.inputs if given.const for m in given.members
    }
    inputs = [
        Input(name, (InputForm(node.kind),), const=node.kind == "float" and node in constant)  # type: ignore[arg-type]
        for node, name in leaves.items()
        if node.op != "size"
    ]
    params = _params(cell, known)
    params += [Param(name, "int", True) for node, name in leaves.items() if node.op == "size"]
    lets = {name: new[let] for name, let in variant.lets.items() if let in new}
    own = Variant(
        {},
        known,
        outputs,
        {name: let for name, let in lets.items() if let.args and name not in roots.values()},
        tuple(condition for condition in domain if _reads_only(condition, known)),
    )
    return _declaration(cell, inputs, params, list(roots.values()), own)


def whole_cell(cell: Declaration, variant: Variant, carried: Collection[str]) -> Declaration:
    """One variant of a cell that needs no cut. Its draws become inputs."""
    leaves = variant.leaves
    # A state is stored anyway, so what follows from it reads it instead of computing it again.
    states = {n for n, o in zip(variant.outputs, cell.outputs, strict=True) if o.name in carried}
    read = {arg for node in topological(variant.outputs) for arg in node.args}
    shared = {node for node in states & read if node.op in PRIMITIVES}
    variant = replace(variant, outputs=tuple(with_fences(variant.outputs, shared)))
    inputs = [
        Input(given.name, (form,), const=given.const)
        for given in cell.inputs
        for form in given.forms
        if given.name in leaves and form.kind == leaves[given.name].kind
    ]
    inputs += [
        Input(draw.name, (InputForm(draw.kind),), const=draw.kind == "float")
        for draw in cell.draws
        if draw.name in leaves
    ]
    outputs = [output.name for output in cell.outputs]
    whole = _declaration(cell, inputs, _params(cell, leaves), outputs, replace(variant, when={}))
    return replace(whole, frame=cell.frame, broadcast=cell.broadcast or bool(cell.draws))


def _params(cell: Declaration, known: Mapping[str, Node]) -> list[Param]:
    return [
        replace(
            given,
            optional=False,
            range=given.range if given.range is None or _reads_only(given.range, known) else None,
        )
        for given in cell.params
        if given.type == "axis" or given.name in known
    ]


def _reads_only(condition: Node, known: Mapping[str, Node]) -> bool:
    leaves = (node for node in topological([condition]) if node.op in ("array", "param"))
    return all(known.get(leaf.attr[0]) is leaf for leaf in leaves)


def _declaration(
    cell: Declaration, inputs: list[Input], params: list[Param], outputs: list[str], own: Variant
) -> Declaration:
    return Declaration(
        cell.name,
        cell.position,
        tuple(inputs),
        tuple(params),
        (*(given.name for given in inputs), *(given.name for given in params)),
        tuple(map(Output, outputs)),
        (own,),
        source="",
        stabilize=cell.stabilize,
    )
