"""Formulas with reductions, guards and special functions, against mpmath, on every back end."""

import functools
import warnings

import mpmath
import numpy as np
import pytest
from mpmath import exp, fprod, fsum, log, loggamma, sqrt

import opgen
from opgen import ops
from opgen.compiler import AccuracyWarning
from opgen.derive.fences import with_sums_shared
from opgen.graph.custom import is_fence
from opgen.graph.node import apply
from opgen.graph.node import array as leaf
from opgen.graph.walk import topological
from opgen.runtime import special
from opgen.testing import Checks

TOLERANCES = {"float32": 2e-5, "float64": 1e-11}


@functools.cache
def compiled(formula, inputs, extra="", fixed=""):
    """A name in capitals is `const`. An input is a row if the formula names the axis k."""
    kind = "float[..., k]" if ", k)" in formula else "float"
    listed = (f'{n}: {{type: "{kind}", const: {str(n.isupper()).lower()}}}' for n in inputs.split())
    listed = [*listed, *(f'{name}: "float[...]"' for name in fixed.split())]
    text = f'f: {{inputs: {{{", ".join(listed)}}}, outputs: {{y: "{formula}"}}, {extra}}}'
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return opgen.compile(text).f


@pytest.fixture(params=["numpy", "native", "cupy"])
def run(request):
    xp = request.getfixturevalue("cupy") if request.param == "cupy" else np

    def run(op, arrays, seed=1):
        with opgen.config(backend=request.param):
            y, pullback = op.vjp(*map(xp.asarray, arrays))
            found = [y, *pullback(xp.asarray(np.broadcast_to(seed, y.shape).astype(y.dtype)))]
        return [x.get() if hasattr(x, "get") else x for x in found]

    run.on_device = xp is not np
    return run


def exactly(function, arrays):
    """The value, and the gradients of its sum. A singular point is approached from beside."""
    with mpmath.workprec(3000):
        step, point = mpmath.mpf(2) ** -1200, []
        for array in arrays:
            beside = [mpmath.mpf(float(x)) or mpmath.mpf(2) ** -1100 for x in array.ravel()]
            point.append(np.array(beside, object).reshape(array.shape))

        def at(point):
            return np.array(function(*(x[()] for x in point)), object)

        value, gradients = at(point), []
        for array in point:
            gradients.append(np.zeros(array.shape))
            for index in np.ndindex(array.shape):
                array[index] += step
                gradients[-1][index] = np.sum(at(point) - value) / step
                array[index] -= step
        return [value.astype(float), *gradients]


def assert_right(found, expected, dtype):
    for actual, exact in zip(found, expected, strict=True):
        if actual is not None:
            allowed = max(TOLERANCES[dtype] * abs(exact).max(), np.finfo(dtype).tiny)
            np.testing.assert_allclose(actual, exact, rtol=0, atol=allowed)


def norm(x):
    return sqrt(fsum(x * x))


def mean(x):
    return fsum(x) / len(x)


def softmax(x):
    powers = np.array([exp(each) for each in x])
    return powers / fsum(powers)


def divergence(p, q):
    return fsum(a * log(a / b) for a, b in zip(p, q, strict=True))


def bell(start, end):
    return mpmath.ncdf(end) - mpmath.ncdf(start)


def poisson(count, rate):
    return rate**count * exp(-rate) / mpmath.gamma(count + 1)


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def sigmoids(x):
    return np.array([1 / (1 + exp(-each)) for each in x])


