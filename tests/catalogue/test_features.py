"""The ops that line up, split, count or update their arrays, beside PyTorch and NumPy."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen import ops
from opgen.runtime import extra_rows
from opgen.testing import Checks

pytestmark = pytest.mark.usefixtures("backend")
LABELS = np.array([2, 0, 4])


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def cell(c_prev, a, i, f, o):
    return a.tanh() * i.sigmoid() + f.sigmoid() * c_prev, o


def lstm(t, c_prev, x):
    c, o = cell(c_prev[: len(x)], *(x[:, k::4] for k in range(4)))
    return t.cat([c, c_prev[len(x) :]]), o.sigmoid() * c.tanh()


def slstm(t, c_prev1, c_prev2, x1, x2):
    c1, o1 = cell(c_prev1, *(x1[:, k::4] for k in range(4)))
    c2, o2 = cell(c_prev2, *(x2[:, k::4] for k in range(4)))
    return c1 + c2, (o1 + o2).sigmoid() * (c1 + c2).tanh()


def tree_lstm(t, *inputs):
    a, i, o, *forget = inputs[-1].chunk(len(inputs) + 2, 1)
    kept = sum(f.sigmoid() * c for f, c in zip(forget, inputs, strict=False))
    c = a.tanh() * i.sigmoid() + kept
    return c, o.sigmoid() * c.tanh()


def rotated(t, x, cos, sin):
    z = t.complex(*x.chunk(2, -1)) * t.complex(cos, sin)
    return t.cat([z.real, z.imag], -1)


def batch_norm(t, x, gamma, beta):
    return t.nn.functional.batch_norm(x, None, None, gamma, beta, True, eps=2e-5)


def hinge(t, x):
    signs = 2 * t.nn.functional.one_hot(t.tensor(LABELS), 5) - 1
    return (1 - signs * x).relu().square().sum() / 3


X = (3, 6, 2, 5)
MASK = np.random.default_rng(1).random((3, 4, 10)) < 0.6
# The shapes of the arrays, then opgen's call and PyTorch's, in which `t` is torch.
PEERS = {
    "bias": ([X, (6, 2)], lambda x, y: ops.bias(x, y), lambda t, x, y: x + y[..., None]),
    "bias 0-d": ([(3,), ()], lambda x, y: ops.bias(x, y), lambda t, x, y: x + y),
    "scale": ([X, (2,)], lambda x, y: ops.scale(x, y, -2), lambda t, x, y: x * y[:, None]),
    "prelu": ([X, (6,)], lambda x, w: ops.prelu(x, w), lambda t, x, w: t.prelu(x, w)),
    "swish": ([(3, 6), (6,)], lambda *a: ops.swish(*a), lambda t, x, b: x * (b * x).sigmoid()),
    "batch_normalization": ([X, (6,), (6,)], lambda *a: ops.batch_normalization(*a), batch_norm),
    "batch_normalization, channels last": (
        [X, (5,), (5,)],
        lambda *a: ops.batch_normalization(*a, axis=(0, 1, 2)),
        lambda t, x, *a: batch_norm(t, x.movedim(3, 1), *a).movedim(1, 3),
    ),
    "group_normalization": (
        [X, (6,), (6,)],
        lambda x, *a: ops.group_normalization(x, 2, *a),
        lambda t, x, *a: t.group_norm(x, 2, *a),
    ),
    "add": ([X, (5,), (2, 1)], lambda *a: ops.add(*a), lambda t, *a: sum(a)),
    "identity": ([X, (7,)], lambda *a: ops.identity(*a), lambda t, *a: tuple(x * 1 for x in a)),
    "sum_to": ([X], lambda x: ops.sum_to(x, (6, 1, 5)), lambda t, x: x.sum_to_size(6, 1, 5)),
    "batch_l2_norm_squared": (
        [X],
        lambda x: ops.batch_l2_norm_squared(x),
        lambda t, x: x.square().sum((1, 2, 3)),
    ),
    "maxout": ([X], lambda x: ops.maxout(x, 3), lambda t, x: x.unflatten(1, (2, 3)).amax(2)),
    "maxout, last axis": (
        [(4, 6)],
        lambda x: ops.maxout(x, 2, -1),
        lambda t, x: t.max_pool1d(x, 2),
    ),
    "hinge": ([(3, 5)], lambda x: ops.hinge(x, LABELS, "L2"), hinge),
    "lstm": ([(3, 5, 2), (3, 20, 2)], lambda *a: ops.lstm(*a), lstm),
    "lstm, extra rows": ([(5, 3), (2, 12)], lambda *a: ops.lstm(*a), lstm),
    "slstm": ([(2, 3), (2, 3), (2, 12), (2, 12)], lambda *a: ops.slstm(*a), slstm),
    "tree_lstm": ([(2, 3), (2, 3), (2, 15)], lambda *a: ops.tree_lstm(*a), tree_lstm),
    "tree_lstm, one child": ([(2, 3), (2, 12)], lambda *a: ops.tree_lstm(*a), tree_lstm),
    "rotary_embedding": ([(2, 3, 8), (3, 4), (3, 4)], lambda *a: ops.rotary_embedding(*a), rotated),
    "cumsum": ([(3, 70, 2)], lambda x: ops.cumsum(x, 1), lambda t, x: x.cumsum(1)),
    "logcumsumexp": ([(70, 3)], lambda x: ops.logcumsumexp(x, 0), lambda t, x: x.logcumsumexp(0)),
    "simplified_dropconnect": (
        [(3, 2, 5), (4, 10), (4,)],
        lambda *a: ops.simplified_dropconnect(*a, 0.4, True, MASK),
        lambda t, x, w, b: t.einsum("boi,bi->bo", w * t.tensor(MASK) / 0.6, x.flatten(1)) + b,
    ),
    "simplified_dropconnect, one mask": (
        [(3, 10), (4, 10)],
        lambda *a: ops.simplified_dropconnect(*a, mask=MASK[0], use_batchwise_mask=False),
        lambda t, x, w: x @ (2 * w * t.tensor(MASK[0])).T,
    ),
}


def listed(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", PEERS)
def test_values_and_two_orders_on_the_tape_agree_with_torch(name, backend):
    if backend == "native" and name.startswith(("slstm", "tree_lstm")):
        pytest.skip("slow to compile; their generated tests run these kernels")
    torch = pytest.importorskip("torch")
    shapes, ours, theirs = PEERS[name]
    arrays, every = normal(*shapes), tuple(range(len(shapes)))
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]

    def first(*arrays):
        return opgen.grad(lambda *a: sum(np.sin(y).sum() for y in listed(ours(*a))), every)(*arrays)

    second = opgen.grad(lambda *a: sum((g * g).sum() for g in first(*a)), every)(*arrays)
    values = listed(theirs(torch, *tensors))
    slopes = torch.autograd.grad(sum(y.sin().sum() for y in values), tensors, create_graph=True)
    curvatures = torch.autograd.grad(sum((g * g).sum() for g in slopes), tensors)
    found = (*listed(ours(*arrays)), *first(*arrays), *second)
    for actual, expected in zip(found, (*values, *slopes, *curvatures), strict=True):
        assert actual.shape == expected.shape
        assert_allclose(actual, expected.detach(), 1e-9, 1e-10)


@pytest.mark.parametrize("entry", ["call", "vjp", "tape"])
def test_running_statistics_change_once_per_call(entry):
    x, gamma, beta = normal((4, 3, 5), (3,), (3,))
    mean, var = np.zeros(3), np.ones(6)[::2]
    given = {"running_mean": mean, "running_var": var, "decay": 0.5}
    for share in (0.5, 0.75, 0.875):
        if entry == "call":
            ops.batch_normalization(x, gamma, beta, **given)
        elif entry == "vjp":
            ops.batch_normalization.vjp(x, gamma, beta, **given)[1](x)
        else:
            opgen.grad(lambda x: ops.batch_normalization(x, gamma, beta, **given).sum())(x)
        assert_allclose(mean, share * x.mean((0, 2)))
        assert_allclose(var, 1 - share + share * x.var((0, 2), ddof=1))


def test_renormalization_reads_the_statistics_from_before_its_update():
    x, gamma, beta, mean, seed = normal((6, 3), (3,), (3,), (3,), (6, 3))
    var, s = np.full(3, 2.0), np.sqrt(x.var(0) + 2e-5)
    r = np.clip(s / np.sqrt(var + 2e-5), 1 / 1.5, 1.5)
    d = np.clip((x.mean(0) - mean) / np.sqrt(var + 2e-5), -0.5, 0.5)
    plain, plain_pullback = ops.batch_normalization.vjp(x, gamma * r, beta + gamma * d)
    expected = 0.9 * mean + 0.1 * x.mean(0)
    given = {"running_mean": mean, "running_var": var}
    ops.batch_renormalization(x, gamma, beta, 1.5, 0.5, **given)
    y, pullback = ops.batch_renormalization.vjp(
        x, gamma, beta, 1.5, 0.5, **given, update_statistics=True
    )
    assert_allclose(mean, expected)
    assert_allclose(y, plain)
    assert_allclose(pullback(seed)[0], plain_pullback(seed)[0])


def test_extra_rows_in_forward_mode_and_with_out():
    c_prev, x, dc, dx = normal((4, 2), (3, 8), (4, 2), (3, 8))
    (c, h), (change, _) = ops.lstm.jvp((c_prev, x), (dc, dx))
    assert_array_equal(change[3:], dc[3:])
    assert_allclose(change[:3], ops.lstm.jvp((c_prev[:3], x), (dc[:3], dx))[1][0])
    assert_array_equal(ops.lstm.hvp((c_prev, x), (dc, h), (dc, dx))[0][3:], 0)
    assert ops.lstm(c_prev, x, out=(c_prev, None))[0] is c_prev
    assert_array_equal(c_prev, c)


def test_identity_has_the_methods_of_any_op():
    a, b = normal((2,), (3, 1))
    copies, pullback = ops.identity.vjp(a, b, wrt="inputs_1")
    assert not np.shares_memory(copies[0], a)
    assert pullback(a, b)[0] is None
    assert_array_equal(pullback(a, b)[1], b)
    assert_array_equal(ops.identity.jvp((a, b), (2 * a, None))[1][0], 2 * a)
    assert_array_equal(ops.identity(a), a)


def test_cast_gives_the_gradient_the_inputs_dtype():
    x = np.array([0.1, 65520.0])
    y, pullback = ops.cast.vjp(x, "float16")
    assert_array_equal(y, np.float16([0.1, np.inf]), strict=True)
    assert_array_equal(pullback(np.float16([1, 2]))[0], np.array([1.0, 2.0]), strict=True)
    assert_array_equal(ops.cast(np.arange(2), np.float32), np.float32([0, 1]), strict=True)


def test_logcumsumexp_over_a_range_that_no_one_shift_could_hold():
    x = np.float32([-np.inf, -3000, -3001, 0, 2000, 2000, -5])
    y, pullback = ops.logcumsumexp.vjp(x, 0)
    assert_allclose(y, np.logaddexp.accumulate(x.astype(float)), 1e-6)
    share = 1 / (1 + np.e)
    (gradient,) = pullback(np.float32([0, 1, 1, 1, 1, 1, 1]))
    assert_allclose(gradient, [0, 2 - share, share, 1, 2, 1, 0], 1e-6)


def test_a_running_sum_between_reductions_and_draws(make_op):
    op = make_op(
        """
        inputs: [x, w]
        random: {u: uniform}
        outputs:
          y: cumsum(x / sum(x, 1), 1) * sum(x, 1) + cumsum(w, 1) + cumsum(cumsum(u, 0), 1)
        """
    )
    x, w = normal((3, 9), (3, 1))
    y, u = op(x, w, rng=0, return_u=True)
    assert_allclose(y, x.cumsum(1) + w + u.cumsum(0).cumsum(1))


def test_dropconnect_draws_a_mask_per_sample_or_one_and_has_its_own_flag():
    x, w = np.ones((4, 2000)), np.ones((3, 2000))
    with opgen.config(train=False):
        each = ops.simplified_dropconnect(x, w, rng=0)
    shared = ops.simplified_dropconnect(x, w, use_batchwise_mask=False, rng=0)
    assert_allclose([each, shared], 2000, 0.1)
    assert np.ptp(each, axis=0).all() and not np.ptp(shared, axis=0).any()
    assert_array_equal(ops.simplified_dropconnect(x, w, train=False), x @ w.T)


def test_signatures():
    def names(op):
        return " ".join(inspect.signature(op).parameters)

    assert names(ops.group_normalization) == "x groups gamma beta eps out"
    assert names(ops.lstm) == "c_prev x out"
    assert names(ops.batch_renormalization).startswith("x gamma beta rmax dmax eps running_mean")
    with pytest.raises(TypeError, match="positional"):
        ops.batch_normalization(*normal((2, 3), (3,), (3,)), 1e-5)


M, V = normal((2, 6), (6,))
FROZEN = np.broadcast_to(1.0, (6,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.bias(M, V, 0), ValueError, r"bias: y must have shape \(2,\)"),
        (lambda: ops.bias(M, M), ValueError, "bias: y of shape .* has too many axes"),
        (lambda: ops.scale(M, V, (0, 1)), TypeError, "scale: axis must be one int"),
        (lambda: ops.batch_normalization(M, V, V[:3]), ValueError, "beta must have shape"),
        (lambda: ops.batch_normalization(M, V, V, axis=(0, 0)), ValueError, "repeats an axis"),
        (lambda: ops.batch_normalization(M, V, V, running_var=FROZEN), ValueError, "read-only"),
        (lambda: ops.batch_normalization(M, V, V, running_var=[1] * 6), TypeError, "in place"),
        (lambda: ops.batch_renormalization(M, V, V, 2, 1), TypeError, "running_mean must be"),
        (lambda: ops.group_normalization(M, 4, V, V), ValueError, "x of shape .* group = 4"),
        (lambda: ops.group_normalization(M, 2, V[:4], V), ValueError, r"gamma of shape \(4,\)"),
        (lambda: ops.maxout(M, 4), ValueError, "maxout: x of shape .* cannot be split"),
        (lambda: ops.maxout(M, 0), ValueError, "pool_size must satisfy"),
        (lambda: ops.maxout(M, 2, 2), ValueError, "axis 2 is out of range"),
        (lambda: ops.lstm(M, M), ValueError, "lstm: x of shape .* unit = 6 from c_prev"),
        (lambda: ops.lstm(M[:1, :1], M[:, :4]), ValueError, "disagree on the length of batch"),
        (lambda: ops.tree_lstm(M), TypeError, "cs must be 1 to 256 arrays, besides x"),
        (lambda: ops.add(), TypeError, "add: xs must be 1 to 256 arrays"),
        (lambda: ops.hinge(M, np.array([0, 6])), ValueError, "hinge: t has the value 6"),
        (lambda: ops.sum_to(M, (3,)), ValueError, r"sum_to: shape \(3,\) does not broadcast"),
        (lambda: ops.cast(M, np.int32), TypeError, "cast: typ must be a real float dtype"),
        (lambda: ops.cast(1j * M, "float32"), TypeError, "the inputs are complex"),
        (lambda: ops.batch_l2_norm_squared(V), ValueError, "x must have the axes"),
        (lambda: ops.cumsum(M, None), ValueError, "exactly one axis"),
        (lambda: ops.simplified_dropconnect(M, M.T), ValueError, r"W of shape \(6, 2\)"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_refused_call_leaves_the_running_statistics_alone():
    mean = np.zeros(6)
    with pytest.raises(ValueError, match="out, for y"):
        ops.batch_normalization(M, V, V, running_mean=mean, out=np.empty(3))
    with pytest.raises(ValueError, match="wrt names"):
        ops.batch_normalization.vjp(M, V, V, running_mean=mean, wrt="running_mean")
    assert not mean.any()


def test_extra_rows_of_torch_tensors():
    torch = pytest.importorskip("torch")
    c_prev, x, seed = normal((3, 2), (2, 8), (3, 2))
    expected = ops.lstm.vjp(c_prev, x)[1](seed, None)
    found = ops.lstm.vjp(torch.tensor(c_prev), torch.tensor(x))[1](torch.tensor(seed), None)
    for tensor, array in zip(found, expected, strict=True):
        assert_allclose(tensor, array)


def test_the_generated_checks_catch_a_wrong_update(monkeypatch):
    record = ops.batch_normalization.record
    Checks(ops.batch_normalization).updates("numpy-float32")
    biased = record._replace(read_spec=lambda: record.spec.replace("maximum(n - 1, 1)", "n"))
    monkeypatch.setattr(ops.batch_normalization, "record", biased)
    with pytest.raises(AssertionError, match="the next running_var"):
        Checks(ops.batch_normalization).updates("numpy-float32")


def test_the_generated_checks_catch_lost_extra_rows(monkeypatch):
    stacked = extra_rows._stacked
    monkeypatch.setattr(extra_rows, "_stacked", lambda head, rest: stacked(head, 0 * rest))
    with pytest.raises(AssertionError, match="extra rows of c_prev"):
        Checks(ops.lstm).extra_rows("numpy-float32")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_of_focal_loss_at_confident_logits(dtype):
    logits = np.array([200, -200, 1e4, 1e4, np.inf, np.inf, -np.inf, -np.inf], dtype)
    labels = np.array([1, 0, 1, 0, 1, 0, 1, 0], dtype)
    gradient = ops.focal_loss.vjp(logits, labels)[1](np.ones_like(logits))[0]
    assert_allclose(gradient, [0, 0, 0, 0.75, 0, 0.75, -0.25, 0], rtol=1e-6, atol=1e-30)
