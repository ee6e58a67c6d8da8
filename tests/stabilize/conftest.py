import importlib.util
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def score():
    spec = importlib.util.spec_from_file_location("score", Path(__file__).parent / "score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
