"""What holds of a formula holds beside any other feature, and its cost follows its length."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.compiler import compile_op
from opgen.spec import load_text
from opgen.stabilize import Stabilizer


def test_the_stabiliser_works_beside_a_product(make_op, backend):
    op = make_op("inputs: [x, y, w]\noutputs:\n  z: (exp(x) - exp(y)) @ w")
    x, y = np.float32([[1e-6]]), np.float32([[0]])
    assert_allclose(op(x, y, np.float32([[2]])), 2 * np.expm1(x.astype(float)), rtol=1e-6)


def test_the_stabiliser_works_in_a_scan(backend):
    ops = opgen.compile(
        """
        cell: {inputs: [h, x, y], outputs: {next: h + (exp(x) - exp(y))}}
        run: {scan: {cell: cell, over: [x, y], carry: {h: next}}}
        """
    )
    x = np.full((3, 1), 1e-6, np.float32)
    assert_allclose(ops.run(np.float32([0]), x, 0 * x), 3 * np.expm1(1e-6), rtol=1e-6)


SINKHORN = {
    "scalings": ("p{0} / sum(p{0}, j)", "r{1} / sum(r{1}, i)"),
    "logarithms": ("p{0} - log(sum(exp(p{0}), j))", "r{1} - log(sum(exp(r{1}), i))"),
}


def sinkhorn(form, steps):
    rows, columns = SINKHORN[form]
    lets = "".join(
        f"    r{n + 1}: {rows.format(n)}\n    p{n + 1}: {columns.format(n, n + 1)}\n"
        for n in range(steps)
    )
    return f"f:\n  inputs:\n    p0: float[i, j]\n  let:\n{lets}  outputs: {{y: p{steps}}}"


@pytest.mark.parametrize("form", SINKHORN)
def test_a_chain_of_reductions_grows_in_step_with_its_length(form):
    short, middle, long = (
        len(repr(compile_op(load_text(sinkhorn(form, steps))[0], Stabilizer())))
        for steps in (4, 8, 12)
    )
    assert long - middle < 1.15 * (middle - short)


def test_a_long_chain_has_the_right_derivatives(backend):
    def written(p):
        for _ in range(5):
            p = p / p.sum(1, keepdims=True)
            p = p / p.sum(0)
        return p

    op = opgen.compile(sinkhorn("scalings", 5)).f
    p, seed, move = np.random.default_rng(0).uniform(0.1, 1, (3, 3, 4))
    slope = written(p + 1e-30j * move).imag / 1e-30
    y, pullback = op.vjp(p)
    assert_allclose(y, written(p), rtol=1e-13)
    assert_allclose(np.sum(pullback(seed)[0] * move), np.sum(seed * slope), rtol=1e-10)
    with opgen.config(backend="numpy"):
        assert_allclose(op.jvp((p,), (move,))[1], slope, rtol=1e-10)
        up, down = (op.vjp(p + step * move)[1](seed)[0] for step in (1e-6, -1e-6))
        assert_allclose(op.hvp((p,), seed, (move,))[0], (up - down) / 2e-6, rtol=1e-5, atol=1e-8)


def test_a_long_formula_of_params_alone_is_a_number_to_its_function():
    formula = "minimum(x, exp(3*sin(a)) / sum(exp(3*sin(a)), 0))"
    op = opgen.compile(f"f: {{inputs: [x], params: {{a: 0.75}}, outputs: {{y: '{formula}'}}}}").f
    with opgen.config(backend="numpy"):
        assert_allclose(op(np.array([0.5, 2])), [0.5, 1])
