"""The CUDA source in a generated module is the text that CuPy compiles and runs."""

import inspect
import sys

import numpy as np
import pytest

from opgen import ops
from opgen.compiler import compile_op
from opgen.runtime import engines
from opgen.runtime.cuda.engine import CudaEngine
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
    monkeypatch.setitem(engines._engines, "cupy", CudaEngine(cupy))
    return sources


@pytest.mark.parametrize(
    ("name", "others"), [("elu", []), ("softmax", []), ("layer_normalization", [X[0], X[1]])]
)
def test_cupy_gets_the_headers_and_the_modules_text(cupy, compiled, name, others):
    shipped = getattr(ops, name)
    text = inspect.getsource(sys.modules[type(shipped).__module__])
    y, pullback = type(shipped)(shipped.record).vjp(*map(cupy.asarray, [X, *others]))
    pullback(y)
    kernels = {source.removeprefix(headers_for(["loops"])) for source in compiled}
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
