"""`reshape` among named axes: a lookup, at each entry's place in row-major order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from opgen.graph import indexing
from opgen.graph.node import NAN, ONE, Node, as_float, equal, where
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.indices import length_of, ravelled, size_of, unravelled
from opgen.spec.subscripts import along_slice, in_lengths
from opgen.spec.syntax import Expr

if TYPE_CHECKING:
    from opgen.spec.scope import Scope


def reshaped(
    scope: Scope, operand: Node, extents: Sequence[Node], call: Expr, tag: Hashable = None
) -> Node:
    """The axes at either end whose lengths stay keep their names."""
    scope.require_frame()
    scope.op.axes.use()
    order = scope.orders.of(operand)
    if ELLIPSIS in order:
        advice = "Declare them, as in `x: float[b, t, d]`."
        raise call.problem(
            "beside subscripts, `reshape` needs all of its operand's axes named", advice
        )
    lengths = [in_lengths(scope, extent, call) for extent in extents]
    front = _kept(order, lengths)
    back = _kept(order[front:][::-1], lengths[front:][::-1])
    old, wanted = order[front : len(order) - back], lengths[front : len(lengths) - back]
    places = []
    taken = {scope.op.axes.family(axis) for axis in order if axis not in old}
    for number, length in enumerate(_settled(wanted, size_of(old)), start=front):
        family = _name(scope, lengths, number, taken, call)
        taken.add(family)
        scope.op.axes.add(family, call)
        text = f"the axis {number} of a reshape that must keep its number of entries"
        places.append(along_slice(scope, family, length, call, text, (tag, number)))
    if not places:
        raise call.problem("beside subscripts, `reshape` cannot just drop axes", "Write `x[0]`.")
    new = [axis for place in places for axis in place.attr[0]]
    result = indexing.load(operand, unravelled(ravelled(new, places), old)) if old else operand
    axes = (*order[:front], *new, *order[len(order) - back :])
    result = indexing.spread(result, frozenset(scope.op.frame).difference(axes))
    return scope.orders.positional(scope.orders.arranged(result, axes))


def _kept(axes: Sequence[str], lengths: Sequence[Node]) -> int:
    """It leaves a length, along which the count of entries is checked."""
    pairs = zip(axes, lengths[:-1], strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[1] is length_of(pair[0]), pairs)))


def _settled(lengths: Sequence[Node], entries: Node) -> list[Node]:
    """With -1 worked out. A call refuses the last if they do not make so many `entries`."""
    given = [length for length in lengths if length is not -ONE]
    product = math.prod(given, start=ONE)
    if len(given) < len(lengths):
        return [as_float(entries) / product if n is -ONE else n for n in lengths]
    return [*given[:-1], *(where(equal(product, entries), n, NAN) for n in given[-1:])]


def _name(scope: Scope, lengths: Sequence[Node], number: int, taken: set[str], call: Expr) -> str:
    """The one in the formula's key, or else that of the axis whose length it has."""
    formula, declared = scope.declaring
    choices = [declared[number]] if formula is call and len(declared) == len(lengths) else []
    if lengths[number].op == "length":
        choices += map(scope.op.axes.family, lengths[number].attr)
    spelt = (f"axis {number}" + "'" * count + " of reshape" for count in itertools.count())
    return next(name for name in itertools.chain(choices, spelt) if name not in taken)
