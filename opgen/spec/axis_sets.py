"""The rules under `axes`: sets of axes that depend on a call's ranks and params."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opgen.graph.axes import Axes
from opgen.spec.declaration import Input, Param
from opgen.spec.names import Names
from opgen.spec.syntax import Expr

Rule = tuple[Any, ...]
_USAGE = (
    "Write `aligned(input, axis)`, `others(axes)`, `stretched(shape)`, numbers, axis params, "
    "or `a if axis is None else b`."
)


class RuleReader:
    def __init__(self, inputs: Sequence[Input], params: Sequence[Param], names: Names) -> None:
        self._names = names
        self._inputs = [declared.name for declared in inputs if not declared.optional]
        self._axis_params = [param.name for param in params if param.type == "axis"]
        self._shapes = [param.name for param in params if param.type == "shape"]

    def rule(self, expr: Expr, earlier: Collection[str]) -> Rule:
        """`earlier` are the sets that it may use."""
        match expr.form, None if expr.keywords else expr.value, expr.args:
            case "call", "aligned", (array, start):
                name = self._name(array, self._inputs, "a required input")
                return ("aligned", name, self._axis(start, ()))
            case "call", "others", (axes,):
                return ("others", self.rule(axes, earlier))
            case "call", "stretched", (shape,):
                return ("stretched", self._name(shape, self._shapes, "a shape param"))
            case "if", _, (test, taken, otherwise) if _tests_for_none(test):
                param = self._name(test.args[0], self._axis_params, "an axis param")
                sides = [self.rule(side, earlier) for side in (taken, otherwise)]
                return ("if_none", param, *(sides if test.value == ("is",) else sides[::-1]))
            case "tuple", _, items:
                return ("listed", *(self._axis(item, earlier) for item in items))
        return ("listed", self._axis(expr, earlier))

    def _axis(self, expr: Expr, sets: Collection[str]) -> int | str:
        if expr.form == "name":
            what = "an axis param or an earlier set" if sets else "an axis param"
            return self._name(expr, [*self._axis_params, *sets], what)
        if expr.form == "whole":
            return int(expr.value)
        if (expr.form, expr.value) == ("unary", "neg") and expr.args[0].form == "whole":
            return -int(expr.args[0].value)
        raise expr.problem("this is not a set of axes", _USAGE)

    def _name(self, expr: Expr, known: Collection[str], what: str) -> str:
        name = self._names.resolve(expr.value) if expr.form == "name" else None
        if name is None or name not in known:
            raise expr.problem(f"{what} is needed here")
        return name


def _tests_for_none(test: Expr) -> bool:
    if test.form != "compare" or test.value not in (("is",), ("is not",)):
        return False
    return test.args[1].form == "literal" and test.args[1].value is None


def complements(name: str, rules: Mapping[str, Rule]) -> Axes:
    """The sets that are certain to share no axis with the set or axis param `name`."""
    found = {other for other, rule in rules.items() if rule == ("others", ("listed", name))}
    match rules.get(name):
        case ("others", ("listed", str(other))):
            found.add(other)
    return frozenset(found)
