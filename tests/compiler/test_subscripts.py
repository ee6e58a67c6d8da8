"""Subscripts and recurrences, against NumPy code that does the same."""

import functools
import inspect
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.compiler import compile_op
from opgen.runtime.extra import run_module
from opgen.runtime.frame import Frame
from opgen.runtime.record import Count, Rows
from opgen.spec import load_files
from opgen.stabilize import Stabilizer

SPECS = [Path(__file__).parents[2] / "examples/kernels.yaml", Path(__file__).with_suffix(".yaml")]
CASES = {}


def case(*shapes):
    """A shape is a tuple of floats, or the array itself."""

    def register(reference):
        CASES[reference.__name__] = reference, shapes

    return register


@functools.cache
def declarations():
    return {declaration.name: declaration for declaration in load_files(SPECS)}


@functools.cache
def source_named(name):
    return compile_op(declarations()[name], Stabilizer()).source


@functools.cache
def op_named(name):
    return run_module(name, source_named(name))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def silu(x):
    return x / (1 + np.exp(-x))


def steps(step, state, *sequences, axis=0):
    states = []
    for now in zip(*(np.moveaxis(x, axis, 0) for x in sequences), strict=True):
        states.append(state := step(state, *now))
    return np.stack(states, axis)


@case((2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3))
def causal_attention(q, k, v):
    return softmax(np.where(np.tri(3, 5), q @ k.mT / 2, -np.inf)) @ v


@case((1, 4, 3, 4), (1, 2, 3, 4), (1, 2, 3, 5))
def capped_window_attention(q, k, v):
    score = 5 * np.tanh(q @ k.repeat(2, 1).mT / 10)
    return softmax(np.where(np.tri(3), score, -np.inf)) @ v.repeat(2, 1)


@case((4, 3), (5, 3), np.array([4, -100, 0, 4]))
def linear_cross_entropy(x, w, t):
    return -np.log(softmax(x @ w.T))[[0, 2, 3], t[t >= 0]].mean()


@case((2, 2, 3, 4), np.arange(12.0).reshape(3, 4), np.cos(np.arange(12.0).reshape(3, 4)))
def rope(x, c, s):
    return x * c + np.concatenate([-x[..., 2:], x[..., :2]], -1) * s


@case((3, 6))
def split_swiglu(x):
    return silu(x[..., :3]) * x[..., 3:]


@case((2, 3, 5), (3, 4), (3,))
def causal_conv1d(x, w, bias):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (3, 0)]), 4, -1)
    return silu(bias[:, None] + (windows * w[:, None]).sum(-1))


@case((3, 4))
def allen_cahn_step(u):
    return u + 0.1 * (sum(np.roll(u, n, axis) for n in (1, -1) for axis in (0, 1)) - 3 * u - u**3)


@case((5, 3), np.array([[0, 4], [4, 4], [1, 2]]), (3, 2))
def embedding_bag(table, ids, weight):
    return (weight[..., None] * table[ids]).sum(1)


@case((4, 3), (4, 3))
def rotate(w, v):
    angle = np.linalg.norm(w, axis=1, keepdims=True)
    along = w * (w * v).sum(1, keepdims=True) * (1 - np.cos(angle)) / angle**2
    return v * np.cos(angle) + np.cross(w, v) * np.sin(angle) / angle + along


@case((4, 3), (5, 3), (5,))
def gaussian_sum(x, z, mass):
    return np.exp(-((x[:, None] - z) ** 2).sum(-1) / 2) @ mass


@case((2, 5, 3), (2, 5, 3), (3, 4), (2, 5, 4), (2, 5, 4))
def selective_scan(u, dt, A, B, C):
    size = np.log1p(np.exp(dt))[..., None]
    drive = size * u[..., None] * B[:, :, None]
    h = steps(lambda h, a, b: a * h + b, 0, np.exp(-size * np.exp(A)), drive, axis=1)
    return (h * C[:, :, None]).sum(-1)


@case((2, 5), (2, 5), np.array([[0, 0, 1, 0, 0], [0, 0, 0, 0, 1]], bool))
def advantage(reward, value, done):
    keep = 0.99 * ~done
    delta = reward + keep * np.pad(value[:, 1:], [(0, 0), (0, 1)]) - value
    backwards = steps(lambda a, d, k: d + k * 0.95 * a, 0, delta[:, ::-1], keep[:, ::-1], axis=1)
    return backwards[:, ::-1]


