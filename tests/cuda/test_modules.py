"""The CUDA source in a generated module is the text that CuPy compiles and runs."""

import inspect
import json
import sys

import numpy as np
import pytest

from opgen import ops
from opgen.compiler import compile_op
from opgen.runtime import engines
from opgen.runtime.cuda import installation
from opgen.runtime.cuda.headers import headers_for
from opgen.runtime.extra import run_module
from opgen.spec import load_text
from opgen.stabilize import Stabilizer

X = np.linspace(-2, 2, 24, dtype="f4").reshape(3, 8)


@pytest.fixture
def compiled(cupy, monkeypatch):
    """The source of each kernel that CuPy is given from now on."""
    sources, module = [], cupy.RawModule

    def noting(code, **options):
        sources.append(code)
        return module(code=code, **options)

    monkeypatch.setattr(cupy, "RawModule", noting)
    monkeypatch.setitem(engines._engines, "cupy", installation.load())
    return sources


@pytest.mark.parametrize(
    ("name", "others"), [("elu", []), ("softmax", []), ("layer_normalization", [X[0], X[1]])]
)
def test_cupy_gets_the_headers_and_the_modules_text(cupy, compiled, name, others):
    shipped = getattr(ops, name)
    text = inspect.getsource(sys.modules[type(shipped).__module__])
    y, pullback = type(shipped)(shipped.record).vjp(*map(cupy.asarray, [X, *others]))
    pullback(y)
    generated = (source for source in compiled if source != headers_for(["checksums"]))
    kernels = {source.removeprefix(headers_for(["loops"])) for source in generated}
    assert len(kernels) == 2
    for kernel in kernels:
        assert "__global__" in kernel and f'"""{kernel}"""' in text


def test_a_fault_planted_in_the_modules_cuda_changes_the_device_alone(cupy):
    (declaration,) = load_text("f: {inputs: [x, w], outputs: {y: x - w}}")
    source = compile_op(declaration, Stabilizer()).source
    assert source.count("y[i] = x[i] - w[i];") == 1
    f = run_module("f", source.replace("y[i] = x[i] - w[i];", "y[i] = x[i] + w[i];"))
    np.testing.assert_array_equal(f(X, X), 0)
    np.testing.assert_array_equal(f(cupy.asarray(X), cupy.asarray(X)).get(), 2 * X)


def test_an_extra_file_s_bodies_run_in_loops_that_are_printed_on_first_use(cupy):
    spec = """f:
      inputs: [x]
      params: {a: 3.0}
      stabilize: false
      outputs: {y: "a * sum(x**3, -1)"}"""
    module, page_break, extra = compile_op(*load_text(spec), Stabilizer()).source.partition("\f")
    assert "__global__" not in extra and extra.count("\n    hvp_x = ") == 1
    x, seed = cupy.asarray(X), cupy.ones(3, "f4")
    for fault, factor in (("", 1), ("(T)2 * ", 2)):
        planted = extra.replace("\n    hvp_x = ", f"\n    hvp_x = {fault}")
        (found,) = run_module("f", module + page_break + planted).hvp([x], seed, [x])
        np.testing.assert_allclose(found.get(), factor * 18 * X * X, rtol=1e-6)


def test_kernels_that_differ_only_in_a_long_body_share_their_loops(cupy):
    lets = {"a0": "sin(x) if how == 'sin' else cos(x)"}
    lets |= {f"a{n + 1}": f"a{n} - a{n} * a{n} / 4" for n in range(9)}
    params = {"how": {"default": "sin", "choices": ["sin", "cos"]}}
    body = {"inputs": ["x"], "params": params, "stabilize": False, "let": lets}
    spec = json.dumps({"f": body | {"outputs": {"y": "a9"}}})
    source = compile_op(*load_text(spec), Stabilizer()).source
    assert "cuda=_VALUE_CUDA.calling(_VALUE_COS_C)" in source
    f = run_module("f", source)
    for how in ("sin", "cos"):
        expected = getattr(np, how)(X.astype(float) / 2)
        for _ in range(9):
            expected = expected - expected * expected / 4
        np.testing.assert_allclose(f(cupy.asarray(X / 2), how).get(), expected, rtol=1e-5)
