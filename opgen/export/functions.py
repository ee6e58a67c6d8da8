"""Prints a program's nests as a function of C, or as CUDA kernels and one that launches them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from opgen.backends.literals import filled
from opgen.export.expressions import CPrinter
from opgen.export.loops import NestPrinter, block, counting, indented
from opgen.export.nests import Nest, TimeLoop, buffers_in, nests_in
from opgen.export.space import Space
from opgen.export.terms import Axes, Buffer
from opgen.graph.node import Node
from opgen.names import Namer
from opgen.runtime.cuda.source import listing

_THREADS = 256


def _words(lines: Iterable[str]) -> set[str]:
    return {word for line in lines for word in re.findall(r"(?<![\w.])[A-Za-z_]\w*", line)}


class FunctionPrinter:
    """A function takes only what it reads: arrays, then results, params and lengths."""

    def __init__(
        self,
        space: Space,
        name: str,
        arguments: Sequence[Buffer],
        body: Sequence[Nest | TimeLoop],
        names: Mapping[Node, str],
    ) -> None:
        self._space, self._name, self._body, self._names = space, name, body, names
        self._text = CPrinter(space.dialect, Namer(), {}).expression
        self._written = {store.entry.attr for nest in nests_in(body) for store in nest.stores}
        used = buffers_in([root for nest in nests_in(body) for root in nest.roots])
        self.arguments = [buffer for buffer in arguments if buffer in used]
        self.scratch = [buffer for buffer in used if buffer not in arguments]
        self._kernels: list[str] = []

    def lines(self) -> list[str]:
        space, work = self._space, self._work(self._body, ())
        work = self._in_cuda(work) if space.dialect.is_cuda else self._in_c(work)
        for name, length in reversed(space.computed.items()):
            if name in _words(work):
                work.insert(0, f"const long long {name} = {self._text(length).code};")
        scalars = {n: t for n, t in self._scalars(work).items() if n not in space.computed}
        parameters = [self._pointer(buffer, self._written) for buffer in self.arguments]
        parameters += [f"{c_type} {name}" for name, c_type in scalars.items()]
        if not space.dialect.is_cuda:
            return block(listing(f"int {self._name}(", parameters, ")"), work)
        opening = f'extern "C" cudaError_t {self._name}('
        launcher = block(listing(opening, [*parameters, "cudaStream_t stream"], ")"), work)
        return [*self._kernels, "#ifndef __CUDACC_RTC__", *launcher, "#endif"]

    def _scalars(self, lines: Sequence[str]) -> dict[str, str]:
        """The params and lengths that `lines` use, each with its type."""
        space, used = self._space, _words(lines)
        kinds = {name: space.params[name] for name in space.names.values() if name in space.params}
        kinds |= {length.attr.code: "int" for length in space.lengths if length.op == "variable"}
        return {name: space.dialect.types[kind] for name, kind in kinds.items() if name in used}

    def _pointer(self, buffer: Buffer, written: Iterable[Buffer]) -> str:
        restrict = "__restrict__" if self._space.dialect.is_cuda else "restrict"
        return f"{'const ' * (buffer not in written)}{buffer.c_type} *{restrict} {buffer.name}"

    def _bytes(self, buffer: Buffer) -> str:
        return f"sizeof({buffer.c_type}) * {self._text(self._space.count(buffer.axes)).code}"

    def _in_c(self, work: list[str]) -> list[str]:
        if not self.scratch:
            return [*work, "return 0;"]
        # For no bytes, malloc may give a null pointer.
        lines = [f"{b.c_type} *{b.name} = malloc({self._bytes(b)} + 1);" for b in self.scratch]
        names = [buffer.name for buffer in self.scratch]
        lines += filled(
            f"const int status = {' || '.join(f'!{n}' for n in names)};".split(), "", " " * 8
        )
        lines += block(["if (!status)"], work)
        return [*lines, *(f"free({name});" for name in names), "return status;"]

    def _in_cuda(self, work: list[str]) -> list[str]:
        lines = ["dim3 threads;"] if "threads" in _words(work) else []
        if not self.scratch:
            return [*lines, *work, "return cudaGetLastError();"]
        lines += [f"{buffer.c_type} *{buffer.name} = 0;" for buffer in self.scratch]
        lines.append("cudaError_t status = cudaSuccess;")
        for buffer in self.scratch:
            given = [f"&{buffer.name}", self._bytes(buffer), "stream"]
            lines += listing("if (!status) status = cudaMallocAsync(", given, ");")
        lines += block(["if (!status)"], [*work, "status = cudaGetLastError();"])
        lines += [f"if ({b.name}) cudaFreeAsync({b.name}, stream);" for b in self.scratch]
        return [*lines, "return status;"]

    def _work(self, body: Sequence[Nest | TimeLoop], times: Axes) -> list[str]:
        lines = []
        for part in body:
            if isinstance(part, TimeLoop):
                head = counting(self._space, part.axis, part.reverse)
                lines += block([head], self._work(part.body, (*times, part.axis)))
            else:
                printer = NestPrinter(self._space, part, self._names, times)
                is_cuda = self._space.dialect.is_cuda
                lines += self._launch(part, printer, times) if is_cuda else printer.lines()
        return lines

    def _launch(self, nest: Nest, printer: NestPrinter, times: Axes) -> list[str]:
        """It also defines the kernel."""
        space, code = self._space, printer.lines()
        written = [store.entry.attr for store in nest.stores]
        name = space.namer.fresh(f"{self._name}_{written[0].name}")
        buffers = sorted(buffers_in(nest.roots), key=written.__contains__)
        scalars = self._scalars(code) | {space.indices[a].attr.code: "long long" for a in times}
        parameters = [self._pointer(buffer, written) for buffer in buffers]
        parameters += [f"{c_type} {scalar}" for scalar, c_type in scalars.items()]
        items = self._text(space.count(nest.parallel)).code
        if printer.has_rows:
            widest = max(printer.sweeps, key=len)
            row = self._text(space.count(widest)).code
            lines = [f"threads = og_row_threads({row});"]
            shape = f"og_blocks({items}, threads.y), threads"
            advice = f"{items} rows. A block is (32 * k, 1) threads for one row, or (1, k) for k."
        else:
            lines, shape = [], f"og_blocks({items}, {_THREADS}), {_THREADS}"
            advice = f"{items} items. A thread takes one at a time."
        head = listing(f'extern "C" __global__ void {name}(', parameters, ")")
        self._kernels += [f"/* {advice} */", *block(head, code), ""]
        given = [*(buffer.name for buffer in buffers), *scalars]
        return [
            *lines,
            f"{name}<<<{shape}, 0, stream>>>(",
            *indented(listing("    ", given, ");")),
        ]
