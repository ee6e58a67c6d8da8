"""Writes an op and its gradient as one file of C or CUDA that needs nothing of opgen's.

The runtime's own kernels serve any layout, and lean on its launcher and headers. These are plain
loops over dense arrays, printed from the same lowered programs.

    sample (one call) -> space (its axes) -> nests -> loops -> functions
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from opgen.compiler import declaration_of, lowering_for, unfolded_for
from opgen.export.expressions import CPrinter, Dialect, c_name, helpers_for
from opgen.export.functions import FunctionPrinter
from opgen.export.nests import Arranger
from opgen.export.sample import sample_of
from opgen.export.space import Space
from opgen.export.terms import Buffer
from opgen.graph.node import Kind
from opgen.graph.walk import topological
from opgen.lower.programs import Lowered, LoweredVariant
from opgen.names import Namer
from opgen.project import ProjectError
from opgen.runtime.call import Call
from opgen.runtime.op import Op
from opgen.spec.declaration import TRAIN, Declaration

_WIDTH = 96
# What a file starts with, by the words that call for it.
_PREAMBLES = {
    "c": {
        r"\w+": "#include <math.h>",
        "bool|true|false": "#include <stdbool.h>",
        "malloc": "#include <stdlib.h>",
    },
    "cuda": {
        "__half": "#include <cuda_fp16.h>",
        "__nv_bfloat16": "#include <cuda_bf16.h>",
        "INFINITY|NAN": "#ifndef INFINITY /* NVRTC has no <math.h>. */\n"
        "#define INFINITY __int_as_float(0x7f800000)\n"
        "#define NAN __int_as_float(0x7fc00000)\n#endif",
    },
}
_USAGE = {
    "c": "Compile with `cc -std=c99 -O2 -ffp-contract=off -c`, and link with `-lm`. A function "
    "returns 0, or 1 if it is out of memory.",
    "cuda": "Compile with `nvcc --fmad=false -c`. Each host function launches its kernels in order "
    "on `stream`. NVRTC sees the kernels alone, which are right for any number of blocks.",
}


def source_file(op: Op, language: str, like: str = "", lock: str = "") -> str:
    """`like` is as `opgen show` takes it, and `lock` has the stabiliser's choices."""
    declaration = declaration_of(op.record)
    if declaration.scan and declaration.scan.layers:
        raise ProjectError(
            f"{declaration.name} runs its layers from Python, so it is not one file. Show its "
            f"cell, {declaration.scan.cell.name}, or a scan of that without `layers`."
        )
    return _File(op, sample_of(op, declaration, like), language, lock).text(declaration)


def _includes(language: str, code: str) -> str:
    found = _PREAMBLES[language].items()
    return "\n".join(text for words, text in found if re.search(rf"\b({words})\b", code))


def _comment(text: str) -> str:
    """The spec's text must not end the comment, open another, or hold a trigraph."""
    text = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", text)
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.split("\n"))
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