F32, F64 = "float32", "float64"
NORM = "sqrt(sum(x**2, k))"
# fmt: off
CASES = {
    "huge norm": ("sqrt(sum(x**2, k))", "x", norm, F32, [[3e30, -4e30]]),
    "tiny norm": ("sqrt(sum(x**2, k))", "x", norm, F32, [[3e-30, -4e-30]]),
    "float64 norm": ("sqrt(sum(x**2, k))", "x", norm, F64, [[3e-200, -4e-200]]),
    "float64 product": ("prod(x, k)", "x", fprod, F64, [[1e200, 1e200, 1e-200, 1e-200]]),
    "geometric mean": ("prod(x, k)**(1/3)", "x", lambda x: mpmath.cbrt(fprod(x)), F32,
                       [[1e-20, 3e-21, 2e-19]]),
    "log-survival": ("log(cumprod(1 - p, k))", "p", lambda p: [*map(log, np.cumprod(1 - p))], F32,
                     [[2e-9, 1e-13, 3e-9]]),
    "running risk": ("1 - cumprod(1 - p, k)", "p", lambda p: 1 - np.cumprod(1 - p), F32,
                     [[2e-9, 1e-13, 3e-9]]),
    "power mean": ("mean(x**mean(p, k), k)**(1/mean(p, k))", "x p",
                   lambda x, p: mean(x ** mean(p)) ** (1 / mean(p)), F32, [[1, 3], [1e-4, 2e-4]]),
    "weighted mean": ("sum(w*x, k) / sum(w, k)", "w x", lambda w, x: fsum(w * x) / fsum(w), F32,
                      [[3, 5], [3e38, 1e38]]),
    "raw variance": ("mean(x**2, k) - mean(x, k)**2", "x", lambda x: mean(x * x) - mean(x) ** 2,
                     F32, [[1000.1, 1000.2, 1000.7]]),
    "raw covariance": ("mean(x*z, k) - mean(x, k)*mean(z, k)", "x z",
                       lambda x, z: mean(x * z) - mean(x) * mean(z), F32,
                       [[1000.1, 1000.2, 1000.7], [-500, -500.3, -499]]),
    "offset row": ("(x - mean(x, k)) / std(x, k) * N", "x N",
                   lambda x, n: (x - mean(x)) / sqrt(mean((x - mean(x)) ** 2)) * n, F32,
                   [[10000.1, 10000.2, 10000.7], [1, 3, -2]]),
    "cosine distance": ("1 - sum(x*z, k) / sqrt(sum(x**2, k)*sum(z**2, k))", "x z",
                        lambda x, z: 1 - fsum(x * z) / norm(x) / norm(z), F32,
                        [[1, 2, 3], [1, 2.001, 3]]),
    "small angle": ("acos(sum(x*z, k) / sqrt(sum(x**2, k)*sum(z**2, k)))", "x z",
                    lambda x, z: mpmath.acos(fsum(x * z) / norm(x) / norm(z)), F32,
                    [[1, 2, 3], [1, 2.001, 3]]),
    "any of": ("1 - prod(1 - x, k)", "x", lambda x: 1 - fprod(1 - x), F32, [[1e-8, 3e-9]]),
    "Fisher-Rao": ("acos(sum(sqrt(softmax(x, k))*sqrt(softmax(z, k)), k))", "x z",
                   lambda x, z: mpmath.acos(of_shares(lambda p, q: sqrt(p * q))(x, z)), F32,
                   [[1, 2, 3], [1, 2.002, 3]]),
    "fading orbital": ("x*x*x*exp(-sqrt(sum(x**2, k)))/sqrt(sum(x**2, k))", "x",
                       lambda x: x**3 * (exp(-norm(x)) / norm(x)), F32, [[0, 0]]),
    "circular spread": ("sqrt(-log(mean(sin(x), k)**2 + mean(cos(x), k)**2))", "x",
                        lambda x: sqrt(-2 * log(abs(mean([mpmath.expj(a) for a in x])))), F32,
                        [[1, 1.0002, 0.9997]]),
    "exponential map": ("tanh(sqrt(sum(x**2, k))) * (x / sqrt(sum(x**2, k)))", "x",
                        lambda x: x * (mpmath.tanh(norm(x)) / norm(x)), F32, [[0, 0, 0]]),
    "clipped norm": ("x * minimum(sqrt(sum(x**2, k)), 2) / sqrt(sum(x**2, k))", "x",
                     lambda x: x * (min(norm(x), 2) / norm(x)), F32, [[0, 0]]),
    "quaternion": ("atan2(sqrt(sum(x**2, k)), sum(w, k)) * x / sqrt(sum(x**2, k))", "x w",
                   lambda x, w: x * (mpmath.atan2(norm(x), fsum(w)) / norm(x)), F32,
                   [[0, 0], [0.5, 0.25]]),
    "3-norm": ("(sum(abs(x)**3, k)**(1/3))**3", "x", lambda x: fsum(abs(x) ** 3), F32, [[0, 0]]),
    "mixture": ("log(sum(N * softmax(x, k), k))", "x N", lambda x, n: log(fsum(n * softmax(x))),
                F32, [[0, -200, -201], [0, 1, 2]]),
    "ratio of sums": ("log(sum(exp(x), k) / sum(exp(z), k))", "x z",
                      lambda x, z: log(fsum(map(exp, x)) / fsum(map(exp, z))), F32,
                      [[0, 1], [200, 201]]),
    "impurity": ("1 - sum(softmax(x, k)**2, k)", "x", lambda x: 1 - fsum(softmax(x) ** 2), F32,
                 [[20, 0, 1]]),
    "uncertainty": ("1 - max(softmax(x, k), axis=k)", "x", lambda x: 1 - max(softmax(x)), F32,
                    [[30, 0, 1]]),
    "absorbed spread": ("var(x + sum(N, k), k)", "x N", lambda x, n: mean((x - mean(x)) ** 2), F32,
                        [[1, 2, 4], [1e9, 1e9, 1e9]]),
    "product of log shares": ("prod(log(softmax(x, k)), k)", "x",
                              lambda x: fprod(map(log, softmax(x))), F32, [[40, 0, 1]]),
    "cubed norm": ("sqrt(sum(x**2, k))**3", "x", lambda x: norm(x) ** 3, F64, [[0, 0]]),
    "divergence": ("sum(softmax(x, k) * log(softmax(x, k) / softmax(z, k)), k)", "x z",
                   lambda x, z: divergence(softmax(x), softmax(z)), F64,
                   [[0, 1, -2000], [-1000, 0.5, 0]]),
    "complement": ("log(1 - softmax(x, k))", "x", lambda x: [log(1 - p) for p in softmax(x)], F64,
                   [[80, 0, 1]]),
    "dirichlet": ("lgamma(sum(x, k)) - lgamma(sum(x, k) + sum(N, k))", "x N",
                  lambda x, n: mpmath.loggamma(fsum(x)) - mpmath.loggamma(fsum(x) + fsum(n)), F32,
                  [[3e6, 1e6], [2, 5]]),
    "far slice": ("log(ndtr(z) - ndtr(x))", "x z", lambda x, z: log(bell(x, z)), F64, [40, 40.5]),
    "whole curve": ("log(ndtr(z) - ndtr(x))", "x z", lambda x, z: log(bell(x, z)), F64, [-9, 8]),
    "thin slice": ("log(ndtr(z) - ndtr(x))", "x z", lambda x, z: log(bell(x, z)), F64,
                   [-1.5, -1.5 + 1e-9]),
    "slice by erf": ("exp(-x**2/2) / ((1 + erf(x/sqrt(2)))/2 - (1 + erf(z/sqrt(2)))/2)", "x z",
                     lambda x, z: exp(-x * x / 2) / bell(z, x), F32, [-30, -29.9]),
    "bessel ratio": ("i1(x) / i0(x)", "x", lambda x: mpmath.besseli(1, x) / mpmath.besseli(0, x),
                     F32, [-900]),
    "small bessel": ("log(i0(x))", "x", lambda x: log(mpmath.besseli(0, x)), F64, [1e-9]),
    "large bessel": ("log(i0(x))", "x", lambda x: log(mpmath.besseli(0, x)), F64, [1e4]),
    "bessel slope": ("1 - i1(x) / i0(x)", "x",
                     lambda x: 1 - mpmath.besseli(1, x) / mpmath.besseli(0, x), F64, [1e9]),
    "von Mises": ("z*cos(x) - log(2*pi*i0(z))", "x z",
                  lambda x, z: z * mpmath.cos(x) - log(2 * mpmath.pi * mpmath.besseli(0, z)), F64,
                  [3e-4, 1e8]),
    "von Mises entropy": ("log(i0(x)) - x*i1(x)/i0(x)", "x",
                          lambda x: log(mpmath.besseli(0, x))
                          - x * mpmath.besseli(1, x) / mpmath.besseli(0, x), F64, [1e15]),
    "gamma density": ("x**(z - 1) * exp(-x) / gamma(z)", "x z",
                      lambda x, z: exp((z - 1) * log(x) - x - loggamma(z)), F64, [280, 300],
                      "domain: [z > 0]"),
    "gamma density in range": ("x**(z - 1) * exp(-x) / gamma(z)", "x z",
                               lambda x, z: exp((z - 1) * log(x) - x - loggamma(z)), F32, [40, 50],
                               "domain: [z > 0]"),
    "log of a mass": ("log(x**N * exp(-x) / gamma(N + 1))", "x N",
                      lambda x, n: n * log(x) - x - loggamma(n + 1), F64, [3, 1e5],
                      "domain: [N >= 0, x > 0]"),
    "rising factorial": ("lgamma(x) - lgamma(x + N)", "x N",
                 lambda x, n: loggamma(x) - loggamma(x + n), F64, [1e20, 300]),
    "poisson": ("N*log(x) - x - lgamma(N + 1)", "x N",
                lambda x, n: n * log(x) - x - loggamma(n + 1), F64, [1.00001e12, 1e12]),
    "dispersion": ("lgamma(x + N) - lgamma(x) - (x + N)*log(x + 50) + x*log(x)", "x N",
                   lambda x, n: loggamma(x + n) - loggamma(x) - (x + n) * log(x + 50) + x * log(x),
                   F64, [6e16, 39]),
    "two rising factorials over a third": (
        "lgamma(x + J) + lgamma(N - J + z) - lgamma(N + x + z) - betaln(x, z)", "x z N J",
        lambda x, z, n, j: log_beta(x + j, n - j + z) - log_beta(x, z), F64, [1e13, 3e13, 10, 3],
        "domain: [0 <= J <= N, x > 0, z > 0]"),
    "no count beside a pole": (
        "lgamma(x + J) - lgamma(x + N) - lgamma(x) + lgamma(x + 1)", "x N J",
        lambda x, n, j: loggamma(x + j) - loggamma(x + n) + log(x), F64, [1e-12, 10, 0],
        "domain: [0 <= J <= N, x > 0]"),
    "difference of two betas": ("betaln(x + J, z + N) - betaln(x, z)", "x z N J",
                                lambda x, z, n, j: log_beta(x + j, z + n) - log_beta(x, z), F64,
                                [1e13, 3e13, 7, 3], "domain: [J >= 0, N >= 0, x > 0, z > 0]"),
    **{f"shares of a precision at {logit}": (
        "lgamma(z) - lgamma(sigmoid(x)*z) - lgamma((1 - sigmoid(x))*z)", "x z",
        lambda x, z: -log_beta(z / (1 + exp(-x)), z / (1 + exp(x))), F64, [logit, 2],
        "domain: [z > 0]") for logit in (40, -900)},
    "gammas of a softplus": ("lgamma(softplus(x) + z) - lgamma(softplus(x))", "x z",
                             lambda x, z: loggamma(x + z) - loggamma(x), F64, [1e12, 0.5],
                             "domain: [z > 0]"),
    "concentration that is a softplus": (
        "-log(i0(softplus(x))) + softplus(x)*cos(z)", "x z",
        lambda x, z: x * mpmath.cos(z) - log(mpmath.besseli(0, x)), F32, [2000, 0.01]),
    "spread that is a softplus": (
        "log(ndtr((z + 0.5)/softplus(x)) - ndtr((z - 0.5)/softplus(x)))", "x z",
        lambda x, z: log(bell((z - 0.5) / x, (z + 0.5) / x)), F32, [2000, 3]),
    "end of a window": ("i0(z*sqrt(1 - x**2)) / i0(z)", "x z",
                        lambda x, z: mpmath.hyp0f1(1, z * z * (1 - x * x) / 4)
                        / mpmath.besseli(0, z), F32, [1, 5], "domain: [-1 <= x <= 1]"),
    "float64 dirichlet": ("lgamma(sum(x, k)) - lgamma(sum(x, k) + sum(N, k))", "x N",
                          lambda x, n: loggamma(fsum(x)) - loggamma(fsum(x) + fsum(n)), F64,
                          [[3e15, 1e15], [2, 5]]),
    "broken stick": ("log(sigmoid(x) * cumprod(1 - sigmoid(x), k))", "x",
                     lambda x: [*map(log, sigmoids(x) * np.cumprod(sigmoids(-x)))], F32,
                     [[30, 20, -120]]),
    "mixture of masses": ("log(sum(softmax(z, k) * x**N * exp(-x) / gamma(N + 1), k))", "x z N",
                          lambda x, z, n: log(fsum(softmax(z) * [*map(poisson, n, x)])),
                          F32, [[150, 170], [0, 1], [200, 200]], "domain: [N >= 0, x > 0]"),
    "mass at a summed rate": ("log(sum(x, k)**sum(N, k) * exp(-sum(x, k)) / gamma(sum(N, k) + 1))",
                              "x N", lambda x, n: log(poisson(fsum(n), fsum(x))), F32,
                              [[100, 50], [120, 80]], "domain: [N >= 0, x > 0]"),
    "none of": ("log(1 - (1 - prod(1 - sigmoid(x), k)))", "x",
                lambda x: log(fprod(sigmoids(-x))), F32, [[30, 25, 40]]),
    "expected improvement": ("s * ((x - z)/s * ndtr((x - z)/s) + exp(-((x - z)/s)**2/2)/3) + s/8",
                             "x z s", lambda x, z, s: x - z + s / 8, F32, [1e5, 1, 0.1],
                             "domain: [s > 0]"),
    "scales that are exponentials": ("log(sum(exp(-x**2 / 2) / (3 * exp(z)), k))", "x z",
                                     lambda x, z: log(fsum(map(exp, -x * x / 2 - z)) / 3), F32,
                                     [[50, 50.125], [1, -2]]),
    "running sum from the end": ("log(flip(cumsum(flip(exp(x), k), k), k))", "x",
                                 lambda x: [log(fsum(map(exp, x[n:]))) for n in range(3)], F32,
                                 [[900, -900, -901]]),
    "importance weights": ("sum(exp(x)/exp(z) * N, k) / sum(exp(x)/exp(z), k)", "x z N",
                           lambda x, z, n: fsum(softmax(x - z) * n), F32,
                           [[0, -30, -20], [0, 0, 0], [1, 2, 4]]),
    "ratio of two densities": ("exp(-sum(x**2, k)) / exp(-sum(z**2, k))", "x z",
                               lambda x, z: exp(fsum(z * z - x * x)), F64, [[30, 1], [30, 2]]),
    "far raw moments": ("mean(x**3, k) - 3*mean(x, k)*mean(x**2, k) + 2*mean(x, k)**3", "x",
                        lambda x: mean((x - mean(x)) ** 3), F64, [[1e9, 1e9 + 0.1, 1e9 + 7]]),
    "squared sum": ("sum(exp(x), k)**2 / sum(exp(2*x), k)", "x",
                    lambda x: fsum(map(exp, x)) ** 2 / fsum(map(exp, 2 * x)), F32, [[900, 901]]),
    "versine": ("x * (1 - cos(sum(w, k) * sqrt(sum(x**2, k)))) / sum(x**2, k)", "x w",
                lambda x, w: x * (2 * mpmath.sin(fsum(w) * norm(x) / 2) ** 2 / fsum(x * x)), F32,
                [[0, 0], [0.25, 1]]),
    "log-sum-exp near 0": ("log(sum(exp(x), k))", "x", lambda x: log(fsum(map(exp, x))), F32,
                           [[0, -15, -16]]),
    "close shares": ("sum(softmax(x, k) * log(softmax(x, k) / softmax(z, k)), k)", "x z",
                     lambda x, z: divergence(softmax(x), softmax(z)), F32,
                     [[1, 2, 3], [1, 2.001, 3]]),
    "expectation": ("sum(softmax(x, k) * z, k)", "x z", lambda x, z: fsum(softmax(x) * z), F32,
                    [[0, -20], [1.3, 2]]),
    "close norms": ("sqrt(sum(x**2, k)) - sqrt(sum(z**2, k))", "x z",
                    lambda x, z: norm(x) - norm(z), F32, [[1e4, 1], [1e4, 2]]),
    "guarded power": ("where(x == 0, exp(1), (1 + x)**(1/x))", "x", lambda x: (1 + x) ** (1 / x),
                      F32, [0], "domain: [x > -1]"),
    "guarded sinc": ("where(x != 1, log(x) / (x - 1), 1)", "x",
                     lambda x: log(x) / (x - 1) if x != 1 else 1, F32, [1]),
    "odd function by its sign": ("sign(x) * log(1 + abs(x))", "x", lambda x: log(1 + x), F32, [0]),
    "power of an exact sum": ("((x + 1)**z - 1) / z", "x z", lambda x, z: ((x + 1) ** z - 1) / z,
                              F32, [2, 1e-9], "domain: [x >= 0]"),
    "slice as a sum": ("log(ndtr(x - z) + ndtr(x + z) - 1)", "x z",
                       lambda x, z: log(bell(z - x, z + x)), F64, [1, 40]),
    "slice over a tail": ("(ndtr(x) - ndtr(z)) / (1 - ndtr(z))", "x z",
                          lambda x, z: bell(z, x) / mpmath.ncdf(-z), F64, [30.01, 30]),
    "moments of a slice": ("((exp(-x**2/2) - exp(-z**2/2)) / 3 / (ndtr(z) - ndtr(x)))**2 - 71.18",
                           "x z", lambda x, z: ((exp(-x * x / 2) - exp(-z * z / 2)) / 3
                                                / bell(x, z)) ** 2 - mpmath.mpf("71.18"), F32,
                           [10, 13]),
    "mixture of densities": ("log(sum(exp(z*cos(x)) / i0(z), k))", "x z",
                             lambda x, z: log(fsum(exp(b * mpmath.cos(a)) / mpmath.besseli(0, b)
                                                   for a, b in zip(x, z, strict=True))), F32,
                             [[0.1, 0.15], [900, 500]]),
    "opposed vectors": ("1 / (1 + sum(x*z, k))", "x z", lambda x, z: 1 / (1 + fsum(x * z)), F32,
                        [[0.6, 0.8], [-0.6, -0.7999]]),
    "tiny norm beside 1": (f"log(1 + {NORM})", "x", lambda x: log(1 + norm(x)), F32,
                           [[3e-25, 4e-25]]),
    "factorial of a difference": ("lgamma(x - z + 1) - lgamma(z + 1)", "x z",
                                  lambda x, z: loggamma(x - z + 1) - loggamma(z + 1), F64,
                                  [3e-9, 1e-9], "domain: [0 <= z <= x]"),
    "loss beside a running sum": ("sum(softmax(x, k) * log(softmax(cumsum(x, k), k)), k)", "x",
                                  lambda x: fsum(softmax(x) * [*map(log, softmax(np.cumsum(x)))]),
                                  F32, [[-103, 74.5, -43, 94]]),
    "polynomial of a norm": (f"maximum(1 - {NORM}, 0)**4 * (4*{NORM} + 1)", "x",
                             lambda x: (1 - norm(x)) ** 4 * (4 * norm(x) + 1), F32, [[0, 0]]),
    "square of a scaled norm": (f"log(1 + ({NORM} / sum(w, k))**2)", "x w",
                                lambda x, w: log(1 + (norm(x) / fsum(w)) ** 2), F32,
                                [[0, 0], [1, 2]]),
    "biweight": (f"1 - (1 - ({NORM} / 3)**2)**3", "x", lambda x: 1 - (1 - norm(x) ** 2 / 9) ** 3,
                 F32, [[1e-5, 2e-5]]),
    "bessel of a norm": (f"log(i0({NORM}))", "x", lambda x: log(mpmath.besseli(0, norm(x))), F32,
                         [[0, 0]]),
    "large power": ("(1 + sum(x**2, k) / sum(N, k))**(-sum(N, k))", "x N",
                    lambda x, n: (1 + fsum(x * x) / fsum(n)) ** -fsum(n), F32,
                    [[1, 0.5], [1e7, 2e7]]),
    "positives": ("log(sum(N*exp(x), k) / sum(exp(x), k))", "x N",
                  lambda x, n: log(fsum(n * softmax(x))), F32, [[-200, 1, 2], [1, 0, 0]]),
    "power of a share": ("1 - sum(N * softmax(x, k), k)**0.7", "x N",
                         lambda x, n: 1 - fsum(n * softmax(x)) ** (mpmath.mpf(7) / 10), F32,
                         [[20, 3, 1], [1, 0, 0]]),
    "squared error of shares": ("sum((softmax(x, k) - N)**2, k)", "x N",
                                lambda x, n: fsum((softmax(x) - n) ** 2), F32,
                                [[20, 3, 1], [1, 0, 0]]),
    "mean of probabilities": ("log(mean(sigmoid(x), k))", "x", lambda x: log(mean(sigmoids(x))),
                              F32, [[18, 19]]),
    "faint sum": ("log(sum(sigmoid(x)**2, k))", "x", lambda x: log(fsum(sigmoids(x) ** 2)), F32,
                  [[-200, -201]]),
    "faint divisor": ("x / sum(log(1 + exp(x)), k) * exp(-170)", "x",
                      lambda x: x / fsum(log(1 + exp(u)) for u in x) * exp(-170), F32,
                      [[-200, -201]]),
    "factors that round to 0": ("log(prod(1 - sigmoid(x), k))", "x",
                                lambda x: log(fprod(1 - sigmoids(x))), F64, [[40, 50]]),
    "transmittance": ("exp(x - cumsum(x, k))", "x", lambda x: [*map(exp, x - np.cumsum(x))], F32,
                      [[0.1, 0.7, 1e10]]),
    "earlier factors": ("z * cumprod(x, k) / x", "x z", lambda x, z: z * np.cumprod(x) / x, F32,
                        [[0.5, 0, 3], [1, 2, -1]]),
    "other factors": ("prod(x, k) / x", "x", lambda x: fprod(x) / x, F32, [[0.5, 0, 3]]),
    "a row's offset": ("softmax(sum(z**2, k) - x / 2, k) * N + z", "x z N",
                       lambda x, z, n: softmax(-x / 2) * n + z, F32,
                       [[1.1, 2.3], [300, 1], [900, -900]]),
    "whole shares": ("sum(softmax(x, k) * 1e9 + x, k)", "x", lambda x: 10**9 + fsum(x), F32,
                     [[0.3, 1.1, 2.3]]),
    "faint component": ("log(sum(softmax(w, k) / 3 * exp(x), k))", "w x",
                        lambda w, x: log(fsum(softmax(w) / 3 * [*map(exp, x)])), F64,
                        [[0, -2000], [-5000, 0]]),
    "responsibilities": ("(1 - sigmoid(w))*exp(x) / sum((1 - sigmoid(w))*exp(x), k) * N", "w x N",
                         lambda w, x, n: softmax(x + [*map(log, sigmoids(-w))]) * n, F32,
                         [[0, 200], [-201, 0], [1, 3]]),
    "many turns": (f"cos({NORM})", "x", lambda x: mpmath.cos(norm(x)), F32, [[1e7, 3e7]]),
    "saturation": ("3 * sum(x**2, k) / (1 + sum(x**2, k))", "x",
                   lambda x: 3 * fsum(x * x) / (1 + fsum(x * x)), F32, [[3e3, 4e3]]),
    "overlap": ("sum(x, k) / (sum(z, k) + sum(x, k) + sum(z**2, k))", "x z",
                lambda x, z: fsum(x) / (fsum(x) + fsum(z + z * z)), F32, [[1, 2], [1e-7, 1e-8]]),
    "projection": ("(1 - sum(x**2, k)) / (1 + sum(x**2, k))", "x",
                   lambda x: 2 / (1 + fsum(x * x)) - 1, F32, [[3e3, 4e3]]),
    "slice about a sum": ("log(ndtr(max(z, axis=k) - sum(x, k)) - ndtr(-sum(x, k)))", "x z",
                          lambda x, z: log(bell(-fsum(x), max(z) - fsum(x))), F64,
                          [[-10, -30], [0.1, 0]]),
    "bessel beside a sum": (f"log(exp(sum(x*N, k)) / i0({NORM}))", "x N",
                            lambda x, n: fsum(x * n) - log(mpmath.besseli(0, norm(x))), F32,
                            [[600, 800], [0.6, 0.7]]),
    "trust ratio": ("sum(x, k) / (sum(z, k) + sum(x, k)/4)", "x z",
                    lambda x, z: fsum(x) / (fsum(z) + fsum(x) / 4), F32, [[1e5, 3e5], [0.01, 0]]),
    "spring at rest": (f"({NORM} - sqrt(sum(z**2, k)))**2", "x z",
                       lambda x, z: (norm(x) - norm(z)) ** 2, F32, [[0, 0], [0, 0]]),
    "gammas summed apart": ("sum(lgamma(x + N), k) - sum(lgamma(x), k)", "x N",
                            lambda x, n: fsum(map(loggamma, x + n)) - fsum(map(loggamma, x)), F32,
                            [[3e6, 1e6], [2, 5]]),
    "decay by running sums": ("exp(cumsum(x, k)) * cumsum(z * exp(-cumsum(x, k)), k)", "x z",
                              lambda x, z: [z[0], z[1] + exp(x[1]) * z[0]], F32,
                              [[-100, -1], [1, 2]]),
    "product of sums": ("sum(x**2, k) * sum(z**2, k)", "x z",
                        lambda x, z: fsum(x * x) * fsum(z * z), F32, [[1e15, 0], [1e-25, 3e-25]]),
    "least share": ("log(min(softmax(x, k), axis=k))", "x", lambda x: log(min(softmax(x))), F64,
                    [[3000, 0]]),
    "huge weight": ("log(sum(exp(x) * N**z, k))", "x z N",
                    lambda x, z, n: log(fsum(n**z * [*map(exp, x)])), F32,
                    [[0, 1], [-5, 1], [1e-20, 1]]),
    "sparsity": ("log(0.05/mean(x, k))/20 + 0.95*log(0.95/(1 - mean(x, k)))", "x",
                 lambda x: log(1 / (20 * mean(x))) / 20 + 0.95 * log(0.95 / (1 - mean(x))), F32,
                 [[0.25, 0.5]]),
    "an offset that centres": ("softmax((x - mean(N, k)) / 0.3, k) * z", "x N z",
                               lambda x, n, z: softmax(x * 10 / 3) * z, F32,
                               [[1e5, 1e5 + 0.25], [1e5, 1e5], [1, 3]]),
    "far components": ("softmax(w, k)*exp(x) / sum(softmax(w, k)*exp(x), k) * N", "w x N",
                       lambda w, x, n: softmax(w + x) * n, F32, [[0, 0.3], [-1e5, -1e5], [1, 3]]),
    "slice between rates": ("log(exp(1/x) - exp(1/sum(z + w, k)))", "x z w",
                            lambda x, z, w: [log(exp(1 / a) - exp(1 / fsum(z + w))) for a in x],
                            F32, [[0.01], [1], [2]]),
    "pooling": ("sum(exp(x)*z, k) / sum(exp(x), k)", "x z", lambda x, z: fsum(softmax(x) * z), F32,
                [[0, -20], [1.3, 2]]),
    "partial likelihood": ("sum(log(cumsum(exp(x), k)) - x, k)", "x",
                           lambda x: fsum([*map(log, np.cumsum([*map(exp, x)]))] - x), F32,
                           [[0, 16, 33]]),
    "circular variance": ("1 - sqrt(mean(cos(x), k)**2 + mean(sin(x), k)**2)", "x",
                          lambda x: 1 - mpmath.cos((x[0] - x[1]) / 2), F32, [[1, 1.001]]),
    "ordered logit": ("log(sigmoid(z - w) - sigmoid(x - w))", "x z w",
                      lambda x, z, w: log(np.subtract(*sigmoids([z - w, x - w]))), F32,
                      [0, 1.5, -60], "domain: [x < z]"),
    "sum over a square": ("sum(x**2, k) / sum(z, k)**2 + sum(x**2 / z**2, k)", "x z",
                          lambda x, z: fsum(x * x) / fsum(z) ** 2 + fsum(x * x / z / z), F32,
                          [[1e25, 2e25], [1e25, 3e25]]),
    "saturated factor": ("prod(1 - sigmoid(cumsum(x, k)), k)", "x",
                         lambda x: fprod(1 - sigmoids(np.cumsum(x))), F64, [[50, -49.5]]),
    "harmonic mean": ("2 / sum(1/x, k)", "x", lambda x: 2 / fsum(1 / x), F32, [[1e21, 3e21]]),
    "shifted by hand": ("exp(-max(x, axis=k)) * sum(exp(x), k)", "x",
                        lambda x: fsum(map(exp, x - max(x))), F32, [[200, 199]]),
    "centred row": ("(x - mean(x, k)) * N", "x N", lambda x, n: (x - mean(x)) * n, F32,
                    [[1e6, 1e6 + 1, 1e6 + 3], [1, 2, 4]]),
    "covariance centred once": ("sum((x - mean(x, k)) * z, k)", "x z",
                                lambda x, z: fsum((x - mean(x)) * z), F32,
                                [[1e4, 1e4 + 1, 1e4 + 3], [1e4 + 2, 1e4, 1e4 + 1]]),
    "gated sum": ("cumprod(x, k) * (N + cumsum(z / cumprod(x, k), k))", "x z N",
                  lambda x, z, n: np.cumprod(x) * (n + np.cumsum(z / np.cumprod(x))), F64,
                  [[1e-200, 1e-200, 0.5], [1, 2, 3], [4, 5, 6]]),
    "strong decay": ("cumsum(z * exp(cumsum(x**2, k)), k) / exp(cumsum(x**2, k))", "x z",
                     lambda x, z: [z[0], z[1] + exp(-x[1] ** 2) * z[0]], F64, [[30, 8], [1, 2]]),
    "reverse divergence": ("sum(softmax(x, k) * log(softmax(x, k) / softmax(N, k)), k)", "x N",
                           lambda x, n: divergence(softmax(x), softmax(n)), F32,
                           [[30, 0, 1], [0, 1, 2]]),
    "divergence from logs": ("sum(exp(log_softmax(x, k)) * (log_softmax(x, k) - N), k)", "x N",
                             lambda x, n: divergence(softmax(x), [*map(exp, n)]), F32,
                             [[30, 0, 1], [-2, -1, -3]]),
    "vanishing quotient": ("sum(abs(x)**3, k) / sum(abs(x), k)", "x",
                           lambda x: fsum(abs(x) ** 3) / fsum(abs(x)), F64, [[0, 0]]),
    "vanishing logarithm": ("x*x * log(sum(x**2, k))", "x", lambda x: x * x * log(fsum(x * x)), F64,
                            [[0, 0]]),
    "tiny quotient that vanishes": (f"x*x / {NORM}", "x", lambda x: x * x / norm(x), F32,
                                    [[3e-25, 4e-25]]),
    "all but the largest exponential": ("log(sum(exp(x), k) - max(exp(x), k))", "x",
                                        lambda x: log(exp(x[1]) + exp(x[2])), F32,
                                        [[1000, 990, 980]]),
    "least exponential": ("log(min(exp(x), k))", "x", min, F64, [[-1000, -990, -995]]),
    "ratio of extremes": ("min(exp(x), k) / max(exp(x), k)", "x", lambda x: exp(x[2] - x[0]), F64,
                          [[1000, 998, 997]]),
    "largest weighted share": ("max(w*exp(x), k) / sum(exp(x), k)", "w x",
                               lambda w, x: max(w * softmax(x)), F64, [[1, 9], [1000, 999]]),
    "least weighted exponential": ("log(min(2*exp(z), k) * sum(exp(x), k))", "x z",
                                   lambda x, z: log(2 * (exp(x[0]) + exp(x[1]))) + min(z), F64,
                                   [[0, 1], [-500, 600]]),
    "largest share under a mask": ("max(where(M > 0, exp(x), -inf), k) / sum(exp(x), k)", "x M",
                                   lambda x, _: softmax(x)[1], F64, [[1000, 999], [-1, 1]]),
    "exponentials scaled to their range": (
        "N * (exp(x) - min(exp(x), k)) / (max(exp(x), k) - min(exp(x), k))", "x N",
        lambda x, n: n * (softmax(x) - min(softmax(x))) / np.ptp(softmax(x)), F64,
        [[-1000, -998, -999], [1, 2, 3]]),
    "bessels at 0": ("log(i1(x) / (x*i0(x))) + x", "x",
                     lambda x: log(mpmath.besseli(1, x) / x / mpmath.besseli(0, x)) + x, F64, [0]),
    "bessels near 0": ("i1(x) / (x*i0(x))", "x",
                       lambda x: mpmath.besseli(1, x) / x / mpmath.besseli(0, x), F64, [-1e-7]),
}
# fmt: on


