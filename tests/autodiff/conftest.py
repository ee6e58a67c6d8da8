import pytest

import opgen


@pytest.fixture(autouse=True)
def numpy_backend():
    """Each new kernel costs a C compile, so a test that wants them asks for "native"."""
    with opgen.config(backend="numpy"):
        yield
