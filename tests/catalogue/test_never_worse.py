"""Formulas that are right as written stay right, at the values that real data is full of."""

import numpy as np
import pytest

import opgen
from opgen import ops

SPECS = """
blend: {inputs: [m, x, v], outputs: {y: m*x + (1 - m)*v}}
lerp: {inputs: [a, b, t], outputs: {y: a*(1 - t) + b*t}}
masked_softmax:
  inputs: [x, m]
  params: {fill: -1.0e+9}
  let: {z: m*x + (1 - m)*fill}
  outputs: {y: "exp(z) / sum(exp(z), -1)"}
nested: {inputs: [a, b, c], outputs: {y: "logaddexp(logaddexp(a, b), c)"}}
"""

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.usefixtures("backend"),
]


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    with opgen.config(backend=request.param):
        yield


@pytest.fixture(scope="module")
def own():
    return opgen.compile(SPECS)


def slopes(op, *inputs, dtype):
    y, back = op.vjp(*(np.array(x, dtype) for x in inputs))
    return back(np.ones_like(y))


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e20, -3.4e38])
def test_a_blend_gives_the_side_that_is_chosen(own, mask, dtype):
    m, x, v = dtype([1, 0]), dtype([1, 1]), dtype([mask, mask])
    np.testing.assert_array_equal(own.blend(m, x, v), dtype([1, mask]))
    np.testing.assert_array_equal(own.lerp(v, x, m), dtype([1, mask]))
    np.testing.assert_array_equal(own.lerp(x, v, m), dtype([mask, 1]))


def test_a_softmax_over_a_blend_ignores_what_is_masked(own, dtype):
    found = own.masked_softmax(dtype([1, 2, 3]), dtype([1, 1, 0]))
    np.testing.assert_allclose(found, [1 / (1 + np.e), np.e / (1 + np.e), 0], rtol=1e-6)


def test_interpolation_ends_on_its_ends(dtype):
    found = ops.linear_interpolate(dtype([1, 0]), dtype([0.1, 1e4]), dtype([1e4, 0.1]))
    np.testing.assert_array_equal(found, dtype([0.1, 0.1]))


def test_a_slope_of_zero_is_not_nan(dtype):
    assert slopes(ops.focal_loss, [-1e4], [0], dtype=dtype)[1] == 0
    by_exponent = slopes(ops.power, [1, 1], [np.inf, -np.inf], dtype=dtype)[1]
    np.testing.assert_array_equal(by_exponent, [0, 0])


def test_masked_terms_of_a_nested_logaddexp_get_no_gradient(own, dtype):
    found = slopes(own.nested, [-np.inf], [-np.inf], [1], dtype=dtype)
    np.testing.assert_array_equal(found, [[0], [0], [1]])


@pytest.mark.parametrize("name", ["rms_norm", "normalize"])
def test_a_row_of_the_lowest_number_has_a_gradient_of_zero(name, dtype):
    inputs = [np.full((1, 5), np.finfo(dtype).min), np.ones(5)][: 1 + (name == "rms_norm")]
    found = slopes(getattr(ops, name), *inputs, dtype=dtype)[0]
    np.testing.assert_allclose(found, 0, atol=np.finfo(dtype).tiny)