@case((2, 7))
def pooling(x):
    return np.maximum(x[:, 0:6:2], x[:, 1:7:2])


@case((3, 3))
def diagonal(s):
    return np.diag(s) * np.trace(s)


@case((4, 2))
def distances(x):
    return ((x[:, None] - x) ** 2).sum(-1)


@case((3, 4), np.array([0.25, 1.5, 2.75]), np.array([1.5, 0.25, 3.5]))
def bilinear(image, u, v):
    rows = [np.interp(v, range(4), row) for row in image]
    return np.array([np.interp(at, range(3), [row[n] for row in rows]) for n, at in enumerate(u)])


@case((2, 5), (4,))
def differences(x, w):
    return (w * np.diff(x)).sum(-1, keepdims=True) * x[..., ::-1][..., :4]


@case((2, 4, 5))
def leading_slices(x):
    return x[:, 1:, :-1] * x[:, :-1, -4:]


@case((4, 3), (3,))
def components(x, w):
    return x[:, 0] * w[1] - x[:, -1] * w[0]


@case((4,), (4,))
def edges(a, b):
    return np.pad(a, 5, "edge")[3:7] * np.pad(b, 5, "reflect")[9:13]


@case((2, 4))
def rearranged(x):
    first, second = np.split(np.flip(np.roll(x, 1, -1), -1), [1], -1)
    return np.pad(np.concatenate([second, 2 * first, x], -1), [(0, 0), (1, 2)], "reflect")


@case((2, 3), (2, 3, 4))
def reordered(w, x):
    return np.broadcast_to((x * w[..., None]).sum(1).T[..., None], (4, 2, 3))


@case((4, 2), (4, 3), (4, 2))
def linear_attention(k, v, q):
    memory = steps(lambda m, k, v: 0.5 * m + np.outer(k, v), 0, k, v)
    return np.einsum("td,tde->te", q, memory)


@case((2, 4, 3), (3, 3), (2, 3))
def elman(x, w, start):
    return steps(lambda h, x: np.tanh(x + h @ w.T), start, x, axis=1)[:, -1]


@case((5, 2))
def oscillator(force):
    def step(state, f):
        speed = state[1] + 0.1 * (f - np.sin(state[0]))
        return np.stack([state[0] + 0.1 * speed, speed])

    states = steps(step, np.stack([np.ones(2), np.zeros(2)]), force)
    return states[:, 0] * states[:, 1]


@case((6,))
def second_order(x):
    y = [2, 2]
    for now in x:
        y.append(now + 0.5 * y[-1] - 0.25 * y[-2] * now)
    return np.subtract(y[2:], y[1:-1])


@case((2, 5))
def sliced_recurrence(x):
    return steps(lambda h, d: 0.5 * h + d, 0, np.diff(x), axis=1)


@case((4, 3), (3, 3))
def forward_algorithm(emission, transition):
    def step(a, e):
        return e + np.log(np.exp(a[:, None] + transition).sum(0))

    return np.log(np.exp(steps(step, np.zeros(3), emission)[-1]).sum())


def arguments(name, rng):
    shapes = CASES[name][1]
    point = [rng.normal(size=s) if isinstance(s, tuple) else s for s in shapes]
    return point, [rng.normal(size=s) if isinstance(s, tuple) else None for s in shapes]


def directional(function, point, moves):
    up, down = (
        function(*(p if d is None else p + step * d for p, d in zip(point, moves, strict=True)))
        for step in (1e-6, -1e-6)
    )
    return (np.asarray(up) - down) / 2e-6


def inner(gradients, moves):
    return sum(np.sum(g * d) for g, d in zip(gradients, moves, strict=True) if d is not None)


