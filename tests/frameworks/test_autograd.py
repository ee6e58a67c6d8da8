import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from opgen import ops

autograd = pytest.importorskip("autograd")
import autograd.numpy as anp  # noqa: E402
from autograd.test_util import check_grads  # noqa: E402


def total(results):
    return sum(anp.sum(anp.sin(y)) for y in (results if isinstance(results, tuple) else [results]))


def test_check_grads(sample):
    np.random.seed(0)
    function, count = sample.function(), len(sample.values)
    y, pullback = sample.call(sample.op.vjp, sample.arrays)
    seeds = tuple(map(np.cos, y)) if isinstance(y, tuple) else np.cos(y)
    found = autograd.grad(lambda *xs: total(function(*xs)), tuple(range(count)))(*sample.values)
    for a, b in zip(found, [g for g in pullback(seeds) if g is not None], strict=True):
        assert_allclose(a, b, rtol=1e-12, atol=1e-14)
    if sample.has_true_gradient:
        check_grads(lambda xs: total(function(*xs)), order=2)(tuple(sample.values))


def test_any_order():
    function = ops.sin
    for order in range(1, 6):
        function = autograd.grad(function)
        assert_allclose(function(0.5), np.sin(0.5 + order * np.pi / 2), rtol=1e-14)


def test_scans(scan):
    expected = scan.gradients([np.cos(y) for y in scan.function(*scan.values)])
    found = autograd.grad(lambda xs: total(scan.function(*xs)))(scan.values)
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-11)
    np.random.seed(0)
    check_grads(lambda xs: total(scan.function(*xs)), modes=["rev"], order=2)(scan.values)


def test_a_traced_list_of_weights(scans, normal):
    x, h, w = normal(2, 2), normal(2, 2), [normal(2, 2), normal(2, 2)]
    found = autograd.grad(lambda w: anp.sum(scans.cell(x, h, w, rng=1)))(w)
    assert_allclose(found, scans.cell.vjp(x, h, w, rng=1)[1](np.ones((2, 2)))[2])


def test_a_param_is_refused():
    with pytest.raises(TypeError, match="params get no gradient"):
        autograd.grad(lambda alpha: ops.elu(1.0, alpha))(1.0)


def test_no_framework_is_imported_for_numpy():
    script = (
        "import sys; from opgen.ops import mish; mish(1.0); mish.vjp([1.0])\n"
        "assert not {'torch', 'jax', 'autograd', 'dask', 'opgen.frameworks.tasks'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "opgen.frameworks.autograd", raising=False)
    monkeypatch.setitem(sys.modules, "autograd.extend", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[autograd\]'"):
        autograd.grad(ops.sin)(1.0)


def test_sparse_arrays():
    with pytest.raises(TypeError, match="todense"):
        ops.sin(pytest.importorskip("scipy.sparse").eye_array(3))
