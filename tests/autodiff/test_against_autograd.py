"""Seeded random programs, to third order, against the autograd package."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import opgen

autograd = pytest.importorskip("autograd")
anp = pytest.importorskip("autograd.numpy")


def inside(xp, x):
    return 0.8 * xp.tanh(x)


def positive(xp, x):
    return 1.5 + xp.sin(x)


def of(name, domain=lambda xp, x: x):
    return lambda xp, x: getattr(xp, name)(domain(xp, x))


HOLOMORPHIC = {
    **{n: of(n) for n in ("negative", "sin", "cos", "tanh", "square", "arctan", "arcsinh")},
    **{n: of(n, inside) for n in ("exp", "sinh", "cosh", "tan", "arcsin", "arccos", "arctanh")},
    **{n: of(n, inside) for n in ("exp2", "expm1", "log1p")},
    **{n: of(n, positive) for n in ("log", "log2", "log10", "sqrt", "reciprocal")},
    "arccosh": lambda xp, x: xp.arccosh(1 + positive(xp, x)),
    "cube": lambda xp, x: inside(xp, x) ** 3,
    "constants": lambda xp, x: 2 - x / 3,
}
UNARY = HOLOMORPHIC | {
    **{n: of(n) for n in ("abs", "fabs", "deg2rad", "radians")},
    "rad2deg": lambda xp, x: xp.rad2deg(x) / 50,
    "mask": lambda xp, x: x * (x > 0.1),
}
HOLOMORPHIC_BINARY = {
    "add": lambda xp, a, b: a + b,
    "subtract": lambda xp, a, b: xp.subtract(a, b),
    "multiply": lambda xp, a, b: a * b,
    "divide": lambda xp, a, b: a / positive(xp, b),
    "true_divide": lambda xp, a, b: xp.true_divide(a, positive(xp, b)),
    "power": lambda xp, a, b: positive(xp, a) ** (2 + inside(xp, b)),
}
BINARY = HOLOMORPHIC_BINARY | {
    "arctan2": lambda xp, a, b: xp.arctan2(a, positive(xp, b)),
    "hypot": lambda xp, a, b: xp.hypot(a, positive(xp, b)),
    "logaddexp": lambda xp, a, b: xp.logaddexp(a, b),
    "logaddexp2": lambda xp, a, b: xp.logaddexp2(a, b),
    "maximum": lambda xp, a, b: xp.maximum(a, b + 0.01),
    "minimum": lambda xp, a, b: xp.minimum(a, b + 0.01),
    "remainder": lambda xp, a, b: (3 * a) % positive(xp, b),
    # Broadcast first, because autograd does not undo the broadcasting of `where`.
    "where": lambda xp, a, b: xp.where(a > b, a + 0 * b, 0 * a - b),
}


def rearrangement(rng, shape):
    """A random function of one array of this shape."""
    rank, size = len(shape), math.prod(shape)
    order, keepdims = str(rng.choice(["C", "F"])), bool(rng.integers(2))
    axes = tuple(map(int, rng.permutation(rank)))
    some = axes[: rng.integers(1, rank + 1)] if rank else None
    reduction = str(rng.choice(["sum", "mean", "max", "min"]))
    flat = rng.integers(size, size=3)
    choices = [
        lambda xp, x: xp.reshape(x, shape[::-1], order=order),
        lambda xp, x: xp.transpose(x, axes),
        lambda xp, x: getattr(xp, reduction)(x, axis=some, keepdims=keepdims),
        lambda xp, x: xp.ravel(x)[flat],
        lambda xp, x: xp.stack([x, x * x], axis=rank // 2),
        lambda xp, x: xp.broadcast_to(xp.expand_dims(x, 0), (2, *shape)),
    ]
    if rank:
        choices += [
            lambda xp, x: x[..., None, ::-1][-1],
            lambda xp, x: xp.concatenate([xp.sin(x), x], axis=axes[0]),
            lambda xp, x: xp.split(x, shape[axes[0]], axes[0])[-1],
        ]
    return choices[rng.integers(len(choices))]


def random_program(rng, inputs, length=9):
    """Steps are tried on the inputs, and those whose shapes do not fit are dropped."""
    values, steps = list(inputs), []
    products = [lambda xp, a, b: xp.dot(a, b) / 2, lambda xp, a, b: xp.matmul(a, b) / 2]
    while len(steps) < length:
        kind, reads = rng.integers(5), [len(values) - 1, rng.integers(len(values))]
        rng.shuffle(reads)
        if kind < 2:
            reads = reads[:1]
        table = [list(UNARY.values()), None, list(BINARY.values()), list(BINARY.values()), products]
        step = (
            rng.choice(table[kind]) if table[kind] else rearrangement(rng, values[reads[0]].shape)
        )
        try:
            value = np.asarray(step(np, *(values[i] for i in reads)))
        except ValueError:
            continue
        if value.size <= 100 and value.ndim <= 4:
            values.append(value)
            steps.append((step, reads))

    def program(xp, *arguments):
        known = list(arguments)
        for step, reads in steps:
            known.append(step(xp, *(known[i] for i in reads)))
        return sum(xp.sum(xp.sin(value)) for value in known)

    return program


def derivatives(grad, xp, function, inputs, directions):
    """The gradient, then that of its product with a direction, and so on."""
    found, scalar = [], lambda arrays: function(xp, *arrays)
    for direction in directions:
        gradient = grad(scalar)
        found += gradient(inputs)

        def scalar(arrays, gradient=gradient, direction=direction):
            pairs = zip(gradient(arrays), direction, strict=True)
            return sum(xp.sum(g * d) for g, d in pairs) + 0 * xp.sum(arrays[0])

    return found


def assert_agree(function, inputs, rng):
    directions = [[rng.normal(size=x.shape) for x in inputs] for _ in range(3)]
    ours = derivatives(opgen.grad, np, function, inputs, directions)
    theirs = derivatives(autograd.grad, anp, function, inputs, directions)
    for index, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        x = inputs[index % len(inputs)]
        assert (actual.shape, actual.dtype) == (x.shape, x.dtype)
        assert np.isfinite(expected).all()
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-10 * scale)


def broadcastable(rng, count):
    full = rng.integers(2, 4, 3)
    shapes = [np.where(rng.random(3) < 0.3, 1, full)[rng.integers(4) :] for _ in range(count)]
    return [np.asarray(rng.normal(size=shape)) for shape in shapes]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    inputs = broadcastable(rng, 3)
    assert_agree(random_program(rng, inputs), inputs, rng)


def test_native_kernels():
    rng = np.random.default_rng(0)
    with opgen.config(backend="native"):
        inputs = [rng.normal(size=(2, 3)), rng.normal(size=3)]
        assert_agree(lambda xp, a, b: xp.sum(xp.tanh(a * b)), inputs, rng)


@pytest.mark.parametrize("name", UNARY | BINARY)
def test_each_elementwise_function(name):
    rng, function = np.random.default_rng(1), (UNARY | BINARY)[name]
    inputs = [rng.normal(size=shape) for shape in [(2, 1, 3), (4, 1)][: 1 + (name in BINARY)]]
    assert_agree(lambda xp, *xs: xp.sum(xp.sin(function(xp, *xs))), inputs, rng)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(range(5), repeat=2)))
def test_dot_of_every_pair_of_ranks(left, right):
    rng = np.random.default_rng(2)
    shapes = [(2, 1, 4, 3)[4 - left :], (3,) if right == 1 else (1, 2, 3, 5)[4 - right :]]
    inputs = [np.asarray(rng.normal(size=shape)) for shape in shapes]
    assert_agree(lambda xp, a, b: xp.sum(xp.sin(xp.dot(a, b))), inputs, rng)
    if left and right:
        assert_agree(lambda xp, a, b: xp.sum(xp.sin(a @ b)), inputs, rng)


def complex_normal(rng, shape):
    return 0.4 * (rng.normal(size=shape) + 1j * rng.normal(size=shape))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning:autograd")
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sinh", "cosh", *HOLOMORPHIC_BINARY])
def test_complex_inputs_and_real_ones_beside_them(name):
    rng, function = np.random.default_rng(3), (UNARY | BINARY)[name]

    def loss(xp, z, x):
        w = function(xp, z, x) if name in BINARY else function(xp, z * x)
        return xp.sum(xp.abs(xp.dot(w, x) + 1j) + xp.imag(xp.conj(w[:, 0]) * z[:, 0]))

    def grad(function):
        return opgen.grad(lambda arrays: np.real(function(arrays)))

    inputs = [complex_normal(rng, (2, 1)), rng.normal(size=3)]
    directions = [[rng.normal(size=x.shape) for x in inputs] for _ in range(3)]
    ours = derivatives(grad, np, loss, inputs, directions)
    theirs = derivatives(
        lambda f: autograd.grad(lambda arrays: anp.real(f(arrays))), anp, loss, inputs, directions
    )
    for actual, expected, x in zip(ours, theirs, itertools.cycle(inputs)):
        assert actual.dtype == x.dtype
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_holomorphic_derivatives(name):
    z, function = np.array(0.3 - 0.4j), HOLOMORPHIC[name]
    actual = opgen.grad(lambda z: function(np, z), holomorphic=True)(z)
    expected = autograd.holomorphic_grad(lambda z: function(anp, z))(z)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


# autograd is wrong in the next three, so they have other references.


@pytest.mark.parametrize("path", ["xp", "px", "xxp", "xpx", "pxp"])
def test_mixed_derivatives_of_a_power_at_exponent_zero(path):
    function = np.power
    for name in path:
        function = opgen.grad(function, "xp".index(name))
    expected = mpmath.diff(lambda x, p: x**p, (1.5, 0), (path.count("x"), path.count("p")))
    assert function(1.5, 0.0) == pytest.approx(float(expected), rel=1e-12)


def test_where_with_broadcast_inputs():
    condition = np.array([[True, False, True], [True, False, False]])
    gx, gy = opgen.grad(lambda x, y: np.where(condition, x, y).sum(), (0, 1))(np.ones(3), 1.0)
    assert (gx.tolist(), gy.tolist()) == ([2, 0, 1], 3)


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", "CF")
def test_reshape_in_the_order_of_memory(layout, transposed, strided):
    x = np.arange(12.0).reshape(4, 3).copy(layout)[:: 1 + strided]

    def function(x):
        return np.reshape(x.T if transposed else x, (2, -1), order="A")

    y, pullback = opgen.vjp(function, x)
    np.testing.assert_array_equal(y, function(x))
    # The gradient of a permutation is its inverse, whatever the cotangent's layout.
    for cotangent in (y.copy("C"), y.copy("F")):
        np.testing.assert_array_equal(pullback(cotangent)[0], x)
