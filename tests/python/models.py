"""Functions in the styles of model code, each with the shapes of its arguments."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

CASES = {}


def case(library, *shapes):
    """A shape that is a list is that of an array of indices below 3."""

    def register(function):
        CASES[f"{library}-{function.__name__}"] = library, function, shapes
        return function

    return register


@case("torch", (2, 3, 4), (4,))
def rms_norm(x, w, *, eps=1e-6):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * w


@case("torch", (3, 4), (4,), (4,))
def layer_norm(x, w, b):
    return F.layer_norm(x, x.shape[-1:], w, b)


@case("torch", (3, 3), (3,))
def dropped_axis_meets_the_last(x, t):
    return x.sum(1) - t + x, x.sum(-1).mean(-1), x.std(0)


@case("torch", (2, 6))
def swiglu(x):
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def rotate_half(x):
    return torch.cat((-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]), dim=-1)


@case("torch", (2, 3, 4), (3, 4), (3, 4))
def rope(x, cos, sin):
    return x * cos.unsqueeze(0) + rotate_half(x) * sin[None]


@case("torch", (2, 3, 4))
def self_attention(x):
    b, t, c = x.shape
    q = x.view(b, t, 2, c // 2).transpose(1, 2)
    scores = q @ q.transpose(-2, -1) / math.sqrt(q.size(-1))
    scores = scores.masked_fill(torch.ones(t, t, dtype=torch.bool).triu(1), -math.inf)
    return (scores.softmax(-1) @ q).transpose(1, 2).reshape(b, t, c)


@case("torch", (2, 3, 4), (5, 4), (5,))
def linear(x, w, b):
    return F.linear(x, w, b).relu()


@case("torch", (2, 3), (4, 3))
def bilinear(a, b):
    return torch.einsum("id,jd->ji", a, b).clamp(min=-0.5, max=0.5)


@case("torch", (4, 3), [4])
def cross_entropy(logits, target):
    return F.cross_entropy(logits, target)


@case("torch", (3, 4), [2, 5])
def embedding(table, ids):
    return F.embedding(ids, table).mean(1), table[ids - 3].amax(-1)


@case("torch", (3, 4), (3, 1))
def in_place(x, column):
    total = torch.zeros_like(x)
    for power in range(3):
        total += column * x**power
    return total.mul_(2)


@case("torch", (2, 5))
def shifts(x):
    return F.pad(x, (1, -1)) + x.roll(2, -1) - x.flip(1), (x[:, 1:] - x[:, :-1]).cumsum(1)


@case("torch", (2, 4))
def straight_through(x):
    with torch.no_grad():
        scale = x.abs().max() / 7
    return x + ((x / scale).round() * scale - x).detach()


@case("torch", (3, 4))
def extremes(x):
    values, places = x.max(dim=1)
    return {"values": values, "places": places, "positive": (x > 0) & (x < 1)}


@case("torch", (2, 4))
def interleaved(x):
    return torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2)


@case("torch", (2, 3))
def activations(x, *, slope=0.2):
    return F.leaky_relu(x, slope) * (1 - slope) + F.normalize(x, dim=0)


@case("torch", (1, 3), ())
def unit_axes(x, scale):
    return (x * scale + torch.arange(3)).unsqueeze(-1), scale * 2


@case("torch", (2, 3))
def tiled(x):
    return x.repeat(2, 2), (3 * x).detach().sum(dtype=torch.int64)


@case("numpy", (3, 4))
def softmax(x, axis=0):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


@case("numpy", (4, 2))
def distances(x):
    return ((x[:, None] - x[None]) ** 2).sum(-1)


@case("numpy", (3, 3))
def square(a):
    return a + a.T + a @ a, np.einsum("ii->i", a), np.tril(a, -1)


@case("numpy", (4, 5))
def stencil(u, *, dt=0.1):
    return u[1:-1, 1:-1] + dt * (u[2:, 1:-1] + u[:-2, 1:-1] - np.roll(u, 1, 1)[1:-1, 1:-1])


@case("numpy", (2, 6))
def regrouped(x):
    return x.reshape(3, 4).T.ravel()[::-2], np.repeat(x, 2, axis=0), np.pad(x, 1)


@case("numpy", (4, 3), [4])
def picked(x, t):
    return x[np.arange(len(x)), t] + np.take_along_axis(x, t[:, None] - 3, 1)[:, 0], x[:, t]


def _polynomial(coefficients):
    def horner(x):
        y = np.zeros_like(x)
        for c in coefficients:
            y *= x
            y += c
        return y

    return horner


case("numpy", (5,))(_polynomial([1.0, -2.0, 0.5]))


@case("numpy", (3, 4))
def statistics(x):
    return np.var(x, axis=0, ddof=1), np.linalg.norm(x), (x > 0).sum(1), np.argmax(x)


@case("numpy", (2, 4), (2, 1))
def joined(x, y):
    a, b = np.split(x, 2, axis=1)
    return np.concatenate([b, y, np.where(a > 0, a, 0)], axis=-1), np.stack([a, b]).clip(-1, 1)


@case("jax", (2, 3), (3,))
def standardise(x, w, *, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + eps) * w


@case("jax", (3, 2), (4, 2))
def attend(q, k):
    return jax.nn.softmax(jnp.tril(jnp.einsum("id,jd->ij", q, k))) @ k


@case("jax", (2, 4))
def gated(x):
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([jax.nn.relu(a) * b, x[:, ::-1], x[..., 0, None]], -1)


@case("jax", (4, 3), [4])
def labels(x, t):
    return jnp.take_along_axis(x, t[:, None], 1)[:, 0] + (jax.nn.one_hot(t, 3) * x).sum(1), x[t + 3]


@case("jax", (2, 3))
def moved(x):
    return jnp.stack([x, jnp.roll(x, 1, 1)]).reshape(3, 4).T.cumsum(0), jnp.pad(x, 1)


@case("torch", (3, 6))
def assigned(x):
    y = -x
    last = y[-1]
    y[..., 0::2] = x[..., 1::2]
    y[1:, 3] += x[0, :2]
    y[x > 0.5] = 2
    last *= 3
    return y, last


@case("torch", (4, 3), [4])
def smoothed_targets(x, t):
    hard = torch.full_like(x, 0.05).scatter_(1, t[:, None], 0.9)
    counts = torch.zeros_like(x[0]).scatter_add(0, t, x[:, 0])
    return hard * x + counts + x[:3].diagonal() + x.unfold(0, 2, 2).sum((0, 2))


@case("torch", (2, 4, 7), (6, 2, 2), (6,))
def convolved(x, w, b):
    y = F.conv1d(x, w, b, stride=2, padding=1, dilation=2, groups=2)
    return F.group_norm(y, 2, b, b)


@case("numpy", (4, 5))
def edited(u):
    v = u.copy()
    row, corner = v[0], v[0, 0]
    v[::-2, 1:-1] = u[:2, 2:]
    v[0] -= 1
    v[u < -1] = 0
    v[-1, -1] = corner
    return v, row, np.pad(u[:2, :2], 3, "reflect") + np.pad(u[:2, :2], 3, "symmetric")


@case("numpy", (3, 3))
def composed(a):
    steps = np.diff(np.hstack([np.tile(a, 2), a]), axis=1)
    return np.moveaxis(np.tensordot(a, steps, 1), 0, -1) + np.trace(a, 1) * np.diag(a)


@case("jax", (3, 4), [1])
def updated(x, t):
    y = x.at[t[0], 1:].set(0).at[1:].add(x[:-1])
    return jax.lax.scan(lambda h, u: (h / 2 + u, h), x[0], jnp.tile(y, (1, 1)), reverse=True)
