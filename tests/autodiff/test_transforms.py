import collections
import copy
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgen
from opgen import grad, ops, value_and_grad, vjp
from opgen.autodiff import indexing
from opgen.autodiff.tape import Primitive

Pair = collections.namedtuple("Pair", "left right")


def test_trees_argnums_aux_and_keywords():
    def function(tree, n, y, *, scale):
        used = tree["pair"].left * tree["list"][0][0]
        return scale * n * np.sum(used * y), {"used": used, "note": "text"}

    tree = {"pair": Pair(np.ones(2), np.ones(3, "f4")), "list": [(2.0,), None]}
    both = value_and_grad(function, (-1, 0), has_aux=True)
    (value, aux), (gy, gtree) = both(tree, 1, 3.0, scale=10)
    assert (value, gy, aux["used"].tolist(), aux["note"]) == (120, 40, [2, 2], "text")
    np.testing.assert_equal(gtree, {"pair": (np.full(2, 60), np.zeros(3)), "list": [(60,), None]})
    assert gtree["pair"].right.dtype == np.float32
    assert grad(function, 2, has_aux=True)(tree, 1, 3.0, scale=1)[0] == 4


def test_vjp_of_trees_can_be_called_again():
    def function(x, y):
        return {"a": x * y, "b": (x, x), "index": x.argmax(), "constant": np.ones(1)}, 7

    result, pullback, aux = vjp(function, np.array([1.0, 2.0]), 3.0, has_aux=True)
    assert (result["a"].tolist(), aux) == ([3, 6], 7)
    ones = np.ones(2)
    for _ in range(2):
        gx, gy = pullback({"b": (ones, ones), "a": [1, 1], "index": None, "constant": ones[:1]})
        assert (gx.tolist(), gy) == ([5, 5], 3)


def test_constant_results_and_integer_inputs():
    assert grad(lambda x: 1.0)(np.ones(2)).tolist() == [0, 0]
    gx, gi = grad(lambda p: p[0][p[1]].sum(), allow_int=True)((np.ones(2), np.array([1, 1])))
    assert (gx.tolist(), gi.tolist()) == ([0, 2], [0, 0])


