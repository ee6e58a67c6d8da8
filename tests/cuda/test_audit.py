"""Compiled kernels move 128 bits at a time, do not spill, and keep float32 out of float64.

They use no atomics, and float64 or local memory only where docs/cuda.md says so. One op of each
kind is audited, and with `OPGEN_TEST_FULL=1` all the shipped ones, in float32 and half types.
"""

import numpy as np
import pytest

import opgen
from opgen.bench import with_opgen
from opgen.bench.job import Case, Unsupported
from opgen.bench.plan import Sizes, Subject
from opgen.cli.project import shipped_source
from opgen.project import specs_under
from opgen.runtime.cuda import headers, tiling
from opgen.runtime.folders import folder_of
from opgen.spec import load_files
from opgen.testing.backends import DRY_RUN, is_full, recorder
from tests.cuda import audit

# One op for each kind of kernel. OPGEN_TEST_FULL audits the whole catalogue.
SAMPLE = {
    "float32": ["gelu", "bias", "softmax_cross_entropy"],
    "float16": ["layer_normalization"],
    "bfloat16": ["swiglu", "dropout"],
}
EVERY_OP = sorted(path.stem for path in folder_of("opgen.ops").glob("[a-z]*.py"))
CHOSEN = [
    (name, dtype) for dtype, names in SAMPLE.items() for name in (EVERY_OP if is_full() else names)
]
X = np.ones((4, 256), "f4")


@pytest.fixture(scope="module")
def catalogue():
    return {op.name: op for op in load_files(specs_under(folder_of("opgen.specs")))}


@pytest.mark.parametrize(("name", "dtype"), CHOSEN)
def test_shipped_ops(cupy, catalogue, name, dtype):
    subject = Subject(catalogue[name], shipped_source(catalogue[name]), shipped=True)
    (case,) = subject.cases(Sizes([2**15], [256], [(8, 64)], steps=2), Case(0, dtype=dtype))
    try:
        job = subject.job(case)
    except Unsupported as reason:
        pytest.skip(str(reason))
    launches = recorder().launches
    launches.clear()
    with opgen.config(backend=DRY_RUN):
        with_opgen.prepare(job).step()
    assert launches
    assert audit.faults(list(launches.values())) == []


def faults_of(case, step, **reads):
    return audit.faults([case([step], {"x": X} | reads, {"y": X.shape}).launch])


def test_packs_that_are_not_aligned_are_found(cupy, case, monkeypatch):
    assert faults_of(case, "y = x + x") == []
    original = headers.template
    monkeypatch.setattr(headers, "template", lambda p: original(p).replace(" : 16)", " : 4)"))
    assert faults_of(case, "y = x + x") == [
        "the kernel for y has 0 128-bit loads for 1 arrays",
        "the kernel for y has 0 128-bit stores for 1 arrays",
    ]


def test_a_broadcast_input_that_costs_the_others_their_packs_is_found(cupy, case, monkeypatch):
    assert faults_of(case, "y = x + b", b=X[:, :1]) == []
    monkeypatch.setattr(tiling, "moves_in_packs", lambda loop: False)
    assert "has 0 128-bit loads" in faults_of(case, "y = x + b", b=X[:, :1])[0]


def test_a_literal_with_no_type_is_found(cupy, case):
    assert faults_of(case, "y = x * 0.1") == ["the kernel for y computes in float64"]


def test_spills_are_found(cupy, case, monkeypatch):
    reads = {f"x{number}": X for number in range(20)}
    step = f"y = {' * '.join(reads)}"
    assert faults_of(case, step, **reads) == []
    # A block of 1,024 threads leaves each at most 64 registers.
    original = headers.template
    monkeypatch.setattr(
        headers, "template", lambda p: original(p).replace("BLOCK 256", "BLOCK 1024")
    )
    assert "spills" in faults_of(case, step, **reads)[0]
