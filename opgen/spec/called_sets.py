"""The sets under a called op's `axes`, as axes of its caller.

Where the caller names its axes, a set is some of those. Otherwise it takes on the set's rule, and
an input that it passes for one along the set lies along it too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, Axis, ordered
from opgen.graph.node import Node, Varies, is_whole
from opgen.graph.walk import arrays_in
from opgen.spec.axis_sets import Rule
from opgen.spec.declaration import Declaration, Input
from opgen.spec.new_axes import AxesChanged
from opgen.spec.scope import Scope
from opgen.spec.subscripts import items_of
from opgen.spec.syntax import Expr


class CalledSets:
    def __init__(
        self,
        scope: Scope,
        call: Expr,
        arguments: Mapping[str, Node],
        written: Mapping[str, Expr],
        known: dict[Axis, Axes],
    ) -> None:
        """`known` has the callee's axis params, and gets its sets."""
        self._scope, self._call, self._known = scope, call, known
        self._arguments, self._written = arguments, written

    def bind(self, op: Declaration) -> None:
        caller = self._scope.op
        along = {a for i in caller.inputs for form in i.forms for a in form.axes or ()}
        by_name = caller.frame and not caller.axes.is_implicit and along <= {*caller.frame}
        for name, rule in op.axis_sets.items():
            self._known[name] = self._named(rule) if by_name else self._adopted(name, rule)
        for declared in () if by_name else op.inputs:
            (name, *_) = declared.forms[0].axes or ("",)
            if name in op.axis_sets and (source := self._source(declared.name)) is not None:
                self._lay_along(source, self._known[name])

    def _named(self, rule: Rule) -> Axes:
        present = self._scope.orders.of
        match rule:
            case ("aligned", name, _):
                return frozenset(present(self._arguments[name]))
            case ("others", inner):
                if (taken := self._named(inner)) == ALL_AXES:
                    return NO_AXES
                return frozenset(a for x in self._arguments.values() for a in present(x)) - taken
            case ("stretched", param):
                return self._named(self._stretched(param))
            case ("if_none", param, absent, given):
                return self._named(absent if self._known[param] == ALL_AXES else given)
        operand = max(self._arguments.values(), key=lambda node: len(present(node)))
        return NO_AXES.union(
            *(
                self._known[item]
                if isinstance(item, str)
                else self._scope.numbered_axis(item, self._call, operand)
                for item in rule[1:]
            )
        )

    def _adopted(self, name: str, rule: Rule) -> Axes:
        caller, own = self._scope.op, self._translated(rule)
        if own not in caller.axis_sets.values():
            source = self._source(own[1], by_name=True) if own[0] == "aligned" else None
            if source is not None and (axes := source.forms[0].axes):
                return frozenset(axes)
            if own[0] == "listed":
                return frozenset(own[1:])
            while not caller.names.is_free(name) or name in (*caller.axis_sets, *caller.frame):
                name += "_"
            caller.axis_sets[name] = own
            raise AxesChanged
        return frozenset([next(name for name, known in caller.axis_sets.items() if known == own)])

    def _translated(self, rule: Rule) -> Rule:
        match rule:
            case ("aligned", name, start):
                if self._arguments[name].varies != Varies.PER_ELEMENT:
                    return ("listed",)
                source, first = self._source(name), self._items([start])
                if source is None or source.optional or len(first) != 1 or None in first:
                    message = f"`{self._call.value}` lines up `{name}` by its number of axes"
                    raise self._written[name].problem(message, "Name the axes of this op's inputs.")
                return ("aligned", source.name, *first)
            case ("others", inner):
                return ("others", self._translated(inner))
            case ("stretched", param):
                return self._stretched(param)
            case ("if_none", param, absent, given):
                axis, *others = self._items([param])
                if isinstance(axis, str) and not others and axis not in self._scope.op.axis_sets:
                    return ("if_none", axis, self._translated(absent), self._translated(given))
                return self._translated(absent if axis is None else given)
        items = self._items(rule[1:])
        return ("others", ("listed",)) if None in items else ("listed", *items)

    def _items(self, items: Any) -> list[Axis]:
        known = self._known
        return [a for item in items for a in (ordered(known[item]) if item in known else [item])]

    def _stretched(self, param: str) -> Rule:
        written, caller = self._written.get(param, self._call), self._scope.op
        name = caller.names.resolve(written.value) if written.form == "name" else None
        if any(p.name == name and p.type == "shape" for p in caller.params) and not caller.frame:
            return ("stretched", name)
        extents = [self._scope.node(item) for item in items_of(written) if param in self._written]
        if param not in self._written or not all(map(is_whole, extents)):
            raise written.problem(f"`{param}` must be a shape param, or a tuple of whole numbers")
        return ("others", ("listed", *(~n for n, e in enumerate(extents[::-1]) if e.attr != 1)))

    def _source(self, name: str, *, by_name: bool = False) -> Input | None:
        """The caller's one input behind an argument."""
        if not by_name:
            arrays = arrays_in(self._arguments[name]) if name in self._arguments else []
            name = arrays[0].attr.name if len(arrays) == 1 else ""
        return next((given for given in self._scope.op.inputs if given.name == name), None)

    def _lay_along(self, source: Input, axes: Axes) -> None:
        caller = self._scope.op
        if source.forms[0].axes is None and len(axes) == 1 and axes <= {*caller.axis_params}:
            forms = tuple(replace(form, axes=tuple(map(str, axes))) for form in source.forms)
            caller.inputs[caller.inputs.index(source)] = replace(source, forms=forms)
            raise AxesChanged
