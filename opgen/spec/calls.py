"""Inlining: a call to an op becomes a copy of that op's graph over the caller's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, Axis, common, covers, union
from opgen.graph.indexing import previous
from opgen.graph.node import (
    ONE,
    REDUCTIONS,
    RUNNING,
    ZERO,
    Node,
    Varies,
    as_bool,
    as_float,
    is_whole,
    position,
)
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.products import STRUCTURAL
from opgen.graph.walk import rebuild, topological, with_axes
from opgen.spec import frame
from opgen.spec.called_axes import CalledAxes
from opgen.spec.called_sets import CalledSets
from opgen.spec.declaration import (
    ELLIPSIS,
    TRAIN,
    Declaration,
    Draw,
    Input,
    InputForm,
    Param,
    Variant,
)
from opgen.spec.draws import over_params
from opgen.spec.functions import bind, one_axis
from opgen.spec.indices import is_whole_valued
from opgen.spec.problems import listed
from opgen.spec.products import in_frame
from opgen.spec.scope import Scope
from opgen.spec.subscripts import along_first_axis
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, Missing, as_node, is_same, meaning_of
from opgen.spec.written import WrittenOp


@dataclass(frozen=True)
class Callee:
    written: WrittenOp
    declaration: Declaration
    cell: Callee | None = None
    """If it is a scan."""


def inline(scope: Scope, call: Expr, callee: Callee, adopt: Callable[[Draw], Node]) -> Meaning:
    """`adopt` makes a draw of the callee one of the caller's, and returns its leaf."""
    variadic = callee.declaration.variadic
    if variadic and variadic.separate and len(call.args) > 1:
        sites = (scope.op.site(call, x, args=(x,)) for x in call.args)
        return tuple(inline(scope, site, callee, adopt) for site in sites)
    inlined = Call(scope, call, callee)
    outputs = inlined.outputs(adopt)
    for name, value in inlined.updates.items():
        update(scope, call, name, inlined.passed[name], value)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def update(scope: Scope, call: Expr, name: str, argument: Meaning, value: Node) -> None:
    """Gives the caller's input, which was passed as `name`, its next value."""
    own = (given.name for given in scope.op.arrays if given.const)
    is_held = isinstance(argument, Node) and argument.op == "stop_gradient"
    leaf = argument.args[0] if isinstance(argument, Node) and is_held else ZERO
    if leaf.op != "array" or leaf.attr.name not in own:
        message = f"`{call.value}` updates `{name}` in place"
        raise call.problem(message, "Pass an input that has `const: true`.")
    if scope.updates.setdefault(leaf.attr.name, value) is not value:
        raise call.problem(f"`{leaf.attr.name}` is updated twice")


def is_training(scope: Scope, call: Expr) -> bool:
    """A call has its caller's mode, unless it says `train=`."""
    if (written := call.keywords.get(TRAIN)) is None:
        return scope.training
    for mode in (True, False):
        if is_same(scope.meaning(written), meaning_of(mode)):
            return mode
    raise written.problem("`train` must be True, False or a bool param")


