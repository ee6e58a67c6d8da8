"""Renders a kernel of the loop form as CUDA. `templates/cuda/loops.cuh` has what it builds on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from opgen.backends.c_family import Variables, body_arguments
from opgen.backends.literals import filled
from opgen.backends.loop_form import Block
from opgen.runtime import declare
from opgen.runtime.cuda.loops import has_rows, parameters_of
from opgen.runtime.planner import Sweep, needed_for, row_results, sweeps_of
from opgen.runtime.record import C_TYPES, Kernel, Reduce, Stage

# Assignments. A longer block becomes a function, whose text is that of the C body and stands once.
_LONGEST_REPEATED = 8
INDENT = "    "


def print_kernel(
    name: str,
    kernel: Kernel,
    form: Sequence[Block | Reduce],
    scalars: Collection[str],
    as_in_c: Callable[[Block], Block] = lambda block: block,
) -> list[str | Block]:
    """Pieces of text, and blocks that stand for their C code. `kernel` is the outline of `form`.

    `as_in_c` gives a block the names that its C code has.
    """
    return _KernelPrinter(name, kernel, form, scalars).pieces(as_in_c)


class _KernelPrinter:
    def __init__(
        self, name: str, kernel: Kernel, form: Sequence[Block | Reduce], scalars: Collection[str]
    ) -> None:
        self._name, self._has_rows = name, has_rows(kernel)
        self._stages = [
            _as_called(stage) if isinstance(stage, Stage) and _is_long(part) else stage
            for stage, part in zip(kernel.stages, form, strict=True)
        ]
        self._blocks = {
            id(stage): part
            for stage, part in zip(self._stages, form, strict=True)
            if isinstance(part, Block)
        }
        long = [key for key, block in self._blocks.items() if _is_long(block)]
        self._functions = {key: f"og_body{n or ''}" for n, key in enumerate(long)}
        self._variables = Variables(["plan", "row", "pack", "i"])
        self._locals: dict[tuple[int, str], str] = {}
        given, self._reductions, stores = parameters_of(kernel)
        self._per_row = {*kernel.row_inputs, *row_results(kernel.stages)} if self._has_rows else ()
        new = self._variables.new
        self._scalars = {name: new(name) for name in given if name in scalars}
        self._arrays = {name: new(name) for name in given if name not in scalars}
        self._results = {each.result: new(each.result) for each in self._reductions}
        self._stores = {name: new(name) for name in stores}
        self._given = given
        self._known = self._scalars | {
            name: self._at(name, variable)
            for name, variable in (self._arrays | self._results).items()
        }
        """An expression for each value that is in reach outside of the sweeps."""

    def pieces(self, as_in_c: Callable[[Block], Block]) -> list[str | Block]:
        pieces: list[str | Block] = ["\n"]
        for key, function in self._functions.items():
            block = self._blocks[key]
            pieces += [_function_head(function, as_in_c(block)), block, "}\n"]
        lines = ["template <typename T, typename P> __global__ void OG_BOUNDS"]
        lines += call_lines(f"{self._name}(", ["og_plan<P> plan", *self._parameters()], ") {", 0)
        if self._has_rows:
            lines += self._rows()
        else:
            stages = [stage for stage in self._stages if isinstance(stage, Stage)]
            lines += self._sweep(Sweep([], stages, []), stages, "plan", 1)
        return [*pieces, "\n".join([*lines, "}"])]

    def _parameters(self) -> list[str]:
        kinds = {n: kind for block in self._blocks.values() for n, kind in block.reads.items()}
        declared = [
            f"{C_TYPES[kinds[name]]} {self._scalars[name]}"
            if name in self._scalars
            else f"og_in<P, {{}}> {self._arrays[name]}"
            for name in self._given
        ]
        declared += [f"og_{r.how}<P, {{}}> {self._results[r.result]}" for r in self._reductions]
        declared += [f"og_out<P, {{}}> {variable}" for variable in self._stores.values()]
        return [text.format(position) for position, text in enumerate(declared)]

    def _at(self, name: str, variable: str) -> str:
        return f"{variable}[{'row' if name in self._per_row else 'i'}]"

    def _rows(self) -> list[str]:
        inputs = [variable for name, variable in self._arrays.items() if name in self._per_row]
        listed = ["plan", *inputs, *self._stores.values()]
        lines = call_lines("for (og_rows row(", listed, ");", 1, "row.open(); row.close()) {")
        so_far: list[Stage] = []
        for sweep in sweeps_of(self._stages):
            for stage in sweep.row_stages:
                lines += self._block(stage, stage.writes, self._known, self._stores, {}, 2)
            so_far += sweep.stages
            lines += self._sweep(sweep, so_far, "row", 2)
            for _, _, result in sweep.reductions:
                if result in self._stores:
                    lines.append(
                        f"{INDENT * 2}{self._stores[result]}[row] = {self._known[result]};"
                    )
        return [*lines, f"{INDENT}}}"]

    def _sweep(self, sweep: Sweep, so_far: list[Stage], within: str, depth: int) -> list[str]:
        """Nothing is carried from an earlier sweep: what this one needs is computed again."""
        stores = [name for stage in sweep.stages for name in stage.writes if name in self._stores]
        terms = [reduction.term for reduction in sweep.reductions]
        if not stores and not terms:
            return []
        stages, live = needed_for(so_far, [*stores, *terms])
        listed = [
            v for name, v in self._arrays.items() if name in live and name not in self._per_row
        ]
        listed += [self._results[reduction.result] for reduction in sweep.reductions]
        listed += [self._stores[name] for name in stores]
        ending = "pack.load(); pack.store()) OG_EACH(i, pack) {"
        lines = call_lines("for (og_packs pack(", [within, *listed], ");", depth, ending)

        blocks = [self._blocks[id(stage)] for stage in stages]
        reads = (read for b in blocks for each in b.needed_for(live) for read in each.reads)
        uses = Counter(
            [*stores, *terms, *reads, *(n for b in blocks if _is_long(b) for n in b.reads)]
        )
        # A term that nothing else reads needs no name.
        added = {r.term: self._results[r.result] for r in sweep.reductions if uses[r.term] == 1}
        known = dict(self._known)
        for stage in stages:
            assert isinstance(stage, Stage)
            lines += self._block(stage, live, known, stores, added, depth + 1)
        lines += [
            f"{INDENT * (depth + 1)}{self._results[result]}.add(i, {known[term]});"
            for _, term, result in sweep.reductions
            if term in known
        ]
        return [*lines, f"{INDENT * depth}}}"]

    def _block(
        self,
        stage: Stage,
        wanted: Collection[str],
        known: dict[str, str],
        stores: Collection[str],
        added: dict[str, str],
        depth: int,
    ) -> list[str]:
        """Its values join `known`, but for the terms that are `added` to a reduction at once."""
        block, margin = self._blocks[id(stage)], INDENT * depth

        def variable(name: str) -> str:
            if name in stores:
                return self._at(name, self._stores[name])
            if (id(stage), name) not in self._locals:
                self._locals[id(stage), name] = self._variables.new(name)
            return self._locals[id(stage), name]

        if function := self._functions.get(id(stage)):
            known |= {name: variable(name) for name in block.writes}
            own = [f"{C_TYPES[k]} {known[n]};" for n, k in block.writes.items() if n not in stores]
            arguments = [known[name] for name in (*block.reads, *block.writes)]
            return filled(own, margin) + call_lines(f"{function}<T>(", arguments, ");", depth)
        lines = []
        for name, kind, code in block.needed_for(wanted):
            value = code.format_map(known)
            if name in added:
                lines.append(f"{margin}{added[name]}.add(i, {value});")
                continue
            known[name] = variable(name)
            declared = "" if name in stores else f"const {C_TYPES[kind]} "
            lines.append(f"{margin}{declared}{known[name]} = {value};")
        return lines


def _is_long(part: Block | Reduce) -> bool:
    return isinstance(part, Block) and len(part.assignments) > _LONGEST_REPEATED


def _as_called(stage: Stage) -> Stage:
    """A function is given all its arguments, whatever is wanted of it."""
    return stage._replace(writes=dict.fromkeys(stage.writes, stage.reads))


def _function_head(name: str, block: Block) -> str:
    variables, count = declare.body(**body_arguments(block)).variables, len(block.reads)
    parameters = [f"{kind} {variable}" for kind, variable in variables[:count]]
    parameters += [f"{kind} &{variable}" for kind, variable in variables[count:]]
    return "\n".join(
        call_lines(f"template <typename T> OG_INLINE void {name}(", parameters, ") {", 0)
    )


def call_lines(
    opening: str, items: Sequence[str], closing: str, depth: int, *rest: str
) -> list[str]:
    words = [*(f"{item}," for item in items[:-1]), items[-1] + closing, *rest]
    words[0] = opening + words[0]
    return filled(words, INDENT * depth, INDENT * (depth + 2))
