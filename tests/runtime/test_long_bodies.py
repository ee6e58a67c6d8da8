"""A body with very many math calls is compiled in another way, to the same effect."""

import numpy as np
import pytest

import opgen
from opgen.runtime.native import bodies

STEPS = 24
LETS = "".join(f"  a{i + 1}: sin(a{i}) + hypot(a{i}, 1) / exp(a{i})\n" for i in range(STEPS))
SPEC = f"inputs: [a0]\nstabilize: false\nlet:\n{LETS}outputs: {{y: a{STEPS}}}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_outlined_calls_give_the_bits_of_inlined_ones(make_op, formula, dtype):
    x = np.linspace(0.1, 3, 101, dtype=dtype)
    step = formula("sin(x) + hypot(x, 1) / exp(x)", stabilize=False)
    with opgen.config(backend="native"):
        actual, expected = make_op(SPEC)(x), x
        for _ in range(STEPS):
            expected = step(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_only_long_bodies_are_outlined(make_op, formula):
    def loop(op):
        (stage,) = op.record.variants[0].value.steps[0].stages
        return bodies.loop_around(stage, "float", "")

    assert "OG_OUTLINED(sin" not in loop(formula("sin(x) + hypot(x, 1) / exp(x)", stabilize=False))
    assert "OG_OUTLINED(sin" in loop(make_op(SPEC))
