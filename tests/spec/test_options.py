"""Named axes that broadcast, and variants that are compiled on first use."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen import ops

MASKED = """
inputs:
  x: float[..., i, k]
  w: float[k, j]
  m: {type: "float[..., i, j]", broadcast: %s}
stabilize: false
outputs:
  y[..., i]: sum(sum(x * w, k) * m + m[..., len(i) - 1 - i, j], j)
"""
OPTIONS = """
inputs: {x: float, t: {type: int | float, optional: true}}
params: {twice: false, shift: null}
prebuilt: examples
outputs:
  y: (2 * x if twice else x) + (0 if shift is None else shift) + (0 if t is None else t)
examples: [{x: 1, t: [[2]], shift: 3, y: [[6]]}]
"""


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 1, 5), (3, 1), (5,), ()], ids=str)
def test_a_broadcast_input_acts_as_its_copies(make_op, shape, backend):
    rng = np.random.default_rng(0)
    x, w, m, seed = (rng.normal(size=each) for each in [(2, 3, 4), (4, 5), shape, (2, 3)])
    y, pullback = make_op(MASKED % "true").vjp(x, w, m)
    with opgen.config(backend="numpy"):
        expected, whole = make_op(MASKED % "false").vjp(x, w, np.broadcast_to(m, (2, 3, 5)))
        *others, of_copies = whole(seed)
        gradients = *others, ops.sum_to(of_copies, shape)
    for found, wanted in zip((y, *pullback(seed)), (expected, *gradients), strict=True):
        assert_allclose(found, wanted, 1e-12, strict=True)


def test_other_lengths_are_still_refused(make_op):
    with pytest.raises(ValueError, match="disagree on the length of i"):
        make_op(MASKED % "true")(np.ones((1, 4)), np.ones((4, 5)), np.ones((3, 5)))


def test_a_module_holds_the_variants_of_its_examples_and_compiles_the_others(make_op):
    op = make_op(OPTIONS)
    assert [when for variant in op.record.variants for when in variant.when] == [
        {"t": None, "twice": False, "shift": False},
        {"t": "int", "twice": False, "shift": True},
    ]
    with opgen.config(backend="numpy"):
        for t, twice, shift in itertools.product([None, 2, 0.5], [False, True], [None, 3]):
            y, pullback = op.vjp(np.ones(1), t and np.array([t]), twice, shift)
            assert y == 1 + twice + (shift or 0) + (t or 0)
            assert pullback(np.ones(1))[0] == 1 + twice


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("inputs: [x]\nprebuilt: some", "`all` or `examples`"),
        ("inputs: {x: {broadcast: true}}", "named axes"),
    ],
)
def test_bad_options_are_refused(make_op, body, words):
    with pytest.raises(opgen.SpecError, match=words):
        make_op(body + "\noutputs: {y: x}")