def test_an_exponential_that_is_0_has_a_zeroth_power_of_1(run):
    op = compiled("sum(exp(x)**N, k)", "x N")
    assert run(op, [np.array([-np.inf, 0]), np.array([0.0, 2])])[0] == 2


def test_a_gamma_of_a_small_softplus_has_its_curvature():
    op, x = compiled("lgamma(softplus(x) + N) - digamma(softplus(x))", "x N"), np.array([-44.0])
    curvature = op.hvp([x, np.ones(1)], np.ones(1), [np.ones(1), None])[0]
    np.testing.assert_allclose(curvature, np.exp(-x), 1e-12)


MOMENTS = {"m[t]": "0.5*m[t - 1] + 0.5*x", "v[t]": "0.75*v[t - 1] + 0.25*x**2"}


@pytest.mark.parametrize(
    ("step", "slope"),
    [
        ("x / (sqrt(cumsum(x**2, t)) + 0.125)", [8, 8]),
        ("m / (sqrt(v) + 0.125)", [6, 4]),
        ("m / (sqrt(v / (1 - 0.75**(t + 1))) + 0.125)", [6, 4]),
        ("y[t - 1] + m / (sqrt(v) + 0.125)", [10, 4]),
    ],
)
def test_an_optimisers_steps_have_a_slope_where_its_gradients_are_0(run, step, slope):
    used = MOMENTS if "m /" in step else {}
    op = opgen.compile({"f": {"inputs": {"x": "float[t]"}, "let": used, "outputs": {"y[t]": step}}})
    np.testing.assert_allclose(run(op.f, [np.zeros(2, F32)])[1], slope)


