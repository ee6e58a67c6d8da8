"""Has a NumPy function call another that does part of its work, as a mean loss calls the sum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgen.backends.numpy_functions import PythonFunction, print_function
from opgen.backends.statements import replaced
from opgen.graph.node import Node, Varies, make
from opgen.graph.walk import topological

_SHORTEST_CALLED = 4  # Lines.


def with_calls(functions: Mapping[str, PythonFunction]) -> dict[str, tuple[str, Sequence[str]]]:
    """For those that can call a smaller one: its name, and their new lines."""
    orders = {name: topological(each.formulas.outputs.values()) for name, each in functions.items()}
    names = [name for name in functions if len(functions[name].lines) >= _SHORTEST_CALLED]
    names.sort(key=lambda name: len(orders[name]))
    found = {}
    for number, name in enumerate(names):
        calls = (
            (other, lines)
            for other in reversed(names[:number])
            for roots in _candidates(functions[name], orders[name], functions[other])
            if (lines := _calling(functions[name], roots, other, functions[other]))
        )
        if call := next(calls, None):
            found[name] = call
    return found


def _candidates(
    caller: PythonFunction, order: Sequence[Node], callee: PythonFunction
) -> list[list[Node]]:
    """What the callee's outputs might stand for. One that has several must give the caller's."""
    own, theirs = caller.formulas.outputs, callee.formulas.outputs
    if len(theirs) == 1:
        return [[node] for root in theirs.values() for node in order if node.op == root.op]
    return [list(own.values())] if list(own) == list(theirs) else []


def _matched(callee: PythonFunction, roots: Sequence[Node]) -> dict[Node, Node] | None:
    """The caller's value for each of the callee's. Its arguments may stand for any."""
    found: dict[Node, Node] = {}
    pending = list(zip(callee.formulas.outputs.values(), roots, strict=True))
    while pending:
        theirs, own = pending.pop()
        if theirs in found or theirs.varies == Varies.NEVER:
            if found.get(theirs, theirs) is not own:
                return None
            continue
        found[theirs] = own
        if (theirs.kind, theirs.varies) != (own.kind, own.varies):
            return None
        if theirs not in callee.formulas.leaves:
            if (theirs.op, theirs.attr, len(theirs.args)) != (own.op, own.attr, len(own.args)):
                return None
            pending += zip(theirs.args, own.args, strict=True)
    return found


def _calling(
    caller: PythonFunction, roots: Sequence[Node], name: str, callee: PythonFunction
) -> Sequence[str]:
    """No lines if the call would be wrong, or would compute an array twice."""
    if name in caller.variables.values() or not (matched := _matched(callee, roots)):
        return ()
    own, theirs = caller.formulas, callee.formulas
    given = [matched[leaf] for leaf in theirs.leaves]
    if len(roots) > 1:
        # The arrays that only an unwanted output reads are None.
        computed = set(given).difference(own.leaves)
        if not all(computed.issubset(topological([root])) for root in roots):
            return ()
    rows = {row: own.rows[matched[node]] for node, row in theirs.rows.items() if node in matched}
    others = [rows.get(each, each) for each in list(callee.variables)[len(given) :]]
    listed = [*(f"{{{n}}}" for n in range(len(given))), *(caller.variables[n] for n in others)]
    text = f"{name}({', '.join(listed)})"
    call = make("numpy", tuple(given), text, roots[0].kind, varies=max(n.varies for n in roots))
    if len(roots) > 1:
        own = own._replace(outputs={"": call})
    new = replaced(list(own.outputs.values()), {roots[0]: call} if len(roots) == 1 else {})
    outputs = {output: new[term] for output, term in own.outputs.items()}
    inside = {node for part, node in matched.items() if part not in theirs.leaves}
    if any(n in inside and n.varies == Varies.PER_ELEMENT for n in topological(outputs.values())):
        return ()
    lets = {new[node]: let for node, let in own.lets.items() if node in new and let != name}
    along = {**own.rows, **{new[node]: row for node, row in own.rows.items() if node in new}}
    return print_function(own._replace(outputs=outputs, lets=lets, rows=along)).lines
