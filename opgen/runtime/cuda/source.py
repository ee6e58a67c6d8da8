"""Prints the loops of a kernel around its bodies. `templates/cuda/loops.cuh` has what they use.

A module holds what this printed at build time. An extra file has only the bodies, so its kernels
are printed when they are first launched.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.names import Namer
from opgen.runtime.cuda.loops import has_rows, parameters_of
from opgen.runtime.planner import Sweep, needed_for, row_results, sweeps_of
from opgen.runtime.record import Kernel, RawKernel, Stage

INDENT = "    "


def source_of(kernel: Kernel) -> RawKernel:
    if kernel.cuda:
        return kernel.cuda
    bodies = [stage for stage in kernel.stages if isinstance(stage, Stage)]
    return RawKernel("og_kernel", KernelPrinter(kernel, bodies).text("og_kernel")).calling(*bodies)


class KernelPrinter:
    def __init__(self, kernel: Kernel, called: Sequence[Stage]) -> None:
        """`called` are the stages that `RawKernel.calling` will be given."""
        self._stages, self._has_rows, self._namer = kernel.stages, has_rows(kernel), Namer()
        self._functions = {id(stage): f"og_body{n or ''}" for n, stage in enumerate(called)}
        self._locals: dict[tuple[int, str], str] = {}
        self._given, self._reductions, stores = parameters_of(kernel)
        self._per_row = {*kernel.row_inputs, *row_results(kernel.stages)} if self._has_rows else ()
        new = self._new_variable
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
        lines += self._listing(f"{name}(", ["og_plan<P> plan", *self._parameters()], ") {", 0)
        if self._has_rows:
            lines += self._rows()
        else:
            stages = [stage for stage in self._stages if isinstance(stage, Stage)]
            lines += self._sweep(Sweep([], stages, []), stages, "plan", 1)
        return "\n".join([*lines, "}"])

    def _new_variable(self, name: str) -> str:
        return self._namer.numbered("v")

    def _listing(self, opening: str, items: Sequence[str], closing: str, depth: int) -> list[str]:
        return [f"{INDENT * depth}{opening}{', '.join(items)}{closing}"]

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
        inputs = [variable for name, variable in self._arrays.items() if name in self._per_row]
        listed = ["row", "plan", *inputs, *self._stores.values()]
        lines, so_far = self._listing("OG_FOR_ROWS(", listed, ") {", 1), list[Stage]()
        for sweep in sweeps_of(self._stages):
            for stage in sweep.row_stages:
                live = (*stage.reads, *stage.writes)
                lines += self._body(stage, live, self._known, self._stores, 2)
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
        lines = self._listing("OG_FOR_ENTRIES(", ["i", within, *listed], ") {", depth)
        known = dict(self._known)
        for stage in stages:
            assert isinstance(stage, Stage)
            lines += self._body(stage, live, known, stores, depth + 1)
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
            self._locals[id(stage), name] = self._new_variable(name)
        return self._locals[id(stage), name]

    def _body(
        self,
        stage: Stage,
        live: Collection[str],
        known: dict[str, str],
        stores: Collection[str],
        depth: int,
    ) -> list[str]:
        """Its values join `known`. The compiler drops those that nothing reads."""
        arguments = [known[name] if name in live else "1" for name in stage.reads]
        known |= {name: self._target(stage, name, stores) for name in stage.writes}
        arguments += [f"&{known[name]}" for name in stage.writes]
        own, lines = [name for name in stage.writes if name not in stores], []
        for kind in dict.fromkeys(map(self._types.get, own)):
            listed = [known[name] for name in own if self._types[name] == kind]
            lines += self._listing(f"{kind} ", listed, ";", depth)
        return lines + self._listing(f"{self._functions[id(stage)]}<T>(", arguments, ");", depth)
