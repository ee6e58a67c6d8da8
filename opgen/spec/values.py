"""What a part of a formula can stand for while it is lowered. Only nodes reach the graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opgen.graph.axes import Axes
from opgen.graph.node import FALSE, TRUE, Node
from opgen.spec.constants import from_python
from opgen.spec.syntax import Expr


@dataclass(frozen=True)
class Missing:
    """`None`, or the optional argument `name` where it is not given."""

    name: str = ""


@dataclass(frozen=True)
class Text:
    """Quoted text, or the value of the param `name`."""

    text: str
    name: str = ""


@dataclass(frozen=True)
class AxisSet:
    """A named axis, `...`, or an axis param."""

    axes: Axes
    value: Callable[[], Node] | None = None
    """What its name means as a number."""


@dataclass(frozen=True)
class Several:
    """A variadic input, outside `total`."""

    name: str
    members: tuple[Node, ...]


Meaning = Node | Missing | Text | AxisSet | Several | tuple[Any, ...]


def meaning_of(value: Any, name: str = "") -> Meaning:
    """The meaning of a literal, or of the value of the choice or bool param `name`."""
    if value is None:
        return Missing(name)
    if isinstance(value, bool):
        return TRUE if value else FALSE
    return Text(value, name) if isinstance(value, str) else from_python(value)


def can_match_statically(a: Meaning, b: Meaning) -> bool:
    """Whether `is_same` settles `a == b`."""
    if isinstance(a, Missing) or isinstance(b, Missing):
        return True
    if isinstance(a, Text) or isinstance(b, Text):
        return all(isinstance(m, Text) or (isinstance(m, Node) and not m.varies) for m in (a, b))
    return a in (TRUE, FALSE) and b in (TRUE, FALSE)


def is_same(a: Meaning, b: Meaning) -> bool:
    if isinstance(a, Text) and isinstance(b, Text):
        return a.text == b.text
    return a is b or (isinstance(a, Missing) and isinstance(b, Missing))


def as_node(meaning: Meaning, expr: Expr) -> Node:
    match meaning:
        case Node():
            return meaning
        case Missing(name) if name:
            advice = f"Test it first, as in `a if {name} is None else b`."
            raise expr.problem(f"`{name}` is optional, and is used where it may be None", advice)
        case Missing():
            raise expr.problem("`None` is not a number")
        case Text(text, name) if name:
            advice = f'Test it, as in `{name} == "{text}"`, or make its default a number or `true`.'
            raise expr.problem(f"`{name}` is a choice, not a number or a condition", advice)
        case Text():
            raise expr.problem("text can only be compared with a choice")
        case Several(name):
            advice = f"Use it inside `total(...)`, as in `total({name}**2)`."
            raise expr.problem(f"`{name}` is several arrays, where one is needed", advice)
        case AxisSet(_, value) if value:
            return value()
        case AxisSet():
            raise expr.problem("an axis is not a number", "For its length, write `len(axis)`.")
    advice = "Pick one with `[0]`, or name them with a `let` key `a, b`. A decimal point is `.`."
    raise expr.problem(f"this is {len(meaning)} values, where one is needed", advice)


def as_condition(meaning: Meaning, expr: Expr) -> Node:
    node = as_node(meaning, expr)
    if node.kind != "bool":
        advice = "Compare it, as in `x != 0`. Beside `&`, `|` and `~`, write `(x > 0) & (x < 1)`."
        raise expr.problem("this is a number, where a condition is needed", advice)
    return node


def nodes_in(meaning: object) -> list[Node]:
    if isinstance(meaning, tuple):
        return [node for item in meaning for node in nodes_in(item)]
    return [meaning] if isinstance(meaning, Node) else []
