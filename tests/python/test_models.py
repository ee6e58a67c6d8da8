"""A decorated function gives what it gives undecorated."""

import jax
import numpy as np
import pytest
import torch

import opgen
from tests.python.models import CASES

CONVERT = {"numpy": np.asarray, "torch": torch.tensor, "jax": jax.numpy.asarray}


def torch_gradients(function, arrays):
    arrays = [x.clone().requires_grad_(x.is_floating_point()) for x in arrays]
    outputs = [y for y in jax.tree.leaves(function(*arrays)) if y.is_floating_point()]
    sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in outputs).backward()
    return [x.grad for x in arrays if x.requires_grad]


def assert_alike(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)


@pytest.mark.filterwarnings("ignore::opgen.compiler.AccuracyWarning")
@pytest.mark.parametrize("name", CASES)
def test_against_the_plain_function(name):
    library, function, shapes = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [
        CONVERT[library](
            rng.integers(3, size=s) if isinstance(s, list) else rng.standard_normal(s, np.float32)
        )
        for s in shapes
    ]
    op = opgen.op(function)
    assert_alike(op(*arrays), function(*arrays))
    if library == "torch":
        assert_alike(torch_gradients(op, arrays), torch_gradients(function, arrays))
