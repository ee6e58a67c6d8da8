"""The kernels of language models beside PyTorch and transformers, on float32 tensors."""

import math
import types

import pytest

import opgen
from opgen import ops

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from torch.nn import functional as F  # noqa: E402
from transformers.models.gemma2 import modeling_gemma2 as gemma2  # noqa: E402
from transformers.models.llama import modeling_llama as llama  # noqa: E402
from transformers.models.mamba import modeling_mamba as mamba  # noqa: E402
from transformers.models.rwkv import modeling_rwkv as rwkv  # noqa: E402

LABELS = torch.tensor([[4, -100, 0], [2, 2, 6], [-100, -100, 1], [3, 5, -100]])
ROWS = LABELS.flatten()
QKV = (2, 4, 5, 3), (2, 2, 6, 3), (2, 2, 6, 7)
DISTANCE = (torch.arange(5)[:, None] - torch.arange(6)).abs()


@pytest.fixture(autouse=True)
def seeded_and_on_numpy():
    """The generated tests and the examples hold the native kernels to the same values."""
    torch.manual_seed(0)
    with opgen.config(backend="numpy"):
        yield


def assert_same(ours, theirs, *shapes):
    """Values and gradients, at random inputs of these shapes."""
    inputs, results = [torch.randn(shape, requires_grad=True) for shape in shapes], []
    for function in (ours, theirs):
        found = function(*inputs)
        outputs = found if isinstance(found, tuple) else (found,)
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(y.shape, generator=generator) for y in outputs]
        results.append((outputs, torch.autograd.grad(outputs, inputs, seeds)))
    torch.testing.assert_close(*results, rtol=2e-5, atol=2e-5)


def sdpa(*arguments, **options):
    return F.scaled_dot_product_attention(*arguments, **options, enable_gqa=True)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}], ids=str)
def test_grouped_attention(options):
    assert_same(lambda *x: ops.attention(*x, **options), lambda *x: sdpa(*x, **options), *QKV)


def test_left_padding_leaves_the_first_queries_no_key():
    padding = (torch.arange(6) >= torch.tensor([[0], [2]]))[:, None, None]
    both = padding & torch.ones(5, 6, dtype=torch.bool).tril()
    assert_same(
        lambda *x: ops.attention(*x, padding, is_causal=True), lambda *x: sdpa(*x, both), *QKV
    )


def test_attention_with_a_learnt_bias_alibi_and_a_window():
    slopes = 0.5 ** torch.arange(1.0, 5)
    fixed = torch.where(DISTANCE < 3, -slopes[:, None, None] * DISTANCE, -math.inf)
    assert_same(
        lambda *x: ops.attention(*x, window=3, alibi_slopes=slopes),
        lambda q, k, v, bias: sdpa(q, k, v, bias + fixed),
        *QKV,
        (4, 5, 6),
    )


def test_capped_attention_is_gemmas():
    layer = types.SimpleNamespace(num_key_value_groups=2, head_dim=3, training=False)
    assert_same(
        lambda *x: ops.attention(*x, softcap=1.5).transpose(1, 2),
        lambda *x: gemma2.eager_attention_forward(layer, *x, None, softcap=1.5)[0],
        *QKV,
    )