class _File:
    def __init__(self, op: Op, call: Call, language: str, lock: str) -> None:
        self._call, self._language = call, language
        self._unfolded = unfolded_for(op.record, call.when)
        self._declaration = declaration = self._unfolded.declaration
        lowering = lowering_for(op.record, call.when, lock)
        self._variant: LoweredVariant = lowering.variant()
        results = {output.name: output.kind for output in declaration.outputs}
        value = self._variant.programs["value"]
        assert value is not None
        outputs = tuple(y for y in value.outputs if results.get(y.name, "none") != "none")
        programs = {
            "forward": value._replace(outputs=outputs),
            "backward": lowering.derivative(["vjp"]) if "float" in results.values() else None,
            "update": self._variant.update,
        }
        self._programs = {name: p for name, p in programs.items() if p and p.outputs}

        leaves = self._unfolded.variant.leaves
        likes: dict[str, tuple[str, Kind]] = {
            name: (name, leaves[name].kind)
            for name in call.names
            if name in leaves and name in call.frame.places
        }
        for program in self._programs.values():
            likes |= {seed.leaf.attr.name: (seed.like.name, "float") for seed in program.seeds}
            for y in program.outputs:
                kind = results.get(y.name)
                likes[y.name] = (y.like.name, kind if kind in ("int", "bool") else "float")
        dialect = Dialect(language == "cuda", call.when["_bits"])
        taken = [*likes, *call.params]
        self._space = space = Space(self._unfolded, call.frame, dialect, taken)
        self._likes = {name: like for name, (like, _) in likes.items()}
        self._buffers = {name: space.argument(name, *like) for name, like in likes.items()}
        self._text = CPrinter(dialect, Namer(), {}).expression

    def text(self, written: Declaration) -> str:
        """Its comment has the op as it is `written`, before any unfolding."""
        functions = [self._function(*each) for each in self._programs.items()]
        code = "\n\n".join("\n".join(function.lines()) for function in functions)
        code = "\n\n".join([*helpers_for(code), code])
        parts = [self._introduction(written, functions), _includes(self._language, code), code]
        return "\n\n".join(filter(None, parts)) + "\n"

    def _function(self, suffix: str, program: Lowered) -> FunctionPrinter:
        outputs = {output.name: self._buffers[output.name] for output in program.outputs}
        given = {name: buffer for name, buffer in self._buffers.items() if name not in outputs}
        arranger = Arranger(self._space, given)
        body = arranger.arrange(program, outputs)
        name = self._space.namer.fresh(c_name(f"{self._declaration.name}_{suffix}"))
        arguments = [*given.values(), *outputs.values()]
        return FunctionPrinter(self._space, name, arguments, body, arranger.names)

    def _introduction(self, declaration: Declaration, functions: Sequence[FunctionPrinter]) -> str:
        text = self._text
        lines = textwrap.wrap(f"{declaration.name}, written by opgen. {declaration.doc}", _WIDTH)
        lines += ["", *(f"    {formula}" for formula in declaration.shown_formulas), ""]
        lines += textwrap.wrap(_USAGE[self._language], _WIDTH)
        lines += ["", "Arrays are dense, in C order, and do not overlap:", ""]
        used = {buffer for function in functions for buffer in function.arguments}
        lines += [f"    {self._shown(n, b)}" for n, b in self._buffers.items() if b in used]
        lines += [f"    {name} = {text(node).code}" for name, node in self._space.computed.items()]
        lines.append("")
        for note in self._notes(functions):
            lines += textwrap.wrap(note, _WIDTH, initial_indent="- ", subsequent_indent="  ")
        return _comment("\n".join(lines).strip())

    def _shown(self, name: str, buffer: Buffer) -> str:
        shape = "".join(f"[{self._text(n).code}]" for n in self._space.shape(self._likes[name]))
        drawn = (
            f", drawn by the caller from {d.text}"
            for d in self._declaration.draws
            if d.name == name
        )
        return f"{buffer.c_type} {buffer.name}{shape or '[1]'}{next(drawn, '')}"

    def _notes(self, functions: Sequence[FunctionPrinter]) -> Iterator[str]:
        space, call, variant = self._space, self._call, self._variant
        leaves = self._unfolded.variant.leaves
        fixed = {name: value for name, value in call.params.items() if name not in leaves}
        if TRAIN in self._unfolded.variant.when:
            fixed[TRAIN] = self._call.when[TRAIN]
        if fixed:
            listed = (f"{n}={v!r}" if isinstance(v, str) else f"{n}={v}" for n, v in fixed.items())
            yield f"It is for {', '.join(listed)}."
        params = [p for p in self._declaration.params if space.names[p.name] in space.params]
        if defaults := [f"{p.name}={p.default!r}" for p in params if not p.required]:
            yield f"The op's defaults are {', '.join(defaults)}."
        conditions = [self._text(condition).code for condition in space.conditions]
        conditions += [p.range_text for p in params if p.range_text]
        conditions += [text for text, _ in variant.requirements]
        if conditions:
            yield f"Nothing checks that {'; '.join(dict.fromkeys(conditions))}."
        if variant.picks:
            yield "An index that is out of range reads NaN."
        if any(function.scratch for function in functions):
            largest = max((b for f in functions for b in f.scratch), key=lambda b: len(b.axes))
            size = self._text(space.count(largest.axes)).code
            yield f"It allocates temporary arrays, such as one of {size} entries."
        if space.dialect.bits == 32 and variant.doubt:
            yield (
                "Where a row's reduction overflows or cancels in float, opgen repeats the call in "
                "double. This file does not."
            )
        terms = topological(y.term for program in self._programs.values() for y in program.outputs)
        if space.dialect.bits == 32 and any(node.op == "position" for node in terms):
            yield "Positions along an axis are exact up to 2^24."
