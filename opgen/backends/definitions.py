"""The top-level names of a generated file. Whatever is defined twice is emitted once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from opgen.backends.c_family import body_arguments, identifier
from opgen.backends.cuda_kernels import print_kernel
from opgen.backends.cuda_scans import ScanPrinter
from opgen.backends.literals import Call, Code, Words, literal
from opgen.backends.loop_form import Block
from opgen.backends.numpy_functions import PythonFunction
from opgen.backends.scan_form import Form, Outline, ScanForm
from opgen.names import Namer
from opgen.runtime import record


class FunctionDefinition(NamedTuple):
    name: str
    function: PythonFunction
    summary: str
    notes: tuple[str, ...]


class Definitions:
    def __init__(self, namer: Namer, op: str) -> None:
        self.namer, self._op = namer, op
        self.imports: list[str] = []
        self.functions: list[FunctionDefinition] = []
        self.bodies: dict[str, Call] = {}
        self.kernels: dict[str, Call] = {}
        self.programs: dict[str, Call] = {}
        self.further: list[record.Further] = []
        self.outlines: dict[Code, Outline] = {}
        """Those of `programs`."""
        self._kernel_names = Namer()
        self._known: dict[Hashable, Code] = {}

    def function(
        self, name: str, function: PythonFunction, summary: str, notes: tuple[str, ...] = ()
    ) -> Code:
        if function not in self._known:
            self._known[function] = Code(self.namer.fresh(name))
            definition = FunctionDefinition(self._known[function].text, function, summary, notes)
            self.functions.append(definition)
        return self._known[function]

    def program(
        self, name: str, key: Hashable, declared: Callable[[], tuple[Call, Outline]]
    ) -> Code:
        if key not in self._known:
            call, outline = declared()
            self.outlines[self._constant(self.programs, name, key, lambda: call)] = outline
        return self._known[key]

    def kernel(
        self,
        name: str,
        outline: record.Kernel,
        form: Form,
        scalars: Collection[str],
        uses: Sequence[set[str]],
    ) -> Call:
        """`uses` has, for each output of the program, the values here that go into it."""
        stages: dict[int, Any] = {
            id(part): self._body(name, part, uses) if isinstance(part, Block) else part
            for part in form
        }
        # C has neither quotes nor backslashes here, since every name has been made an identifier.
        text = "".join(
            piece if isinstance(piece, str) else f'""" + {stages[id(piece)].text}.code + """'
            for piece in print_kernel(_unnamed(name), outline, form, scalars)
        )
        keywords = {
            "cuda": self._cuda(name, text),
            "axes": outline.axes,
            "over": outline.over,
            "row_inputs": Words(" ".join(outline.row_inputs)),
        }
        return Call("kernel", tuple(stages[id(part)] for part in form), keywords)

    def time_loop(
        self, name: str, program: Outline, time: record.Axes, steps: tuple[int, ...]
    ) -> record.TimeLoop:
        form = ScanForm(program, time, steps)
        printer = ScanPrinter(form)
        return record.TimeLoop(
            self._cuda(name, printer.text(_unnamed(name))),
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

    def _cuda(self, name: str, text: str) -> Any:
        def declared() -> Call:
            own = self._kernel_names.fresh(identifier(name))
            return Call("RawKernel", (own, Code(f'"""{text.replace(_unnamed(name), own)}"""')), {})

        key = tuple(text.replace("\0", "").split())
        return self._constant(self.kernels, f"{name}_cuda", key, declared)

    def _body(self, name: str, block: Block, uses: Sequence[set[str]]) -> Code:
        only: dict[str, list[str]] = {}
        for write, reads in block.outline().writes.items():
            if any(write in used and not used.issuperset(block.reads) for used in uses):
                only.setdefault(" ".join(reads), []).append(write)
        keywords = body_arguments(block)
        listed = (Words(keywords.pop("reads")), Words(keywords.pop("writes")))
        keywords["only"] = {" ".join(writes): Words(reads) for reads, writes in only.items()}
        keywords["code"] = Code(f'"""{keywords.pop("code")}"""')
        body = Call("body", listed, keywords)
        return self._constant(self.bodies, f"{name}_c", literal(body), lambda: body)

    def _constant(
        self, section: dict[str, Call], name: str, key: Hashable, declared: Callable[[], Call]
    ) -> Code:
        if key not in self._known:
            value = declared()
            self._known[key] = Code(
                self.namer.fresh(f"_{name.removeprefix(f'{self._op}_').upper()}")
            )
            section[self._known[key].text] = value
        return self._known[key]


def _unnamed(name: str) -> str:
    """It holds a kernel's place in its text, so that equal kernels are found."""
    return "\0" * len(identifier(name))
