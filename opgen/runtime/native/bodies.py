"""Puts a scalar body and a loop that calls it together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgen.runtime.record import Stage

# In characters. A second copy of a loop around a longer body takes too long to compile.
_LONGEST_TRIED = 6000
_LONGEST_PLAIN = 16_000
HAS_SHORT_METHOD = frozenset(["sin", "cos", "tan", "fmod", "mod", "lgamma", "polygamma"])
_CHEAP = "abs ceil copysign floor fma maximum minimum mod round sign"
CHEAP_CALLS = frozenset(_CHEAP.split())
_OF_ONE = (
    "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc erfcinv erfcx erfinv exp exp2 expm1 "
    "gamma lgamma log log10 log1p log2 sin sinh tan tanh"
)
OUTLINED = dict.fromkeys(_OF_ONE.split(), 1) | {
    "atan2": 2,
    "fmod": 2,
    "hypot": 2,
    "mod": 2,
    "pow": 2,
}
"""The functions that `outlined.h` can keep one copy of, and how many arguments each takes."""


def is_tried(stage: Stage) -> bool:
    """Whether its loop tries the short methods of its math functions first: `og_trial` in `math.h`.

    If the trial fails, it runs its tile again. That is safe because a loop overwrites no input,
    and starts its sums from zero.
    """
    is_short = len(stage.code) <= _LONGEST_TRIED and not HAS_SHORT_METHOD.isdisjoint(stage.calls)
    # A trial leaves out all that is needed only rarely, so its copy of the loop is short too.
    return is_short or "rarely" in stage.calls


def joins_tests(stage: Stage) -> bool:
    """GCC may leave its loop scalar if some are of numbers that are fixed along the line."""
    return not {"&", "|"}.isdisjoint(stage.code)


class Bodies:
    """Those that the loops of a nest or a recurrence call, each defined once as a function."""

    def __init__(self, naming: str) -> None:
        self._naming, self._names = naming, dict[str, str]()
        self.stages: list[Stage] = []

    def call(
        self, stage: Stage, given: Mapping[str, str], result: str, fixed: Sequence[str] = ()
    ) -> str:
        """Its results are `result` and a number. The compiler drops those that nothing reads.

        `fixed` are arguments that do not vary along a loop that must be vectorised.
        """
        if joins_tests(stage):
            given = {**given, **{read: f"OG_IN_EVERY_LANE({given[read]})" for read in fixed}}
        if (key := stage.function("")) not in self._names:
            self._names[key] = self._naming.format(len(self.stages))
            self.stages.append(stage)
        results = {f"{result}_{n}": stage.types[name] for n, name in enumerate(stage.writes)}
        # Unlike 0, an unused argument of 1 fails no trial.
        arguments = [*(given.get(read, "1") for read in stage.reads), *(f"&{n}" for n in results)]
        declared = "".join(f"{kind} {name}; " for name, kind in results.items())
        return f"{declared}{self._names[key]}(og_on_trial, {', '.join(arguments)});"

    def definitions(self) -> list[str]:
        head = "OG_INLINE void {}(og_trial og_on_trial, "
        return [head.format(name) + rest for rest, name in self._names.items()]


def loop_around(stage: Stage, compute: str, work: str, ending: str = "") -> str:
    """`work` calls the body. Without `ending`, a repeat of it is slower but compiles quickly."""
    head, statements = "OG_BODY(", f"{work} {ending}"
    if is_tried(stage):
        head += "og_trial og_on_trial, "
        statements = (
            f"int failed = 0;\n{{ const og_trial og_on_trial = &failed; {statements} }}\n"
            f"if (failed) {{ {work} }}"
        )
    loop = (
        f"#define T {compute}\n{stage.function(head)}\nOG_LOOP_HEAD {{\n{statements} }}\n#undef T"
    )
    return _long(stage, loop) if stage.outlined or len(stage.code) > _LONGEST_PLAIN else loop


def _long(stage: Stage, loop: str) -> str:
    """Keeps the compile time of a very long body in step with its length. See `outlined.h`."""
    before, after = ['#include "outlined.h"'], []
    for name in sorted(OUTLINED.keys() & stage.calls) if stage.outlined else ():
        # Loops that are compiled together share these.
        before += [f"#ifndef OG_HAS_outlined_{name}", f"#define OG_HAS_outlined_{name}"]
        before += [f"OG_OUTLINE{OUTLINED[name]}({name})", "#endif"]
        before += [f'#pragma push_macro("og_{name}")', f"#undef og_{name}"]
        before.append(f"#define og_{name}(...) OG_OUTLINED({name}, __VA_ARGS__)")
        after.append(f'#pragma pop_macro("og_{name}")')
    return "\n".join([*before, "OG_BEGIN_LONG", loop, "OG_END_LONG", *after])
