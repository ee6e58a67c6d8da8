"""Random specs agree with the oracle, and stop agreeing when a fault is planted in any stage."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

import opgen
from opgen.backends import loop_form, statements
from opgen.derive import frame, reductions, shares
from opgen.graph import partials
from opgen.graph.node import TRUE, ZERO, apply
from opgen.graph.primitives import PRIMITIVES
from opgen.runtime import mending
from opgen.runtime.arrays.host import HostArrays
from opgen.runtime.arrays.rows import Rows
from opgen.runtime.engines import BackendUnavailable
from opgen.testing import hard_rows
from opgen.testing.backends import is_full, load_backend
from tools.differential import rows
from tools.differential.campaign import report, run
from tools.differential.doubts import needless_doubts
from tools.differential.families import FAMILIES

ROOT = Path(__file__).parents[2]
SEEDS = {"general": 50, "attention": 5, "recurrences": 3, "repairs": 24}


def available(*backends):
    try:
        for backend in backends:
            load_backend("cuda-host" if backend == "cuda" else backend)
    except BackendUnavailable as error:
        pytest.skip(str(error))
    return backends


@pytest.mark.parametrize("family", ["general", *FAMILIES])
def test_random_specs_agree_with_the_oracle(family, tmp_path):
    count, log = SEEDS.get(family, 8) * (8 if is_full() else 1), tmp_path / "log"
    command = [sys.executable, "-m", "tools.differential", "0", str(count), "--log", str(log)]
    backends = ["numpy", "native", *["cuda"] * (family == "general" or is_full())]
    command += ["--family", family, "--backends", *available(*backends)]
    # In a process of its own, so that its kernels alone are compiled unoptimised.
    environment = os.environ | {"OPGEN_CFLAGS": "-O0 -Dalways_inline=unused"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    judged = done.stdout.splitlines()[-1].partition(": ")[2]
    counts = {name: int(number) for name, number in map(str.split, judged.split(", "))}
    assert counts.keys() == {*backends, "value", "vjp", "jvp", "hvp"}
    assert min(counts.values()) >= 0.8 * count - (family != "general")


@pytest.mark.parametrize(
    "seed",
    [2702, 7002, 9388],
    ids=["a huge factor in a diff", "atan2 of computed zeros", "a kink in a declared gradient"],
)
def test_the_judge_accepts_right_results_at_awkward_points(seed):
    (outcome,) = run([seed], ["numpy"])
    assert outcome.status == "passed", outcome.message
    assert outcome.judged


@pytest.mark.parametrize(
    ("family", "seed", "backend"),
    [("attention", 63, "native"), ("subscripts", 9, "cuda")],
    ids=["a mask along an empty axis", "a block that needs only some of a kernel's stores"],
)
def test_awkward_blocks_run(family, seed, backend):
    (outcome,) = run([seed], available(backend), family=family)
    assert outcome.status == "passed", outcome.message


def test_calls_that_are_run_again_are_judged(monkeypatch):
    def statuses():
        with needless_doubts():
            return {each.status for each in run([200002, 200005], ["numpy"], family="lookups")}

    assert statuses() == {"passed"}
    monkeypatch.setattr(mending, "_joined_axes", lambda *_: set())
    assert statuses() == {"failed"}


def wrong_slope(patch):
    row = dataclasses.replace(PRIMITIVES["tanh"], partials=lambda x: [1 - apply("tanh", x)])
    patch.setitem(PRIMITIVES, "tanh", row)


def lost_parentheses(patch):
    patch.setitem(statements._BINDING, "sub", statements._BINDING["mul"])


def ungated_seeds(patch):
    def times(slope, seed, steep=False):
        return seed * slope.masked()

    patch.setattr(partials.Slope, "times", times)


def halved_maximum_slope(patch):
    patch.setattr(reductions, "as_float", lambda tied: 2 * apply("to_float", tied))


def broadcast_entries_counted_again(patch):
    patch.setattr(frame, "first", lambda *_: TRUE)


def short_literals_in_c(patch):
    exact = loop_form._CPrinter.literal

    def literal(printer, value, kind):
        return exact(printer, value if kind == "bool" else float(f"{value:.7g}"), kind)

    patch.setattr(loop_form._CPrinter, "literal", literal)


@pytest.mark.parametrize(
    ("plant", "backend", "seed"),
    [
        (wrong_slope, "numpy", 3),
        (lost_parentheses, "numpy", 3),
        (ungated_seeds, "numpy", 6),
        (halved_maximum_slope, "numpy", 69),
        (broadcast_entries_counted_again, "numpy", 58),
        (short_literals_in_c, "native", 11),
        (short_literals_in_c, "cuda", 11),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, plant, backend, seed):
    assert run([seed], available(backend))[0].judged
    plant(monkeypatch)
    (outcome,) = run([seed], [backend])
    assert outcome.status == "failed"
    assert outcome.message.startswith(backend)


def reversed_inner_axis(patch):
    patch.setattr(HostArrays, "matmul", lambda _, a, b: a @ b[..., ::-1, :])


def repeated_indices_counted_once(patch):
    def add_rows(library, terms, rows, count):
        sums = np.zeros((count + 1, terms.shape[1]), terms.dtype)
        sums[rows] = terms
        return sums[:count]

    patch.setattr(HostArrays, "add_rows", add_rows)


def lost_terms_of_a_weight_gradient(patch):
    def guarded_matmul(self, a, b, dtype, steep):
        return a[..., 1:] @ b[..., 1:, :]

    patch.setattr(HostArrays, "guarded_matmul", guarded_matmul)


def a_state_read_a_step_late(patch):
    patch.setattr(Rows, "delay", lambda self, term, edge: self._terms(term))


def reversed_scatter(patch):
    add_rows = HostArrays.add_rows
    patch.setattr(HostArrays, "add_rows", lambda *given: add_rows(*given)[::-1])


def cotangents_along_the_whole_frame(patch):
    patch.setattr(shares, "spread", lambda seed, _: seed)


@pytest.mark.parametrize(
    ("plant", "family"),
    [
        (reversed_inner_axis, "contractions"),
        (repeated_indices_counted_once, "lookups"),
        (reversed_scatter, "subscripts"),
        (reversed_inner_axis, "attention"),
        (cotangents_along_the_whole_frame, "repairs"),
        (wrong_slope, "recurrences"),
        (halved_maximum_slope, "chains"),
        (lost_terms_of_a_weight_gradient, "products"),
        (a_state_read_a_step_late, "scans"),
    ],
)
def test_each_family_finds_a_fault_in_its_feature(monkeypatch, plant, family):
    plant(monkeypatch)
    outcomes = (run([seed], ["numpy"], family=family)[0] for seed in range(12))
    assert any("is wrong at index" in outcome.message for outcome in outcomes)


def test_numpy_arrays_reach_whole_array_steps_through_the_cuda_kernels(formula):
    with opgen.config(backend=load_backend(*available("cuda-host"))):
        assert formula("2 * cumsum(x, -1)", stabilize=False)(np.ones(3)).tolist() == [2, 4, 6]


def test_a_find_is_shrunk(monkeypatch):
    wrong_slope(monkeypatch)
    (outcome,) = run([3], ["numpy"])
    text = report(outcome)
    assert "q: 0.9 * tanh(x)\n" in text
    assert "shape=(1, 1)" in text


def test_random_reductions_are_right_at_hard_rows_and_silently_wrong_without_doubts(monkeypatch):
    texts = [rows.formula(Random(seed), "p", 2) for seed in range(4)]
    assert {rows.verdict(text, "numpy")[0] for text in texts} == {rows.RIGHT}
    monkeypatch.setattr("opgen.lower.programs.doubt_of", lambda *_: ZERO)
    assert rows.verdict("x / sqrt(sum(x**2, k))", "numpy")[0] == rows.WARNED
    monkeypatch.setattr(hard_rows, "inexact_rows", lambda *_: hard_rows.Inexact((), ""))
    assert rows.verdict("x / sqrt(sum(x**2, k))", "numpy")[0] == rows.SILENT


def test_directions_that_agree_by_chance_make_no_limit():
    assert rows.verdict("softmax(x / sum(x**2, k), k)", "numpy")[0] != rows.SILENT