def test_rope_is_llamas():
    cos, sin = torch.randn(2, 1, 5, 6)
    assert_same(
        lambda q, k: ops.rope(q, k, cos, sin),
        lambda q, k: llama.apply_rotary_pos_emb(q, k, cos, sin),
        (2, 4, 5, 6),
        (2, 2, 5, 6),
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_linear_cross_entropy(reduction):
    def by(loss):
        options = {"reduction": reduction, "label_smoothing": 0.2}
        return lambda x, w, bias: loss(x, w, ROWS, linear_bias=bias, **options)

    assert_same(by(ops.linear_cross_entropy), by(F.linear_cross_entropy), (12, 5), (7, 5), (7,))


def test_linear_cross_entropy_with_a_cap_and_a_z_loss():
    def theirs(x, w):
        logits = (2 * torch.tanh(F.linear(x, w) / 2)).flatten(0, 1)
        z_loss = logits[ROWS >= 0].logsumexp(1).square().mean()
        return F.cross_entropy(logits, ROWS) + 0.1 * z_loss

    def ours(x, w):
        return ops.linear_cross_entropy(x, w, LABELS, softcap=2, lse_square_scale=0.1)

    assert_same(ours, theirs, (4, 3, 5), (7, 5))


def test_a_batch_that_is_all_ignored_has_a_loss_of_zero():
    assert ops.linear_cross_entropy(torch.ones(2, 3), torch.ones(4, 3), ROWS[6:8]) == 0


def log_probabilities(x, w, temperature=1):
    return F.log_softmax(F.linear(x, w) / temperature, -1)


@pytest.mark.parametrize(("labels", "reduction"), [(None, "batchmean"), (ROWS, "sum")])
def test_linear_kl_div(labels, reduction):
    target = F.normalize(torch.randn(12, 7).relu(), 1)
    kept = slice(None) if labels is None else labels >= 0
    assert_same(
        lambda x, w: ops.linear_kl_div(x, w, target, labels, reduction, temperature=2),
        lambda x, w: F.kl_div(log_probabilities(x, w, 2)[kept], target[kept], reduction=reduction),
        (12, 5),
        (7, 5),
    )


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_linear_jsd(beta):
    teacher = torch.randn(12, 3), torch.randn(7, 3)

    def theirs(x, w):
        p, q = (log_probabilities(*layer, 2)[ROWS >= 0].exp() for layer in (teacher, (x, w)))
        log_m = torch.lerp(q, p, beta).log()
        of_p, of_q = (F.kl_div(log_m, each, reduction="batchmean") for each in (p, q))
        return {0: of_p, 1: of_q}.get(beta, beta * of_p + (1 - beta) * of_q)

    assert_same(
        lambda x, w: ops.linear_jsd(x, w, *teacher, ROWS, beta, temperature=2),
        theirs,
        (12, 5),
        (7, 5),
    )


def test_linear_dpo_loss():
    reference = torch.randn(4, 3, 2), torch.randn(7, 2)

    def theirs(x, w):
        ratios = (log_probabilities(x, w) - log_probabilities(*reference)).mT
        chosen, rejected = F.nll_loss(-ratios, LABELS, reduction="none").sum(1).chunk(2)
        return -F.logsigmoid(0.1 * (chosen - rejected)).mean()

    assert_same(
        lambda x, w: ops.linear_dpo_loss(x, w, LABELS, *reference), theirs, (4, 3, 5), (7, 5)
    )


@pytest.mark.parametrize(
    ("op", "activation"), [("split_swiglu", F.silu), ("split_geglu", F.gelu)], ids=["silu", "gelu"]
)
def test_split_gates(op, activation):
    assert_same(getattr(ops, op), lambda x: activation(x[..., :3]) * x[..., 3:], (2, 4, 6))


@pytest.mark.parametrize("padding", [None, 2, -1])
def test_embedding(padding):
    ids = LABELS.clamp(0)
    assert_same(
        lambda w: ops.embedding(ids, w, padding), lambda w: F.embedding(ids, w, padding), (7, 5)
    )


@pytest.mark.parametrize(("count", "activation"), [(2, None), (3, "silu")])
def test_causal_conv1d_is_mambas(count, activation):
    assert_same(
        lambda *x: ops.causal_conv1d(*x, activation=activation),
        lambda *x: mamba.causal_conv1d_fn(*x, activation=activation),
        *[(2, 3, 7), (3, 4), (3,)][:count],
    )


@pytest.mark.parametrize("has_options", [False, True])
def test_selective_scan_is_mambas(has_options):
    def by(scan):
        return lambda u, dt, A, *x: scan(u, dt.abs(), -A.exp(), *x, delta_softplus=has_options)

    shapes = [(2, 3, 7), (2, 3, 7), (3, 4), (2, 4, 7), (2, 4, 7)]
    shapes += [(3,), (2, 3, 7), (3,)] * has_options
    assert_same(by(ops.selective_scan), by(mamba.mamba_selective_scan), *shapes)


@pytest.mark.parametrize("offset", [0, 500, -500])
def test_wkv_is_rwkvs_whatever_is_added_to_every_key(offset):
    def exact(key):
        return key + ((key + 1000 - 1000) - key).detach()

    assert_same(
        lambda w, u, k, v: ops.wkv(w, u, exact(k) + offset, v),
        lambda w, u, k, v: rwkv.rwkv_linear_attention_cpu(w, u, exact(k), v)[0],
        *[(3,), (3,), (2, 7, 3), (2, 7, 3)],
    )


def test_adamw_in_place_takes_pytorchs_steps():
    theirs = torch.randn(4, 5, requires_grad=True)
    optimizer = torch.optim.AdamW([theirs], lr=0.1)
    ours, moments = theirs.detach().clone(), torch.zeros(2, 4, 5)
    for step in (1, 2, 3):
        theirs.grad = torch.randn(4, 5)
        optimizer.step()
        assert ops.adamw_(ours, theirs.grad, *moments, step, lr=0.1) is None
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize(
    ("op", "arguments", "words"),
    [
        ("attention", [(1, 3, 2, 2), (1, 2, 2, 2), (1, 2, 2, 2)], "axis g"),
        ("linear_cross_entropy", [(12, 5), (6, 5), ROWS], "6"),
        ("linear_dpo_loss", [(3, 3, 2), (7, 2), LABELS[:3], (3, 3, 2), (7, 2)], "split"),
        ("linear_cross_entropy", [(4, 3, 5), (7, 5), LABELS[0]], "target does not broadcast"),
        ("rope", [(1, 1, 2, 3), (1, 1, 2, 3), (2, 3), (2, 3)], "split"),
        ("embedding", [LABELS[1], (7, 2), 7], "padding_idx"),
        ("embedding", [ROWS, (7, 2)], "-100"),
        ("split_swiglu", [(2, 5)], "split"),
    ],
)
def test_bad_input_is_named(op, arguments, words):
    with pytest.raises((IndexError, ValueError), match=f"^{op}: .*{words}"):
        getattr(ops, op)(*(torch.ones(x) if isinstance(x, tuple) else x for x in arguments))
