"""The top-level names of a generated file. Whatever is defined twice is emitted once.

Definitions count as equal if only their names differ, and an extra file takes its module's. It has
no CUDA but its time loops: see `opgen.runtime.cuda.source`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from opgen.backends.cuda_scans import ScanPrinter
from opgen.backends.literals import Call, Code, Words, literal
from opgen.backends.numpy_functions import PythonFunction, print_function
from opgen.backends.scan_form import ScanForm
from opgen.c_names import identifier
from opgen.names import Namer
from opgen.runtime import declare, record
from opgen.runtime.cuda.loops import has_rows
from opgen.runtime.cuda.source import KernelPrinter, called_by
from opgen.runtime.record import Program, Stage

MODULE = "_MODULE"
"""In an extra file, the op's module."""
# Assignments. In a module, a shorter body reads better in its own names than as another renamed.
_SHORTEST_RENAMED = 3


class FunctionDefinition(NamedTuple):
    function: PythonFunction
    notes: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    """A comment."""


class _Numbers(dict[str, int]):
    """Stands for names by the order in which they are met."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))

    def of(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(self[name] for name in names)

    def pattern(self, part: Stage | record.Reduce) -> Hashable:
        if isinstance(part, record.Reduce):
            return part.how, self.of([part.term, part.result])
        reads = self.of(part.reads), tuple(part.types.values())
        steps = tuple((self[n], own, code.format_map(self)) for n, own, code, _ in part.assignments)
        return reads, steps, self.of(part.writes), part.per_row


class Definitions:
    def __init__(self, op: str, taken: Iterable[str], module: Definitions | None = None) -> None:
        """New names keep clear of those `taken`. An extra file's are given its `module`'s."""
        self.namer, self._op, self._module = Namer(taken), op, module
        self.extra: Definitions = self if module else Definitions(op, taken, self)
        self.imports: list[str] = []
        self.functions: dict[str, FunctionDefinition] = {}
        self.bodies: dict[str, Call] = {}
        self.kernels: dict[str, Call] = {}
        self.programs: dict[str, Call] = {}
        self.further: list[record.Further] = []
        self.unprinted: dict[Code, Program] = {}
        """Each of `programs`, with its stages' assignments and no function."""
        self._kernel_names = Namer()
        self._known: dict[Hashable, Code] = {}
        self._alike: dict[Hashable, tuple[Code, Any]] = {}
        """The first function or body with each pattern."""

    def _renamed(self, pattern: Hashable, is_long: bool = False) -> tuple[Code, Any] | None:
        """A module reuses a definition that has other names only if it `is_long`."""
        if self._module and (found := self._module._alike.get(pattern)):
            return _of_module(found[0]), found[1]
        return self._alike.get(pattern) if self._module or is_long else None

    def function(self, name: str, definition: FunctionDefinition) -> tuple[Code, Words]:
        """Its name, and its arguments' names in the record unless its parameters have those."""
        own = definition.function
        unnamed = print_function(own.formulas.anonymous(), scalars=own.returns == "Arrays")
        pattern = unnamed.parameters, unnamed.lines, "_need" in own.variables
        if not (found := self._renamed(pattern)):
            key = (own.parameters, own.lines, definition.axes)
            found = self._defined(self.functions, name, key, definition), own
            self._alike.setdefault(pattern, found)
        return found[0], unusual_arguments(found[1], own.variables)

    def program(
        self, name: str, key: Hashable, declared: Callable[[], tuple[Call, Program]]
    ) -> Code:
        if key not in self._known:
            call, program = declared()
            self._known[key] = self._defined(self.programs, f"_{name.upper()}", literal(call), call)
            self.unprinted[self._known[key]] = program
        return self._known[key]

    def kernel(self, name: str, kernel: record.Kernel, uses: Sequence[set[str]]) -> Call:
        """`uses` has, for each output of the program, the values here that go into it."""
        bodies = {id(s): self._body(name, s, uses) for s in kernel.stages if isinstance(s, Stage)}
        cuda = None
        if not self._module:
            numbers = _Numbers()
            stages = tuple(map(numbers.pattern, kernel.stages))
            roles = map(numbers.of, (kernel.stores, kernel.row_inputs, kernel.scalars))
            if (key := (stages, *roles, has_rows(kernel))) not in self._known:
                self._known[key] = self._cuda(name, KernelPrinter(kernel).text)
            called = ", ".join(bodies[id(stage)][0].text for stage in called_by(kernel))
            cuda = Code(self._known[key].text + f".calling({called})" * bool(called))
        keywords = {
            "cuda": cuda,
            "axes": kernel.axes,
            "over": kernel.over,
            "row_inputs": Words(" ".join(kernel.row_inputs)),
        }
        parts = (_serving(s, *bodies[id(s)]) if isinstance(s, Stage) else s for s in kernel.stages)
        return Call("kernel", tuple(parts), keywords)

    def time_loop(
        self, name: str, program: Program, time: record.Axes, steps: tuple[int, ...]
    ) -> record.TimeLoop:
        form = ScanForm(program, time, steps)
        printer = ScanPrinter(form)
        return record.TimeLoop(
            self._cuda(name, printer.text),
            steps,
            time,
            tuple(form.arrays.values()),
            tuple(array for array, _, _ in form.writes.values()),
            tuple(form.scalars.values()),
            tuple(form.joins.values()),
            tuple(sorted(form.calls)),
            printer.checkpoints,
            len(printer.histories),
        )

    def _cuda(self, name: str, text: Callable[[str], str]) -> Any:
        """`text` is given the kernel's name."""
        # C has neither quotes nor backslashes here, since every name is an identifier.
        stem = identifier(f"{self._op}_{name}")
        blank = "\0" * len(stem)
        printed = text(blank)
        key = tuple(printed.replace("\0", "").split())
        if self._module and key in self._module._known:
            return _of_module(self._module._known[key])
        if key in self._known:
            return self._known[key]
        own = self._kernel_names.fresh(stem)
        kernel = Call("RawKernel", (own, Code(f'"""{printed.replace(blank, own)}"""')), {})
        return self._defined(self.kernels, f"_{name.upper()}_CUDA", key, kernel)

    def _body(self, name: str, stage: Stage, uses: Sequence[set[str]]) -> tuple[Code, Stage]:
        """Its name, and the stage that it was printed from."""
        only: dict[str, list[str]] = {}
        for write, reads in stage.writes.items():
            if any(write in used and not used.issuperset(stage.reads) for used in uses):
                only.setdefault(" ".join(reads), []).append(write)
        numbers = _Numbers()
        pattern = numbers.pattern(stage), tuple(map(numbers.of, only.values())), len(stage.lookups)
        if found := self._renamed(pattern, len(stage.assignments) >= _SHORTEST_RENAMED):
            return found
        declared, count = list(map(" ".join, stage.variables)), len(stage.reads)
        names = zip(stage.variables, stage.types, strict=True)
        keywords = {
            "per_row": stage.per_row,
            "calls": " ".join(stage.calls),
            "outlined": stage.outlined,
            "lookups": stage.lookups,
            "names": {variable: own for (_, variable), own in names if variable != own},
            "only": {" ".join(writes): Words(reads) for reads, writes in only.items()},
            "code": Code(f'"""{stage.code}"""'),
        }
        listed = (Words(", ".join(each)) for each in (declared[:count], declared[count:]))
        body = Call("body", tuple(listed), keywords)
        found = self._defined(self.bodies, f"_{name.upper()}_C", literal(body), body), stage
        self._alike.setdefault(pattern, found)
        return found

    def _defined(self, section: dict[str, Any], name: str, key: Hashable, value: Any) -> Code:
        if key not in self._known:
            own = self.namer.fresh(name)
            self._known[key], section[own] = Code(own), value
        return self._known[key]


def _serving(stage: Stage, body: Code, printed: Stage) -> Code | Call:
    names = (Words(" ".join(own)) for own in (stage.reads, stage.writes))
    return body if list(stage.types) == list(printed.types) else Call("renamed", (body, *names), {})


def unusual_arguments(function: PythonFunction, names: Iterable[str]) -> Words:
    """Empty if its parameters have these names."""
    usual = declare.usual_arguments(list(function.variables.values()))
    return Words("" if usual == list(names) else " ".join(names))


def _of_module(name: Code) -> Code:
    return Code(f"{MODULE}.{name.text}")
