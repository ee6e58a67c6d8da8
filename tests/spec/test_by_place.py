"""Values that NumPy lines up by place: they do so here too, or are refused."""

import numpy as np
import pytest

import opgen
from opgen.compiler import load_op
from opgen.spec import load_text

U, W, SEED = STEPS = np.random.default_rng(0).normal(size=(3, 3, 3))
FORMULAS = ["(u * w).T", "w @ u @ w.T", "u.T @ w"]

any_axes = pytest.mark.parametrize("axes", ["[n, n]", "[i, j]", ""])


@pytest.fixture(autouse=True)
def on_numpy():
    with opgen.config(backend="numpy"):
        yield


def last_op(text):
    return load_op(load_text(text.replace("  inputs:", "  stabilize: false\n  inputs:"))[-1])


@any_axes
@pytest.mark.parametrize("formula", FORMULAS)
def test_an_update(axes, formula):
    op = last_op(f"""
f:
  inputs: {{u: {{type: "float{axes}", const: true}}, w: "float{axes}"}}
  updates: {{u: {formula}}}
""")
    op(updated := U.copy(), W)
    np.testing.assert_allclose(updated, eval(formula, {"u": U, "w": W}))


@any_axes
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_declared_gradient(axes, formula):
    op = last_op(f"""
f:
  inputs: {{u: "float{axes}", w: "float{axes}"}}
  outputs: {{y: u * w}}
  backward: {{u: {formula.replace("u", "grad(y)")}}}
""")
    np.testing.assert_allclose(op.vjp(U, W)[1](SEED)[0], eval(formula, {"u": SEED, "w": W}))


@any_axes
@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("formula", FORMULAS[:2])
def test_a_next_state(axes, formula, is_called):
    caller = """
f:
  inputs: {x: "float[t, p, q]", h: "float[p, q]"}
  outputs: {y: "run(x, h)"}
"""
    op = last_op(f"""
cell:
  inputs: {{w: "float{axes}", u: "float{axes}"}}
  outputs: {{y: {formula}}}
run: {{scan: {{cell: cell, over: w, carry: {{u: y}}}}}}{caller * is_called}
""")
    state = U
    for step in STEPS:
        state = eval(formula, {"u": state, "w": step})
    np.testing.assert_allclose(op(STEPS, U), state)


def test_an_initial_state():
    op = last_op("""
f:
  inputs: {x: "float[t, i, j]", h: "float[i, j]"}
  initial: {s: h.T}
  outputs: {"s[t, i, j]": "x + s[t - 1, i, j]"}
""")
    np.testing.assert_allclose(op(STEPS, U), U.T + STEPS.cumsum(0))


@any_axes
@pytest.mark.parametrize("moved", ["flip(u.T, 1)", "u.T[::-1]", "concat((u.T[1:], u.T[:1]), 0)"])
def test_what_is_made_of_a_transpose_does_not_line_up_by_name(axes, moved):
    inputs = f'{{u: "float{axes}", w: "float{axes}"}}'
    with pytest.raises(opgen.SpecError, match="in one way by name, and in another by position"):
        load_text(f'f: {{inputs: {inputs}, outputs: {{y: "{moved} + w"}}}}')


@pytest.mark.parametrize("product", ["u @ w", "product(u, w)"])
def test_a_running_product_of_a_matrix_product(product):
    op = last_op(f"""
product: {{inputs: [a, b], outputs: {{y: a @ b}}}}
f:
  inputs: [u, w]
  outputs: {{y: "cumprod({product}, -1)"}}
""")
    np.testing.assert_allclose(op(U, W), np.cumprod(U @ W, -1))


