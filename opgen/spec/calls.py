"""Inlining: a call to an op becomes a copy of that op's graph over the caller's arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, Axis, covers, union
from opgen.graph.indexing import length
from opgen.graph.node import (
    REDUCTIONS,
    RUNNING,
    Node,
    Varies,
    as_bool,
    as_float,
    is_whole,
)
from opgen.graph.walk import rebuild, topological, with_axes
from opgen.spec import frame
from opgen.spec.declaration import ELLIPSIS, TRAIN, Declaration, Draw, Input, InputForm, Param
from opgen.spec.draws import over_params
from opgen.spec.functions import bind, one_axis
from opgen.spec.positions import position_along
from opgen.spec.problems import listed
from opgen.spec.scope import Scope
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, Missing, as_node, is_same, meaning_of
from opgen.spec.written import WrittenOp


@dataclass(frozen=True)
class Callee:
    written: WrittenOp
    declaration: Declaration


def inline(scope: Scope, call: Expr, callee: Callee, adopt: Callable[[Draw], Node]) -> Meaning:
    """`adopt` makes a draw of the callee one of the caller's, and returns its leaf."""
    return _Call(scope, call, callee).inline(adopt)


class _Call:
    def __init__(self, scope: Scope, call: Expr, callee: Callee) -> None:
        self.scope, self.call = scope, call
        self.op, self.written = callee.declaration, callee.written
        self.when: dict[str, Any] = {TRAIN: scope.training}
        self.arguments: dict[str, Node] = {}
        self.axis_params: dict[Axis, Axes] = {}
        self.copies: dict[Node, Node] = {}

    def inline(self, adopt: Callable[[Draw], Node]) -> Meaning:
        op = self.op
        if self.written.axes.is_used:
            raise self.call.problem(f"a formula cannot call `{op.name}`, which uses subscripts")
        bound = bind(self.call, op.order, 0)
        required = [declared.name for declared in op.inputs if not declared.optional]
        required += [param.name for param in op.params if param.required]
        if missing := [name for name in op.order if name in required and name not in bound]:
            usage = f"The call is `{self.call.value}({', '.join(op.order)})`."
            raise self.call.problem(f"`{self.call.value}` needs {listed(missing)}", usage)
        for param in op.params:
            self._param(param, bound.get(param.name))
        for declared in op.inputs:
            self._input(declared, bound.get(declared.name))
        variant = next(v for v in op.variants if v.when.items() <= self.when.items())
        self.copies = {variant.leaves[name]: node for name, node in self.arguments.items()}
        for draw in op.draws:
            if draw.name in variant.leaves:
                p, shift, scale = (
                    over_params(node, self.call)
                    for node in self._copy([draw.p, draw.shift, draw.scale])
                )
                text = f"{draw.text} in {op.name}"
                own = replace(draw, p=p, shift=shift, scale=scale, text=text)
                self.copies[variant.leaves[draw.name]] = adopt(own)
        outputs = self._copy(list(variant.outputs))
        conditions = self._copy(list(variant.domain)) + self._ranges(bound)
        self.scope.call_domains.append((outputs, conditions))
        self.scope.required += self._copy(list(variant.required))
        self.scope.dropped.counted += [
            (self._copy([operand])[0], axis)
            for operand, axis in variant.counted
            if type(axis) is int
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _param(self, param: Param, expr: Expr | None) -> None:
        if param.type == "axis":
            axes = self._default_axes(param.default) if expr is None else self.scope.axes(expr)
            self.axis_params[param.name] = axes
        elif param.type in ("choice", "bool"):
            self.when[param.name] = param.default if expr is None else self._choice(param, expr)
        else:
            default = self.written.exact_defaults.get(param.name, Missing())
            meaning = default if expr is None else self.scope.meaning(expr)
            self.when[param.name] = not (param.optional and isinstance(meaning, Missing))
            if self.when[param.name]:
                self.arguments[param.name] = self._scalar(param, meaning, expr or self.call)

    def _default_axes(self, default: int | tuple[int, ...] | None) -> Axes:
        if default is None:
            return ALL_AXES
        numbers = default if isinstance(default, tuple) else (default,)
        return NO_AXES.union(*(self.scope.numbered_axis(axis, self.call) for axis in numbers))

    def _choice(self, param: Param, expr: Expr) -> Any:
        meaning, choices = self.scope.meaning(expr), param.choices or (True, False)
        for choice in choices:
            if is_same(meaning, meaning_of(choice)):
                return choice
        message = f"`{param.name}` of `{self.op.name}` must be one of {listed(choices)}"
        raise expr.problem(message, "Pass a literal, or a param with those choices.")

    def _scalar(self, param: Param, meaning: Meaning, expr: Expr) -> Node:
        node, what = as_node(meaning, expr), f"`{param.name}` of `{self.op.name}`"
        if node.varies == Varies.PER_ELEMENT:
            raise expr.problem(f"{what} is a param, so it cannot vary per element")
        if param.type == "int" and node.kind != "int" and not is_whole(node):
            raise expr.problem(f"{what} must be an int")
        return node if param.type == "int" else as_float(node)

    def _input(self, declared: Input, expr: Expr | None) -> None:
        meaning = Missing() if expr is None else self.scope.meaning(expr)
        if expr is None or (declared.optional and isinstance(meaning, Missing)):
            self.when[declared.name] = None
            return
        if declared.count:
            if not isinstance(meaning, tuple) or len(meaning) != declared.count:
                what = f"`{declared.name}` of `{self.op.name}`"
                raise expr.problem(f"{what} must be a list of {declared.count} arrays")
            self.when[declared.name] = "float"
            for member, item in zip(declared.members, meaning, strict=True):
                self.arguments[member] = as_float(as_node(item, expr))
            return
        node, forms = as_node(meaning, expr), {form.kind: form for form in declared.forms}
        kinds = [node.kind, "int" if is_whole(node) else "float", "bool"]
        form = next((form for kind in kinds for form in forms.values() if form.kind == kind), None)
        if form is None:
            raise expr.problem(f"`{declared.name}` of `{self.op.name}` must be an int")
        self._check_alignment(declared.name, form, node, expr)
        self.when[declared.name] = form.kind
        convert = {"float": as_float, "bool": as_bool}.get(form.kind)
        self.arguments[declared.name] = convert(node) if convert else node

    def _check_alignment(self, name: str, form: InputForm, node: Node, expr: Expr) -> None:
        """Arrays with undeclared axes line up from the back, which may not be what is meant."""
        if not form.axes or node.varies != Varies.PER_ELEMENT:
            return
        if not frame.has_named_axes(form, self.written.axis_params):
            aligned = node.collapsed != NO_AXES or self.axis_params[form.axes[0]] == ALL_AXES
            aligned |= any(
                other.axes and frozenset(other.axes) == self.axis_params[form.axes[0]]
                for declared in self.scope.op.inputs
                for other in declared.forms
            )
        elif self.op.frame[-len(form.axes) :] == form.axes:
            return
        else:
            lacking = frozenset(self.op.frame) - frozenset(form.axes) - {ELLIPSIS}
            aligned = covers(node.collapsed, self._axes(lacking))
        if not aligned:
            kind = f"{form.kind}[{', '.join(form.axes)}]"
            message = f"`{name}` of `{self.op.name}` is `{kind}`, and this may have other axes"
            raise expr.problem(message, "Name the axes of this op's inputs in the same way.")

    def _ranges(self, bound: dict[str, Expr]) -> list[Node]:
        """A range is checked now if its arguments are constants, and else joins the domain."""
        conditions = []
        absent = {
            param.leaf
            for param in self.op.params
            if param.optional and param.name not in self.arguments
        }
        for param in self.op.params:
            if param.range is None or param.name not in self.arguments:
                continue
            if absent.isdisjoint(topological([param.range])):
                (condition,) = self._copy([param.range])
                if condition.varies != Varies.NEVER:
                    conditions.append(condition)
                elif not self.scope.constants.value(condition):
                    message = f"`{param.name}` of `{self.op.name}` must satisfy {param.range_text}"
                    raise bound.get(param.name, self.call).problem(message)
        return conditions

    def _copy(self, roots: list[Node]) -> list[Node]:
        copies = self.copies
        for node in topological(roots, stop=copies.__contains__):
            if node in copies:
                continue
            args = [copies[arg] for arg in node.args]
            if node.op in (*REDUCTIONS, *RUNNING, "size"):
                axes = self.scope.op.axes.along(args[0], self._axes(node.attr))
                if node.op == "pick" and (len(axes) != 1 or axes == ALL_AXES):
                    raise self.call.problem(f"`{self.op.name}` picks along exactly one axis")
                axes = one_axis(axes, self.call) if node.op in RUNNING else axes
                copies[node] = with_axes(node, args, lambda _, axes=axes: axes, self._axes)  # type: ignore[misc]
            elif node.op == "position":
                copies[node] = position_along(self.scope, self._axes(node.attr[0]), self.call)
            elif node.op == "length":
                copies[node] = length(self._axes(node.attr))
            else:
                copies[node] = rebuild(node, args)
                self.scope.constants.check([copies[node]], self.call)
        return [copies[root] for root in roots]

    def _axes(self, axes: Axes) -> Axes:
        mapped = NO_AXES
        for axis in axes:
            mapped = union(mapped, self._axis(axis))
        return mapped

    def _axis(self, axis: Axis) -> Axes:
        if axis is None:
            return ALL_AXES
        if axis in self.axis_params:
            return self.axis_params[axis]
        if axis == ELLIPSIS:
            return self._middle_axes()
        number = axis if isinstance(axis, int) else frame.number_of(axis, self.op.frame)
        return self.scope.numbered_axis(number, self.call)

    def _middle_axes(self) -> Axes:
        """The caller's names for the axes that the callee's `...` stands for."""
        theirs, ours = self.op.frame, self.scope.op.axes.counted
        start = theirs.index(ELLIPSIS)
        middle = ours[start : len(ours) - (len(theirs) - start - 1)]
        if not middle or (ELLIPSIS in ours and ELLIPSIS not in middle):
            message = f"`{self.op.name}` reduces the `...` of `[{', '.join(theirs)}]`"
            raise self.call.problem(message, "Name the axes of this op's inputs in the same way.")
        return frozenset(middle)