LONG_PRODUCTS = {
    "log(prod(x, k))": lambda x: (np.log(x).sum(), 1 / x),
    "log(3 * prod(-x, k))": lambda x: (np.log(3) + np.log(x).sum(), 1 / x),
    "log2(prod(exp(-x) / 2, k))": lambda x: (-x.sum() / np.log(2) - len(x), 0 * x - 1 / np.log(2)),
    "log(abs(prod(-x, k))**3 / sqrt(prod(x, k)))": lambda x: (2.5 * np.log(x).sum(), 2.5 / x),
    "prod(x, k)**(1 / len(k))": lambda x: (y := np.exp(np.log(x).mean()), y / len(x) / x),
    "prod(x, k) / prod(x + 2**-12, k)": lambda x: (
        y := np.prod(x / (x + 2**-12)),
        y * (1 / x - 1 / (x + 2**-12)),
    ),
    "sum(log(cumprod(x, k)), k)": lambda x: (
        np.log(x).cumsum().sum(),
        np.arange(len(x), 0, -1) / x,
    ),
}


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("formula", LONG_PRODUCTS)
def test_a_long_product_of_ordinary_terms_keeps_its_logarithm(run, formula, dtype):
    x = np.random.default_rng(0).uniform(0.55, 0.8, 2500).astype(dtype)
    assert_right(run(compiled(formula, "x"), [x]), LONG_PRODUCTS[formula](x.astype(F64)), dtype)


@pytest.mark.parametrize(
    ("formula", "length", "rate", "of_logarithms"),
    [
        ("prod(1 + x, k)", 20_000, 5e-8, lambda logs: np.exp(logs[-1])),
        ("log(prod(1 + x, k))", 1000, 1e-5, lambda logs: logs[-1]),
        ("prod(1 + x, k) - 1", 1000, 5e-5, lambda logs: np.expm1(logs[-1])),
        ("1 - cumprod(1 + x, k)", 1000, 5e-5, lambda logs: -np.expm1(logs)),
        ("log(cumprod(1 + x, k))", 1000, 5e-5, lambda logs: logs),
        ("sum(log(cumprod(1 + x, k)), k)", 5000, 5e-8, np.sum),
    ],
)
def test_the_roundings_of_factors_near_1_do_not_pile_up(run, formula, length, rate, of_logarithms):
    x = np.full(length, rate, F32)
    y = run(compiled(formula, "x"), [x])[0]
    assert_right([y], [of_logarithms(np.log1p(x.astype(F64)).cumsum())], F32)


def test_the_logarithm_of_a_long_product_keeps_its_sign_and_its_zeros(run):
    x = np.full((3, 1500), 0.25)
    x[1, 7], x[2, 7] = -0.25, 0
    y = run(compiled("log(prod(x, k))", "x"), [x])[0]
    np.testing.assert_allclose(y, [1500 * np.log(0.25), np.nan, -np.inf], 1e-12)


@pytest.mark.parametrize("run", ["numpy", "native"], indirect=True)
def test_a_large_float32_call_is_mended_where_float64_underflows_to_a_finite_result(run):
    x = np.full(2000, 0.625, F32)
    y = run(compiled("log(prod(x, k) + prod(x, k)**2)", "x"), [x])[0]
    np.testing.assert_allclose(y, 2000 * np.log(0.625), 1e-6)


