"""Prints the loops of a kernel around its bodies. `templates/cuda/loops.cuh` has what they use.

A module holds what this printed at build time. An extra file has only the bodies, so its kernels
are printed when they are first launched.
"""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from opgen.c_names import Variables
from opgen.runtime.cuda.loops import has_rows, parameters_of
from opgen.runtime.planner import Sweep, needed_for, row_results, sweeps_of
from opgen.runtime.record import Kernel, RawKernel, Stage

INDENT = "    "
# Assignments. A longer body is called as a function, so that a module has its text only once.
_LONGEST_IN_PLACE = 8


def source_of(kernel: Kernel) -> RawKernel:
    if kernel.cuda:
        return kernel.cuda
    return RawKernel("og_run", KernelPrinter(kernel).text("og_run")).calling(*called_by(kernel))


def called_by(kernel: Kernel) -> list[Stage]:
    """The bodies that `RawKernel.calling` must be given. The others are written in place."""
    stages = (stage for stage in kernel.stages if isinstance(stage, Stage))
    return [stage for stage in stages if not 0 < len(stage.assignments) <= _LONGEST_IN_PLACE]


def listing(opening: str, items: Sequence[str], closing: str, depth: int = 0) -> list[str]:
    """Lines break between items only."""
    text = (opening + ",\n".join(items) + closing).replace(" ", "\xa0")
    wrapper = textwrap.TextWrapper(
        100, INDENT * depth, INDENT * (depth + 2), break_long_words=False
    )
    return [line.replace("\xa0", " ") for line in wrapper.wrap(text)]


class KernelPrinter:
    def __init__(self, kernel: Kernel) -> None:
        self._stages, self._has_rows = kernel.stages, has_rows(kernel)
        self._functions = {id(s): f"og_body{n or ''}" for n, s in enumerate(called_by(kernel))}
        self._locals: dict[tuple[int, str], str] = {}
        self._given, self._reductions, stores = parameters_of(kernel)
        self._per_row = {*kernel.row_inputs, *row_results(kernel.stages)} if self._has_rows else ()
        self._new = new = Variables(["plan", "row", "i"]).new
        self._scalars = {name: new(name) for name in self._given if name in kernel.scalars}
        self._arrays = {name: new(name) for name in self._given if name not in kernel.scalars}
        self._results = {each.result: new(each.result) for each in self._reductions}
        self._stores = {name: new(name) for name in stores}
        self._types = {n: t for s in self._stages if type(s) is Stage for n, t in s.types.items()}
        self._known = self._scalars | {
            name: self._at(name, variable)
            for name, variable in (self._arrays | self._results).items()
        }
        """An expression for each value that is in reach outside of the sweeps."""

    def text(self, name: str) -> str:
        lines = ["", "template <typename T, typename P> __global__ void OG_BOUNDS"]
        lines += listing(f"{name}(", ["og_plan<P> plan", *self._parameters()], ") {")
        if self._has_rows:
            lines += self._rows()
        else:
            stages = [stage for stage in self._stages if isinstance(stage, Stage)]
            lines += self._sweep(Sweep([], stages, []), stages, "plan", 1)
        return "\n".join([*lines, "}"])

    def _parameters(self) -> list[str]:
        declared = [
            f"{self._types[name]} {self._scalars[name]}"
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
        listed = ["row", "plan", *self._arrays.values(), *self._stores.values()]
        lines, so_far = listing("OG_FOR_ROWS(", listed, ") {", 1), list[Stage]()
        for sweep in sweeps_of(self._stages):
            for stage in sweep.row_stages:
                live = (*stage.reads, *stage.writes)
                lines += self._body(stage, live, self._known, self._stores, {}, 2)
            so_far += sweep.stages
            lines += self._sweep(sweep, so_far, "row", 2)
            stored = (each.result for each in sweep.reductions if each.result in self._stores)
            lines += [f"{INDENT * 2}{self._stores[n]}[row] = {self._known[n]};" for n in stored]
        return [*lines, f"{INDENT}}}"]

    def _sweep(self, sweep: Sweep, so_far: list[Stage], within: str, depth: int) -> list[str]:
        """Nothing is carried from an earlier sweep: what this one needs is computed again."""
        stores = [name for stage in sweep.stages for name in stage.writes if name in self._stores]
        terms = [reduction.term for reduction in sweep.reductions]
        if not stores and not terms:
            return []
        stages, live = needed_for(so_far, [*stores, *terms])
        listed = [v for n, v in self._arrays.items() if n in live and n not in self._per_row]
        listed += [self._results[reduction.result] for reduction in sweep.reductions]
        listed += [self._stores[name] for name in stores]
        lines = listing("OG_FOR_ENTRIES(", ["i", within, *listed], ") {", depth)
        known, uses = dict(self._known), Counter([*stores, *terms])
        for stage in stages:
            inside = () if id(stage) in self._functions else needed_for(stage.assignments, live)[0]
            uses.update([read for each in inside for read in each.reads] if inside else stage.reads)
        # A term that nothing else reads needs no name.
        added = {r.term: self._results[r.result] for r in sweep.reductions if uses[r.term] == 1}
        for stage in stages:
            lines += self._body(stage, live, known, stores, added, depth + 1)
        lines += [
            f"{INDENT * (depth + 1)}{self._results[result]}.add(i, {known[term]});"
            for _, term, result in sweep.reductions
            if term in known
        ]
        return [*lines, f"{INDENT * depth}}}"]

    def _target(self, stage: Stage, name: str, stores: Collection[str]) -> str:
        if name in stores:
            return self._at(name, self._stores[name])
        if (id(stage), name) not in self._locals:
            self._locals[id(stage), name] = self._new(name)
        return self._locals[id(stage), name]

    def _body(
        self,
        stage: Stage,
        live: Collection[str],
        known: dict[str, str],
        stores: Collection[str],
        added: Mapping[str, str],
        depth: int,
    ) -> list[str]:
        """Its values join `known`, but for the terms that are `added` to a reduction at once."""
        lines = []
        if id(stage) not in self._functions:
            for name, c_type, code, _ in needed_for(stage.assignments, live)[0]:
                value = code.format_map(known)
                if name in added:
                    lines.append(f"{added[name]}.add(i, {value});")
                    continue
                known[name] = self._target(stage, name, stores)
                declared = "" if name in stores else f"const {c_type} "
                lines.append(f"{declared}{known[name]} = {value};")
            return [INDENT * depth + line for line in lines]
        # The compiler drops the results that nothing reads.
        arguments = [known[name] if name in live else "1" for name in stage.reads]
        known |= {name: self._target(stage, name, stores) for name in stage.writes}
        arguments += [f"&{known[name]}" for name in stage.writes]
        local = [name for name in stage.writes if name not in stores]
        for kind in dict.fromkeys(map(self._types.get, local)):
            listed = [known[name] for name in local if self._types[name] == kind]
            lines += listing(f"{kind} ", listed, ";", depth)
        return lines + listing(f"{self._functions[id(stage)]}<T>(", arguments, ");", depth)
