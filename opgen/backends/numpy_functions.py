"""Prints programs as NumPy functions, which never mutate an array or branch on its values."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opgen.backends.literals import filled
from opgen.backends.statements import ATOM, UNARY, Printer, Statement, Text, formatted
from opgen.derive.loops import FOLDS
from opgen.derive.recurrences import is_part
from opgen.graph.axes import Axes
from opgen.graph.node import Kind, Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.names import Namer

RESERVED = frozenset(["np", "rt", "special", "dtype", "need", "found", "float", "bool", "int"])
_SCALAR_TYPES = {"float": "float", "wide": "float", "int": "int", "bool": "bool"}
_AT_HAND = re.compile(r"(\w+)(\[\d+\])?")
_PYTHON_OPERATORS = frozenset(["add", "sub", "mul", "neg"])


class Formulas(NamedTuple):
    outputs: Mapping[str, Node]
    leaves: Mapping[Node, str]
    lets: Mapping[Node, str]
    rows: Mapping[Node, str]
    """For each reduction, the argument that performs it."""
    has_own_axes: bool = False

    def anonymous(self) -> Formulas:
        """With names that tell only their order, but for the outputs'."""
        rows = {name: f"r{n}" for n, name in enumerate(dict.fromkeys(self.rows.values()))}
        return self._replace(
            leaves={leaf: f"a{n}" for n, leaf in enumerate(self.leaves)},
            lets={},
            rows={node: rows[name] for node, name in self.rows.items()},
        )


class PythonFunction(NamedTuple):
    formulas: Formulas
    variables: Mapping[str, str]
    """Its parameters, by their names in the record."""
    parameters: tuple[str, ...]
    returns: str
    lines: tuple[str, ...]


class _NumPyPrinter(Printer):
    def __init__(
        self, lets: Mapping[Node, str], rows: Callable[[Node], str], has_own_axes: bool = False
    ) -> None:
        super().__init__(Namer(RESERVED), lets)
        self._rows, self._has_own_axes = rows, has_own_axes
        self.uses_dtype = False

    def literal(self, value: float | bool, kind: Kind) -> Text:
        if kind == "bool":
            return Text(f"np.{value}_")
        if math.isfinite(value):
            code = repr(int(value) if kind == "int" else value)
        else:
            code = "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
        return Text(code, UNARY if code.startswith("-") else ATOM)

    def operation(self, node: Node, operands: list[Text]) -> Text:
        if node.op == "numpy":
            self.uses_dtype |= "dtype" in node.attr
            least = ATOM if node.attr.startswith("{0}[") else 0
            return Text(node.attr.format(*(operand.bound(least) for operand in operands)))
        if is_part(node):
            return Text(f"{operands[0].code}[{node.attr.number}]")
        if node.op == "reduce":
            return Text(self._along(node, ", ".join(operand.code for operand in operands)))
        template = PRIMITIVES[node.op].numpy
        assert template is not None, f"{node.op} should have been expanded"
        if node.varies == Varies.PER_CALL:
            return _scalar_operation(node, template, operands)
        values = node.args[1:]
        if (
            node.op == "where"
            and node.kind == "float"
            and max(v.varies for v in values) < node.varies
        ):
            self.uses_dtype = True
            operands[1] = Text(f"dtype({operands[1].code})")
        self.uses_dtype |= "dtype" in template
        return formatted(node.op, template, operands)

    def is_as_good_as_a_name(self, text: Text) -> bool:
        """One of a scan's results."""
        return bool(_AT_HAND.fullmatch(text.code)) and text.code.endswith("]")

    def _along(self, node: Node, operands: str) -> str:
        how, axes = node.attr.how, self._rows(node)
        if how in FOLDS:
            return f"np.{how}({operands}, axis={axes}, keepdims=True)"
        if how == "cumsum" and len(node.args) == 1:
            return f"np.cumsum({operands}, axis={axes})"
        return f"rt.scan({axes}, {operands})" if self._has_own_axes else f"{axes}.{how}({operands})"


def _scalar_operation(node: Node, template: str, operands: list[Text]) -> Text:
    """Arithmetic on params stays in Python numbers, which do not widen the arrays they meet."""
    if node.op in ("to_float", "widen", "narrow"):
        if node.args[0].op != "param" and node.args[0].kind in ("float", "wide"):
            return operands[0]
        return Text(f"float({operands[0].code})")
    if node.op == "not":
        return Text(f"np.logical_not({operands[0].code})")
    if node.op in _PYTHON_OPERATORS or (node.kind == "bool" and node.op != "where"):
        return formatted(node.op, template, operands)
    divisor = node.args[-1]
    if node.op == "div" and divisor.op == "number" and abs(divisor.attr) > 1e-300:
        return formatted(node.op, template, operands)
    # Python's own division raises on zero.
    call = "np.divide({0}, {1})" if node.op == "div" else template
    return Text(f"{_SCALAR_TYPES[node.kind]}({formatted('', call, operands).code})")


