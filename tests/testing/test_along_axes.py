"""Ops with subscripts and recurrences pass every check, and fail one when a fault is planted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opgen import ops
from opgen.compiler import load_op
from opgen.spec import load_files, load_text
from opgen.testing import Checks, is_full, targets
from opgen.testing.accuracy import measure
from opgen.testing.report import render_report, section_of

ROOT = Path(__file__).parents[2]
KERNELS = load_files([ROOT / "examples/kernels.yaml", ROOT / "tests/compiler/test_subscripts.yaml"])
USUAL = {"linear_cross_entropy", "rope", "advantage", "differences", "oscillator"}

AWKWARD = """
halves: {inputs: [x], let: {"a, b": "split(x, 2, -1)"}, outputs: {y: a * sin(b)}}
long_slice: {inputs: [x], outputs: {y: "x[..., 40:] * x[..., :-40]"}}
windows:
  inputs: {x: "float[t]", start: "int[n]"}
  lengths: {k: 3}
  outputs: {"y[n, k]": "x[start + k]**2"}
counts_from_one: {inputs: {x: "float[t]", at: "int[n]"}, outputs: {y: "x[at - 1]"}}
two_tables:
  inputs: {x: "float[i]", w: "float[j, d]", at: "int[n]"}
  outputs: {y: "x[at] * w[at, d]"}
interpolates: {inputs: {x: "float[t]", u: "float[n]"}, outputs: {y: "x[floor(u)] * u"}}
guarded: {inputs: {x: "float[t]"}, outputs: {y: "where(t > 0, x[t - 1] * x, 1)"}}
only_compared: {inputs: {s: "float[j, i]"}, outputs: {y: "sum(s * (s[i, i] > 0), i)"}}
transposes: {inputs: {a: "float[i, k]", b: "float[j, k]"}, outputs: {"y[k, j, i]": a * exp(b)}}
noisy_slice: {inputs: [x], random: {r: normal}, outputs: {y: "x[..., 1:] * r"}}
keeps_differences:
  inputs: {x: "float[b, t]", m: {type: "float[t]", const: true}}
  outputs: {y: x - m}
  updates: {m: "mean(roll(x, 1, t), b)"}
spike: {inputs: [v], outputs: {y: "where(v >= 0, 1, 0)"}, backward: {v: grad(y) / (1 + v**2)}}
spiking:
  inputs: {x: "float[b, t]"}
  let: {"v[b, t]": "v[b, t - 1] * (1 - spike(v[b, t - 1] - 1)) / 2 + x"}
  outputs: {y: spike(v - 1)}
both_ways:
  inputs: {x: "float[i, j]"}
  let: {"down[i, j]": "tanh(down[i - 1, j] + x)"}
  outputs: {"left[i, j]": "left[i, j + 1] * x / 2 + down"}
running:
  inputs: [x, w]
  outputs: {y: "cumprod(x * w, -1)", z: "cummax(x, 0)"}
classifies:
  inputs: {x: "float[b, k]"}
  outputs:
    best: {formula: "argmax(x, k)", dtype: int}
    positive: {formula: x > 0, dtype: bool}
    y: "x[b, argmin(x, k)]"
contracts: {inputs: [x, w], outputs: {y: "einsum('ij,kj->ki', x, w)"}}
takes:
  inputs: {x: "float[b, k]", at: "int[b, n]"}
  outputs: {y: "take_along_axis(x, at, 1)"}
square: {inputs: {s: "float[n, n]"}, outputs: {y: "s[n, n]**2"}}
only_updates:
  inputs: {x: "float[t]", at: "int[n]", m: {type: "float[n]", const: true}}
  updates: {m: "m + x[at]"}
odd_length:
  inputs: {x: "float[t]"}
  outputs: {y: "x[997:] * x[:3]"}
