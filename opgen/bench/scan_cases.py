"""Makes the benchmark's cases for scans."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from opgen.bench import built_ins, cases
from opgen.bench.job import Block, Case, Job, Loop, Unsupported
from opgen.bench.tracing import trace
from opgen.compiler import load_op
from opgen.runtime.arguments import named_dtype
from opgen.spec.declaration import ELLIPSIS, Declaration, Scan

SHAPES = ((1, 64), (32, 128), (64, 512))
"""(batch, hidden)"""
STEPS = 100
_LAYERS = 2


def job_for(declaration: Declaration, source: str, case: Case) -> Job:
    scan = declaration.scan
    if scan and scan.layers and declaration.name in built_ins.LAYERS:
        job = _in_layers(declaration, source, case)
    elif scan and not scan.layers and (scan.cell.leaves_frame or not scan.cell.frame):
        job = _plain(declaration, scan, source, case)
    else:
        raise Unsupported("its signature does not tell the sizes of its matrices or sequences")
    if case.layout != "contiguous":
        raise Unsupported("scans are timed on contiguous arrays")
    return job


def _in_layers(declaration: Declaration, source: str, case: Case) -> Job:
    rng, hidden = np.random.default_rng(0), case.row or 1

    def normal(*shape: int, scale: float = 1) -> Block:
        return Block((scale * rng.standard_normal(shape)).astype(named_dtype(case.dtype)), shape)

    step, count = (case.size // hidden, hidden), 2 * built_ins.LAYERS[declaration.name].gates
    states = [given.name for given in declaration.inputs[:-3]]
    inputs = {name: normal(_LAYERS, *step) for name in states} | {
        "ws": normal(_LAYERS, count, hidden, hidden, scale=hidden**-0.5),
        "bs": normal(_LAYERS, count, hidden, scale=0.1),
        "xs": normal(case.steps, *step),
    }
    return Job(
        name=declaration.name,
        source=source,
        shipped=False,
        case=case,
        formula="its formula has matrix products",
        inputs=inputs,
        params={"n_layers": _LAYERS, "dropout_ratio": 0.0},
        differentiable=tuple(inputs),
        cotangents=tuple(normal(*inputs[name].shape) for name in (*states, "xs")),
        random=bool(declaration.draws),
    )


def _plain(declaration: Declaration, scan: Scan, source: str, case: Case) -> Job:
    """One step's case, repeated along time. An input that is the same at each step is one row."""
    cell = dataclasses.replace(scan.cell, stabilize=False)
    op = load_op(cell)
    cell = cases.with_square_matrices(cell) if cell.leaves_frame else cell
    matrices = {x.name for x in cell.inputs if ELLIPSIS not in (x.forms[0].axes or [ELLIPSIS])}
    step = cases.job_for(cell, op, source, False, case)
    outputs = [output.name for output in cell.outputs]
    if any(len(block.shape) != 2 for block in step.cotangents):
        raise Unsupported("an output of its cell has other axes than its inputs")

    def in_time(block: Block) -> Block:
        shape = list(block.shape)
        shape.insert(scan.axis % 3, case.steps)
        return Block(block.entries, tuple(shape))

    def laid_out(name: str, block: Block) -> Block:
        if name in scan.over:
            return in_time(block)
        return block if name in (*states, *matrices) else Block(block.entries[0], block.shape[1:])

    states, following = zip(*scan.carry, strict=True)
    results = [outputs.index(name) for name in (*following, *scan.emit)]
    cotangents = [step.cotangents[index] for index in results]
    formula: Any = step.formula
    if not isinstance(formula, str):
        roots = [cell.variants[0].outputs[index] for index in results]
        formula = trace(
            cell, cases.bind(cell, op, case), roots, shaped_like=(*following, *scan.emit)
        )
    position, over = list(step.inputs).index, filter(step.inputs.__contains__, scan.over)
    return step._replace(
        name=declaration.name,
        formula=formula,
        inputs={name: laid_out(name, block) for name, block in step.inputs.items()},
        cotangents=(*cotangents[: len(states)], *map(in_time, cotangents[len(states) :])),
        gradients="it has no loop",
        loop=Loop(tuple(map(position, states)), tuple(map(position, over)), scan.axis),
    )
