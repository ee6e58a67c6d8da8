"""Random formulas with reductions, at hard rows: python -m tools.differential.rows FIRST COUNT.

Each is built as `opgen build` would, and then judged at other rows than the build saw.
"""

from __future__ import annotations

import argparse
import collections
import re
import sys
import warnings
from random import Random

from opgen.compiler import compile_op
from opgen.runtime.extra import run_module
from opgen.spec import load_text
from opgen.stabilize import Stabilizer
from opgen.testing import hard_rows
from opgen.testing.calls import Caller
from opgen.testing.dtypes import FLOAT32, FLOAT64, bits_of
from opgen.testing.plan import Plan

# In each table, `e` stands for a value at each entry, `r` for one of each row, and `p` for a
# positive one of each row. A capital stands for the same value wherever it is repeated.
_ENTRIES = [
    *("{E} - mean({E}, k)", "{e} * {r}", "{e} / {p}", "{e} - {r}", "{e} * {e}", "{e} + {e}"),
    *("softmax({e}, k)", "log(softmax({e}, k))", "cumsum({e}, k)", "x / sqrt(sum(x**2, k))"),
    *("cumsum({E}, k) - {E}", "sigmoid({e})"),
]
_ROWS = [
    *("sum({e}, k)", "mean({e}, k)", "max({e}, axis=k)", "sum({e} * w, k)", "log({p})", "{p}"),
    *("log(sum(exp({e}), k))", "sum(softmax(x, k) * {e}, k)", "{r} / {p}", "{r} - {r}"),
    *("{r} * {r}", "mean(x * w, k) - mean(x, k) * mean(w, k)", "prod({e}, k)", "tanh({r})"),
    *("{P} / ({P} + {p})", "log(sum(softmax(w, k) * exp({e}), k))"),
]
_POSITIVE = [
    *("sum({e}**2, k)", "sqrt(sum({e}**2, k))", "sqrt(mean({e}**2, k) + 1e-5)", "1 + {p}"),
    *("sum(abs({e}), k)", "sum(exp({e}), k)", "mean(x**2, k) - mean(x, k)**2", "sqrt({p})"),
    *("var({e}, k)", "{p} * {p}", "sum({e}**4, k)**(1/4)", "1 - max(softmax({e}, k), axis=k)"),
]
_TABLES = {"e": _ENTRIES, "r": _ROWS, "p": _POSITIVE}
_LEAVES = {"e": ["x", "x", "w"], "r": ["sum(x, k)", "mean(w, k)"], "p": ["sum(x**2, k)"]}
RIGHT, WARNED, SILENT = "right", "warned of", "silently wrong"


def formula(rng: Random, sort: str, depth: int) -> str:
    if depth == 0 or (sort == "e" and depth == 1 and rng.random() < 0.6):
        return rng.choice(_LEAVES[sort])
    text = rng.choice(_TABLES[sort])
    for letter in _TABLES:
        if (hole := f"{{{letter.upper()}}}") in text:
            text = text.replace(hole, f"({formula(rng, letter, depth - 1)})")
        while (hole := f"{{{letter}}}") in text:
            text = text.replace(hole, f"({formula(rng, letter, depth - 1)})", 1)
    return text


def verdict(text: str, backend: str) -> tuple[str, str]:
    """With what was wrong. A finding that only `opgen check` shows counts as a warning."""
    inputs = ", ".join(f'{name}: "float[b, k]"' for name in "xw" if re.search(rf"\b{name}\b", text))
    (declaration,) = load_text(f'f: {{inputs: {{{inputs}}}, outputs: {{y: "{text}"}}}}')
    built = compile_op(declaration, Stabilizer())
    op, plan = run_module("f", built.source), Plan(declaration, full=False)
    known = hard_rows.inexact_rows(declaration, op)
    found = [
        (hard_rows.name_of(bits_of(dtype), fault.kind), fault)
        for dtype in (FLOAT32, FLOAT64)
        for fault in hard_rows.faults(plan, Caller(op, backend, dtype, "f"), length=4)
    ]
    for name, fault in found:
        if {name, hard_rows.rarely(name)}.isdisjoint(known.names) and not built.warnings:
            return SILENT, f"{name}: {fault.label} is off by {fault.error:.2g} ULP at {fault.point}"
    return (WARNED, found[0][0]) if found else (RIGHT, "")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.differential.rows", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many formulas")
    parser.add_argument("--backend", default="numpy")
    options = parser.parse_args()
    warnings.simplefilter("error")
    counts, seen, seed = collections.Counter[str](), set(), options.first
    while len(seen) < options.count:
        rng, seed = Random(seed), seed + 1
        text = formula(rng, rng.choice("errp"), rng.choice([2, 2, 3]))
        if ", k)" in text and text not in seen:
            seen.add(text)
            status, message = verdict(text, options.backend)
            counts[status] += 1
            if message:
                print(f"seed {seed - 1}, {status}: {text}\n  {message}", flush=True)
    print(", ".join(f"{counts[status]} {status}" for status in (RIGHT, WARNED, SILENT)))
    return bool(counts[SILENT])


if __name__ == "__main__":
    sys.exit(main())