def print_function(formulas: Formulas, *, scalars: bool = False) -> PythonFunction:
    """It returns its only output, or those that its caller needs by name, or all its `scalars`."""
    outputs, leaves, lets, rows, has_own_axes = formulas
    printer = _NumPyPrinter(lets, lambda node: variables[rows[node]], has_own_axes)
    types = {name: _annotation(node) for node, name in leaves.items()}
    types |= dict.fromkeys(rows.values(), "Along")
    variables = {name: printer.local_name(name) for name in types}
    given = {node: variables[name] for node, name in leaves.items()}
    statements, results = printer.statements(list(outputs.values()), given.get)
    if printer.uses_dtype:
        variables["_dtype"], types["_dtype"] = "dtype", "FloatType"
    entries, returns = dict(zip(outputs, results, strict=True)), "Arrays"
    lines = [f"{name} = {code}" for _, name, code in statements]
    if scalars or not outputs:
        lines += _returned(entries)
    elif len(outputs) == 1:
        lines, returns = [*lines, f"return {results[0]}"], "Array"
    else:
        variables["_need"], types["_need"] = "need", "Need"
        lines = _guarded(outputs, statements, entries)
    parameters = tuple(f"{variables[name]}: {kind}" for name, kind in types.items())
    return PythonFunction(formulas, variables, parameters, returns, tuple(lines))


def axes_comment(axes: Mapping[str, str], formulas: Formulas) -> list[str]:
    """As in `x[b, t], w[t] -> y[b]`. `axes` has, for each list of axes, the arrays that have it.

    A slice goes by the name of its axis.
    """
    own = {name: re.sub(r"'\d+", "", key) for key, names in axes.items() for name in names.split()}
    groups = (
        [name for leaf, name in formulas.leaves.items() if leaf.op == "array"],
        formulas.outputs,
    )
    sides = [[f"{name}[{own[name]}]," for name in group if name in own] for group in groups]
    words = " -> ".join("\n".join(side).rstrip(",") for side in sides).split("\n")
    return [f"# {line.lstrip()}" for line in filled(words, " " * 6)] if axes else []


def cotangent_names(order: Sequence[Node], lets: Mapping[Node, str]) -> dict[Node, str]:
    """Where a `let` is a product, or a sum with one: the factor that its transposes share."""
    products: dict[tuple[Node, Axes], set[str]] = {}
    for node, name in lets.items():
        for term in topological([node], lambda part: part.op != "add"):
            if term.op == "reduce" and term.attr.how == "dot" and term.collapsed == node.collapsed:
                for factor in term.args:
                    products.setdefault((factor, term.collapsed), set()).add(name)
    found: dict[Node, set[str]] = {}
    for node in order:
        if node.op == "reduce" and node.attr.how in ("gated_dot", "steep_dot"):
            seed, factor = node.args
            if owners := products.get((factor, seed.collapsed)):
                found[seed] = found.get(seed, owners) & owners
    return {seed: f"grad_{min(names)}" for seed, names in found.items() if len(names) == 1}


def print_lambda(results: Sequence[Node], params: Sequence[str]) -> str:
    """A function of all of an op's params, giving one value or a tuple of them."""
    printer = _NumPyPrinter({}, lambda _: "")
    names = {name: printer.local_name(name) for name in params}
    statements, codes = printer.statements(
        results, lambda node: names[node.attr[0]] if node.op == "param" else None
    )
    body = codes[0] if len(codes) == 1 else f"({', '.join(codes)})"
    if statements:
        body = f"({', '.join(f'{name} := {code}' for _, name, code in statements)}, {body})[-1]"
    return f"lambda {', '.join(names.values())}: {body}" if names else f"lambda: {body}"


def _annotation(node: Node) -> str:
    return "Array" if node.varies == Varies.PER_ELEMENT else _SCALAR_TYPES[node.kind]


def _returned(entries: Mapping[str, str]) -> list[str]:
    items = [f'"{name}": {code}' for name, code in entries.items()]
    if len(items) <= 1:
        return [f"return {{{''.join(items)}}}"]
    return ["return {", *(f"    {item}," for item in items), "}"]


def _guarded(
    outputs: Mapping[str, Node], steps: Sequence[Statement], entries: Mapping[str, str]
) -> list[str]:
    users: dict[Node, tuple[str, ...]] = {}
    for name, term in outputs.items():
        for node in topological([term]):
            users[node] = (*users.get(node, ()), name)
    tagged = [(users[node], f"{name} = {code}") for node, name, code in steps]
    made_for = {name: users[node] for node, name, _ in steps}
    for name, code in entries.items():
        # What takes no work needs no test of its own.
        is_at_hand = _AT_HAND.fullmatch(code)
        names = made_for.get(is_at_hand[1], tuple(outputs)) if is_at_hand else (name,)
        tagged.append((names, f'found["{name}"] = {code}'))
    # An operand serves at least the outputs that its user does, so this order is still valid.
    rank = {name: index for index, name in enumerate(outputs)}
    tagged.sort(key=lambda item: (-len(item[0]), [rank[name] for name in item[0]]))
    lines = ["found: Arrays = {}"]
    for names, group in itertools.groupby(tagged, key=lambda item: item[0]):
        if len(names) == len(outputs):
            lines += [line for _, line in group]
        else:
            listed = ", ".join(f'"{name}"' for name in names)
            lines.append(f"if need & {{{listed}}}:" if names[1:] else f"if {listed} in need:")
            lines += [f"    {line}" for _, line in group]
    return [*lines, "return found"]
