"""Compares repaired formulas with written ones: python -m tools.mutate_formulas FIRST COUNT.

A repair looks for a pattern, and goes wrong in formulas that only resemble it. Each seed takes a
formula from the stabiliser's tests, changes it a little, and builds it with and without
`stabilize`. At ordinary points their values and derivatives must agree. So must their values among
zeros and ties, where the written one is finite, unless the repaired one is its limit.
"""

from __future__ import annotations

import argparse
import ast
import collections
import copy
import functools
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import opgen
from opgen.compiler import load_op
from opgen.spec import load_text
from opgen.stabilize import Stabilizer
from tools.differential.experiment import NoSearch

_TESTS = Path(__file__).parents[1] / "tests/stabilize"
_CONSTANTS = {"k", "inf", "pi", "E"}
_AROUND = ["max({}, k)", "sum({}, k)", "mean({}, k)", "tanh({})", "exp({})", "cumsum({}, k)"]
_AROUND += ["({})**2", "-({})", "abs({})", "2 * ({})", "{}", "{}", "{}", "{}"]
_JOINED = ["({0}) + ({1})", "({1}) + ({0})", "({0}) - ({1})", "({0}) * ({1})", "({0}) / ({1})"]
_JOINED += ["{1}", "({1}) * ({0})", "where({1} > 0.5, {0}, {1})", "where(k == 1, {1}, {0})"]
_ALIKE = [("sum", "mean", "max", "min", "cumsum", "prod"), ("exp", "sigmoid", "cosh", "tanh")]
_ALIKE += [("log", "sqrt", "log1p"), ("softmax", "log_softmax", "cumprod")]
_SHAPES = {"b, k": (2, 3), "b": (2,), "k": (3,)}
_BESIDE = 1e-7
_TOLERANCES = {np.float64: 1e-7, np.float32: 2e-3}


@functools.cache
def corpus() -> list[ast.expr]:
    trees = (ast.parse(path.read_text("utf-8")) for path in sorted(_TESTS.glob("test_*.py")))
    nodes = (node for tree in trees for node in ast.walk(tree))
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return [tree for text in sorted(texts) if ", k)" in text and (tree := _parsed(text))]


def _parsed(text: str) -> ast.expr | None:
    try:
        return None if re.search(r"[\[\]{}:\"']|axis=", text) else ast.parse(text, mode="eval").body
    except SyntaxError:
        return None


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    """Its subformulas that are numbers, and no axes or conditions."""
    if not isinstance(node, ast.Compare | ast.Tuple) and getattr(node, "id", "") != "k":
        yield node
    for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield from _parts(child)


def mutant(rng: Random) -> str:
    root = copy.deepcopy(rng.choice(corpus()))
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
        parts = list(_parts(root))
        old, other = rng.choice(parts), ast.unparse(rng.choice(parts))
        name = getattr(getattr(old, "func", None), "id", "")
        if rng.random() < 0.3 and (group := next((g for g in _ALIKE if name in g), None)):
            new = rng.choice(group) + ast.unparse(old).removeprefix(name)
        else:
            new = rng.choice(_JOINED).format(ast.unparse(old), rng.choice(_AROUND).format(other))
        root = _replaced(root, ast.dump(old) if rng.random() < 0.3 else old, new)
    return ast.unparse(root)


