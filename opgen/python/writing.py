"""A finished trace as the text of a spec."""

from __future__ import annotations

import ast
import collections
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opgen.python.formulas import one_axis_each
from opgen.python.trace import Abstract, Axis, Let, Trace, Value

_PLACEHOLDER = re.compile(r"\b_[atxp]\d+\b")
_LONGEST_INLINED = 90
_RESERVED = ("inf", "nan", "train", "True", "False", "None", "not")


class Written(NamedTuple):
    text: str
    lines: dict[int, tuple[str, int]]
    """For a line of the text, the line of Python that it comes from."""


class Namer:
    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def first(self, candidates: Iterable[str]) -> str:
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    def close_constants(self) -> None:
        """An argument may have the name of one, but an axis may not."""
        self._taken |= {"pi", "e", "E", "oo"}

    def like(self, wish: str) -> str:
        stem = re.sub(r"_?\W+", "_", unicodedata.normalize("NFKC", wish)).strip("_")
        stem = stem if stem.isidentifier() else f"x{stem}"
        return self.first(itertools.chain([stem], _numbered(stem, 2)))


def _numbered(stem: str, start: int = 1) -> Iterator[str]:
    return (f"{stem}{number}" for number in itertools.count(start))


def write(
    trace: Trace,
    doc: str,
    params: Mapping[str, float | None],
    outputs: Sequence[tuple[Value, Abstract]],
) -> Written:
    """`params` has the default of each. The formulas call them `_p0`, `_p1` and so on."""
    results = [_result(trace, value) for value, _ in outputs]
    lets = _needed(trace, results)
    used = {axis.root for _, _, axes in trace.inputs.values() for axis in axes}
    for let in (*lets.values(), *results):
        used |= {*(axis.root for axis in let.declared or ()), *trace.named_in(let.formula)}
    namer = Namer()
    names = {term: namer.like(own) for term, (own, _, _) in trace.inputs.items()}
    names |= {f"_p{number}": namer.like(own) for number, own in enumerate(params)}
    namer.close_constants()
    signature = list(names.values())
    signature[len(trace.inputs) : len(trace.inputs)] = ['"*"'] * bool(params)
    lengths: list[tuple[str, str]] = []
    rest = ", ".join(str(axis) for axis in trace.axes if axis.name == "...")

    def name_of(placeholder: re.Match[str]) -> str:
        term = placeholder[0]
        if term.startswith("_a"):
            axis = trace.axes[int(term[2:])].root
            if (term := str(axis)) not in names:
                names[term] = term if axis.name == "..." else _axis_name(axis, namer)
                lengths.extend([(names[term], spelt(axis.length))] if axis.length else [])
        elif term not in names:
            names[term] = namer.first(_numbered("u"))
        return names[term]

    def spelt(formula: str) -> str:
        text = _PLACEHOLDER.sub(
            name_of, ast.unparse(ast.parse(_with_lengths(formula, trace, used)))
        )
        # Only all of them, in order, are `...`. Any other use keeps its placeholder.
        return re.sub(rf"\b{rest}\b", "...", text).replace("(...)", "...") if rest else text

    def key(own: str, axes: Sequence[Axis] | None) -> str:
        return own if axes is None else own + spelt(f"[{', '.join(map(str, axes))}]")

    head = [f"{trace.name}:", *([f"  doc: {json.dumps(doc)}"] if doc else []), "  inputs:"]
    head += [f"    {names[t]}: {key(a.kind, axes)}" for t, (_, a, axes) in trace.inputs.items()]
    if params:
        head.append("  params:")
        for number, default in enumerate(params.values()):
            has_default = default is not None and math.isfinite(default)
            head.append(f"    {names[f'_p{number}']}: {default if has_default else 'float'}")
        head.append(f"  signature: [{', '.join(signature)}]")
    body: list[tuple[str, Let | None]] = [("  let:", None)] if lets else []
    for term, let in lets.items():
        body.append((f"    {key(spelt(term), let.declared)}: {spelt(let.formula)}", let))
    body.append(("  outputs:", None))
    floats = {a.dtype: names[term] for term, (_, a, _) in reversed(trace.inputs.items())}
    floats = {dtype: own for dtype, own in floats.items() if "float" in dtype}
    for let, (_, given) in zip(results, outputs, strict=True):
        own, formula = key(namer.like("y"), let.declared), spelt(let.formula)
        if list(floats) != [given.dtype]:
            dtype = floats.get(given.dtype, given.dtype) if given.kind == "float" else given.kind
            formula = f"{{formula: {json.dumps(formula)}, dtype: {dtype}}}"
        body.append((f"    {own}: {formula}", let))
    head += ["  lengths:"] * bool(lengths) + [f"    {axis}: {text}" for axis, text in lengths]
    lines = {number: let.where for number, (_, let) in enumerate(body, len(head) + 1) if let}
    callees = [text for _, text in trace.callees.values()]
    return Written("\n".join([*head, *(line for line, _ in body), "", *callees]), lines)


def _with_lengths(formula: str, trace: Trace, used: set[Axis]) -> str:
    """An axis that nothing runs along is not in the spec, so its length is written out."""

    def length(found: re.Match[str]) -> str:
        axis = trace.axes[int(found[1])].root
        return found[0] if axis in used else f"({_with_lengths(axis.length, trace, used)})"

    return re.sub(r"len\(_a(\d+)\)", length, formula)


def _axis_name(axis: Axis, namer: Namer) -> str:
    if axis.name:
        return namer.like(axis.name)
    return namer.first(itertools.chain("ijklmnpqrs", _numbered("i")))


def _result(trace: Trace, value: Value) -> Let:
    value = one_axis_each(value)
    axes = tuple(dim[0] if dim else Axis(1, "1") for dim in value.dims)
    origin = trace.lets.get(value.term)
    return Let(value.term, axes, origin.where if origin else ("", 0))


def _needed(trace: Trace, results: list[Let]) -> dict[str, Let]:
    """The lets that the results use. A short one that is used once goes into its user."""
    uses = collections.Counter(t for let in results for t in _PLACEHOLDER.findall(let.formula))
    for term, let in reversed(trace.lets.items()):
        uses.update(_PLACEHOLDER.findall(let.formula) if uses[term] else ())
    lets: dict[str, Let] = {}

    def with_inlined(let: Let) -> Let:
        formula = let.formula
        for term in _PLACEHOLDER.findall(formula):
            inner = lets.get(term)
            if inner and uses[term] == 1 and inner.declared is None:
                longer = re.sub(rf"\b{term}\b", f"({inner.formula})", formula)
                if len(longer) <= _LONGEST_INLINED or formula == term:
                    formula = longer
                    del lets[term]
        return let._replace(formula=formula)

    for term, let in trace.lets.items():
        if uses[term]:
            lets[term] = with_inlined(let)
    results[:] = map(with_inlined, results)
    return lets
