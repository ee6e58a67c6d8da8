"""Every shipped op on CUDA tensors, against the same call on the CPU."""

import pytest
import torch
from numpy.testing import assert_allclose

from opgen.runtime.nests import leaves
from opgen.testing import cuda

pytestmark = pytest.mark.skipif(not cuda.has_gpu(), reason="needs a real GPU")


def on_tensors(sample, device):
    def tensor(array):
        return torch.tensor(array, device=device)

    xs = [tensor(x).requires_grad_() for x in sample.values]
    ys = [y for y in leaves([sample.function(tensor)(*xs)]) if y is not None]
    total = sum((y * y).sum() for y in ys if y.requires_grad)
    gradients = (
        torch.autograd.grad(total, xs, materialize_grads=True) if torch.is_tensor(total) else ()
    )
    assert {y.device.type for y in (*ys, *gradients)} == {device}
    return [y.numpy(force=True) for y in (*ys, *gradients)]


def test_cuda_tensors(any_sample):
    pairs = zip(on_tensors(any_sample, "cuda"), on_tensors(any_sample, "cpu"), strict=True)
    for found, expected in pairs:
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
