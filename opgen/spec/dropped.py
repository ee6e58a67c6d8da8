"""Array libraries drop the axes that they reduce, and formulas keep them.

This follows both readings of pasted code, and refuses it where they could part.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opgen.graph.axes import NO_AXES, Axes, Axis, covers, ordered
from opgen.graph.node import Node, Varies
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.new_axes import NewAxes
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning

KEEPDIMS = ("keepdims", "keepdim")
_COUNTING = (
    *("concat", "concatenate", "cat", "chunk", "split", "roll", "flip", "pad", "stack", "unstack"),
    *("gather", "take_along_axis", "take_along_dim", "matrix_transpose", "swapaxes", "einsum"),
    *("cumprod", "cummax", "argmax", "argmin"),
)
_REORDERING = ("matrix_transpose", "swapaxes", "transpose", "einsum")
_ADDED = "added"
_NAME_THEM = "Name the inputs' axes, as in `x: float[b, k]`."


class _Array(NamedTuple):
    node: Node
    dropped: Axes = NO_AXES
    kept: Axes = NO_AXES
    """Reduced under `keepdims=True`."""
    origin: Expr | None = None
    """The call that dropped an axis."""
    shifted: frozenset[object] = frozenset()
    """The places of the axes that subscripts have removed, and whether one was `_ADDED`,
    with a tuple for the place of a stack's."""
    is_reordered: bool = False
    """Whether `.mT` or `einsum` has given its axes other places than their names have."""


class DroppedAxes:
    def __init__(self, axes: NewAxes, has_frame: bool) -> None:
        self._axes, self._frame = axes, axes.counted if has_frame else ()
        self._is_unnamed = has_frame and axes.is_implicit
        self._arrays: dict[Expr, _Array] = {}
        self._named: dict[str, _Array] = {}
        self.counted: list[tuple[Node, Axis]] = []
        """Each axis that pasted code counts on an operand. Formulas count along the frame, so
        the call must check that the two agree."""

    def name(self, name: str, formula: Expr) -> None:
        if formula in self._arrays:
            self._named[name] = self._arrays[formula]

    def follow(self, expr: Expr, meaning: Meaning, name: str | None, numbered: Axes) -> None:
        """Called for each part of a formula, after its operands. `name` is the one that it
        reads, and `numbered` are the axes that it takes by number or through a param."""
        parts = (*expr.args, *expr.keywords.values())
        operands = [self._arrays[part] for part in parts if part in self._arrays]
        for operand, axis in itertools.product(operands, ordered(numbered)):
            self._require_same_numbering(operand, axis, expr)
        if expr.qualified and operands:
            from_back = {a for a in numbered if isinstance(a, int) and a < 0 and not self._frame}
            self.counted += [(operands[0].node, axis) for axis in ordered(numbered - from_back)]
        if self._is_unnamed:
            self._require_countable(expr)
        if not isinstance(meaning, Node) or meaning.varies != Varies.PER_ELEMENT:
            return
        if name in self._named:
            self._arrays[expr] = self._named[name]
            return
        table = self._arrays.get(expr.args[0]) if expr.form == "index" else None
        if table and any(isinstance(axis, int) and axis < 0 for axis in table.dropped):
            for axis in _counted_from_front(_items(expr)):
                self._require_same_numbering(table, axis, expr)
        if _reads_rank(expr):
            for operand in (operand for operand in operands if operand.dropped):
                raise _refusal(operand, "which `@` and `.T` would notice", expr)
        for operand, other in itertools.permutations(_distinct(operands), 2):
            self._require_same_alignment(operand, other, expr)
        self._arrays[expr] = result = _result(expr, meaning, operands)
        is_stack = expr.form == "call" and expr.value == "stack"
        if is_stack and not any(part.shifted or part.dropped for part in self._listed(expr)):
            place = [(part.form, part.value) for arg in parts[1:] for part in arg.parts()]
            self._arrays[expr] = result._replace(shifted=frozenset([_ADDED, (*place,)]))

    def _listed(self, expr: Expr) -> list[_Array]:
        """Its operands, and those in its tuples."""
        parts = (part for arg in expr.args for part in (arg.args if arg.form == "tuple" else [arg]))
        return [self._arrays[part] for part in parts if part in self._arrays]

    def _require_countable(self, expr: Expr) -> None:
        """With no names, an axis has only its place, which a change of rank moves."""
        operands, items = self._listed(expr), _items(expr)
        is_subscript = bool(items) and not any(map(_is_blank, items))
        counts = _reads_rank(expr) or (expr.form == "call" and expr.value in _COUNTING)
        if expr.value == "stack" and len({(a.dropped, a.shifted) for a in operands}) == 1:
            counts = any(_ADDED in operand.shifted for operand in operands)
        for operand in operands:
            is_moved = operand.dropped or _ADDED in operand.shifted
            hides_one = bool(operand.kept and (_removed(items) or _reads_rank(expr)))
            if any(key in expr.keywords for key in KEEPDIMS):
                hides_one |= operand.is_reordered or _ADDED in operand.shifted
            if (
                hides_one
                or (is_subscript and is_moved)
                or (counts and (is_moved or operand.shifted))
            ):
                message = "with no named axes, this cannot count them once the rank has changed"
                raise expr.problem(message, _NAME_THEM)

    def _require_same_alignment(self, operand: _Array, other: _Array, blame: Expr) -> None:
        lacks_them_too = None in other.node.collapsed or covers(
            other.node.collapsed - other.kept, operand.dropped
        )
        if self._is_unnamed:
            stacks = {x for x in operand.shifted | other.shifted if isinstance(x, tuple)}
            if len(stacks) > 1:
                raise blame.problem("these are stacked at different places", _NAME_THEM)
            has_lost = operand.dropped or any(isinstance(x, int) for x in operand.shifted)
            if has_lost and other.is_reordered and not (operand.is_reordered or other.shifted):
                raise blame.problem("these could line up in two ways", _NAME_THEM)
            families = {self._axes.family(a) for a in operand.dropped if isinstance(a, str)}
            is_held = not families.isdisjoint(
                map(self._axes.family, self._axes.present(other.node))
            )
            lacks_them_too &= not is_held and _ADDED not in other.shifted
        if not lacks_them_too and not self._are_outermost(operand.dropped, front=True):
            raise _refusal(
                operand,
                "so it could line up with the other operand in two ways",
                blame,
                " If the other operand lacks that axis too, name the inputs' axes, as in"
                " `x: float[b, k]` and `t: float[b]`.",
            )

    def _require_same_numbering(self, operand: _Array, axis: Axis, call: Expr) -> None:
        if not operand.dropped:
            return
        if isinstance(axis, int):
            front = axis >= 0
            steps = [self._steps(gone, front) for gone in operand.dropped]
            lies_before = all(s is not None and s > (axis if front else ~axis) for s in steps)
            if lies_before or self._are_outermost(operand.dropped, not front):
                return
        gone = ordered(operand.dropped)[0]
        message = f"the axis {axis} is ambiguous, as the axis {gone} is already reduced"
        advice = "Here axes keep their numbers: give the inner reduction `keepdims=True`."
        raise call.problem(message, advice)

    def _are_outermost(self, axes: Axes, front: bool) -> bool:
        side = self._frame if front else self._frame[::-1]
        steps = {self._steps(axis, front) for axis in axes}
        return axes == frozenset(side[: len(axes)]) or steps == set(range(len(axes)))

    def _steps(self, axis: Axis, front: bool) -> int | None:
        """How far an axis is from one end, if that is the same at every rank."""
        if isinstance(axis, int):
            return (axis if front else ~axis) if (axis >= 0) == front else None
        side = self._frame if front else self._frame[::-1]
        known = list(itertools.takewhile(lambda name: name != ELLIPSIS, side))
        return known.index(axis) if axis in known else None


