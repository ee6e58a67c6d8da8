"""Builds the `Program` and `Variant` records of a module, with the definitions that they name."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping
from typing import Any

from opgen.backends.definitions import Definitions, FunctionDefinition, unusual_arguments
from opgen.backends.literals import Call, Code, Words
from opgen.backends.loop_form import printed_stage
from opgen.backends.numpy_functions import (
    Formulas,
    PythonFunction,
    axes_comment,
    cotangent_names,
    print_function,
)
from opgen.backends.own_axes import with_own_axes
from opgen.backends.scan_form import groups_of
from opgen.backends.step_names import named_step
from opgen.derive.functions import Like, Value
from opgen.derive.loops import SCATTERS, Span
from opgen.derive.recurrences import is_part, is_scan
from opgen.graph.axes import NO_AXES, Axes, ordered
from opgen.graph.node import Node, Varies
from opgen.graph.walk import arrays_in, topological
from opgen.lower.fusion import Body, Fused, is_argument, is_per_row
from opgen.lower.masks import mask_of
from opgen.lower.programs import Lowered, LoweredVariant
from opgen.lower.recompute import without_caches
from opgen.lower.steps import ArrayWork, steps_of
from opgen.names import Namer
from opgen.runtime import declare, record
from opgen.runtime.planner import given_to, live_kernels, prune

_LEAVES = frozenset(["array", "param", "count", "position", "first"])
_LONGEST_LAMBDA = 85
_DOUBT_NOTE = "a huge doubt has its row computed again in a wider type"
_DOUBTS = (record.SURE_DOUBT, record.RANGE_DOUBT)


def program_record(
    definitions: Definitions, name: str, lowered: Lowered, kernels: bool = True
) -> Any:
    def declared() -> tuple[Call, record.Program]:
        return _ProgramPrinter(definitions, name, lowered).program(kernels)

    return definitions.program(
        name, (lowered.outputs, lowered.seeds, lowered.caches, lowered.frame), declared
    )


def variant_record(
    definitions: Definitions, variant: LoweredVariant, named: str = "{}"
) -> record.Variant:
    """Its further programs go to the extra file. `named` formats the name of each."""
    lowered, extra = dict(variant.programs), definitions.extra
    assert lowered["value"] and lowered["vjp"]
    lowered["recomputing_vjp"] = without_caches(lowered["value"], lowered["vjp"])

    def program(
        name: str, found: Lowered | None, place: Definitions = definitions, **how: bool
    ) -> Any:
        return found and program_record(place, named.format(name), found, **how)

    value, vjp = program("value", lowered["value"]), program("vjp", lowered["vjp"])
    further = record.Further(*(program(n, lowered[n], extra) for n in record.Further._fields))
    if further not in extra.further:
        extra.further.append(further)
    results = tuple(
        record.Result(ordered(dropped), ordered(narrowed), _span(span), axes)
        for dropped, narrowed, span, axes in variant.shapes
    )
    picks = tuple(
        record.Pick(
            ordered(axes),
            ordered(over),
            program("find_bad_index", found, kernels=False),
            source,
            array,
            program("count_bad_indices", screen),
        )
        for axes, over, found, source, array, screen in variant.picks
    )
    return record.Variant(
        value,
        vjp,
        Code(f"_EXTRA.further({extra.further.index(further)})"),
        results=results if set(results) != {record.Result()} else (),
        draws=variant.draws,
        reduces=tuple(map(ordered, variant.reduces)),
        nonempty=tuple((how, ordered(axes)) for how, axes in variant.nonempty),
        picks=picks,
        whole_rows=variant.whole_rows,
        short_rows=variant.short_rows,
        requirements=tuple(
            record.Requirement(text, program("count_refused", found))
            for text, found in variant.requirements
        ),
        counted=variant.counted,
        is_true_gradient=variant.is_true_gradient,
        doubt=variant.doubt,
        update=program("update", variant.update),
    )


def _span(span: Span) -> record.Span:
    return tuple(sorted(((name, ordered(axes)) for name, axes in span), key=repr))


def _named(prefix: str, axes: Axes) -> str:
    """A name made of the axes' own, or nothing if they have none. A slice has its axis's."""
    names = [str(axis).partition("'")[0] for axis in ordered(axes) if isinstance(axis, str)]
    is_plain = len(names) == len(axes) and all(map(_is_plain, names))
    return prefix + "_".join(names) if names and is_plain else ""


def _is_plain(axis: str) -> bool:
    """`axis` is the usual name of a param, which says nothing."""
    return bool(re.fullmatch(r"[A-Za-z]\w*", axis, re.A)) and axis not in ("axis", *keyword.kwlist)


def _like(like: Like) -> str | record.Axes:
    return like.name or ordered(like.collapsed)


def _grouped(named: Mapping[str, Any]) -> dict[Any, Words]:
    return {
        shared: Words(" ".join(name for name in named if named[name] == shared))
        for shared in named.values()
    }


def _step(step: record.ArrayStep) -> Call:
    return Call("step", (step.how, *map(Words, map(" ".join, step[1:3])), step.rows), {})


def _lambda(function: PythonFunction) -> Code | None:
    """If it is short enough."""
    names = ", ".join(function.variables.values())
    text = f"lambda {names}: {function.lines[0].removeprefix('return ')}"
    return Code(text) if len(function.lines) == 1 and len(text) < _LONGEST_LAMBDA else None


class _ProgramPrinter:
    def __init__(self, definitions: Definitions, name: str, lowered: Lowered) -> None:
        self._definitions, self._name, self._lowered = definitions, name, lowered
        self._order = topological(output.term for output in lowered.outputs)
        self._lets = {node: name for name, node in lowered.lets}
        self._names = {n: n.attr[0] for n in self._order if n.op in ("array", "param")}
        self._namer = Namer(definitions.namer.taken)
        self._namer.taken |= {*self._names.values(), *(output.name for output in lowered.outputs)}
        self._from_frame: dict[str, Any] = {}
        self._like: dict[str, str | record.Axes] = {}
        self._kinds: dict[str, str] = {}
        self._scalars: dict[str, Node] = {}
        self._row_names: dict[Node, str] = {}

    def program(self, kernels: bool) -> tuple[Call, record.Program]:
        lowered = self._lowered
        terms = {output.name: output.term for output in lowered.outputs}
        formulas, axes = self._formulas(terms)
        is_sure = any(n.op == "number" and n.attr in _DOUBTS for n in self._order)
        notes = (*lowered.notes, *[_DOUBT_NOTE] * (lowered.is_doubted and is_sure))
        comment = tuple(axes_comment(axes, formulas))
        definition = FunctionDefinition(print_function(formulas), notes, comment)
        code, arguments = self._definitions.function(self._name, definition)
        for leaf, like in (*lowered.seeds, *lowered.caches):
            self._like[leaf.attr.name] = _like(like)
        self._like |= {output.name: _like(output.like) for output in lowered.outputs}
        steps = declare.with_stores(self._steps(), list(terms)) if kernels else ()
        read = {name: tuple(n.attr.name for n in arrays_in(term)) for name, term in terms.items()}
        seeds = [seed.leaf.attr.name for seed in lowered.seeds]
        usual = declare.usual_likes(seeds, list(terms))
        over = {output.name: ordered(output.over) for output in lowered.outputs}
        implied = declare.usual_overs(self._like, list(terms))
        keywords: dict[str, Any] = {
            "seeds": Words(" ".join(seeds)),
            "caches": Words(" ".join(cache.leaf.attr.name for cache in lowered.caches)),
            "like": _grouped({n: of for n, of in self._like.items() if of != usual.get(n, n)}),
            "over": _grouped({n: axes for n, axes in over.items() if axes != implied.get(n, ())}),
            "kinds": self._kinds,
            "from_frame": self._from_frame,
            "arguments": arguments,
            "axes": {own: Words(names) for own, names in axes.items()},
        }
        if kernels and (mask := mask_of(lowered.outputs)):
            keywords["mask"] = record.Mask(ordered(mask.axes), self._live(mask.live))
        if self._scalars:
            leaves = self._leaves(topological(self._scalars.values()))
            function = print_function(Formulas(self._scalars, leaves, self._lets, {}), scalars=True)
            keywords["scalars"], keywords["scalar_arguments"] = (
                (short, unusual_arguments(function, function.variables))
                if (short := _lambda(function))
                else self._definitions.function(
                    f"_{self._name}_scalars", FunctionDefinition(function)
                )
            )
        outputs = Words(" ".join(terms)) if kernels else {n: Words(" ".join(read[n])) for n in read}
        inner = {
            name: rows._replace(step=self._definitions.unprinted[rows.step])
            for name, rows in self._from_frame.items()
            if getattr(rows, "step", None)
        }
        whole = record.Program(dict, (), read, steps, tuple(seeds), self._like, from_frame=inner)
        declared = self._declared(whole)
        keywords["loops"] = tuple(
            self._definitions.time_loop(f"{self._name}_loop", whole, *group)
            for group in groups_of(whole, lowered.draws)
        )
        return Call("program", (code, outputs, *declared), keywords), whole

    def _formulas(self, terms: Mapping[str, Node]) -> tuple[Formulas, dict[str, str]]:
        """With any `axes` for its record."""
        lets = cotangent_names(self._order, self._lets) | self._lets
        if (own := with_own_axes(self._lowered)) is None:
            # Its steps must take what it does, which may be a batch.
            leaves, self._lowered = self._leaves(self._order), self._lowered._replace(frame=())
            return Formulas(terms, leaves, lets, self._rows()), {}
        leaves, axes = self._leaves(topological(own.outputs.values())), dict[str, str]()
        steps = {own.new[node]: name for node, name in self._rows().items() if is_scan(node)}
        for array, names in own.axes.items():
            key, name = ", ".join(names), array if isinstance(array, str) else leaves[array]
            axes[key] = f"{axes.get(key, '')} {name}".lstrip()
        lets = {own.new[node]: name for node, name in lets.items() if node in own.new}
        return Formulas(own.outputs, leaves, lets, steps, bool(axes)), axes

    def _live(self, condition: Node) -> Any:
        lowered = Lowered((Value("live", condition, NO_AXES, Like("", NO_AXES)),))
        return program_record(self._definitions, f"{self._name}_mask", lowered, kernels=False)

    def _declared(self, program: record.Program) -> list[Any]:
        uses: dict[int, list[set[str]]] = {id(step): [] for step in program.steps}
        for output in program.outputs:
            for step, stores in live_kernels(program, [output]):
                if isinstance(step, record.Kernel):
                    uses[id(step)].append({*prune(step, stores)[1], *step.scalars})
        return [
            self._definitions.kernel(self._name, step, uses[id(step)])
            if isinstance(step, record.Kernel)
            else _step(step)
            for step in program.steps
        ]

    def _steps(self) -> tuple[record.Kernel | record.ArrayStep, ...]:
        steps, scratch = steps_of(self._lowered, self._namer)
        self._like |= {value.name: _like(value.like) for value in scratch}
        self._kinds |= {v.name: v.term.kind for v in scratch if v.term.kind != "float"}
        return tuple(
            self._kernel(step) if isinstance(step, Fused) else self._array_step(step)
            for step in steps
        )

    def _array_step(self, work: ArrayWork) -> record.ArrayStep:
        (how, axes, over), reads = work.node.attr[:3], tuple(map(self._name_of, work.reads))
        rows = self._row_names[work.node]
        return record.ArrayStep(how, reads, work.results, rows, ordered(axes), ordered(over))

    def _leaves(self, order: list[Node]) -> dict[Node, str]:
        """Arrays first, then scalars."""
        leaves = sorted((n for n in order if n.op in _LEAVES), key=lambda node: -node.varies)
        return {node: self._name_of(node) for node in leaves}

    def _rows(self) -> dict[Node, str]:
        names: dict[record.Rows, str] = {}
        for node in self._order:
            if node.op == "reduce" and not is_part(node):
                loop = record.Rows(ordered(node.attr.axes), ordered(node.attr.over))
                if node.attr.how in SCATTERS:
                    loop = loop._replace(onto=ordered(node.attr.onto))
                elif node.attr.how == "view":
                    loop = loop._replace(renamed=node.attr.renamed)
                elif node.attr.how == "scan":
                    lowered = named_step(node, self._lowered)
                    step = program_record(self._definitions, f"{self._name}_step", lowered)
                    loop = loop._replace(step=step, reverse=node.attr.reverse)
                if loop not in names:
                    prefix, unnamed = ("step_", "step") if loop.step else ("along_", "rows")
                    names[loop] = self._namer.fresh(_named(prefix, node.attr.axes) or unnamed)
                self._row_names[node] = names[loop]
                self._from_frame[names[loop]] = loop
        return self._row_names

    def _name_of(self, node: Node) -> str:
        if node.op == "array":
            return str(node.attr.name)
        if node not in self._names:
            self._names[node] = self._new_name(node)
        return self._names[node]

    def _new_name(self, node: Node) -> str:
        if node.op in _LEAVES:
            prefix = {"position": "", "count": "len_"}.get(node.op, f"{node.op}_")
            name = self._namer.fresh(_named(prefix, node.attr[0]) or node.op)
            axes, over = map(ordered, node.attr[:2])
            if node.op == "position":
                self._from_frame[name] = record.Position(axes, over)
            else:
                span = None if node.attr[2] is None else _span(node.attr[2])
                make: Any = record.Count if node.op == "count" else record.First
                self._from_frame[name] = make(axes, over, span)
            return name
        is_scalar = node.varies == Varies.PER_CALL
        stem = node.attr.how if node.op == "reduce" else "s" if is_scalar else "v"
        let = self._lets.get(node)
        name = self._namer.fresh(let) if let else self._namer.numbered(stem)
        if is_scalar:
            self._scalars[name] = node
        return name

    def _kernel(self, fused: Fused) -> record.Kernel:
        """It has no CUDA yet, and no stores."""
        form: list[record.Stage | record.Reduce] = []
        terms: dict[Node, str] = {}
        inputs: list[Node] = []
        self._names |= fused.stored
        for stage in fused.stages:
            if isinstance(stage, Body):
                form.append(self._stage(stage, terms, inputs))
            else:
                term = terms.get(stage.args[0]) or self._name_of(stage.args[0])
                form.append(record.Reduce(stage.attr.how, term, self._name_of(stage)))
        for node in (node for node in fused.handed_on if node not in fused.stored):
            self._like[self._name_of(node)] = ordered(node.collapsed)
        row_inputs = [n for n in inputs if is_per_row(n, fused.axes) and n not in fused.stages]
        scalars = {name for node, name in self._names.items() if node.varies != Varies.PER_ELEMENT}
        return record.Kernel(
            tuple(form),
            None,
            (),
            ordered(fused.axes),
            ordered(fused.over),
            tuple(dict.fromkeys(map(self._name_of, row_inputs))),
            tuple(name for name in given_to(form) if name in scalars),
        )

    def _stage(self, body: Body, terms: dict[Node, str], inputs: list[Node]) -> record.Stage:
        writes = []
        for node in body.temporaries:
            # A term that is fixed along its row is copied to each element, under another name.
            if is_argument(node) or node in body.given:
                terms[node] = self._namer.numbered("term")
            writes.append((terms.get(node) or self._name_of(node), node))
        writes += [(output.name, output.term) for output in body.outputs]
        order = topological([node for _, node in writes], body.reads)
        given = [node for node in order if body.reads(node) and node.varies != Varies.NEVER]
        given.sort(key=lambda node: -node.varies)
        reads: Mapping[Node, str] = {node: self._name_of(node) for node in given}
        inputs += [node for node in reads if is_argument(node)]
        return printed_stage(reads, writes, self._lets, body.per_row)
