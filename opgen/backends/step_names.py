"""Gives a recurrence's step the spec's names, which stand for values at every step."""

from __future__ import annotations

from opgen.derive.recurrences import is_part
from opgen.graph.node import Node, array
from opgen.graph.walk import arrays_in, rewritten, topological
from opgen.lower.programs import Lowered, step_of
from opgen.names import Namer


def named_step(scan: Node, around: Lowered) -> Lowered:
    """Its `let`s have their names. What goes into one, or is kept of one, is named after it."""
    step = step_of(scan, around)
    lets = {} if scan.attr.is_linear else _lets_inside(scan, around, step)
    owners = {node: name for name in reversed(lets) for node in topological([lets[name]])}
    known = {node for _, node in around.lets}
    taken = (n.attr[0] for n in topological(y.term for y in step.outputs) if n.op == "param")
    namer = Namer([*taken, *(seed.leaf.attr.name for seed in step.seeds)])
    namer.taken |= {output.name for output in step.outputs}
    new, outputs = dict[Node, Node](), list(step.outputs)
    for number, ((leaf, _), source) in enumerate(zip(step.seeds, scan.args, strict=True)):
        is_kept = scan.attr.carried <= number < len(outputs)
        if is_kept:
            name = f"{owners[outputs[number].term]}_sum" if outputs[number].term in owners else ""
        elif source.op == "array" or source in known or number < len(outputs):
            continue
        elif source.op == "to_float" and source.args[0].op == "array":
            name = arrays_in(source)[0].attr.name
        else:
            name = f"{owners[leaf]}_given" if leaf in owners else ""
        if name:
            new[leaf] = array(namer.fresh(name), leaf.kind, leaf.collapsed)
        if name and is_kept:
            outputs[number] = outputs[number]._replace(name=namer.fresh(f"next_{name}"))
    renamed = rewritten([*(y.term for y in outputs), *lets.values()], replacements=new)
    return step._replace(
        outputs=tuple(y._replace(term=renamed[y.term]) for y in outputs),
        seeds=tuple(seed._replace(leaf=new.get(seed.leaf, seed.leaf)) for seed in step.seeds),
        lets=tuple((name, renamed[node]) for name, node in lets.items()),
    )


def _lets_inside(scan: Node, around: Lowered, step: Lowered) -> dict[str, Node]:
    """Each as a formula of the step's own arrays."""
    leaves, count = [seed.leaf for seed in step.seeds], len(scan.attr.states)
    own = dict(zip(scan.args[count:], leaves[count:], strict=True))
    for node in topological(let for _, let in around.lets):
        if node.op == "reduce" and node.attr.how in ("delay", "advance") and is_part(node.args[0]):
            number = node.args[0].attr.number
            if number < count and node.args[1] is scan.args[number]:
                own[node] = leaves[number]
    inside = rewritten((let for _, let in around.lets), replacements=own)
    return {name: inside[let] for name, let in around.lets}
