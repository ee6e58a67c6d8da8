"""The peers' own versions of the shipped ops. Nothing else in opgen knows an op by name.

Each takes the framework's module, then the op's inputs and params by name. For an op that is not
listed, a peer composes the written formula from its operators.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

BuiltIns = dict[str, Callable[..., Any]]

# `F` is torch.nn.functional.
TORCH: BuiltIns = {
    "elu": lambda F, x, alpha: F.elu(x, alpha),
    "gelu": lambda F, input, approximate: F.gelu(input, approximate=approximate),
    "gelu_tanh": lambda F, x: F.gelu(x, approximate="tanh"),
    "mish": lambda F, input: F.mish(input),
    "silu": lambda F, input: F.silu(input),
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
    "gelu": lambda nn, input, approximate: nn.gelu(input, approximate == "tanh"),
    "gelu_tanh": lambda nn, x: nn.gelu(x, approximate=True),
    "mish": lambda nn, input: nn.mish(input),
    "silu": lambda nn, input: nn.silu(input),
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