def test_a_shared_rate_is_not_measured_with_a_sign_that_it_cannot_have():
    step = "exp(softplus(d)*a)*h[b, t - 1] + (exp(softplus(d)*a) - 1)/a*x"
    spec = {"inputs": {"x": "float[b, t]", "d": "float[b, t]", "A": "float[b]"}}
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        opgen.compile({"f": spec | {"let": {"a": "-exp(A)"}, "outputs": {"h[b, t]": step}}})
    assert not given


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradients_are_right(run, name):
    formula, inputs, function, dtype, point, *keys = CASES[name]
    arrays = [np.array(each, dtype) for each in point]
    found = run(compiled(formula, inputs, *keys), arrays)
    if run.on_device and name == "float64 norm":
        # A device has no type wider than float64.
        assert not 0 < found[0] < np.inf
    else:
        assert_right(found, exactly(function, arrays), dtype)


# fmt: off
WITH_A_NUMBER = {
    "rotation's logarithm": (f"atan2({NORM}, w) * x / {NORM}",
                             lambda x, w: x * (mpmath.atan2(norm(x), w) / norm(x)), [[0, 0], 0.75]),
    "kinetic energy": ("sqrt(w**2 + sum(x**2, k)) - w", lambda x, w: sqrt(w * w + fsum(x * x)) - w,
                       [[1e-3, 2e-3], 90]),
    "contrastive": ("log(exp(w) / (exp(w) + sum(exp(x), k)))",
                    lambda x, w: -log(1 + fsum(map(exp, x - w))), [[1, 2], 20]),
    "degrees of freedom": ("w * log(1 + sum(x**2, k) / w)",
                           lambda x, w: w * log(1 + fsum(x * x) / w), [[1, 2], 1e5]),
    "huge scale": ("sum(x**2, k) / w**2", lambda x, w: fsum(x * x) / w**2, [[1e15, 2e15], 1e20]),
    "tiny scale": ("sum(x**2, k) / (2*w*w)", lambda x, w: fsum(x * x) / w**2 / 2,
                   [[1e-25, 2e-25], 1e-25]),
    "inner product over a scale": ("sum(x * (x + 1), k) / w", lambda x, w: fsum(x * (x + 1)) / w,
                                   [[1e20, 2e20], 1e20]),
    "weight of exponentials": ("w * sum(exp(x), k)", lambda x, w: w * fsum(map(exp, x)),
                               [[-100, -101], 1e20]),
    "offset that centring removes": ("(x + w - mean(x + w, k))**3", lambda x, w: (x - mean(x)) ** 3,
                                     [[1, 2, 4], 1e30]),
    "discounted": ("cumsum(x * w**k, k) / w**k", lambda x, w: [x[0], x[1] + x[0] / w],
                   [[1, 2], 1e9]),
    "mellowmax": ("log(mean(exp(w*x), k)) / w", lambda x, w: log(mean([*map(exp, x * w)])) / w,
                  [[1, 2, 4], 0.004]),
}
# fmt: on


@pytest.mark.parametrize("name", WITH_A_NUMBER)
def test_an_input_that_is_fixed_along_the_row(run, name):
    formula, function, point = WITH_A_NUMBER[name]
    arrays = [np.array(each, F32) for each in point]
    op = compiled(formula, "x", fixed="w")
    assert_right(run(op, arrays), exactly(function, arrays), F32)


def test_float32_takes_the_form_for_float64_where_its_own_is_wrong(run):
    op = compiled("where(z == 0, exp(-x), (1 + z*x)**(-1/z))", "x z", "domain: [x > 0, z >= 0]")
    expected = np.exp(-2) * np.array([[1], [-1], [2]])
    assert_right(run(op, list(np.float32([[2], [0]]))), expected, F32)


def test_a_guard_keeps_its_own_slope_outside_the_domain(run):
    op = compiled("where(z == 0, exp(-x), (1 + z*x)**(-1/z))", "x z", "domain: [x > 0, z >= 0]")
    slopes = run(op, list(np.float32([[-2, np.inf], [0, 0]])))[1]
    np.testing.assert_allclose(slopes, [-np.exp(2), 0], rtol=1e-6)


WEIGHTED_VARIANCE = "sum(w*x**2, k)/sum(w, k) - (sum(w*x, k)/sum(w, k))**2"


def weighted_variance(w, x):
    return fsum(w * (x - fsum(w * x) / fsum(w)) ** 2) / fsum(w)


# fmt: off
BEYOND_FLOAT64 = {
    "moments": (WEIGHTED_VARIANCE, "w x", weighted_variance, F64,
                [[1, 2, 0.3], [1e12, 1e12 + 1, 1e12 + 5]]),
    "any of": ("log(1 - prod(1 - x, k))", "x", lambda x: log(1 - fprod(1 - x)), F32,
               [[1e-30, 3e-30]]),
    "angle": ("acos(sum(x*z, k) / sqrt(sum(x**2, k)*sum(z**2, k)))", "x z",
              lambda x, z: mpmath.acos(fsum(x * z) / norm(x) / norm(z)), F64,
              [[1, 2], [1, 2 + 1e-12]]),
    "gamma past the range": ("log(prod(gamma(x), k))", "x", lambda x: fsum(map(loggamma, x)), F64,
                             [[500, 3000]]),
    "inf - inf": ("sum(w*x, k) / sum(w, k)", "w x", lambda w, x: fsum(w * x) / fsum(w), F64,
                           [[3e159, 1e159], [-3e159, 4e159]]),
    "dominant positives": ("log(sum(exp(x), k)) - log(sum(exp(x) + exp(z), k))", "x z",
                           lambda x, z: -log(1 + fsum(map(exp, z)) / fsum(map(exp, x))), F64,
                           [[200, 200.5], [180, 170]]),
    "confident": ("log(sum(exp(x), k))", "x", lambda x: log(fsum(map(exp, x))), F64, [[0, -80]]),
    "complement of a mixture": ("log(1 - sum(softmax(w, k) * sigmoid(x), k))", "w x",
                                lambda w, x: log(fsum(softmax(w) * sigmoids(-x))), F32,
                                [[0, 1], [300, 310]]),
    "harmonic mean at 0": ("3 / sum(1/x, k)", "x", lambda x: 3 / fsum(1 / x), F64, [[0, 1, 2]]),
    "power mean of order 0": ("mean(x**sum(p, k), k)**(1/sum(p, k))", "x p",
                              lambda x, p: mean(x ** fsum(p)) ** (1 / fsum(p)), F32,
                              [[1, 4], [0, 0]]),
    "running sums": ("sum(cumsum(x, k)**2, k) - 3*sum(x, k)**2", "x",
                     lambda x: fsum(np.cumsum(x) ** 2) - 3 * fsum(x) ** 2, F64, [[1e13, 0.1, 0.7]]),
}
# fmt: on


@pytest.mark.parametrize("run", ["numpy", "native"], indirect=True)
@pytest.mark.parametrize("name", BEYOND_FLOAT64)
def test_rows_that_float64_cannot_hold_are_mended(run, name):
    formula, inputs, function, dtype, point = BEYOND_FLOAT64[name]
    arrays = [np.array(each, dtype) for each in point]
    assert_right(run(compiled(formula, inputs), arrays), exactly(function, arrays), dtype)


def test_no_limit_is_taken_past_a_guard_or_where_there_is_none():
    guarded = compiled("where(min(abs(x), axis=k) > 0, 3 / sum(1/x, k), 5)", "x")
    y, pullback = guarded.vjp(np.float64([0, 1, 2]))
    assert y == 5
    np.testing.assert_array_equal(pullback(1.0)[0], 0)
    assert np.isnan(compiled("sum(x, k) / sum(1/x, k) * sum(1/z, k)", "x z")([0, 1], [0, 1]))
    assert np.isnan(compiled("sum(x**2, k) / sum(x, k)**2", "x")([0, 0]))
    assert np.isnan(compiled("sum(N**2 * x, k) / sum(N, k)", "x N")([1, 2], [0, 0]))


def test_a_few_rows_of_a_large_call_are_mended_and_too_many_are_warned_of(monkeypatch):
    op, rng = compiled(WEIGHTED_VARIANCE, "w x"), np.random.default_rng(0)
    w, x = rng.uniform(1, 2, 5), rng.integers(0, 99, (3, 400, 5)) * 1.0
    y, pullback = op.vjp(w, x)
    x[1, ::100] += 1e14
    far, far_pullback = op.vjp(w, x)
    np.testing.assert_allclose(far, y, rtol=1e-12)
    x[1, ::100] -= 1e14
    expected = pullback(np.ones_like(y))
    x[1, ::100] += 1e14
    for found, exact in zip(far_pullback(np.ones_like(y)), expected, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-10, atol=1e-11)
    monkeypatch.setattr("opgen.runtime.mending._MOST_ENTRIES", 50)
    with pytest.warns(RuntimeWarning, match="f: 2 of this call's rows cancel"):
        op(w, x)


def test_the_logarithm_of_a_dominant_share_keeps_its_digits(run):
    y, gradient = run(ops.log_softmax, [np.float32([0, -20])], [1, 0])
    np.testing.assert_allclose(y, [-2.0611536e-9, -20], rtol=1e-6)
    np.testing.assert_allclose(gradient, [2.0611536e-9, -2.0611536e-9], rtol=1e-5)


@pytest.mark.parametrize("scale", [3e20, 1e38])
def test_shipped_norms_hold_at_any_scale(run, scale):
    x, w = np.float32([3, -2, 1]) * np.float32(scale), np.float32([1, 2, -1])
    for op, arrays, function in [
        (ops.rms_norm, [x, w], lambda x, w: x / sqrt(mean(x * x)) * w),
        (
            ops.layer_normalization,
            [x, w, w],
            lambda x, w, b: (x - mean(x)) / sqrt(mean((x - mean(x)) ** 2)) * w + b,
        ),
        (ops.normalize, [x[None]], lambda x: x / norm(x[0])),
        (
            ops.cosine_similarity,
            [x[None], w[None]],
            lambda x, w: [fsum((x * w)[0]) / norm(x[0]) / norm(w[0])],
        ),
    ]:
        assert_right(run(op, arrays), exactly(function, arrays), F32)


def test_the_gradient_of_a_dominant_share_keeps_its_digits(run):
    _, gradient = run(ops.softmax, [np.float32([0, -20])], [1, 0])
    np.testing.assert_allclose(gradient, [2.0611536e-9, -2.0611536e-9], rtol=1e-5)


