"""Indices from ints of any size, and those that only a gradient or a recurrence reads."""

import functools

import numpy as np
import pytest

import opgen

HUGE = np.array([0, 5, -3, 2**53 + 1, 2**62, 2**62 + 3, 2**63 - 1, -(2**63), -(2**60) - 7])
TABLE = np.arange(7, dtype=np.float32)


@functools.cache
def compiled(formula, outside=None):
    rule = f", outside: {outside}" if outside is not None else ""
    return opgen.compile(f"""
f:
  inputs: {{table: {{type: "float[v]"{rule}}}, a: "int[n]", b: "int[n]"}}
  outputs:
    y[n]: {formula}
""").f


@pytest.mark.parametrize(
    ("formula", "outside", "index"),
    [
        ("table[a]", "wrap", lambda a, b, _: a % 7),
        ("table[a + n - b]", "reflect", lambda a, b, n: 6 - abs((a + n - b) % 12 - 6)),
        (
            "table[(6364136223846793005 * a + 31 * b * a) % 2147483647 % len(v)]",
            None,
            lambda a, b, _: (6364136223846793005 * a + 31 * b * a) % 2147483647 % 7,
        ),
        ("table[4 * a]", 0, lambda a, b, _: 4 * a if 0 <= 4 * a < 7 else 0),
        ("table[a[8 - n] - b]", "clamp", lambda a, b, n: min(max(int(HUGE[8 - n]) - b, 0), 6)),
    ],
)
@pytest.mark.parametrize("run", ["numpy", "native", "cupy", "jax"], indirect=True)
def test_huge_ints_find_the_exact_entry(run, formula, outside, index):
    b = HUGE[::-1] - np.array([0, 0, 2, 1, 3, 4, 5, 0, 6])
    wanted = list(map(index, HUGE.tolist(), b.tolist(), range(len(b))))
    y, gradient, *_ = run(compiled(formula, outside), (TABLE, HUGE, b), 1.0)
    assert y.tolist() == wanted
    assert gradient[1:].tolist() == np.bincount(wanted, minlength=7)[1:].tolist()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_unsigned_hashes_and_huge_params_wrap_exactly(backend):
    op = opgen.compile("""
f:
  inputs: {table: {type: "float[v]", outside: wrap}, ids: "int[n]"}
  params: {seed: int}
  outputs:
    y[n]: table[ids * seed + seed]
""").f
    hashes, seed = HUGE.view(np.uint64), 2**61 + 1
    with opgen.config(backend=backend):
        assert op(TABLE, hashes, seed).tolist() == [(h + 1) * seed % 7 for h in hashes.tolist()]


@pytest.mark.parametrize("formula", ["table[4 * a]", "pick(table, 4 * a, v)", "table[a + b]"])
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_index_that_overflows_is_out_of_range(formula, backend):
    with opgen.config(backend=backend), pytest.raises(IndexError, match="out of range"):
        compiled(formula)(TABLE, np.array([-(2**63)]), np.array([-(2**63)]))


@pytest.mark.parametrize("outside", ["wrap", "clamp", "reflect"])
def test_nothing_folds_onto_an_empty_axis(outside):
    op, ids = compiled("table[a]", outside), np.array([1])
    with opgen.config(backend="numpy"):
        assert op(TABLE[:0], ids[:0], ids[:0]).shape == (0,)
        with pytest.raises(IndexError, match="axis v of table, of length 0"):
            op(TABLE[:0], ids, ids)


def test_a_literal_does_not_fold_onto_an_empty_axis(make_op):
    op = make_op("{inputs: {x: {type: 'float[i, d]', outside: wrap}}, outputs: {y: 'x[i, 0]'}}")
    with pytest.raises(IndexError, match="axis d of x, of length 0"):
        op(np.ones((2, 0)))


def test_an_empty_axis_rolls_by_a_param(make_op):
    op = make_op("{inputs: [x], params: {k: int}, outputs: {y: 'roll(x, k, -1)'}}")
    with opgen.config(backend="numpy"):
        assert op(np.ones((2, 0)), 3).shape == (2, 0)
        assert op(np.arange(3.0), 2**62).tolist() == [2, 0, 1]


def test_an_index_of_a_declared_gradient_is_checked():
    op = opgen.compile("""
f:
  inputs: {x: "float[n]", scale: {type: "float[v]", const: true}, ids: "int[n]"}
  outputs: {y: round(x)}
  backward:
    x: grad(y) * where(ids != -1, scale[ids], 1)
""").f
    assert op.vjp(np.ones(2), TABLE, np.array([3, -1]))[1](np.ones(2))[0].tolist() == [3, 1]
    with pytest.raises(IndexError, match="ids has the value 7, .* axis v of scale"):
        op.vjp(np.ones(2), TABLE, np.array([3, 7]))


@pytest.mark.parametrize("run", ["numpy", "native"], indirect=True)
def test_a_cotangent_has_the_axes_of_its_output(run):
    ops = opgen.compile("""
thin:
  inputs: {x: "float[t]"}
  lengths: {i: len(t) // 2}
  outputs:
    y[i]: x[2 * i]
  backward:
    x: grad(y)[t // 2] / 2
rows:
  inputs: {x: "float[b, t]"}
  outputs:
    y[b, i]: 2 * thin(x)
""")
    assert run(ops.thin, [np.arange(4.0)], np.array([2.0, 6]))[1].tolist() == [1, 1, 3, 3]
    assert run(ops.rows, [np.ones((3, 4))], np.array([2.0, 6]))[1].tolist() == [[2, 2, 6, 6]] * 3


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_index_from_a_state_is_checked(backend):
    op = opgen.compile("""
walk:
  inputs: {following: "float[v]", x: "float[t]"}
  outputs:
    s[t]: x + where(s[t - 1] < 0, 0, following[floor(require(s[t - 1] < 50, s[t - 1]))])
""").walk
    following = np.array([2.0, 9, 1])
    with opgen.config(backend=backend):
        assert op(following, np.array([0.0, 0, -10, 0])).tolist() == [2, 1, -1, 0]
        with pytest.raises(IndexError, match="the value 9, .* axis v of following"):
            op(following, np.zeros(5))
        with pytest.raises(ValueError, match="s < 50|the value nan"):
            op(following, np.array([60.0, 0]))