@pytest.mark.parametrize(
    "function",
    [lambda x, y: x, lambda x, y: np.stack([x, y]), lambda x, y: x + y, lambda x, y: x.T.sum()],
)
def test_gradients_are_fresh(function):
    x = np.ones((2, 3))
    y, pullback = vjp(function, x, x)
    cotangent = np.ones_like(y)
    arrays = [x, y, cotangent, *pullback(cotangent), *pullback(cotangent)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_control_flow_and_rebinding():
    def function(x):
        before = x
        while x < 10:
            x *= x
        return copy.deepcopy(x) + before if x else 0.0

    assert value_and_grad(function)(2.0) == (18, 33)


def test_levels_stay_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6
    assert grad(lambda x: x * grad(lambda y: x)(x))(3.0) == 0
    assert grad(lambda x: value_and_grad(lambda y: x * x)(1.0)[0])(3.0) == 6
    assert grad(lambda x: grad(lambda y: (y, x * y), has_aux=True)(x)[1])(3.0) == 6
    assert grad(lambda x: grad(lambda y: grad(lambda z: x * y * z * z)(y))(x))(3.0) == 24


def test_the_sixth_derivative():
    function = lambda x: np.exp(2 * x)  # noqa: E731
    for _ in range(6):
        function = grad(function)
    assert function(0.0) == 64


def test_a_tracer_that_escapes_is_its_value():
    leaked = []
    grad(lambda x: leaked.append(x * 2) or x)(3.0)
    (six,) = leaked
    assert (float(six), np.asarray(six), six * six, ops.square(six)) == (6, 6, 36, 36)
    assert grad(lambda x: six * x * np.sqrt(six * six))(six) == 36
    assert value_and_grad(lambda x: six)(1.0) == (6, 0)

    def outer(x):
        grad(lambda y: leaked.append(x * y) or y)(x)
        return leaked[-1] * x

    assert grad(outer)(2.0) == 12


def test_threads_have_their_own_tapes():
    barrier = threading.Barrier(4, timeout=60)

    def function(x):
        barrier.wait()
        for _ in range(200):
            x = x * 1.0 + 0.0
        barrier.wait()
        return x * x * x

    def second(x):
        with opgen.config(backend="numpy"):
            return grad(grad(function))(x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(second, [1.0, 2.0, 3.0, 4.0])) == [6, 12, 18, 24]
        assert grad(lambda x: sum(pool.map(lambda k: k * x, range(50))))(1.0) == 1225


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(50_000):
            x = x * 1.0 + 1.0
        return x

    with opgen.config(backend="native"):
        assert value_and_grad(chain)(0.0) == (50_000, 1)


def test_shared_nodes_are_visited_once():
    def doubling(x):
        for _ in range(200):
            x = x + x
        return x

    assert grad(doubling)(1.0) == 2.0**200


def test_a_loop_over_rows_makes_one_dense_gradient(monkeypatch):
    calls, scatter = [], indexing._scatter
    monkeypatch.setattr(indexing, "_scatter", lambda *a, **k: calls.append(1) or scatter(*a, **k))
    assert grad(lambda x: sum(x).sum())(np.ones((100, 2))).tolist() == [[1, 1]] * 100
    assert len(calls) == 1


@pytest.mark.parametrize("use", [np.multiply, np.dot, ops.multiply])
def test_a_small_buffer_may_be_reused(use):
    def function(x):
        buffer, index, total = np.empty(2), np.array([0, 0]), 0
        for value in (1, 2):
            buffer[:], index[:] = value, value - 1
            total += np.sum(use(x[index] ** 2, buffer))
        buffer[:] = np.nan
        return total

    assert grad(function)(np.ones(2)).tolist() == [4, 8]
    assert grad(lambda x: grad(function)(x).sum())(np.ones(2)).tolist() == [4, 8]


def test_a_pullback_survives_writes_to_its_input_and_result():
    x = np.zeros(2)
    y, pullback = vjp(lambda x: np.exp(np.sin(x)), x)
    x[:] = y[:] = np.nan
    assert pullback(np.ones(2))[0].tolist() == [1, 1]


def test_refilling_a_large_buffer_is_an_error():
    def function(x):
        buffer = np.ones(1_000_000)
        total = np.sum(x * buffer)
        buffer += 1
        return total

    with pytest.raises(RuntimeError, match=r"shape \(1000000,\) was written in place"):
        grad(function)(1.0)


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a.T, lambda a: a[::2], lambda a: np.broadcast_to(a, (2, *a.shape))],
)
@pytest.mark.parametrize("write", ["one", "last", "swap", "negate"])
def test_any_write_to_a_large_constant_is_an_error(view, write):
    data = np.random.default_rng(0).random((2001, 600))
    _, pullback = vjp(lambda x: np.sum(x * view(data)), 1.0)
    np.testing.assert_allclose(pullback(1.0), view(data).sum())
    if write == "swap":
        data[2, [3, 4]] = data[2, [4, 3]]
    else:
        data[{"one": (2, 3), "last": (-1, -2), "negate": ...}[write]] *= -1
    with pytest.raises(RuntimeError, match="written in place"):
        pullback(1.0)


def test_a_primitive_with_several_inputs_and_outputs():
    @Primitive
    def rotate(a, b, *, scale):
        return a * b, scale * a, np.array(7)

    @rotate.define_vjp
    def _(step, a, b, *, scale):
        outputs = rotate(a, b, scale=scale)
        a, b = step.keep(0), step.keep(1)

        def pullback(g, h, count):
            assert count is None
            return g * b + (0 if h is None else scale * h), g * a

        return outputs, pullback

    def function(x):
        product, scaled, count = rotate(x, x * x, scale=2)
        assert type(count) is np.ndarray
        return product * scaled + rotate(x, np.array(5.0), scale=0)[0]

    assert (grad(function)(1.0), grad(grad(grad(function)))(1.0)) == (13, 48)


def test_a_later_process_does_not_derive_a_third_order_again():
    assert grad(grad(grad(ops.sin)))(0.0) == -1
    script = (
        "import sys; from opgen import grad; from opgen.ops import sin\n"
        "assert grad(grad(grad(sin)))(0.0) == -1\n"
        "assert 'opgen.compiler' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
