"""Keeps the compile time of a very long scalar body in step with its length. See `outlined.h`."""

from __future__ import annotations

import re

_MOST_INLINED = 64
"""Calls in one body. Inlined, each costs the C compiler up to 0.15 s and 2 MB."""
_LONGEST_PLAIN = 20_000  # Characters.
_OF_ONE = (
    "acos|acosh|asin|asinh|atan|atanh|cbrt|cos|cosh|erf|erfc|erfcinv|erfcx|erfinv|exp|exp2|expm1"
    "|gamma|lgamma|log|log10|log1p|log2|sin|sinh|tan|tanh"
)
_OF_TWO = "atan2|fmod|hypot|mod|pow"
_CALL = re.compile(rf"\bog_(?:({_OF_ONE})|({_OF_TWO}))\(")


def outlined(loop: str) -> str:
    """The C of a loop, which calls one copy of each math function if it uses very many."""
    calls = _CALL.findall(loop)
    if len(calls) <= _MOST_INLINED and len(loop) <= _LONGEST_PLAIN:
        return loop
    lines = ['#include "outlined.h"']
    if len(calls) > _MOST_INLINED:
        for of_one, of_two in sorted(set(calls)):
            name, arity = (of_one, 1) if of_one else (of_two, 2)
            # Loops that are compiled together share these.
            lines += [f"#ifndef OG_HAS_outlined_{name}", f"#define OG_HAS_outlined_{name}"]
            lines += [f"OG_OUTLINE{arity}({name})", "#endif"]
        loop = _CALL.sub(lambda call: f"OG_OUTLINED({call[1] or call[2]}, ", loop)
    return "\n".join([*lines, "OG_BEGIN_LONG", loop, "OG_END_LONG"])
