"""`@`, `.T` and `reshape` at every rank, and beside the rest of the language."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.testing import Checks


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape) for shape in shapes]


def assert_like(op, function, arrays):
    """Its value, and its gradient along one direction."""
    y, pullback = op.vjp(*arrays)
    assert_allclose(y, function(*arrays), atol=1e-12, strict=True)
    seed, *moves = normal(y.shape, *(x.shape for x in arrays))
    after, before = (
        function(*(x + step * move for x, move in zip(arrays, moves, strict=True)))
        for step in (1e-6, -1e-6)
    )
    slope = sum(np.vdot(g, move) for g, move in zip(pullback(seed), moves, strict=True))
    assert slope == pytest.approx(np.vdot(seed, after - before) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.fixture(scope="module")
def affine():
    return opgen.compile("f: {inputs: [a, b, c], outputs: {y: tanh(a @ b + c)}}").f


USUAL = [[(3,), (3, 4), ()], [(2, 5, 3), (3, 4), (5, 1)], [(1, 3), (3, 1), (6, 1, 1)]]
OTHERS = [[(3,), (3,), ()], [(2, 1, 5, 3), (6, 3, 4), (4,)], [(3,), (2, 3, 4), (2, 1)]]
OTHERS += [[(5, 1), (1, 1), (4,)]]


@pytest.mark.parametrize("shapes", USUAL + OTHERS, ids=str)
def test_any_ranks(affine, shapes):
    assert_like(affine, lambda a, b, c: np.tanh(a @ b + c), normal(*shapes))


def test_rows_times_a_matrix_need_no_compiler(affine):
    op = type(affine)(affine.record)
    for shapes in USUAL[:2]:
        op(*normal(*shapes))
    assert not op.core.library._derived


@pytest.mark.parametrize(
    ("formula", "function", "shapes"),
    [
        ("x @ x.T + w", lambda x, w: x @ x.T + w, [(3, 2), (3,)]),
        ("x + x.T * w", lambda x, w: x + x.T * w, [(3, 3), ()]),
        ("x.T * w", lambda x, w: x.T * w, [(2, 3, 4), (2,)]),
        ("(x @ w + x) @ w", lambda x, w: (x @ w + x) @ w, [(2, 3), (3, 3)]),
        ("cumsum(x @ w, -1)", lambda x, w: (x @ w).cumsum(-1), [(2, 3), (3, 4)]),
        ("sum((x @ w)**2)", lambda x, w: np.asarray(((x @ w) ** 2).sum()), [(2, 3), (3, 4)]),
        ("reshape(x, (-1, 3)) + w", lambda x, w: x.reshape(-1, 3) + w, [(3,), (2, 3)]),
        (
            "(x * position(-1)) @ w + position(-1)",
            lambda x, w: (x * np.arange(3)) @ w + np.arange(4),
            [(2, 3), (3, 4)],
        ),
    ],
)
def test_formulas(formula, function, shapes, make_op):
    assert_like(make_op(f"inputs: [x, w]\noutputs: {{y: '{formula}'}}"), function, normal(*shapes))


def test_one_hot_is_as_long_as_the_product_that_it_meets(make_op):
    op = make_op("inputs: {x: float, w: float, t: int}\noutputs: {y: 'one_hot(t, -1) * (x @ w)'}")
    x, w = normal((2, 3), (3, 4))
    assert_allclose(op(x, w, np.array([[1], [3]])), np.eye(4)[[1, 3]] * (x @ w))


@pytest.mark.parametrize(
    "formula",
    ["softmax(where(position(-1) <= position(-2), x @ w.T, -inf), -1)", "x * argmax(x @ w, -1)"],
)
def test_the_generated_checks_know_positions_beside_a_product(make_op, formula):
    checks = Checks(make_op(f"inputs: [x, w]\noutputs: {{y: '{formula}'}}"))
    checks.values("numpy-float64")
    checks.gradients("numpy-float64")


def test_shapes_with_no_product_are_named(affine):
    with pytest.raises(ValueError, match=r"f: b must have shape \(3, 2\), but has shape \(4, 2\)"):
        affine(*normal((5, 3), (4, 2), ()))
    with pytest.raises(ValueError, match=r"f: b must have shape \(3,\), but has shape \(4,\)"):
        affine(*normal((5, 3), (4,), ()))
    with pytest.raises(ValueError, match=r"f: `@` needs arrays that have an axis.* a is \(\)"):
        affine(*normal((), (4, 2), ()))


def test_the_stabiliser_works_beside_a_product(make_op):
    op = make_op("inputs: [x, y, w]\noutputs: {z: (exp(x) - exp(y)) @ w}")
    x = np.full((1, 1), 1e-7, np.float32)
    assert op(x, 0 * x, 1 + 0 * x).item() == pytest.approx(1e-7, rel=1e-6)


def test_a_rule_for_an_input_that_the_value_does_not_read_gets_each_cotangent():
    op = opgen.compile("""