def _replaced(root: ast.expr, old: ast.expr | str, new: str) -> ast.expr:
    """One node, or all that have some `ast.dump`."""

    class Replacing(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            is_old = node is old or (isinstance(old, str) and ast.dump(node) == old)
            return ast.parse(new, mode="eval").body if is_old else self.generic_visit(node)

    return ast.parse(ast.unparse(Replacing().visit(root)), mode="eval").body


def spec_of(seed: int) -> tuple[str, list[tuple[int, ...]]]:
    """With the shapes of its inputs."""
    formula = mutant(rng := Random(seed))
    names = sorted(set(re.findall(r"\b[A-Za-z]\w*\b(?!\()", formula)) - _CONSTANTS) or ["x"]
    axes = [rng.choice(["b, k"] * 3 + ["b", "b", "k"]) for _ in names]
    axes[rng.randrange(len(names))] = "b, k"
    types, shapes = [f"float[{own}]" for own in axes], [_SHAPES[own] for own in axes]
    if rng.random() < 0.3:  # Then it is the call that shows what is broadcast.
        formula = re.sub(r"\bk\b", "position(-1)", formula.replace(", k)", ", axis=-1)"))
        types = ["float"] * len(names)
        shapes = [
            (*shape, 1) if own == "b" else shape for own, shape in zip(axes, shapes, strict=True)
        ]
    inputs = "".join(
        f'    {name}: {{type: "{kind}", const: {str(name.isupper()).lower()}}}\n'
        for name, kind in zip(names, types, strict=True)
    )
    return f"f:\n  inputs:\n{inputs}  outputs:\n    y: {formula}\n", shapes


def _results(op: Any, point: Sequence[Any], has_derivatives: bool) -> list[Any]:
    y, pullback = op.vjp(*point)
    if not has_derivatives:
        return [y]
    seed = (1 + np.arange(y.size).reshape(y.shape) % 3).astype(y.dtype)
    gradients = pullback(seed)
    moves = tuple(g if g is None else np.cos(7 * x) for g, x in zip(gradients, point, strict=True))
    found = [y, *gradients, op.jvp(tuple(point), moves)[1], *op.hvp(tuple(point), seed, moves)]
    return [each for each in found if each is not None]


def _points(shapes: Sequence[tuple[int, ...]], rng: Any) -> Iterator[tuple[list[Any], bool]]:
    """Each with whether it is an ordinary one. Float32 holds them all."""
    for low, high in [(0.1, 0.9), (-2, 2), (0.3, 4)]:
        yield [rng.uniform(low, high, s).astype(np.float32).astype(float) for s in shapes], True
    for _ in range(4):
        yield [rng.choice([0.0, 0, 0, 1, 1, -1, 0.5, 2], shape) for shape in shapes], False


def fault_in(text: str, shapes: Sequence[tuple[int, ...]], *, search: bool = False) -> str | None:
    stabilizer = Stabilizer() if search else NoSearch()
    written, repaired = (
        load_op(load_text(text + rest)[0], stabilizer) for rest in ("  stabilize: false", "")
    )
    rng = np.random.default_rng(list(text.encode()))
    for point, is_ordinary in _points(shapes, rng):
        expected = _results(written, point, is_ordinary)
        beside = _results(written, [x + _BESIDE for x in point], is_ordinary)
        # Where float32 overflows, the written formula's derivatives may in float64.
        narrow = _results(written, [x.astype(np.float32) for x in point], is_ordinary)
        is_in_range = all(np.isfinite(each).all() for each in (*expected, *narrow))
        for dtype, tolerance in _TOLERANCES.items() if is_in_range else ():
            # What changes when the inputs are rounded cannot be compared.
            noise = np.finfo(dtype).eps * 64
            nudged = [x * (1 + noise * rng.normal(size=x.shape)) for x in point]
            given = [x.astype(dtype) for x in point]
            others = (_results(written, each, is_ordinary) for each in (nudged, given))
            found = _results(repaired, given, is_ordinary)
            for number, (own, exact, limit, *near) in enumerate(
                zip(found, expected, beside, *others, strict=True)
            ):
                allowed = tolerance * (1 + np.abs(exact).max())
                is_steady = all((abs(each - exact) < allowed / 100).all() for each in near)
                is_right = abs(own - exact) < allowed
                if not is_ordinary:  # IEEE's 1**inf is no limit.
                    is_right |= ~(abs(own - limit) > 0.01 * (1 + abs(limit))) & ~np.isnan(own)
                if is_steady and not is_right.all():
                    at = [x.tolist() for x in point]
                    return f"result {number} in {dtype.__name__} is\n{own}, not\n{exact}\nat {at}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.mutate_formulas", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds")
    parser.add_argument("--search", action="store_true", help="let the stabiliser search too")
    options, outcomes = parser.parse_args(), collections.Counter[str]()
    warnings.simplefilter("ignore")
    for seed in range(options.first, options.first + options.count):
        try:
            with opgen.config(backend="numpy"):
                fault = fault_in(*spec_of(seed), search=options.search)
        except opgen.SpecError:
            outcomes["refused"] += 1
            continue
        except Exception:
            fault = traceback.format_exc(-3)
        outcomes["failed" if fault else "passed"] += 1
        if fault:
            print(f"seed {seed}\n{spec_of(seed)[0]}{fault}\n", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
