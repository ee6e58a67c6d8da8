"""The shipped ops beside PyTorch and SciPy, and what they say to bad input."""

import inspect

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from scipy.spatial import distance

import opgen
from opgen import ops

RNG = np.random.default_rng(0)
A, B, C = (3 * RNG.normal(size=(4, 5)) for _ in range(3))
P, Q = (RNG.uniform(0.05, 0.95, (4, 5)) for _ in range(2))
W = RNG.uniform(0.5, 2, 5)
BITS, PAIRS = RNG.integers(0, 2, (4, 5)), np.array([0, 1, 1, 0])
LABELS = np.array([4, -1, 0, 2])

# An op's call, then PyTorch's, in which `t` is torch and `F` is torch.nn.functional. In each pair,
# every float array that is named is differentiated, except K, which is W held constant.
SAME_CALL = """
absolute(A) arccos(P) arcsin(P) arctan(A) arctanh(P) cos(A) cosh(A) exp(A) expm1(A) log(P) log10(P)
log1p(P) log2(P) sin(A) sinh(A) sqrt(P) square(A) tan(A) tanh(A) ceil(A) fix(A) floor(A) sign(A)
rsqrt(P) lgamma(A) digamma(A) erf(A) erfc(A) erfinv(P) sigmoid(A) relu(A) arctan2(A,B) maximum(A,B)
minimum(A,B) fmod(A,B) logaddexp(A,B) xlogy(A,P) clip(A,-1,2) clip(A,None,2) clip(A,-1,None)
sum(A,1) prod(A,1) mean(A,0) logsumexp(A,1) softmax(A,0) log_softmax(A,1) cosine_similarity(A,B,0)
"""
SAME_FUNCTIONAL = """
relu6(A) elu(A,0.5) selu(A) softplus(A,2) gelu(A) silu(A) mish(A) hardswish(A) softsign(A)
cosine_similarity(A,B) binary_cross_entropy_with_logits(A,P) kl_div(A,P,reduction='batchmean')
binary_cross_entropy_with_logits(A,P,K,reduction='none',pos_weight=K)
kl_div(A,B,reduction='sum',log_target=True) kl_div(A,P,reduction='none')
"""
TORCH = {
    **{call: f"t.{call}" for call in SAME_CALL.split()},
    **{call: f"F.{call}" for call in SAME_FUNCTIONAL.split()},
    **{f"{name}(P)": f"t.special.{name}(P)" for name in ("erfcx", "ndtr", "ndtri", "log_ndtr")},
    "erfcinv(P)": "t.erfinv(1 - P)",
    "polygamma(2 + 0 * BITS, P)": "t.polygamma(2, P)",
    "zeta(2.5, P)": "t.special.zeta(2.5, P)",
    "leaky_relu(A)": "F.leaky_relu(A, 0.2)",
    "clipped_relu(A, 2)": "F.hardtanh(A, 0, 2)",
    "hard_sigmoid(A)": "(0.2 * A + 0.5).clamp(0, 1)",
    "log_sigmoid(A)": "F.logsigmoid(A)",
    "gelu_tanh(A)": "F.gelu(A, approximate='tanh')",
    "softcap(A, 2)": "2 * t.tanh(A / 2)",
    "swiglu(A, B)": "F.silu(A) * B",
    "geglu(A, B)": "F.gelu(A) * B",
    "snake(A, W)": "A + t.sin(W * A) ** 2 / W",
    "linear_interpolate(P, A, B)": "t.lerp(B, A, P)",
    "where(BITS > 0, A, B)": "t.where(BITS > 0, A, B)",
    "max(A, 1)": "A.amax(1)",
    "min(A, 0)": "A.amin(0)",
    "layer_normalization(A, W, K)": "F.layer_norm(A, [5], W, K)",
    "rms_norm(A, W)": "F.rms_norm(A, [5], W, 1e-6)",
    "add_rms_norm(A, B, W)": "F.rms_norm(A + B, [5], W, 1e-6), A + B",
    "normalize(A, 0)": "F.normalize(A)",
    "absolute_error(A, B)": "F.l1_loss(A, B, reduction='none')",
    "squared_error(A, B)": "F.mse_loss(A, B, reduction='none')",
    "squared_difference(A, B)": "F.mse_loss(A, B, reduction='none')",
    "mean_absolute_error(A, B)": "F.l1_loss(A, B)",
    "mean_squared_error(A, B)": "F.mse_loss(A, B)",
    "huber_loss(A, B, 2)": "F.huber_loss(A, B, 'none', 2).sum(1)",
    "triplet(A, B, C)": "F.triplet_margin_with_distance_loss(A, B, C, margin=0.2, "
    "distance_function=lambda a, b: (a - b).square().sum(1))",
    "contrastive(A, B, PAIRS, 12)": "F.hinge_embedding_loss((A - B).norm(dim=1), 2 * PAIRS - 1, "
    "12, reduction='none').square().mean() / 2",
    "sigmoid_cross_entropy(A, BITS)": "F.binary_cross_entropy_with_logits(A, BITS.double())",
    "sigmoid_cross_entropy(A, -BITS, False)": "F.softplus(A)[BITS == 0].sum() / 4",
    "softmax_cross_entropy(A, LABELS)": "F.cross_entropy(A, LABELS, ignore_index=-1)",
    "bernoulli_nll(P, A)": "F.binary_cross_entropy_with_logits(A, P, reduction='sum')",
    "gaussian_nll(A, B, P, 'mean')": "F.gaussian_nll_loss(B, A, P.exp(), full=True)",
    "gaussian_kl_divergence(A, B)": "t.distributions.kl_divergence("
    "t.distributions.Normal(A, (B / 2).exp()), t.distributions.Normal(0, 1)).sum()",
    "focal_loss(A, P, -1, 0)": "F.binary_cross_entropy_with_logits(A, P, reduction='none')",
    "focal_loss(A, P)": "(0.75 - P / 2) * (P + A.sigmoid() * (1 - 2 * P)) ** 2 "
    "* F.binary_cross_entropy_with_logits(A, P, reduction='none')",
    "js_div(P, Q)": "(F.kl_div(((P + Q) / 2).log(), P, reduction='none') "
    "+ F.kl_div(((P + Q) / 2).log(), Q, reduction='none')).sum(-1) / 2",
    "gumbel_softmax(A, 2, g=K + 0 * BITS)": "((A + K) / 2).softmax(-1)",
}
ARRAYS = {"A": A, "B": B, "C": C, "P": P, "Q": Q, "W": W, "K": W}
ARRAYS |= {"BITS": BITS, "PAIRS": PAIRS, "LABELS": LABELS}


