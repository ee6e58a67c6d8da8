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
    orders = {name: topological([_result(f)]) for name, f in functions.items() if _may_share(f)}
    names, found = sorted(orders, key=lambda name: len(orders[name])), {}
    for number, name in enumerate(names):
        calls = (
            (other, lines)
            for other in reversed(names[:number])
            for node in orders[name]
            if node.op == orders[other][-1].op
            and (lines := _calling(functions[name], node, other, functions[other]))
        )
        if call := next(calls, None):
            found[name] = call
    return found


def _may_share(function: PythonFunction) -> bool:
    """Not one that gives scalars, which it returns by name even if there is only one."""
    gives_scalars = function.returns == "Arrays" and "_need" not in function.variables
    return len(function.lines) >= _SHORTEST_CALLED and not gives_scalars


def _result(function: PythonFunction) -> Node:
    """Several outputs count as one value, which only the same outputs can stand for."""
    names, terms = tuple(function.formulas.outputs), tuple(function.formulas.outputs.values())
    return terms[0] if len(terms) == 1 else make("outputs", terms, names)


def _matched(callee: PythonFunction, root: Node) -> dict[Node, Node] | None:
    """The caller's value for each of the callee's. Its arguments may stand for any."""
    found, pending = dict[Node, Node](), [(_result(callee), root)]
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
    caller: PythonFunction, root: Node, name: str, callee: PythonFunction
) -> Sequence[str]:
    """No lines if the call would be wrong, or would compute an array twice."""
    if name in caller.variables.values() or not (matched := _matched(callee, root)):
        return ()
    own, theirs = caller.formulas, callee.formulas
    given = [matched[leaf] for leaf in theirs.leaves]
    if root.op == "outputs":
        # The arrays that only an unwanted output reads are None.
        own, computed = own._replace(outputs={"": root}), set(given).difference(own.leaves)
        if not all(computed.issubset(topological([term])) for term in root.args):
            return ()
    rows = {row: own.rows[matched[node]] for node, row in theirs.rows.items() if node in matched}
    others = [rows.get(each, each) for each in list(callee.variables)[len(given) :]]
    listed = [*(f"{{{n}}}" for n in range(len(given))), *(caller.variables[n] for n in others)]
    call = make(
        "numpy", tuple(given), f"{name}({', '.join(listed)})", root.kind, varies=root.varies
    )
    new = replaced(list(own.outputs.values()), {root: call})
    outputs = {output: new[term] for output, term in own.outputs.items()}
    inside = {node for part, node in matched.items() if part not in theirs.leaves}
    if any(n in inside and n.varies == Varies.PER_ELEMENT for n in topological(outputs.values())):
        return ()
    lets = {new[node]: let for node, let in own.lets.items() if node in new and let != name}
    along = {**own.rows, **{new[node]: row for node, row in own.rows.items() if node in new}}
    return print_function(own._replace(outputs=outputs, lets=lets, rows=along)).lines
