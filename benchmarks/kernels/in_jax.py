"""Each kernel as it is usually written in JAX."""

from __future__ import annotations

from collections.abc import Callable

import jax
from jax import Array
from jax import numpy as jnp


def _attend(score: Array, v: Array, window: int) -> Array:
    behind = jnp.arange(score.shape[-2])[:, None] - jnp.arange(score.shape[-1])
    return jax.nn.softmax(jnp.where((behind < 0) | (behind >= window), -jnp.inf, score)) @ v


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    return _attend(q @ k.mT / q.shape[-1] ** 0.5, v, q.shape[-2])


def capped_window_attention(q: Array, k: Array, v: Array) -> Array:
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return _attend(5 * jnp.tanh(q @ k.mT / q.shape[-1] ** 0.5 / 5), v, 256)


def linear_cross_entropy(x: Array, w: Array, t: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(x @ w.T), t[:, None], 1).mean()


def gaussian_sum(x: Array, z: Array, mass: Array) -> Array:
    return (mass * jnp.exp(-((x[:, None] - z) ** 2).sum(-1) / 2)).sum(-1)


def rope(x: Array, c: Array, s: Array) -> Array:
    first, second = jnp.split(x, 2, -1)
    return x * c + jnp.concatenate((-second, first), -1) * s


def split_swiglu(x: Array) -> Array:
    gate, up = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * up


def causal_conv1d(x: Array, w: Array, bias: Array) -> Array:
    taps, length = w.shape[1], x.shape[2]
    x = jnp.pad(x, ((0, 0), (0, 0), (taps - 1, 0)))
    return jax.nn.silu(
        sum((w[:, k, None] * x[..., k : k + length] for k in range(taps)), bias[:, None])
    )


def allen_cahn_step(u: Array) -> Array:
    around = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1)
    return u + 0.1 * (around - 3 * u - u**3)


def embedding_bag(table: Array, ids: Array, weight: Array) -> Array:
    return (weight[..., None] * table[ids]).sum(1)


def rotate(w: Array, v: Array) -> Array:
    angle = jnp.linalg.norm(w, axis=1, keepdims=True)
    along = w * (w * v).sum(1, keepdims=True) * (1 - jnp.cos(angle)) / angle**2
    return v * jnp.cos(angle) + jnp.cross(w, v) * jnp.sin(angle) / angle + along


def _stepwise(decay: Array, gain: Array, reverse: bool = False) -> Array:
    """h = decay * h + gain, along the first axis."""

    def step(h: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return (now[0] * h + now[1],) * 2

    return jax.lax.scan(step, jnp.zeros_like(gain[0]), (decay, gain), reverse=reverse)[1]


def _associative(decay: Array, gain: Array, reverse: bool = False) -> Array:
    def join(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] * b[0], b[0] * a[1] + b[1]

    return jax.lax.associative_scan(join, (decay, gain), reverse=reverse)[1]


def selective_scan(u: Array, dt: Array, log_rate: Array, into: Array, out: Array) -> Array:
    def step(h: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        x, pace, b, c = now
        h = jnp.exp(-pace[..., None] * rate) * h + (pace * x)[..., None] * b[:, None]
        return h, (c[:, None] * h).sum(-1)

    rate, sequences = jnp.exp(log_rate), (u, jax.nn.softplus(dt), into, out)
    start = jnp.zeros((len(u), *rate.shape), u.dtype)
    return jax.lax.scan(step, start, tuple(x.swapaxes(0, 1) for x in sequences))[1].swapaxes(0, 1)


def _selective_at_once(u: Array, dt: Array, log_rate: Array, into: Array, out: Array) -> Array:
    u, pace, into, out = (x.swapaxes(0, 1) for x in (u, jax.nn.softplus(dt), into, out))
    decay = jnp.exp(-pace[..., None] * jnp.exp(log_rate))
    h = _associative(decay, (pace * u)[..., None] * into[:, :, None])
    return (out[:, :, None] * h).sum(-1).swapaxes(0, 1)


def advantage(
    reward: Array, value: Array, done: Array, scan: Callable[..., Array] = _stepwise
) -> Array:
    keep = 0.99 * ~done
    delta = reward + keep * jnp.pad(value[:, 1:], ((0, 0), (0, 1))) - value
    return scan((0.95 * keep).astype(delta.dtype).T, delta.T, True).T


def depthwise_conv2d(x: Array, w: Array) -> Array:
    return jax.lax.conv_general_dilated(x, w[:, None], (1, 1), "SAME", feature_group_count=len(w))


def conv2d(x: Array, w: Array) -> Array:
    return jax.lax.conv(x, w, (1, 1), "SAME")


def long_conv1d(x: Array, w: Array) -> Array:
    before = [(w.shape[1] - 1, 0)]
    return jax.lax.conv_general_dilated(x, w[:, None], (1,), before, feature_group_count=len(w))


def max_pool(x: Array) -> Array:
    edges = [(0, 0), (0, 0), (1, 1), (1, 1)]
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), edges)


def stick_breaking_attention(q: Array, k: Array, v: Array) -> Array:
    z, is_earlier = q @ k.mT / q.shape[-1] ** 0.5, jnp.tri(q.shape[-2], k.shape[-2], -1)
    spent = jax.lax.cumsum(jax.nn.softplus(z) * is_earlier, 3, reverse=True)
    return (jnp.exp(z - spent) * is_earlier) @ v


def triplet_lookup(table: Array, *ids: Array) -> Array:
    own, near, far = table[jnp.stack(ids)]
    return ((own - near) ** 2 - (own - far) ** 2).sum(-1)


def group_normalization(x: Array, gamma: Array, beta: Array) -> Array:
    standard = jax.nn.standardize(x.reshape(len(x), 32, -1), epsilon=1e-5).reshape(x.shape)
    return standard * gamma[:, None, None] + beta[:, None, None]


def cumsum(x: Array) -> Array:
    return x.cumsum(-1)


ASSOCIATIVE: dict[str, Callable[..., Array]] = {
    "selective_scan": _selective_at_once,
    "advantage": lambda *x: advantage(*x, scan=_associative),
}
