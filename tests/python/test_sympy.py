import numpy as np
import pytest
import sympy as sp

import opgen

pytestmark = pytest.mark.filterwarnings("ignore::opgen.compiler.AccuracyWarning")
x, y = sp.symbols("x y")
i, j, k, n = sp.symbols("i j k n", integer=True)
A, B = sp.IndexedBase("A"), sp.IndexedBase("B")
X = np.array([-1.5, 0.25, 2.0])
M = np.arange(6.0).reshape(2, 3)


def test_a_list_gives_what_lambdify_gives():
    exprs = [
        sp.Piecewise(
            (sp.Rational(1, 3) / x, x < 0), (sp.Float(0.1) * y, (x < 1) & (y > 0)), (2, True)
        ),
        sp.Max(x, y) - sp.Heaviside(x) * sp.pi + sp.Derivative(x**3, x).doit() / -2,
    ]
    np.testing.assert_allclose(
        opgen.from_sympy(exprs)(X, X + 1), sp.lambdify((x, y), exprs)(X, X + 1), rtol=1e-15
    )


def test_names_and_assumptions():
    sigma, rate = sp.Symbol("σ_{1}", positive=True), sp.Symbol(r"\lambda", nonnegative=True)
    op = opgen.from_sympy(rate * sigma * sp.Symbol("pi") * sp.pi, params={rate: 2}, name="scaled")
    assert op(pi=3.0, σ_1=0.5, lambda_=1.0) == pytest.approx(1.5 * np.pi)
    assert "σ_1 > 0" in op.spec
    with pytest.raises(ValueError, match="lambda"):
        op(1.0, 1.0, -1.0)


def test_a_matrix_has_the_last_two_axes():
    matrix = sp.Matrix([x * y, x + 1, 3]).jacobian([x, y])
    op, one = opgen.from_sympy(matrix, [x, y]), sp.lambdify((x, y), matrix)
    np.testing.assert_array_equal(op(X, 2.0), [one(each, 2.0) for each in X])
    np.testing.assert_array_equal(op(1.0, 2.0), one(1.0, 2.0))


def test_indexed_sums():
    product = sp.Sum(A[i, k] * B[k, j], (k, 0, n - 1))
    np.testing.assert_allclose(opgen.from_sympy(product / n)(M, M.T + 1), M @ (M.T + 1) / 3)
    flipped = opgen.from_sympy(sp.Eq(sp.IndexedBase("C")[j, i], product))
    np.testing.assert_allclose(flipped(M, M.T + 1), (M @ (M.T + 1)).T)
    part = opgen.from_sympy(x * sp.Sum(k * A[k], (k, 1, n)), [A, x], {n: 1})
    assert (part(X, 2.0), part(X, 2.0, n=2)) == (0.5, 8.5)
    v = sp.IndexedBase("v", shape=(n,))
    step = sp.Idx("s", n - 1)
    np.testing.assert_array_equal(opgen.from_sympy(v[step + 1] - v[step])(X), np.diff(X))


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (x + y, "`y` is neither"),
        (sp.Function("sin")(x), "`sin` cannot"),
        (sp.I * x, "not a real number"),
        (sp.Sum(x**k, (k, 0, sp.oo)), "no end"),
        (sp.Sum(x * j, (j, 0, k), (k, 0, 3)), "another index"),
    ],
)
def test_errors(expr, message):
    with pytest.raises(opgen.SpecError, match=message):
        opgen.from_sympy(expr, [x])
