"""The top-level names of a generated file. Whatever is defined twice is emitted once.

Bodies, kernels and an extra file's functions count as equal if only their names differ, and an
extra file takes its module's.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from opgen.backends.c_family import body_arguments, identifier
from opgen.backends.cuda_kernels import ModuleKernelPrinter, is_called
from opgen.backends.cuda_scans import ScanPrinter
from opgen.backends.literals import Call, Code, Words, literal
from opgen.backends.loop_form import Block, Form
from opgen.backends.numpy_functions import PythonFunction, print_function
from opgen.backends.scan_form import Outline, ScanForm
from opgen.names import Namer
from opgen.runtime import declare, record
from opgen.runtime.cuda.loops import has_rows

MODULE = "_MODULE"
"""In an extra file, the op's module."""
# Assignments. In a module, a shorter body reads better in its own names than as another renamed.
_SHORTEST_RENAMED = 3


class FunctionDefinition(NamedTuple):
    function: PythonFunction
    summary: str
    notes: tuple[str, ...]
    axes: tuple[str, ...]
    """A comment."""


class _Body(NamedTuple):
    code: Code
    printed: Block

    def serving(self, block: Block) -> Code | Call:
        """`block` may have other names."""
        names = [" ".join(block.reads), " ".join(block.writes)]
        if names == [" ".join(self.printed.reads), " ".join(self.printed.writes)]:
            return self.code
        return Call("renamed", (self.code, *map(Words, names)), {})


class _Numbers(dict[str, int]):
    """Stands for names by the order in which they are met."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))

    def of(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(self[name] for name in names)

    def pattern(self, part: Block | record.Reduce) -> Hashable:
        if isinstance(part, record.Reduce):
            return part.how, self.of([part.term, part.result])
        reads = self.of(part.reads), tuple(part.reads.values())
        steps = tuple((self[n], kind, code.format_map(self)) for n, kind, code in part.assignments)
        return reads, steps, self.of(part.writes), part.per_row


class Definitions:
    def __init__(self, namer: Namer, op: str, module: Definitions | None = None) -> None:
        """An extra file's are given those of its `module`."""
        self.namer, self._op, self._module = namer, op, module
        self.imports: list[str] = []
        self.functions: dict[str, FunctionDefinition] = {}
        self.bodies: dict[str, Call] = {}
        self.kernels: dict[str, Call] = {}
        self.programs: dict[str, Call] = {}
        self.further: list[record.Further] = []
        self.outlines: dict[Code, Outline] = {}
        """Those of `programs`."""
        self._kernel_names = Namer()
        self._anonymous: dict[Hashable, tuple[Code, PythonFunction]] = {}
        self._known: dict[Hashable, Code] = {}
        self._alike: dict[Hashable, _Body] = {}
        """The first of `bodies` with each pattern."""

    def function(self, name: str, definition: FunctionDefinition) -> tuple[Code, Words]:
        """Its name, and its arguments' names in the record unless its parameters have those."""
        function = own = definition.function
        key = (own.parameters, own.lines, definition.axes)
        unnamed = print_function(own.formulas.anonymous(), scalars=own.returns == "Arrays")
        pattern = unnamed.parameters, unnamed.lines, "_need" in own.variables
        if self._module and pattern in self._module._anonymous:
            code, function = self._module._anonymous[pattern]
            code = _of_module(code)
        elif self._module and pattern in self._anonymous:
            code, function = self._anonymous[pattern]
        elif key in self._known:
            code = self._known[key]
        else:
            code = self._known[key] = Code(self.namer.fresh(name))
            self.functions[code.text] = definition
            self._anonymous.setdefault(pattern, (code, own))
        return code, unusual_arguments(function, own.variables)

    def program(
        self, name: str, key: Hashable, declared: Callable[[], tuple[Call, Outline]]
    ) -> Code:
        if key not in self._known:
            call, outline = declared()
            self._known[key] = self._constant(self.programs, name, literal(call), call)
            self.outlines[self._known[key]] = outline
        return self._known[key]

    def kernel(
        self, name: str, outline: record.Kernel, form: Form, uses: Sequence[set[str]]
    ) -> Call:
        """`uses` has, for each output of the program, the values here that go into it."""
        bodies = {id(b): self._body(name, b, uses) for b in form if isinstance(b, Block)}
        numbers = _Numbers()
        stages = tuple(map(numbers.pattern, form))
        roles = map(numbers.of, (outline.stores, outline.row_inputs, outline.scalars))
        key = (stages, *roles, has_rows(outline))
        if self._module:
            cuda = self._module._known.get(key)
            cuda = cuda and _of_module(cuda)
        else:
            cuda = self._known.get(key) or self._cuda(name, ModuleKernelPrinter(outline, form).text)
            self._known[key] = cuda
        if cuda and (called := [bodies[id(part)].code.text for part in form if is_called(part)]):
            cuda = Code(f"{cuda.text}.calling({', '.join(called)})")
        keywords = {
            "cuda": cuda,
            "axes": outline.axes,
            "over": outline.over,
            "row_inputs": Words(" ".join(outline.row_inputs)),
        }
        parts = (bodies[id(b)].serving(b) if isinstance(b, Block) else b for b in form)
        return Call("kernel", tuple(parts), keywords)

    def time_loop(
        self, name: str, program: Outline, time: record.Axes, steps: tuple[int, ...]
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
        return self._constant(self.kernels, f"{name}_cuda", key, kernel)

    def _body(self, name: str, block: Block, uses: Sequence[set[str]]) -> _Body:
        only: dict[str, list[str]] = {}
        for write, reads in block.outline().writes.items():
            if any(write in used and not used.issuperset(block.reads) for used in uses):
                only.setdefault(" ".join(reads), []).append(write)
        numbers = _Numbers()
        pattern = numbers.pattern(block), tuple(map(numbers.of, only.values()))
        if self._module and (found := self._module._alike.get(pattern)):
            return found._replace(code=_of_module(found.code))
        if pattern in self._alike and (self._module or len(block.assignments) >= _SHORTEST_RENAMED):
            return self._alike[pattern]
        keywords = body_arguments(block)
        listed = (Words(keywords.pop("reads")), Words(keywords.pop("writes")))
        keywords["only"] = {" ".join(writes): Words(reads) for reads, writes in only.items()}
        keywords["code"] = Code(f'"""{keywords.pop("code")}"""')
        body = Call("body", listed, keywords)
        found = _Body(self._constant(self.bodies, f"{name}_c", literal(body), body), block)
        self._alike.setdefault(pattern, found)
        return found

    def _constant(self, section: dict[str, Call], name: str, key: Hashable, value: Call) -> Code:
        if key not in self._known:
            own = self.namer.fresh(f"_{name.upper()}")
            self._known[key], section[own] = Code(own), value
        return self._known[key]


def unusual_arguments(function: PythonFunction, names: Iterable[str]) -> Words:
    """Empty if its parameters have these names."""
    usual = declare.usual_arguments(list(function.variables.values()))
    return Words("" if usual == list(names) else " ".join(names))


def _of_module(name: Code) -> Code:
    return Code(f"{MODULE}.{name.text}")
