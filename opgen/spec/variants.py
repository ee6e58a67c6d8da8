"""A written op to its declaration: the formulas are lowered once per setting of its selectors."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from opgen.graph import custom
from opgen.graph.axes import common, covers
from opgen.graph.node import REDUCTIONS, TRUE, Node, Varies, apply, array, as_bool, as_float, make
from opgen.graph.walk import reduced_axes, result, substitute, topological
from opgen.spec import frame, limits, subscripts
from opgen.spec.assigning import assigned
from opgen.spec.called_layers import LayersCall
from opgen.spec.called_scans import inline_scan
from opgen.spec.calls import Callee, inline
from opgen.spec.constants import Constants, from_python
from opgen.spec.declaration import TRAIN, Declaration, Draw, Example, Param, Variant
from opgen.spec.draws import lower_draw
from opgen.spec.examples import read_example
from opgen.spec.frame import Frame
from opgen.spec.functions import needless_keepdims
from opgen.spec.indices import is_whole_valued
from opgen.spec.new_axes import AxesChanged
from opgen.spec.orders import BLANK
from opgen.spec.placing import held_by, lacked_by, placed
from opgen.spec.problems import AlreadyReported, PastALimit, Problem, Problems
from opgen.spec.products import leaves_frame, require_frame_for_recurrences
from opgen.spec.scope import Scope
from opgen.spec.syntax import KEEPDIMS, Expr
from opgen.spec.values import AxisSet, Meaning, Missing, Several, as_condition, as_node, meaning_of
from opgen.spec.variadic import for_each_member
from opgen.spec.vocabulary import BUILT_IN
from opgen.spec.written import Formula, WrittenOp


def selectors(op: WrittenOp, reads_train: bool) -> dict[str, list[Any]]:
    """The values of each key of `Variant.when`, the default first."""
    found: dict[str, list[Any]] = {}
    for declared in op.inputs:
        if declared.optional or len(declared.forms) > 1:
            found[declared.name] = [None] * declared.optional + [f.kind for f in declared.forms]
    for param in op.params:
        if param.type in ("choice", "bool"):
            values = param.choices or (False, True)
            found[param.name] = sorted(values, key=lambda value: value != param.default)
        elif param.optional:
            found[param.name] = [False, True]
    return found | ({TRAIN: [True, False]} if reads_train and TRAIN not in found else {})


def declare(
    op: WrittenOp,
    settings: dict[str, list[Any]],
    callees: Mapping[Expr, Callee | None],
    source: str,
    problems: Problems,
) -> Declaration | None:
    """None if the op has errors. A callee is None if it has errors of its own."""
    before = problems.count
    while True:
        with contextlib.suppress(AxesChanged):
            op.axes.lengths.clear()
            lowering = _Lowering(op, callees, problems)
            params = tuple(lowering.with_range(param) for param in op.params)
            variants = [
                lowering.variant(dict(zip(settings, values, strict=True)))
                for values in itertools.product(*settings.values())
            ]
            inputs = tuple(placed(op, declared) for declared in op.inputs)
            held = held_by(op, inputs)
            op.axes.settle(held)
            break
    derived, unknown = op.axes.in_order(held)
    for axis in unknown if problems.count == before else ():
        advice = f"Add it to `lengths`, as in `lengths: {{{axis}: len(t) - 1}}`."
        problems.add(op.key.problem(f"nothing tells the length of the axis `{axis}`", advice))
    for key, problem in lowering.let_failures.items():
        if key not in lowering.lets_lowered:
            with problems.collect():
                raise problem
    draws = tuple(
        replace(draw, axes=lowering.draw_axes.get(draw.name))
        for draw in lowering.draws.values()
        if draw.name in op.random or draw.name in lowering.read
    )
    examples: list[Example] = []
    for value in op.examples:
        with problems.collect():
            examples.append(read_example(value, op, draws))
            if broken := _broken_range(params, examples[-1].arguments):
                raise value.problem(f"the example does not satisfy {broken.range_text}")
    if broken := _broken_range(params, {}):
        message = f"the default of `{broken.name}` does not satisfy {broken.range_text}"
        problems.add(op.ranges[broken.name].expr.problem(message))
    if problems.count > before or not all(formula.tree for formula in op.formulas()):
        return None
    return Declaration(
        op.name,
        op.key.position,
        inputs,
        params,
        op.order,
        tuple(op.outputs),
        tuple(_with_draws(variant, draws, op.frame) for variant in variants),
        source,
        op.frame,
        draws,
        examples=tuple(examples),
        formulas={_key_of(op, key): each.text for key, each in (op.lets | op.results).items()},
        leaves_frame=leaves_frame(op, variants),
        axis_sets=op.axis_sets,
        lengths=lowering.lengths,
        variadic=op.variadic,
        new_axes=op.axes.uncounted if op.frame else {},
        derived=tuple(derived),
        **op.options,
    )


def _key_of(op: WrittenOp, name: str) -> str:
    axes = op.declared_axes.get(name) if name in op.lets else None
    return name if axes is None else f"{name}[{', '.join(axes)}]"


def _as_kind(node: Node, kind: str) -> Node:
    """An int or a bool as the float that casts to it."""
    if kind == "bool":
        return as_bool(node)
    return node if kind != "int" or is_whole_valued(node) else apply("trunc", node)


def _values_for(scope: Scope, name: str, expr: Expr, leaves: Mapping[str, Node]) -> dict[str, Node]:
    """Under `updates` or `backward`, one for each array of the input that is given."""
    members, values = scope.op.members_of(name), list[Meaning]()
    if members[0] not in leaves:
        return {}
    if scope.op.variadic and name == scope.op.variadic.name:
        values = list(for_each_member(scope, expr))
    elif members == (name,):
        values = [scope.node(expr)]
    elif isinstance(found := scope.meaning(expr), tuple) and len(found) == len(members):
        values = list(found)
    else:
        raise expr.problem(f"`{name}` is a list, so this needs a tuple of {len(members)} formulas")
    return {
        member: assigned(scope, as_node(value, expr), scope.orders.of(leaves[member]), member, expr)
        for member, value in zip(members, values, strict=True)
    }


def _with_own_axes(output: Node) -> Node:
    """It does not gain those of the arrays that its declared gradients read."""
    value, rules = output.args
    return result(value, rules, output.attr, make("axes", attr=value.collapsed))


def _axes_of(scope: Scope, name: str, output: Node) -> Frame:
    """Its own, and for `keepdims` those that it has reduced, unless it declares its axes."""
    order, axes = scope.orders.named.get(name) or scope.orders.of(output), scope.op.axes
    if name in scope.op.declared_axes:
        return scope.orders.named[name]
    own = {*map(axes.family, order), *scope.orders.removed_from(output)}
    reduced = reduced_axes(output)
    gone = {axes.family(a): a for a in axes.frame if covers(reduced, frozenset([a]))}
    kept = {axis for name, axis in gone.items() if name not in own}
    return frame.merge([tuple(a for a in axes.frame if a in (*order, *kept))], order)


def _require_axes_kept(output: Node, scope: Scope) -> None:
    """An output that loses an axis would do so in spite of `keepdims=True`."""
    if scope.kept and output.collapsed:
        parts, axes = topological([output], lambda node: node.op in REDUCTIONS), scope.op.axes
        # Whatever lacks a slice or a hidden axis may yet have all the axes that numbers count.
        held = {*map(axes.family, axes.present(output))}
        others = {a for a in axes.frame if axes.family(a) not in {*axes.counted} - held}
        for kept, argument in scope.kept:
            if kept in parts and common(kept.collapsed, output.collapsed) - others:
                raise needless_keepdims(argument)


def _leaf_of(draw: Draw, axes: Frame | None, frame: Frame) -> Node:
    return array(draw.name, draw.kind, frozenset(frame).difference(frame if axes is None else axes))


def _with_draws(variant: Variant, draws: tuple[Draw, ...], frame: Frame) -> Variant:
    leaves = {draw.name: _leaf_of(draw, draw.axes, frame) for draw in draws}
    if leaves and not variant.when.get(TRAIN, True):
        read = set(topological([*variant.outputs, *variant.domain]))
        leaves = {name: leaf for name, leaf in leaves.items() if leaf in read}
    return replace(variant, leaves={**variant.leaves, **leaves})


def _broken_range(params: tuple[Param, ...], given: Mapping[str, Any]) -> Param | None:
    numeric = [param for param in params if param.type in ("float", "int")]
    values = {param.leaf: given.get(param.name, param.default) for param in numeric}
    known = {leaf: from_python(value) for leaf, value in values.items() if value is not None}
    for param in numeric:
        if param.range is not None and param.leaf in known:
            (condition,) = substitute([param.range], known)
            if condition.varies == Varies.NEVER and not Constants().value(condition):
                return param
    return None


class _Lowering:
    def __init__(
        self, op: WrittenOp, callees: Mapping[Expr, Callee | None], problems: Problems
    ) -> None:
        self.op, self.callees, self.problems = op, callees, problems
        self.draws: dict[str, Draw] = {}
        self.adopted: dict[tuple[Expr, Draw], str] = {}
        self.read: set[str] = set()
        """The arrays that some variant reads."""
        self.lengths: dict[str, Node] = {}
        self.draw_axes: dict[str, Frame] = {}
        self.lets_lowered: set[str] = set()
        self.let_failures: dict[str, Exception] = {}

    def with_range(self, param: Param) -> Param:
        if param.name not in self.op.ranges:
            return param
        formula, scope = self.op.ranges[param.name], Scope(self.op, self._call)
        with self.problems.collect():
            read = {
                self.op.names.resolve(p.value) for p in formula.expr.parts() if p.form == "name"
            }
            for other in (other for other in self.op.params if other.name in read):
                scope.meanings[other.name] = other.leaf
                if other.type not in ("float", "int"):
                    message = f"a range may use only float and int params, not `{other.name}`"
                    scope.meanings[other.name] = formula.expr.problem(message)
            condition = scope.condition(formula.expr)
            if condition.varies == Varies.PER_ELEMENT:
                raise formula.expr.problem("a range cannot have a reduction or a draw")
            return replace(param, range=condition, range_text=formula.text)
        return param

    def variant(self, when: dict[str, Any]) -> Variant:
        op, scope = self.op, Scope(self.op, self._call)
        scope.training = when.get(TRAIN, True)
        leaves = self._bind_arguments(scope, when)
        self._bind_draws(scope)
        self._check_lengths(scope)
        for key, formula in op.lets.items():
            self._bind_let(scope, key, formula)
        rules, domain, kinds = [], [], {output.name: output.kind for output in op.outputs}
        results = op.results | ({} if scope.training else op.inference)
        for name, formula in results.items():
            with self.problems.collect():
                try:
                    scope.declaring = formula.expr, op.declared_axes.get(name, ())
                    node = scope.node(formula.expr)
                    if BLANK in scope.orders.layout(node) and name not in op.declared_axes:
                        raise formula.expr.problem("an output cannot keep an axis from `None`")
                    if name not in op.declared_axes:
                        scope.layouts.require_in_order(formula.expr)
                    self._bind(scope, name, _as_kind(node, kinds[name]), formula.expr)
                    scope.recurrences.close_if_whole()
                except Problem:
                    scope.meanings[name] = AlreadyReported()
                    raise
                _require_axes_kept(cast(Node, scope.meanings[name]), scope)
        named = {name: own for name in results if isinstance(own := scope.meanings.get(name), Node)}
        outputs = [
            apply("stop_gradient", as_float(node)) if kinds[name] == "int" else as_float(node)
            for name, node in named.items()
        ]
        axes = [_axes_of(scope, *item) for item in named.items() if op.axes.is_used]
        for name in scope.recurrences.unused_initial() if len(named) == len(results) else ():
            if not op.inference and isinstance(scope.meanings.get(name), Node):
                self.problems.add(op.initial[name].expr.problem(f"`{name}` is not a recurrence"))
        floats = {name: leaf for name, leaf in leaves.items() if leaf.kind == "float"}
        for name, formula in op.backward.items():
            with self.problems.collect():
                found = _values_for(scope, name, formula.expr, floats)
                rules += [(leaves[member], rule) for member, rule in found.items()]
        for formula in op.domain:
            with self.problems.collect():
                domain += self._conditions(scope, formula)
        updates = self._updates(scope, leaves) if scope.training or not op.inference else {}
        others = [*(rule for _, rule in rules), *domain, *updates.values()]
        used = set(topological([*outputs, *others]))
        self.read |= {node.attr.name for node in used if node.op == "array"}
        for called, conditions in scope.call_domains:
            if not used.isdisjoint(called):
                domain += [node for node in conditions if node.varies != Varies.NEVER]
        lets = {
            name: node
            for name, node in scope.meanings.items()
            if op.names.roles.get(name) == "let" and isinstance(node, Node) and node in used
        }
        require_frame_for_recurrences(scope, used)
        if rules:
            outputs = custom.with_backward(outputs, rules)
            outputs = list(map(_with_own_axes, outputs)) if op.axes.is_used else outputs
        return Variant(
            when,
            leaves,
            tuple(outputs),
            lets,
            tuple(dict.fromkeys(domain)),
            updates,
            tuple(node for node in dict.fromkeys(scope.required) if node in used),
            tuple(dict.fromkeys(each[1:] for each in scope.layouts.counted if each[0] in used)),
            dict(enumerate(axes)),
            {node: label for node, label in scope.subscripts.items() if node in used},
        )

    def _bind(self, scope: Scope, name: str, meaning: Meaning, expr: Expr) -> None:
        if name in self.op.declared_axes:
            meaning = subscripts.declared(scope, name, as_node(meaning, expr), expr)
        else:
            scope.layouts.name(name, meaning)
            if expr.form == "name" and (order := scope.orders.named.get(expr.value)):
                scope.orders.named[name] = order
        scope.meanings[name] = meaning

    def _updates(self, scope: Scope, leaves: Mapping[str, Node]) -> dict[str, Node]:
        """An input that is absent, or whose next value is itself, is left alone."""
        updates = dict(scope.updates)
        for name, formula in self.op.updates.items():
            with self.problems.collect():
                for member, node in _values_for(scope, name, formula.expr, leaves).items():
                    if member in updates:
                        raise formula.expr.problem(f"`{name}` is updated by a called op too")
                    if not covers(node.collapsed, leaves[member].collapsed):
                        message = f"this varies along an axis that `{name}` does not have"
                        raise formula.expr.problem(message, "Reduce that axis.")
                    if node is not apply("stop_gradient", leaves[member]):
                        updates[member] = as_float(node)
        return updates

    def _check_lengths(self, scope: Scope) -> None:
        for axis, formula in self.op.lengths.items():
            with self.problems.collect():
                node = scope.node(formula.expr)
                is_negative = node.op == "number" and node.attr < 0
                if is_negative or node.varies == Varies.PER_ELEMENT or not is_whole_valued(node):
                    advice = "Build it from whole numbers, int params and `len`."
                    raise formula.expr.problem("a length must be a whole number", advice)
                if node.op == "number" and node.attr > limits.AXIS_LENGTH:
                    raise formula.expr.problem(f"a length may be at most {limits.AXIS_LENGTH:,}")
                parts = topological([node])
                is_fixed = not any(part.op in ("length", "size") for part in parts)
                if is_fixed and self.lengths.setdefault(axis, node) is not node:
                    raise formula.expr.problem("a length cannot depend on a choice or a bool param")
                if not is_fixed or axis not in self.op.axes.counted:
                    text = f"the axis {axis}, by `lengths`,"
                    entry = (axis, node, f"the last axis {axis[:-1]}" if "'" in axis else text)
                    subscripts.require_length(scope, axis, entry, formula.expr)

    def _conditions(self, scope: Scope, formula: Formula) -> list[Node]:
        """A condition on an optional argument holds trivially where that is not given."""
        items = formula.expr.args if formula.expr.form == "tuple" else (formula.expr,)
        conditions, variadic = [], self.op.variadic
        for item in items:
            names = [self.op.names.resolve(p.value) for p in item.parts() if p.form == "name"]
            absent = any(isinstance(scope.meanings.get(name or ""), Missing) for name in names)
            with contextlib.suppress(Problem) if absent else contextlib.nullcontext():
                if variadic and variadic.name in names:
                    conditions += [as_condition(x, item) for x in for_each_member(scope, item)]
                else:
                    conditions.append(scope.condition(item))
        return [condition for condition in conditions if condition is not TRUE]

    def _bind_arguments(self, scope: Scope, when: dict[str, Any]) -> dict[str, Node]:
        leaves: dict[str, Node] = {}
        axis_params = self.op.axis_params
        for declared in self.op.inputs:
            name, kind = declared.name, when.get(declared.name, declared.forms[0].kind)
            scope.meanings[name] = Missing(name)
            arrays = []
            for given in placed(self.op, declared).arrays:
                for form in (form for form in given.forms if form.kind == kind):
                    leaf = array(given.name, kind, lacked_by(self.op, given, form))
                    leaves[given.name] = leaf
                    is_fixed = declared.const and kind == "float"
                    arrays.append(apply("stop_gradient", leaf) if is_fixed else leaf)
                    if form.axes and self.op.frame:
                        scope.orders.note(leaf, form.axes)
            if arrays:
                scope.meanings[name] = tuple(arrays) if declared.count else arrays[0]
        if variadic := self.op.variadic:
            members = tuple(cast(Node, scope.meanings[name]) for name in variadic.members)
            several = Several(variadic.name, members)
            scope.meanings[variadic.name] = members[0] if variadic.separate else several
        scope.meanings |= {name: AxisSet(frozenset([name])) for name in axis_params}
        for param in self.op.params:
            name = param.name
            if param.type == "axis":
                continue
            if param.type in ("dtype", "shape"):
                message = f"a formula cannot use the {param.type} param `{name}`"
                scope.meanings[name] = self.op.key.problem(message)
            elif param.type in ("choice", "bool"):
                scope.meanings[name] = meaning_of(when[name], name)
            elif when.get(name, True):
                scope.meanings[name] = leaves[name] = param.leaf
            else:
                scope.meanings[name] = Missing(name)
        return leaves

    def _bind_draws(self, scope: Scope) -> None:
        for name, formula in self.op.random.items():
            with self.problems.collect():
                draw = lower_draw(scope, name, formula.expr, formula.text)
                if self.draws.setdefault(name, draw) != draw:
                    raise formula.expr.problem("a draw cannot depend on a choice or a bool param")
                scope.meanings[name] = self._drawn(draw)

    def _drawn(self, draw: Draw) -> Node:
        """A draw has the inputs' axes, or those of the slices that it meets."""
        axes = self.op.axes
        if draw.axes is not None:
            self.draw_axes[draw.name] = draw.axes
        elif self.op.frame and axes.uncounted:
            self.draw_axes[draw.name] = tuple(axes.loose(axis, draw.name) for axis in axes.counted)
        return _leaf_of(draw, self.draw_axes.get(draw.name), self.op.frame)

    def _bind_let(self, scope: Scope, key: str, formula: Formula) -> None:
        """A let may fail in a variant that does not read it, but it must work in some variant."""
        names = key.split(", ")
        try:
            scope.declaring = formula.expr, self.op.declared_axes.get(key, ())
            meaning = scope.meaning(formula.expr)
            items = (meaning,) if len(names) == 1 else meaning
            if not isinstance(items, tuple) or len(items) != len(names):
                raise formula.expr.problem(f"`{key}` needs {len(names)} values")
            for name, item in zip(names, items, strict=True):
                self._bind(scope, name, item, formula.expr)
            scope.recurrences.close_if_whole()
            self.lets_lowered.add(key)
        except PastALimit:
            raise
        except (Problem, AlreadyReported) as failure:
            scope.meanings.update(dict.fromkeys(names, failure))
            self.let_failures[key] = failure

    def _call(self, scope: Scope, call: Expr) -> Meaning:
        adopt = functools.partial(self._adopt, call)
        if call not in self.callees:
            result = BUILT_IN[call.value](scope, call)
        elif (callee := self.callees[call]) is None:
            raise AlreadyReported
        elif callee.written.has_layers:
            result = LayersCall(scope, call, callee, adopt).results()
        else:
            result = (inline if callee.cell is None else inline_scan)(scope, call, callee, adopt)
        if isinstance(result, Node):
            scope.kept += [(result, call.keywords[key]) for key in KEEPDIMS if key in call.keywords]
        return result

    def _adopt(self, call: Expr, draw: Draw) -> Node:
        """Each call draws afresh, and keeps its draw's name in every variant."""
        if (call, draw) not in self.adopted:
            numbered = (f"{draw.name}_{n}" for n in itertools.count(len(self.draws) + 1))
            name = next(
                name
                for name in itertools.chain([draw.name], numbered)
                if name not in self.draws and self.op.names.is_free(name)
            )
            self.draws[name] = replace(draw, name=name)
            self.adopted[call, draw] = name
        return self._drawn(self.draws[self.adopted[call, draw]])