@pytest.mark.parametrize(
    ("formula", "shapes", "message"),
    [
        ("softmax(u[..., None], -1) * w", None, "not one of the named axes"),
        ("concat((u * w, u.mT), 0)", None, "another by position"),
        ("u.transpose(0, -1) @ w", None, "another by position"),
        ("(u + w).transpose(0, -1).mT", [(3, 3), (3, 3)], "u must have 3 axes"),
        ("u.mT * w.sum(-1, keepdim=True)", None, "another by position"),
        ("u[..., 1:] @ F.softmax(w, 0)", [(2, 2, 3), (2, 2)], "axis 0"),
        ("stack((u, w), -1) * w", None, "another by position"),
        ("stack((u.T, w), 0)", None, "another by position"),
        ("u[:, None][..., 1:]", None, "cannot have subscripts"),
        ("u.amax(-1, keepdim=True)[..., -1][:-1]", None, "rank has changed"),
        ("u[..., -1] @ w[..., 1:]", None, "rank has changed"),
        ("stack((u[:, 1], u[0]), 1)", None, "another by position"),
        ("u[..., ::2].mean(-1) + w", None, "line up with the other operand in two ways"),
        ("u @ stack((w, w), -1)", None, "another by position"),
        ("stack((u, u), 1) * stack((u, w), 0)", None, "another by position"),
        ("u.mT.sum(-2, keepdim=True) * w", None, "another by position"),
        ("np.einsum('ij,kj->ik', u, w) * u[..., -1]", None, "another by position"),
        ("roll(u.sum(0, keepdim=True), 1, 1).mean(1)", None, "rank has changed"),
        ("w[:, None] * u[..., -1]", None, "another by position"),
        ("(u * w).mean(-2)[1:]", [(3, 3), (3, 3)], "must have 3 axes"),
        ("(u.sum() * w).sum(0)", [(3, 3), (3,)], "axis 0 of w"),
        ("(u @ w).sum(1) * w.sum(1)", [(3, 3, 3), (3, 3)], "differ in rank"),
        ("concat((u * w, u * w.sum()), 0)", [(1, 3), (3, 3)], "other inputs are longer"),
        ("(u * w.sum()) @ w[..., 1:]", [(3,), (3, 3)], "axis -2 of u"),
        ("u @ (w.sum() * u)", [(3,), (3, 3)], "differ in rank"),
        ("flip(u - w.sum(1, keepdim=True), -2)", [(1, 3), (3, 3, 3)], "other inputs are longer"),
        ("u + roll(w, 1, 0)", [(3, 3, 3), (3, 3)], "w must have 3 axes"),
    ],
)
def test_unnamed_axes_that_numpy_would_count_otherwise(formula, shapes, message):
    with pytest.raises(ValueError, match=message):
        op = last_op(f'f: {{inputs: [u, w], outputs: {{y: "{formula}"}}}}')
        op(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("formula", "array"),
    [
        ("u * u + u[:, None]", U[0]),
        ("(u[:, None] * u[None, :] ** 2).sum(0)", U[0]),
        ("np.stack((u, w, u), 0) * w", U),
        ("np.exp(np.stack((u, w, u), -1)) * np.stack((w, u, u), -1)", U),
        ("(u * w) @ u[..., 1:]", U),
        ("np.cumprod(u[:-1], -1)", U),
        ("np.cumprod(u[:-1], 0)", U[0]),
        ("np.cumprod(u.mean(0), -1)", STEPS),
        ("np.cumprod(u.mean(-1), 0)", U[0]),
        ("np.cumprod(u, -1).sum() + np.argmax(u, -1).sum() * w", U[0]),
        ("u.mean(0).mT", STEPS),
        ("(w.sum(-2, keepdims=True) - u).mT.sum(-1)", U[0]),
        ("(u @ w).sum(1) * w.sum(1)", U),
        ("u[..., ::-1] - u.mean(-1, keepdims=True)", U),
        ("(u - u.mean(0)) @ (w / w.sum())", STEPS),
        ("np.argmax(u[:-1], -1)", U),
        ("np.argmax(u[1:], -1)", U[0]),
    ],
)
def test_unnamed_axes_beside_subscripts(formula, array):
    arrays = {name: x for name, x in {"u": array, "w": W}.items() if name in formula}
    op = last_op(f'f: {{inputs: [{", ".join(arrays)}], outputs: {{y: "{formula}"}}}}')
    np.testing.assert_allclose(op(*arrays.values()), eval(formula, {"np": np, **arrays}))
