import pytest

import opgen


@pytest.fixture(autouse=True)
def _on_numpy():
    """These tests are about the specs that are written, which every back end shares."""
    with opgen.config(backend="numpy"):
        yield
