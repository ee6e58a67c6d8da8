import numpy as np
import pytest

import opgen


def _on_arrays(xp, op, inputs, seed, *params):
    y, pullback = op.vjp(*map(xp.asarray, inputs), *params)
    found = [y, *pullback(xp.asarray(np.broadcast_to(seed, y.shape).astype(y.dtype)))]
    return [x if x is None else np.asarray(x.get() if hasattr(x, "get") else x) for x in found]


def _on_tensors(op, inputs, seed, *params):
    import torch

    tensors = [torch.tensor(x, requires_grad=x.dtype.kind in "fc") for x in map(np.asarray, inputs)]
    y = op(*tensors, *params)
    y.backward(torch.tensor(np.array(seed)).to(y.dtype).expand(y.shape))
    return [y.detach().numpy(), *(x.grad if x.grad is None else x.grad.numpy() for x in tensors)]


@pytest.fixture(params=["numpy", "native", "cupy", "jax", "torch"])
def run(request):
    """Gives an op's value and gradients, as NumPy arrays."""

    def run(*arguments):
        if request.param == "cupy":
            return _on_arrays(request.getfixturevalue("cupy"), *arguments)
        if request.param == "torch":
            return _on_tensors(*arguments)
        if request.param == "jax":
            import jax

            with jax.enable_x64():
                return _on_arrays(jax.numpy, *arguments)
        with opgen.config(backend=request.param):
            return _on_arrays(np, *arguments)

    return run