through:
  inputs: [x, level]
  outputs: {y: level}
  backward: {x: grad(y) * x}
f:
  inputs: [x, level, w]
  outputs:
    y: through(x, level) + x @ w
""").f
    pullback = op.vjp(np.array([[2.0, 1]]), 1.0, np.zeros((2, 2)))[1]
    assert pullback(np.array([[3.0, 5]]))[0].tolist() == [[6, 5]]


def test_a_declared_gradient_may_have_products(make_op):
    op = make_op("inputs: [x, w]\noutputs: {y: x @ sign(w)}\nbackward: {w: x.T @ grad(y)}")
    x, w, g = normal((2, 3), (3, 4), (2, 4))
    for found, expected in zip(op.vjp(x, w)[1](g), (g @ np.sign(w).T, x.T @ g), strict=True):
        assert_allclose(found, expected)


def test_updates_beside_a_product(make_op):
    op = make_op(
        "inputs: {x: float, w: {const: true}}\noutputs: {y: x @ w}\nupdates: {w: w + x.T @ (x @ w)}"
    )
    x, w = normal((2, 3), (3, 4))
    expected = x @ w, w + x.T @ (x @ w)
    assert_allclose(op(x, w), expected[0])
    assert_allclose(w, expected[1])


def test_a_cell_with_subscripts():
    scan = opgen.compile(
        """
        cell:
          inputs: {h: "float[b, i]", x: "float[b, j]", w: "float[i, j]"}
          outputs:
            h_next[b, j]: tanh(sum(h * w, i) + x[b, len(j) - 1 - j])
        scan:
          scan: {cell: cell, over: x, axis: 1, carry: {h: h_next}}
        """
    ).scan

    def by_hand(h, x, w):
        for time in range(x.shape[1]):
            h = np.tanh(h @ w + x[:, time, ::-1])
        return h

    assert_like(scan, by_hand, normal((2, 3), (2, 4, 3), (3, 3)))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_cotangent_of_zero_wins_in_a_loop_with_products(backend, ops):
    h, w, b, xs = normal((1, 2, 3), (1, 2, 3, 3), (1, 2, 3), (4, 2, 3))
    xs[1, 1, 0] = np.inf
    with opgen.config(backend=backend):
        (hy, _), pullback = ops.n_step_rnn.vjp(1, 0.0, h, w, b, xs)
        assert all(np.isfinite(g).all() for g in pullback(np.ones_like(hy), None))


@pytest.mark.parametrize("inputs", ["[x, w]", "{x: 'float[b, c]', w: 'float[c]'}"])
def test_a_declared_gradient_that_sums_a_broadcast_axis_counts_it_once(inputs, make_op):
    op = make_op(f"inputs: {inputs}\noutputs: {{y: x * w}}\nbackward: {{w: 'sum(grad(y) * x, 0)'}}")
    x, w, g = normal((3, 2), (2,), (3, 2))
    assert_allclose(op.vjp(x, w)[1](g)[1], (g * x).sum(0))


def test_arrays_that_never_meet_need_not_broadcast(make_op):
    op = make_op("inputs: [x, v, w]\noutputs: {y: x @ w, z: v @ w}")
    x, v, w = normal((3, 2), (4, 2), (2, 5))
    for found, expected in zip(op(x, v, w), (x @ w, v @ w), strict=True):
        assert_allclose(found, expected)


def test_a_scan_checks_its_states_and_casts_what_it_emits():
    scan = opgen.compile(
        """
        cell:
          inputs: [h, x]
          outputs:
            n: require(h > 0, h + sigmoid(x) - 1)
            above: {formula: h > 1, dtype: bool}
        scan:
          scan: {cell: cell, over: x, carry: {h: n}, emit: above}
        """
    ).scan
    last, above = scan(1.25, np.zeros((3, 1)))
    assert (last.tolist(), above.dtype, above.tolist()) == ([-0.25], bool, [[1], [0], [0]])
    with pytest.raises(ValueError, match="every entry must satisfy h > 0"):
        scan(1.25, np.zeros((4, 1)))