def parsed(call):
    """The op, and its arguments by name."""
    name, _, arguments = call.partition("(")
    op = getattr(ops, name)
    bound = eval(f"bind({arguments}", {"bind": inspect.signature(op).bind, **ARRAYS, "K": W.copy()})
    return op, bound.arguments


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.fixture(autouse=True)
def numpy_backend():
    """The generated tests hold the other back ends to the same values."""
    with opgen.config(backend="numpy"):
        yield


@pytest.mark.parametrize("call", TORCH)
def test_value_and_gradients_are_pytorchs(call):
    t = pytest.importorskip("torch")
    op, arguments = parsed(call)
    tensors = {name: t.tensor(a, requires_grad=name in "ABCPQW") for name, a in ARRAYS.items()}
    expected = as_tuple(eval(TORCH[call], {"t": t, "F": t.nn.functional, **tensors}))
    seeds = tuple(np.random.default_rng(1).normal(size=y.shape) for y in expected)
    t.autograd.backward(expected, [t.tensor(seed) for seed in seeds])

    owners = {key: n for key, value in arguments.items() for n in "ABCPQW" if value is ARRAYS[n]}
    found, pullback = op.vjp(**arguments, wrt=tuple(owners))
    for actual, wanted in zip(as_tuple(found), expected, strict=True):
        assert actual.shape == wanted.shape
        assert_allclose(actual, wanted.detach(), 1e-8, 1e-12)
    gradients = [g for g in pullback(seeds if len(seeds) > 1 else seeds[0]) if g is not None]
    for name, gradient in zip(owners.values(), gradients, strict=True):
        assert_allclose(gradient, tensors[name].grad, 1e-8, 1e-12, err_msg=name)


def test_adamw_takes_pytorchs_steps():
    t = pytest.importorskip("torch")
    theirs = t.tensor(A, requires_grad=True)
    optimizer, (param, *moments) = t.optim.AdamW([theirs]), (A, 0 * A, 0 * A)
    for step, grad in enumerate([B, C, P], 1):
        theirs.grad = t.tensor(grad)
        optimizer.step()
        param, *moments = ops.adamw(param, grad, *moments, step)
        assert_allclose(param - A, theirs.detach().numpy() - A, 1e-9)


def test_rrelu_outside_training_is_pytorchs():
    t = pytest.importorskip("torch")
    with opgen.config(train=False):
        assert_allclose(ops.rrelu(A), t.nn.functional.rrelu(t.tensor(A)))


