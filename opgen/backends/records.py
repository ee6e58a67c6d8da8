"""Builds the `Program` and `Variant` records of a module, with the definitions that they name."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from opgen.backends.c_family import print_body
from opgen.backends.literals import Code
from opgen.backends.numpy_functions import PythonFunction, print_function
from opgen.derive.functions import Like
from opgen.derive.loops import Span
from opgen.graph.axes import ordered
from opgen.graph.node import Node, Varies
from opgen.graph.walk import arrays_in, topological
from opgen.lower.fusion import Body, Fused, is_argument, is_per_row
from opgen.lower.programs import Lowered, LoweredVariant
from opgen.lower.steps import ArrayWork, steps_of
from opgen.names import Namer
from opgen.runtime import record

_LEAVES = frozenset(["array", "param", "count", "position", "first"])


class FunctionDefinition(NamedTuple):
    name: str
    function: PythonFunction
    summary: str
    notes: tuple[str, ...]


class Definitions:
    """The top-level names of a module. Whatever is defined twice is emitted once."""

    def __init__(self, namer: Namer) -> None:
        self.namer = namer
        self.functions: list[FunctionDefinition] = []
        self.bodies: dict[str, str] = {}
        self.programs: dict[str, record.Program] = {}
        self._known: dict[Hashable, Code] = {}

    def function(
        self, name: str, function: PythonFunction, summary: str, notes: tuple[str, ...] = ()
    ) -> Code:
        if function not in self._known:
            self._known[function] = Code(self.namer.fresh(name))
            definition = FunctionDefinition(self._known[function].text, function, summary, notes)
            self.functions.append(definition)
        return self._known[function]

    def body(self, name: str, source: str) -> Any:
        if source not in self._known:
            self._known[source] = Code(self.namer.fresh(name))
            self.bodies[self._known[source].text] = source
        return self._known[source]

    def program(self, name: str, lowered: Lowered, summary: str, *, kernels: bool = True) -> Any:
        key = (lowered.outputs, lowered.seeds, lowered.caches)
        if key not in self._known:
            program = _ProgramPrinter(self, name, lowered).program(summary, kernels)
            self._known[key] = Code(self.namer.fresh(f"_{name.upper()}"))
            self.programs[self._known[key].text] = program
        return self._known[key]


_SUMMARIES = {
    "value": "The outputs",
    "vjp": "The gradients",
    "jvp": "The tangents of the outputs",
    "hvp": "The second derivatives",
}


def variant_record(
    definitions: Definitions, op: str, variant: LoweredVariant, suffix: str, setting: str
) -> record.Variant:
    programs: dict[str, Any] = {
        name: lowered
        and definitions.program(f"{op}_{name}{suffix}", lowered, f"{_SUMMARIES[name]}{setting}.")
        for name, lowered in variant.programs.items()
    }
    results = tuple(
        record.Result(ordered(dropped), ordered(narrowed), _span(span))
        for dropped, narrowed, span in variant.shapes
    )
    picks = tuple(
        record.Pick(
            ordered(axes),
            ordered(over),
            definitions.program(f"{op}_bad_index", check, "Finds bad indices.", kernels=False),
            source,
        )
        for axes, over, check, source in variant.picks
    )
    return record.Variant(
        when=(),
        results=results if any(map(any, results)) else (),
        draws=variant.draws,
        reduces=tuple(map(ordered, variant.reduces)),
        nonempty=tuple((how, ordered(axes)) for how, axes in variant.nonempty),
        picks=picks,
        whole_rows=variant.whole_rows,
        requirements=tuple(
            record.Requirement(
                text, definitions.program(f"{op}_broken", check, "Counts the refused entries.")
            )
            for text, check in variant.requirements
        ),
        counted=variant.counted,
        is_true_gradient=variant.is_true_gradient,
        update=variant.update
        and definitions.program(f"{op}_update{suffix}", variant.update, "The inputs' next values."),
        **programs,
    )


def _span(span: Span) -> record.Span:
    return tuple(sorted(((name, ordered(axes)) for name, axes in span), key=repr))


def _like(like: Like) -> str | record.Axes:
    return like.name or ordered(like.collapsed)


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

    def program(self, summary: str, kernels: bool) -> record.Program:
        lowered = self._lowered
        leaves, rows = self._leaves(self._order), self._rows()
        terms = {output.name: output.term for output in lowered.outputs}
        function = print_function(terms, leaves, self._lets, rows, masked=True)
        code = self._definitions.function(self._name, function, summary, lowered.notes)
        for leaf, like in (*lowered.seeds, *lowered.caches):
            self._like[leaf.attr.name] = _like(like)
        self._like |= {output.name: _like(output.like) for output in lowered.outputs}
        steps = self._steps() if kernels else ()
        program = record.Program(
            code,
            function.arguments,
            {name: self._arrays_read(term) for name, term in terms.items()},
            steps,
            seeds=tuple(seed.leaf.attr.name for seed in lowered.seeds),
            like={name: like for name, like in self._like.items() if like != name},
            over={output.name: ordered(output.over) for output in lowered.outputs if output.over},
            kinds=self._kinds,
            from_frame=self._from_frame,
            caches=tuple(cache.leaf.attr.name for cache in lowered.caches),
        )
        if not self._scalars:
            return program
        leaves = self._leaves(topological(self._scalars.values()))
        function = print_function(self._scalars, leaves, self._lets, {}, masked=False)
        summary = "What the kernels need that is the same for every element."
        code = self._definitions.function(f"_{self._name}_scalars", function, summary)
        return program._replace(scalars=code, scalar_arguments=function.arguments)

    def _steps(self) -> tuple[record.Kernel | record.ArrayStep, ...]:
        steps, scratch = steps_of(self._lowered, self._namer)
        self._like |= {value.name: _like(value.like) for value in scratch}
        self._kinds |= {v.name: v.term.kind for v in scratch if v.term.kind != "float"}
        return tuple(
            self._kernel(step) if isinstance(step, Fused) else self._array_step(step)
            for step in steps
        )

    def _array_step(self, work: ArrayWork) -> record.ArrayStep:
        (how, axes, over), reads = work.loop, tuple(map(self._name_of, work.reads))
        return record.ArrayStep(how, reads, (work.result,), ordered(axes), ordered(over))

    def _leaves(self, order: list[Node]) -> dict[Node, str]:
        """Arrays first, then scalars."""
        leaves = sorted((n for n in order if n.op in _LEAVES), key=lambda node: -node.varies)
        return {node: self._name_of(node) for node in leaves}

    def _rows(self) -> dict[Node, str]:
        names: dict[record.Rows, str] = {}
        rows = {}
        for node in self._order:
            if node.op == "reduce":
                loop = record.Rows(ordered(node.attr.axes), ordered(node.attr.over))
                rows[node] = names[loop] = names.get(loop) or self._namer.fresh("rows")
                self._from_frame[names[loop]] = loop
        return rows

    def _arrays_read(self, term: Node) -> tuple[str, ...]:
        return tuple(node.attr.name for node in arrays_in(term))

    def _name_of(self, node: Node) -> str:
        if node.op == "array":
            return str(node.attr.name)
        if node not in self._names:
            self._names[node] = self._new_name(node)
        return self._names[node]

    def _new_name(self, node: Node) -> str:
        if node.op in _LEAVES:
            name = self._namer.fresh(node.op)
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
        stages: list[record.Stage | record.Reduce] = []
        terms: dict[Node, str] = {}
        inputs: list[Node] = []
        for stage in fused.stages:
            if isinstance(stage, Body):
                stages.append(self._stage(stage, fused, terms, inputs))
            else:
                term = terms.get(stage.args[0]) or self._name_of(stage.args[0])
                stages.append(record.Reduce(stage.attr.how, term, self._name_of(stage)))
        for node in fused.handed_on:
            self._like[self._name_of(node)] = ordered(node.collapsed)
        row_inputs = [n for n in inputs if is_per_row(n, fused.axes) and n not in fused.stages]
        return record.Kernel(
            tuple(stages),
            (*(output.name for output in fused.outputs), *map(self._name_of, fused.handed_on)),
            ordered(fused.axes),
            ordered(fused.over),
            tuple(dict.fromkeys(map(self._name_of, row_inputs))),
        )

    def _stage(
        self, body: Body, fused: Fused, terms: dict[Node, str], inputs: list[Node]
    ) -> record.Stage:
        writes = []
        for node in body.temporaries:
            # A term that is fixed along its row is copied to each element, under another name.
            if is_argument(node) or node in body.given:
                terms[node] = self._namer.numbered("term")
            writes.append((terms.get(node) or self._name_of(node), node))
        writes += [(output.name, output.term) for output in body.outputs]

        def reads_of(roots: list[Node]) -> list[Node]:
            order = topological(roots, body.reads)
            return [node for node in order if body.reads(node) and node.varies != Varies.NEVER]

        ordered_reads = sorted(reads_of([node for _, node in writes]), key=lambda n: -n.varies)
        reads: Mapping[Node, str] = {node: self._name_of(node) for node in ordered_reads}
        inputs += [node for node in reads if is_argument(node)]
        for name, node in [*writes, *((name, node) for node, name in reads.items())]:
            if node.kind != "float":
                self._kinds[name] = node.kind
        source = print_body(reads, writes, self._lets)
        return record.Stage(
            self._definitions.body(f"_{self._name.upper()}_BODY", source),
            tuple(reads.values()),
            {name: tuple(reads[read] for read in reads_of([node])) for name, node in writes},
            body.per_row,
        )
