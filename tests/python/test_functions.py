"""What `opgen.op` does besides giving the right values."""

import inspect
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch

import opgen
from opgen.python import function as module
from tests.python import models

pytestmark = pytest.mark.filterwarnings("ignore::opgen.compiler.AccuracyWarning")
X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]], np.float32)


def branches(x):
    return x if x.sum() > 0 else -x  # here


def masks(x):
    return x[x > 0]  # here


def sorts(x):
    y = x + 1
    return (np if isinstance(x.dtype, np.dtype) else torch).sort(y)  # here


def changes_its_argument(x):
    x *= 2  # here
    return x


def writes_through_a_view(x):
    y = x + 1
    turned = y.T
    turned *= 2  # here
    return y


def catches(x):
    try:
        return x * float(x.sum())  # here
    except Exception:
        return x


def misfits(x):
    return x + x.T  # here


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x + 0  # here


@pytest.mark.parametrize(
    ("function", "convert", "message"),
    [
        *((branches, c, "where") for c in (np.asarray, torch.tensor, jax.numpy.asarray)),
        *((catches, c, "where") for c in (np.asarray, torch.tensor)),
        *((masks, c, "where") for c in (np.asarray, torch.tensor)),
        *((sorts, c, "sort` cannot") for c in (np.asarray, torch.tensor)),
        *((changes_its_argument, c, "caller's") for c in (np.asarray, torch.tensor)),
        *((writes_through_a_view, c, "shares") for c in (np.asarray, torch.tensor)),
        *((misfits, c, "Error") for c in (np.asarray, torch.tensor, jax.numpy.asarray)),
        (lambda x: jax.numpy.sort(x), jax.numpy.asarray, "sort` cannot"),  # here
        (lambda x: x * torch.rand_like(x), torch.tensor, "draw"),  # here
        (lambda x: Reversed.apply(x), torch.tensor, "backward"),
    ],
)
def test_errors_are_at_the_users_line(function, convert, message):
    with pytest.raises(opgen.SpecError, match=message) as caught:
        opgen.op(function)(convert(X))
    assert str(caught.value).startswith(f"{__file__}:")
    assert str(caught.value).endswith("# here")


def test_it_follows_what_the_function_reaches():
    scale, shift = 2, np.zeros(3, np.float32)
    scaled, shifted = opgen.op(lambda x: x * scale), opgen.op(lambda x: x + shift)
    for scale in (2, 3):
        shift += 1
        np.testing.assert_array_equal(scaled(X), X * scale)
        np.testing.assert_array_equal(shifted(X), X + shift)
    noisy = opgen.op(lambda x: x + torch.rand(x.shape))
    assert not noisy(torch.tensor(X)).equal(noisy(torch.tensor(X)))


def test_a_traced_array_is_an_ndarray():
    op = opgen.op(lambda x: 2 * x if isinstance(x, np.ndarray) else x)
    np.testing.assert_array_equal(op(X), 2 * X)


def test_ints_too_large_for_the_floats_are_refused():
    op = opgen.op(lambda x, ids: (x * (ids % 2)).astype(x.dtype))
    np.testing.assert_array_equal(op(X, np.array([4, 5, 7])), X * [0, 1, 1])
    with pytest.raises(ValueError, match="1.67772e"):
        op(X, np.array([4, 5, 2**24 + 1]))


def test_a_layers_own_parameters_get_gradients():
    class Scale(torch.nn.Module):
        weight = torch.nn.Parameter(torch.ones(3))

        @opgen.op
        def forward(self, x):
            return x * self.weight

    Scale()(torch.tensor(X)).sum().backward()
    np.testing.assert_array_equal(Scale.weight.grad, X.sum(0))


def test_new_lengths_and_params_share_one_op(monkeypatch):
    specs, compiled, traces = set(), module.compiled, []
    monkeypatch.setattr(
        module, "compiled", lambda s: (specs.add(s), traces.append(s), compiled(s))[2]
    )
    op = opgen.op(lambda x, *, p=0.25: x[:, 1:] * (1 - p))
    for x, p in (np.ones((2, 5)), 0.25), (np.ones((4, 7)), 0.3), (np.ones((4, 7)), 0.3):
        np.testing.assert_allclose(op(x, p=p), x[:, 1:] * (1 - p))
    assert (len(specs), len(traces)) == (1, 2)


