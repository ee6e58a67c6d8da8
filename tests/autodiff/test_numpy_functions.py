"""Each rule against NumPy's own function: its value, and two orders of finite differences."""

import numpy as np
import pytest

import opgen
from opgen import ops
from opgen.autodiff.functions import dot, reshape

ROWS = np.array([2, 0, 2, 2])
MASK = np.arange(12).reshape(3, 4) % 3 == 0

# `a` has shape (3, 4) and `v` has shape (4,).
EXPRESSIONS = """
+a; abs(a); a // v; a % v; 2 % v; divmod(a, v)[1]; 2**a; a**2; a**-1; a * [1, 2, 3, 4]; ROWS - a
np.cbrt(a); np.fmod(a, v); np.fmax(a, v); np.fmin(a, v); np.copysign(a, v); np.heaviside(a, v)
np.sign(a) * a; np.floor(a) * a; np.ceil(a) * a; np.trunc(a) * a; np.rint(a) * a; a.round(1) * a
np.degrees(a); np.float_power(abs(a), v); np.ldexp(a, ROWS); np.modf(3 * a)[0]
np.where(MASK, a, 2); np.where(a, v, a); np.where(ROWS, ROWS, a); np.where(a, 1, 2) * a
a[np.where(a)]; a.clip(-0.5, 0.5); np.clip(a, None, v); np.clip(MASK, v, 3); a.clip(min=0)
a.copy(); np.copy(a); a.real; a.imag + a; a.conj(); np.full_like(a, v[0]); a.astype(complex).imag
np.angle(a + 1j * v); abs(a + 1j * v); np.var(a + 1j * v); np.vdot(v * 1j, a[0] + 2j).real
a.sum(); a.sum(0); np.sum(a, (0, -1), keepdims=True); a.sum(()); a.mean(-1); a.prod(0)
a[0, 0].sum()
a.max(); np.amax(a, 1); a.min(axis=0, keepdims=True); a.var(); a.var(1, ddof=1); np.std(a, (0, 1))
np.linalg.norm(a); np.linalg.norm(a, "fro"); np.linalg.norm(a, 1, 0); np.linalg.norm(v, 3)
np.linalg.norm(a, np.inf, 1, True); np.linalg.norm(v, -np.inf); a.cumsum(); np.cumsum(a, -1)
a.trace(1); np.diff(a, 2); np.diff(a, axis=0); a[:0].sum(0); np.average(a, 1)
np.average(a, 1, v**2)
a.T; a.mT; a.transpose(); a.transpose(1, 0); np.transpose(a[None], (-1, 0, 1)); a.swapaxes(0, -1)
np.moveaxis(a.reshape(3, 2, 2), 0, -1); np.rollaxis(a.reshape(3, 2, 2), 2); a.reshape(2, -1)
a.reshape((4, 3), order="F"); a.T.reshape(12, order="A"); a.ravel("F"); a.flatten(); a[:1].squeeze()
np.expand_dims(a, (0, 2)); np.atleast_2d(v); np.atleast_3d(a, 1.0)[0]; np.broadcast_to(v, (2, 1, 4))
np.broadcast_to(a[:, :1], (3, 0)); np.broadcast_arrays(a, v)[1]; np.broadcast_to(v, (1, 4))
a[1]; a[1, 2]; a[::-2, None, 1:]; a[ROWS]; a[ROWS, ROWS]; a[:, [1, 1, -1]]; a[MASK]; a[a > 0]; a[[]]
a[..., ROWS[:, None]]; a[True]; a[(0, 0), (1, 1)]; a[MASK[:, 0], 1:]; a[0] + a[:, 1].sum() + a
a.take(ROWS, 1); np.take_along_axis(a, a.argsort(), 1); a.repeat(2, 0); np.tile(v, (2, 2))
np.roll(a, 1); a.diagonal(); np.delete(a, 1, 0); np.flip(a); np.flip(a, -1); np.sort(a)
np.sort(a, None); np.diag(v, 1); np.diag(a); np.tril(a); np.triu(v, 1); sum(a); max(v)
np.concatenate([a, MASK, a[:0]]); np.concatenate((a, v), None); np.concatenate(a); np.hstack([a, a])
np.stack([v, ROWS, v], -1); np.stack([v[0], 1.0]); np.hstack([v, 1]); np.vstack([a, v])
np.column_stack([a.T, v]); np.append(v, a); np.split(a, 2, 1)[1]; np.split(v, [3, 1])[2]
np.array_split(v, 3)[0]; np.split(v, [9])[1]; a @ v; v @ a.T; MASK @ v; a.dot(ROWS); np.dot(2, v)
a[:, :0] @ a.T[:0]; np.outer(a, v); np.inner(a, a); np.tensordot(a, a); np.tensordot(a, a, (0, 0))
np.cross(a[:, :3], v[1:])
np.tensordot(v, a, 0); np.add.reduce(a); np.add.reduce(a, axis=1); np.multiply.outer(a, v)
np.maximum.reduce(a, axis=None); np.nan_to_num(a); np.pad(a, 1); np.pad(a, ((0, 2), (1, 0)), "edge")
np.pad(v, 2, constant_values=3); np.sum(a=a); np.sum(a, None, None, None, True); np.sum(a, out=None)
reshape(a, (2, 6), order="F"); dot(a, v); ops.where(MASK, a, v); ops.softmax(a * v, axis=0)
"""
CASES = [text.strip() for text in EXPRESSIONS.strip().replace("\n", ";").split(";")]


def function_of(text, rows=ROWS, mask=MASK):
    names = {"np": np, "ops": ops, "dot": dot, "reshape": reshape, "ROWS": rows, "MASK": mask}
    return eval(f"lambda a, v: {text}", names)


