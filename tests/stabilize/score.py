"""Scores real kernels on a file of formulas, against an oracle that shares nothing with opgen.

Run `python tests/stabilize/score.py fields.json [backend] [names...]` for the table.
"""

import ast
import functools
import json
import math
import random
import sys
import time
import warnings
from pathlib import Path

import mpmath
import numpy as np
import yaml

import opgen

TARGETS = {"value": 4, "gradient": 8}
BITS = 1500
NAMES = dict(vars(mpmath))
NAMES |= {"abs": abs, "maximum": max, "minimum": min, "mpf": mpmath.mpf, "lgamma": mpmath.loggamma}
NAMES["cbrt"] = lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))


def _bounded(function):
    """mpmath takes minutes over exp(exp(1e9)), so such points are left out."""
    return lambda x: function(x) if abs(x) < 2**40 else mpmath.nan


NAMES |= {name: _bounded(NAMES[name]) for name in ("exp", "expm1", "sinh", "cosh", "erfc")}


def cases(name):
    return json.loads((Path(__file__).parent / name).read_text())


def compiled(case):
    spec = {"inputs": case["inputs"], "outputs": {"result": case["formula"]}}
    if case.get("domain"):
        spec["domain"] = case["domain"]
    return _compiled(yaml.safe_dump({"f": spec}))


@functools.cache
def _compiled(text):
    with warnings.catch_warnings(action="ignore"):
        return opgen.compile(text).f


class _ExactLiterals(ast.NodeTransformer):
    def visit_Constant(self, node):
        return ast.parse(f"mpf('{node.value}')", mode="eval").body


def in_mpmath(text, inputs):
    """The formulas are the project's own, so Python may run them."""
    body = ast.unparse(_ExactLiterals().visit(ast.parse(text, mode="eval")))
    return eval(f"lambda {', '.join(inputs)}: {body}", dict(NAMES))


def points(case, dtype, count, seed=0):
    """Spread evenly in the exponent, with zeros, ones, near-ties and the neighbours of literals."""
    draw = random.Random(seed)
    conditions = [in_mpmath(text, case["inputs"]) for text in case.get("domain", ())]
    literals = [n.value for n in ast.walk(ast.parse(case["formula"])) if type(n) is ast.Constant]
    marks = [1, -1, 0.5, *literals, *(-value for value in literals)]
    found = []
    for _ in range(400 * count):
        point = []
        reach = draw.choice([3, 3, 10, 10, 26, 40 if dtype is np.float32 else 100])
        reach *= 3 if len(case["inputs"]) == 1 and reach > 26 else 1
        for _ in case["inputs"]:
            kind, nudge = draw.random(), draw.choice([-1, 1]) * 2 ** draw.uniform(-30, -1)
            if kind < 0.03:
                point.append(draw.choice([0, 0, *marks, *point]))
            elif kind < 0.2:
                point.append(draw.choice(point * len(marks) + marks) * (1 + nudge))
            else:
                point.append(draw.choice([-1, 1]) * 2 ** draw.uniform(-reach, reach))
        point = tuple(float(dtype(value)) for value in point)
        if point not in found and all(holds(*map(mpmath.mpf, point)) for holds in conditions):
            found.append(point)
        if len(found) == count:
            break
    return found


def _real(function, point):
    try:
        value = function(*point)
    except (ZeroDivisionError, OverflowError, ValueError):
        return mpmath.nan
    return value if isinstance(value, mpmath.mpf) else mpmath.nan


def _jet(function, point, step_bits):
    """The value and each partial derivative, by differences far below any float's spacing."""
    value = _real(function, point)
    steps = [mpmath.ldexp(abs(x), -step_bits) for x in point]
    moved = [[x + steps[i] * (i == j) for j, x in enumerate(point)] for i in range(len(point))]
    return [value, *((_real(function, m) - value) / h for m, h in zip(moved, steps, strict=True))]


