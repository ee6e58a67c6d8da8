"""An op's source on each back end."""

from __future__ import annotations

import ast

import numpy as np

import opgen
from opgen.bench import cases
from opgen.bench.job import Case, Unsupported
from opgen.project import ProjectError
from opgen.runtime.cuda import passes
from opgen.runtime.cuda.instances import instance_of
from opgen.runtime.extra import PAGE_BREAK
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.runtime.op import Op
from opgen.runtime.planner import Launch
from opgen.spec.declaration import Declaration
from opgen.testing.backends import DRY_RUN, recorder


def array_functions(source: str) -> str:
    return "\n\n\n".join(filter(None, map(_functions, source.split(PAGE_BREAK))))


def _functions(module: str) -> str:
    lines = module.split("\n")
    functions = [node for node in ast.parse(module).body if isinstance(node, ast.FunctionDef)]
    return "\n\n\n".join("\n".join(lines[f.lineno - 1 : f.end_lineno]) for f in functions)


def kernels(declaration: Declaration, op: Op, language: str) -> str:
    """The text that one typical call compiles. Nothing is compiled to find it."""
    if declaration.leaves_frame:
        raise ProjectError(
            f"{declaration.name} runs several steps, not one kernel each way. Its kernels are "
            "in its generated module."
        )
    size, row = cases.sizes_for(op, [2**16], [1024], "contiguous")[0]
    try:
        call = cases.bind(declaration, op, Case(size, row))
    except Unsupported as reason:
        raise ProjectError(f"{declaration.name}: {reason}") from None
    places = call.frame.places
    blank = {name: np.zeros(place.shape, place.dtype) for name, place in places.items()}
    inputs = {given.name: blank.get(given.name) for given in declaration.inputs}
    launches = recorder().launches
    with opgen.config(backend=DRY_RUN):
        _, pullback = op.vjp(**inputs, **call.params)  # type: ignore[attr-defined]
        forward = list(launches.values())
        pullback(*(blank[name] for name in call.outputs))
    backward = list(launches.values())[len(forward) :]
    arguments = ", ".join(
        f"{n}: {x.dtype}{list(x.shape)}" for n, x in inputs.items() if x is not None
    )
    texts = _native if language == "c" else _cuda
    return "\n\n".join(
        f"// {declaration.name}, {direction}, for {arguments}\n{text.strip()}"
        for direction, group in (("forward", forward), ("backward", backward))
        for launch in group
        for text in texts(launch)
    )


def _native(launch: Launch) -> list[str]:
    return [loop.source for loop in Schedule(launch, tile(launch)).loops]


def _cuda(launch: Launch) -> list[str]:
    launched: dict[str, str] = {}
    for code, _, expression in map(instance_of, passes.schedule(launch).passes):
        launched[code] = f"{launched.get(code, code)}\n// launched as {expression}"
    return list(launched.values())
