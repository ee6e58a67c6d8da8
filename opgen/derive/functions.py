"""Functions of arrays as graphs, and the derivatives of one as further functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opgen.derive.fences import with_chains_cut
from opgen.derive.forward import push_forward
from opgen.derive.frame import Framer
from opgen.derive.loops import first
from opgen.derive.reverse import Cotangent, pull_back
from opgen.graph.axes import Axes
from opgen.graph.custom import released
from opgen.graph.node import Node, array, where
from opgen.names import Namer
from opgen.spec.declaration import Declaration, Variant


class Like(NamedTuple):
    """The shape of one of the op's own inputs or outputs."""

    name: str
    collapsed: Axes


class Argument(NamedTuple):
    leaf: Node
    like: Like


class Value(NamedTuple):
    """An output: `term` at each point of the frame less `over`, summed to the shape of `like`.

    This is the one place where broadcasting is undone.
    """

    name: str
    term: Node
    over: Axes
    like: Like


class Function(NamedTuple):
    inputs: tuple[Argument, ...]
    """The op's differentiable inputs."""
    seeds: tuple[Argument, ...]
    outputs: tuple[Value, ...]
    taken: frozenset[str]
    """Every name in use."""


def function_of(
    declaration: Declaration, variant: Variant, framer: Framer, terms: Sequence[Node]
) -> Function:
    """`terms` equal the variant's outputs."""
    framer.note_results([*variant.outputs, *terms])
    outputs = []
    for index, (output, term) in enumerate(zip(declaration.outputs, terms, strict=True)):
        dropped, narrowed, span, _ = framer.output_shape(index)
        term = framer.convert(term)
        if narrowed:
            term = where(first(narrowed, dropped, span), term, 0)
        outputs.append(Value(output.name, term, dropped, Like(output.name, dropped)))
    inputs = tuple(
        Argument(leaf, Like(given.name, leaf.collapsed))
        for given in declaration.inputs
        if (leaf := variant.leaves.get(given.name)) is not None
        and leaf.kind == "float"
        and not given.const
    )
    taken = {*declaration.order, *(d.name for d in declaration.draws), *(o.name for o in outputs)}
    return Function(inputs, (), tuple(outputs), frozenset(taken))


def derivative(function: Function, path: Sequence[str]) -> Function:
    """Apply each of `path` in turn: "vjp", "jvp" or "hvp".

    "vjp" takes a cotangent per output and gives a gradient per input, then per seed. "jvp" takes a
    tangent for each of those. "hvp" is "vjp" twice, without the gradients of seeds.
    """
    later_orders = len(path) + path.count("hvp")
    for step in path:
        later_orders -= 1
        if step == "jvp":
            function = _jvp(function, later_orders)
            continue
        function = _vjp(function, function.inputs + function.seeds, later_orders)
        if step == "hvp":
            later_orders -= 1
            function = _vjp(function, function.inputs, later_orders, "d_{like}", "hvp_{}")
    return function


def _seed(namer: Namer, name: str, like: Like) -> Argument:
    return Argument(array(namer.fresh(name), collapsed=like.collapsed), like)


def _vjp(
    function: Function,
    wrt: Sequence[Argument],
    later_orders: int,
    seed_name: str = "grad_{name}",
    gradient_name: str = "grad_{}",
) -> Function:
    namer = Namer(function.taken)
    seeds = [
        _seed(namer, seed_name.format(name=output.name, like=output.like.name), output.like)
        for output in function.outputs
    ]
    terms = with_chains_cut([output.term for output in function.outputs])
    cotangents = [
        (term, Cotangent(seed.leaf, output.over))
        for output, term, seed in zip(function.outputs, terms, seeds, strict=True)
    ]
    gradients = pull_back(cotangents, [argument.leaf for argument in wrt], later_orders)
    outputs = [
        Value(namer.fresh(gradient_name.format(leaf.attr.name)), term, over, like)
        for (leaf, like), (term, over) in zip(wrt, gradients, strict=True)
    ]
    return _extended(function, seeds, outputs, namer)


def _jvp(function: Function, later_orders: int) -> Function:
    namer = Namer(function.taken)
    seeds = {
        leaf: _seed(namer, f"d_{leaf.attr.name}", like)
        for leaf, like in function.inputs + function.seeds
    }
    tangents = push_forward(
        with_chains_cut([output.term for output in function.outputs]),
        {leaf: seed.leaf for leaf, seed in seeds.items()},
        later_orders,
    )
    outputs = [
        output._replace(name=namer.fresh(f"d_{output.name}"), term=tangent)
        for output, tangent in zip(function.outputs, tangents, strict=True)
    ]
    return _extended(function, list(seeds.values()), outputs, namer)


def _extended(
    function: Function, seeds: Sequence[Argument], outputs: Sequence[Value], namer: Namer
) -> Function:
    terms = released([output.term for output in outputs])
    values = tuple(o._replace(term=term) for o, term in zip(outputs, terms, strict=True))
    return Function(function.inputs, (*function.seeds, *seeds), values, frozenset(namer.taken))