@pytest.mark.parametrize("function", ["softmax", "log_softmax"])
def test_shares_of_a_product_count_their_cotangent_once(run, function):
    inputs, formula = {"q": "float[i, d]", "k": "float[j, d]"}, f"{function}(sum(q*k, d), j)"
    op = opgen.compile({"f": {"inputs": inputs, "outputs": {"y[i, j]": formula}}}).f
    arrays, seed = [np.float64([[1, 2, -1]]), np.float64([[1, 0, 1], [0.5, 1, 2]])], [[1, 3]]

    def weighted(q, k):
        shares = softmax(k @ q[0])
        return fsum(seed[0] * (shares if function == "softmax" else np.array([*map(log, shares)])))

    assert_right(run(op, arrays, seed)[1:], exactly(weighted, arrays)[1:], F64)


def test_attention_keeps_the_tiny_gradients_of_a_row_that_is_nearly_one_hot(run):
    arrays = [np.float32([x]) for x in ([[20]], [[1.1], [0]], [[1.3], [2]])]

    def attend(q, k, v):
        return (softmax(k[0] @ q[0, 0]) @ v[0])[None, None]

    assert_right(run(ops.attention, arrays)[:4], exactly(attend, arrays), F32)


def test_attention_as_a_quotient_of_sums_passes_its_own_checks_at_infinite_keys():
    op = opgen.compile("""
    attention:
      inputs: {q: "float[h, i, d]", k: "float[h, j, d]", v: "float[h, j, e]"}
      let:
        score: where(j <= i, sum(q * k, d) / sqrt(len(d)), -inf)
      outputs:
        y[h, i, e]: sum(exp(score) * v, j) / sum(exp(score), j)
    """).attention
    Checks(op).never_worse("numpy-float32")


def test_a_count_of_zero_wins_against_a_probability_of_zero(run):
    op = compiled("sum(N*log(x) + M*log(1 - x), k)", "N M x")
    y, _, _, gradient = run(op, np.float32([[0, 2], [3, 0], [0, 1]]))
    assert (y, *gradient) == (0, -3, 2)
    assert np.isnan(run(op, np.float32([[0, 2], [3, 0], [np.nan, 1]]))[0])


@pytest.mark.parametrize(
    "formula",
    [
        "sum(N * (log(x) / log(2) - x), k)",
        "sum(x * log(x) * N, k)",
        "sum(N / x, k)",
        "sum((N - x)**2 / x - x, k)",
        "sum(N * log(1 - exp(-x)), k)",
    ],
)
def test_an_entry_whose_weight_is_zero_does_not_count_at_its_pole(run, formula):
    op, arrays = compiled(formula, "x N"), np.float32([[0, 0.5, 2], [0, 3, 1]])
    (y, slopes, _), expected = run(op, arrays), run(op, arrays[:, 1:].copy())
    assert_right([y, slopes], [expected[0], np.append(0, expected[1])], F32)


@pytest.mark.parametrize(
    "formula",
    [
        "sum(softmax(x, k) * log(softmax(x, k)), k)",
        "logsumexp(x, k) - sum(softmax(x, k) * x, k)",
        "sum(exp(log_softmax(x, k)) * (log_softmax(x, k) - log_softmax(2*x, k)), k)",
        "sum(N * log_softmax(x / 2, k), k)",
        "sum(softmax(x, k)**0.3 + sqrt(softmax(x, k)), k)",
        "log(sum(exp(x * w), k))",
        "sum(x * exp(x), k) / sum(exp(x), k)",
        "sum((softmax(x, k) + softmax(2*x, k)) * log(softmax(x, k) + softmax(2*x, k)), k)",
    ],
)
def test_an_entry_that_is_masked_by_minus_infinity_does_not_count(run, formula):
    op = compiled(formula, "x N", fixed="w")
    arrays, scale = np.float32([[-np.inf, 0.5, 2], [0, 0.25, 0.75]]), np.array(1.5, F32)
    expected = run(op, [*arrays[:, 1:].copy(), scale])
    expected[1] = np.append(0, expected[1])
    assert_right(run(op, [*arrays, scale]), expected, F32)


def test_a_weight_that_has_a_gradient_keeps_it_at_zero(run):
    op = compiled("sum(w * softmax(x, k) * log(softmax(x, k)), k)", "x w")
    slopes = run(op, np.float32([[1, 1], [0, 1]]))[2]
    np.testing.assert_allclose(slopes, np.log(0.5) / 2, rtol=1e-6)


def test_a_count_of_zero_wins_against_a_divisor_of_zero(run):
    y, _, gradient = run(compiled("sum(N*log(N/x), k)", "N x"), np.float32([[0, 2], [0, 2]]))
    assert (y, *gradient) == (0, 0, -1)


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("(1 + q*n + (q*n)**2/3) * exp(-q*n)", lambda u: (1 + u + u * u / 3) * exp(-u)),
        ("sin(q*n) / (q*n)", lambda u: mpmath.sin(u) / u),
    ],
)
def test_a_function_of_a_scaled_norm_is_right_near_zero(run, formula, function):
    op = _of_scaled_norm(formula)
    for x in ([0, 0], [1e-4, 2e-4]):
        arrays = [np.float32(x), np.float32(0.5)]
        assert_right(run(op, arrays), exactly(lambda x, q: function(q * norm(x)), arrays), F32)


@functools.cache
def _of_scaled_norm(formula):
    inputs, lets = {"x": "float[k]", "q": "float[]"}, {"n": "sqrt(sum(x**2, k))"}
    spec = {"inputs": inputs, "let": lets, "outputs": {"y": formula}, "domain": ["q > 0"]}
    return opgen.compile({"f": spec}).f


def test_a_score_counts_as_one_variable_unless_an_exponential_reads_its_inputs():
    x, mean, scale = map(leaf, ["x", "mean", "scale"])
    score = (x - mean) / scale
    tail = apply("erfc", -(score / 2))
    (censored,) = with_sums_shared([apply("log", tail) - apply("exp", score)])
    assert [node.args[0] for node in topological([censored]) if is_fence(node)] == [score]
    modified = apply("exp", mean - x) * tail
    assert with_sums_shared([modified]) == [modified]


def test_shares_that_are_summed_across_their_rows_may_underflow(run):
    formula = "sum(softmax(x, c) * (c == t), b) / sum(softmax(x, c) + (c == t), b)"
    op = opgen.compile(
        {"f": {"inputs": {"x": "float[b, c]", "t": "int[b]"}, "outputs": {"y": formula}}}
    ).f
    np.testing.assert_allclose(run(op, [np.float32([[0, -200]]), np.array([0])])[0], [0.5, 0])


@pytest.mark.parametrize(
    ("output", "formula"),
    [
        ("y[i, j]", "exp(-sqrt(sum(((x[i, d] - x[j, d]) / s)**2, d)))"),
        ("y[i, j, k]", "s[k] * sqrt(sum((x[i, d] - x[j, d])**2, d))"),
    ],
)
def test_a_kernel_between_points_and_themselves_has_derivatives(output, formula):
    spec = {"inputs": {"x": "float[i, d]", "s": "float[d]"}, "outputs": {output: formula}}
    checks = Checks(opgen.compile({"f": spec}).f)
    checks.gradients("numpy-float64")
    checks.second_derivatives("numpy-float64")


def test_a_limit_at_the_origin_is_not_given_to_other_roots_of_its_numerator():
    formula = f"exp(-({NORM} - w)**2) * (cos(pi*{NORM}/5) + 1) / 2"
    with warnings.catch_warnings(action="ignore"):
        spec = {"inputs": {"x": "float[b, k]", "w": "float[b]"}, "outputs": {"y": formula}}
        op = opgen.compile({"f": spec}).f
    r = np.linspace(0.1, 2, 5000, dtype=np.float32)
    crest = np.float32(r + np.pi / 10 * np.tan(np.pi / 10 * r.astype(float)))
    slopes = op.vjp(r[:, None], crest)[1](np.ones_like(r))[0]
    np.testing.assert_allclose(slopes, 0, atol=1e-5)


def test_a_row_that_is_ignored_has_no_vote():
    x = np.float32([[0, 1], [0, -15]])
    np.testing.assert_allclose(ops.softmax_cross_entropy(x, np.array([-1, 0])), 3.0590227e-7, 1e-5)


def test_a_scan_whose_state_overflows():
    op = opgen.compile("""
    cell:
      inputs: [a, b, k]
      outputs: {y: a / (b + exp(k)), more: a + 3 * exp(k), total: b + exp(k)}
    means: {scan: {cell: cell, over: k, carry: {a: more, b: total}, emit: y}}
    """).means
    y = op(*np.zeros((2, 1), np.float32), np.float32([[100], [100], [100]]))[2]
    np.testing.assert_allclose(y.ravel(), [0, 1.5, 2], rtol=1e-6)


def test_a_step_is_repaired_together_with_the_exponentials_that_it_logs(run):
    text = 'f: {inputs: {k: "float[t]"}, outputs: {"y[t]": "log(exp(y[t - 1]) + exp(k))"}}'
    arrays = [np.float32([100, 101, -100, 99])]
    expected = exactly(lambda k: [log(1 + s) for s in np.cumsum([*map(exp, k)])], arrays)
    assert_right(run(opgen.compile(text).f, arrays), expected, F32)


