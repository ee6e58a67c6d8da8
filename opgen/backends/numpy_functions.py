"""Prints programs as NumPy functions, which never mutate an array or branch on its values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opgen.backends.statements import ATOM, UNARY, Printer, Text, formatted
from opgen.derive.recurrences import is_part
from opgen.graph.node import Kind, Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.names import Namer

RESERVED = frozenset(["np", "rt", "special", "dtype", "need", "found", "float", "bool", "int"])
_SCALAR_TYPES = {"float": "float", "wide": "float", "int": "int", "bool": "bool"}
_PYTHON_OPERATORS = frozenset(["add", "sub", "mul", "neg"])


class PythonFunction(NamedTuple):
    arguments: tuple[str, ...]
    """By their names in the record."""
    parameters: tuple[str, ...]
    lines: tuple[str, ...]


class _NumPyPrinter(Printer):
    def __init__(self, lets: Mapping[Node, str], rows: Callable[[Node], str]) -> None:
        super().__init__(Namer(RESERVED), lets)
        self._rows = rows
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
        if is_part(node):
            return Text(f"{operands[0].code}[{node.attr.number}]")
        if node.op == "reduce":
            listed = ", ".join(operand.code for operand in operands)
            return Text(f"{self._rows(node)}.{node.attr.how}({listed})")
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


def _scalar_operation(node: Node, template: str, operands: list[Text]) -> Text:
    """Arithmetic on params stays in Python numbers, which do not widen the arrays they meet."""
    if node.op in ("to_float", "widen", "narrow"):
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


def print_function(
    outputs: Mapping[str, Node],
    arguments: Mapping[Node, str],
    lets: Mapping[Node, str],
    rows: Mapping[Node, str],
    *,
    masked: bool,
) -> PythonFunction:
    """`arguments` names every leaf, and `rows` the object that performs each reduction.

    If `masked`, the function computes only the outputs that its caller needs.
    """
    printer = _NumPyPrinter(lets, lambda node: row_names[rows[node]])
    given = {node: printer.local_name(name) for node, name in arguments.items()}
    row_names = {name: printer.local_name(name) for name in dict.fromkeys(rows.values())}
    statements, results = printer.statements(list(outputs.values()), given.get)
    names = [*arguments.values(), *row_names]
    parameters = [f"{name}: {_annotation(node)}" for node, name in given.items()]
    parameters += [f"{name}: Reducer" for name in row_names.values()]
    if printer.uses_dtype:
        names.append("_dtype")
        parameters.append("dtype: FloatType")
    entries = dict(zip(outputs, results, strict=True))
    if masked and len(outputs) > 1:
        names.append("_need")
        parameters.append("need: Need")
        steps = [(node, f"{name} = {code}") for node, name, code in statements]
        lines = _guarded(outputs, steps, entries)
    else:
        lines = [f"{name} = {code}" for _, name, code in statements] + _returned(entries)
    return PythonFunction(tuple(names), tuple(parameters), tuple(lines))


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
    outputs: Mapping[str, Node], steps: Sequence[tuple[Node, str]], entries: Mapping[str, str]
) -> list[str]:
    users: dict[Node, tuple[str, ...]] = {}
    for name, term in outputs.items():
        for node in topological([term]):
            users[node] = (*users.get(node, ()), name)
    tagged = [(users[node], line) for node, line in steps]
    tagged += [((name,), f'found["{name}"] = {code}') for name, code in entries.items()]
    # An operand serves at least the outputs that its user does, so this order is still valid.
    rank = {name: index for index, name in enumerate(outputs)}
    tagged.sort(key=lambda item: (-len(item[0]), [rank[name] for name in item[0]]))
    lines = ["found: Arrays = {}"]
    for names, group in itertools.groupby(tagged, key=lambda item: item[0]):
        if len(names) == len(outputs):
            lines += [line for _, line in group]
        else:
            lines.append("if " + " or ".join(f'"{name}" in need' for name in names) + ":")
            lines += [f"    {line}" for _, line in group]
    return [*lines, "return found"]