"""
*AWKWARD_OPS, ODD_LENGTH = load_text(AWKWARD)


@pytest.mark.parametrize(
    "declaration", [d for d in KERNELS if is_full() or d.name in USUAL], ids=lambda d: d.name
)
def test_kernels_pass(declaration, run_all):
    op = load_op(declaration)
    checks = Checks(op, full=False)
    for target in targets(full=False) if is_full() else ["numpy-float32"]:
        run_all(op, target, checks)


@pytest.mark.parametrize("declaration", AWKWARD_OPS, ids=lambda each: each.name)
def test_shapes_and_indices_are_found(declaration, run_all):
    op = load_op(replace(declaration, stabilize=False))
    run_all(op, "numpy-float32", Checks(op, inexact=["float32 value"], full=False))


def test_an_example_is_asked_for_where_no_shape_is_found(declare):
    with pytest.raises(AssertionError, match="add an entry to `examples`"):
        Checks(load_op(ODD_LENGTH)).values("numpy-float32")
    example = f"  examples: [{{x: {[1] * 997 + [2] * 3}, y: [1]}}]"
    shown = 'f:\n  inputs: {x: "float[t]"}\n  outputs: {y: "x[997:] * x[:3]"}\n' + example
    Checks(load_op(declare(shown))).values("numpy-float32")


def test_an_index_out_of_range_in_an_update_changes_nothing():
    op, kept = load_op(AWKWARD_OPS[-1]), np.zeros(2)
    with pytest.raises(IndexError, match="out of range"):
        op(np.ones(3), np.array([0, 7]), kept)
    assert not kept.any()


def spec(outputs, outside=0, extra=""):
    x = f'{{type: "float[b, t]", outside: {outside}}}'
    inputs = f'{{x: {x}, w: "float[b, t]", at: "int[b]"}}'
    return f"f:\n  inputs: {inputs}\n  stabilize: false\n  {extra}\n  outputs:\n    {outputs}\n"


RECURRENCE = "y[b, t]: y[b, t - 1] * w + x"
TWO_STATES = "let:\n    g[b, t]: g[b, t - 1] / 2 + x"
FAULTS = {
    "shift": ("values", spec("y: x[b, t - 1]", "wrap"), spec("y: x[b, t + 1]", "wrap")),
    "outside": ("values", spec("y: x[b, t - 1]", "clamp"), spec("y: x[b, t - 1]", "reflect")),
    "gather": ("values", spec("y: x[b, at] * w", "clamp"), spec("y: x[b, at] * w", "wrap")),
    "slice": ("values", spec("y: x[:, 1:] * w[:, :-1]"), spec("y: x[:, 1:] * w[:, 1:]")),
    "length": ("values", spec("y: x / len(t)"), spec("y: x / len(b)")),
    "spread": ("values", spec("y[b, t]: sum(x, t)"), spec("y[b]: sum(x, t)")),
    "order": ("values", spec("y[t, b]: x * w"), spec("y[b, t]: x * w")),
    "direction": ("values", spec(RECURRENCE), spec(RECURRENCE.replace("- 1", "+ 1"))),
    "lag": ("values", spec(RECURRENCE), spec(RECURRENCE.replace("- 1", "- 2"))),
    "initial": ("values", spec(RECURRENCE), spec(RECURRENCE, extra="initial: {y: 0.001}")),
    "part": ("values", spec("y: g[b, -1]", 0, TWO_STATES), spec("y: g[b, -2]", 0, TWO_STATES)),
    "scatter": ("gradients", spec("y: x[b, at] * w"), spec("y: stop_gradient(x[b, at]) * w")),
    "through time": (
        "gradients",
        spec(RECURRENCE),
        spec("y[b, t]: stop_gradient(y[b, t - 1]) * w + x"),
    ),
    "int output": (
        "values",
        *(spec(f'y: {{formula: "{how}(x, t)", dtype: int}}') for how in ("argmax", "argmin")),
    ),
    "unchecked index": ("axes", spec("y: w[b, at] * x"), spec("y: w[b, at % len(t)] * x")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(impostor, fault):
    check, claimed, actual = FAULTS[fault]
    getattr(Checks(impostor(claimed, claimed), full=False), check)("numpy-float32")
    with pytest.raises(AssertionError, match="is wrong|has shape|gave no error"):
        getattr(Checks(impostor(claimed, actual), full=False), check)("numpy-float32")


@pytest.mark.parametrize(
    "declaration", [d for d in KERNELS if is_full() or d.name == "edges"], ids=lambda d: d.name
)
def test_accuracy_is_measured_and_reported(declaration):
    op = load_op(declaration)
    accuracy = measure(declaration, op, "numpy", points=24, seed=0)
    assert accuracy.passes
    assert all(measurement.samples for measurement in accuracy.measurements)
    section = section_of(accuracy, op)
    assert len(section.pictures) == 2
    assert declaration.name in render_report([section], "numpy")


def test_labels_with_no_named_axis_are_not_all_ignored():
    plan = Checks(ops.linear_cross_entropy)._plan
    labels = [case.arrays["target"] for case in plan.cases("ordinary", np.dtype(np.float32))]
    assert labels and all((each >= 0).any() for each in labels)
    assert any((each < 0).any() for each in labels)
