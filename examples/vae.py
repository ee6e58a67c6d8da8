"""Train a small variational autoencoder with `opgen.grad` and no framework.

The data are noisy points on a closed curve in 12 dimensions. Run it as `python examples/vae.py`.
"""

import numpy as np

import opgen
from opgen import ops

FEATURES, HIDDEN, LATENT = 12, 32, 2
NOISE = 0.1


def make_data(rng, count):
    angle = rng.uniform(0, 2 * np.pi, (count, 1))
    curve = np.sin(angle * rng.integers(1, 3, FEATURES) + rng.uniform(0, 2 * np.pi, FEATURES))
    return (curve + rng.normal(0, NOISE, curve.shape)).astype(np.float32)


def make_params(rng):
    sizes = {
        "encoder": (FEATURES, HIDDEN),
        "latent": (HIDDEN, 2 * LATENT),
        "decoder": (LATENT, HIDDEN),
        "output": (HIDDEN, FEATURES),
    }
    params = {}
    for name, (inputs, outputs) in sizes.items():
        params[name] = rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        params[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return params


def negative_elbo(params, x, rng):
    """In nats per example, up to a constant."""

    def linear(name, h):
        return h @ params[name] + params[f"{name}_bias"]

    mean, ln_var = np.split(linear("latent", ops.elu(linear("encoder", x))), 2, axis=1)
    z = ops.gaussian(mean, ln_var, rng=rng)
    decoded = linear("output", ops.elu(linear("decoder", z)))
    reconstruction = np.sum((decoded - x) ** 2) / (2 * NOISE**2)
    divergence = np.sum(np.exp(ln_var) + mean**2 - 1 - ln_var) / 2
    return (reconstruction + divergence) / len(x)


def train(steps=2000, batch=64, rate=5e-3, seed=0):
    """Adam. Gives the params and the loss at each step."""
    rng = np.random.default_rng(seed)
    data, params = make_data(rng, 2048), make_params(rng)
    first, second = dict.fromkeys(params, 0.0), dict.fromkeys(params, 0.0)
    loss_and_gradients = opgen.value_and_grad(negative_elbo)
    losses = []
    for step in range(1, steps + 1):
        loss, gradients = loss_and_gradients(params, rng.choice(data, batch), rng)
        losses.append(float(loss))
        size = rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for name, gradient in gradients.items():
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            params[name] -= size * first[name] / (np.sqrt(second[name]) + 1e-8)
    return params, losses


if __name__ == "__main__":
    _, history = train()
    for end in range(200, len(history) + 1, 200):
        print(f"step {end:4d}  loss {np.mean(history[end - 200 : end]):7.2f}")
