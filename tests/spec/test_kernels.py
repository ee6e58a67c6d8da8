"""Kernels as their users would write them, against NumPy code that does the same."""

import functools
import itertools
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view as windows
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, logsumexp, softmax

import opgen
from opgen.backends.mathematics import describe
from opgen.compiler import load_op
from opgen.spec import load_files

CASES = {}


def case(*shapes):
    def register(reference):
        CASES[reference.__name__] = reference, shapes

    return register


@functools.cache
def declarations():
    """It is the language that is tested here, so no time goes to finding stable forms."""
    found = load_files([Path(__file__).with_suffix(".yaml")])
    return {each.name: replace(each, stabilize=False) for each in found}


@functools.cache
def op_named(name):
    return load_op(declarations()[name])


def point_of(name):
    rng = np.random.default_rng(0)
    return [rng.normal(size=s) if isinstance(s, tuple) else s for s in CASES[name][1]]


def steps(step, state, *sequences):
    return np.stack([state := step(state, *now) for now in zip(*sequences, strict=True)])


@case((1, 2, 6, 7), (3, 2, 2, 3))
def conv2d(x, f):
    patches = windows(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 5), (2, 3))
    return np.einsum("ncijpq,ocpq->noij", patches[:, :, ::2, ::2, ::2, ::2], f)


@case((2, 5, 4))
def max_pool(x):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    return windows(padded, (3, 3), (1, 2))[:, ::2, ::2].max((3, 4))


@case((2, 3, 4), (2, 3, 4), (2, 3, 4))
def alibi(q, k, v):
    bias = np.multiply.outer([2.0**-4, 2.0**-8], np.arange(3) - np.arange(3)[:, None])
    return softmax(np.where(np.tri(3), q @ k.mT / 2 + bias, -np.inf), -1) @ v


@case((5, 2), (5, 2), (5, 3))
def banded_attention(q, k, v):
    return softmax(np.where(np.tri(5) - np.tri(5, k=-3), q @ k.T, -np.inf), -1) @ v


@case((3,), (3,), (2, 4, 3), (2, 4, 3))
def stable_wkv(w, u, k, v):
    lag = (np.arange(4)[:, None] - np.arange(4))[..., None]
    scores = np.where(lag < 0, -np.inf, np.where(lag, (1 - lag) * np.exp(w), u)) + k[:, None]
    return (softmax(scores, 2) * v[:, None]).sum(2)


@case((4, 2), (4, 2), (4, 3), (4,), (2, 3))
def delta_rule(q, k, v, beta, s0):
    states = steps(lambda s, k, v, b: s + b * np.outer(k, v - k @ s), s0, k, v, beta)
    return np.einsum("td,tde->te", q, states) + states[-1].sum(0)


@case((1, 2, 3, 4), (1, 3, 2, 2))
def grid_sample(image, grid):
    x, y = (grid[..., 0, None] + 1) * 1.5, grid[..., 1, None] + 1
    across, down = (
        np.maximum(1 - abs(x - np.arange(4)), 0),
        np.maximum(1 - abs(y - np.arange(3)), 0),
    )
    return np.einsum("nchw,nijh,nijw->ncij", image, down, across)


@case((3, 4), (3, 4))
def quaternion(p, q):
    (a, u), (b, v) = np.split(p, [1], 1), np.split(q, [1], 1)
    return np.hstack([a * b - (u * v).sum(1, keepdims=True), a * v + b * u + np.cross(u, v)])


@case((2, 3), (2, 3))
def cross(a, b):
    return np.cross(a, b)


@case((5,), (5,))
def wave(u0, c):
    u = [u0, u0]
    for _ in range(4):
        u.append(2 * u[-1] - u[-2] + c**2 * (np.roll(u[-1], 1) - 2 * u[-1] + np.roll(u[-1], -1)))
    return np.stack(u[2:])


@case((5,))
def heat(u):
    for _ in range(3):
        u = u + np.pad(np.diff(u, 2), 1) / 4
    return u


@case((4, 3), (4,))
def gravity(x, m):
    r = x - x[:, None]
    return np.einsum("j,ijc,ij->ic", m, r, ((r**2).sum(-1) + np.eye(4)) ** -1.5)


@case((3, 4))
def soft_dtw(cost):
    r = np.zeros((4, 5))
    for i, j in np.ndindex(3, 4):
        r[i + 1, j + 1] = cost[i, j] - logsumexp([-r[i, j], -r[i + 1, j], -r[i, j + 1]])
    return r[-1, -1]


@case((4, 3), np.array([0, 1, 0, 2, 0]))
def ctc(logp, labels):
    paths = [
        p for p in np.ndindex(3, 3, 3, 3) if [k for k, _ in itertools.groupby(p) if k] == [1, 2]
    ]
    return -logsumexp([logp[range(4), path].sum() for path in paths])


@case((4, 2), np.array([2, 0, 2, 2]))
def segment_mean(x, ids):
    return np.stack([x[1], np.zeros(2), x[ids == 2].mean(0)])


