"""Any op can be called from any formula, and gives there what it gives when called from Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen import ops as shipped

CALLEES = {
    "pool": """
  inputs: {x: "float[..., t]"}
  params: {size: {type: int, default: 2}}
  lengths: {i: len(t) // size, k: size}
  outputs: {"y[..., i]": "max(x[..., size * i + k], k)"}""",
    "attend": """
  inputs: {q: "float[i, d]", k: "float[j, d]", v: "float[j, e]"}
  outputs: {"y[i, e]": "sum(softmax(where(j <= i, sum(q * k, d), -inf), j) * v, j)"}""",
    "decay": """
  inputs: {x: "float[t]", start: "float[]"}
  initial: {h: start}
  outputs: {"h[t]": "x + h[t - 1] / 2"}""",
    "steps": """
  inputs: [x]
  outputs: {y: "x[..., 1:] - x[..., :-1]"}""",
    "lookup": """
  inputs: {table: "float[v, d]", ids: "int[n]"}
  outputs: {"y[n, d]": "table[ids, d]"}""",
    "pairs": """
  inputs: {x: "float[i]"}
  outputs: {"y[i, j]": "x[i] * exp(x[j])"}""",
}


def compiled(inputs, formula, key="y", more=""):
    callees = "".join(f"{name}:{body}\n" for name, body in CALLEES.items() if name in formula)
    text = f"f:\n  inputs: {inputs}\n  stabilize: false\n  outputs:\n    {key}: {formula}\n{more}\n"
    return opgen.compile(text + callees).f


def pool(x, size=2):
    return x.reshape(*x.shape[:-1], -1, size).max(-1)


def attend(q, k, v):
    weights = np.tril(np.exp(q @ k.mT))
    return weights @ v / weights.sum(-1, keepdims=True)


def decay(x, start=0.0):
    halves = 0.5 ** np.arange(1, x.shape[-1] + 1)
    return np.cumsum(x / halves, -1) * halves + np.multiply.outer(start, halves)


BT, BC = '{x: "float[b, t]"}', '{x: "float[b, c, t]", w: "float[c]"}'
IDS = np.array([[2, 0, 2], [1, 1, 0]])
CASES = [
    (
        BT,
        "pool(pool(x), 3) + sum(pool(x, 4), t)",
        [(2, 12)],
        lambda x: pool(x, 6) + pool(x, 4).sum(1)[:, None],
    ),
    (BT, "pool(x) * x[:, ::2]", [(2, 6)], lambda x: pool(x) * x[:, ::2]),
    ("[x]", "pool(steps(x))", [(2, 3, 5)], lambda x: pool(np.diff(x))),
    ('{x: "float[b, t, c]"}', "x + attend(x, x, x)", [(2, 3, 4)], lambda x: x + attend(x, x, x)),
    ("[q, k]", "attend(q, k, k)", [(3, 2), (5, 2)], lambda q, k: attend(q, k, k)),
    (BT, "decay(decay(x, 0), x[:, 0])", [(2, 4)], lambda x: decay(decay(x), x[:, 0])),
    ('{w: "float[a, c]", t: "int[b, s]"}', "lookup(w, t)", [(3, 4), IDS], lambda w, t: w[t]),
    (BT, "pairs(x)", [(2, 3)], lambda x: x[..., None] * np.exp(x[:, None])),
    (BT, "maxout(x, 3)", [(2, 6)], lambda x: pool(x, 3)),
    ("[x]", "maxout(2 * x, 2, axis=0)", [(4, 3)], lambda x: pool(2 * x.T).T),
    (
        BC,
        "x + group_normalization(x, 2, w, w)",
        [(2, 4, 3), (4,)],
        lambda x, w: x + shipped.group_normalization(x, 2, w, w),
    ),
    ("[c, x]", "lstm(c, x)[1]", [(2, 3), (2, 12)], lambda c, x: shipped.lstm(c, x)[1]),
    (
        "[c, x]",
        "tree_lstm(c, 2 * c, -c, x)[0]",
        [(2, 3), (2, 18)],
        lambda c, x: shipped.tree_lstm(c, 2 * c, -c, x)[0],
    ),
    (BC, "prelu(x, w)", [(2, 3, 4), (3,)], shipped.prelu),
    ("[x, w]", "2 * prelu(x, w**2)", [(2, 3, 4), (3,)], lambda x, w: 2 * shipped.prelu(x, w**2)),
    (
        BC,
        "batch_normalization(x, w, 0)",
        [(2, 3, 4), (3,)],
        lambda x, w: shipped.batch_normalization(x, w, 0 * w),
    ),
    (
        "[x, w]",
        "batch_normalization(x, w, w)",
        [(2, 3, 4), (3,)],
        lambda x, w: shipped.batch_normalization(x, w, w),
    ),
    ("[x]", "sum_to(x, (3, 1))", [(2, 3, 4)], lambda x: x.sum((0, 2))),
    ("[x]", "cast(identity(x, 2 * x)[1])", [(3,)], lambda x: 2 * x),
]


@pytest.mark.parametrize(
    ("inputs", "formula", "shapes", "reference"), CASES, ids=[c[1] for c in CASES]
)
def test_values_and_gradients(agrees, inputs, formula, shapes, reference):
    agrees(compiled(inputs, formula), reference, shapes)


def test_a_key_names_the_axis_that_a_call_makes():
    op = compiled(BT, "pool(x)", key="y[b, half]")
    assert "y[b, half] = pool(x)" in op.__doc__
    assert_allclose(op([[1.0, 2, 4, 3]]), [[2, 4]])


def test_a_callee_checks_its_indices_and_lengths():
    op = compiled('{w: "float[a, c]", t: "int[b, s]"}', "lookup(w, t)")
    with pytest.raises(IndexError, match="t has the value 2.* of table in lookup"):
        op(np.ones((2, 2)), IDS)
    op = compiled('{q: "float[a, c]", k: "float[s, w]"}', "attend(q, k, k)")
    with pytest.raises(ValueError, match="the axis d in attend has a length of 2.* 3 in k"):
        op(np.ones((4, 2)), np.ones((4, 3)))


def test_a_callee_updates_the_callers_inputs():
    state = "{x: float, w: float, m: {const: true}, v: {const: true}}"
    op = compiled(state, "relu(batch_normalization(x, w, w, running_mean=m, running_var=v))")
    x, w = np.random.default_rng(0).normal(size=(4, 2, 3)), np.ones(2)
    ours, theirs = np.ones((2, 2)), np.ones((2, 2))
    with opgen.config(backend="numpy"):
        op(x, w, *ours)
        shipped.batch_normalization(x, w, w, running_mean=theirs[0], running_var=theirs[1])
        op(x, w, *ours, train=False)
    assert_allclose(ours, theirs)
    with pytest.raises(opgen.SpecError, match="updates `running_mean` in place"):
        compiled("[x, w]", "batch_normalization(x, w, w, running_mean=w)")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_callee_draws_along_its_arguments_axes(backend):
    op = compiled('{x: "float[i, d]"}', "dropout(sum(x[i] * x[j], d))", key="y[i, j]")
    with opgen.config(backend=backend):
        y, mask = op(np.ones((5, 3)), rng=0, return_mask=True)
    assert_allclose(y, 3 * mask, strict=True)


def test_an_argument_with_too_few_axes_is_refused():
    with pytest.raises(
        opgen.SpecError, match=r"`k` of `attend` needs the axes \[j, d\].*has \[b\]"
    ):
        compiled(BT, "attend(x, sum(x, t), x)")