def test_a_soft_minimum_over_three_neighbours_holds_at_large_costs(run):
    op = opgen.compile("""
    f:
      inputs: {c: "float[i, j]"}
      initial: {r: inf}
      let: {paths: "exp(-r[i - 1, j]) + exp(-r[i, j - 1]) + exp(-r[i - 1, j - 1])"}
      outputs:
        r[i, j]: c - where(i + j == 0, 0, log(paths))
    """).f
    y, slopes = run(op, [np.full((2, 3), 500.0)], seed=[[0, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(y, [[500, 1000, 1500], [1000, 1000, 1500 - np.log(2)]])
    np.testing.assert_allclose(slopes, [[1, 0.5, 0], [0, 0.5, 1]], atol=1e-12)


def test_distances_between_pairs_do_not_cancel_as_norms_less_a_product(run):
    op = opgen.compile("""
    f:
      inputs: {x: "float[i, d]", z: "float[j, d]"}
      outputs:
        y[i, j]: sum(x**2, d) + sum(z**2, d) - 2*sum(x*z, d)
    """).f
    arrays = [1e4 + np.float32(rows) for rows in ([[0, 1], [2, 0]], [[0, 3], [1, 0], [5, 0]])]
    expected = exactly(lambda x, z: ((x[:, None] - z) ** 2).sum(2), arrays)
    assert_right(run(op, arrays), expected, F32)


def test_second_derivatives_are_searched_for_on_first_use():
    op, x = compiled("log(1 + exp(x))", "x"), np.float32([200, 0])
    assert all(variant.hvp is None for variant in op.record.variants)
    np.testing.assert_allclose(op.hvp((x,), x * 0 + 1, (x * 0 + 1,))[0], [0, 0.25])


def test_a_recurrence_whose_state_overflows(run):
    op = opgen.compile("""
    wkv:
      inputs: {k: "float[t]", v: "float[t]"}
      let:
        a[t]: a[t - 1] / 2 + exp(k) * v
        b[t]: b[t - 1] / 2 + exp(k)
      outputs:
        y[t]: (a[t - 1] + 3 * exp(k) * v) / (b[t - 1] + 3 * exp(k))
    """).wkv

    def wkv(keys, values):
        a = b = 0
        for k, v in zip(keys, values, strict=True):
            yield (a + 3 * exp(k) * v) / (b + 3 * exp(k))
            a, b = a / 2 + exp(k) * v, b / 2 + exp(k)

    arrays = list(np.float32([[-110, -109, 100, 101], [1, 2, -3, 5]]))
    assert_right(run(op, arrays), exactly(lambda *x: list(wkv(*x)), arrays), F32)


@pytest.mark.parametrize(
    ("formula", "curvature"),
    [
        ("sqrt(sum(x**2, k))**2", 2),
        ("sum(abs(x)**2, k)", 2),
        ("sum(maximum(x, 0) + log(1 + exp(-abs(x))), k)", 1 / 4),
        ("sum(minimum(x, 0) - log1p(exp(-abs(x))), k)", -1 / 4),
        ("sum(maximum(x, 0)**2, k)", 1 / 2),  # A real kink keeps its shared slope.
        (f"(1 + {NORM}) * exp(-{NORM})", -1),
        (f"minimum({NORM}, 1)**2", 2),
        ("sum(relu(x)**2 + relu(-x)**2, k)", 2),
        ("sum(x * sign(x) * tanh(abs(x)), k)", 2),
        ("sum(sqrt(x**2 + (2*x)**2)**2, k)", 10),
        ("sum(where(abs(x) > 0, (exp(x) - 1)/x, 1), k)", 1 / 3),
        (f"where(sum(x**2, k) <= 0, 1, sin({NORM}) / {NORM})", -1 / 3),
    ],
)
def test_second_derivatives_at_zero(formula, curvature):
    (found,) = compiled(formula, "x").hvp((np.zeros(2),), np.ones(()), (np.array([1.0, 0]),))
    np.testing.assert_allclose(found, [curvature, 0], rtol=1e-14)


@pytest.mark.parametrize("part", ["relu(x)", "where(x <= 0, 0, x)", "x * (0 < x)", "x + relu(-x)"])
def test_comparisons_take_the_same_side_of_a_kink_as_its_other_parts(part):
    _, pullback = compiled(f"{part} + log1p(exp(-abs(x)))", "x").vjp(np.zeros(1))
    np.testing.assert_allclose(pullback(np.ones(1))[0], 1 / 2, rtol=1e-14)


def test_an_even_function_of_a_radius_has_its_curvature_at_the_origin():
    op, origin = compiled("cos(sqrt(x**2 + z**2))", "x z"), (np.zeros(1), np.zeros(1))
    found = op.hvp(origin, np.ones(1), (np.float64([2]), np.float64([3])))
    np.testing.assert_allclose(found, [[-2], [-3]])


# fmt: off
SEAMS = {
    "erf": ("(erf(x) - erf(z))/(x - z)",
            lambda x, z: (mpmath.erf(x) - mpmath.erf(z)) / (x - z), 0.75),
    "gamma": ("where(x == 0, digamma(z), (lgamma(z + x) - lgamma(z))/x)",
              lambda x, z: (loggamma(z + x) - loggamma(z)) / x, 0),
    "itself": ("where(x != 0, z*x/x, z)", lambda x, z: z * x / x, 0),
}
# fmt: on


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("gap", [0, 2.0**-22, -(2.0**-14)])
@pytest.mark.parametrize("name", SEAMS)
def test_a_quotient_of_several_inputs_is_right_on_and_beside_its_seam(run, name, gap, dtype):
    formula, function, seam = SEAMS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        op = seamed(formula)
    arrays = [np.array(seam + gap, dtype), np.array(0.75, dtype)]
    expected = exactly(lambda x, z: function(x + mpmath.mpf(2) ** -300, z), arrays)
    assert_right(run(op, arrays), expected, dtype)


@functools.cache
def seamed(formula):
    return opgen.compile(f'f: {{inputs: [x, z], outputs: {{y: "{formula}"}}}}').f


def test_a_quotient_has_its_curvature_on_its_seam():
    op, point = seamed(SEAMS["erf"][0]), (np.zeros(1), np.zeros(1))
    found = op.hvp(point, np.ones(1), (np.ones(1), np.zeros(1)))
    np.testing.assert_allclose(found, np.array([[-4], [-2]]) / 3 / np.sqrt(np.pi), rtol=1e-14)


def mellow(x, w):
    return log(mean(np.array([exp(w * each) for each in x]))) / w


def renyi(x, w):
    return log(fsum(softmax(x) ** w)) / (1 - w)


ENTROPY = "-sum(softmax(x, k) * log(softmax(x, k)), k)"
# fmt: off
POLES = {
    "mellowmax": ("log(mean(exp(w*x), k))/w", mellow, 0),
    "power mean": ("mean(x**w, k)**(1/w)", lambda x, w: mean(x**w) ** (1 / w), 0),
    "guarded": (f"where(w == 1, {ENTROPY}, log(sum(softmax(x, k)**w, k))/(1 - w))", renyi, 1),
    "flat at first": ("log(mean(exp(w*relu(x - 5)), k))/w",
                      lambda x, w: mellow([max(each - 5, 0) for each in x], w), 0),
    "slopes that are each other's": ("mean(tanh(w**2*x), k)/w**2",
                                     lambda x, w: mean([*map(mpmath.tanh, x * w**2)]) / w**2, 0),
    "a slope of its own square": ("mean(tan(w*x), k)/w",
                                  lambda x, w: mean([*map(mpmath.tan, x * w)]) / w, 0),
}
# fmt: on


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("gap", [0, 2.0**-22, -(2.0**-16)])
@pytest.mark.parametrize("name", POLES)
def test_a_pole_that_cancels_through_a_sum_is_removed_from_one_row_of_many(run, name, gap, dtype):
    formula, function, pole = POLES[name]
    x, w = np.tile(np.array([0.5, 1.25, 6], dtype), (64, 1)), np.full(64, 0.5, dtype)
    w[0] = pole + gap
    expected = exactly(lambda x, w: function(x, w + mpmath.mpf(2) ** -1100), [x[0], w[0, ...]])
    found = run(compiled(formula, "x", fixed="w"), [x, w])
    assert_right([each[0] for each in found], expected, dtype)


def test_a_series_is_not_trusted_where_its_last_terms_vanish_by_chance(run):
    # The third, fourth and fifth cumulants of this row are 0.
    arrays = [np.float64([-900, 0, 0, 0, 0, 900]), np.array(2.0**-8)]
    found = run(compiled(POLES["mellowmax"][0], "x", fixed="w"), arrays)
    assert_right(found, exactly(mellow, arrays), F64)


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("mean((w*x)**9, k)/w", lambda x, w: mean((x * w) ** 9) / w),
        ("mean(w + ((w**2*x)**2)**1.5, k)/w", lambda x, w: 1 + mean(abs(x) ** 3) * w**5),
        ("mean(w*x + (w*x)**9, k)/w", lambda x, w: mean(x + x**9 * w**8)),
    ],
)
def test_a_series_is_not_trusted_where_the_change_lies_beyond_its_terms(run, formula, function):
    arrays = [np.float64([900, 4000, 7000]), np.array(2.0**-8)]
    assert_right(run(compiled(formula, "x", fixed="w"), arrays), exactly(function, arrays), F64)


def test_a_formula_too_deep_for_a_series_builds_without_one():
    lets = ", ".join(f"a{n + 1}: sin(a{n})" for n in range(280))
    inputs = 'inputs: {x: "float[k]", w: "float[]"}'
    with pytest.warns(AccuracyWarning, match="too large to be measured"):
        op = opgen.compile(
            f'f: {{{inputs}, let: {{a0: w*x, {lets}}}, outputs: {{y: "mean(a280, k)/w"}}}}'
        ).f
    expected = x = np.array([0.5, 1.25, 6])
    for _ in range(280):
        expected = np.sin(expected)
    np.testing.assert_allclose(op(x, np.array(1.0)), expected.mean())


def test_a_pole_stays_where_it_cancels_only_for_one_length():
    op = compiled("(sum(x**w, k)/5 - 1)/w", "x", fixed="w")
    np.testing.assert_allclose(op(np.ones((64, 3)), np.full(64, 2.0**-20)), -0.4 * 2**20)


def test_a_masked_share_has_no_slope_under_a_power(run):
    x, w = np.float32([-np.inf, 1, 2]), np.array(0.5, F32)
    y, by_x, by_w = run(compiled("sum(softmax(x, k)**w, k)", "x", fixed="w"), [x, w])
    assert by_x[0] == 0
    expected = exactly(lambda x, w: fsum(softmax(x) ** w), [x[1:], w])
    assert_right([y, by_x[1:], by_w], expected, F32)


def of_shares(term):
    return lambda x, z: fsum(map(term, softmax(x), softmax(z)))


# fmt: off
DIVERGENCES = {
    "triangular": ("(P - Q)**2/(P + Q)", lambda p, q: (p - q) ** 2 / (p + q)),
    "Pearson": ("(P - Q)**2/Q", lambda p, q: (p - q) ** 2 / q),
    "Jeffreys": ("(P - Q)*log(P/Q)", lambda p, q: (p - q) * log(p / q)),
    "Bhattacharyya": ("sqrt(P*Q)", lambda p, q: sqrt(p * q)),
    "varentropy": ("P*log(P)**2 + Q**2", lambda p, q: p * log(p) ** 2 + q * q),
    "k3": ("P*(Q/P - log(Q/P) - 1)", lambda p, q: q - p * log(q / p) - p),
    "k3 by logarithms": ("P*(exp(log(Q) - log(P)) - log(Q) + log(P) - 1)",
                         lambda p, q: q - p * log(q / p) - p),
}
# fmt: on


def divergence_of(name):
    formula, term = DIVERGENCES[name]
    formula = formula.replace("P", "softmax(x, k)").replace("Q", "softmax(z, k)")
    return compiled(f"sum({formula}, k)", "x z"), of_shares(term)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_a_class_that_both_sides_mask_adds_nothing_to_a_divergence(run, name):
    (op, function), arrays = divergence_of(name), np.float32([[-np.inf, 1, 2], [-np.inf, 0.5, -1]])
    y, by_x, by_z = run(op, list(arrays))
    assert by_x[0] == by_z[0] == 0
    assert_right([y, by_x[1:], by_z[1:]], exactly(function, list(arrays[:, 1:])), F32)


@pytest.mark.parametrize("name", ["k3", "k3 by logarithms"])
def test_a_share_that_underflows_does_not_win_against_its_reciprocal(run, name):
    (op, function), arrays = divergence_of(name), list(np.float32([[-200, 1, 2], [1, 0.5, -1]]))
    assert_right(run(op, arrays), exactly(function, arrays), F32)


@pytest.mark.parametrize("rate", [0, 2.0**-14])
def test_a_quotient_of_a_sum_and_an_input_has_its_limit(run, rate):
    arrays = [np.float32([0.5, 1.25]), np.array(rate, F32)]
    op = compiled("(exp(w*sum(x, k)) - 1)/w", "x", fixed="w")
    assert_right(run(op, arrays), exactly(lambda x, w: mpmath.expm1(w * fsum(x)) / w, arrays), F32)


def test_further_derivatives_are_run_again_too():
    op, x = compiled("sqrt(sum(x**2, k))", "x"), np.float32([3e30, -4e30])
    move = np.float32([1, 0])
    np.testing.assert_allclose(op.jvp((x,), (move,)), [5e30, 0.6], rtol=1e-6)
    (found,) = op.hvp((x,), np.float32(1), (move,))
    np.testing.assert_allclose(found, [0.64 / 5e30, 0.48 / 5e30], rtol=1e-6)
    np.testing.assert_allclose(opgen.grad(op)(x), [0.6, -0.8], rtol=1e-6)


def test_out_is_filled_by_the_second_run():
    x, out = np.float32([[3e30, -4e30], [3, 4]]), np.empty((2, 2), np.float32)
    for _ in range(2):
        assert ops.normalize(x, 0, out=out) is out
        np.testing.assert_allclose(out, [[0.6, -0.8], [0.6, 0.8]], rtol=1e-6)


def test_ordinary_rows_and_rows_of_zeros_are_not_run_again(monkeypatch):
    from opgen.runtime.retry import RetryingExecutor

    runs = []
    monkeypatch.setattr(RetryingExecutor, "_may_gain", lambda *_: runs.append(1))
    x = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    x[3] = 0
    ops.rms_norm(x, x[0]), ops.layer_normalization(x, x[0], x[0]), ops.normalize(x)
    ops.cosine_similarity(x, x[::-1]), compiled("sqrt(sum(x**2, k))", "x")(x)
    x[7, 0], labels = 50, np.zeros(50, int)
    ops.softmax_cross_entropy(x, labels), ops.logsumexp(x, 1)
    ops.layer_normalization(np.full((2, 8), 3, np.float32), x[0], x[0])
    assert not runs
    ops.normalize(x * np.float32(1e30))
    assert runs


def test_a_divergence_of_products_is_run_again_only_where_its_sides_are_alike(make_op, monkeypatch):
    from opgen.runtime.retry import RetryingExecutor

    op = make_op("""
        inputs: {x: 'float[n, d]', z: 'float[n, d]', w: 'float[v, d]'}
        let: {p: 'softmax(sum(x * w, d), v)', q: 'softmax(sum(z * w, d), v)', m: (p + q) / 2}
        outputs: {y: 'sum(p * log(p / m) + q * log(q / m), v)'}
    """)
    x, z, w = np.random.default_rng(0).normal(size=(3, 100, 4)).astype(np.float32)
    near = x + z / 4096
    np.testing.assert_allclose(op(x, near, w), op(x.astype(float), near, w), rtol=1e-5)
    monkeypatch.setattr(RetryingExecutor, "_may_gain", lambda *_: pytest.fail("It was doubted."))
    np.testing.assert_allclose(op(x, z, w), op(x.astype(float), z, w), rtol=1e-5)


def test_pytorch_tensors_are_run_again():
    import torch

    x = torch.tensor([[3e30, -4e30]], requires_grad=True)
    ops.normalize(x)[0, 0].backward()
    np.testing.assert_allclose(x.grad, [[0.64 / 5e30, 0.48 / 5e30]], rtol=1e-6)
    batched = torch.vmap(ops.normalize)(torch.stack([x, x / 1e30]).detach())
    np.testing.assert_allclose(batched, [[[0.6, -0.8]]] * 2, rtol=1e-5)


def test_a_build_warns_once_and_briefly_and_only_of_ordinary_inputs():
    from opgen.compiler import compile_op
    from opgen.spec import load_text
    from opgen.stabilize import Stabilizer

    def built(formula):
        text = f"f: {{inputs: [x], outputs: {{fine: 2*x, y: '{formula}'}}}}"
        return compile_op(load_text(text)[0], Stabilizer())

    loud, quiet = built("sin(x + 10**15)"), built("lgamma(x + 1)")
    (warning,) = loud.warnings
    assert warning.startswith("f: in float64, the output y is wrong at x = ") and len(warning) < 100
    assert len(loud.findings) > 1
    assert quiet.findings and not quiet.warnings


def test_jax_arrays_are_run_again_without_x64():
    import jax

    x = jax.numpy.asarray([[3e30, -4e30]], "float32")
    slope = jax.grad(lambda x: ops.normalize(x)[0, 0])
    np.testing.assert_allclose(ops.normalize(x), [[0.6, -0.8]], rtol=1e-6)
    for function in (slope, jax.jit(slope), lambda x: jax.vmap(slope)(x[None])[0]):
        np.testing.assert_allclose(function(x), [[0.64 / 5e30, 0.48 / 5e30]], rtol=1e-6)


def test_a_quotient_of_gammas_that_is_in_range_rounds_as_written(run):
    op = compiled(
        "gamma(N + 1) / (gamma(J + 1) * gamma(N - J + 1)) * x**J",
        "N J x",
        "domain: [0 <= J <= N, x >= 0]",
    )
    y, _, _, gradient = run(op, np.float64([[10, 10, 10], [3, 0, 1], [2, 0, 0]]))
    np.testing.assert_allclose([y, gradient], [[960, 1, 0], [1440, 0, 10]], rtol=1e-15)


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("cumsum(x, -1) - x + z", lambda x, z: x.cumsum(-1) - x + z),
        ("prod(x, -1, keepdims=True) / x + z", lambda x, z: x.prod(-1, keepdims=True) / x + z),
        ("cumprod(x, -1) / x + x*z", lambda x, z: x.cumprod(-1) / x + x * z),
        (
            "sum(x, -1) - cumsum(x, -1) + z",
            lambda x, z: x.sum(-1, keepdims=True) - x.cumsum(-1) + z,
        ),
        (
            "x - cumsum(x, -1) + sum(x, -1) + z",
            lambda x, z: x - x.cumsum(-1) + x.sum(-1, keepdims=True) + z,
        ),
        (
            "prod(x, -1) / cumprod(x, -1) + x*z",
            lambda x, z: x.prod(-1, keepdims=True) / x.cumprod(-1) + x * z,
        ),
    ],
)
def test_an_entry_that_is_left_out_may_be_broadcast_along_its_row(run, formula, function):
    for shape in [(2, 1), (2, 3)]:
        arrays = [np.arange(2.0, 2 + np.prod(shape)).reshape(shape), np.arange(1.0, 4)]
        assert_right(run(compiled(formula, "x z"), arrays), exactly(function, arrays), F64)


