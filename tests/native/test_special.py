"""The rarer special functions on every back end, their exact forms, and `diff`."""

import functools
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.graph.exact import evaluate_primitive
from opgen.runtime import special
from opgen.runtime.engines import BackendUnavailable
from opgen.testing import backends, cuda

inf, nan = np.inf, np.nan
RNG = np.random.default_rng(0)


def spread(low, high, count=24):
    return 10 ** RNG.uniform(low, high, count)


def both_signs(x):
    return x * RNG.choice([-1, 1], len(x))


UNIT = np.concatenate([RNG.uniform(0, 1, 32), spread(-30, 0, 12), 1 - spread(-7, 0, 12)])
LINE = both_signs(np.concatenate([RNG.uniform(0, 32, 24), spread(-1, 0.6), spread(-9, 9, 8)]))
POSITIVE = np.abs(LINE)

# Each formula, with mpmath's own function and where to compare them.
CASES = {
    "erfinv(x)": (mp.erfinv, both_signs(UNIT)),
    "erfcinv(x)": (lambda x: mp.erfinv(1 - x), UNIT * RNG.choice([1, 2], len(UNIT))),
    "ndtri(x)": (lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1), UNIT),
    "ndtr(x)": (mp.ncdf, LINE.clip(-12, 12)),
    "log_ndtr(x)": (lambda x: mp.log(mp.ncdf(x)), LINE.clip(None, 12)),
    "erfcx(x)": (lambda x: mp.exp(x * x) * mp.erfc(x), LINE.clip(-8, None)),
    "zeta(2.5, x)": (lambda x: mp.zeta(2.5, x), POSITIVE),
    "zeta(1 + x, 0.75)": (lambda x: mp.zeta(1 + x, 0.75), np.ceil(POSITIVE.clip(0, 99) * 64) / 64),
    "polygamma(2, x)": (lambda x: mp.psi(2, x), LINE.clip(-30.3, None)),
    "i0(x)": (lambda x: mp.besseli(0, x), LINE.clip(-80, 80)),
    "i1(x)": (lambda x: mp.besseli(1, x), LINE.clip(-80, 80)),
    "i0e(x)": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), LINE),
    "i1e(x)": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), LINE),
}


@pytest.fixture(params=["numpy", "native", "cuda"])
def any_backend(request):
    try:
        name = cuda.host_backend() if request.param == "cuda" else request.param
    except BackendUnavailable as error:
        pytest.skip(str(error))
    with opgen.config(backend=name):
        yield


@pytest.fixture(scope="module")
def every_function(make_op):
    """One op, so one kernel: each formula on an input of its own, with two derivatives."""
    outputs = [
        f"  y{i}_{order}: {text if order == 0 else f'diff({text}, x, {order})'}".replace(
            "(x", f"(x{i}"
        ).replace(" x", f" x{i}")
        for i, text in enumerate(CASES)
        for order in range(3)
    ]
    inputs = ", ".join(f"x{i}" for i in range(len(CASES)))
    return make_op("\n".join([f"inputs: [{inputs}]", "stabilize: false", "outputs:", *outputs]))


def points_of(text):
    return CASES[text][1].astype(np.float32)


@functools.cache
def truth(text):
    """Derivatives 0 to 3 at each point, by differences."""
    function, rows = CASES[text][0], []
    with mp.workprec(420):
        for x in map(mp.mpf, points_of(text).tolist()):
            h = mp.ldexp(x, -56)
            a, b, c, d = (function(x + k * h) for k in (-1, 0, 1, 2))
            rows.append(
                [b, (c - a) / 2 / h, (a - 2 * b + c) / h**2, (d - 3 * c + 3 * b - a) / h**3]
            )
    return np.array(rows, float).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_and_two_derivatives(every_function, any_backend, dtype):
    found = iter(every_function(*(points_of(text).astype(dtype) for text in CASES)))
    limits, failures = np.finfo(dtype), []
    for text in CASES:
        x, exact = points_of(text), truth(text)
        for order, allowed in enumerate([4, 8, 16]):
            # As `opgen check` counts: ULP, over the condition number where that exceeds 1.
            scale = np.maximum(abs(exact[order]), abs(x * exact[order + 1])) * limits.eps
            error = abs(next(found) - exact[order]) / np.maximum(scale, limits.tiny)
            error[abs(exact[order]) > limits.max] = 0
            if not error.max() <= allowed:
                failures.append((text, order, x[error.argmax()], error.max()))
    assert not failures


