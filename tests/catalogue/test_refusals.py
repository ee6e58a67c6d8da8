"""A loss refuses what its namesake refuses, and what has no meaning."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import opgen
from opgen import ops

X = np.array([[0.5, -1.0], [2.0, 0.25]])


@pytest.mark.parametrize(
    "shapes", [((2, 1), (2,)), ((1, 2), (2,)), ((2,), ()), ((2,), (2,), (3, 2))]
)
def test_binary_cross_entropy_refuses_what_pytorch_does(shapes):
    with pytest.raises((ValueError, RuntimeError)):
        functional.binary_cross_entropy_with_logits(*map(torch.ones, shapes))
    with pytest.raises(ValueError, match="does not broadcast"):
        ops.binary_cross_entropy_with_logits(*map(np.ones, shapes))


def test_its_weights_still_broadcast():
    arrays = (X, X**2 / 4, np.array([2.0, 3]))
    expected = functional.binary_cross_entropy_with_logits(*map(torch.tensor, arrays))
    assert_allclose(ops.binary_cross_entropy_with_logits(*arrays), expected)


def test_labels_do_not_broadcast():
    with pytest.raises(ValueError, match="t does not broadcast"):
        ops.softmax_cross_entropy(np.ones((2, 3, 4)), np.zeros((2, 1), int))


LOSSES = {
    "sigmoid_cross_entropy": lambda x, t: ops.sigmoid_cross_entropy(x[0], t),
    "contrastive": lambda x, t: ops.contrastive(x, 2 * x, t),
    "focal_loss": lambda x, t: ops.focal_loss(x[0], t + 0 * x[0], reduction="sum"),
}


@pytest.mark.parametrize("label", [2, 255, -100])
@pytest.mark.parametrize("name", LOSSES)
def test_a_label_with_no_meaning_is_refused(name, label, backend):
    loss, good, bad = LOSSES[name], np.array([0, 1]), np.array([0, label])
    for convert in (np.asarray, torch.tensor):
        assert loss(convert(X), convert(good)) > 0
        with pytest.raises(ValueError, match=f"{name}: every entry must satisfy"):
            loss(convert(X), convert(bad))
    with pytest.raises(ValueError, match="must satisfy"):
        opgen.grad(loss)(X, bad)


@pytest.mark.parametrize("name", LOSSES)
def test_under_jax_it_gives_nan(name):
    import jax

    assert np.isnan(jax.jit(LOSSES[name])(X, np.array([0, 2])))


def test_a_requirement_holds_only_in_its_branch_and_comes_with_a_call(formula):
    op = formula("where(x < 0, 0, require(x < 3, x))")
    assert_allclose(op(np.array([-5.0, 2])), [0, 2])
    with pytest.raises(ValueError, match="x < 3"):
        op(np.array([-5.0, 4]))
    with pytest.raises(ValueError, match="must satisfy"):
        formula("2 * focal_loss(x, x)")(np.array([4.0]))


@pytest.mark.parametrize("shapes", [((1, 3), (1, 1)), ((2, 1), (2, 3)), ((2, 3), (3,))])
def test_cosine_similarity_broadcasts_first(shapes):
    a, b = (np.arange(1.0, 1 + np.prod(shape)).reshape(shape) for shape in shapes)
    expected = functional.cosine_similarity(torch.tensor(a), torch.tensor(b))
    assert_allclose(ops.cosine_similarity(a, b), expected)


@pytest.mark.parametrize(("name", "params"), [("elu", (0.5,)), ("selu", ())])
def test_the_slope_at_zero(name, params):
    zero = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(getattr(functional, name)(zero, *params), zero)
    assert_allclose(getattr(ops, name).vjp(np.zeros(1), *params)[1](np.ones(1))[0], expected)
