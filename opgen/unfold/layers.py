"""The two ops behind a scan in layers: one pass of its cell, and dropout."""

from __future__ import annotations

import json
from dataclasses import replace

from opgen.graph.node import REDUCTIONS, RUNNING, array, where
from opgen.graph.walk import dependents, topological
from opgen.names import Namer
from opgen.spec.declaration import Declaration, Input, InputForm, Scan, Variant

_LAST = frozenset([-1])


def dropout_spec(name: str) -> str:
    """It has the name of its scan, which errors then give."""
    return (
        f"{json.dumps(name)}:\n"
        "  inputs: [x]\n"
        "  params: {dropout_ratio: {type: float, range: 0 <= dropout_ratio < 1}}\n"
        "  random: {kept: bernoulli(1 - dropout_ratio)}\n"
        "  stabilize: false\n"
        "  outputs: {y: 'where(kept, x / (1 - dropout_ratio), 0)'}\n"
        "  inference: {y: x}\n"
    )


def as_cell(cell: Declaration, scan: Scan) -> Declaration:
    """Its inputs are its states, its weights, what it runs over, and perhaps a mask.

    Where the mask is false a sequence has ended, and its states stay as they are.
    """
    states = [state for state, _ in scan.carry]
    places = {name: n - len(states) for n, name in enumerate(states)} | {scan.over[0]: 1}
    inputs = tuple(sorted(cell.inputs, key=lambda given: places.get(given.name, 0)))
    if not _keeps_rows_apart(cell, scan):
        return replace(cell, inputs=inputs)
    taken = [*cell.order, *(y.name for y in cell.outputs), *(draw.name for draw in cell.draws)]
    mask = array(Namer(taken).fresh("running"), "bool", _LAST)
    state_of = {following: state for state, following in scan.carry}

    def masked(variant: Variant) -> Variant:
        outputs = tuple(
            where(mask, node, variant.leaves[state_of[y.name]]) if y.name in state_of else node
            for y, node in zip(cell.outputs, variant.outputs, strict=True)
        )
        return replace(variant, outputs=outputs, leaves={**variant.leaves, mask.attr.name: mask})

    return replace(
        cell,
        inputs=(*inputs, Input(mask.attr.name, (InputForm("bool"),))),
        order=(*cell.order, mask.attr.name),
        variants=tuple(map(masked, cell.variants)),
    )


def masks_of(cell: Declaration, scan: Scan) -> tuple[str, ...]:
    """The name of the mask that `as_cell` has added, if it has."""
    last = cell.inputs[-1].name
    return (last,) if scan.layers and last not in scan.over else ()


def _keeps_rows_apart(cell: Declaration, scan: Scan) -> bool:
    """Whether a step works on each sequence alone, so that one that has ended can do no harm."""
    followers = [following for _, following in scan.carry]
    is_named = any(form.axes is not None for given in cell.inputs for form in given.forms)
    if is_named or cell.frame or not cell.broadcast or len(set(followers)) < len(followers):
        return False
    moving = {*scan.over, *(state for state, _ in scan.carry), *(d.name for d in cell.draws)}
    for variant in cell.variants:
        if variant.updates:
            return False
        order = topological(variant.outputs)
        rows = dependents(order, lambda node: node.op == "array" and node.attr.name in moving)
        for node in order:
            counts = node.op in (*REDUCTIONS, *RUNNING, "size") and node.attr != _LAST
            mixes = counts or node.op in ("transpose", "reshape")
            is_matrix = node.op == "matmul" and node.args[1] in rows
            if (mixes and node in rows) or is_matrix or node.op in ("position", "length"):
                return False
    return True