@pytest.mark.parametrize(
    ("formula", "first", "value", "slopes"),
    [
        ("sum(x, i) - cumsum(x, i)", -1e30, [9, 7, 4, 0], [0, 1, 2, 3]),
        ("cumsum(x, i)[-1] - cumsum(x, i)", -np.inf, [9, 7, 4, 0], [0, 1, 2, 3]),
        ("x - cumsum(x, i) + sum(x, i)", 2.0**100, [2.0**100, 9, 7, 4], [1, 2, 3, 4]),
        ("prod(x, i) / cumprod(x, i)", 0, [24, 12, 4, 1], [0, 12, 12, 10]),
    ],
)
def test_earlier_entries_do_not_spoil_what_remains(run, make_op, formula, first, value, slopes):
    op = make_op(f"inputs: {{x: 'float[i]'}}\noutputs:\n  y: {formula}")
    np.testing.assert_array_equal(run(op, [np.float32([first, 2, 3, 4])]), [value, slopes])


def test_an_offset_that_is_dropped_still_passes_on_its_nan(run):
    op = compiled("softmax(x + log(w), k)", "x", fixed="w")
    y, _, slopes = run(op, [np.float32([[1, 1], [1, 1]]), np.float32([-1, 3])])
    np.testing.assert_array_equal([*y.ravel(), slopes[1]], [np.nan, np.nan, 0.5, 0.5, 0])


def test_a_long_chain_of_products_is_walked_without_recursion():
    lets = {f"a{n + 1}": f"a{n} * w" for n in range(600)}
    spec = {"inputs": ["a0", "w"], "params": {"c": 2.0}, "let": lets, "outputs": {"y": "c * a600"}}
    with pytest.warns(UserWarning, match="too large to be measured"):
        op = opgen.compile({"f": spec}).f
    with opgen.config(backend="numpy"):
        np.testing.assert_allclose(op(np.ones(1), np.full(1, 1.001)), 2 * 1.001**600, rtol=1e-12)


def test_a_bessel_function_has_the_range_of_the_type_that_mends_a_row():
    found = special.i0_derivative(np.longdouble([1000]), 0)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(
            found, special.i0e_derivative(1e3, 0) * np.exp(np.longdouble(1e3))
        )


def test_an_empty_bin_leaves_the_other_slopes_of_an_entropy_finite(run):
    op = compiled("-sum(x / sum(x, k) * log(x / sum(x, k)), k)", "x")
    (y, slopes), expected = run(op, [np.float32([0, 1, 2])]), run(op, [np.float32([1, 2])])
    assert_right([y, slopes[1:]], expected, F32)
    assert slopes[0] == np.inf


@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_table_gets_its_gradient_from_every_row_of_a_doubted_call(run, dtype):
    op = opgen.compile(
        """f:
          inputs: {table: "float[v, d]", ids: "int[n, k]", weight: "float[n, k]"}
          let: {bag: "sum(weight * table[ids, d], k)"}
          outputs: {y: bag - abs(bag)}"""
    ).f
    table, weight = np.array([[1, -2], [3, -4]], dtype), np.array([[1, 2], [4, 8], [-1, -3]], dtype)
    _, by_table, _, _ = run(op, [table, np.array([[0, 1], [1, 1], [0, 0]]), weight])
    np.testing.assert_array_equal(by_table, [[-8, 2], [0, 28]])
