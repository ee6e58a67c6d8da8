"""An op in plain text: its formula, its gradients before stabilising, and what backward keeps."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from opgen.backends.latex import symbolic
from opgen.derive import derivative, function_of
from opgen.derive.frame import Framer
from opgen.derive.loops import PRODUCTS, SCATTERS
from opgen.derive.recurrences import is_part, is_scan
from opgen.graph.axes import Axes, ordered
from opgen.graph.node import INF, REDUCTIONS, ZERO, Node, apply, number
from opgen.graph.partials import partial, steep_seed
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewrite, topological
from opgen.lower.units import values_only
from opgen.names import Namer
from opgen.runtime.op import Op
from opgen.spec.declaration import TRAIN, Declaration
from opgen.spec.problems import printable
from opgen.unfold import Unfolded, lists, unfolded

# In nodes: a subexpression gets a line of its own above the first size, or the second if shared.
_LONG, _LONG_IF_SHARED = 30, 9
_MAX_LINES = 200
_CACHES = {"row_part": " (a state at every step)", "row_dot": " (a product)"}
_ALONG_AXES = (*REDUCTIONS, "cumsum", "custom", "size", "load", "scan", "reduce")


class _Printer(StrPrinter):  # type: ignore[misc]
    """Writes formulas as specs do."""

    def _print_Piecewise(self, expression: Any) -> str:
        *branches, (text, _) = [(self._print(v), self._print(c)) for v, c in expression.args]
        for value, condition in reversed(branches):
            text = f"where({condition}, {value}, {text})"
        return text

    def _print_ITE(self, expression: Any) -> str:
        return f"where({self.stringify(expression.args, ', ')})"

    def _print_And(self, expression: Any) -> str:
        return f"({self.stringify(expression.args, ' and ')})"

    def _print_Or(self, expression: Any) -> str:
        return f"({self.stringify(expression.args, ' or ')})"

    def _print_Not(self, expression: Any) -> str:
        return f"not {self._print(expression.args[0])}"

    def _print_Relational(self, expression: Any) -> str:
        return f"{self._print(expression.lhs)} {expression.rel_op} {self._print(expression.rhs)}"


def describe(declaration: Declaration, op: Op) -> str:
    formulas = declaration.shown_formulas
    sections = {_signature(declaration): [declaration.doc, *declaration.see], "Formula": formulas}
    if (part := unfolded(declaration, 0)) is None:
        sections["Gradients"] = ["They depend on the ranks of its arrays."]
    else:
        setting = ", ".join(
            f"{k}={v}" for k, v in declaration.variants[0].when.items() if k != TRAIN
        )
        title = f"Gradients{f', for {setting}' if setting else ''}"
        axes = _inferred_axes(part) if part.named else []
        sections[title] = _as_in_lists(declaration, [*axes, *gradients(part)])
        sections["Backward keeps"] = _as_in_lists(declaration, _kept(part, op))
    return "\n\n".join(
        "\n".join([title, *(f"  {_one_line(line)}" for line in lines if line)])
        for title, lines in sections.items()
    )


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _signature(declaration: Declaration) -> str:
    return f"{declaration.call_text} -> {', '.join(declaration.shown_outputs.values()) or None}"


def _inferred_axes(part: Unfolded) -> list[str]:
    forms = ((given.name, given.forms[0].axes or ()) for given in part.declaration.inputs)
    own = (f"{name}[{', '.join(axes)}]" for name, axes in forms if name in part.variant.leaves)
    return [f"With the axes {', '.join(own)}:"]


def _as_in_lists(declaration: Declaration, lines: Sequence[str]) -> list[str]:
    """`w[0]`, where the programs say `w_0`."""
    members = lists.members_of(declaration.scan.cell if declaration.scan else declaration)
    labels = {own: f"{name}[{n}]" for name in members for n, own in enumerate(members[name])}
    labels = {start + own: start + labels[own] for own in labels for start in ("", "d", "grad_")}
    return [re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), line) for line in lines]


def gradients(part: Unfolded) -> list[str]:
    """Partial derivatives if the op is elementwise, and else what its pullback computes."""
    declaration, variant, _ = part
    function = function_of(declaration, variant, Framer(declaration, variant), variant.outputs)
    if not function.inputs:
        return ["None: no input has a gradient."]
    if any(node.op in _ALONG_AXES for node in topological(variant.outputs)):
        function = derivative(function, ["vjp"])
        results = [(gradient.name, gradient.term) for gradient in function.outputs]
        note = "Each is then summed over the axes that its input lacks."
        notes = [note] if len(variant.leaves) - len(declaration.params) > 1 else []
    else:
        results = [
            (f"d{output.name}/d{leaf.attr.name}", partial(output.term, leaf))
            for output in function.outputs
            for leaf, _ in function.inputs
        ]
        notes = []
    return [*_equations(results, Namer(function.taken)), *notes]


def _equations(results: Sequence[tuple[str, Node]], namer: Namer) -> list[str]:
    lines = list(itertools.islice(_lines(results, namer, {}), _MAX_LINES + 1))
    too_long = [f"More than {_MAX_LINES} lines: see `--source numpy`."]
    return lines if len(lines) <= _MAX_LINES else too_long


def _lines(
    results: Sequence[tuple[str, Node]], namer: Namer, named: dict[Node, Any]
) -> Iterator[str]:
    roots = rewrite(values_only([root for _, root in results]), _textbook_form)
    order = topological(roots)
    uses = collections.Counter(arg for node in order for arg in node.args)
    sizes: dict[Node, int] = {}
    states: dict[Node, list[str]] = {}
    for node in order:
        sizes[node] = 1 + sum(sizes[arg] for arg in node.args)
        limit = _LONG_IF_SHARED if uses[node] > 1 else _LONG
        if node.op in ("count", "position", "first"):
            label = {"count": "size", "first": "is_first"}.get(node.op, node.op)
            named[node] = sympy.Symbol(f"{label}({_axes(node.attr[0])})")
        elif is_scan(node):
            states[node] = [namer.numbered("h", start=1) for _ in node.attr.states]
            yield from _recurrence(node, states[node], namer, named)
        elif is_part(node):
            named[node], sizes[node] = sympy.Symbol(states[node.args[0]][node.attr.number]), 1
        elif node.op == "reduce" or (uses[node] and sizes[node] > limit and node.kind != "bool"):
            name = namer.numbered("t", start=1)
            if node.op == "reduce" and node.attr.how in SCATTERS:
                sign = "+=" if node.attr.how == "scatter" else "max="
                yield f"{name}{_subscript(node, named)} {sign} {_text(node.args[0], named)}"
            else:
                yield f"{name} = {_text(node, named)}"
            named[node], sizes[node] = sympy.Symbol(name), 1
        elif node.op == "sigmoid" and (operand := symbolic(node.args[0], named)) is not None:
            named[node] = sympy.Function("sigmoid")(operand)
    for (label, _), root in zip(results, roots, strict=True):
        yield f"{label} = {_text(root, named)}"


def _recurrence(
    scan: Node, names: Sequence[str], namer: Namer, named: dict[Node, Any]
) -> Iterator[str]:
    loop, time = scan.attr, _axes(scan.attr.axes)
    before = f"[{time} {'+' if loop.reverse else '-'} 1]"
    starts = [_text(arg, named) for arg in scan.args[: len(names)]]
    texts = [name + before for name in names] + [_atom(x, named) for x in scan.args[len(names) :]]
    leaves = dict(zip((*loop.states, *loop.inputs), map(sympy.Symbol, texts), strict=True))
    listed = ", ".join(f"{name} = {start}" for name, start in zip(names, starts, strict=True))
    yield f"for each {time}{', backwards' if loop.reverse else ''}, from {listed}:"
    steps = [(f"{name}[{time}]", step) for name, step in zip(names, loop.steps, strict=True)]
    yield from (f"| {line}" for line in _lines(steps, namer, leaves))


def _atom(node: Node, named: dict[Node, Any]) -> str:
    text = _text(node, named)
    return text if text.isidentifier() else f"({text})"


def _subscript(node: Node, named: dict[Node, Any]) -> str:
    """That of a load or a scatter, which names the axes that it indexes."""
    pairs = zip(ordered(node.attr.axes), node.args[1:], strict=True)
    return f"[{', '.join(f'{axis}: {_text(index, named)}' for axis, index in pairs)}]"


def _textbook_form(node: Node) -> Node:
    """Without the guards and spellings that serve floating point alone."""
    if node.op in ("widen", "narrow"):
        return node.args[0]
    if (seed := steep_seed(node)) is not None:
        return seed * node.args[1]
    if node.op == "where" and node.args[0].op == "and" and node.args[1] is ZERO:
        last = node.args[0].args[1]
        if last.op == "eq" and last.args[1] is INF:
            return node.args[2]
    if node.op != "sigmoid_slope":
        return node
    (x,) = node.args
    if x.op == "mul" and x.args[0] is number(2):
        return (1 - apply("tanh", x.args[1]) ** 2) / 4
    return apply("sigmoid", x) * (1 - apply("sigmoid", x))


def _text(node: Node, named: dict[Node, Any]) -> str:
    if node.op == "reduce" and node not in named:
        how, axes = node.attr[:2]
        if how == "load":
            return _atom(node.args[0], named) + _subscript(node, named)
        if how == "view":
            source, target = (", ".join(axes) for axes in node.attr.renamed)
            return f"{_atom(node.args[0], named)}[{source} as {target}]"
        if how in PRODUCTS:
            return f"sum({_text(node.args[0] * node.args[1], named)}, {_axes(axes)})"
        operands = ", ".join(_text(arg, named) for arg in node.args)
        return f"{how}({operands}, {_axes(axes)})"
    if (expression := symbolic(node, named)) is not None:
        return _Printer().doprint(expression)
    spelling = (PRIMITIVES[node.op].spellings or [node.op])[0]
    return f"{spelling}({', '.join(_text(arg, named) for arg in node.args)})"


def _axes(axes: Axes) -> str:
    names = ["all" if axis is None else str(axis) for axis in ordered(axes)]
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def _kept(part: Unfolded, op: Op) -> list[str]:
    declaration, written, _ = part
    variant = op.core.library.variant({**written.when, "_bits": 32})
    labels = {draw.name: " (drawn again, not stored)" for draw in declaration.draws}
    for cache in variant.vjp.caches:
        kinds = (label for stem, label in _CACHES.items() if cache.startswith(stem))
        labels[cache] = next(kinds, " (one per row)")
    labels |= {output.name: " (the output)" for output in declaration.outputs}
    lines = []
    for gradient, reads in variant.vjp.outputs.items():
        kept = [name + labels.get(name, "") for name in reads if name not in variant.vjp.seeds]
        lines.append(
            f"for the gradient of {variant.vjp.like[gradient]}: {', '.join(kept) or 'nothing'}"
        )
    return lines or ["nothing"]
