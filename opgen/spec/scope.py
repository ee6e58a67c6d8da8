"""Lowering of formulas to graph nodes, for one setting of an op's static choices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, union
from opgen.graph.node import (
    EULER,
    FALSE,
    TRUE,
    Node,
    Varies,
    apply,
    is_whole,
    number,
    position,
    where,
)
from opgen.spec import frame, limits, subscripts
from opgen.spec.constants import NAMED, Constants
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.layouts import Layouts, Step
from opgen.spec.new_axes import AxesChanged
from opgen.spec.orders import Orders
from opgen.spec.problems import AlreadyReported, Problem, listed
from opgen.spec.products import product, transposed
from opgen.spec.recurrences import Recurrences
from opgen.spec.syntax import Expr
from opgen.spec.values import (
    AxisSet,
    Meaning,
    Missing,
    Several,
    Text,
    as_condition,
    as_node,
    can_match_statically,
    is_same,
    meaning_of,
)
from opgen.spec.written import WrittenOp


class Scope:
    """The meaning of each name, and through them of any formula.

    A test whose outcome is known is decided here, and the side that it rules out is never lowered.
    """

    def __init__(self, op: WrittenOp, call: Callable[[Scope, Expr], Meaning]) -> None:
        self.op, self._call = op, call
        self.meanings: dict[str, Meaning | Problem | AlreadyReported] = {}
        """A `let` that failed holds its error, which counts only if something reads it."""
        self.constants = Constants()
        self.training = True
        self.member: int | None = None
        """Inside `total`, which array of the variadic input its name stands for."""
        self.differentiated = 0
        """The terms that `diff` has made."""
        self.kept: list[tuple[Node, Expr]] = []
        """The result of each call that says `keepdims=True`, and that argument."""
        self.call_domains: list[tuple[list[Node], list[Node]]] = []
        """The outputs of each inlined call, and the conditions that come with it."""
        self.required: list[Node] = []
        self.subscripts: dict[Node, str] = {}
        self.updates: dict[str, Node] = {}
        """The next values that called ops give to inputs."""
        self.places: set[Expr] = set()
        """Names that mean an axis in a subscript, though a float has them too."""
        self.declaring: tuple[Expr | None, tuple[str, ...]] = (None, ())
        """The formula being lowered, and the axes that its key declares."""
        self.fresh = itertools.count().__next__
        self.orders = Orders(op.axes)
        self.recurrences = Recurrences(self)
        self.layouts = Layouts(op, self.orders)

    def node(self, expr: Expr) -> Node:
        if expr.form == "tuple" and len(expr.args) == 1:  # Papers group with square brackets.
            return self.node(expr.args[0])
        return as_node(self.meaning(expr), expr)

    def condition(self, expr: Expr) -> Node:
        return as_condition(self.meaning(expr), expr)

    def meaning(self, expr: Expr) -> Meaning:
        outer, self.layouts.step = self.layouts.step, Step()
        try:
            meaning = self._lower(expr)
            if isinstance(meaning, Node) and self.op.axes.is_used:
                self.line_up(meaning, expr)
            outer.operands += self.layouts.follow(expr, meaning)
        finally:
            self.layouts.step = outer
        return meaning

    def line_up(self, node: Node, expr: Expr) -> None:
        self.op.axes.meet(self.op.axes.present(node))
        self.orders.require_aligned(node, expr)

    def position(self, axis: str) -> Node:
        return position(frozenset([axis]), frozenset(self.op.frame) - {axis})

    def place_along(self, name: str, expr: Expr) -> Node:
        """An axis's name as a value. Within a formula it runs along the slice that it meets."""
        return self.position(self.op.axes.loose(name, id(expr.scalar)))

    def _lower(self, expr: Expr) -> Meaning:
        result: Meaning
        match expr.form:
            case "whole" | "decimal":
                return number(expr.value)
            case "literal" if expr.value is ...:
                if ELLIPSIS not in self.op.frame:
                    raise expr.problem("no input has `...` among its axes")
                return AxisSet(frozenset([ELLIPSIS]))
            case "literal":
                return meaning_of(expr.value)
            case "name":
                return self._name(expr)
            case "tuple":
                return tuple([self.meaning(item) for item in expr.args])
            case "index":
                return self._index(expr)
            case "slice":
                raise expr.problem("a slice can stand only in a subscript")
            case "unary" if expr.value == "not":
                return ~self.condition(expr.args[0])
            case "unary":
                operand = self.node(expr.args[0])
                if expr.value == "transpose":
                    return transposed(self, operand, expr)
                return -operand if expr.value == "neg" else operand
            case "compare":
                return self._compare(expr)
            case "if":
                return self.select(*expr.args)
            case "chain":
                return self._chain(expr)
            case "call":
                result = self._call(self, expr)
        if isinstance(result, Node):
            self.constants.check([result], expr)
        return result

    def select(self, test: Expr, taken: Expr, otherwise: Expr) -> Meaning:
        condition = self.node(test)
        if condition in (TRUE, FALSE):
            return self.meaning(taken if condition is TRUE else otherwise)
        return where(condition, self.node(taken), self.node(otherwise))

    def axes(self, expr: Expr, operand: Node | None = None) -> Axes:
        """Where an axis is expected, a named axis comes before any other meaning of the name."""
        if expr.form == "name" and expr.value in self.op.frame:
            return frozenset([expr.value])
        if expr.form == "tuple":
            return self._join([self.axes(item, operand) for item in expr.args], expr)
        return self.as_axes(self.meaning(expr), expr, operand)

    def as_axes(self, meaning: Meaning, expr: Expr, operand: Node | None = None) -> Axes:
        match meaning:
            case AxisSet(axes):
                if not axes.issubset(self.op.frame):
                    self._require_numbered_axes(expr)
                    self.layouts.step.counts += [(str(axis), axis, None) for axis in axes]
                return axes
            case Missing(""):
                return ALL_AXES
            case tuple():
                return self._join([self.as_axes(item, expr, operand) for item in meaning], expr)
            case Node() if is_whole(meaning):
                return self.numbered_axis(int(meaning.attr), expr, operand)
        advice = "A param needs `type: axis` to be one." if expr.form == "name" else ""
        raise expr.problem("an axis is a whole number, a named axis or an axis param", advice)

    def _require_numbered_axes(self, blame: Expr) -> None:
        if not self.op.numbers_axes:
            advice = f"The axes are {listed(self.op.frame)}."
            raise blame.problem("beside joined axes or `:axis`, give an axis by its name", advice)

    def numbered_axis(self, axis: int, blame: Expr, operand: Node | None = None) -> Axes:
        self._require_numbered_axes(blame)
        if operand is not None and self._has_own_numbers(operand):
            own = subscripts.counted_axis(self, operand, axis, blame)
            return frozenset([self.op.axes.family(own)])
        declared = self.op.axes.counted if self.op.frame else ()
        fixed = bool(declared) and ELLIPSIS not in declared
        rank = len(declared) if fixed else limits.AXES
        if not -rank <= axis < rank:
            advice = f"The axes are {listed(declared)}." if fixed else ""
            raise blame.problem(f"the axis {axis} is out of range", advice)
        found = frame.name_of(axis, declared) or axis
        self.layouts.step.counts += [] if operand is None else [(axis, found, None)]
        return frozenset([found])

    def _has_own_numbers(self, operand: Node) -> bool:
        """Beside subscripts, numbers count an operand's axes, which may not be the frame's."""
        axes = self.op.axes
        own = tuple(map(axes.family, self.orders.layout(operand))) if axes.is_used else ()
        if not own or own == axes.counted:
            return False
        is_plain = ELLIPSIS in own and own == tuple(axis for axis in axes.counted if axis in own)
        return not (axes.is_implicit and is_plain and not self.orders.removed_from(operand))

    def _join(self, parts: list[Axes], expr: Expr) -> Axes:
        joined = NO_AXES
        for part in parts:
            if joined & part or part == ALL_AXES:
                raise expr.problem("an axis is repeated")
            joined = union(joined, part)
        if not joined:
            raise expr.problem("the tuple of axes is empty")
        return joined

    def _name(self, expr: Expr) -> Meaning:
        if expr in self.places:
            return self.place_along(expr.value, expr)
        name = None if expr.qualified else self.op.names.resolve(expr.value)
        # An axis keeps its name until a `let` of that name is defined.
        if name is not None and (name in self.meanings or expr.value not in self.op.frame):
            meaning = self.meanings.get(name, AlreadyReported())
            if isinstance(meaning, Exception):
                raise meaning.with_traceback(None)
            if isinstance(meaning, Several) and self.member is not None:
                return meaning.members[self.member]
            return meaning
        if expr.value in self.op.frame and not expr.qualified:
            place = functools.partial(self.place_along, expr.value, expr)
            constant = functools.partial(NAMED.__getitem__, expr.value)
            return AxisSet(frozenset([expr.value]), constant if expr.value in NAMED else place)
        return NAMED[expr.value]

    def _index(self, expr: Expr) -> Meaning:
        subject, index = expr.args
        name = self.op.names.resolve(subject.value) if subject.form == "name" else None
        if name is not None and name in self.op.declared_axes:
            is_open = self.recurrences.is_open(name)
            read = self.recurrences.read if is_open else self.recurrences.read_finished
            if (found := read(name, expr)) is not None:
                return found
        items = self.meaning(subject)
        if not isinstance(items, tuple):
            table = as_node(items, subject)
            if table.varies != Varies.PER_ELEMENT:
                raise subject.problem("only an array or a list can have subscripts")
            self.require_frame()
            return subscripts.subscripted(self, table, expr)
        place = self.node(index)
        if not is_whole(place) or not -len(items) <= place.attr < len(items):
            raise index.problem(f"the index must be a whole number from 0 to {len(items) - 1}")
        return items[int(place.attr)]

    def require_frame(self) -> None:
        """Inputs that name no axes get names for those that subscripts reach."""
        if self.op.leaves_frame:
            self.op.leaves_frame = False
            raise AxesChanged
        if not self.op.frame:
            self.op.axes.counted = self.op.axes.named = (ELLIPSIS,)
            self.op.axes.is_implicit = True
            raise AxesChanged

    def _chain(self, expr: Expr) -> Node:
        total = self.node(expr.args[0])
        for op, operand in zip(expr.value, expr.args[1:], strict=True):
            if op == "matmul":
                if self.op.axes.is_used:
                    self.line_up(total, expr)
                self.layouts.follow(expr, total)
                total = product(self, total, self.node(operand), operand)
                self.layouts.follow(expr, total)
            elif op not in ("and", "or"):
                right = self.node(operand)
                if op == "pow" and total.kind == right.kind == "bool":
                    raise operand.problem("`^` is a power here", "For exclusive or, write `!=`.")
                total = arithmetic(op, total, right)
                self.constants.check([total], expr)
            elif as_condition(total, expr) is not (FALSE if op == "and" else TRUE):
                total = apply(op, total, self.condition(operand))
        return total

    def _compare(self, expr: Expr) -> Node:
        total, left = TRUE, self.meaning(expr.args[0])
        for op, before, after in zip(expr.value, expr.args, expr.args[1:], strict=False):
            if total is FALSE:
                break
            right = self.meaning(after)
            if op in ("in", "not in"):
                if not isinstance(right, tuple):
                    raise after.problem('`in` needs a tuple, as in `reduce in ("sum", "mean")`')
                outcome = FALSE
                for item in right:
                    outcome |= self._test("eq", left, item, before, after)
                total &= outcome if op == "in" else ~outcome
            else:
                total &= self._test(op, left, right, before, after)
            left = right
        return total

    def _test(self, op: str, a: Meaning, b: Meaning, left: Expr, right: Expr) -> Node:
        if op in ("is", "is not", "eq", "ne"):
            if any(isinstance(each, AxisSet) and not each.value for each in (a, b)):
                raise left.problem("an axis cannot be tested: it is known only at run time")
            self._check_spelling(a, b, right)
            self._check_spelling(b, a, left)
            if can_match_statically(a, b):
                return TRUE if is_same(a, b) == (op in ("is", "eq")) else FALSE
            if op in ("is", "is not"):
                raise left.problem("`is` only compares with `None`", "Write `==`.")
        return compare(op, as_node(a, left), as_node(b, right))

    def _check_spelling(self, choice: Meaning, text: Meaning, blame: Expr) -> None:
        """A misspelt choice would silently never match."""
        if isinstance(choice, Text) and choice.name and isinstance(text, Text) and not text.name:
            known = next(param.choices for param in self.op.params if param.name == choice.name)
            if text.text not in known:
                message = f"`{choice.name}` is never `{text.text}`"
                raise blame.problem(message, f"Its choices are {listed(known)}.")


def compare(op: str, a: Node, b: Node) -> Node:
    # Other constants are compared after rounding, so their outcome depends on the dtype.
    if a.op == b.op == "number" and (a is b or abs(a.attr - b.attr) > abs(a.attr) / 2**20):
        return TRUE if getattr(a.attr, f"__{op}__")(b.attr) else FALSE
    return apply(op, a, b)


def arithmetic(op: str, a: Node, b: Node) -> Node:
    if op == "pow" and a is EULER:
        return apply("exp", b)
    if op != "floor_divide":
        return apply(op, a, b)
    # As in NumPy, the quotient agrees with `%` even where a / b rounds up to a whole number.
    quotient = apply("round", (a - apply("mod", a, b)) / b)
    return where(compare("eq", b, number(0)), apply("floor", a / b), quotient)