def test_gradients_on_numpy_and_nesting():
    square = opgen.op(lambda x: x * x)
    total = opgen.op(lambda x: square(x).sum())
    np.testing.assert_array_equal(opgen.grad(total)(X), 2 * X)
    np.testing.assert_array_equal(total.vjp(X)[1](np.float32(1))[0], 2 * X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(total))(X), (X * X).sum())


def test_forward_mode_and_second_derivatives():
    op = opgen.op(lambda x, n, *, scale=2.0: {"cube": scale * x**n, "rest": (x * x,)})
    ones = np.ones_like(X)
    _, moves = op.jvp((X, 3), (ones, None), scale=1.0)
    np.testing.assert_allclose([moves["cube"], *moves["rest"]], [3 * X**2, 2 * X])
    np.testing.assert_allclose(op.hvp((X, 3), {"rest": None, "cube": ones}, (ones, None)), [12 * X])
    _, pullback = op.vjp(X, 3)
    np.testing.assert_allclose(pullback({"cube": None, "rest": (ones,)}), [2 * X])
    with pytest.raises(TypeError, match="form of the function's result"):
        pullback(ones)


def test_as_a_module():
    layer = opgen.op(models.rms_norm).module(w=torch.nn.Parameter(torch.ones(3)), eps=0.5)
    x = torch.tensor(X)
    layer.eval()(x).sum().backward()
    torch.testing.assert_close(layer.w.grad, models.rms_norm(x, 1, eps=0.5).sum(0))


def test_a_spec_with_assignments_serves_other_lengths():
    def stencil(u: "float[n]"):  # noqa: F821
        v = np.zeros_like(u)
        v[1:-1] = u[2:] - u[:-2]
        v[-1] = u[0]
        return v

    u = np.arange(7.0) ** 2 + 1
    np.testing.assert_array_equal(opgen.compile(opgen.op(stencil).spec).stencil(u), stencil(u))


def test_inside_the_frameworks_transforms():
    op = opgen.op(lambda x: (x * x).sum())
    np.testing.assert_array_equal(torch.vmap(torch.func.grad(op))(torch.tensor(X)), 2 * X)
    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.grad(op)))(X), 2 * X)


def test_the_spec_builds_to_the_same_op():
    op = opgen.op(models.rms_norm)
    assert "x: float[..., d]" in op.spec
    assert r"\overline{x} &=" in op._repr_latex_()
    x, w = torch.tensor(X), torch.tensor(X[0])
    torch.testing.assert_close(opgen.compile(op.spec).rms_norm(x, w, eps=0.5), op(x, w, eps=0.5))
    assert op(x.bfloat16(), w.bfloat16()).dtype == torch.bfloat16


def test_a_spec_counts_each_inputs_own_axes():
    def both(x: "float[..., d]", w: "float[..., d]"):  # noqa: F821
        return x * w.sum() + w.mean()

    built = opgen.compile(opgen.op(both).spec).both
    np.testing.assert_allclose(built(X, X[0]), both(X, X[0]), rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.shape[-1] ** -0.5,
        lambda x: x * x.ndim,
        lambda x, *, p=0.1: x * p if p < 0.5 else x,
        lambda x: x + np.finfo(x.dtype).eps,
    ],
)
def test_no_spec_holds_what_was_true_of_one_trace(function):
    with pytest.raises(opgen.SpecError, match=f"{inspect.getsourcelines(function)[1]}:"):
        _ = opgen.op(function).spec


def test_a_second_run_does_not_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OPGEN_BACKEND", "numpy")
    script = "import sys, numpy, opgen; y = opgen.op(lambda x: 2 * x)(numpy.ones(2))\n"
    script += "print(y, 'opgen.compiler' in sys.modules)"
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs == ["[2. 2.] True\n", "[2. 2.] False\n"]