def _distinct(operands: list[_Array]) -> list[_Array]:
    """One operand of each shape, so that a long sum costs no more than its terms."""
    return list(
        {
            (a.node.collapsed, a.dropped, a.kept, a.shifted, a.is_reordered): a for a in operands
        }.values()
    )


def _counted_from_front(items: Sequence[Expr]) -> list[int]:
    """The axes that are sliced before any `...` or `None`."""
    leading = itertools.takewhile(lambda item: item.form != "literal", items)
    return [n for n, item in enumerate(leading) if item.form == "slice" and item.value != ":"]


def _items(expr: Expr) -> Sequence[Expr]:
    """Those of its subscript, if it has one."""
    if expr.form != "index":
        return ()
    return expr.args[1].args if expr.args[1].form == "tuple" else expr.args[1:]


def _is_blank(item: Expr) -> bool:
    return item.form == "literal" and item.value is None


def _removed(items: Sequence[Expr]) -> set[int]:
    """The places of its indices, from the back after a `...`."""
    dots = next((n for n, item in enumerate(items) if item.value is ...), len(items))
    places = (n for n, item in enumerate(items) if item.form not in ("slice", "literal"))
    return {n if n < dots else n - len(items) for n in places}


def _reads_rank(expr: Expr) -> bool:
    operators = expr.value if expr.form == "chain" else [expr.value]
    return expr.form in ("chain", "unary", "call") and bool({"matmul", "transpose"} & {*operators})


def _result(expr: Expr, node: Node, operands: list[_Array]) -> _Array:
    if None in node.collapsed:
        return _Array(node)
    dropped = NO_AXES.union(*(operand.dropped for operand in operands))
    kept = NO_AXES.union(*(operand.kept for operand in operands))
    origin = next((operand.origin for operand in operands if operand.dropped), None)
    shifted = frozenset[object]().union(*(operand.shifted for operand in operands))
    if expr.form != "index" and not all(operand.shifted for operand in operands):
        shifted = frozenset()
    shifted |= _removed(_items(expr)) if operands else set()
    if any(map(_is_blank, _items(expr))):
        shifted |= set() if dropped else {_ADDED}
        # `Orders` checks that `None` puts the axes back where they were.
        dropped, kept = NO_AXES, kept | dropped
    if expr.form == "call" and operands:
        reduced = node.collapsed - operands[0].node.collapsed
        if any(key in expr.keywords for key in KEEPDIMS):
            kept |= reduced
        elif expr.qualified and reduced:
            dropped, origin = dropped | reduced, expr
    is_reordered = expr.form == "call" and expr.value in _REORDERING
    is_reordered |= any(operand.is_reordered for operand in operands)
    dropped, kept = dropped & node.collapsed, kept & node.collapsed
    return _Array(node, dropped, kept, origin, shifted, is_reordered)


def _refusal(operand: _Array, consequence: str, place: Expr, other_way: str = "") -> Exception:
    call = operand.origin or place
    return call.problem(
        f"in its library this `{call.value}` drops the axis that it reduces, {consequence}",
        f"To keep the axis, with length 1, give it `keepdims=True`.{other_way}",
    )
