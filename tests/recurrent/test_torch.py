"""Agreement with PyTorch's own layers, on packed sequences."""

import numpy as np
import pytest

import opgen
from opgen.testing.labels import flattened

torch = pytest.importorskip("torch")

GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}
BATCHES = [9, 9, 8, 5, 5, 5, 2, 1]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("kind", GATES)
def test_outputs_and_all_gradients(kind, directions, dtype, tolerance, backend, ops):
    torch.manual_seed(0)
    options = {"dtype": getattr(torch, dtype)}
    module = getattr(torch.nn, kind)(7, 70, 2, bidirectional=directions == 2, **options)
    x = torch.randn(sum(BATCHES), 7, requires_grad=True, **options)
    count = 1 + (kind == "LSTM")
    first = [
        torch.randn(2 * directions, 9, 70, requires_grad=True, **options) for _ in range(count)
    ]
    packed = torch.nn.utils.rnn.PackedSequence(x, torch.tensor(BATCHES))
    y, last = module(packed, tuple(first) if count == 2 else first[0])
    outputs = [*(last if count == 2 else [last]), y.data]
    seeds = [torch.randn_like(output) for output in outputs]
    torch.autograd.backward(outputs, seeds)

    def listed(tensors):
        arrays = [tensor.detach().numpy() for tensor in tensors]
        return [*arrays[:-1], np.split(arrays[-1], np.cumsum(BATCHES)[:-1])]

    def arguments(of):
        ws, bs = (
            [
                [part for tensor in own[pair] for part in np.split(of(tensor).numpy(), GATES[kind])]
                for own in module.all_weights
            ]
            for pair in (slice(0, 2), slice(2, 4))
        )
        *states, xs = listed(map(of, [*first, x]))
        return [*states, ws, bs, xs]

    op = ops.load(f"n_step_{'bi' * (directions - 1)}{kind.lower()}")
    with opgen.config(backend=backend):
        results, pullback = op.vjp(2, 0.0, *arguments(torch.detach))
        actual = [results, pullback(*listed(seeds))]
    expected = [listed(outputs), arguments(lambda tensor: tensor.grad)]
    for a, e in zip(flattened(actual), flattened(expected), strict=True):
        np.testing.assert_allclose(a, e, 0, tolerance, strict=True)