def exact(function, point):
    """(exact, condition number) for the value and each partial; NaN where there is no limit."""

    def beside(bits, shift=1):
        # Just off the point, so that a removable singularity gives its limit.
        return [
            x - mpmath.ldexp(x or -1, -bits) * ((3 + 2 * i) if shift > 0 else (17 - 3 * i))
            for i, x in enumerate(map(mpmath.mpf, point))
        ]

    with mpmath.workprec(BITS):
        here = beside(170)
        jet = _jet(function, here, 300)
        spread = [mpmath.mpf(0)] * len(jet)
        for i in range(len(here)):
            moved = [x * (1 - mpmath.ldexp(i == j, -60)) for j, x in enumerate(here)]
            other = _jet(function, moved, 300)
            spread = [s + abs(a - b) * 2**60 for s, a, b in zip(spread, jet, other, strict=True)]
    with mpmath.workprec(BITS + 700):
        check = _jet(function, beside(260, -1), 450)
    results = []
    for a, b, s in zip(jet, check, spread, strict=True):
        if abs(a - b) <= abs(a) * 1e-20 and a != 0:
            results.append((b, float(max(1, s / abs(a)))))
        else:
            vanishes = 0 in point and 0 < abs(b) < abs(a) * 1e-10 and abs(a) < 1e-30
            results.append((mpmath.mpf(0) if vanishes else mpmath.nan, 1.0))
    return results


def ulp_error(value, truth, dtype):
    info = np.finfo(dtype)
    if abs(truth) > float(info.max):
        return 0 if value == math.copysign(math.inf, truth) or abs(value) == info.max else math.inf
    if not math.isfinite(value):
        return math.inf
    gap = abs(mpmath.mpf(float(value)) - truth)
    return 0 if gap <= float(info.tiny) else float(gap / float(np.spacing(dtype(abs(truth)))))


def worst_errors(case, op, dtype, count, seed=0):
    """For value and gradient: (worst ULP after conditioning, where, share off target)."""
    function = in_mpmath(case["formula"], case["inputs"])
    at = points(case, dtype, count, seed)
    value, pullback = op.vjp(*np.array(at, dtype).T)
    columns = [value, *pullback(np.ones_like(value))]
    errors = {"value": [], "gradient": []}
    for row, point in enumerate(at):
        for index, (truth, condition) in enumerate(exact(function, point)):
            if not mpmath.isnan(truth):
                error = ulp_error(columns[index][row], truth, dtype)
                # Past this the input's last bit decides the whole answer.
                error = 0 if condition * np.finfo(dtype).eps > 1 else error / condition
                name = ["f", *case["inputs"]][index]
                where = f"{name} at {point}: {columns[index][row]}, not {float(truth)}"
                errors["gradient" if index else "value"].append((error, where))
    return {
        part: (*max(found), np.mean([error > TARGETS[part] for error, _ in found]))
        for part, found in errors.items()
    }


def main(file, backend="native", *names):
    rows, seconds = [], []
    for case in cases(file):
        if names and case["name"] not in names:
            continue
        start = time.process_time()
        op = compiled(case)
        seconds.append(time.process_time() - start)
        for dtype in (np.float32, np.float64):
            with opgen.config(backend=backend), np.errstate(all="ignore"):
                worst = worst_errors(case, op, dtype, 150)
            for part, (error, where, share) in worst.items():
                rows.append((part, dtype.__name__, error / TARGETS[part], share))
                if error > TARGETS[part]:
                    print(f"{case['name']} {dtype.__name__} {error:.3g} ULP ({share:.1%}) {where}")
    for group in dict.fromkeys(row[:2] for row in rows):
        excess, shares = np.array([row[2:] for row in rows if row[:2] == group]).T
        counts = ", ".join(
            f"{(excess <= k).sum()} within {k * TARGETS[group[0]]}" for k in (1, 4, 64)
        )
        print(
            *group, f"of {len(excess)}: {counts} ULP; {1 - shares.mean():.2%} of points on target"
        )
    print(f"compile: median {np.median(seconds):.1f} s, worst {max(seconds):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
