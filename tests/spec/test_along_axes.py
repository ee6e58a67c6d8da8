"""The functions that work along axes, against NumPy's of the same name."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import opgen

TD = '{x: "float[t, d]"}'
QK = '{q: "float[b, i, d]", k: "float[b, j, d]"}'
SQUARE = '{a: "float[n, n]", v: "float[n]"}'
ROWS = '{x: "float[b, k]", w: "float[b]"}'
IDS = np.array([[3, 0], [1, 1], [2, 0]])


def compiled(inputs, formula, more=""):
    return opgen.compile(f"f:\n  inputs: {inputs}\n  outputs:\n    y: {formula}\n{more}").f


CASES = [
    (TD, "x * min(t, d)", [(2, 3)], lambda x: x * [[0, 0, 0], [0, 1, 1]]),
    (TD, "x[max(t - 1, 0), min(d + 1, 1)]", [(3, 2)], lambda x: x[[0, 0, 1]][:, [1, 1]]),
    ("[x]", "x[..., x.shape[-1] // 2:]", [(2, 4)], lambda x: x[:, 2:]),
    (QK, "concat((q, k), 1)", [(2, 3, 4), (2, 5, 4)], lambda q, k: np.hstack([q, k])),
    (TD, "x @ x.T", [(3, 4)], lambda x: x @ x.T),
    (TD, "2 * x.T", [(3, 4)], lambda x: 2 * x.T),
    (TD, "sum(x.T, 0) + sum(x, 1)", [(3, 4)], lambda x: 2 * x.sum(1)),
    (
        QK,
        "softmax(q @ k.mT / 2, -1) @ k",
        [(2, 3, 4), (2, 5, 4)],
        lambda q, k: special.softmax(q @ k.mT / 2, -1) @ k,
    ),
    (
        QK,
        "softmax(sum(q * k.transpose(1, 2)[b, d, u], d))",
        [(2, 3, 4), (2, 5, 4)],
        lambda q, k: special.softmax(q @ k.mT, -1),
    ),
    (SQUARE, "v + a @ v - v @ a @ a", [(3, 3), (3,)], lambda a, v: v + a @ v - v @ a @ a),
    (SQUARE, "a[i, j] - a[j, i] * (v @ v)", [(3, 3), (3,)], lambda a, v: a - a.T * (v @ v)),
    (SQUARE, 'einsum("ii,j->j", a, v)', [(3, 3), (3,)], lambda a, v: np.trace(a) * v),
    (QK, 'einsum("...id,...jd->...ji", q, k)', [(2, 3, 4), (2, 5, 4)], lambda q, k: k @ q.mT),
    ("[a, b]", 'np.einsum("ik,kj", a, b)', [(2, 3), (3, 4)], np.matmul),
    (
        ROWS,
        "x * w[:, None] - sum(x, 1)[:, None]",
        [(3, 4), (3,)],
        lambda x, w: x * w[:, None] - x.sum(1)[:, None],
    ),
    (
        QK,
        "sum((q[:, :, None] - k[:, None])**2, -1)",
        [(2, 3, 4), (2, 5, 4)],
        lambda q, k: ((q[:, :, None] - k[:, None]) ** 2).sum(-1),
    ),
    ("[x]", "sum(x[..., 0], -1)", [(2, 3, 4)], lambda x: x[..., 0].sum(-1)),
    ("[a, b]", "stack((a, b, a), 1)", [(2, 4), (2, 4)], lambda a, b: np.stack((a, b, a), 1)),
    ("[x]", "x * stack((x[..., 1], -x[..., 0]), -1)", [(3, 2)], lambda x: x * x[:, ::-1] * [1, -1]),
    (
        "{x: float, t: int}",
        "take_along_axis(x, t, -1)",
        [(3, 4), IDS],
        lambda x, t: np.take_along_axis(x, t, -1),
    ),
    (
        '{x: "float[b, v]", t: "int[b, k]"}',
        "x.gather(1, t)",
        [(3, 4), IDS],
        lambda x, t: np.take_along_axis(x, t, -1),
    ),
    (TD, "x[argmax(x, t), d] + argmin(x, 0)", [(3, 4)], lambda x: x.max(0) + x.argmin(0)),
    ("[x]", "x * one_hot(argmax(x, -1), -1)", [(3, 4)], lambda x: x * np.eye(4)[x.argmax(-1)]),
    (
        "[x]",
        "cumprod(x, 0) + cummax(x, -1)",
        [(3, 4)],
        lambda x: np.cumprod(x, 0) + np.maximum.accumulate(x, -1),
    ),
    (TD, "cumprod(x[1:], t)", [(4, 2)], lambda x: np.cumprod(x[1:], 0)),
    ("[x, w]", "w * cumprod(x, 0)", [(1, 4), (3, 4)], lambda x, w: w * x),
    ("[x, w]", "lerp(x, sinc(3 * x), w)", [(9,), (9,)], lambda x, w: x + w * (np.sinc(3 * x) - x)),
]


@pytest.mark.parametrize(
    ("inputs", "formula", "shapes", "reference"), CASES, ids=[c[1] for c in CASES]
)
def test_values_and_gradients(agrees, inputs, formula, shapes, reference):
    agrees(compiled(inputs, formula, "  stabilize: false"), reference, shapes)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_cumprod_along_a_param_has_exact_gradients_at_zeros(backend):
    op = compiled("[x]", "cumprod(x, axis)", "  params: {axis: axis}")
    with opgen.config(backend=backend):
        y, pullback = op.vjp(np.array([[2.0, 0, 3, 0]]).T, 0)
        assert_array_equal(y.T, [[2, 0, 0, 0]])
        assert_array_equal(pullback(np.ones((4, 1)))[0].T, [[1, 8, 0, 0]])


def test_argmax_and_cummax_treat_ties_and_nans_as_numpy_does():
    x = np.array([[1, 3, 3, 2], [1, np.nan, 5, np.nan], [-np.inf] * 4], np.float32)
    assert_array_equal(compiled("[x]", "argmax(x, -1)")(x), x.argmax(-1), strict=True)
    assert_array_equal(compiled("[x]", "cummax(x, -1)")(x), np.maximum.accumulate(x, -1))


def test_special_functions_keep_their_digits():

    with opgen.config(backend="numpy"), mpmath.workprec(200):
        x = np.array([0, 1e-9, 0.4, 1 + 2**-40, -7, 1e6 + 0.5])
        y, pullback = compiled("[x]", "sinc(x)").vjp(x)
        assert_allclose(y, [float(mpmath.sincpi(at)) for at in x], 1e-15)
        assert_allclose(pullback(np.ones(6))[0][:2], [0, -(np.pi**2) / 3e9], 1e-14)
        p = np.array([0, 1e-300, 0.5 + 2**-40, 1 - 2**-50, 1])
        assert_allclose(compiled("[p]", "logit(p)")(p), special.logit(p), 1e-15)
        a, b = np.array([[0.5, 3, 21, 1e12, 2, 1e9], [0.5, 40, 21, 1.5, 1e7, 1e9]])
        exact = [float(mpmath.log(mpmath.beta(*at))) for at in zip(a, b, strict=True)]
        assert_allclose(
            compiled("[a, b]", "betaln(a, b)", "  stabilize: false")(a, b), exact, 2e-14
        )


def test_betaln_keeps_its_digits_at_negative_arguments():
    op = compiled("[a, b]", "betaln(a, b)", "  stabilize: false")
    a, b = np.array([-2.25, -1.75, 3.5]), np.array([2e7, -(2.0**-22), -(2.0**-22)])
    with opgen.config(backend="numpy"), mpmath.workprec(200):
        y, pullback = op.vjp(a, b)
        points = [tuple(map(mpmath.mpf, at)) for at in zip(a, b, strict=True)]
        assert_allclose(y, [float(mpmath.log(abs(mpmath.beta(*at)))) for at in points], 2e-14)
        slopes = [float(mpmath.psi(0, p) - mpmath.psi(0, p + q)) for p, q in points]
        assert_allclose(pullback(np.ones(3))[0], slopes, 1e-14)


def test_the_derivatives_of_betaln():
    op, one = compiled("[a, b]", "betaln(a, b)", "  stabilize: false"), np.ones(2)
    a, b = np.array([0.5, 1e12]), np.array([2.5, 1.0])
    with opgen.config(backend="numpy"):
        assert_allclose(op.vjp(a, b)[1](one)[0], [special.psi(0.5) - special.psi(3), -1e-12], 1e-14)
        by_a, by_b = op.hvp([a, b], one, [None, one])
    assert_allclose(by_a, -special.polygamma(1, a + b))
    assert_allclose(by_b, special.polygamma(1, b) + by_a)


@pytest.mark.parametrize(
    ("inputs", "formula", "message"),
    [
        ('{a: "float[i, j]"}', "a + a.T", r"\[i, j\] and \[j, i\] line up in one way by name"),
        ('{x: "float[i]"}', "x[:, None] - x", r"\[i, None\] and \[i\] line up in one way by name"),
        ('{x: "float[b, c]", w: "float[c, k]"}', "x + x @ w", "in another by position"),
        ('{x: "float[i]"}', "x[:, None]", "an output cannot keep an axis from `None`"),
        (SQUARE, "v + sum(a * v, n)", "one operand has the first axis `n`"),
        ("[x]", "x[None, ...]", "with no named axes, `None` needs"),
        (TD, 'einsum("i,i", x, x)', "more axes than letters"),
        (TD, 'einsum("ij->k", x)', "the result's `k`"),
        ('{x: "float[b, v]", t: "int[n, k]"}', "gather(x, 1, t)", r"need the axes \[b, any\]"),
    ],
)
def test_what_numpy_would_read_otherwise_is_refused(inputs, formula, message):
    with pytest.raises(opgen.SpecError, match=message):
        compiled(inputs, formula)


def test_only_close_names_are_suggested(error_of, spec):
    assert "Did you mean `sin`" in error_of(spec("sni(x)"))
    assert "Did you mean" not in error_of(spec("unfold(x) + tensordot(x)"))
