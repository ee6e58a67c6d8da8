"""Gives each array of a `list(n)` an input of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from opgen.graph.node import Node, array
from opgen.graph.walk import rewritten
from opgen.names import Namer
from opgen.spec.declaration import Declaration, Variant, arrays_of


def members_of(op: Declaration) -> dict[str, tuple[str, ...]]:
    names = (*op.order, *(y.name for y in op.outputs), *(draw.name for draw in op.draws))
    namer = Namer([*names, *(let for variant in op.variants for let in variant.lets)])
    return {
        given.name: tuple(namer.fresh(f"{given.name}_{n}") for n in range(given.count))
        for given in op.inputs
        if given.count
    }


def flattened(op: Declaration) -> Declaration:
    if not (members := members_of(op)):
        return op
    names = {f"{name}[{n}]": own for name in members for n, own in enumerate(members[name])}

    def renamed(variant: Variant) -> Variant:
        new = {
            leaf: array(names[name], leaf.kind, leaf.collapsed)
            for name, leaf in variant.leaves.items()
            if name in names
        }
        found = mapped(variant, rewritten(roots_of(variant), replacements=new).get)
        return replace(
            found,
            when={own: value for n, value in variant.when.items() for own in members.get(n, [n])},
            leaves={names.get(name, name): leaf for name, leaf in found.leaves.items()},
            updates={names.get(name, name): value for name, value in found.updates.items()},
        )

    inputs = (replace(i, name=names.get(i.name, i.name)) for i in arrays_of(op.inputs))
    return replace(
        op,
        inputs=tuple(inputs),
        order=tuple(own for name in op.order for own in members.get(name, [name])),
        variants=tuple(map(renamed, op.variants)),
        unbroadcast=tuple(own for name in op.unbroadcast for own in members.get(name, [name])),
    )


def roots_of(variant: Variant) -> list[Node]:
    named = (*variant.leaves.values(), *variant.lets.values(), *variant.updates.values())
    return [*variant.outputs, *variant.domain, *named, *(node for node, _ in variant.counted)]


def mapped(variant: Variant, new: Callable[[Node], Node | None]) -> Variant:
    """With each node's new form. Those that have none are left out."""

    def each(nodes: Mapping[str, Node]) -> dict[str, Node]:
        return {key: found for key, node in nodes.items() if (found := new(node)) is not None}

    def listed(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(found for found in map(new, nodes) if found is not None)

    return replace(
        variant,
        leaves=each(variant.leaves),
        outputs=listed(variant.outputs),
        lets=each(variant.lets),
        domain=listed(variant.domain),
        updates=each(variant.updates),
        required=listed(variant.required),
        counted=tuple((n, axis) for node, axis in variant.counted for n in listed((node,))),
        subscripts={n: name for node, name in variant.subscripts.items() for n in listed((node,))},
    )
