"""Renders a block of the loop form as a scalar body of C, and names variables for C and CUDA."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from opgen.backends.loop_form import Block
from opgen.names import Namer
from opgen.runtime.native.bodies import OUTLINED
from opgen.runtime.record import C_TYPES

# Calls in one body. Inlined, each costs the C compiler up to 0.15 s and 2 MB.
_MOST_INLINED = 64
_KEYWORDS = (
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
    "char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr "
    "constinit continue decltype default delete do double dynamic_cast else enum explicit export "
    "extern false float for friend goto if inline int long mutable namespace new noexcept not "
    "not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
    "restrict return short signed sizeof static static_assert static_cast struct switch template "
    "this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned "
    "using virtual void volatile wchar_t while xor xor_eq"
)
# Those that compilers and the standard headers define in lower case.
_MACROS = (
    "complex errno i386 imaginary linux math_errhandling mips noreturn pixel powerpc sparc stderr "
    "stdin stdout sun unix vector"
)
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split())


class Variables:
    """A value's own name where C allows it. Any other has an underscore, as no macro ends so."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._namer = Namer(taken)

    def new(self, name: str) -> str:
        name = name.removeprefix("_")
        return self._namer.numbered("t") if name.isdigit() else self._namer.fresh(identifier(name))


def identifier(name: str) -> str:
    if re.fullmatch(r"(?!og_)[a-z][a-z0-9_]*", name) and name not in _RESERVED:
        return name
    letters = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in name)
    return f"v{letters}_" if letters.startswith("og_") else f"{letters}_"


def body_arguments(block: Block) -> dict[str, Any]:
    """Those of `opgen.runtime.declare.body`, but for `only`."""
    variables = Variables()
    local = {name: variables.new(name) for name in (*block.reads, *block.writes)}
    renamed = {variable: name for name, variable in local.items() if variable != name}
    lines = []
    for name, kind, code in block.assignments:
        target = local.get(name) or f"const {C_TYPES[kind]} "
        if name not in local:
            target += local.setdefault(name, variables.new(name))
        lines.append(f"    {target} = {code.format_map(local)};\n")
    return {
        "reads": ", ".join(f"{C_TYPES[kind]} {local[n]}" for n, kind in block.reads.items()),
        "writes": ", ".join(f"{C_TYPES[kind]} {local[n]}" for n, kind in block.writes.items()),
        "code": "\n" + "".join(lines),
        "per_row": block.per_row,
        "calls": " ".join(sorted(set(block.calls))),
        "outlined": sum(call in OUTLINED for call in block.calls) > _MOST_INLINED,
        "names": renamed,
    }
