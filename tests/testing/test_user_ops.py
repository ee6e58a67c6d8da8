"""A correct build of an awkward spec passes every check, and none is skipped."""

from dataclasses import replace
from unittest import SkipTest

import pytest

from opgen.compiler import load_op
from opgen.spec import load_text
from opgen.testing import Checks

SPECS = """
narrow_domain: {inputs: [x], domain: abs(x - 1000) < 0.01, outputs: {y: log(x) * x}}
small_disc: {inputs: [x, y], domain: (x - 5)**2 + (y - 7)**2 < 1e-5, outputs: {z: x * sin(y)}}
coupled_domain:
  inputs: [a, b, c]
  domain: [0 < a, a < b, b < c, c < 0.01]
  outputs: {y: log(b - a) * sqrt(c - b)}
undeclared_domain: {inputs: [x], outputs: {y: asin(1000 * (x - 5))}}
cancels: {inputs: [x], outputs: {y: (x - tanh(x)) / x**3}}
divides_by_noise: {inputs: [x], outputs: {y: (x - sin(x)) / (x - tan(x))}}
narrow_params:
  inputs: {x: float, n: int}
  params: {k: {type: int, range: k > 10}, s: {range: 0.99 < s < 0.991}}
  outputs: {y: x**n * k * s}
no_shared_axis:
  inputs: {a: "float[i]", b: "float[j]", c: "float[i, j]"}
  outputs: {y: a * exp(b) + c}
inexact_kink: {inputs: [x], outputs: {y: "clip(0.2 * x + 0.5, 0, 1) + x % 0.1"}}
spike: {inputs: [v], outputs: {y: "where(v >= 0, 1, 0)"}, backward: {v: grad(y) / (1 + v**2)}}
calls_a_surrogate: {inputs: [v], outputs: {s: spike(v - 1), rest: v * (1 - spike(v - 1))}}
reduces_a_surrogate: {inputs: [v], outputs: {y: "mean(spike(v) * v, -1)**2"}}
half_declared: {inputs: [x, w], outputs: {y: round(x) * sin(w)}, backward: {x: grad(y) * w * x}}
masked:
  inputs: {x: float, m: bool}
  let: {z: "where(m, x, -inf)"}
  outputs: {y: "z - log(sum(exp(z), -1))"}
two_axes: {inputs: [x, w], outputs: {y: "max(sum(x * w, 0), axis=1)", z: "x / sum(x**2, 1)"}}
picks: {inputs: {x: "float[b, k]", t: "int[b]"}, outputs: {y: "pick(x**2, t, k)"}}
two_draws: {inputs: [x], random: {r: "uniform(1, 2)", g: gumbel}, outputs: {y: r * x + g}}
own_dtypes:
  inputs: [x]
  outputs: {y: {formula: exp(x), dtype: float16}, z: {formula: sin(x), dtype: float64}}
"""


def as_written(declaration):
    op = load_op(replace(declaration, stabilize=False))
    return op, Checks(op, inexact=["float32 value", "float64 value"], full=False)


@pytest.mark.parametrize("declaration", load_text(SPECS), ids=lambda each: each.name)
def test_passes(declaration, run_all):
    op, checks = as_written(declaration)
    for target in ("numpy-float32", "numpy-float64"):
        run_all(op, target, checks)


def test_a_formula_that_is_nowhere_defined_skips_and_says_why(declare):
    _, checks = as_written(declare("f: {inputs: [x], outputs: {y: sqrt(-1 - x**2)}}"))
    with pytest.raises(SkipTest, match="found no point where the formula is defined"):
        checks.values("numpy-float32")
    with pytest.raises(SkipTest, match="no usable point"):
        checks.gradients("numpy-float32")