def test_every_spec_has_a_reference():
    assert declarations().keys() == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(run, name):
    reference, (point, moves) = CASES[name][0], arguments(name, rng := np.random.default_rng(0))
    expected = np.asarray(reference(*point))
    y, *gradients = run(op_named(name), point, seed := rng.normal(size=expected.shape))
    assert_allclose(y, expected, rtol=1e-11, strict=True)
    slope = np.sum(seed * directional(reference, point, moves))
    assert_allclose(inner(gradients, moves), slope, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        ("x[1:] * x[:-1]", lambda x, p: x[1:] * x[:-1]),
        ("flip(x, 0) * x", lambda x, p: x[::-1] * x),
        ("roll(x, 1, 0) * x * where(t < 2, 1, t)", lambda x, p: np.roll(x, 1) * x * [1, 1, 2, 3]),
        ("concat((-x[1:], x[:1]), 0) * x", lambda x, p: np.append(-x[1:], x[0]) * x),
        ("x[p[p]] ** 2", lambda x, p: x[p[p]] ** 2),
    ],
)
@pytest.mark.filterwarnings("error:Casting complex values")
def test_complex_entries(request, run, make_op, formula, reference):
    op = make_op(f"inputs: {{x: 'float[t]', p: 'int[n]'}}\noutputs:\n  y: {formula}")
    x, move, p = np.arange(1, 5) * (1 - 2j), np.array([1, 2j, -1, 3]), np.array([2, 0, 0])
    expected = reference(x, p)
    # PyTorch's gradient is the conjugate of the transpose.
    turned = np.conj if request.node.callspec.params["run"] == "torch" else np.asarray
    y, gradient, _ = run(op, (x, p), turned(expected))
    assert_allclose(y, expected, strict=True)
    slope = (reference(x + move, p) - reference(x - move, p)) / 2  # Exact, as each is quadratic.
    assert_allclose(turned(gradient) @ move, expected @ slope)


def test_the_largest_unsigned_indices_are_past_the_end(run, make_op):
    op = make_op(
        "inputs: {x: {type: 'float[v]', outside: clamp}, i: 'int[n]'}\noutputs:\n  y[n]: x[i]"
    )
    indices = np.array([2**64 - 1, 2**63, 7], np.uint64)
    assert run(op, (np.arange(5.0), indices), np.ones(3))[0].tolist() == [4, 4, 4]


@pytest.mark.parametrize("name", CASES)
def test_tangents_and_second_derivatives(name):
    op, (point, moves) = op_named(name), arguments(name, rng := np.random.default_rng(1))
    with opgen.config(backend="numpy"):
        y, tangent = op.jvp(point, moves)
        assert_allclose(tangent, directional(CASES[name][0], point, moves), rtol=1e-6, atol=1e-8)
        seed, others = rng.normal(size=y.shape), arguments(name, rng)[1]
        expected = directional(lambda *at: inner(op.vjp(*at)[1](seed), moves), point, others)
        assert_allclose(inner(op.hvp(point, seed, moves), others), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("causal_attention", 'np.einsum("bhid,bhjd->bhij", q, k'),
        ("allen_cahn_step", "np.roll(u, 1, axis=0)"),
        ("causal_conv1d", "rt.take(x, np.s_[:, :, "),
        ("embedding_bag", "rt.take(table, np.s_[ids])"),
        ("gaussian_sum", "x[:, None] - z"),
        ("rope", "rt.take(x, np.s_[..., 0 : "),
    ],
)
def test_the_numpy_function_is_plain_numpy(name, spelling):
    """It runs here with NumPy's own functions, on the arrays as a caller has them."""
    op, (point, _) = op_named(name), arguments(name, np.random.default_rng(0))
    program, declared = op.record.variants[-1].value, declarations()[name]
    assert spelling in source_named(name)
    given = dict(zip((x.name for x in declared.inputs), point, strict=True))
    params = {param.name: param.default for param in declared.params}
    frame = Frame(op.record, given, params)
    for key, constant in program.from_frame.items():
        if type(constant) is not Rows:
            length = frame.count(Count(constant.axes))
            given[key] = length if type(constant) is Count else np.arange(float(length))
    given |= {**params, "_dtype": np.float64, "_need": {"y"}}
    found = program.function(*map(given.get, program.arguments))
    y = found["y"] if len(program.outputs) > 1 else found
    assert_allclose(y, CASES[name][0](*point), rtol=1e-11, strict=True)


def test_the_docstring_gives_the_axes():
    assert "y[b, h, i, e] = sum(" in inspect.getdoc(op_named("capped_window_attention"))


@pytest.mark.parametrize("on_operators", [False, True])
def test_a_function_on_its_own_axes_takes_a_batch(on_operators, monkeypatch):
    import torch

    from opgen.frameworks import torch_tensors

    if on_operators:
        monkeypatch.setattr(torch_tensors, "_runner_for", lambda _: torch_tensors._on_operators)
    op, x = op_named("sliced_recurrence"), torch.randn(3, 2, 5, dtype=torch.float64)
    gradient = torch.func.grad(lambda x: op(x).sin().sum())
    with opgen.config(backend="numpy"):
        assert_allclose(torch.vmap(gradient)(x), torch.stack(list(map(gradient, x))), rtol=1e-12)
