"""Each kernel as it is usually written in PyTorch, and PyTorch's own where it has one."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def _behind(q: Tensor, k: Tensor) -> Tensor:
    rows, columns = (torch.arange(x.shape[-2], device=q.device) for x in (q, k))
    return rows[:, None] - columns


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    score = q @ k.mT / q.shape[-1] ** 0.5
    return score.masked_fill(_behind(q, k) < 0, -torch.inf).softmax(-1) @ v


def capped_window_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    score, behind = 5 * torch.tanh(q @ k.mT / q.shape[-1] ** 0.5 / 5), _behind(q, k)
    return score.masked_fill((behind < 0) | (behind >= 256), -torch.inf).softmax(-1) @ v


def linear_cross_entropy(x: Tensor, w: Tensor, t: Tensor) -> Tensor:
    return functional.cross_entropy(x @ w.T, t)


def gaussian_sum(x: Tensor, z: Tensor, mass: Tensor) -> Tensor:
    return (mass * torch.exp(-((x[:, None] - z) ** 2).sum(-1) / 2)).sum(-1)


def rope(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * c + torch.cat((-second, first), -1) * s


def split_swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def causal_conv1d(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    padded = functional.pad(x, (w.shape[1] - 1, 0))
    return functional.silu(functional.conv1d(padded, w[:, None], bias, groups=len(w)))


def allen_cahn_step(u: Tensor) -> Tensor:
    return u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 3 * u - u**3)


def embedding_bag(table: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    return (weight[..., None] * table[ids]).sum(1)


def rotate(w: Tensor, v: Tensor) -> Tensor:
    angle = w.norm(dim=1, keepdim=True)
    along = w * (w * v).sum(1, keepdim=True) * (1 - angle.cos()) / angle**2
    return v * angle.cos() + torch.linalg.cross(w, v) * angle.sin() / angle + along


def selective_scan(u: Tensor, dt: Tensor, log_rate: Tensor, into: Tensor, out: Tensor) -> Tensor:
    h, ys, rate = u.new_zeros(()), [], log_rate.exp()
    sequences = (x.unbind(1) for x in (u, functional.softplus(dt), into, out))
    for now, step, b, c in zip(*sequences, strict=True):
        h = torch.exp(-step[..., None] * rate) * h + (step * now)[..., None] * b[:, None]
        ys.append((c[:, None] * h).sum(-1))
    return torch.stack(ys, 1)


def advantage(reward: Tensor, value: Tensor, done: Tensor) -> Tensor:
    keep = 0.99 * (~done).to(value.dtype)
    delta = reward + keep * functional.pad(value[:, 1:], (0, 1)) - value
    steps = [value.new_zeros(())]
    for d, k in zip(delta.unbind(1)[::-1], keep.unbind(1)[::-1], strict=True):
        steps.append(d + k * 0.95 * steps[-1])
    return torch.stack(steps[:0:-1], 1)


def depthwise_conv2d(x: Tensor, w: Tensor) -> Tensor:
    return functional.conv2d(x, w[:, None], padding=w.shape[-1] // 2, groups=len(w))


def conv2d(x: Tensor, w: Tensor) -> Tensor:
    return functional.conv2d(x, w, padding=w.shape[-1] // 2)


def long_conv1d(x: Tensor, w: Tensor) -> Tensor:
    return functional.conv1d(functional.pad(x, (w.shape[1] - 1, 0)), w[:, None], groups=len(w))


def max_pool(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 3, 2, 1)


def stick_breaking_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    z, is_earlier = q @ k.mT / q.shape[-1] ** 0.5, _behind(q, k) > 0
    spent = (functional.softplus(z) * is_earlier).flip(-1).cumsum(-1).flip(-1)
    return ((z - spent).exp() * is_earlier) @ v


def triplet_lookup(table: Tensor, *ids: Tensor) -> Tensor:
    own, near, far = functional.embedding(torch.stack(ids), table)
    return ((own - near) ** 2 - (own - far) ** 2).sum(-1)


def group_normalization(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.group_norm(x, 32, gamma, beta)


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


LOOPS = ("selective_scan", "advantage")
"""`torch.compile` would unroll these for minutes."""
BUILT_IN = {
    "causal_attention": lambda *x: functional.scaled_dot_product_attention(*x, is_causal=True),
    "embedding_bag": lambda table, ids, weight: functional.embedding_bag(
        ids, table, per_sample_weights=weight, mode="sum"
    ),
}
if hasattr(functional, "linear_cross_entropy"):
    BUILT_IN["linear_cross_entropy"] = lambda *x: functional.linear_cross_entropy(
        *x, options=torch.nn.LinearCrossEntropyOptions()
    )
