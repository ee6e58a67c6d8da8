"""Whatever would lose a gradient raises an error that names it."""

import math
import operator
import pickle
import re

import numpy as np
import pytest

from opgen import grad, ops, vjp

X = np.array([1.0, 2.0])

REFUSED = [
    (lambda x: np.median(x), "numpy.median has no gradient rule"),
    (lambda x: np.fft.fft(x), "numpy.fft.fft has no gradient rule"),
    (lambda x: np.linalg.norm(np.diag(x), 2), "ord=2 over 2 axes"),
    (lambda x: np.nextafter(x, 1), "numpy.nextafter has no gradient rule"),
    (lambda x: np.add.reduceat(x, [0]), "numpy.add.reduceat has no gradient rule"),
    (lambda x: np.sum(x, where=x > 1), "numpy.sum of a traced array: .*'where'"),
    (lambda x: np.exp(x, where=x > 1, out=None), "numpy.exp of a traced array: .*'where'"),
    (lambda x: x.astype(object), "cannot become object"),
    (lambda x: np.pad(x, 1, "mean"), "mode='mean'"),
    (lambda x: x * np.ma.array([1, 2]), "masked array"),
    (lambda x: np.take_along_axis(X, x, 0), "numpy.take_along_axis needs integers"),
    (lambda x: x * "2", "got str"),
    (lambda x: operator.setitem(x, 0, 1), re.escape("`x[index] = value` is an in-place write")),
    (lambda x: operator.setitem(np.ones(2), ..., x), "write into a plain array"),
    (lambda x: operator.iadd(np.ones(2), x), re.escape("plain += traced")),
    (lambda x: np.exp(x, np.ones(2)), "`out=` of numpy.exp"),
    (lambda x: np.exp(np.ones(2), out=x), "`out=` of numpy.exp"),
    (lambda x: x.sum(out=np.ones(())), "`out=` of numpy.sum"),
    (lambda x: np.dot(x, x, np.ones(())), "`out=` of numpy.dot"),
    (lambda x: np.take(x, [0], 0, np.ones(1, int)), "`out=` of numpy.take"),
    (lambda x: np.argmax(X, out=x), "`out=` of numpy.argmax"),
    (lambda x: np.add.at(np.ones(2), [0, 1], x), "numpy.add.at is an in-place"),
    (lambda x: np.copyto(np.ones(2), x), "numpy.copyto is an in-place"),
    (lambda x: x.fill(0), "`.fill` is an in-place"),
    (lambda x: np.asarray(x), "np.asarray"),
    (lambda x: np.array([x[0], x[1]]), "np.stack"),
    (lambda x: np.sum([x, x]), "np.stack"),
    (lambda x: x * [x[0], 1], "np.stack"),
    (lambda x: np.ones(2).dot(x), "lose its gradient"),
    (lambda x: math.exp(x[0]), re.escape("`float()`")),
    (lambda x: x[0].item(), re.escape("`.item()`")),
    (lambda x: x.tolist(), re.escape("`.tolist()`")),
    (lambda x: pickle.dumps(x), "pickle"),
    (lambda x: ops.elu(x, out=np.ones(2)), "elu: `out=`"),
    (lambda x: ops.elu(X, out=x), "elu: out"),
    (lambda x: ops.elu(x, alpha=x[0]), "elu: alpha .*params get no gradient"),
    (lambda x: ops.elu(X, alpha=x[0]), "elu: alpha .*params get no gradient"),
    (lambda x: ops.elu([x[0], x[1]]), "lose its gradient"),
    (lambda x: ops.gaussian(x, x, eps=x), "gaussian: eps is traced"),
    (lambda x: ops.gaussian(X, X, eps=x), "gaussian: eps"),
    (lambda x: ops.elu.vjp(x), "elu: x"),
    (lambda x: ops.elu.vjp(X)[1](x), "elu: the cotangent"),
    (lambda x: ops.elu.jvp((X,), (x,)), "elu: the tangent"),
    (lambda x: ops.elu(x * 1j), "elu: complex inputs need a holomorphic formula"),
    (lambda x: np.maximum(x * 1j, 0), "holomorphic"),
    (lambda x: ops.multiply(x, np.arange(2)), "multiply: x2 must be a float array"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED, ids=[m for _, m in REFUSED])
def test_refused(function, message):
    with pytest.raises(TypeError, match=message):
        vjp(function, X)


def test_storing_a_traced_entry_is_refused():
    # NumPy replaces the error, and keeps the original as its cause.
    with pytest.raises((TypeError, ValueError)) as raised:
        vjp(lambda x: operator.setitem(np.ones(2), 0, x[0]), X)
    assert "lose its gradient" in f"{raised.value} {raised.value.__cause__}"


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: grad(np.exp)(X), TypeError, r"scalar result, but its shape is \(2,\)"),
        (lambda: grad(np.exp)(X[:1]), TypeError, r"its shape is \(1,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: grad(lambda x: None)(1.0), TypeError, "the result must be .* not None"),
        (lambda: grad(np.argmax)(X), TypeError, "floating-point result"),
        (lambda: grad(np.exp, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: grad(np.exp)(1j), TypeError, "holomorphic=True"),
        (lambda: grad(abs, holomorphic=True)(1j), TypeError, "holomorphic=False"),
        (lambda: grad(np.exp)(1), TypeError, "argument 0 has dtype int64"),
        (lambda: grad(np.exp)({"w": ["a"]}), TypeError, r"argument 0\['w'\]\[0\] must be"),
        (lambda: grad(np.exp)(np.ma.array(X)), TypeError, "argument 0: a masked array"),
        (lambda: grad(np.exp, 1)(1.0), TypeError, "argnums has 1"),
        (lambda: grad(np.exp, (0, -1))(1.0), ValueError, "repeats"),
        (lambda: grad(np.exp, 0.5), TypeError, "argnums must be"),
        (lambda: grad(X), TypeError, "expected a function"),
        (lambda: vjp(np.exp, X)[1](1.0), ValueError, r"cotangent must have shape \(2,\)"),
        (lambda: vjp(np.exp, X)[1](X * 1j), TypeError, "must be float64, but is complex128"),
        (lambda: vjp(lambda x: (x, x), X)[1](X), ValueError, "list or tuple of length 2"),
        (lambda: vjp(lambda x: {"a": x}, X)[1]({"b": X}), ValueError, "a dict with keys 'a'"),
        (lambda: vjp(lambda x: x[x], X), IndexError, "traced float"),
        (lambda: vjp(lambda x: x @ np.ones(3), X), ValueError, "not aligned"),
    ],
)
def test_bad_calls(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
