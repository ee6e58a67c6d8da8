"""Arrays of more than 2^31 elements. They take 9 GB, so they are part of the full matrix only."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.ops import dropout, elu, multiply, softmax
from opgen.testing.backends import is_full

SIZE = 2**31 + 2**17
SPOTS = np.array([0, 2**30 + 1, 2**31 - 1, 2**31, 2**31 + 1, SIZE - 1])
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

pytestmark = pytest.mark.skipif(
    not is_full() or MEMORY < 14 * 2**30, reason="needs OPGEN_TEST_FULL=1 and 14 GB of memory"
)


@pytest.fixture(scope="module")
def x():
    array = np.zeros(SIZE, np.float16)
    array[SPOTS] = [-1, 2, -3, 4, -5, 6]
    with opgen.config(backend="native"):
        yield array


def count_nonzero(array):
    return np.count_nonzero(array.view(np.uint16) if array.itemsize == 2 else array)


def test_elementwise(x):
    y = elu(x)
    assert_array_equal(y[SPOTS], elu(x[SPOTS]))
    assert count_nonzero(y) == len(SPOTS)


def test_a_reversed_view(x):
    assert_array_equal(elu(x[::-1])[::-1][SPOTS], elu(x[SPOTS]))


def test_one_row(x, formula):
    assert formula("sum(x, axis)")(x) == 3
    assert formula("max(x, axis)")(x) == 6
    assert formula("mean(x + 1, axis)")(x) == 1


def test_many_rows(x):
    rows = x.reshape(-1, 2**10)
    assert_array_equal(softmax(rows)[SPOTS // 2**10], softmax(rows[SPOTS // 2**10]))


def test_the_gradient_of_a_broadcast_input(x):
    rows = x.reshape(-1, 2**10)
    pullback = multiply.vjp(rows, np.ones(2**10, np.float16), wrt="x2")[1]
    expected = np.bincount(SPOTS % 2**10, x[SPOTS].astype(float) ** 2)
    assert_allclose(pullback(rows)[1], expected)


def test_draws():
    ones = np.broadcast_to(np.float16(1), SIZE)
    with opgen.config(backend="native"):
        y = dropout(ones, rng=7)
    assert 0.49 < np.mean(y[2**31 :] == 0) < 0.51
    assert not np.array_equal(y[2**31 :], y[: SIZE - 2**31])
    assert_array_equal(y[:1000], dropout(ones[:1000], rng=7))