def test_poles_ends_and_nan_are_scipys(every_function, any_backend):
    x = np.array([nan, -inf, inf, 0, -1, 1, 2, 3, 1e-310, 1e300])
    values = dict(zip(CASES, every_function(*[x] * len(CASES))[::3], strict=True))
    for text in CASES:
        if not text.startswith(("zeta", "polygamma", "i0(", "i1(")):
            expected = getattr(scipy.special, text.removesuffix("(x)"))(x)
            assert_allclose(values[text], expected, 1e-13, 1e-320, err_msg=text)
    assert_array_equal(values["i0(x)"][:4], [nan, inf, inf, 1])
    assert_array_equal(values["i1(x)"][:4], [nan, -inf, inf, 0])
    assert_array_equal(values["zeta(2.5, x)"][:5], [nan, nan, 0, inf, inf])
    assert_array_equal(values["zeta(1 + x, 0.75)"][:5], [nan, nan, inf, inf, nan])
    assert_array_equal(values["polygamma(2, x)"][:5], [nan, nan, 0, -inf, nan])


def test_nvrtc_compiles_every_function(formula):
    op = formula(" + ".join(CASES) + " + diff(erfcx(x) + zeta(x, x), x)", stabilize=False)
    recorder = backends.recorder()
    recorder.launches.clear()
    with opgen.config(backend=backends.DRY_RUN):
        op(np.ones(4, np.float32))
    assert recorder.launches
    try:
        cuda.compile_with_nvrtc(list(recorder.launches.values()))
    except BackendUnavailable as error:
        pytest.skip(str(error))


def test_the_slope_of_erfcx_takes_complex_numbers(formula):
    z, op = np.array([0.25 + 1j, 2 - 1j, -1 + 0.5j]), formula("erfcx(x)", stabilize=False)
    with opgen.config(backend="numpy"):
        _, slope = op.jvp((z,), (np.ones_like(z),))
    assert_allclose(slope, 2 * z * scipy.special.erfcx(z) - 2 / np.sqrt(np.pi), 1e-12)


def test_polygamma_takes_an_array_of_orders(make_op, any_backend):
    op = make_op("inputs: {n: int, x: float}\nstabilize: false\noutputs:\n  y: polygamma(n, x)")
    n = np.array([0, 1, 4, 5, 100, 171, 1000, 3])
    x = np.array([2.5, -0.25, 3, 1e61, 2000, 70, 400, -7.5])
    with mp.workprec(400):
        expected = [float(mp.psi(int(k), v)) for k, v in zip(n, x, strict=True)]
    assert_allclose(op(n, x), expected, 1e-12)
    # None of these may take a step for each unit of n or x.
    far = op(np.array([-1, 2**40, 1]), np.array([1, 1, -1e15 - 0.5]))
    assert_allclose(far, [nan, -inf, np.pi**2])


