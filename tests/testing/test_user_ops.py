"""A correct build of an awkward spec passes every check, and none is skipped."""

from dataclasses import replace

import numpy as np
import pytest

from opgen.compiler import load_op
from opgen.emit import measured
from opgen.graph.node import ZERO
from opgen.spec import load_text
from opgen.stabilize import Stabilizer
from opgen.testing import Checks
from opgen.testing.hard_rows import KINDS, cases_of
from opgen.testing.plan import Plan
from opgen.testing.render import inexact_results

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
    results = ["value", *(f"{kind} rows" for kind in KINDS)]
    return op, Checks(op, inexact=[f"float{b} {r}" for b in (32, 64) for r in results], full=False)


@pytest.mark.parametrize("declaration", load_text(SPECS), ids=lambda each: each.name)
def test_passes(declaration, run_all):
    op, checks = as_written(declaration)
    for target in ("numpy-float32", "numpy-float64"):
        run_all(op, target, checks)


def test_a_formula_that_is_nowhere_defined_fails_and_says_why(declare):
    _, checks = as_written(declare("f: {inputs: [x], outputs: {y: sqrt(-1 - x**2)}}"))
    with pytest.raises(AssertionError, match="found no point where the formula is defined"):
        checks.values("numpy-float32")
    with pytest.raises(AssertionError, match="nothing was checked"):
        checks.gradients("numpy-float32")


@pytest.mark.parametrize(
    "text",
    [
        "inputs: [p]\n  domain: ['sum(p, -1) == 1', p > 0]\n  outputs: {y: '-sum(p * log(p), -1)'}",
        "inputs: [p]\n  domain: sum(p**2, -1) == 1\n  outputs: {y: 'p * sum(p, -1)'}",
        "inputs: {x: float, m: {type: float, const: true}}\n"
        "  outputs: {y: x - m}\n  updates: {m: 0.9 * m + 0.1 * x}",
        "inputs: [x, t]\n  outputs: {y: 'require(x < t, x * t)'}",
        "inputs: [x, w]\n  outputs: {y: 'x * np.sum(w, axis=0)'}",
    ],
)
def test_ops_that_constrain_their_arguments(text, declare, run_all):
    run_all(load_op(declare(f"f:\n  {text}")), "numpy-float32")


def test_rows_are_drawn_on_the_simplex(declare):
    spec = "f: {inputs: [p], domain: ['sum(p, -1) == 1', p > 0], outputs: {y: log(p)}}"
    cases = Plan(declare(spec), full=False).cases("ordinary", np.dtype("float32"))
    assert cases
    for case in cases:
        np.testing.assert_allclose(case.arrays["p"].sum(-1), 1, rtol=1e-6)


GATED_SCAN = """
cell:
  inputs: [x, h, w, u]
  stabilize: false
  let:
    z, c: chunk(x @ w.T + h @ u.T, 2, -1)
  outputs: {h_next: z * h + tanh(c)}
layers:
  scan: {cell: cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}
"""


def test_a_scan_whose_cell_has_products_beside_slices(declare, impostor):
    checks = Checks(load_op(declare(GATED_SCAN)), full=False)
    checks.gradients("numpy-float64")
    assert checks._plan.settings[0][0].params["n_layers"] == 2
    swapped = impostor(GATED_SCAN, GATED_SCAN.replace("z, c", "c, z"))
    with pytest.raises(AssertionError, match="is wrong"):
        Checks(swapped, full=False).values("numpy-float64")


def test_a_scan_whose_cell_has_joined_axes(declare, run_all):
    spec = """
    cell:
      inputs: {h: "float[b, unit]", x: "float[b, (unit, gate)]"}
      lengths: {gate: 2}
      let:
        keep, new: unstack(x, gate)
      outputs: {h_next: keep * h + new, both: x * h}
    run:
      scan: {cell: cell, over: x, carry: {h: h_next}, emit: both}
    """
    run_all(load_op(declare(spec)), "numpy-float64")


def test_hard_rows_in_float64_keep_results_that_float32_cannot_hold(declare):
    op = load_op(declare('f: {inputs: {x: "float[k]"}, outputs: {y: "sum(x, k)"}}'))
    plan = Checks(op)._plan
    ((_, case),) = cases_of(plan, plan.settings[0][0], np.dtype("float64"), ["tiny"])
    truth, x = next(case.problems[0].truths(64)), case.arrays["x"]
    assert abs(x).max() < 1e-150
    np.testing.assert_allclose(truth.exact("value")[0], x.sum(), rtol=1e-12)


def test_a_float_that_is_a_mask_is_tried_at_zero_and_one(declare, impostor):
    text = """
    f:
      inputs: {x: "float[b, k]", keep: {type: "float[b, k]", const: true}}
      outputs: {y: "softmax(x - 1e9 * (1 - keep), k)"}
    """
    Checks(load_op(declare(text))).gradients("numpy-float32")
    with pytest.raises(AssertionError, match="is wrong"):
        Checks(impostor(text, text.replace("1e9", "9"))).values("numpy-float32")


def test_roundings_that_cancel_at_an_infinite_input_are_luck(declare):
    formula = "b * gamma(1 + 1/a) * gamma(b) / gamma(1 + 1/a + b)"
    text = f"f: {{inputs: [a, b], outputs: {{y: {formula}}}, domain: [a > 0, b > 0]}}"
    Checks(load_op(declare(text))).never_worse("native-float32")


def test_a_build_finds_a_fault_that_needs_a_rows_entries_in_some_order(declare):
    formula = "log(sum(softmax(w, k) * exp(cumsum(x - mean(x, k), k)), k))"
    text = f'f: {{inputs: {{x: "float[b, k]", w: "float[b, k]"}}, outputs: {{y: "{formula}"}}}}'
    findings = measured(declare(text), Stabilizer()).findings
    assert "f: the unluckiest float32 large rows are inaccurate" in findings
    assert "float32 large rows" not in inexact_results(findings)


def test_what_a_build_found_at_hard_rows_is_found_again_once_the_code_changes(declare, monkeypatch):
    declaration = declare('f: {inputs: {x: "float[k]"}, outputs: {y: "sqrt(sum(x**2, k))"}}')
    with monkeypatch.context() as patch:
        patch.setattr("opgen.lower.programs.doubt_of", lambda *_: ZERO)
        assert "huge rows" in "".join(measured(declaration, before := Stabilizer()).findings)
    assert not measured(declaration, Stabilizer(before.lock_text())).findings