@case((2, 3), (4, 3, 5), (2, 4), np.array([[3, 0], [1, 3]]))
def experts(x, w, logits, chosen):
    gates = softmax(np.take_along_axis(logits, chosen, 1), 1)
    return np.einsum("nk,nd,nkdf->nf", gates, x, w[chosen])


@case((2, 3, 4), np.array([[0, 3, 1], [2, 2, 0]]))
def shifted_loss(logits, tokens):
    return -np.take_along_axis(log_softmax(logits[:, :-1], 2), tokens[:, 1:, None], 2).mean()


@case((3, 2), (2, 2), np.array([1, 0, 0]))
def crf(emit, trans, tags):
    def score(path):
        return emit[range(3), path].sum() + trans[path[:-1], path[1:]].sum()

    return logsumexp([score(path) for path in np.ndindex(2, 2, 2)]) - score(tags)


@case((2, 4))
def both_ways(x):
    decay = np.tril(0.5 ** (np.arange(4)[:, None] - np.arange(4)))
    return np.hstack([x @ decay.T, x @ decay])


@case((4, 3), (3, 3))
def gru(x, u):
    def step(h, x):
        z = expit(x + u @ h)
        return (1 - z) * h + z * np.tanh(x + u @ (z * h))

    return steps(step, np.zeros(3), x)


@case((4, 2), (2,), (4, 2))
def axis_named_input(q, w, k):
    return q * (w[0] * k + w[1] * np.pad(k, [(1, 0), (0, 0)])[:-1])


@case((2, 3), (3, 4))
def bare_product(a, b):
    return (a @ b).T


@case((4, 2, 6), (3, 6))
def called_cell(x, w):
    def step(c, x):
        keep, new = np.split(x + np.tanh(c) @ w, 2, -1)
        return expit(keep) * c + new

    c = steps(step, np.zeros((2, 3)), x)
    return c * np.tanh(c)


def test_every_spec_has_a_reference():
    assert declarations().keys() - {"cell"} == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(agrees, name):
    agrees(op_named(name), *CASES[name])


@pytest.mark.parametrize("name", ["max_pool", "cross", "wave", "shifted_loss"])
def test_dask_blocks_give_the_same(name):
    da = pytest.importorskip("dask.array")
    op, point = op_named(name), point_of(name)
    with opgen.config(backend="numpy"):
        y, pullback = op.vjp(*point)
        lazy, lazy_pullback = op.vjp(*(da.from_array(x, 2) for x in point))
        assert_allclose(lazy.compute(scheduler="sync"), y)
        assert_allclose(
            lazy_pullback(lazy)[0].compute(scheduler="sync"), pullback(y)[0], atol=1e-12
        )


@pytest.mark.parametrize("name", ["max_pool", "both_ways", "soft_dtw"])
def test_transforms(name):
    op, (x,) = op_named(name), point_of(name)
    batch, move = np.stack([x, -x]), np.cos(x)
    expected = np.stack([CASES[name][0](each) for each in batch])

    def loss(x):
        return (op(x) ** 2).sum()

    with opgen.config(backend="numpy"):
        gradient = opgen.grad(loss)
        curvature = opgen.grad(lambda x: (gradient(x) * move).sum())(x)
        differences = (gradient(x + 1e-6 * move) - gradient(x - 1e-6 * move)) / 2e-6
        assert_allclose(curvature, differences, 1e-5, 1e-7)
        assert_allclose(torch.vmap(op)(torch.tensor(batch)), expected)
        compiled = torch.compile(op, backend="aot_eager", fullgraph=True)
        assert_allclose(compiled(torch.tensor(x)), expected[0])
        with jax.enable_x64():
            assert_allclose(jax.jit(jax.vmap(op))(batch), expected)
            assert_allclose(jax.jvp(jax.grad(loss), [x], [move])[1], curvature, atol=1e-12)


def test_a_recurrence_along_two_axes_runs_natively():
    (cost,) = point_of("soft_dtw")
    found = {}
    for backend in ("numpy", "native"):
        with opgen.config(backend=backend):
            y, pullback = op_named("soft_dtw").vjp(cost)
            found[backend] = y * pullback(1.0)[0]
    assert_allclose(found["native"], found["numpy"])


@pytest.mark.parametrize("name", ["soft_dtw", "called_cell"])
def test_on_a_device(cupy, name):
    point = point_of(name)
    found = op_named(name)(*map(cupy.asarray, point))
    assert_allclose(found.get(), CASES[name][0](*point))


def test_axes_loads_and_recurrences_are_shown():
    text = describe(declarations()["wave"], op_named("wave"))
    assert text.startswith("wave(u0, c, steps=4) -> u[t, x]")
    assert "for each t, backwards" in text
    assert "[x: " in text
    assert "u[t, x]" in type(op_named("wave")).__call__.__annotations__["return"]
