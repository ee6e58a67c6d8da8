"""Prints what a user of an op sees: its signature, its typed methods and its docstring."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

from opgen.backends.latex import latex_lines
from opgen.backends.literals import Code, literal
from opgen.backends.numpy_functions import print_lambda
from opgen.graph.node import Node
from opgen.lower.expand import Expander
from opgen.lower.units import values_only
from opgen.runtime import record
from opgen.spec.declaration import Declaration, Param

_PARAM_TYPES = {"float": "float", "int": "int", "bool": "bool", "axis": "Axis"}


class Method(NamedTuple):
    name: str
    parameters: list[str]
    returns: str
    call: str


def signature(declaration: Declaration) -> record.Signature:
    names = [param.name for param in declaration.params]

    def function(*nodes: Node) -> Code:
        return Code(print_lambda(Expander().expand(values_only(nodes)), names))

    return record.Signature(
        inputs=tuple(
            record.Input(i.name, {form.kind: form.axes for form in i.forms}, i.optional, i.const)
            for i in declaration.inputs
        ),
        params=tuple(
            record.Param(
                p.name,
                p.type,
                p.choices,
                p.optional,
                p.range_text,
                None if p.range is None else function(p.range),
            )
            for p in declaration.params
        ),
        outputs=tuple(record.Output(o.name, o.dtype) for o in declaration.outputs),
        draws=tuple(
            record.Draw(d.name, d.distribution, d.kind, function(d.p, d.shift, d.scale))
            for d in declaration.draws
        ),
        frame=declaration.frame,
        broadcast=declaration.broadcast,
    )


def methods(declaration: Declaration, *, drops_axes: bool) -> list[Method]:
    declared = {
        i.name: f"{i.name}: ArrayLike" + (" | None = None" if i.optional else "")
        for i in declaration.inputs
    }
    params = {param.name: _parameter(param) for param in declaration.params}
    inputs, values = _tuple(list(declared)), _tuple(list(params))
    arguments = [(declared | params)[name] for name in declaration.order]
    in_order = [params[name] for name in declaration.order if name in params]

    keywords, options = [], ""
    if drops_axes:
        arguments.append("keepdims: bool = False")
        in_order.append("keepdims: bool = False")
        options += ", keepdims=keepdims"
    draws = [draw.name for draw in declaration.draws]
    if draws:
        keywords += ["rng: Rng = None", *(f"{name}: ArrayLike | None = None" for name in draws)]
        options += f", rng=rng, draws={_tuple(draws)}"
    flags = [f"return_{name}" for name in draws]
    returned = f", returned={_tuple(flags)}" if draws else ""
    flags = [f"{flag}: bool = False" for flag in flags]

    result = "Array" if len(declaration.outputs) == 1 else "tuple[Array, ...]"
    star = ["*"] if keywords else []
    return [
        Method(
            "__call__",
            [*arguments, "*", *keywords, *flags, "out: Out = None"],
            "Any" if draws else result,
            f"_value({inputs}, {values}, out{options}{returned})",
        ),
        Method(
            "vjp",
            [*arguments, "*", *keywords, *flags, "wrt: Wrt = None", "out: Out = None"],
            f"tuple[{'Any' if draws else result}, Pullback]",
            f"_vjp({inputs}, {values}, out, wrt{options}{returned})",
        ),
        Method(
            "jvp",
            ["primals: Entries", "tangents: Entries", *in_order, *star, *keywords],
            f"tuple[{result}, {result}]",
            f"_jvp(primals, tangents, {values}{options})",
        ),
        Method(
            "hvp",
            [
                "primals: Entries",
                "cotangents: Any",
                "tangents: Entries",
                *in_order,
                *star,
                *keywords,
            ],
            "tuple[Array | None, ...]",
            f"_hvp(primals, cotangents, tangents, {values}{options})",
        ),
    ]


def _tuple(names: list[str]) -> str:
    return f"({', '.join(names)}{',' if len(names) == 1 else ''})"


def _parameter(param: Param) -> str:
    if param.type == "choice":
        annotation = f"Literal[{', '.join(map(literal, param.choices))}]"
    else:
        annotation = _PARAM_TYPES[param.type] + (" | None" if param.optional else "")
    default = "" if param.required else f" = {literal(param.default)}"
    return f"{param.name}: {annotation}{default}"


def docstring(declaration: Declaration) -> str:
    """Without quotes or indentation."""
    formulas = [f"{draw.name} ~ {draw.text}" for draw in declaration.draws]
    formulas += [
        f"{name} = {' '.join(text.split())}" for name, text in declaration.formulas.items()
    ]
    sections = [declaration.doc.strip() or f"The op {declaration.name}.", _indented(formulas)]
    if typeset := latex_lines(declaration):
        sections.append(".. math::\n\n" + "\n\n".join(_indented([line]) for line in typeset))
    if declaration.see:
        sections.append("References\n----------\n" + "\n".join(declaration.see))
    if declaration.examples:
        lines = []
        for example in declaration.examples:
            arguments = ", ".join(f"{name}={value!r}" for name, value in example.arguments.items())
            results = [f"{name} = {value!r}" for name, value in example.expected.items()]
            lines += [f"{declaration.name}({arguments})", _indented(results)]
        sections.append("Examples\n--------\n" + "\n".join(lines))
    return "\n".join(line.rstrip() for line in "\n\n".join(sections).split("\n"))


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
