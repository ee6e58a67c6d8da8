"""Lowers one variant of an op: its derived functions, stabilised and expanded, become programs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opgen.derive import Function, NotLinear, Value, derivative, function_of
from opgen.derive.decays import with_decays_as_recurrences
from opgen.derive.dummy_axes import with_dummy_axes_dropped
from opgen.derive.fences import with_fractions_exact, with_sums_shared
from opgen.derive.frame import Framer, OutputShape
from opgen.derive.functions import Argument, Like
from opgen.derive.long_products import with_long_products_logged
from opgen.derive.lookups import with_lookups_below_exponentials, with_shares_of_two_as_sigmoids
from opgen.derive.loops import Loop, is_array_step, on_axis
from opgen.derive.masked import with_masked_terms_dropped
from opgen.derive.moments import with_moments_centred
from opgen.derive.norms import with_norms_gathered
from opgen.derive.offsets import with_offsets_dropped
from opgen.derive.others import with_ends_as_totals, with_entries_left_out
from opgen.derive.poles import removable_poles
from opgen.derive.recurrences import is_scan
from opgen.derive.shift import shift_exponentials
from opgen.derive.slices import with_slices_apart
from opgen.derive.smooth import smoothed
from opgen.derive.vanishing import with_vanishing_limits
from opgen.derive.weights import with_zero_weights
from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, covers
from opgen.graph.custom import with_fences
from opgen.graph.node import (
    FALSE,
    ONE,
    REDUCTIONS,
    RUNNING,
    ZERO,
    Node,
    apply,
    array,
    as_float,
    make,
    where,
)
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.walk import arrays_in, rewrite, substitute, topological
from opgen.lower.angles import with_finite_angles
from opgen.lower.caches import repeats_products, reuse_outputs, row_statistics
from opgen.lower.checks import Checks
from opgen.lower.curves import fenced
from opgen.lower.delays import with_delays
from opgen.lower.doubts import doubt_of, is_vote
from opgen.lower.expand import Expander
from opgen.lower.hoist import hoist_row_work, multiply_by_reciprocals
from opgen.lower.loads import with_loads_first
from opgen.lower.lookups import with_lookups_as_variables
from opgen.lower.narrow import around_recurrences
from opgen.lower.pairs import Sizes
from opgen.lower.share import share_exponentials, with_squares
from opgen.lower.shifts import with_shifts_as_loads
from opgen.lower.units import Units, values_only
from opgen.lower.whole_numbers import with_exact_indices
from opgen.names import Namer
from opgen.runtime.record import Doubt
from opgen.spec.declaration import Declaration, Variant
from opgen.stabilize import Choice, Stabilizer
from opgen.stabilize.describe import formula

COMPLEX = 0
"""In place of a width in bits: complex numbers, for which formulas stay as written."""


class Lowered(NamedTuple):
    outputs: tuple[Value, ...]
    seeds: tuple[Argument, ...] = ()
    caches: tuple[Argument, ...] = ()
    rows: tuple[Loop, ...] = ()
    """The loops of the op's own reductions."""
    lets: tuple[tuple[str, Node], ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    draws: tuple[str, ...] = ()
    alarms: tuple[tuple[str, str], ...] = ()
    """Those of the warnings that hold at ordinary inputs, each after its input or output."""
    frame: tuple[str, ...] = ()
    declared: tuple[tuple[str, ...], ...] = ()
    """The orders in which the op's outputs and inputs have their axes."""
    is_doubted: bool = False
    """Whether a call may run some rows again, so that it needs their own terms of a sum."""
    time: Axes = NO_AXES
    """For a step of a recurrence, the axis along which its arrays have one entry."""


class IndexCheck(NamedTuple):
    axes: Axes
    over: Axes
    program: Lowered
    source: str
    array: str
    """Empty for a `pick`."""
    screen: Lowered | None


class LoweredVariant(NamedTuple):
    programs: Mapping[str, Lowered | None]
    shapes: tuple[OutputShape, ...]
    draws: tuple[str, ...]
    reduces: tuple[Axes, ...]
    nonempty: tuple[tuple[str, Axes], ...]
    picks: tuple[IndexCheck, ...]
    update: Lowered | None = None
    whole_rows: bool = False
    requirements: tuple[tuple[str, Lowered], ...] = ()
    counted: tuple[tuple[tuple[str, ...], Any], ...] = ()
    is_true_gradient: bool = False
    doubt: Doubt | None = None
    short_rows: bool = False


class Lowering:
    def __init__(
        self, declaration: Declaration, variant: Variant, bits: int, stabilizer: Stabilizer
    ) -> None:
        self._declaration, self._variant = declaration, variant
        self._rewrites = declaration.stabilize and bits != COMPLEX
        self._bits = bits
        self._units = Units(stabilizer, declaration, variant, bits)
        orders = [form.axes or () for given in declaration.inputs for form in given.forms]
        declared = (*variant.axes.values(), *orders)
        self._axes: dict[str, Any] = {"frame": declaration.frame, "declared": declared}
        self._framer = Framer(declaration, variant, self._stays_apart)
        self._expander = Expander(holomorphic=bits == COMPLEX)
        self._outputs = with_dummy_axes_dropped(variant.outputs, declaration)
        self._poles = removable_poles(self._outputs) if self._rewrites else None
        self._function_for = functools.cache(self._function_of)
        self._function = self._function_for(0)
        # A mask that may broadcast does not show that arrays with all of its axes are affordable.
        masks = {given.name for given in declaration.inputs if given.broadcast}
        arrays = (leaf for name, leaf in variant.leaves.items() if name not in masks)
        shapes = [leaf.collapsed for leaf in arrays if leaf.op == "array"]
        self._sizes = Sizes(declaration.frame, shapes + [o.over for o in self._function.outputs])
        self._doubt = self._doubt_output()
        outputs = (*self._function.outputs, *self._doubt)
        self._value = self._lower(self._function._replace(outputs=outputs), order=0)
        self._rows = tuple(
            dict.fromkeys(
                node.attr
                for node in topological(_terms(self._value))
                if node.op == "reduce" and not is_array_step(node)
            )
        )

    def _function_of(self, orders: int, has_series: bool = True, widened: bool = False) -> Function:
        """In a form that holds for so many derivatives, where 2 stands for any number."""
        declaration, variant, differentiated = self._declaration, self._variant, orders > 0
        terms: Sequence[Node] = self._outputs
        if not self._rewrites:
            return function_of(declaration, variant, self._framer, terms)
        moving = (variant.leaves.get(given.name) for given in declaration.inputs if not given.const)
        # These cost a pass, which float32 spends only once it is doubted.
        is_wide = widened or self._bits == 64
        terms = self._poles.roots if self._poles and has_series and is_wide else terms
        terms = with_norms_gathered(with_moments_centred(terms) if is_wide else terms)
        terms = with_lookups_below_exponentials(with_ends_as_totals(terms))
        terms = with_slices_apart(with_offsets_dropped(with_shares_of_two_as_sigmoids(terms)))
        floats = {x for x in moving if x is not None and x.kind == "float"}
        terms = with_vanishing_limits(terms, floats)
        terms = smoothed(terms, self._units.domain, orders) if differentiated else terms
        terms = with_zero_weights(terms, floats, differentiated=differentiated)
        terms = shift_exponentials(with_masked_terms_dropped(terms), orders)
        function = function_of(declaration, variant, self._framer, terms)
        terms = with_decays_as_recurrences([output.term for output in function.outputs])
        terms = with_entries_left_out(terms, later_orders=3 if differentiated else 0)
        terms = _fenced(with_long_products_logged(terms) if is_wide else terms)
        return function._replace(outputs=_with_terms(function.outputs, terms))

    def _doubt_output(self) -> tuple[Value, ...]:
        """If there is one: how many rows may need a wider type."""
        has_layers = self._declaration.scan and self._declaration.scan.layers
        # A series is computed for every row, but used only where it is accurate.
        plain = self._function_for(0, has_series=False) if self._poles else self._function
        near = self._poles.is_near if self._poles and self._bits == 32 else FALSE
        terms = [output.term for output in plain.outputs]
        if has_layers or not self._rewrites or (doubt := doubt_of(terms, near)) is ZERO:
            return ()
        name = Namer(self._function.taken).fresh("doubt")
        return (Value(name, doubt, doubt.collapsed, Like("", ALL_AXES)),)

    def _doubt_record(self) -> Doubt | None:
        if not self._doubt:
            return None
        wide = self._function_for(1, widened=True) if self._bits == 32 else self._function_for(1)
        gradients = derivative(wide, ["vjp"])
        seeds, reads = {seed.leaf.attr.name for seed in gradients.seeds}, {}
        for output in gradients.outputs:
            (term,) = values_only([output.term])
            parts = (n for n in topological([term]) if n.op == "reduce" or is_transcendental(n))
            # Mere arithmetic, and sums of cotangents, have nothing to lose.
            if any(set(_array_names(part)) - seeds for part in parts):
                reads[output.name] = _array_names(term)
        return Doubt(self._doubt[0].name, reads, is_vote(self._doubt[0].term))

    def _stays_apart(self, product: Node) -> bool:
        """Not if the stabiliser makes one function of both factors, as of `exp(a) * exp(b)`.

        Merely multiplying in another order is not worth the loss of a matrix product.
        """
        (written,) = values_only([product])
        if not self._rewrites or not all(map(_functions_in, written.args)):
            return True
        (stable,), _ = self._units.stabilize([written], (), 0)
        return all(node.collapsed != written.collapsed for node in _functions_in(stable))

    def derivative(self, path: Sequence[str]) -> Lowered:
        order = len(path) + list(path).count("hvp")
        function = derivative(self._function_for(min(order, 2) * self._rewrites), path)
        return self._lower(function, order)._replace(rows=self._rows)

    def variant(self, *, lazy: bool = False) -> LoweredVariant:
        """If `lazy`, second derivatives that would need a search are left until their first use."""
        vjp = self.derivative(["vjp"])
        try:
            jvp = self.derivative(["jvp"])
        except NotLinear:
            jvp = None
        value, vjp = self._with_caches(self._value, vjp, is_linear=jvp is not None)
        outputs, checks = (
            self._variant.outputs,
            Checks(self._variant, frozenset(self._declaration.frame)),
        )
        reductions = [n for n in topological(outputs) if n.op in (*REDUCTIONS, *RUNNING, "size")]
        extremes = [node for node in reductions if node.op in ("max", "min")]
        hvp = None if lazy and (value.notes or vjp.notes) else self.derivative(["hvp"])
        return LoweredVariant(
            {"value": value, "vjp": vjp, "jvp": jvp, "hvp": hvp},
            tuple(map(self._framer.output_shape, range(len(outputs)))),
            tuple(d.name for d in self._declaration.draws if d.name in self._variant.leaves),
            tuple(dict.fromkeys(node.attr for node in reductions)),
            tuple(dict.fromkeys((n.op, n.attr - n.args[0].collapsed) for n in extremes)),
            tuple(dict.fromkeys(self._index_checks(checks))),
            self._update(),
            self._framer.needs_whole_rows,
            tuple(
                (formula(shown), self._counting(self._framer.convert(broken)))
                for shown, broken in checks.conditions()
            ),
            tuple((_array_names(operand), axis) for operand, axis in self._variant.counted),
            self._variant.has_true_gradient,
            self._doubt_record(),
            self._framer.has_short_rows or bool(self._variant.spans),
        )

    def _update(self) -> Lowered | None:
        variant, namer, values = self._variant, Namer(self._function.taken), []
        for name, node in variant.updates.items():
            term = shift_exponentials([node])[0] if self._rewrites else node
            like = Like(name, variant.leaves[name].collapsed)
            output = namer.fresh(f"next_{name}")
            values.append(Value(output, self._framer.convert(term), like.collapsed, like))
        function = self._function._replace(outputs=tuple(values))
        return self._lower(function, order=0) if values else None

    def _lower(self, function: Function, order: int) -> Lowered:
        seeds, choices = {seed.leaf for seed in function.seeds}, list[Choice]()

        alarms: list[tuple[str, str]] = []

        def with_steps(node: Node) -> Node:
            if not is_scan(node):
                return node
            return _with_steps(node, lowered(node.attr.steps, node.attr.is_linear, 0))

        def lowered(terms: Sequence[Node], as_written: bool, order: int) -> list[Node]:
            if self._rewrites and not as_written:
                terms, found = self._units.stabilize(terms, seeds, min(order, 2))
                for choice in (choice for choice in found if choice.alarm):
                    owners = zip(function.outputs, terms, strict=False)
                    names = (o.like.name for o, t in owners if choice.node in topological([t]))
                    alarms.append((next(names, function.outputs[0].like.name), choice.alarm))
                terms = multiply_by_reciprocals(hoist_row_work(with_finite_angles(terms), seeds))
                choices.extend(found)
            terms = with_loads_first(rewrite(values_only(terms), with_steps))
            terms = with_delays(with_shifts_as_loads(terms, self._declaration.lengths))
            terms = with_exact_indices(self._sizes.with_delays_as_loads(terms))
            return self._expander.expand(self._sizes.with_pairs_by_rows(terms))

        terms = lowered([output.term for output in function.outputs], False, order)
        lets = values_only([self._framer.convert(let) for let in self._variant.lets.values()])
        return Lowered(
            _with_terms(function.outputs, terms),
            function.seeds,
            lets=tuple(zip(self._variant.lets, self._expander.expand(lets), strict=True)),
            notes=tuple(dict.fromkeys(choice.note for choice in choices if choice.note)),
            warnings=tuple(dict.fromkeys(choice.warning for choice in choices if choice.warning)),
            draws=tuple(draw.name for draw in self._declaration.draws),
            alarms=tuple(alarms),
            is_doubted=bool(self._doubt),
            **self._axes,
        )

    def _with_caches(
        self, value: Lowered, vjp: Lowered, *, is_linear: bool
    ) -> tuple[Lowered, Lowered]:
        seeds = [seed.leaf.attr.name for seed in vjp.seeds]
        namer = Namer([*self._function.taken, *seeds, *(output.name for output in vjp.outputs)])
        outputs, terms = reuse_outputs(value.outputs[: len(self._function.outputs)], _terms(vjp))
        statistics, leaves = [], {}
        if (
            is_linear
            and self._is_loss(value)
            and repeats_products(_terms(value), vjp.outputs, self._sizes)
        ):
            # Only the scale of a loss's gradients is unknown while its products are at hand.
            (seed,), outputs = (seed.leaf for seed in vjp.seeds), []
            units = substitute(_terms(vjp), {seed: ONE})
            terms = [apply("gate", seed, unit) for unit in units]
            stems = {
                u: f"unit_{o.name}_" for u, o in zip(units, vjp.outputs, strict=True) if u.args
            }
        else:
            found = row_statistics(_terms(value), terms, self._sizes)
            stems = {node: f"row_{node.attr.how}" for node in found}
        for node, stem in stems.items():
            name = namer.numbered(stem)
            statistics.append(Value(name, node, node.collapsed, Like("", node.collapsed)))
            leaves[node] = array(name, collapsed=node.collapsed)
        terms = substitute(terms, leaves)
        forward = (*value.outputs, *statistics)
        if self._rewrites:
            terms = share_exponentials(terms)
            forward = _with_terms(forward, with_squares([output.term for output in forward]))
        caches = [Argument(array(c.name, collapsed=c.over), c.like) for c in statistics + outputs]
        return (
            value._replace(outputs=forward),
            vjp._replace(outputs=_with_terms(vjp.outputs, terms), caches=tuple(caches)),
        )

    def _is_loss(self, value: Lowered) -> bool:
        frame = frozenset(self._declaration.frame) or ALL_AXES
        return [covers(output.over, frame) for output in value.outputs] == [True]

    def _as_written(self, terms: Sequence[Node]) -> list[Node]:
        def with_steps(node: Node) -> Node:
            return _with_steps(node, self._as_written(node.attr.steps)) if is_scan(node) else node

        return self._expander.expand(with_exact_indices(rewrite(values_only(terms), with_steps)))

    def _counting(self, broken: Node) -> Lowered:
        (term,) = self._as_written([as_float(where(broken, 1, 0))])
        return Lowered((Value("broken", term, term.collapsed, Like("", ALL_AXES)),), **self._axes)

    def _index_checks(self, checks: Checks) -> Iterator[IndexCheck]:
        for written, axis, over, used, of in checks.indices():
            if self._declaration.is_on_fixed_axis(written, axes := frozenset([axis])):
                continue
            index = self._framer.convert(written)
            bad = self._framer.convert(used) & ~on_axis(index, axes, over)
            outputs = (
                Value(name, term, term.collapsed, Like("", term.collapsed))
                for name, term in zip(["index", "bad"], self._as_written([index, bad]), strict=True)
            )
            # `where(used, t, 0)` is in range wherever t is.
            plain = index.args[1] if index.op == "where" and index.args[2] is ZERO else index
            source = plain.attr.name if plain.op == "array" else ""
            is_costly = any(map(is_scan, topological([bad]))) or (not source and arrays_in(index))
            screen = self._counting(bad) if is_costly else None
            program = Lowered(tuple(outputs), **self._axes)
            yield IndexCheck(axes, over, program, source, of, screen)


def _with_steps(scan: Node, steps: Sequence[Node]) -> Node:
    loop = scan.attr._replace(steps=tuple(steps))
    return make("reduce", scan.args, loop, varies=scan.varies, collapsed=scan.collapsed)


def _fenced(terms: Sequence[Node]) -> list[Node]:
    def in_steps(node: Node) -> Node:
        if not is_scan(node):
            return node
        # A state that another follows from is computed once, or the two would drift apart.
        read = {arg for part in topological(node.attr.steps) for arg in part.args}
        shared = {step for step in node.attr.steps if step in read and step.op in PRIMITIVES}
        return _with_steps(node, _fenced(with_fences(node.attr.steps, shared)))

    terms = with_fences(terms, set(around_recurrences(topological(terms))))
    terms = with_sums_shared(with_fractions_exact(rewrite(terms, in_steps)))
    return fenced(with_lookups_as_variables(terms))


def _array_names(root: Node) -> tuple[str, ...]:
    return tuple(sorted(node.attr.name for node in arrays_in(root)))


def _terms(program: Lowered) -> list[Node]:
    return [output.term for output in program.outputs]


def _with_terms(outputs: Sequence[Value], terms: Sequence[Node]) -> tuple[Value, ...]:
    return tuple(o._replace(term=term) for o, term in zip(outputs, terms, strict=True))


def step_of(scan: Node, around: Lowered) -> Lowered:
    """One step of a recurrence, as a program from its states and operands to the next states.

    They take the names of the arrays and `let`s that they are given.
    """
    loop, leaves = scan.attr, (*scan.attr.states, *scan.attr.inputs)
    lets = {node: name for name, node in around.lets}
    namer = Namer(node.attr[0] for node in topological(loop.steps) if node.op == "param")
    named = {}
    for number, (leaf, source) in enumerate(zip(leaves, scan.args, strict=True)):
        is_kept = loop.carried <= number < len(loop.states)
        name = source.attr.name if source.op == "array" else lets.get(source)
        stem = "kept" if is_kept else "state" if leaf in loop.states else "given"
        name = namer.fresh(name) if name else namer.numbered(stem)
        named[leaf] = array(name, leaf.kind, leaf.collapsed)
    outputs = (
        Value(namer.fresh(f"next_{x.attr.name}"), step, x.collapsed, Like("", x.collapsed))
        for x, step in zip(named.values(), substitute(loop.steps, named), strict=False)
    )
    seeds = tuple(Argument(x, Like("", x.collapsed)) for x in named.values())
    return Lowered(
        tuple(outputs), seeds, frame=around.frame, declared=around.declared, time=loop.axes
    )


def _functions_in(root: Node) -> list[Node]:
    """The transcendental ones, in the elementwise work that gives `root`."""
    region = topological([root], lambda node: node.op in ("reduce", *REDUCTIONS))
    return [n for n in region if is_transcendental(n, powers=True)]
