"""Hands the stabiliser its units: the largest elementwise parts that hold no seed or reduction."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from opgen.graph.custom import is_fence, is_variable
from opgen.graph.node import TRUE, Node, Varies, array
from opgen.graph.terms import PRODUCTS
from opgen.graph.walk import (
    conditions_of_use,
    dependents,
    rebuild,
    rewrite,
    substitute,
    topological,
)
from opgen.lower.curves import FROM_FRAME, curves_of, stand_ins
from opgen.spec.declaration import Declaration, Variant
from opgen.stabilize import Choice, Context, Stabilizer
from opgen.stabilize.describe import formula
from opgen.stabilize.gammas import gamma_sums
from opgen.stabilize.machine import leaves_of

_TRANSPARENT = frozenset(["result", "hold", "stop_gradient"])
_MAX_NEIGHBOURS = 8
_PLAIN_FACTORS = ("add", "sub", "log", "log1p", "log1pexp", "tanh", "to_float")


def values_only(roots: Sequence[Node]) -> list[Node]:
    """Drop the nodes that matter only to differentiation."""
    return rewrite(roots, lambda node: node.args[0] if node.op in _TRANSPARENT else node)


def _with_variables(
    roots: Sequence[Node], seeds: Collection[Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """`values_only`, but with a variable for each fence inside a unit; and what those stand for."""
    order = topological(roots)
    outside = dependents(order, lambda node: node.op in FROM_FRAME or node in seeds)
    new, variables = dict[Node, Node](), dict[Node, Node]()
    for node in order:
        args = [new[arg] for arg in node.args]
        new[node] = args[0] if node.op in _TRANSPARENT else rebuild(node, args)
        if is_variable(node) or (is_fence(node) and node not in outside):
            # No input can have these names, so none lends them its domain.
            fresh = array(f"u{len(variables) + 1}'", collapsed=node.collapsed)
            new[node] = variables.setdefault(args[0], fresh)
    return [new[root] for root in roots], {name: value for value, name in variables.items()}


def _is_positive(node: Node) -> bool:
    if node.op == "log":
        return any(x.op == "exp" and node.args[0] is 1 + x for x in node.args[0].args)
    return node.op in ("exp", "sigmoid")


def _known_signs(shared: Mapping[Node, Node]) -> Iterator[Node]:
    """Of the variables that stand for multiples of exponentials, sigmoids or softpluses."""
    for variable, value in shared.items():
        is_negated = value.op == "neg"
        factors = PRODUCTS.nodes(value.args[0] if is_negated else value)
        if all(x.op == "number" or _is_positive(x) for x in factors):
            negatives = is_negated + sum(x.op == "number" and x.attr < 0 for x in factors)
            yield variable <= 0 if negatives % 2 else variable >= 0


def _outer_factors(unit: Node) -> list[Node]:
    """Those of a product that has more axes than any of them, and no exponential to rescue.

    Another order would help only where two of them are extreme, and would triple the widest work.
    """
    parts = topological([unit], lambda node: node.op not in ("mul", "neg"))
    factors = [part for part in parts if part.op not in ("mul", "neg")]
    is_outer = all(factor.collapsed != unit.collapsed for factor in factors)
    is_plain = all(factor.op in _PLAIN_FACTORS or not factor.args for factor in factors)
    # Factors of one input may have a limit together.
    is_apart = sum(len(leaves_of(factor)) for factor in factors) == len(leaves_of(unit))
    return factors if is_outer and is_plain and is_apart else []


def _spelt_out(choice: Choice, shared: Mapping[Node, Node], form: Node) -> Choice:
    """In the spec's own names, and with the `form` that it has in the program."""
    texts = [choice.note, choice.warning, choice.alarm]
    for variable, value in reversed(list(shared.items())):
        if (name := variable.attr[0]) in "".join(texts):
            texts = [text.replace(name, f"({formula(value)})") for text in texts]
    return Choice(form, *texts)


