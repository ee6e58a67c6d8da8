"""Names variables for C and CUDA."""

from __future__ import annotations

import re
from collections.abc import Iterable

from opgen.names import Namer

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