class Call:
    def __init__(self, scope: Scope, call: Expr, callee: Callee) -> None:
        self.scope, self.call = scope, call
        self.given: dict[str, Meaning] = {}
        """Inputs that have these values, and not those written."""
        self.updates: dict[str, Node] = {}
        """By the callee's names."""
        self.op, self.written = callee.declaration, callee.written
        self.when: dict[str, Any] = {TRAIN: is_training(scope, call)}
        self.arguments: dict[str, Node] = {}
        self.passed: dict[str, Node] = {}
        """The arrays among them, before any is moved to the callee's axes."""
        self.axis_params: dict[Axis, Axes] = {}
        self.copies: dict[Node, Node] = {}
        self.binding: CalledAxes | None = None
        """None if the callee's axes are the frame's, counted from its ends."""
        self.operand = ZERO
        """The argument with the most axes, which are those that the callee's numbers count."""
        self.number = scope.fresh()

    def outputs(self, adopt: Callable[[Draw], Node]) -> list[Node]:
        op, scope = self.op, self.scope
        variant = self._bind(bound := self.bound())
        for draw in op.draws:
            if draw.name in variant.leaves:
                self.copies[variant.leaves[draw.name]] = adopt(self._draw(draw))
        outputs = self._copy(list(variant.outputs))
        outputs = self.binding.results(outputs) if self.binding else outputs
        conditions = self._copy(list(variant.domain)) + self._ranges(bound)
        scope.call_domains.append((outputs, conditions))
        scope.required += self._copy(list(variant.required))
        scope.subscripts |= {
            self._copy([node])[0]: f"{label} in {op.name}"
            for node, label in variant.subscripts.items()
        }
        for inputs, axis in (pair for pair in variant.counted if not isinstance(pair[1], str)):
            scope.layouts.counted += [(y, self._copy([inputs])[0], axis) for y in outputs]
        scope.layouts.step.reduces |= any(output.collapsed for output in variant.outputs)
        for name, node in variant.updates.items():
            (value,) = self._copy([node])
            self.updates[name] = self.binding.updated(name, value) if self.binding else value
        return outputs

    def bound(self) -> dict[str, Expr]:
        op, order = self.op, self.op.order
        if op.variadic:
            order = (*(declared.name for declared in op.inputs), *(p.name for p in op.params))
        own = {k: v for k, v in self.call.keywords.items() if k != TRAIN or TRAIN in order}
        bound = bind(replace(self.call, keywords=own), order, 0)
        required = [declared.name for declared in op.inputs if not declared.optional]
        required += [p.name for p in op.params if p.required and p.type != "dtype"]
        if missing := [name for name in order if name in required and name not in bound]:
            usage = f"The call is `{self.call.value}({', '.join(order)})`."
            raise self.call.problem(f"`{self.call.value}` needs {listed(missing)}", usage)
        return bound

    def _bind(self, bound: dict[str, Expr]) -> Variant:
        op, scope, written = self.op, self.scope, self.written
        # A comprehension would take one more frame for each call within a call.
        forms = {}
        for declared in op.inputs:
            forms[declared.name] = self._input(declared, bound.get(declared.name))
        arrays = self.passed = dict(self.arguments)
        self.operand = max(arrays.values(), key=lambda x: len(scope.orders.of(x)), default=ZERO)
        for param in op.params:
            self._param(param, bound.get(param.name))
        variant = next(v for v in op.variants if v.when.items() <= self.when.items())
        if op.axis_sets:
            CalledSets(scope, self.call, arrays, bound, self.axis_params).bind(op)
        has_own = written.axes.is_used or written.lengths or not written.numbers_axes
        if has_own or (op.frame and scope.op.axes.is_named):
            self.binding = CalledAxes(scope, self.call, op, variant)
            given = {p.name: p.default for p in op.params} | bound
            self.arguments |= self.binding.bind(arrays, bound, given)
        for name, form in forms.items():
            if form and not (self.binding and frame.has_named_axes(form, written.axis_params)):
                self._check_alignment(name, form, arrays[name], bound[name])
        self.copies = {variant.leaves[name]: node for name, node in self.arguments.items()}
        if self.binding:
            self.binding.require_lengths(self._copy)
        return variant

    def _draw(self, draw: Draw) -> Draw:
        p, shift, scale = (
            over_params(node, self.call) for node in self._copy([draw.p, draw.shift, draw.scale])
        )
        axes = None
        if self.binding:
            axes = self.binding.drawn(draw.axes)
        elif self.scope.op.axes.is_named:
            axes = frame.merge([self.scope.orders.of(x) for x in self.arguments.values()])
        text = f"{draw.text} in {self.op.name}"
        return replace(draw, p=p, shift=shift, scale=scale, text=text, axes=axes)

    def _param(self, param: Param, expr: Expr | None) -> None:
        if param.type == "axis":
            self.axis_params[param.name] = (
                self._default_axes(param.default)
                if expr is None
                else self.scope.axes(expr, self.operand)
            )
        elif param.type in ("choice", "bool"):
            self.when[param.name] = param.default if expr is None else self._choice(param, expr)
        elif param.type not in ("dtype", "shape"):
            default = self.written.exact_defaults.get(param.name, Missing())
            meaning = default if expr is None else self.scope.meaning(expr)
            self.when[param.name] = not (param.optional and isinstance(meaning, Missing))
            if self.when[param.name]:
                self.arguments[param.name] = self._scalar(param, meaning, expr or self.call)

    def _default_axes(self, default: int | tuple[int, ...] | None) -> Axes:
        if default is None:
            return ALL_AXES
        return self._axes(frozenset(default if isinstance(default, tuple) else (default,)))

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

    def _input(self, declared: Input, expr: Expr | None) -> InputForm | None:
        meaning = self.given.get(declared.name, Missing())
        if expr is not None and declared.name not in self.given:
            meaning = self.scope.meaning(expr)
        if expr is None or (declared.optional and isinstance(meaning, Missing)):
            self.when[declared.name] = None
            return None
        if declared.count:
            if isinstance(meaning, Node) and meaning.varies == Varies.PER_ELEMENT:
                meaning = along_first_axis(self.scope, meaning, declared.count, expr)
            if not isinstance(meaning, tuple) or len(meaning) != declared.count:
                what = f"`{declared.name}` of `{self.op.name}`"
                raise expr.problem(f"{what} must be a list of {declared.count} arrays")
            self.when[declared.name] = "float"
            for member, item in zip(declared.members, meaning, strict=True):
                self.arguments[member] = as_float(as_node(self.given.get(member, item), expr))
            return None
        node, forms = as_node(meaning, expr), {form.kind: form for form in declared.forms}
        kinds = [node.kind, "int" if is_whole(node) else "float", "bool"]
        kinds += ["int"] * is_whole_valued(node)
        form = next((form for kind in kinds for form in forms.values() if form.kind == kind), None)
        if form is None:
            raise expr.problem(f"`{declared.name}` of `{self.op.name}` must be an int")
        self.when[declared.name] = form.kind
        convert = {"float": as_float, "bool": as_bool}.get(form.kind)
        self.arguments[declared.name] = convert(node) if convert else node
        return form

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
            if self.op.leaves_frame and self.scope.op.frame and node.op not in PRIMITIVES and args:
                # Its numbers count the axes of each operand.
                self.operand = args[0]
            self.scope.layouts.step.rearranges |= node.op in STRUCTURAL
            if node.op in STRUCTURAL and self._is_in_frame:
                copies[node] = in_frame(self.scope, node, args, self.call)
            elif node.op in (*REDUCTIONS, *RUNNING, "size"):
                axes = self.scope.op.axes.along(args[0], self._axes(node.attr))
                if not axes:
                    copies[node] = ONE if node.op == "size" else args[0]
                    continue
                if node.op == "pick" and (len(axes) != 1 or axes == ALL_AXES):
                    raise self.call.problem(f"`{self.op.name}` picks along exactly one axis")
                axes = one_axis(axes, self.call) if node.op in RUNNING else axes
                copies[node] = with_axes(node, args, lambda _, axes=axes: axes, self._axes)  # type: ignore[misc]
            elif node.op == "position":
                axes = one_axis(self._own(node.attr[0]), self.call)
                copies[node] = position(axes, self._lacking(node.attr[1]) - axes)
            elif node.op == "previous":
                name, lacking = node.attr
                copies[node] = previous(f"{name} {self.number}", self._lacking(lacking))
            elif node.op in ("length", "load", "spread", "scan", "axes"):
                copies[node] = with_axes(node, args, self._own, self._lacking)
            else:
                copies[node] = rebuild(node, args)
                self.scope.constants.check([copies[node]], self.call)
        return [copies[root] for root in roots]

    @property
    def _is_in_frame(self) -> bool:
        caller = self.scope.op
        along = {a for given in caller.inputs for form in given.forms for a in form.axes or ()}
        return not caller.leaves_frame and bool(caller.frame or caller.axis_sets or along)

    def _own(self, axes: Axes) -> Axes:
        mapped = self._axes(axes)
        is_bound = self.binding and axes <= {*self.op.frame}
        return mapped if is_bound else self.scope.op.axes.along(self.operand, mapped)

    def _lacking(self, axes: Axes) -> Axes:
        """The axes that a state or a repeated value lacks here."""
        if self.binding is None or None in axes:
            lacking = functools.reduce(common, (x.collapsed for x in self.arguments.values()))
            return union(lacking, self._axes(axes))
        own = self.binding.mapped(axis for axis in self.op.frame if axis not in axes)
        return frozenset(self.scope.op.frame).difference(own, self.binding.batch)

    def _axes(self, axes: Axes) -> Axes:
        mapped = NO_AXES
        for axis in axes:
            mapped = union(mapped, self._axis(axis))
        return mapped

    def _axis(self, axis: Axis) -> Axes:
        if self.binding and axis in self.op.frame:
            return frozenset(self.binding.mapped([str(axis)]))
        if axis is None:
            is_batched = self.binding and self.binding.batch
            return self._axes(frozenset(self.op.frame)) if is_batched else ALL_AXES
        if axis in self.axis_params:
            return self.axis_params[axis]
        if axis == ELLIPSIS:
            return self._middle_axes()
        number = axis if isinstance(axis, int) else frame.number_of(axis, self.op.frame)
        return self.scope.numbered_axis(number, self.call, self.operand)

    def _middle_axes(self) -> Axes:
        """The caller's names for the axes that the callee's `...` stands for."""
        theirs, ours = self.op.frame, self.scope.op.axes.counted
        start = theirs.index(ELLIPSIS)
        middle = ours[start : len(ours) - (len(theirs) - start - 1)]
        if not middle or (ELLIPSIS in ours and ELLIPSIS not in middle):
            message = f"`{self.op.name}` reduces the `...` of `[{', '.join(theirs)}]`"
            raise self.call.problem(message, "Name the axes of this op's inputs in the same way.")
        return frozenset(middle)