class Units:
    """Stabilises the programs of one variant, in one compute type."""

    def __init__(
        self, stabilizer: Stabilizer, declaration: Declaration, variant: Variant, bits: int
    ) -> None:
        self._stabilizer = stabilizer
        self._bits = bits
        self._is_wide = any(map(gamma_sums, values_only(variant.outputs)))
        self.domain = _domain(declaration, variant)
        self._ranges = values_only(
            [
                p.range
                for p in declaration.params
                if p.range is not None and p.name in variant.leaves
            ]
        )
        self._defaults = {
            variant.leaves[param.name]: float(param.default)
            for param in declaration.params
            if param.name in variant.leaves and param.default is not None
        }
        self._chosen: dict[tuple[Node, ...], Choice] = {}
        self._signs: tuple[Node, ...] = ()
        """What is known of the variables of the program in hand."""

    def stabilize(
        self, roots: Sequence[Node], seeds: Collection[Node], order: int
    ) -> tuple[list[Node], list[Choice]]:
        """A shared sum is a variable to the units above it, and a unit itself."""
        roots, shared = _with_variables(roots, seeds)
        self._signs = tuple(_known_signs(shared))
        stable, choices = self._stabilize_units([*roots, *shared.values()], seeds, order)
        stable, curves = self._stabilize_curves(stable, seeds, order)
        values: dict[Node, Node] = {}
        for variable, value in zip(shared, stable[len(roots) :], strict=True):
            values[variable] = substitute([value], values)[0]
        choices += curves
        forms = substitute([choice.node for choice in choices], values)
        spelt = [*map(_spelt_out, choices, itertools.repeat(shared), forms)]
        return substitute(stable[: len(roots)], values), spelt

    def _stabilize_units(
        self, roots: Sequence[Node], seeds: Collection[Node], order: int
    ) -> tuple[list[Node], list[Choice]]:
        nodes = topological(roots)
        outside = dependents(nodes, lambda node: node.op in FROM_FRAME or node in seeds)
        used = conditions_of_use(roots, lambda n: n not in outside, lambda n: n not in outside)
        choices, apart = dict[Node, Choice](), dict[Node, None]()
        for unit, condition in used.items():
            is_unit = unit not in outside and unit.kind == "float" and unit.varies != Varies.NEVER
            if is_unit and unit.args:
                beside = tuple(choice.node for choice in choices.values())[-_MAX_NEIGHBOURS:]
                for part in _outer_factors(unit) or [unit]:
                    choices[part] = self._choose(part, condition, order, beside)
                    apart |= {unit: None} if part is not unit else {}
        # A condition keeps its written operands, even one that is a unit somewhere else.
        kept = {node: node for node in used if node not in outside}
        forms = {unit: choice.node for unit, choice in choices.items()}
        forms |= zip(apart, substitute(list(apart), forms), strict=True)
        return substitute(roots, kept | forms), list(choices.values())

    def _stabilize_curves(
        self, roots: Sequence[Node], seeds: Collection[Node], order: int
    ) -> tuple[list[Node], list[Choice]]:
        curves, choices, new = curves_of(roots, seeds), [], dict[Node, Node]()
        for node in topological(roots):
            if node not in curves:
                new[node] = rebuild(node, [new[arg] for arg in node.args])
                continue
            leaves = stand_ins(node, curves[node])
            choice = self._choose(substitute([node], leaves)[0], TRUE, order, ())
            back = {leaf: new[part] for part, leaf in leaves.items()}
            new[node] = substitute([choice.node], back)[0]
            spelt = _spelt_out(choice, {leaf: part for part, leaf in leaves.items()}, new[node])
            choices.append(replace(spelt, note=choice.note))
        return [new[root] for root in roots], choices

    def _choose(self, unit: Node, condition: Node, order: int, beside: tuple[Node, ...]) -> Choice:
        for known in (TRUE, condition):
            if (unit, known, *self._signs) in self._chosen:
                return self._chosen[unit, known, *self._signs]
        # Both compute types then ask for one choice, which is searched for once.
        certain, beside = (*self._ranges, condition), () if self._is_wide else beside
        domain = (*self.domain, *self._signs)
        choice = self._stabilizer.stabilize(
            unit,
            Context(self._bits, domain, self._defaults, order, beside, certain, self._is_wide),
        )
        self._chosen[unit, condition, *self._signs] = choice
        return choice


def _domain(declaration: Declaration, variant: Variant) -> tuple[Node, ...]:
    conditions = list(variant.domain)
    for draw in declaration.draws:
        if draw.distribution == "uniform" and draw.name in variant.leaves:
            share = (variant.leaves[draw.name] - draw.shift) / draw.scale
            conditions.append((share >= 0) & (share < 1))
    return tuple(
        condition
        for condition in values_only(conditions)
        if all(_is_elementwise(node) for node in topological([condition]))
    )


def _is_elementwise(node: Node) -> bool:
    return node.op not in FROM_FRAME and not (node.attr is not None and node.args)
