"""Large calls look up what is costly to compute from one 16-bit value."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opgen
from opgen import ops
from opgen.runtime import engines

HALVES = [np.float16, ml_dtypes.bfloat16]
TWO_INPUTS = """
inputs: [a, b]
params: {scale: 2.0}
let: {left: asinh(a), right: asinh(b)}
outputs: {y: left * right + left * scale + right}
"""


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def value_and_gradients(op, seed, *arrays):
    with opgen.config(backend="native"):
        y, pullback = op.vjp(*arrays)
        return np.array([y, *pullback(seed)], np.float32)


def tables():
    return sum(piece.source.count("OG_TABLE(") for piece in engines.load("native").store.loaded)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("count", [1, 2])
def test_a_table_gives_what_computing_gives(make_op, dtype, count):
    op = make_op(TWO_INPUTS) if count == 2 else ops.gelu
    rng = np.random.default_rng(0)
    arrays = np.array([rng.permutation(every_value(dtype)) for _ in range(1 + count)])
    computed = [value_and_gradients(op, *part) for part in np.split(arrays, 16, 1)]
    before = tables()
    assert_array_equal(value_and_gradients(op, *arrays), np.hstack(computed))
    assert count == 1 or tables() >= before + 2


def test_an_array_of_floats_beside_one_of_16_bits_is_not_looked_up(make_op):
    op, a = make_op(TWO_INPUTS), every_value(np.float16)
    b = np.linspace(-3, 3, a.size, dtype=np.float32)
    with opgen.config(backend="native"):
        assert_array_equal(op(a, b), op(a.astype(np.float32), b))


def test_bfloat16_results_are_rounded_to_even_and_keep_subnormals():
    x = every_value(ml_dtypes.bfloat16)
    with opgen.config(backend="native"), np.errstate(all="ignore"):
        for factor in (0.75, 1.5):
            exact = x.astype(np.float32) * np.float32(factor)
            found = ops.multiply(x, np.full_like(x, factor)).astype(np.float32)
            assert_array_equal(found, exact.astype(x.dtype).astype(np.float32))