def exact(name, *args, bits=200):
    with mp.workprec(bits):
        return evaluate_primitive(name, *map(mp.mpf, args))


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("erfinv", [-0.3], lambda: mp.erfinv(-0.3)),
        ("erfcinv", [1e-40], lambda: mp.erfinv(1 - mp.mpf(1e-40))),
        ("log_ndtr", [-30], lambda: mp.log(mp.ncdf(-30))),
        ("log_ndtr", [9], lambda: mp.log(mp.ncdf(9))),
        ("zeta", [1e-9, 3.5], lambda: mp.zeta(3.5, 1e-9)),
        ("zeta_derivative", [2.25, 1.5, 2], lambda: mp.zeta(1.5, 2.25, 2)),
        ("zeta", [3, 90], lambda: mp.zeta(90, 3)),
        ("polygamma", [-4.75, 2], lambda: mp.psi(2, -4.75)),
        ("polygamma", [-1e15 - 0.5, 1], lambda: mp.pi**2 - mp.psi(1, 1e15 + 1.5)),
        ("erfcx_derivative", [5, 3], lambda: mp.diff(CASES["erfcx(x)"][0], 5, 3)),
        ("erfcx_derivative", [50, 3], lambda: mp.diff(CASES["erfcx(x)"][0], 50, 3)),
        ("i0_derivative", [-500, 3], lambda: mp.besseli(0, -500, derivative=3)),
        ("i0e_derivative", [7, 3], lambda: mp.diff(CASES["i0e(x)"][0], 7, 3)),
        ("i1e_derivative", [900, 2], lambda: mp.diff(CASES["i1e(x)"][0], 900, 2)),
    ],
)
def test_exact_forms_have_every_bit(name, args, expected):
    with mp.workprec(400):
        assert abs(exact(name, *args) / expected() - 1) < mp.ldexp(1, -196)


@pytest.mark.parametrize("x", ["1e-4000", "1e300", "-1e300", "1e4000"])
def test_exact_forms_end_at_extreme_arguments(x):
    orders = {"erfinv": [], "erfcinv": [], "log_ndtr": [], "log_ndtr_slope": [], "zeta": [2.5]}
    orders |= {f"{name}_derivative": [1] for name in ("erfcx", "i0", "i0e", "i1e")}
    for name, rest in orders.items():
        coarse, fine = (exact(name, mp.mpf(x), *rest, bits=bits) for bits in (100, 1200))
        assert_allclose(float(coarse), float(fine), 1e-15, err_msg=name)


@pytest.mark.parametrize("name", ["erfinv", "erfcinv", "digamma"])
def test_without_scipy(name, monkeypatch):
    x = np.array([nan, -1, -0.7, 0, 1e-300, 0.2, 0.9, 1, 1.9, 2, 3])
    expected = getattr(scipy.special, name)(x)
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    with np.errstate(all="ignore"):
        assert_allclose(special._implementation.__wrapped__(name)(x), expected, 1e-14)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("diff(sin(x * w), x)", lambda x, w: w * np.cos(x * w)),
        ("diff(x**3 * w**2, x, 2, w)", lambda x, w: 12 * x * w),
        ("diff(softplus(x), x) + diff(w, x)", lambda x, w: scipy.special.expit(x)),
        ("diff(sqrt(relu(x)), x) * w", lambda x, w: [0, 0, w[2] / 4]),
        ("diff(x * stop_gradient(x) * sum(w), x)", lambda x, w: x * w.sum()),
    ],
)
def test_diff(formula, text, expected):
    x, w = np.array([-1.5, 0, 4]), np.array([2, 0.5, 3])
    with opgen.config(backend="numpy"):
        assert_allclose(formula(text, "x, w", stabilize=False)(x, w), expected(x, w))


def test_the_result_of_diff_has_gradients(formula):
    x = np.array([-1.5, 0, 4])
    with opgen.config(backend="numpy"):
        _, pullback = formula("diff(sin(x), x)", stabilize=False).vjp(x)
        assert_allclose(pullback(np.ones(3))[0], -np.sin(x))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("diff(x)", "a formula and a variable"),
        ("diff(x**2, x + 1)", "by a float input"),
        ("diff(x, x, 9)", "from 1 to 8"),
        ("diff(x / sum(x), x)", "goes through `sum`"),
        ("diff(round_ste(x), x)", "an op with `backward`"),
        ("diff(diff(tan(tan(x)) / erf(x), x, 8), x, 8)", "at most 2,000 terms"),
    ],
)
def test_what_diff_refuses(formula, text, message):
    with pytest.raises(opgen.SpecError, match=message):
        formula(text)
