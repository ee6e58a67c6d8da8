"""Prints what a user of an op sees: its signature, its typed methods and its docstring."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

from opgen.backends.latex import latex_lines
from opgen.backends.literals import Code, literal
from opgen.backends.numpy_functions import print_lambda
from opgen.graph.axes import ordered
from opgen.graph.node import Node, param
from opgen.graph.walk import substitute, topological
from opgen.lower.expand import Expander
from opgen.lower.units import values_only
from opgen.names import Namer
from opgen.runtime import record
from opgen.spec.declaration import TRAIN, Declaration, Param

_PARAM_TYPES = {"float": "float", "int": "int", "bool": "bool", "axis": "Axis"}
_PARAM_TYPES |= {"dtype": "DTypeLike", "shape": "Shape"}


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
            record.Input(
                i.name,
                {form.kind: form.axes for form in i.forms},
                i.optional,
                i.const,
                {form.kind: form.joined for form in i.forms if form.joined},
                i.forms[0].first_axis_optional,
                dict(i.moved),
                i.broadcast,
            )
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
        outputs=declaration.outputs,
        draws=tuple(
            record.Draw(d.name, d.distribution, d.kind, function(d.p, d.shift, d.scale), d.axes)
            for d in declaration.draws
        ),
        frame=declaration.frame,
        broadcast=declaration.broadcast,
        unbroadcast=declaration.unbroadcast,
        axis_sets=declaration.axis_sets,
        new_axes=declaration.new_axes,
        derived=tuple(length(*each, names) for each in declaration.derived),
        lengths={axis: function(node) for axis, node in declaration.lengths.items()},
        variadic=declaration.variadic,
    )


def length(axis: str, node: Node, text: str, params: list[str]) -> record.Length:
    namer, lengths = Namer(params), [part for part in topological([node]) if part.op == "length"]
    names = [namer.numbered("n") for _ in lengths]
    plain = substitute(
        [node], {n: param(name, "int") for n, name in zip(lengths, names, strict=True)}
    )
    function: Any = Code(print_lambda(Expander().expand(values_only(plain)), params + names))
    return record.Length(axis, function, tuple(ordered(each.attr) for each in lengths), text)


def methods(declaration: Declaration, *, drops_axes: bool) -> list[Method]:
    # In layers, `xs` comes after the optional inputs, so they can be None but cannot be left out.
    is_layered = bool(declaration.scan and declaration.scan.layers)
    declared = {
        i.name: f"{i.name}: ArrayLike" + " | None = None" * (i.optional and not is_layered)
        for i in declaration.inputs
    }
    params = {param.name: _parameter(param) for param in declaration.params}
    inputs, passed = _tuple(list(declared)), list(params)
    arguments = [(declared | params)[name] for name in declaration.order]
    positional = len(arguments) - declaration.keyword_only
    for index in range(1, positional):
        if " = " in arguments[index - 1] and " = " not in arguments[index]:
            arguments[index] += " = None"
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
    elif is_layered:
        keywords.append("rng: Rng = None")
        options += ", rng=rng"
    flags = [f"return_{name}" for name in draws]
    returned = f", returned={_tuple(flags)}" if draws else ""
    flags = [f"{flag}: bool = False" for flag in flags]

    through = "_methods"
    if is_layered or TRAIN in declaration.variants[0].when:
        alias = "None" if "training" in (*declared, *params, *draws) else "training"
        names = [name for name in (TRAIN, alias) if name not in (*params, "None")]
        keywords += [f"{name}: bool | None = None" for name in names]
        if TRAIN not in params:
            through = f"_in_mode(train, {alias})"
        elif names:
            passed[passed.index(TRAIN)] = "train if training is None else training"
    values = _tuple(passed)

    result = "Array" if len(declaration.outputs) == 1 else "tuple[Array, ...]"
    result = result if declaration.shown_outputs else "None"
    rest = ["tangents: Entries", *in_order, *(["*"] if keywords else []), *keywords]
    arguments.insert(positional if declaration.keyword_only else len(arguments), "*")
    if variadic := declaration.variadic:
        only = len(variadic.members) == len(declared)
        inputs = variadic.name if only else Namer([*params, *draws]).fresh("inputs")
        optional = [i.name for i in declaration.inputs if i.optional]
        arguments = [f"*{inputs}: ArrayLike", *map(declared.__getitem__, optional), *in_order]
        inputs = _tuple([f"*{inputs}", *optional]) if optional else inputs
        result = "Any" if variadic.separate else result
    return [
        Method(
            "__call__",
            [*arguments, *keywords, *flags, "out: Out = None"],
            "Any" if draws else _with_axes(declaration, result),
            f"{through}.value({inputs}, {values}, out{options}{returned})",
        ),
        Method(
            "vjp",
            [*arguments, *keywords, *flags, "wrt: Wrt = None", "out: Out = None"],
            f"tuple[{'Any' if draws else result}, Pullback]",
            f"{through}.vjp({inputs}, {values}, out, wrt{options}{returned})",
        ),
        Method(
            "jvp",
            ["primals: Entries", *rest],
            f"tuple[{result}, {result}]",
            f"{through}.jvp(primals, tangents, {values}{options})",
        ),
        Method(
            "hvp",
            ["primals: Entries", "cotangents: Cotangents", *rest],
            "Gradients",
            f"{through}.hvp(primals, cotangents, tangents, {values}{options})",
        ),
    ]


def _with_axes(declaration: Declaration, result: str) -> str:
    shown = declaration.shown_outputs
    if list(shown) == list(shown.values()):
        return result
    return f"Annotated[{result}, {literal(', '.join(shown.values()))}]"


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
    formulas = declaration.shown_formulas
    formulas += [f"{name} is then updated in place" for name in _updated(declaration)]
    sections = [declaration.doc.strip() or f"The op {declaration.name}.", _indented(formulas)]
    if typeset := latex_lines(declaration):
        sections.append(".. math::\n\n" + "\n\n".join(_indented([line]) for line in typeset))
    if declaration.see:
        sections.append("References\n----------\n" + "\n".join(declaration.see))
    if declaration.examples:
        lines = []
        for example in declaration.examples:
            given = dict(example.arguments)
            required = (i.name for i in declaration.inputs if not i.optional)
            listed = [repr(given.pop(name)) for name in required if declaration.variadic]
            arguments = ", ".join(listed + [f"{name}={value!r}" for name, value in given.items()])
            results = [f"{name} = {value!r}" for name, value in example.expected.items()]
            lines += [f"{declaration.name}({arguments})", _indented(results)]
        sections.append("Examples\n--------\n" + "\n".join(lines))
    return "\n".join(line.rstrip() for line in "\n\n".join(sections).split("\n"))


def _updated(declaration: Declaration) -> list[str]:
    return list(dict.fromkeys(name for variant in declaration.variants for name in variant.updates))


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