def along(function, point, direction):
    step = 1e-6
    ahead, behind = (
        function(*(x + h * d for x, d in zip(point, direction, strict=True))) for h in (step, -step)
    )
    return (ahead - behind) / (2 * step)


def inner(arrays, direction):
    return sum(np.sum(x * d) for x, d in zip(arrays, direction, strict=True))


@pytest.mark.parametrize("text", CASES)
def test_value_and_two_derivatives(text):
    rng = np.random.default_rng(0)
    point, first, second = ([rng.normal(size=s) for s in [(3, 4), 4]] for _ in range(3))
    function = function_of(text)
    expected, (actual, _) = function(*point), opgen.vjp(function, *point)
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-15, strict=True)

    weights = rng.normal(size=expected.shape)

    def loss(*arrays):
        return np.sum(weights * np.sin(function(*arrays) / 4))

    def slope(*arrays):
        return inner(opgen.grad(loss, (0, 1))(*arrays), first)

    assert slope(*point) == pytest.approx(along(loss, point, first), rel=1e-6, abs=1e-8)
    curvature = inner(opgen.grad(slope, (0, 1))(*point), second)
    assert curvature == pytest.approx(along(slope, point, second), rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("text", CASES)
def test_arrays_stay_on_their_device(text, cupy):
    device = cupy.asarray
    rng = np.random.default_rng(0)
    point = [rng.normal(size=shape) for shape in [(3, 4), 4]]

    def second(function, a, v):
        first = opgen.grad(lambda a, v: np.sin(function(a, v)).sum())
        return opgen.grad(lambda a, v: (first(a, v) * v).sum(), (0, 1))(a, v)

    actual = second(function_of(text, device(ROWS), device(MASK)), *map(device, point))
    for gradient, expected in zip(actual, second(function_of(text), *point), strict=True):
        np.testing.assert_allclose(gradient.get(), expected, rtol=1e-12, atol=1e-14)


CONSTANTS = [2, 2.5, True, 1j, np.float64(2), np.float32(2), np.int64(2), [1, 2]]
CONSTANTS += [np.array([1, 2], dtype) for dtype in (bool, "i1", "i8", "u4", "f2", "f4", ">f8")]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("constant", CONSTANTS, ids=repr)
def test_promotion_is_numpys(dtype, constant):
    x = np.array([0.5, 1.5], dtype)
    for function, slope in [
        (lambda x: constant * x, constant),
        (lambda x: np.subtract(constant, x), -1),
        (lambda x: np.where([True, False], x, constant), [1, 0]),
        (lambda x: np.dot(x, constant), constant),
    ]:
        y, pullback = opgen.vjp(function, x)
        np.testing.assert_array_equal(y, function(x), strict=True)
        slope = np.broadcast_to(slope if dtype == "c8" else np.real(slope), 2).astype(dtype)
        for _ in range(2):
            np.testing.assert_array_equal(pullback(np.ones_like(y))[0], slope, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_narrow_floats_and_astype(backend):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    for dtype in (np.float16, bfloat16):
        x = np.array([0.5, -1], dtype)
        with opgen.config(backend=backend):
            g = opgen.grad(lambda x: np.exp(x).astype(np.float64).sum())(x)
        np.testing.assert_array_equal(g, np.exp([0.5, -1]).astype(dtype), strict=True)


def test_queries_give_plain_results():
    x = np.array([[1.0, -2.0], [3.0, 0.0]])

    def queries(x):
        found = [x > 0, x == x, x.argmax(), np.isnan(x), np.zeros_like(x), np.ones(2) >= x]
        return [*found, x.astype(int), np.shape(x), np.allclose(x, x), len(x), f"{x[0, 0]:.1f}"]

    def function(x):
        np.testing.assert_equal(queries(x), expected)
        return x.sum()

    expected = queries(x)
    opgen.grad(function)(x)


def test_kinks_and_branches_not_taken():
    x = np.array([0.0, 4.0])
    assert opgen.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(x).tolist() == [0, 0.25]
    assert opgen.grad(np.linalg.norm)(0 * x).tolist() == [0, 0]
    assert opgen.grad(np.std)(0 * x).tolist() == [0, 0]
    assert opgen.grad(np.max)(0 * x).tolist() == [0.5, 0.5]
    assert opgen.grad(abs)(0j) == 0
    # The exponent is a constant, so the logarithm of the negative base must stay out.
    assert opgen.grad(opgen.grad(opgen.grad(lambda x: x**4)))(-1.0) == -24
    assert opgen.grad(opgen.grad(lambda x: x**1))(0.0) == 0


def test_reshape_and_dot_act_as_ops():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(3, dtype=np.float32)
    y, pullback = dot.vjp(a, b)
    ga, gb = pullback(np.ones(2))
    assert (y.tolist(), ga.tolist(), gb.tolist()) == ([5, 14], [[0, 1, 2]] * 2, [3, 5, 7])
    assert gb.dtype == np.float32
    assert dot.vjp(a, b, wrt="b")[1](np.ones(2))[0] is None
    assert dot.jvp((a, b), (None, np.ones(3)))[1].tolist() == [3, 12]
    y, pullback = reshape.vjp(a, (3, 2), order="F")
    np.testing.assert_array_equal(pullback(y)[0], a)
    y, dy = reshape.jvp((a.T,), (a.T.copy("C"),), 6, order="A")
    np.testing.assert_array_equal(y, dy)
    with pytest.raises(TypeError, match="dot: b must be a float array"):
        dot(a, np.arange(3))
    with pytest.raises(ValueError, match="dot: shapes"):
        dot(a, a)
    with pytest.raises(ValueError, match="reshape: cannot"):
        reshape(a, 5)
    with pytest.raises(ValueError, match="wrt names 'c'"):
        dot.vjp(a, b, wrt="c")
