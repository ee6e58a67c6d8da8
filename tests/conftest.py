import contextlib
import functools
import importlib
import textwrap

import pytest

import opgen
from opgen.runtime.engines import BackendUnavailable
from opgen.testing import cuda


def pytest_configure():
    """Dask imports CuPy, after which no GPU could be simulated."""
    with contextlib.suppress(BackendUnavailable):
        cuda.require_device()


@pytest.fixture(scope="session")
def cupy():
    """On a GPU, real or simulated."""
    try:
        cuda.require_device()
    except BackendUnavailable as reason:
        pytest.skip(str(reason))
    return importlib.import_module("cupy")


@functools.cache
def _compile_op(text):
    return opgen.compile("f:\n" + textwrap.indent(textwrap.dedent(text).strip("\n"), "  ")).f


@pytest.fixture(scope="session")
def make_op():
    """Compiles the body of a declaration, once, as the op `f`."""
    return _compile_op


@pytest.fixture(scope="session")
def formula():
    """Compiles `y: text` over float inputs and an `axis` param, if the text mentions one."""

    def make(text, inputs="x", stabilize=True):
        axis = "params: {axis: {type: axis, default: -1}}\n" if "axis" in text else ""
        return _compile_op(
            f"inputs: [{inputs}]\n{axis}stabilize: {str(stabilize).lower()}\n"
            f"outputs:\n  y: {text}\n"
        )

    return make


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    with opgen.config(backend=request.param):
        yield request.param