S, R = P / P.sum(1, keepdims=True), Q / Q.sum(1, keepdims=True)
SCIPY = {
    **{name: (getattr(scipy.special, name), A) for name in ("digamma", "erf", "erfc", "erfcx")},
    **{name: (getattr(scipy.special, name), A) for name in ("ndtr", "log_ndtr")},
    **{name: (getattr(scipy.special, name), P) for name in ("erfinv", "erfcinv", "ndtri")},
    "lgamma": (scipy.special.gammaln, A),
    "polygamma": (scipy.special.polygamma, BITS + PAIRS[:, None], A),
    "zeta": (scipy.special.zeta, 3, A),
    "log_sigmoid": (scipy.special.log_expit, A),
    "xlogy": (scipy.special.xlogy, A, P),
    "huber_loss": (lambda x, t, delta: scipy.special.huber(delta, x - t).sum(1), A, B, 2),
    "cosine_similarity": (lambda a, b: 1 - distance.cdist(a, b, "cosine").diagonal(), A, B),
    "js_div": (lambda p, q: distance.jensenshannon(p, q, axis=1) ** 2, S, R),
    "kl_div": (lambda x, t: scipy.special.rel_entr(t, np.exp(x)).mean(), A, P),
    "gaussian_nll": (lambda x, m, v: -scipy.stats.norm.logpdf(x, m, np.exp(v / 2)).sum(), A, B, P),
}


@pytest.mark.parametrize("name", SCIPY)
def test_value_and_slope_are_scipys(name):
    peer, *arguments = SCIPY[name]
    op = getattr(ops, name)
    assert_allclose(op(*arguments), peer(*arguments), 1e-11)

    # A direction that keeps each row's sum, since SciPy normalises distributions.
    index = next(i for i, a in enumerate(arguments) if np.asarray(a).dtype.kind == "f")
    direction, step = Q - Q.mean(1, keepdims=True), 1e-6

    def along(function, shift):
        moved = [a + shift * direction if i == index else a for i, a in enumerate(arguments)]
        return np.sum(function(*moved) / np.maximum(abs(peer(*arguments)), 1))

    expected = (along(peer, step) - along(peer, -step)) / (2 * step)
    assert_allclose(opgen.grad(lambda shift: along(op, shift))(0.0), expected, 1e-5)


def test_the_conventions_at_zero():
    zero, other = np.zeros(4), np.array([0, -1, np.inf, np.nan])
    np.testing.assert_array_equal(ops.xlogy(zero, other), scipy.special.xlogy(zero, other))
    assert ops.kl_div(-W[:4], zero) == 0
    assert_allclose(ops.snake(A, 0 * W), A)
    # Equal rows are at the tip of the distance's cone.
    assert not np.any(ops.contrastive.vjp(A, A, PAIRS)[1](np.float64(1))[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("clip(A, 2, 1)", ValueError, "x_min < x_max"),
        ("clipped_relu(A, 0)", ValueError, "z must"),
        ("softcap(A, -1)", ValueError, "cap must"),
        ("zeta(1, P)", ValueError, "x must"),
        ("polygamma(P, P)", TypeError, "n must"),
        ("erfinv(BITS)", TypeError, "x must"),
        ("snake(A, W[:4])", ValueError, "alpha"),
        ("swiglu(A, W[:4])", ValueError, "up"),
        ("linear_interpolate(W, A, B)", ValueError, r"\bp\b"),
        ("mean_squared_error(A, W)", ValueError, "x1"),
        ("huber_loss(A, B, 0)", ValueError, "delta must"),
        ("huber_loss(A, B, 1, 'mean')", ValueError, "reduce must"),
        ("huber_loss(W, W, 1)", ValueError, "axis 1"),
        ("contrastive(A, B, PAIRS[:3])", ValueError, r"\by\b"),
        ("contrastive(A, B, W[:4])", TypeError, "y must"),
        ("contrastive(A, B, PAIRS, 0)", ValueError, "margin must"),
        ("triplet(A, B, C[:2])", ValueError, "negative"),
        ("triplet(W, W, W)", ValueError, "anchor"),
        ("sigmoid_cross_entropy(A, P)", TypeError, "t must"),
        ("sigmoid_cross_entropy(A, BITS[0])", ValueError, r"\bt\b"),
        ("softmax_cross_entropy(A, LABELS + 1)", (IndexError, ValueError), r"\bt\b"),
        ("bernoulli_nll(P, A, 'none')", ValueError, "reduce must"),
        ("kl_div(A, P, 'no')", ValueError, "reduction must"),
        ("binary_cross_entropy_with_logits(A, P, pos_weight=W[:4])", ValueError, "pos_weight"),
        ("focal_loss(A, P, gamma=-1)", ValueError, "gamma must"),
        ("cosine_similarity(A, B, 2)", ValueError, "dim 2"),
        ("normalize(W)", ValueError, "axis 1"),
        ("add_rms_norm(A, B, W[:4])", ValueError, "weight"),
        ("rrelu(A, 0.5, 0.25)", ValueError, "l < u"),
        ("gumbel_softmax(A, 0)", ValueError, "tau must"),
        ("adamw(A, B, C, P, 0)", ValueError, "step must"),
        ("adamw(A, W, C, P, 1)", ValueError, "grad"),
    ],
)
def test_bad_input_is_named(call, error, words):
    op, arguments = parsed(call)
    with pytest.raises(error, match=f"^{call.partition('(')[0]}: .*{words}"):
        op(**arguments)
