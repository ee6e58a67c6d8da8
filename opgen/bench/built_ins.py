"""The peers' own versions of some ops. Nothing else in opgen knows an op by name.

Each takes the framework's module, then the op's inputs in order, then its params by name. For an op
that is not listed, a peer composes the written formula from its operators.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

BuiltIns = dict[str, Callable[..., Any]]

# `F` is torch.nn.functional.
TORCH: BuiltIns = {
    "elu": lambda F, x, alpha: F.elu(x, alpha),
    "gelu": lambda F, x, approximate: F.gelu(x, approximate=approximate),
    "gelu_tanh": lambda F, x: F.gelu(x, approximate="tanh"),
    "mish": lambda F, x: F.mish(x),
    "silu": lambda F, x: F.silu(x),
    "swiglu": lambda F, gate, up: F.silu(gate) * up,
    "geglu": lambda F, gate, up: F.gelu(gate) * up,
    "softplus": lambda F, x, beta: F.softplus(x, beta),
    "sigmoid": lambda F, x: x.sigmoid(),
    "tanh": lambda F, x: x.tanh(),
    "relu": lambda F, x: x.relu(),
    "softmax": lambda F, x, axis: x.softmax(axis),
    "log_softmax": lambda F, x, axis: x.log_softmax(axis),
    "logsumexp": lambda F, x, axis: x.logsumexp(axis),
    "layer_normalization": lambda F, x, gamma, beta, eps: F.layer_norm(
        x, gamma.shape, gamma, beta, eps
    ),
    "rms_norm": lambda F, x, weight, eps: F.rms_norm(x, weight.shape, weight, eps),
    "softmax_cross_entropy": lambda F, x, t, ignore_label, **_: F.cross_entropy(
        x, t, ignore_index=ignore_label
    ),
    "dropout": lambda F, x, ratio: F.dropout(x, ratio),
}

# `nn` is jax.nn.
JAX: BuiltIns = {
    "elu": lambda nn, x, alpha: nn.elu(x, alpha),
    "gelu": lambda nn, x, approximate: nn.gelu(x, approximate == "tanh"),
    "gelu_tanh": lambda nn, x: nn.gelu(x, approximate=True),
    "mish": lambda nn, x: nn.mish(x),
    "silu": lambda nn, x: nn.silu(x),
    "swiglu": lambda nn, gate, up: nn.silu(gate) * up,
    "geglu": lambda nn, gate, up: nn.gelu(gate, approximate=False) * up,
    "softplus": lambda nn, x, beta: nn.softplus(beta * x) / beta,
    "sigmoid": lambda nn, x: nn.sigmoid(x),
    "tanh": lambda nn, x: nn.tanh(x),
    "relu": lambda nn, x: nn.relu(x),
    "softmax": lambda nn, x, axis: nn.softmax(x, axis),
    "log_softmax": lambda nn, x, axis: nn.log_softmax(x, axis),
    "logsumexp": lambda nn, x, axis: nn.logsumexp(x, axis),
    "layer_normalization": lambda nn, x, gamma, beta, eps: (
        nn.standardize(x, epsilon=eps) * gamma + beta
    ),
    "softmax_cross_entropy": lambda nn, x, t, **_: (
        nn.logsumexp(x, 1) - x[x.__array_namespace__().arange(len(t)), t]
    ).mean(),
}


class Layers(NamedTuple):
    """A scan in layers. Each gate has a square matrix and a bias on the input, and on the state."""

    cell: str
    gates: int
    zoneout: float = 0.0


LAYERS = {
    "n_step_gru": Layers("gru", 3),
    "n_step_lstm": Layers("lstm", 4),
    # From examples/cells.yaml.
    "n_step_zoneout_gru": Layers("gru", 3, zoneout=0.1),
}
