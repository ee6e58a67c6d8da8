"""Lets a loop try the short methods of its math functions first. See `og_trial` in `math.h`."""

from __future__ import annotations

import re

_HAS_SHORT_METHOD = re.compile(r"\bog_(sin|cos|tan|fmod|mod|lgamma|polygamma)\(")
_LONGEST_TRIED = 8000  # Characters. A second copy of a longer loop takes too long to compile.


def may_run_twice(source: str) -> bool:
    return bool(_HAS_SHORT_METHOD.search(source))


def with_trial(loop: str) -> str:
    """The C of a loop that runs on trial, and runs its tile again if the trial fails.

    That is safe because a loop overwrites no input, and starts its sums from zero.
    """
    if len(loop) > _LONGEST_TRIED or not may_run_twice(loop):
        return loop
    body, _, rest = loop.partition("OG_LOOP_HEAD {")
    work, _, after = rest.rpartition("}")
    body = body.replace("OG_BODY(", "OG_BODY(og_trial og_on_trial, ")
    work = work.replace("OG_SCALAR_BODY(", "OG_SCALAR_BODY(og_on_trial, ")
    # Without this ending, vectors are not interleaved, so the rare path compiles quickly.
    again = work.replace("OG_AFTER_BLOCKS", "")
    return (
        f"{body}OG_LOOP_HEAD {{ int failed = 0;\n"
        f"{{ const og_trial og_on_trial = &failed; {work} }}\n"
        f"if (failed) {{ {again} }} }}{after}"
    )
